// Scans over a tile.
#pragma once

#include "reduce.h"

#ifndef KAPPA_HOST
namespace cooperative_groups {

template <unsigned Size, class Parent, class T, class Combine = plus<T>>
inline auto inclusive_scan(const thread_block_tile<Size, Parent> &tile, T value, Combine combine = {}) {
    decltype(combine(value, value)) total = value;
    for (unsigned step = 1; step < Size; step *= 2) {
        const auto earlier = tile.shfl_up(total, step);
        if (tile.thread_rank() >= step)
            total = combine(total, earlier);
    }
    return total;
}

// As in CUDA, the first thread gets a zero, whatever the operator.
template <unsigned Size, class Parent, class T, class Combine = plus<T>>
inline auto exclusive_scan(const thread_block_tile<Size, Parent> &tile, T value, Combine combine = {}) {
    auto earlier = tile.shfl_up(inclusive_scan(tile, value, combine), 1);
    return tile.thread_rank() > 0 ? earlier : decltype(earlier){};
}

} // namespace cooperative_groups
#endif
