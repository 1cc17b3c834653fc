#include "engine/relations/slices.h"

#include "engine/relations/gather.h"
#include "engine/relations/ranges.h"
#include "engine/runs/code.h"

#define WIDENED_ROWS 16384
#define WIDEN_THREADS 256

/* A request's slices as blocks. One allocation has their headers, then the casts to make, then the casts' results. */
typedef struct Views {
    Run *run;
    Lane *lane;
    const KappaChunk *request;
    int count;
    Block **blocks;
    Block *base; /* has the allocation */
    char *memory;
    char *staged; /* its start, in host memory */
    int64_t header_bytes;
    int64_t cast_count;
    int64_t used_bytes;
} Views;

/* Looks among the last `depth` ranges that the run has used. Needs its lock. */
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

    pthread_mutex_lock(&run->lock);
    range = find_used(run, source->range, source->is_borrowed ? SIZE_MAX : (size_t)views->request->column_count);
    pthread_mutex_unlock(&run->lock);
    if (range || !(range = (source->is_borrowed ? range_map : range_hold)(source->range, views->lane)))
        return range;
    pthread_mutex_lock(&run->lock);
    bytes_add(&run->ranges, &range, sizeof(Range *));
    pthread_mutex_unlock(&run->lock);
    return range;
}

void slices_release(Run *run) {
    for (size_t i = 0; i < run->ranges.size / sizeof(Range *); i++)
        range_release(((Range **)run->ranges.data)[i]);
    bytes_free(&run->ranges);
}

static KappaWidening *casts_in(const Views *views, char *memory) {
    return (KappaWidening *)(memory + views->count * views->header_bytes);
}

static bool allocate_views(Views *views) {
    const KappaChunk *request = views->request;
    int64_t casts = 0;
    int64_t widened_bytes = 0;

    for (int i = 0; i < views->count; i++) {
        const KappaSlice *slice = slice_at(request, i);

        for (int column = 0; column < request->column_count; column++) {
            if (KAPPA_SOURCES(slice)[column].origin.from != KAPPA_SOURCES(slice)[column].origin.to) {
                casts += (slice->rows + WIDENED_ROWS - 1) / WIDENED_ROWS;
                widened_bytes += kappa_align(slice->rows * KAPPA_COLUMNS(request)[column].width);
            }
        }
    }
    views->header_bytes = kappa_align((int64_t)chunk_header_bytes(request->column_count));
    views->used_bytes = kappa_align(views->count * views->header_bytes + casts * (int64_t)sizeof(KappaWidening));
    views->staged = allocate_zeroed((size_t)views->used_bytes);
    views->memory = memory_allocate(views->run, views->lane, views->used_bytes + widened_bytes);
    views->base = block_wrap(views->run, allocate_zeroed(sizeof(KappaChunk)), views->memory, views->memory, NULL);
    return views->memory != NULL;
}

/* Returns where the cast values will be. */
static char *widen(Views *views, const char *from, int from_width, int to_width, int64_t rows, KappaOrigin origin) {
    char *to = views->memory + views->used_bytes;

    for (int64_t row = 0; row < rows; row += WIDENED_ROWS)
        casts_in(views, views->staged)[views->cast_count++] = (KappaWidening){
            to + row * to_width, from + row * from_width, (int32_t)MIN(WIDENED_ROWS, rows - row), origin};
    views->used_bytes += kappa_align(rows * to_width);
    return to;
}

/* The header keeps the size that a copy would have. A column of variable length has the whole range's heap. */
static Block *create_view(Views *views, int index, const Range **ranges) {
    const KappaSlice *slice = slice_at(views->request, index);
    size_t header_bytes = chunk_header_bytes(views->request->column_count);
    KappaChunk *header = duplicate(views->request, header_bytes);
    char *memory = views->memory + index * views->header_bytes;

    for (int i = 0; i < header->column_count; i++) {
        const KappaColumn *from = &KAPPA_COLUMNS(ranges[i]->header)[KAPPA_SOURCES(slice)[i].origin.column];

        KAPPA_COLUMNS(header)[i].has_nulls = from->has_nulls;
        KAPPA_COLUMNS(header)[i].heap_bytes = from->heap_bytes;
    }
    chunk_lay_out(header, slice->rows);
    for (int i = 0; i < header->column_count; i++) {
        const Range *range = ranges[i];
        KappaOrigin origin = KAPPA_SOURCES(slice)[i].origin;
        const KappaColumn *from = &KAPPA_COLUMNS(range->header)[origin.column];
        KappaColumn *to = &KAPPA_COLUMNS(header)[i];
        const char *values = range->memory + from->values + slice->first * from->width;

        if (origin.from != origin.to)
            values = widen(views, values, from->width, to->width, slice->rows, origin);
        to->values = values - memory;
        to->nulls = from->nulls ? range->memory + from->nulls + slice->first - memory : 0;
        to->heap = range->memory + from->heap - memory;
    }
    memcpy(views->staged + index * views->header_bytes, header, header_bytes);
    return block_wrap(views->run, header, memory, NULL, views->base);
}

static bool launch_widening(const Views *views) {
    static void *kernel;
    KappaWidening *casts = casts_in(views, views->memory);
    Grid grid = {views->cast_count, 1, device->architecture() ? WIDEN_THREADS : 1};

    return code_load_builtin(views->run, views->lane, KAPPA_WIDEN_SOURCE, &kernel) &&
           lane_launch(views->lane, LOAD(kernel), grid, &casts, sizeof(casts));
}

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
    if (!ok) {
        free(views->staged);
        return false;
    }
    return lane_upload(views->lane, views->memory, views->staged,
                       (size_t)((char *)(casts_in(views, views->staged) + views->cast_count) - views->staged)) &&
           (views->cast_count == 0 || launch_widening(views));
}

/* Reads where each view's rows lie in one heap. Values follow each other, so the last one's size is not needed. */
static void find_heap_parts(const Views *views, int column, KappaHeapPart *heaps, int stride) {
    KappaHeapPart *found = views->lane->pinned;

    _Static_assert(KAPPA_MAX_SLICES * sizeof(KappaHeapPart) <= LANE_PINNED_BYTES, "the lane has room");
    for (int i = 0; i < views->count; i++) {
        const KappaSlice *slice = slice_at(views->request, i);
        const KappaColumn *layout = &KAPPA_COLUMNS(views->blocks[i]->header)[column];
        const char *first = views->blocks[i]->memory + layout->values;
        const char *end = first + slice->rows * layout->width;

        found[i] = (KappaHeapPart){.end = layout->heap_bytes};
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
                 [KAPPA_SEGMENT_HEAPS] = {.width = heap_count * (int32_t)sizeof(KappaHeapPart)}}};
    KappaChunk *segments;
    KappaHeapPart *heaps;
    int64_t *sizes;

    chunk_lay_out(&header.chunk, count);
    segments = memcpy(allocate_zeroed((size_t)header.chunk.bytes), &header, sizeof(header));
    sizes = (int64_t *)KAPPA_PLANE(segments, header.columns[KAPPA_SEGMENT_ROWS].values);
    heaps = (KappaHeapPart *)KAPPA_PLANE(segments, header.columns[KAPPA_SEGMENT_HEAPS].values);
    for (const Piece *piece = pieces->first; piece; piece = piece->next) {
        *sizes++ = piece->rows;
        for (const KappaHeapPart *from = piece->heaps; from < piece->heaps + heap_count; from++, heaps++) {
            int64_t shift = (piece == pieces->first ? 0 : heaps[-heap_count].end) - from->start;

            *heaps = (KappaHeapPart){from->start + shift, from->last_row_start + shift, from->end + shift};
        }
    }
    return segments;
}

static Block *join_views(const Views *views, KappaChunk **segments) {
    int heap_count = variable_columns(views->request);
    KappaHeapPart *heaps = allocate_zeroed((size_t)views->count * (size_t)heap_count * sizeof(KappaHeapPart));
    Pieces pieces = {0};
    Block *block = NULL;

    for (int i = 0, heap_index = 0; i < views->request->column_count; i++)
        if (KAPPA_COLUMNS(views->request)[i].is_variable)
            find_heap_parts(views, i, heaps + heap_index++, heap_count);
    for (int i = 0; i < views->count; i++)
        pieces_add(&pieces, piece_create(views->blocks[i], 0, views->blocks[i]->header->rows,
                                         heaps + (size_t)i * (size_t)heap_count));
    if (!failure.status.is_set && gather_prepare(views->run, views->lane))
        block = gather(views->run, views->lane, views->request, &pieces);
    *segments = list_segments(&pieces, views->count, heap_count);
    pieces_free(views->run, views->lane, &pieces);
    free(heaps);
    return block;
}

bool slices_load(Run *run, Lane *lane, const KappaChunk *request, bool is_in_place, Relation *relation) {
    Views views = {.run = run, .lane = lane, .request = request, .count = (int)request->rows};
    KappaChunk *segments = NULL;
    Block *joined = NULL;
    bool ok;

    relation->blocks = views.blocks = allocate_zeroed((size_t)views.count * sizeof(Block *));
    relation->count = views.count;
    ok = create_views(&views);
    block_release(run, lane, views.base);
    if (!ok || is_in_place)
        return ok;
    joined = join_views(&views, &segments);
    for (int i = 0; i < views.count; i++)
        block_release(run, lane, views.blocks[i]);
    relation->blocks[0] = joined;
    relation->count = 1;
    relation->segments = segments;
    return joined != NULL;
}
