// A thread's place in the grid, and the loop that runs a kernel for each thread of a block.
#pragma once

#include "blocks.h"
#include "vector_types.h"

// These are static so that the compiler can see that no store through a pointer changes them, and keep them in
// registers. The price is that a kernel and all that it calls must be in one translation unit.
static __thread uint3 threadIdx, blockIdx;
static __thread dim3 blockDim, gridDim;
constexpr int warpSize = 32;

namespace kappa::cpu {

// Whether the running thread has waited, in which case the scheduler has started the later threads elsewhere.
static __thread bool has_waited;

inline unsigned thread_rank() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

// Spans each call into the scheduler, during which other threads of the block run and overwrite threadIdx.
class Wait {
  public:
    Wait() : index(threadIdx) {}
    ~Wait() {
        threadIdx = index;
        has_waited = true;
    }

  private:
    uint3 index;
};

template <auto Kernel, class... Parameters>
inline void loop_over_threads(unsigned first, Parameters... arguments) {
    const dim3 size = blockDim;
    unsigned x = first, y = 0, z = 0;
    if (first >= size.x) {
        x = first % size.x;
        y = first / size.x % size.y;
        z = first / size.x / size.y;
    }
    has_waited = false; // in a kernel that never waits, this lets the compiler drop the test below
    for (; z < size.z; z++, y = 0)
        for (; y < size.y; y++, x = 0)
            for (; x < size.x; x++) {
                threadIdx = {x, y, z};
                Kernel(arguments...);
                if (has_waited)
                    return;
            }
}

// Turns the array of pointers into typed arguments, one for each step of the recursion.
template <auto Kernel, class... Unpacked>
inline void unpack(void (*)(), unsigned first, void **, const Unpacked &...arguments) {
    loop_over_threads<Kernel>(first, arguments...);
}

template <auto Kernel, class Next, class... Rest, class... Unpacked>
inline void unpack(void (*)(Next, Rest...), unsigned first, void **args, const Unpacked &...arguments) {
    void (*rest)(Rest...) = nullptr;
    unpack<Kernel>(rest, first, args + 1, arguments..., *static_cast<const Next *>(*args));
}

template <auto Kernel>
__attribute__((flatten)) static void run_threads(const KappaCpuBlock *block, unsigned first) {
    gridDim = {block->grid_dim[0], block->grid_dim[1], block->grid_dim[2]};
    blockDim = {block->block_dim[0], block->block_dim[1], block->block_dim[2]};
    blockIdx = {block->index[0], block->index[1], block->index[2]};
    unpack<Kernel>(Kernel, first, block->args);
}

// What kappa_cpu_launch needs to run a __global__ function.
template <auto Kernel>
constexpr KappaCpuKernel kernel() {
    return {run_threads<Kernel>};
}

struct DynamicShared {
    template <class T>
    operator T *() const {
        return static_cast<T *>(kappa_cpu_dynamic_shared());
    }
};

// Initialises the pointer that replaces an extern __shared__ array. The address is fixed for the OS thread's life.
inline DynamicShared dynamic_shared() {
    return {};
}

} // namespace kappa::cpu
