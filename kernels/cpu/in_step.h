// Finds code that needs the threads of a warp to run in step.
#pragma once

namespace kappa::cpu {

// For the scheduler, when a block starts or threads have waited for each other: earlier accesses no longer count.
__attribute__((visibility("hidden"))) void start_round();

} // namespace kappa::cpu
