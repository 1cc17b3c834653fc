// What the generated kernel of a WINDOW function with a team body adds to program.cuh.
#pragma once

#include "kappa/program.cuh"

namespace kappa::detail {

// `result` for text and arrays, whose values are assigned whole. Until then they are empty.
template <class T>
class variable_result {
  public:
    struct place {
        void operator=(const optional<T> &value) const { target.store(row, value); }

        output<T> target;
        int64_t row;
    };

    variable_result(KappaChunk *chunk, int64_t start, int64_t rows) : target(chunk, 0), start(start), rows(rows) {}

    int64_t size() const { return rows; }
    place operator[](subscript i) const { return {target, start + checked(i, rows)}; }
    void set_null(subscript i) const { (*this)[i] = null; }

  private:
    output<T> target;
    int64_t start;
    int64_t rows;
};

// The `result` of the partition whose first row is `start`.
template <class T>
inline auto partition_result(KappaChunk *output, int64_t start, int64_t rows) {
    if constexpr (storage<T>::is_variable)
        return variable_result<T>(output, start, rows);
    else
        return slice<T>(output, 0, start, rows);
}

template <class T>
using window_result = decltype(partition_result<T>(nullptr, 0, 0));

// Calls body(first row, rows) for the block's partition. Without a list of partitions, the input is one.
template <class Body>
inline void for_each_partition(const KappaFrame &frame, Body body) {
    const int64_t *starts = frame.partition_starts;
    current_output = frame.output;
    start_team();
    int64_t partition = frame.first_block + blockIdx.x;
    int64_t start = starts ? starts[partition] : 0;
    body(start, starts ? starts[partition + 1] - start : frame.count);
}

} // namespace kappa::detail
