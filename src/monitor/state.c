/* Sets up the monitor while the server starts. */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/acl.h"

#include "monitor/state.h"

Activity *activities;

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static void request_memory(void) {
    if (next_request_hook)
        next_request_hook();
    RequestAddinShmemSpace(MaxBackends * sizeof(Activity) + usage_memory_bytes());
    RequestNamedLWLockTranche("kappa_stats", 1);
}

static void prepare_activity(Activity *activity) {
    *activity = (Activity){.trace = DSM_HANDLE_INVALID};
    SpinLockInit(&activity->lock);
    pg_atomic_init_u64(&activity->rows_done, 0);
    pg_atomic_init_u64(&activity->rows_expected, 0);
    pg_atomic_init_u64(&activity->partitions_done, 0);
    pg_atomic_init_u64(&activity->partitions, 0);
    pg_atomic_init_flag(&activity->has_fault);
}

static void attach_memory(void) {
    bool found;

    if (next_startup_hook)
        next_startup_hook();
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    activities = ShmemInitStruct("kappa activity", MaxBackends * sizeof(Activity), &found);
    for (int i = 0; !found && i < MaxBackends; i++)
        prepare_activity(&activities[i]);
    usage_attach_memory();
    LWLockRelease(AddinShmemInitLock);
}

void monitor_init(void) {
    next_request_hook = shmem_request_hook;
    shmem_request_hook = request_memory;
    next_startup_hook = shmem_startup_hook;
    shmem_startup_hook = attach_memory;
}

/* The rule of pg_stat_activity. */
bool may_see_stats_of(Oid user) {
    return has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS) || has_privs_of_role(GetUserId(), user);
}
