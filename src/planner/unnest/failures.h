/* As part of a join, an expression meets rows that it would not meet in a subquery. So it must not be able to fail. */
#ifndef KAPPA_UNNEST_FAILURES_H
#define KAPPA_UNNEST_FAILURES_H

#include "nodes/pathnodes.h"

/* Takes the values of aggregates and window functions as given. */
bool expression_can_fail(Node *expression);

/* Judges a column, an aggregate, a window function or a subquery. */
typedef bool (*LeafTest)(Node *leaf, void *context);

/* For an expression whose constants are yet to be folded. Without a test, only subqueries can fail among its leaves. */
bool unplanned_can_fail(Node *expression, LeafTest leaf_can_fail, void *context);

/* For the RestrictInfos of a table whose rows have been estimated. */
bool condition_can_fail(const RestrictInfo *condition);
bool any_condition_can_fail(List *conditions);

/* Those of its WHERE and its joins. */
bool conditions_can_fail(const Query *query);

#endif
