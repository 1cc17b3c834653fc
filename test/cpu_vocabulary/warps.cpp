// Warp operations and cooperative groups.
#include "check.h"

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

__global__ void shuffle() {
    const int rank = threadIdx.y * blockDim.x + threadIdx.x;
    for (int width = 1; width <= 32; width *= 2)
        for (int step = 0; step < 32; step++) {
            const int place = rank % width;
            CHECK(__shfl_sync(all_lanes, rank, step, width) == rank - place + step % width);
            CHECK(__shfl_up_sync(all_lanes, rank, step, width) == (place >= step ? rank - step : rank));
            CHECK(__shfl_down_sync(all_lanes, 1.0 * rank, step, width) == (place + step < width ? rank + step : rank));
            CHECK(__shfl_xor_sync(all_lanes, rank, step, width) ==
                  ((rank ^ step) / width > rank / width ? rank : rank ^ step));
        }
    CHECK(__shfl_sync(all_lanes, rank, -1) == (rank | 31));
    CHECK(__shfl_xor_sync(all_lanes, make_double3(0, 0, rank), 1).z == (rank ^ 1));
}

CASE(shuffles) {
    launch<shuffle>(2, {12, 8});
}

__global__ void diverge() {
    const int lane = threadIdx.x % 32;
    if (lane % 2 == 0) {
        CHECK(__activemask() == 0x55555555);
        CHECK(__reduce_add_sync(0x55555555, lane) == 240);
        CHECK(__ballot_sync(0x55555555, lane < 8) == 0x55);
    } else {
        CHECK(__reduce_min_sync(0xaaaaaaaa, -lane) == -31 && __reduce_max_sync(0xaaaaaaaa, lane - 2u) == ~0u);
        CHECK(__all_sync(0xaaaaaaaa, lane % 2) && !__any_sync(0xaaaaaaaa, lane == 0));
    }
    CHECK(__activemask() == all_lanes);
    CHECK(__any_sync(all_lanes, lane == 5) && !__all_sync(all_lanes, lane != 5));
    CHECK(__match_any_sync(all_lanes, lane / 4) == 0xfu << lane / 4 * 4);
    CHECK(__reduce_xor_sync(all_lanes, lane + 1) == 32 && __reduce_and_sync(all_lanes, lane | 64) == 64);
    int equal;
    CHECK(__match_all_sync(all_lanes, 1.5, &equal) == all_lanes && equal);
    CHECK(__match_all_sync(all_lanes, lane, &equal) == 0 && !equal);
}

CASE(masks) {
    launch<diverge>(2, 96);
}

__global__ void thin_out(int *sum) {
    const unsigned present = threadIdx.x < 32 ? all_lanes : 0xff;
    if (threadIdx.x % 4 == 1)
        return;
    CHECK(__ballot_sync(all_lanes, 1) == (present & 0xdddddddd));
    if (threadIdx.x % 4 != 0)
        return;
    int value = 1;
    for (int delta = 16; delta >= 4; delta /= 2)
        value += __shfl_down_sync(all_lanes, value, delta);
    if (threadIdx.x % 32 == 0)
        *sum += value;
}

CASE(ended_lanes) {
    int sum = 0;
    launch<thin_out>(1, 40, &sum);
    CHECK(sum == 10);
}

__device__ int group_sum(cg::thread_group group, int *scratch, int value) {
    scratch[group.thread_rank()] = value;
    group.sync();
    int sum = 0;
    for (unsigned i = 0; i < group.size(); i++)
        sum += scratch[i];
    cg::sync(group);
    return sum;
}

__global__ void partition() {
    __shared__ int scratch[64];
    cg::thread_block block = cg::this_thread_block();
    auto warp = cg::tiled_partition<32>(block);
    cg::thread_block_tile<8> tile = cg::tiled_partition<8>(warp);
    const int rank = block.thread_rank(), first = rank / 8 * 8;

    CHECK(group_sum(block, scratch, rank) == 2016);
    CHECK(group_sum(cg::tiled_partition(block, 8), scratch + first, rank) == 8 * first + 28);
    CHECK(tile.meta_group_size() == 4 && int(tile.meta_group_rank()) == rank % 32 / 8);
    CHECK(tile.shfl(rank, 3) == first + 3 && tile.ballot(rank % 8 < 2) == 3 && warp.ballot(1) == all_lanes);
    CHECK(cg::reduce(tile, rank, cg::plus<int>()) == 8 * first + 28);
    CHECK(cg::reduce(tile, rank, cg::less<int>()) == first);
    CHECK(cg::reduce(warp, rank, cg::greater<int>()) == (rank | 31));
    CHECK(!cg::this_grid().is_valid());
}

CASE(tiles) {
    launch<partition>(3, {16, 4});
}

// Block 1 is abandoned in round 3, and block 2 ends in round 5.
__global__ void count_in_step(int *counts) {
    cg::grid_group grid = cg::this_grid();
    CHECK(grid.is_valid() && grid.thread_rank() == blockIdx.x * 50 + threadIdx.x);
    for (int round = 0; round < 10; round++) {
        if (blockIdx.x == 1 && round == 3)
            kappa_cpu_abandon();
        if (blockIdx.x == 2 && round == 5)
            return;
        atomicAdd(&counts[round], 1);
        grid.sync();
        CHECK(counts[round] == int(grid.size()) - 50 * (round >= 3) - 50 * (round >= 5));
    }
}

CASE(grid_barrier) {
    int counts[10] = {};
    CHECK(kappa_cpu_max_blocks() >= 8);
    launch<count_in_step, true>(kappa_cpu_max_blocks(), 50, +counts);
    CHECK(counts[9] == 50 * (kappa_cpu_max_blocks() - 2));
}

// The rest must abort.

__global__ void wait_apart() {
    threadIdx.x < 16 ? __syncwarp() : __syncthreads();
}
extern "C" void deadlock() {
    launch<wait_apart>(1, 64);
}

__global__ void wait_outside_mask() {
    __syncwarp(1);
}
extern "C" void lane_outside_mask() {
    launch<wait_outside_mask>(1, 2);
}

__global__ void wait_for_grid() {
    cg::this_grid().sync();
}
extern "C" void uncooperative_grid_barrier() {
    launch<wait_for_grid>(2, 2);
}
extern "C" void oversized_block() {
    launch<wait_for_grid>(1, {65536, 65536});
}
extern "C" void oversized_cooperative_grid() {
    launch<wait_for_grid, true>(kappa_cpu_max_blocks() + 1, 1);
}

__device__ int recurse(int depth) {
    volatile int frame[64] = {depth};
    return depth == 0 ? 0 : recurse(depth - 1) + frame[depth % 64];
}

// Deep enough to pass the guard, but not the stack below it.
__global__ void overflow(int depth) {
    __syncthreads();
    if (threadIdx.x == 20)
        recurse(depth);
}
extern "C" void stack_overflow() {
    launch<overflow>(1, 32, 700);
}
