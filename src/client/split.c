#include "postgres.h"

#include <math.h>

#include "common/hashfn.h"

#include "client/split.h"

/* Consecutive rows. */
typedef struct Stretch {
    int32 start;
    int32 end;
} Stretch;

/* Some rows of a chunk, and the header that they have as a chunk of their own. */
typedef struct Selection {
    const KappaChunk *chunk;
    KappaChunk *header;
    Stretch *stretches;
    int64 stretch_count;
} Selection;

/* A unit is a segment, or a row where there are none. */
struct Split {
    int64 unit_count;
    const int64 *sizes; /* of the units; NULL for rows */
    uint16 *buckets;    /* of the units */
    int8 engines[PLACEMENT_BUCKETS];
    Selection rows;
    Selection segments;
    KappaChunk *share_segments;
};

void placement_reset(Placement *placement) {
    memset(placement->rows, 0, sizeof(placement->rows));
    memset(placement->engines, UNPLACED, sizeof(placement->engines));
}

static uint32 hash_span(const KappaChunk *chunk, int column, int64 row) {
    const KappaSpan *span = chunk_span(chunk, column, row);

    return hash_bytes((unsigned char *)KAPPA_PLANE(chunk, KAPPA_COLUMNS(chunk)[column].heap + span->start),
                      (int)span->size);
}

static Selection selection_of(const KappaChunk *chunk, int64 most_stretches) {
    return (Selection){.chunk = chunk,
                       .header = palloc(chunk_header_bytes(chunk->column_count)),
                       .stretches = palloc(most_stretches * sizeof(Stretch))};
}

static Split *split_create(const KappaChunk *chunk, int64 unit_count) {
    Split *split = palloc0(sizeof(Split));

    split->unit_count = unit_count;
    split->buckets = palloc(unit_count * sizeof(uint16));
    split->rows = selection_of(chunk, unit_count);
    return split;
}

Split *split_by_segment(const KappaChunk *chunk, const KappaChunk *segments) {
    Split *split = split_create(chunk, segments->rows);

    split->sizes = chunk_values(segments, KAPPA_SEGMENT_ROWS);
    split->segments = selection_of(segments, segments->rows);
    split->share_segments = palloc_extended(segments->bytes, MCXT_ALLOC_HUGE);
    for (int64 i = 0; i < segments->rows; i++)
        split->buckets[i] = hash_span(segments, KAPPA_SEGMENT_KEY, i) % PLACEMENT_BUCKETS;
    return split;
}

/* Keys that the sort finds equal hash alike. */
static uint32 hash_key(const KappaChunk *chunk, const KappaSortKey *key, int64 row) {
    const KappaColumn *column = &KAPPA_COLUMNS(chunk)[key->column];
    const void *entry = KAPPA_PLANE(chunk, column->values + row * column->width);

    if (column->nulls && *KAPPA_PLANE(chunk, column->nulls + row))
        return 0;
    if (column->is_variable)
        return hash_span(chunk, key->column, row);
    if (key->form == KAPPA_KEY_FLOAT) {
        double number = column->width == sizeof(float) ? *(const float *)entry : *(const double *)entry;

        if (number == 0 || isnan(number))
            return number == 0 ? 1 : 2;
    }
    return column->width == sizeof(uint32) ? murmurhash32(*(const uint32 *)entry + 1)
                                           : hash_bytes(entry, column->width);
}

Split *split_by_row(const KappaChunk *chunk, const KappaSort *sort) {
    Split *split = split_create(chunk, chunk->rows);

    for (int64 row = 0; row < chunk->rows; row++) {
        uint32 hash = 0;

        for (int i = 0; i < sort->partition_key_count; i++)
            hash = hash_combine(hash, hash_key(chunk, &sort->keys[i], row));
        split->buckets[row] = hash % PLACEMENT_BUCKETS;
    }
    return split;
}

static int64 unit_rows(const Split *split, int64 unit) {
    return split->sizes ? split->sizes[unit] : 1;
}

static int8 least_loaded(const Placement *placement, int engine_count) {
    int best = 0;

    for (int engine = 1; engine < engine_count; engine++)
        if (placement->rows[engine] < placement->rows[best])
            best = engine;
    return (int8)best;
}

void split_place(Split *split, Placement *placement, int engine_count) {
    int64 rows[PLACEMENT_BUCKETS] = {0};

    for (int64 i = 0; i < split->unit_count; i++)
        rows[split->buckets[i]] += unit_rows(split, i);
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    for (int bucket = 0; bucket < PLACEMENT_BUCKETS; bucket++)
        if (placement->engines[bucket] != UNPLACED)
            placement->rows[placement->engines[bucket]] += rows[bucket];
    for (int bucket = 0; bucket < PLACEMENT_BUCKETS; bucket++) {
        if (placement->engines[bucket] == UNPLACED && rows[bucket] > 0) {
            placement->engines[bucket] = least_loaded(placement, engine_count);
            placement->rows[placement->engines[bucket]] += rows[bucket];
        }
    }
    memcpy(split->engines, placement->engines, sizeof(split->engines));
    LWLockRelease(pool->lock);
    /* A nested run shares its outer run's placement, and may have fewer engines. */
    for (int bucket = 0; bucket < PLACEMENT_BUCKETS; bucket++)
        split->engines[bucket] = (int8)(split->engines[bucket] % engine_count);
}

static void select_rows(Selection *selection, int64 start, int64 end) {
    if (selection->stretch_count > 0 && selection->stretches[selection->stretch_count - 1].end == start)
        selection->stretches[selection->stretch_count - 1].end = (int32)end;
    else
        selection->stretches[selection->stretch_count++] = (Stretch){(int32)start, (int32)end};
}

static void lay_out(Selection *selection) {
    const KappaChunk *chunk = selection->chunk;
    const Stretch *end = selection->stretches + selection->stretch_count;
    int64 rows = 0;

    memcpy(selection->header, chunk, chunk_header_bytes(chunk->column_count));
    for (const Stretch *stretch = selection->stretches; stretch < end; stretch++)
        rows += stretch->end - stretch->start;
    for (int i = 0; i < chunk->column_count; i++) {
        KappaColumn *column = &KAPPA_COLUMNS(selection->header)[i];

        column->heap_bytes = 0;
        for (const Stretch *stretch = selection->stretches; column->is_variable && stretch < end; stretch++)
            column->heap_bytes += chunk_heap_start(chunk, i, stretch->end) - chunk_heap_start(chunk, i, stretch->start);
    }
    chunk_lay_out(selection->header, rows);
}

const KappaChunk *split_select(Split *split, int engine) {
    split->rows.stretch_count = split->segments.stretch_count = 0;
    for (int64 i = 0, start = 0; i < split->unit_count; start += unit_rows(split, i++)) {
        if (split->engines[split->buckets[i]] != engine)
            continue;
        select_rows(&split->rows, start, start + unit_rows(split, i));
        if (split->sizes)
            select_rows(&split->segments, i, i + 1);
    }
    lay_out(&split->rows);
    if (split->sizes)
        lay_out(&split->segments);
    return split->rows.header;
}

static void write_plane(const Selection *selection, char *to, const char *from, int64 width) {
    for (const Stretch *stretch = selection->stretches; stretch < selection->stretches + selection->stretch_count;
         stretch++) {
        int64 bytes = (stretch->end - stretch->start) * width;

        memcpy(to, from + stretch->start * width, bytes);
        to += bytes;
    }
}

/* Also points the column's entries, which are in place, at their new contents. */
static void write_heap(const Selection *selection, KappaChunk *to, int column) {
    const KappaChunk *from = selection->chunk;
    int64 used = 0;
    int64 row = 0;

    for (const Stretch *stretch = selection->stretches; stretch < selection->stretches + selection->stretch_count;
         stretch++) {
        int64 start = chunk_heap_start(from, column, stretch->start);
        int64 bytes = chunk_heap_start(from, column, stretch->end) - start;

        memcpy(KAPPA_PLANE(to, KAPPA_COLUMNS(to)[column].heap + used),
               KAPPA_PLANE(from, KAPPA_COLUMNS(from)[column].heap + start), bytes);
        for (int32 i = stretch->start; i < stretch->end; i++)
            chunk_span(to, column, row++)->start += used - start;
        used += bytes;
    }
}

static void write_selection(const Selection *selection, KappaChunk *to) {
    const KappaChunk *from = selection->chunk;

    chunk_write_header(to, selection->header);
    for (int i = 0; i < from->column_count; i++) {
        const KappaColumn *column = &KAPPA_COLUMNS(from)[i];

        write_plane(selection, chunk_values(to, i), chunk_values(from, i), column->width);
        if (column->nulls)
            write_plane(selection, KAPPA_PLANE(to, KAPPA_COLUMNS(to)[i].nulls), KAPPA_PLANE(from, column->nulls), 1);
        if (column->is_variable)
            write_heap(selection, to, i);
    }
}

/* The segments' parts of each heap have closed up. */
static void move_heap_parts(KappaChunk *segments) {
    int64 heap_count = KAPPA_COLUMNS(segments)[KAPPA_SEGMENT_HEAPS].width / (int64)sizeof(KappaHeapPart);
    KappaHeapPart *parts = chunk_values(segments, KAPPA_SEGMENT_HEAPS);

    for (int64 i = 0; i < segments->rows * heap_count; i++) {
        int64 shift = (i < heap_count ? 0 : parts[i - heap_count].end) - parts[i].start;

        parts[i] = (KappaHeapPart){parts[i].start + shift, parts[i].last_row_start + shift, parts[i].end + shift};
    }
}

const KappaChunk *split_write(const Split *split, KappaChunk *share) {
    write_selection(&split->rows, share);
    if (!split->sizes)
        return NULL;
    write_selection(&split->segments, split->share_segments);
    move_heap_parts(split->share_segments);
    return split->share_segments;
}
