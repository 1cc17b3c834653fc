/* A run is a list of steps at work for one statement. This is what they share: lanes, memory and the first failure. */
#ifndef KAPPA_ENGINE_RUN_H
#define KAPPA_ENGINE_RUN_H

#include "engine/server/connection.h"
#include "engine/server/statements.h"

/* A request that awaits its DONE. */
typedef struct Ticket {
    Connection *connection;
    int64_t job;
} Ticket;

typedef struct Run {
    struct Run *next;
    uint64_t id;
    Connection *owner;
    int references;
    int next_lane;
    KappaOpen open;
    Statement *statement;
    LaneSet *lanes; /* its own, or its statement's */
    LaneSet own_lanes;
    struct Step *steps[KAPPA_MAX_STEPS];
    int step_count; /* fewer than were asked for, if one could not be opened */
    int first_step; /* of the pipeline that is being fed */
    Bytes statuses; /* those of its programs */
    bool has_host_code;

    bool is_over; /* failed or closed: what is still queued is skipped */
    Failure failure;
    KappaCounters counters;
    KappaStepCounters step_counters[KAPPA_MAX_STEPS];
    int64_t printed_bytes;
    int64_t host_bytes;    /* its part of its statement's */
    bool is_short_of_room; /* its memory_limit is what the device has, which is less than the setting */

    pthread_mutex_t lock; /* for the failure, and all that follows */
    int tasks;            /* queued or running */
    Ticket finish;        /* the FINISH that is under way, if any */
    int finished_steps;
    bool wants_again; /* its answer has KAPPA_AGAIN */

    void *allocations; /* a search tree */
    int64_t reserved_bytes;
    int64_t memory_bytes;
    int64_t block_bytes; /* the share of that in blocks */
    int64_t side_bytes;  /* and of those in a table function's side tables */
    int64_t model_bytes; /* the share of its memory in models */
    struct DeviceModel **models;
    Bytes ranges; /* those that it has read */
} Run;

Run *run_create(Connection *owner, uint64_t id, const KappaOpen *open);
/* Tells the backend that the run has closed. Its steps and its memory are gone by now. */
void run_free(Run *run);
/* Where a program of this step reports errors: the status `wanted` if that is free. Returns its index, or -1. */
int run_take_status(Run *run, int step, int wanted);

int run_pick_lane(Run *run);
bool run_wait(Run *run, Lane *lane);
void run_stop(Run *run, int32_t why);
void run_note_failure(Run *run, Lane *lane);

/* These two use up the ticket. */
void run_answer(Run *run, Ticket ticket, int flags);
void run_answer_finish(Run *run, Ticket ticket, int flags);
/* Without `keys`, a table-like run's output has none. */
void run_send_output(Run *run, int64_t job, const KappaChunk *output, const KappaChunk *keys);

static inline bool run_is_cancelled(const Run *run) {
    return LOAD(control->cancelled[KAPPA_CANCEL_PLACE(run->id)]) == run->id;
}

/* Whether the calling thread should do more for the run. */
static inline bool run_goes_on(const Run *run) {
    return !failure.status.is_set && !LOAD(run->is_over);
}

#endif
