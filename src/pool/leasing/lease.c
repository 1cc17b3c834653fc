#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/timestamp.h"

#include "pool/leasing/deadlock.h"
#include "pool/leasing/lease.h"
#include "pool/leasing/mappings.h"

#define LOCK_SPACE 0x6b617070 /* "kapp" */
/* Nothing announces that a slot has been parked for long enough. */
#define QUEUE_POLL_MS 20

Lease lease;

typedef enum { IN_USE, PARKED, TAKEN } Standing;

static Standing standings[MAX_LEASED];
static uint32 tenures[MAX_LEASED];
static int section_sizes[MAX_LEASED]; /* at the first engine of each */
static int locks_held;
static Tenant *place; /* in the queue */

/* Not an advisory lock, which SQL could take or release. A sleeping holder keeps that of an earlier tenure. */
static LOCKTAG lock_of(int slot, uint32 tenure) {
    return (LOCKTAG){.locktag_field1 = tenure,
                     .locktag_field2 = LOCK_SPACE,
                     .locktag_field3 = slot,
                     .locktag_type = LOCKTAG_USERLOCK,
                     .locktag_lockmethodid = DEFAULT_LOCKMETHOD};
}

/* Needs the pool's lock. */
static Section add_section(const Lease *chosen, Owner owner) {
    Section section = {lease.count, chosen->count};

    slots_take(chosen, owner);
    for (int i = 0; i < section.count; i++) {
        lease.slots[section.first + i] = chosen->slots[i];
        tenures[section.first + i] = pool->slots[chosen->slots[i]].tenure;
        standings[section.first + i] = IN_USE;
    }
    section_sizes[section.first] = section.count;
    lease.count += section.count;
    tenant_of(MyProc)->lease = lease;
    return section;
}

/* Takes the slots, or else perhaps a place in the queue. */
static Section try_to_lease(const Demand *demand, bool may_queue) {
    Section section = {0};
    Lease chosen = {0};

    mappings_review(demand->owner);
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    if (slots_choose(demand, &chosen)) {
        section = add_section(&chosen, demand->owner);
    } else if (may_queue && !place) {
        place = tenant_of(MyProc);
        place->candidates = demand_devices(demand);
        place->demand = *demand;
        place->is_queued = true;
        place->may_be_passed = false;
        dlist_push_tail(&pool->queue, &place->node);
    }
    LWLockRelease(pool->lock);
    return section;
}

static void leave_queue(void) {
    if (!place)
        return;
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    dlist_delete(&place->node);
    place->is_queued = false;
    place = NULL;
    LWLockRelease(pool->lock);
    ConditionVariableBroadcast(&pool->changed);
}

/* Only a hint, so it reads other processes' state without their locks. */
static bool group_waits(int leader) {
    for (int i = 0; i < MaxBackends; i++)
        if ((ProcGlobal->allProcs[i].waitLock || pool->tenants[i].is_queued) &&
            leader_of(&ProcGlobal->allProcs[i]) == leader)
            return true;
    return false;
}

static bool is_own_group(int leader) {
    return leader == leader_of(MyProc);
}

/* Whether the demand cannot be met without a slot that such a group holds for itself. */
static bool needs_slot_of(const Demand *demand, bool (*is_such)(int leader)) {
    for (int entry = 0; entry < demand->count; entry++) {
        int within_reach = 0;

        for (int i = 0; i < SLOT_COUNT; i++) {
            int holder = pool->slots[i].holder;

            within_reach += slot_is_on(i, demand->entries[entry]) &&
                            (holder == 0 || slot_is_held_for(&pool->slots[i], leader_of(MyProc), demand->owner) ||
                             !is_such(holder));
        }
        if (within_reach < demand_repeats(demand, entry))
            return true;
    }
    return false;
}

static void refuse_more_engines(void) {
    ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
            errmsg("the statement needs more kappa engines at once than it can have"),
            errdetail("Each role needs engines of its own, as does the owner of a SECURITY DEFINER function. An "
                      "aggregate, a window, a table function or a parallel query keeps its engines until it ends."),
            errhint("Raise kappa.max_engines, or compute the other role's part in a statement of its own."));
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
    LOCKTAG lock = lock_of(slot, pool->slots[slot].tenure);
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

static Section wait_in_queue(const Demand *demand, uint32 wait_event) {
    TimestampTz since = GetCurrentTimestamp();
    long looked_ms = 0;
    Section section;

    while ((section = try_to_lease(demand, true)).count == 0) {
        long waited_ms = TimestampDifferenceMilliseconds(since, GetCurrentTimestamp());
        long left_ms = kappa_queue_timeout > 0 ? kappa_queue_timeout - waited_ms : INT_MAX;
        bool looks = waited_ms - looked_ms >= DeadlockTimeout;
        bool may_be_stuck = looks && needs_slot_of(demand, group_waits);
        int deadlocked = may_be_stuck ? deadlock_find_slot(demand) : NO_SLOT;

        /* Another process of the group may be about to give its slots up, but this one cannot. */
        if ((may_be_stuck || lease.count > 0) && needs_slot_of(demand, is_own_group))
            refuse_more_engines();
        if (left_ms <= 0)
            ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
                    errmsg("no kappa engine became free within kappa.queue_timeout"),
                    errdetail("The statement needs %d, and other connections hold too many of a device's %d.",
                              demand->count, device_slots(ffs((int)demand->entries[0]) - 1)),
                    errhint("Try again later, or raise kappa.queue_timeout or kappa.max_engines."));
        /* A wait for several slots keeps free ones from later waiters, which the stalled holders may be waiting for. */
        if (looks) {
            looked_ms = waited_ms;
            let_others_pass(deadlocked != NO_SLOT || (may_be_stuck && demand->count > 1));
        }
        if (deadlocked != NO_SLOT)
            wait_on_lock(deadlocked, (int)left_ms);
        else
            ConditionVariableTimedSleep(&pool->changed, Min(left_ms, QUEUE_POLL_MS), wait_event);
    }
    return section;
}

/* At session level, since a lease follows statements and not transactions. */
static void take_locks(void) {
    for (; locks_held < lease.count; locks_held++) {
        LOCKTAG lock = lock_of(lease.slots[locks_held], tenures[locks_held]);

        if (!slot_is_shared(lease.slots[locks_held]))
            LockAcquire(&lock, ShareLock, true, false);
    }
}

static bool has_room(int count) {
    return lease.count + count <= MAX_LEASED;
}

static bool meets(int engine, DeviceSet devices, Owner owner) {
    int slot = lease.slots[engine];

    return standings[engine] != TAKEN && (devices & DEVICE_BIT(slot_device(slot))) &&
           owner_equals(pool->slots[slot].owner, owner);
}

/* Among what this process holds already, or has parked. */
Section lease_find(const Demand *demand) {
    for (int first = 0; first < lease.count; first += section_sizes[first]) {
        bool is_met = section_sizes[first] == demand->count;

        for (int i = 0; is_met && i < demand->count; i++)
            is_met = meets(first + i, demand->entries[i], demand->owner);
        if (is_met)
            return (Section){first, demand->count};
    }
    return (Section){0};
}

/* Needs the pool's lock. */
static void stop_using(EngineSlot *slot) {
    if (--slot->users == 0)
        slot->parked_since = GetCurrentTimestamp();
}

void lease_park(int engine) {
    if (standings[engine] != IN_USE || slot_is_shared(lease.slots[engine]))
        return;
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    stop_using(&pool->slots[lease.slots[engine]]);
    standings[engine] = PARKED;
    LWLockRelease(pool->lock);
}

bool lease_resume(int engine) {
    EngineSlot *slot = &pool->slots[lease.slots[engine]];

    if (standings[engine] == PARKED) {
        LWLockAcquire(pool->lock, LW_EXCLUSIVE);
        standings[engine] = slot->tenure == tenures[engine] ? IN_USE : TAKEN;
        slot->users += standings[engine] == IN_USE;
        LWLockRelease(pool->lock);
    }
    return standings[engine] == IN_USE;
}

bool lease_has_lost_slots(void) {
    for (int engine = 0; engine < lease.count; engine++)
        if (standings[engine] == TAKEN ||
            (standings[engine] == PARKED && pool->slots[lease.slots[engine]].tenure != tenures[engine]))
            return true;
    return false;
}

/* Does not wait. */
Section lease_try(const Demand *demand) {
    Section section = has_room(demand->count) ? try_to_lease(demand, false) : (Section){0};

    take_locks();
    return section;
}

/*
 * For an optional demand: never queues, and has the engines that are missing started. With `section`, it also leases
 * them if all are ready.
 */
Offer lease_offer(const Demand *demand, Section *section) {
    Section held = lease_find(demand);
    Lease chosen = {held.count};
    Offer offer;

    if (held.count == 0 && !has_room(demand->count))
        return OFFER_BUSY;
    memcpy(chosen.slots, &lease.slots[held.first], held.count * sizeof(int));
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    offer = held.count > 0 ? slots_prepare(&chosen, demand->owner) : slots_offer(demand, &chosen);
    if (section && offer == OFFER_READY)
        *section = held.count > 0 ? held : add_section(&chosen, demand->owner);
    LWLockRelease(pool->lock);
    take_locks();
    return offer;
}

/* After an error here, the abort calls lease_shrink, which also gives up the place in the queue. */
Section lease_acquire(const Demand *demand, uint32 wait_event) {
    Section section;

    if (!has_room(demand->count))
        refuse_more_engines();
    section = wait_in_queue(demand, wait_event);
    ConditionVariableCancelSleep();
    leave_queue();
    take_locks();
    return section;
}

/* Shares slots that this process's leader holds. */
Section lease_join(const Lease *slots, Owner owner) {
    Section section = {0};
    bool are_held = true;

    for (int first = 0; first < lease.count; first += section_sizes[first])
        if (section_sizes[first] == slots->count &&
            memcmp(&lease.slots[first], slots->slots, slots->count * sizeof(int)) == 0)
            return (Section){first, slots->count};
    if (!has_room(slots->count))
        refuse_more_engines();
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    for (int i = 0; i < slots->count; i++)
        are_held &= slot_is_shared(slots->slots[i]) ||
                    slot_is_held_for(&pool->slots[slots->slots[i]], leader_of(MyProc), owner);
    if (are_held)
        section = add_section(slots, owner);
    LWLockRelease(pool->lock);
    if (!are_held)
        ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED), errmsg("the statement that this worker serves has ended"));
    take_locks();
    return section;
}

/* Keeps the first `count` engines, which must be whole sections. Never throws. */
void lease_shrink(int count) {
    bool has_freed = false;

    leave_queue();
    if (lease.count == count)
        return;
    while (locks_held > count) {
        int engine = --locks_held;
        LOCKTAG lock = lock_of(lease.slots[engine], tenures[engine]);

        if (!slot_is_shared(lease.slots[engine]))
            LockRelease(&lock, ShareLock, true);
    }
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    while (lease.count > count) {
        int engine = --lease.count;
        EngineSlot *slot = &pool->slots[lease.slots[engine]];

        if (slot->tenure != tenures[engine])
            continue;
        if (standings[engine] == IN_USE)
            stop_using(slot);
        if (--slot->references == 0) {
            has_freed |= slot->holder != 0;
            slot->holder = 0;
            slot->idle_since = GetCurrentTimestamp();
        }
    }
    tenant_of(MyProc)->lease = lease;
    LWLockRelease(pool->lock);
    if (has_freed)
        ConditionVariableBroadcast(&pool->changed);
}
