// Fiber stacks: mapped when first needed, and kept for the OS thread's life.
#pragma once

#include <cstddef>
#include <vector>

namespace kappa::cpu {

class __attribute__((visibility("hidden"))) Stacks {
  public:
    static constexpr size_t usable_bytes = 128 * 1024;

    Stacks() = default;
    Stacks(const Stacks &) = delete;
    Stacks &operator=(const Stacks &) = delete;
    ~Stacks();

    // The top of a stack that is not in use.
    void *take();

    // Makes all stacks free again.
    void release_all();

  private:
    enum class Guard { marker, protection, inspection };

    // One mapping with several stacks, each above a guard page.
    struct Slab {
        char *start;
        Guard guard;
    };

    void add_slab();

    std::vector<Slab> slabs;
    size_t taken = 0;
};

} // namespace kappa::cpu
