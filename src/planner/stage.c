/* Splitting expressions three ways: what the child computes, what the device does, and what is left for after. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "types/builtins.h"
#include "codegen/program.h"
#include "planner/expressions.h"
#include "plan/nodes.h"
#include "planner/stage.h"
#include "planner/batch/terms.h"

typedef struct Visit {
    Stage *stage;
    Expr *guard;
} Visit;

/* Returns the position, from 1. An equal expression is shared if that changes nothing. */
static int add_once(List **list, Node *expression) {
    ListCell *cell;

    foreach (cell, *list)
        if (equal(lfirst(cell), expression) && (is_node_value(expression) || is_repeatable(expression)))
            return foreach_current_index(cell) + 1;
    *list = lappend(*list, expression);
    return list_length(*list);
}

static Node *from_below(Stage *stage, Node *expression) {
    stage->needs_filtered_rows |= !is_node_value(expression) || is_term(expression);
    return (Node *)outer_var(expression, add_once(&stage->below, expression));
}

static Node *scan_column(Stage *stage, Node *expression) {
    return (Node *)scan_var(expression, add_once(&stage->scan_columns, expression));
}

/* Options hold for a whole kernel, and the SQL around a call must stay exact. */
static bool relaxes_arithmetic(const KappaFunction *function) {
    return strstr(function->options, "--use_fast_math") || strstr(function->options, "--ftz=true") ||
           strstr(function->options, "--fmad=true");
}

/* Other results need checks or assembly that happen only on the way out. */
static bool has_fusable_body(const KappaFunction *function) {
    const KappaType *result = ((KappaValue *)linitial(function->results))->type;

    return function->body == KAPPA_ROW && !function->returns_record && result->oid == result->base &&
           result->kind == TYPE_SCALAR && !relaxes_arithmetic(function);
}

bool add_to_kernel(List **functions, List *added) {
    ListCell *cell;

    foreach (cell, added) {
        KappaFunction *function = lfirst(cell);

        for (int i = 0; i < list_length(*functions); i++) {
            const KappaFunction *other = list_nth(*functions, i);

            if (other->oid != function->oid &&
                (other->is_isolated || function->is_isolated || strcmp(other->options, function->options) != 0))
                return false;
        }
        *functions = list_append_unique_ptr(*functions, function);
    }
    return true;
}

static bool admit_function(List **functions, KappaFunction *function) {
    return has_fusable_body(function) && add_to_kernel(functions, list_make1(function));
}

/* A conditional's operands may be needed again as guards. */
static bool can_fuse_builtin(const Node *node) {
    return IsA(node, List) || IsA(node, CaseWhen) ||
           (builtin_is_fusable(node) && (!is_conditional(node) || is_repeatable(node)));
}

/* Whether some outermost call here cannot join the functions, or lies behind something that cannot be fused. */
static bool find_obstacle(Node *node, void *functions) {
    KappaFunction *function = called_function(node);

    if (function)
        return !admit_function(functions, function);
    return contains_call(node) && (!can_fuse_builtin(node) || expression_tree_walker(node, find_obstacle, functions));
}

static Node *for_device(Node *node, Expr *guard, void *stage);

/* As in `f(x) AND name LIKE 'a%'`. The kernel would need the LIKE as a column, which in turn needs f(x). */
static bool call_guards_postgresql(const Stage *stage, Node *node) {
    Stage trial = {stage->rewrite, list_copy(stage->functions), .is_reduction = stage->is_reduction, .is_trial = true};

    for_device(node, NULL, &trial);
    return trial.masks_with_call;
}

static bool admit_expression(Stage *stage, Node *node) {
    List *functions = list_copy(stage->functions);

    if (stage->lone_call || has_side_effects(node, stage->rewrite->statement) || find_obstacle(node, &functions) ||
        call_guards_postgresql(stage, node))
        return false;
    stage->functions = functions;
    return true;
}

static FuncExpr *call_with(const Node *node, const KappaFunction *function, List *arguments) {
    return makeFuncExpr(function->oid, exprType(node), arguments, exprCollation(node), exprInputCollation(node),
                        COERCE_EXPLICIT_CALL);
}

static Node *operand_for_device(Node *node, void *visit) {
    return for_device(node, ((Visit *)visit)->guard, ((Visit *)visit)->stage);
}

/* Packing fails for an array or a row with a NULL inside, so those are masked like anything else that can fail. */
static Node *column_for_device(Stage *stage, Node *node, Expr *guard) {
    KappaType *type = type_lookup(exprType(node), -1);
    bool can_fail = !type || type->kind == TYPE_ARRAY || type->kind == TYPE_COMPOSITE || !is_node_value(node);

    stage->needs_filtered_rows |= can_fail;
    stage->masks_with_call |= can_fail && contains_call((Node *)guard);
    return stage->is_trial ? node : from_below(stage, can_fail ? masked(node, guard) : node);
}

static Node *call_for_device(Stage *stage, Node *node, Expr *guard, bool is_fused) {
    const KappaFunction *function = called_function(node);
    List *arguments = NIL;

    for (int i = 0; i < list_length(call_arguments(node)); i++) {
        Node *argument = list_nth(call_arguments(node), i);

        if (!((KappaValue *)list_nth(function->arguments, i))->is_uniform)
            argument = is_fused ? for_device(argument, guard, stage) : column_for_device(stage, argument, guard);
        arguments = lappend(arguments, argument);
    }
    return (Node *)call_with(node, function, arguments);
}

/* Whether the node is a uniform that cannot fail, and so needs no guard. */
static bool is_safe_uniform(const Node *node) {
    if (IsA(node, OpExpr) && get_func_leakproof(get_opcode(((const OpExpr *)node)->opno)) && builtin_is_fusable(node))
        return is_safe_uniform(linitial(call_arguments(node))) && is_safe_uniform(llast(call_arguments(node)));
    return is_given_value(node) || is_current_time(node);
}

/* Only an aggregate's functions bring such options into a fused kernel. */
static bool is_relaxed(const Stage *stage) {
    return stage->functions && relaxes_arithmetic(linitial(stage->functions));
}

/* Rewrites an expression for a fused program, with columns of the child for what the device cannot do. */
static Node *for_device(Node *node, Expr *guard, void *context) {
    Stage *stage = context;
    KappaFunction *function = called_function(node);
    Visit visit = {stage, guard};

    CHECK_FOR_INTERRUPTS();
    if (!node || is_safe_uniform(node) || (stage->is_trial && stage->masks_with_call))
        return node;
    if (function && !(stage->is_reduction && function->allocates) && admit_function(&stage->functions, function))
        return call_for_device(stage, node, guard, true);
    if (!IsA(node, List) && !guard && !contains_call(node) && is_uniform(node)) {
        stage->needs_filtered_rows = true;
        return node;
    }
    if (function || is_node_value(node) ||
        !(can_fuse_builtin(node) || (stage->compares_text && text_test_is_fusable(node))) ||
        (!IsA(node, List) && is_relaxed(stage)) || (!IsA(node, List) && !contains_call(node) && is_uniform(node)))
        return column_for_device(stage, node, guard);
    return is_conditional(node) ? mutate_conditional(node, guard, for_device, stage)
                                : expression_tree_mutator(node, operand_for_device, &visit);
}

static Node *lift(Node *node, Expr *guard, void *stage);

static Node *lift_operand(Node *node, void *visit) {
    return lift(node, ((Visit *)visit)->guard, ((Visit *)visit)->stage);
}

/* Leaves an expression to PostgreSQL, above the stage. */
static Node *pass_through(Node *node, void *stage) {
    if (node && is_node_value(node))
        return scan_column(stage, from_below(stage, node));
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

    if (has_side_effects(node, stage->rewrite->statement))
        return pass_through(node, stage);
    if (!stage_is_empty(stage) &&
        (!stage->lone_call || !equal(stage->lone_call, masked(node, guard)) || !is_repeatable(node)))
        return scan_column(stage, from_below(stage, masked(node, guard)));
    stage->lone_call = masked(node, guard);
    call = call_for_device(stage, node, guard, false);
    return scan_column(stage, masked(call, guard ? (Expr *)from_below(stage, (Node *)guard) : NULL));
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
    if (can_move && !IsA(node, List) && !IsA(node, TargetEntry) && admit_expression(stage, node))
        return scan_column(stage,
                           masked(for_device(node, guard, stage), (Expr *)for_device((Node *)guard, NULL, stage)));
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

Node *stage_fuse(Stage *stage, Node *expression, Expr *guard) {
    if (call_guards_postgresql(stage, expression))
        return column_for_device(stage, expression, guard);
    return for_device(expression, guard, stage);
}

/* Whether the condition needs nothing from below but columns that are cheap to send. */
static bool is_all_builtin(const Stage *stage, Node *condition) {
    Stage trial = {stage->rewrite, list_copy(stage->functions), .compares_text = stage->compares_text};
    ListCell *cell;

    for_device(condition, NULL, &trial);
    foreach (cell, trial.below) {
        const KappaType *type = type_lookup(exprType(lfirst(cell)), -1);

        if (!IsA(lfirst(cell), Var) || !type ||
            (type->kind != TYPE_SCALAR && !(type->kind == TYPE_TEXT && stage->compares_text)))
            return false;
    }
    return true;
}

bool stage_add_filter(Stage *stage, Node *condition) {
    bool is_worthwhile = contains_call(condition) || ((stage->is_reduction || stage->reads_cache) &&
                                                      !stage->rewrite->hides_rows && is_all_builtin(stage, condition));

    if (stage->needs_filtered_rows || !is_worthwhile || !admit_expression(stage, condition))
        return false;
    stage->filters = lcons(for_device(condition, NULL, stage), stage->filters);
    return true;
}
