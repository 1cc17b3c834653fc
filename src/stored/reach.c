#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "functions/function.h"
#include "stored/catalog.h"
#include "stored/reach.h"
#include "stored/uses.h"

/* PlannedStmt has no field for an extension. The plan cache ignores an invalidation item of this cache. */
#define REACH_ITEM LANGOID

typedef struct Named {
    List *functions;
    List *read;
    List *written; /* tables, and domains that values are cast to */
    bool may_read_others;
    bool has_aggregates;
} Named;

static int count_cuda(List *functions) {
    int count = 0;

    for (int i = 0; i < list_length(functions); i++)
        count += function_is_cuda(list_nth_oid(functions, i));
    return count;
}

static bool wraps_cuda(List *functions) {
    return count_cuda(functions) > 0 && count_cuda(functions) < list_length(functions);
}

static Reach reach_of_functions(List *functions) {
    return count_cuda(functions) > 0 ? REACH_ALL : functions ? REACH_WRAPPERS : REACH_NOTHING;
}

Reach reach_of_writing(List *tables) {
    return reach_of_functions(stored_functions_of(tables));
}

static bool note_function(Oid function, void *context) {
    Named *named = context;

    if (function < FirstNormalObjectId)
        return false;
    named->functions = list_append_unique_oid(named->functions, function);
    /* The planner may inline it. */
    named->may_read_others |= get_func_retset(function) && language_of(function) == SQLlanguageId;
    return false;
}

static List *add_domains(List *domains, Oid type) {
    for (HeapTuple tuple; (tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type)));) {
        domains = lappend_oid(domains, type);
        type = ((Form_pg_type)GETSTRUCT(tuple))->typbasetype;
    }
    return domains;
}

static bool collect_names(Node *node, void *context) {
    Named *named = context;

    if (!node)
        return false;
    if (IsA(node, RangeTblEntry)) {
        if (((RangeTblEntry *)node)->rtekind == RTE_RELATION)
            named->read = lappend_oid(named->read, ((RangeTblEntry *)node)->relid);
        return false;
    }
    if (IsA(node, Query)) {
        Query *query = (Query *)node;

        named->has_aggregates |= query->hasAggs || query->hasWindowFuncs;
        if (query->resultRelation > 0)
            named->written = lappend_oid(named->written, rt_fetch(query->resultRelation, query->rtable)->relid);
        return query_tree_walker(query, collect_names, context, QTW_EXAMINE_RTES_BEFORE);
    }
    if (IsA(node, CoerceToDomain))
        named->written = add_domains(named->written, ((CoerceToDomain *)node)->resulttype);
    check_functions_in_node(node, note_function, context);
    return expression_tree_walker(node, collect_names, context);
}

/* A query that only reads matters if it calls what its tables store: an index scan must find what a sequential one
 * does. */
QueryUse query_use(Query *query) {
    Named named = {0};
    Reach reading;
    Reach writing;
    List *functions;
    List *stored;

    collect_names((Node *)query, &named);
    functions = with_callees(named.functions);
    stored = named.may_read_others ? all_stored_functions() : stored_functions_of(named.read);
    reading = reach_of_functions(list_difference_oid(stored, list_difference_oid(stored, functions)));
    /* The planner folds an index's wrapper(1), and that cannot be told from a wrapper that the query calls. */
    if (reading != REACH_ALL && wraps_cuda(stored))
        reading = wraps_cuda(functions) ? REACH_ALL : REACH_WRAPPERS;
    writing = reach_of_writing(named.written);
    return (QueryUse){Max(reading, writing), functions, named.has_aggregates && named.read == NIL};
}

/* Finds the calls that inlining has brought in from views. */
static bool plan_calls_stored_function(const PlannedStmt *statement) {
    List *stored = statement->invalItems ? stored_functions_of(statement->relationOids) : NIL;

    for (int i = 0; i < list_length(stored); i++) {
        uint32 hash = GetSysCacheHashValue1(PROCOID, ObjectIdGetDatum(list_nth_oid(stored, i)));
        ListCell *cell;

        foreach (cell, statement->invalItems)
            if (lfirst_node(PlanInvalItem, cell)->hashValue == hash && function_is_cuda(list_nth_oid(stored, i)))
                return true;
    }
    return false;
}

void plan_note_reach(PlannedStmt *statement, Reach reach) {
    PlanInvalItem *item;

    if (reach != REACH_ALL && plan_calls_stored_function(statement))
        reach = REACH_ALL;
    if (reach == REACH_NOTHING)
        return;
    item = makeNode(PlanInvalItem);
    item->cacheId = REACH_ITEM;
    item->hashValue = reach;
    statement->invalItems = lappend(statement->invalItems, item);
}

/* Writes are judged anew: a plan outlives a new index on a partition that it only routes rows to. */
pg_attribute_hot Reach reach_of_plan(const PlannedStmt *statement) {
    Reach reach = REACH_NOTHING;
    List *written = NIL;
    ListCell *cell;

    if (statement->resultRelations && has_stored_functions()) {
        foreach (cell, statement->resultRelations)
            written = lappend_oid(written, rt_fetch(lfirst_int(cell), statement->rtable)->relid);
        reach = reach_of_writing(written);
    }
    foreach (cell, statement->invalItems)
        if (lfirst_node(PlanInvalItem, cell)->cacheId == REACH_ITEM)
            reach = Max(reach, (Reach)lfirst_node(PlanInvalItem, cell)->hashValue);
    return reach;
}
