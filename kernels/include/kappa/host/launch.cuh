// Launches. On the host a kernel is a stand-in that records its arguments, so `k<<<...>>>(args)` is checked as a call.
#pragma once

#include "kappa/host/column.cuh"

namespace kappa {

using launch_site = detail::site;

namespace detail {

struct recorded_launch {
    static constexpr size_t most_bytes = 4096; // CUDA's limit on every architecture
    static constexpr size_t most_arguments = 256;

    void *kernel = nullptr; // set from the stand-in's call until the launch
    void **probe = nullptr; // where to put the kernel, if that is all that the caller wants
    int count = 0;
    size_t used = 0;
    void *arguments[most_arguments];
    size_t argument_bytes[most_arguments];
    char bytes[most_bytes];
};

inline void require_launched(const recorded_launch &launch) {
    if (launch.kernel)
        fail_at({"", 0}, "38000", "%s", "a kernel was called like a function, without <<<grid, block>>>");
}

// A body reads text and array arguments in host memory; kernels get the device's copy.
template <class T>
T *on_device(T *address, const KappaHostCall &call) {
    if (!lies_in((const void *)address, call.uniforms, call.uniforms->bytes))
        return address;
    return (T *)((const char *)call.device_uniforms + ((const char *)address - (const char *)call.uniforms));
}

// Adjusts the copy of an argument. `Declared` is the parameter's type, with its const.
template <class Declared, class T>
void translate(T &value, flow &owner) {
    if constexpr (std::is_pointer_v<T>)
        value = on_device(value, *owner.call);
}

template <class Declared>
void translate(bytes &value, flow &owner) {
    value.items = on_device(value.items, *owner.call);
}

template <class Declared, class T>
void translate(array<T> &value, flow &owner) {
    value.items = on_device(value.items, *owner.call);
}

template <class Declared, class T>
void translate(optional<T> &value, flow &owner) {
    translate<Declared>(value.stored, owner);
}

template <class Declared, class T>
void translate(column<T> &value, flow &) {
    constexpr bool is_const = std::is_const_v<Declared>;
    value.values = is_const || storage<T>::is_variable ? readable(value.values) : writable(value.values);
    value.nulls = is_const ? readable(value.nulls) : writable(value.nulls);
    value.heap = readable(value.heap);
}

template <class Declared, class T>
void record_argument(flow &owner, T value) {
    recorded_launch &launch = *owner.launch;
    translate<Declared>(value, owner);
    launch.arguments[launch.count] = memcpy(launch.bytes + launch.used, (const void *)&value, sizeof(T));
    launch.argument_bytes[launch.count++] = sizeof(T);
    launch.used += sizeof(T);
}

inline void launch(site at, dim3 grid, dim3 block, size_t shared_bytes, bool is_cooperative) {
    flow &owner = current_flow(at);
    recorded_launch &recorded = *owner.launch;
    KappaLaunch launch = {{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared_bytes,           is_cooperative,
                          recorded.count,           recorded.arguments,          recorded.argument_bytes};
    void *kernel = recorded.kernel;
    if (!kernel)
        fail_at(at, "38000", "%s", "only a __global__ function can be launched");
    recorded.kernel = nullptr;
    owner.write_back_views();
    owner.outdate_views();
    require(kappa_host_launch(kernel, &launch), at);
}

template <class T>
T blank() {
    alignas(T) char zeros[sizeof(T)] = {};
    return *(T *)zeros;
}

// A grid, which also brings the place of a call whose arguments leave no room for a default.
struct grid_at {
    grid_at(dim3 size, site at = {}) : size(size), at(at) {}
    grid_at(unsigned size, site at = {}) : size(size), at(at) {}

    dim3 size;
    site at;
};

} // namespace detail

template <class... Parameters>
void record_launch(void **slot, Parameters &...parameters) {
    static_assert((sizeof(Parameters) + ... + 0) <= detail::recorded_launch::most_bytes &&
                      sizeof...(Parameters) <= detail::recorded_launch::most_arguments,
                  "a kernel takes at most 256 arguments, of 4096 bytes in all");
    // The engine fills the slot, which the compiler would otherwise take to be null for ever.
    __asm__ volatile("" : "+r"(slot) : : "memory");
    detail::flow &owner = detail::current_flow({"", 0});
    detail::recorded_launch &launch = *owner.launch;
    if (launch.probe) {
        *launch.probe = *slot;
        return;
    }
    detail::require_launched(launch);
    launch.kernel = *slot;
    launch.count = 0;
    launch.used = 0;
    (detail::record_argument<Parameters>(owner, parameters), ...);
}

inline void launch_recorded(launch_site at, dim3 grid, dim3 block, size_t shared_bytes = 0,
                            cudaStream_t stream = nullptr) {
    detail::current_flow(at);
    if (stream && stream != kappa_host_stream())
        detail::fail_at(at, "38000", "%s", "a launch can name no stream but 0 or kappa::stream()");
    detail::launch(at, grid, block, shared_bytes, false);
}

template <class... Parameters, class... Arguments>
void launch_cooperative(void (*kernel)(Parameters...), detail::grid_at grid, dim3 block, size_t shared_bytes,
                        Arguments &&...arguments) {
    kernel(static_cast<Arguments &&>(arguments)...);
    detail::launch(grid.at, grid.size, block, shared_bytes, true);
}

// The most blocks that the device runs at once, which is the limit for a cooperative launch.
template <class... Parameters>
int max_blocks(void (*kernel)(Parameters...), dim3 block, size_t shared_bytes = 0, detail::site at = {}) {
    detail::recorded_launch &launch = *detail::current_flow(at).launch;
    void *handle = nullptr;
    launch.probe = &handle;
    kernel(detail::blank<Parameters>()...);
    launch.probe = nullptr;
    if (!handle)
        detail::fail_at(at, "38000", "%s", "kappa::max_blocks needs a __global__ function");
    int blocks = kappa_host_max_blocks(handle, (int)(block.x * block.y * block.z), shared_bytes);
    detail::require(blocks >= 0, at);
    return blocks;
}

// The flow's own stream, for vendor libraries.
inline cudaStream_t stream(detail::site at = {}) {
    detail::current_flow(at).expose_stream();
    auto *raw = (cudaStream_t)kappa_host_stream();
    if (!raw)
        detail::fail_at(at, "0A000", "%s", "kappa::stream needs a GPU");
    return raw;
}

} // namespace kappa
