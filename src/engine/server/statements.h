/* What the runs of one statement share in this engine, whichever of its processes has opened them. */
#ifndef KAPPA_ENGINE_STATEMENTS_H
#define KAPPA_ENGINE_STATEMENTS_H

#include "engine/server/lane.h"

typedef struct Statement {
    int runs;
    int programs;       /* in use */
    int64_t host_bytes; /* that its host bodies have in the shared engine */
    LaneSet lanes;
} Statement;

Statement *statement_enter(int number);
void statement_leave(Statement *statement);
/* The most statements that have had a run open at once since the last call. */
int statements_take_peak(void);

#endif
