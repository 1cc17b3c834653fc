/* A subquery that does not decide alone whether a row is kept becomes a left join, and its value stays in its place. */
#ifndef KAPPA_UNNEST_OUTER_JOINS_H
#define KAPPA_UNNEST_OUTER_JOINS_H

#include "planner/unnest/harmless.h"

/* The subquery of a condition that PostgreSQL makes a join of itself, or NULL. */
Node *semi_joined_subquery(const Node *condition);

/* Takes those of the select list, and perhaps of WHERE. Returns whether the query has changed. */
bool join_subqueries(const Nesting *level, bool takes_conditions);

#endif
