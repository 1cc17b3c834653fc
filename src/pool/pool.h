/* The pool's shared memory, and what the files that work on it offer each other. */
#ifndef KAPPA_POOL_H
#define KAPPA_POOL_H

#include "datatype/timestamp.h"
#include "lib/ilist.h"
#include "storage/condition_variable.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/proc.h"

#include "client/run.h"
#include "pool/compilations.h"
#include "pool/devices.h"
#include "protocol/cache.h"
#include "settings.h"

/* GPUs have their own numbers, and the CPU comes after them. */
#define CPU_DEVICE KAPPA_MAX_GPUS
#define DEVICE_COUNT (KAPPA_MAX_GPUS + 1)
#define MAX_ENGINES 128
#define SLOT_COUNT (DEVICE_COUNT * kappa_max_engines)
#define NO_SLOT (-1)

typedef uint32 DeviceSet;

#define DEVICE_BIT(device) ((DeviceSet)1 << (device))

/* The place of one engine. A lease is on the slot, so it outlasts an engine that is replaced. */
typedef struct EngineSlot {
    uint64 generation; /* names the engine that runs here; 0 if none does */
    bool is_wanted;    /* a backend waits for an engine to start */
    bool must_retire;
    bool is_spare;   /* it retires through no fault of its own */
    bool has_served; /* it has greeted a backend, so a successor is likely to start too */
    KappaStart start;
    int start_errno; /* of the last try */
    int holder;      /* the process id of the lock group's leader; 0 if the slot is free */
    int references;  /* how many of that group hold it */
    TimestampTz idle_since;
    bool has_owner; /* false until the engine is first leased */
    Owner owner;    /* does not change while the slot is held */

    /* The cached ranges that the engine may have mapped, a bit for each of their slots; see cache/access.c. */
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

/* What the pool has for an optional demand, from best to worst. */
typedef enum Offer { OFFER_READY, OFFER_STARTING, OFFER_BUSY, OFFER_UNUSABLE } Offer;

/* The part of a process's lease that meets one demand. A statement that changes its role or device has several. */
typedef struct Section {
    int first;
    int count; /* 0 for none */
} Section;

/* Which engine has which categories. They are placed a bucket of hashes at a time, to keep this small. */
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

typedef struct Pool {
    LWLock *lock;
    ConditionVariable changed;
    Latch *supervisor;
    bool is_probed; /* from then on, the GPUs' reports do not change */
    int gpu_count;
    KappaGpuReport gpus[KAPPA_MAX_GPUS];
    int64 restarts[DEVICE_COUNT];
    TimestampTz start_failed_at[DEVICE_COUNT]; /* 0 once an engine has started since */
    uint64 last_generation;
    uint64 mappings;  /* counts the bits that have been set in mapped_ranges */
    dlist_head queue; /* oldest first */
    Tenant *tenants;  /* one for each backend */
    Compilation compilations[MAX_COMPILATIONS];
    EngineSlot slots[FLEXIBLE_ARRAY_MEMBER];
} Pool;

extern Pool *pool;

static inline int slot_device(int slot) {
    return slot / kappa_max_engines;
}

static inline int first_slot(int device) {
    return device * kappa_max_engines;
}

/* How many of its slots a device uses. Those of a GPU are known once it has been probed. */
static inline int device_capacity(int device) {
    return device != CPU_DEVICE && pool->gpus[device].is_exclusive ? 1 : kappa_max_engines;
}

/* Empty for the CPU. */
static inline const char *device_architecture(int device) {
    return device == CPU_DEVICE ? "" : pool->gpus[device].architecture;
}

static inline bool slot_is_on(int slot, DeviceSet devices) {
    int device = slot_device(slot);

    return (devices & DEVICE_BIT(device)) && slot - first_slot(device) < device_capacity(device);
}

static inline bool slot_is_ready(const EngineSlot *slot) {
    return slot->generation != 0 && !slot->must_retire;
}

static inline bool slot_has_started(const EngineSlot *slot) {
    return slot_is_ready(slot) && slot->start == KAPPA_STARTED;
}

/* Whether a lock group holds the slot for this owner, so that any of its processes may use it too. */
static inline bool slot_is_shared_with(const EngineSlot *slot, int group, Owner owner) {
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

/* pool.c */
Tenant *tenant_of(const PGPROC *process);
void pool_wake_supervisor(void);
void pool_await_supervisor(TimestampTz since);

/* devices.c */
typedef struct DeviceChoice {
    enum { CHOOSE_AUTO, CHOOSE_GPUS, CHOOSE_LISTED } kind;
    Demand listed;
} DeviceChoice;

bool device_choice_parse(const char *text, DeviceChoice *choice);
DeviceSet devices_usable(void);
bool devices_are_known(void);
bool devices_find(Demand *demand);
Demand devices_require(void);
char *device_label(int device);
void devices_note_message_level(void);

/* slots.c */
bool slots_choose(const Demand *demand, Lease *chosen);
Offer slots_offer(const Demand *demand, Lease *chosen);
Offer slots_prepare(const Lease *chosen, Owner owner);
void slots_take(const Lease *chosen, Owner owner);

/* lease.c: all that this process holds. Elsewhere in the pool, `engine` is an index into this. */
extern Lease lease;

Section lease_find(const Demand *demand);
Section lease_try(const Demand *demand);
Offer lease_offer(const Demand *demand, Section *section);
Section lease_acquire(const Demand *demand);
Section lease_join(const Lease *slots, Owner owner);
void lease_shrink(int count);
uint64 engine_await(int slot);
uint64 engine_if_started(int slot);
void engine_note_failed_start(int slot);
void engine_note_greeting(int slot, uint64 generation);
void engine_retire(int slot, uint64 generation);

/* deadlock.c */
int deadlock_find_slot(const Demand *demand);

/* spawn.c: these return -1 and set errno on failure. */
struct sockaddr_un;

void engine_address(uint64 generation, struct sockaddr_un *address);
pid_t spawn_probe(int *output);
pid_t spawn_compiler(int request);
pid_t spawn_engine(int device, uint64 generation, int *arena);
void spawn_clean_up(uint64 generation, int arena);
void spawn_prepare(void);
void spawn_remove_sockets(void);
bool listen_privately(int fd, const struct sockaddr_un *address);

/* scope.c */
extern int scope_depth;

void scope_init(void);
void scope_expect_lease(int depth);
void scope_release_unused(void);
void scope_shed_engines(void);

#endif
