/* DISTINCT ON: the rows that row_number puts first, in a window that has its keys as the partition. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "utils/lsyscache.h"

#include "plan/nodes.h"
#include "planner/expressions.h"
#include "planner/paths/hooks.h"
#include "planner/paths/offload.h"
#include "planner/paths/windows/windows.h"
#include "rows/sorter.h"
#include "settings.h"

/* The keys of ORDER BY that follow those of DISTINCT ON. */
static List *order_within(const Query *query) {
    List *order = NIL;
    ListCell *cell;

    foreach (cell, query->sortClause)
        if (!get_sortgroupref_clause_noerr(lfirst_node(SortGroupClause, cell)->tleSortGroupRef, query->distinctClause))
            order = lappend(order, lfirst(cell));
    return order;
}

static DeviceRelation *first_of_each(const DeviceRelation *input, RelOptInfo *distinct, const PathTarget *target) {
    PlannerInfo *root = input->root;
    List *grouping = root->parse->distinctClause;
    List *order = order_within(root->parse);
    WindowCall *call = made_window_call(F_ROW_NUMBER, INT8OID, NULL, NULL);
    Expr *is_first = builtin_operation("<=", call->column, int8_constant(1));

    return relation_create((DeviceRelation){
        RELATION_WINDOW, root, distinct, input, ((Path *)linitial(distinct->pathlist))->rows, .grouping = grouping,
        .order = order, .keys = get_sortgrouplist_exprs(list_concat_copy(grouping, order), root->processed_tlist),
        .calls = list_make1(call), .conditions = list_make1(is_first), .computed = target->exprs, .first_rows = 1});
}

static Path *path_over(const DeviceRelation *input, RelOptInfo *distinct, const char **refusal) {
    PlannerInfo *root = input->root;
    PathTarget *target = ((Path *)linitial(distinct->pathlist))->pathtarget;
    DeviceRelation *window = first_of_each(input, distinct, target);
    PathRequest request = {projection_of(window, distinct), distinct, target, .is_plain = true};
    Path *fallback = postgres_fallback(distinct, NIL);
    Chain chain;

    if ((*refusal = sort_refusal(sort_keys(window, true), input->rows, target->width)))
        return NULL;
    chain = request_chain(&request);
    *refusal = chain.refusal ? chain.refusal : plain_refusal(root, distinct, &chain, false);
    return *refusal || !fallback ? NULL : device_path(&request, &chain, fallback);
}

void add_distinct_on_path(PlannerInfo *root, RelOptInfo *input, RelOptInfo *distinct) {
    const char *refusal = NULL;
    Path *best = NULL;
    ListCell *cell;

    if (root->parse->hasTargetSRFs || IS_DUMMY_REL(input) || !may_offload(root, distinct) ||
        query_calls_cuda(root, true))
        return;
    foreach (cell, relations_of(root, input)) {
        const char *reason;
        Path *path = path_over(lfirst(cell), distinct, &reason);

        if (path && (!best || (kappa_offload != OFFLOAD_ALWAYS && compare_path_costs(path, best, TOTAL_COST) < 0)))
            best = path;
        refusal = reason ? reason : refusal;
    }
    if (best) {
        relation_keep(path_relation(best)->input);
        add_plain_path(root, distinct, best);
    } else if (refusal) {
        note_not_offloaded(root, psprintf("DISTINCT ON stays with PostgreSQL, as %s", refusal));
    }
}
