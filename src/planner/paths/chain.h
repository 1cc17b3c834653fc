/* From device relations to operators: what the device computes, and what it needs from PostgreSQL for that. */
#ifndef KAPPA_CHAIN_H
#define KAPPA_CHAIN_H

#include "plan/operator.h"
#include "planner/paths/relation.h"

/* Expressions in the planner's terms. */
typedef struct Columns {
    List *expressions;
    Bitmapset *passing; /* from 0: those that only travel, which any type can */
} Columns;

typedef struct Chain {
    Operator *top;
    List *labels; /* what the top operator's columns are, in the planner's terms */

    const DeviceRelation *source;
    Columns columns;  /* which the source computes */
    List *taken;      /* the source's RestrictInfos that the device evaluates */
    List *subqueries; /* the DeviceRelations that stand between the source and the top, innermost first */

    double device_rows; /* that all the operators read */
    bool uses_device_math;
    bool keeps_math;     /* kappa.device_math would have moved more to the device */
    const char *refusal; /* if there is no top */
} Chain;

/* The operators that give what these expressions over the relation need. */
Chain chain_build(const DeviceRelation *relation, List *wanted);

/* Whether the engine could run out of room in a way that only another plan can mend. */
bool chain_may_give_up(const Chain *chain);

#endif
