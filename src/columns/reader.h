/* Turns any plan into batches. A sequential scan of a heap is read a page at a time, past its tuple interface. */
#ifndef KAPPA_READER_H
#define KAPPA_READER_H

#include "nodes/execnodes.h"

#include "columns/batch.h"

typedef struct Reader {
    PlanState *plan;
    Batch batch;
    MemoryContext batch_context;
    struct PageReader *pages; /* NULL when reading slots */
    bool is_done;
} Reader;

Reader *reader_create(PlanState *plan);
/* The batch lasts until the next call; NULL at the end. A page may hold more than `wanted` rows. */
const Batch *reader_next(Reader *reader, int64 wanted);

/* For the page reader. */
struct PageReader *page_reader_create(PlanState *plan);
bool page_reader_next(Reader *reader);
int64 batch_add_slot(Batch *batch, TupleTableSlot *slot);

#endif
