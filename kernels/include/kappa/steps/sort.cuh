// A whole program: the launches of a stable radix sort. A block is one warp, so no launch needs a barrier.
// On the CPU, where warp operations are costly, a block is one thread.
#pragma once

#include "kappa/errors.cuh"
#include "protocol/radix.h"

namespace kappa::detail {

#ifdef KAPPA_CPU
constexpr int lanes = 1;
inline void sync_lanes() {}
inline unsigned lanes_where(bool condition) {
    return condition;
}
inline unsigned lanes_with_same(unsigned) {
    return 1;
}
inline uint64_t of_lane(uint64_t value, int) {
    return value;
}
#else
constexpr int lanes = 32;
inline void sync_lanes() {
    __syncwarp();
}
inline unsigned lanes_where(bool condition) {
    return __ballot_sync(~0u, condition);
}
inline unsigned lanes_with_same(unsigned value) {
    return __match_any_sync(~0u, value);
}
inline uint64_t of_lane(uint64_t value, int lane) {
    return __shfl_sync(~0u, (unsigned long long)value, lane);
}
#endif

constexpr uint64_t sign_bit = (uint64_t)1 << 63;
constexpr int64_t long_value_bytes = 64;

inline int this_lane() {
    return lanes == 1 ? 0 : (int)threadIdx.x;
}

inline uint64_t sum_through_this_lane(uint64_t value) {
    for (int distance = 1; distance < lanes; distance *= 2) {
        uint64_t earlier = of_lane(value, (this_lane() - distance) & (lanes - 1));
        value += this_lane() >= distance ? earlier : 0;
    }
    return value;
}

inline uint64_t sum_of_lanes(uint64_t value) {
    return of_lane(sum_through_this_lane(value), lanes - 1);
}

// Calls body(item, whether it exists) for the block's span, in order, with all lanes in step.
template <class Body>
inline void for_each_in_step(const KappaSortLaunch &launch, Body body) {
    int64_t start = blockIdx.x * launch.span;
    int64_t end = start + launch.span < launch.count ? start + launch.span : launch.count;
    for (int64_t first = start; first < end; first += lanes)
        body(first + this_lane(), first + this_lane() < end);
}

template <class Body>
inline void for_each_item(const KappaSortLaunch &launch, Body body) {
    for_each_in_step(launch, [&](int64_t i, bool exists) {
        if (exists)
            body(i);
    });
}

inline int64_t row_at(const KappaSortLaunch &launch, int64_t i) {
    return launch.order ? launch.order[i] : i;
}

inline bool is_null(const KappaPlanes &from, int64_t row) {
    return from.nulls && from.nulls[row];
}

inline const KappaSpan &span_of(const KappaPlanes &from, int64_t row) {
    return *(const KappaSpan *)(from.values + row * from.width);
}

// An entry's bits, at the top of a word.
inline uint64_t top_bits(const char *entry, int width) {
    return width == 8   ? *(const uint64_t *)entry
           : width == 4 ? (uint64_t) * (const uint32_t *)entry << 32
           : width == 2 ? (uint64_t) * (const uint16_t *)entry << 48
                        : (uint64_t) * (const uint8_t *)entry << 56;
}

// Negative numbers are subtracted, not inverted: -0 then equals 0, and low bits that are zero stay so.
inline uint64_t float_word(uint64_t bits, int width) {
    uint64_t infinity = width == 8 ? 0x7FF0000000000000 : 0x7F80000000000000;
    uint64_t magnitude = bits & ~sign_bit;
    if (magnitude > infinity)
        return sign_bit + infinity + ((uint64_t)1 << 51);
    return bits & sign_bit ? sign_bit - magnitude : sign_bit + magnitude;
}

// An unsigned word that has the value's order.
inline uint64_t word_of(const KappaPlanes &from, int64_t row) {
    const char *entry = from.values + row * from.width;
    uint64_t word = 0;
    if (from.form == KAPPA_KEY_UUID) {
        for (int i = 0; i < 8; i++)
            word = word << 8 | (uint8_t)entry[i];
    } else {
        word = top_bits(entry, from.width);
        if (from.form == KAPPA_KEY_FLOAT)
            word = float_word(word, from.width);
        else if (from.form == KAPPA_KEY_SIGNED)
            word ^= sign_bit;
    }
    return from.is_inverted ? ~word : word;
}

inline bool same_bytes(const KappaPlanes &from, int64_t row, int64_t other) {
    KappaSpan left = span_of(from, row), right = span_of(from, other);
    bool is_same = left.size == right.size;
    for (int64_t i = 0; is_same && i < left.size; i++)
        is_same = from.heap[left.start + i] == from.heap[right.start + i];
    return is_same;
}

// FNV-1a, with a last round that carries every byte to the top.
inline uint32_t hash_of(const KappaPlanes &from, int64_t row) {
    KappaSpan span = span_of(from, row);
    uint64_t hash = 0xCBF29CE484222325;
    for (int64_t i = 0; i < span.size; i++)
        hash = (hash ^ (uint8_t)from.heap[span.start + i]) * 0x100000001B3;
    return (uint32_t)((hash ^ hash >> 32) * 0x9E3779B97F4A7C15 >> 32);
}

// A value's number is its slot in a table of two slots a row. A slot holds one of the value's rows, plus one.
inline void number_bytes(const KappaSortLaunch &launch) {
    uint32_t *slots = (uint32_t *)launch.words;
    uint64_t slot_count = 2 * (uint64_t)launch.count;
    for_each_item(launch, [&](int64_t row) {
        uint64_t slot = hash_of(launch.from, row) * slot_count >> 32;
        for (;; slot = slot + 1 < slot_count ? slot + 1 : 0) {
            uint32_t owner = *(volatile uint32_t *)&slots[slot];
            if (owner == 0)
                owner = atomicCAS(&slots[slot], 0u, (uint32_t)row + 1);
            if (owner == 0 || same_bytes(launch.from, row, owner - 1))
                break;
        }
        ((uint32_t *)launch.to)[row] = (uint32_t)slot;
    });
}

inline void widen(KappaWordBounds &bounds, const KappaWordBounds &other) {
    bounds = {bounds.inverted_minimum > other.inverted_minimum ? bounds.inverted_minimum : other.inverted_minimum,
              bounds.maximum > other.maximum ? bounds.maximum : other.maximum, bounds.ones | other.ones,
              bounds.zeros | other.zeros};
}

inline void measure(const KappaSortLaunch &launch) {
    KappaWordBounds bounds = {}, *total = (KappaWordBounds *)launch.to;
    for_each_item(launch, [&](int64_t row) {
        uint64_t word = word_of(launch.from, row);
        if (!is_null(launch.from, row))
            widen(bounds, {~word, word, word, ~word});
    });
    for (int distance = 1; distance < lanes; distance *= 2) {
        int other = this_lane() ^ distance;
        widen(bounds, {of_lane(bounds.inverted_minimum, other), of_lane(bounds.maximum, other),
                       of_lane(bounds.ones, other), of_lane(bounds.zeros, other)});
    }
    if (this_lane() == 0) {
        atomicMax(&total->inverted_minimum, bounds.inverted_minimum);
        atomicMax(&total->maximum, bounds.maximum);
        atomicOr(&total->ones, bounds.ones);
        atomicOr(&total->zeros, bounds.zeros);
    }
}

// The part at shift 0 comes first, and starts the word.
inline void pack(const KappaSortLaunch &launch) {
    for_each_item(launch, [&](int64_t i) {
        int64_t row = row_at(launch, i);
        uint64_t bits =
            is_null(launch.from, row) ? 0 : (word_of(launch.from, row) - launch.base) >> launch.constant_bits;
        launch.words[i] = launch.shift == 0 ? bits : launch.words[i] | bits << launch.shift;
    });
}

// Gives each word the next place for its digit. From zero that counts the digits, and from their scan it sorts.
template <bool Moves>
inline void place_by_digit(const KappaSortLaunch &launch) {
    __shared__ uint32_t next[KAPPA_DIGITS + 1];
    for (int digit = this_lane(); digit < KAPPA_DIGITS; digit += lanes)
        next[digit] = Moves ? (uint32_t)launch.sums[digit * gridDim.x + blockIdx.x] : 0;
    sync_lanes();
    for_each_in_step(launch, [&](int64_t i, bool exists) {
        uint64_t word = exists ? launch.words[i] : 0;
        uint32_t row = Moves && exists ? (uint32_t)row_at(launch, i) : 0;
        unsigned digit = exists ? (unsigned)(word >> launch.shift) % KAPPA_DIGITS : KAPPA_DIGITS;
        unsigned peers = lanes_with_same(digit);
        uint32_t place = next[digit] + __popc(peers & ((1u << this_lane()) - 1));
        sync_lanes();
        if (peers >> this_lane() == 1)
            next[digit] = place + 1;
        sync_lanes();
        if (Moves && exists) {
            ((uint64_t *)launch.to)[place] = word;
            launch.next_order[place] = row;
        }
    });
    for (int digit = this_lane(); !Moves && digit < KAPPA_DIGITS; digit += lanes)
        launch.sums[digit * gridDim.x + blockIdx.x] = next[digit];
}

inline void sum_spans(const KappaSortLaunch &launch) {
    uint64_t sum = 0;
    for_each_item(launch, [&](int64_t i) { sum += launch.words[i]; });
    sum = sum_of_lanes(sum);
    if (this_lane() == 0)
        launch.sums[blockIdx.x] = sum;
}

inline void scan_spans(const KappaSortLaunch &launch) {
    uint64_t before = 0;
    for (unsigned block = this_lane(); block < blockIdx.x; block += lanes)
        before += launch.sums[block];
    before = sum_of_lanes(before);
    for_each_in_step(launch, [&](int64_t i, bool exists) {
        uint64_t word = exists ? launch.words[i] : 0;
        uint64_t through = before + sum_through_this_lane(word);
        if (exists)
            launch.words[i] = through - word;
        before = of_lane(through, lanes - 1);
    });
}

template <class Word>
inline bool take_as(const KappaSortLaunch &launch) {
    int words = launch.from.width / (int)sizeof(Word);
    if (launch.from.width % sizeof(Word) != 0)
        return false;
    for_each_item(launch, [&](int64_t i) {
        const Word *entry = (const Word *)launch.from.values + row_at(launch, i) * words;
        for (int k = 0; k < words; k++)
            ((Word *)launch.to)[i * words + k] = entry[k];
    });
    return true;
}

// In a heap that is in the order of its rows, a value ends where the next one starts.
inline int64_t heap_bytes_of(const KappaPlanes &from, int64_t row) {
    if (from.is_loose)
        return span_of(from, row).size;
    return (row + 1 < from.rows ? span_of(from, row + 1).start : from.heap_bytes) - span_of(from, row).start;
}

// A lane copies a short value by itself, and all lanes share each long one.
inline void take_heap(const KappaSortLaunch &launch) {
    for_each_in_step(launch, [&](int64_t i, bool exists) {
        int64_t from = exists ? span_of(launch.from, row_at(launch, i)).start : 0;
        int64_t bytes = exists ? heap_bytes_of(launch.from, row_at(launch, i)) : 0;
        int64_t to = exists ? (int64_t)launch.words[i] : 0;
        if (exists)
            ((KappaSpan *)((char *)launch.to + i * launch.from.width))->start = to;
        for (int64_t k = 0; bytes < long_value_bytes && k < bytes; k++)
            launch.to_heap[to + k] = launch.from.heap[from + k];
        for (unsigned waiting = lanes_where(bytes >= long_value_bytes); waiting; waiting &= waiting - 1) {
            int owner = __ffs(waiting) - 1;
            const char *source = launch.from.heap + of_lane(from, owner);
            char *target = launch.to_heap + of_lane(to, owner);
            for (int64_t k = this_lane(), end = (int64_t)of_lane(bytes, owner); k < end; k += lanes)
                target[k] = source[k];
        }
    });
}

inline void mark_ends(const KappaSortLaunch &launch) {
    const KappaPlanes &from = launch.from;
    for_each_item(launch, [&](int64_t row) {
        if (row + 1 < launch.count && !is_null(from, row) &&
            (from.form == KAPPA_KEY_BYTES ? !same_bytes(from, row, row + 1)
                                          : word_of(from, row) != word_of(from, row + 1)))
            launch.words[row] |= launch.base;
    });
}

inline void list_starts(const KappaSortLaunch &launch) {
    int64_t *starts = (int64_t *)launch.to;
    for_each_item(launch, [&](int64_t row) {
        uint32_t number = (uint32_t)(launch.words[row] >> launch.shift);
        if (row + 1 == launch.count)
            starts[number + 1] = launch.count;
        if (row > 0 && (uint32_t)(launch.words[row - 1] >> launch.shift) == number)
            return;
        starts[number] = row;
        if (launch.next_order)
            launch.next_order[number] = (uint32_t)row;
    });
}

} // namespace kappa::detail

extern "C" __global__ void kappa_main(const KappaSortLaunch launch) {
    using namespace kappa::detail;

    switch (launch.action) {
    case KAPPA_NUMBER_BYTES:
        return number_bytes(launch);
    case KAPPA_MEASURE:
        return measure(launch);
    case KAPPA_PACK:
        return pack(launch);
    case KAPPA_COUNT_DIGITS:
        return place_by_digit<false>(launch);
    case KAPPA_MOVE_BY_DIGIT:
        return place_by_digit<true>(launch);
    case KAPPA_SUM_SPANS:
        return sum_spans(launch);
    case KAPPA_SCAN_SPANS:
        return scan_spans(launch);
    case KAPPA_TAKE:
        return (void)(take_as<uint64_t>(launch) || take_as<uint32_t>(launch) || take_as<uint8_t>(launch));
    case KAPPA_TAKE_SIZES:
        return for_each_item(launch,
                             [&](int64_t i) { launch.words[i] = heap_bytes_of(launch.from, row_at(launch, i)); });
    case KAPPA_TAKE_HEAP:
        return take_heap(launch);
    case KAPPA_MARK_ENDS:
        return mark_ends(launch);
    case KAPPA_LIST_STARTS:
        return list_starts(launch);
    }
}
