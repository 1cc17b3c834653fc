/* What an engine reports of its work: times, progress, the events of a trace, and NVTX ranges. */
#ifndef KAPPA_ENGINE_REPORT_H
#define KAPPA_ENGINE_REPORT_H

#include "engine/runs/run.h"

/* These bracket one event on a lane, and add its time to the run's counters. Events do not nest. */
void report_begin(const Run *run, Lane *lane, KappaEventKind kind);
int64_t report_end(Run *run, Lane *lane, int64_t bytes);
/* The same end, for an event that could have been a KAPPA_EVENT_COMPILE. */
void report_end_of_build(Run *run, Lane *lane, bool has_compiled);

/* These three bracket a step's launches or host body. The last waits for the lane. */
void report_start_work(Run *run, Lane *lane);
void report_stop_timer(const Run *run, Lane *lane);
bool report_await_work(Run *run, Lane *lane, int step);

/* `starts` has each partition's first row, and then the number of rows. */
void report_partition_sizes(Run *run, const int64_t *starts, int64_t count);
void report_progress(Run *run);
void report_partitions_done(Run *run, int64_t count);

/* Such as "580.65.06 (CUDA 13.0)". Leaves the text alone if the driver is not loaded. */
void report_driver(char *text, size_t size);

#endif
