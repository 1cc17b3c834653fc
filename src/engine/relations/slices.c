/* Cached rows become blocks: a header that points into a range, or one ordinary copy of many such. */
#include "engine/relations/ranges.h"
#include "engine/steps/groups/reduce.h"
#include "engine/steps/flows/flows.h"

#define WIDENED_ROWS 16384
#define WIDEN_THREADS 256

/* A request's slices as blocks. One allocation has their headers, then the casts to make, then the casts' results. */
typedef struct Views {
    Run *run;
    Lane *lane;
    const KappaChunk *request;
    int count;
    Block **blocks;
    char *memory;
    char *staged; /* its start, in host memory */
    int64_t header_bytes;
    int64_t step_count;
    int64_t used_bytes;
} Views;

/* Looks among the last `depth` ranges that the run has used. Needs its memory lock. */
static Range *find_used(const Run *run, uint64_t id, size_t depth) {
    Range **used = (Range **)run->ranges.data;

    for (size_t left = run->ranges.size / sizeof(Range *); left > 0 && depth > 0; left--, depth--)
        if (used[left - 1]->id == id)
            return used[left - 1];
    return NULL;
}

/* Keeps the range mapped until the run ends. A borrowed one is known to nothing but the run. */
static const Range *use_range(const Views *views, const KappaSource *source) {
    Run *run = views->run;
    Range *range;

    pthread_mutex_lock(&run->memory_lock);
    range = find_used(run, source->range, source->is_borrowed ? SIZE_MAX : (size_t)views->request->column_count);
    pthread_mutex_unlock(&run->memory_lock);
    if (range || !(range = (source->is_borrowed ? range_map : range_hold)(source->range, views->lane)))
        return range;
    pthread_mutex_lock(&run->memory_lock);
    bytes_add(&run->ranges, &range, sizeof(Range *));
    pthread_mutex_unlock(&run->memory_lock);
    return range;
}

void slices_release(Run *run) {
    for (size_t i = 0; i < run->ranges.size / sizeof(Range *); i++)
        range_release(((Range **)run->ranges.data)[i]);
    bytes_free(&run->ranges);
}

static KappaWidening *steps_in(const Views *views, char *memory) {
    return (KappaWidening *)(memory + views->count * views->header_bytes);
}

static bool allocate_views(Views *views) {
    const KappaChunk *request = views->request;
    int64_t steps = 0;
    int64_t widened_bytes = 0;

    for (int i = 0; i < views->count; i++) {
        const KappaSlice *slice = slice_at(request, i);

        for (int column = 0; column < request->column_count; column++) {
            if (KAPPA_SOURCES(slice)[column].origin.from != KAPPA_SOURCES(slice)[column].origin.to) {
                steps += (slice->rows + WIDENED_ROWS - 1) / WIDENED_ROWS;
                widened_bytes += kappa_align(slice->rows * KAPPA_COLUMNS(request)[column].width);
            }
        }
    }
    views->header_bytes = kappa_align((int64_t)chunk_header_bytes(request->column_count));
    views->used_bytes = kappa_align(views->count * views->header_bytes + steps * (int64_t)sizeof(KappaWidening));
    views->staged = allocate_zeroed((size_t)views->used_bytes);
    views->memory = run_allocate(views->run, views->lane, views->used_bytes + widened_bytes);
    return views->memory != NULL;
}

/* Returns where the cast values will be. */
static char *widen(Views *views, const char *from, int from_width, int to_width, int64_t rows, KappaOrigin origin) {
    char *to = views->memory + views->used_bytes;

    for (int64_t row = 0; row < rows; row += WIDENED_ROWS)
        steps_in(views, views->staged)[views->step_count++] = (KappaWidening){
            to + row * to_width, from + row * from_width, (int32_t)MIN(WIDENED_ROWS, rows - row), origin};
    views->used_bytes += kappa_align(rows * to_width);
    return to;
}

/* The header keeps the size that a copy would have. A column of variable length has the whole range's heap. */
static Block *create_view(Views *views, int index, const Range **ranges) {
    const KappaSlice *slice = slice_at(views->request, index);
    size_t header_bytes = chunk_header_bytes(views->request->column_count);
    Block block = {.header = duplicate(views->request, header_bytes),
                   .memory = views->memory + index * views->header_bytes,
                   .references = 1};

    for (int i = 0; i < block.header->column_count; i++) {
        const KappaColumn *from = &KAPPA_COLUMNS(ranges[i]->header)[KAPPA_SOURCES(slice)[i].origin.column];

        KAPPA_COLUMNS(block.header)[i].has_nulls = from->has_nulls;
        KAPPA_COLUMNS(block.header)[i].heap_bytes = from->heap_bytes;
    }
    chunk_lay_out(block.header, slice->rows);
    for (int i = 0; i < block.header->column_count; i++) {
        const Range *range = ranges[i];
        KappaOrigin origin = KAPPA_SOURCES(slice)[i].origin;
        const KappaColumn *from = &KAPPA_COLUMNS(range->header)[origin.column];
        KappaColumn *to = &KAPPA_COLUMNS(block.header)[i];
        const char *values = range->memory + from->values + slice->first * from->width;

        if (origin.from != origin.to)
            values = widen(views, values, from->width, to->width, slice->rows, origin);
        to->values = values - block.memory;
        to->nulls = from->nulls ? range->memory + from->nulls + slice->first - block.memory : 0;
        to->heap = range->memory + from->heap - block.memory;
    }
    memcpy(views->staged + index * views->header_bytes, block.header, header_bytes);
    ADD(views->run->block_bytes, block.header->bytes);
    return duplicate(&block, sizeof(block));
}

static bool launch_widening(const Views *views) {
    static void *kernel;
    KappaWidening *steps = steps_in(views, views->memory);
    Grid grid = {views->step_count, 1, device->architecture() ? WIDEN_THREADS : 1};

    return builtin_kernel(KAPPA_WIDEN_SOURCE, views->run->open.compile_cache_bytes, &kernel) &&
           lane_launch(views->lane, LOAD(kernel), grid, &steps, sizeof(steps));
}

/* The allocation goes with the first block, so none may be released while another is in use. */
static bool create_views(Views *views) {
    const Range **ranges = allocate((size_t)views->request->column_count * sizeof(Range *));
    bool ok = allocate_views(views);

    for (int i = 0; ok && i < views->count; i++) {
        for (int column = 0; ok && column < views->request->column_count; column++)
            ok = (ranges[column] = use_range(views, &KAPPA_SOURCES(slice_at(views->request, i))[column])) != NULL;
        if (ok)
            views->blocks[i] = create_view(views, i, ranges);
    }
    free(ranges);
    if (!ok)
        return false;
    if (device->copy(views->lane->stream, views->memory, views->staged,
                     (size_t)((char *)(steps_in(views, views->staged) + views->step_count) - views->staged)) &&
        views->step_count > 0)
        launch_widening(views);
    return run_wait(views->run, views->lane) && !failure.status.is_set;
}

/* Reads where each view's rows lie in one heap. Values follow each other, so the last one's size is not needed. */
static void find_heap_ranges(const Views *views, int column, KappaHeapRange *heaps, int stride) {
    KappaHeapRange *found = views->lane->pinned;

    _Static_assert(KAPPA_MAX_SLICES * sizeof(KappaHeapRange) <= LANE_PINNED_BYTES, "the lane has room");
    for (int i = 0; i < views->count; i++) {
        const KappaSlice *slice = slice_at(views->request, i);
        const KappaColumn *layout = &KAPPA_COLUMNS(views->blocks[i]->header)[column];
        const char *first = views->blocks[i]->memory + layout->values;
        const char *end = first + slice->rows * layout->width;

        found[i] = (KappaHeapRange){.end = layout->heap_bytes};
        if (slice->first > 0)
            device->copy(views->lane->stream, &found[i].start, first, sizeof(int64_t));
        device->copy(views->lane->stream, &found[i].last_row_start, end - layout->width, sizeof(int64_t));
        if (!slice->is_last)
            device->copy(views->lane->stream, &found[i].end, end, sizeof(int64_t));
    }
    run_wait(views->run, views->lane);
    for (int i = 0; i < views->count; i++)
        heaps[(size_t)i * (size_t)stride] = found[i];
}

/* One segment without a key for each piece, as they will lie in their copy. */
static KappaChunk *list_segments(const Pieces *pieces, int count, int heap_count) {
    struct {
        KappaChunk chunk;
        KappaColumn columns[KAPPA_SEGMENT_COLUMNS];
    } header = {{.column_count = KAPPA_SEGMENT_COLUMNS},
                {[KAPPA_SEGMENT_KEY] = {.width = sizeof(KappaSpan), .is_variable = true},
                 [KAPPA_SEGMENT_ROWS] = {.width = sizeof(int64_t)},
                 [KAPPA_SEGMENT_HEAPS] = {.width = heap_count * (int32_t)sizeof(KappaHeapRange)}}};
    KappaChunk *segments;
    KappaHeapRange *heaps;
    int64_t *sizes;

    chunk_lay_out(&header.chunk, count);
    segments = memcpy(allocate_zeroed((size_t)header.chunk.bytes), &header, sizeof(header));
    sizes = (int64_t *)KAPPA_PLANE(segments, header.columns[KAPPA_SEGMENT_ROWS].values);
    heaps = (KappaHeapRange *)KAPPA_PLANE(segments, header.columns[KAPPA_SEGMENT_HEAPS].values);
    for (const Piece *piece = pieces->first; piece; piece = piece->next) {
        *sizes++ = piece->rows;
        for (const KappaHeapRange *from = piece->heaps; from < piece->heaps + heap_count; from++, heaps++) {
            int64_t shift = (piece == pieces->first ? 0 : heaps[-heap_count].end) - from->start;

            *heaps = (KappaHeapRange){from->start + shift, from->last_row_start + shift, from->end + shift};
        }
    }
    return segments;
}

static Block *join_views(const Views *views, KappaChunk **segments) {
    int heap_count = variable_columns(views->request);
    KappaHeapRange *heaps = allocate_zeroed((size_t)views->count * (size_t)heap_count * sizeof(KappaHeapRange));
    Pieces pieces = {0};
    Block *block = NULL;

    for (int i = 0, heap_index = 0; i < views->request->column_count; i++)
        if (KAPPA_COLUMNS(views->request)[i].is_variable)
            find_heap_ranges(views, i, heaps + heap_index++, heap_count);
    for (int i = 0; i < views->count; i++)
        pieces_add(&pieces, piece_create(views->blocks[i], 0, views->blocks[i]->header->rows,
                                         heaps + (size_t)i * (size_t)heap_count));
    if (!failure.status.is_set && gather_prepare(views->run->open.compile_cache_bytes))
        block = gather(views->run, views->lane, views->request, &pieces);
    *segments = list_segments(&pieces, views->count, heap_count);
    pieces_free(views->run, views->lane, &pieces);
    free(heaps);
    return block;
}

void slices_run(Run *run, Lane *lane, const KappaMessage *message, KappaChunk *request, Ticket ticket) {
    Views views = {.run = run, .lane = lane, .request = request, .count = (int)request->rows};
    bool is_in_place = message->flags & KAPPA_IN_PLACE;
    KappaChunk *segments = NULL;
    Block *block = NULL;

    views.blocks = allocate_zeroed((size_t)views.count * sizeof(Block *));
    if (message->flags & KAPPA_ALONE)
        device_spins_until = now_ns() + KAPPA_CACHED_SPIN_NS;
    ADD(run->counters.bytes_in, message->bytes);
    if (!LOAD(run->is_over) && create_views(&views))
        block = is_in_place ? views.blocks[0] : join_views(&views, &segments);
    run_note_failure(run, lane);
    for (int i = 0; i < views.count && !(block && is_in_place); i++)
        block_release(run, lane, views.blocks[i]);
    if (!block)
        run_answer(run, ticket, 0);
    else if (run->reduction)
        reduce_blocks(run, lane, is_in_place ? views.blocks : &block, is_in_place ? views.count : 1, ticket);
    else if (run->table)
        table_chunk(run, lane, message->input, block, segments, ticket);
    else
        map_chunk(run, lane, block, ticket, message->flags & KAPPA_ALONE);
    free(segments);
    free(views.blocks);
    free(views.staged);
    free(request);
}
