#include "engine/steps/bursts.h"

#define GPU_BURST_NS 3000000
/* The operating system shares the cores by itself, so there a burst only delays a cancel. */
#define CPU_BURST_NS 30000000
#define MOST_GROWTH 8
/* In times the blocks that run at once. A team may take long, but a thread has only one row. */
#define GPU_ROW_WAVES 8
#define CPU_ROW_WAVES 32

static int64_t least_blocks(Code *code, int threads) {
    int waves = code->open.shape.body == KAPPA_TEAM ? 1 : device->architecture() ? GPU_ROW_WAVES : CPU_ROW_WAVES;

    return (int64_t)waves * instance_resident_blocks(code->instance, threads);
}

bool launch_in_bursts(Code *code, Lane *lane, Grid grid, Burst burst, void *context) {
    int64_t first = 0;

    while (engine_is_shared) {
        int64_t size = MAX(LOAD(code->instance->burst_blocks), least_blocks(code, grid.threads));
        int64_t count = MAX(size / grid.layers, 1);
        int64_t started = now_ns();
        double growth;

        if (count >= grid.blocks - first)
            break;
        if (!burst(context, first, count) || !run_wait(code->run, lane))
            return false;
        if (!run_goes_on(code->run))
            return fail(SQLSTATE_CANCELED, "the statement has ended");
        growth = (device->architecture() ? GPU_BURST_NS : CPU_BURST_NS) / (double)(now_ns() - started + 1);
        STORE(code->instance->burst_blocks, (int64_t)((double)size * MIN(growth, MOST_GROWTH)));
        first += count;
    }
    return burst(context, first, grid.blocks - first);
}
