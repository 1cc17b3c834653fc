/* Paths whose top operator is a join, and the joins that an aggregation can go on from. */
#ifndef KAPPA_PATHS_JOIN_H
#define KAPPA_PATHS_JOIN_H

#include "nodes/pathnodes.h"

/* One pair of rels that PostgreSQL has found it legal to join. */
typedef struct JoinWay {
    RelOptInfo *joined;
    RelOptInfo *probe;
    RelOptInfo *build;
    JoinType type;
    List *restrictions;
} JoinWay;

/* `ways` are those of the search that has ended in `joined`. */
void add_join_path(PlannerInfo *root, RelOptInfo *joined, List *ways);

#endif
