#include "engine/steps/step.h"

void step_claim_failure(const Step *step) {
    if (failure.status.is_set && failure.step == 0)
        failure.step = step->number + 1;
}

void step_push(Step *step, Lane *lane, Relation *relation) {
    step->kind->push(step, lane, relation);
    step_claim_failure(step);
}

void step_count_output(Step *step, int64_t rows) {
    ADD(step->run->step_counters[step->number].rows, rows);
}

void step_hand_on(Step *step, Lane *lane, Block *block) {
    if (block && block->header->rows > 0 && run_goes_on(step->run)) {
        step_count_output(step, block->header->rows);
        step_push(step->next, lane, &(Relation){.count = 1, .blocks = &block});
    }
    block_release(step->run, lane, block);
}

void step_send(Step *step, int64_t job, const KappaChunk *output, const KappaChunk *keys) {
    step_count_output(step, output->rows);
    run_send_output(step->run, job, output, keys);
}
