/* Rows that run as they come: each chunk's segments join their flows, which park rows until their lane is due. */
#ifndef KAPPA_ENGINE_SEGMENTS_H
#define KAPPA_ENGINE_SEGMENTS_H

#include "engine/steps/flows/body.h"

typedef struct Segments {
    Body *body;
    pthread_mutex_t lock;
    KappaChunk *shape; /* NULL until a chunk has come */
    FlowList flows;
    bool has_sent_sizes;
    bool is_repeating;    /* the input is being read again */
    int64_t parked_bytes; /* of the blocks that parked pieces keep alive */
    int64_t parked_floor; /* what remained after they were last compacted */
    int64_t queued_tasks;
    Bytes held_tickets;
} Segments;

/* Takes over the relation's ticket, and answers it once the lanes are not far behind. */
void segments_push(Segments *segments, Lane *lane, Relation *relation);
/* Ends a pass: runs the rows that wait. */
void segments_finish(Segments *segments);
void segments_free(Segments *segments, Lane *lane);

#endif
