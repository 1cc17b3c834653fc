// Launches, block barriers, shared memory, atomics and abandoned blocks.
#include "check.h"

#include <pthread.h>

template <class T>
__global__ void __launch_bounds__(256) saxpy(T a, const T *__restrict__ x, T *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i];
}

extern "C" const KappaCpuKernel kappa_kernel_0 =
    kappa::cpu::kernel<(void (*)(float, const float *, float *, int))saxpy>();

CASE(generated_entry) {
    float a = 2, x[1000], y[1001] = {}, *xs = x, *ys = y;
    int n = 1000;
    for (int i = 0; i < n; i++)
        x[i] = y[i] = i;
    const unsigned grid[] = {4, 1, 1}, block[] = {256, 1, 1};
    void *args[] = {&a, &xs, &ys, &n};
    kappa_cpu_launch(&kappa_kernel_0, grid, block, args, 0);
    for (int i = 0; i <= n; i++)
        CHECK(y[i] == (i < n ? 3 * i : 0));
}

struct __align__(16) Visits {
    int *counts;
    int step;
};

// Each thread has its own copy of the parameters.
static __global__ void visit(Visits visits, unsigned waiting_stride) {
    visits.step++;
    if (waiting_stride != 0 && (threadIdx.x + threadIdx.y + threadIdx.z) % waiting_stride == waiting_stride - 1)
        __syncthreads();
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    visits.counts[block * 105 + (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x] += visits.step;
}

CASE(each_thread_runs_once) {
    for (unsigned stride = 0; stride < 15; stride++) {
        int counts[24 * 105] = {};
        launch<visit>({2, 3, 4}, {7, 5, 3}, Visits{counts, 0}, stride);
        for (int count : counts)
            CHECK(count == 1);
    }
}

__shared__ int(*const file_scope_shared) = kappa::cpu::dynamic_shared();

__global__ void tree_sum(int64_t *total) {
    __shared__ int(*const partial) = kappa::cpu::dynamic_shared();
    CHECK(partial == file_scope_shared && uintptr_t(partial) % 256 == 0);
    partial[threadIdx.x] = blockIdx.x * blockDim.x + threadIdx.x;
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x >= half)
            return;
        partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    atomicAdd(total, partial[0]);
}

static void *check_tree_sums(void * = nullptr) {
    for (unsigned threads = 1; threads <= 1024; threads *= 2) {
        int64_t total = 0, n = 37 * threads;
        launch<tree_sum>(37, threads, &total);
        CHECK(total == n * (n - 1) / 2);
    }
    return nullptr;
}

CASE(concurrent_launches) {
    pthread_t streams[3];
    for (pthread_t &stream : streams)
        CHECK(pthread_create(&stream, nullptr, check_tree_sums, nullptr) == 0);
    for (pthread_t stream : streams)
        pthread_join(stream, nullptr);
}

__global__ void transpose(const int *in, int *out) {
    __shared__ int tile[8][8];
    tile[threadIdx.y][threadIdx.x] = in[(blockIdx.y * 8 + threadIdx.y) * 32 + blockIdx.x * 8 + threadIdx.x];
    __syncthreads();
    out[(blockIdx.x * 8 + threadIdx.y) * 32 + blockIdx.y * 8 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

CASE(static_shared_memory) {
    int in[1024], out[1024];
    for (int i = 0; i < 1024; i++)
        in[i] = i;
    launch<transpose>({4, 4}, {8, 8}, +in, +out);
    for (int i = 0; i < 1024; i++)
        CHECK(out[i] == i % 32 * 32 + i / 32);
}

__global__ void vote() {
    if (threadIdx.x < 10)
        return;
    CHECK(__syncthreads_count(threadIdx.x % 2) == 45);
    CHECK(__syncthreads_and(threadIdx.x >= 10) && !__syncthreads_and(threadIdx.x != 50));
    CHECK(__syncthreads_or(threadIdx.x == 99) && !__syncthreads_or(threadIdx.x < 10));
}

CASE(barrier_votes) {
    launch<vote>(3, 100);
}

struct Totals {
    float single;
    double twice;
    float2 pair;
    int down, least, swapped, exchanged, exchanged_sum;
    unsigned up_to_9, down_from_9, set, cleared = ~0u, toggled;
    uint64_t most;
};

__global__ void contend(Totals *totals) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    atomicAdd(&totals->single, 1);
    atomicAdd_system(&totals->twice, 0.5);
    atomicAdd(&totals->pair, make_float2(1, 2));
    atomicSub(&totals->down, 2);
    atomicMin(&totals->least, -i);
    atomicMax(&totals->most, uint64_t(i) << 32);
    atomicInc(&totals->up_to_9, 9);
    atomicDec(&totals->down_from_9, 9);
    atomicOr(&totals->set, 1u << i % 8);
    atomicAnd(&totals->cleared, ~(1u << i % 8));
    atomicXor(&totals->toggled, i + 1);
    atomicAdd(&totals->exchanged_sum, atomicExch(&totals->exchanged, 1));
    for (int seen = 0, old; (old = atomicCAS(&totals->swapped, seen, seen + 1)) != seen;)
        seen = old;
}

CASE(atomics) {
    Totals t{};
    const int n = 512 * 128;
    launch<contend>(512, 128, &t);
    CHECK(t.single == n && 2 * t.twice == n && t.pair.x == n && t.pair.y == 2 * n);
    CHECK(t.down == -2 * n && t.least == 1 - n && t.most == uint64_t(n - 1) << 32);
    CHECK(t.up_to_9 == n % 10 && t.down_from_9 == 10 - n % 10);
    CHECK(t.set == 0xff && t.cleared == ~0xffu && t.toggled == n);
    CHECK(t.exchanged_sum == n - 1 && t.swapped == n);
}

__global__ void give_up(unsigned quitter, int quitting_round, int *finished) {
    for (int round = 0; round < 3; round++) {
        if (blockIdx.x % 2 == 1 && threadIdx.x == quitter && round == quitting_round)
            kappa_cpu_abandon();
        if (threadIdx.x < quitter && quitter == 63)
            return; // so that the quitter outlives the first thread to wait
        __syncwarp();
        __syncthreads();
    }
    finished[blockIdx.x]++;
}

CASE(abandon) {
    const unsigned quitters[] = {0, 40, 63};
    for (unsigned quitter : quitters)
        for (int round = 0; round < 3; round++) {
            int finished[200] = {};
            launch<give_up>(200, 64, quitter, round, +finished);
            for (int block = 0; block < 200; block++)
                CHECK(finished[block] == (block % 2 == 1 ? 0 : quitter == 63 ? 1 : 64));
        }
    check_tree_sums();
}

__global__ void give_up_last() {
    __syncthreads();
    if (threadIdx.x == 0)
        return;
    __syncthreads();
    kappa_cpu_abandon();
}

CASE(abandon_after_first_thread_ended) {
    launch<give_up_last>(5, 64);
    check_tree_sums();
}

// Holds every block until all have their stacks, so that each has an OS thread of its own.
__global__ void crowd(unsigned *arrived) {
    __syncthreads();
    if (threadIdx.x == 0) {
        atomicAdd(arrived, 1);
        while (atomicAdd(arrived, 0) < gridDim.x)
            __nanosleep(1000);
    }
}

extern "C" void crowd_of_64_blocks() {
    unsigned arrived = 0;
    launch<crowd>(64, 1024, &arrived);
}
