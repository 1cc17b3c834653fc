/* Launching the phases of kappa/steps/window_scan.cuh. */
#ifndef KAPPA_ENGINE_SCAN_H
#define KAPPA_ENGINE_SCAN_H

#include "engine/runs/code.h"
#include "engine/steps/sort/sorted.h"

/* Runs an aggregate over its columns of the sorted rows. Returns its results, complete unless it has failed. */
Block *window_scan(Code *code, Lane *lane, const Sorted *sorted, const Block *input, bool collapses);

#endif
