// Text in an aggregate's state, and its min and max in the C collation.
#pragma once

#include "kappa/sql/finals.cuh"
#include "kappa/sql/text.cuh"

namespace kappa::aggregates {

inline void refuse_long_text(bool is_long) {
    sql::refuse(is_long, "54000", "an aggregate can keep only 63 bytes of text");
}

// A state outlasts the rows that it has read, so it has a copy.
template <>
struct alignas(8) kept_value<bytes> {
    bytes view() const { return {(uint8_t *)items, size}; }
    void keep(bytes from) {
        refuse_long_text(from.count > (int64_t)sizeof(items));
        size = (uint8_t)from.count;
#pragma unroll 1
        for (int i = 0; i < size; i++)
            items[i] = from.items[i];
    }

    uint8_t size;
    uint8_t items[63];
};

// With `IsPadded`, for char(n), spaces at the end do not count. The start of other long text is enough to rank it, so
// that is refused only if it wins.
template <bool Greatest, bool IsPadded>
struct text_extreme {
    enum : uint64_t { nothing, whole, cut };

    struct State {
        uint64_t has;
        kept_value<bytes> kept;
    };

    static void add(State &state, const optional<bytes> &value) {
        constexpr int room = sizeof(state.kept.items);

        if (!value.is_present)
            return;
        const uint64_t has = !IsPadded && value.stored.count > room ? cut : whole;
        const bytes start = has == cut ? sql::part_of(value.stored, 0, room) : value.stored;

        if (beats(start, has, state)) {
            state.kept.keep(start);
            state.has = has;
        }
    }
    static void merge(State &state, const State &later) {
        if (later.has != nothing && beats(later.kept.view(), later.has, state))
            state = later;
    }
    static optional<bytes> value_of(const State &state) {
        refuse_long_text(state.has == cut);
        return only_if(state.has != nothing, state.kept.view());
    }

  private:
    // Of two with one start, the cut one is the greater.
    static bool beats(bytes start, uint64_t has, const State &state) {
        const bytes lower = Greatest ? state.kept.view() : start, higher = Greatest ? start : state.kept.view();

        if (state.has == nothing)
            return true;
        if (IsPadded)
            return sql::padded_less(lower, higher);
        const bool wins_tie = Greatest ? has > state.has : has < state.has;

        return sql::text_less(wins_tie ? higher : lower, wins_tie ? lower : higher) != wins_tie;
    }
};

} // namespace kappa::aggregates
