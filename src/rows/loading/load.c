#include "postgres.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "cache/coverage.h"
#include "rows/loading/load.h"
#include "columns/deform.h"
#include "compat.h"
#include "rows/feed.h"
#include "settings/memory.h"

/* What a GPU rounds shared memory up to. */
#define GPU_UNIT_BYTES ((int64)2 << 20)
/* So that a small cache still has enough ranges to evict some and keep others. */
#define FEWEST_RANGES 16

typedef struct Loader {
    Relation relation;
    DeviceSet devices;
    TimestampTz cutoff;
    List *columns;
    TableScanDesc scan;
    MapPage *map;
    Deformer *deformer;
    Batch batch;
    bool is_split;
    List *builders; /* one for each part of a range */
    MemoryContext page_context;
} Loader;

/* The most that a range holds, both of the heap and of the device. */
static int64 range_bytes(void) {
    int64 units = cache_limit_bytes(~(DeviceSet)0) / FEWEST_RANGES / GPU_UNIT_BYTES;

    return Min(Max(units, 1) * GPU_UNIT_BYTES, (int64)RANGE_MOST_PAGES * BLCKSZ);
}

/* A range never crosses a multiple of its size, counted from the start of the map's page. */
static BlockNumber range_end(BlockNumber first) {
    BlockNumber pages = range_bytes() / BLCKSZ;
    BlockNumber index = first % PAGES_PER_MAP_PAGE;

    return first - index + Min((index / pages + 1) * pages, PAGES_PER_MAP_PAGE);
}

static List *add_gaps(List *gaps, Relation relation, MapPage *map, BlockNumber first, BlockNumber end) {
    while (first < end) {
        map_page_read(map, relation, first);
        if (map_is_set(map->bits, first - map->first)) {
            Gap *gap = palloc(sizeof(Gap));

            *gap = (Gap){RelationGetRelid(relation), first, Min(range_end(first), end)};
            gaps = lappend(gaps, gap);
            first = gap->end;
        } else {
            first++;
        }
    }
    return gaps;
}

static bool has_columns(const CachedRange *range, List *columns) {
    for (int i = 0; i < list_length(columns); i++)
        if (range_find_column(range, list_nth(columns, i)) < 0)
            return false;
    return range_contents(range)->column_count == list_length(columns);
}

List *renew_ranges(Relation relation, bool counts_as_use) {
    MemoryContext pin_context = AllocSetContextCreate(CurrentMemoryContext, "kappa pins", ALLOCSET_SMALL_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(pin_context);
    Pins *pins = ranges_pin(RelationGetRelid(relation));
    MapPage *map = map_page_create();
    TableChoice choice = {0};
    List *columns = table_choice(RelationGetRelid(relation), &choice) ? chosen_columns(relation, &choice) : NIL;
    BlockNumber next = 0;
    List *kept = NIL;
    List *gaps = NIL;

    MemoryContextSwitchTo(outer);
    for (int i = 0; i < pins->count; i++) {
        CachedRange *range = pins->ranges[i];

        if (range_is_current(range, relation, map) && range->is.devices == choice.devices &&
            has_columns(range, columns) && (range_is_split(range) || !choice.is_split)) {
            if (map->lsn == range->is.map_lsn)
                range_confirm(range, map->before);
            gaps = add_gaps(gaps, relation, map, next, range->is.first);
            kept = lappend(kept, range);
            next = range->is.end;
        } else {
            range_discard(range);
        }
    }
    if (columns && choice.devices)
        gaps = add_gaps(gaps, relation, map, next, RelationGetNumberOfBlocks(relation));
    if (counts_as_use)
        ranges_note_use(RelationGetRelid(relation), kept, false);
    MemoryContextDelete(pin_context);
    return gaps;
}

static void add_builder(Loader *loader, List *values, List *sources) {
    ChunkBuilder *builder = builder_create("kappa.cache", values, sources);

    builder->full_bytes = PG_INT64_MAX;
    loader->builders = lappend(loader->builders, builder);
}

static void start_loader(Loader *loader) {
    List *expressions = NIL;
    List *values = NIL;

    for (int i = 0; i < list_length(loader->columns); i++) {
        CacheColumn *column = list_nth(loader->columns, i);

        expressions = lappend(expressions, makeVar(1, column->attribute, InvalidOid, -1, InvalidOid, 0));
        values = lappend(values, &column->value);
    }
    loader->scan = table_beginscan(loader->relation, GetActiveSnapshot(), 0, NULL);
    loader->map = map_page_create();
    loader->deformer = deformer_create(loader->relation, expressions);
    loader->batch.column_count = list_length(values);
    loader->batch.columns = palloc0(list_length(values) * sizeof(BatchColumn));
    for (int i = 0; loader->is_split && i < list_length(values); i++)
        add_builder(loader, list_make1(list_nth(values, i)), list_make1_int(i));
    if (!loader->is_split)
        add_builder(loader, values, NIL);
    loader->page_context = AllocSetContextCreate(CurrentMemoryContext, "kappa page", ALLOCSET_DEFAULT_SIZES);
}

/* The engine must hold a range that is nearly full, and one more page. */
static int64 engine_bytes(void) {
    return device_limit_bytes() / 2 * 15 / 16;
}

/* TOAST lets a page stand for any amount. One that could never be loaded must not keep out those after it. */
static bool measure_page(const Loader *loader, RangeColumn *columns) {
    int64 bytes = 0;

    for (int i = 0; i < loader->batch.column_count; i++) {
        const KappaType *type = ((CacheColumn *)list_nth(loader->columns, i))->value.type;
        const BatchColumn *values = &loader->batch.columns[i];

        if (!type_is_variable(type) || (type->kind == TYPE_IMAGE && type->length != -1))
            continue;
        for (int row = 0; row < loader->batch.rows; row++) {
            int64 size = values->nulls[row] ? 0 : (int64)toast_raw_datum_size(values->values[row]);

            columns[i].largest_bytes = Max(columns[i].largest_bytes, size);
            bytes += size;
        }
    }
    return bytes <= Min(engine_bytes(), cache_limit_bytes(loader->devices) / 4);
}

/* A page that changes meanwhile does no harm: its bit is then clear for as long as the range is current. */
static bool add_page(Loader *loader, BlockNumber block, RangeColumn *columns) {
    HeapScanDesc scan = (HeapScanDesc)loader->scan;
    MemoryContext outer = MemoryContextSwitchTo(loader->page_context);
    Batch *batch = &loader->batch;
    bool can_pack;

    MemoryContextReset(loader->page_context);
    scan_go_to_page(loader->scan, block);
    batch_clear(batch);
    deform_page(loader->deformer, scan->rs_cbuf, scan->rs_vistuples, (int)scan->rs_ntuples, batch);
    can_pack = measure_page(loader, columns);
    for (int i = 0; can_pack && i < batch->column_count; i++)
        can_pack = prepare_values(list_nth(loader->columns, i), &batch->columns[i], batch->rows);
    for (int i = 0; can_pack && batch->rows > 0 && i < list_length(loader->builders); i++)
        builder_append(list_nth(loader->builders, i), batch, 0, batch->rows);
    MemoryContextSwitchTo(outer);
    return can_pack;
}

static int64 packed_bytes(const Loader *loader) {
    int64 bytes = 0;

    for (int i = 0; i < list_length(loader->builders); i++)
        bytes += ((ChunkBuilder *)list_nth(loader->builders, i))->bytes;
    return bytes;
}

/* Packs pages until the range is full, which may move its end forward. */
static RangeContents *fill_range(Loader *loader, RangeIdentity *range) {
    int64 most_bytes = Min(range_bytes() * 15 / 16, engine_bytes());
    RangeContents *contents = palloc0(range_contents_bytes(list_length(loader->columns), range->end - range->first));
    BlockNumber word_start = range->first - range->first % PAGES_PER_MAP_WORD;
    const ChunkBuilder *first = linitial(loader->builders);
    BlockNumber block = range->first;

    contents->column_count = list_length(loader->columns);
    for (; block < range->end && packed_bytes(loader) < most_bytes; block++) {
        if (map_is_set(loader->map->bits, block - loader->map->first) && add_page(loader, block, contents->columns))
            contents->loaded[(block - word_start) / PAGES_PER_MAP_BYTE] |= map_bit(block);
        RANGE_PAGE_STARTS(contents)[block + 1 - range->first] = (uint32)first->rows;
    }
    range->end = block;
    for (int i = 0; i < list_length(loader->builders); i++) {
        int64 bytes = builder_lay_out(list_nth(loader->builders, i));

        range->bytes += range->devices == DEVICE_BIT(CPU_DEVICE) ? bytes : (int64)TYPEALIGN64(GPU_UNIT_BYTES, bytes);
    }
    for (int i = 0; i < contents->column_count; i++) {
        const CacheColumn *column = list_nth(loader->columns, i);
        const ChunkBuilder *builder = list_nth(loader->builders, loader->is_split ? i : 0);
        const KappaColumn *packed = &KAPPA_COLUMNS(builder->header)[loader->is_split ? 0 : i];

        contents->columns[i] = (RangeColumn){.attribute = column->attribute,
                                             .has_nulls = packed->has_nulls != 0,
                                             .signature = column->signature,
                                             .heap_bytes = packed->heap_bytes,
                                             .largest_bytes = contents->columns[i].largest_bytes};
    }
    return contents;
}

static void send_to_devices(ChunkBuilder *builder, const CachedRange *range) {
    KappaValue id = {.name = "range", .type = type_lookup(INT8OID, -1)};
    KappaChunk *uniforms =
        chunk_of_row(builder->function, list_make1(&id), &(NullableDatum){UInt64GetDatum(range->id)});
    KappaRunOptions options = {.steps = list_make1(step_for_load(uniforms))};

    for (DeviceSet left = range->is.devices; left; left &= left - 1) {
        KappaRun *run;

        options.cache_device = DEVICE_BIT(ffs((int)left) - 1);
        run = run_create(&options);
        run_take_output(run, feed_send_copy(feed_create_for_jobs(run, 0, builder), 0));
        run_destroy(run);
    }
    builder_clear(builder);
}

/* Loads a range from the gap's start, and moves that past it. */
static bool load_range(Loader *loader, Gap *gap) {
    MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "kappa range", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(context);
    RangeIdentity identity = {.tablespace = relation_tablespace(loader->relation),
                              .file = relation_file(loader->relation),
                              .first = gap->first,
                              .end = gap->end,
                              .map_lsn = loader->map->lsn,
                              .devices = loader->devices};
    RangeContents *contents = fill_range(loader, &identity);
    CachedRange *range = range_reserve(gap->relation, &identity, contents, loader->is_split, loader->cutoff);
    int number = 0;

    for (const CachedRange *part = range; part; part = part->next_part)
        send_to_devices(list_nth(loader->builders, number++), part);
    if (range)
        range_publish(gap->relation, range, loader->map->before);
    gap->first = identity.end;
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(context);
    return range != NULL;
}

bool load_gap(const Gap *gap, TimestampTz cutoff) {
    MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "kappa load", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(context);
    Loader loader = {.relation = table_open(gap->relation, AccessShareLock), .cutoff = cutoff};
    TableChoice choice;
    Gap left = *gap;
    bool fits = true;

    ranges_prepare();
    if (table_choice(gap->relation, &choice) && (loader.devices = choice.devices) &&
        (fits = ranges_may_fit(gap->relation, choice.devices, cutoff))) {
        loader.columns = chosen_columns(loader.relation, &choice);
        loader.is_split = list_length(loader.columns) == 1 || (choice.is_split && loader.columns);
        start_loader(&loader);
        map_page_read(loader.map, loader.relation, gap->first);
        while (fits && left.first < left.end)
            fits = load_range(&loader, &left);
        table_endscan(loader.scan);
    }
    table_close(loader.relation, NoLock);
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(context);
    return fits;
}
