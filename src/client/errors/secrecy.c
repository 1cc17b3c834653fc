/*
 * An argument can come from any table of its statement, or through a parameter from a statement further out. Its way
 * is not traced: one table that the role could not read for itself keeps all values out of errors.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/sysattr.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "utils/fmgrprotos.h"
#include "utils/rls.h"

#include "compat.h"
#include "client/errors/secrecy.h"

typedef struct Running {
    const QueryDesc *query;
    const struct Running *outer;
} Running;

static const Running *innermost;
static ExecutorRun_hook_type next_executor_run;
static ExecutorFinish_hook_type next_executor_finish;

#define WHILE_RUNNING(query, call)                                                                                     \
    do {                                                                                                               \
        const Running running = {query, innermost};                                                                    \
                                                                                                                       \
        innermost = &running;                                                                                          \
        PG_TRY();                                                                                                      \
        { call; }                                                                                                      \
        PG_FINALLY();                                                                                                  \
        { innermost = running.outer; }                                                                                 \
        PG_END_TRY();                                                                                                  \
    } while (0)

static void executor_run(EXECUTOR_RUN_PARAMETERS) {
    WHILE_RUNNING(query, next_executor_run(EXECUTOR_RUN_ARGUMENTS));
}

static void executor_finish(QueryDesc *query) {
    WHILE_RUNNING(query, next_executor_finish(query));
}

void secrecy_init(void) {
    next_executor_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
    ExecutorRun_hook = executor_run;
    next_executor_finish = ExecutorFinish_hook ? ExecutorFinish_hook : standard_ExecutorFinish;
    ExecutorFinish_hook = executor_finish;
}

/* The constraints and indexes of a table that is written to see all its columns, as does a whole-row reference. */
static bool may_read(const TableAccess *table) {
    Oid role = GetUserId();

    if (check_enable_rls(table->relid, role, true) == RLS_ENABLED)
        return false;
    if (pg_class_aclcheck(table->relid, role, ACL_SELECT) == ACLCHECK_OK)
        return true;
    for (int member = -1; (member = bms_next_member(table->selectedCols, member)) >= 0;) {
        AttrNumber column = (AttrNumber)(member + FirstLowInvalidHeapAttributeNumber);

        if (column == InvalidAttrNumber || pg_attribute_aclcheck(table->relid, column, role, ACL_SELECT) != ACLCHECK_OK)
            return false;
    }
    return table->requiredPerms == ACL_SELECT && !bms_is_empty(table->selectedCols);
}

/* Whoever supplied the parameters of a cursor, or of a parallel worker's plan, is no longer to be seen. */
static bool has_foreign_parameters(const QueryDesc *query) {
    return query->params && query->params->numParams > 0 &&
           (IsParallelWorker() || (ActivePortal && ActivePortal->visible && ActivePortal->queryDesc == query));
}

bool role_may_see_all_values(void) {
    LOCAL_FCINFO(no_arguments, 0);

    /* A trigger gets whole rows, perhaps after the statement that wrote them has ended. */
    if (GetUserId() != GetOuterUserId() || DatumGetInt32(pg_trigger_depth(no_arguments)) > 0)
        return false;
    for (const Running *running = innermost; running; running = running->outer) {
        List *tables = accesses_of(running->query->plannedstmt);

        if (has_foreign_parameters(running->query))
            return false;
        for (int i = 0; i < list_length(tables); i++)
            if (((TableAccess *)list_nth(tables, i))->requiredPerms != 0 && !may_read(list_nth(tables, i)))
                return false;
    }
    return true;
}
