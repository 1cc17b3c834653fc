/* A table function's body and its side tables, whichever way the rows of its first input come. */
#ifndef KAPPA_ENGINE_BODY_H
#define KAPPA_ENGINE_BODY_H

#include "engine/steps/flows/flow.h"
#include "engine/steps/step.h"

#define MAX_CHUNK_BYTES MEGABYTES(64)

typedef struct Body {
    Step step;
    Block *sides[KAPPA_MAX_INPUTS];
    struct Sorted *sorted; /* while sorted rows run */
} Body;

KappaFrame body_frame(const Body *body, const Block *block, int64_t first, int64_t count);
/* Has a host body run one chunk of a flow. */
void body_call(Body *body, Lane *lane, Flow *flow, const Block *block, const KappaChunk *keys, bool is_last);
void body_send(Body *body, const KappaChunk *output, const KappaChunk *keys);

/* The last column of a sparse output. */
static inline int64_t *output_origins(KappaChunk *output) {
    return chunk_values(output, (int)output->column_count - 1);
}

#endif
