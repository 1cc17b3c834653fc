/* How much of a statement must run on kappa.stored_device, judged by the tables and functions that it names. */
#ifndef KAPPA_STORED_REACH_H
#define KAPPA_STORED_REACH_H

#include "nodes/parsenodes.h"
#include "nodes/plannodes.h"

typedef enum Reach {
    REACH_NOTHING,
    REACH_WRAPPERS, /* the cuda calls that other functions make */
    REACH_ALL       /* a statement holds one lease, so its other calls go to the same device */
} Reach;

Reach reach_of_writing(List *tables);

typedef struct QueryUse {
    Reach reach;
    List *functions;        /* that it may call */
    bool aggregates_values; /* it has an aggregate or a window but no table, as an immutable function's query may */
} QueryUse;

QueryUse query_use(Query *query);

/* A plan keeps what its query reached, since constant folding can leave no trace of a call. */
void plan_note_reach(PlannedStmt *statement, Reach reach);
Reach reach_of_plan(const PlannedStmt *statement);

#endif
