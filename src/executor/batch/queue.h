/* The chunks that a KappaScan has in flight. Rows come out in the order in which they went in. */
#ifndef KAPPA_QUEUE_H
#define KAPPA_QUEUE_H

#include "rows/reader.h"
#include "executor/batch/backlog.h"
#include "executor/nodes.h"

typedef struct ChunkQueue ChunkQueue;

/*
 * One pass over the reader, of at most `most_rows`. With foresight, a row raises its error only once it is asked for.
 * Everything lives in the current context.
 */
ChunkQueue *queue_create(CustomScanState *node, Reader *reader, int64 most_rows, Foresight *foresight,
                         KappaStats *stats);
/* Fills the node's scan slot, allocating in the current context; false at the end. */
bool queue_next(ChunkQueue *queue, TupleTableSlot *slot);
void queue_end(ChunkQueue *queue);

/* scan.c: NULL unless the node is a KappaScan. */
Reader *scan_reader(PlanState *node);

/* The entries of custom_scan_tlist that the device computes. */
List *device_expressions(const CustomScan *plan);

#endif
