/* The engine's part of the table cache. */
#ifndef KAPPA_ENGINE_RANGES_H
#define KAPPA_ENGINE_RANGES_H

#include "engine/server/lane.h"
#include "protocol/cache.h"

/* A cached chunk, mapped read-only until its last reference goes. */
typedef struct Range {
    uint64_t id;
    char *memory;
    size_t bytes;
    KappaChunk *header;
    int references;
} Range;

Range *range_map(uint64_t id, Lane *lane);
/* The same, but it stays mapped between statements, until the supervisor drops it. */
Range *range_hold(uint64_t id, Lane *lane);
void range_release(Range *range);
/* Copies a chunk on the device into a new range. */
bool range_store(uint64_t id, Lane *lane, const void *memory, int64_t bytes);

#endif
