/*
 * Batching expressions that PostgreSQL evaluates for only some of its rows, such as the argument of lag(), or the
 * filter of a semi join. KappaTry computes them for all rows. Where that fails, it says so in a last column, and the
 * node above evaluates the original expression if it needs the value.
 *
 *     KappaTry -> the nodes that compute -> KappaBlock -> the input
 *
 * KappaBlock holds the rows, so that the nodes between can be run again on a part of them.
 */
#ifndef KAPPA_TRY_H
#define KAPPA_TRY_H

#include "nodes/extensible.h"

#include "executor/batch/backlog.h"

/* custom_private holds a Consumption. */
extern const CustomScanMethods kappa_try_methods;

Plan *try_block(Plan *try_plan);

/* For a KappaMatch, which steers the join that lists its pairs. */
PlanState *try_input(PlanState *node);
Foresight *try_foresight(PlanState *node);
Backlog *try_backlog(PlanState *node);

#endif
