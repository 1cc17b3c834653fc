// Cooperative groups on the CPU device: the block, tiles of up to a warp, and the grid.
#pragma once

#ifdef KAPPA_HOST

// The host compiler only has to parse the signatures of device functions.
namespace cooperative_groups {
class thread_group {};
class thread_block : public thread_group {};
class grid_group : public thread_group {};
class coalesced_group : public thread_group {};
class cluster_group : public thread_group {};
template <unsigned MaxThreads = 1024>
struct block_tile_memory {};
template <unsigned Size, class Parent = void>
class thread_block_tile : public thread_group {};
} // namespace cooperative_groups

#else

#include "kappa_cpu/barriers.h"
#include "kappa_cpu/warp.h"

namespace cooperative_groups {

// Any group, when its kind is known only at run time.
class thread_group {
  public:
    enum class Kind { tile, block, grid };

    thread_group(Kind kind, unsigned long long size, unsigned long long rank) : kind_(kind), size_(size), rank_(rank) {}

    unsigned long long size() const { return size_; }
    unsigned long long num_threads() const { return size_; }
    unsigned long long thread_rank() const { return rank_; }

    void sync() const {
        if (kind_ == Kind::tile)
            __syncwarp(lanes());
        else if (kind_ == Kind::block)
            __syncthreads();
        else
            kappa::cpu::sync_grid();
    }

    // For a tile: its lanes in the warp. Not part of CUDA's interface.
    unsigned lanes() const { return ((1ull << size_) - 1) << first_lane(); }

  protected:
    unsigned first_lane() const { return kappa::cpu::lane() - rank_; }

  private:
    Kind kind_;
    unsigned long long size_, rank_;
};

class thread_block : public thread_group {
  public:
    thread_block() : thread_group(Kind::block, size(), thread_rank()) {}

    static void sync() { __syncthreads(); }
    static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
    static unsigned num_threads() { return size(); }
    static unsigned thread_rank() { return kappa::cpu::thread_rank(); }
    static dim3 group_index() { return blockIdx; }
    static dim3 thread_index() { return threadIdx; }
    static dim3 group_dim() { return blockDim; }
    static dim3 dim_threads() { return blockDim; }
};

class grid_group : public thread_group {
  public:
    grid_group()
        : thread_group(Kind::grid, num_blocks() * thread_block::size(),
                       block_rank() * thread_block::size() + thread_block::thread_rank()) {}

    static bool is_valid() { return kappa_cpu_is_cooperative(); }
    static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
    static unsigned long long block_rank() {
        return (1ull * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    }
    static dim3 block_index() { return blockIdx; }
    static dim3 group_dim() { return gridDim; }
    static dim3 dim_blocks() { return gridDim; }
};

template <unsigned Size, class Parent = void>
class thread_block_tile;

template <unsigned Size>
class thread_block_tile<Size, void> : public thread_group {
    static_assert(Size >= 1 && Size <= 32 && (Size & (Size - 1)) == 0,
                  "a tile has 1, 2, 4, 8, 16 or 32 threads, and a larger one needs a GPU");

  public:
    explicit thread_block_tile(const thread_group &parent)
        : thread_group(Kind::tile, Size, thread_rank()), meta_rank_(parent.thread_rank() / Size),
          meta_size_((parent.size() + Size - 1) / Size) {}

    static constexpr unsigned size() { return Size; }
    static constexpr unsigned num_threads() { return Size; }
    static unsigned thread_rank() { return kappa::cpu::thread_rank() % Size; }
    unsigned meta_group_rank() const { return meta_rank_; }
    unsigned meta_group_size() const { return meta_size_; }

    template <class T>
    T shfl(T value, int source) const {
        return __shfl_sync(lanes(), value, source, Size);
    }
    template <class T>
    T shfl_up(T value, unsigned delta) const {
        return __shfl_up_sync(lanes(), value, delta, Size);
    }
    template <class T>
    T shfl_down(T value, unsigned delta) const {
        return __shfl_down_sync(lanes(), value, delta, Size);
    }
    template <class T>
    T shfl_xor(T value, unsigned mask) const {
        return __shfl_xor_sync(lanes(), value, mask, Size);
    }

    int any(int predicate) const { return __any_sync(lanes(), predicate); }
    int all(int predicate) const { return __all_sync(lanes(), predicate); }
    unsigned ballot(int predicate) const { return __ballot_sync(lanes(), predicate) >> first_lane(); }
    template <class T>
    unsigned match_any(T value) const {
        return __match_any_sync(lanes(), value) >> first_lane();
    }
    template <class T>
    unsigned match_all(T value, int &all_equal) const {
        return __match_all_sync(lanes(), value, &all_equal) >> first_lane();
    }

  private:
    unsigned meta_rank_, meta_size_;
};

template <unsigned Size, class Parent>
class thread_block_tile : public thread_block_tile<Size, void> {
  public:
    using thread_block_tile<Size, void>::thread_block_tile;
};

inline thread_block this_thread_block() {
    return {};
}
// Only tiles of more than a warp use this memory.
template <unsigned MaxThreads = 1024>
struct block_tile_memory {};
template <unsigned MaxThreads>
inline thread_block this_thread_block(block_tile_memory<MaxThreads> &) {
    return {};
}
inline grid_group this_grid() {
    return {};
}
inline thread_block_tile<1> this_thread() {
    return thread_block_tile<1>(this_thread_block());
}

template <unsigned Size, class Parent>
inline thread_block_tile<Size, Parent> tiled_partition(const Parent &parent) {
    return thread_block_tile<Size, Parent>(parent);
}

inline thread_group tiled_partition(const thread_group &parent, unsigned size) {
    if (size < 1 || size > 32 || (size & (size - 1)) != 0)
        kappa_cpu_fault("a tile has 1, 2, 4, 8, 16 or 32 threads, not %u", size);
    const unsigned rank = kappa::cpu::thread_rank() % size;
    const unsigned long long left = parent.size() - (parent.thread_rank() - rank); // the last tile may be short
    return {thread_group::Kind::tile, left < size ? left : size, rank};
}

// These are declared so that a template which names them compiles, as long as nothing instantiates it.
class coalesced_group : public thread_block_tile<32> {};
class cluster_group : public grid_group {
  public:
    template <class T>
    T *map_shared_rank(T *address, int rank) const;
};
[[gnu::error("a coalesced group needs a GPU")]] coalesced_group coalesced_threads();
[[gnu::error("labeled_partition needs a GPU")]] coalesced_group labeled_partition(const thread_group &, int label);
[[gnu::error("binary_partition needs a GPU")]] coalesced_group binary_partition(const thread_group &, bool side);
[[gnu::error("a cluster needs a GPU")]] cluster_group this_cluster();

template <class Group>
inline void sync(const Group &group) {
    group.sync();
}

} // namespace cooperative_groups

#endif
