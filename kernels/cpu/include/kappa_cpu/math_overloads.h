// CUDA's overloads of the C library's math. They are templates because a later #include <math.h> brings libstdc++'s
// overloads into the global namespace: a plain function would clash with them, while a template gives way.
#pragma once

#include "libc.h"
#include "traits.h"

#define KAPPA_FLOAT_UNARY(name)                                                                                        \
    template <class T, class = kappa::cpu::one_of<T, float>>                                                           \
    inline auto name(T x) {                                                                                            \
        return name##f(x);                                                                                             \
    }
#define KAPPA_FLOAT_BINARY(name)                                                                                       \
    template <class T>                                                                                                 \
    inline kappa::cpu::one_of<T, float> name(T x, T y) {                                                               \
        return name##f(x, y);                                                                                          \
    }
#define KAPPA_FLOAT_AND(name, Second)                                                                                  \
    template <class T>                                                                                                 \
    inline kappa::cpu::one_of<T, float> name(T x, Second y) {                                                          \
        return name##f(x, y);                                                                                          \
    }

KAPPA_FLOAT_UNARY(acos)
KAPPA_FLOAT_UNARY(acosh)
KAPPA_FLOAT_UNARY(asin)
KAPPA_FLOAT_UNARY(asinh)
KAPPA_FLOAT_UNARY(atan)
KAPPA_FLOAT_UNARY(atanh)
KAPPA_FLOAT_UNARY(cbrt)
KAPPA_FLOAT_UNARY(ceil)
KAPPA_FLOAT_UNARY(cos)
KAPPA_FLOAT_UNARY(cosh)
KAPPA_FLOAT_UNARY(erf)
KAPPA_FLOAT_UNARY(erfc)
KAPPA_FLOAT_UNARY(exp)
KAPPA_FLOAT_UNARY(exp10)
KAPPA_FLOAT_UNARY(exp2)
KAPPA_FLOAT_UNARY(expm1)
KAPPA_FLOAT_UNARY(fabs)
KAPPA_FLOAT_UNARY(floor)
KAPPA_FLOAT_UNARY(ilogb)
KAPPA_FLOAT_UNARY(lgamma)
KAPPA_FLOAT_UNARY(llrint)
KAPPA_FLOAT_UNARY(llround)
KAPPA_FLOAT_UNARY(log)
KAPPA_FLOAT_UNARY(log10)
KAPPA_FLOAT_UNARY(log1p)
KAPPA_FLOAT_UNARY(log2)
KAPPA_FLOAT_UNARY(logb)
KAPPA_FLOAT_UNARY(lrint)
KAPPA_FLOAT_UNARY(lround)
KAPPA_FLOAT_UNARY(nearbyint)
KAPPA_FLOAT_UNARY(rint)
KAPPA_FLOAT_UNARY(round)
KAPPA_FLOAT_UNARY(sin)
KAPPA_FLOAT_UNARY(sinh)
KAPPA_FLOAT_UNARY(sqrt)
KAPPA_FLOAT_UNARY(tan)
KAPPA_FLOAT_UNARY(tanh)
KAPPA_FLOAT_UNARY(tgamma)
KAPPA_FLOAT_UNARY(trunc)
KAPPA_FLOAT_BINARY(atan2)
KAPPA_FLOAT_BINARY(copysign)
KAPPA_FLOAT_BINARY(fdim)
KAPPA_FLOAT_BINARY(fmax)
KAPPA_FLOAT_BINARY(fmin)
KAPPA_FLOAT_BINARY(fmod)
KAPPA_FLOAT_BINARY(hypot)
KAPPA_FLOAT_BINARY(nextafter)
KAPPA_FLOAT_BINARY(remainder)
KAPPA_FLOAT_AND(frexp, int *)
KAPPA_FLOAT_AND(ldexp, int)
KAPPA_FLOAT_AND(modf, float *)
KAPPA_FLOAT_AND(scalbln, long)
KAPPA_FLOAT_AND(scalbn, int)

// CUDA's pow(float, int) is float. Beside it, each other type of exponent needs an overload to stay unambiguous.
#define KAPPA_POWER(Exponent, Result, function)                                                                        \
    template <class T, class = kappa::cpu::one_of<T, float>>                                                           \
    inline Result pow(T x, Exponent y) {                                                                               \
        return function(x, y);                                                                                         \
    }

KAPPA_POWER(float, float, __builtin_powf)
KAPPA_POWER(int, float, __builtin_powf)
KAPPA_POWER(double, double, __builtin_pow)
KAPPA_POWER(unsigned, double, __builtin_pow)
KAPPA_POWER(long, double, __builtin_pow)
KAPPA_POWER(unsigned long, double, __builtin_pow)
KAPPA_POWER(long long, double, __builtin_pow)
KAPPA_POWER(unsigned long long, double, __builtin_pow)

#undef KAPPA_FLOAT_UNARY
#undef KAPPA_FLOAT_BINARY
#undef KAPPA_FLOAT_AND
#undef KAPPA_POWER

template <class T>
inline kappa::cpu::one_of<T, float> fma(T x, T y, T z) {
    return fmaf(x, y, z);
}
template <class T>
inline kappa::cpu::one_of<T, float> remquo(T x, T y, int *quotient) {
    return remquof(x, y, quotient);
}
template <class = void>
inline void sincos(float x, float *sine, float *cosine) {
    sincosf(x, sine, cosine);
}

template <class T>
inline kappa::cpu::one_of<T, float, double> abs(T x) {
    return fabs(x);
}
template <class T>
inline kappa::cpu::one_of<T, long, long long> abs(T x) {
    return x < 0 ? -x : x;
}

// The C header makes these macros, which would break std::isnan.
#undef isfinite
#undef isinf
#undef isnan
#undef signbit

template <class = void>
inline bool isfinite(double x) {
    return __builtin_isfinite(x);
}
template <class = void>
inline bool isinf(double x) {
    return __builtin_isinf(x);
}
template <class = void>
inline bool isnan(double x) {
    return __builtin_isnan(x);
}
template <class = void>
inline bool signbit(double x) {
    return __builtin_signbit(x);
}

namespace kappa::cpu {

// The type that the usual arithmetic conversions give two numbers.
template <class A, class B, class Sum = decltype(A() + B())>
using common_number = enable_if<is_wide_integer<Sum> || is_real<Sum>, Sum>;

} // namespace kappa::cpu

// Like fmin and fmax, these prefer a number to a NaN; unlike them, they need no call.
template <class A, class B, class T = kappa::cpu::common_number<A, B>>
constexpr T min(A a, B b) {
    return T(a) < T(b) || __builtin_isnan(double(b)) ? T(a) : T(b);
}

template <class A, class B, class T = kappa::cpu::common_number<A, B>>
constexpr T max(A a, B b) {
    return T(a) > T(b) || __builtin_isnan(double(b)) ? T(a) : T(b);
}

inline unsigned umin(unsigned a, unsigned b) {
    return min(a, b);
}
inline unsigned umax(unsigned a, unsigned b) {
    return max(a, b);
}
inline long long llmin(long long a, long long b) {
    return min(a, b);
}
inline long long llmax(long long a, long long b) {
    return max(a, b);
}
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) {
    return min(a, b);
}
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) {
    return max(a, b);
}
