/* A condition that stays with PostgreSQL makes it read the heap, so over a cached table more of them are fused. */
#include "postgres.h"

#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"

#include "cache/cache.h"
#include "planner/batch/batcher.h"
#include "planner/expressions.h"
#include "planner/cache.h"
#include "settings.h"
#include "cache/coverage.h"
#include "planner/tables.h"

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

/* Whether one KappaScan would take a scan's calls and conditions, and what it would then send to the device. */
static bool batcher_takes_all(PlannerInfo *root, List *targets, List *conditions, List **inputs) {
    PlannedStmt statement = {.subplans = root->glob->subplans};
    Rewrite rewrite = {&statement};
    Stage stage = {&statement, &rewrite};

    stage_lift(&stage, (Node *)targets);
    if (!add_all_filters(&stage, conditions) || stage_is_empty(&stage))
        return false;
    *inputs = device_inputs(&stage);
    return true;
}

/* An aggregation or a window over the table offers a scan of its own. */
pg_attribute_hot void discount_batched_scan(PlannerInfo *root, RelOptInfo *rel, const RangeTblEntry *entry) {
    const Query *query = root->parse;
    List *conditions = NIL;
    List *inputs;
    double share;
    int workers;
    ListCell *cell;

    if (!rel->pathlist || ((Path *)linitial(rel->pathlist))->total_cost < rel->pages * seq_page_cost * CACHED_COST)
        return;
    if (!cache_has_tables() || !kappa_enable_batching || entry->rtekind != RTE_RELATION || entry->inh ||
        entry->tablesample || bms_membership(root->all_baserels) != BMS_SINGLETON || rel->lateral_relids ||
        IS_DUMMY_REL(rel) || !table_choice(entry->relid, NULL) || root->qual_security_level > 0 ||
        !(uses_cuda((Node *)root->processed_tlist) ||
          uses_cuda((Node *)extract_actual_clauses(rel->baserestrictinfo, false))))
        return;
    foreach (cell, ordered_conditions(root, rel))
        conditions = lappend(conditions, lfirst_node(RestrictInfo, cell)->clause);
    if (!batcher_takes_all(
            root,
            query->hasAggs || query->hasWindowFuncs || rel->reloptkind != RELOPT_BASEREL ? NIL : root->processed_tlist,
            conditions, &inputs) ||
        (share = cached_share(rel, entry->relid, inputs)) == 0)
        return;
    add_path(rel, cached_scan_path(root, rel, 0, share));
    workers =
        rel->consider_parallel ? compute_parallel_worker(rel, rel->pages, -1, max_parallel_workers_per_gather) : 0;
    if (workers > 0)
        add_partial_path(rel, cached_scan_path(root, rel, workers, share));
}
