// KappaPlan's kernel. Rows are added to states in each thread; those are merged in the warp, and then into the table.
// Key and State are generated. Rows come in any order.
#pragma once

#include "kappa/steps/groups.cuh"
#include "kappa/steps/many_states.cuh"

namespace kappa::detail {

#ifdef KAPPA_CPU
template <class Key, class State>
inline bool merge_in_warp(const Key &, uint64_t, State &) {
    return true;
}
#else
template <class T>
inline T shuffle_from(unsigned lanes, T value, int lane) {
    int words[(sizeof(T) + 3) / 4] = {};

    memcpy(words, &value, sizeof(T));
    for (int &word : words)
        word = __shfl_sync(lanes, word, lane);
    memcpy(&value, words, sizeof(T));
    return value;
}

// Among the threads that are here together, the first with each key gets their states, and alone returns true.
template <class Key, class State>
inline bool merge_in_warp(const Key &key, uint64_t hash, State &state) {
    const unsigned lanes = __activemask();
    const int lane = threadIdx.x % 32;
    const int first = __ffs(__match_any_sync(lanes, hash)) - 1;
    const bool is_same = key.is_same(shuffle_from(lanes, key, first));
    const unsigned peers = __match_any_sync(lanes, is_same ? first : 32 + lane);
    const int rank = __popc(peers & ((1U << lane) - 1));
    unsigned later = peers & ~((2U << lane) - 1);

    for (int stride = 1; __any_sync(lanes, later != 0 && rank == 0); stride *= 2) {
        const bool remains = rank % (2 * stride) == 0;
        const State other = shuffle_from(lanes, state, later ? __ffs(later) - 1 : lane);

        if (remains && later)
            state.merge(other);
        later &= __ballot_sync(lanes, remains);
    }
    return rank == 0;
}
#endif

template <class Key, class State>
struct partial {
    Key key;
    State state;
};

template <class Key, class State>
inline void merge_into_table(const KappaReduction &table, partial<Key, State> &group) {
    const without_row merging;
    const uint64_t hash = group.key.hash();

    if (merge_in_warp(group.key, hash, group.state))
        merge_into(cell_for<State>(table, find_group<Key, State>(table, group.key, hash)), group.state);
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

// The first keys that a thread meets keep their places, and the last place follows runs of equal keys.
template <class Key, class State>
class thread_groups {
  public:
    explicit thread_groups(const KappaReduction &table) : table(table) {}

    template <class Add>
    void add(const Key &key, Add add_row) {
        int place = 0;

        while (place < used && !key.is_same(at(place).key))
            place++;
        if (place == used) {
            if (used == places)
                deposit(table, at(--place));
            else
                used++;
            at(place) = {key, State()};
        }
        add_row(at(place).state);
    }

    void finish() {
        for (int place = 0; place < places; place++) {
#ifndef KAPPA_CPU
            __syncwarp();
#endif
            if (place < used)
                deposit(table, at(place));
        }
    }

  private:
    using Group = partial<Key, State>;
    static constexpr int fitting = 144 / sizeof(Group); // 36 kB for a block
    static constexpr int places = Key::count == 0 || fitting < 1 ? 1 : fitting;

#ifdef KAPPA_CPU
    Group &at(int place) {
        return groups[place];
    }

    Group groups[places];
#else
    // Registers cannot be indexed, and the body needs them. Raw memory, since a Group has a constructor.
    Group &at(int place) {
        if constexpr (places == 1) {
            return only;
        } else {
            alignas(Group) __shared__ unsigned char memory[places * row_block_threads * sizeof(Group)];

            return ((Group *)memory)[place * row_block_threads + threadIdx.x];
        }
    }

    Group only;
#endif

    const KappaReduction table;
    int used = 0;
};

// Calls body(row) for this thread's share of [first, first + count).
template <class Body>
inline void for_my_rows(int64_t first, int64_t count, Body body) {
#ifdef KAPPA_CPU
    for (int64_t i = count * blockIdx.x / gridDim.x, end = count * (blockIdx.x + 1) / gridDim.x; i < end; i++)
#else
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
#endif
        body(first + i);
}

inline const KappaChunk *chunk_to_reduce(const KappaFrame &frame) {
    return frame.reduction.chunks ? frame.reduction.chunks[blockIdx.y] : frame.inputs[0];
}

// Calls body(row, groups), which adds the row to its group.
template <class Key, class State, class Body>
inline void reduce_rows(const KappaFrame &frame, Body body) {
    thread_groups<Key, State> groups(frame.reduction);
    const KappaChunk *chunk = chunk_to_reduce(frame);

    for_my_rows(frame.first, frame.reduction.chunks ? chunk->rows : frame.count, [&](int64_t row) {
        note_row(chunk, row);
        body(row, groups);
    });
    groups.finish();
}

struct group_number {
    bool is_same(const group_number &other) const { return number == other.number; }

    uint32_t number;
};

// The steps that do not read rows.
template <class Key, class State>
inline void tend_groups(const KappaFrame &frame) {
    const KappaReduction &table = frame.reduction;
    const KappaChunk *input = frame.inputs[0];
    const without_row merging;

    if (table.step == KAPPA_REDUCE_STATES) {
        for_my_rows(frame.first, frame.count, [&](int64_t row) {
            deposit(table, partial<Key, State>{Key::load(input, row), cells_of<State>(input)[row].state});
        });
    } else if (table.step == KAPPA_REDUCE_FOLD) {
        for_my_rows(0, frame.count, [&](int64_t replica) {
            cell<State> spare = ((cell<State> *)table.replicas)[replica];
            const uint32_t group = group_of_replica(table, replica);

            if (spare.is_used && merge_in_warp(group_number{group}, group, spare.state))
                merge_into(cells_of<State>(table.groups) + group, spare.state);
        });
    } else {
        for_each_row(frame, [&](int64_t row, int64_t place) {
            Key::load(table.groups, row).store(frame.output, place);
            cells_of<State>(frame.output)[place] = cells_of<State>(table.groups)[row];
        });
    }
}

} // namespace kappa::detail
