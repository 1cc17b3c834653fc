#include "engine/steps/window/output.h"

#include "engine/runs/report.h"

#define OUTPUT_BYTES MEGABYTES(1)

typedef struct Sender {
    Run *run;
    Lane *lane;
    WindowColumn *columns;
    KappaChunk *header; /* of the chunk being sent */
    char **entries;     /* of the columns of variable length, from the chunk's first row on */
    KappaChunk *chunk;
    int64_t chunk_room;
} Sender;

static void fetch(const Sender *sender, const WindowColumn *column, void *to, int64_t offset, int64_t bytes) {
    if (column->is_on_host)
        memcpy(to, column->memory + offset, (size_t)bytes);
    else if (bytes > 0)
        device->copy(sender->lane->stream, to, column->memory + offset, (size_t)bytes);
}

static KappaSpan *span_at(const Sender *sender, int index, int64_t row) {
    return (KappaSpan *)(sender->entries[index] + row * sender->columns[index].layout.width);
}

static int64_t checked_bytes(const WindowColumn *column, const KappaSpan *span) {
    int64_t heap_bytes = column->is_on_host ? (int64_t)column->heap.size : column->layout.heap_bytes;

    if (span->start >= 0 && span->start <= heap_bytes && span->size >= 0 &&
        span->size <= (heap_bytes - span->start) / column->element_bytes)
        return span->size * column->element_bytes;
    fail(SQLSTATE_FAULT, "a kernel returned malformed output");
    return 0;
}

/* Lays out as many of these rows as fill a chunk, and at least one. */
static void lay_out_rows(Sender *sender, int64_t first, int64_t most) {
    KappaColumn *layouts = KAPPA_COLUMNS(sender->header);
    int count = (int)sender->header->column_count;
    int64_t rows = most;

    for (int i = 0; i < count; i++) {
        const WindowColumn *column = &sender->columns[i];

        layouts[i].heap_bytes = 0;
        if (column->layout.is_variable) {
            fetch(sender, column, sender->entries[i], column->layout.values + first * layouts[i].width,
                  most * layouts[i].width);
            rows = 0;
        }
    }
    run_wait(sender->run, sender->lane);
    for (int64_t bytes = 0; rows < most && bytes < OUTPUT_BYTES && !failure.status.is_set; rows++) {
        for (int i = 0; i < count; i++) {
            int64_t more = layouts[i].is_variable ? checked_bytes(&sender->columns[i], span_at(sender, i, rows)) : 0;

            layouts[i].heap_bytes += more;
            bytes += more;
        }
    }
    chunk_lay_out(sender->header, rows);
}

/* Makes the column's copy of its heap cover the chunk's values. */
static void fetch_heap(const Sender *sender, int index) {
    WindowColumn *column = &sender->columns[index];
    int64_t start = column->layout.heap_bytes;
    int64_t end = 0;

    for (int64_t row = 0; row < sender->header->rows; row++) {
        const KappaSpan *span = span_at(sender, index, row);

        if (span->size > 0) {
            start = MIN(start, span->start);
            end = MAX(end, span->start + span->size * column->element_bytes);
        }
    }
    if (end == 0 || (start >= column->heap_start && end <= column->heap_start + (int64_t)column->heap.size))
        return;
    if (!column->is_in_order) {
        start = 0;
        end = column->layout.heap_bytes;
    }
    bytes_free(&column->heap);
    column->heap = (Bytes){.data = allocate((size_t)(end - start)), .size = (size_t)(end - start)};
    column->heap_start = start;
    fetch(sender, column, column->heap.data, column->layout.heap + start, end - start);
    run_wait(sender->run, sender->lane);
}

static void write_variable(Sender *sender, int index) {
    const KappaColumn *to = &KAPPA_COLUMNS(sender->header)[index];
    const WindowColumn *column = &sender->columns[index];
    int64_t rows = sender->header->rows;

    if (!column->is_on_host)
        fetch_heap(sender, index);
    for (int64_t row = 0, start = 0; row < rows; row++) {
        KappaSpan *span = span_at(sender, index, row);
        int64_t bytes = span->size * column->element_bytes;

        if (bytes > 0)
            memcpy(KAPPA_PLANE(sender->chunk, to->heap + start), column->heap.data + (span->start - column->heap_start),
                   (size_t)bytes);
        span->start = start;
        start += bytes;
    }
    memcpy(KAPPA_PLANE(sender->chunk, to->values), sender->entries[index], (size_t)(rows * to->width));
}

static void write_chunk(Sender *sender, int64_t first) {
    const KappaChunk *header = sender->header;

    if (header->bytes > sender->chunk_room) {
        free(sender->chunk);
        sender->chunk = allocate((size_t)(sender->chunk_room = header->bytes));
    }
    chunk_write_header(sender->chunk, header);
    for (int i = 0; i < header->column_count; i++) {
        const KappaColumn *to = &KAPPA_COLUMNS(header)[i];
        const WindowColumn *column = &sender->columns[i];

        if (to->is_variable)
            write_variable(sender, i);
        else
            fetch(sender, column, KAPPA_PLANE(sender->chunk, to->values), column->layout.values + first * to->width,
                  header->rows * to->width);
        if (to->nulls)
            fetch(sender, column, KAPPA_PLANE(sender->chunk, to->nulls), column->layout.nulls + first, header->rows);
    }
    run_wait(sender->run, sender->lane);
}

void window_send(Step *step, Lane *lane, WindowColumn *columns, int64_t rows) {
    Run *run = step->run;
    int count = (int)step->code.output_header->column_count;
    Sender sender = {.run = run,
                     .lane = lane,
                     .columns = columns,
                     .header = header_copy(step->code.output_header),
                     .entries = allocate_zeroed((size_t)count * sizeof(char *)),
                     .chunk = allocate(OUTPUT_BYTES),
                     .chunk_room = OUTPUT_BYTES};
    int64_t room = MAX(1, MIN(run->open.chunk_rows, OUTPUT_BYTES / MAX(entry_bytes(sender.header), 1)));
    int64_t most = room;

    for (int i = 0; i < count; i++) {
        KAPPA_COLUMNS(sender.header)[i].has_nulls = columns[i].layout.nulls != 0;
        sender.entries[i] = allocate(columns[i].layout.is_variable ? (size_t)(room * columns[i].layout.width) : 0);
    }
    for (int64_t first = 0; first < rows && run_goes_on(run); first += sender.header->rows) {
        report_begin(run, lane, KAPPA_EVENT_DOWNLOAD);
        lay_out_rows(&sender, first, MIN(most, rows - first));
        if (!failure.status.is_set)
            write_chunk(&sender, first);
        report_end(run, lane, sender.header->bytes);
        if (!failure.status.is_set)
            step_send(step, 0, sender.chunk, NULL);
        /* Large values leave most of the entries that were fetched unused. */
        if (sender.header->rows < most / 4)
            most /= 2;
        else if (sender.header->rows == most)
            most = MIN(2 * most, room);
    }
    run_wait(run, lane);
    for (int i = 0; i < count; i++)
        free(sender.entries[i]);
    free(sender.entries);
    free(sender.header);
    free(sender.chunk);
}
