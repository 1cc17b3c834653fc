// CUDA's qualifiers. __restrict__ is already a keyword.
#pragma once

// Under -fPIC only a hidden function can be inlined into the loop over threads. On a static one, the attribute warns.
#pragma GCC diagnostic ignored "-Wattributes"
#define __global__ __attribute__((visibility("hidden")))

#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __forceinline__ inline

// Only a hint, and empty is the one definition that keeps libstdc++'s __attribute__((__noinline__)) valid.
#define __noinline__

// A block stays on one OS thread, and an OS thread runs one block at a time.
#define __shared__ thread_local
