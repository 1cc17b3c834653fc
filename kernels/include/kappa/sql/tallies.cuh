// The built-in aggregates without a lock. A tally has the size of its State and also starts as zeros, but holds only
// totals that atomic instructions can keep. Each aggregate has three functions:
//
//   can_tally(part)            false for what needs PostgreSQL's care, such as NaN or a number that could overflow
//   add_to_tally(tally, part)  for many threads at once
//   read_tally(tally)          turns it into a State, once they have all ended
#pragma once

#include "kappa/sql/aggregates.cuh"

namespace kappa::aggregates {

template <class T>
inline T add_atomically(T &total, T part) {
#ifndef KAPPA_CPU
    __builtin_assume(__isGlobal(&total));
#endif
    return atomicAdd(&total, part);
}

#ifndef KAPPA_CPU
// Unlike atomicAdd, this sends nothing back.
inline void add_atomically(double &total, double part) {
    asm volatile("red.global.add.f64 [%0], %1;" : : "l"(__cvta_generic_to_global(&total)), "d"(part));
}
#endif

template <int Words>
inline void add_words_atomically(uint64_t (&total)[Words], const uint64_t (&part)[Words]) {
    bool carry = false;

    for (int i = 0; i < Words; i++) {
        const uint64_t added = part[i] + carry;

        if (added != 0)
            carry = add_atomically(total[i], added) + added < added;
    }
}

// Integers need no care, and their tallies are their states. `pivot` is a word that only float_moments uses.
template <class Aggregate, class State>
inline bool can_tally(Aggregate, const State &) {
    return true;
}

template <class Aggregate, class State>
inline void read_tally(Aggregate, State &, uint64_t) {}

inline void add_to_tally(count, count::State &tally, const count::State &part, uint64_t &) {
    add_atomically(tally.rows, part.rows);
}

inline void add_to_tally(integer_sum, integer_sum::State &tally, const integer_sum::State &part, uint64_t &) {
    add_atomically(tally.rows, part.rows);
    add_words_atomically(tally.sum, part.sum);
}

inline void add_to_tally(integer_moments, integer_moments::State &tally, const integer_moments::State &part,
                         uint64_t &pivot) {
    add_to_tally(integer_sum(), tally.total, part.total, pivot);
    add_words_atomically(tally.squares, part.squares);
}

// A sum of negative zeros is negative, which one that starts from 0 would not be.
inline bool can_tally(float_sum, const float_sum::State &part) {
    return !part.has_rows || (is_modest(part.sum) && __double_as_longlong(part.sum) != sql::lowest<int64_t>);
}

inline void add_to_tally(float_sum, float_sum::State &tally, const float_sum::State &part, uint64_t &) {
    if (!part.has_rows)
        return;
    add_atomically(tally.sum, part.sum);
    *(volatile uint64_t *)&tally.has_rows = 1;
}

inline bool can_tally(float_mean, const float_moments::State &part) {
    return is_modest(part.sum) && is_modest(part.spread);
}

inline void add_to_tally(float_mean, float_moments::State &tally, const float_moments::State &part, uint64_t &) {
    add_atomically(tally.rows, part.rows);
    add_atomically(tally.sum, part.sum);
}

inline bool can_tally(float_moments, const float_moments::State &part) {
    return can_tally(float_mean(), part);
}

// Near the mean, but with no more digits than the spread calls for, so that sums of short numbers stay exact. 0 is
// given as -0, since a word of zeros says that there is no pivot yet.
inline double pivot_for(const float_moments::State &part) {
    constexpr int64_t exponent = 0x7FF0000000000000;
    const double unit = __longlong_as_double(__double_as_longlong(::sqrt(part.spread / part.rows)) & exponent);
    const double mean = part.sum / part.rows;
    const double pivot = unit > 0 ? ::rint(mean / unit) * unit : mean;

    return pivot == 0 ? -0.0 : pivot;
}

// Sums of squares would cancel where the mean is far from 0, so the tally is of distances from the first part's pivot.
inline void add_to_tally(float_moments, float_moments::State &tally, const float_moments::State &part,
                         uint64_t &pivot) {
    if (part.rows == 0)
        return;
    uint64_t chosen = *(volatile uint64_t *)&pivot;

    if (chosen == 0) {
        const uint64_t mine = __double_as_longlong(pivot_for(part));
        const uint64_t earlier = atomicCAS((unsigned long long *)&pivot, 0ULL, (unsigned long long)mine);

        chosen = earlier != 0 ? earlier : mine;
    }
    const double distance = ::fma(-part.rows, __longlong_as_double(chosen), part.sum);

    add_atomically(tally.rows, part.rows);
    add_atomically(tally.sum, distance);
    add_atomically(tally.spread, part.spread + distance * distance / part.rows);
}

inline void read_tally(float_moments, float_moments::State &tally, uint64_t pivot) {
    if (tally.rows > 0)
        tally = {tally.rows, ::fma(tally.rows, __longlong_as_double(pivot), tally.sum),
                 ::fmax(tally.spread - tally.sum * tally.sum / tally.rows, 0.0)};
}

// The tally of min or max is its first word, which has the highest rank so far. No value may have rank 0.
template <bool Greatest, class T>
inline uint64_t rank_of(T value) {
    constexpr uint64_t sign = (uint64_t)1 << 63;
    uint64_t rank;

    if constexpr (sql::is_float<T>) {
        const uint64_t bits = __double_as_longlong(value);

        rank = bits & sign ? ~bits : bits | sign;
    } else {
        rank = (uint64_t)(int64_t)value ^ sign;
    }
    return Greatest ? rank : ~rank;
}

template <class T, bool Greatest>
inline bool can_tally(extreme<T, Greatest>, const typename extreme<T, Greatest>::State &part) {
    return !part.has_rows || (!sql::is_nan(part.value) && rank_of<Greatest>(part.value) != 0);
}

template <class T, bool Greatest>
inline void add_to_tally(extreme<T, Greatest>, typename extreme<T, Greatest>::State &tally,
                         const typename extreme<T, Greatest>::State &part, uint64_t &) {
    if (part.has_rows)
        atomicMax((unsigned long long *)&tally, (unsigned long long)rank_of<Greatest>(part.value));
}

template <class T, bool Greatest>
inline void read_tally(extreme<T, Greatest>, typename extreme<T, Greatest>::State &tally, uint64_t) {
    constexpr uint64_t sign = (uint64_t)1 << 63;
    uint64_t word;

    memcpy(&word, &tally, sizeof(word));
    const uint64_t rank = Greatest ? word : ~word;

    if constexpr (sql::is_float<T>)
        tally.value = (T)__longlong_as_double(rank & sign ? rank ^ sign : ~rank);
    else
        tally.value = (T)(int64_t)(rank ^ sign);
    tally.has_rows = word != 0;
}

} // namespace kappa::aggregates
