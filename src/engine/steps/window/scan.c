#include "engine/steps/window/scan.h"

#include "engine/runs/report.h"

typedef struct Scan {
    Code *code;
    Lane *lane;
    KappaScanPass pass;
} Scan;

static int64_t groups_of(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}

static void launch_phase(Scan *scan, KappaScanPhase phase, int64_t threads) {
    Grid grid = {groups_of(threads, KAPPA_SCAN_THREADS), 1, KAPPA_SCAN_THREADS};

    scan->pass.phase = phase;
    /* After a failure the states are garbage, on which a user's function might never return. */
    if (!failure.status.is_set &&
        lane_launch(scan->lane, scan->code->instance->kernel, grid, &scan->pass, sizeof(scan->pass)))
        run_wait(scan->code->run, scan->lane);
}

static void *allocate_states(Scan *scan, int64_t count) {
    return memory_allocate(scan->code->run, scan->lane, count * scan->code->open.call.state_bytes);
}

static void launch_level(Scan *scan, KappaScanPhase phase, KappaScanLevel level, KappaScanLevel above) {
    scan->pass.level = level;
    scan->pass.above = above;
    launch_phase(scan, phase, above.count);
}

static void scan_level(Scan *scan, KappaScanLevel level) {
    KappaScanLevel above = {.count = groups_of(level.count, KAPPA_SCAN_TILE)};

    if (above.count > 1) {
        above.states = allocate_states(scan, above.count);
        above.has_head = memory_allocate(scan->code->run, scan->lane, above.count);
        launch_level(scan, KAPPA_SCAN_REDUCE, level, above);
        scan_level(scan, above);
    }
    launch_level(scan, KAPPA_SCAN_SWEEP, level, above);
    memory_free(scan->code->run, scan->lane, above.states);
    memory_free(scan->code->run, scan->lane, above.has_head);
}

static void *scan_rows(Scan *scan, int64_t rows, bool is_backward) {
    KappaScanLevel level = {.states = allocate_states(scan, rows), .count = rows};

    scan->pass.is_backward = is_backward;
    scan_level(scan, level);
    return level.states;
}

static Block *create_results(Code *code, Lane *lane, int64_t rows) {
    KappaChunk *header = header_copy(code->output_header);
    Block *block;

    chunk_lay_out(header, rows);
    if ((block = block_create(code->run, lane, header)))
        lane_upload(lane, block->memory, header, chunk_header_bytes(1));
    else
        free(header);
    return block;
}

Block *window_scan(Code *code, Lane *lane, const Sorted *sorted, const Block *input, bool collapses) {
    KappaBound start = code->open.call.start;
    KappaBound end = code->open.call.end;
    bool is_moving = start.kind == KAPPA_BY_OFFSET && end.kind == KAPPA_BY_OFFSET;
    int64_t rows = sorted->block->header->rows;
    Block *results = create_results(code, lane, collapses ? sorted->partition_count : rows);
    Scan scan = {code,
                 lane,
                 {.input = (KappaChunk *)input->memory,
                  .places = sorted->places,
                  .partition_starts = sorted->partition_starts,
                  .peer_starts = sorted->peer_starts,
                  .start = start,
                  .end = end,
                  .collapses = collapses,
                  .segment_rows = is_moving ? (uint32_t)MAX((int64_t)end.offset - start.offset + 1, 1) : UINT32_MAX}};

    if (!results)
        return NULL;
    scan.pass.output = (KappaChunk *)results->memory;
    code_start_printing(code);
    code_start_work(code, lane);
    if (is_moving || start.kind == KAPPA_UNBOUNDED)
        scan.pass.prefixes = scan_rows(&scan, rows, false);
    if (start.kind != KAPPA_UNBOUNDED)
        scan.pass.suffixes = scan_rows(&scan, rows, true);
    launch_phase(&scan, KAPPA_SCAN_PICK, results->header->rows);
    report_stop_timer(code->run, lane);
    code_await_work(code, lane);
    code_end_printing(code, true);
    memory_free(code->run, lane, scan.pass.prefixes);
    memory_free(code->run, lane, scan.pass.suffixes);
    return results;
}
