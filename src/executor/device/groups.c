#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/tuplesort.h"

#include "columns/builder.h"
#include "compat.h"
#include "executor/device/groups.h"
#include "rows/feed.h"
#include "settings.h"

/* The run's input for groups that it has output before. */
#define STATES_INPUT 1

/* The most that the engine adds to each key of a group: padding, and slots in its hash table. */
#define KEY_OVERHEAD_BYTES 32

static void describe_column(TupleDesc descriptor, int index, Oid type) {
    TupleDescInitEntry(descriptor, (AttrNumber)(index + 1), NULL, type, -1, 0);
}

void groups_keep(KappaOutput *output, void *context) {
    GroupStore *store = context;
    MemoryContext outer = MemoryContextSwitchTo(store->context);
    text *bytes;

    if (!AllocSizeIsValid(output->chunk->bytes + VARHDRSZ))
        ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("the keys of these groups are too large"),
                        errhint("Group by a hash of the value.")));
    if (!store->chunks) {
        TupleDesc descriptor = CreateTemplateTupleDesc(1);

        describe_column(descriptor, 0, BYTEAOID);
        store->slot = MakeSingleTupleTableSlot(descriptor, &TTSOpsMinimalTuple);
        store->chunks = tuplestore_begin_heap(false, false, work_mem);
    }
    bytes = cstring_to_text_with_len((const char *)output->chunk, (int)output->chunk->bytes);
    tuplestore_putvalues(store->chunks, store->slot->tts_tupleDescriptor, (Datum[]){PointerGetDatum(bytes)},
                         (bool[]){false});
    store->count += output->chunk->rows;
    MemoryContextSwitchTo(outer);
    pfree(bytes);
    pfree(output);
}

/* The copy aligns the chunk. */
static bool next_chunk(GroupStore *store) {
    MemoryContext outer = MemoryContextSwitchTo(store->context);

    if (store->chunk)
        pfree(store->chunk);
    store->chunk = NULL;
    store->row = 0;
    if (store->chunks && tuplestore_gettupleslot(store->chunks, true, false, store->slot)) {
        bool is_null;
        const char *bytes = DatumGetPointer(slot_getattr(store->slot, 1, &is_null));

        store->chunk = memcpy(palloc(VARSIZE_ANY_EXHDR(bytes)), VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes));
    }
    MemoryContextSwitchTo(outer);
    return store->chunk != NULL;
}

bool groups_next(GroupStore *store) {
    store->row++;
    while (!store->chunk || store->row >= store->chunk->rows)
        if (!next_chunk(store))
            return false;
    return true;
}

void groups_clear(GroupStore *store) {
    if (store->chunks) {
        ExecDropSingleTupleTableSlot(store->slot);
        tuplestore_end(store->chunks);
    }
    *store = (GroupStore){.context = store->context};
}

const char *groups_cell(const GroupStore *store) {
    const KappaColumn *cells = &KAPPA_COLUMNS(store->chunk)[store->chunk->column_count - 1];

    return KAPPA_PLANE(store->chunk, cells->values + store->row * cells->width);
}

typedef struct Merge {
    const KappaProgram *program;
    int cell; /* its column, after the keys */
    TupleDesc descriptor;
    int key_count;
    AttrNumber *columns;
    ExprContext *context;
} Merge;

static Oid *array_of(List *oids) {
    Oid *array = palloc((list_length(oids) + 1) * sizeof(Oid));

    for (int i = 0; i < list_length(oids); i++)
        array[i] = list_nth_oid(oids, i);
    return array;
}

/* Empties the store. */
static Tuplesortstate *sort_groups(const Merge *merge, GroupStore *store, const Grouping *grouping) {
    Unpacker *unpacker = unpacker_create(merge->program->name, merge->program->outputs);
    TupleTableSlot *slot = MakeSingleTupleTableSlot(merge->descriptor, &TTSOpsVirtual);
    /* Without keys, all groups are one, and any order will do. */
    Tuplesortstate *sort = tuplesort_begin_heap(
        merge->descriptor, Max(merge->key_count, 1), merge->key_count ? merge->columns : &(AttrNumber){merge->cell + 1},
        merge->key_count ? array_of(grouping->orderings) : &(Oid){ByteaLessOperator},
        merge->key_count ? array_of(grouping->collations) : &(Oid){InvalidOid}, palloc0(merge->key_count + 1), work_mem,
        NULL, TUPLESORT_NONE);

    while (groups_next(store)) {
        MemoryContext outer = MemoryContextSwitchTo(merge->context->ecxt_per_tuple_memory);

        CHECK_FOR_INTERRUPTS();
        ExecClearTuple(slot);
        for (int i = 0; i < merge->cell; i++) {
            NullableDatum key = unpack(unpacker, store->chunk, i, store->row);

            slot->tts_values[i] = key.value;
            slot->tts_isnull[i] = key.isnull;
        }
        slot->tts_values[merge->cell] = PointerGetDatum(
            cstring_to_text_with_len(groups_cell(store), merge->program->output_columns[merge->cell].width));
        slot->tts_isnull[merge->cell] = false;
        tuplesort_puttupleslot(sort, ExecStoreVirtualTuple(slot));
        MemoryContextSwitchTo(outer);
        ResetExprContext(merge->context);
    }
    groups_clear(store);
    tuplesort_performsort(sort);
    return sort;
}

static void send_states(KappaRun *run, ChunkBuilder *builder) {
    if (builder->rows == 0)
        return;
    feed_send(feed_create_for_jobs(run, STATES_INPUT, builder), 0);
    run_throttle(run, 1);
}

static void finish_batch(KappaRun *run, ChunkBuilder *builder) {
    send_states(run, builder);
    if (run_finish(run))
        ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("one group does not fit kappa.device_memory_limit"),
                        errhint("Raise the setting, or group by a hash of the value.")));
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
static void send_sorted(const Merge *merge, Tuplesortstate *sort, ExprState *is_equal, KappaRun *run) {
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
            finish_batch(run, builder);
            batch_bytes = 0;
        }
        if (is_new)
            ExecCopySlot(first, group);
        bytes = add_state(merge, builder, first, group);
        batch_bytes += is_new ? bytes : 0;
        if (builder->bytes >= Min(CHUNK_CACHE_BYTES, most_bytes))
            send_states(run, builder);
    }
    finish_batch(run, builder);
}

void groups_merge(GroupStore *store, KappaRun *run, const KappaProgram *program, const Grouping *grouping,
                  PlanState *node) {
    Merge merge = {.program = program,
                   .cell = list_length(program->outputs) - 1,
                   .descriptor = CreateTemplateTupleDesc(list_length(program->outputs)),
                   .key_count = list_length(grouping->equalities),
                   .columns = palloc(list_length(program->outputs) * sizeof(AttrNumber)),
                   .context = CreateStandaloneExprContext()};
    Tuplesortstate *sort;

    for (int i = 0; i < merge.cell; i++) {
        describe_column(merge.descriptor, i, ((KappaValue *)list_nth(program->outputs, i))->type->oid);
        merge.columns[i] = (AttrNumber)(i + 1);
    }
    describe_column(merge.descriptor, merge.cell, BYTEAOID);
    sort = sort_groups(&merge, store, grouping);
    send_sorted(&merge, sort,
                execTuplesMatchPrepare(merge.descriptor, merge.key_count, merge.columns, array_of(grouping->equalities),
                                       array_of(grouping->collations), node),
                run);
    tuplesort_end(sort);
    FreeExprContext(merge.context, true);
}
