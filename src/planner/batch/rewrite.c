/* Where the batcher's nodes go, and why not. */
#include "postgres.h"

#include "executor/executor.h"
#include "jit/jit.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/planmain.h"
#include "optimizer/tlist.h"
#include "tcop/pquery.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"

#include "executor/batch/try.h"
#include "executor/nodes.h"
#include "executor/batch/term.h"
#include "functions/aggregate.h"
#include "plan/operator.h"
#include "planner/routines.h"
#include "planner/statement.h"
#include "planner/batch/columns.h"
#include "planner/effects.h"
#include "planner/expressions.h"
#include "planner/batch/joins.h"
#include "plan/nodes.h"
#include "planner/batch/position.h"
#include "planner/paths/windows/windows.h"
#include "settings.h"

typedef struct Notes {
    Rewrite *rewrite;
    const char *reason;
} Notes;

static bool check_uniforms(Node *node, void *unused) {
    const KappaFunction *function = called_function(node);

    for (int i = 0; function && i < list_length(function->arguments); i++) {
        const KappaValue *argument = list_nth(function->arguments, i);

        if (argument->is_uniform && !is_uniform(list_nth(call_arguments(node), i)))
            refuse_varying_uniform(function, argument);
    }
    return expression_tree_walker(node, check_uniforms, NULL);
}

static bool find_any_call(Node *node, void *unused) {
    return called_function(node) || expression_tree_walker(node, find_any_call, NULL);
}

static bool note_calls(Node *node, void *context) {
    const Notes *notes = context;
    const KappaFunction *function = called_function(node);

    if (node && IsA(node, CaseExpr) && list_member(notes->rewrite->tried, node))
        return false;
    if (function) {
        const char *reason = has_side_effects(node, notes->rewrite->statement)
                                 ? "a volatile function in its arguments must not run ahead"
                                 : notes->reason;

        note_unbatched_call(function->oid, reason);
    }
    return expression_tree_walker(node, note_calls, context);
}

static void note_unbatched(Rewrite *rewrite, const Plan *plan, const char *reason) {
    Notes notes = {rewrite, reason};

    note_calls(plan_expressions(plan), &notes);
}

static void note_window_functions(const WindowAgg *window) {
    ListCell *cell;

    foreach (cell, pull_var_clause((Node *)window->plan.targetlist, PVC_INCLUDE_WINDOWFUNCS)) {
        const WindowFunc *function = lfirst(cell);

        if (IsA(function, WindowFunc) &&
            (function->winagg ? aggregate_is_cuda(function->winfnoid) : function_is_cuda(function->winfnoid)))
            note_unbatched_call(function->winfnoid, window_refusal(function, window->frameOptions));
    }
}

static bool is_custom_named(const Plan *plan, const char *name) {
    return IsA(plan, CustomScan) && strcmp(((const CustomScan *)plan)->methods->CustomName, name) == 0;
}

/* These three nodes of TimescaleDB take their rows from any plan. */
static bool may_drive_scans(const Plan *plan) {
    return IsA(plan, CustomScan) && !is_kappa_node(plan) && !is_custom_named(plan, "ChunkAppend") &&
           !is_custom_named(plan, "GapFill") && !is_custom_named(plan, "ModifyHypertable");
}

/* Whether the node only filters and projects with its qual and its target list, and nothing else refers to those. */
static bool hands_rows_over(const Plan *plan) {
    switch (nodeTag(plan)) {
    case T_SeqScan:
    case T_SampleScan:
    case T_IndexScan:
    case T_IndexOnlyScan:
    case T_BitmapHeapScan:
    case T_TidScan:
    case T_TidRangeScan:
    case T_SubqueryScan:
    case T_FunctionScan:
    case T_TableFuncScan:
    case T_ValuesScan:
    case T_CteScan:
    case T_NamedTuplestoreScan:
    case T_WorkTableScan:
    case T_Result:
    case T_NestLoop:
    case T_HashJoin:
    case T_MergeJoin:
    case T_Agg:
    case T_Group:
    case T_WindowAgg: /* set_columns sees to its run condition */
    case T_Gather:
    case T_GatherMerge:
        return true;
    case T_ForeignScan:
        return !plan->async_capable && !writes_remotely(plan);
    default:
        if (is_custom_named(plan, "ColumnarScan")) /* of TimescaleDB or Citus */
            return true;
        return is_custom(plan, &kappa_plan_methods) && is_projection_capable_plan(unconstify(Plan *, plan));
    }
}

/* Why the node's rows cannot be read ahead; NULL if they can. */
static const char *refusal(const Rewrite *rewrite, Plan *plan, Position position) {
    List *children = plan_children(plan);

    if (IsA(plan, ModifyTable))
        return "it runs as each row is written";
    if (IsA(plan, ProjectSet))
        return "it stands beside a set-returning function";
    if (!hands_rows_over(plan) || (rewrite->keeps_scans && !plan->lefttree))
        return "its plan node cannot hand rows over";
    if (has_side_effects((Node *)plan->qual, rewrite->statement) ||
        (is_join(plan) && has_side_effects((Node *)((Join *)plan)->joinqual, rewrite->statement)) ||
        (IsA(plan, ValuesScan) && has_side_effects((Node *)((ValuesScan *)plan)->values_lists, rewrite->statement)))
        return "a volatile function beside it must not run ahead";
    if (IsA(plan, CteScan))
        children = list_make1(&lfirst(list_nth_cell(rewrite->statement->subplans, ((CteScan *)plan)->ctePlanId - 1)));
    for (int i = 0; i < list_length(children); i++)
        if (plan_has_side_effects(*(Plan **)list_nth(children, i), rewrite->statement))
            return "a volatile function or a row lock below it must not run ahead";
    return order_refusal(rewrite, plan, position.writes_around);
}

static bool scans_table_function(const Plan *plan) {
    List *functions = IsA(plan, FunctionScan) ? ((const FunctionScan *)plan)->functions : NIL;

    for (int i = 0; i < list_length(functions); i++) {
        const FuncExpr *call = (FuncExpr *)list_nth_node(RangeTblFunction, functions, i)->funcexpr;

        if (IsA(call, FuncExpr) && call->funcretset && function_is_cuda(call->funcid))
            return true;
    }
    return false;
}

/* Stages that keep every row need read no further than the LIMIT does, and all that they then read is wanted. */
static void pass_bounds(const Limit *limit, Position position) {
    if (!limit->limitCount || limit->limitOption != LIMIT_OPTION_COUNT || !is_repeatable(limit->limitCount) ||
        !is_repeatable(limit->limitOffset))
        return;
    for (Plan *plan = limit->plan.lefttree; is_custom(plan, &kappa_scan_methods); plan = plan->lefttree) {
        List *expressions = ((CustomScan *)plan)->custom_exprs;

        if (plan->qual || list_nth(expressions, SCAN_FILTERS))
            return;
        lfirst(list_nth_cell(expressions, SCAN_BOUNDS)) =
            limit->limitOffset ? list_make2(limit->limitCount, limit->limitOffset) : list_make1(limit->limitCount);
        lfirst_int(list_nth_cell(((CustomScan *)plan)->custom_private, SCAN_APPETITE)) = position.consumption.appetite;
    }
}

/* For a node that cannot go back as the one that it replaced could. */
static Plan *materialize(Rewrite *rewrite, Plan *plan) {
    Plan *material = (Plan *)makeNode(Material);

    plan_stack(material, plan, rewrite->next_id++);
    return material;
}

Plan *batch_calls(Rewrite *rewrite, Plan *plan, Position position) {
    const char *reason = refusal(rewrite, plan, position);
    Plan *result = reason ? plan : batch_node(rewrite, plan, position);

    for (Plan *part = result;; part = part->lefttree) {
        note_unbatched(rewrite, part,
                       reason          ? reason
                       : is_join(part) ? "it decides which rows of a join match"
                                       : "it is evaluated only for rows that cannot be known ahead");
        if (part == plan)
            return result;
    }
}

/* WHERE CURRENT OF needs a node for each table, so each member of a cursor's Append gets its own KappaScan. */
static void push_into_members(Rewrite *rewrite, Plan *plan) {
    List *columns = get_tlist_exprs(plan->targetlist, true);
    ListCell *cell;

    if (!IsA(plan, Result) || !plan->lefttree || !(IsA(plan->lefttree, Append) || IsA(plan->lefttree, Result)) ||
        !contains_call((Node *)columns) || !is_repeatable((Node *)columns))
        return;
    plan->lefttree = replace_columns(rewrite, plan->lefttree, columns, plan);
    foreach (cell, plan->targetlist) {
        TargetEntry *target = lfirst(cell);

        target->expr = (Expr *)outer_var((Node *)target->expr, target->resno);
    }
}

static void check_device_plan(Rewrite *rewrite, const CustomScan *plan) {
    ListCell *cell;

    foreach (cell, operator_tree(plan_operator(plan)))
        if (((Operator *)lfirst(cell))->kind != OPERATOR_WINDOW)
            check_uniforms(operator_expressions(lfirst(cell)), NULL);
    rewrite->has_batched |= !(plan_flags(plan) & PLAN_IS_PLAIN);
}

static Plan *rewrite_plan(Rewrite *rewrite, Plan *plan, Position position);

/* What stands between a KappaTry and its input is finished when it is made. */
static void rewrite_children(Rewrite *rewrite, Plan *plan, Position position) {
    bool kept_scans = rewrite->keeps_scans;
    ListCell *cell;

    rewrite->keeps_scans |= may_drive_scans(plan);
    foreach (cell, plan_children(plan)) {
        Plan **place = lfirst(cell);
        Position below = child_position(rewrite, plan, position, *place);

        if (is_custom(*place, &kappa_try_methods))
            place = &try_block(*place)->lefttree;
        *place = rewrite_plan(rewrite, *place, below);
    }
    rewrite->keeps_scans = kept_scans;
}

static Plan *rewrite_plan(Rewrite *rewrite, Plan *plan, Position position) {
    bool has_calls;
    Plan **place;
    Plan *result;

    check_stack_depth();
    CHECK_FOR_INTERRUPTS();
    if (kappa_enable_batching && hands_rows_over(plan) && !is_one_row(plan))
        plan = split_off_draws(rewrite, plan);
    if (kappa_enable_batching && rewrite->is_cursor && position.consumption.appetite != TAKES_ALL)
        push_into_members(rewrite, plan);
    place_subplans(rewrite, plan, position);
    if (kappa_enable_batching && IsA(plan, WindowAgg))
        note_window_functions((WindowAgg *)plan);
    has_calls = find_any_call(plan_expressions(plan), NULL);
    if (has_calls)
        check_uniforms(plan_expressions(plan), NULL);
    if (is_custom(plan, &kappa_plan_methods))
        check_device_plan(rewrite, (CustomScan *)plan);
    if (!kappa_enable_batching || writes_remotely(plan))
        has_calls = false;
    else if ((IsA(plan, Agg) || IsA(plan, WindowAgg) || (IsA(plan, ProjectSet) && !is_one_row(plan->lefttree))) &&
             (has_calls || contains_call(plan_expressions(plan->lefttree))))
        push_down_arguments(rewrite, plan, position);
    else if (is_join(plan))
        push_down_join_keys(rewrite, (Join *)plan);

    rewrite_children(rewrite, plan, position);
    if (IsA(plan, Limit))
        pass_bounds((Limit *)plan, position);
    if (IsA(plan, MergeJoin) && !((MergeJoin *)plan)->skip_mark_restore) {
        for (place = &plan->righttree; IsA(*place, Result) && (*place)->lefttree;)
            place = &(*place)->lefttree;
        if (is_kappa_node(*place))
            *place = materialize(rewrite, *place);
    }

    result = plan;
    if (has_calls && !is_one_row(plan))
        result = batch_calls(rewrite, plan, position);
    else if (has_calls && plan != rewrite->statement->planTree && !bms_is_empty(plan->extParam))
        note_unbatched(rewrite, plan, "its subquery has no FROM, and runs anew for each row");
    if (kappa_enable_batching && scans_table_function(plan)) {
        CustomScan *flow = plan_wrap(plan, &kappa_flow_methods, rewrite->next_id++);

        flow->flags = CUSTOMPATH_SUPPORT_BACKWARD_SCAN;
        for (place = &result; *place != plan;)
            place = &(*place)->lefttree;
        *place = (Plan *)flow;
    }
    return result;
}

/* An UPDATE or DELETE through such a view leaves no subquery in the plan. */
static bool is_barrier_view(const RangeTblEntry *entry) {
    Relation view = entry->relkind == RELKIND_VIEW ? RelationIdGetRelation(entry->relid) : NULL;
    bool is_barrier = view && RelationIsSecurityView(view);

    if (view)
        RelationClose(view);
    return is_barrier;
}

static bool hides_rows(const PlannedStmt *statement) {
    ListCell *cell;

    foreach (cell, statement->rtable) {
        const RangeTblEntry *entry = lfirst(cell);

        if (entry->security_barrier || is_barrier_view(entry) ||
            (entry->rtekind == RTE_RELATION && check_enable_rls(entry->relid, InvalidOid, true) != RLS_NONE))
            return true;
    }
    return false;
}

static void rewrite_statement(PlannedStmt *statement, int options) {
    Rewrite rewrite = {statement, plan_unused_id(statement), (options & CURSOR_OPT_FAST_PLAN) != 0,
                       hides_rows(statement),
                       .subplan_positions = palloc0(list_length(statement->subplans) * sizeof(Position *))};
    bool could_scroll = ExecSupportsBackwardScan(statement->planTree);
    Position top = {{TAKES_WHAT_CLIENT_ASKS, rewrite.is_cursor && !(options & CURSOR_OPT_NO_SCROLL) && could_scroll}};

    statement->planTree = rewrite_plan(&rewrite, statement->planTree, top);
    for (int i = list_length(statement->subplans) - 1; i >= 0; i--) {
        ListCell *cell = list_nth_cell(statement->subplans, i);

        if (lfirst(cell))
            lfirst(cell) = rewrite_plan(&rewrite, lfirst(cell), subplan_position(&rewrite, i));
    }
    if ((options & CURSOR_OPT_SCROLL) && could_scroll && !ExecSupportsBackwardScan(statement->planTree))
        statement->planTree = materialize(&rewrite, statement->planTree);
    /* The calls' cost asked for JIT, but they no longer run in the executor. */
    if (rewrite.has_batched)
        statement->jitFlags = PGJIT_NONE;
}

static bool concerns_kappa(Plan *plan) {
    ListCell *cell;

    if (!plan)
        return false;
    foreach (cell, plan_children(plan))
        if (concerns_kappa(*(Plan **)lfirst(cell)))
            return true;
    return (is_custom(plan, &kappa_plan_methods) && !(plan_flags((CustomScan *)plan) & PLAN_IS_PLAIN)) ||
           scans_table_function(plan) || uses_cuda(plan_expressions(plan));
}

pg_attribute_hot void batch_statement(PlannedStmt *statement, int options) {
    ListCell *cell;

    /* A plan depends on every function in it that is not built in. */
    foreach (cell, statement->invalItems ? lcons(statement->planTree, list_copy(statement->subplans)) : NIL) {
        if (concerns_kappa(lfirst(cell))) {
            rewrite_statement(statement, options);
            break;
        }
    }
    finish_routines(statement, ActivePortal && ActivePortal->commandTag == CMDTAG_EXPLAIN);
}

void batcher_init(void) {
    RegisterCustomScanMethods(&kappa_scan_methods);
    RegisterCustomScanMethods(&kappa_flow_methods);
    RegisterCustomScanMethods(&kappa_term_methods);
    RegisterCustomScanMethods(&kappa_try_methods);
    RegisterCustomScanMethods(&kappa_block_methods);
    joins_init();
}
