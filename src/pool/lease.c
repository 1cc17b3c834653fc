/* Leases: a lock group has an engine's slot to itself, and other groups queue for it in order of arrival. */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "pool/pool.h"

#define LOCK_SPACE 0x6b617070 /* "kapp" */

int leased_slot = NO_SLOT;

static int previous_slot = NO_SLOT; /* to whose engine this process is likely still connected */
static bool holds_lock;
static Waiter *place; /* in the queue */

static int leader_of(const PGPROC *process) {
    const PGPROC *leader = *(PGPROC *const volatile *)&process->lockGroupLeader;

    return leader ? leader->pid : process->pid;
}

/* Not an advisory lock, which SQL could take or release. */
static LOCKTAG lock_of(int slot) {
    return (LOCKTAG){.locktag_field2 = LOCK_SPACE,
                     .locktag_field3 = slot,
                     .locktag_type = LOCKTAG_USERLOCK,
                     .locktag_lockmethodid = DEFAULT_LOCKMETHOD};
}

/* The devices that older waiters have no claim on. This and the next two need the pool's lock. */
static DeviceSet unclaimed(DeviceSet devices) {
    dlist_iter iter;

    dlist_foreach (iter, &pool->queue) {
        const Waiter *waiter = dlist_container(Waiter, node, iter.cur);

        if (waiter == place)
            break;
        if (!waiter->is_on_lock)
            devices &= ~waiter->candidates;
    }
    return devices;
}

/* The group's own slot; or else a free one, on the least loaded device, and with a running engine if one has. */
static int choose_slot(DeviceSet candidates) {
    DeviceSet open = unclaimed(candidates);
    int group = leader_of(MyProc);
    int best = NO_SLOT;
    int best_cost = INT_MAX;

    for (int device = 0; device < DEVICE_COUNT; device++) {
        int load = 0;

        if (!(candidates & DEVICE_BIT(device)))
            continue;
        for (int i = first_slot(device); i < first_slot(device + 1); i++) {
            if (pool->slots[i].holder == group)
                return i;
            load += pool->slots[i].holder != 0;
        }
        for (int i = first_slot(device); i < first_slot(device + 1) && (open & DEVICE_BIT(device)); i++) {
            int cost = 4 * load + 2 * !slot_is_ready(&pool->slots[i]) + (i != previous_slot);

            if (pool->slots[i].holder == 0 && cost < best_cost) {
                best = i;
                best_cost = cost;
            }
        }
    }
    return best;
}

static void take_slot(int slot) {
    pool->slots[slot].holder = leader_of(MyProc);
    pool->slots[slot].references++;
    leased_slot = previous_slot = slot;
}

/* Takes a slot, or else a place in the queue. */
static bool try_to_lease(DeviceSet candidates) {
    int slot;

    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    if ((slot = choose_slot(candidates)) != NO_SLOT) {
        take_slot(slot);
    } else if (!place) {
        place = &pool->waiters[MyProc - ProcGlobal->allProcs];
        *place = (Waiter){.candidates = candidates};
        dlist_push_tail(&pool->queue, &place->node);
    }
    LWLockRelease(pool->lock);
    return slot != NO_SLOT;
}

static void leave_queue(void) {
    if (!place)
        return;
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    dlist_delete(&place->node);
    place = NULL;
    LWLockRelease(pool->lock);
    ConditionVariableBroadcast(&pool->changed);
}

/* Only a hint, so it reads other processes' state without their locks. */
static bool group_waits_for_lock(int leader) {
    for (int i = 0; i < MaxBackends; i++)
        if (ProcGlobal->allProcs[i].waitLock && leader_of(&ProcGlobal->allProcs[i]) == leader)
            return true;
    return false;
}

/* One of the candidates' slots, if each is held by a group that waits for a lock. */
static int find_stalled_slot(DeviceSet candidates) {
    int stalled = NO_SLOT;

    for (int i = 0; i < SLOT_COUNT; i++) {
        int holder = pool->slots[i].holder;

        if (!(candidates & DEVICE_BIT(slot_device(i))))
            continue;
        if (holder == 0 || !group_waits_for_lock(holder))
            return NO_SLOT;
        stalled = i;
    }
    return stalled;
}

static void set_on_lock(bool is_on_lock) {
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    place->is_on_lock = is_on_lock;
    LWLockRelease(pool->lock);
    ConditionVariableBroadcast(&pool->changed);
}

static void describe_wait(void *argument) {
    errcontext("while waiting for a kappa engine");
}

/* Waits where the deadlock detector can see it. The lock timeout stands in for the queue's, and has its SQLSTATE. */
static void wait_on_lock(int slot, int timeout_ms) {
    ErrorContextCallback context = {.previous = error_context_stack, .callback = describe_wait};
    LOCKTAG lock = lock_of(slot);
    int saved_timeout = LockTimeout;

    set_on_lock(true);
    PG_TRY();
    {
        error_context_stack = &context;
        LockTimeout = timeout_ms;
        LockAcquire(&lock, ExclusiveLock, false, false);
        LockRelease(&lock, ExclusiveLock, false);
    }
    PG_FINALLY();
    { LockTimeout = saved_timeout; }
    PG_END_TRY();
    set_on_lock(false);
}

static void wait_in_queue(DeviceSet candidates) {
    TimestampTz since = GetCurrentTimestamp();

    while (!try_to_lease(candidates)) {
        long waited_ms = TimestampDifferenceMilliseconds(since, GetCurrentTimestamp());
        long left_ms = kappa_queue_timeout > 0 ? kappa_queue_timeout - waited_ms : INT_MAX;
        int stalled;

        if (left_ms <= 0)
            ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
                    errmsg("no kappa engine became free within kappa.queue_timeout"),
                    errdetail("Other connections hold all %d engines of the device.", kappa_max_engines),
                    errhint("Try again later, or raise kappa.queue_timeout or kappa.max_engines."));
        if (waited_ms >= DeadlockTimeout && (stalled = find_stalled_slot(candidates)) != NO_SLOT)
            wait_on_lock(stalled, (int)left_ms);
        else
            ConditionVariableTimedSleep(&pool->changed, Min(left_ms, DeadlockTimeout), PG_WAIT_EXTENSION);
    }
}

/* At session level, since a lease follows statements and not transactions. */
static void take_lock(void) {
    LOCKTAG lock = lock_of(leased_slot);

    LockAcquire(&lock, ShareLock, true, false);
    holds_lock = true;
}

/* After an error here, the abort calls lease_release, which also gives up the place in the queue. */
void lease_acquire(DeviceSet candidates) {
    if (!try_to_lease(candidates)) {
        wait_in_queue(candidates);
        ConditionVariableCancelSleep();
        leave_queue();
    }
    take_lock();
}

/* Shares the lease that this process's leader holds. */
void lease_join(int slot) {
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    if (pool->slots[slot].holder == leader_of(MyProc))
        take_slot(slot);
    LWLockRelease(pool->lock);
    if (leased_slot == NO_SLOT)
        ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED), errmsg("the statement that this worker serves has ended"));
    take_lock();
}

/* Never throws. */
void lease_release(void) {
    LOCKTAG lock = lock_of(leased_slot);
    EngineSlot *slot;

    leave_queue();
    if (leased_slot == NO_SLOT)
        return;
    slot = &pool->slots[leased_slot];
    if (holds_lock)
        LockRelease(&lock, ShareLock, true);
    holds_lock = false;
    leased_slot = NO_SLOT;
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    if (--slot->references == 0) {
        slot->holder = 0;
        slot->idle_since = GetCurrentTimestamp();
    }
    LWLockRelease(pool->lock);
    ConditionVariableBroadcast(&pool->changed);
}

/* Returns the generation of the leased slot's engine, which the supervisor starts if need be. */
uint64 lease_await_engine(void) {
    EngineSlot *slot = &pool->slots[leased_slot];
    TimestampTz since = 0;

    for (;;) {
        uint64 generation;
        int error = 0;

        LWLockAcquire(pool->lock, LW_EXCLUSIVE);
        generation = slot_is_ready(slot) ? slot->generation : 0;
        if (generation == 0 && !slot->is_wanted && (since == 0 || (error = slot->start_errno) == 0)) {
            slot->is_wanted = true;
            pool_wake_supervisor();
        }
        LWLockRelease(pool->lock);
        if (generation != 0) {
            ConditionVariableCancelSleep();
            return generation;
        }
        if (error != 0)
            ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR), errmsg("could not start kappa-engine: %s", strerror(error)),
                    errhint("Check that it is installed in %s.", pkglib_path));
        if (since == 0)
            since = GetCurrentTimestamp();
        pool_await_supervisor(since);
    }
}

void lease_note_greeting(uint64 generation) {
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    if (pool->slots[leased_slot].generation == generation)
        pool->slots[leased_slot].has_served = true;
    LWLockRelease(pool->lock);
}

/* Has the supervisor end an engine, unless it is gone already. From now on nobody is lent it. */
void engine_retire(int slot, uint64 generation) {
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    if (pool->slots[slot].generation == generation) {
        pool->slots[slot].must_retire = true;
        pool_wake_supervisor();
    }
    LWLockRelease(pool->lock);
}
