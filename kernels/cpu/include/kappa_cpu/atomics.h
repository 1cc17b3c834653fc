// Atomics. They are templates so that a source's own atomicAdd(double *) or atomicMax(float *) takes precedence.
#pragma once

#include "traits.h"
#include "vector_types.h"

namespace kappa::cpu {

template <class T>
using atomic_integer = enable_if<is_wide_integer<T>, T>;
template <class T>
using atomic_number = enable_if<is_wide_integer<T> || is_real<T>, T>;
template <class T>
using atomic_word = enable_if<is_wide_integer<T> || is_one_of<T, unsigned short>, T>;

// Replaces the value with change(value), and returns the old one.
template <class T, class Change>
inline T atomic_update(T *address, Change change) {
    T old;
    __atomic_load(address, &old, __ATOMIC_RELAXED);
    for (;;) {
        T changed = change(old);
        if (__atomic_compare_exchange(address, &old, &changed, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
            return old;
    }
}

} // namespace kappa::cpu

template <class T>
inline T atomicAdd(T *address, kappa::cpu::atomic_number<T> value) {
    if constexpr (kappa::cpu::is_real<T>)
        return kappa::cpu::atomic_update(address, [=](T old) { return old + value; });
    else
        return __atomic_fetch_add(address, value, __ATOMIC_SEQ_CST);
}

// As in CUDA, atomic for each element, not for the whole vector.
template <class T>
inline T atomicAdd(T *address, kappa::cpu::one_of<T, float2, float4> value) {
    if constexpr (kappa::cpu::is_one_of<T, float2>)
        return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
    else
        return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y), atomicAdd(&address->z, value.z),
                atomicAdd(&address->w, value.w)};
}

template <class T>
inline T atomicSub(T *address, kappa::cpu::atomic_integer<T> value) {
    return __atomic_fetch_sub(address, value, __ATOMIC_SEQ_CST);
}

template <class T>
inline T atomicAnd(T *address, kappa::cpu::atomic_integer<T> value) {
    return __atomic_fetch_and(address, value, __ATOMIC_SEQ_CST);
}

template <class T>
inline T atomicOr(T *address, kappa::cpu::atomic_integer<T> value) {
    return __atomic_fetch_or(address, value, __ATOMIC_SEQ_CST);
}

template <class T>
inline T atomicXor(T *address, kappa::cpu::atomic_integer<T> value) {
    return __atomic_fetch_xor(address, value, __ATOMIC_SEQ_CST);
}

template <class T>
inline T atomicMin(T *address, kappa::cpu::atomic_integer<T> value) {
    return kappa::cpu::atomic_update(address, [=](T old) { return value < old ? value : old; });
}

template <class T>
inline T atomicMax(T *address, kappa::cpu::atomic_integer<T> value) {
    return kappa::cpu::atomic_update(address, [=](T old) { return value > old ? value : old; });
}

template <class T>
inline T atomicInc(T *address, kappa::cpu::one_of<T, unsigned> limit) {
    return kappa::cpu::atomic_update(address, [=](T old) { return old >= limit ? 0 : old + 1; });
}

template <class T>
inline T atomicDec(T *address, kappa::cpu::one_of<T, unsigned> limit) {
    return kappa::cpu::atomic_update(address, [=](T old) { return old == 0 || old > limit ? limit : old - 1; });
}

template <class T>
inline T atomicExch(T *address, kappa::cpu::atomic_number<T> value) {
    T old;
    __atomic_exchange(address, &value, &old, __ATOMIC_SEQ_CST);
    return old;
}

template <class T>
inline T atomicCAS(T *address, kappa::cpu::atomic_word<T> expected, kappa::cpu::atomic_word<T> value) {
    __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    return expected;
}

// The CPU has one scope.
#define KAPPA_SCOPED_ATOMIC(name)                                                                                      \
    template <class T, class... Values>                                                                                \
    inline T name##_block(T *address, Values... values) {                                                              \
        return name(address, values...);                                                                               \
    }                                                                                                                  \
    template <class T, class... Values>                                                                                \
    inline T name##_system(T *address, Values... values) {                                                             \
        return name(address, values...);                                                                               \
    }

KAPPA_SCOPED_ATOMIC(atomicAdd)
KAPPA_SCOPED_ATOMIC(atomicSub)
KAPPA_SCOPED_ATOMIC(atomicAnd)
KAPPA_SCOPED_ATOMIC(atomicOr)
KAPPA_SCOPED_ATOMIC(atomicXor)
KAPPA_SCOPED_ATOMIC(atomicMin)
KAPPA_SCOPED_ATOMIC(atomicMax)
KAPPA_SCOPED_ATOMIC(atomicInc)
KAPPA_SCOPED_ATOMIC(atomicDec)
KAPPA_SCOPED_ATOMIC(atomicExch)
KAPPA_SCOPED_ATOMIC(atomicCAS)

#undef KAPPA_SCOPED_ATOMIC
