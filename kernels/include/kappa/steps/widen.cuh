// A whole program: each block carries out one KappaWidening, a cast of cached numbers that cannot fail.
#pragma once

#include "kappa/errors.cuh"

namespace kappa::detail {

template <class To, class From>
inline void widen_rows(const KappaWidening &cast) {
    for (int i = threadIdx.x; i < cast.rows; i += blockDim.x)
        ((To *)cast.to)[i] = (To)((const From *)cast.from)[i];
}

template <class From>
inline void widen_from(const KappaWidening &cast) {
    if (cast.origin.to == KAPPA_INT4)
        widen_rows<int32_t, From>(cast);
    else if (cast.origin.to == KAPPA_INT8)
        widen_rows<int64_t, From>(cast);
    else if (cast.origin.to == KAPPA_FLOAT4)
        widen_rows<float, From>(cast);
    else
        widen_rows<double, From>(cast);
}

} // namespace kappa::detail

extern "C" __global__ void kappa_main(const KappaWidening *casts) {
    using namespace kappa::detail;
    const KappaWidening cast = casts[blockIdx.x];

    if (cast.origin.from == KAPPA_INT2)
        widen_from<int16_t>(cast);
    else if (cast.origin.from == KAPPA_INT4)
        widen_from<int32_t>(cast);
    else if (cast.origin.from == KAPPA_INT8)
        widen_from<int64_t>(cast);
    else
        widen_from<float>(cast);
}
