// An infinite date or timestamp is the largest or the smallest integer, and a body computes with it as with any other.
#pragma once

#include "kappa/errors.cuh"

namespace kappa::detail {

template <class T>
constexpr T latest = (T)(~(uint64_t)0 >> (65 - 8 * sizeof(T)));

template <class T>
inline bool is_infinite(const optional<T> &moment) {
    return moment.is_present && (moment.stored == latest<T> || moment.stored == ~latest<T>);
}

// Not inlined, or a compiler could see that the body has overflowed, and drop the whole case.
template <class T, class... Arguments>
KAPPA_COLD T restore_infinity(T result, Arguments... arguments) {
    // Within a quarter of all integers from where they wrap around: beyond the year 148000.
    bool is_moved_infinity = result > latest<T> / 2 || result < ~latest<T> / 2;
    bool has_latest = ((arguments.is_present && arguments.stored == latest<T>) || ...);
    bool has_earliest = ((arguments.is_present && arguments.stored == ~latest<T>) || ...);

    if (!is_moved_infinity || ((arguments.is_present && arguments.stored == result) || ...))
        return result;
    if (has_latest && has_earliest)
        fail("22008",
             "a result was computed from infinity or from -infinity, and could be either\nTest for infinity in the "
             "body, or filter with isfinite().",
             "", 0);
    return has_latest ? latest<T> : ~latest<T>;
}

// Makes `infinity + 1` infinity, as in SQL. The arguments are those of the result's own type.
template <class T, class... Arguments>
inline void keep_infinite(T &result, const Arguments &...arguments) {
    if ((is_infinite<T>(arguments) || ...))
        result = restore_infinity(result, optional<T>(arguments)...);
}

template <class T, class... Arguments>
inline void keep_infinite(optional<T> &result, const Arguments &...arguments) {
    if (result.is_present)
        keep_infinite(result.stored, arguments...);
}

} // namespace kappa::detail
