// A whole program: each block carries out one KappaWidening, a cast of cached numbers that cannot fail.
#pragma once

#include "kappa/errors.cuh"

namespace kappa::detail {

template <class To, class From>
inline void widen_rows(const KappaWidening &step) {
    for (int i = threadIdx.x; i < step.rows; i += blockDim.x)
        ((To *)step.to)[i] = (To)((const From *)step.from)[i];
}

template <class From>
inline void widen_from(const KappaWidening &step) {
    if (step.origin.to == KAPPA_INT4)
        widen_rows<int32_t, From>(step);
    else if (step.origin.to == KAPPA_INT8)
        widen_rows<int64_t, From>(step);
    else if (step.origin.to == KAPPA_FLOAT4)
        widen_rows<float, From>(step);
    else
        widen_rows<double, From>(step);
}

} // namespace kappa::detail

extern "C" __global__ void kappa_main(const KappaWidening *steps) {
    using namespace kappa::detail;
    const KappaWidening step = steps[blockIdx.x];

    if (step.origin.from == KAPPA_INT2)
        widen_from<int16_t>(step);
    else if (step.origin.from == KAPPA_INT4)
        widen_from<int32_t>(step);
    else if (step.origin.from == KAPPA_INT8)
        widen_from<int64_t>(step);
    else
        widen_from<float>(step);
}
