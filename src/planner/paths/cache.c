/* What the cache changes about a plan: the cost of a sequential scan, and how many workers it is worth. */
#include "postgres.h"

#include "access/table.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#include "cache/cache.h"
#include "cache/coverage.h"
#include "rows/reader.h"
#include "executor/pack.h"
#include "executor/batch/queue.h"
#include "planner/expressions.h"
#include "plan/nodes.h"

/* What scanning a cached page costs, as a share of the usual. */
#define CACHED_COST 0.02
/* A worker must have this many times min_parallel_table_scan_size to read, as it takes longer to start than a kernel.
 */
#define SIZES_PER_WORKER 4

/* Returning this many rows takes as long as scanning a page. */
#define RETURNED_ROWS_PER_PAGE 50

static set_rel_pathlist_hook_type next_pathlist_hook;
static planner_hook_type next_planner;
static ExecutorStart_hook_type next_executor_start;

/* The tables whose scans have been priced as cached. */
typedef struct Discounts {
    MemoryContext context;
    List *tables;
} Discounts;

static Discounts *discounted; /* NULL while scans are to cost what they always do */

/* Whether one of kappa's nodes may come to stand right above the scan. */
static bool may_use_cache(PlannerInfo *root, RelOptInfo *rel, List *conditions) {
    return kappa_enable_batching && bms_membership(root->all_baserels) == BMS_SINGLETON && !rel->lateral_relids &&
           (uses_cuda((Node *)root->parse->targetList) || uses_cuda((Node *)conditions));
}

static double cached_share(RelOptInfo *rel, Oid oid, List *conditions) {
    List *variables = pull_var_clause((Node *)list_make2(rel->reltarget->exprs, conditions), PVC_RECURSE_PLACEHOLDERS);
    Relation relation = table_open(oid, NoLock);
    List *columns = NIL;
    double pages;

    for (int i = 0; i < list_length(variables); i++)
        if (list_nth_node(Var, variables, i)->varattno > 0)
            columns = lappend(columns, cache_column(relation, list_nth_node(Var, variables, i)->varattno));
    pages = coverage_pages(relation, columns, devices_usable());
    table_close(relation, NoLock);
    return Min(pages / Max(rel->pages, 1), 1);
}

bool cache_has_most_of(Oid table, List *expressions) {
    List *columns = NIL;
    Relation relation;
    bool has_most;

    if (!table_choice(table, NULL))
        return false;
    relation = table_open(table, NoLock);
    for (int i = 0; i < list_length(expressions); i++) {
        const Var *variable = list_nth(expressions, i);

        if (IsA(variable, Var) && variable->varattno > 0)
            columns = lappend(columns, cache_column(relation, variable->varattno));
    }
    has_most = list_length(columns) == list_length(expressions) &&
               coverage_pages(relation, columns, devices_usable()) >= RelationGetNumberOfBlocks(relation) / 2.0;
    table_close(relation, NoLock);
    return has_most;
}

static Path *cached_path(PlannerInfo *root, RelOptInfo *rel, int workers, double share) {
    Path *path = create_seqscan_path(root, rel, NULL, workers);

    path->total_cost -= (path->total_cost - path->startup_cost) * share * (1 - CACHED_COST);
    return path;
}

static void discount_table(Oid table) {
    MemoryContext outer = MemoryContextSwitchTo(discounted->context);

    discounted->tables = lappend_oid(discounted->tables, table);
    MemoryContextSwitchTo(outer);
}

static void add_cached_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry) {
    List *conditions = NIL;
    double share;
    int workers;

    if (next_pathlist_hook)
        next_pathlist_hook(root, rel, index, entry);
    if (!discounted || entry->rtekind != RTE_RELATION || entry->inh || entry->tablesample ||
        !table_choice(entry->relid, NULL) || IS_DUMMY_REL(rel))
        return;
    for (int i = 0; i < list_length(rel->baserestrictinfo); i++)
        conditions = lappend(conditions, list_nth_node(RestrictInfo, rel->baserestrictinfo, i)->clause);
    if (!may_use_cache(root, rel, conditions) || (share = cached_share(rel, entry->relid, conditions)) == 0)
        return;
    discount_table(entry->relid);
    add_path(rel, cached_path(root, rel, 0, share));
    workers =
        rel->consider_parallel ? compute_parallel_worker(rel, rel->pages, -1, max_parallel_workers_per_gather) : 0;
    if (workers > 0)
        add_partial_path(rel, cached_path(root, rel, workers, share));
}

static bool find_cached_table(Node *node, void *unused) {
    if (!node)
        return false;
    if (IsA(node, RangeTblEntry))
        return ((RangeTblEntry *)node)->rtekind == RTE_RELATION && table_choice(((RangeTblEntry *)node)->relid, NULL);
    if (IsA(node, Query))
        return query_tree_walker((Query *)node, find_cached_table, NULL, QTW_EXAMINE_RTES_BEFORE);
    return expression_tree_walker(node, find_cached_table, NULL);
}

bool query_reads_cache(const Query *query) {
    return cache_has_tables() && find_cached_table((Node *)QueryRewrite((Query *)copyObject(query)), NULL);
}

/* Whether a scan of one of these tables will read the heap after all. */
static bool misses_cache(Plan *plan, bool is_read_by_kappa, const PlannedStmt *statement, List *tables) {
    bool passes_rows = is_read_by_kappa && !plan->qual && (IsA(plan, Append) || IsA(plan, Result));
    List *children = plan_children(plan);

    if (IsA(plan, SeqScan) && list_member_oid(tables, rt_fetch(((Scan *)plan)->scanrelid, statement->rtable)->relid))
        return !is_read_by_kappa || plan->qual || !targets_may_be_cached(plan->targetlist);
    for (int i = 0; i < list_length(children); i++)
        if (misses_cache(*(Plan **)list_nth(children, i), passes_rows || is_kappa_reader(plan), statement, tables))
            return true;
    return false;
}

static PlannedStmt *plan_with(Discounts *discounts, Query *query, const char *text, int options, ParamListInfo values) {
    Discounts *outer = discounted;
    PlannedStmt *volatile statement = NULL;

    discounted = discounts;
    PG_TRY();
    { statement = next_planner(query, text, options, values); }
    PG_FINALLY();
    { discounted = outer; }
    PG_END_TRY();
    return statement;
}

/* Only the finished plan shows whether the device takes all of a scan's conditions. If not, it is made again. */
static PlannedStmt *plan_query(Query *query, const char *text, int options, ParamListInfo values) {
    Discounts discounts = {CurrentMemoryContext};
    PlannedStmt *statement;
    ListCell *cell;

    if (!cache_has_tables() || !find_cached_table((Node *)query, NULL))
        return plan_with(NULL, query, text, options, values);
    statement = plan_with(&discounts, copyObject(query), text, options, values);
    foreach (cell, discounts.tables ? lcons(statement->planTree, list_copy(statement->subplans)) : NIL)
        if (lfirst(cell) && misses_cache(lfirst(cell), false, statement, discounts.tables))
            return plan_with(NULL, query, text, options, values);
    return statement;
}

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

static void start_executor(QueryDesc *query, int flags) {
    (next_executor_start ? next_executor_start : standard_ExecutorStart)(query, flags);
    if (cache_has_tables() && query->plannedstmt->parallelModeNeeded) {
        MemoryContext outer = MemoryContextSwitchTo(query->estate->es_query_cxt);

        trim_workers(query->planstate, NULL);
        MemoryContextSwitchTo(outer);
    }
}

/* After planner_init, so that this sees plans with kappa's nodes in them. */
void cache_planning_init(void) {
    next_pathlist_hook = set_rel_pathlist_hook;
    set_rel_pathlist_hook = add_cached_paths;
    next_planner = planner_hook;
    planner_hook = plan_query;
    next_executor_start = ExecutorStart_hook;
    ExecutorStart_hook = start_executor;
}
