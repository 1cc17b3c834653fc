/* What a table function's run keeps, for the two files that schedule its rows. */
#ifndef KAPPA_ENGINE_TABLE_STATE_H
#define KAPPA_ENGINE_TABLE_STATE_H

#include "engine/steps/flows/flows.h"

struct Table {
    pthread_mutex_t lock;
    KappaChunk *shapes[KAPPA_MAX_INPUTS];
    Pieces side_pieces[KAPPA_MAX_INPUTS];
    Block *sides[KAPPA_MAX_INPUTS];
    Flows flows;
    Pieces collected; /* to be sorted */
    int64_t collected_bytes;
    bool is_too_large;
    bool has_sent_sizes;
    int64_t backlog_limit;
    int64_t parked_bytes; /* of the blocks that parked pieces keep alive */
    int64_t parked_floor; /* what remained after they were last compacted */
    int64_t side_bytes;
    int64_t queued_tasks;
    Bytes afterwards; /* of Job */
    Bytes held_tickets;
    Ticket finish;
    bool again;
};

typedef struct Job {
    TableWork work;
    void *context;
} Job;

typedef struct TableTask {
    Task task;
    Run *run;
    void (*work)(struct TableTask *task, Lane *lane);
    Pieces pieces;
    Flow *flow;
    bool is_last;
    KappaChunk *segments;
    Job job;
} TableTask;

/* All of these need the table's lock. */

/* table.c */
void table_queue(Run *run, int lane, TableTask task);

/* segments.c */
void segments_add(Run *run, int input, Block *block, const KappaChunk *segments);
void segments_compact(Run *run, Lane *lane);
void segments_finish(Run *run);

#endif
