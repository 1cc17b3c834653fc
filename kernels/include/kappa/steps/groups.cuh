// The table of groups that a reduction fills: a hash of keys, and a locked cell for each group's state.
#pragma once

#include "kappa/sql/initcond.cuh"
#include "kappa/sql/tallies.cuh"
#include "kappa/steps/keys.cuh"
#include "kappa/steps/partial_groups.cuh"

namespace kappa::detail {

// On a GPU each acquire empties the whole multiprocessor's cache. So a slot is read without one, unless the keys have a
// heap. What is then read at an address that depends on the slot must bypass that cache.
#ifdef KAPPA_CPU
template <bool Acquires>
inline uint32_t load_slot(const uint32_t *word) {
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

inline void store_release(uint32_t *word, uint32_t value) {
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

inline bool take_lock(uint32_t *word) {
    uint32_t unclaimed = 0;

    return __atomic_compare_exchange_n(word, &unclaimed, 1, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}
#else
template <bool Acquires>
inline uint32_t load_slot(const uint32_t *word) {
    uint32_t value;

    if constexpr (Acquires)
        asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    else
        asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    return value;
}

inline void store_release(uint32_t *word, uint32_t value) {
    asm volatile("st.release.gpu.u32 [%0], %1;" : : "l"(word), "r"(value) : "memory");
}

inline bool take_lock(uint32_t *word) {
    uint32_t old;

    asm volatile("atom.acquire.gpu.cas.b32 %0, [%1], 0, 1;" : "=r"(old) : "l"(word) : "memory");
    return old == 0;
}
#endif

// A key that another thread of this launch has stored.
template <class T>
inline optional<T> fresh_key(const KappaChunk *groups, int index, int64_t row) {
    const column<T> keys = slice<T>(groups, index, row, 1);
    optional<T> key = T();

    if constexpr (sizeof(T) <= sizeof(uint64_t)) {
        key.stored = *(const volatile T *)keys.values;
    } else {
        uint64_t words[sizeof(T) / 8];

        static_assert(sizeof(words) == sizeof(T));
        for (unsigned i = 0; i < sizeof(T) / 8; i++)
            words[i] = ((const volatile uint64_t *)keys.values)[i];
        memcpy((void *)&key.stored, words, sizeof(T));
    }
    key.is_present = !*(const volatile uint8_t *)keys.nulls;
    return key;
}

// The thread that holds a word may have raised an error, and then never lets go.
inline void await_other_thread() {
    if (*(volatile int32_t *)&kappa_module.has_failed)
        end_thread();
    __nanosleep(20);
}

template <class State>
struct cell {
    uint32_t lock;
    uint32_t is_used;
    State state;
};

// A chunk of groups has the keys' columns, and then the cells.
template <class State>
inline cell<State> *cells_of(const KappaChunk *groups) {
    return (cell<State> *)KAPPA_PLANE(groups, KAPPA_COLUMNS(groups)[groups->column_count - 1].values);
}

// A lane without a state gives no place.
template <class State>
inline void merge_into(cell<State> *place, const State &state) {
    while (count_in_warp(place != nullptr) > 0) {
        if (place && take_lock(&place->lock)) {
            place->state.merge(state);
            place->is_used = 1;
            store_release(&place->lock, 0);
            place = nullptr;
        }
        if (count_in_warp(place != nullptr) > 0)
            await_other_thread();
    }
}

enum : uint32_t { slot_empty, slot_claimed, slot_overflowed, slot_first_group };

// If State::is_tallied, a spare cell holds tallies instead, and has their pivot in place of its lock. Each group that
// has no spare cells then has one of these too.
template <class State>
struct tally_cell {
    uint64_t pivot;
    State tally;
};

// A table that overflows is thrown away. The engine sees that from its counts.
template <class Key, class State>
inline bool add_group(const KappaReduction &table, uint32_t *slot, const Key &key, const State &state) {
    const int64_t group = take_from(&table.groups->rows, 1);
    bool fits = group < table.layout->capacity;

    if (fits) {
        key.store(table.layout, group);
        cells_of<State>(table.layout)[group] = {0, 1, state};
        for (unsigned i = 0; State::is_tallied && table.tallies && i < sizeof(tally_cell<State>) / 8; i++)
            ((uint64_t *)((tally_cell<State> *)table.tallies + group))[i] = 0;
        fits = !Key::has_heap ||
               *(volatile int64_t *)&table.layout->heap_used <= KAPPA_COLUMNS(table.layout)[0].heap_bytes;
    }
    store_release(slot, fits ? (uint32_t)group + slot_first_group : slot_overflowed);
    return fits;
}

constexpr uint32_t no_group = ~0U;

// Returns the number of the group that the state is yet to be merged into. A new group starts with the state instead.
// Groups are numbered as they come, so the frequent ones tend to get low numbers.
template <class Key, class State>
inline uint32_t find_or_add_group(const KappaReduction &table, const partial<Key, State> &group, uint64_t hash,
                                  bool is_searching) {
    uint32_t number = no_group;

    for (slot_search search(hash); count_in_warp(is_searching) > 0;) {
        uint32_t *slot = table.slots + (search.place & table.slot_mask);
        const uint32_t seen = is_searching ? load_slot<Key::has_heap>(slot) : slot_claimed;
        const bool is_mine =
            seen == slot_empty && atomicCAS(slot, (uint32_t)slot_empty, (uint32_t)slot_claimed) == slot_empty;
        const bool waits = is_searching && !is_mine && seen <= slot_claimed;
        bool overflows = seen == slot_overflowed;

        await_warp();
        if (is_mine)
            overflows = !add_group(table, slot, group.key, group.state);
        if (count_in_warp(overflows) > 0)
            end_thread();
        if (seen >= slot_first_group) {
            if (group.key.is_same(Key::load_fresh(table.layout, seen - slot_first_group)))
                number = seen - slot_first_group;
            else
                search.go_on();
        }
        is_searching &= !is_mine && number == no_group;
        if (count_in_warp(waits) > 0)
            await_other_thread();
    }
    return number;
}

// Low-numbered groups have spare cells, so that thousands of warps do not queue for one lock. Each level has
// 2^replica_bits of them: the first for groups below 2^KAPPA_FIRST_LEVEL, and each next one for twice as many. Where
// there are tallies, a group's odd cells stay for the states that no tally can take.
template <class State>
inline cell<State> *spare_cell(const KappaReduction &table, uint32_t group, bool for_tally) {
    const int level = max(KAPPA_FIRST_LEVEL, 32 - __clz((int)group));
    const uint32_t copies = 1U << (table.replica_bits - level);
    const uint32_t warp = ((blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x) / 32;
    const uint32_t copy = State::is_tallied ? 2 * warp + !for_tally : warp;

    return (cell<State> *)table.replicas + ((level - KAPPA_FIRST_LEVEL) << table.replica_bits) + group * copies +
           (copy & (copies - 1));
}

// Returns the cell whose lock the state needs, or nullptr once a tally has taken it.
template <class State>
inline cell<State> *tally_or_find_cell(const KappaReduction &table, uint32_t group, const State &state) {
    bool has_spare = table.replica_bits != 0 && group >> table.replica_bits == 0;

    if constexpr (State::is_tallied) {
        bool can_add = has_spare || table.tallies;

        State::for_each([&](auto aggregate, auto member) { can_add &= can_tally(aggregate, state.*member); });
        if (can_add) {
            tally_cell<State> &spare = has_spare ? *(tally_cell<State> *)spare_cell<State>(table, group, true)
                                                 : ((tally_cell<State> *)table.tallies)[group];

            State::for_each([&](auto aggregate, auto member) {
                add_to_tally(aggregate, spare.tally.*member, state.*member, spare.pivot);
            });
            return nullptr;
        }
        // A group of the last level has just the one for its tally.
        has_spare = has_spare && group >> (table.replica_bits - 1) == 0;
    }
    return has_spare ? spare_cell<State>(table, group, false) : cells_of<State>(table.layout) + group;
}

// `Group` is a partial or a reference to one.
template <class Key, class State, class Group>
KAPPA_APART void merge_into_table(KappaReduction table, Group group, bool has_group, uint32_t known) {
    const without_row merging;
    const bool is_known = known != no_group;
    const uint64_t hash = has_group && !is_known ? group.key.hash() : known;
    const bool is_first = merge_in_warp(group.key, hash, group.state, has_group);
    const uint32_t found = find_or_add_group(table, group, hash, is_first && !is_known);
    cell<State> *place = nullptr;

    if (is_first && is_known)
        place = cells_of<State>(table.layout) + known;
    else if (found != no_group)
        place = tally_or_find_cell(table, found, group.state);
    merge_into(place, group.state);
}

// If the group's number is `known`, the key must be Key(), and the state goes straight to the group's own cell.
template <class Key, class State>
inline void deposit(const KappaReduction &table, const partial<Key, State> &group, bool has_group,
                    uint32_t known = no_group) {
    using Group = partial<Key, State>;

    if (count_in_warp(has_group) == 0)
        return;
    if constexpr (is_in_memory<State>)
        // A copy would double the stack that this takes, and no caller looks at the group again.
        merge_into_table<Key, State, Group &>(table, const_cast<Group &>(group), has_group, known);
    else
        merge_into_table<Key, State, Group>(table, group, has_group, known);
}

// These are counted through the spare cells that are in use, and then through the other groups' tallies.
inline uint32_t group_of_replica(const KappaReduction &table, int64_t replica) {
    const int level = KAPPA_FIRST_LEVEL + (int)(replica >> table.replica_bits);

    if (replica >= table.replica_count)
        return (uint32_t)(replica - table.replica_count) + (1U << table.replica_bits);
    return (uint32_t)(replica & ((1 << table.replica_bits) - 1)) >> (table.replica_bits - level);
}

// False if nothing has been added to it.
template <class State>
inline bool read_tallies(const tally_cell<State> &spare, State &state) {
    uint64_t words[sizeof(State) / 8];
    uint64_t any = 0;

    memcpy(words, &spare.tally, sizeof(State));
    for (uint64_t word : words)
        any |= word;
    memcpy((void *)&state, words, sizeof(State));
    State::for_each([&](auto aggregate, auto member) { read_tally(aggregate, state.*member, spare.pivot); });
    return any != 0;
}

// False if nothing has been merged into it.
template <class State>
inline bool read_spare_cell(const KappaReduction &table, int64_t replica, State &state) {
    if constexpr (State::is_tallied) {
        const bool is_spare = replica < table.replica_count;
        const uint32_t group = group_of_replica(table, replica);

        if (replica % 2 == 0 || group >> (table.replica_bits - 1) != 0)
            return read_tallies(is_spare ? ((tally_cell<State> *)table.replicas)[replica]
                                         : ((tally_cell<State> *)table.tallies)[group],
                                state);
    }
    const cell<State> &spare = ((cell<State> *)table.replicas)[replica];

    state = spare.state;
    return spare.is_used;
}

} // namespace kappa::detail
