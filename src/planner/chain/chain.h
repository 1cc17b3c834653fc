/* What the device computes for one KappaPlan, and what it needs from PostgreSQL for that. */
#ifndef KAPPA_CHAIN_H
#define KAPPA_CHAIN_H

#include "plan/operator.h"
#include "planner/chain/relation.h"

/* Expressions in the planner's terms. */
typedef struct Columns {
    List *expressions;
    Bitmapset *passing; /* from 0: those that only travel, which any type can */
} Columns;

typedef struct Chain {
    bool has_fallback; /* that needs no built-in which can refuse a value, so the kernels may have such */
    /* Makes an operator's input: a projection that gives these expressions over a relation. */
    Operator *(*project)(struct Chain *chain, const DeviceRelation *input, List *expressions);
    bool is_plain;
    bool has_other_pipelines; /* of which it may be one */
    Operator *top;
    List *labels; /* what the top operator's columns are, in the planner's terms */

    const DeviceRelation *source;
    Columns columns;  /* which the source computes */
    List *taken;      /* the source's RestrictInfos that the device evaluates */
    List *subqueries; /* the DeviceRelations that stand between the source and the top, innermost first */

    List *builds; /* a Chain for each other pipeline, in the order in which they run */

    double operations; /* of all the operators, for all their rows */
    bool uses_device_math;
    bool has_unsafe_uniform;
    bool keeps_math;     /* kappa.device_math would have moved more to the device */
    const char *refusal; /* if there is no top */
} Chain;

#endif
