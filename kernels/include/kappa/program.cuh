// What the generated kernel of a row or team program is made of: reading chunks, and writing the output and its heap.
// An output that does not fit is only counted. The engine then runs the kernel again with more room.
#pragma once

#include "kappa/codes.cuh"
#include "kappa/device.cuh"
#include "kappa/infinity.cuh"

#ifdef KAPPA_CPU
#define KAPPA_APART __attribute__((noinline))
#else
#define KAPPA_APART __noinline__
#endif

namespace kappa {

namespace detail {

constexpr int row_block_threads = KAPPA_ROW_BLOCK_THREADS;
constexpr int64_t heap_alignment = 16;

// For new_array and new_bytes, which any function may call. Each thread stores the same value before it reads one.
__shared__ KappaChunk *current_output;

template <class T>
inline column<T> slice(const KappaChunk *chunk, int index, int64_t start, int64_t rows) {
    const KappaColumn &layout = KAPPA_COLUMNS(chunk)[index];
    return {{(typename storage<T>::entry *)KAPPA_PLANE(chunk, layout.values) + start,
             layout.nulls ? (uint8_t *)KAPPA_PLANE(chunk, layout.nulls) + start : nullptr,
             KAPPA_PLANE(chunk, layout.heap), rows}};
}

// A whole column, as kappa's own kernels read it. Their rows need no check. A body gets it as a column<T>.
template <class T>
struct input_column : column<T> {
    typename storage<T>::const_reference operator[](int64_t row) const {
        return storage<T>::read(this->values[row], this->heap);
    }

    optional<T> value_or_null(int64_t row) const {
        optional<T> value = (*this)[row];
        value.is_present = !(this->nulls && this->nulls[row]);
        return value;
    }
};

template <class T>
inline input_column<T> input(const KappaChunk *chunk, int index) {
    return {slice<T>(chunk, index, 0, chunk->rows)};
}

// A column of the rows that a map, a join or a reduction runs on. The table cache may give integers, text and numerics
// compressed. Reading can take two steps, of which only the second waits for memory.
template <class T, bool IsInteger = is_one_of<T, int16_t, int32_t, int64_t>>
class source_column : public input_column<T> {
  public:
    using loaded = T;

    source_column(const KappaChunk *chunk, int index) : input_column<T>(input<T>(chunk, index)) {}

    T load(int64_t row) const { return (*this)[row]; }

    optional<T> decode(const T &early, int64_t row) const {
        optional<T> value = early;

        value.is_present = !(this->nulls && this->nulls[row]);
        return value;
    }
};

template <class T>
class source_column<T, true> {
  public:
    using loaded = loaded_code;

    source_column(const KappaChunk *chunk, int index)
        : values(coded_column(chunk, index, sizeof(T)).values), base((T)KAPPA_COLUMNS(chunk)[index].coding.base),
          nulls(input<T>(chunk, index).nulls) {}

    T operator[](int64_t row) const { return (T)(base + values[row]); }
    optional<T> value_or_null(int64_t row) const { return decode(load(row), row); }
    loaded_code load(int64_t row) const { return values.load(row); }

    // A NULL is stored as 0, as in any chunk.
    optional<T> decode(loaded_code early, int64_t row) const {
        const bool is_null = nulls && nulls[row];
        optional<T> value = is_null ? (T)0 : (T)(base + values.extract(early, row));

        value.is_present = !is_null;
        return value;
    }

  private:
    codes values;
    T base;
    const uint8_t *nulls;
};

template <>
class source_column<bytes> {
  public:
    using loaded = loaded_code;

    source_column(const KappaChunk *chunk, int index) : coded(chunk, index, sizeof(KappaSpan)) {}

    bytes operator[](int64_t row) const { return value_or_null(row).stored; }
    optional<bytes> value_or_null(int64_t row) const { return decode(load(row), row); }
    loaded_code load(int64_t row) const { return coded.values.load(row); }

    optional<bytes> decode(loaded_code early, int64_t row) const {
        const word_pair span = coded.span_words(early, row);
        optional<bytes> value = bytes{(uint8_t *)coded.heap() + span.first, span.second};

        value.is_present = !coded.is_null(row);
        return value;
    }

  private:
    coded_column coded;
};

inline const char *entry_at(const KappaChunk *chunk, int index, int64_t row) {
    const KappaColumn &layout = KAPPA_COLUMNS(chunk)[index];
    return KAPPA_PLANE(chunk, layout.values + row * layout.width);
}

// A value that is only copied.
template <int Width, int Alignment>
struct alignas(Alignment) opaque {
    char data[Width];
};

// Adds to a counter that all threads of the launch share, and returns what it was. Atomics on one word run one at a
// time, so the threads of a warp that are here together make one.
inline int64_t take_from(int64_t *counter, int64_t amount) {
#ifdef KAPPA_CPU
    return atomicAdd(counter, amount);
#else
    const unsigned lanes = __activemask();
    const int leader = __ffs(lanes) - 1;
    unsigned earlier;
    int64_t before = 0, total = 0, start = 0;

    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(earlier));
#pragma unroll 1
    for (int bit = 0; __any_sync(lanes, amount >> bit != 0); bit++) {
        // Lanes that came here apart from these may be voting at the same time.
        const unsigned set = __ballot_sync(lanes, amount >> bit & 1) & lanes;

        before += (int64_t)__popc(set & earlier) << bit;
        total += (int64_t)__popc(set) << bit;
    }
    if ((lanes & earlier) == 0)
        start = atomicAdd(counter, total);
    return __shfl_sync(lanes, (long long)start, leader) + before;
#endif
}

// Zeroed memory in the output's heap, or nullptr if there is no room.
inline char *reserve(KappaChunk *chunk, int64_t size) {
    const KappaColumn &layout = KAPPA_COLUMNS(chunk)[0];
    int64_t padded = (size + heap_alignment - 1) / heap_alignment * heap_alignment;
    int64_t start = take_from(&chunk->heap_used, padded);
    return start + padded <= layout.heap_bytes ? KAPPA_PLANE(chunk, layout.heap + start) : nullptr;
}

#ifdef KAPPA_THREAD_SCRATCH
// An aggregate's functions run for every row, so what they allocate is on their thread's stack, for one call.
struct scratch_space {
    char *next;
    char *end;
};
__shared__ scratch_space *thread_scratch[1024];

inline char *reserve_value(int64_t size, const char *function, int line) {
    scratch_space *scratch = thread_scratch[threadIdx.x];
    char *memory = scratch->next;

    if (size > scratch->end - memory)
        fail("54000", "an aggregate's function can allocate only twice its state and 1 kB", function, line);
    scratch->next += (size + 7) / 8 * 8;
    for (int64_t i = 0; i < (size + 7) / 8; i++)
        memset(memory + 8 * i, 0, 8);
    return memory;
}
#else
inline char *reserve_value(int64_t size, const char *, int) {
    return reserve(current_output, size);
}
#endif

template <class T>
inline T *allocate(int64_t rows, int64_t columns, const char *function, int line) {
    if (rows < 0 || columns < 0)
        fail("22023", "the size of a new array or bytes value is negative", function, line);
    if (rows > INT32_MAX || columns > INT32_MAX || rows * columns > INT32_MAX)
        fail("54000", "a new array or bytes value cannot have more than 2147483647 elements", function, line);
    char *memory = reserve_value(rows * columns * (int64_t)sizeof(T), function, line);
    if (!memory)
        end_thread();
    return (T *)memory;
}

// An INOUT argument is writable, but its input must stay as it is for a rerun.
template <class T>
inline T writable_copy(T value) {
    if constexpr (storage<T>::is_variable) {
        auto *items = allocate<typename T::element>(value.count, 1, "", 0);
        for (int64_t i = 0; i < value.count; i++)
            items[i] = value.items[i];
        value.items = items;
    }
    return value;
}

template <class T>
inline optional<T> writable_copy(optional<T> value) {
    if (value.is_present)
        value.stored = writable_copy(value.stored);
    return value;
}

// The same, with one copy for the whole team.
template <class T>
inline T team_copy(T value) {
    if constexpr (storage<T>::is_variable)
        return team_reduce(threadIdx.x == 0 ? writable_copy(value) : value, [](T first, T) { return first; });
    else
        return value;
}

template <class T>
inline optional<T> team_copy(optional<T> value) {
    if (value.is_present)
        value.stored = team_copy(value.stored);
    return value;
}

inline KappaSpan entry_for(const bytes &value, int64_t start) {
    return {start, value.count};
}

template <class T>
inline KappaArraySpan entry_for(const array<T> &value, int64_t start) {
    KappaArraySpan entry = {{start, value.count}, {}};
    for (int k = 0; k < KAPPA_MAX_DIMS; k++)
        entry.dims[k] = value.dims[k];
    return entry;
}

// Each thread's store is a transaction of its own, so this makes few. The heap's padding stays zero.
KAPPA_APART inline void copy_to_heap(char *to, const uint8_t *from, int64_t size) {
#ifdef KAPPA_CPU
    memcpy(to, from, size);
#else
#pragma unroll 1
    for (int64_t done = 0; done < size; done += 8) {
        uint64_t word = 0;

        for (int i = 0; i < 8; i++)
            word |= done + i < size ? (uint64_t)from[done + i] << 8 * i : 0;
        *(uint64_t *)(to + done) = word;
    }
#endif
}

template <class T>
class output {
  public:
    output(KappaChunk *chunk, int index) : chunk(chunk), planes(slice<T>(chunk, index, 0, chunk->capacity)) {}

    // A value that is final cannot change any more, so it may stay where it is in the heap.
    void store(int64_t row, const optional<T> &value, bool is_final = true) const {
        if (!value.is_present)
            planes.nulls[row] = 1;
        else if constexpr (storage<T>::is_variable)
            planes.values[row] = entry_for(value.stored, place(value.stored, is_final));
        else
            planes.values[row] = value.stored;
    }

    // The value stays where it is, outside this chunk.
    void lend(int64_t row, const optional<T> &value) const {
        if (value.is_present)
            planes.values[row] = entry_for(value.stored, (int64_t)value.stored.items - (int64_t)planes.heap);
        else
            planes.nulls[row] = 1;
    }

    void append(int64_t row, const optional<T> &value) const {
        if (row < planes.count)
            store(row, value, false);
        else if constexpr (storage<T>::is_variable)
            reserve(chunk, value.is_present ? size_of(value.stored) : 0);
    }

  private:
    static int64_t size_of(const T &value) { return value.count * (int64_t)sizeof(*value.items); }

    int64_t place(const T &value, bool is_final) const {
        uint64_t offset = (uint64_t)value.items - (uint64_t)planes.heap;
        if (is_final && offset < (uint64_t)KAPPA_COLUMNS(chunk)[0].heap_bytes)
            return (int64_t)offset;
        char *items = reserve(chunk, size_of(value));
        if (!items)
            return 0;
        copy_to_heap(items, (const uint8_t *)value.items, size_of(value));
        return items - planes.heap;
    }

    KappaChunk *chunk;
    column<T> planes;
};

// `emit`: adds a row to a sparse output, whose last column says which row or partition it came from.
template <class... T>
struct emitter {
    void operator()(const optional<T> &...values) const {
        // A thread that is far past the room counts in strides, so one that never stops soon reaches the limit.
        int64_t stride = misses < 4096 ? 1 : 256;
        if (stride > 1 && ++misses % stride != 0)
            return;
        int64_t row = atomicAdd(&chunk->rows, stride);
        int index = 0;
        misses += stride == 1 && row >= chunk->capacity;
        if (chunk->row_limit > 0 && row >= chunk->row_limit)
            fail("54000", KAPPA_EMIT_LIMIT_MESSAGE, "", 0);
        (output<T>(chunk, index++).append(row, values), ...);
        output<int64_t>(chunk, index).append(row, origin);
    }

    KappaChunk *chunk;
    int64_t origin;
    mutable int64_t misses;
};

// Only a call knows which columns partition_by fills, so CREATE FUNCTION checks a body with this `emit`.
struct unchecked_emitter : emitter<> {
    template <class... T>
    void operator()(const T &...) const {
        emitter<>::operator()();
    }
};

inline void enter_layer(KappaFrame &frame) {
    if (frame.layers) {
        const KappaLayer layer = frame.layers[blockIdx.y];
        const int64_t left = layer.rows > frame.first ? layer.rows - frame.first : 0;

        frame.inputs[0] = layer.chunk;
        frame.count = left < frame.count ? left : frame.count;
        frame.first_place = layer.first_place;
    }
    frame.inputs[0] = in_global_memory(frame.inputs[0]);
}

template <class Part>
KAPPA_APART void run_apart(Part part) {
    part();
}

// Calls body(row in the input, row in the launch).
template <class Body>
inline void for_each_row(const KappaFrame &frame, Body body) {
    int64_t first = frame.first;
    int64_t start = (frame.first_block + blockIdx.x) * row_block_threads;
#ifdef KAPPA_CPU
    // One plain loop is what the compiler can vectorise.
    if (threadIdx.x != 0)
        return;
    int64_t end = start + row_block_threads < frame.count ? start + row_block_threads : frame.count;
    current_output = frame.output;
    for (int64_t place = start; place < end; place++)
        body(first + place, frame.first_place + place);
#else
    int64_t place = start + threadIdx.x;
    current_output = frame.output;
    if (place < frame.count)
        body(first + place, frame.first_place + place);
#endif
}

// The same for the block's one row or partition.
template <class Body>
inline void for_each_team(const KappaFrame &frame, Body body) {
    current_output = frame.output;
    start_team();
    body(frame.first + frame.first_block + blockIdx.x, frame.first_block + blockIdx.x);
}

} // namespace detail

// These three give zeroed memory that lasts to the end of the launch.
template <class T>
inline array<T> new_array(int64_t size, const char *function = __builtin_FILE(), int line = __builtin_LINE()) {
    return {detail::allocate<T>(size, 1, function, line), size, {(int32_t)size}};
}

// A template, or a literal 0 for `columns` could also be the null pointer of the overload above.
template <class T, class Integer>
inline array<T> new_array(int64_t rows, Integer columns, const char *function = __builtin_FILE(),
                          int line = __builtin_LINE()) {
    T *items = detail::allocate<T>(rows, (int64_t)columns, function, line);
    return {items, rows * (int64_t)columns, {(int32_t)rows, (int32_t)columns}};
}

inline bytes new_bytes(int64_t size, const char *function = __builtin_FILE(), int line = __builtin_LINE()) {
    return {detail::allocate<uint8_t>(size, 1, function, line), size};
}

} // namespace kappa
