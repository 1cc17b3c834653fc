/* Launching a row or team program, whose output has no known size: if it overflows, it runs again with more room. */
#include "engine/steps/flows/flows.h"

/* Past this, a table function's launch is split rather than given more room. */
#define SPLIT_BYTES MEGABYTES(64)

typedef enum { FAILED, OVERFLOWED, FITTED } Outcome;

static KappaChunk *lay_out_output(const Run *run, int64_t rows, int64_t heap_bytes) {
    KappaChunk *header = header_copy(run->output_header);

    chunk_lay_out_shared_heap(header, rows, heap_bytes);
    return header;
}

static bool start_kernel(Run *run, Lane *lane, KappaFrame *frame) {
    bool is_team = run->open.shape.body == KAPPA_TEAM;
    int64_t blocks = is_team ? frame->count : (frame->count + KAPPA_ROW_BLOCK_THREADS - 1) / KAPPA_ROW_BLOCK_THREADS;
    Grid grid = {blocks, 1, is_team ? run->open.shape.team_size : KAPPA_ROW_BLOCK_THREADS};

    if (run->open.shape.is_window)
        grid.blocks = MAX(frame->partition_count, 1);
    return lane_launch(lane, run->instance->kernel, grid, frame, sizeof(*frame));
}

/* Runs the kernel, and leaves the start of its output in the lane's pinned memory. */
static Outcome try_launch(Run *run, Lane *lane, KappaFrame *frame, const KappaChunk *room) {
    KappaChunk *result = lane->pinned;
    size_t header_bytes = chunk_header_bytes(room->column_count);
    size_t first_bytes = room->bytes <= LANE_PINNED_BYTES ? (size_t)room->bytes : header_bytes;
    Outcome outcome = FAILED;

    memcpy(result, room, header_bytes);
    result->rows = run->open.shape.is_sparse ? 0 : frame->count;
    result->row_limit = run->table ? limits_rows_left(run) : 0;
    if (!device->zero(lane->stream, frame->output, (size_t)room->bytes) ||
        !device->copy(lane->stream, frame->output, result, header_bytes))
        return FAILED;
    if (run->open.shape.prints)
        console_lock();
    run_start_work(run, lane);
    if (start_kernel(run, lane, frame)) {
        run_stop_timer(run, lane);
        if (device->copy(lane->stream, result, frame->output, first_bytes) && run_await_work(run, lane))
            outcome = result->rows > room->capacity || result->heap_used > KAPPA_COLUMNS(room)->heap_bytes ? OVERFLOWED
                                                                                                           : FITTED;
    }
    if (run->open.shape.prints) {
        if (outcome == OVERFLOWED)
            console_discard();
        else if (!console_forward(run))
            outcome = FAILED;
        console_unlock();
    }
    return outcome;
}

static void fetch_plane(Lane *lane, const KappaChunk *room, const KappaFrame *frame, int64_t from, char *to,
                        int64_t bytes) {
    if (room->bytes <= LANE_PINNED_BYTES)
        memcpy(to, KAPPA_PLANE(lane->pinned, from), (size_t)bytes);
    else if (bytes > 0)
        device->copy(lane->stream, to, KAPPA_PLANE(frame->output, from), (size_t)bytes);
}

/* Brings back just the rows and heap that the kernel used. */
static KappaChunk *fetch_output(Run *run, Lane *lane, const KappaFrame *frame, const KappaChunk *room) {
    const KappaChunk *result = lane->pinned;
    KappaChunk *header = lay_out_output(run, result->rows, result->heap_used);
    KappaChunk *output = allocate((size_t)header->bytes);
    const KappaColumn *from = KAPPA_COLUMNS(room);
    const KappaColumn *to = KAPPA_COLUMNS(header);

    report_begin(run, lane, KAPPA_EVENT_DOWNLOAD);
    chunk_write_header(output, header);
    for (int i = 0; i < header->column_count; i++) {
        fetch_plane(lane, room, frame, from[i].values, KAPPA_PLANE(output, to[i].values), header->rows * to[i].width);
        if (to[i].nulls)
            fetch_plane(lane, room, frame, from[i].nulls, KAPPA_PLANE(output, to[i].nulls), header->rows);
    }
    fetch_plane(lane, room, frame, from->heap, KAPPA_PLANE(output, to->heap), to->heap_bytes);
    if (room->bytes > LANE_PINNED_BYTES)
        run_wait(run, lane);
    report_end(run, lane, header->bytes);
    free(header);
    return output;
}

/* A launch that changes __device__ variables should not have to be repeated, so it starts with ample room. */
static void make_ample(const Run *run, int64_t count, int64_t *rows, int64_t *heap) {
    int64_t bytes = MIN(MEGABYTES(8) + 1024 * count, MIN(SPLIT_BYTES, run->open.memory_limit / 64));
    int64_t row_bytes = 0;

    for (int i = 0; i < run->output_header->column_count; i++)
        row_bytes += KAPPA_COLUMNS(run->output_header)[i].width + 1;
    if (run->table)
        *rows = MAX(*rows, bytes / MAX(row_bytes, 1));
    if (variable_columns(run->output_header))
        *heap = MAX(*heap, bytes);
}

/* Runs the frame's rows or partitions, and hands over the output, in several pieces if a table function's is large. */
bool launch_program(Run *run, Lane *lane, KappaFrame frame, OutputHandler handle, void *context) {
    const KappaChunk *result = lane->pinned;
    int64_t end = frame.first + frame.count;
    int64_t rows = MAX(frame.count, LOAD(run->rows_hint));
    int64_t heap = MAX(variable_columns(run->output_header) ? 16384 + 16 * frame.count : 0, LOAD(run->heap_hint));

    if (run->open.shape.has_globals)
        make_ample(run, frame.count, &rows, &heap);
    frame.uniforms = run->device_uniforms;
    while (frame.count > 0 && !failure.status.is_set && !LOAD(run->is_over)) {
        KappaChunk *room = lay_out_output(run, rows, heap);
        Outcome outcome = FAILED;

        if ((frame.output = run_allocate(run, lane, room->bytes)))
            outcome = try_launch(run, lane, &frame, room);
        if (outcome == FITTED && run->parent) {
            /* A window's results stay on the device, so a step gets just their header. */
            handle(run, room, &frame, context);
            frame.count = 0;
        } else if (outcome == FITTED) {
            bool had_spare_room = result->rows <= rows / 4 && result->heap_used <= heap / 4;
            KappaChunk *output = fetch_output(run, lane, &frame, room);

            if (!failure.status.is_set)
                handle(run, output, &frame, context);
            free(output);
            if (run->table && run->open.shape.body == KAPPA_TEAM)
                report_categories_done(run, frame.count);
            frame.first += frame.count;
            frame.count = MIN(had_spare_room ? 2 * frame.count : frame.count, end - frame.first);
        } else if (outcome == OVERFLOWED && run->open.shape.accumulates) {
            fail(SQLSTATE_LIMIT,
                 "a launch's output outgrew its room, and repeating it would update __device__ variables twice");
        } else if (outcome == OVERFLOWED && run->table && frame.count > 1 && room->bytes > SPLIT_BYTES / 2) {
            frame.count = (frame.count + 1) / 2;
        } else if (outcome == OVERFLOWED) {
            /* Threads stop at the first overflow, so the counts are only lower bounds. */
            int64_t most = run->table && frame.count > 1 ? SPLIT_BYTES : INT64_MAX;

            if (result->rows > rows)
                rows = MAX(2 * rows, MIN(result->rows, most / 16));
            if (result->heap_used > heap)
                heap = MAX(2 * heap, MIN(result->heap_used + result->heap_used / 8, most));
            STORE(run->rows_hint, run->table ? MIN(rows, SPLIT_BYTES / 16) : 0);
            STORE(run->heap_hint, MIN(heap, SPLIT_BYTES));
        }
        run_free(run, lane, frame.output);
        free(room);
    }
    return !failure.status.is_set;
}
