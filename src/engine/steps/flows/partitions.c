/* Running sorted input: ranges of its partitions go to whichever lane is free. */
#include "engine/steps/window/window.h"

#define TEAMS_PER_LAUNCH 65536

/* A giant has more than this share of the rows, and is this many times the mean. */
#define GIANT_SHARE 16
#define GIANT_TIMES_MEAN 16

typedef struct Range {
    int64_t first;
    int64_t count;
} Range;

/* Lane i starts with range i, and each then takes the next that is left. */
typedef struct Spread {
    const Sorted *sorted;
    PartitionWork work;
    Bytes ranges;
    int64_t next;
} Spread;

static void take_ranges(Run *run, Lane *lane, void *context) {
    Spread *spread = context;
    const Range *ranges = (const Range *)spread->ranges.data;

    for (int64_t i = lane->index;
         i < (int64_t)(spread->ranges.size / sizeof(Range)) && !failure.status.is_set && !LOAD(run->is_over);
         i = ADD(spread->next, 1) - 1)
        spread->work(run, lane, spread->sorted, ranges[i].first, ranges[i].count);
}

static void add_ranges(Bytes *ranges, int64_t first, int64_t end, int64_t most) {
    for (; first < end; first += MIN(most, end - first))
        bytes_add(ranges, &(Range){first, MIN(most, end - first)}, sizeof(Range));
}

static void free_spread(Run *run, Lane *lane, void *context) {
    (void)run;
    (void)lane;
    bytes_free(&((Spread *)context)->ranges);
    free(context);
}

static void spread_ranges(Run *run, const Sorted *sorted, Bytes ranges, PartitionWork work) {
    int lanes = (int)MIN((size_t)run->open.streams, ranges.size / sizeof(Range));
    Spread *spread = duplicate(&(Spread){sorted, work, ranges, lanes}, sizeof(Spread));

    table_after_tasks(run, free_spread, spread);
    for (int i = 0; i < lanes; i++)
        table_submit(run, i, take_ranges, spread);
}

void partitions_spread(Run *run, const Sorted *sorted, int64_t most, PartitionWork work) {
    int64_t rows = sorted->block->header->rows;
    int64_t giant_rows = MAX(rows / GIANT_SHARE, rows / MAX(sorted->partition_count, 1) * GIANT_TIMES_MEAN);
    Bytes giants = {0};
    Bytes others = {0};
    int64_t first = 0;

    for (int64_t i = 0; i < sorted->partition_count; i++) {
        if (sorted->starts[i + 1] - sorted->starts[i] > giant_rows) {
            add_ranges(&giants, i, i + 1, 1);
            add_ranges(&others, first, i, most);
            first = i + 1;
        }
    }
    add_ranges(&others, first, sorted->partition_count, most);
    if (others.size > 0)
        bytes_add(&giants, others.data, others.size);
    bytes_free(&others);
    spread_ranges(run, sorted, giants, work);
}

static int64_t heap_start(Run *run, Lane *lane, const Block *block, const KappaColumn *column, int64_t row) {
    if (row == 0 || row == block->header->rows)
        return row == 0 ? 0 : column->heap_bytes;
    return device->copy(lane->stream, lane->pinned, block->memory + column->values + row * column->width,
                        sizeof(KappaSpan)) &&
                   run_wait(run, lane)
               ? ((KappaSpan *)lane->pinned)->start
               : 0;
}

Block *sorted_slice(Run *run, Lane *lane, const Sorted *sorted, int64_t start, int64_t rows) {
    Block *block = sorted->block;
    KappaChunk *shape = duplicate(block->header, chunk_header_bytes(run->open.sort.column_count));
    KappaHeapRange *heaps = allocate_zeroed((size_t)variable_columns(block->header) * sizeof(KappaHeapRange));
    Pieces pieces = {0};
    Block *slice;

    shape->column_count = run->open.sort.column_count;
    for (int i = 0, heap_index = 0; i < shape->column_count; i++) {
        const KappaColumn *column = &KAPPA_COLUMNS(shape)[i];

        if (column->is_variable)
            heaps[heap_index++] = (KappaHeapRange){.start = heap_start(run, lane, block, column, start),
                                                   .end = heap_start(run, lane, block, column, start + rows)};
    }
    pieces_add(&pieces, piece_create(block, start, rows, heaps));
    slice = failure.status.is_set ? NULL : gather(run, lane, shape, &pieces);
    pieces_free(run, lane, &pieces);
    free(heaps);
    free(shape);
    return slice;
}

/* Writes a partition's keys as keys_encode does, if there is somewhere to, and returns their size. */
static int64_t encode_keys(const KappaChunk *keys, int64_t partition, char *to) {
    int64_t used = 0;

    for (int i = 0; keys && i < keys->column_count; i++) {
        const KappaColumn *column = &KAPPA_COLUMNS(keys)[i];
        const char *data = KAPPA_PLANE(keys, column->values + partition * column->width);
        int32_t size = column->width;

        if (column->nulls && *KAPPA_PLANE(keys, column->nulls + partition)) {
            size = -1;
        } else if (column->is_variable) {
            size = (int32_t)((const KappaSpan *)data)->size;
            data = KAPPA_PLANE(keys, column->heap + ((const KappaSpan *)data)->start);
        }
        if (to) {
            memcpy(to + used, &size, sizeof(size));
            memcpy(to + used + sizeof(size), data, (size_t)MAX(size, 0));
        }
        used += (int64_t)sizeof(size) + MAX(size, 0);
    }
    return used;
}

static KappaChunk *keys_of(const Sorted *sorted, int64_t first, int64_t count) {
    int64_t bytes = 0;
    KappaChunk *keys;

    for (int64_t i = 0; i < count; i++)
        bytes += encode_keys(sorted->keys, first + i, NULL);
    keys = key_chunk_create(count, bytes);
    for (int64_t i = 0, start = 0; i < count; i++, start += bytes) {
        bytes = encode_keys(sorted->keys, first + i, KAPPA_PLANE(keys, KAPPA_COLUMNS(keys)->heap + start));
        ((KappaSpan *)chunk_values(keys, 0))[i] = (KappaSpan){start, bytes};
    }
    return keys;
}

static void send_team_output(Run *run, KappaChunk *output, const KappaFrame *frame, void *sorted) {
    KappaChunk *keys;

    if (output->rows == 0)
        return;
    keys = keys_of(sorted, frame->first, frame->count);
    run_send_output(run, 0, output, keys);
    free(keys);
}

static void run_teams(Run *run, Lane *lane, const Sorted *sorted, int64_t first, int64_t count) {
    KappaFrame frame = table_frame(run, sorted->block, first, count);

    frame.partition_starts = sorted->partition_starts;
    ADD(run->counters.chunks, 1);
    launch_program(run, lane, frame, send_team_output, (void *)sorted);
}

static int64_t partition_of(const Sorted *sorted, int64_t low, int64_t high, int64_t row) {
    while (low < high) {
        int64_t middle = (low + high + 1) / 2;

        if (sorted->starts[middle] <= row)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* A row body's output names input rows; the backend wants to know their partitions. */
static void send_row_output(Run *run, KappaChunk *output, const KappaFrame *frame, void *context) {
    const Sorted *sorted = context;
    int64_t first = partition_of(sorted, 0, sorted->partition_count - 1, frame->first);
    int64_t last = partition_of(sorted, first, sorted->partition_count - 1, frame->first + frame->count - 1);
    int64_t *origins = output_origins(output);
    KappaChunk *keys;

    if (output->rows == 0)
        return;
    for (int64_t i = 0; i < output->rows; i++)
        origins[i] = (uint64_t)origins[i] < (uint64_t)frame->count
                         ? partition_of(sorted, first, last, frame->first + origins[i]) - first
                         : -1;
    keys = keys_of(sorted, first, last - first + 1);
    run_send_output(run, 0, output, keys);
    free(keys);
}

/* Its ranges are of rows. */
static void run_rows(Run *run, Lane *lane, const Sorted *sorted, int64_t first, int64_t count) {
    ADD(run->counters.chunks, 1);
    launch_program(run, lane, table_frame(run, sorted->block, first, count), send_row_output, (void *)sorted);
}

static int64_t rows_per_call(const Run *run, const KappaChunk *header) {
    int64_t row_bytes = header->bytes / MAX(header->rows, 1) + 1;

    return run->open.shape.per_chunk ? MIN(run->open.chunk_rows, MAX_CHUNK_BYTES / row_bytes + 1) : INT64_MAX;
}

/* A flow that has all its rows on the device makes its passes over those. */
static void run_flow(Run *run, Lane *lane, const Sorted *sorted, int64_t partition, int64_t count) {
    int64_t start = sorted->starts[partition];
    int64_t rows = sorted->starts[partition + 1] - start;
    KappaChunk *keys = keys_of(sorted, partition, count);
    Flow flow = {0};

    while (!flow.is_done && !failure.status.is_set && !LOAD(run->is_over)) {
        int64_t taken = MIN(rows - flow.offset, rows_per_call(run, sorted->block->header));
        Block *block = sorted_slice(run, lane, sorted, start + flow.offset, taken);

        if (block)
            table_call_body(run, lane, &flow, block, keys, flow.offset + taken == rows);
        block_release(run, lane, block);
    }
    host_end_flow(run, lane, &flow.state);
    free(keys);
}

static void free_sorted(Run *run, Lane *lane, void *sorted) {
    sorted_free(run, lane, sorted);
}

void partitions_run(Run *run, Lane *lane, Sorted *sorted) {
    Bytes ranges = {0};

    table_after_tasks(run, free_sorted, sorted);
    if (run->window) {
        window_run(run, lane, sorted);
    } else if (run->open.shape.body == KAPPA_ROW) {
        add_ranges(&ranges, 0, sorted->block->header->rows, run->open.chunk_rows);
        spread_ranges(run, sorted, ranges, run_rows);
    } else if (run->open.shape.body == KAPPA_TEAM) {
        partitions_spread(run, sorted, TEAMS_PER_LAUNCH, run_teams);
    } else {
        partitions_spread(run, sorted, 1, run_flow);
    }
}
