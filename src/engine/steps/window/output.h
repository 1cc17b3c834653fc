/* Cutting a window's columns into chunks, so that neither process holds much of the output at once. */
#ifndef KAPPA_ENGINE_OUTPUT_H
#define KAPPA_ENGINE_OUTPUT_H

#include "engine/steps/step.h"

/* One column of the output, for all the sorted rows. */
typedef struct WindowColumn {
    KappaColumn layout; /* its offsets count from `memory`, but for a host body's heap */
    int element_bytes;
    char *memory;
    bool is_on_host;
    bool is_in_order; /* its heap follows its rows, unlike a team's results, and so can be copied in parts */
    Bytes heap;       /* a copy in host memory, from `heap_start` on */
    int64_t heap_start;
} WindowColumn;

void window_send(Step *step, Lane *lane, WindowColumn *columns, int64_t rows);

#endif
