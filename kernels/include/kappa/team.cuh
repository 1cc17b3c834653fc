// Operations that every thread of a block calls together. `combine` is associative, but need not commute.
#pragma once

#include "kappa/errors.cuh"

namespace kappa {

namespace detail {

inline int team_rank() {
    return (int)((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x);
}

inline int team_threads() {
    return (int)(blockDim.x * blockDim.y * blockDim.z);
}

#ifdef KAPPA_CPU

// Barriers are what costs here, so one thread scans for all, between two of them.
template <class T, class Combine>
inline T scan_team(T value, Combine combine, bool wants_total) {
    static __shared__ T *values[KAPPA_CPU_MAX_BLOCK_THREADS];
    int count = team_threads();
    values[team_rank()] = &value;
    if (__syncthreads_count(1) != count)
        fail("38000", "every thread of a block must call team_reduce or team_scan", "", 0);
    if (team_rank() == 0) {
        for (int i = 1; i < count; i++)
            *values[i] = combine(*values[i - 1], *values[i]);
        for (int i = 0; wants_total && i < count - 1; i++)
            *values[i] = *values[count - 1];
    }
    __syncthreads();
    return value;
}

#else

template <class T>
inline T shuffle_up(unsigned lanes, T value, int distance) {
    int words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
    for (int &word : words)
        word = __shfl_up_sync(lanes, word, distance);
    memcpy(&value, words, sizeof(T));
    return value;
}

// Scans each warp with shuffles, then brings in the totals of the earlier warps.
template <class T, class Combine>
inline T scan_team(T value, Combine combine, bool wants_total) {
    // Raw memory, since a __shared__ variable can have no constructor.
    alignas(T) __shared__ unsigned char scratch[32 * sizeof(T)];
    T *totals = (T *)scratch;
    int warp = team_rank() / 32;
    int lane = team_rank() % 32;
    int lane_count = min(32, team_threads() - warp * 32);
    int warps_wanted = wants_total ? (team_threads() + 31) / 32 : warp;

    for (int distance = 1; distance < 32; distance *= 2) {
        T earlier = shuffle_up(0xffffffffu >> (32 - lane_count), value, distance);
        if (lane >= distance)
            value = combine(earlier, value);
    }
    if (lane == lane_count - 1)
        totals[warp] = value;
    __syncthreads();
    if (warps_wanted > 0) {
        T total = totals[0];
        for (int i = 1; i < warps_wanted; i++)
            total = combine(total, totals[i]);
        value = wants_total ? total : (T)combine(total, value);
    }
    __syncthreads();
    return value;
}

#endif

} // namespace detail

// Gives every thread the values of all threads, combined in order.
template <class T, class Combine>
inline T team_reduce(T value, Combine combine) {
    return detail::scan_team(value, combine, true);
}

// Gives each thread the values up to and including its own, combined in order.
template <class T, class Combine>
inline T team_scan(T value, Combine combine) {
    return detail::scan_team(value, combine, false);
}

} // namespace kappa
