/* The backend's view of an engine's pinned memory, whose buffers it shares with all who are connected. */
#include "postgres.h"

#include <sys/mman.h>
#include <unistd.h>

#include "client/link/link.h"

/* Below this, a few page faults cost less than the call that would prevent them. */
#define PREFAULT_STEP ((int64)64 << 10)

typedef struct Arena {
    KappaControl *control;
    size_t bytes;
    int32 connection; /* its number, which marks the buffers that this process takes */
    int buffer_count;
    int last_buffer; /* its pages are mapped, and perhaps still in the processor's cache */
    int32 faulted_bytes[KAPPA_MAX_BUFFERS];
} Arena;

static Arena arenas[MAX_LEASED];

KappaControl *arena_control(int engine) {
    return arenas[engine].control;
}

bool arena_map(int engine, int fd, int32 connection) {
    Arena *arena = &arenas[engine];
    off_t bytes = lseek(fd, 0, SEEK_END);
    void *memory = bytes < 0 ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED)
        return false;
    *arena = (Arena){.control = memory, .bytes = bytes, .connection = connection};
    arena->buffer_count = (int)((bytes - KAPPA_CONTROL_BYTES) / KAPPA_BUFFER_BYTES);
    arena->last_buffer = (uint32)connection % arena->buffer_count;
    return true;
}

void arena_unmap(int engine) {
    munmap(arenas[engine].control, arenas[engine].bytes);
    arenas[engine].control = NULL;
}

void arena_swap(int engine, int other) {
    Arena arena = arenas[engine];

    arenas[engine] = arenas[other];
    arenas[other] = arena;
}

char *arena_buffer(int engine, int buffer) {
    return (char *)arena_control(engine) + KAPPA_CONTROL_BYTES + buffer * KAPPA_BUFFER_BYTES;
}

/* Maps many pages with one call. Where the kernel cannot, they fault one by one as usual. */
static void prefault(int engine, int buffer, int64 bytes) {
#ifdef MADV_POPULATE_WRITE
    int64 start = arenas[engine].faulted_bytes[buffer];
    int64 end = TYPEALIGN64(PREFAULT_STEP, bytes);

    if (bytes > PREFAULT_STEP && end > start) {
        madvise(arena_buffer(engine, buffer) + start, end - start, MADV_POPULATE_WRITE);
        arenas[engine].faulted_bytes[buffer] = (int32)end;
    }
#endif
}

/* Returns KAPPA_NO_BUFFER if all are busy. */
int arena_take_buffer(int engine, int64 bytes) {
    Arena *arena = &arenas[engine];

    for (int i = 0; i < arena->buffer_count; i++) {
        int buffer = (arena->last_buffer + i) % arena->buffer_count;

        if (__sync_bool_compare_and_swap(&arena->control->takers[buffer], 0, arena->connection)) {
            prefault(engine, buffer, bytes);
            return arena->last_buffer = buffer;
        }
    }
    return KAPPA_NO_BUFFER;
}

void arena_free_buffer(int engine, int buffer) {
    __atomic_store_n(&arena_control(engine)->takers[buffer], 0, __ATOMIC_RELEASE);
}

void arena_cancel(int engine, uint64 run) {
    __atomic_store_n(&arena_control(engine)->cancelled[KAPPA_CANCEL_PLACE(run)], run, __ATOMIC_RELEASE);
}

/*
 * Why the engine has gone. What a kernel raised outranks the fault that may have followed. Unless the engine is one
 * role's own, all that may be about another's rows.
 */
void arena_explain_end(int engine, bool is_private, KappaStatus *status) {
    const KappaControl *control = arena_control(engine);

    for (int i = 0; is_private && i < KAPPA_MAX_RUNS; i++) {
        if (control->statuses[i].is_set && !(control->statuses[i].is_stopped & KAPPA_RUN_CLOSED)) {
            *status = control->statuses[i];
            return;
        }
    }
    *status = (KappaStatus){.is_set = 1, .sqlstate = "38000"};
    if (!is_private)
        strlcpy(status->message, SHARED_ENGINE_ENDED, sizeof(status->message));
    else if (control->last_words.is_set)
        *status = control->last_words;
    else if (control->is_broken)
        strlcpy(status->message, "a kernel faulted", sizeof(status->message));
    else
        strlcpy(status->message, "the engine was ended", sizeof(status->message));
}
