/* The CPU as a device: a stream is a thread with a queue, and a module is a shared object. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/device/device.h"
#include "engine/device/library.h"
#include "engine/threads.h"
#include "kappa_cpu/blocks.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define MAX_SHARED_BYTES ((size_t)227 << 10)

/* Waking a stream's thread costs more than a few small operations, so those are left for whoever waits for them. */
#define SMALL_BYTES ((size_t)64 << 10)
#define MAX_DEFERRED 16

typedef enum { COPY, ZERO, FREE, LAUNCH, CLOCK } Action;

typedef struct Operation {
    struct Operation *next;
    Action action;
    void *to;
    const void *from;
    size_t bytes;
    KappaLaunch launch;
} Operation;

typedef struct Stream {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Operation *first; /* stays in the queue while it runs */
    Operation *last;
    bool has_thread;
    bool is_awake;   /* the stream's own thread has the queue, until that is empty */
    bool is_default; /* its work is done at once, by the thread that gives it */
    int deferred;
    int64_t started;
    int64_t stopped;
} Stream;

static void perform(Operation *operation) {
    const KappaLaunch *launch = &operation->launch;

    switch (operation->action) {
    case COPY:
        memmove(operation->to, operation->from, operation->bytes);
        break;
    case ZERO:
        memset(operation->to, 0, operation->bytes);
        break;
    case FREE:
        free(operation->to);
        break;
    case LAUNCH:
        kappa_cpu_launch(operation->from, launch->grid, launch->block, launch->arguments, launch->is_cooperative);
        free(launch->arguments);
        break;
    case CLOCK:
        *(int64_t *)operation->to = now_ns();
        break;
    }
}

/* Needs the lock, which it gives up during each operation. */
static void empty_queue(Stream *stream) {
    for (Operation *operation; (operation = stream->first);) {
        pthread_mutex_unlock(&stream->lock);
        perform(operation);
        pthread_mutex_lock(&stream->lock);
        stream->first = operation->next;
        free(operation);
    }
    stream->deferred = 0;
}

static void *stream_main(void *argument) {
    Stream *stream = argument;

    pthread_mutex_lock(&stream->lock);
    do {
        if (stream->is_awake) {
            empty_queue(stream);
            stream->is_awake = false;
            pthread_cond_broadcast(&stream->changed);
        }
    } while (idle_wait(&stream->changed, &stream->lock) || stream->is_awake);
    stream->has_thread = false;
    pthread_mutex_unlock(&stream->lock);
    return NULL;
}

static bool is_small(const Operation *operation) {
    const unsigned *grid = operation->launch.grid;

    if (operation->action == LAUNCH)
        return grid[0] == 1 && grid[1] == 1 && grid[2] == 1;
    return operation->action != FREE && operation->bytes <= SMALL_BYTES;
}

/* One thread at a time feeds a stream and waits for it. */
static bool enqueue(Stream *stream, Operation operation) {
    Operation *queued;

    if (stream->is_default) {
        perform(&operation);
        return true;
    }
    queued = duplicate(&operation, sizeof(operation));
    pthread_mutex_lock(&stream->lock);
    *(stream->first ? &stream->last->next : &stream->first) = queued;
    stream->last = queued;
    if (!stream->is_awake && (!is_small(queued) || ++stream->deferred > MAX_DEFERRED)) {
        if (!stream->has_thread)
            start_thread(stream_main, stream);
        stream->has_thread = stream->is_awake = true;
        pthread_cond_broadcast(&stream->changed);
    }
    pthread_mutex_unlock(&stream->lock);
    return true;
}

static void *cpu_open(int ordinal, void *arena, size_t bytes, int64_t kept_bytes) {
    (void)kept_bytes;
    (void)ordinal;
    (void)bytes;
    return arena;
}

static void cpu_enter_thread(void) {}

static const char *cpu_architecture(void) {
    return NULL;
}

static void *cpu_create_stream(bool is_urgent) {
    Stream *stream = allocate(sizeof(Stream));

    (void)is_urgent;
    *stream = (Stream){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    return stream;
}

static bool cpu_wait(void *handle) {
    Stream *stream = handle;

    pthread_mutex_lock(&stream->lock);
    while (stream->is_awake)
        pthread_cond_wait(&stream->changed, &stream->lock);
    empty_queue(stream);
    pthread_mutex_unlock(&stream->lock);
    return true;
}

static void cpu_make_default(void *stream, bool is_default) {
    cpu_wait(stream);
    ((Stream *)stream)->is_default = is_default;
}

static void cpu_start_timer(void *stream) {
    enqueue(stream, (Operation){.action = CLOCK, .to = &((Stream *)stream)->started});
}

static void cpu_stop_timer(void *stream) {
    enqueue(stream, (Operation){.action = CLOCK, .to = &((Stream *)stream)->stopped});
}

static int64_t cpu_timer_ns(void *stream) {
    return ((Stream *)stream)->stopped - ((Stream *)stream)->started;
}

static void *cpu_vendor_stream(void *stream) {
    (void)stream;
    return NULL;
}

static void *cpu_allocate_pinned(size_t bytes) {
    void *memory = aligned_alloc(KAPPA_ALIGNMENT, (size_t)kappa_align((int64_t)bytes));

    if (!memory)
        fail(SQLSTATE_MEMORY, "the CPU device has no room for %zu more bytes", bytes);
    return memory;
}

/* Hash tables are read at random, and small pages would add a fault and a miss of the TLB to that. */
static void *cpu_allocate(void *stream, size_t bytes) {
    char *memory = cpu_allocate_pinned(bytes);
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE_BYTES;

    (void)stream;
    if (memory && bytes >= 2 * HUGE_PAGE_BYTES)
        madvise(memory + skipped, (bytes - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    return memory;
}

static void cpu_free(void *stream, void *memory, size_t bytes) {
    (void)bytes;
    if (LOAD(((Stream *)stream)->first))
        enqueue(stream, (Operation){.action = FREE, .to = memory});
    else
        free(memory);
}

static bool cpu_zero(void *stream, void *memory, size_t bytes) {
    return enqueue(stream, (Operation){.action = ZERO, .to = memory, .bytes = bytes});
}

static bool cpu_copy(void *stream, void *to, const void *from, size_t bytes) {
    return enqueue(stream, (Operation){.action = COPY, .to = to, .from = from, .bytes = bytes});
}

static int cpu_share(void *stream, const void *memory, size_t bytes) {
    int fd = memfd_create("kappa-range", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    cpu_wait(stream);
    if (fd >= 0 && write_all(fd, memory, bytes) &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return fd;
    fail(SQLSTATE_MEMORY, "the CPU device has no room to cache %zu more bytes: %m", bytes);
    if (fd >= 0)
        close(fd);
    return -1;
}

static void *cpu_create_shared(void *stream, size_t bytes, int *fd) {
    void *memory = MAP_FAILED;

    (void)stream;
    if ((*fd = memfd_create("kappa-tray", MFD_CLOEXEC | MFD_ALLOW_SEALING)) >= 0 && ftruncate(*fd, (off_t)bytes) == 0 &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    if (memory != MAP_FAILED)
        return memory;
    fail(SQLSTATE_MEMORY, "the CPU device has no room to share %zu more bytes: %m", bytes);
    if (*fd >= 0)
        close(*fd);
    return NULL;
}

/* Private, as older kernels refuse even a read-only shared mapping of a sealed file. Nothing is ever copied. */
static void *cpu_map_shared(int fd, size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, fd, 0);

    if (memory != MAP_FAILED)
        return memory;
    fail(SQLSTATE_MEMORY, "could not map cached rows: %m");
    return NULL;
}

static void cpu_unmap_shared(void *memory, size_t bytes) {
    munmap(memory, bytes);
}

static const void *cpu_map_host(const void *memory, size_t bytes) {
    (void)bytes;
    return memory;
}

static void *cpu_load(const Bytes *image) {
    return library_load(image);
}

static void cpu_unload(void *module) {
    library_unload(module);
}

static void *cpu_kernel(void *module, const char *name) {
    return library_symbol(module, name);
}

/* Variables may be static, so a module exports their addresses instead. */
static void *cpu_variable(void *module, const char *name) {
    void **address = library_symbol(module, name);

    return address ? *address : NULL;
}

/* The arguments are copied at once, as on a GPU: first the pointers, then the values. */
static void **copy_arguments(const KappaLaunch *launch) {
    size_t pointer_bytes = (size_t)kappa_align((int64_t)sizeof(void *) * (launch->argument_count + 1));
    size_t bytes = pointer_bytes;
    void **arguments;

    for (int i = 0; i < launch->argument_count; i++)
        bytes += (size_t)kappa_align((int64_t)launch->argument_bytes[i]);
    if (!(arguments = cpu_allocate_pinned(bytes)))
        return NULL;
    bytes = pointer_bytes;
    for (int i = 0; i < launch->argument_count; i++) {
        arguments[i] = memcpy((char *)arguments + bytes, launch->arguments[i], launch->argument_bytes[i]);
        bytes += (size_t)kappa_align((int64_t)launch->argument_bytes[i]);
    }
    return arguments;
}

static bool cpu_launch(void *stream, void *kernel, const KappaLaunch *launch) {
    Operation operation = {.action = LAUNCH, .from = kernel, .launch = *launch};

    if (launch->shared_bytes > MAX_SHARED_BYTES)
        return fail(SQLSTATE_FAULT, "a launch asks for %zu bytes of shared memory, and the device has %zu",
                    launch->shared_bytes, MAX_SHARED_BYTES);
    operation.launch.arguments = copy_arguments(launch);
    return operation.launch.arguments && enqueue(stream, operation);
}

static int cpu_max_blocks(void *kernel, int block_threads, size_t shared_bytes) {
    (void)kernel;
    (void)block_threads;
    (void)shared_bytes;
    return kappa_cpu_max_blocks();
}

const Device cpu_device = {
    .open = cpu_open,
    .enter_thread = cpu_enter_thread,
    .architecture = cpu_architecture,
    .create_stream = cpu_create_stream,
    .wait = cpu_wait,
    .start_timer = cpu_start_timer,
    .stop_timer = cpu_stop_timer,
    .timer_ns = cpu_timer_ns,
    .vendor_stream = cpu_vendor_stream,
    .make_default = cpu_make_default,
    .allocate = cpu_allocate,
    .free = cpu_free,
    .allocate_pinned = cpu_allocate_pinned,
    .free_pinned = free,
    .zero = cpu_zero,
    .copy = cpu_copy,
    .share = cpu_share,
    .create_shared = cpu_create_shared,
    .map_shared = cpu_map_shared,
    .unmap_shared = cpu_unmap_shared,
    .map_host = cpu_map_host,
    .load = cpu_load,
    .unload = cpu_unload,
    .kernel = cpu_kernel,
    .variable = cpu_variable,
    .launch = cpu_launch,
    .max_blocks = cpu_max_blocks,
};
