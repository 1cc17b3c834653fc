/* The runs that are open. Workers find their leader's here. */
#ifndef KAPPA_ENGINE_REGISTRY_H
#define KAPPA_ENGINE_REGISTRY_H

#include "engine/runs/run.h"

/* A run that fails to open still exists, to answer the requests that are already on their way. */
void registry_open(Connection *owner, Lane *lane, const KappaMessage *message, const char *payload);
/* Returns a new reference, or NULL for a run that has been closed. */
Run *registry_find(uint64_t id);
void registry_close(uint64_t id, Lane *lane);
void registry_close_all(const Connection *owner, Lane *lane);
/* For the shared engine, which is not ended to cancel a run. */
void registry_start_watch(void);

#endif
