/* A run's device memory: counted against the statement's limit, and freed with it whatever a body forgot. */
#include <search.h>

#include "engine/server/run.h"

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
void *run_allocate(Run *run, Lane *lane, int64_t bytes) {
    Allocation allocation = {.bytes = bytes < 0 || bytes > INT64_MAX / 2 ? bytes : kappa_align(MAX(bytes, 1))};

    if (!limits_take_device_memory(run, allocation.bytes))
        return NULL;
    if (!(allocation.memory = device->allocate(lane->stream, (size_t)allocation.bytes + guard_bytes()))) {
        limits_return_device_memory(allocation.bytes);
        return NULL;
    }
    memcpy(allocation.memory + allocation.bytes, guard, guard_bytes());
    pthread_mutex_lock(&run->memory_lock);
    tsearch(duplicate(&allocation, sizeof(allocation)), &run->allocations, by_address);
    run->memory_bytes += allocation.bytes;
    run->counters.peak_memory = MAX(run->counters.peak_memory, run->memory_bytes);
    pthread_mutex_unlock(&run->memory_lock);
    return allocation.memory;
}

/* Takes effect after the work on the lane's stream; other streams must be done with the memory. */
void run_free(Run *run, Lane *lane, void *memory) {
    Allocation key = {.memory = memory};
    Allocation **found;

    pthread_mutex_lock(&run->memory_lock);
    if ((found = tfind(&key, &run->allocations, by_address))) {
        Allocation *allocation = *found;

        key = *allocation;
        run->memory_bytes -= allocation->bytes;
        limits_return_device_memory(allocation->bytes);
        tdelete(&key, &run->allocations, by_address);
        free(allocation);
    }
    pthread_mutex_unlock(&run->memory_lock);
    if (!found)
        return;
    if (memcmp(key.memory + key.bytes, guard, guard_bytes()) != 0)
        engine_end(SQLSTATE_FAULT, "a kernel wrote past the end of its memory");
    device->free(lane->stream, memory);
}

/* The driver shrinks its pool at a wait, so a large run ends with one. */
void run_free_all(Run *run, Lane *lane) {
    while (run->allocations)
        run_free(run, lane, (*(Allocation **)run->allocations)->memory);
    if (run->counters.peak_memory > MEGABYTES(64))
        device->wait(lane->stream);
}

Block *block_create(Run *run, Lane *lane, const KappaChunk *header) {
    Block block = {.memory = run_allocate(run, lane, header->bytes), .references = 1};

    if (!block.memory)
        return NULL;
    ADD(run->block_bytes, header->bytes);
    block.header = header_copy(header);
    return duplicate(&block, sizeof(block));
}

void block_release(Run *run, Lane *lane, Block *block) {
    if (!block || ADD(block->references, -1) > 0)
        return;
    ADD(run->block_bytes, -block->header->bytes);
    run_free(run, lane, block->memory);
    free(block->header);
    free(block);
}
