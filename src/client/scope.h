/*
 * How long runs stay open and a lease is held: until the executor call or utility command that began them returns.
 * So an idle cursor or an idle transaction holds no engine.
 */
#ifndef KAPPA_SCOPE_H
#define KAPPA_SCOPE_H

#include "executor/executor.h"

typedef struct Scope {
    const QueryDesc *query; /* NULL for a utility command */
    uint64 count;           /* the rows that were asked for; 0 for all */
    const struct Scope *outer;
} Scope;

extern const Scope *innermost_scope;
extern int scope_depth;

/* ExecutorFinish only completes the writes in WITH and fires triggers. */
static inline bool has_work_to_finish(const QueryDesc *query) {
    return query->estate->es_auxmodifytables || !(query->estate->es_top_eflags & EXEC_FLAG_SKIP_TRIGGERS);
}

/* Called while preloading. */
void scope_init(void);

void scope_expect_lease(int depth);
void scope_release_unused(void);
void scope_shed_engines(void);

#endif
