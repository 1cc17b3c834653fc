/* Leaves free memory in many threads' heaps, as an engine does. It stops before and after trimming, to be measured. */
#include <signal.h>

#include "engine/threads.h"

#define THREADS 40
#define BLOCK_BYTES MEGABYTES(4)

static pthread_barrier_t all_have_filled;

static void *fill(void *unused) {
    char *block = malloc(BLOCK_BYTES);

    explicit_bzero(block, BLOCK_BYTES);
    pthread_barrier_wait(&all_have_filled);
    free(block);
    return unused;
}

int main(void) {
    pthread_t threads[THREADS];

    threads_prepare_heaps();
    pthread_barrier_init(&all_have_filled, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, fill, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    raise(SIGSTOP);
    threads_trim_heaps();
    raise(SIGSTOP);
    return 0;
}
