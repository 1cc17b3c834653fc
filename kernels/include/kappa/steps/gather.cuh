// A whole program: each block carries out one KappaCopy.
#pragma once

#include "kappa/errors.cuh"

namespace kappa::detail {

template <class Word>
inline bool copy_words(const KappaCopy &copy) {
    if (((uint64_t)copy.to | (uint64_t)copy.from) % sizeof(Word) != 0)
        return false;
    unsigned words = copy.bytes / sizeof(Word);
    for (unsigned i = threadIdx.x; i < words; i += blockDim.x)
        ((Word *)copy.to)[i] = ((const Word *)copy.from)[i];
    for (unsigned i = words * sizeof(Word) + threadIdx.x; i < (unsigned)copy.bytes; i += blockDim.x)
        copy.to[i] = copy.from[i];
    return true;
}

inline void copy_entries(const KappaCopy &copy) {
    unsigned entry_words = copy.stride / sizeof(int64_t);
    for (unsigned i = threadIdx.x; i < copy.bytes / sizeof(int64_t); i += blockDim.x)
        ((int64_t *)copy.to)[i] = ((const int64_t *)copy.from)[i] + (i % entry_words == 0 ? copy.shift : 0);
}

} // namespace kappa::detail

extern "C" __global__ void kappa_main(const KappaCopy *copies) {
    using namespace kappa::detail;
    const KappaCopy copy = copies[blockIdx.x];

    if (copy.stride)
        copy_entries(copy);
#ifdef KAPPA_CPU
    else if (blockDim.x == 1)
        memcpy(copy.to, copy.from, copy.bytes);
#endif
    else if (!copy_words<uint64_t>(copy) && !copy_words<uint32_t>(copy))
        copy_words<char>(copy);
}
