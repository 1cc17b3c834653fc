#include "postgres.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/timestamp.h"

#include "pool/devices.h"
#include "pool/supervisor/children.h"
#include "pool/supervisor/compilers.h"
#include "pool/supervisor/spawn.h"

#define PROBE_PATIENCE_MS 60000
#define REAP_PATIENCE_MS 4000

typedef struct Child {
    pid_t pid; /* 0 if there is none */
    int fd;    /* an engine's arena, or the probe's output */
    bool is_killed;
    bool has_reported; /* whether the engine could open its device */
} Child;

static Child engines[DEVICE_COUNT * (MAX_ENGINES + 1)];
static Child probe;
static TimestampTz probe_started;
static bool may_warm_up = true; /* false after a try, until an engine proves that it can start */

static void kill_child(Child *child) {
    if (child->pid > 0 && !child->is_killed)
        kill(-child->pid, SIGKILL);
    child->is_killed = true;
}

/* Where the postmaster adopts orphans, one that was killed restarts the server. Safe in a signal handler. */
static void end_children(void) {
    kill_child(&probe);
    compilers_kill();
    for (int i = 0; i < SLOT_COUNT; i++)
        kill_child(&engines[i]);
    for (int waited_ms = 0; waited_ms < REAP_PATIENCE_MS;) {
        pid_t pid = waitpid(-1, NULL, WNOHANG);

        if (pid < 0)
            break;
        if (pid == 0) {
            pg_usleep(1000);
            waited_ms++;
        }
    }
}

static void handle_quit(SIGNAL_ARGS) {
    end_children();
    _exit(2);
}

static void handle_child(SIGNAL_ARGS) {
    int saved_errno = errno;

    SetLatch(MyLatch);
    errno = saved_errno;
}

/* No engine outlives its supervisor, so one that comes or goes leaves every slot empty. */
static void set_supervisor(Latch *latch) {
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    pool->supervisor = latch;
    for (int i = 0; i < SLOT_COUNT; i++) {
        if (pool->slots[i].generation != 0)
            ledger_clear_sheet(i);
        pool->slots[i].generation = 0;
    }
    compilers_forget();
    LWLockRelease(pool->lock);
}

static void shut_down(int code, Datum argument) {
    end_children();
    spawn_remove_sockets();
    set_supervisor(NULL);
}

/* A probe that fails may hide a GPU, so it counts as an unusable one: nothing moves to the CPU unasked. */
static void finish_probe(const char *failure) {
    ssize_t bytes = failure ? 0 : pread(probe.fd, pool->gpus, sizeof(pool->gpus), 0);

    if (failure)
        snprintf(pool->gpus[0].unusable, sizeof(pool->gpus[0].unusable), "kappa-engine could not look for GPUs: %s",
                 failure);
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    pool->gpu_count = failure ? 1 : (int)(Max(bytes, 0) / sizeof(KappaGpuReport));
    for (int gpu = 0; gpu < pool->gpu_count; gpu++)
        if (pool->gpus[gpu].unusable[0] == '\0')
            ledger_set_memory(gpu, pool->gpus[gpu].memory);
    pool->is_probed = true;
    LWLockRelease(pool->lock);
    ConditionVariableBroadcast(&pool->changed);
    if (probe.fd >= 0)
        close(probe.fd);
    probe.pid = 0;
}

static void start_probe(void) {
    probe_started = GetCurrentTimestamp();
    if ((probe.pid = spawn_probe(&probe.fd)) < 0)
        finish_probe(strerror(errno));
}

static void charge_engines(int device) {
    int count = 0;

    for (int i = first_slot(device); i < first_slot(device + 1); i++)
        count += engines[i].pid != 0;
    ledger_count_engines(device, count);
}

static void start_engine(int index) {
    EngineSlot *slot = &pool->slots[index];
    Child *child = &engines[index];
    uint64 generation = ++pool->last_generation;
    int error = 0;

    *child = (Child){0};
    ledger_clear_sheet(index);
    if ((child->pid = spawn_engine(index, generation, &child->fd)) < 0) {
        error = errno;
        child->pid = 0;
        ereport(LOG, errmsg("could not start kappa-engine: %m"));
    }
    charge_engines(slot_device(index));
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    slot->generation = error ? 0 : generation;
    slot->start = KAPPA_STARTING;
    slot->start_errno = error;
    if (error)
        pool->start_failed_at[slot_device(index)] = GetCurrentTimestamp();
    slot->is_wanted = slot->must_retire = slot->is_spare = slot->has_served = false;
    slot->has_owner &= slot->holder != 0;
    slot->idle_since = GetCurrentTimestamp();
    LWLockRelease(pool->lock);
    ConditionVariableBroadcast(&pool->changed);
}

/* Reads the arena only until the engine has started. From then on, users' code could write there. */
static void follow_start(int index, bool has_ended) {
    EngineSlot *slot = &pool->slots[index];
    int32 start = KAPPA_STARTING;

    if (engines[index].pid == 0 || engines[index].has_reported ||
        pread(engines[index].fd, &start, sizeof(start), offsetof(KappaControl, start)) != sizeof(start))
        return;
    if (start == KAPPA_STARTING && (!has_ended || engines[index].is_killed))
        return;
    engines[index].has_reported = true;
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    slot->start = start == KAPPA_STARTED ? KAPPA_STARTED : KAPPA_START_FAILED;
    pool->start_failed_at[slot_device(index)] = start == KAPPA_STARTED ? 0 : GetCurrentTimestamp();
    LWLockRelease(pool->lock);
    ConditionVariableBroadcast(&pool->changed);
}

/* Its statements are not told why, since that may be about another role's rows. */
static void log_shared_end(const Child *child, int status) {
    KappaStatus words;
    bool has_words =
        pread(child->fd, &words, sizeof(words), offsetof(KappaControl, last_words)) == sizeof(words) && words.is_set;

    ereport(LOG, errmsg("kappa's shared engine (PID %d) has ended: %.*s", (int)child->pid, (int)sizeof(words.message),
                        has_words ? words.message : wait_result_to_str(status)));
}

/* An engine that never served is replaced only on demand, so one that cannot start is not tried over and over. */
static void bury_engine(int index, int status) {
    EngineSlot *slot = &pool->slots[index];
    Child *child = &engines[index];
    uint64 generation = slot->generation;

    if (slot_is_shared(index) && !slot->is_spare)
        log_shared_end(child, status);
    follow_start(index, true);
    kill_child(child); /* its compilers */
    child->pid = 0;
    ledger_clear_sheet(index);
    charge_engines(slot_device(index));
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    slot->generation = 0;
    slot->is_wanted |= slot->has_served && !slot->is_spare;
    may_warm_up |= slot->has_served;
    pool->restarts[slot_device(index)] += !slot->is_spare;
    LWLockRelease(pool->lock);
    spawn_clean_up(generation, child->fd);
}

static void reap_children(void) {
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == probe.pid)
            finish_probe(status == 0 ? NULL : wait_result_to_str(status));
        compilers_bury(pid);
        for (int i = 0; i < SLOT_COUNT; i++)
            if (pid == engines[i].pid)
                bury_engine(i, status);
    }
}

/* Those that can run users' code. */
static int count_engines(int device) {
    int count = 0;

    for (int i = first_slot(device); i < shared_slot(device); i++)
        count += engines[i].pid != 0 && !engines[i].is_killed;
    return count;
}

/* The first device of the server's own kappa.device, or -1. */
static int default_device(void) {
    return pool->is_probed ? ffs((int)devices_usable()) - 1 : -1;
}

static void tend_slot(int index, int warm_device, TimestampTz now) {
    EngineSlot *slot = &pool->slots[index];
    Child *child = &engines[index];
    int device = slot_device(index);
    bool must_start;
    bool must_retire;

    follow_start(index, false);
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    if (slot_is_ready(slot) && slot->references == 0 &&
        TimestampDifferenceExceeds(slot->idle_since, now, kappa_engine_idle_timeout) &&
        (device != warm_device || (!slot_is_shared(index) && count_engines(device) > 1)))
        slot->must_retire = slot->is_spare = true;
    must_retire = slot->must_retire;
    must_start = slot->is_wanted && child->pid == 0;
    LWLockRelease(pool->lock);
    if (must_start)
        start_engine(index);
    else if (must_retire)
        kill_child(child);
}

void children_tend(void) {
    TimestampTz now = GetCurrentTimestamp();
    int warm_device;

    reap_children();
    if (probe.pid > 0 && TimestampDifferenceExceeds(probe_started, now, PROBE_PATIENCE_MS)) {
        kill_child(&probe);
        finish_probe("the driver does not answer");
    }
    warm_device = default_device();
    for (int i = 0; i < SLOT_COUNT; i++)
        tend_slot(i, warm_device, now);
    if (may_warm_up && warm_device >= 0 && engines[first_slot(warm_device)].pid == 0 && count_engines(warm_device) == 0)
        start_engine(first_slot(warm_device));
    may_warm_up &= warm_device < 0;
    compilers_tend(now);
}

void children_prepare(void) {
    pqsignal(SIGQUIT, handle_quit);
    pqsignal(SIGCHLD, handle_child);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    spawn_prepare();
}

void children_begin(void) {
    set_supervisor(MyLatch);
    before_shmem_exit(shut_down, 0);
    if (!pool->is_probed)
        start_probe();
}

/* The server's kappa.device may now mean another device. */
void children_note_reload(void) {
    may_warm_up = true;
}
