/*
 * Leases: a lock group has some engines' slots to itself, and other groups queue in order of arrival. A lease takes
 * all its slots at once, so two connections never hold one each and wait for the other's.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/timestamp.h"

#include "pool/pool.h"

#define LOCK_SPACE 0x6b617070 /* "kapp" */

Lease lease;

static Lease previous; /* to whose engines this process is likely still connected */
static int locks_held;
static Tenant *place; /* in the queue */

/* Not an advisory lock, which SQL could take or release. */
static LOCKTAG lock_of(int slot) {
    return (LOCKTAG){.locktag_field2 = LOCK_SPACE,
                     .locktag_field3 = slot,
                     .locktag_type = LOCKTAG_USERLOCK,
                     .locktag_lockmethodid = DEFAULT_LOCKMETHOD};
}

static bool has_slot(const Lease *slots, int slot) {
    for (int i = 0; i < slots->count; i++)
        if (slots->slots[i] == slot)
            return true;
    return false;
}

/* The devices that older waiters have no claim on. This and the next three need the pool's lock. */
static DeviceSet unclaimed(DeviceSet devices) {
    dlist_iter iter;

    dlist_foreach (iter, &pool->queue) {
        const Tenant *waiter = dlist_container(Tenant, node, iter.cur);

        if (waiter == place)
            break;
        if (!waiter->may_be_passed)
            devices &= ~waiter->candidates;
    }
    return devices;
}

/* The group's own slot; or else a free one, on the least loaded device, and with a running engine if one has. */
static int choose_slot(DeviceSet candidates, const Lease *chosen) {
    DeviceSet open = unclaimed(candidates);
    int group = leader_of(MyProc);
    int best = NO_SLOT;
    int best_cost = INT_MAX;

    for (int device = 0; device < DEVICE_COUNT; device++) {
        int load = 0;

        if (!(candidates & DEVICE_BIT(device)))
            continue;
        for (int i = first_slot(device); i < first_slot(device + 1); i++) {
            if (pool->slots[i].holder == group && !has_slot(chosen, i))
                return i;
            load += pool->slots[i].holder != 0;
        }
        for (int i = first_slot(device); i < first_slot(device + 1) && slot_is_on(i, open); i++) {
            int cost = 4 * load + 2 * !slot_is_ready(&pool->slots[i]) + !has_slot(&previous, i);

            if (pool->slots[i].holder == 0 && cost < best_cost && !has_slot(chosen, i)) {
                best = i;
                best_cost = cost;
            }
        }
    }
    return best;
}

/* A device's slots go in rising order, so that a leader and its workers number their engines alike. */
static bool choose_slots(const Demand *demand, Lease *chosen) {
    for (int i = 0; i < demand->count; i++) {
        int slot = choose_slot(demand->entries[i], chosen);

        if (slot == NO_SLOT)
            return false;
        for (int j = 0; j < i; j++) {
            int other = chosen->slots[j];

            if (slot_device(other) == slot_device(slot) && other > slot) {
                chosen->slots[j] = slot;
                slot = other;
            }
        }
        chosen->slots[chosen->count++] = slot;
    }
    return true;
}

static void take_slots(const Lease *chosen) {
    for (int i = 0; i < chosen->count; i++) {
        pool->slots[chosen->slots[i]].holder = leader_of(MyProc);
        pool->slots[chosen->slots[i]].references++;
    }
    tenant_of(MyProc)->lease = lease = previous = *chosen;
}

/* Takes the slots, or else a place in the queue. */
static bool try_to_lease(const Demand *demand) {
    Lease chosen = {0};

    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    if (choose_slots(demand, &chosen)) {
        take_slots(&chosen);
    } else if (!place) {
        place = tenant_of(MyProc);
        place->candidates = demand_devices(demand);
        place->demand = *demand;
        place->may_be_passed = false;
        dlist_push_tail(&pool->queue, &place->node);
    }
    LWLockRelease(pool->lock);
    return lease.count > 0;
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

/* Whether the demand cannot be met without a slot whose group waits for a lock. */
static bool is_stalled(const Demand *demand) {
    for (int entry = 0; entry < demand->count; entry++) {
        int within_reach = 0;

        for (int i = 0; i < SLOT_COUNT; i++) {
            int holder = pool->slots[i].holder;

            within_reach += slot_is_on(i, demand->entries[entry]) &&
                            (holder == 0 || holder == leader_of(MyProc) || !group_waits_for_lock(holder));
        }
        if (within_reach < demand_repeats(demand, entry))
            return true;
    }
    return false;
}

static void let_others_pass(bool may_be_passed) {
    if (place->may_be_passed == may_be_passed)
        return;
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    place->may_be_passed = may_be_passed;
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
}

static void wait_in_queue(const Demand *demand) {
    TimestampTz since = GetCurrentTimestamp();

    while (!try_to_lease(demand)) {
        long waited_ms = TimestampDifferenceMilliseconds(since, GetCurrentTimestamp());
        long left_ms = kappa_queue_timeout > 0 ? kappa_queue_timeout - waited_ms : INT_MAX;
        bool may_be_stuck = waited_ms >= DeadlockTimeout && is_stalled(demand);
        int deadlocked = may_be_stuck ? deadlock_find_slot(demand) : NO_SLOT;

        if (left_ms <= 0)
            ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
                    errmsg("no kappa engine became free within kappa.queue_timeout"),
                    errdetail("The statement needs %d, and other connections hold too many of a device's %d.",
                              demand->count, device_capacity(ffs((int)demand->entries[0]) - 1)),
                    errhint("Try again later, or raise kappa.queue_timeout or kappa.max_engines."));
        /* A wait for several slots keeps free ones from later waiters, which the stalled holders may be waiting for. */
        let_others_pass(deadlocked != NO_SLOT || (may_be_stuck && demand->count > 1));
        if (deadlocked != NO_SLOT)
            wait_on_lock(deadlocked, (int)left_ms);
        else
            ConditionVariableTimedSleep(&pool->changed, Min(left_ms, DeadlockTimeout), activity_wait_event());
    }
}

/* At session level, since a lease follows statements and not transactions. */
static void take_locks(void) {
    for (; locks_held < lease.count; locks_held++) {
        LOCKTAG lock = lock_of(lease.slots[locks_held]);

        LockAcquire(&lock, ShareLock, true, false);
    }
}

/* After an error here, the abort calls lease_release, which also gives up the place in the queue. */
void lease_acquire(const Demand *demand) {
    if (!try_to_lease(demand)) {
        activity_enter(PHASE_QUEUED, NULL);
        wait_in_queue(demand);
        activity_enter(PHASE_STARTING, NULL);
        ConditionVariableCancelSleep();
        leave_queue();
    }
    take_locks();
}

/* Shares the lease that this process's leader holds. */
void lease_join(void) {
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    take_slots(&tenant_of(group_leader())->lease);
    LWLockRelease(pool->lock);
    if (lease.count == 0)
        ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED), errmsg("the statement that this worker serves has ended"));
    take_locks();
}

bool lease_meets(const Demand *demand) {
    for (int i = 0; i < lease.count; i++)
        if (!(demand->entries[i] & DEVICE_BIT(slot_device(lease.slots[i]))))
            return false;
    return lease.count == demand->count;
}

bool lease_is_leaders(void) {
    bool is_same;

    LWLockAcquire(pool->lock, LW_SHARED);
    is_same = memcmp(&lease, &tenant_of(group_leader())->lease, sizeof(lease)) == 0;
    LWLockRelease(pool->lock);
    return is_same;
}

/* Never throws. */
void lease_release(void) {
    leave_queue();
    if (lease.count == 0)
        return;
    while (locks_held > 0) {
        LOCKTAG lock = lock_of(lease.slots[--locks_held]);

        LockRelease(&lock, ShareLock, true);
    }
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    for (int i = 0; i < lease.count; i++) {
        EngineSlot *slot = &pool->slots[lease.slots[i]];

        if (--slot->references == 0) {
            slot->holder = 0;
            slot->idle_since = GetCurrentTimestamp();
        }
    }
    tenant_of(MyProc)->lease = lease = (Lease){0};
    LWLockRelease(pool->lock);
    ConditionVariableBroadcast(&pool->changed);
}

/* Returns the generation of a leased slot's engine, which the supervisor starts if need be. */
uint64 engine_await(int index) {
    EngineSlot *slot = &pool->slots[index];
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

void engine_note_greeting(int slot, uint64 generation) {
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    if (pool->slots[slot].generation == generation)
        pool->slots[slot].has_served = true;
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
