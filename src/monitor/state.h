/* The monitor's shared memory, for the files that write and show it. */
#ifndef KAPPA_MONITOR_STATE_H
#define KAPPA_MONITOR_STATE_H

#include "datatype/timestamp.h"
#include "port/atomics.h"
#include "storage/dsm.h"
#include "storage/spin.h"

#include "monitor/monitor.h"

/* What one process is doing. */
typedef struct Doing {
    Phase phase;
    int leader; /* the index of its leader's entry, or of its own */
    Oid database;
    Oid user;
    char function[KAPPA_NAME_BYTES];
} Doing;

/* One for each backend, with the index of its PGPROC. */
typedef struct Activity {
    slock_t lock; /* for `doing` */
    Doing doing;

    /* Only a leader's are used. */
    pg_atomic_uint64 rows_done;
    pg_atomic_uint64 rows_expected;
    pg_atomic_uint64 partitions_done;
    pg_atomic_uint64 partitions;
    pg_atomic_flag has_fault;
    dsm_handle trace;
} Activity;

extern Activity *activities;

/* A step of an engine's stream, or a phase of a backend. */
typedef struct Span {
    int slot; /* the engine's; NO_SLOT for a backend */
    int lane; /* the stream's number, or the backend's process id */
    int worker;
    int kind; /* KappaEventKind, or Phase */
    int64 start_ns;
    int64 end_ns;
    int64 bytes;
    char function[NAMEDATALEN];
} Span;

#define MAX_SPANS 100000

typedef struct Trace {
    pg_atomic_uint64 count; /* may pass MAX_SPANS */
    Span spans[MAX_SPANS];
} Trace;

/* state.c */
bool may_see_stats_of(Oid user);

/* activity.c */
Activity *leaders_activity(void);
const char *phase_name(Phase phase);

/* usage.c */
Size usage_memory_bytes(void);
void usage_attach_memory(void);

/* spans.c */
dsm_segment *trace_start(void);
void trace_join(void);
void trace_change_phase(Phase ended, const char *function);

#endif
