/* Planning KappaAgg: a path of the right shape is offered, and the finished Agg is then replaced. */
#ifndef KAPPA_PLANNER_AGGREGATE_H
#define KAPPA_PLANNER_AGGREGATE_H

#include "nodes/pathnodes.h"

#include "planner/batch/rewrite.h"

/* aggregate_paths.c */
void aggregate_paths_init(void);

/* Whether this query level, or a subquery that it reads, calls a cuda function that is not a table function. */
bool query_calls_cuda(PlannerInfo *root);

/* aggregate.c: why the device cannot run these Aggrefs together, or NULL. `functions` gets their cuda functions. */
const char *aggregates_refusal(List *calls, List **functions);

/* Returns the KappaAgg that replaces the node, or the node. Its children are still to be rewritten. */
Plan *reduce_on_device(Rewrite *rewrite, Agg *aggregation);

#endif
