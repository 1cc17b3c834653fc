#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "utils/lsyscache.h"

#include "functions/aggregate.h"
#include "types/builtins.h"
#include "planner/expressions.h"
#include "planner/routines.h"
#include "plan/nodes.h"

pg_attribute_hot KappaFunction *called_function(const Node *node) {
    Oid oid = InvalidOid;

    if (node && IsA(node, FuncExpr) && !((const FuncExpr *)node)->funcretset)
        oid = ((const FuncExpr *)node)->funcid;
    else if (node && IsA(node, OpExpr) && !((const OpExpr *)node)->opretset)
        oid = ((const OpExpr *)node)->opfuncid;
    return oid >= FirstNormalObjectId && function_is_cuda(oid) ? function_lookup(oid) : NULL;
}

List *call_arguments(const Node *node) {
    return IsA(node, FuncExpr) ? ((const FuncExpr *)node)->args : ((const OpExpr *)node)->args;
}

bool is_node_value(const Node *node) {
    return IsA(node, Var) || IsA(node, Aggref) || IsA(node, WindowFunc) || IsA(node, GroupingFunc) ||
           IsA(node, PlaceHolderVar);
}

static bool find_call(Node *node, void *unused) {
    return node && !is_node_value(node) && (called_function(node) || expression_tree_walker(node, find_call, NULL));
}

bool contains_call(const Node *node) {
    return find_call((Node *)node, NULL);
}

static bool find_cuda(Node *node, void *unused);

pg_attribute_hot static pg_noinline bool find_cuda_in(Node *node) {
    Oid oid = InvalidOid;

    if (IsA(node, Aggref))
        oid = ((Aggref *)node)->aggfnoid;
    else if (IsA(node, WindowFunc))
        oid = ((WindowFunc *)node)->winfnoid;
    if (oid >= FirstNormalObjectId &&
        (IsA(node, Aggref) || ((WindowFunc *)node)->winagg ? aggregate_is_cuda(oid) : function_is_cuda(oid)))
        return true;
    return called_function(node) || expression_tree_walker(node, find_cuda, NULL);
}

/* Every aggregation in the server is searched, so the commonest nodes take a short way. */
pg_attribute_hot static bool find_cuda(Node *node, void *unused) {
    if (node && IsA(node, TargetEntry))
        node = (Node *)((TargetEntry *)node)->expr;
    return node && !IsA(node, Var) && !IsA(node, Const) && !IsA(node, RangeTblRef) && find_cuda_in(node);
}

pg_attribute_hot bool uses_cuda(Node *node) {
    return find_cuda(node, NULL);
}

static bool find_node_value(Node *node, void *unused) {
    return node && (is_node_value(node) || expression_tree_walker(node, find_node_value, NULL));
}

bool is_uniform(const Node *node) {
    return !find_node_value((Node *)node, NULL) && is_repeatable(node);
}

static bool find_parameter(Node *node, void *ids) {
    if (node && IsA(node, Param))
        return ((Param *)node)->paramkind == PARAM_EXEC && list_member_int(ids, ((Param *)node)->paramid);
    return expression_tree_walker(node, find_parameter, ids);
}

bool uses_parameters(const Node *node, List *ids) {
    return find_parameter((Node *)node, ids);
}

typedef struct Parameters {
    const PlannedStmt *statement;
    Bitmapset *ids;
} Parameters;

static bool collect_parameters(Node *node, void *context) {
    Parameters *found = context;

    if (node && IsA(node, Param) && ((Param *)node)->paramkind == PARAM_EXEC)
        found->ids = bms_add_member(found->ids, ((Param *)node)->paramid);
    if (node && IsA(node, SubPlan)) {
        const Plan *subquery = list_nth(found->statement->subplans, ((SubPlan *)node)->plan_id - 1);

        found->ids = bms_add_members(found->ids, subquery->extParam);
    }
    return expression_tree_walker(node, collect_parameters, context);
}

void plan_use_parameters(Plan *plan, const Node *expression, const PlannedStmt *statement) {
    Parameters found = {statement};

    collect_parameters((Node *)expression, &found);
    plan->extParam = bms_union(plan->extParam, found.ids);
    plan->allParam = bms_union(plan->allParam, found.ids);
}

/* A cuda function is VOLATILE by default, but only its own globals can make it so. */
static bool is_volatile(Oid function, void *call) {
    return func_volatile(function) == PROVOLATILE_VOLATILE &&
           (function_is_cuda(function) ? function_lookup(function)->has_globals : !is_pure_routine(function, call));
}

static bool find_unrepeatable(Node *node, void *unused) {
    return node &&
           (IsA(node, SubPlan) || IsA(node, AlternativeSubPlan) || IsA(node, NextValueExpr) ||
            check_functions_in_node(node, is_volatile, node) || expression_tree_walker(node, find_unrepeatable, NULL));
}

bool is_repeatable(const Node *node) {
    return !find_unrepeatable((Node *)node, NULL);
}

static bool is_effectful(Oid function, void *call) {
    static const char *const harmless[] = {"random", "random_normal", "gen_random_uuid", "clock_timestamp"};

    if (func_volatile(function) != PROVOLATILE_VOLATILE || function_is_cuda(function) ||
        is_pure_routine(function, call))
        return false;
    for (size_t i = 0; i < lengthof(harmless) && function < FirstNormalObjectId; i++)
        if (strcmp(get_func_name(function), harmless[i]) == 0)
            return false;
    return true;
}

static bool subplan_has_side_effects(int id, const PlannedStmt *statement) {
    Plan *plan = list_nth(statement->subplans, id - 1);

    return plan && plan_has_side_effects(plan, statement);
}

static bool find_side_effect(Node *node, void *statement) {
    if (node && IsA(node, Query))
        return ((Query *)node)->rowMarks || query_tree_walker((Query *)node, find_side_effect, statement, 0);
    return node && (IsA(node, NextValueExpr) || check_functions_in_node(node, is_effectful, node) ||
                    (IsA(node, SubPlan) && subplan_has_side_effects(((SubPlan *)node)->plan_id, statement)) ||
                    expression_tree_walker(node, find_side_effect, statement));
}

bool has_side_effects(const Node *node, const PlannedStmt *statement) {
    return find_side_effect((Node *)node, (void *)statement);
}

/* A node that reads all its input before its first row hides what is below it. Writes always run to their end. */
bool plan_has_side_effects(Plan *plan, const PlannedStmt *statement) {
    List *children = plan_children(plan);

    CHECK_FOR_INTERRUPTS();
    if (IsA(plan, Sort) || IsA(plan, Hash) || IsA(plan, ModifyTable))
        return false;
    if (IsA(plan, LockRows) || writes_remotely(plan) || has_side_effects(plan_expressions(plan), statement) ||
        (IsA(plan, CteScan) && subplan_has_side_effects(((CteScan *)plan)->ctePlanId, statement)))
        return true;
    for (int i = 0; i < list_length(children); i++)
        if (plan_has_side_effects(*(Plan **)list_nth(children, i), statement))
            return true;
    return false;
}

bool is_conditional(const Node *node) {
    return IsA(node, CaseExpr) || IsA(node, CoalesceExpr) || is_andclause(node) || is_orclause(node);
}

/* Conditions here are never NULL, so AND stops at the first that fails. */
Expr *narrow_guard(Expr *guard, Expr *condition) {
    return guard ? make_andclause(list_make2(guard, condition)) : condition;
}

Expr *unrepeatable_guard(void) {
    return (Expr *)makeNode(NextValueExpr);
}

Expr *test_boolean(Expr *argument, BoolTestType type) {
    BooleanTest *test = makeNode(BooleanTest);

    test->arg = argument;
    test->booltesttype = type;
    test->location = -1;
    return (Expr *)test;
}

Expr *test_null(Expr *argument, NullTestType type) {
    NullTest *test = makeNode(NullTest);

    test->arg = argument;
    test->nulltesttype = type;
    test->location = -1;
    return (Expr *)test;
}

Node *make_coalesce(List *operands, Oid collation) {
    CoalesceExpr *choice = makeNode(CoalesceExpr);

    choice->coalescetype = exprType(linitial(operands));
    choice->coalescecollid = collation;
    choice->args = operands;
    choice->location = -1;
    return (Node *)choice;
}

Expr *int8_constant(uint64 value) {
    return (Expr *)makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum((int64)value), false,
                             FLOAT8PASSBYVAL);
}

Node *make_case(Expr *argument, Expr *condition, Node *result) {
    CaseExpr *choice = makeNode(CaseExpr);
    CaseWhen *when = makeNode(CaseWhen);

    when->expr = condition;
    when->result = (Expr *)result;
    choice->casetype = exprType(result);
    choice->casecollid = exprCollation(result);
    choice->arg = argument;
    choice->args = list_make1(when);
    choice->defresult = (Expr *)makeNullConst(choice->casetype, exprTypmod(result), choice->casecollid);
    choice->location = when->location = -1;
    return (Node *)choice;
}

/* NULL wherever the guard does not hold. */
Node *masked(Node *node, Expr *guard) {
    return guard ? make_case(NULL, guard, node) : node;
}

typedef struct CaseTest {
    GuardedMutator mutate;
    Expr *guard;
    void *context;
} CaseTest;

/* What refers to the x of `CASE x WHEN` means something only in its place. */
static Node *mutate_case_test(Node *node, void *context) {
    const CaseTest *test = context;

    if (!uses_case_value(node))
        return test->mutate(node, test->guard, test->context);
    if (IsA(node, CaseTestExpr) || is_plain_operation(node))
        return expression_tree_mutator(node, mutate_case_test, context);
    return test->mutate(node, unrepeatable_guard(), test->context);
}

CaseExpr *flat_copy_case(const CaseExpr *original) {
    CaseExpr *choice = memcpy(palloc(sizeof(CaseExpr)), original, sizeof(CaseExpr));
    ListCell *cell;

    choice->args = list_copy(choice->args);
    foreach (cell, choice->args)
        lfirst(cell) = memcpy(palloc(sizeof(CaseWhen)), lfirst(cell), sizeof(CaseWhen));
    return choice;
}

static Node *mutate_case(const CaseExpr *original, Expr *guard, GuardedMutator mutate, void *context) {
    CaseExpr *choice = flat_copy_case(original);
    Expr *reached = guard;
    List *guards = NIL;

    for (int i = 0; i < list_length(original->args); i++) {
        Expr *condition = list_nth_node(CaseWhen, original->args, i)->expr;

        if (original->arg)
            condition = (Expr *)make_case(original->arg, condition, makeBoolConst(true, false));
        guards = lappend(lappend(guards, reached), narrow_guard(reached, test_boolean(condition, IS_TRUE)));
        reached = narrow_guard(reached, test_boolean(condition, IS_NOT_TRUE));
    }
    choice->defresult = (Expr *)mutate((Node *)choice->defresult, reached, context);
    for (int i = list_length(choice->args) - 1; i >= 0; i--) {
        CaseWhen *when = list_nth(choice->args, i);
        CaseTest test = {mutate, list_nth(guards, 2 * i), context};

        when->result = (Expr *)mutate((Node *)when->result, list_nth(guards, 2 * i + 1), context);
        when->expr = (Expr *)mutate_case_test((Node *)when->expr, &test);
    }
    choice->arg = choice->arg ? (Expr *)mutate((Node *)choice->arg, guard, context) : NULL;
    return (Node *)choice;
}

static Node *copy_only_lists(Node *node, void *unused) {
    return node && IsA(node, List) ? (Node *)list_copy((List *)node) : node;
}

/* Mutates each operand with its own guard, the last first: that way the earlier ones end up further down the plan. */
Node *mutate_conditional(Node *node, Expr *guard, GuardedMutator mutate, void *context) {
    List *guards = NIL;
    List *operands;

    if (IsA(node, CaseExpr))
        return mutate_case((CaseExpr *)node, guard, mutate, context);
    node = expression_tree_mutator(node, copy_only_lists, NULL);
    operands = IsA(node, BoolExpr) ? ((BoolExpr *)node)->args : ((CoalesceExpr *)node)->args;
    for (int i = 0; i < list_length(operands); i++) {
        Expr *operand = list_nth(operands, i);

        guards = lappend(guards, guard);
        guard = narrow_guard(guard, IsA(node, CoalesceExpr)
                                        ? test_null(operand, IS_NULL)
                                        : test_boolean(operand, is_andclause(node) ? IS_NOT_FALSE : IS_NOT_TRUE));
    }
    for (int i = list_length(operands) - 1; i >= 0; i--)
        lfirst(list_nth_cell(operands, i)) = mutate(list_nth(operands, i), list_nth(guards, i), context);
    return node;
}

void refuse_varying_uniform(const KappaFunction *function, const KappaValue *argument) {
    ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("uniform argument \"%s\" of function %s must have one value for the whole statement",
                           argument->name, function->name),
                    errhint("Pass a constant, a parameter or a scalar subquery.")));
}

bool frame_holds_current_row(int frame) {
    return !(frame & (FRAMEOPTION_START_OFFSET_FOLLOWING | FRAMEOPTION_END_OFFSET_PRECEDING | FRAMEOPTION_EXCLUSION));
}
