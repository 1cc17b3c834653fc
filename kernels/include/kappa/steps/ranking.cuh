// ORDER BY with LIMIT n. Rows fall into buckets, and each keeps its best rank. No row is in two buckets, so n rows
// reach the nth best of those, and the rows below that can go. PostgreSQL sorts the few that are left.
#pragma once

#include "kappa/sql/builtins.cuh"

namespace kappa::detail {

// Higher for rows that come earlier. Unequal values may tie.
template <bool IsDescending, bool NullsFirst, class T>
inline uint64_t rank_of(const optional<T> &key) {
    constexpr uint64_t sign = (uint64_t)1 << 63;
    uint64_t ascending;

    if (!key.is_present)
        return NullsFirst ? ~(uint64_t)0 : 0;
    if constexpr (sql::is_float<T>) {
        const uint64_t bits = key.stored == 0 ? 0 : __double_as_longlong(key.stored);

        ascending = isnan(key.stored) ? ~(uint64_t)0 : bits & sign ? ~bits : bits | sign;
    } else {
        ascending = (uint64_t)(int64_t)key.stored ^ sign;
    }
    return IsDescending ? ascending : ~ascending;
}

inline bool is_among_first(const KappaRanking &ranking, int64_t row, uint64_t rank) {
    if (!ranking.best)
        return rank >= ranking.threshold;
    uint64_t *best = ranking.best + ((uint64_t)row * 0x9E3779B97F4A7C15 >> 40 & ranking.mask);

    if (rank > *(volatile uint64_t *)best)
        atomicMax((unsigned long long *)best, (unsigned long long)rank);
    return false;
}

} // namespace kappa::detail
