/* Splitting expressions three ways: what the child computes, what the device does, and what is left for after. */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "plan/nodes.h"
#include "planner/batch/batcher.h"
#include "planner/batch/terms.h"
#include "planner/expressions.h"
#include "types/builtins.h"

static Node *scan_column(Stage *stage, Node *expression) {
    return (Node *)scan_var(expression, add_once(&stage->scan_columns, expression));
}

static Node *lift(Node *node, Expr *guard, void *stage);

static Node *lift_operand(Node *node, void *visit) {
    return lift(node, ((Visit *)visit)->guard, ((Visit *)visit)->stage);
}

/* Leaves an expression to PostgreSQL, above the stage. */
static Node *pass_through(Node *node, void *stage) {
    if (node && is_node_value(node))
        return scan_column(stage, stage_from_below(stage, node));
    return expression_tree_mutator(node, pass_through, stage);
}

/* Whether the node always evaluates all its operands. */
static bool is_eager(const Node *node) {
    switch (nodeTag(node)) {
    case T_List:
    case T_TargetEntry:
    case T_FuncExpr:
    case T_OpExpr:
    case T_BoolExpr:
    case T_DistinctExpr:
    case T_NullIfExpr:
    case T_ScalarArrayOpExpr:
    case T_MinMaxExpr:
    case T_RelabelType:
    case T_CoerceViaIO:
    case T_CoerceToDomain:
    case T_ConvertRowtypeExpr:
    case T_FieldSelect:
    case T_FieldStore:
    case T_XmlExpr:
    case T_RowExpr:
    case T_ArrayExpr:
    case T_NullTest:
    case T_BooleanTest:
        return true;
    default:
        return false;
    }
}

/* A call that cannot share this stage's program is left to a stage below. */
static Node *lift_call(Stage *stage, Node *node, Expr *guard) {
    Node *call;

    if (has_side_effects(node, stage->statement))
        return pass_through(node, stage);
    if (!stage_is_empty(stage) &&
        (!stage->lone_call || !equal(stage->lone_call, masked(node, guard)) || !is_repeatable(node)))
        return scan_column(stage, stage_from_below(stage, masked(node, guard)));
    stage->lone_call = masked(node, guard);
    call = stage_call(stage, node, guard, false);
    return scan_column(stage, masked(call, guard ? (Expr *)stage_from_below(stage, (Node *)guard) : NULL));
}

/* Lifts the left sides in `x IN (SELECT ...)` and its kin. The comparisons stay, since PostgreSQL may hash them. */
static Node *lift_subquery_test(Stage *stage, Node *test, Expr *guard, List *subquery_columns) {
    List *operands;

    if (!uses_parameters(test, subquery_columns))
        return lift(test, guard, stage);
    if (!IsA(test, OpExpr) && !IsA(test, BoolExpr))
        return pass_through(test, stage);
    test = copyObject(test);
    operands = IsA(test, OpExpr) ? ((OpExpr *)test)->args : ((BoolExpr *)test)->args;
    for (int i = 0; i < list_length(operands); i++)
        lfirst(list_nth_cell(operands, i)) = lift_subquery_test(stage, list_nth(operands, i), guard, subquery_columns);
    return test;
}

/* Reading from a NULL container skips the subscripts. */
static Node *lift_subscripts(Stage *stage, const SubscriptingRef *original, Expr *guard) {
    SubscriptingRef *rest = copyObject((SubscriptingRef *)original);
    Expr *reached = guard;

    if (!rest->refassgnexpr) {
        if (contains_call((Node *)rest->refexpr))
            rest->refexpr = (Expr *)term_for(stage->rewrite, (Node *)rest->refexpr, guard);
        reached = narrow_guard(guard, test_null(rest->refexpr, IS_NOT_NULL));
    }
    if (uses_case_value((Node *)reached))
        reached = unrepeatable_guard();
    rest->refassgnexpr = (Expr *)lift((Node *)rest->refassgnexpr, reached, stage);
    rest->reflowerindexpr = (List *)lift((Node *)rest->reflowerindexpr, reached, stage);
    rest->refupperindexpr = (List *)lift((Node *)rest->refupperindexpr, reached, stage);
    rest->refexpr = (Expr *)lift((Node *)rest->refexpr, guard, stage);
    return (Node *)rest;
}

/* For nodes that always evaluate their first operands, and the others only sometimes. */
static Node *lift_first_operands(Stage *stage, Node *node, Expr *guard) {
    if (IsA(node, SubPlan) && ((SubPlan *)node)->testexpr) {
        SubPlan subquery = *(SubPlan *)node;
        SubPlan *rest;

        subquery.testexpr = NULL;
        rest = (SubPlan *)pass_through((Node *)&subquery, stage);
        rest->testexpr = lift_subquery_test(stage, ((SubPlan *)node)->testexpr, guard, subquery.paramIds);
        return (Node *)rest;
    }
    if (IsA(node, RowCompareExpr)) {
        RowCompareExpr *rest = copyObject((RowCompareExpr *)node);

        for (int i = 0; i < list_length(rest->largs); i++) {
            Expr *reached = i == 0 ? guard : unrepeatable_guard();

            lfirst(list_nth_cell(rest->largs, i)) = lift(list_nth(rest->largs, i), reached, stage);
            lfirst(list_nth_cell(rest->rargs, i)) = lift(list_nth(rest->rargs, i), reached, stage);
        }
        return (Node *)rest;
    }
    if (IsA(node, ArrayCoerceExpr)) {
        ArrayCoerceExpr *rest = copyObject((ArrayCoerceExpr *)node);

        rest->arg = (Expr *)lift((Node *)rest->arg, guard, stage);
        return (Node *)rest;
    }
    return pass_through(node, stage);
}

static Node *lift(Node *node, Expr *guard, void *context) {
    Stage *stage = context;
    Visit visit = {stage, guard};
    bool can_move = !uses_case_value(node);

    check_stack_depth();
    CHECK_FOR_INTERRUPTS();
    if (!node || !contains_call(node) || !is_repeatable((Node *)guard) || contains_call((Node *)guard))
        return pass_through(node, stage);
    if (can_move && !IsA(node, List) && !IsA(node, TargetEntry) && stage_admit(stage, node))
        return scan_column(stage, masked(stage_fuse_admitted(stage, node, guard),
                                         (Expr *)stage_fuse_admitted(stage, (Node *)guard, NULL)));
    if (can_move && called_function(node))
        return lift_call(stage, node, guard);
    if (is_conditional(node))
        return mutate_conditional(name_deciding_calls(stage->rewrite, node, guard), guard, lift, stage);
    if (is_eager(node))
        return expression_tree_mutator(node, lift_operand, &visit);
    if (IsA(node, SubscriptingRef))
        return lift_subscripts(stage, (SubscriptingRef *)node, guard);
    return lift_first_operands(stage, node, guard);
}

Node *stage_lift(Stage *stage, Node *expression) {
    return lift(expression, NULL, stage);
}
