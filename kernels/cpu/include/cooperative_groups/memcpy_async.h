// A group's copy. Each thread copies its share at once, so waiting for the copy is waiting for the group.
#pragma once

#include "../cooperative_groups.h"

#ifndef KAPPA_HOST
namespace cooperative_groups {

template <class Group, class T>
inline void memcpy_async(const Group &group, T *to, const T *from, size_t bytes) {
    const size_t start = bytes * group.thread_rank() / group.size();
    const size_t end = bytes * (group.thread_rank() + 1) / group.size();
    memcpy((char *)to + start, (const char *)from + start, end - start);
}

template <class Group, class T>
inline void memcpy_async(const Group &group, T *to, size_t room, const T *from, size_t count) {
    memcpy_async(group, to, from, (room < count ? room : count) * sizeof(T));
}

template <class Group>
inline void wait(const Group &group) {
    group.sync();
}

template <unsigned Stages, class Group>
inline void wait_prior(const Group &group) {
    group.sync();
}

} // namespace cooperative_groups
#endif
