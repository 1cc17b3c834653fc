/* Splitting a chunk among engines, so that all rows of a partition meet on one. Memory is the current context's. */
#ifndef KAPPA_SPLIT_H
#define KAPPA_SPLIT_H

#include "pool/pool.h"

typedef struct Split Split;

void placement_reset(Placement *placement);

Split *split_by_segment(const KappaChunk *chunk, const KappaChunk *segments);
Split *split_by_row(const KappaChunk *chunk, const KappaSort *sort);
/* Gives each partition that has no engine yet to the one with the fewest rows. */
void split_place(Split *split, Placement *placement, int engine_count);
/* Picks one engine's share, and returns its laid-out header. */
const KappaChunk *split_select(Split *split, int engine);
/* Writes the share that was picked. Returns its segments, if the chunk had any. */
const KappaChunk *split_write(const Split *split, KappaChunk *share);

#endif
