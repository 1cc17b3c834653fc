/* Input that is collected whole, and then sorted into partitions on the device. */
#ifndef KAPPA_ENGINE_SORT_H
#define KAPPA_ENGINE_SORT_H

#include "engine/steps/flows/flows.h"

/* Complete, so any lane may read it. Each list of starts ends with one more entry: the number of rows. */
typedef struct Sorted {
    Block *block; /* every column in order, with heaps in the order of the rows */
    int64_t partition_count;
    int64_t *starts;           /* of the partitions, in host memory */
    int64_t *partition_starts; /* the same on the device, as is all that follows */

    /* With sort.wants_keys: in host memory, a row of partition keys for each partition. NULL if there are none. */
    KappaChunk *keys;

    /* Without it. */
    int64_t peer_count;
    int64_t *peer_starts; /* without keys to order by, a partition is one group of peers */
    KappaPlace *places;   /* one for each row; NULL if there are no keys at all */
} Sorted;

/* Runs partitions [first, first + count). */
typedef void (*PartitionWork)(Run *run, Lane *lane, const Sorted *sorted, int64_t first, int64_t count);

/* sort.c */
/* Frees the pieces. No rows make no partition if there are keys to partition by, and otherwise one. */
Sorted *sort_pieces(Run *run, Lane *lane, const KappaChunk *shape, Pieces *pieces);
/* The first row of each partition, of the first columns, which must not be arrays. */
Block *sorted_first_rows(Run *run, Lane *lane, const Sorted *sorted, int column_count);
void sorted_free(Run *run, Lane *lane, Sorted *sorted);

/* partitions.c */
/* Takes over the rows, and starts the program on them. */
void partitions_run(Run *run, Lane *lane, Sorted *sorted);
/* An aligned copy of some rows of the program's columns, as a host body needs. */
Block *sorted_slice(Run *run, Lane *lane, const Sorted *sorted, int64_t start, int64_t rows);
/*
 * Has all the run's lanes do `work` on ranges of at most `most` partitions, and returns at once; FINISH is answered
 * when they are done. A giant partition starts first, in a range of its own.
 */
void partitions_spread(Run *run, const Sorted *sorted, int64_t most, PartitionWork work);

#endif
