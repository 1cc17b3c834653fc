/*
 * FLOWS: a table function. Its side tables come first. Its first input then comes either whole from a SORT, or from
 * backends in segments, which run as they come. Every input brings at least one chunk, if only an empty one.
 */
#include "engine/relations/gather.h"
#include "engine/runs/emit.h"
#include "engine/steps/flows/partitions.h"
#include "engine/steps/flows/segments.h"
#include "engine/steps/sort/sorted.h"

typedef struct Flows {
    Body body;
    Segments segments;
    pthread_mutex_t side_lock;
    Pieces side_pieces[KAPPA_MAX_INPUTS]; /* until the first input begins */
} Flows;

static void flows_open(Step *step, Lane *lane, const char **payload) {
    Flows *flows = (Flows *)step;

    (void)payload;
    step->code.emits = true;
    flows->segments = (Segments){.body = &flows->body, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_mutex_init(&flows->side_lock, NULL);
    gather_prepare(step->run, lane);
}

static void add_to_side(Flows *flows, int input, Block *block) {
    emit_note_input(&flows->body.step.code, block->header);
    pthread_mutex_lock(&flows->side_lock);
    pieces_add(&flows->side_pieces[input], piece_of_block(block));
    pthread_mutex_unlock(&flows->side_lock);
}

/* The failure is noted under the lock, so that no other worker's chunk runs without its side tables. */
static void gather_sides(Flows *flows, Lane *lane) {
    Run *run = flows->body.step.run;

    pthread_mutex_lock(&flows->side_lock);
    for (int i = 1; i < KAPPA_MAX_INPUTS && flows->side_pieces[i].first; i++) {
        Pieces *pieces = &flows->side_pieces[i];
        Block *side = flows->body.sides[i] = gather(run, lane, pieces->first->block->header, pieces);

        run->side_bytes += side ? side->header->bytes : 0;
        pieces_free(run, lane, pieces);
    }
    run_note_failure(run, lane);
    pthread_mutex_unlock(&flows->side_lock);
}

static void flows_push(Step *step, Lane *lane, Relation *relation) {
    Flows *flows = (Flows *)step;

    if (relation->input > 0) {
        add_to_side(flows, relation->input, relation->blocks[0]);
        return;
    }
    gather_sides(flows, lane);
    if (relation->sorted) {
        flows->body.sorted = relation->sorted;
        emit_note_input(&step->code, relation->sorted->block->header);
        partitions_run(&flows->body);
    } else if (relation->count > 0) {
        segments_push(&flows->segments, lane, relation);
    }
}

static void flows_finish(Step *step, Lane *lane) {
    Flows *flows = (Flows *)step;

    if (step->number == 0)
        segments_finish(&flows->segments);
    sorted_free(step->run, lane, flows->body.sorted);
    flows->body.sorted = NULL;
}

static void flows_free(Step *step, Lane *lane) {
    Flows *flows = (Flows *)step;

    segments_free(&flows->segments, lane);
    sorted_free(step->run, lane, flows->body.sorted);
    for (int i = 0; i < KAPPA_MAX_INPUTS; i++) {
        pieces_free(step->run, lane, &flows->side_pieces[i]);
        block_release(step->run, lane, flows->body.sides[i]);
    }
}

const StepKind flows_step = {sizeof(Flows), false, flows_open, flows_push, flows_finish, flows_free};
