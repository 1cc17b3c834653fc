/* The pool's shared memory. */
#ifndef KAPPA_POOL_H
#define KAPPA_POOL_H

#include "access/attnum.h"
#include "datatype/timestamp.h"
#include "lib/ilist.h"
#include "storage/condition_variable.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/proc.h"

#include "pool/ledgers.h"
#include "pool/owner.h"
#include "protocol/cache.h"
#include "settings.h"
#include "settings/device_choice.h"

#define SLOT_COUNT (DEVICE_COUNT * SLOTS_PER_DEVICE)
#define NO_SLOT (-1)

/* Some of the pool's slots. */
typedef struct Lease {
    int count;
    int slots[MAX_LEASED];
} Lease;

/* The place of one engine. A lease is on the slot, so it outlasts an engine that is replaced. */
typedef struct EngineSlot {
    uint64 generation; /* names the engine that runs here; 0 if none does */
    bool is_wanted;    /* a backend waits for an engine to start */
    bool must_retire;
    bool is_spare;   /* it retires through no fault of its own */
    bool has_served; /* it has greeted a backend, so a successor is likely to start too */
    KappaStart start;
    int start_errno; /* of the last try */
    int holder;      /* the process id of the lock group's leader; 0 if the slot is free or shared */
    int references;  /* how many processes hold it */
    int users;       /* those of them that have not parked it */
    uint32 tenure;   /* changes when a parked slot is taken from its holder */
    TimestampTz parked_since;
    TimestampTz idle_since;
    bool has_owner; /* false until the engine is first leased */
    Owner owner;    /* does not change while the slot is held */

    /* The cached ranges that the engine may have mapped, a bit for each of their slots; see mappings.h. */
    uint64 mapped_ranges[KAPPA_MAX_RANGES / 64];
    bool maps_too_much; /* its owner may no longer read one of them */
} EngineSlot;

/* The engines that a statement needs. Each entry has the devices that would do. */
typedef struct Demand {
    int count;
    DeviceSet entries[MAX_LEASED];
    Owner owner;
    bool is_optional; /* plain SQL's, which PostgreSQL can run instead */
} Demand;

/* Which engine has which partitions. They are placed a bucket of hashes at a time, to keep this small. */
#define PLACEMENT_BUCKETS 1024
#define UNPLACED (-1)

typedef struct Placement {
    int64 rows[MAX_LEASED];
    int8 engines[PLACEMENT_BUCKETS];
} Placement;

/* What other processes need to know of a backend. */
typedef struct Tenant {
    dlist_node node; /* in the queue */
    DeviceSet candidates;
    Demand demand;
    bool is_queued;
    bool may_be_passed; /* it cannot use a slot that becomes free */
    Lease lease;
    Placement placement;
} Tenant;

#define MAX_COMPILATIONS 1024

typedef enum BuildState {
    BUILD_UNKNOWN, /* the entry is free */
    BUILD_CLAIMED, /* a backend is writing the request */
    BUILD_QUEUED,
    BUILD_RUNNING,
    BUILD_CACHED,
    BUILD_FAILED
} BuildState;

/* What has become of a build that was asked for; see compilations.h. */
typedef struct Compilation {
    uint64 hash;
    BuildState state;
    bool is_awaited;
    bool is_ahead;     /* no statement has asked for it yet */
    bool has_compiled; /* the compile cache did not have it */
    uint64 cache_file;
    TimestampTz since; /* it took this state, or its file was last seen */
} Compilation;

/* What is in the memory of a cached range. */
typedef struct RangeOrigin {
    Oid relation;
    AttrNumber attribute; /* its only column; 0 if it has several */
} RangeOrigin;

typedef struct Pool {
    LWLock *lock;
    ConditionVariable changed;
    Latch *supervisor;
    bool is_probed;       /* from then on, the GPUs' reports do not change */
    bool has_precompiled; /* since the server started; see executor/precompile.c */
    int gpu_count;
    KappaGpuReport gpus[KAPPA_MAX_GPUS];
    int64 restarts[DEVICE_COUNT];
    TimestampTz start_failed_at[DEVICE_COUNT]; /* 0 once an engine has started since */
    uint64 last_generation;
    pg_atomic_uint64 last_run;             /* an id is never used again, since engines remember which were cancelled */
    uint64 mappings;                       /* counts the bits that have been set in mapped_ranges */
    dlist_head queue;                      /* oldest first */
    Tenant *tenants;                       /* one for each backend */
    RangeOrigin origins[KAPPA_MAX_RANGES]; /* of those that are mapped */
    Compilation compilations[MAX_COMPILATIONS];
    EngineSlot slots[FLEXIBLE_ARRAY_MEMBER];
} Pool;

extern Pool *pool;

static inline int slot_device(int slot) {
    return slot / SLOTS_PER_DEVICE;
}

static inline int first_slot(int device) {
    return device * SLOTS_PER_DEVICE;
}

/* Known once the GPU has been probed. Its one engine then runs kappa's code too, for one statement at a time. */
static inline bool device_is_exclusive(int device) {
    return device != CPU_DEVICE && pool->gpus[device].is_exclusive;
}

/* How many of a device's slots can be leased. */
static inline int device_slots(int device) {
    return device_is_exclusive(device) ? 1 : kappa_max_engines;
}

static inline int shared_slot(int device) {
    return first_slot(device) + kappa_max_engines;
}

static inline bool slot_is_shared(int slot) {
    return slot == shared_slot(slot_device(slot));
}

/* Empty for the CPU. */
static inline const char *device_architecture(int device) {
    return device == CPU_DEVICE ? "" : pool->gpus[device].architecture;
}

static inline bool slot_is_on(int slot, DeviceSet devices) {
    int device = slot_device(slot);

    return (devices & DEVICE_BIT(device)) && slot - first_slot(device) < device_slots(device);
}

static inline bool slot_is_ready(const EngineSlot *slot) {
    return slot->generation != 0 && !slot->must_retire;
}

static inline bool slot_has_started(const EngineSlot *slot) {
    return slot_is_ready(slot) && slot->start == KAPPA_STARTED;
}

/* Whether a lock group holds the slot for this owner, so that any of its processes may use it too. */
static inline bool slot_is_held_for(const EngineSlot *slot, int group, Owner owner) {
    return slot->holder == group && owner_equals(slot->owner, owner);
}

static inline DeviceSet demand_devices(const Demand *demand) {
    DeviceSet devices = 0;

    for (int i = 0; i < demand->count; i++)
        devices |= demand->entries[i];
    return devices;
}

/* How often an entry occurs. */
static inline int demand_repeats(const Demand *demand, int entry) {
    int count = 0;

    for (int i = 0; i < demand->count; i++)
        count += demand->entries[i] == demand->entries[entry];
    return count;
}

static inline int leader_of(const PGPROC *process) {
    const PGPROC *leader = *(PGPROC *const volatile *)&process->lockGroupLeader;

    return leader ? leader->pid : process->pid;
}

static inline PGPROC *group_leader(void) {
    return MyProc->lockGroupLeader ? MyProc->lockGroupLeader : MyProc;
}

/* In the ledgers. */
static inline int statement_number(void) {
    return (int)(group_leader() - ProcGlobal->allProcs);
}

/* Called while preloading. */
void pool_init(void);
/* Raises the error for a server that did not preload kappa. */
void pool_require(void);

struct sockaddr_un;

void engine_address(uint64 generation, struct sockaddr_un *address);
Tenant *tenant_of(const PGPROC *process);
void pool_wake_supervisor(void);
void pool_await_supervisor(TimestampTz since, uint32 wait_event);

#endif
