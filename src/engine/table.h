/* Table functions. Chunks arrive sorted into segments by category; the rows of one category are its flow. */
#ifndef KAPPA_ENGINE_TABLE_H
#define KAPPA_ENGINE_TABLE_H

#include "engine/run.h"

/* Consecutive rows of a block, holding a reference to it. */
typedef struct Piece {
    struct Piece *next;
    Block *block;
    int64_t start;
    int64_t rows;
    KappaHeapRange heaps[]; /* one for each variable-length column */
} Piece;

typedef struct Pieces {
    Piece *first;
    Piece *last;
    int64_t rows;
    int64_t bytes; /* roughly */
} Pieces;

typedef struct Flow {
    struct Flow *next; /* in order of arrival */
    struct Flow *next_in_bucket;
    Pieces parked; /* rows that wait, because a body must be told which chunk is its last */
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

typedef struct Flows {
    Flow *first;
    Flow *last;
    int64_t count;
    Flow **buckets;
    int64_t bucket_count;
} Flows;

/* table.c */
Table *table_create(Run *run);
void table_chunk(Run *run, Lane *lane, int input, Block *block, const KappaChunk *segments, Ticket ticket);
void table_finish(Run *run, Ticket ticket);
void table_free(Run *run, Lane *lane);

/* flow.c */
Flow *flows_find(Flows *flows, const char *key, size_t key_bytes);
KappaChunk *flows_keys(const Flow *first, int64_t count);
int variable_columns(const KappaChunk *header);
Piece *piece_create(Block *block, int64_t start, int64_t rows, const KappaHeapRange *heaps);
Piece *piece_split_last_row(Piece *piece);
void pieces_add(Pieces *pieces, Piece *piece);
void pieces_join(Pieces *to, Pieces *from);
Pieces pieces_take(Pieces *pieces, int64_t most_rows);
void pieces_free(Run *run, Lane *lane, Pieces *pieces);

/* gather.c */
bool gather_prepare(int64_t cache_bytes);
Block *gather(Run *run, Lane *lane, const KappaChunk *shape, const Pieces *pieces);

#endif
