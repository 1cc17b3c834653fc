// What makes one source compile both with NVRTC, which has no C library, and with the CPU device's compiler.
#pragma once

#ifdef KAPPA_CPU

#include <kappa_cpu.h>

// `extern __shared__ T s[];` arrives as `KAPPA_EXTERN __shared__ T KAPPA_DYNAMIC(s) KAPPA_DYNAMIC_INIT;`.
#define KAPPA_EXTERN
#define KAPPA_DYNAMIC(name) (*const name)
#define KAPPA_DYNAMIC_INIT = kappa::cpu::dynamic_shared()
#define KAPPA_ASM _Pragma("GCC error \"inline PTX needs a GPU\"") asm
#define KAPPA_COLD __attribute__((noinline, cold))

#else

#define KAPPA_EXTERN extern
#define KAPPA_DYNAMIC(name) name[]
#define KAPPA_DYNAMIC_INIT
#define KAPPA_ASM asm
#define KAPPA_COLD __noinline__

// Before NVRTC 12.9 a function cannot learn its caller's place, so errors that it raises name no line.
#if defined(__CUDACC_VER_MAJOR__) && __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
#define __builtin_FILE() ""
#define __builtin_LINE() 0
#endif

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;
typedef long long intptr_t; // these two as in the toolkit's <cuda/std/cstdint>
typedef unsigned long long uintptr_t;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

#include "kappa/constants.cuh"

namespace kappa::detail {

// The types that CUDA's atomics take for int64_t and uint64_t. Only an order needs the sign.
template <class T>
struct atomic_word {};

template <>
struct atomic_word<int64_t> {
    using value = int64_t;
    using bits = unsigned long long;
    using ordered = long long;
};

template <>
struct atomic_word<uint64_t> {
    using value = uint64_t;
    using bits = unsigned long long;
    using ordered = unsigned long long;
};

} // namespace kappa::detail

// Templates, so that a source's own overloads take precedence.
#define KAPPA_WIDE_ATOMIC(name, kind)                                                                                  \
    template <class T>                                                                                                 \
    inline T name(T *address, typename kappa::detail::atomic_word<T>::value value) {                                   \
        using word = typename kappa::detail::atomic_word<T>::kind;                                                     \
        return (T)name((word *)address, (word)value);                                                                  \
    }
KAPPA_WIDE_ATOMIC(atomicAdd, bits)
KAPPA_WIDE_ATOMIC(atomicExch, bits)
KAPPA_WIDE_ATOMIC(atomicAnd, bits)
KAPPA_WIDE_ATOMIC(atomicOr, bits)
KAPPA_WIDE_ATOMIC(atomicXor, bits)
KAPPA_WIDE_ATOMIC(atomicMin, ordered)
KAPPA_WIDE_ATOMIC(atomicMax, ordered)
#undef KAPPA_WIDE_ATOMIC

template <class T>
inline T atomicCAS(T *address, typename kappa::detail::atomic_word<T>::value expected,
                   typename kappa::detail::atomic_word<T>::value value) {
    return (T)atomicCAS((unsigned long long *)address, (unsigned long long)expected, (unsigned long long)value);
}

#endif

#include "kappa/std_names.cuh"
