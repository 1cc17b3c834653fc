/* What the table cache means for the cost of a scan. */
#ifndef KAPPA_PLANNER_CACHE_H
#define KAPPA_PLANNER_CACHE_H

#include "nodes/pathnodes.h"

/* What scanning a cached page costs, as a share of the usual. */
#define CACHED_COST 0.02

/* The same below a device plan, whose operations count the device's reading. */
double cached_cost(void);

/* Whether this query level, or a subquery that it reads, scans a table that is to be cached. */
bool reads_cached_table(const PlannerInfo *root);

/* The share of the table's pages for which the cache has all these expressions of a scan. */
double cached_share(const RelOptInfo *rel, Oid table, List *expressions);
/* The same for a table or a tree of them. */
double scan_cached_share(PlannerInfo *root, RelOptInfo *rel, List *expressions);
/* Whether that is at least half, for a finished plan. */
bool cache_has_most_of(Oid table, List *expressions);

/* A sequential scan whose pages and rows cost only this share of the usual. */
Path *scan_path_at_share(PlannerInfo *root, RelOptInfo *rel, int workers, double cost_share);
/* One for the batcher, which finds this share of its pages in the cache. */
Path *cached_scan_path(PlannerInfo *root, RelOptInfo *rel, int workers, double share);

#endif
