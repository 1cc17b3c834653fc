/*
 * JOIN: input 1 is its whole build side, which it enters in a hash table. The rows of input 0 then go straight through.
 * A launch only reads the table and sets marks, so one whose output does not fit is repeated with more room, or with
 * fewer rows.
 */
#include "engine/steps/launch.h"
#include "engine/steps/schedule.h"

/* The output of one launch, if it stays on the device and if it is downloaded. */
#define HANDED_ON_BYTES MEGABYTES(256)
#define DOWNLOADED_BYTES MEGABYTES(16)

/* Room beyond what is expected, as a factor and in rows. */
#define MARGIN 1.25
#define SPARE_ROWS 1024

/* For each text in the output, until a launch has shown better. */
#define EXPECTED_VALUE_BYTES 32

#define MOST_BUILD_ROWS (INT32_MAX / 2)

/* The output that is expected for each row of input. */
typedef struct Yield {
    double rows;
    double heap_bytes;
} Yield;

typedef struct Join {
    Step step;
    Block *build;
    KappaJoin table; /* its memory goes with the run's */
    bool has_finished;
    pthread_mutex_t lock;
    Yield yield;
} Join;

/* What is left of a push. */
typedef struct Cursor {
    Block *const *blocks;
    int count;
    int64_t first; /* in the first of them */
} Cursor;

/* What one launch takes: rows of the cursor's first block, or several whole blocks. */
typedef struct Part {
    int layers;
    int64_t longest;
    int64_t rows;
} Part;

static void join_open(Step *step, Lane *lane, const char **payload) {
    Join *join = (Join *)step;
    double share = step->open.join.expected_share;

    (void)lane;
    (void)payload;
    pthread_mutex_init(&join->lock, NULL);
    join->yield = (Yield){share, share * variable_columns(step->code.output_header) * EXPECTED_VALUE_BYTES};
    step->run->steps[step->open.join.build_step]->next = step;
}

/* At most half of the slots are taken, so a search always comes to an empty one. */
static void fill_table(Join *join, Lane *lane, Block *build) {
    Step *step = &join->step;
    int64_t rows = build->header->rows;
    int64_t slots = 2;
    int64_t cleared_bytes;
    char *memory;

    if (rows > MOST_BUILD_ROWS) {
        fail(SQLSTATE_MEMORY, "the build side of a join has too many rows");
        return;
    }
    while (slots < 2 * rows)
        slots *= 2;
    cleared_bytes = kappa_align(slots * (int64_t)sizeof(KappaJoinSlot) + (step->open.join.keeps_build_rows ? rows : 0));
    if (!(memory = memory_allocate(step->run, lane, cleared_bytes + rows * (int64_t)sizeof(uint32_t))))
        return;
    join->build = block_hold(build);
    join->table = (KappaJoin){.phase = KAPPA_JOIN_BUILD,
                              .slot_mask = slots - 1,
                              .slots = (KappaJoinSlot *)memory,
                              .next = (uint32_t *)(memory + cleared_bytes),
                              .is_matched = (uint8_t *)memory + slots * (int64_t)sizeof(KappaJoinSlot),
                              .build = (const KappaChunk *)build->memory};
    if (!device->zero(lane->stream, memory, (size_t)cleared_bytes))
        return;
    if (rows > 0)
        launch_without_output(&step->code, lane, (KappaFrame){.count = rows, .join = join->table});
    else
        run_wait(step->run, lane);
}

/* Each lane may be in each step at once. */
static int64_t rows_per_launch(const Step *step, Yield yield) {
    const KappaOpen *open = &step->run->open;
    int64_t bytes = MIN(step->next ? HANDED_ON_BYTES : DOWNLOADED_BYTES, open->memory_limit / 16 / open->streams);
    double row_bytes = MARGIN * (yield.rows * (double)entry_bytes(step->code.output_header) + yield.heap_bytes);

    return (int64_t)MIN(MAX((double)bytes / MAX(row_bytes, 1e-3), 1), INT32_MAX);
}

static Part next_part(const Cursor *cursor, int64_t most_rows) {
    int64_t left = cursor->blocks[0]->header->rows - cursor->first;
    Part part = {1, MIN(left, most_rows), MIN(left, most_rows)};

    for (; cursor->first == 0 && part.rows >= left && part.layers < cursor->count; part.layers++) {
        int64_t rows = cursor->blocks[part.layers]->header->rows;

        if (part.rows + rows > most_rows)
            break;
        part.rows += rows;
        part.longest = MAX(part.longest, rows);
    }
    return part;
}

static void advance(Cursor *cursor, Part part) {
    cursor->first += part.rows;
    if (part.layers > 1 || cursor->first == cursor->blocks[0]->header->rows)
        *cursor = (Cursor){cursor->blocks + part.layers, cursor->count - part.layers, 0};
}

static void *upload_layers(Run *run, Lane *lane, const Cursor *cursor, int layers) {
    size_t bytes = (size_t)layers * sizeof(void *);
    void *memory = memory_allocate(run, lane, (int64_t)bytes);
    void **chunks = memory ? allocate(bytes) : NULL;

    for (int i = 0; chunks && i < layers; i++)
        chunks[i] = cursor->blocks[i]->memory;
    if (chunks)
        lane_upload(lane, memory, chunks, bytes);
    return memory;
}

static void pass_on(Step *step, Lane *lane, Block *block, KappaChunk *chunk) {
    /* The last column of a sparse output is not used here. */
    if (block)
        block->header->column_count--;
    if (chunk && chunk->rows > 0 && run_goes_on(step->run))
        step_send(step, 0, chunk, NULL);
    free(chunk);
    step_hand_on(step, lane, block);
}

/* Returns whether the part is done. Either way, the yield follows what it gave. */
static bool try_part(Step *step, Lane *lane, KappaFrame frame, const Cursor *cursor, Part part, Yield *yield) {
    double rows = (double)part.rows;
    int64_t spare_heap = (int64_t)variable_columns(step->code.output_header) * SPARE_ROWS * EXPECTED_VALUE_BYTES;
    Room room = {(int64_t)(MARGIN * yield->rows * rows) + SPARE_ROWS,
                 (int64_t)(MARGIN * yield->heap_bytes * rows) + spare_heap};
    void *layers = part.layers > 1 ? upload_layers(step->run, lane, cursor, part.layers) : NULL;
    Block *block = NULL;
    KappaChunk *chunk = NULL;
    bool fits;

    frame.inputs[0] = (const KappaChunk *)cursor->blocks[0]->memory;
    frame.first = cursor->first;
    frame.count = part.longest;
    frame.join.probes = layers;
    fits = run_goes_on(step->run) &&
           launch_once(&step->code, lane, frame, part.layers, &room, &block, step->next ? NULL : &chunk);
    memory_free(step->run, lane, layers);
    *yield = (Yield){MAX((double)room.rows / rows, yield->rows / (fits ? 2 : 1)),
                     MAX((double)room.heap_bytes / rows, yield->heap_bytes / (fits ? 2 : 1))};
    pass_on(step, lane, block, chunk);
    return fits;
}

static void run_phase(Join *join, Lane *lane, KappaJoinPhase phase, Cursor cursor) {
    Step *step = &join->step;
    KappaFrame frame = {.join = join->table};
    Yield yield;

    frame.join.phase = phase;
    pthread_mutex_lock(&join->lock);
    yield = join->yield;
    pthread_mutex_unlock(&join->lock);
    while (cursor.count > 0 && run_goes_on(step->run)) {
        Part part = next_part(&cursor, rows_per_launch(step, yield));

        if (part.rows == 0 || try_part(step, lane, frame, &cursor, part, &yield))
            advance(&cursor, part);
        if (run_is_cancelled(step->run))
            fail(SQLSTATE_CANCELED, "the statement has ended");
    }
    pthread_mutex_lock(&join->lock);
    join->yield = yield;
    pthread_mutex_unlock(&join->lock);
}

static void join_push(Step *step, Lane *lane, Relation *relation) {
    Join *join = (Join *)step;

    if (relation->input == 1) {
        fill_table(join, lane, relation->blocks[0]);
        return;
    }
    if (step_is_fed(step))
        ADD(step->run->counters.chunks, relation->count);
    if (join->build->header->rows > 0 || step->open.join.keeps_probe_rows)
        run_phase(join, lane, KAPPA_JOIN_PROBE, (Cursor){relation->blocks, relation->count, 0});
}

static void output_unmatched(Step *step, Lane *lane, void *unused) {
    Join *join = (Join *)step;

    (void)unused;
    run_phase(join, lane, KAPPA_JOIN_UNMATCHED, (Cursor){&join->build, 1, 0});
}

/* A run finishes again when its groups come back to be merged. */
static void join_finish(Step *step, Lane *lane) {
    (void)lane;
    if (step->open.join.keeps_build_rows && !((Join *)step)->has_finished)
        schedule_task(step, run_pick_lane(step->run), output_unmatched, NULL);
    ((Join *)step)->has_finished = true;
}

static void join_free(Step *step, Lane *lane) {
    block_release(step->run, lane, ((Join *)step)->build);
}

const StepKind join_step = {sizeof(Join), true, join_open, join_push, join_finish, join_free};
