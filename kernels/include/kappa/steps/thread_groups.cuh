// Reducing into small states. Each thread keeps those of the first few keys that it meets in shared memory. If they
// prove too few, the threads of a block pool that memory for many more.
#pragma once

#include "kappa/steps/block_groups.cuh"
#include "kappa/steps/turns.cuh"

namespace kappa::detail {

// `Bytes` is the shared memory that a block has for its groups.
template <class Key, class State, int Bytes>
class thread_groups {
    using Group = partial<Key, State>;
    using Block = block_groups<Key, State, Bytes>;
    // An odd number of words apart, neighbouring threads use different banks.
    static constexpr int stride = (sizeof(Group) / 8 | 1) * 8;
#ifdef KAPPA_CPU
    static constexpr int threads = 1;
    static constexpr int places = sizeof(Group) <= 256 ? 8 : 0;
#else
    static constexpr int threads = row_block_threads;
    static constexpr int places = Bytes / (threads * stride);
#endif

  public:
    static constexpr bool has_room = places >= 4;
    static constexpr bool reads_in_turn = true;
    static constexpr int least_blocks(bool is_light) {
        return !is_light ? 0 : sizeof(State) <= 16 ? 4 : 3;
    }

    explicit thread_groups(const KappaReduction &table) : table(table) {}

    template <class Body>
    void reduce(int64_t first, int64_t count, Body body) {
        for_my_turns(first, count, [&](int64_t row, bool is_there) {
            // A group that the thread cannot keep waits here until the warp is together again.
            Group passed;
            bool has_passed = false;

            if (is_there) {
                note_row(row);
                body(row, [&](auto passes, auto key_of, auto add_row) {
                    if (passes())
                        has_passed = !add(key_of(), add_row, passed);
                });
            }
            pass_on(passed, has_passed);
        });
        deposit_places();
        if (is_pooled)
            Block::mine().deposit_all(table);
    }

  private:
    // Registers cannot be indexed, and the body needs them.
    Group &at(int place) {
        return *(Group *)(memory + (place * threads + thread_in_block()) * stride);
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

    // `add` is false if the row has become `passed` instead. All threads of the block call `pass_on` together.
#ifdef KAPPA_CPU
    // A thread has its block to itself, so it adds to the pool's states in place too.
    State *state_for(const Key &key) {
        if (is_pooled)
            return ((Block *)memory)->unshared_state(key);
        const int place = place_for(key);

        return place < places ? &at(place).state : nullptr;
    }

    template <class Add>
    bool add(const Key &key, Add add_row, Group &passed) {
        State *kept = state_for(key);

        add_row(kept ? *kept : (passed = {key, State()}).state);
        return kept != nullptr;
    }

    void pass_on(Group &group, bool has_group) {
        if (!has_group)
            return;
        deposit(table, group, true);
        if (!is_pooled)
            pool();
    }
#else
    template <class Add>
    bool add(const Key &key, Add add_row, Group &passed) {
        const int place = is_pooled ? places : place_for(key);
        State state = place < places ? at(place).state : State();

        add_row(state);
        if (place < places)
            at(place).state = state;
        else
            passed = {key, state};
        return place < places;
    }

    void pass_on(Group &group, bool has_group) {
        if (is_pooled) {
            const without_row merging;

            has_group &= !Block::mine().merge(group, has_group);
        }
        deposit(table, group, has_group);
        has_deposited |= has_group;
        if (!is_pooled)
            review();
    }

    // The first review is as soon as a thread can have run out of places, and each next one twice as late.
    void review() {
        const uint32_t past = ++turns - places;

        if ((int)past <= 0 || (past & (past - 1)) != 0)
            return;
        if (count_in_block(has_deposited) * 8 > (int)blockDim.x)
            pool();
        has_deposited = false;
    }

    uint32_t turns = 0;
    bool has_deposited = false;
#endif

    void deposit_places() {
#pragma unroll 1
        for (int place = 0; place < places; place++)
            deposit(table, at(place), place < used);
        used = 0;
    }

    void pool() {
        deposit_places();
        Block::mine().take_memory();
        is_pooled = true;
    }

    const KappaReduction &table;
    unsigned char *const memory = block_memory<Bytes>();
    int used = 0;
    bool is_pooled = false;
};

} // namespace kappa::detail
