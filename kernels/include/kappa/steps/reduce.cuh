// The kernel of a reduction. Threads add rows to partial groups of their own, which are merged into the table. Key and
// State are generated. Rows come in any order.
#pragma once

#include "kappa/steps/dealt_groups.cuh"
#include "kappa/steps/thread_groups.cuh"

namespace kappa::detail {

// For an aggregation without GROUP BY.
template <class Key, class State>
class only_group {
  public:
    static constexpr bool reads_in_turn = true;
    static constexpr int least_blocks(bool is_light) { return is_light && sizeof(State) <= 48 ? 4 : 0; }

    explicit only_group(const KappaReduction &table) : table(table) {}

    template <class Body>
    void reduce(int64_t first, int64_t count, Body body) {
        partial<Key, State> group = {Key(), State()};
        bool has_rows = false;

        for_my_rows(first, count, [&](int64_t row) {
            note_row(row);
            body(row, [&](auto passes, auto key_of, auto add_row) {
                if (!passes())
                    return;
                group.key = key_of();
                add_row(group.state);
                has_rows = true;
            });
        });
        deposit(table, group, has_rows);
    }

  private:
    const KappaReduction &table;
};

// `least_blocks` is how many a multiprocessor should hold at once, to hide the waits for memory. 0 leaves that, and so
// the number of registers, to the compiler.
template <class Key, class State, int Bytes, bool MayRepeatKeys>
using groups_for =
    typename either<Key::count == 0, only_group<Key, State>,
                    typename either<thread_groups<Key, State, Bytes>::has_room, thread_groups<Key, State, Bytes>,
                                    dealt_groups<Key, State, Bytes, MayRepeatKeys>>::type>::type;

// body(row, use) calls use(passes, key_of, add_row) with three functions for that row.
template <class Groups, class Body>
inline void reduce_rows(const KappaFrame &frame, Body body) {
    note_row(frame.inputs[0], no_row);
    Groups(frame.reduction).reduce(frame.first, frame.count, body);
}

// The phases that do not read rows.
template <class Key, class State>
inline void tend_groups(const KappaFrame &frame) {
    const KappaReduction &table = frame.reduction;
    const KappaChunk *input = frame.inputs[0];
    const without_row merging;

    if (table.phase == KAPPA_REDUCE_OUTPUT)
        return for_each_row(frame, [&](int64_t row, int64_t place) {
            Key::load(table.groups, row).store(frame.output, place);
            cells_of<State>(frame.output)[place] = cells_of<State>(table.groups)[row];
        });
    for_my_turns(frame.first, frame.count, [&](int64_t row, bool is_there) {
        partial<Key, State> group = {Key(), State()};
        uint32_t known = no_group;

        if (is_there && table.phase == KAPPA_REDUCE_STATES) {
            group.key = Key::load(input, row);
            group.state = cells_of<State>(input)[row].state;
        } else if (is_there) {
            known = group_of_replica(table, row);
            is_there = read_spare_cell(table, row, group.state);
        }
        deposit(table, group, is_there, known);
    });
}

} // namespace kappa::detail
