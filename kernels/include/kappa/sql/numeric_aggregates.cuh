// The aggregates that take or give a numeric: their states, tallies and final functions, as in aggregates.cuh,
// tallies.cuh and finals.cuh.
#pragma once

#include "kappa/sql/finals.cuh"
#include "kappa/sql/numeric.cuh"
#include "kappa/sql/tallies.cuh"

namespace kappa::aggregates {

// For sum and avg. The sum has the largest scale that it has met, and is all zeros without rows.
struct numeric_sum {
    struct State {
        int64_t rows;
        numeric sum;
    };

    static void add(State &state, const optional<numeric> &value) {
        merge(state, {value.is_present, value.is_present ? value.stored : numeric()});
    }
    static void merge(State &state, const State &later) {
        state = {state.rows + later.rows,
                 sql::digits::sum_of_alike(state.sum, later.sum, (state.rows == 0) | (later.rows == 0))};
    }
};

// Sets the first four words, for a magnitude below 2^127.
inline void square(sql::digits::wide magnitude, uint64_t *words) {
    using sql::digits::wide;
    const uint64_t low = (uint64_t)magnitude, high = (uint64_t)(magnitude >> 64);
    const wide first = (wide)low * low;
    const wide second = (wide)low * (2 * high) + (first >> 64);
    const wide third = (wide)high * high + (second >> 64);

    words[0] = (uint64_t)first;
    words[1] = (uint64_t)second;
    words[2] = (uint64_t)third;
    words[3] = (uint64_t)(third >> 64);
}

// For variances. The squares have twice the scale of the sum. Their words hold 2^63 squares of any coefficient.
struct numeric_moments {
    static constexpr int words = 5;
    struct State {
        numeric_sum::State total;
        uint64_t squares[words];
    };

    static void add(State &state, const optional<numeric> &value) {
        if (!value.is_present)
            return;
        State one = {{1, value.stored}, {}};

        square(sql::digits::magnitude(value.stored), one.squares);
        merge(state, one);
    }
    static void merge(State &state, State later) {
        const int gap = later.total.sum.scale() - state.total.sum.scale();

        if (later.total.rows == 0)
            return;
        if (gap > 0 && state.total.rows != 0)
            state = with_more_decimals(state, gap);
        else if (gap < 0)
            later = with_more_decimals(later, -gap);
        numeric_sum::merge(state.total, later.total);
        add_words(state.squares, later.squares);
        sql::check_numeric(state.squares[words - 1] >> 62 == 0);
    }

  private:
    // Only for the squares.
    KAPPA_APART static State with_more_decimals(State state, int count) {
#pragma unroll 1
        for (int i = 0; i < count; i++) {
            sql::digits::wide carry = 0;

            for (uint64_t &word : state.squares) {
                carry = (sql::digits::wide)word * 100 + (carry >> 64);
                word = (uint64_t)carry;
            }
            sql::check_numeric(carry >> 62 == 0);
        }
        return state;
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

// Only zeros are dropped, so multiplying by the inverse of 5 modulo 2^128 divides.
KAPPA_APART inline numeric at_largest_scale_met(numeric tally) {
    constexpr sql::digits::wide fifth = (sql::digits::wide)0xCCCCCCCCCCCCCCCC << 64 | 0xCCCCCCCCCCCCCCCD;
    const int scale = 32 - __clz(tally.scale());
    __int128 coefficient = tally.coefficient();

#pragma unroll 1
    for (int i = scale; i < tally_scale; i++)
        coefficient = (__int128)((coefficient >> 1) * fifth);
    return sql::digits::checked(coefficient, scale);
}

inline void read_tally(numeric_sum, numeric_sum::State &tally, uint64_t) {
    tally.sum = at_largest_scale_met(tally.sum);
}

inline numeric_sum::State as_numeric_sum(const integer_sum::State &state) {
    return {state.rows, sql::digits::checked((__int128)((unsigned __int128)state.sum[1] << 64 | state.sum[0]), 0)};
}

template <bool TakesMean>
struct as_numeric {
    static optional<numeric> of(numeric_sum, const numeric_sum::State &state) {
        if (state.rows == 0)
            return null;
        return TakesMean ? sql::divide(state.sum, sql::make_numeric(state.rows, 0)) : state.sum;
    }

    static optional<numeric> of(integer_sum, const integer_sum::State &state) {
        return of(numeric_sum(), as_numeric_sum(state));
    }
};

// (rows * squares - sum^2) / (rows * (rows - 1)), or over rows^2. Only the difference has to fit a numeric.
KAPPA_APART inline optional<numeric> exact_variance(numeric_moments::State state, bool of_sample, bool takes_root) {
    using sql::digits::wide;
    const int64_t rows = state.total.rows;
    const int scale = 2 * state.total.sum.scale();
    uint64_t spread[numeric_moments::words + 1], taken[numeric_moments::words + 1] = {};
    wide carry = 1; // with the inverted words, that subtracts them

    if (rows <= of_sample)
        return null;
    for (int i = 0; i <= numeric_moments::words; i++, carry >>= 64) {
        carry += (wide)(i < numeric_moments::words ? state.squares[i] : 0) * (uint64_t)rows;
        spread[i] = (uint64_t)carry;
    }
    square(sql::digits::magnitude(state.total.sum), taken);
    for (uint64_t &word : taken)
        word = ~word;
    add_words(spread, taken);
    sql::check_numeric((spread[1] >> 63 | spread[2] | spread[3] | spread[4] | spread[5]) == 0 &&
                       scale <= numeric::most_scale);
    if ((spread[0] | spread[1]) == 0)
        return sql::make_numeric(0, 0);
    const numeric variance = sql::divide(sql::digits::with_sign(false, (wide)spread[1] << 64 | spread[0], scale),
                                         sql::digits::checked((__int128)rows * (rows - of_sample), 0));

    return takes_root ? sql::digits::root(variance, variance.scale()) : variance;
}

template <bool OfSample, bool TakesRoot>
struct as_exact_variance {
    static optional<numeric> of(numeric_moments, const numeric_moments::State &state) {
        return exact_variance(state, OfSample, TakesRoot);
    }

    static optional<numeric> of(integer_moments, const integer_moments::State &state) {
        return exact_variance({as_numeric_sum(state.total), {state.squares[0], state.squares[1], state.squares[2]}},
                              OfSample, TakesRoot);
    }
};

} // namespace kappa::aggregates
