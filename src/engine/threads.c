#include "engine/threads.h"

#include <malloc.h>
#include <signal.h>
#include <time.h>

#define KEPT_HEAP_BYTES ((int)MEGABYTES(64))
/* The C library looks for a heap's free end only when it is given back a block of this size. */
#define TRIMMING_BYTES 65536

typedef struct Start {
    void *(*main)(void *);
    void *argument;
} Start;

/* Chunk-sized allocations come and go all the time; fresh mappings would fault on every page. */
void threads_prepare_heaps(void) {
    mallopt(M_MMAP_THRESHOLD, (int)MEGABYTES(32));
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
}

/* malloc_trim leaves the free end of every heap but the main thread's. */
static void trim_own_heap(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    void *volatile block = malloc(TRIMMING_BYTES);

    pthread_mutex_lock(&lock);
    mallopt(M_TRIM_THRESHOLD, 0);
    free(block);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
    pthread_mutex_unlock(&lock);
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
    trim_own_heap();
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
