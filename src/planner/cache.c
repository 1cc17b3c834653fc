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
#include "planner/cache.h"
#include "pool/devices.h"
#include "rows/cached.h"
#include "settings.h"
#include "planner/tables.h"

#define CACHED_COST_ON_GPU 0.0002

double cached_cost(void) {
    return device_kind() == DEVICE_GPU ? CACHED_COST_ON_GPU : CACHED_COST;
}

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
    cached = coverage_estimate(relation, columns, devices_usable());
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

Path *scan_path_at_share(PlannerInfo *root, RelOptInfo *rel, int workers, double cost_share) {
    Path *path = create_seqscan_path(root, rel, NULL, workers);

    path->total_cost -= (path->total_cost - path->startup_cost) * (1 - cost_share);
    return path;
}

Path *cached_scan_path(PlannerInfo *root, RelOptInfo *rel, int workers, double share) {
    return scan_path_at_share(root, rel, workers, 1 - share + share * CACHED_COST);
}

static double cached_pages(PlannerInfo *root, RelOptInfo *rel, List *expressions, double *pages) {
    const RangeTblEntry *entry = root->simple_rte_array[rel->relid];
    double cached = 0;
    ListCell *cell;

    foreach (cell, entry->inh ? live_members(root, rel) : NIL)
        cached += cached_pages(root, root->simple_rel_array[lfirst_node(AppendRelInfo, cell)->child_relid],
                               for_member(root, expressions, lfirst(cell)), pages);
    if (entry->inh)
        return cached;
    *pages += Max(rel->pages, 1);
    return Max(rel->pages, 1) * cached_share(rel, entry->relid, expressions);
}

double scan_cached_share(PlannerInfo *root, RelOptInfo *rel, List *expressions) {
    double pages = 0;
    double cached = cached_pages(root, rel, expressions, &pages);

    return cached / pages;
}
