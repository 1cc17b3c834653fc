/*
 * PostgreSQL runs a correlated scalar subquery for each row, and tests NOT IN against a hash table of its own. The
 * device needs both as joins. The rewritten query means the same, and fails only where the original could.
 */
#ifndef KAPPA_UNNEST_H
#define KAPPA_UNNEST_H

#include "nodes/parsenodes.h"

/* A copy with such subqueries as joins, at any level; NULL if it has none. */
Query *unnest_subqueries(Query *query);

#endif
