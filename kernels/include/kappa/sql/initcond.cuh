// INITCOND counts once for a group or a frame, yet each thread needs a state to start from. Starting them all from
// INITCOND is right only while merging it into a state changes nothing, so these aggregates check that as they go.
#pragma once

#include "kappa/sql/aggregates.cuh"

// For Hopper, NVRTC before 12.8 crashes on a recursive function that a kernel reaches through another call.
#if defined(__CUDACC_VER_MAJOR__) && __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 8
#define KAPPA_COLD_CALLER __forceinline__
#else
#define KAPPA_COLD_CALLER KAPPA_COLD
#endif

namespace kappa::aggregates {

template <class Steps>
struct user_with_initcond : user<Steps> {
    using State = typename user<Steps>::State;

    static State initial_state() {
        State state = {};

        state.is_present = Steps::start(state.kept);
        state.from = initcond;
        return state;
    }

    template <class T>
    static T number_at(const State &state, int offset) {
        T number;

        memcpy(&number, (const char *)&state.kept + offset, sizeof(T));
        return number;
    }

    // By more than a merge's rounding. NaN shows nothing: many a sound COMBINEFUNC divides by INITCOND's count of 0.
    template <class T>
    static bool differ(T a, T b) {
        if constexpr (sql::is_float<T>)
            return fabs(a - b) > (sizeof(T) == sizeof(float) ? 5e-7 : 1e-15) * fmin(fabs(a), fabs(b));
        else
            return a != b;
    }

    static bool absorbs_initcond(const State &state) {
        State merged = state;

        if (!state.is_present)
            return true;
        user<Steps>::merge(merged, initial_state());
        bool is_same = merged.is_present;
        Steps::for_each_number([&](auto kind, int offset) {
            using T = decltype(kind);
            is_same = is_same && !differ(number_at<T>(merged, offset), number_at<T>(state, offset));
        });
        return is_same;
    }
};

// For a reduction, where COMBINEFUNC commutes. States start from a true identity if they must, and the server then
// merges INITCOND into each group once.
template <class Steps>
struct unordered_user : user_with_initcond<Steps> {
    using Base = user_with_initcond<Steps>;
    using State = typename Base::State;

    template <class... T>
    static void add(State &state, const optional<T> &...arguments) {
        const bool is_first = state.from == no_rows;

        Base::add(state, arguments...);
        if (is_first && !Base::absorbs_initcond(state))
            state = started_from_identity(arguments...);
    }

  private:
    template <class... T>
    KAPPA_COLD_CALLER static State started_from_identity(optional<T>... arguments) {
        const double guesses[] = {0, 1, -(double)INFINITY, (double)INFINITY, 0};
        State state = Base::initial_state();

        for (double guess : guesses) {
            if (!mend_identity(state, guess)) {
                Base::add(state, arguments...);
                return state;
            }
        }
        detail::fail_input("an aggregate's INITCOND is not the identity of its COMBINEFUNC, and none was found",
                           "Give INITCOND the state of no rows, and apply the starting value in FINALFUNC.", "", 0);
    }

    // Puts the guess wherever merging the candidate changes INITCOND. False if that is nowhere.
    static bool mend_identity(State &candidate, double guess) {
        const State initial = Base::initial_state();
        State merged = initial;

        Base::merge(merged, candidate);
        bool has_changed = !merged.is_present;
        Steps::for_each_number([&](auto kind, int offset) {
            using T = decltype(kind);
            const T wanted = Base::template number_at<T>(initial, offset);
            const T found = Base::template number_at<T>(merged, offset);
            const bool is_guessed = Base::differ(Base::template number_at<T>(candidate, offset), wanted);

            if (!Base::differ(found, wanted) && !(is_guessed && isnan((double)found)))
                return;
            const T next = (T)(sql::is_float<T> || isfinite(guess) ? guess : 0);
            memcpy((char *)&candidate.kept + offset, &next, sizeof(T));
            candidate.from = identity;
            has_changed = true;
        });
        return has_changed;
    }
};

// For a scan. A merge that would count INITCOND twice only marks its result, and the scan then adds that frame's rows
// in turn.
template <class Steps>
struct ordered_user : user_with_initcond<Steps> {
    using Base = user_with_initcond<Steps>;
    using State = typename Base::State;

    template <class... T>
    static void add(State &state, const optional<T> &...arguments) {
        if (state.from != repeated_initcond)
            Base::add(state, arguments...);
    }
    static void merge(State &state, const State &later) {
        if (state.from == repeated_initcond || later.from == repeated_initcond ||
            (!Base::is_empty(state) && !Base::is_empty(later) && !Base::absorbs_initcond(state)))
            state.from = repeated_initcond;
        else
            Base::merge(state, later);
    }
};

template <class Aggregate>
constexpr bool checks_initcond = false;
template <class Steps>
constexpr bool checks_initcond<ordered_user<Steps>> = true;

} // namespace kappa::aggregates
