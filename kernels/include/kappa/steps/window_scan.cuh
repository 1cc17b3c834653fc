// An aggregate under OVER, as a segmented scan. Each thread reduces a tile of rows, the totals are scanned in the same
// way, and each thread then scans its tile from the total before it. Operands keep their order throughout.
//
// A moving frame cannot subtract the rows that leave it. So segments are as long as the frame, and every frame is the
// end of one segment merged with the start of the next.
#pragma once

#include "kappa/sql/finals.cuh"
#include "kappa/sql/initcond.cuh"
#include "protocol/window.h"

namespace kappa::window_scan {

// `AddRow` adds the input's row to a state, unless FILTER drops it.
template <class Aggregate, class Result, class AddRow>
class scanner {
    using State = typename Aggregate::State;

  public:
    scanner(const KappaScanPass &pass, AddRow add_row) : pass(pass), add_row(add_row) {}

    void run() const {
        const int64_t thread = (int64_t)blockIdx.x * KAPPA_SCAN_THREADS + threadIdx.x;

        if (pass.phase == KAPPA_SCAN_PICK && thread < pass.output->rows)
            pick(thread, pass.collapses ? pass.partition_starts[thread] : thread);
        else if (pass.phase != KAPPA_SCAN_PICK && thread * KAPPA_SCAN_TILE < pass.level.count)
            scan_tile(thread);
    }

  private:
    struct range {
        int64_t first;
        int64_t last;
    };

    KappaPlace place_of(int64_t row) const { return pass.places ? pass.places[row] : KappaPlace{0, 0}; }

    static range range_at(const int64_t *starts, int32_t number) { return {starts[number], starts[number + 1] - 1}; }

    range partition_of(int64_t row) const { return range_at(pass.partition_starts, place_of(row).partition); }

    // PostgreSQL never adds a row that is in no frame, so such a row must raise no error.
    void add_if_framed(State &state, int64_t row) const {
        const bool has_start = pass.start.kind == KAPPA_BY_OFFSET;
        const bool has_end = pass.end.kind == KAPPA_BY_OFFSET;

        if ((has_start && pass.start.offset > 0 && row < partition_of(row).first + pass.start.offset) ||
            (has_end && pass.end.offset < 0 && row > partition_of(row).last + pass.end.offset) ||
            (has_start && has_end && pass.start.offset > pass.end.offset))
            return;
        add_row(state, row);
    }

    // Whether the scan, in its direction, starts afresh at this row.
    bool is_head(int64_t row) const {
        const range partition = partition_of(row);

        return (pass.is_backward && row == partition.last) ||
               (uint32_t)(row + pass.is_backward - partition.first) % pass.segment_rows == 0;
    }

    void extend(State &state, State next) const {
        if (pass.is_backward) {
            Aggregate::merge(next, state);
            state = next;
        } else {
            Aggregate::merge(state, next);
        }
    }

    void scan_tile(int64_t tile) const {
        const bool is_sweep = pass.phase == KAPPA_SCAN_SWEEP;
        const bool is_of_rows = !pass.level.has_head;
        const int64_t end = min((tile + 1) * KAPPA_SCAN_TILE, pass.level.count);
        State *states = (State *)pass.level.states;
        State state = {};
        bool has_head = false;

        if (is_sweep && tile > 0)
            state = ((const State *)pass.above.states)[tile - 1];
        for (int64_t item = tile * KAPPA_SCAN_TILE; item < end; item++) {
            const int64_t at = is_of_rows && pass.is_backward ? pass.level.count - 1 - item : item;

            if (is_of_rows ? is_head(at) : pass.level.has_head[at]) {
                state = {};
                has_head = true;
            }
            if (is_of_rows && !pass.is_backward) {
                add_if_framed(state, at);
            } else {
                State next = {};

                if (is_of_rows)
                    add_if_framed(next, at);
                else
                    next = states[at];
                extend(state, next);
            }
            if (is_sweep)
                states[at] = state;
        }
        if (!is_sweep) {
            ((State *)pass.above.states)[tile] = state;
            pass.above.has_head[tile] = has_head;
        }
    }

    range frame_of(int64_t row, range partition) const {
        const KappaPlace place = place_of(row);
        range frame = partition;

        if (pass.start.kind == KAPPA_BY_OFFSET)
            frame.first = max(row + pass.start.offset, partition.first);
        else if (pass.start.kind == KAPPA_BY_PEERS)
            frame.first = range_at(pass.peer_starts, place.peers).first;
        if (pass.end.kind == KAPPA_BY_OFFSET)
            frame.last = min(row + pass.end.offset, partition.last);
        else if (pass.end.kind == KAPPA_BY_PEERS)
            frame.last = range_at(pass.peer_starts, place.peers).last;
        return frame;
    }

    State frame_state(range frame, range partition) const {
        const State *prefixes = (const State *)pass.prefixes;
        const State *suffixes = (const State *)pass.suffixes;

        if (frame.first > frame.last)
            return {};

        const int64_t into_segment = (uint32_t)(frame.first - partition.first) % pass.segment_rows;
        if (into_segment == 0 && prefixes)
            return prefixes[frame.last];
        State state = suffixes[frame.first];
        if (into_segment + frame.last - frame.first >= pass.segment_rows)
            Aggregate::merge(state, prefixes[frame.last]);
        return state;
    }

    void pick(int64_t place, int64_t row) const {
        const range partition = partition_of(row);
        const State state = frame_state(frame_of(row, partition), partition);

        if constexpr (aggregates::checks_initcond<Aggregate>) {
            // Frames that share their start are added up once, by the partition's first thread.
            if (pass.start.kind == KAPPA_UNBOUNDED && !pass.collapses &&
                ((const State *)pass.prefixes)[partition.last].from == aggregates::repeated_initcond) {
                if (row == partition.first)
                    add_in_turn(place, partition, partition);
                return;
            }
            if (state.from == aggregates::repeated_initcond)
                return add_in_turn(place, {row, row}, partition);
        }
        store(place, Result::of(Aggregate(), state));
    }

    // Works out the results of `rows`, whose frames have one start, with SFUNC alone.
    void add_in_turn(int64_t place, range rows, range partition) const {
        int64_t next = frame_of(rows.first, partition).first;
        uint32_t turns = 0;
        State state = {};

        for (int64_t row = rows.first; row <= rows.last; row++) {
            for (const int64_t last = frame_of(row, partition).last; next <= last; next++) {
                if (++turns % 4096 == 0 && is_cancelled())
                    return;
                add_row(state, next);
            }
            store(place++, Result::of(Aggregate(), state));
        }
    }

    template <class T>
    void store(int64_t row, const optional<T> &value) const {
        column<T> result = detail::input<T>(pass.output, 0);

        result.values[row] = value.stored;
        result.nulls[row] = !value.is_present;
    }

    const KappaScanPass &pass;
    AddRow add_row;
};

template <class Aggregate, class Result, class AddRow>
inline void run(const KappaScanPass &pass, AddRow add_row) {
    scanner<Aggregate, Result, AddRow>(pass, add_row).run();
}

} // namespace kappa::window_scan
