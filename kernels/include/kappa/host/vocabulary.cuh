// As much of CUDA as the host compiler needs to read a source's declarations.
#pragma once

#ifdef KAPPA_CPU
#include "kappa_cpu/math_functions.h"
#include "kappa_cpu/vector_types.h"
#else
#include <vector_functions.h>
#include <vector_types.h>

#include "cpu/kappa_cpu/math_functions.h"
#endif

#undef __global__
#undef __device__
#undef __host__
#undef __constant__
#undef __shared__
#undef __grid_constant__
#undef __launch_bounds__
#undef __align__
#undef __forceinline__
#undef __noinline__

#define __global__
#define __device__
#define __host__
#define __constant__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __forceinline__ inline
#define __noinline__

// Its headers are left out here, but a using-directive may still name it.
namespace cub {}

struct CUstream_st;
using cudaStream_t = CUstream_st *;
