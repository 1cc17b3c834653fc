#include "engine/runs/memory.h"

#include <search.h>

#include "engine/server/limits.h"

typedef struct Allocation {
    char *memory;
    int64_t bytes;
} Allocation;

/* Follows each allocation on the CPU device, where a kernel that writes past the end damages the engine's heap. */
static const char guard[8] = "kappa\xfe\xed";

static size_t guard_bytes(void) {
    return device == &cpu_device ? sizeof(guard) : 0;
}

static int by_address(const void *a, const void *b) {
    uintptr_t left = (uintptr_t)((const Allocation *)a)->memory;
    uintptr_t right = (uintptr_t)((const Allocation *)b)->memory;

    return (left > right) - (left < right);
}

/* The memory is not zeroed, and belongs to the lane's stream until that has been waited for. */
void *memory_allocate(Run *run, Lane *lane, int64_t bytes) {
    Allocation allocation = {.bytes = bytes < 0 || bytes > INT64_MAX / 2 ? bytes : kappa_align(MAX(bytes, 1))};

    if (!limits_take_device_memory(allocation.bytes, run->open.memory_limit))
        return NULL;
    if (!(allocation.memory = device->allocate(lane->stream, (size_t)allocation.bytes + guard_bytes()))) {
        limits_return_device_memory(allocation.bytes);
        return NULL;
    }
    memcpy(allocation.memory + allocation.bytes, guard, guard_bytes());
    pthread_mutex_lock(&run->lock);
    tsearch(duplicate(&allocation, sizeof(allocation)), &run->allocations, by_address);
    run->memory_bytes += allocation.bytes;
    run->counters.peak_memory = MAX(run->counters.peak_memory, run->memory_bytes);
    pthread_mutex_unlock(&run->lock);
    return allocation.memory;
}

/* Takes effect after the work on the lane's stream; other streams must be done with the memory. */
void memory_free(Run *run, Lane *lane, void *memory) {
    Allocation key = {.memory = memory};
    Allocation **found;

    pthread_mutex_lock(&run->lock);
    if ((found = tfind(&key, &run->allocations, by_address))) {
        Allocation *allocation = *found;

        key = *allocation;
        run->memory_bytes -= allocation->bytes;
        limits_return_device_memory(allocation->bytes);
        tdelete(&key, &run->allocations, by_address);
        free(allocation);
    }
    pthread_mutex_unlock(&run->lock);
    if (!found)
        return;
    if (memcmp(key.memory + key.bytes, guard, guard_bytes()) != 0)
        engine_end(SQLSTATE_FAULT, "a kernel wrote past the end of its memory");
    device->free(lane->stream, memory);
}

/* The driver shrinks its pool at a wait, so a large run ends with one. */
void memory_free_all(Run *run, Lane *lane) {
    while (run->allocations)
        memory_free(run, lane, (*(Allocation **)run->allocations)->memory);
    if (run->counters.peak_memory > MEGABYTES(64))
        lane_wait(lane);
}
