/* A run's device memory: counted against the statement's limit, and freed with it whatever a body forgot. */
#ifndef KAPPA_ENGINE_MEMORY_H
#define KAPPA_ENGINE_MEMORY_H

#include "engine/runs/run.h"

void *memory_allocate(Run *run, Lane *lane, int64_t bytes);
void memory_free(Run *run, Lane *lane, void *memory);
void memory_free_all(Run *run, Lane *lane);

#endif
