/* BUILD: collects its input, and at the finish gives it to its JOIN as one block. */
#include "engine/relations/gather.h"
#include "engine/runs/report.h"
#include "engine/steps/step.h"

typedef struct BuildSide {
    Step step;
    pthread_mutex_t lock;
    Pieces collected;
    int64_t held_bytes;
} BuildSide;

static void build_open(Step *step, Lane *lane, const char **payload) {
    (void)payload;
    pthread_mutex_init(&((BuildSide *)step)->lock, NULL);
    gather_prepare(step->run, lane);
}

/* A tight copy costs a launch, so blocks stay as they are while memory is ample. */
static void collect(BuildSide *build, Lane *lane, Block *block) {
    Run *run = build->step.run;
    Pieces pieces = {0};
    int64_t bytes;

    if (ADD(build->held_bytes, block->header->bytes) <= run->open.memory_limit / 16)
        pieces_add(&pieces, piece_of_block(block));
    else
        pieces = pieces_to_keep(run, lane, block, &bytes);
    pthread_mutex_lock(&build->lock);
    pieces_join(&build->collected, &pieces);
    pthread_mutex_unlock(&build->lock);
}

static void build_push(Step *step, Lane *lane, Relation *relation) {
    for (int i = 0; i < relation->count; i++)
        collect((BuildSide *)step, lane, relation->blocks[i]);
}

static Block *join_pieces(Step *step, Lane *lane, const Pieces *pieces) {
    Block *block;

    if (pieces->first && pieces->first == pieces->last)
        return block_hold(pieces->first->block);
    report_start_work(step->run, lane);
    block = gather(step->run, lane, step->code.output_header, pieces);
    report_stop_timer(step->run, lane);
    report_await_work(step->run, lane, step->number);
    return block;
}

static void build_finish(Step *step, Lane *lane) {
    BuildSide *build = (BuildSide *)step;
    Block *block = join_pieces(step, lane, &build->collected);

    pieces_free(step->run, lane, &build->collected);
    if (block && run_goes_on(step->run)) {
        step_count_output(step, block->header->rows);
        step_push(step->next, lane, &(Relation){.input = 1, .count = 1, .blocks = &block});
    }
    block_release(step->run, lane, block);
}

static void free_collected(Step *step, Lane *lane) {
    pieces_free(step->run, lane, &((BuildSide *)step)->collected);
}

const StepKind build_step = {sizeof(BuildSide), false, build_open, build_push, build_finish, free_collected};
