#include "postgres.h"

#include "utils/timestamp.h"

#include "pool/leasing/slots.h"

/* How long plain SQL leaves alone a user's idle engine of an exclusive GPU, and a device where no engine would start.
 */
#define IDLE_GRACE_MS 10000
#define FAILURE_GRACE_MS 10000
/* A busy statement parks its slot between any two chunks. For another owner, the engine would have to be replaced. */
#define PARKED_GRACE_MS 20
#define OTHERS_PARKED_GRACE_MS 500

/* What stands between a statement and a slot's engine, from best to worst. */
typedef enum Readiness { OWN_ENGINE, UNUSED_ENGINE, NO_ENGINE, OTHERS_ENGINE, READINESS_COUNT } Readiness;

static Lease previous; /* to whose engines this process is likely still connected */

static bool has_slot(const Lease *slots, int slot) {
    for (int i = 0; i < slots->count; i++)
        if (slots->slots[i] == slot)
            return true;
    return false;
}

static bool has_been_parked(int index, int milliseconds) {
    const EngineSlot *slot = &pool->slots[index];

    return slot->holder != 0 && slot->users == 0 &&
           TimestampDifferenceExceeds(slot->parked_since, GetCurrentTimestamp(), milliseconds) &&
           (slot->generation == 0 || __atomic_load_n(&sheet_of(index)->unsettled, __ATOMIC_ACQUIRE) == 0);
}

bool slot_is_busy(int slot) {
    return pool->slots[slot].references > 0 && !has_been_parked(slot, PARKED_GRACE_MS);
}

/* The devices that older waiters have no claim on. They may be waiting for a group that holds slots, so that passes. */
static DeviceSet unclaimed(DeviceSet devices) {
    dlist_iter iter;

    for (int i = 0; !dlist_is_empty(&pool->queue) && i < SLOT_COUNT; i++)
        if (pool->slots[i].holder == leader_of(MyProc))
            return devices;
    dlist_foreach (iter, &pool->queue) {
        const Tenant *waiter = dlist_container(Tenant, node, iter.cur);

        if (waiter == tenant_of(MyProc))
            break;
        if (!waiter->may_be_passed)
            devices &= ~waiter->candidates;
    }
    return devices;
}

static Readiness readiness(const EngineSlot *slot, Owner owner) {
    if (!slot_is_ready(slot))
        return NO_ENGINE;
    if (!slot->has_owner)
        return UNUSED_ENGINE;
    return owner_equals(slot->owner, owner) && !slot->maps_too_much ? OWN_ENGINE : OTHERS_ENGINE;
}

static bool has_just_failed(int device) {
    return pool->start_failed_at[device] != 0 &&
           !TimestampDifferenceExceeds(pool->start_failed_at[device], GetCurrentTimestamp(), FAILURE_GRACE_MS);
}

/* Only an exclusive GPU has no shared engine. A role that is using it keeps it, and plain SQL does without. */
static bool is_open_to_plain_sql(int index, Owner owner) {
    const EngineSlot *slot = &pool->slots[index];
    Readiness state = readiness(slot, owner);

    if (state != OTHERS_ENGINE && slot_has_started(slot))
        return true;
    if (has_just_failed(slot_device(index)))
        return false;
    return state != OTHERS_ENGINE ||
           (slot->holder == 0 && TimestampDifferenceExceeds(slot->idle_since, GetCurrentTimestamp(),
                                                            Min(IDLE_GRACE_MS, kappa_engine_idle_timeout)));
}

/* So that statements which do not wait for an engine do not each have another one started. */
static int progress(const EngineSlot *slot) {
    return slot_has_started(slot) ? 2 : slot->is_wanted || (slot_is_ready(slot) && slot->start == KAPPA_STARTING);
}

/* Of engines that would have to be replaced, the one that has been idle longest is the least missed. */
static bool breaks_tie(int slot, int best, Owner owner) {
    if (readiness(&pool->slots[slot], owner) == OTHERS_ENGINE)
        return pool->slots[slot].idle_since < pool->slots[best].idle_since;
    if (progress(&pool->slots[slot]) != progress(&pool->slots[best]))
        return progress(&pool->slots[slot]) > progress(&pool->slots[best]);
    return has_slot(&previous, slot) && !has_slot(&previous, best);
}

/* The one with the fewest processes, of those that run. */
static int choose_shared_slot(DeviceSet candidates) {
    int best = NO_SLOT;
    int best_cost = INT_MAX;

    for (; candidates; candidates &= candidates - 1) {
        int device = ffs((int)candidates) - 1;
        const EngineSlot *slot = &pool->slots[shared_slot(device)];
        int cost = has_just_failed(device) ? INT_MAX - 1 : 2 * slot->references + !slot_has_started(slot);

        if (!device_is_exclusive(device) && cost < best_cost) {
            best = shared_slot(device);
            best_cost = cost;
        }
    }
    return best;
}

static bool is_available(int index, Owner owner) {
    const EngineSlot *slot = &pool->slots[index];

    return slot->holder == 0 ||
           (slot->holder != leader_of(MyProc) &&
            has_been_parked(index, readiness(slot, owner) == OTHERS_ENGINE ? OTHERS_PARKED_GRACE_MS : PARKED_GRACE_MS));
}

/* The slot that the group has for this owner; or else the readiest available one on the least loaded device. */
static int choose_slot(const Demand *demand, DeviceSet candidates, const Lease *chosen) {
    Owner owner = demand->owner;
    int best = owner_is_kappa(owner) ? choose_shared_slot(candidates) : NO_SLOT;
    DeviceSet open;
    int best_cost = INT_MAX;

    if (best != NO_SLOT)
        return best;
    open = unclaimed(candidates);
    for (int device = 0; device < DEVICE_COUNT; device++) {
        int load = 0;

        if (!(candidates & DEVICE_BIT(device)))
            continue;
        for (int i = first_slot(device); i < first_slot(device + 1); i++) {
            if (slot_is_held_for(&pool->slots[i], leader_of(MyProc), owner) && !has_slot(chosen, i))
                return i;
            load += slot_is_busy(i);
        }
        for (int i = first_slot(device); slot_is_on(i, open); i++) {
            int cost =
                2 * (READINESS_COUNT * load + (int)readiness(&pool->slots[i], owner)) + (pool->slots[i].holder != 0);

            if (is_available(i, owner) && !has_slot(chosen, i) &&
                (!demand->is_optional || is_open_to_plain_sql(i, owner)) &&
                (cost < best_cost || (cost == best_cost && breaks_tie(i, best, owner)))) {
                best = i;
                best_cost = cost;
            }
        }
    }
    return best;
}

/* A device's slots go in rising order, so that a leader and its workers number their engines alike. */
bool slots_choose(const Demand *demand, Lease *chosen) {
    for (int i = 0; i < demand->count; i++) {
        int slot = choose_slot(demand, demand->entries[i], chosen);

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

/* Has the supervisor start what is missing. Nobody holds such a slot meanwhile, so its engine goes to the first comer.
 */
Offer slots_prepare(const Lease *chosen, Owner owner) {
    Offer offer = OFFER_READY;

    for (int i = 0; i < chosen->count; i++) {
        EngineSlot *slot = &pool->slots[chosen->slots[i]];
        bool is_others = slot->holder == 0 && readiness(slot, owner) == OTHERS_ENGINE;

        if (slot_has_started(slot) && !is_others)
            continue;
        if (has_just_failed(slot_device(chosen->slots[i])))
            return OFFER_UNUSABLE;
        offer = OFFER_STARTING;
        if (is_others || (slot_is_ready(slot) && slot->start == KAPPA_START_FAILED))
            slot->must_retire = slot->is_spare = true;
        if (!slot_is_ready(slot) && !slot->is_wanted) {
            slot->is_wanted = true;
            pool_wake_supervisor();
        }
    }
    return offer;
}

/* Chooses and prepares the slots for an optional demand. */
Offer slots_offer(const Demand *demand, Lease *chosen) {
    if (!slots_choose(demand, chosen))
        return has_just_failed(ffs((int)demand->entries[chosen->count]) - 1) ? OFFER_UNUSABLE : OFFER_BUSY;
    return slots_prepare(chosen, demand->owner);
}

/* Only ending an engine clears all that it holds: device and pinned memory, heap, stacks, files and mappings. */
static void hand_over(EngineSlot *slot, Owner owner) {
    Readiness state = readiness(slot, owner);

    if (state == OWN_ENGINE)
        return;
    if (state == OTHERS_ENGINE) {
        slot->must_retire = slot->is_spare = true;
        pool_wake_supervisor();
    }
    slot->owner = owner;
    slot->has_owner = true;
    slot->maps_too_much = false;
    memset(slot->mapped_ranges, 0, sizeof(slot->mapped_ranges));
}

/* Its holder finds out when it next needs the slot. */
static void take_from_holder(EngineSlot *slot) {
    slot->tenure++;
    slot->references = 0;
}

void slots_take(const Lease *chosen, Owner owner) {
    for (int i = 0; i < chosen->count; i++) {
        EngineSlot *slot = &pool->slots[chosen->slots[i]];

        if (slot->holder != 0 && slot->holder != leader_of(MyProc))
            take_from_holder(slot);
        if (slot->references++ == 0)
            hand_over(slot, owner);
        slot->users++;
        slot->holder = slot_is_shared(chosen->slots[i]) ? 0 : leader_of(MyProc);
    }
    if (!owner_is_kappa(owner))
        previous = *chosen;
}
