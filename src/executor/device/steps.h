/* From operators to the steps of a run. A new kind of operator adds its steps here. */
#ifndef KAPPA_DEVICE_STEPS_H
#define KAPPA_DEVICE_STEPS_H

#include "nodes/execnodes.h"

#include "client/steps.h"
#include "plan/operator.h"

typedef struct Steps {
    List *steps;     /* KappaStep */
    List *operators; /* as operator_tree has them */
    List *ends;      /* for each of those, the number of the step after its last */
    bool has_sort;
    bool has_no_rows;
    List *aggregates; /* for each column of the top operator: the KappaAggregate whose state it comes as, or NULL */
} Steps;

/* Generates the programs, and evaluates their uniforms in the node's context. `sources` has each pipeline's PlanState.
 */
Steps steps_for(Operator *top, List *sources, PlanState *node);
/* Raises only the errors that PostgreSQL has for an empty input too, such as that of a negative frame offset. */
void check_steps_without_rows(Operator *top, List *sources, PlanState *node);

static inline const KappaProgram *last_program(const Steps *steps) {
    return ((const KappaStep *)llast(steps->steps))->program;
}

#endif
