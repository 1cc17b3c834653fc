/* What runs record for kappa.stat_activity, kappa.stat_functions and kappa.trace. */
#ifndef KAPPA_MONITOR_H
#define KAPPA_MONITOR_H

#include "nodes/pg_list.h"

#include "monitor/clock.h"
#include "protocol/messages.h"

/* Of a statement's processes, the one whose phase comes last here speaks for it. */
typedef enum Phase {
    PHASE_INACTIVE,
    PHASE_ELSEWHERE, /* no run is open */
    PHASE_AWAITING_WORKERS,
    PHASE_READING,
    PHASE_PACKING,
    PHASE_UNPACKING,
    PHASE_COMPUTING,
    PHASE_COMPILING,
    PHASE_STARTING,
    PHASE_AWAITING_MEMORY,
    PHASE_QUEUED,
    PHASE_COUNT
} Phase;

/* A kernel that fuses more functions than this is counted for the first ones. */
#define MAX_COUNTED_FUNCTIONS 64

/* Whom a run's work is counted for. */
typedef struct Account {
    Oid user;
    int function_count;
    Oid functions[MAX_COUNTED_FUNCTIONS];
} Account;

typedef struct Usage {
    int64 calls;
    int64 rows;
    int64 unbatched_calls;
    int64 compilations;
    int64 compile_ns;
    int64 copy_ns;
    int64 kernel_ns;
    int64 faults;
    int64 registers;
} Usage;

/* Called while preloading. */
void monitor_init(void);

/* activity.c. Only activity_begin and activity_wait_event can throw. */
void activity_begin(const char *function);
void activity_enter(Phase phase, const char *function);
void activity_end(void);
void activity_add_rows(int64 done, int64 expected);
void activity_add_partitions(int64 done, int64 found);
uint32 activity_wait_event(void);

/* Several processes may report one fault. True for the first of them, until the leader has aborted. */
bool activity_claim_fault(void);
void activity_note_abort(void);

/* usage.c */
void account_open(Account *account, const List *functions);
void account_add(const Account *account, const Usage *usage);

/* spans.c */
bool trace_is_on(void);
void trace_add_event(const KappaEvent *event, int slot, const char *function);

#endif
