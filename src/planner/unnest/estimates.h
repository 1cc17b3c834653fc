/*
 * PostgreSQL has no statistics for the groups that replace a subquery, and multiplies the selectivities of their keys.
 * It may then expect one row where thousands come, and choose a nested loop that takes quadratic time.
 */
#ifndef KAPPA_UNNEST_ESTIMATES_H
#define KAPPA_UNNEST_ESTIMATES_H

#include "nodes/pathnodes.h"

/* Makes a join with such groups keep the share of rows that PostgreSQL assumes for a comparison with the subquery. */
void raise_estimate_for_groups(PlannerInfo *root, RelOptInfo *joined);

#endif
