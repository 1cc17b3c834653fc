/* `(SELECT 2 * avg(y) FROM t WHERE t.k = k)` is `2 * s.avg`, once the groups s of t by k are joined on `s.k = k`. */
#ifndef KAPPA_UNNEST_GROUPS_H
#define KAPPA_UNNEST_GROUPS_H

#include "planner/unnest/harmless.h"

typedef struct Groups {
    const Nesting *level; /* the outer query */
    int table;            /* the number that they get in it */
    bool is_outer_joined;
    Query *query;
    List *keys;   /* the conditions that join them */
    bool is_null; /* without rows, some aggregate is */
    bool is_refused;
} Groups;

/* Returns the value of a scalar subquery or an EXISTS in terms of the groups, or NULL. Neither query changes. */
Node *value_over_groups(Groups *groups, const SubLink *link);

/* What the outer query's range table needs for them. */
RangeTblEntry *entry_for_groups(const Groups *groups);
bool is_entry_for_groups(const RangeTblEntry *entry);

bool is_column_at(const Node *node, Index level);

#endif
