/* Sharing sorted rows among a run's lanes. Both functions return at once, and the step finishes when all is done. */
#ifndef KAPPA_ENGINE_SPREAD_H
#define KAPPA_ENGINE_SPREAD_H

#include "engine/steps/schedule.h"
#include "engine/steps/sort/sorted.h"

/* Runs partitions, or rows, [first, first + count). */
typedef void (*ShareWork)(Step *step, Lane *lane, int64_t first, int64_t count);

/* In shares of at most `most`. A giant partition starts first, as a share of its own. */
void spread_partitions(Step *step, const Sorted *sorted, int64_t most, ShareWork work);
void spread_rows(Step *step, const Sorted *sorted, int64_t most, ShareWork work);

#endif
