/* Windows of which few rows are wanted. A projection above the window drops the others before the download. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"

#include "client/run.h"
#include "planner/chain/window.h"
#include "planner/expressions.h"
#include "planner/paths/first_rows.h"
#include "planner/paths/hooks.h"
#include "planner/paths/offload.h"
#include "planner/paths/windows/windows.h"
#include "planner/tables.h"

/* A sort drops rows beforehand only for a limit up to this. */
#define MOST_ROWS_WANTED 1024

static int64 limit_in(const DeviceRelation *window, const OpExpr *condition) {
    const WindowFunc *function = linitial(condition->args);
    const Const *limit = llast(condition->args);
    Oid comparison = get_opcode(condition->opno);
    ListCell *cell;

    if (!IsA(limit, Const) || limit->constisnull ||
        (comparison != F_INT84LE && comparison != F_INT84LT && comparison != F_INT8LE && comparison != F_INT8LT))
        return 0;
    foreach (cell, window->calls)
        if (equal(((WindowCall *)lfirst(cell))->function, function) && function->winfnoid != F_DENSE_RANK_)
            return limit->consttype == INT4OID ? DatumGetInt32(limit->constvalue) : DatumGetInt64(limit->constvalue);
    return 0;
}

static int rows_wanted_of(const DeviceRelation *window) {
    ListCell *cell;

    foreach (cell, window->calls) {
        const WindowCall *call = lfirst(cell);
        KappaCallKind kind = window_builtin(call->function->winfnoid);

        if (kind < KAPPA_CALL_ROW_NUMBER || kind > KAPPA_CALL_DENSE_RANK || (call->frame_options & FRAME_IS_UNORDERED))
            return 0;
    }
    foreach (cell, window->conditions) {
        int64 limit = IsA(lfirst(cell), OpExpr) ? limit_in(window, lfirst(cell)) : 0;

        if (limit > 0 && limit <= MOST_ROWS_WANTED)
            return (int)limit;
    }
    return 0;
}

void limit_window(DeviceRelation *window) {
    List *keys = list_truncate(list_copy(window->keys), list_length(window->grouping));

    if ((window->first_rows = rows_wanted_of(window)) > 0)
        window->rows =
            Min(window->rows, window->first_rows * estimate_num_groups(window->root, keys, window->rows, NULL, NULL));
}

static bool always_evaluates(const Node *expression, const Node *part) {
    ListCell *cell;

    foreach (cell,
             expression && (IsA(expression, FuncExpr) || IsA(expression, OpExpr)) ? call_arguments(expression) : NIL)
        if (always_evaluates(lfirst(cell), part))
            return true;
    return equal(expression, part);
}

/*
 * PostgreSQL computes a window's select list for every row, and may fail for one that is dropped here. So each such
 * expression becomes a condition that always holds.
 */
static const DeviceRelation *evaluating_all(const DeviceRelation *window, List *expressions) {
    DeviceRelation *copy = relation_create(*window);
    ListCell *cell;

    copy->conditions = list_copy(window->conditions);
    foreach (cell, expressions)
        if (can_fail_over_results(lfirst(cell)))
            copy->conditions =
                lappend(copy->conditions, test_boolean(test_null(lfirst(cell), IS_NULL), IS_NOT_UNKNOWN));
    return copy;
}

static List *others_than_parts_of(const Node *expression, List *expressions) {
    List *others = NIL;
    ListCell *cell;

    foreach (cell, expressions)
        if (!always_evaluates(expression, lfirst(cell)))
            others = lappend(others, lfirst(cell));
    return others;
}

/*
 * The node computes the select list from the projection's columns, and for the remaining rows only. Beside cuda calls
 * the fallback is the window's own path, which then gives those columns.
 */
static Path *projection_path(PathRequest request, const DeviceRelation *projection, Path *fallback) {
    PathTarget *target = request.target;
    Chain chain;
    Path *path;

    request.target = create_empty_pathtarget();
    request.target->exprs = window_leaves(request.relation, list_difference(target->exprs, request.unread));
    request.relation = projection;
    request.pathkeys = NIL;
    if ((request.fallback_finishes = !request.is_plain)) {
        fallback = copy_path(fallback);
        fallback->pathtarget = request.target;
    }
    chain = request_chain(&request);
    if (chain.refusal || !(path = device_path(&request, &chain, fallback)))
        return NULL;
    path->pathtarget = target;
    return path;
}

Path *thinned_window_path(PathRequest request, Path *fallback) {
    const DeviceRelation *window = request.relation;
    DeviceRelation *thinned = first_rows_of(window);
    Path *path = NULL;

    if ((window->flags & WINDOW_IS_PRESORTED) || (!request.is_plain && !is_repeatable((Node *)request.target->exprs)))
        return NULL;
    if (thinned) {
        thinned->input = evaluating_all(window, others_than_parts_of(linitial(thinned->keys), request.target->exprs));
        path = projection_path(request, thinned, fallback);
    }
    if (path || !window->conditions)
        return path;
    thinned = projection_of(window, window->rel);
    thinned->rows = clamp_row_est(window->rows * (window->first_rows > 0 ? 1 : DEFAULT_INEQ_SEL));
    return projection_path(request, thinned, fallback);
}

/* Those of a subquery's columns that `expression`, of the query above, may leave out. */
static List *columns_outside(const RelOptInfo *rel, const Node *expression) {
    List *columns = NIL;
    ListCell *cell;

    foreach (cell, rel->subroot->processed_tlist) {
        TargetEntry *column = lfirst(cell);

        if (!always_evaluates(expression, (Node *)makeVarFromTargetEntry((int)rel->relid, column)))
            columns = lappend(columns, column->expr);
    }
    return columns;
}

static DeviceRelation *first_rows_above(const DeviceRelation *subquery) {
    PlannerInfo *root = subquery->root;
    DeviceRelation *first = bms_membership(root->all_baserels) == BMS_SINGLETON && !is_aggregated(root->parse)
                                ? first_rows_of(subquery)
                                : NULL;

    return first && !can_fail_over_results((Node *)others_than_parts_of(linitial(first->keys),
                                                                        get_tlist_exprs(root->processed_tlist, true)))
               ? first
               : NULL;
}

/* An error beside cuda calls is final, so there PostgreSQL must be sure to read all of the subquery too. */
static bool reads_all_rows(const PlannerInfo *root, const RelOptInfo *rel) {
    ListCell *cell;

    foreach (cell, root->tuple_fraction > 0 && root->query_pathkeys ? rel->pathlist : NIL)
        if (((Path *)lfirst(cell))->pathkeys &&
            linitial(((Path *)lfirst(cell))->pathkeys) == linitial(root->query_pathkeys))
            return false;
    return bms_membership(root->all_baserels) == BMS_SINGLETON;
}

static Path *path_above(PathRequest request, DeviceRelation *projection, const char **refusal) {
    DeviceRelation *subquery = relation_create(*projection->input);
    PlannerInfo *root = subquery->root;
    List *conditions = ordered_conditions(root, request.rel);
    const Node *first_test =
        conditions ? (Node *)linitial_node(RestrictInfo, conditions)->clause : linitial(projection->keys);
    Path *fallback = postgres_fallback(request.rel, NIL);
    Chain chain;

    subquery->input = evaluating_all(subquery->input, columns_outside(request.rel, first_test));
    projection->input = subquery;
    request.relation = projection;
    chain = request_chain(&request);
    *refusal = chain.refusal      ? chain.refusal
               : request.is_plain ? plain_refusal(root, request.rel, &chain, false)
                                  : rerun_refusal(root);
    return *refusal || !fallback ? NULL : device_path(&request, &chain, fallback);
}

pg_attribute_hot void add_path_above_window(PlannerInfo *root, RelOptInfo *rel) {
    PathRequest request = {.rel = rel, .target = rel->reltarget};
    const DeviceRelation *subquery;
    DeviceRelation *first;
    const char *refusal = NULL;
    Path *path = NULL;

    if (rel->rtekind != RTE_SUBQUERY || rel->reloptkind != RELOPT_BASEREL || !rel->subroot ||
        !rel->subroot->parse->hasWindowFuncs || !may_return_rows(root))
        return;
    request.is_plain = !statement_calls_cuda(root);
    request.fallback_finishes = !request.is_plain;
    if (request.is_plain ? !may_offload(root, rel) : !reads_all_rows(root, rel) || engines_wanted() > 1)
        return;
    subquery = direct_relation_of(root, rel);
    if (!subquery || subquery->kind != RELATION_SUBQUERY || subquery->input->kind != RELATION_WINDOW)
        return;
    if ((first = first_rows_above(subquery)))
        path = path_above(request, first, &refusal);
    if (!path && rel->baserestrictinfo)
        path = path_above(request, projection_of(subquery, rel), &refusal);
    if (path && request.is_plain)
        add_plain_path(root, rel, path);
    else if (path)
        add_path(rel, path);
    else if (refusal)
        note_not_offloaded(root, refusal);
}
