#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "columns/reader.h"

#define BATCH_BYTES (1 << 20)

Reader *reader_create(PlanState *plan) {
    Reader *reader = palloc0(sizeof(Reader));

    reader->plan = plan;
    reader->batch.column_count = ExecGetResultType(plan)->natts;
    reader->batch.columns = palloc0(reader->batch.column_count * sizeof(BatchColumn));
    reader->batch_context = AllocSetContextCreate(CurrentMemoryContext, "kappa batch", ALLOCSET_DEFAULT_SIZES);
    reader->pages = page_reader_create(plan);
    return reader;
}

/* Copies a row into the current context, and returns how many bytes that took. */
int64 batch_add_slot(Batch *batch, TupleTableSlot *slot) {
    int64 bytes = 0;

    slot_getallattrs(slot);
    for (int i = 0; i < batch->column_count; i++) {
        Form_pg_attribute attribute = TupleDescAttr(slot->tts_tupleDescriptor, i);
        BatchColumn *column = &batch->columns[i];
        Datum value = slot->tts_values[i];

        if (!attribute->attbyval && !slot->tts_isnull[i]) {
            value = datumCopy(value, false, attribute->attlen);
            bytes += (int64)datumGetSize(value, false, attribute->attlen);
        }
        column->values[batch->rows] = value;
        column->nulls[batch->rows] = slot->tts_isnull[i];
        column->has_nulls |= slot->tts_isnull[i];
    }
    batch->rows++;
    return bytes;
}

static bool read_slots(Reader *reader, int64 wanted) {
    for (int64 bytes = 0; reader->batch.rows < Min(wanted, BATCH_ROWS) && bytes < BATCH_BYTES;) {
        TupleTableSlot *slot = ExecProcNode(reader->plan);
        MemoryContext outer;

        if (TupIsNull(slot))
            return false;
        outer = MemoryContextSwitchTo(reader->batch_context);
        bytes += batch_add_slot(&reader->batch, slot);
        MemoryContextSwitchTo(outer);
    }
    return true;
}

/* Plan nodes expect to run in their query's context. */
const Batch *reader_next(Reader *reader, int64 wanted) {
    MemoryContext outer = MemoryContextSwitchTo(reader->plan->state->es_query_cxt);
    Batch *batch = &reader->batch;

    batch->rows = 0;
    while (batch->rows == 0 && !reader->is_done) {
        CHECK_FOR_INTERRUPTS();
        MemoryContextReset(reader->batch_context);
        for (int i = 0; i < batch->column_count; i++)
            batch->columns[i].has_nulls = false;
        reader->is_done = !(reader->pages ? page_reader_next(reader) : read_slots(reader, wanted));
    }
    MemoryContextSwitchTo(outer);
    return batch->rows > 0 ? batch : NULL;
}
