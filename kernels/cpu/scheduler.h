// Runs one block at a time on the calling OS thread.
#pragma once

#include "grid_barrier.h"
#include "include/kappa_cpu/blocks.h"

namespace kappa::cpu {

// Returns when all threads have ended, or the block is abandoned. "grid" is null unless the launch is cooperative.
__attribute__((visibility("hidden"))) void run_block(const KappaCpuKernel &kernel, const KappaCpuBlock &block,
                                                     GridBarrier *grid);

} // namespace kappa::cpu
