#include "postgres.h"

#include "access/table.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#include "cache/cache.h"
#include "cache/coverage.h"
#include "planner/batch/rewrite.h"
#include "planner/expressions.h"
#include "planner/paths/cache.h"
#include "planner/paths/hooks.h"
#include "planner/paths/split.h"
#include "rows/cached.h"
#include "settings.h"

/* What scanning a cached page costs, as a share of the usual. */
#define CACHED_COST 0.02

bool reads_cached_table(const PlannerInfo *root) {
    for (int i = 1; cache_has_tables() && i < root->simple_rel_array_size; i++) {
        const RelOptInfo *rel = root->simple_rel_array[i];

        if (rel &&
            (rel->subroot ? reads_cached_table(rel->subroot)
                          : rel->rtekind == RTE_RELATION && table_choice(root->simple_rte_array[i]->relid, NULL)))
            return true;
    }
    return false;
}

/* `pages` gets the table's size, unless it is NULL. */
static double count_cached_pages(Oid table, List *expressions, double *pages) {
    List *columns = NIL;
    Relation relation;
    double cached;
    ListCell *cell;

    if (!cache_has_tables() || !table_choice(table, NULL))
        return 0;
    foreach (cell, expressions)
        if (!may_be_cached(lfirst(cell)))
            return 0;
    relation = table_open(table, NoLock);
    foreach (cell, pull_var_clause((Node *)expressions, 0))
        columns = lappend(columns, cache_column(relation, lfirst_node(Var, cell)->varattno));
    cached = coverage_pages(relation, columns, devices_usable());
    if (pages)
        *pages = RelationGetNumberOfBlocks(relation);
    table_close(relation, NoLock);
    return cached;
}

double cached_share(const RelOptInfo *rel, Oid table, List *expressions) {
    return Min(count_cached_pages(table, expressions, NULL) / Max(rel->pages, 1), 1);
}

bool cache_has_most_of(Oid table, List *expressions) {
    double pages = 1;
    double cached = count_cached_pages(table, expressions, &pages);

    return cached >= pages / 2;
}

Path *cached_scan_path(PlannerInfo *root, RelOptInfo *rel, int workers, double share) {
    Path *path = create_seqscan_path(root, rel, NULL, workers);

    path->total_cost -= (path->total_cost - path->startup_cost) * share * (1 - CACHED_COST);
    return path;
}

/* An aggregation or a window over the table offers a scan of its own. */
void discount_batched_scan(PlannerInfo *root, RelOptInfo *rel, const RangeTblEntry *entry) {
    const Query *query = root->parse;
    List *conditions = NIL;
    List *inputs;
    double share;
    int workers;
    ListCell *cell;

    if (!cache_has_tables() || !kappa_enable_batching || entry->rtekind != RTE_RELATION || entry->inh ||
        entry->tablesample || bms_membership(root->all_baserels) != BMS_SINGLETON || rel->lateral_relids ||
        IS_DUMMY_REL(rel) || !table_choice(entry->relid, NULL) || root->qual_security_level > 0)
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
