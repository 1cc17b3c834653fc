/* What a body takes for itself cannot be counted as it goes. A thread measures it, and ends the engine if need be. */
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "engine/compile/program.h"
#include "engine/device/device.h"
#include "engine/server/blame.h"
#include "engine/server/console.h"
#include "engine/server/ledger.h"
#include "engine/server/limits.h"
#include "engine/server/stacks.h"
#include "engine/threads.h"

#define BUSY_WATCH_US 10000
#define IDLE_WATCH_US 50000
#define TRIM_AFTER_NS 1000000000
/* How long a kernel's other threads get to end after one has raised an error. They may be waiting for it. */
#define FAILED_WORK_NS 1000000000

static int open_runs;
static bool has_run_host_code; /* in this statement */
static int64_t statement_number;
static int64_t host_limit = INT64_MAX;
static int64_t print_limit = INT64_MAX;
static int sharers = 1; /* the most statements that it has had at once */
static int64_t pinned_bytes;
static int64_t buffer_bytes;
static int statistics = -1;

/* Private resident memory. An address-space limit would not do: CUDA and threads' stacks reserve far more than that. */
static int64_t measure_host_memory(void) {
    char text[128] = "";
    char *next = text;
    int64_t pages;
    int64_t shared;

    if (pread(statistics, text, sizeof(text) - 1, 0) <= 0)
        return 0;
    strtoll(next, &next, 10);
    pages = strtoll(next, &next, 10);
    shared = strtoll(next, &next, 10);
    /* gVisor reports no page as shared. */
    pages -= shared > 0 ? shared : LOAD(buffer_bytes) / sysconf(_SC_PAGESIZE);
    /* The CPU device's memory has its own limit. Frees lag on their streams, so it is the peak that is left out. */
    return pages * sysconf(_SC_PAGESIZE) - (device == &cpu_device ? ledger_peak_bytes(false) : 0);
}

/* What malloc keeps for reuse is nobody's fault. */
static bool host_memory_exceeds(int64_t bytes) {
    if (measure_host_memory() <= bytes)
        return false;
    threads_trim_heaps();
    return measure_host_memory() > bytes;
}

/* Whether a condition has held for this long, judging by calls that share `since`. */
static bool has_lasted(bool condition, int64_t *since, int64_t nanoseconds) {
    if (!condition || *since == 0)
        *since = condition ? now_ns() : 0;
    return condition && now_ns() - *since > nanoseconds;
}

static int64_t allowed_host_memory(void) {
    return LOAD(host_limit) == INT64_MAX ? INT64_MAX : LOAD(host_limit) * LOAD(sharers);
}

static void *watch(void *unused) {
    int64_t trimmed_events = 0;
    int64_t failed_since = 0;
    int64_t idle_since = 0;

    for (;;) {
        int64_t statement = LOAD(statement_number);
        int64_t events = statement + threads_ended(); /* after which there may be more to give back */
        bool is_busy;

        usleep(LOAD(open_runs) > 0 ? BUSY_WATCH_US : IDLE_WATCH_US);
        is_busy = LOAD(open_runs) > 0 || LOAD(statement_number) != statement;
        if (host_memory_exceeds(allowed_host_memory()))
            engine_end(SQLSTATE_MEMORY, "the engine needs more than kappa.host_memory_limit (%" PRId64 " MB)",
                       LOAD(host_limit) >> 20);
        if (console_pending() > LOAD(print_limit))
            engine_end(SQLSTATE_LIMIT, KAPPA_PRINT_LIMIT_MESSAGE);
        if (has_lasted(is_busy && !engine_is_shared && blame_finds_failed_work(), &failed_since, FAILED_WORK_NS))
            engine_end(SQLSTATE_FAULT, "a kernel went on after it had failed");
        if (has_lasted(!is_busy, &idle_since, TRIM_AFTER_NS) && trimmed_events != events) {
            trimmed_events = events;
            if (engine_is_shared)
                programs_drop_spares();
            threads_trim_heaps();
            ledger_peak_bytes(true);
            stacks_shrink(&open_runs);
        }
    }
    return unused;
}

void limits_start_watch(void) {
    int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    /* If the machine runs out of memory after all, Linux should kill an engine: a backend would restart the server. */
    if (score >= 0) {
        write_all(score, "1000", 4);
        close(score);
    }
    statistics = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    start_thread(watch, NULL);
}

void limits_open_run(const KappaOpen *open) {
    /* One session's low setting must not end the shared engine under the others. */
    if (!engine_is_shared || LOAD(host_limit) == INT64_MAX || LOAD(host_limit) < open->host_memory_limit)
        STORE(host_limit, open->host_memory_limit);
    STORE(print_limit, open->print_limit);
    if (ADD(open_runs, 1) == 1)
        ADD(statement_number, 1);
}

/* Memory that one statement has leaked must not count against the next. */
void limits_close_run(bool has_host_code) {
    if (!engine_is_shared && (has_host_code || device == &cpu_device))
        STORE(has_run_host_code, true);
    if (ADD(open_runs, -1) > 0 || engine_is_shared)
        return;
    ledger_peak_bytes(true);
    if (__atomic_exchange_n(&has_run_host_code, false, __ATOMIC_SEQ_CST) && host_memory_exceeds(LOAD(host_limit) / 2))
        engine_condemn(SQLSTATE_MEMORY, "bodies have leaked half of kappa.host_memory_limit");
}

/* Changes whenever the engine has had no run open. */
int64_t limits_statement_number(void) {
    return LOAD(statement_number);
}

int64_t limits_host_memory(void) {
    return LOAD(host_limit);
}

/* For a process that has no runs. */
void limits_set_host_memory(int64_t bytes) {
    STORE(host_limit, bytes);
}

/* Shared buffers are PostgreSQL's memory. */
void limits_note_buffers(int64_t bytes) {
    STORE(buffer_bytes, bytes);
}

/* Each statement in the shared engine adds a kappa.host_memory_limit. Their threads and heaps outlast them. */
void limits_share_host_memory(int statements) {
    STORE(sharers, MAX(LOAD(sharers), statements));
}

/* For pinned memory beside the arena, which may be as much again. It must be returned even after a refusal. */
bool limits_take_pinned_memory(int64_t bytes) {
    int64_t limit = lseek(KAPPA_ARENA_FD, 0, SEEK_END) - KAPPA_CONTROL_BYTES;

    return ADD(pinned_bytes, bytes) <= limit * LOAD(sharers) ||
           fail(SQLSTATE_MEMORY, "host bodies' text and array arguments exceed kappa.pinned_memory (%" PRId64 " MB)",
                limit >> 20);
}

void limits_return_pinned_memory(int64_t bytes) {
    ADD(pinned_bytes, -bytes);
}
