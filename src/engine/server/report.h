/* What an engine reports of its work: times, progress, the events of a trace, and NVTX ranges. */
#ifndef KAPPA_ENGINE_REPORT_H
#define KAPPA_ENGINE_REPORT_H

#include "engine/server/lane.h"

struct Run;

/* These bracket one step on a lane, and add its time to the run's counters. Steps do not nest. */
void report_begin(const struct Run *run, Lane *lane, KappaEventKind kind);
void report_end(struct Run *run, Lane *lane, int64_t bytes);
/* The same end, for a step that could have been a KAPPA_EVENT_COMPILE. */
void report_end_of_build(struct Run *run, Lane *lane, bool has_compiled);

void report_categories_done(struct Run *run, int64_t count);

/* Such as "580.65.06 (CUDA 13.0)". Leaves the text alone if the driver is not loaded. */
void report_driver(char *text, size_t size);

#endif
