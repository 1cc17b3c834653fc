/* The usual ways to divide without dividing by zero: by a constant, by NULLIF(x, 0), or in a CASE that tests x. */
#ifndef KAPPA_UNNEST_DIVISIONS_H
#define KAPPA_UNNEST_DIVISIONS_H

#include "nodes/primnodes.h"

/* The columns and aggregates that cannot be zero where a condition is true, and where it is not. */
List *nonzero_if(const Expr *condition);
List *nonzero_unless(const Expr *condition);

/* False for any other operation. `nonzero` comes from the two above. */
bool is_safe_division(const OpExpr *operation, const List *nonzero);

#endif
