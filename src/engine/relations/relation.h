/* What a step is given: rows on the device. */
#ifndef KAPPA_ENGINE_RELATION_H
#define KAPPA_ENGINE_RELATION_H

#include "engine/relations/block.h"

typedef struct Relation {
    int input; /* 0, or the number of a table function's side table; 1 for groups that come back, or a build side */
    int count;
    Block **blocks;             /* a step that keeps one takes a reference */
    const KappaChunk *segments; /* of its one block, for flows that run as their rows come */
    struct Sorted *sorted;      /* instead of blocks, from a SORT; the step takes it over */
    Ticket ticket;              /* from a backend; a step that takes it over, to answer later, clears the connection */
} Relation;

#endif
