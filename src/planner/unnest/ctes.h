/*
 * A report may read one CTE once for each year. The device would compute all of it for each reader. Once it is inlined,
 * each reader's conditions reach its tables, and the planner can estimate its rows.
 */
#ifndef KAPPA_UNNEST_CTES_H
#define KAPPA_UNNEST_CTES_H

#include "nodes/parsenodes.h"

/* Whether it is read several times, all in its own query level, and each reader picks rows by a constant. */
bool is_read_in_slices(const Query *owner, const CommonTableExpr *cte);

/* Marks those of one level as NOT MATERIALIZED, and returns whether there were any. */
bool inline_sliced_ctes(const Query *query, const List *harmless_levels);

#endif
