/* Working on rows that may never be asked for: an error that a row causes is set aside until that row is reached. */
#ifndef KAPPA_ATTEMPT_H
#define KAPPA_ATTEMPT_H

#include "nodes/execnodes.h"

/*
 * Returns NULL, or a copy of the error that ended the work. `plan` is what the work executes, if anything. After an
 * error it may only be rescanned or ended, and hazards.h says for which plans that is enough.
 */
ErrorData *attempt_work(void (*work)(void *argument), void *argument, PlanState *plan);

void raise_deferred(ErrorData *error) __attribute__((noreturn));

#endif
