#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "executor/hazards.h"
#include "types/builtins.h"
#include "planner/batch/columns.h"
#include "planner/effects.h"
#include "planner/expressions.h"
#include "planner/handlers.h"
#include "plan/nodes.h"

#define ALL_SETTINGS (STATE_OWN_SETTINGS | STATE_BUILT_IN_SETTINGS)

typedef struct Search {
    const PlannedStmt *statement;
    Effects effects;
} Search;

/* STABLE promises one result for a statement, so only a set_config() in plain sight is taken to change a built-in's. */
static bool add_function(Oid function, void *context) {
    Effects *effects = context;
    char volatility = func_volatile(function);
    bool is_opaque = volatility != PROVOLATILE_IMMUTABLE && is_interpreted(function);

    if (draws_random(function) || (is_opaque && volatility == PROVOLATILE_VOLATILE)) {
        effects->reads |= STATE_RANDOM;
        effects->writes |= STATE_RANDOM;
    }
    if (function == F_SET_CONFIG)
        effects->writes |= ALL_SETTINGS;
    else if (is_opaque && volatility == PROVOLATILE_VOLATILE)
        effects->writes |= STATE_OWN_SETTINGS;
    if (is_opaque || function == F_CURRENT_SETTING_TEXT || function == F_CURRENT_SETTING_TEXT_BOOL)
        effects->reads |= ALL_SETTINGS;
    else if (volatility == PROVOLATILE_STABLE && function != F_NOW && !function_is_cuda(function))
        effects->reads |= STATE_BUILT_IN_SETTINGS;
    return false;
}

static void add_plan(Search *search, Plan *plan, bool stops_at_sorts);

static bool add_expression(Node *node, void *context) {
    Search *search = context;

    if (!node)
        return false;
    if (IsA(node, SubPlan))
        add_plan(search, list_nth(search->statement->subplans, ((SubPlan *)node)->plan_id - 1), false);
    check_functions_in_node(node, add_function, &search->effects);
    return expression_tree_walker(node, add_expression, context);
}

static void add_plan(Search *search, Plan *plan, bool stops_at_sorts) {
    ListCell *cell;

    CHECK_FOR_INTERRUPTS();
    if (!plan || (stops_at_sorts && (IsA(plan, Sort) || IsA(plan, Hash))))
        return;
    add_expression(plan_expressions(plan), search);
    if (IsA(plan, CteScan))
        add_plan(search, list_nth(search->statement->subplans, ((CteScan *)plan)->ctePlanId - 1), stops_at_sorts);
    foreach (cell, plan_children(plan))
        add_plan(search, *(Plan **)lfirst(cell), stops_at_sorts);
}

Effects expression_effects(const Node *node, const PlannedStmt *statement) {
    Search search = {statement};

    add_expression((Node *)node, &search);
    return search.effects;
}

Effects plan_effects(Plan *plan, const PlannedStmt *statement) {
    Search search = {statement};

    add_plan(&search, plan, true);
    return search.effects;
}

static bool draws(const Node *node, const PlannedStmt *statement) {
    return (expression_effects(node, statement).writes & STATE_RANDOM) != 0;
}

typedef struct Sites {
    const PlannedStmt *statement;
    int count; /* of the places that draw, where all the arguments of one call are one place */
    int reads; /* by the parts that hold calls */
} Sites;

static bool count_sites(Node *node, void *context) {
    Sites *sites = context;
    bool is_innermost_call = called_function(node) && !contains_call((Node *)call_arguments(node));

    if (!node)
        return false;
    if (IsA(node, List) || IsA(node, TargetEntry))
        return expression_tree_walker(node, count_sites, context);
    if (contains_call(node))
        sites->reads |= expression_effects(node, sites->statement).reads;
    if (is_innermost_call || !contains_call(node)) {
        sites->count += draws(node, sites->statement);
        return false;
    }
    return expression_tree_walker(node, count_sites, context);
}

const char *order_refusal(const Rewrite *rewrite, Plan *plan, int writes_around) {
    const PlannedStmt *statement = rewrite->statement;
    Node *conditions = (Node *)list_make2(plan->qual, is_join(plan) ? ((Join *)plan)->joinqual : NIL);
    Sites sites = {statement, (writes_around & STATE_RANDOM) != 0};
    int reads = expression_effects(conditions, statement).reads;
    int below = 0;
    ListCell *cell;

    if (IsA(plan, CteScan))
        below = plan_effects(list_nth(statement->subplans, ((CteScan *)plan)->ctePlanId - 1), statement).reads;
    foreach (cell, plan_children(plan))
        below |= plan_effects(*(Plan **)lfirst(cell), statement).reads;
    sites.count += (below & STATE_RANDOM) != 0;
    count_sites((Node *)list_make2(plan->targetlist, conditions), &sites);
    reads |= below | sites.reads;
    if ((reads & STATE_RANDOM) && sites.count > 1)
        return "random() would be called in another order";
    if (reads & ALL_SETTINGS & (writes_around | expression_effects((Node *)plan->targetlist, statement).writes))
        return "a volatile function may change a setting that it depends on";
    return NULL;
}

typedef struct Split {
    const PlannedStmt *statement;
    List *columns;
} Split;

static Node *take_values(Node *node, void *context) {
    Split *split = context;

    if (!node || !is_node_value(node))
        return expression_tree_mutator(node, take_values, context);
    split->columns = lappend(split->columns, node);
    return (Node *)outer_var(node, list_length(split->columns));
}

/* Goes only where every operand is evaluated, so a draw that is taken out always happened. */
static Node *take_draws(Node *node, void *context) {
    Split *split = context;

    if (!node || IsA(node, List) || IsA(node, TargetEntry) || (contains_call(node) && is_plain_operation(node)))
        return expression_tree_mutator(node, take_draws, context);
    if (contains_call(node) || !draws(node, split->statement))
        return take_values(node, context);
    split->columns = lappend(split->columns, node);
    return (Node *)outer_var(node, list_length(split->columns));
}

Plan *split_off_draws(Rewrite *rewrite, Plan *plan) {
    Split split = {rewrite->statement};
    Plan *result = (Plan *)makeNode(Result);
    List *targets;

    if (!contains_call((Node *)plan->targetlist) || !draws((Node *)plan->targetlist, rewrite->statement) ||
        has_side_effects((Node *)plan->targetlist, rewrite->statement))
        return plan;
    targets = (List *)take_draws((Node *)plan->targetlist, &split);
    if (draws((Node *)targets, rewrite->statement))
        return plan;
    set_columns(plan, make_targets(split.columns));
    plan_stack(result, plan, rewrite->next_id++);
    result->targetlist = targets;
    return result;
}
