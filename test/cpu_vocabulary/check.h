// What the test sources share. test_cpu_vocabulary.py runs each CASE in a process of its own.
#pragma once

#include <kappa_cpu.h>

#define CASE(name) extern "C" void name()
#define CHECK(condition) ((condition) ? void() : kappa_cpu_fault("%s:%d: failed: %s", __FILE__, __LINE__, #condition))

constexpr unsigned all_lanes = 0xffffffff;

template <auto Kernel, bool Cooperative = false, class... Arguments>
void launch(dim3 grid, dim3 block, Arguments... arguments) {
    static const KappaCpuKernel kernel = kappa::cpu::kernel<Kernel>();
    const unsigned grid_dim[] = {grid.x, grid.y, grid.z}, block_dim[] = {block.x, block.y, block.z};
    void *args[] = {&arguments..., nullptr};
    kappa_cpu_launch(&kernel, grid_dim, block_dim, args, Cooperative);
}
