/* A flow is a partition that a table function runs chunk by chunk. This is their list, and their keys. */
#ifndef KAPPA_ENGINE_FLOW_H
#define KAPPA_ENGINE_FLOW_H

#include "engine/relations/pieces.h"

typedef struct Flow {
    struct Flow *next; /* in order of arrival */
    struct Flow *next_in_bucket;
    Pieces parked; /* rows that wait, because a body must be told which chunk is its last */
    int64_t rows;
    int lane;
    bool is_done; /* stopped, or finished without asking for another pass */

    /* Only the flow's lane touches these. */
    void *state;
    int64_t offset;
    int pass;
    bool wants_again;

    size_t key_bytes;
    char key[];
} Flow;

typedef struct FlowList {
    Flow *first;
    Flow *last;
    int64_t count;
    Flow **buckets;
    int64_t bucket_count;
} FlowList;

/* Creates the flow, without a lane, if the key is new. */
Flow *flow_find(FlowList *flows, const char *key, size_t key_bytes);
/* The chunk that follows an output, with room for its partitions' keys. */
KappaChunk *key_chunk_create(int64_t count, int64_t key_bytes);
KappaChunk *flow_keys(const Flow *flow);

#endif
