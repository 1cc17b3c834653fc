// Block barriers and memory fences.
#pragma once

#include "kernel.h"

namespace kappa::cpu {

inline int sync_block(int vote) {
    Wait wait;
    return kappa_cpu_sync_block(thread_rank(), vote);
}

inline void sync_grid() {
    Wait wait;
    kappa_cpu_sync_grid(thread_rank());
}

} // namespace kappa::cpu

inline void __syncthreads() {
    kappa::cpu::sync_block(0);
}
inline int __syncthreads_count(int predicate) {
    return kappa::cpu::sync_block(predicate);
}
inline int __syncthreads_or(int predicate) {
    return __syncthreads_count(predicate) != 0;
}
inline int __syncthreads_and(int predicate) {
    return __syncthreads_count(!predicate) == 0;
}

// A block is one OS thread, so only the compiler could reorder what it sees.
inline void __threadfence_block() {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}
inline void __threadfence() {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}
inline void __threadfence_system() {
    __threadfence();
}
