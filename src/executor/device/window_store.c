/* KappaWindow's output. A run cannot outlast the executor call that began it, so all its chunks are kept here. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/tuplestore.h"

#include "columns/unpack.h"
#include "compat.h"
#include "executor/device/window.h"
#include "codegen/window_scan.h"

struct WindowStore {
    MemoryContext context;
    Tuplestorestate *chunks;
    TupleTableSlot *slot;
    const KappaChunk *chunk; /* being read */
    int64 row;
    List *outputs;
    Unpacker *unpacker;
    const KappaAggregate **aggregates; /* for each output that holds states */
};

WindowStore *window_store_create(const CustomScan *plan, const KappaProgram *program) {
    WindowStore *store = palloc0(sizeof(WindowStore));
    TupleDesc descriptor = CreateTemplateTupleDesc(1);
    List *calls = window_item(plan, WINDOW_CALLS);

    TupleDescInitEntry(descriptor, 1, "chunk", BYTEAOID, -1, 0);
    store->context = CurrentMemoryContext;
    store->chunks = tuplestore_begin_heap(false, false, work_mem);
    store->slot = MakeSingleTupleTableSlot(descriptor, &TTSOpsMinimalTuple);
    store->outputs = program->outputs;
    store->unpacker = unpacker_create(program->name, program->outputs);
    store->aggregates = palloc0(list_length(program->outputs) * sizeof(KappaAggregate *));
    for (int i = 0; i < list_length(calls); i++) {
        const KappaAggregate *aggregate = call_aggregate(list_nth(calls, i));

        if (aggregate && !aggregate_finishes_on_device(aggregate, true))
            store->aggregates[list_length(program->outputs) - list_length(calls) + i] = aggregate;
    }
    return store;
}

/* A chunk starts with its size, as a bytea does, so it needs only that field rewritten to be stored as one. */
void window_store_add(KappaOutput *output, void *context) {
    WindowStore *store = context;
    Datum value = PointerGetDatum(output->chunk);
    int64 bytes = output->chunk->bytes;
    bool is_null = false;

    if (bytes > (int64)MaxAllocSize - BLCKSZ)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("a row of a window is larger than 1 GB"),
                errhint("Select fewer or smaller columns beside the window's functions."));
    SET_VARSIZE(output->chunk, bytes);
    tuplestore_putvalues(store->chunks, store->slot->tts_tupleDescriptor, &value, &is_null);
    pfree(output);
}

static bool next_chunk(WindowStore *store) {
    MemoryContext outer = MemoryContextSwitchTo(store->context);
    bool is_null;

    store->chunk = NULL;
    store->row = 0;
    if (tuplestore_gettupleslot(store->chunks, true, false, store->slot))
        store->chunk = (const KappaChunk *)DatumGetPointer(slot_getattr(store->slot, 1, &is_null));
    MemoryContextSwitchTo(outer);
    return store->chunk != NULL;
}

#define WIDEN(type)                                                                                                    \
    for (int i = 0; i < rows; i++)                                                                                     \
    to->values[i] = (Datum)((const type *)values)[i]

static void read_bits(const WindowStore *store, int output, BatchColumn *to, int rows) {
    const KappaColumn *column = &KAPPA_COLUMNS(store->chunk)[output];
    const char *values = KAPPA_PLANE(store->chunk, column->values + store->row * column->width);
    const char *nulls = KAPPA_PLANE(store->chunk, column->nulls + store->row);
    char any_null = 0;

    if (column->width == sizeof(int64))
        memcpy(to->values, values, rows * sizeof(Datum));
    else if (column->width == sizeof(int32))
        WIDEN(int32);
    else
        WIDEN(int16);
    for (int i = 0; column->nulls && i < rows; i++)
        any_null = (char)(any_null | nulls[i]);
    to->has_nulls = any_null != 0;
    memset(to->nulls, false, rows);
    for (int i = 0; to->has_nulls && i < rows; i++)
        to->nulls[i] = nulls[i] != 0;
}

static void read_values(const WindowStore *store, int output, BatchColumn *to, int rows) {
    const KappaColumn *column = &KAPPA_COLUMNS(store->chunk)[output];
    const KappaAggregate *aggregate = store->aggregates[output];
    NullableDatum value = {0};

    to->has_nulls = false;
    for (int i = 0; i < rows; i++) {
        const char *state = KAPPA_PLANE(store->chunk, column->values + (store->row + i) * column->width);

        /* Rows with one frame share its value, which is costly if it is numeric. */
        if (!aggregate)
            value = unpack(store->unpacker, store->chunk, output, store->row + i);
        else if (i == 0 || memcmp(state, state - column->width, column->width) != 0)
            value = aggregate_value(aggregate, state);
        to->values[i] = value.value;
        to->nulls[i] = value.isnull;
        to->has_nulls |= value.isnull;
    }
}

/* Values are allocated in the current context. */
bool window_store_read(WindowStore *store, const int *outputs, Batch *batch) {
    batch->rows = 0;
    while (!store->chunk || store->row == store->chunk->rows)
        if (!next_chunk(store))
            return false;
    batch->rows = (int)Min(store->chunk->rows - store->row, BATCH_ROWS);
    for (int i = 0; i < batch->column_count; i++) {
        BatchColumn *column = &batch->columns[i];

        if (outputs[i] < 0) {
            memset(column->nulls, true, batch->rows);
            column->has_nulls = true;
        } else if (type_takes_any_bits(((const KappaValue *)list_nth(store->outputs, outputs[i]))->type)) {
            read_bits(store, outputs[i], column, batch->rows);
        } else {
            read_values(store, outputs[i], column, batch->rows);
        }
    }
    store->row += batch->rows;
    return true;
}

void window_store_rewind(WindowStore *store) {
    store->chunk = NULL;
    tuplestore_rescan(store->chunks);
}

void window_store_end(WindowStore *store) {
    ExecDropSingleTupleTableSlot(store->slot);
    tuplestore_end(store->chunks);
}
