/* Calls that decide which rows of a join match. */
#ifndef KAPPA_JOINS_H
#define KAPPA_JOINS_H

#include "planner/batch/batcher.h"

/* join_keys.c: calls that a join makes once for each row of one side become columns of that side. */
void push_down_join_keys(Rewrite *rewrite, Join *join);

/* join_filters.c: takes calls out of the join's filter. Returns the join, or a KappaMatch that stands in for it. */
Plan *lift_join_filters(Rewrite *rewrite, Join *join, Position position);
void joins_init(void);

#endif
