// How the keys of groups and joins are compared and hashed: by their bytes, but for floats, where all NaNs are one key
// and so are both zeros.
#pragma once

#include "kappa/sql/builtins.cuh"

namespace kappa::detail {

constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15; // its fraction

inline uint64_t mix_bits(uint64_t word) {
    word = (word ^ word >> 32) * golden_ratio;
    return (word ^ word >> 29) * 0xBF58476D1CE4E5B9;
}

// The first eight of these bytes, with zeros for those that are missing. A GPU reads the aligned words that hold them.
inline uint64_t first_word(const uint8_t *items, int size) {
    uint64_t word = 0;

    if (size <= 0)
        return 0;
#ifdef KAPPA_CPU
    if (size >= 8)
        memcpy(&word, items, 8);
    for (int i = 0; size < 8 && i < size; i++)
        word |= (uint64_t)items[i] << 8 * i;
    return word;
#else
    const int skipped = (int)((uint64_t)items % 8);
    const uint64_t *words = (const uint64_t *)(items - skipped);

    word = words[0] >> 8 * skipped;
    if (skipped > 0 && skipped + size > 8)
        word |= words[1] << (64 - 8 * skipped);
    return size >= 8 ? word : word & (((uint64_t)1 << 8 * size) - 1);
#endif
}

KAPPA_APART inline uint64_t hash_bytes(const uint8_t *items, int size) {
    uint64_t hash = size;

#pragma unroll 1
    for (int done = 0; done < size; done += 8)
        hash = mix_bits(hash ^ first_word(items + done, size - done));
    return hash;
}

KAPPA_APART inline bool same_bytes(const uint8_t *a, const uint8_t *b, int size) {
#pragma unroll 1
    for (int done = 0; done < size && a != b; done += 8)
        if (first_word(a + done, size - done) != first_word(b + done, size - done))
            return false;
    return true;
}

// A key is compared many times, so a short text travels with it, and a long one's hash.
struct text_key {
    text_key() = default;
    text_key(const optional<bytes> &text)
        : items(text.stored.items), size(text.is_present ? (int)text.stored.count : -1) {
        word = size <= 8 ? first_word(items, size) : hash_bytes(items, size);
    }

    operator optional<bytes>() const {
        optional<bytes> text = bytes{items, size < 0 ? 0 : size};

        text.is_present = size >= 0;
        return text;
    }

    uint8_t *items;
    uint64_t word;
    int size;       // negative for NULL
    int unused = 0; // NVRTC would copy padding byte by byte, with a register for each
};

inline bool same_key(const text_key &a, const text_key &b) {
    return (a.size == b.size) & (a.word == b.word) && (a.size <= 8 || same_bytes(a.items, b.items, a.size));
}

inline uint64_t key_word(const text_key &key) {
    return key.word + key.size;
}

// Without branches, as a search compares several keys for each row.
template <class T>
inline bool same_key(const optional<T> &a, const optional<T> &b) {
    bool is_same = true;

    if constexpr (sql::is_float<T>) {
        is_same = (a.stored == b.stored) | (isnan(a.stored) & isnan(b.stored));
    } else if constexpr (sizeof(T) <= sizeof(uint64_t)) {
        is_same = a.stored == b.stored;
    } else {
        uint64_t left[(sizeof(T) + 7) / 8] = {}, right[(sizeof(T) + 7) / 8] = {};

        memcpy(left, &a.stored, sizeof(T));
        memcpy(right, &b.stored, sizeof(T));
        for (unsigned i = 0; i < sizeof(left) / 8; i++)
            is_same &= left[i] == right[i];
    }
    return (a.is_present == b.is_present) & (!a.is_present | is_same);
}

// Equal for equal values, also of two widths.
template <class T>
inline uint64_t value_word(const T &value) {
    if constexpr (sql::is_float<T>) {
        return isnan(value) ? 1 : value == 0 ? 0 : mix_bits(__double_as_longlong(value)) >> 1;
    } else if constexpr (sizeof(T) <= sizeof(uint64_t)) {
        return (uint64_t)(int64_t)value;
    } else {
        uint64_t words[(sizeof(T) + 7) / 8] = {};
        uint64_t hash = 0;

        memcpy(words, &value, sizeof(T));
        for (uint64_t word : words)
            hash = mix_bits(hash) + word;
        return hash;
    }
}

template <class T>
inline uint64_t key_word(const optional<T> &key) {
    return key.is_present ? value_word(key.stored) : 0x5555555555555555;
}

// The last key is only added, so that near integers have near hashes.
inline uint64_t add_to_hash(uint64_t hash, uint64_t word) {
    return mix_bits(hash) + word;
}

// The slots to try for a hash, in a table whose size is a power of two. Keys are often dense, or come in order. So near
// hashes start in near slots, which then share their cache lines.
struct slot_search {
    static constexpr int near_bits = 8;

    explicit slot_search(uint64_t hash)
        : stride((uint32_t)(mix_bits(hash) >> 16) | 1), place((uint32_t)(hash + (mix_bits(hash >> near_bits) >> 32))) {}

    void go_on() { place += stride; }

    const uint32_t stride;
    uint32_t place;
};

} // namespace kappa::detail
