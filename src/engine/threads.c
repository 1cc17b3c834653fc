#include "engine/threads.h"

#include <malloc.h>
#include <signal.h>
#include <time.h>

#define MOST_HEAPS 16
#define KEPT_HEAP_BYTES ((int)MEGABYTES(64))
/* The C library looks for a heap's free end only when it is given back a block of this size. */
#define TRIMMING_BYTES 65536

typedef struct Start {
    void *(*main)(void *);
    void *argument;
} Start;

static int64_t ended_threads;

/* Chunk-sized allocations come and go all the time; fresh mappings would fault on every page. */
void threads_prepare_heaps(void) {
    mallopt(M_ARENA_MAX, MOST_HEAPS);
    mallopt(M_MMAP_THRESHOLD, (int)MEGABYTES(32));
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
}

/* A new thread gets a heap that has none, or else the next in turn. So a chain of living threads reaches them all. */
static void *trim_heap_ends(void *threads_left) {
    void *volatile block = malloc(TRIMMING_BYTES);
    pthread_t next;

    if (--*(int *)threads_left > 0 && pthread_create(&next, NULL, trim_heap_ends, threads_left) == 0)
        pthread_join(next, NULL);
    free(block);
    return NULL;
}

/* malloc_trim leaves the free end of every heap but the main thread's. */
void threads_trim_heaps(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    mallopt(M_TRIM_THRESHOLD, 0);
    trim_heap_ends(&(int){2 * MOST_HEAPS});
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
    pthread_mutex_unlock(&lock);
    malloc_trim(0);
}

int64_t threads_ended(void) {
    return LOAD(ended_threads);
}

/* Lets the crash handler run on a thread whose stack has overflowed. */
static void guard_stack(void) {
    static _Thread_local char spare[65536];
    stack_t stack = {.ss_sp = spare, .ss_size = sizeof(spare)};

    sigaltstack(&stack, NULL);
}

static void *run_thread(void *argument) {
    Start start = *(Start *)argument;

    free(argument);
    guard_stack();
    start.main(start.argument);
    ADD(ended_threads, 1);
    return NULL;
}

void start_thread(void *(*main)(void *), void *argument) {
    pthread_t thread;

    if (pthread_create(&thread, NULL, run_thread, duplicate(&(Start){main, argument}, sizeof(Start))) != 0)
        engine_end(SQLSTATE_SYSTEM, "the engine could not start a thread: lower kappa.streams");
    pthread_detach(thread);
}

bool idle_wait(pthread_cond_t *condition, pthread_mutex_t *lock) {
    struct timespec until;

    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += IDLE_THREAD_SECONDS;
    return pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until) == 0;
}
