/*
 * PostgreSQL runs a correlated scalar subquery for each row, and tests NOT IN, or EXISTS under an OR, against a hash
 * table of its own. The device needs them as joins. The rewritten query means the same, and fails only where the
 * original could.
 */
#ifndef KAPPA_UNNEST_H
#define KAPPA_UNNEST_H

#include "nodes/parsenodes.h"

/* A quick look, to tell whether the query is worth copying before the planner changes it. */
bool may_unnest(Query *query);

/* Changes it at any level, and returns whether there was anything to change. */
bool unnest_subqueries(Query *query, bool *adds_outer_join);

#endif
