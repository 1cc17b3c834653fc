#include "postgres.h"

#include "nodes/value.h"
#include "tcop/pquery.h"
#include "utils/lsyscache.h"

#include "planner/statement.h"

static Statement *current;

pg_attribute_hot Statement *planned_statement(void) {
    return current;
}

bool is_explained(void) {
    return ActivePortal && ActivePortal->commandTag == CMDTAG_EXPLAIN;
}

void note_unbatched_call(Oid function, const char *reason) {
    current->unbatched =
        list_append_unique(current->unbatched, makeString(psprintf("%s: %s", get_func_name(function), reason)));
}

pg_attribute_hot void statement_switch(Statement *statement) {
    current = statement;
}
