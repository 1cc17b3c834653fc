/*
 * Table functions. Chunks are either collected and sorted, or they arrive in segments by category and run as they
 * come. The rows of one category are then its flow.
 */
#ifndef KAPPA_ENGINE_TABLE_H
#define KAPPA_ENGINE_TABLE_H

#include "engine/server/run.h"

#define MAX_CHUNK_BYTES MEGABYTES(64)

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
    int64_t rows;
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

typedef void (*TableWork)(Run *run, Lane *lane, void *context);

/* table.c */
Table *table_create(Run *run);
void table_chunk(Run *run, Lane *lane, int input, Block *block, const KappaChunk *segments, Ticket ticket);
void table_finish(Run *run, Ticket ticket, int flags);
void table_free(Run *run, Lane *lane);
/* For a task of the table's: adds another, or something to do when none is left, even after a failure. */
void table_submit(Run *run, int lane, TableWork work, void *context);
void table_after_tasks(Run *run, TableWork work, void *context);
KappaFrame table_frame(const Run *run, const Block *block, int64_t first, int64_t count);
void table_call_body(Run *run, Lane *lane, Flow *flow, const Block *block, const KappaChunk *keys, bool is_last);

/* sizes.c */
void sizes_send(Run *run, const int64_t *starts, int64_t count);

/* flow.c */
Flow *flows_find(Flows *flows, const char *key, size_t key_bytes);
KappaChunk *key_chunk_create(int64_t count, int64_t key_bytes);
KappaChunk *flow_keys(const Flow *flow);
int64_t *output_origins(KappaChunk *output);
int variable_columns(const KappaChunk *header);
Piece *piece_create(Block *block, int64_t start, int64_t rows, const KappaHeapRange *heaps);
Piece *piece_split_last_row(Piece *piece);
void pieces_add(Pieces *pieces, Piece *piece);
void pieces_join(Pieces *to, Pieces *from);
void pieces_free(Run *run, Lane *lane, Pieces *pieces);

/* gather.c */
bool builtin_kernel(const char *source, int64_t cache_bytes, void **kernel);
bool gather_prepare(int64_t cache_bytes);
Block *block_create_zeroed(Run *run, Lane *lane, const KappaChunk *header);
Block *gather(Run *run, Lane *lane, const KappaChunk *shape, const Pieces *pieces);

#endif
