/* What the device needs to know of Aggrefs. */
#ifndef KAPPA_PLANNER_AGGREGATE_H
#define KAPPA_PLANNER_AGGREGATE_H

#include "nodes/pathnodes.h"

#include "functions/aggregate.h"

/* Why the device cannot run these Aggrefs together, or NULL. `functions` gets their cuda functions. */
const char *aggregates_refusal(List *calls, List **functions);

/* The call as a column of the device's output: its value before the final function. */
Aggref *before_final(const Aggref *original);

/* That value when there are no rows. */
Expr *empty_value(const KappaAggregate *aggregate);

/* Adds the cost of batching, and of so many single calls, to PostgreSQL's own paths. */
void charge_aggregations(RelOptInfo *grouped, double trips);

#endif
