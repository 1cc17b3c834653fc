/* Keeping volatile functions in their order while calls run ahead. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "executor/hazards.h"
#include "plan/nodes.h"
#include "planner/batch/columns.h"
#include "planner/effects.h"
#include "planner/expressions.h"
#include "planner/handlers.h"
#include "types/builtins.h"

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
