/* Sets up the pool while the server starts. */
#include "postgres.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#include "pool/pool.h"

#define SUPERVISOR_PATIENCE_MS 90000

Pool *pool;

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static Size pool_bytes(void) {
    return offsetof(Pool, slots) + SLOT_COUNT * sizeof(EngineSlot) + MaxBackends * sizeof(Tenant);
}

static void request_memory(void) {
    if (next_request_hook)
        next_request_hook();
    RequestAddinShmemSpace(pool_bytes());
    RequestNamedLWLockTranche("kappa", 1);
}

static void attach_memory(void) {
    bool found;

    if (next_startup_hook)
        next_startup_hook();
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    pool = ShmemInitStruct("kappa pool", pool_bytes(), &found);
    if (!found) {
        memset(pool, 0, pool_bytes());
        pool->lock = &GetNamedLWLockTranche("kappa")->lock;
        pool->tenants = (Tenant *)&pool->slots[SLOT_COUNT];
        ConditionVariableInit(&pool->changed);
        pg_atomic_init_u64(&pool->last_run, 0);
        dlist_init(&pool->queue);
        ledgers_create();
    }
    LWLockRelease(AddinShmemInitLock);
}

void pool_init(void) {
    next_request_hook = shmem_request_hook;
    shmem_request_hook = request_memory;
    next_startup_hook = shmem_startup_hook;
    shmem_startup_hook = attach_memory;
}

void pool_require(void) {
    if (!pool)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("kappa must be loaded through shared_preload_libraries"),
                errhint("Add kappa to shared_preload_libraries in postgresql.conf, and restart the server."));
    if (!IsUnderPostmaster)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("kappa cannot run kernels in single-user mode"), errhint("Start the server normally."));
}

/* Each engine has its own address, so a backend never reaches a successor by mistake. */
void engine_address(uint64 generation, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(address->sun_path, sizeof(address->sun_path), KAPPA_SOCKET_PREFIX "engine." UINT64_FORMAT, generation);
}

Tenant *tenant_of(const PGPROC *process) {
    return &pool->tenants[process - ProcGlobal->allProcs];
}

/* Needs the lock. A supervisor that is still starting looks at every slot anyway. */
void pool_wake_supervisor(void) {
    if (pool->supervisor)
        SetLatch(pool->supervisor);
}

/* One sleep of a loop that waits for the supervisor. The loop ends with ConditionVariableCancelSleep. */
void pool_await_supervisor(TimestampTz since, uint32 wait_event) {
    if (TimestampDifferenceExceeds(since, GetCurrentTimestamp(), SUPERVISOR_PATIENCE_MS))
        ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR), errmsg("kappa's supervisor does not answer"),
                errhint("Look in the server's log, and check that max_worker_processes leaves room for it."));
    ConditionVariableTimedSleep(&pool->changed, 1000, wait_event);
}
