/* Changing which columns a finished plan gives. */
#ifndef KAPPA_PLANNER_COLUMNS_H
#define KAPPA_PLANNER_COLUMNS_H

#include "planner/batch/batcher.h"

/* Whether the node computes its own columns, and they may be computed again, or not at all. */
bool can_take_columns(const Plan *plan);

/* Rewrites an expression over a child's columns into the terms in which that child computes them. */
Node *inline_columns(Node *node, void *targets);

List *make_targets(List *expressions);

/* A WindowAgg's run condition reads the node's own columns, so it may get more columns than these. */
void set_columns(Plan *plan, List *targets);

/* Returns the plan with just these columns, which are expressions over its present ones. */
Plan *replace_columns(Rewrite *rewrite, Plan *plan, List *expressions, const Plan *parent);

#endif
