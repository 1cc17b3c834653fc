#include "postgres.h"

#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"

#include "pool/devices.h"
#include "planner/paths/costs.h"

/* An operation on the device, as a share of what it costs in PostgreSQL. */
#define GPU_ROW_COST 0.002
#define CPU_ROW_COST 0.2

/* More than add_path takes for a tie. */
#define BATCHING_FACTOR 1.05
#define BATCHING_START_COST 10

Cost chain_cost(const Chain *chain, double rows) {
    return chain->operations * cpu_operator_cost * (device_kind() == DEVICE_GPU ? GPU_ROW_COST : CPU_ROW_COST) +
           rows * (cpu_tuple_cost + list_length(chain->labels) * cpu_operator_cost) / 2;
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
