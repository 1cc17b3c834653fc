/*
 * All that the engine asks of a device. Work on a stream is asynchronous and in order; host memory that it names
 * must stay valid until the next wait. A call that fails says why through fail(), and returns false or NULL.
 */
#ifndef KAPPA_ENGINE_DEVICE_H
#define KAPPA_ENGINE_DEVICE_H

#include "engine/util.h"
#include "protocol/host.h"

typedef struct Device {
    /* Pins the arena, and returns the address at which kernels see it. It may keep so many bytes that are freed. */
    void *(*open)(int ordinal, void *arena, size_t bytes, int64_t kept_bytes);
    void (*enter_thread)(void);
    /* "sm_90" or the like; NULL for the CPU. */
    const char *(*architecture)(void);

    /* On a GPU, an urgent stream's blocks start before any that other streams have waiting. */
    void *(*create_stream)(bool is_urgent);
    bool (*wait)(void *stream);
    void (*start_timer)(void *stream);
    void (*stop_timer)(void *stream);
    int64_t (*timer_ns)(void *stream);
    void *(*vendor_stream)(void *stream);
    /*
     * Waits, and from then on keeps the stream's work in order with what this thread does through Thrust, or ends that.
     * On a GPU it becomes the thread's default stream. On the CPU its work is done at once.
     */
    void (*make_default)(void *stream, bool is_default);

    void *(*allocate)(void *stream, size_t bytes);
    void (*free)(void *stream, void *memory, size_t bytes);
    /* Gives back what the stream keeps of the memory that it has freed. NULL for the CPU. */
    void (*drop_spares)(void *stream);
    /* Host memory that kernels can read at the same address. */
    void *(*allocate_pinned)(size_t bytes);
    void (*free_pinned)(void *memory);
    bool (*zero)(void *stream, void *memory, size_t bytes);
    bool (*copy)(void *stream, void *to, const void *from, size_t bytes);

    /* Copies memory to where it outlives this process, and returns a descriptor that keeps it there, or -1. */
    int (*share)(void *stream, const void *memory, size_t bytes);
    /* Zeroed memory that this process can write, and the descriptor with which another can map it. */
    void *(*create_shared)(void *stream, size_t bytes, int *fd);
    /* Read-only. The descriptor may be closed afterwards. */
    void *(*map_shared)(int fd, size_t bytes);
    void (*unmap_shared)(void *memory, size_t bytes);
    /* Lets kernels read host memory for good, at the address that it returns. It starts a page, and may be read-only.
     */
    const void *(*map_host)(const void *memory, size_t bytes);

    void *(*load)(const Bytes *image);
    void (*unload)(void *module);
    void *(*kernel)(void *module, const char *name);
    void *(*variable)(void *module, const char *name);
    bool (*launch)(void *stream, void *kernel, const KappaLaunch *launch);
    /* A thread's. NULL for the CPU. */
    int (*registers)(void *kernel);
    /* What its launch adds to the memory for stacks, and the undoing of that while no kernel runs. NULL for the CPU. */
    int64_t (*stack_bytes)(void *kernel);
    void (*shrink_stacks)(void);
    int (*max_blocks)(void *kernel, int block_threads, size_t shared_bytes);
} Device;

extern const Device cpu_device;
extern const Device cuda_device;

/* The engine's one device, and the start of its arena from both sides. */
extern const Device *device;
extern int device_gpu;                           /* -1 for the CPU */
extern _Thread_local int64_t device_spins_until; /* a wait on a GPU does not sleep before this time */
extern bool engine_is_shared;                    /* it runs only kappa's own code, for many statements at a time */
extern KappaControl *control;
extern KappaControl *device_control;

/* Until when a thread that waits may spin, if it would otherwise do so for this long. */
static inline int64_t spin_deadline(int64_t ns) {
    return LOAD(control->is_crowded) ? 0 : MAX(now_ns() + ns, device_spins_until);
}

/* Describes the machine's GPUs, and returns how many there are. */
int cuda_probe(KappaGpuReport *reports);

#endif
