// The first thousand or so groups that a block meets, in shared memory. A lock there costs a few dozen cycles, where
// one in the table costs several trips to the GPU's memory. It also works for any state, and leaves the arithmetic as
// it is.
#pragma once

#include "kappa/steps/groups.cuh"
#include "kappa/steps/partial_groups.cuh"

namespace kappa::detail {

// A block of the CPU device is one thread.
#ifdef KAPPA_CPU
inline void await_block() {
    asm volatile("" : : : "memory");
}

inline int count_in_block(bool condition) {
    return condition;
}

inline unsigned lanes_here() {
    return 1;
}

inline int count_in_lanes(unsigned, bool condition) {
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

inline unsigned lanes_here() {
    return __activemask();
}

inline int count_in_lanes(unsigned lanes, bool condition) {
    return __popc(__ballot_sync(lanes, condition));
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

// Raw memory, since a Key has a constructor. The threads' own groups use it first.
template <int Bytes>
inline unsigned char *block_memory() {
    alignas(8) static __shared__ unsigned char memory[Bytes];

    return memory;
}

template <class Key, class State, int Bytes>
class block_groups {
    static constexpr int warps = row_block_threads / 32;
    // Of this many groups, one is hot: every warp has its own state for it, so that few keys do not mean few locks.
    static constexpr int hot_share = 32;
    static constexpr int share_bytes =
        hot_share * (sizeof(Key) + 2 * sizeof(uint16_t)) + (hot_share + warps - 1) * (sizeof(State) + sizeof(uint32_t));
    static constexpr int hot = Key::count == 0 || sizeof(State) > 128 ? 0 : (Bytes - 8) / share_bytes;

  public:
    using Group = partial<Key, State>;
    static constexpr int capacity = hot * hot_share;

    static block_groups &mine() {
        static_assert(sizeof(block_groups) <= Bytes);
        return *(block_groups *)block_memory<Bytes>();
    }

    // All threads call this first, once they are done with what they had there.
    void take_memory() {
        await_block();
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

    // False if there is no room for its key.
    bool merge(Group &group) {
        const int number = find(group.key);
        const int warp = threadIdx.x / 32;
        const int place = number < hot && warp > 0 ? capacity + (warp - 1) * hot + number : number;
        const unsigned lanes = lanes_here();
        bool is_done = number == capacity;

        // The lanes keep in step, so none spins while another of them holds its lock.
#pragma unroll 1
        for (int tries = 1;; tries++) {
            is_done = is_done || try_merge(place, group.state);
            const int waiting = count_in_lanes(lanes, !is_done);

            if (waiting == 0)
                return number < capacity;
            // So many have mostly the same keys, as in sorted rows.
            if (waiting > 8 && tries == 1 && !is_done)
                is_done = !merge_in_warp(group_number{(uint32_t)place}, place, group.state);
            keep_waiting(tries);
        }
    }

    // All threads call this last, and each visits some of the groups. A hot one comes in parts.
    template <class Visit>
    void for_each(Visit visit) {
        await_block();
        for (int place = threadIdx.x; place < state_count; place += blockDim.x) {
            const int number = place < capacity ? place : (place - capacity) % hot;

            if (locks[place] == used)
                visit(Group{keys[number], states[place]});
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

    bool try_merge(int place, const State &state) {
        if (acquire_in_block(&locks[place], locked) & locked)
            return false;
        states[place].merge(state);
        release_in_block(&locks[place], used);
        return true;
    }

    // The key's number, or `capacity`. At most half the slots have numbers, so a search ends.
    int find(const Key &key) {
        uint32_t probe = (uint32_t)((key.hash() >> 32) * slot_count >> 32);

        for (int tries = 1;;) {
            const int seen = *(volatile uint16_t *)&slots[probe];

            if (seen >= first_number) {
                if (key.is_same(keys[seen - first_number]))
                    return seen - first_number;
                probe = probe + 1 == slot_count ? 0 : probe + 1;
            } else if (seen == empty && *(volatile int *)&count >= capacity) {
                return capacity;
            } else if (seen == empty && atomicCAS(&slots[probe], (uint16_t)empty, (uint16_t)claimed) == empty) {
                add_key(probe, key);
            } else {
                keep_waiting(tries++);
            }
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

template <class Block>
KAPPA_APART bool merge_into_block(typename Block::Group group) {
    const without_row merging;

    return Block::mine().merge(group);
}

} // namespace kappa::detail
