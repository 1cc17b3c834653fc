// CUDA's complex numbers.
#pragma once

#include "kappa_cpu/libc.h"
#include "kappa_cpu/vector_types.h"

using cuFloatComplex = float2;
using cuDoubleComplex = double2;
using cuComplex = cuFloatComplex;

// The quotient's operands are scaled first, so that their squares do not overflow.
#define KAPPA_COMPLEX(Complex, T, f)                                                                                   \
    inline Complex make_##Complex(T real, T imaginary) {                                                               \
        return {real, imaginary};                                                                                      \
    }                                                                                                                  \
    inline T cuCreal##f(Complex z) {                                                                                   \
        return z.x;                                                                                                    \
    }                                                                                                                  \
    inline T cuCimag##f(Complex z) {                                                                                   \
        return z.y;                                                                                                    \
    }                                                                                                                  \
    inline T cuCabs##f(Complex z) {                                                                                    \
        return hypot##f(z.x, z.y);                                                                                     \
    }                                                                                                                  \
    inline Complex cuConj##f(Complex z) {                                                                              \
        return {z.x, -z.y};                                                                                            \
    }                                                                                                                  \
    inline Complex cuCadd##f(Complex a, Complex b) {                                                                   \
        return {a.x + b.x, a.y + b.y};                                                                                 \
    }                                                                                                                  \
    inline Complex cuCsub##f(Complex a, Complex b) {                                                                   \
        return {a.x - b.x, a.y - b.y};                                                                                 \
    }                                                                                                                  \
    inline Complex cuCmul##f(Complex a, Complex b) {                                                                   \
        return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};                                                         \
    }                                                                                                                  \
    inline Complex cuCfma##f(Complex a, Complex b, Complex c) {                                                        \
        return cuCadd##f(cuCmul##f(a, b), c);                                                                          \
    }                                                                                                                  \
    inline Complex cuCdiv##f(Complex a, Complex b) {                                                                   \
        const T scale = 1 / (fabs##f(b.x) + fabs##f(b.y));                                                             \
        const Complex divisor = {b.x * scale, b.y * scale};                                                            \
        const Complex product = cuCmul##f({a.x * scale, a.y * scale}, cuConj##f(divisor));                             \
        const T inverse = 1 / (divisor.x * divisor.x + divisor.y * divisor.y);                                         \
        return {product.x * inverse, product.y * inverse};                                                             \
    }

KAPPA_COMPLEX(cuFloatComplex, float, f)
KAPPA_COMPLEX(cuDoubleComplex, double, )
#undef KAPPA_COMPLEX

inline cuComplex make_cuComplex(float real, float imaginary) {
    return {real, imaginary};
}
inline cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex z) {
    return {z.x, z.y};
}
inline cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex z) {
    return {(float)z.x, (float)z.y};
}
