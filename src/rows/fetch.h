/* Columns that a KappaScan only passes through come from the heap, for the cached rows that survive its filters. */
#ifndef KAPPA_CACHE_FETCH_H
#define KAPPA_CACHE_FETCH_H

#include "rows/cached.h"
#include "columns/batch.h"

typedef struct Fetcher Fetcher;

/* `wanted` has numbers of the scan's columns, from 0. Everything lives in the current context. */
Fetcher *fetcher_create(int column_count, Bitmapset *wanted);
/*
 * The slice's rows from `row` to the end of its page, less those with a negative entry in `survivors`, which may be
 * NULL. The batch lasts until the next call, or until the scan reads on.
 */
const Batch *fetch_rows(Fetcher *fetcher, const CachedSlice *slice, int64 row, const int32 *survivors);

#endif
