// The aggregates that take or give a numeric: their states, tallies and final functions, as in aggregates.cuh,
// tallies.cuh and finals.cuh.
#pragma once

#include "kappa/sql/finals.cuh"
#include "kappa/sql/numeric.cuh"
#include "kappa/sql/tallies.cuh"

namespace kappa::aggregates {

// For sum and avg. The sum has the largest scale that it has met.
struct numeric_sum {
    struct State {
        int64_t rows;
        numeric sum;
    };

    static void add(State &state, const optional<numeric> &value) { merge(state, {value.is_present, value.stored}); }
    static void merge(State &state, const State &later) {
        if (later.rows != 0)
            state = {state.rows + later.rows,
                     state.rows == 0 ? later.sum : sql::digits::sum_of_alike(state.sum, later.sum)};
    }
};

// Of equals the later wins, though their scales may differ.
template <bool Greatest>
struct extreme<numeric, Greatest> {
    struct State {
        numeric value;
        uint64_t has_rows;
    };

    static void add(State &state, const optional<numeric> &value) { merge(state, {value.stored, value.is_present}); }
    static void merge(State &state, const State &later) {
        if (later.has_rows &&
            !(state.has_rows && (Greatest ? sql::less(later.value, state.value) : sql::less(state.value, later.value))))
            state = later;
    }
};

// A tally adds its parts at this scale. In place of a scale it has a bit for each one from 1 up that it has met.
constexpr int tally_scale = 8;

// At the tally's scale such a part is below 2^74, so there is room for 2^45 of them.
inline bool can_tally(numeric_sum, const numeric_sum::State &part) {
    const int bits = min(47 + 3 * part.sum.scale(), 63);

    return part.sum.is_narrow() && part.sum.scale() <= tally_scale &&
           (uint64_t)(((int64_t)part.sum.low >> bits) + 1) <= 1;
}

KAPPA_APART inline void add_to_tally(numeric_sum, numeric_sum::State &tally, numeric_sum::State part, uint64_t &) {
    if (part.rows == 0)
        return;
    const __int128 added = sql::digits::at_scale(part.sum, tally_scale);
    const uint64_t low = (uint64_t)added, scale_bit = (uint64_t)1 << part.sum.scale() >> 1;
    const uint64_t high = (uint64_t)(added >> 64) + (add_atomically(tally.sum.low, low) + low < low);

    add_atomically(tally.rows, part.rows);
    if (high != 0)
        add_atomically(tally.sum.high_and_scale, (int64_t)(high << 8));
    if (scale_bit & ~*(volatile uint64_t *)&tally.sum.high_and_scale)
        atomicOr((unsigned long long *)&tally.sum.high_and_scale, (unsigned long long)scale_bit);
}

inline void read_tally(numeric_sum, numeric_sum::State &tally, uint64_t) {
    if (tally.rows != 0)
        tally.sum =
            sql::trunc(sql::digits::checked(tally.sum.coefficient(), tally_scale), 32 - __clz(tally.sum.scale()));
}

template <bool TakesMean>
struct as_numeric {
    static optional<numeric> of(numeric_sum, const numeric_sum::State &state) {
        if (state.rows == 0)
            return null;
        return TakesMean ? sql::divide(state.sum, sql::make_numeric(state.rows, 0)) : state.sum;
    }

    static optional<numeric> of(integer_sum, const integer_sum::State &state) {
        const __int128 sum = (__int128)((unsigned __int128)state.sum[1] << 64 | state.sum[0]);

        return of(numeric_sum(), {state.rows, sql::digits::checked(sum, 0)});
    }
};

} // namespace kappa::aggregates
