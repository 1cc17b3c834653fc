/* When PostgreSQL's WindowAgg is the better choice for something that KappaWindow can run. */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "utils/selfuncs.h"

#include "rows/sorter.h"
#include "compat.h"
#include "functions/aggregate.h"
#include "planner/paths/window.h"
#include "settings.h"

/* A call that goes to the device alone, in operators. */
#define ROUND_TRIP_COST 2000

/* WindowAgg is through this many rows in the time that a run on the device takes to start and end. */
#define FEW_ROWS 5000

static double input_rows(const Planning *planning) {
    return planning->input->cheapest_total_path->rows;
}

static double count_groups(const Planning *planning, List *clauses) {
    return estimate_num_groups(planning->root, get_sortgrouplist_exprs(clauses, planning->root->processed_tlist),
                               input_rows(planning), NULL, NULL);
}

/* While a subquery is planned, the queries around it list the values that it takes from them. */
static bool runs_repeatedly(const PlannerInfo *root) {
    const PlannerInfo *outer = root->parent_root;

    return outer && (outer->plan_params || outer->non_recursive_path || runs_repeatedly(outer));
}

/* They need not risk the error of a partition that does not fit, nor pay for a run for each row of an outer query. */
bool suits_built_in_aggregates(const Planning *planning, const WindowClause *clause) {
    double rows = input_rows(planning) / count_groups(planning, clause->partitionClause);

    return !(input_rows(planning) < FEW_ROWS && runs_repeatedly(planning->root)) &&
           sort_fits(&(KappaSort){.key_count = 1}, rows * planning->target->width, rows, device_limit_bytes());
}

/* Adds what the call costs under WindowAgg. False if that would read far ahead or start afresh for each row. */
static bool add_unbatched_cost(const Planning *planning, const WindowClause *clause, const WindowCall *call,
                               Path *path) {
    int running = FRAMEOPTION_START_UNBOUNDED_PRECEDING | FRAMEOPTION_END_CURRENT_ROW;
    double stretches; /* of rows, each of which is read whole before its first row is returned */
    double trips = input_rows(planning);

    if (!call->function->winagg)
        trips = stretches = count_groups(planning, clause->partitionClause);
    else if (!aggregate_is_cuda(call->function->winfnoid))
        return true;
    else if ((call->frame_options & running) != running)
        return false;
    else if (call->frame_options & FRAMEOPTION_ROWS)
        stretches = trips;
    else
        stretches = count_groups(planning, list_concat_copy(clause->partitionClause, clause->orderClause));
    path->total_cost += trips * ROUND_TRIP_COST * cpu_operator_cost;
    path->startup_cost += (path->total_cost - path->startup_cost) / Max(stretches, 1);
    return true;
}

static bool add_unbatched_costs(const Planning *planning, Path *path) {
    ListCell *cell;

    foreach (cell, planning->groups) {
        const WindowGroup *group = lfirst(cell);

        for (int i = 0; i < list_length(group->calls); i++)
            if (!add_unbatched_cost(planning, group->clause, list_nth(group->calls, i), path))
                return false;
    }
    return true;
}

static bool may_stop_early_in(const Planning *planning, List *windows) {
    const PlannerInfo *root = planning->root;
    List *order = ((Path *)llast(windows))->pathkeys;
    ListCell *cell;

    foreach (cell, windows)
        if (window_run_condition((WindowAggPath *)lfirst(cell)))
            return true;
    return root->tuple_fraction > 0 && pathkeys_contained_in(root->sort_pathkeys, order) &&
           pathkeys_contained_in(root->distinct_pathkeys, order);
}

bool could_fail_for_unreached_row(const Planning *planning, List *windows) {
    ListCell *cell;

    foreach (cell, may_stop_early_in(planning, windows) ? planning->groups : NIL) {
        const WindowGroup *group = lfirst(cell);

        for (int i = 0; i < list_length(group->calls); i++)
            if (arguments_can_fail(((WindowCall *)list_nth(group->calls, i))->function))
                return true;
    }
    return false;
}

/* KappaWindow reads all its input, so WindowAgg can be the faster where only the first rows are wanted. */
void keep_early_starters(const Planning *planning) {
    List *kept = NIL;
    ListCell *cell;

    foreach (cell, planning->output->pathlist)
        if (planning->root->tuple_fraction > 0 && add_unbatched_costs(planning, lfirst(cell)))
            kept = lappend(kept, lfirst(cell));
    planning->output->pathlist = NIL;
    foreach (cell, kept)
        add_path(planning->output, lfirst(cell));
}
