// What is kept from one call of a body to the next: host views, private copies and named state.
#pragma once

#include "kappa/host/errors.cuh"

// Without <stdlib.h>, which would take names that are free in device code.
extern "C" void *aligned_alloc(size_t, size_t) noexcept;

namespace kappa::detail {

// Host memory that grows.
struct scratch {
    scratch() = default;
    scratch(const scratch &) = delete;
    scratch &operator=(const scratch &) = delete;
    ~scratch() {
        free(data);
        kappa_host_count(-(int64_t)capacity);
    }

    // Room for `more` bytes at the end.
    char *extend(size_t more) {
        if (!data || size + more > capacity)
            grow(size + more);
        size += more;
        return data + size - more;
    }

    char *data = nullptr;
    size_t size = 0;

  private:
    __attribute__((noinline)) void grow(size_t needed) {
        size_t wanted = max(max(needed, 2 * capacity), 64ul);
        require(kappa_host_count((int64_t)(wanted - capacity)), {"", 0});
        char *larger = (char *)aligned_alloc(64, (wanted + 63) / 64 * 64);
        if (!larger)
            fail_at({"", 0}, "53200", "the engine has no room for %zu more bytes of host memory", wanted);
        if (data)
            memcpy(larger, data, size);
        free(data);
        data = larger;
        capacity = wanted;
    }

    size_t capacity = 0;
};

inline bool lies_in(const void *address, const void *start, size_t bytes) {
    return (uintptr_t)address - (uintptr_t)start < bytes;
}

// The host's copy of some device memory.
struct mirror {
    bool overlaps(const void *start, size_t bytes) const {
        return device == start || lies_in(device, start, bytes) || lies_in(start, device, contents.size);
    }

    mirror *next;
    const void *device;
    size_t element_bytes;
    scratch contents;
    scratch pristine;        // the device's contents when last seen, which tell what the body has changed
    bool is_touched = false; // the body may have changed the contents
    bool is_stale = true;
    int64_t width = -1; // of the arrays whose entries these are, once checked
};

// A plane of a side table that this flow may have written to.
struct private_copy {
    private_copy *next;
    const char *original;
    size_t bytes;
    char *copy;
};

struct named_object {
    virtual ~named_object() = default;

    named_object *next = nullptr;
    scratch name;
    const void *type = nullptr;
};

struct recorded_launch;

class flow {
  public:
    flow() = default;
    flow(const flow &) = delete;
    flow &operator=(const flow &) = delete;

    ~flow() {
        while (named_object *object = objects) {
            objects = object->next;
            delete object;
        }
        while (private_copy *copy = copies) {
            copies = copy->next;
            kappa_host_free(copy->copy);
            delete copy;
        }
        forget(nullptr, SIZE_MAX);
    }

    __attribute__((noinline)) mirror &view(const void *device, size_t bytes, size_t element_bytes, site at) {
        mirror *found = find_mirror(device, bytes);
        if (!found) {
            found = mirrors = new mirror{mirrors, device, element_bytes, {}, {}};
            found->contents.extend(bytes);
        }
        if (found->is_stale || work_is_invisible) {
            const void *source = readable(device);
            require(kappa_host_download(found->contents.data, source, bytes), at);
            remember(*found);
        }
        return *found;
    }

    mirror *find_mirror(const void *device, size_t bytes) const {
        mirror *found = mirrors;
        while (found && (found->device != device || found->contents.size != bytes))
            found = found->next;
        return found;
    }

    __attribute__((noinline)) void upload(void *device, size_t bytes, site at) {
        mirror *found = find_mirror(device, bytes);
        if (!found)
            fail_at(at, "38000", "%s", "upload() has nothing to write back before a call of host()");
        found->is_touched = false;
        require(kappa_host_upload(for_writing(device, bytes, at), found->contents.data, bytes), at);
        remember(*found);
    }

    // Before work that may read anywhere.
    void write_back_views() {
        for (mirror *each = mirrors; each; each = each->next)
            write_back(*each);
    }

    // A pointer from data() can be written through long after it was taken.
    void touch_views() {
        for (mirror *each = mirrors; each; each = each->next)
            each->is_touched = each->pristine.data != nullptr;
    }

    // After work that may have written anywhere.
    void outdate_views() { outdate(nullptr, SIZE_MAX); }

    __attribute__((noinline)) void forget(const void *start, size_t bytes) {
        for (mirror **link = &mirrors; mirror *found = *link;) {
            if (found->overlaps(start, bytes)) {
                *link = found->next;
                delete found;
            } else {
                link = &found->next;
            }
        }
    }

    // Whoever has the raw stream can queue work that kappa never hears of.
    void expose_stream() {
        write_back_views();
        work_is_invisible = true;
    }

    // Where this flow finds what was at `address`: in its private copy, if it has made one. Every use of device memory
    // starts here, so this is where the changes to its view arrive.
    void *readable(const void *address) {
        for (mirror *each = mirrors; each; each = each->next)
            if (each->is_touched && lies_in(address, each->device, each->contents.size))
                write_back(*each);
        for (private_copy *copy = copies; copy; copy = copy->next)
            if (lies_in(address, copy->original, copy->bytes))
                return copy->copy + ((const char *)address - copy->original);
        return (void *)address;
    }

    // The same, after making that copy if the address is in a side table, which all flows share.
    __attribute__((noinline)) void *writable(const void *address, site at) {
        if (readable(address) != address || !call)
            return readable(address);
        for (int input = 1; input < KAPPA_MAX_INPUTS && call->headers[input]; input++) {
            const KappaChunk *header = call->headers[input];
            const char *base = call->inputs[input];
            for (int i = 0; i < header->column_count && lies_in(address, base, header->bytes); i++) {
                const KappaColumn &column = KAPPA_COLUMNS(header)[i];
                copy_if_inside(address, base + column.values, header->rows * column.width, at);
                copy_if_inside(address, base + column.nulls, column.nulls ? header->rows : 0, at);
                copy_if_inside(address, base + column.heap, column.heap_bytes, at);
            }
        }
        return readable(address);
    }

    // For a write that kappa makes itself, which leaves views of other memory valid.
    void *for_writing(const void *address, size_t bytes, site at) {
        void *place = writable(address, at);
        outdate(address, bytes);
        return place;
    }

    KappaHostCall *call = nullptr; // null between calls
    recorded_launch *launch = nullptr;
    named_object *objects = nullptr;
    unsigned prepared_libraries = 0; // one bit each

  private:
    void outdate(const void *start, size_t bytes) {
        for (mirror *each = mirrors; each; each = each->next)
            each->is_stale |= each->overlaps(start, bytes);
    }

    static void remember(mirror &view) {
        view.is_stale = false;
        view.pristine.size = 0;
        memcpy(view.pristine.extend(view.contents.size), view.contents.data, view.contents.size);
    }

    // Uploads the elements that the body has changed. The others keep what kernels may have written since.
    __attribute__((noinline)) void write_back(mirror &view) {
        const size_t bytes = view.contents.size, step = view.element_bytes;
        const bool is_changed = view.is_touched && memcmp(view.contents.data, view.pristine.data, bytes) != 0;
        view.is_touched = false;
        if (!is_changed)
            return;
        if (view.is_stale || work_is_invisible) {
            scratch now;
            require(kappa_host_download(now.extend(bytes), readable(view.device), bytes), {"", 0});
            for (size_t at = 0; at < bytes; at += step)
                if (memcmp(view.contents.data + at, view.pristine.data + at, step) == 0)
                    memcpy(view.contents.data + at, now.data + at, step);
        }
        upload((void *)view.device, bytes, {"", 0});
    }

    __attribute__((noinline)) void copy_if_inside(const void *address, const char *plane, size_t bytes, site at) {
        if (!lies_in(address, plane, bytes))
            return;
        char *copy = (char *)kappa_host_allocate(bytes);
        require(copy && kappa_host_copy(copy, plane, bytes), at);
        copies = new private_copy{copies, plane, bytes, copy};
    }

    mirror *mirrors = nullptr;
    private_copy *copies = nullptr;
    bool work_is_invisible = false;
};

// Null in threads that a body starts, and while its statics are made and destroyed.
inline thread_local flow *running_flow;

inline flow &current_flow(site at) {
    if (!running_flow)
        fail_at(at, "38000", "%s", "only the thread that runs a host body can use the device");
    return *running_flow;
}

template <class T>
T *readable(T *address) {
    return running_flow ? (T *)running_flow->readable(address) : address;
}

template <class T>
T *writable(T *address) {
    return running_flow ? (T *)running_flow->writable(address, {"", 0}) : address;
}

inline void download(void *to, const void *from, size_t bytes, site at) {
    require(kappa_host_download(to, current_flow(at).readable(from), bytes), at);
}

} // namespace kappa::detail
