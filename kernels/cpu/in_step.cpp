// Between two waits, the lanes of a warp run one after another: a round. Older CUDA code expects them to run each
// instruction together, as in `s[t] += s[t + 2]; s[t] += s[t + 1];`. The two orders give a lane different values if
//
// - it runs a store, and then reads a place that a later lane fills with the same store (a reduction);
// - it reads a place that an earlier lane filled with some store, and then runs that store itself (a scan); or
// - it reads a place that a later lane sets, and then reads too (a broadcast).
//
// Flags and counters are shared without a wait as well, but any order suits them. They differ in that several lanes
// write one place, or poll it, or write to places that do not follow from their lane numbers.
#include "in_step.h"

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace kappa::cpu {
namespace {

constexpr unsigned warp_size = 32;
constexpr unsigned no_lane = ~0u;

struct Access {
    unsigned lane;
    const char *address;
    const void *instruction;
    uint64_t time;
};

struct Reader {
    unsigned lane = no_lane;
    unsigned reads = 0;
    uint64_t time = 0; // of the last
};

// A place that was read or written as volatile.
struct Place {
    uint64_t round = 0;
    const void *key = nullptr;
    Reader last = {}, previous = {};
    unsigned writer = no_lane;
    const void *store = nullptr;
    bool is_written_unread = false;

    const Reader &reader_other_than(unsigned lane) const { return last.lane == lane ? previous : last; }
};

// A store instruction, and the first time that each lane ran it.
struct Store {
    uint64_t round = 0;
    const void *key = nullptr;
    unsigned lanes = 0;
    uint64_t times[warp_size] = {};
    Access first = {}, second = {};
    bool is_scattered = false;
    unsigned read_ahead_by = no_lane; // that lane has read what an earlier one stored with it
    bool is_out_of_step = false;

    bool ran_before(const Reader &reader) const {
        return reader.lane != no_lane && (lanes >> reader.lane & 1) && times[reader.lane] < reader.time;
    }

    void add(const Access &access) {
        if (lanes >> access.lane & 1)
            return;
        const int count = __builtin_popcount(lanes);
        if (count < 2)
            (count == 0 ? first : second) = access;
        else
            is_scattered |= (access.address - first.address) * int(second.lane - first.lane) !=
                            (second.address - first.address) * int(access.lane - first.lane);
        lanes |= 1u << access.lane;
        times[access.lane] = access.time;
    }

    // Any two addresses are evenly spaced, so two count only as neighbours.
    bool has_place_for_each_lane() const {
        const int count = __builtin_popcount(lanes);
        return count >= 2 && !is_scattered && second.address != first.address &&
               (count > 2 || std::abs(second.address - first.address) <= int(sizeof(double)));
    }
};

thread_local uint64_t current_round;

// An entry gives way only if a few others have about the same hash. Code that needs a warp in step shows it in many
// places.
template <class Entry, int Bits>
class Table {
  public:
    Entry *find(const void *key) {
        Entry &entry = slot(key);
        return entry.round == current_round && entry.key == key ? &entry : nullptr;
    }

    Entry &find_or_add(const void *key) { return find(key) ? slot(key) : slot(key) = Entry{current_round, key}; }

  private:
    Entry &slot(const void *key) {
        Entry *const first = entries + (uintptr_t(key) * 0x9E3779B97F4A7C15u >> (64 - Bits));
        for (Entry *entry = first; entry < first + probes; entry++)
            if (entry->round != current_round || entry->key == key)
                return *entry;
        return *first;
    }

    static constexpr int probes = 4;
    Entry entries[(1 << Bits) + probes];
};

bool is_set_flag(const char *address, unsigned size) {
    const uint64_t one = 1;
    return size == 1 || (size <= sizeof(one) && memcmp(address, &one, size) == 0);
}

class Watcher {
  public:
    Access begin(unsigned rank, const void *address, const void *instruction) {
        if (rank / warp_size != warp)
            start_round();
        warp = rank / warp_size;
        return {rank % warp_size, static_cast<const char *>(address), instruction, ++time};
    }

    bool load(const Access &access, unsigned size) {
        Place &place = places.find_or_add(access.address);
        if (place.last.lane != access.lane) {
            place.previous = place.last;
            place.last = {access.lane};
        }
        place.last.reads++;
        place.last.time = access.time;
        if (place.writer == access.lane)
            return place.is_written_unread && place.previous.reads == 1 && !is_set_flag(access.address, size);
        if (Store *store = place.writer == no_lane ? nullptr : stores.find(place.store))
            store->read_ahead_by = access.lane;
        return false;
    }

    bool store(const Access &access, bool is_volatile) {
        Place *place = is_volatile ? &places.find_or_add(access.address) : places.find(access.address);
        Store &store = stores.find_or_add(access.instruction);
        store.add(access);
        if (!place)
            return false;

        const bool is_own = place->writer == no_lane || place->writer == access.lane;
        store.is_out_of_step |=
            is_own && (store.read_ahead_by == access.lane || store.ran_before(place->reader_other_than(access.lane)));
        place->is_written_unread = is_own && place->last.lane != access.lane;
        place->writer = access.lane;
        place->store = access.instruction;
        return store.is_out_of_step && store.has_place_for_each_lane();
    }

  private:
    unsigned warp = 0;
    uint64_t time = 0;
    Table<Place, 11> places;
    Table<Store, 8> stores;
};

} // namespace

void start_round() {
    current_round++;
}

} // namespace kappa::cpu

extern "C" bool kappa_cpu_needs_step(unsigned rank, const void *address, unsigned size, bool is_store, bool is_volatile,
                                     const void *instruction) {
    thread_local const auto watcher = std::make_unique<kappa::cpu::Watcher>();
    const auto access = watcher->begin(rank, address, instruction);
    return is_store ? watcher->store(access, is_volatile) : watcher->load(access, size);
}
