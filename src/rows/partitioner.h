/* Arranges the rows of a chunk into segments, one for each partition. */
#ifndef KAPPA_PARTITIONER_H
#define KAPPA_PARTITIONER_H

#include "columns/builder.h"
#include "columns/keys.h"

typedef struct Partitioner Partitioner;

Partitioner *partitioner_create(ChunkBuilder *builder, Keys *keys, List *key_sources);
/* Adds rows to the builder, and returns how many it took: not all, if a segment is full. */
int partitioner_append(Partitioner *partitioner, const Batch *batch, int start, int count);
bool partitioner_is_full(const Partitioner *partitioner);

/* In this order: lists the segments, writes the laid-out chunk to match, and frees the list for the next chunk. */
KappaChunk *partitioner_arrange(Partitioner *partitioner);
void partitioner_write(const Partitioner *partitioner, KappaChunk *chunk, KappaChunk *segments);
void partitioner_clear(Partitioner *partitioner);

#endif
