// Arithmetic on the coefficients of numerics. What is rare or long is not inlined, as it would cost compile time.
#pragma once

#include "kappa/sql/arithmetic.cuh"
#include "kappa/sql/numeric_type.cuh"

namespace kappa::sql::digits {

using wide = unsigned __int128;

// Stands for any magnitude from here up. It is beyond every coefficient, and one can still be added to it.
inline wide too_large() {
    return (wide)1 << 125;
}

inline numeric checked(__int128 coefficient, int scale) {
    const int64_t high = (int64_t)(coefficient >> 64);
    const int64_t shifted = (int64_t)((uint64_t)high << 8);

    check_numeric(shifted >> 8 == high);
    return {(uint64_t)coefficient, shifted | scale};
}

inline wide magnitude(numeric a) {
    return a.high_and_scale < 0 ? -a.coefficient() : a.coefficient();
}

inline numeric with_sign(bool is_negative, wide magnitude, int scale) {
    return checked(is_negative ? -(__int128)magnitude : (__int128)magnitude, scale);
}

inline int common_scale(numeric a, numeric b) {
    return max(a.scale(), b.scale());
}

// Up to 10^15.
inline uint64_t small_power(int exponent) {
    const uint32_t low = (exponent & 1 ? 10 : 1) * (exponent & 2 ? 100 : 1) * (exponent & 4 ? 10000 : 1);

    return (uint64_t)low * (exponent & 8 ? 100000000U : 1U);
}

// At most too_large.
KAPPA_APART inline wide product(wide a, wide b) {
    const wide larger = a > b ? a : b, smaller = a > b ? b : a;
    const wide low = (wide)(uint64_t)larger * (uint64_t)smaller;
    const wide high = (wide)(uint64_t)(larger >> 64) * (uint64_t)smaller + (low >> 64);

    return smaller >> 64 != 0 || high >> 61 != 0 ? too_large() : high << 64 | (uint64_t)low;
}

// At most too_large.
KAPPA_APART inline wide times_power(wide magnitude, int exponent) {
#pragma unroll 1
    for (int left = min(exponent, 45); left > 0; left -= 15)
        magnitude = product(magnitude, small_power(min(left, 15)));
    return magnitude;
}

// The coefficient for a scale that is at least its own. It may be too_large, or the negative of that.
KAPPA_APART inline __int128 at_scale(numeric a, int scale) {
    const int gap = scale - a.scale();

    if (a.is_narrow() && gap <= 15)
        return (__int128)(int64_t)a.low * (int64_t)small_power(gap);
    const __int128 scaled = (__int128)times_power(magnitude(a), gap);

    return a.high_and_scale < 0 ? -scaled : scaled;
}

// Whether small_at_scale serves. Two of its results can be added.
inline bool is_small(numeric a, int scale) {
    return a.is_narrow() & ((a.low + ((uint64_t)1 << 38)) >> 39 == 0) & (scale - a.scale() < 8);
}

inline int64_t small_at_scale(numeric a, int scale) {
    return (int64_t)(a.low * small_power((scale - a.scale()) & 7));
}

KAPPA_APART inline int compared(numeric a, numeric b) {
    const __int128 left = at_scale(a, common_scale(a, b)), right = at_scale(b, common_scale(a, b));

    return (left > right) - (left < right);
}

KAPPA_APART inline numeric sum_of_any(numeric a, numeric b) {
    return checked(at_scale(a, common_scale(a, b)) + at_scale(b, common_scale(a, b)), common_scale(a, b));
}

// For operands that are expected to have one scale, or of which `one_is_zeros`. It has a single branch, since a kernel
// has many copies of it.
inline numeric sum_of_alike(numeric a, numeric b, bool one_is_zeros) {
    const uint64_t low = a.low + b.low;
    const int64_t high = (int64_t)((uint64_t)(a.high_and_scale | b.scale()) +
                                   (uint64_t)(b.high_and_scale & ~(int64_t)0xFF) + (low < a.low ? 0x100 : 0));
    const bool overflows = ((a.high_and_scale ^ high) & (b.high_and_scale ^ high)) < 0;

    return overflows | ((a.scale() != b.scale()) & !one_is_zeros) ? sum_of_any(a, b) : numeric{low, high};
}

KAPPA_APART inline numeric product_of_any(numeric a, numeric b) {
    check_numeric(a.scale() + b.scale() <= numeric::most_scale);
    return with_sign((a.high_and_scale ^ b.high_and_scale) < 0, product(magnitude(a), magnitude(b)),
                     a.scale() + b.scale());
}

struct division {
    wide quotient;
    wide remainder;
};

KAPPA_APART inline division divided(wide dividend, wide divisor) {
    check_divisor(divisor == 0);
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the high word is 0 there, so the low one is not
    const wide quotient = (dividend | divisor) >> 64 == 0 ? (uint64_t)dividend / (uint64_t)divisor : dividend / divisor;

    return {quotient, dividend - quotient * divisor};
}

enum rounding { toward_zero, to_nearest, away_from_zero };

// Halves go away from zero. Negative places round to tens, hundreds and so on.
KAPPA_APART inline numeric rounded(numeric a, int places, rounding way) {
    check_numeric(places <= numeric::most_scale);
    if (places >= a.scale())
        return checked(at_scale(a, places), places);
    places = max(places, -numeric::most_scale);
    const wide unit = times_power(1, a.scale() - places);
    const division units = divided(magnitude(a), unit);
    const bool goes_up = way == to_nearest ? 2 * units.remainder >= unit : way == away_from_zero && units.remainder > 0;

    return with_sign(a.high_and_scale < 0, times_power(units.quotient + goes_up, -places), max(places, 0));
}

// The square root of what is not negative, rounded to a scale that is at least its own. The root of the coefficient is
// found bit by bit, and then a decimal for each pair of zeros that the scale adds to that.
KAPPA_APART inline numeric root(numeric a, int scale) {
    const int zeros = 2 * scale - a.scale();
    wide rest = magnitude(a) * (zeros % 2 ? 10 : 1), found = 0;

    check_numeric(scale <= numeric::most_scale);
#pragma unroll 1
    for (wide bit = (wide)1 << 122; bit != 0; bit >>= 2) {
        const bool is_set = rest >= found + bit;

        rest -= is_set ? found + bit : 0;
        found = (found >> 1) + (is_set ? bit : 0);
    }
#pragma unroll 1
    for (int i = 0; i < zeros / 2; i++) {
        check_numeric(found >> 116 == 0);
#pragma unroll 1
        for (rest *= 100, found *= 10; rest > 2 * found; found++)
            rest -= 2 * found + 1;
    }
    return with_sign(false, found + (rest > found), scale);
}

// A number's first digit in base 10000, and the power of that base which it stands for. Both are 0 for zero.
struct leading {
    int digit;
    int weight;
};

KAPPA_APART inline leading leading_digit(numeric a) {
    const int padding = -a.scale() & 3;
    const wide whole = magnitude(a);
    int weight = -((a.scale() + padding) / 4);
    wide unit = small_power(4 - padding);

    if (whole < unit)
        return {(int)((uint64_t)whole * small_power(padding)), whole == 0 ? 0 : weight};
#pragma unroll 1
    for (const wide most = divided(whole, 10000).quotient; unit <= most; unit *= 10000)
        weight++;
    return {(int)divided(whole, unit).quotient, weight + 1};
}

// A magnitude as mantissa * 2^exponent. The mantissa has over 60 bits, and is odd if any were cut off, so that rounding
// it gives what rounding the exact value would.
struct binary {
    uint64_t mantissa;
    int exponent;
};

// The value times 10^scale, with halves going to the even number. Both terms of that fraction must fit.
KAPPA_APART inline uint64_t nearest_at_scale(binary value, int scale) {
    const int twos = value.exponent + scale;
    wide above = (wide)value.mantissa << max(twos, 0), below = (wide)1 << max(-twos, 0);

#pragma unroll 1
    for (int i = 0; i < scale; i++)
        above *= 5;
#pragma unroll 1
    for (int i = 0; i > scale; i--)
        below *= 5;
    const division exact = divided(above, below);

    return (uint64_t)exact.quotient + (2 * exact.remainder + (exact.quotient & 1) > below);
}

inline int leading_zeros(wide word) {
    return word >> 64 != 0 ? __clzll((long long)(word >> 64)) : 64 + __clzll((long long)word);
}

// Divides by 5^scale bit by bit. The 2^scale goes into the exponent.
KAPPA_APART inline binary to_binary(numeric a) {
    wide rest = magnitude(a), divisor = 1;
    uint64_t mantissa = 0;

    if (rest == 0)
        return {0, 0};
    check_numeric(a.scale() <= 54);
#pragma unroll 1
    for (int i = 0; i < a.scale(); i++)
        divisor *= 5;
    const int rest_shift = leading_zeros(rest) - 1, divisor_shift = leading_zeros(divisor) - 1;

    rest <<= rest_shift;
    divisor <<= divisor_shift;
#pragma unroll 1
    for (int i = 0; i < 63; i++) {
        mantissa = mantissa << 1 | (rest >= divisor);
        rest = (rest >= divisor ? rest - divisor : rest) << 1;
    }
    return {mantissa | (rest != 0), divisor_shift - rest_shift - a.scale() - 62};
}

} // namespace kappa::sql::digits
