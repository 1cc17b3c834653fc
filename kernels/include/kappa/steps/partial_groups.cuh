// The state of some of a group's rows, and how the threads of a warp put theirs together.
#pragma once

#include "kappa/steps/many_states.cuh"

namespace kappa::detail {

// All lanes of a warp call the functions of a reduction together, and say whether they have a group. They leave each
// loop together too. A lane that spun by itself could keep another from releasing what it waits for.
#ifdef KAPPA_CPU
inline void await_warp() {}

inline int count_in_warp(bool condition) {
    return condition;
}

template <class Key, class State>
inline bool merge_in_warp(const Key &, uint64_t, State &, bool has_group) {
    return has_group;
}
#else
inline void await_warp() {
    __syncwarp();
}

inline int count_in_warp(bool condition) {
    return __popc(__ballot_sync(all_lanes, condition));
}

template <class T>
inline T shuffle_from(T value, int lane) {
    int words[(sizeof(T) + 3) / 4] = {};

    memcpy(words, &value, sizeof(T));
    for (int &word : words)
        word = __shfl_sync(all_lanes, word, lane);
    memcpy(&value, words, sizeof(T));
    return value;
}

// `peers` are this lane and the others with its key. The first of them ends up with all their states.
template <class State>
inline void merge_peers(unsigned peers, State &state) {
    const int lane = threadIdx.x % 32;
    const int rank = __popc(peers & ((1U << lane) - 1));
    unsigned later = peers & ~((2U << lane) - 1);

#pragma unroll 1
    for (int stride = 1; __any_sync(all_lanes, later != 0 && rank == 0); stride *= 2) {
        const bool remains = (rank & (2 * stride - 1)) == 0;
        const State other = shuffle_from(state, later ? __ffs(later) - 1 : lane);

        if (remains && later)
            state.merge(other);
        later &= __ballot_sync(all_lanes, remains);
    }
}

// For a larger state that code is long, so a kernel has it only once.
constexpr int most_bytes_merged_inline = 64;

template <class State>
KAPPA_APART void merge_peers_apart(unsigned peers, State &state) {
    merge_peers(peers, state);
}

// The first lane with each key gets the states of all that have it, and alone returns true.
template <class Key, class State>
inline bool merge_in_warp(const Key &key, uint64_t hash, State &state, bool has_group) {
    const int lane = threadIdx.x % 32;
    const unsigned with_groups = __ballot_sync(all_lanes, has_group);
    const unsigned alike = __match_any_sync(all_lanes, hash) & with_groups;
    const int first = has_group ? __ffs(alike) - 1 : lane;

    if (__all_sync(all_lanes, first == lane))
        return has_group;
    const Key first_key = key.compared([=](const auto &column) { return shuffle_from(column, first); });
    const unsigned peers = __match_any_sync(all_lanes, has_group && key.is_same(first_key) ? first : 32 + lane);

    if constexpr (sizeof(State) > most_bytes_merged_inline && !is_in_memory<State>) {
        State copy = state;

        merge_peers_apart(peers, copy);
        state = copy;
    } else {
        merge_peers(peers, state);
    }
    return has_group && __ffs(peers) - 1 == lane;
}
#endif

template <class Key, class State>
struct partial {
    Key key;
    State state;
};

// Stands in for the key of a group whose place is known.
struct group_number {
    bool is_same(const group_number &other) const { return number == other.number; }

    template <class Change>
    group_number compared(Change change) const {
        return {change(number)};
    }

    uint32_t number;
};

} // namespace kappa::detail
