/*
 * Nothing stops a launch, and on a GPU other kernels may have to wait for all of it. So the shared engine runs a long
 * one in bursts of a few milliseconds.
 */
#ifndef KAPPA_ENGINE_BURSTS_H
#define KAPPA_ENGINE_BURSTS_H

#include "engine/runs/code.h"

/* Queues a kernel for blocks [first, first + count) of each layer. */
typedef bool (*Burst)(void *context, int64_t first, int64_t count);

/* Returns once the last burst is queued. */
bool launch_in_bursts(Code *code, Lane *lane, Grid grid, Burst burst, void *context);

#endif
