/* A window's run: its steps work on the sorted input, and their results go back beside the columns that only pass. */
#ifndef KAPPA_ENGINE_WINDOW_H
#define KAPPA_ENGINE_WINDOW_H

#include "engine/steps/sort/sort.h"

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

/* window.c */
/* `payload` has a KappaOpen and its parts for each step. */
bool window_open(Run *run, Lane *lane, const char *payload);
void window_run(Run *run, Lane *lane, const Sorted *sorted);
/* What a step's host body gave for the partition whose first row is `start`. */
void window_take_result(Run *step, int64_t start, const KappaChunk *result);
void window_stop(Run *run);
void window_free(Run *run, Lane *lane);

/* window_scan.c: runs an aggregate, whose results fill `output`. Both chunks are on the device. */
void window_scan(Run *step, Lane *lane, const Sorted *sorted, const KappaChunk *input, KappaChunk *output);

/* window_output.c: sends the rows in order, in chunks of a modest size. */
void window_send(Run *run, Lane *lane, WindowColumn *columns, int64_t rows);

#endif
