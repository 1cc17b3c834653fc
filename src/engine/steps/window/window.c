/* Running a window's steps. Teams and scans take all partitions at once; host bodies take them one by one. */
#include "engine/steps/window/window.h"

struct Window {
    int passed_count; /* the sorted input's first columns, which go back as they are */
    int step_count;
    Run **steps;
    WindowColumn *columns; /* those that pass, then one for each step */
    pthread_mutex_t heap_lock;
    int64_t partitions_left; /* for the host bodies */
};

static WindowColumn *result_of(const Run *step) {
    Window *window = step->parent->window;
    int index = 0;

    while (window->steps[index] != step)
        index++;
    return &window->columns[window->passed_count + index];
}

/* EXPLAIN shows one set of counters for the window. */
static void collect_counters(Run *run) {
    for (int i = 0; i < run->window->step_count; i++) {
        KappaCounters *counters = &run->window->steps[i]->counters;

        ADD(run->counters.compilations, counters->compilations);
        ADD(run->counters.compile_ns, counters->compile_ns);
        ADD(run->counters.kernel_ns, counters->kernel_ns);
        run->counters.registers = MAX(run->counters.registers, counters->registers);
        __atomic_fetch_or(&run->counters.streams, counters->streams, __ATOMIC_RELAXED);
        *counters = (KappaCounters){0};
    }
}

bool window_open(Run *run, Lane *lane, const char *payload) {
    Window *window = run->window = allocate_zeroed(sizeof(Window));

    pthread_mutex_init(&window->heap_lock, NULL);
    window->passed_count = run->open.shape.output_count - run->open.step_count;
    window->steps = allocate_zeroed((size_t)run->open.step_count * sizeof(Run *));
    window->columns = allocate_zeroed((size_t)run->open.shape.output_count * sizeof(WindowColumn));
    while (window->step_count < run->open.step_count && !failure.status.is_set)
        window->steps[window->step_count++] = run_open_step(run, lane, &payload);
    collect_counters(run);
    return !failure.status.is_set;
}

static void drop_results(Run *run, Lane *lane) {
    for (int i = 0; i < run->open.shape.output_count; i++) {
        WindowColumn *column = &run->window->columns[i];

        if (column->is_on_host)
            free(column->memory);
        else if (i >= run->window->passed_count)
            run_free(run, lane, column->memory);
        bytes_free(&column->heap);
        *column = (WindowColumn){0};
    }
}

/* A header for the step's columns of a block. */
static KappaChunk *select_columns(const Run *step, const Block *block) {
    const KappaCall *wanted = &step->open.step;
    KappaChunk *header = allocate(chunk_header_bytes(wanted->column_count));

    *header = *block->header;
    header->column_count = wanted->column_count;
    for (int i = 0; i < wanted->column_count; i++)
        KAPPA_COLUMNS(header)[i] = KAPPA_COLUMNS(block->header)[wanted->columns[i]];
    return header;
}

/* The same on the device. Its offsets reach into the block, so no column is copied. */
static KappaChunk *view_columns(Run *step, Lane *lane, const Block *block) {
    KappaChunk *header = select_columns(step, block);
    size_t bytes = chunk_header_bytes(header->column_count);
    char *view = run_allocate(step->parent, lane, (int64_t)bytes);
    int64_t distance = (intptr_t)block->memory - (intptr_t)view;

    for (int i = 0; i < header->column_count; i++) {
        KappaColumn *column = &KAPPA_COLUMNS(header)[i];

        column->values += distance;
        column->nulls += column->nulls ? distance : 0;
        column->heap += distance;
    }
    if (view && device->copy(lane->stream, view, header, bytes))
        run_wait(step, lane);
    free(header);
    return (KappaChunk *)view;
}

/* Describes the step's result, and returns the header of a chunk for it. */
static KappaChunk *lay_out_result(Run *step, int64_t rows) {
    KappaChunk *header = header_copy(step->output_header);

    chunk_lay_out(header, rows);
    result_of(step)->layout = *KAPPA_COLUMNS(header);
    return header;
}

static void run_scan(Run *step, Lane *lane, const Sorted *sorted, const KappaChunk *input) {
    KappaChunk *header = lay_out_result(step, step->parent->open.shape.collapses ? sorted->partition_count
                                                                                 : sorted->block->header->rows);
    char *output = result_of(step)->memory = run_allocate(step->parent, lane, header->bytes);

    if (output && device->copy(lane->stream, output, header, chunk_header_bytes(1)))
        window_scan(step, lane, sorted, input, (KappaChunk *)output);
    free(header);
}

static void keep_team_result(Run *step, KappaChunk *header, const KappaFrame *frame, void *context) {
    WindowColumn *result = result_of(step);
    Lane *lane = context;

    result->layout = *KAPPA_COLUMNS(header);
    if ((result->memory = run_allocate(step->parent, lane, header->bytes)))
        device->copy(lane->stream, result->memory, frame->output, (size_t)header->bytes);
}

static void run_on_device(Run *step, Lane *lane, const Sorted *sorted) {
    KappaChunk *input = view_columns(step, lane, sorted->block);
    KappaFrame frame = {.inputs = {input},
                        .partition_starts = sorted->partition_starts,
                        .partition_count = sorted->partition_count,
                        .count = sorted->block->header->rows};

    if (input && step->open.step.state_bytes > 0)
        run_scan(step, lane, sorted, input);
    else if (input)
        launch_program(step, lane, frame, keep_team_result, lane);
    run_wait(step, lane);
    run_free(step->parent, lane, input);
}

static void make_host_result(Run *step, int64_t rows) {
    KappaChunk *header = lay_out_result(step, rows);

    result_of(step)->memory = allocate_zeroed((size_t)header->bytes);
    result_of(step)->is_on_host = true;
    free(header);
}

void window_take_result(Run *step, int64_t start, const KappaChunk *result) {
    Window *window = step->parent->window;
    const KappaColumn *from = KAPPA_COLUMNS(result);
    WindowColumn *to = result_of(step);
    char *entries = to->memory + to->layout.values + start * from->width;
    int64_t heap_start;

    memcpy(entries, KAPPA_PLANE(result, from->values), (size_t)(result->rows * from->width));
    if (from->nulls)
        memcpy(to->memory + to->layout.nulls + start, KAPPA_PLANE(result, from->nulls), (size_t)result->rows);
    if (!from->is_variable)
        return;
    pthread_mutex_lock(&window->heap_lock);
    heap_start = (int64_t)to->heap.size;
    bytes_add(&to->heap, KAPPA_PLANE(result, from->heap), (size_t)from->heap_bytes);
    pthread_mutex_unlock(&window->heap_lock);
    for (int64_t row = 0; row < result->rows; row++)
        ((KappaSpan *)(entries + row * from->width))->start += heap_start;
}

/* Each body gets a copy of its own, which it may write to. */
static void call_host_body(Run *step, Lane *lane, const Sorted *sorted, int64_t partition) {
    int64_t start = sorted->starts[partition];
    Block *block = sorted_slice(step->parent, lane, sorted, start, sorted->starts[partition + 1] - start);
    KappaChunk *header = block ? select_columns(step, block) : NULL;
    void *state = NULL;
    KappaHostCall call = {.headers = {header}, .flow = &state, .first_chunk = true, .last_chunk = true};

    if (!block)
        return;
    call.inputs[0] = block->memory;
    host_call(step, lane, &call, start, NULL);
    host_end_flow(step, lane, &state);
    block_release(step->parent, lane, block);
    free(header);
}

static void send_results(Run *run, Lane *lane, const Sorted *sorted) {
    Window *window = run->window;
    Block *block =
        run->open.shape.collapses ? sorted_first_rows(run, lane, sorted, window->passed_count) : sorted->block;

    if (!block)
        return;
    collect_counters(run);
    for (int i = 0; i < window->passed_count; i++)
        window->columns[i] = (WindowColumn){.layout = KAPPA_COLUMNS(block->header)[i],
                                            .element_bytes = 1,
                                            .memory = block->memory,
                                            .is_in_order = true};
    for (int i = 0; i < window->step_count; i++)
        result_of(window->steps[i])->element_bytes = window->steps[i]->open.step.element_bytes;
    window_send(run, lane, window->columns, block->header->rows);
    if (block != sorted->block)
        block_release(run, lane, block);
    drop_results(run, lane);
}

static void run_host_bodies(Run *run, Lane *lane, const Sorted *sorted, int64_t first, int64_t count) {
    Window *window = run->window;

    for (int64_t partition = first; partition < first + count; partition++)
        for (int i = 0; i < window->step_count && !failure.status.is_set; i++)
            if (window->steps[i]->open.shape.body == KAPPA_HOST)
                call_host_body(window->steps[i], lane, sorted, partition);
    report_categories_done(run, count);
    if (!failure.status.is_set && ADD(window->partitions_left, -count) == 0)
        send_results(run, lane, sorted);
}

void window_run(Run *run, Lane *lane, const Sorted *sorted) {
    Window *window = run->window;
    bool has_host_bodies = false;

    if (sorted->block->header->rows == 0)
        return;
    ADD(run->counters.chunks, 1);
    for (int i = 0; i < window->step_count && !failure.status.is_set; i++) {
        Run *step = window->steps[i];

        has_host_bodies |= step->open.shape.body == KAPPA_HOST;
        if (step->open.shape.body == KAPPA_HOST)
            make_host_result(step, sorted->block->header->rows);
        else
            run_on_device(step, lane, sorted);
    }
    window->partitions_left = sorted->partition_count;
    if (failure.status.is_set)
        return;
    if (has_host_bodies) {
        partitions_spread(run, sorted, 1, run_host_bodies);
    } else {
        report_categories_done(run, sorted->partition_count);
        send_results(run, lane, sorted);
    }
}

/* Host bodies learn at their next call into the engine that the statement has ended. */
void window_stop(Run *run) {
    for (int i = 0; i < run->window->step_count; i++)
        STORE(run->window->steps[i]->is_over, true);
}

void window_free(Run *run, Lane *lane) {
    Window *window = run->window;

    drop_results(run, lane);
    for (int i = 0; i < window->step_count; i++) {
        /* A module that has seen a failure is set up again before its next use. */
        window->steps[i]->failure.status.is_set = run->failure.status.is_set;
        run_release(window->steps[i], lane);
    }
    free(window->columns);
    free(window->steps);
    free(window);
}
