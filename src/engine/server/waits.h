/* The waits for the device that are going on in the shared engine. */
#ifndef KAPPA_ENGINE_WAITS_H
#define KAPPA_ENGINE_WAITS_H

#include "engine/server/lane.h"

/* As lane_wait. Another thread sets `is_over` once nobody wants the work. */
bool watched_wait(Lane *lane, const bool *is_over);

/* Ends the engine if a kernel has outlasted its statement for seconds, as it would block all others for good. */
void waits_check(int64_t cores);

#endif
