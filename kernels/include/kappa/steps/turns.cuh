// How the threads of a reduction share its rows, and read them.
#pragma once

#include "kappa/program.cuh"

namespace kappa::detail {

template <bool IsFirst, class First, class Second>
struct either {
    using type = First;
};

template <class First, class Second>
struct either<false, First, Second> {
    using type = Second;
};

// A block of the CPU device is one thread. Reading threadIdx there can take a call of the C library.
inline uint32_t thread_in_block() {
#ifdef KAPPA_CPU
    return 0;
#else
    return threadIdx.x;
#endif
}

inline uint32_t thread_count() {
    return gridDim.x * blockDim.x;
}

// A thread's rows of one column. With `IsAhead` the thread must load them one after the other, and each number is
// fetched a turn early, as the thread would otherwise wait for memory at every row.
template <class T, bool IsAhead>
class column_in_turn {
#ifdef KAPPA_CPU
    static constexpr bool is_ahead = false;
#else
    static constexpr bool is_ahead = IsAhead && !storage<T>::is_variable && sizeof(T) <= sizeof(uint64_t);
#endif
    using loaded = typename source_column<T>::loaded;

  public:
    column_in_turn(const KappaChunk *chunk, int index, int64_t first) : rows(chunk, index), count(chunk->rows) {
        if (count > 0)
            fetch(first + blockIdx.x * blockDim.x + threadIdx.x);
    }

    loaded load(uint32_t row) {
        if constexpr (is_ahead) {
            const loaded early = next;

            fetch(row + thread_count());
            return early;
        } else {
            return rows.load(row);
        }
    }

    optional<T> decode(const loaded &early, uint32_t row) const {
        return rows.decode(early, row);
    }
    optional<T> read(uint32_t row) {
        return decode(load(row), row);
    }

  private:
    void fetch(uint32_t row) {
        if constexpr (is_ahead)
            next = rows.load(min(row, count - 1));
    }

    const source_column<T> rows;
    const uint32_t count;
    typename either<is_ahead, loaded, char>::type next = {};
};

// Rows are counted in 32 bits, which saves registers. Calls body(row, is_there) for this thread's share of [first,
// first + count). The threads of a block take the same number of turns.
template <class Body>
inline void for_my_turns(int64_t first, int64_t count, Body body) {
#ifdef KAPPA_CPU
    const uint32_t start = first + count * blockIdx.x / gridDim.x, step = 1;
    const uint32_t end = first + count * (blockIdx.x + 1) / gridDim.x;
#else
    const uint32_t start = first + blockIdx.x * blockDim.x, step = thread_count();
    const uint32_t end = first + count;
#endif

    for (uint32_t row = start; row < end; row += step)
        body(row + thread_in_block(), row + thread_in_block() < end);
}

template <class Body>
inline void for_my_rows(int64_t first, int64_t count, Body body) {
    for_my_turns(first, count, [&](int64_t row, bool is_there) {
        if (is_there)
            body(row);
    });
}

} // namespace kappa::detail
