/* The conditions that can be unnested. Each function takes one condition of a WHERE. */
#ifndef KAPPA_UNNEST_FORMS_H
#define KAPPA_UNNEST_FORMS_H

#include "planner/unnest/harmless.h"

/* These return the conditions that replace it, or NIL. Only then has the query changed. */
List *unnest_aggregate(const Nesting *level, Node *condition);
List *unnest_not_in(const Query *query, Node *condition);

/* An EXISTS that is true where `x IN (S)` is, and false where that is NULL. NULL if there is none. */
SubLink *in_as_exists(const SubLink *link);

#endif
