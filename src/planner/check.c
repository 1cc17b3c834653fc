/* For test builds: checks that a rewritten plan still keeps the promises that the executor takes on trust. */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"

#include "executor/nodes.h"
#include "plan/nodes.h"
#include "planner/check.h"

typedef struct Check {
    const PlannedStmt *statement;
    const Plan *plan;
    bool is_in_worker;
    Bitmapset *given; /* in a worker: the parameters that have a value there */
    Bitmapset **ids;
} Check;

static void check_plan(Check check, Plan *plan);

static void refuse(const Check *check, const char *fault) {
    ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR),
            errmsg_internal("kappa made a faulty plan: in node %d, %s", check->plan->plan_node_id, fault));
}

static const Node *column_of(const Check *check, List *columns, const Var *var) {
    const Node *column;

    if (var->varattno < 1 || var->varattno > list_length(columns))
        refuse(check, psprintf("a Var reads column %d of %d", var->varattno, list_length(columns)));
    column = (Node *)list_nth_node(TargetEntry, columns, var->varattno - 1)->expr;
    if (exprType(column) != var->vartype)
        refuse(check, psprintf("a Var of type %s reads column %d, of type %s", format_type_be(var->vartype),
                               var->varattno, format_type_be(exprType(column))));
    return column;
}

static void check_var(const Check *check, const Var *var) {
    Plan *plan = (Plan *)check->plan;
    const Plan *child = var->varno == OUTER_VAR ? plan->lefttree : plan->righttree;
    ListCell *cell;

    if (var->varno == INDEX_VAR && IsA(plan, CustomScan)) {
        column_of(check, ((CustomScan *)plan)->custom_scan_tlist, var);
    } else if (var->varno == OUTER_VAR && (IsA(plan, Append) || IsA(plan, MergeAppend))) {
        foreach (cell, plan_children(plan))
            if (list_length((*(Plan **)lfirst(cell))->targetlist) != list_length(plan->targetlist))
                refuse(check, "a member has other columns than its Append");
    } else if ((var->varno == OUTER_VAR || var->varno == INNER_VAR) && child) {
        column_of(check, child->targetlist, var);
    } else if (var->varno < ROWID_VAR) {
        refuse(check, "a term was never computed");
    }
}

static Bitmapset *with_parameters(const Bitmapset *given, const List *ids) {
    Bitmapset *all = bms_copy(given);
    ListCell *cell;

    foreach (cell, ids)
        all = bms_add_member(all, lfirst_int(cell));
    return all;
}

static bool check_expression(Node *node, void *context) {
    const Check *check = context;
    Check inner = *check;

    if (!node)
        return false;
    if (IsA(node, Var))
        check_var(check, (Var *)node);
    if (IsA(node, Param) && ((Param *)node)->paramkind == PARAM_EXEC && check->is_in_worker &&
        !bms_is_member(((Param *)node)->paramid, check->given))
        refuse(check,
               psprintf("a worker reads parameter %d, which its Gather does not pass", ((Param *)node)->paramid));
    if (IsA(node, SubPlan))
        inner.given = with_parameters(check->given, ((SubPlan *)node)->paramIds);
    return expression_tree_walker(node, check_expression, &inner);
}

/* A run condition reads the node's own output. */
static bool check_run_condition(Node *node, void *context) {
    const Check *check = context;

    if (node && IsA(node, Var) && !IsA(column_of(check, check->plan->targetlist, (Var *)node), WindowFunc))
        refuse(check, "the run condition reads a column that is no window function");
    return expression_tree_walker(node, check_run_condition, context);
}

static void check_columns(const Check *check, const AttrNumber *columns, int count) {
    for (int i = 0; i < count; i++)
        if (columns[i] < 1 || columns[i] > list_length(check->plan->lefttree->targetlist))
            refuse(check, "a key is not among the child's columns");
}

static void check_node(const Check *check) {
    const Plan *plan = check->plan;

    if (bms_is_member(plan->plan_node_id, *check->ids) && plan->parallel_aware)
        refuse(check, "its id is taken");
    *check->ids = bms_add_member(*check->ids, plan->plan_node_id);
    if (!IsA(plan, ModifyTable))
        check_expression(plan_expressions(plan), (void *)check);
    if (is_kappa_node(plan))
        check_expression(
            (Node *)list_make2(((const CustomScan *)plan)->custom_scan_tlist, ((const CustomScan *)plan)->custom_exprs),
            (void *)check);
    if (IsA(plan, WindowAgg))
        check_run_condition((Node *)((const WindowAgg *)plan)->runCondition, (void *)check);
    if (IsA(plan, Agg))
        check_columns(check, ((const Agg *)plan)->grpColIdx, ((const Agg *)plan)->numCols);
    if (IsA(plan, Sort))
        check_columns(check, ((const Sort *)plan)->sortColIdx, ((const Sort *)plan)->numCols);
    if ((IsA(plan, Sort) || IsA(plan, Hash) || IsA(plan, Material) || IsA(plan, Limit) || IsA(plan, Memoize)) &&
        list_length(plan->targetlist) != list_length(plan->lefttree->targetlist))
        refuse(check, "a node that cannot project has other columns than its child");
}

static void check_plan(Check check, Plan *plan) {
    ListCell *cell;

    check_stack_depth();
    check.plan = plan;
    foreach (cell, plan->initPlan)
        check.given = with_parameters(check.given, lfirst_node(SubPlan, cell)->setParam);
    check_node(&check);
    if (IsA(plan, Gather) || IsA(plan, GatherMerge)) {
        check.is_in_worker = true;
        check.given = IsA(plan, Gather) ? ((Gather *)plan)->initParam : ((GatherMerge *)plan)->initParam;
    }
    foreach (cell, IsA(plan, NestLoop) ? ((NestLoop *)plan)->nestParams : NIL) {
        check_var(&check, lfirst_node(NestLoopParam, cell)->paramval);
        check.given = with_parameters(check.given, list_make1_int(lfirst_node(NestLoopParam, cell)->paramno));
    }
    foreach (cell, plan_children(plan))
        check_plan(check, *(Plan **)lfirst(cell));
}

void check_statement(const PlannedStmt *statement) {
    Bitmapset *ids = NULL;
    ListCell *cell;

    foreach (cell, lcons(statement->planTree, list_copy(statement->subplans)))
        if (lfirst(cell))
            check_plan((Check){statement, .ids = &ids}, lfirst(cell));
}
