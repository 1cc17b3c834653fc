/* A condition that stays with PostgreSQL makes it read the heap, so over a cached table more of them are fused. */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "parser/parsetree.h"

#include "cache/cache.h"
#include "planner/batch/rewrite.h"
#include "planner/expressions.h"
#include "planner/paths/cache.h"
#include "settings.h"

/* What the stage sends to the device, in the terms of the plan below. */
static List *device_inputs(const Stage *stage) {
    List *expressions = list_copy(stage->filters);
    List *inputs = NIL;
    ListCell *cell;

    foreach (cell, stage->scan_columns)
        if (!IsA(lfirst(cell), Var))
            expressions = lappend(expressions, lfirst(cell));
    foreach (cell, pull_var_clause((Node *)expressions, 0))
        inputs = lappend(inputs, list_nth(stage->below, lfirst_node(Var, cell)->varattno - 1));
    return inputs;
}

static bool add_all_filters(Stage *stage, List *conditions) {
    stage->takes_built_ins = stage->compares_text = true;
    for (int i = list_length(conditions) - 1; i >= 0; i--) {
        Node *condition = list_nth(conditions, i);

        stage->is_exact = !kappa_device_math && !contains_call(condition);
        if (!stage_add_filter(stage, condition))
            return false;
    }
    return true;
}

bool stage_add_cached_filters(Stage *stage, const Plan *source, List *conditions) {
    Stage trial = stage_copy(stage);

    if (!conditions || !cache_has_tables() || stage->rewrite->hides_rows || !add_all_filters(&trial, conditions) ||
        !cache_has_most_of(rt_fetch(((const Scan *)source)->scanrelid, stage->statement->rtable)->relid,
                           device_inputs(&trial)))
        return false;
    *stage = trial;
    return true;
}

bool batcher_takes_all(PlannerInfo *root, List *targets, List *conditions, List **inputs) {
    PlannedStmt statement = {.subplans = root->glob->subplans};
    Rewrite rewrite = {&statement};
    Stage stage = {&statement, &rewrite};

    stage_lift(&stage, (Node *)targets);
    if (!add_all_filters(&stage, conditions) || stage_is_empty(&stage))
        return false;
    *inputs = device_inputs(&stage);
    return true;
}
