// Reading a column that the table cache may have compressed. A plain column is read as one whose codes are as wide as
// its entries. So one program serves both, and no branch keeps the loads of a row's columns from overlapping.
#pragma once

#include "kappa/standard.cuh"
#include "protocol/chunk.h"

namespace kappa::detail {

// What a GPU knows to be in its global memory, it reads once for a whole warp, and keeps out of the threads' registers.
template <class T>
inline T *in_global_memory(T *address) {
#ifdef __CUDA_ARCH__
    size_t number = (size_t)address;

    asm("" : "+l"(number)); // NVRTC 13.0 never finishes if it can see where the number came from
    return (T *)__cvta_global_to_generic(number);
#else
    return address;
#endif
}

// The words that hold a code. They stay apart, since joining them would wait for their loads.
struct loaded_code {
    uint32_t low;
    uint32_t high;
};

// Numbers of `bits` bits each, without gaps. None touches more than two aligned words of 32 bits.
class codes {
  public:
    codes(const char *plane, uint32_t bits, uint32_t first)
        : origin((uint64_t)plane * 8 + (uint64_t)first * bits), bits(bits) {}

    uint64_t operator[](uint32_t index) const { return extract(load(index), index); }

    loaded_code load(uint32_t index) const {
        const uint32_t *words = words_of(index);

        return {words[0], words[skipped_bits(index) + bits > 32]};
    }

    uint64_t extract(loaded_code loaded, uint32_t index) const {
        return ((uint64_t)loaded.high << 32 | loaded.low) >> skipped_bits(index) & ~(uint64_t)0 >> (-bits & 63);
    }

    // A plain numeric or span has 128 bits, of which the others give the first half.
    bool has_second_half() const { return bits > 64; }
    int64_t second_half(uint32_t index) const { return ((const int64_t *)words_of(index))[1]; }

  private:
    const uint32_t *words_of(uint32_t index) const {
        return in_global_memory((const uint32_t *)((origin + (uint64_t)index * bits) / 32 * 4));
    }

    uint32_t skipped_bits(uint32_t index) const { return ((uint32_t)origin + index * bits) % 32; }

    uint64_t origin; // the address of the first bit, which takes fewer registers than a pointer and a shift
    uint32_t bits;
};

// The plain entry of a numeric or a span.
struct word_pair {
    int64_t first;
    int64_t second;
};

// It keeps only what the load of a code needs. The rest is read from the header while that load is under way, since
// registers for all of it would leave a GPU fewer threads.
struct coded_column {
    coded_column(const KappaChunk *chunk, int index, int width)
        : chunk(chunk), layout(KAPPA_COLUMNS(chunk)[index]),
          values(KAPPA_PLANE(chunk, layout.values), layout.coding.bits ? layout.coding.bits : 8 * width,
                 layout.coding.first_row) {}

    bool is_null(int64_t row) const { return layout.nulls && KAPPA_PLANE(chunk, layout.nulls)[row]; }
    char *heap() const { return KAPPA_PLANE(chunk, layout.heap); }

    word_pair numeric_words(uint32_t row) const { return numeric_words(values.load(row), row); }
    word_pair span_words(uint32_t row) const { return span_words(values.load(row), row); }

    // The first word is also an integer's value.
    word_pair numeric_words(loaded_code early, uint32_t row) const {
        const int64_t low = (int64_t)(layout.coding.base + values.extract(early, row));

        return {low, values.has_second_half() ? values.second_half(row)
                                              : (low >> 63 & ~(int64_t)0xFF) | layout.coding.shift};
    }

    word_pair span_words(loaded_code early, uint32_t row) const {
        const uint32_t shift = layout.coding.shift;
        uint64_t code = values.extract(early, row);

        if (layout.coding.kind == KAPPA_DICTIONARY_CODES)
            code = ((const uint64_t *)KAPPA_PLANE(chunk, layout.coding.dictionary))[code];
        return {(int64_t)(code >> shift),
                values.has_second_half() ? values.second_half(row) : (uint32_t)code & ((1U << shift) - 1)};
    }

    const KappaChunk *chunk;
    const KappaColumn &layout;
    codes values;
};

} // namespace kappa::detail
