/* LOAD: the chunk becomes a range of the table cache, whose id is the one uniform. The output is empty. */
#include "engine/relations/ranges.h"
#include "engine/steps/step.h"

static void load_push(Step *step, Lane *lane, Relation *relation) {
    const Block *block = relation->blocks[0];
    KappaChunk *nothing = allocate_zeroed(KAPPA_ALIGNMENT);

    chunk_lay_out(nothing, 0);
    if (range_store(*(uint64_t *)chunk_values(step->code.uniforms, 0), lane, block->memory, block->header->bytes))
        step_send(step, relation->ticket.job, nothing, NULL);
    free(nothing);
}

const StepKind load_step = {.bytes = sizeof(Step), .push = load_push};
