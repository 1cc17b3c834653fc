/*
 * An argument can come from any table of its statement, or through a parameter from a statement further out. Its way
 * is not traced: one table that the role could not read for itself keeps all values out of errors.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/sysattr.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "utils/fmgrprotos.h"
#include "utils/rls.h"

#include "compat.h"
#include "client/errors/secrecy.h"
#include "client/scope.h"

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
    for (const Scope *scope = innermost_scope; scope; scope = scope->outer) {
        List *tables = scope->query ? accesses_of(scope->query->plannedstmt) : NIL;

        if (scope->query && has_foreign_parameters(scope->query))
            return false;
        for (int i = 0; i < list_length(tables); i++)
            if (((TableAccess *)list_nth(tables, i))->requiredPerms != 0 && !may_read(list_nth(tables, i)))
                return false;
    }
    return true;
}
