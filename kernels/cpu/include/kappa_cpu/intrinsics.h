// CUDA's intrinsics: fast math, bit manipulation, conversions, cached loads and time.
#pragma once

#include "blocks.h"
#include "libc.h"

// Macros, because glibc's <math.h> declares these names and its library does not export them.
#define __cosf cosf
#define __exp10f exp10f
#define __expf expf
#define __log10f log10f
#define __log2f log2f
#define __logf logf
#define __powf powf
#define __sincosf sincosf
#define __sinf sinf
#define __tanf tanf
#define __tanhf tanhf

inline float __fdividef(float x, float y) {
    return x / y;
}
inline float __saturatef(float x) {
    return x >= 1 ? 1 : x > 0 ? x : 0;
}

// Only rounding to nearest: arithmetic in the other modes does not compile.
#define KAPPA_ROUNDED_ARITHMETIC(prefix, T, square_root)                                                               \
    inline T prefix##add_rn(T x, T y) {                                                                                \
        return x + y;                                                                                                  \
    }                                                                                                                  \
    inline T prefix##sub_rn(T x, T y) {                                                                                \
        return x - y;                                                                                                  \
    }                                                                                                                  \
    inline T prefix##mul_rn(T x, T y) {                                                                                \
        return x * y;                                                                                                  \
    }                                                                                                                  \
    inline T prefix##div_rn(T x, T y) {                                                                                \
        return x / y;                                                                                                  \
    }                                                                                                                  \
    inline T prefix##rcp_rn(T x) {                                                                                     \
        return 1 / x;                                                                                                  \
    }                                                                                                                  \
    inline T prefix##sqrt_rn(T x) {                                                                                    \
        return square_root(x);                                                                                         \
    }

KAPPA_ROUNDED_ARITHMETIC(__f, float, sqrtf)
KAPPA_ROUNDED_ARITHMETIC(__d, double, sqrt)
#undef KAPPA_ROUNDED_ARITHMETIC

inline float __frsqrt_rn(float x) {
    return 1 / sqrt(double(x));
}
inline float __fmaf_rn(float x, float y, float z) {
    return fmaf(x, y, z);
}
inline double __fma_rn(double x, double y, double z) {
    return fma(x, y, z);
}

inline int __popc(unsigned x) {
    return __builtin_popcount(x);
}
inline int __popcll(unsigned long long x) {
    return __builtin_popcountll(x);
}
inline int __clz(int x) {
    return x == 0 ? 32 : __builtin_clz(x);
}
inline int __clzll(long long x) {
    return x == 0 ? 64 : __builtin_clzll(x);
}
inline int __ffs(int x) {
    return __builtin_ffs(x);
}
inline int __ffsll(long long x) {
    return __builtin_ffsll(x);
}

inline unsigned __brev(unsigned x) {
    x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    x = (x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f);
    return __builtin_bswap32(x);
}

inline unsigned long long __brevll(unsigned long long x) {
    return uint64_t(__brev(x)) << 32 | __brev(x >> 32);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const uint64_t bytes = uint64_t(high) << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return (uint64_t(high) << 32 | low) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return (uint64_t(high) << 32 | low) >> (shift & 31);
}

inline int __mul24(int x, int y) {
    return int64_t(int(unsigned(x) << 8) >> 8) * (int(unsigned(y) << 8) >> 8);
}
inline unsigned __umul24(unsigned x, unsigned y) {
    return (x & 0xffffff) * (y & 0xffffff);
}
inline int __mulhi(int x, int y) {
    return int64_t(x) * y >> 32;
}
inline unsigned __umulhi(unsigned x, unsigned y) {
    return uint64_t(x) * y >> 32;
}
inline long long __mul64hi(long long x, long long y) {
    return __int128_t(x) * y >> 64;
}
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
    return __uint128_t(x) * y >> 64;
}
inline int __hadd(int x, int y) {
    return (int64_t(x) + y) >> 1;
}
inline int __rhadd(int x, int y) {
    return (int64_t(x) + y + 1) >> 1;
}
inline unsigned __uhadd(unsigned x, unsigned y) {
    return (uint64_t(x) + y) >> 1;
}
inline unsigned __urhadd(unsigned x, unsigned y) {
    return (uint64_t(x) + y + 1) >> 1;
}
inline unsigned __usad(unsigned x, unsigned y, unsigned sum) {
    return sum + (x > y ? x - y : y - x);
}
inline unsigned __sad(int x, int y, unsigned sum) {
    return sum + (x > y ? unsigned(x) - y : unsigned(y) - x);
}

inline int __float_as_int(float x) {
    return __builtin_bit_cast(int, x);
}
inline unsigned __float_as_uint(float x) {
    return __builtin_bit_cast(unsigned, x);
}
inline float __int_as_float(int x) {
    return __builtin_bit_cast(float, x);
}
inline float __uint_as_float(unsigned x) {
    return __builtin_bit_cast(float, x);
}
inline long long __double_as_longlong(double x) {
    return __builtin_bit_cast(long long, x);
}
inline double __longlong_as_double(long long x) {
    return __builtin_bit_cast(double, x);
}
inline int __double2hiint(double x) {
    return __double_as_longlong(x) >> 32;
}
inline int __double2loint(double x) {
    return __double_as_longlong(x);
}
inline double __hiloint2double(int high, int low) {
    return __longlong_as_double(uint64_t(high) << 32 | unsigned(low));
}

namespace kappa::cpu {

// Converts a whole number as a GPU does: out of range saturates, and NaN gives 0 or, with a 64-bit type, the top bit.
template <class Integer, class Real>
inline Integer saturate(Real whole) {
    constexpr Integer top_bit = Integer(1ull << (8 * sizeof(Integer) - 1));
    constexpr Integer lowest = top_bit < Integer(1) ? top_bit : 0, highest = ~lowest;
    if (__builtin_isnan(whole))
        return sizeof(Integer) == 8 || sizeof(Real) == 8 ? top_bit : 0;
    return whole <= Real(lowest) ? lowest : whole >= Real(highest) ? highest : Integer(whole);
}

} // namespace kappa::cpu

#define KAPPA_CONVERSIONS(Real, suffix, name, Integer)                                                                 \
    inline Integer __##Real##2##name##_rn(Real x) {                                                                    \
        return kappa::cpu::saturate<Integer>(rint##suffix(x));                                                         \
    }                                                                                                                  \
    inline Integer __##Real##2##name##_rz(Real x) {                                                                    \
        return kappa::cpu::saturate<Integer>(trunc##suffix(x));                                                        \
    }                                                                                                                  \
    inline Integer __##Real##2##name##_ru(Real x) {                                                                    \
        return kappa::cpu::saturate<Integer>(ceil##suffix(x));                                                         \
    }                                                                                                                  \
    inline Integer __##Real##2##name##_rd(Real x) {                                                                    \
        return kappa::cpu::saturate<Integer>(floor##suffix(x));                                                        \
    }                                                                                                                  \
    inline Real __##name##2##Real##_rn(Integer x) {                                                                    \
        return x;                                                                                                      \
    }

KAPPA_CONVERSIONS(float, f, int, int)
KAPPA_CONVERSIONS(float, f, uint, unsigned)
KAPPA_CONVERSIONS(float, f, ll, long long)
KAPPA_CONVERSIONS(float, f, ull, unsigned long long)
KAPPA_CONVERSIONS(double, , int, int)
KAPPA_CONVERSIONS(double, , uint, unsigned)
KAPPA_CONVERSIONS(double, , ll, long long)
KAPPA_CONVERSIONS(double, , ull, unsigned long long)
#undef KAPPA_CONVERSIONS

inline float __double2float_rn(double x) {
    return x;
}

template <class T>
inline T __ldg(const T *address) {
    return *address;
}

inline long long clock64() {
    return kappa_cpu_nanoseconds();
}
inline void __nanosleep(unsigned nanoseconds) {
    kappa_cpu_sleep(nanoseconds);
}
[[noreturn]] inline void __trap() {
    kappa_cpu_fault("the kernel called __trap()");
}
