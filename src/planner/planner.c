#include "postgres.h"

#include "optimizer/paths.h"
#include "optimizer/planner.h"

#include "cache/cache.h"
#include "executor/device/plan.h"
#include "executor/nodes.h"
#include "plan/nodes.h"
#include "plan/operator.h"
#include "planner/batch/batcher.h"
#include "planner/check.h"
#include "planner/paths/costs.h"
#include "planner/paths/grouping_map.h"
#include "planner/paths/hooks.h"
#include "planner/paths/offload.h"
#include "planner/paths/join_search.h"
#include "planner/planner.h"
#include "planner/statement.h"
#include "planner/unnest/unnest.h"
#include "rows/direct/direct.h"
#include "settings.h"

#define SLOWEST_FALLBACK 1.5
#define LEAST_GAIN_WITHOUT_DEVICE 4

static planner_hook_type next_planner;
static set_rel_pathlist_hook_type next_scan_hook;
static create_upper_paths_hook_type next_upper_hook;

pg_attribute_hot static void add_scan_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry) {
    if (next_scan_hook)
        next_scan_hook(root, rel, index, entry);
    if (!planned_statement())
        return;
    keep_aggregates_whole(root, rel);
    discount_batched_scan(root, rel, entry);
    if (entry->rtekind == RTE_CTE)
        consider_reading_through(root, rel, entry);
    if (!is_too_small(rel))
        add_filter_path(root, rel);
    add_path_above_window(root, rel);
}

pg_attribute_hot static void add_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
                                             RelOptInfo *output, void *extra) {
    if (next_upper_hook)
        next_upper_hook(root, stage, input, output, extra);
    if (!planned_statement())
        return;
    if (stage == UPPERREL_GROUP_AGG)
        add_aggregate_path(root, input, output, extra);
    else if (stage == UPPERREL_WINDOW)
        add_window_paths(root, input, output);
    else if (stage == UPPERREL_DISTINCT && root->parse->hasDistinctOn)
        add_distinct_on_path(root, input, output);
    else if (stage == UPPERREL_SETOP)
        add_set_operation_path(root, output);
    else if (stage == UPPERREL_DISTINCT)
        add_distinct_path(root, input, output);
    else if (stage == UPPERREL_ORDERED && !add_select_list_path(root, input, output))
        add_sorted_path(root, input, output);
    else if (stage == UPPERREL_FINAL && !is_too_small(input) && !add_select_list_path(root, input, output))
        add_projection_path(root, input, output);
}

static void add_notes(PlannedStmt *planned, const Statement *current) {
    Plan **place = IsA(planned->planTree, ModifyTable) ? &planned->planTree->lefttree : &planned->planTree;
    CustomScan *node;

    if (is_one_row(*place))
        return;
    node = plan_wrap(*place, &kappa_notes_methods, plan_unused_id(planned));
    node->custom_private = list_make2(current->unbatched, current->not_offloaded);
    *place = (Plan *)node;
}

static PlannedStmt *plan_as(Statement *trial, Query *query, const char *text, int options, ParamListInfo parameters) {
    Statement *current = planned_statement();
    PlannedStmt *planned;

    statement_switch(trial);
    planned = next_planner(query, text, options, parameters);
    statement_switch(current);
    return planned;
}

/* A left join groups a whole table, where a few rows' subqueries would use an index. */
static bool has_tolerable_fallback(const Query *unnested, const char *text, int options, ParamListInfo parameters,
                                   Cost original) {
    Statement baseline = *planned_statement();

    baseline.is_baseline = baseline.is_unnested = true;
    return plan_as(&baseline, copyObject((Query *)unnested), text, options, parameters)->planTree->total_cost <=
           SLOWEST_FALLBACK * original;
}

/* An index can make PostgreSQL's plan for the unnested form beat the device's, and so the original by even more. */
static bool is_better_unnested(const Statement *trial, Cost unnested, Cost original) {
    return trial->has_device_join ? unnested < original
                                  : trial->is_offered && LEAST_GAIN_WITHOUT_DEVICE * unnested < original;
}

static PlannedStmt *plan_best_form(Query *query, const char *text, int options, ParamListInfo parameters) {
    Statement *current = planned_statement();
    Statement trial = *current;
    bool is_forced = kappa_offload == OFFLOAD_ALWAYS;
    Cost most = 0;
    bool adds_outer_join;
    Query *unnested;
    PlannedStmt *planned;

    if (!is_forced && (kappa_offload != OFFLOAD_AUTO || !(cache_has_tables() || direct_scan_is_wanted(MaxBlockNumber))))
        return next_planner(query, text, options, parameters);
    separate_fractions(query);
    if (!may_unnest(query) || !unnest_subqueries(unnested = copyObject(query), &adds_outer_join))
        return next_planner(query, text, options, parameters);
    if (!is_forced) {
        Statement baseline = *current;

        baseline.is_baseline = true;
        planned = plan_as(&baseline, copyObject(query), text, options, parameters);
        if ((most = planned->planTree->total_cost) < START_COST) {
            *current = baseline;
            return planned;
        }
        if (adds_outer_join && !has_tolerable_fallback(unnested, text, options, parameters, most))
            return next_planner(query, text, options, parameters);
    }
    trial.is_unnested = true;
    planned = plan_as(&trial, unnested, text, options, parameters);
    if (is_forced ? !trial.has_device_join : !is_better_unnested(&trial, planned->planTree->total_cost, most))
        return next_planner(query, text, options, parameters);
    *current = trial;
    return planned;
}

static PlannedStmt *plan_statement(Query *query, const char *text, int options, ParamListInfo parameters) {
    PlannedStmt *planned = plan_best_form(query, text, options, parameters);
    const Statement *current = planned_statement();

    if (current->has_dropped_grouping_map)
        restore_grouping_columns(planned);
    if (current->has_device_plan)
        finish_device_plans(planned);
    batch_statement(planned, options);
    if ((current->unbatched || current->not_offloaded) && !current->is_cursor && is_explained())
        add_notes(planned, current);
#ifdef KAPPA_CHECK_PLANS
    if (current->has_device_plan || planned->invalItems)
        check_statement(planned);
#endif
    return planned;
}

pg_attribute_hot static PlannedStmt *plan_query(Query *query, const char *text, int options, ParamListInfo parameters) {
    Statement statement = {.is_cursor = (options & CURSOR_OPT_FAST_PLAN) != 0};
    Statement *outer = planned_statement();
    PlannedStmt *volatile planned = NULL;

    statement_switch(&statement);
    PG_TRY();
    { planned = plan_statement(query, text, options, parameters); }
    PG_FINALLY();
    { statement_switch(outer); }
    PG_END_TRY();
    return planned;
}

void planner_init(void) {
    RegisterCustomScanMethods(&kappa_notes_methods);
    RegisterCustomScanMethods(&kappa_pack_methods);
    RegisterCustomScanMethods(&kappa_zip_methods);
    RegisterCustomScanMethods(&kappa_combine_methods);
    operators_init();
    device_plan_init();
    batcher_init();
    next_planner = planner_hook ? planner_hook : standard_planner;
    planner_hook = plan_query;
    next_scan_hook = set_rel_pathlist_hook;
    set_rel_pathlist_hook = add_scan_paths;
    join_search_init();
    next_upper_hook = create_upper_paths_hook;
    create_upper_paths_hook = add_upper_paths;
}
