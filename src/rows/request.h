/* Asking an engine to run cached rows. */
#ifndef KAPPA_CACHE_REQUEST_H
#define KAPPA_CACHE_REQUEST_H

#include "columns/builder.h"
#include "rows/reader.h"
#include "executor/pack.h"

/* Sends one slice to a plain function, as if `builder` had packed its rows. Returns the job. */
int64 slice_send(const CachedSlice *slice, const ChunkBuilder *builder, KappaRun *run, int flags);

/* For a KappaPack: lets the reader use the cache if this kind of input can. */
void feed_allow(Reader *reader, const PackRequest *request);
/* For a reader that must return every row from its next restart on. */
void feed_forbid(Reader *reader);
/* Until its end, the reader then sends cached rows to the run by itself, and returns only the others. */
void feed_start(Reader *reader, const PackRequest *request, const ChunkBuilder *builder, Packing *packing);

#endif
