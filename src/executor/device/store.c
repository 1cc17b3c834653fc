#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/tuplestore.h"

#include "columns/unpack.h"
#include "compat.h"
#include "executor/device/store.h"
#include "functions/aggregate.h"

struct Store {
    MemoryContext context;
    Tuplestorestate *chunks;
    TupleTableSlot *slot;
    int64 rows;
    bool has_invalid_text;
    const KappaChunk *chunk; /* being read */
    int64 row;
    List *outputs;
    List *aggregates;
    Unpacker *unpacker;
};

Store *store_create(const KappaProgram *program, List *aggregates) {
    Store *store = palloc0(sizeof(Store));
    TupleDesc descriptor = CreateTemplateTupleDesc(1);

    TupleDescInitEntry(descriptor, 1, "chunk", BYTEAOID, -1, 0);
    store->context = CurrentMemoryContext;
    store->chunks = tuplestore_begin_heap(false, false, work_mem);
    store->slot = MakeSingleTupleTableSlot(descriptor, &TTSOpsMinimalTuple);
    store->outputs = program->outputs;
    store->aggregates = aggregates;
    store->unpacker = unpacker_create(program->name, program->outputs);
    return store;
}

/* A chunk starts with its size, as a bytea does, so it needs only that field rewritten to be stored as one. */
void store_add(KappaOutput *output, void *context) {
    Store *store = context;
    Datum value = PointerGetDatum(output->chunk);
    int64 bytes = output->chunk->bytes;
    bool is_null = false;

    if (bytes > (int64)MaxAllocSize - BLCKSZ)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("a row from the device is larger than 1 GB"),
                errhint("Select fewer or smaller columns, or group by a hash of a large value."));
    store->rows += output->chunk->rows;
    SET_VARSIZE(output->chunk, bytes);
    if (output->chunk->rows > 0)
        tuplestore_putvalues(store->chunks, store->slot->tts_tupleDescriptor, &value, &is_null);
    pfree(output);
}

void store_add_checking_text(KappaOutput *output, void *context) {
    Store *store = context;
    ListCell *cell;

    foreach (cell, store->outputs)
        if (((const KappaValue *)lfirst(cell))->type->kind == TYPE_TEXT && !store->has_invalid_text)
            store->has_invalid_text = !column_has_valid_text(output->chunk, foreach_current_index(cell));
    unpacker_trust_text(store->unpacker);
    store_add(output, store);
}

bool store_has_invalid_text(const Store *store) {
    return store->has_invalid_text;
}

int64 store_rows(const Store *store) {
    return store->rows;
}

const KappaChunk *store_next_chunk(Store *store) {
    MemoryContext outer = MemoryContextSwitchTo(store->context);
    bool is_null;

    store->chunk = NULL;
    store->row = 0;
    if (tuplestore_gettupleslot(store->chunks, true, false, store->slot))
        store->chunk = (const KappaChunk *)DatumGetPointer(slot_getattr(store->slot, 1, &is_null));
    MemoryContextSwitchTo(outer);
    return store->chunk;
}

#define WIDEN(type)                                                                                                    \
    for (int i = 0; i < rows; i++)                                                                                     \
    to->values[i] = (Datum)((const type *)values)[i]

static void read_bits(const Store *store, int output, BatchColumn *to, int rows) {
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

static void set_value(BatchColumn *column, int row, NullableDatum value) {
    column->values[row] = value.value;
    column->nulls[row] = value.isnull;
    column->has_nulls |= value.isnull;
}

static const KappaColumn *state_column(const Store *store, int output) {
    return &KAPPA_COLUMNS(store->chunk)[Min(output, list_length(store->outputs) - 1)];
}

static const char *current_state(const Store *store, const KappaColumn *column, const KappaAggregate *aggregate) {
    return KAPPA_PLANE(store->chunk, column->values + store->row * column->width + aggregate->cell_offset);
}

static void read_states(const Store *store, int output, const KappaAggregate *aggregate, BatchColumn *to, int rows) {
    const KappaColumn *column = state_column(store, output);
    const char *state = current_state(store, column, aggregate);
    NullableDatum value = {0};

    /* Rows with one frame share its value, which is costly if it is numeric. */
    for (int i = 0; i < rows; i++, state += column->width) {
        if (i == 0 || memcmp(state, state - column->width, aggregate->state_bytes) != 0)
            value = aggregate_value(aggregate, state);
        set_value(to, i, value);
    }
}

static void read_column(const Store *store, int index, BatchColumn *to, int rows) {
    const KappaAggregate *aggregate = index < 0 ? NULL : list_nth(store->aggregates, index);

    to->has_nulls = index < 0;
    if (index < 0)
        memset(to->nulls, true, rows);
    else if (aggregate)
        read_states(store, index, aggregate, to, rows);
    else if (type_takes_any_bits(((const KappaValue *)list_nth(store->outputs, index))->type))
        read_bits(store, index, to, rows);
    else
        for (int i = 0; i < rows; i++)
            set_value(to, i, unpack(store->unpacker, store->chunk, index, store->row + i));
}

bool store_read(Store *store, const int *columns, Batch *batch) {
    batch->rows = 0;
    if ((!store->chunk || store->row == store->chunk->rows) && !store_next_chunk(store))
        return false;
    batch->rows = (int)Min(store->chunk->rows - store->row, BATCH_ROWS);
    for (int i = 0; i < batch->column_count; i++)
        read_column(store, columns[i], &batch->columns[i], batch->rows);
    store->row += batch->rows;
    return true;
}

static bool may_fail_to_finish(const KappaAggregate *aggregate) {
    return aggregate->kind == STATE_FLOAT_SUM || aggregate->kind == STATE_FLOAT_MOMENTS ||
           (aggregate->kind != STATE_USER && aggregate->type && aggregate->type->kind == TYPE_TEXT);
}

void store_try_aggregates(void *context) {
    Store *store = context;
    BatchColumn *values = palloc0(sizeof(BatchColumn));
    ListCell *cell;

    foreach (cell, store->aggregates) {
        const KappaAggregate *aggregate = lfirst(cell);

        if (!aggregate || !may_fail_to_finish(aggregate))
            continue;
        while (store_next_chunk(store))
            for (; store->row < store->chunk->rows; store->row += BATCH_ROWS)
                read_states(store, foreach_current_index(cell), aggregate, values,
                            (int)Min(store->chunk->rows - store->row, BATCH_ROWS));
        store_rewind(store);
    }
}

bool store_has_cut_text(Store *store) {
    bool has_one = false;
    ListCell *cell;

    foreach (cell, store->aggregates) {
        const KappaAggregate *aggregate = lfirst(cell);

        if (!aggregate || (aggregate->kind != STATE_LEAST_TEXT && aggregate->kind != STATE_GREATEST_TEXT))
            continue;
        while (store_next_chunk(store)) {
            const KappaColumn *column = state_column(store, foreach_current_index(cell));

            for (; store->row < store->chunk->rows; store->row++)
                has_one |= *(const int64 *)current_state(store, column, aggregate) == TEXT_IS_CUT;
        }
        store_rewind(store);
    }
    return has_one;
}

void store_rewind(Store *store) {
    store->chunk = NULL;
    tuplestore_rescan(store->chunks);
}

void store_clear(Store *store) {
    ExecClearTuple(store->slot);
    tuplestore_clear(store->chunks);
    store->chunk = NULL;
    store->rows = 0;
}

void store_end(Store *store) {
    ExecDropSingleTupleTableSlot(store->slot);
    tuplestore_end(store->chunks);
}
