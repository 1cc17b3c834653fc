/* Which slots a statement gets, and whose their engines then are. Everything here needs the pool's lock. */
#include "postgres.h"

#include "pool/pool.h"

/* What stands between a statement and a slot's engine, from best to worst. */
typedef enum Readiness { OWN_ENGINE, UNUSED_ENGINE, NO_ENGINE, OTHERS_ENGINE, READINESS_COUNT } Readiness;

static Lease previous; /* to whose engines this process is likely still connected */

static bool has_slot(const Lease *slots, int slot) {
    for (int i = 0; i < slots->count; i++)
        if (slots->slots[i] == slot)
            return true;
    return false;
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

/* Of engines that would have to be replaced, the one that has been idle longest is the least missed. */
static bool breaks_tie(int slot, int best, Owner owner) {
    if (readiness(&pool->slots[slot], owner) == OTHERS_ENGINE)
        return pool->slots[slot].idle_since < pool->slots[best].idle_since;
    return has_slot(&previous, slot) && !has_slot(&previous, best);
}

/* The slot that the group has for this owner; or else the readiest free one on the least loaded device. */
static int choose_slot(DeviceSet candidates, Owner owner, const Lease *chosen) {
    DeviceSet open = unclaimed(candidates);
    int best = NO_SLOT;
    int best_cost = INT_MAX;

    for (int device = 0; device < DEVICE_COUNT; device++) {
        int load = 0;

        if (!(candidates & DEVICE_BIT(device)))
            continue;
        for (int i = first_slot(device); i < first_slot(device + 1); i++) {
            if (slot_is_shared_with(&pool->slots[i], leader_of(MyProc), owner) && !has_slot(chosen, i))
                return i;
            load += pool->slots[i].holder != 0;
        }
        for (int i = first_slot(device); i < first_slot(device + 1) && slot_is_on(i, open); i++) {
            int cost = READINESS_COUNT * load + (int)readiness(&pool->slots[i], owner);

            if (pool->slots[i].holder == 0 && !has_slot(chosen, i) &&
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
        int slot = choose_slot(demand->entries[i], demand->owner, chosen);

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

void slots_take(const Lease *chosen, Owner owner) {
    for (int i = 0; i < chosen->count; i++) {
        EngineSlot *slot = &pool->slots[chosen->slots[i]];

        if (slot->references++ == 0)
            hand_over(slot, owner);
        slot->holder = leader_of(MyProc);
    }
    previous = *chosen;
}
