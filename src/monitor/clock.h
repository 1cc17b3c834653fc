/* The clock of traces and of EXPLAIN's times, which engines read too. */
#ifndef KAPPA_CLOCK_H
#define KAPPA_CLOCK_H

#include <time.h>

static inline int64 clock_ns(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64)now.tv_sec * 1000000000 + now.tv_nsec;
}

#endif
