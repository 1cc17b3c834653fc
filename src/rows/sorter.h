/* Input that the engine needs in partitions and in order. Either the device sorts it, or PostgreSQL has. */
#ifndef KAPPA_SORTER_H
#define KAPPA_SORTER_H

#include "nodes/parsenodes.h"

#include "columns/builder.h"
#include "columns/keys.h"
#include "client/run.h"

/* One key, as a node that a plan can carry. `source` is its batch column. Lists have the partition's keys first. */
List *sort_key(int source, const Node *expression, const SortGroupClause *clause, bool is_partition);

/* Why PostgreSQL must sort, for EXPLAIN; NULL if the device can. `rows` and `width` are the planner's estimates. */
const char *sort_refusal(List *keys, double rows, int width);
/* The reason to show when the estimate was wrong. */
#define SORT_TOO_LARGE "the input exceeds kappa.device_memory_limit"
/* Whether one device puts the partitions in PostgreSQL's order too. */
bool sort_keeps_order(List *keys);

/* For KappaRunOptions.sort. `values` and `sources` are as for builder_create. */
KappaSort sort_describe(List *values, List *sources, List *keys, bool is_presorted);

/* Makes the chunks of unsorted rows: the values, then the keys that are not among them. */
ChunkBuilder *sort_builder(const char *function, List *values, List *sources, List *keys);
/*
 * Runs the unsorted rows that all processes have sent, and consumes their output. False if they outgrew the device.
 * Nothing has run then: destroy the run, and read the input again, presorted, into a new one.
 */
bool sort_finish(KappaRun *run);

/*
 * Sends rows that are in the order of all the keys, from the leader. They run in batches of whole partitions, so both
 * sorter_add and sorter_finish may consume output. A partition that cannot fit is an error.
 */
typedef struct Sorter Sorter;

Sorter *sorter_create(KappaRun *run, const char *function, List *values, List *sources, List *keys,
                      int extra_row_bytes);
/* Has `keys` list the partitions of the batch that is running, whose numbers come back with its output. */
void sorter_list_keys(Sorter *sorter, Keys *keys);
void sorter_add(Sorter *sorter, const Batch *batch);
void sorter_finish(Sorter *sorter);
void refuse_partition(const char *function);

#endif
