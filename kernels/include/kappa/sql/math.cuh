// PostgreSQL's mathematical functions of float8, with its domains and its errors.
#pragma once

#include "kappa/sql/arithmetic.cuh"

namespace kappa::sql {

constexpr double radians_per_degree = 0.0174532925199432957692;

inline void check_domain(bool is_outside) {
    refuse(is_outside, "22003", "input is out of range");
}

inline void check_logarithm(double a) {
    refuse(a == 0, "2201E", "cannot take logarithm of zero");
    refuse(a < 0, "2201E", "cannot take logarithm of a negative number");
}

inline double sqrt(double a) {
    refuse(a < 0, "2201F", "cannot take square root of a negative number");
    return ::sqrt(a);
}

inline double exp(double a) {
    double power = ::exp(a);
    check_overflow(isinf(power) && !isinf(a));
    check_underflow(power == 0 && !isinf(a));
    return power;
}

// A GPU's pow can miss even 11 ^ 2 by a bit, which floor or = would show. Exact products are rounded at most once.
inline double sharp_power(double a, double b) {
    if (b == 0.5 && a > 0)
        return ::sqrt(a);
    if (b != ::rint(b) || ::fabs(b) > 64)
        return ::pow(a, b);
    double product = 1;
    for (int left = (int)::fabs(b); left > 0; left--) {
        double next = __dmul_rn(product, a);
        if ((left > 1 || b < 0) && ::fma(product, a, -next) != 0)
            return ::pow(a, b);
        product = next;
    }
    return b < 0 ? 1 / product : product;
}

inline double power(double a, double b) {
    refuse(a == 0 && b < 0, "2201F", "zero raised to a negative power is undefined");
    refuse(a < 0 && ::floor(b) != b && !isnan(b), "2201F",
           "a negative number raised to a non-integer power yields a complex result");
    double result = sharp_power(a, b);
    check_overflow(isinf(result) && !isinf(a) && !isinf(b));
    check_underflow(result == 0 && a != 0 && !isinf(a) && !isinf(b));
    return result;
}

inline double ln(double a) {
    check_logarithm(a);
    return ::log(a);
}

// Whole for a power of ten, on every device.
inline double log10(double a) {
    check_logarithm(a);
    double result = ::log10(a);
    double whole = ::rint(result);
    return ::fabs(result - whole) < 1e-13 && sharp_power(10, whole) == a ? whole : result;
}

inline double round(double a) {
    return ::rint(a);
}

inline double sign(double a) {
    return a > 0 ? 1 : a < 0 ? -1 : 0;
}

inline double degrees(double a) {
    return divide(a, radians_per_degree);
}

inline double radians(double a) {
    return multiply(a, radians_per_degree);
}

inline double sin(double a) {
    check_domain(isinf(a));
    return ::sin(a);
}

inline double cos(double a) {
    check_domain(isinf(a));
    return ::cos(a);
}

inline double tan(double a) {
    check_domain(isinf(a));
    return ::tan(a);
}

inline double cot(double a) {
    return 1 / tan(a);
}

inline double asin(double a) {
    check_domain(::fabs(a) > 1);
    return ::asin(a);
}

inline double acos(double a) {
    check_domain(::fabs(a) > 1);
    return ::acos(a);
}

inline double acosh(double a) {
    check_domain(a < 1);
    return ::acosh(a);
}

inline double atanh(double a) {
    check_domain(::fabs(a) > 1);
    return ::atanh(a);
}

// These never fail, and are the C library's.
// NOLINTBEGIN(misc-unused-using-decls): generated code calls them
using ::asinh;
using ::atan;
using ::atan2;
using ::cbrt;
using ::ceil;
using ::cosh;
using ::erf;
using ::erfc;
using ::floor;
using ::sinh;
using ::tanh;
using ::trunc;
// NOLINTEND(misc-unused-using-decls)

} // namespace kappa::sql
