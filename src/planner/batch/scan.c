/* Replacing a node that calls cuda functions by KappaScans above what is left of it. */
#include "postgres.h"

#include "miscadmin.h"

#include "executor/nodes.h"
#include "executor/batch/term.h"
#include "planner/batch/columns.h"
#include "planner/expressions.h"
#include "planner/batch/joins.h"
#include "plan/nodes.h"
#include "planner/batch/batcher.h"
#include "planner/stage.h"
#include "planner/batch/terms.h"

typedef struct Batching {
    Rewrite *rewrite;
    Plan *node;
    Position position;
    bool goes_back;
} Batching;

static Plan *build(const Batching *batching, List *targets, List *conditions);

static bool can_lift(const Batching *batching, Node *expression) {
    Stage trial = {batching->rewrite->statement, batching->rewrite};

    stage_lift(&trial, expression);
    return !stage_is_empty(&trial);
}

static Plan *build_term(const Batching *batching, List *columns, List *targets, List *conditions) {
    CustomScan *term = makeNode(CustomScan);
    List *labels;
    Plan *child = build(batching, make_targets(expand_terms(batching->rewrite, columns, &labels)), conditions);

    plan_stack(&term->scan.plan, child, batching->rewrite->next_id++);
    term->scan.plan.targetlist = targets;
    term->methods = &kappa_term_methods;
    term->custom_scan_tlist = make_targets(labels);
    return (Plan *)term;
}

/*
 * Returns a plan for these columns of the rows that pass these conditions. The top stage takes the last of the work,
 * so that no call sees a row that an earlier condition removes.
 */
static Plan *build(const Batching *batching, List *targets, List *conditions) {
    const Position *position = &batching->position;
    Stage stage = {batching->rewrite->statement, batching->rewrite};
    List *outputs = (List *)stage_lift(&stage, (Node *)targets);
    int below = list_length(conditions);
    List *above = NIL;
    CustomScan *scan;
    Plan *child;

    check_stack_depth();
    if (stage_is_empty(&stage) && contains_term((Node *)stage.below))
        return build_term(batching, stage.below, outputs, conditions);
    if (stage_is_empty(&stage)) {
        while (below > 0 && !can_lift(batching, list_nth(conditions, below - 1)))
            above = lcons(stage_lift(&stage, list_nth(conditions, --below)), above);
        if (below == 0) {
            set_columns(batching->node, targets);
            batching->node->qual = conditions;
            return batching->node;
        }
        if (!stage_add_filter(&stage, list_nth(conditions, --below)))
            above = lcons(stage_lift(&stage, list_nth(conditions, below)), above);
    }
    while (below > 0 && stage_add_filter(&stage, list_nth(conditions, below - 1)))
        below--;
    if (IsA(batching->node, SeqScan) &&
        stage_add_cached_filters(&stage, batching->node, list_truncate(list_copy(conditions), below)))
        below = 0;

    scan = makeNode(CustomScan);
    child = build(batching, make_targets(stage.below), list_truncate(list_copy(conditions), below));
    plan_stack(&scan->scan.plan, child, batching->rewrite->next_id++);
    scan->scan.plan.parallel_aware = position->is_in_parallel;
    scan->scan.plan.targetlist = outputs;
    scan->scan.plan.qual = above;
    scan->flags = batching->goes_back ? CUSTOMPATH_SUPPORT_BACKWARD_SCAN : 0;
    scan->methods = &kappa_scan_methods;
    scan->custom_scan_tlist = make_targets(stage.scan_columns);
    scan->custom_exprs = list_make2(stage.filters, NIL);
    scan->custom_private = list_make4_int(stage.lone_call == NULL,
                                          batching->rewrite->is_cursor && position->consumption.appetite != TAKES_ALL,
                                          position->consumption.appetite, position->consumption.is_rescanned);
    batching->rewrite->has_batched = true;
    return (Plan *)scan;
}

static Plan *batch_expressions(Rewrite *rewrite, Plan *plan, Position position) {
    Batching batching = {rewrite, plan, position, ExecSupportsBackwardScan(plan)};

    return build(&batching, plan->targetlist, plan->qual);
}

Plan *batch_node(Rewrite *rewrite, Plan *plan, Position position) {
    Plan *top = is_join(plan) ? lift_join_filters(rewrite, (Join *)plan, position) : plan;

    if (top != plan && top->lefttree == plan)
        top->lefttree = batch_expressions(rewrite, plan, position);
    return batch_expressions(rewrite, top, position);
}
