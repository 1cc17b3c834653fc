// The first several hundred groups that a block meets, in shared memory. This works for any state, and leaves the
// arithmetic as it is.
#pragma once

#include "kappa/steps/groups.cuh"

namespace kappa::detail {

// A block of the CPU device is one thread.
#ifdef KAPPA_CPU
inline void await_block() {
    asm volatile("" : : : "memory");
}

inline int count_in_block(bool condition) {
    return condition;
}

inline uint32_t acquire_in_block(const uint32_t *word, uint32_t) {
    return *word;
}

inline void release_in_block(uint32_t *word, uint32_t value) {
    *word = value;
}
#else
inline void await_block() {
    __syncthreads();
}

inline int count_in_block(bool condition) {
    return __syncthreads_count(condition);
}

// Sets bits in a word of shared memory, and returns what it was.
inline uint32_t acquire_in_block(uint32_t *word, uint32_t bits) {
    uint32_t old;

    asm volatile("atom.acquire.cta.shared.or.b32 %0, [%1], %2;"
                 : "=r"(old)
                 : "r"((uint32_t)__cvta_generic_to_shared(word)), "r"(bits)
                 : "memory");
    return old;
}

inline void release_in_block(uint32_t *word, uint32_t value) {
    asm volatile("st.release.cta.shared.u32 [%0], %1;"
                 :
                 : "r"((uint32_t)__cvta_generic_to_shared(word)), "r"(value)
                 : "memory");
}
#endif

// A barrier. A thread that an error or a full table has ended would leave its share of shared memory as it was. Such a
// launch is thrown away, so the others end too.
inline void end_with_any_thread() {
    if (count_in_block(true) != (int)blockDim.x)
        end_thread();
}

// Raw memory, since a Key has a constructor. The threads' own groups use it first.
template <int Bytes>
inline unsigned char *block_memory() {
    alignas(8) static __shared__ unsigned char memory[Bytes];
    unsigned char *address = memory;

#ifdef KAPPA_CPU
    asm("" : "+r"(address)); // or g++ would call the C library for it at each use
#endif
    return address;
}

template <class Key, class State, int Bytes>
class block_groups {
    static constexpr int warps = row_block_threads / 32;
    // Of this many groups, one is hot: every warp has its own state for it, which needs no lock.
    static constexpr int hot_share = 12;
    static constexpr int share_bytes =
        hot_share * (sizeof(Key) + 2 * sizeof(uint16_t)) + (hot_share + warps - 1) * (sizeof(State) + sizeof(uint32_t));
    static constexpr int hot = sizeof(State) > 256 ? 0 : (Bytes - 8) / share_bytes;

  public:
    using Group = partial<Key, State>;
    static constexpr int capacity = hot * hot_share;

    static block_groups &mine() {
        static_assert(sizeof(block_groups) <= Bytes);
        return *(block_groups *)block_memory<Bytes>();
    }

    // All threads call this first, once they are done with what they had there.
    void take_memory() {
        end_with_any_thread();
        for (int i = threadIdx.x; i < state_count; i += blockDim.x) {
            states[i] = State();
            locks[i] = 0;
        }
        for (int i = threadIdx.x; i < slot_count; i += blockDim.x)
            slots[i] = empty;
        if (threadIdx.x == 0)
            count = 0;
        await_block();
    }

    // All lanes of a warp call this together, also those without a group. False if there is no room for its key.
    bool merge(Group &group, bool has_group) {
        const int number = find(group.key, has_group);
        const int warp = threadIdx.x / 32;
        const bool is_hot = number < hot;
        const int place = is_hot && warp > 0 ? capacity + (warp - 1) * hot + number : number;
        // Of the lanes that write their marks to a hot state's lock, one reads its own back.
        const uint32_t mark = used * (threadIdx.x + 1);
        volatile uint32_t *marks = locks;
        bool is_done = number == capacity;

#pragma unroll 1
        for (int tries = 1;; tries++) {
            await_warp();
            if (!is_done && is_hot)
                marks[place] = mark;
            await_warp();
            if (!is_done && (is_hot ? marks[place] == mark : !(acquire_in_block(&locks[place], locked) & locked))) {
                states[place].merge(group.state);
                if (!is_hot)
                    release_in_block(&locks[place], used);
                is_done = true;
            }
            const int waiting = count_in_warp(!is_done);

            if (waiting == 0)
                return number < capacity;
            // So many have mostly the same keys, as in sorted rows.
            if (waiting > 16 && tries == 1)
                is_done = !merge_in_warp(group_number{(uint32_t)place}, place, group.state, !is_done);
            keep_waiting(tries);
        }
    }

    // For a block of one thread. nullptr if there is no room for the key.
    State *unshared_state(const Key &key) {
        const int number = find(key, true);

        if (number == capacity)
            return nullptr;
        locks[number] = used;
        return &states[number];
    }

    // All threads call this last. A hot group goes in parts.
    void deposit_all(const KappaReduction &table) {
        await_block();
        for (int first = 0; first < state_count; first += blockDim.x) {
            const bool is_there = first + (int)threadIdx.x < state_count;
            const int place = is_there ? first + threadIdx.x : 0;
            const int number = place < capacity ? place : (place - capacity) % hot;

            deposit(table, Group{keys[number], states[place]}, is_there && locks[place] != unused);
        }
    }

  private:
    static constexpr int state_count = capacity + (warps - 1) * hot;
    static constexpr int slot_count = 2 * capacity;
    enum : uint16_t { empty, claimed, first_number };
    enum : uint32_t { unused, locked, used };

    // Waits here are short, and looking for another thread's error takes long.
    static void keep_waiting(int tries) {
        if (tries % 64 == 0)
            await_other_thread();
    }

    // Multiples of the golden ratio spread evenly, so neighbouring keys hardly ever share a slot.
    static uint32_t first_slot(uint64_t hash) {
        return (uint32_t)((hash * golden_ratio >> 32) * slot_count >> 32);
    }

    // The key's number, or `capacity`. At most half the slots have numbers, so a search ends.
    int find(const Key &key, bool is_searching) {
        uint32_t probe = is_searching ? first_slot(key.hash()) : 0;
        int number = capacity;

        for (int tries = 1;; tries++) {
            const int seen = is_searching ? *(volatile uint16_t *)&slots[probe] : (int)claimed;

            if (seen >= first_number) {
                is_searching = !key.is_same(keys[seen - first_number]);
                number = is_searching ? capacity : seen - first_number;
                probe = probe + 1 == slot_count ? 0 : probe + 1;
            } else if (seen == empty && *(volatile int *)&count >= capacity) {
                is_searching = false;
            } else if (seen == empty && atomicCAS(&slots[probe], (uint16_t)empty, (uint16_t)claimed) == empty) {
                add_key(probe, key);
            }
            if (count_in_warp(is_searching) == 0)
                return number;
            keep_waiting(tries);
        }
    }

    void add_key(uint32_t probe, const Key &key) {
        const int number = atomicAdd(&count, 1);

        if (number < capacity)
            keys[number] = key;
        __threadfence_block();
        *(volatile uint16_t *)&slots[probe] = number < capacity ? number + first_number : empty;
    }

    // An array may not be empty, even where there is no room and the class is not used.
    State states[state_count + !hot];
    Key keys[capacity + !hot];
    uint32_t locks[state_count + !hot];
    uint16_t slots[slot_count + !hot];
    int count;
};

} // namespace kappa::detail
