/* Calling a host body, and what it may call back. */
#ifndef KAPPA_ENGINE_HOST_H
#define KAPPA_ENGINE_HOST_H

#include "engine/runs/code.h"

void host_call(Code *code, Lane *lane, KappaHostCall *call, OutputHandler handle, void *context);
/* Frees what a body kept for its flow. */
void host_end_flow(Code *code, Lane *lane, void **state);

#endif
