/* Launching the phases of kappa/steps/window_scan.cuh. */
#include "engine/steps/window/window.h"

typedef struct Scan {
    Run *step;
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
        lane_launch(scan->lane, scan->step->instance->kernel, grid, &scan->pass, sizeof(scan->pass)))
        run_wait(scan->step, scan->lane);
}

static void *allocate_states(Scan *scan, int64_t count) {
    return run_allocate(scan->step->parent, scan->lane, count * scan->step->open.step.state_bytes);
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
        above.has_head = run_allocate(scan->step->parent, scan->lane, above.count);
        launch_level(scan, KAPPA_SCAN_REDUCE, level, above);
        scan_level(scan, above);
    }
    launch_level(scan, KAPPA_SCAN_SWEEP, level, above);
    run_free(scan->step->parent, scan->lane, above.states);
    run_free(scan->step->parent, scan->lane, above.has_head);
}

static void *scan_rows(Scan *scan, int64_t rows, bool is_backward) {
    KappaScanLevel level = {.states = allocate_states(scan, rows), .count = rows};

    scan->pass.is_backward = is_backward;
    scan_level(scan, level);
    return level.states;
}

void window_scan(Run *step, Lane *lane, const Sorted *sorted, const KappaChunk *input, KappaChunk *output) {
    KappaBound start = step->open.step.start;
    KappaBound end = step->open.step.end;
    bool is_moving = start.kind == KAPPA_BY_OFFSET && end.kind == KAPPA_BY_OFFSET;
    int64_t rows = sorted->block->header->rows;
    Scan scan = {step,
                 lane,
                 {.input = input,
                  .output = output,
                  .places = sorted->places,
                  .partition_starts = sorted->partition_starts,
                  .peer_starts = sorted->peer_starts,
                  .start = start,
                  .end = end,
                  .collapses = step->parent->open.shape.collapses,
                  .segment_rows = is_moving ? (uint32_t)MAX((int64_t)end.offset - start.offset + 1, 1) : UINT32_MAX}};

    if (step->open.shape.prints)
        console_lock();
    run_start_work(step, lane);
    if (is_moving || start.kind == KAPPA_UNBOUNDED)
        scan.pass.prefixes = scan_rows(&scan, rows, false);
    if (start.kind != KAPPA_UNBOUNDED)
        scan.pass.suffixes = scan_rows(&scan, rows, true);
    launch_phase(&scan, KAPPA_SCAN_PICK, scan.pass.collapses ? sorted->partition_count : rows);
    run_stop_timer(step, lane);
    run_await_work(step, lane);
    if (step->open.shape.prints) {
        console_forward(step);
        console_unlock();
    }
    run_free(step->parent, lane, scan.pass.prefixes);
    run_free(step->parent, lane, scan.pass.suffixes);
}
