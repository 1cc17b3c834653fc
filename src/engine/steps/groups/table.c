/* The table of groups on the device, and the launches that work on it. kappa/steps/groups.cuh is the other side. */
#include "engine/steps/groups/reduce.h"

#define BLOCK_THREADS 256
#define CPU_BLOCK_ROWS 8192

/* Past this many times the blocks that run at once, threads get more rows, which leaves fewer states to merge. */
#define MOST_WAVES 2

/* A group without spare cells has one lock, so threads gather more of its rows before they take that. */
#define CROWDED_THREAD_ROWS 8

#define SMALL_TABLE_GROUPS 8192
#define MOST_REPLICA_BITS 14
#define MOST_REPLICA_BYTES MEGABYTES(32)
#define OUTPUT_BYTES MEGABYTES(2)

static const KappaColumn *cell_column(const KappaChunk *header) {
    return &KAPPA_COLUMNS(header)[header->column_count - 1];
}

/* Without its keys' heap. A group has up to four slots. */
int64_t bytes_per_group(const Run *run) {
    int64_t bytes = 4 * sizeof(uint32_t);

    for (int i = 0; i < run->output_header->column_count; i++)
        bytes += KAPPA_COLUMNS(run->output_header)[i].width + 1;
    return bytes;
}

/* The spare cells of the levels that hold the first `groups` groups. */
static int64_t replica_count(int bits, int64_t groups) {
    int level = KAPPA_FIRST_LEVEL;

    while (level < bits && groups > (int64_t)1 << level)
        level++;
    return bits == 0 ? 0 : (int64_t)(level - KAPPA_FIRST_LEVEL + 1) << bits;
}

/* The CPU has too few threads to need any, and so has a launch whose rows a small table has room for. */
static int choose_replica_bits(const Run *run, int64_t groups) {
    int64_t most_cells = MIN(MOST_REPLICA_BYTES, run->open.memory_limit / 16) / cell_column(run->output_header)->width;
    bool is_small = run->output_header->column_count > 1 && groups < SMALL_TABLE_GROUPS;
    int bits = device->architecture() && !is_small ? MOST_REPLICA_BITS : 0;

    while (bits > KAPPA_FIRST_LEVEL && replica_count(bits, groups) > most_cells)
        bits--;
    return bits > KAPPA_FIRST_LEVEL ? bits : 0;
}

/* One allocation: the slots, the spare cells and the chunk of groups. All up to the groups' cells starts as zeros. */
bool groups_create(Run *run, Lane *lane, Groups *groups, Amount room) {
    size_t header_bytes = chunk_header_bytes(run->output_header->column_count);
    KappaChunk *header = memcpy(lane->pinned, run->output_header, header_bytes);
    int bits = choose_replica_bits(run, room.groups);
    int64_t slots = KAPPA_ALIGNMENT;
    int64_t front_bytes;
    char *memory;

    while (slots < 2 * room.groups)
        slots *= 2;
    chunk_lay_out_shared_heap(header, room.groups, room.heap_bytes);
    header->rows = 0;
    front_bytes =
        kappa_align(slots * (int64_t)sizeof(uint32_t) + replica_count(bits, room.groups) * cell_column(header)->width);
    *groups = (Groups){0};
    if (!(memory = run_allocate(run, lane, front_bytes + header->bytes)))
        return false;
    groups->room = room;
    groups->device = (KappaReduction){.replica_bits = bits,
                                      .slot_mask = slots - 1,
                                      .slots = (uint32_t *)memory,
                                      .replicas = memory + slots * sizeof(uint32_t),
                                      .groups = (KappaChunk *)(memory + front_bytes)};
    return device->zero(lane->stream, memory, (size_t)(front_bytes + cell_column(header)->values)) &&
           device->copy(lane->stream, groups->device.groups, header, header_bytes) && run_wait(run, lane);
}

void groups_free(Run *run, Lane *lane, Groups *groups) {
    run_free(run, lane, groups->device.slots);
    *groups = (Groups){0};
}

static KappaFrame frame_for(const Groups *groups, KappaFrame frame, KappaReduceStep step) {
    const KappaChunk *const *chunks = frame.reduction.chunks;

    frame.reduction = groups->device;
    frame.reduction.step = step;
    frame.reduction.chunks = chunks;
    return frame;
}

static bool start_kernel(Run *run, Lane *lane, KappaFrame frame, int chunk_count, int thread_rows) {
    int threads = device->architecture() ? BLOCK_THREADS : 1;
    int64_t block_rows = device->architecture() ? (int64_t)threads * thread_rows : CPU_BLOCK_ROWS;
    int most_blocks = MOST_WAVES * device->max_blocks(run->instance->kernel, threads, 0);
    int64_t blocks = MIN((frame.count + block_rows - 1) / block_rows, most_blocks / chunk_count);

    frame.uniforms = run->device_uniforms;
    return lane_launch(lane, run->instance->kernel, (Grid){MAX(blocks, 1), chunk_count, threads}, &frame,
                       sizeof(frame));
}

/* Runs the frame's step. `used` gets the table's counts, which exceed its room if it has overflowed. */
bool groups_add(Run *run, Lane *lane, const Groups *groups, KappaFrame frame, int chunk_count, Amount *used) {
    bool is_crowded = LOAD(groups->used.groups) > 1 << MOST_REPLICA_BITS;
    const KappaChunk *header = lane->pinned;
    bool ok;

    if (run->open.shape.prints)
        console_lock();
    run_start_work(run, lane);
    ok = start_kernel(run, lane, frame_for(groups, frame, frame.reduction.step), chunk_count,
                      is_crowded ? CROWDED_THREAD_ROWS : 1);
    run_stop_timer(run, lane);
    ok = ok && device->copy(lane->stream, lane->pinned, groups->device.groups, sizeof(KappaChunk)) &&
         run_await_work(run, lane);
    if (run->open.shape.prints) {
        ok = console_forward(run) && ok;
        console_unlock();
    }
    *used = ok ? (Amount){header->rows, header->heap_used} : (Amount){0};
    return ok;
}

/* Merges the spare cells into their groups' own. Nothing may be added afterwards. */
bool groups_fold(Run *run, Lane *lane, const Groups *groups) {
    KappaFrame frame = {.count = replica_count(groups->device.replica_bits, groups->used.groups)};

    return frame.count == 0 || start_kernel(run, lane, frame_for(groups, frame, KAPPA_REDUCE_FOLD), 1, 1);
}

bool groups_grow(Run *run, Lane *lane, Groups *groups, Amount room) {
    Groups old = *groups;
    KappaFrame frame = {.inputs = {old.device.groups}, .count = old.used.groups, .reduction.step = KAPPA_REDUCE_STATES};
    bool ok =
        groups_create(run, lane, groups, room) &&
        (frame.count == 0 || (groups_fold(run, lane, &old) && groups_add(run, lane, groups, frame, 1, &groups->used)));

    groups_free(run, lane, &old);
    return ok;
}

/* Hands over the groups in chunks of a modest size, and frees the table. */
void groups_output(Run *run, Lane *lane, Groups *groups, OutputHandler handle) {
    int64_t count = groups->used.groups;
    int64_t group_bytes = bytes_per_group(run) + groups->used.heap_bytes / MAX(count, 1);
    int64_t most_rows = MAX(MIN(OUTPUT_BYTES, run->open.memory_limit / 32) / group_bytes, 1);
    bool ok = count > 0 && groups_fold(run, lane, groups);

    for (int64_t first = 0; ok && first < count; first += most_rows) {
        KappaFrame frame = {.first = first, .count = MIN(most_rows, count - first)};

        ok = launch_program(run, lane, frame_for(groups, frame, KAPPA_REDUCE_OUTPUT), handle, NULL);
    }
    groups_free(run, lane, groups);
}
