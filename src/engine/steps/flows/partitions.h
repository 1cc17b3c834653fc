/* A table function on sorted rows: shares of their partitions go to whichever lane is free. */
#ifndef KAPPA_ENGINE_PARTITIONS_H
#define KAPPA_ENGINE_PARTITIONS_H

#include "engine/steps/flows/body.h"

/* Starts the body on body->sorted, and returns at once. */
void partitions_run(Body *body);

#endif
