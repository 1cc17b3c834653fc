/* The pool's shared memory, and what the files that work on it offer each other. */
#ifndef KAPPA_POOL_H
#define KAPPA_POOL_H

#include "datatype/timestamp.h"
#include "lib/ilist.h"
#include "storage/condition_variable.h"
#include "storage/latch.h"
#include "storage/lwlock.h"

#include "protocol/messages.h"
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
    bool has_served; /* it has greeted a backend, so a successor is likely to start too */
    int start_errno; /* of the last try */
    int holder;      /* the process id of the lock group's leader; 0 if the slot is free */
    int references;  /* how many of that group hold it */
    TimestampTz idle_since;
} EngineSlot;

/* A backend's place in the queue. */
typedef struct Waiter {
    dlist_node node;
    DeviceSet candidates;
    bool is_on_lock; /* it sleeps in the lock manager, so others may pass it */
} Waiter;

typedef struct Pool {
    LWLock *lock;
    ConditionVariable changed;
    Latch *supervisor;
    bool is_probed; /* from then on, the GPUs' reports do not change */
    int gpu_count;
    KappaGpuReport gpus[KAPPA_MAX_GPUS];
    int64 restarts[DEVICE_COUNT];
    uint64 last_generation;
    dlist_head queue; /* oldest first */
    Waiter *waiters;  /* one for each backend */
    EngineSlot slots[FLEXIBLE_ARRAY_MEMBER];
} Pool;

extern Pool *pool;

static inline int slot_device(int slot) {
    return slot / kappa_max_engines;
}

static inline int first_slot(int device) {
    return device * kappa_max_engines;
}

static inline bool slot_is_ready(const EngineSlot *slot) {
    return slot->generation != 0 && !slot->must_retire;
}

/* pool.c */
void pool_wake_supervisor(void);
void pool_await_supervisor(TimestampTz since);

/* devices.c */
typedef struct DeviceChoice {
    enum { CHOOSE_AUTO, CHOOSE_GPUS, CHOOSE_LISTED } kind;
    DeviceSet listed;
} DeviceChoice;

bool device_choice_parse(const char *text, DeviceChoice *choice);
DeviceSet devices_usable(void);
DeviceSet devices_require(void);
void devices_note_message_level(void);
void device_describe(int device, char *text, size_t size);

/* lease.c: a process holds at most one lease. */
extern int leased_slot;

void lease_acquire(DeviceSet candidates);
void lease_join(int slot);
void lease_release(void);
uint64 lease_await_engine(void);
void lease_note_greeting(uint64 generation);
void engine_retire(int slot, uint64 generation);

/* spawn.c: these return -1 and set errno on failure. */
struct sockaddr_un;

void engine_address(uint64 generation, struct sockaddr_un *address);
pid_t spawn_probe(int *output);
pid_t spawn_engine(int device, uint64 generation, int *arena);
void spawn_clean_up(uint64 generation, int arena);
void spawn_prepare(void);

/* scope.c */
extern int scope_depth;

void scope_init(void);

#endif
