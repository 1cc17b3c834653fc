#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/paths.h"

#include "cache/cache.h"
#include "executor/batch/queue.h"
#include "executor/pack.h"
#include "executor/workers.h"

/* A worker takes longer to start than a kernel, so it must have this many times min_parallel_table_scan_size to read.
 */
#define SIZES_PER_WORKER 4

/* Returning this many rows takes as long as scanning a page. */
#define RETURNED_ROWS_PER_PAGE 50

static ExecutorStart_hook_type next_executor_start;

/* The pages' worth of work that workers would share; -1 if the cache has no say in it. */
static double count_work(PlanState *gather, int workers) {
    PlanState *node = outerPlanState(gather);
    const Reader *reader = NULL;
    double cached = 0;
    double uncached = 0;

    for (; node && !innerPlanState(node) && !(reader && reader->reads_pages); node = outerPlanState(node))
        reader = pack_reader(node) ? pack_reader(node) : scan_reader(node);
    if (!reader || !reader_count_pages(reader, &cached, &uncached) || cached == 0)
        return -1;
    if (!reader->cache->returns_rows)
        return uncached;
    return uncached + Min(cached, reader->plan->plan->plan_rows * (workers + 1) / RETURNED_ROWS_PER_PAGE);
}

/* Not while planning, as a prepared statement outlives what is cached. The plan is shared, so the node gets a copy. */
static bool trim_workers(PlanState *node, void *unused) {
    if (IsA(node, GatherState) || IsA(node, GatherMergeState)) {
        Size bytes = IsA(node, GatherState) ? sizeof(Gather) : sizeof(GatherMerge);
        Plan *plan = memcpy(palloc(bytes), node->plan, bytes);
        int *workers = IsA(plan, Gather) ? &((Gather *)plan)->num_workers : &((GatherMerge *)plan)->num_workers;
        double work = count_work(node, *workers);

        if (work >= 0) {
            *workers = (int)Min(*workers, work / Max(SIZES_PER_WORKER * (double)min_parallel_table_scan_size, 1));
            node->plan = plan;
        }
    }
    return planstate_tree_walker(node, trim_workers, NULL);
}

pg_attribute_hot static void start_executor(QueryDesc *query, int flags) {
    (next_executor_start ? next_executor_start : standard_ExecutorStart)(query, flags);
    if (query->plannedstmt->parallelModeNeeded && cache_has_tables()) {
        MemoryContext outer = MemoryContextSwitchTo(query->estate->es_query_cxt);

        trim_workers(query->planstate, NULL);
        MemoryContextSwitchTo(outer);
    }
}

void workers_init(void) {
    next_executor_start = ExecutorStart_hook;
    ExecutorStart_hook = start_executor;
}
