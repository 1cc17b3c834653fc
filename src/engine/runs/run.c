#include "engine/runs/run.h"

#include "engine/server/blame.h"
#include "engine/server/ledger.h"
#include "engine/server/limits.h"
#include "engine/server/waits.h"

typedef struct TakenStatus {
    KappaStatus *status;
    int step;
} TakenStatus;

static bool status_is_taken[KAPPA_MAX_SHARED_RUNS];

static const TakenStatus *statuses_of(const Run *run, size_t *count) {
    *count = run->statuses.size / sizeof(TakenStatus);
    return (const TakenStatus *)run->statuses.data;
}

/* A table-like run's lanes may wait for the backend. On the CPU, whole chunks are the best unit of parallel work. */
static bool needs_own_lanes(const KappaOpen *open) {
    return open->is_table || (device == &cpu_device && !lanes_are_scarce());
}

Run *run_create(Connection *owner, uint64_t id, const KappaOpen *open) {
    Run *run = allocate(sizeof(Run));

    *run = (Run){.id = id,
                 .owner = connection_hold(owner),
                 .references = 1,
                 .open = *open,
                 .statement = statement_enter(open->statement),
                 .own_lanes.lock = PTHREAD_MUTEX_INITIALIZER,
                 .lock = PTHREAD_MUTEX_INITIALIZER};
    run->lanes = needs_own_lanes(open) ? &run->own_lanes : &run->statement->lanes;
    run->open.streams = lanes_acquire(run->lanes, open->streams);
    limits_open_run(open);
    return run;
}

void run_free(Run *run) {
    size_t count;
    const TakenStatus *taken = statuses_of(run, &count);

    for (size_t i = 0; i < count; i++) {
        blame_forget(taken[i].status);
        taken[i].status->is_set = taken[i].status->is_stopped = 0;
        STORE(status_is_taken[taken[i].status - control->statuses], false);
    }
    limits_close_run(run->has_host_code);
    ledger_return(run->open.statement, (Claim){.reserved = run->reserved_bytes});
    lanes_release(&run->own_lanes);
    ADD(run->statement->programs, -(int)count);
    ADD(run->statement->host_bytes, -run->host_bytes);
    statement_leave(run->statement);
    connection_send(run->owner, (KappaMessage){.type = KAPPA_CLOSED, .run = run->id}, NULL, 0, NULL, 0);
    connection_release(run->owner);
    bytes_free(&run->statuses);
    bytes_free(&run->failure.detail);
    free(run);
}

int run_take_status(Run *run, int step, int wanted) {
    int count = engine_is_shared ? KAPPA_MAX_SHARED_RUNS : KAPPA_MAX_RUNS;

    if (LOAD(run->statement->programs) >= KAPPA_MAX_RUNS) {
        fail(SQLSTATE_LIMIT, "a statement cannot have more than %d kernels in use at once", KAPPA_MAX_RUNS);
        return -1;
    }
    for (int tries = 0; tries < count; tries++) {
        int index = (wanted + tries) % count;

        if (!__atomic_exchange_n(&status_is_taken[index], true, __ATOMIC_ACQ_REL)) {
            bytes_add(&run->statuses, &(TakenStatus){&control->statuses[index], step}, sizeof(TakenStatus));
            ADD(run->statement->programs, 1);
            return index;
        }
    }
    fail(SQLSTATE_LIMIT, "an engine cannot have more than %d kernels in use at once", count);
    return -1;
}

int run_pick_lane(Run *run) {
    return (int)((unsigned)(ADD(run->next_lane, 1) - 1) % (unsigned)run->open.streams);
}

/* Waits for the lane's stream. What a kernel raised outranks the fault that may have followed. */
bool run_wait(Run *run, Lane *lane) {
    bool ok = engine_is_shared ? watched_wait(lane, &run->is_over) : lane_wait(lane);
    size_t count;
    const TakenStatus *taken = statuses_of(run, &count);

    for (size_t i = 0; i < count; i++) {
        if (LOAD(taken[i].status->is_set)) {
            failure.status = *taken[i].status;
            failure.step = taken[i].step + 1;
            /* Generated code names no function and no line. */
            failure.is_too_large = run->open.has_fallback && !failure.status.function[0] && failure.status.line == 0;
            return false;
        }
    }
    /* In the shared engine that would tell one statement of another. */
    if (!ok && !engine_is_shared)
        blame_device_fault(run->open.name);
    return ok;
}

/* Host bodies learn of it at their next call into the engine, and kernels if they ask kappa::is_cancelled. */
void run_stop(Run *run, int32_t why) {
    size_t count;
    const TakenStatus *taken = statuses_of(run, &count);

    STORE(run->is_over, true);
    for (size_t i = 0; i < count; i++)
        __atomic_fetch_or(&taken[i].status->is_stopped, why, __ATOMIC_SEQ_CST);
    connection_wake_waiters(run->owner);
}

/* Makes the calling thread's failure, if it has one, the run's. */
void run_note_failure(Run *run, Lane *lane) {
    if (!failure.status.is_set)
        return;
    run_wait(run, lane);
    failure.is_too_large |=
        (run->open.is_chain || run->open.has_fallback) && strcmp(failure.status.sqlstate, SQLSTATE_MEMORY) == 0;
    pthread_mutex_lock(&run->lock);
    if (!run->failure.status.is_set) {
        run->failure = failure;
        failure.detail = (Bytes){0};
    }
    pthread_mutex_unlock(&run->lock);
    run_stop(run, KAPPA_RUN_OVER);
}

/* Sends DONE, or the run's failure. */
static void answer(Run *run, Ticket ticket, int flags, int step_count) {
    static const Failure ended = {
        {.is_set = 1, .sqlstate = SQLSTATE_CANCELED, .message = "the statement has ended"}, {0}, 0, false};
    KappaMessage done = {.type = KAPPA_DONE, .flags = flags, .run = run->id, .job = ticket.job};

    if (!LOAD(run->is_over)) {
        connection_send(ticket.connection, done, &run->counters, sizeof(run->counters), run->step_counters,
                        (size_t)step_count * sizeof(KappaStepCounters));
    } else {
        pthread_mutex_lock(&run->lock);
        connection_send_failure(ticket.connection, run->id, ticket.job,
                                run->failure.status.is_set ? &run->failure : &ended);
        pthread_mutex_unlock(&run->lock);
    }
    connection_release(ticket.connection);
}

void run_answer(Run *run, Ticket ticket, int flags) {
    answer(run, ticket, flags, 0);
}

void run_answer_finish(Run *run, Ticket ticket, int flags) {
    answer(run, ticket, flags, run->step_count);
}

void run_send_output(Run *run, int64_t job, const KappaChunk *output, const KappaChunk *keys) {
    static const union {
        struct {
            KappaChunk chunk;
            KappaColumn column;
        };
        char bytes[KAPPA_ALIGNMENT];
    } no_keys = {{{.bytes = KAPPA_ALIGNMENT, .column_count = 1}, {.width = sizeof(KappaSpan), .is_variable = true}}};
    KappaMessage message = {.type = KAPPA_OUTPUT, .run = run->id, .job = job};

    if (run->open.is_table) {
        keys = keys ? keys : &no_keys.chunk;
        connection_wait_for_room(run->owner, &run->is_over);
    }
    if (LOAD(run->is_over))
        return;
    ADD(run->counters.bytes_out, output->bytes);
    if (run->open.is_table || engine_is_shared)
        connection_send(run->owner, message, output, (size_t)output->bytes, keys, keys ? (size_t)keys->bytes : 0);
    else
        connection_deposit(run->owner, message, output, (size_t)output->bytes);
}
