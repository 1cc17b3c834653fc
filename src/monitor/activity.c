/* Recording what this process is doing, and how far its statement has come. */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/wait_event.h"

#include "monitor/state.h"
#include "pool/pool.h"

static const struct {
    const char *name;
    const char *wait_event; /* NULL if kappa never sleeps in the phase */
} phases[PHASE_COUNT] = {
    [PHASE_ELSEWHERE] = {"other work"},
    [PHASE_AWAITING_WORKERS] = {"awaiting workers", "KappaWorkers"},
    [PHASE_READING] = {"reading"},
    [PHASE_PACKING] = {"packing", "KappaSend"},
    [PHASE_UNPACKING] = {"unpacking"},
    [PHASE_COMPUTING] = {"computing", "KappaDevice"},
    [PHASE_COMPILING] = {"compiling", "KappaCompile"},
    [PHASE_STARTING] = {"starting", "KappaEngineStart"},
    [PHASE_AWAITING_MEMORY] = {"awaiting memory", "KappaMemory"},
    [PHASE_QUEUED] = {"queued", "KappaQueue"},
};

static Activity *own_activity(void) {
    return &activities[MyProc - ProcGlobal->allProcs];
}

Activity *leaders_activity(void) {
    return &activities[group_leader() - ProcGlobal->allProcs];
}

const char *phase_name(Phase phase) {
    return phases[phase].name;
}

/* For each run that opens, and before that for plain SQL that waits. The process is shown until activity_end. */
void activity_begin(const char *function) {
    Activity *own = own_activity();
    Doing doing = {.phase = PHASE_ELSEWHERE,
                   .leader = (int)(leaders_activity() - activities),
                   .database = MyDatabaseId,
                   .user = GetSessionUserId(),
                   .function = "plain SQL"};

    if (own->doing.phase == PHASE_INACTIVE) {
        SpinLockAcquire(&own->lock);
        own->doing = doing;
        SpinLockRelease(&own->lock);
    }
    trace_join();
    activity_enter(PHASE_STARTING, function);
}

/* Without a function, it stays the same. */
void activity_enter(Phase phase, const char *function) {
    Activity *own = own_activity();
    bool is_new_function = function && strncmp(own->doing.function, function, KAPPA_NAME_BYTES - 1) != 0;

    if (own->doing.phase == PHASE_INACTIVE || (own->doing.phase == phase && !is_new_function))
        return;
    trace_change_phase(own->doing.phase, own->doing.function);
    SpinLockAcquire(&own->lock);
    own->doing.phase = phase;
    if (is_new_function)
        strlcpy(own->doing.function, function, KAPPA_NAME_BYTES);
    SpinLockRelease(&own->lock);
}

/* Every statement of the server passes here, so it takes no lock unless the statement used a device. */
pg_attribute_hot void activity_end(void) {
    Activity *own = own_activity();

    if (own->doing.phase != PHASE_INACTIVE)
        activity_enter(PHASE_INACTIVE, NULL);
    pg_atomic_write_u64(&own->rows_done, 0);
    pg_atomic_write_u64(&own->rows_expected, 0);
    pg_atomic_write_u64(&own->partitions_done, 0);
    pg_atomic_write_u64(&own->partitions, 0);
}

void activity_add_rows(int64 done, int64 expected) {
    pg_atomic_add_fetch_u64(&leaders_activity()->rows_done, done);
    pg_atomic_add_fetch_u64(&leaders_activity()->rows_expected, expected);
}

void activity_add_partitions(int64 done, int64 found) {
    pg_atomic_add_fetch_u64(&leaders_activity()->partitions, found);
    pg_atomic_add_fetch_u64(&leaders_activity()->partitions_done, done);
}

bool activity_claim_fault(void) {
    return pg_atomic_test_set_flag(&leaders_activity()->has_fault);
}

void activity_note_abort(void) {
    pg_atomic_clear_flag(&own_activity()->has_fault);
}

/* Before PostgreSQL 17, extensions share one wait event. */
uint32 activity_wait_event(void) {
    static uint32 known[PHASE_COUNT];
    Phase phase = own_activity()->doing.phase;

#if PG_VERSION_NUM >= 170000
    if (known[phase] == 0 && phases[phase].wait_event)
        known[phase] = WaitEventExtensionNew(phases[phase].wait_event);
#endif
    return known[phase] != 0 ? known[phase] : PG_WAIT_EXTENSION;
}
