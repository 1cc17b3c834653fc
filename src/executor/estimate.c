#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "compat.h"
#include "executor/estimate.h"
#include "executor/nodes.h"
#include "monitor/monitor.h"

/* Far beyond any table, and safe to add up. */
#define MOST_ROWS 1e15

typedef struct Estimate {
    double rows;
    double processes; /* below a Gather, a node's estimate is for one of them */
} Estimate;

static ExecutorRun_hook_type next_executor_run;

/* The share of the work that the planner gives a leader shrinks with each worker. */
static double planned_processes(int workers) {
    return workers + (parallel_leader_participation ? Max(1 - 0.3 * workers, 0) : 0);
}

static bool add_rows(PlanState *node, void *context) {
    Estimate *estimate = context;
    const Plan *plan = node->plan;
    double processes = estimate->processes;

    if (IsA(plan, Gather) && !((const Gather *)plan)->single_copy)
        estimate->processes = planned_processes(((const Gather *)plan)->num_workers);
    else if (IsA(plan, GatherMerge))
        estimate->processes = planned_processes(((const GatherMerge *)plan)->num_workers);
    else if (is_kappa_reader(plan))
        estimate->rows += outerPlan(plan)->plan_rows * processes;
    planstate_tree_walker(node, add_rows, estimate);
    estimate->processes = processes;
    return false;
}

static void executor_run(EXECUTOR_RUN_PARAMETERS) {
    Estimate estimate = {.processes = 1};

    if (!query->already_executed && !IsParallelWorker())
        add_rows(query->planstate, &estimate);
    if (estimate.rows > 0)
        activity_add_rows(0, (int64)Min(estimate.rows + 0.5, MOST_ROWS));
    next_executor_run(EXECUTOR_RUN_ARGUMENTS);
}

void estimate_from_now_on(void) {
    if (next_executor_run)
        return;
    next_executor_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
    ExecutorRun_hook = executor_run;
}
