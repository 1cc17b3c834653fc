#include "engine/steps/flows/body.h"

#include "engine/runs/emit.h"
#include "engine/runs/host.h"
#include "engine/runs/report.h"

typedef struct Emitter {
    Body *body;
    const KappaChunk *keys;
} Emitter;

KappaFrame body_frame(const Body *body, const Block *block, int64_t first, int64_t count) {
    KappaFrame frame = {.inputs = {(KappaChunk *)block->memory}, .first = first, .count = count};

    for (int i = 1; i < KAPPA_MAX_INPUTS && body->sides[i]; i++)
        frame.inputs[i] = (KappaChunk *)body->sides[i]->memory;
    return frame;
}

void body_send(Body *body, const KappaChunk *output, const KappaChunk *keys) {
    if (emit_allow(&body->step.code, output))
        step_send(&body->step, 0, output, keys);
}

static void send_emitted(void *context, KappaChunk *output, const KappaFrame *frame) {
    (void)frame;
    body_send(((Emitter *)context)->body, output, ((Emitter *)context)->keys);
}

void body_call(Body *body, Lane *lane, Flow *flow, const Block *block, const KappaChunk *keys, bool is_last) {
    Code *code = &body->step.code;
    KappaHostCall call = {.flow = &flow->state,
                          .chunk_offset = flow->offset,
                          .pass = flow->pass,
                          .first_chunk = flow->offset == 0,
                          .last_chunk = is_last};

    for (int i = 0; i < KAPPA_MAX_INPUTS && (i == 0 || body->sides[i]); i++) {
        call.headers[i] = (i == 0 ? block : body->sides[i])->header;
        call.inputs[i] = (i == 0 ? block : body->sides[i])->memory;
    }
    ADD(code->run->counters.chunks, 1);
    host_call(code, lane, &call, send_emitted, &(Emitter){body, keys});
    flow->offset = is_last ? 0 : flow->offset + block->header->rows;
    flow->wants_again |= call.again;
    if (call.stop || (is_last && !flow->wants_again)) {
        STORE(flow->is_done, true);
        host_end_flow(code, lane, &flow->state);
        report_partitions_done(code->run, 1);
    } else if (is_last) {
        flow->pass++;
        flow->wants_again = false;
    }
}
