#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_proc.h"
#include "commands/proclang.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/plancat.h"
#include "utils/lsyscache.h"

#include "executor/nodes.h"
#include "models/predict.h"
#include "plan/nodes.h"
#include "planner/routines.h"
#include "planner/statement.h"
#include "settings.h"

/* Compiled, a function takes about this share of the time that it takes when it is interpreted. */
#define COMPILED_SHARE 0.05

/* What PostgreSQL spends on a term of a function, in operators. */
#define TERM_OPERATORS 4
/* And on a cuda call in one. It goes to the device alone, and has to be compiled as well. */
#define CUDA_CALL_OPERATORS 100000
/* And on a step through a model. */
#define MODEL_STEP_OPERATORS 2

static bool has_item(List *items, const PlanInvalItem *wanted) {
    ListCell *cell;

    foreach (cell, items) {
        const PlanInvalItem *item = lfirst(cell);

        if (item->cacheId == wanted->cacheId && item->hashValue == wanted->hashValue)
            return true;
    }
    return false;
}

static bool has_extension(void) {
    return OidIsValid(get_language_oid("cuda", true));
}

const Routine *planned_routine(Oid function, Oid collation) {
    bool is_wanted = kappa_offload != OFFLOAD_OFF && !IsInParallelMode() && has_extension();
    const Routine *routine = is_wanted ? routine_lookup(function, collation) : NULL;
    Statement *statement = planned_statement();
    ListCell *cell;

    foreach (cell, routine && statement ? routine->dependencies : NIL)
        if (!has_item(statement->dependencies, lfirst(cell)))
            statement->dependencies = lappend(statement->dependencies, copyObjectImpl(lfirst(cell)));
    return routine;
}

const Routine *called_routine(const Node *node) {
    Oid function = InvalidOid;

    if (IsA(node, FuncExpr))
        function = ((const FuncExpr *)node)->funcid;
    else if (IsA(node, OpExpr) && ((const OpExpr *)node)->opno >= FirstNormalObjectId)
        function = get_opcode(((const OpExpr *)node)->opno);
    return function >= FirstNormalObjectId ? planned_routine(function, exprInputCollation(node)) : NULL;
}

bool is_pure_routine(Oid function, void *call) {
    const Routine *routine =
        function >= FirstNormalObjectId ? planned_routine(function, exprInputCollation(call)) : NULL;

    return routine && !routine->refusal;
}

static bool walk(Node *node, bool (*visit)(Node *node, void *context), void *context) {
    return IsA(node, Query) ? query_tree_walker((Query *)node, visit, context, 0)
                            : expression_tree_walker(node, visit, context);
}

static bool find_routine(Node *node, void *unused) {
    return node && (check_functions_in_node(node, is_pure_routine, node) ||
                    (is_prediction(node) && contain_var_clause(node)) || walk(node, find_routine, NULL));
}

bool contains_routine(Node *node) {
    return find_routine(node, NULL);
}

static bool is_truly_volatile(Oid function, void *call) {
    return func_volatile(function) == PROVOLATILE_VOLATILE && !is_pure_routine(function, call);
}

static bool find_volatile(Node *node, void *unused) {
    return node && (IsA(node, NextValueExpr) || check_functions_in_node(node, is_truly_volatile, node) ||
                    walk(node, find_volatile, NULL));
}

bool contains_volatile_call(Node *node) {
    return find_volatile(node, NULL);
}

static bool collect_refusals(Node *node, void *refusals) {
    const Routine *routine = node ? called_routine(node) : NULL;

    if (routine && routine->refusal)
        *(List **)refusals = lappend(*(List **)refusals, routine_explanation(routine));
    return node && walk(node, collect_refusals, refusals);
}

List *routine_refusals(Node *node) {
    List *refusals = NIL;

    collect_refusals(node, &refusals);
    return refusals;
}

static bool add_declared_costs(Node *node, void *cost) {
    if (is_translated_call(node))
        add_function_cost(NULL, ((FuncExpr *)node)->funcid, node, cost);
    return expression_tree_walker(node, add_declared_costs, cost);
}

Cost routine_discount(Node *expressions) {
    QualCost cost = {0};

    add_declared_costs(expressions, &cost);
    return (1 - COMPILED_SHARE) * cost.per_tuple;
}

static bool add_operators(Node *node, void *operators) {
    const Routine *routine = is_translated_call(node) ? called_routine(node) : NULL;

    if (routine)
        *(double *)operators += TERM_OPERATORS * routine->work + (routine->cuda_functions ? CUDA_CALL_OPERATORS : 0);
    if (is_prediction(node))
        *(double *)operators += MODEL_STEP_OPERATORS * prediction_steps((FuncExpr *)node);
    return expression_tree_walker(node, add_operators, operators);
}

Cost unseen_routine_cost(Operator *top, double rows) {
    double operators = 0;
    ListCell *cell;

    foreach (cell, operator_tree(top))
        add_operators(operator_expressions(lfirst(cell)), &operators);
    return rows * operators * cpu_operator_cost;
}

static bool note_hidden_calls(Node *node, void *unused) {
    const FuncExpr *call = node && IsA(node, FuncExpr) ? (FuncExpr *)node : NULL;
    const Routine *routine = call ? routine_lookup(call->funcid, call->inputcollid) : NULL;
    ListCell *cell;

    foreach (cell, routine ? routine->cuda_functions : NIL)
        note_unbatched_call(lfirst_oid(cell), psprintf("PostgreSQL runs function %s, which calls it", routine->name));
    return expression_tree_walker(node, note_hidden_calls, NULL);
}

static void note_plan(Plan *plan) {
    const Plan *fallback = is_custom(plan, &kappa_plan_methods) && ((CustomScan *)plan)->custom_plans
                               ? linitial(((CustomScan *)plan)->custom_plans)
                               : NULL;
    ListCell *cell;

    note_hidden_calls(plan_expressions(plan), NULL);
    foreach (cell, plan_children(plan))
        if (*(Plan **)lfirst(cell) != fallback)
            note_plan(*(Plan **)lfirst(cell));
}

pg_attribute_hot void finish_routines(PlannedStmt *statement, bool is_explained) {
    if (is_explained && statement->invalItems && has_extension())
        note_plan(statement->planTree);
    statement->invalItems = list_concat(statement->invalItems, planned_statement()->dependencies);
}
