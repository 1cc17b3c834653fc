// The kernel of a reduction. Each thread keeps the states of the first few keys that it meets. If those prove too few,
// the threads of a block pool their shared memory for many more. The rest, and all at the end, are merged into the
// table. Key and State are generated. Rows come in any order.
#pragma once

#include "kappa/steps/block_groups.cuh"
#include "kappa/steps/groups.cuh"

namespace kappa::detail {

template <class Key, class State>
inline void merge_into_table(const KappaReduction &table, partial<Key, State> &group) {
    const without_row merging;
    const uint64_t hash = group.key.hash();

    if (merge_in_warp(group.key, hash, group.state))
        merge_into_group(table, find_group<Key, State>(table, group.key, hash), group.state);
}

template <class Key, class State>
KAPPA_APART void deposit(KappaReduction table, partial<Key, State> group) {
    merge_into_table(table, group);
}

// A copy would double the stack that this takes, and no caller looks at the group again.
template <class Key, class States>
KAPPA_APART void deposit(KappaReduction table, const partial<Key, many_states<States>> &group) {
    merge_into_table(table, const_cast<partial<Key, many_states<States>> &>(group));
}

// The groups that a thread adds its rows to. `Bytes` is the shared memory that its block has for them.
template <class Key, class State, int Bytes>
class thread_groups {
  public:
    explicit thread_groups(const KappaReduction &table) : table(table) {}

    template <class Add>
    void add(const Key &key, Add add_row) {
        if constexpr (places == 1) {
            if (used == 0 || !key.is_same(only.key)) {
                if (used == 1)
                    pass_on(only);
                only = {key, State()};
                used = 1;
            }
            add_row(only.state);
        } else {
            const int place = is_pooled ? places : place_for(key);
            State state = place < places ? at(place).state : State();

            add_row(state);
            if (place < places)
                at(place).state = state;
            else
                pass_on({key, state});
        }
    }

    // All threads of the block call this together, before each turn of rows.
    void begin_turn() {
        if constexpr (Block::capacity > 0) {
            // The first review is as soon as a thread can have run out of places, and each next one twice as late.
            const uint32_t past = turn++ - places;

            if (is_pooled || (int)past <= 0 || (past & (past - 1)) != 0)
                return;
            if (count_in_block(has_passed_on) * 8 > (int)blockDim.x)
                pool();
            has_passed_on = false;
        }
    }

    void finish() {
#pragma unroll 1
        for (int place = 0; place < places; place++) {
#ifndef KAPPA_CPU
            __syncwarp();
#endif
            if (place < used)
                deposit(table, at(place));
        }
        if constexpr (Block::capacity > 0)
            if (is_pooled)
                Block::mine().for_each([&](const Group &group) { deposit(table, group); });
    }

  private:
    using Group = partial<Key, State>;
    using Block = block_groups<Key, State, Bytes>;
    // An odd number of words apart, neighbouring threads use different banks.
    static constexpr int stride = (sizeof(Group) / 8 | 1) * 8;
    static constexpr int fitting = Bytes / (row_block_threads * stride);
    static constexpr int places = Key::count == 0 || fitting < 1 ? 1 : fitting;

    // Registers cannot be indexed, and the body needs them.
    Group &at(int place) {
        if constexpr (places == 1)
            return only;
        else
            return *(Group *)(block_memory<Bytes>() + (place * row_block_threads + threadIdx.x) * stride);
    }

    // `places` if there is no room for it.
    int place_for(const Key &key) {
        int place = 0;

        while (place < used && !key.is_same(at(place).key))
            place++;
        if (place == used && used < places)
            at(used++) = {key, State()};
        return place;
    }

    void pass_on(const Group &group) {
        has_passed_on = true;
        if constexpr (Block::capacity > 0)
            if (is_pooled && merge_into_block<Block>(group))
                return;
        deposit(table, group);
    }

    void pool() {
        Group kept[places];
        const int count = places == 1 ? 0 : used;

#pragma unroll 1
        for (int place = 0; place < count; place++)
            kept[place] = at(place);
        Block::mine().take_memory();
        is_pooled = true;
        used -= count;
#pragma unroll 1
        for (int place = 0; place < count; place++)
            pass_on(kept[place]);
    }

    Group only;
    const KappaReduction &table;
    int used = 0;
    uint32_t turn = 0;
    bool has_passed_on = false;
    bool is_pooled = false;
};

inline uint32_t thread_count() {
    return gridDim.x * blockDim.x;
}

// Reads one of the thread's rows. A thread waits for each row, so it has the next one brought from memory meanwhile.
template <class T>
inline optional<T> read_in_turn(const input_column<T> &column, uint32_t row) {
#ifndef KAPPA_CPU
    if (row + thread_count() < (uint32_t)column.count)
        asm volatile("prefetch.global.L2 [%0];"
                     :
                     : "l"(__cvta_generic_to_global(column.values + (row + thread_count()))));
#endif
    return column.value_or_null(row);
}

// Rows are counted in 32 bits, which saves registers. Calls body(row) for this thread's share of [first, first +
// count). The threads of a block take the same number of turns.
template <class Begin, class Body>
inline void for_my_rows(int64_t first, int64_t count, Begin begin_turn, Body body) {
#ifdef KAPPA_CPU
    const uint32_t start = first + count * blockIdx.x / gridDim.x, step = 1;
    const uint32_t end = first + count * (blockIdx.x + 1) / gridDim.x;
#else
    const uint32_t start = first + blockIdx.x * blockDim.x, step = thread_count();
    const uint32_t end = first + count;
#endif

    for (uint32_t row = start; row < end; row += step) {
        begin_turn();
        if (row + threadIdx.x < end)
            body(row + threadIdx.x);
    }
}

template <class Body>
inline void for_my_rows(int64_t first, int64_t count, Body body) {
    for_my_rows(
        first, count, [] {}, body);
}

inline const KappaChunk *chunk_to_reduce(const KappaFrame &frame) {
    return frame.reduction.chunks ? frame.reduction.chunks[blockIdx.y] : frame.inputs[0];
}

// Calls body(row, groups), which adds the row to its group.
template <class Key, class State, int BlockBytes, class Body>
inline void reduce_rows(const KappaFrame &frame, Body body) {
    const KappaChunk *chunk = chunk_to_reduce(frame);
    thread_groups<Key, State, BlockBytes> groups(frame.reduction);

    for_my_rows(
        frame.first, frame.reduction.chunks ? chunk->rows : frame.count, [&] { groups.begin_turn(); },
        [&](int64_t row) {
            note_row(chunk, row);
            body(row, groups);
        });
    groups.finish();
}

// The phases that do not read rows.
template <class Key, class State>
inline void tend_groups(const KappaFrame &frame) {
    const KappaReduction &table = frame.reduction;
    const KappaChunk *input = frame.inputs[0];
    const without_row merging;

    if (table.phase == KAPPA_REDUCE_STATES) {
        for_my_rows(frame.first, frame.count, [&](int64_t row) {
            deposit(table, partial<Key, State>{Key::load(input, row), cells_of<State>(input)[row].state});
        });
    } else if (table.phase == KAPPA_REDUCE_FOLD) {
        for_my_rows(0, frame.count, [&](int64_t replica) {
            const uint32_t group = group_of_replica(table, replica);
            State state;

            if (read_spare_cell(table, replica, state) && merge_in_warp(group_number{group}, group, state))
                merge_into(cells_of<State>(table.groups) + group, state);
        });
    } else {
        for_each_row(frame, [&](int64_t row, int64_t place) {
            Key::load(table.groups, row).store(frame.output, place);
            cells_of<State>(frame.output)[place] = cells_of<State>(table.groups)[row];
        });
    }
}

} // namespace kappa::detail
