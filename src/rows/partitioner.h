/* Sends a table function's input in chunks that are sorted into segments, one for each category. */
#ifndef KAPPA_PARTITIONER_H
#define KAPPA_PARTITIONER_H

#include "columns/builder.h"
#include "columns/keys.h"
#include "client/run.h"

typedef struct Partitioner Partitioner;

Partitioner *partitioner_create(KappaRun *run, int input, ChunkBuilder *builder, Keys *keys, List *key_sources);
/* False once the function wants no more rows. */
bool partitioner_add(Partitioner *partitioner, const Batch *batch);
/* Sends what is left, even if that is nothing. */
bool partitioner_flush(Partitioner *partitioner);

#endif
