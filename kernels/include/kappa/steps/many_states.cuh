// The state of a reduction with many aggregates. Compilers would write out each copy and merge of it word by word,
// which takes them more than linear time. Here those are loops and calls, and the state stays in memory.
#pragma once

#include "kappa/program.cuh"

namespace kappa::detail {

template <class States>
struct many_states : States {
    many_states() { fill(nullptr); }
    many_states(const many_states &other) { fill(&other); } // NOLINT(bugprone-copy-constructor-init)

    many_states &operator=(const many_states &other) {
        fill(&other);
        return *this;
    }

    KAPPA_APART void merge(const many_states &later) { States::merge(later); }

  private:
    KAPPA_APART void fill(const many_states *from) {
#pragma unroll 1
        for (int i = 0; i < (int)sizeof(States) / 8; i++)
            ((uint64_t *)this)[i] = from ? ((const uint64_t *)from)[i] : 0;
    }
};

template <class State>
constexpr bool is_in_memory = false;

template <class States>
constexpr bool is_in_memory<many_states<States>> = true;

#ifndef KAPPA_CPU
constexpr unsigned all_lanes = ~0U;

template <class States>
inline many_states<States> shuffle_from(const many_states<States> &value, int lane) {
    many_states<States> other;

#pragma unroll 1
    for (int i = 0; i < (int)sizeof(States) / 8; i++) {
        unsigned long long word;

        memcpy(&word, (const uint64_t *)&value + i, sizeof(word));
        word = __shfl_sync(all_lanes, word, lane);
        memcpy((uint64_t *)&other + i, &word, sizeof(word));
    }
    return other;
}
#endif

} // namespace kappa::detail
