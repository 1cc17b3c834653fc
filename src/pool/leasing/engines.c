#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "pool/leasing/engines.h"
#include "pool/pool.h"

/* Returns the generation of a leased slot's engine, which the supervisor starts if need be. */
uint64 engine_await(int index, uint32 wait_event) {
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
        pool_await_supervisor(since, wait_event);
    }
}

/* The generation of a leased slot's engine, or 0. */
uint64 engine_if_started(int slot) {
    uint64 generation;

    LWLockAcquire(pool->lock, LW_SHARED);
    generation = slot_has_started(&pool->slots[slot]) ? pool->slots[slot].generation : 0;
    LWLockRelease(pool->lock);
    return generation;
}

/* For a failure that only a backend sees, as with an engine of another build. */
void engine_note_failed_start(int slot) {
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    pool->start_failed_at[slot_device(slot)] = GetCurrentTimestamp();
    LWLockRelease(pool->lock);
}

void engine_note_greeting(int slot, uint64 generation) {
    LWLockAcquire(pool->lock, LW_EXCLUSIVE);
    if (pool->slots[slot].generation == generation) {
        pool->slots[slot].has_served = true;
        pool->slots[slot].start = KAPPA_STARTED;
    }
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
