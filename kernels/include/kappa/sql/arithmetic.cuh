// PostgreSQL's arithmetic, casts and comparisons, with its values and its errors. R is the result's type.
#pragma once

#include "kappa/errors.cuh"

namespace kappa::sql {

template <class T>
constexpr bool is_float = false;
template <>
constexpr bool is_float<float> = true;
template <>
constexpr bool is_float<double> = true;

template <class R>
constexpr int64_t lowest = -(int64_t)(((uint64_t)1 << (8 * sizeof(R) - 1)) - 1) - 1;

inline void refuse(bool condition, const char *sqlstate, const char *message) {
    if (condition)
        detail::fail_sql(sqlstate, message);
}

template <class R>
inline void check_range(bool fits) {
    refuse(!fits, "22003",
           sizeof(R) == 2   ? "smallint out of range"
           : sizeof(R) == 4 ? "integer out of range"
                            : "bigint out of range");
}

inline void check_overflow(bool overflows) {
    refuse(overflows, "22003", "value out of range: overflow");
}

inline void check_underflow(bool underflows) {
    refuse(underflows, "22003", "value out of range: underflow");
}

inline void check_divisor(bool is_zero) {
    refuse(is_zero, "22012", "division by zero");
}

template <class R, class Wide>
inline R narrow(Wide value) {
    check_range<R>((R)value == value);
    return (R)value;
}

// An integer that holds any sum or product of two R.
template <class R>
struct widened {
    using type = int64_t;
};
template <>
struct widened<int64_t> {
    using type = __int128;
};
template <class R>
using wide = typename widened<R>::type;

// The _rn forms stay exact, and apart, whatever options the functions around them ask for.
template <class R>
inline R add(R a, R b) {
    if constexpr (is_float<R>) {
        R sum = sizeof(R) == 4 ? __fadd_rn(a, b) : (R)__dadd_rn(a, b);
        check_overflow(isinf(sum) && !isinf(a) && !isinf(b));
        return sum;
    } else {
        return narrow<R>((wide<R>)a + b);
    }
}

template <class R>
inline R subtract(R a, R b) {
    if constexpr (is_float<R>) {
        R difference = sizeof(R) == 4 ? __fsub_rn(a, b) : (R)__dsub_rn(a, b);
        check_overflow(isinf(difference) && !isinf(a) && !isinf(b));
        return difference;
    } else {
        return narrow<R>((wide<R>)a - b);
    }
}

template <class R>
inline R multiply(R a, R b) {
    if constexpr (is_float<R>) {
        R product = sizeof(R) == 4 ? __fmul_rn(a, b) : (R)__dmul_rn(a, b);
        check_overflow(isinf(product) && !isinf(a) && !isinf(b));
        check_underflow(product == 0 && a != 0 && b != 0);
        return product;
    } else {
        return narrow<R>((wide<R>)a * b);
    }
}

template <class R>
inline R negate(R a) {
    if constexpr (!is_float<R>)
        check_range<R>(a != lowest<R>);
    return -a;
}

template <class R>
inline R divide(R a, R b) {
    if constexpr (is_float<R>) {
        check_divisor(b == 0 && !isnan(a));
        R quotient = sizeof(R) == 4 ? __fdiv_rn(a, b) : (R)__ddiv_rn(a, b);
        check_overflow(isinf(quotient) && !isinf(a));
        check_underflow(quotient == 0 && a != 0 && !isinf(b));
        return quotient;
    } else {
        check_divisor(b == 0);
        return b == -1 ? negate(a) : a / b;
    }
}

template <class R>
inline R modulo(R a, R b) {
    check_divisor(b == 0);
    return b == -1 ? 0 : a % b;
}

template <class R>
inline R absolute(R a) {
    if constexpr (is_float<R>)
        return ::fabs(a);
    else
        return a < 0 ? negate(a) : a;
}

template <class R, class T>
inline R cast(T a) {
    if constexpr (is_float<T> && !is_float<R>) {
        T whole = ::rint(a);
        check_range<R>(whole >= (T)lowest<R> && whole < -(T)lowest<R>);
        return (R)whole;
    } else if constexpr (is_float<T> && sizeof(R) < sizeof(T)) {
        check_overflow(isinf((R)a) && !isinf(a));
        check_underflow((R)a == 0 && a != 0);
        return (R)a;
    } else if constexpr (is_float<R> || sizeof(R) == sizeof(bool)) {
        return (R)a;
    } else {
        return narrow<R>((int64_t)a);
    }
}

template <class R>
inline R bit_and(R a, R b) {
    return a & b;
}

template <class R>
inline R bit_or(R a, R b) {
    return a | b;
}

template <class R>
inline R bit_xor(R a, R b) {
    return a ^ b;
}

template <class R>
inline R bit_not(R a) {
    return ~a;
}

// What PostgreSQL gives for other counts depends on the server's processor.
template <class R, bool GoesLeft>
inline R shifted(R a, int32_t count) {
    refuse((uint32_t)count >= 8 * sizeof(R), "22003", "the device does not shift by so many bits");
    return GoesLeft ? (R)((uint64_t)a << count) : (R)(a >> count);
}

// SQL's gcd.
template <class R>
inline R common_divisor(R a, R b) {
    while (b != 0) {
        const R rest = modulo(a, b);

        a = b;
        b = rest;
    }
    return absolute(a);
}

template <class T>
inline bool is_nan(T a) {
    if constexpr (is_float<T>)
        return isnan(a);
    else
        return false;
}

// NaN equals itself, and is above every other value.
template <class A, class B>
inline bool equal(A a, B b) {
    return a == b || (is_nan(a) && is_nan(b));
}

template <class A, class B>
inline bool less(A a, B b) {
    return a < b || (!is_nan(a) && is_nan(b));
}

template <class A, class B>
inline bool unequal(A a, B b) {
    return !equal(a, b);
}

template <class A, class B>
inline bool greater(A a, B b) {
    return less(b, a);
}

template <class A, class B>
inline bool at_most(A a, B b) {
    return !less(b, a);
}

template <class A, class B>
inline bool at_least(A a, B b) {
    return !less(a, b);
}

// A loop whose length a value sets looks for a cancel now and then. On the CPU that is free.
#ifdef KAPPA_CPU
constexpr int steps_between_polls = 256;
#else
constexpr int steps_between_polls = 32768;
#endif

inline void end_if_cancelled() {
    refuse(is_cancelled(), "57014", "the statement has ended");
}

template <class Step>
inline void for_each_place(int64_t count, Step step) {
    for (int64_t place = 0;; end_if_cancelled()) {
        for (const int64_t end = count - place > steps_between_polls ? place + steps_between_polls : count; place < end;
             place++)
            step(place);
        if (place >= count)
            return;
    }
}

template <class T, class Visit>
inline void for_each_item(array<T> list, Visit visit) {
    for_each_place(list.count, [&](int64_t place) { visit(list.items[place]); });
}

// For items of two words each.
template <class T, class Visit>
inline void for_each_wide_item(array<int64_t> list, Visit visit) {
    for_each_place(list.count / 2, [&](int64_t place) {
        visit(T{(uint64_t)list.items[2 * place], list.items[2 * place + 1]});
    });
}

// A list of texts has a zero byte after each.
template <class Visit>
inline void for_each_item(bytes list, Visit visit) {
    int64_t start = 0;

    for_each_place(list.count, [&](int64_t end) {
        if (list.items[end] == 0) {
            visit(bytes{list.items + start, end - start});
            start = end + 1;
        }
    });
}

} // namespace kappa::sql
