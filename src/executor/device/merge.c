#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/tuplesort.h"

#include "columns/builder.h"
#include "columns/unpack.h"
#include "compat.h"
#include "executor/device/merge.h"
#include "rows/feed.h"
#include "settings/memory.h"

/* The run's input for groups that it has output before. */
#define STATES_INPUT 1

/* The most that the engine adds to each key of a group: padding, and slots in its hash table. */
#define KEY_OVERHEAD_BYTES 32

static void describe_column(TupleDesc descriptor, int index, Oid type) {
    TupleDescInitEntry(descriptor, (AttrNumber)(index + 1), NULL, type, -1, 0);
}

typedef struct Merge {
    const KappaProgram *program;
    int cell; /* its column, after the keys */
    TupleDesc descriptor;
    int key_count;
    AttrNumber *columns;
    Oid *equalities;
    Oid *orderings;
    Oid *collations;
    ExprContext *context;
} Merge;

static void put_group(const Merge *merge, Unpacker *unpacker, const KappaChunk *chunk, int64 row,
                      TupleTableSlot *slot) {
    const KappaColumn *cells = &KAPPA_COLUMNS(chunk)[merge->cell];

    ExecClearTuple(slot);
    for (int i = 0; i < merge->cell; i++) {
        NullableDatum key = unpack(unpacker, chunk, i, row);

        slot->tts_values[i] = key.value;
        slot->tts_isnull[i] = key.isnull;
    }
    slot->tts_values[merge->cell] =
        PointerGetDatum(cstring_to_text_with_len(KAPPA_PLANE(chunk, cells->values + row * cells->width), cells->width));
    slot->tts_isnull[merge->cell] = false;
    ExecStoreVirtualTuple(slot);
}

/* Empties the store. */
static Tuplesortstate *sort_groups(const Merge *merge, Store *store) {
    Unpacker *unpacker = unpacker_create(merge->program->name, merge->program->outputs);
    TupleTableSlot *slot = MakeSingleTupleTableSlot(merge->descriptor, &TTSOpsVirtual);
    /* Without keys, all groups are one, and any order will do. */
    Tuplesortstate *sort = tuplesort_begin_heap(
        merge->descriptor, Max(merge->key_count, 1), merge->key_count ? merge->columns : &(AttrNumber){merge->cell + 1},
        merge->key_count ? merge->orderings : &(Oid){ByteaLessOperator}, merge->collations,
        palloc0(merge->key_count + 1), work_mem, NULL, TUPLESORT_NONE);

    for (const KappaChunk *chunk; (chunk = store_next_chunk(store));) {
        for (int64 row = 0; row < chunk->rows; row++) {
            MemoryContext outer = MemoryContextSwitchTo(merge->context->ecxt_per_tuple_memory);

            CHECK_FOR_INTERRUPTS();
            put_group(merge, unpacker, chunk, row, slot);
            tuplesort_puttupleslot(sort, slot);
            MemoryContextSwitchTo(outer);
            ResetExprContext(merge->context);
        }
    }
    store_clear(store);
    tuplesort_performsort(sort);
    return sort;
}

static void send_states(KappaRun *run, ChunkBuilder *builder) {
    if (builder->rows == 0)
        return;
    feed_send(feed_create_for_jobs(run, STATES_INPUT, builder), 0);
    run_throttle(run, 1);
}

static bool finish_batch(KappaRun *run, ChunkBuilder *builder) {
    send_states(run, builder);
    return !run_finish(run);
}

/* Adds a group's state under another's keys, and returns how much of the device's table a new group would take. */
static int64 add_state(const Merge *merge, ChunkBuilder *builder, TupleTableSlot *keys, TupleTableSlot *group) {
    MemoryContext outer = MemoryContextSwitchTo(merge->context->ecxt_per_tuple_memory);
    NullableDatum *row = palloc0((merge->cell + 1) * sizeof(NullableDatum));
    int64 before = builder->bytes;

    slot_getallattrs(keys);
    slot_getallattrs(group);
    for (int i = 0; i < merge->cell; i++)
        row[i] = (NullableDatum){keys->tts_values[i], keys->tts_isnull[i]};
    row[merge->cell].value = PointerGetDatum(VARDATA_ANY(DatumGetPointer(group->tts_values[merge->cell])));
    builder_append_row(builder, row);
    MemoryContextSwitchTo(outer);
    ResetExprContext(merge->context);
    return builder->bytes - before + (int64)merge->cell * KEY_OVERHEAD_BYTES;
}

/* Equal keys are sent as the same bytes, in batches of whole groups that the device has room for. */
static bool send_sorted(const Merge *merge, Tuplesortstate *sort, ExprState *is_equal, KappaRun *run) {
    TupleTableSlot *first = MakeSingleTupleTableSlot(merge->descriptor, &TTSOpsMinimalTuple);
    TupleTableSlot *group = MakeSingleTupleTableSlot(merge->descriptor, &TTSOpsMinimalTuple);
    ChunkBuilder *builder = builder_create(merge->program->name, merge->program->outputs, NIL);
    int64 most_bytes = device_limit_bytes() / 64;
    int64 batch_bytes = 0;

    merge->context->ecxt_innertuple = first;
    merge->context->ecxt_outertuple = group;
    while (tuplesort_gettupleslot(sort, true, false, group, NULL)) {
        bool is_new = TupIsNull(first) || !ExecQual(is_equal, merge->context);
        int64 bytes;

        CHECK_FOR_INTERRUPTS();
        if (is_new && batch_bytes >= most_bytes) {
            if (!finish_batch(run, builder))
                return false;
            batch_bytes = 0;
        }
        if (is_new)
            ExecCopySlot(first, group);
        bytes = add_state(merge, builder, first, group);
        batch_bytes += is_new ? bytes : 0;
        if (builder->bytes >= Min(CHUNK_CACHE_BYTES, most_bytes))
            send_states(run, builder);
    }
    return finish_batch(run, builder);
}

bool merge_groups(Store *store, KappaRun *run, const KappaProgram *program, const Operator *aggregation,
                  PlanState *node) {
    int count = list_length(program->outputs);
    Merge merge = {.program = program,
                   .cell = count - 1,
                   .descriptor = CreateTemplateTupleDesc(count),
                   .key_count = list_length(aggregation->grouping),
                   .columns = palloc(count * sizeof(AttrNumber)),
                   .equalities = palloc(count * sizeof(Oid)),
                   .orderings = palloc(count * sizeof(Oid)),
                   .collations = palloc0(count * sizeof(Oid)),
                   .context = CreateStandaloneExprContext()};
    Tuplesortstate *sort;
    bool fits;

    for (int i = 0; i < merge.cell; i++)
        describe_column(merge.descriptor, i, ((KappaValue *)list_nth(program->outputs, i))->type->oid);
    describe_column(merge.descriptor, merge.cell, BYTEAOID);
    for (int i = 0; i < merge.key_count; i++) {
        merge.columns[i] = (AttrNumber)(i + 1);
        merge.equalities[i] = list_nth_node(SortGroupClause, aggregation->grouping, i)->eqop;
        merge.orderings[i] = list_nth_node(SortGroupClause, aggregation->grouping, i)->sortop;
        merge.collations[i] = exprCollation(list_nth(aggregation->columns, i));
    }
    sort = sort_groups(&merge, store);
    fits = send_sorted(&merge, sort,
                       execTuplesMatchPrepare(merge.descriptor, merge.key_count, merge.columns, merge.equalities,
                                              merge.collations, node),
                       run);
    tuplesort_end(sort);
    FreeExprContext(merge.context, true);
    return fits;
}
