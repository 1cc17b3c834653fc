/* Planning KappaTry, for expressions that their node evaluates for only some rows. See executor/batch/try.h. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "executor/batch/try.h"
#include "executor/nodes.h"
#include "planner/batch/columns.h"
#include "planner/expressions.h"
#include "plan/nodes.h"
#include "planner/batch/batcher.h"

bool can_try(Node *expression) {
    return is_repeatable(expression) && expression_hazard(expression) != HAZARD_UNSAFE;
}

Node *tried_value(Rewrite *rewrite, Node *expression, int column, int last_column) {
    Node *is_computed = (Node *)outer_var(makeBoolConst(true, false), last_column);
    CaseExpr *choice = (CaseExpr *)masked((Node *)outer_var(expression, column), (Expr *)is_computed);

    choice->defresult = (Expr *)expression;
    rewrite->tried = lappend(rewrite->tried, choice);
    return (Node *)choice;
}

Plan *try_expressions(Rewrite *rewrite, Plan *input, List *expressions, Position position) {
    Plan *computing = (Plan *)makeNode(Result);
    CustomScan *node;
    Node *flag = makeBoolConst(true, false);
    ListCell *cell;

    plan_stack(computing, (Plan *)plan_wrap(input, &kappa_block_methods, rewrite->next_id), rewrite->next_id + 1);
    rewrite->next_id += 2;
    plan_use_parameters(computing, (Node *)expressions, rewrite->statement);
    foreach (cell, expressions)
        add_target(&computing->targetlist, lfirst(cell));
    computing = batch_calls(rewrite, computing, (Position){{TAKES_ALL, true}, position.is_in_parallel});

    node = plan_wrap(computing, &kappa_try_methods, rewrite->next_id++);
    add_target(&node->custom_scan_tlist, column_label("computed", flag));
    add_target(&node->scan.plan.targetlist, scan_var(flag, list_length(node->custom_scan_tlist)));
    node->custom_private = consumption_list(position.consumption);
    return (Plan *)node;
}
