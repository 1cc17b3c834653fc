/* Putting collected rows in order on the device, and finding where partitions and groups of peers start. */
#include "engine/steps/sort/sort.h"

#include "engine/steps/sort/radix.h"

#define UUID_HALF 8
#define MARKS 1 /* the list of words that take_rows leaves alone */
#define PARTITION_SHIFT (8 * offsetof(KappaPlace, partition))
#define PEERS_SHIFT (8 * offsetof(KappaPlace, peers))

static KappaPlanes planes_of(const Block *block, int index) {
    const KappaColumn *column = &KAPPA_COLUMNS(block->header)[index];

    return (KappaPlanes){.values = block->memory + column->values,
                         .nulls = column->nulls ? (uint8_t *)block->memory + column->nulls : NULL,
                         .heap = block->memory + column->heap,
                         .heap_bytes = column->heap_bytes,
                         .rows = block->header->rows,
                         .width = column->width};
}

static KappaPlanes null_flags(const KappaPlanes *column) {
    return (KappaPlanes){.values = (const char *)column->nulls, .width = 1, .form = KAPPA_KEY_UNSIGNED};
}

/* Returns how many parts the key has. */
static int list_parts(const Block *block, const KappaSortKey *key, KappaPlanes *parts) {
    KappaPlanes value = planes_of(block, key->column);
    int count = 0;

    value.form = key->form;
    value.is_inverted = key->is_descending;
    if (value.nulls) {
        parts[count] = null_flags(&value);
        parts[count++].is_inverted = key->nulls_first;
    }
    parts[count++] = value;
    if (key->form == KAPPA_KEY_UUID) {
        parts[count] = value;
        parts[count++].values += UUID_HALF;
    }
    return count;
}

static void take_column(const Radix *radix, KappaPlanes from, const uint32_t *order, const Block *block, int index) {
    const KappaColumn *to = &KAPPA_COLUMNS(block->header)[index];
    KappaSortStep step = {KAPPA_TAKE,
                          .from = from,
                          .order = order,
                          .words = radix->words[0],
                          .to = block->memory + to->values,
                          .to_heap = block->memory + to->heap};
    int64_t rows = block->header->rows;

    radix_step(radix, step, rows);
    if (to->is_variable) {
        step.action = KAPPA_TAKE_SIZES;
        radix_step(radix, step, rows);
        radix_scan(radix, step.words, rows);
        step.action = KAPPA_TAKE_HEAP;
        radix_step(radix, step, rows);
    }
    if (to->nulls)
        radix_step(
            radix,
            (KappaSortStep){KAPPA_TAKE, .from = null_flags(&from), .order = order, .to = block->memory + to->nulls},
            rows);
}

/* A block of the listed rows, of the columns of `keys` or else of all. Heaps keep their sizes. */
static Block *take_rows(const Radix *radix, const Block *from, const uint32_t *order, int64_t rows,
                        const KappaSortKey *keys, int64_t column_count) {
    KappaChunk *header = allocate_zeroed(chunk_header_bytes(column_count));
    Block *block;

    header->column_count = column_count;
    for (int i = 0; i < column_count; i++)
        KAPPA_COLUMNS(header)[i] = KAPPA_COLUMNS(from->header)[keys ? keys[i].column : i];
    chunk_lay_out(header, rows);
    block = block_create_zeroed(radix->run, radix->lane, header);
    for (int i = 0; block && i < column_count; i++)
        take_column(radix, planes_of(from, keys ? keys[i].column : i), order, block, i);
    free(header);
    return block;
}

static bool download(const Radix *radix, void *to, const void *from, int64_t bytes) {
    if (bytes > 0 && !failure.status.is_set)
        device->copy(radix->lane->stream, to, from, (size_t)bytes);
    return run_wait(radix->run, radix->lane) && !failure.status.is_set;
}

static void put_in_order(Radix *radix, Sorted *sorted) {
    const KappaSort *sort = &radix->run->open.sort;
    KappaPlanes parts[MAX_KEY_PARTS];
    Block *unsorted = sorted->block;
    const uint32_t *order;
    int count = 0;

    for (int i = 0; i < sort->key_count; i++)
        count += list_parts(unsorted, &sort->keys[i], parts + count);
    if (!(order = radix_sort(radix, parts, count)))
        return;
    sorted->block = take_rows(radix, unsorted, order, radix->rows, NULL, unsorted->header->column_count);
    block_release(radix->run, radix->lane, unsorted);
}

/* Marks the last row of each partition and group of peers in one word. Its scan then numbers both. */
static bool number_rows(const Radix *radix, Sorted *sorted) {
    const KappaSort *sort = &radix->run->open.sort;
    uint64_t *marks = radix->words[MARKS];
    KappaPlace last = {0};

    device->zero(radix->lane->stream, marks, (size_t)radix->rows * sizeof(uint64_t));
    for (int i = 0; i < (sort->wants_keys ? sort->partition_key_count : sort->key_count); i++) {
        uint64_t mark = (uint64_t)1 << PEERS_SHIFT | (uint64_t)(i < sort->partition_key_count) << PARTITION_SHIFT;
        KappaPlanes parts[MAX_KEY_PARTS];

        for (int part = list_parts(sorted->block, &sort->keys[i], parts) - 1; part >= 0; part--)
            radix_step(radix, (KappaSortStep){KAPPA_MARK_ENDS, .base = mark, .from = parts[part], .words = marks},
                       radix->rows);
    }
    radix_scan(radix, marks, radix->rows);
    if (!download(radix, &last, marks + radix->rows - 1, sizeof(last)))
        return false;
    sorted->partition_count = last.partition + 1;
    sorted->peer_count = last.peers + 1;
    return true;
}

/* Only for text and the like, whose spans count bytes. */
static void trim_heaps(const Radix *radix, const Block *block) {
    for (int i = 0; i < block->header->column_count; i++) {
        KappaColumn *column = &KAPPA_COLUMNS(block->header)[i];
        KappaSpan last = {0};

        if (column->is_variable &&
            download(radix, &last, block->memory + column->values + (block->header->rows - 1) * column->width,
                     sizeof(last)))
            column->heap_bytes = last.start + last.size;
    }
}

/* Brings each partition's keys to the host. */
static void fetch_keys(const Radix *radix, Sorted *sorted, const uint32_t *first_rows) {
    const KappaSort *sort = &radix->run->open.sort;
    Block *block =
        take_rows(radix, sorted->block, first_rows, sorted->partition_count, sort->keys, sort->partition_key_count);

    if (!block)
        return;
    trim_heaps(radix, block);
    sorted->keys = allocate((size_t)block->header->bytes);
    memcpy(sorted->keys, block->header, chunk_header_bytes(sort->partition_key_count));
    for (int i = 0; i < sort->partition_key_count; i++) {
        const KappaColumn *column = &KAPPA_COLUMNS(block->header)[i];

        download(radix, KAPPA_PLANE(sorted->keys, column->values), block->memory + column->values,
                 column->heap + column->heap_bytes - column->values);
    }
    block_release(radix->run, radix->lane, block);
}

Block *sorted_first_rows(Run *run, Lane *lane, const Sorted *sorted, int column_count) {
    int64_t count = sorted->partition_count;
    uint32_t *first_rows = allocate((size_t)count * sizeof(uint32_t));
    Block *block = NULL;
    Radix radix;

    for (int64_t i = 0; i < count; i++)
        first_rows[i] = (uint32_t)sorted->starts[i];
    if (radix_start(&radix, run, lane, count) &&
        device->copy(lane->stream, radix.orders[0], first_rows, (size_t)count * sizeof(uint32_t)) &&
        (block = take_rows(&radix, sorted->block, radix.orders[0], count, NULL, column_count)))
        trim_heaps(&radix, block);
    run_wait(run, lane);
    run_free(run, lane, radix.memory);
    free(first_rows);
    return block;
}

static bool list_starts(const Radix *radix, Sorted *sorted) {
    int64_t bytes = (sorted->partition_count + 1) * (int64_t)sizeof(int64_t);
    KappaSortStep step = {KAPPA_LIST_STARTS, .shift = PARTITION_SHIFT, .next_order = radix->orders[0],
                          .words = radix->words[MARKS]};

    step.to = sorted->partition_starts = run_allocate(radix->run, radix->lane, bytes);
    radix_step(radix, step, radix->rows);
    sorted->starts = allocate((size_t)bytes);
    return download(radix, sorted->starts, sorted->partition_starts, bytes);
}

/* Moves the places out of the scratch memory, which is much larger. */
static void list_peers(Radix *radix, Sorted *sorted) {
    int64_t bytes = radix->rows * (int64_t)sizeof(KappaPlace);
    KappaSortStep step = {KAPPA_LIST_STARTS, .shift = PEERS_SHIFT};

    if ((sorted->places = run_allocate(radix->run, radix->lane, bytes)))
        device->copy(radix->lane->stream, sorted->places, radix->words[MARKS], (size_t)bytes);
    run_free(radix->run, radix->lane, radix->memory);
    radix->memory = NULL;
    step.words = (uint64_t *)sorted->places;
    step.to = sorted->peer_starts =
        run_allocate(radix->run, radix->lane, (sorted->peer_count + 1) * (int64_t)sizeof(int64_t));
    radix_step(radix, step, radix->rows);
}

static void sort_by_keys(Run *run, Lane *lane, Sorted *sorted) {
    const KappaSort *sort = &run->open.sort;
    Radix radix;

    if (radix_start(&radix, run, lane, sorted->block->header->rows) && !sort->is_presorted)
        put_in_order(&radix, sorted);
    if (!failure.status.is_set && number_rows(&radix, sorted) && list_starts(&radix, sorted)) {
        if (!sort->wants_keys)
            list_peers(&radix, sorted);
        else if (sort->partition_key_count > 0)
            fetch_keys(&radix, sorted, radix.orders[0]);
    }
    run_free(run, lane, radix.memory);
}

/* Without keys or without rows there is nothing to compare. */
static void take_as_one(Run *run, Lane *lane, Sorted *sorted) {
    int64_t starts[] = {0, sorted->block->header->rows};

    sorted->partition_count = sorted->peer_count = run->open.sort.partition_key_count == 0;
    sorted->starts = duplicate(starts, sizeof(starts));
    if ((sorted->peer_starts = sorted->partition_starts = run_allocate(run, lane, sizeof(starts))))
        device->copy(lane->stream, sorted->partition_starts, sorted->starts, sizeof(starts));
}

Sorted *sort_pieces(Run *run, Lane *lane, const KappaChunk *shape, Pieces *pieces) {
    Sorted *sorted = allocate_zeroed(sizeof(Sorted));

    sorted->block = gather(run, lane, shape, pieces);
    pieces_free(run, lane, pieces);
    if (sorted->block && sorted->block->header->rows > 0 && run->open.sort.key_count > 0)
        sort_by_keys(run, lane, sorted);
    else if (sorted->block)
        take_as_one(run, lane, sorted);
    if (run_wait(run, lane) && !failure.status.is_set)
        return sorted;
    sorted_free(run, lane, sorted);
    return NULL;
}

void sorted_free(Run *run, Lane *lane, Sorted *sorted) {
    if (!sorted)
        return;
    block_release(run, lane, sorted->block);
    if (sorted->peer_starts != sorted->partition_starts)
        run_free(run, lane, sorted->peer_starts);
    run_free(run, lane, sorted->partition_starts);
    run_free(run, lane, sorted->places);
    free(sorted->starts);
    free(sorted->keys);
    free(sorted);
}
