// Aggregates on the device. Each has a State whose zero bytes stand for no rows, add(state, arguments...) and
// merge(state, later). src/functions/aggregate_values.c reads the same layouts.
#pragma once

#include "kappa/program.cuh"

#include "kappa/sql/builtins.cuh"

namespace kappa::aggregates {

struct count {
    struct State {
        int64_t rows;
    };

    static void add(State &state) { state.rows++; }
    template <class T>
    static void add(State &state, const optional<T> &value) {
        state.rows += value.is_present;
    }
    static void merge(State &state, const State &later) { state.rows += later.rows; }
};

// Two's complement, with the lowest word first.
template <int Words>
inline void add_words(uint64_t (&total)[Words], const uint64_t (&part)[Words]) {
    bool carry = false;

    for (int i = 0; i < Words; i++) {
        uint64_t sum = total[i] + part[i] + carry;
        carry = carry ? sum <= total[i] : sum < total[i];
        total[i] = sum;
    }
}

struct integer_sum {
    struct State {
        int64_t rows;
        uint64_t sum[2];
    };

    static void add(State &state, const optional<int64_t> &value) {
        if (value.is_present)
            merge(state, {1, {(uint64_t)value.stored, (uint64_t)(value.stored >> 63)}});
    }
    static void merge(State &state, const State &later) {
        state.rows += later.rows;
        add_words(state.sum, later.sum);
    }
};

struct integer_moments {
    struct State {
        integer_sum::State total;
        uint64_t squares[3];
    };

    static void add(State &state, const optional<int64_t> &value) {
        if (!value.is_present)
            return;
        const __int128 square = (__int128)value.stored * value.stored;
        const uint64_t words[3] = {(uint64_t)square, (uint64_t)(square >> 64), 0};

        integer_sum::add(state.total, value);
        add_words(state.squares, words);
    }
    static void merge(State &state, const State &later) {
        integer_sum::merge(state.total, later.total);
        add_words(state.squares, later.squares);
    }
};

// A 0 or 1 that fills the rest of a State. Compilers carry padding through a loop byte by byte, which doubles its work.
template <int Bytes>
struct flag {
    using type = bool;
};

template <>
struct flag<4> {
    using type = uint32_t;
};

template <>
struct flag<8> {
    using type = uint64_t;
};

// Also for real, whose range is checked at the end.
struct float_sum {
    struct State {
        double sum;
        flag<8>::type has_rows;
    };

    static void add(State &state, const optional<double> &value) { merge(state, {value.stored, value.is_present}); }
    static void merge(State &state, const State &later) {
        if (later.has_rows)
            state = {state.has_rows ? sql::add<double>(state.sum, later.sum) : later.sum, true};
    }
};

// Youngs and Cramer's method, as in PostgreSQL: `spread` is the sum of squared distances from the mean.
struct float_moments {
    struct State {
        double rows;
        double sum;
        double spread;
    };

    static void add(State &state, const optional<double> &value) {
        if (!value.is_present)
            return;
        const double x = value.stored;
        State next = {state.rows + 1, state.sum + x, isfinite(x) ? 0 : x - x};

        if (state.rows > 0) {
            double distance = x * next.rows - next.sum;
            next.spread = state.spread + distance * distance / (next.rows * state.rows);
        }
        if (isinf(next.sum) || isinf(next.spread)) {
            sql::check_overflow(!isinf(state.sum) && !isinf(x));
            next.spread = (double)NAN;
        }
        state = next;
    }
    static void merge(State &state, const State &later) {
        if (state.rows == 0) {
            state = later;
        } else if (later.rows == 1) {
            add(state, later.sum);
        } else if (later.rows > 0) {
            double rows = state.rows + later.rows;
            double distance = state.sum / state.rows - later.sum / later.rows;
            double spread = state.spread + later.spread + state.rows * later.rows * distance * distance / rows;

            sql::check_overflow(isinf(spread) && !isinf(state.spread) && !isinf(later.spread));
            state = {rows, sql::add<double>(state.sum, later.sum), spread};
        }
    }
};

// No sum of such numbers, or of their squares, can overflow.
inline bool is_modest(double x) {
    return ::fabs(x) < 1e100;
}

// For avg alone, which needs the spread only so as to overflow where PostgreSQL's does.
struct float_mean : float_moments {
    static void add(State &state, const optional<double> &value) {
        if (value.is_present && is_modest(value.stored) && is_modest(state.sum))
            state = {state.rows + 1, state.sum + value.stored, state.spread};
        else
            float_moments::add(state, value);
    }
    static void merge(State &state, const State &later) {
        if (is_modest(state.sum) && is_modest(later.sum) && is_modest(later.spread))
            state = {state.rows + later.rows, state.sum + later.sum, state.spread};
        else
            float_moments::merge(state, later);
    }
};

// min and max; over booleans, bool_and and bool_or. NaN is above every number, and of equals the later wins.
template <class T, bool Greatest>
struct extreme {
    struct alignas(8) State {
        T value;
        typename flag<sizeof(T)>::type has_rows;
    };

    static bool is_above(T a, T b) { return b == b && (a != a || a > b); } // NOLINT(misc-redundant-expression)
    static void add(State &state, const optional<T> &value) { merge(state, {value.stored, value.is_present}); }
    static void merge(State &state, const State &later) {
        if (later.has_rows &&
            !(state.has_rows && (Greatest ? is_above(state.value, later.value) : is_above(later.value, state.value))))
            state = later;
    }
};

// How a user's state is kept between calls: as it is, or for an array, as the elements that INITCOND has.
template <class T>
struct kept_value {
    using Value = T;

    Value view() const { return value; }
    void keep(const Value &from) { value = from; }

    T value;
};

template <class T, int Count, int... Dims>
struct kept_array {
    using Value = array<T>;

    Value view() const { return {(T *)items, Count, {Dims...}}; }
    void keep(const Value &from) {
        if (from.count != Count)
            detail::fail("2202E", "an aggregate's state must keep the length of its INITCOND", "", 0);
        for (int i = 0; i < Count; i++)
            items[i] = from.items[i];
    }

    T items[Count];
};

// What a user's state started from. The last two are those of kappa/sql/initcond.cuh.
enum origin : uint8_t { no_rows, initcond, identity, repeated_initcond };

// CREATE AGGREGATE. `Steps` is generated: its Kept, INITCOND, SFUNC and COMBINEFUNC, with STRICT applied.
template <class Steps>
struct user {
    using Kept = typename Steps::Kept;
    using Value = optional<typename Kept::Value>;

    struct alignas(8) State {
        Kept kept;
        bool is_present;
        origin from;
    };

    template <class... T>
    static void add(State &state, const optional<T> &...arguments) {
        if (Steps::is_strict && !(arguments.is_present && ...))
            return;
        if (state.from == no_rows) {
            state.from = initcond;
            state.is_present = Steps::start(state.kept);
            if constexpr (Steps::starts_with_argument)
                return start_with(state, arguments...);
        }
        update(state, [&] { return Steps::step(value_of(state), arguments...); });
    }
    static void merge(State &state, const State &later) {
        if (is_empty(state)) {
            state = later.from != no_rows ? later : state;
        } else if (!is_empty(later)) {
            update(state, [&] { return Steps::combine(value_of(state), value_of(later)); });
            state.from = later.from > state.from ? later.from : state.from;
        }
    }

    // A STRICT COMBINEFUNC passes over NULL states, but the NULL from a STRICT SFUNC is final.
    static bool is_empty(const State &state) {
        return state.from == no_rows || (Steps::combine_is_strict && !Steps::is_strict && !state.is_present);
    }

  private:
    static Value value_of(const State &state) {
        Value value = state.kept.view();

        value.is_present = state.is_present;
        return value;
    }
    template <class First, class... Rest>
    static void start_with(State &state, const First &first, const Rest &...) {
        state.kept.keep(first.stored);
        state.is_present = true;
    }
    template <class Call>
    static void update(State &state, Call call) {
#ifdef KAPPA_THREAD_SCRATCH
        alignas(8) char memory[2 * sizeof(State) + 1024];
        detail::scratch_space scratch = {memory, memory + sizeof(memory)};

        detail::thread_scratch[threadIdx.x] = &scratch;
#endif
        const Value value = call();

        if (value.is_present)
            state.kept.keep(value.stored);
        state.is_present = value.is_present;
    }
};

} // namespace kappa::aggregates
