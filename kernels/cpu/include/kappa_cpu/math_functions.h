// The functions of CUDA's math library that the C library lacks. Those that a newer glibc has are templates, which
// give way to its declarations. The float forms compute in double.
#pragma once

#include "libc.h"
#include "math_overloads.h"
#include "traits.h"

template <class = void>
inline double rsqrt(double x) {
    return 1 / sqrt(x);
}
inline double rcbrt(double x) {
    return 1 / cbrt(x);
}
inline double rhypot(double x, double y) {
    return 1 / hypot(x, y);
}
inline double norm3d(double x, double y, double z) {
    return hypot(hypot(x, y), z);
}
inline double norm4d(double x, double y, double z, double w) {
    return hypot(hypot(x, y), hypot(z, w));
}
inline double rnorm3d(double x, double y, double z) {
    return 1 / norm3d(x, y, z);
}
inline double rnorm4d(double x, double y, double z, double w) {
    return 1 / norm4d(x, y, z, w);
}
inline float rhypotf(float x, float y) {
    return rhypot(x, y);
}
inline float norm3df(float x, float y, float z) {
    return norm3d(x, y, z);
}
inline float norm4df(float x, float y, float z, float w) {
    return norm4d(x, y, z, w);
}
inline float rnorm3df(float x, float y, float z) {
    return rnorm3d(x, y, z);
}
inline float rnorm4df(float x, float y, float z, float w) {
    return rnorm4d(x, y, z, w);
}
inline float fdividef(float x, float y) {
    return x / y;
}

// The argument is reduced before it is multiplied by pi, so the zeros are exact.
template <class = void>
inline double sinpi(double x) {
    const double turn = remainder(x, 2.0), size = fabs(turn);
    if (size == 0 || size == 1)
        return copysign(0.0, x);
    return copysign(sin(M_PI * (size > 0.5 ? 1 - size : size)), turn);
}

template <class = void>
inline double cospi(double x) {
    const double size = fabs(remainder(x, 2.0));
    return size < 0.25 ? cos(M_PI * size) : sin(M_PI * (0.5 - size));
}

template <class T>
inline void sincospi(kappa::cpu::one_of<T, float, double> x, T *sine, T *cosine) {
    *sine = sinpi(double(x));
    *cosine = cospi(double(x));
}

inline void sincospif(float x, float *sine, float *cosine) {
    sincospi(x, sine, cosine);
}

// exp(x * x) * erfc(x)
inline double erfcx(double x) {
    if (x < -27)
        return HUGE_VAL;
    if (x < 25) {
        const double square = x * x;
        return exp(square) * erfc(x) * (1 + fma(x, x, -square));
    }
    double series = 1; // the asymptotic one, as erfc is about to underflow
    for (int odd = 15; odd > 0; odd -= 2)
        series = 1 - series * odd / (2 * x * x);
    return series * (M_2_SQRTPI / 2) / x;
}

namespace kappa::cpu {

// Halley's method for erf(x) = target, given erf(x) - target. Two steps take three digits to full precision.
inline double refine_erf_root(double x, double excess) {
    const double step = excess / (M_2_SQRTPI * exp(-x * x));
    return x - step / (1 + x * step);
}

// erfinv for |y| <= 0.5, starting from its Maclaurin series.
inline double central_erfinv(double y) {
    double x = y / M_2_SQRTPI * (1 + y * y * (M_PI / 12 + y * y * (7 * M_PI * M_PI / 480)));
    for (int step = 0; step < 2; step++)
        x = refine_erf_root(x, erf(x) - y);
    return copysign(x, y);
}

// erfcinv for y <= 0.5, starting from Hastings's approximation of the normal quantile.
inline double tail_erfcinv(double y) {
    if (y == 0)
        return HUGE_VAL;
    const double t = sqrt(2 * (M_LN2 - log(y)));
    double x = M_SQRT1_2 *
               (t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))));
    if (y < 1e-300) { // erfc(x) - y would be subnormal
        for (int step = 0; step < 4; step++)
            x = sqrt(log(erfcx(x)) - log(y));
        return x;
    }
    for (int step = 0; step < 2; step++)
        x = refine_erf_root(x, y - erfc(x));
    return x;
}

} // namespace kappa::cpu

inline double erfinv(double y) {
    return fabs(y) <= 0.5 ? kappa::cpu::central_erfinv(y) : copysign(kappa::cpu::tail_erfcinv(1 - fabs(y)), y);
}

inline double erfcinv(double y) {
    return y < 0.5 ? kappa::cpu::tail_erfcinv(y) : erfinv(1 - y);
}
inline double normcdf(double x) {
    return 0.5 * erfc(-x * M_SQRT1_2);
}
inline double normcdfinv(double p) {
    return p == 0.5 ? 0 : -M_SQRT2 * erfcinv(2 * p);
}

#define KAPPA_FLOAT_FORMS(name)                                                                                        \
    template <class = void>                                                                                            \
    inline float name##f(float x) {                                                                                    \
        return name(double(x));                                                                                        \
    }                                                                                                                  \
    template <class T>                                                                                                 \
    inline kappa::cpu::one_of<T, float> name(T x) {                                                                    \
        return name##f(x);                                                                                             \
    }

KAPPA_FLOAT_FORMS(rsqrt)
KAPPA_FLOAT_FORMS(rcbrt)
KAPPA_FLOAT_FORMS(sinpi)
KAPPA_FLOAT_FORMS(cospi)
KAPPA_FLOAT_FORMS(erfcx)
KAPPA_FLOAT_FORMS(erfinv)
KAPPA_FLOAT_FORMS(erfcinv)
KAPPA_FLOAT_FORMS(normcdf)
KAPPA_FLOAT_FORMS(normcdfinv)

#undef KAPPA_FLOAT_FORMS
