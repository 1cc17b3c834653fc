/* A condition that stays with PostgreSQL makes it read the heap, so over a cached table more of them are fused. */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "parser/parsetree.h"

#include "cache/cache.h"
#include "planner/batch/columns.h"
#include "planner/stage.h"

/* What the stage sends to the device, in the terms of the plan below. */
static List *device_inputs(const Stage *stage) {
    List *expressions = list_copy(stage->filters);
    List *inputs = NIL;
    ListCell *cell;

    if (stage->is_reduction)
        return stage->below;
    foreach (cell, stage->scan_columns)
        if (!IsA(lfirst(cell), Var))
            expressions = lappend(expressions, lfirst(cell));
    foreach (cell, pull_var_clause((Node *)expressions, 0))
        inputs = lappend(inputs, list_nth(stage->below, lfirst_node(Var, cell)->varattno - 1));
    return inputs;
}

static bool is_cached(const Plan *plan, List *inputs, const PlannedStmt *statement) {
    ListCell *cell;

    if (IsA(plan, SeqScan))
        return cache_has_most_of(rt_fetch(((const Scan *)plan)->scanrelid, statement->rtable)->relid, inputs);
    if (!IsA(plan, Append))
        return false;
    foreach (cell, ((const Append *)plan)->appendplans) {
        const Plan *member = lfirst(cell);

        if (member->qual || !is_cached(member, (List *)inline_columns((Node *)inputs, member->targetlist), statement))
            return false;
    }
    return true;
}

bool stage_add_cached_filters(Stage *stage, const Plan *source, List *conditions) {
    Stage trial = *stage;

    if (!conditions || !cache_has_tables())
        return false;
    trial.functions = list_copy(stage->functions);
    trial.below = list_copy(stage->below);
    trial.filters = list_copy(stage->filters);
    trial.reads_cache = trial.compares_text = true;
    for (int i = list_length(conditions) - 1; i >= 0; i--)
        if (!stage_add_filter(&trial, list_nth(conditions, i)))
            return false;
    if (!is_cached(source, device_inputs(&trial), stage->rewrite->statement))
        return false;
    *stage = trial;
    return true;
}
