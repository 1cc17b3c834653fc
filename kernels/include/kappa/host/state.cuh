// What a body keeps for its flow, and how it steers the flow.
#pragma once

#include "kappa/host/buffer.cuh"

namespace kappa {
namespace detail {

template <class T>
struct named : named_object {
    template <class... Arguments>
    explicit named(Arguments... arguments) : value(arguments...) {}

    static inline char identity;
    T value;
};

template <class T, class... Arguments>
T &find_state(const char *name, site at, Arguments... arguments) {
    flow &owner = current_flow(at);
    for (named_object *object = owner.objects; object; object = object->next) {
        if (__builtin_strcmp(object->name.data, name) != 0)
            continue;
        if (object->type != &named<T>::identity)
            fail_at(at, "38000", "the state \"%s\" already has another type", name);
        return static_cast<named<T> *>(object)->value;
    }
    auto *created = new named<T>(arguments...);
    size_t name_bytes = __builtin_strlen(name) + 1;
    memcpy(created->name.extend(name_bytes), name, name_bytes);
    created->type = &named<T>::identity;
    created->next = owner.objects;
    owner.objects = created;
    return created->value;
}

} // namespace detail

template <class T>
buffer<T> &state(const char *name, int64_t count, detail::site at = {}) {
    buffer<T> &kept = detail::find_state<buffer<T>>(name, at, count, at);
    if (kept.size() < count)
        detail::fail_at(at, "38000", "the state \"%s\" has %ld elements, and cannot grow to %ld", name, kept.size(),
                        count);
    return kept;
}

template <class T>
T &host_state(const char *name, detail::site at = {}) {
    return detail::find_state<T>(name, at);
}

#ifdef KAPPA_PER_CHUNK
// Both take effect once the body has returned.
inline void stop(detail::site at = {}) {
    detail::current_flow(at).call->stop = true;
}

inline void again(detail::site at = {}) {
    detail::current_flow(at).call->again = true;
}
#else
template <class T = void>
void stop() {
    static_assert(detail::never<T>, "kappa::stop needs #pragma kappa host per_chunk");
}

template <class T = void>
void again() {
    static_assert(detail::never<T>, "kappa::again needs #pragma kappa host per_chunk");
}
#endif

} // namespace kappa
