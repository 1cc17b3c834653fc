// Reduction over a tile, and its operators.
#pragma once

#include "../cooperative_groups.h"

namespace cooperative_groups {

template <class T>
struct plus {
    T operator()(T a, T b) const { return a + b; }
};

// Unlike their namesakes in std, less and greater return a value, not a truth.
template <class T>
struct less {
    T operator()(T a, T b) const { return b < a ? b : a; }
};

template <class T>
struct greater {
    T operator()(T a, T b) const { return a < b ? b : a; }
};

template <class T>
struct bit_and {
    T operator()(T a, T b) const { return a & b; }
};

template <class T>
struct bit_or {
    T operator()(T a, T b) const { return a | b; }
};

template <class T>
struct bit_xor {
    T operator()(T a, T b) const { return a ^ b; }
};

#ifndef KAPPA_HOST
template <unsigned Size, class Parent, class T, class Combine>
inline auto reduce(const thread_block_tile<Size, Parent> &tile, T value, Combine combine) {
    return kappa::cpu::reduce_lanes<decltype(combine(value, value))>(tile.lanes(), value, combine);
}
#endif

} // namespace cooperative_groups
