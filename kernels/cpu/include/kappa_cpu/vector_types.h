// CUDA's vector types, with its struct names (they show in mangled names), sizes and alignments. Stands alone.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names
#define KAPPA_VECTOR_OF_FOUR(name, T, alignment)                                                                       \
    struct alignas(alignment) name {                                                                                   \
        T x, y, z, w;                                                                                                  \
    };                                                                                                                 \
    constexpr name make_##name(T x, T y, T z, T w) {                                                                   \
        return {x, y, z, w};                                                                                           \
    }

#define KAPPA_VECTORS(name, T)                                                                                         \
    struct name##1 {                                                                                                   \
        T x;                                                                                                           \
    };                                                                                                                 \
    struct alignas(2 * sizeof(T)) name##2 {                                                                            \
        T x, y;                                                                                                        \
    };                                                                                                                 \
    struct name##3 {                                                                                                   \
        T x, y, z;                                                                                                     \
    };                                                                                                                 \
    constexpr name##1 make_##name##1(T x) {                                                                            \
        return {x};                                                                                                    \
    }                                                                                                                  \
    constexpr name##2 make_##name##2(T x, T y) {                                                                       \
        return {x, y};                                                                                                 \
    }                                                                                                                  \
    constexpr name##3 make_##name##3(T x, T y, T z) {                                                                  \
        return {x, y, z};                                                                                              \
    }                                                                                                                  \
    KAPPA_VECTOR_OF_FOUR(name##4, T, sizeof(T) < 4 ? 4 * sizeof(T) : 16)

// CUDA 13 adds forms that name their alignment.
#define KAPPA_WIDE_VECTORS(name, T)                                                                                    \
    KAPPA_VECTORS(name, T)                                                                                             \
    KAPPA_VECTOR_OF_FOUR(name##4_16a, T, 16)                                                                           \
    KAPPA_VECTOR_OF_FOUR(name##4_32a, T, 32)
// NOLINTEND(bugprone-macro-parentheses)

KAPPA_VECTORS(char, signed char)
KAPPA_VECTORS(uchar, unsigned char)
KAPPA_VECTORS(short, short)
KAPPA_VECTORS(ushort, unsigned short)
KAPPA_VECTORS(int, int)
KAPPA_VECTORS(uint, unsigned)
KAPPA_VECTORS(float, float)
KAPPA_WIDE_VECTORS(long, long)
KAPPA_WIDE_VECTORS(ulong, unsigned long)
KAPPA_WIDE_VECTORS(longlong, long long)
KAPPA_WIDE_VECTORS(ulonglong, unsigned long long)
KAPPA_WIDE_VECTORS(double, double)

#undef KAPPA_WIDE_VECTORS
#undef KAPPA_VECTORS
#undef KAPPA_VECTOR_OF_FOUR

struct dim3 {
    unsigned x, y, z;

    constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1) : x(width), y(height), z(depth) {}
    constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};
