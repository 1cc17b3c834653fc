// Warp operations. Each lane leaves a record on its stack and waits; then one function fills in all the results.
#pragma once

#include "kernel.h"
#include "traits.h"

namespace kappa::cpu {

inline unsigned lane() {
    return thread_rank() % warpSize;
}

template <class Visit>
inline void for_each_lane(unsigned lanes, Visit visit) {
    for (; lanes != 0; lanes &= lanes - 1)
        visit(__builtin_ctz(lanes));
}

template <class Record>
inline Record &record_of(void *const records[], unsigned lane) {
    return *static_cast<Record *>(records[lane]);
}

inline void sync_warp(unsigned mask, KappaCpuWarpOperation operation, void *record) {
    Wait wait;
    kappa_cpu_sync_warp(thread_rank(), mask, operation, record);
}

// Keyed by size, not by type: on a GPU, lanes that shuffle an int and a float meet in one instruction.
template <unsigned long Size>
struct Shuffle {
    unsigned source;
    char offered[Size], received[Size];

    static void apply(void *const records[], unsigned lanes) {
        for_each_lane(lanes, [&](unsigned lane) {
            Shuffle &own = record_of<Shuffle>(records, lane);
            // CUDA leaves the value of an absent lane undefined. With zero, a sum over a partial warp is right.
            if (lanes >> own.source & 1)
                __builtin_memcpy(own.received, record_of<Shuffle>(records, own.source).offered, Size);
            else
                __builtin_memset(own.received, 0, Size);
        });
    }
};

template <class T>
inline T shuffle(unsigned mask, T value, unsigned source) {
    static_assert(__is_trivially_copyable(T), "only trivially copyable values can be shuffled");
    Shuffle<sizeof(T)> record;
    record.source = source % warpSize;
    __builtin_memcpy(record.offered, &value, sizeof(T));
    sync_warp(mask, record.apply, &record);
    __builtin_memcpy(static_cast<void *>(&value), record.received, sizeof(T));
    return value;
}

template <class T, class Combine>
struct Reduction {
    T value;
    Combine &combine;

    static void apply(void *const records[], unsigned lanes) {
        Reduction &first = record_of<Reduction>(records, __builtin_ctz(lanes));
        const unsigned others = lanes & (lanes - 1);
        for_each_lane(others, [&](unsigned lane) {
            first.value = first.combine(first.value, record_of<Reduction>(records, lane).value);
        });
        for_each_lane(others, [&](unsigned lane) { record_of<Reduction>(records, lane).value = first.value; });
    }
};

// Combines the lanes' values in lane order, and gives each lane the result.
template <class T, class Combine>
inline T reduce_lanes(unsigned mask, T value, Combine combine) {
    Reduction<T, Combine> record{value, combine};
    sync_warp(mask, record.apply, &record);
    return record.value;
}

struct Match {
    unsigned long long bits;
    unsigned equal_lanes, all_lanes;

    static void apply(void *const records[], unsigned lanes) {
        for_each_lane(lanes, [&](unsigned lane) {
            Match &own = record_of<Match>(records, lane);
            own.all_lanes = lanes;
            for_each_lane(lanes, [&](unsigned other) {
                own.equal_lanes |= unsigned(record_of<Match>(records, other).bits == own.bits) << other;
            });
        });
    }
};

template <class T>
inline Match match(unsigned mask, T value) {
    static_assert(sizeof(T) <= sizeof(Match::bits), "only values of up to 64 bits can be matched");
    Match record{};
    __builtin_memcpy(&record.bits, &value, sizeof(T));
    sync_warp(mask, Match::apply, &record);
    return record;
}

} // namespace kappa::cpu

inline void __syncwarp(unsigned mask = ~0u) {
    kappa::cpu::sync_warp(mask, nullptr, nullptr);
}

// The lanes that reach this line while the rest of the warp waits elsewhere or has ended.
inline unsigned __activemask(unsigned line = __builtin_LINE()) {
    kappa::cpu::Wait wait;
    return kappa_cpu_active_mask(kappa::cpu::thread_rank(), line);
}

template <class T>
inline T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
    return kappa::cpu::shuffle(mask, value, (kappa::cpu::lane() & -width) | (source & (width - 1)));
}

template <class T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    const unsigned lane = kappa::cpu::lane();
    delta %= warpSize; // the instruction reads five bits
    return kappa::cpu::shuffle(mask, value, (lane & (width - 1)) >= delta ? lane - delta : lane);
}

template <class T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    const unsigned lane = kappa::cpu::lane();
    const unsigned source = lane + delta % warpSize;
    return kappa::cpu::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

// As in CUDA, a lane may read from an earlier group of "width" lanes, but not from a later one.
template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = warpSize) {
    const unsigned lane = kappa::cpu::lane();
    const unsigned source = lane ^ (lane_mask & (warpSize - 1));
    return kappa::cpu::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

inline unsigned __reduce_and_sync(unsigned mask, unsigned value) {
    return kappa::cpu::reduce_lanes(mask, value, [](unsigned a, unsigned b) { return a & b; });
}

inline unsigned __reduce_or_sync(unsigned mask, unsigned value) {
    return kappa::cpu::reduce_lanes(mask, value, [](unsigned a, unsigned b) { return a | b; });
}

inline unsigned __reduce_xor_sync(unsigned mask, unsigned value) {
    return kappa::cpu::reduce_lanes(mask, value, [](unsigned a, unsigned b) { return a ^ b; });
}

template <class T>
inline auto __reduce_add_sync(unsigned mask, T value) -> kappa::cpu::one_of<decltype(+value), int, unsigned> {
    return kappa::cpu::reduce_lanes<unsigned>(mask, value, [](unsigned a, unsigned b) { return a + b; });
}

template <class T>
inline auto __reduce_min_sync(unsigned mask, T value) -> kappa::cpu::one_of<decltype(+value), int, unsigned> {
    return kappa::cpu::reduce_lanes(mask, value, [](T a, T b) { return a < b ? a : b; });
}

template <class T>
inline auto __reduce_max_sync(unsigned mask, T value) -> kappa::cpu::one_of<decltype(+value), int, unsigned> {
    return kappa::cpu::reduce_lanes(mask, value, [](T a, T b) { return a > b ? a : b; });
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    return __reduce_or_sync(mask, unsigned(predicate != 0) << kappa::cpu::lane());
}

inline int __any_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, predicate) != 0;
}
inline int __all_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, !predicate) == 0;
}

template <class T>
inline unsigned __match_any_sync(unsigned mask, T value) {
    return kappa::cpu::match(mask, value).equal_lanes;
}

template <class T>
inline unsigned __match_all_sync(unsigned mask, T value, int *all_equal) {
    const kappa::cpu::Match match = kappa::cpu::match(mask, value);
    *all_equal = match.equal_lanes == match.all_lanes;
    return *all_equal ? mask : 0;
}
