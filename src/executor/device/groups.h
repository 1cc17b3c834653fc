/* The groups that a KappaAgg gets from the device. Past work_mem they are kept on disk. */
#ifndef KAPPA_GROUPS_H
#define KAPPA_GROUPS_H

#include "nodes/execnodes.h"
#include "utils/tuplestore.h"

#include "columns/unpack.h"
#include "client/run.h"

typedef struct GroupStore {
    MemoryContext context;
    Tuplestorestate *chunks; /* NULL until one comes */
    TupleTableSlot *slot;
    int64 count;
    KappaChunk *chunk; /* the group that was read last is its `row` */
    int64 row;
} GroupStore;

/* How SQL compares the keys. */
typedef struct Grouping {
    List *equalities; /* OIDs, as are these two */
    List *orderings;
    List *collations;
} Grouping;

/* A run's `consume`. The store starts zeroed, with a context. */
void groups_keep(KappaOutput *output, void *store);
bool groups_next(GroupStore *store);
void groups_clear(GroupStore *store);
const char *groups_cell(const GroupStore *store);

/* Has the run merge the groups whose keys SQL finds equal, and leaves the result in the store. */
void groups_merge(GroupStore *store, KappaRun *run, const KappaProgram *program, const Grouping *grouping,
                  PlanState *node);

#endif
