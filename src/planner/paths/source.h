/* The part of a KappaPlan that PostgreSQL runs: a source's columns, sent by KappaPack, in workers if that pays. */
#ifndef KAPPA_SOURCE_H
#define KAPPA_SOURCE_H

#include "planner/paths/chain.h"

/* A path that feeds the chain and returns no rows; NULL if workers cannot compute the columns of a partial one. */
Path *source_path(const Chain *chain);

/* For RELATION_ROWS: its path, without a projection that only computes from what that has. */
Path *readable_path(const DeviceRelation *rows);

bool scan_has_cached_table(const DeviceRelation *scan);
/* The share of the scan's pages for which the cache has these expressions. */
double scan_cached_share(const DeviceRelation *scan, List *expressions);

#endif
