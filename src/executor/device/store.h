/* A KappaPlan's output. A run cannot outlast the executor call that began it, so its chunks are all kept here. */
#ifndef KAPPA_DEVICE_STORE_H
#define KAPPA_DEVICE_STORE_H

#include "client/run.h"
#include "columns/batch.h"

/* On disk once it outgrows work_mem. It lives in the current context. */
typedef struct Store Store;

/* `aggregates` is as in Steps. States that are past the program's outputs share its last one. */
Store *store_create(const KappaProgram *program, List *aggregates);
/* A run's `consume`. */
void store_add(KappaOutput *output, void *store);
/* The same, for plain SQL. A table can hold text that is invalid in its encoding, and PostgreSQL passes that on. */
void store_add_checking_text(KappaOutput *output, void *store);
bool store_has_invalid_text(const Store *store);
int64 store_rows(const Store *store);

/* NULL at the end. It lasts until the next call. */
const KappaChunk *store_next_chunk(Store *store);
/*
 * `columns` has the operator's column for each of the batch's, or -1 for NULLs. Values are allocated in the current
 * context. False at the end.
 */
bool store_read(Store *store, const int *columns, Batch *batch);

/* Raises now any overflow or invalid text that reading would find in an aggregate. Takes the Store. */
void store_try_aggregates(void *store);
/* Whether a min or a max was too long for its state. */
bool store_has_cut_text(Store *store);

void store_rewind(Store *store);
void store_clear(Store *store);
void store_end(Store *store);

#endif
