// Tells the engine of a kernel's volatile loads and of its stores, so that it can refuse code that needs a warp in
// step.
//
// Only a source that has the word volatile gets this header, and with it -fsanitize=thread. That option makes g++
// call a function for each access to memory and each atomic. They are defined here, in place of the sanitizer's.
#pragma once

#include "kernel.h"

// True if this access shows that the warp's threads would have got other values had they run in step.
extern "C" bool kappa_cpu_needs_step(unsigned rank, const void *address, unsigned size, bool is_store, bool is_volatile,
                                     const void *instruction);

#define KAPPA_UNWATCHED __attribute__((no_sanitize("thread")))
#define KAPPA_HOOK extern "C" KAPPA_UNWATCHED

namespace kappa::detail {

[[noreturn]] inline void fail(const char *sqlstate, const char *message, const char *function, int line);

KAPPA_UNWATCHED static void watch(const void *address, unsigned size, bool is_store, bool is_volatile,
                                  const void *instruction) {
    const unsigned rank = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;

    if (kappa_cpu_needs_step(rank, address, size, is_store, is_volatile, instruction))
        fail("0A000",
             "threads of a warp exchange values through volatile memory as if they ran in step, which they do not on "
             "the CPU device: use __shfl_down_sync or kappa::team_reduce, or call __syncwarp() between each read and "
             "write",
             "", 0);
}

} // namespace kappa::detail

#define KAPPA_WATCH(name, size, is_store, is_volatile)                                                                 \
    KAPPA_HOOK void __tsan_##name##size(void *address) {                                                               \
        kappa::detail::watch(address, size, is_store, is_volatile, __builtin_return_address(0));                       \
    }
#define KAPPA_ACCESSES(size)                                                                                           \
    KAPPA_HOOK void __tsan_read##size(void *) {}                                                                       \
    KAPPA_WATCH(write, size, true, false)                                                                              \
    KAPPA_WATCH(volatile_read, size, false, true)                                                                      \
    KAPPA_WATCH(volatile_write, size, true, true)
KAPPA_ACCESSES(1)
KAPPA_ACCESSES(2)
KAPPA_ACCESSES(4)
KAPPA_ACCESSES(8)
KAPPA_ACCESSES(16)

KAPPA_HOOK void __tsan_init() {}
KAPPA_HOOK void __tsan_read_range(void *, long) {}
KAPPA_HOOK void __tsan_write_range(void *, long) {}
KAPPA_HOOK void __tsan_vptr_update(void *, void *) {}

#define KAPPA_UPDATE(bits, T, name, builtin)                                                                           \
    KAPPA_HOOK T __tsan_atomic##bits##_##name(volatile void *address, T value, int) {                                  \
        return builtin((volatile T *)address, value, __ATOMIC_SEQ_CST);                                                \
    }
#define KAPPA_COMPARE(bits, T, strength)                                                                               \
    KAPPA_HOOK bool __tsan_atomic##bits##_compare_exchange_##strength(volatile void *address, void *expected, T value, \
                                                                      int, int) {                                      \
        return __atomic_compare_exchange_n((volatile T *)address, (T *)expected, value, false, __ATOMIC_SEQ_CST,       \
                                           __ATOMIC_SEQ_CST);                                                          \
    }
#define KAPPA_ATOMICS(bits, T)                                                                                         \
    KAPPA_HOOK T __tsan_atomic##bits##_load(const volatile void *address, int) {                                       \
        return __atomic_load_n((const volatile T *)address, __ATOMIC_SEQ_CST);                                         \
    }                                                                                                                  \
    KAPPA_HOOK void __tsan_atomic##bits##_store(volatile void *address, T value, int) {                                \
        __atomic_store_n((volatile T *)address, value, __ATOMIC_SEQ_CST);                                              \
    }                                                                                                                  \
    KAPPA_UPDATE(bits, T, exchange, __atomic_exchange_n)                                                               \
    KAPPA_UPDATE(bits, T, fetch_add, __atomic_fetch_add)                                                               \
    KAPPA_UPDATE(bits, T, fetch_sub, __atomic_fetch_sub)                                                               \
    KAPPA_UPDATE(bits, T, fetch_and, __atomic_fetch_and)                                                               \
    KAPPA_UPDATE(bits, T, fetch_or, __atomic_fetch_or)                                                                 \
    KAPPA_UPDATE(bits, T, fetch_xor, __atomic_fetch_xor)                                                               \
    KAPPA_COMPARE(bits, T, strong)                                                                                     \
    KAPPA_COMPARE(bits, T, weak)
KAPPA_ATOMICS(8, unsigned char)
KAPPA_ATOMICS(16, unsigned short)
KAPPA_ATOMICS(32, unsigned)
KAPPA_ATOMICS(64, unsigned long)

KAPPA_HOOK void __tsan_atomic_signal_fence(int) {}
KAPPA_HOOK void __tsan_atomic_thread_fence(int) {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

#undef KAPPA_UNWATCHED
#undef KAPPA_HOOK
#undef KAPPA_WATCH
#undef KAPPA_ACCESSES
#undef KAPPA_UPDATE
#undef KAPPA_COMPARE
#undef KAPPA_ATOMICS
