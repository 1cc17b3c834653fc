/* A few hundred rows as columns of Datums: what readers produce, and all later stages consume. */
#ifndef KAPPA_BATCH_H
#define KAPPA_BATCH_H

#include "access/htup_details.h"

#define BATCH_ROWS MaxHeapTuplesPerPage

typedef struct BatchColumn {
    bool has_nulls;
    bool nulls[BATCH_ROWS];
    Datum values[BATCH_ROWS];
} BatchColumn;

typedef struct Batch {
    int rows;
    int column_count;
    BatchColumn *columns;
    ItemPointerData *tids; /* only for a cursor: where each row is in its table */
} Batch;

static inline void batch_clear(Batch *batch) {
    batch->rows = 0;
    for (int i = 0; i < batch->column_count; i++)
        batch->columns[i].has_nulls = false;
}

/* The on-disk form of pgvector's type. */
typedef struct PgVector {
    int32 vl_len_;
    int16 dimensions;
    int16 unused;
    float values[FLEXIBLE_ARRAY_MEMBER];
} PgVector;

#endif
