/* The rows that a node has returned, for a cursor that goes back. */
#ifndef KAPPA_HISTORY_H
#define KAPPA_HISTORY_H

#include "executor/tuptable.h"

typedef struct History History;

/* For virtual slots of this description. A row's tts_tid is kept with it. */
History *history_create(TupleDesc descriptor);
void history_end(History *history);

/* Moves by one row, and fills the slot's values. False if that passes the first row, or the last one so far. */
bool history_step(History *history, bool is_forward, TupleTableSlot *slot);
/* After a step forward has found nothing: the node's next row, or NULL if it has no more. */
void history_add(History *history, TupleTableSlot *slot);

#endif
