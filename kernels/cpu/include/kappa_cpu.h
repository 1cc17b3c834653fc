// CUDA's vocabulary for device code that the system's C++ compiler builds. See ../README.md.
#pragma once

#include "kappa_cpu/libc.h"
#include "kappa_cpu/qualifiers.h"
#include "kappa_cpu/vector_types.h"
#include "kappa_cpu/kernel.h"
#include "kappa_cpu/barriers.h"
#include "kappa_cpu/warp.h"
#include "kappa_cpu/atomics.h"
#include "kappa_cpu/math_overloads.h"
#include "kappa_cpu/math_functions.h"
#include "kappa_cpu/intrinsics.h"
