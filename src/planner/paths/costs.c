#include "postgres.h"

#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"

#include "pool/devices.h"
#include "planner/paths/costs.h"

/* An operation on the device, as a share of what it costs in PostgreSQL. */
#define GPU_SHARE 0.002
#define CPU_SHARE 0.2

/* More than add_path takes for a tie. */
#define BATCHING_FACTOR 1.05
#define BATCHING_START_COST 10

/*
 * PostgreSQL's paths count cuda calls in full, though those run on the device too. A chain counts just enough less to
 * beat their workers, so that a path which stops early still can win.
 */
Cost operation_cost(bool is_plain) {
    double share = !is_plain                     ? 0.25 / (max_parallel_workers_per_gather + 1)
                   : device_kind() == DEVICE_GPU ? GPU_SHARE
                                                 : CPU_SHARE;

    return cpu_operator_cost * share;
}

Cost chain_cost(const Chain *chain, bool is_plain) {
    return chain->operations * operation_cost(is_plain) + (is_plain ? START_COST : 0);
}

Cost download_cost(const Chain *chain, double rows) {
    return rows * (cpu_tuple_cost + list_length(chain->labels) * cpu_operator_cost) / 2;
}

void charge_for_batching(Path *path, double trips) {
    Cost total =
        BATCHING_FACTOR * path->total_cost + BATCHING_START_COST + trips * ROUND_TRIP_OPERATORS * cpu_operator_cost;

    path->startup_cost *= total / Max(path->total_cost, cpu_operator_cost);
    path->total_cost = total;
}

static int compare_total_costs(const ListCell *a, const ListCell *b) {
    return compare_path_costs(lfirst(a), lfirst(b), TOTAL_COST);
}

void sort_paths(RelOptInfo *rel) {
    list_sort(rel->pathlist, compare_total_costs);
}

void charge_aggregations(RelOptInfo *grouped, double trips) {
    ListCell *cell;

    foreach (cell, grouped->pathlist)
        if (!IsA(lfirst(cell), MinMaxAggPath))
            charge_for_batching(lfirst(cell), trips);
    sort_paths(grouped);
}
