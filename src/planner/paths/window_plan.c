/* KappaWindow's plan. Some of it waits for the finished plan, whose references are final. */
#include "postgres.h"

#include "access/sysattr.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/planmain.h"
#include "optimizer/tlist.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "rows/cached.h"
#include "executor/pack.h"
#include "executor/device/window.h"
#include "codegen/window_scan.h"
#include "planner/batch/columns.h"
#include "planner/expressions.h"
#include "plan/nodes.h"
#include "planner/paths/window.h"
#include "settings.h"

/* Also for a built-in function, as only a plan that depends on something is rewritten. */
static void record_dependencies(PlannerInfo *root, const List *call) {
    const KappaAggregate *aggregate = call_aggregate(call);
    PlanInvalItem *item = makeNode(PlanInvalItem);

    item->cacheId = PROCOID;
    item->hashValue = GetSysCacheHashValue1(PROCOID, ObjectIdGetDatum(call_function(call)));
    root->glob->invalItems = lappend(root->glob->invalItems, item);
    if (aggregate) {
        record_plan_function_dependency(root, aggregate->step);
        record_plan_function_dependency(root, aggregate->combine);
        record_plan_function_dependency(root, aggregate->final_function);
    }
}

/* The path's private list is the plan's, after its custom_exprs. */
static Plan *create_window_plan(PlannerInfo *root, RelOptInfo *relation, CustomPath *path, List *targets,
                                List *conditions, List *children) {
    CustomScan *plan = makeNode(CustomScan);
    ListCell *cell;

    plan->scan.plan.targetlist = targets;
    plan->scan.plan.lefttree = linitial(children);
    plan->flags = path->flags;
    plan->methods = &kappa_window_methods;
    plan->custom_scan_tlist = make_tlist_from_pathtarget(path->path.pathtarget);
    plan->custom_exprs = linitial(path->custom_private);
    plan->custom_private = list_copy_tail(path->custom_private, 1);
    foreach (cell, (List *)window_item(plan, WINDOW_CALLS))
        record_dependencies(root, lfirst(cell));
    return &plan->scan.plan;
}

const CustomPathMethods kappa_window_path_methods = {.CustomName = "KappaWindow", .PlanCustomPath = create_window_plan};

static bool is_window(const Plan *plan) {
    return is_custom(plan, &kappa_window_methods);
}

/* `columns` has an expression for each column of the scan. */
static Node *inline_scan_columns(Node *node, void *columns) {
    if (node && IsA(node, Var) && ((Var *)node)->varno == INDEX_VAR)
        return copyObjectImpl(list_nth(columns, ((Var *)node)->varattno - 1));
    return expression_tree_mutator(node, inline_scan_columns, columns);
}

/* The call as a plain function, for EXPLAIN, which would look for a WindowFunc's WindowAgg. */
static Expr *shown_call(const CustomScan *plan, const WindowFunc *function, int index, Oid type) {
    const List *call = list_nth(window_item(plan, WINDOW_CALLS), index);
    List *declared = function->winagg ? NIL : function_lookup(function->winfnoid)->arguments;
    List *uniforms = list_nth(plan->custom_exprs, index);
    int count =
        declared ? list_length(declared) : list_length(call) - CALL_SOURCES - list_nth_int(call, CALL_HAS_FILTER);
    List *arguments = NIL;

    for (int i = 0, next_uniform = 0, next_source = CALL_SOURCES; i < count; i++) {
        int source;

        if (declared && ((KappaValue *)list_nth(declared, i))->is_uniform) {
            arguments = lappend(arguments, list_nth(uniforms, next_uniform++));
            continue;
        }
        source = list_nth_int(call, next_source++);
        arguments =
            lappend(arguments, outer_var((Node *)list_nth_node(TargetEntry, outerPlan(plan)->targetlist, source)->expr,
                                         source + 1));
    }
    return (Expr *)makeFuncExpr(function->winfnoid, type, arguments, function->wincollid, function->inputcollid,
                                COERCE_EXPLICIT_CALL);
}

/* An aggregate's final function moves into the node's expressions, where it is batched if it is written in cuda. */
static void rewrite_columns(CustomScan *plan) {
    int passed_count = window_passed_count(plan);
    List *results = NIL;
    ListCell *cell;

    /* PostgreSQL has matched any uniform expression that is also a column. */
    plan->custom_exprs =
        (List *)inline_scan_columns((Node *)plan->custom_exprs, get_tlist_exprs(plan->custom_scan_tlist, true));
    foreach (cell, plan->custom_scan_tlist) {
        TargetEntry *column = lfirst(cell);
        const WindowFunc *function = column->resno > passed_count ? as_window_function(column->expr) : NULL;
        const char *refusal;
        const KappaAggregate *aggregate =
            function && function->winagg ? aggregate_lookup(function->winfnoid, &refusal) : NULL;
        Expr *result;

        column->expr = function ? shown_call(plan, function, column->resno - 1 - passed_count,
                                             aggregate ? aggregate->value_type : function->wintype)
                                : (Expr *)outer_var((Node *)column->expr, column->resno);
        result = (Expr *)scan_var((Node *)column->expr, column->resno);
        if (aggregate)
            result = aggregate_finish(aggregate, result, function->args, function->wintype, function->wincollid,
                                      function->inputcollid);
        results = lappend(results, result);
    }
    plan->scan.plan.targetlist = (List *)inline_scan_columns((Node *)plan->scan.plan.targetlist, results);
    plan->scan.plan.qual = (List *)inline_scan_columns((Node *)plan->scan.plan.qual, results);
}

static List *returned_columns(const CustomScan *plan) {
    Bitmapset *used = NULL;
    List *columns = NIL;

    pull_varattnos((Node *)list_make2(plan->scan.plan.targetlist, plan->scan.plan.qual), INDEX_VAR, &used);
    for (int i = 0; i < window_passed_count(plan); i++)
        if (bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, used))
            columns = lappend_int(columns, i);
    return columns;
}

static bool can_read_twice(Plan *plan, const PlannedStmt *statement) {
    ListCell *cell;

    foreach (cell, plan_children(plan))
        if (!can_read_twice(*(Plan **)lfirst(cell), statement))
            return false;
    return !has_side_effects(plan_expressions(plan), statement);
}

/* Casts above an Append would keep its members from being read by the page, or from the cache. */
static Plan *push_down_casts(Rewrite *rewrite, Plan *plan) {
    if (!IsA(plan, Result) || !outerPlan(plan) || !IsA(outerPlan(plan), Append) || plan->qual || plan->initPlan ||
        ((Result *)plan)->resconstantqual || !targets_may_be_cached(plan->targetlist))
        return plan;
    return replace_columns(rewrite, outerPlan(plan), get_tlist_exprs(plan->targetlist, true), plan);
}

static void add_pack(Rewrite *rewrite, CustomScan *plan) {
    const WindowInput *input = window_input(plan);
    bool is_gathered = (window_flags(plan) & WINDOW_IS_GATHERED) != 0;
    Plan **place = is_gathered ? &outerPlan(outerPlan(plan)) : &outerPlan(plan);
    PackRequest request = {.kind = PACK_UNSORTED,
                           .name = input->name,
                           .values = input->values,
                           .sources = input->sources,
                           .sort_keys = input->keys};

    *place = (Plan *)pack_plan(push_down_casts(rewrite, *place), &request, is_gathered, rewrite->next_id++);
}

static void finish_window(Rewrite *rewrite, CustomScan *plan) {
    rewrite_columns(plan);
    plan->custom_private = lappend(plan->custom_private, returned_columns(plan));
    rewrite->has_batched = true;
    if (window_flags(plan) & WINDOW_IS_PRESORTED)
        return;
    /* If the input turns out too large for the device, it is read again. */
    if (can_read_twice(outerPlan(plan), rewrite->statement))
        add_pack(rewrite, plan);
    else
        lfirst(list_nth_cell(plan->custom_private, WINDOW_WHY_NOT_DEVICE)) =
            makeString("a volatile function in the input must run only once");
}

/* A window's keys stay in its target list even when nothing reads them. As NULLs they need not come back. */
static void blank_columns(Plan *window, const Bitmapset *used) {
    ListCell *cell;

    foreach (cell, window->targetlist) {
        TargetEntry *target = lfirst(cell);
        const Node *column = (Node *)target->expr;

        if (IsA(column, Var) && !bms_is_member(target->resno - FirstLowInvalidHeapAttributeNumber, used))
            target->expr = (Expr *)makeNullConst(exprType(column), exprTypmod(column), exprCollation(column));
    }
}

static void blank_unread_columns(const Rewrite *rewrite, Plan *plan) {
    Bitmapset *used = NULL;
    ListCell *cell;

    if (IsA(plan, SubqueryScan) && is_window(((SubqueryScan *)plan)->subplan)) {
        pull_varattnos(plan_expressions(plan), ((Scan *)plan)->scanrelid, &used);
        if (!bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, used))
            blank_columns(((SubqueryScan *)plan)->subplan, used);
    } else if (plan == rewrite->statement->planTree && is_window(plan)) {
        foreach (cell, plan->targetlist)
            if (!lfirst_node(TargetEntry, cell)->resjunk)
                used = bms_add_member(used, foreach_current_index(cell) + 1 - FirstLowInvalidHeapAttributeNumber);
        blank_columns(plan, used);
    }
}

static void note_unbatched(Rewrite *rewrite, const WindowAgg *window) {
    ListCell *cell;

    foreach (cell, pull_var_clause((Node *)window->plan.targetlist, PVC_INCLUDE_WINDOWFUNCS)) {
        const WindowFunc *function = lfirst(cell);

        if (IsA(function, WindowFunc) &&
            (function->winagg ? aggregate_is_cuda(function->winfnoid) : function_is_cuda(function->winfnoid)))
            note_unbatched_call(rewrite, function->winfnoid, window_refusal(function, window));
    }
}

void finish_windows(Rewrite *rewrite, Plan *plan) {
    blank_unread_columns(rewrite, plan);
    if (is_window(plan))
        finish_window(rewrite, (CustomScan *)plan);
    else if (IsA(plan, WindowAgg) && kappa_enable_batching)
        note_unbatched(rewrite, (WindowAgg *)plan);
}
