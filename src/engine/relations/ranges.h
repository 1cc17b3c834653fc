/* The engine's part of the table cache. */
#ifndef KAPPA_ENGINE_RANGES_H
#define KAPPA_ENGINE_RANGES_H

#include "engine/server/run.h"
#include "protocol/cache.h"

/* A cached chunk, mapped read-only until its last reference goes. */
typedef struct Range {
    uint64_t id;
    char *memory;
    size_t bytes;
    KappaChunk *header;
    int references;
} Range;

/* ranges.c */
Range *range_map(uint64_t id, Lane *lane);
/* The same, but it stays mapped between statements, until the supervisor drops it. */
Range *range_hold(uint64_t id, Lane *lane);
void range_release(Range *range);
/* Takes over the block and the ticket. */
void range_keep(Run *run, Lane *lane, Block *block, Ticket ticket);

/* slices.c: runs the cached rows that a KAPPA_CACHED chunk lists. Frees the request, and takes over the ticket. */
void slices_run(Run *run, Lane *lane, const KappaMessage *message, KappaChunk *request, Ticket ticket);
void slices_release(Run *run);

#endif
