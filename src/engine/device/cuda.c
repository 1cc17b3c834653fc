/* An NVIDIA GPU as a device, through the Driver API. */
#include <stdio.h>
#include <unistd.h>

#include "engine/device/cuda_driver.h"

/* Long enough for a chunk's copy. A wait then sleeps; yielding would lose a time slice to the busy workers. */
#define SPIN_NS 100000
#define FIRST_POOL_BYTES MEGABYTES(256)
#define USUAL_STACK_BYTES 1024 /* a new context's, for each thread */
#define PRINTF_BYTES MEGABYTES(8)
/* In exclusive-process mode, the driver may still be clearing up after the engine that this one replaces. */
#define HAND_OVER_NS 2000000000
#define HAND_OVER_POLL_US 20000
#define REGISTERED_BYTES ((size_t)MEGABYTES(64))
#define REGISTERING_PAUSE_US 1000

/* The driver's pool has one lock for all streams, so each keeps some small pieces. Their sizes are powers of two. */
#define SPARE_COUNT 16
#define LEAST_SPARE_BYTES ((size_t)4096)
#define MOST_SPARE_BYTES ((size_t)MEGABYTES(16))

typedef struct Spare {
    void *memory;
    size_t bytes;
} Spare;

typedef struct Stream {
    CUstream stream; /* `own`, or for a while the calling thread's default stream */
    CUstream own;
    CUevent started;
    CUevent stopped;
    int spare_count;
    Spare spares[SPARE_COUNT]; /* the oldest first */
} Stream;

static int multiprocessors;
static bool keeps_host_addresses;
static int64_t resident_threads;
static int64_t spare_bytes_left; /* for all streams */
static char architecture[KAPPA_ARCHITECTURE_BYTES];

static bool cuda_wait(void *stream) {
    int64_t spin_until = spin_deadline(SPIN_NS);
    CUresult result;

    while (now_ns() < spin_until && driver.cuStreamQuery(((Stream *)stream)->stream) == CUDA_ERROR_NOT_READY)
        continue;
    /* Even on an idle stream, as this is what flushes printf and trims the pool. */
    result = driver.cuStreamSynchronize(((Stream *)stream)->stream);
    return result == CUDA_SUCCESS || report_fault(result);
}

static bool check_stream(void *stream, CUresult result, const char *doing) {
    return result == CUDA_SUCCESS || (cuda_wait(stream) && check(result, doing));
}

static void cuda_enter_thread(void) {
    driver.cuCtxSetCurrent(context);
}

static bool fill_pool(CUdevice gpu, cuuint64_t keep) {
    CUmemoryPool pool;
    CUdeviceptr memory;

    return check(driver.cuDeviceGetDefaultMemPool(&pool, gpu), "provide a memory pool") &&
           check(driver.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep), "size its pool") &&
           check(driver.cuMemAllocAsync(&memory, MIN(keep, (cuuint64_t)FIRST_POOL_BYTES), NULL), "fill its pool") &&
           check(driver.cuMemFreeAsync(memory, NULL), "fill its pool") &&
           check(driver.cuStreamSynchronize(NULL), "fill its pool");
}

/* The primary context, because the vendor libraries and the CUDA runtime use it. */
static bool create_context(CUdevice gpu) {
    int64_t deadline = now_ns() + HAND_OVER_NS;
    CUcontext created = NULL;
    CUresult result;

    while ((result = driver.cuDevicePrimaryCtxRetain(&created, gpu)) == CUDA_ERROR_DEVICE_UNAVAILABLE) {
        if (now_ns() > deadline)
            return fail(SQLSTATE_SYSTEM,
                        "another process has GPU %d to itself: stop that process, or restart the server if the GPU's "
                        "compute mode has changed since it started",
                        device_gpu);
        usleep(HAND_OVER_POLL_US);
    }
    /* A GPU also has only so many queues, and says the same when those run out. */
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return fail(SQLSTATE_SYSTEM,
                    "GPU %d has no room for another process: stop some that use it, or lower kappa.max_engines",
                    device_gpu);
    context = result == CUDA_SUCCESS ? created : NULL;
    return check(result, "create a context") && check(driver.cuCtxSetCurrent(context), "enter its context");
}

static void *cuda_open(int ordinal, void *arena, size_t bytes, int64_t kept_bytes) {
    CUdevice gpu;
    CUdeviceptr mapped;

    device_gpu = ordinal;
    if (!load_driver()) {
        fail(SQLSTATE_SYSTEM, "the GPU has gone");
        return NULL;
    }
    if (!nvrtc_load() || !check(driver.cuDeviceGet(&gpu, ordinal), "be found") ||
        !check(driver.cuDevicePrimaryCtxSetFlags(gpu, CU_CTX_SCHED_BLOCKING_SYNC), "set up a context") ||
        !create_context(gpu) ||
        !check(driver.cuCtxSetLimit(CU_LIMIT_PRINTF_FIFO_SIZE, PRINTF_BYTES), "size its printf buffer") ||
        !check(driver.cuMemHostRegister(arena, bytes, CU_MEMHOSTREGISTER_DEVICEMAP), "pin kappa.pinned_memory") ||
        !check(driver.cuMemHostGetDevicePointer(&mapped, arena, 0), "map pinned memory") ||
        !fill_pool(gpu, (cuuint64_t)kept_bytes))
        return NULL;
    spare_bytes_left = kept_bytes / 2;
    multiprocessors = attribute_of(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    resident_threads = (int64_t)multiprocessors * attribute_of(gpu, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    keeps_host_addresses = attribute_of(gpu, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) != 0;
    name_architecture(gpu, architecture);
    return (void *)mapped;
}

static const char *cuda_architecture(void) {
    return architecture;
}

static void *cuda_create_stream(bool is_urgent) {
    Stream stream = {0};

    if (check(driver.cuStreamCreateWithPriority(&stream.stream, CU_STREAM_NON_BLOCKING, is_urgent ? -1 : 0),
              "create a stream") &&
        check(driver.cuEventCreate(&stream.started, CU_EVENT_DEFAULT), "create an event") &&
        check(driver.cuEventCreate(&stream.stopped, CU_EVENT_DEFAULT), "create an event")) {
        stream.own = stream.stream;
        return duplicate(&stream, sizeof(stream));
    }
    return NULL;
}

static void *cuda_vendor_stream(void *stream) {
    return ((Stream *)stream)->stream;
}

/* That stream belongs to the thread and its context, so the CUDA runtime means the same one by it. */
static void cuda_make_default(void *handle, bool is_default) {
    Stream *stream = handle;

    cuda_wait(stream);
    stream->stream = is_default ? CU_STREAM_PER_THREAD : stream->own;
}

static void cuda_start_timer(void *stream) {
    driver.cuEventRecord(((Stream *)stream)->started, cuda_vendor_stream(stream));
}

static void cuda_stop_timer(void *stream) {
    driver.cuEventRecord(((Stream *)stream)->stopped, cuda_vendor_stream(stream));
}

static int64_t cuda_timer_ns(void *stream) {
    float milliseconds = 0;

    driver.cuEventElapsedTime(&milliseconds, ((Stream *)stream)->started, ((Stream *)stream)->stopped);
    return (int64_t)(milliseconds * 1e6);
}

static size_t piece_bytes(size_t bytes) {
    size_t size = LEAST_SPARE_BYTES;

    while (size < bytes && size < MOST_SPARE_BYTES)
        size *= 2;
    return MAX(size, bytes);
}

static void *take_spare(Stream *stream, int index) {
    Spare spare = stream->spares[index];

    memmove(&stream->spares[index], &stream->spares[index + 1],
            (size_t)(--stream->spare_count - index) * sizeof(Spare));
    ADD(spare_bytes_left, (int64_t)spare.bytes);
    return spare.memory;
}

static void *cuda_allocate(void *handle, size_t bytes) {
    Stream *stream = handle;
    CUdeviceptr memory = 0;

    bytes = piece_bytes(bytes);
    for (int i = stream->spare_count - 1; i >= 0; i--)
        if (stream->spares[i].bytes == bytes)
            return take_spare(stream, i);
    return check_stream(stream, driver.cuMemAllocAsync(&memory, bytes, stream->stream), "allocate") ? (void *)memory
                                                                                                    : NULL;
}

static void cuda_free(void *handle, void *memory, size_t bytes) {
    Stream *stream = handle;

    bytes = piece_bytes(bytes);
    if (bytes > MOST_SPARE_BYTES || LOAD(spare_bytes_left) < (int64_t)bytes) {
        driver.cuMemFreeAsync((CUdeviceptr)memory, stream->stream);
        return;
    }
    if (stream->spare_count == SPARE_COUNT)
        driver.cuMemFreeAsync((CUdeviceptr)take_spare(stream, 0), stream->stream);
    ADD(spare_bytes_left, -(int64_t)bytes);
    stream->spares[stream->spare_count++] = (Spare){memory, bytes};
}

/* A single spare keeps the pool from giving back the many megabytes around it. */
static void cuda_drop_spares(void *handle) {
    Stream *stream = handle;

    while (stream->spare_count > 0)
        driver.cuMemFreeAsync((CUdeviceptr)take_spare(stream, 0), stream->stream);
    /* This trims the pool. A fault is left for the run that waits next. */
    driver.cuStreamSynchronize(stream->stream);
}

static void *cuda_allocate_pinned(size_t bytes) {
    void *memory = NULL;

    return check(driver.cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP), "pin memory") ? memory : NULL;
}

static void cuda_free_pinned(void *memory) {
    driver.cuMemFreeHost(memory);
}

static bool cuda_zero(void *stream, void *memory, size_t bytes) {
    return check_stream(stream, driver.cuMemsetD8Async((CUdeviceptr)memory, 0, bytes, cuda_vendor_stream(stream)),
                        "clear memory");
}

static bool cuda_copy(void *stream, void *to, const void *from, size_t bytes) {
    return check_stream(
        stream, driver.cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, cuda_vendor_stream(stream)), "copy");
}

static CUmemAllocationProp shared_properties(void) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device_gpu}};
}

static size_t shared_size(size_t bytes) {
    CUmemAllocationProp properties = shared_properties();
    size_t unit = MEGABYTES(2);

    driver.cuMemGetAllocationGranularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return (bytes + unit - 1) / unit * unit;
}

static void cuda_unmap_shared(void *memory, size_t bytes) {
    driver.cuMemUnmap((CUdeviceptr)memory, shared_size(bytes));
    driver.cuMemAddressFree((CUdeviceptr)memory, shared_size(bytes));
}

/* The mapping keeps the memory alive, so the handle may then be released. */
static void *map_handle(CUmemGenericAllocationHandle handle, size_t bytes, CUmemAccess_flags access) {
    CUmemAccessDesc description = {.location = shared_properties().location, .flags = access};
    size_t size = shared_size(bytes);
    CUdeviceptr memory;

    if (!check(driver.cuMemAddressReserve(&memory, size, 0, 0, 0), "find addresses for cached rows"))
        return NULL;
    if (check(driver.cuMemMap(memory, size, 0, handle, 0), "map cached rows") &&
        check(driver.cuMemSetAccess(memory, size, &description, 1), "give access to cached rows"))
        return (void *)memory;
    cuda_unmap_shared((void *)memory, bytes);
    return NULL;
}

/* The memory may once have held another table's rows. */
static void *cuda_create_shared(void *stream, size_t bytes, int *fd) {
    CUmemAllocationProp properties = shared_properties();
    CUmemGenericAllocationHandle handle;
    void *memory;

    if (!check(driver.cuMemCreate(&handle, shared_size(bytes), &properties, 0), "cache more rows"))
        return NULL;
    memory = map_handle(handle, bytes, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    if (memory && !(cuda_zero(stream, memory, shared_size(bytes)) && cuda_wait(stream) &&
                    check(driver.cuMemExportToShareableHandle(fd, handle, properties.requestedHandleTypes, 0),
                          "share cached rows"))) {
        cuda_unmap_shared(memory, bytes);
        memory = NULL;
    }
    driver.cuMemRelease(handle);
    return memory;
}

static int cuda_share(void *stream, const void *from, size_t bytes) {
    int fd = -1;
    void *memory = cuda_create_shared(stream, bytes, &fd);

    if (!memory)
        return -1;
    if (!cuda_copy(stream, memory, from, bytes) || !cuda_wait(stream)) {
        close(fd);
        fd = -1;
    }
    cuda_unmap_shared(memory, bytes);
    return fd;
}

static void *cuda_map_shared(int fd, size_t bytes) {
    CUmemGenericAllocationHandle handle;
    void *memory;

    if (!check(driver.cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd,
                                                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
               "open cached rows"))
        return NULL;
    memory = map_handle(handle, bytes, CU_MEM_ACCESS_FLAGS_PROT_READ);
    driver.cuMemRelease(handle);
    return memory;
}

/* Other threads' calls may wait while memory is registered. So it is done in pieces, if the GPU will see them as one.
 */
static const void *cuda_map_host(const void *memory, size_t bytes) {
    const unsigned flags = CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY;
    size_t most = keeps_host_addresses ? REGISTERED_BYTES : bytes;
    CUdeviceptr start = 0;

    for (size_t done = 0; done < bytes; done += most) {
        char *piece = (char *)memory + done;
        CUdeviceptr mapped;

        if (!check(driver.cuMemHostRegister(piece, MIN(most, bytes - done), flags), "pin shared buffers") ||
            !check(driver.cuMemHostGetDevicePointer(&mapped, piece, 0), "map shared buffers"))
            return NULL;
        start = done == 0 ? mapped : start;
        if (mapped != start + done) {
            fail(SQLSTATE_SYSTEM, "the GPU could not map shared buffers at consecutive addresses");
            return NULL;
        }
        usleep(REGISTERING_PAUSE_US);
    }
    return (void *)start;
}

static void *cuda_load(const Bytes *image) {
    CUmodule module = NULL;

    return check(driver.cuModuleLoadData(&module, image->data), "load compiled code") ? module : NULL;
}

static void cuda_unload(void *module) {
    driver.cuModuleUnload(module);
}

static void *cuda_kernel(void *module, const char *name) {
    CUfunction kernel = NULL;

    return check(driver.cuModuleGetFunction(&kernel, module, name), "find a kernel") ? kernel : NULL;
}

static void *cuda_variable(void *module, const char *name) {
    CUdeviceptr address = 0;

    return check(driver.cuModuleGetGlobal(&address, NULL, module, name), "find a variable") ? (void *)address : NULL;
}

/* Large dynamic shared memory is opt-in for each kernel. The limit only rises, as other streams rely on it. */
static bool allow_shared(CUfunction kernel, size_t bytes) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CUresult result = CUDA_SUCCESS;
    int allowed = 0;

    if (bytes == 0)
        return true;
    pthread_mutex_lock(&lock);
    driver.cuFuncGetAttribute(&allowed, limit, kernel);
    if (bytes > (size_t)allowed)
        result = driver.cuFuncSetAttribute(kernel, limit, (int)MIN(bytes, (size_t)INT32_MAX));
    pthread_mutex_unlock(&lock);
    if (result != CUDA_SUCCESS && is_from_fault(result))
        return report_fault(result);
    return result == CUDA_SUCCESS ||
           fail(SQLSTATE_FAULT, "a launch asks for %zu bytes of shared memory, more than the device has", bytes);
}

static bool cuda_launch(void *stream, void *kernel, const KappaLaunch *launch) {
    const unsigned *grid = launch->grid;
    const unsigned *block = launch->block;
    unsigned shared = (unsigned)launch->shared_bytes;
    CUresult result;

    if (!allow_shared(kernel, launch->shared_bytes))
        return false;
    if (launch->is_cooperative)
        result = driver.cuLaunchCooperativeKernel(kernel, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                                  shared, cuda_vendor_stream(stream), launch->arguments);
    else
        result = driver.cuLaunchKernel(kernel, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared,
                                       cuda_vendor_stream(stream), launch->arguments, NULL);
    return result == CUDA_SUCCESS ||
           (cuda_wait(stream) && fail(SQLSTATE_FAULT, "could not launch blocks of %u threads: %s",
                                      block[0] * block[1] * block[2], describe(result)));
}

static int cuda_registers(void *kernel) {
    int count = 0;

    driver.cuFuncGetAttribute(&count, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel);
    return count;
}

static int64_t cuda_stack_bytes(void *kernel) {
    int bytes = 0;

    driver.cuFuncGetAttribute(&bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel);
    return MAX(bytes - USUAL_STACK_BYTES, 0) * resident_threads;
}

static void cuda_shrink_stacks(void) {
    cuda_enter_thread();
    driver.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, USUAL_STACK_BYTES);
}

static int cuda_max_blocks(void *kernel, int block_threads, size_t shared_bytes) {
    int blocks = 0;

    if (allow_shared(kernel, shared_bytes))
        check(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, block_threads, shared_bytes),
              "work out a kernel's occupancy");
    return blocks * multiprocessors;
}

const Device cuda_device = {
    .open = cuda_open,
    .enter_thread = cuda_enter_thread,
    .architecture = cuda_architecture,
    .create_stream = cuda_create_stream,
    .wait = cuda_wait,
    .start_timer = cuda_start_timer,
    .stop_timer = cuda_stop_timer,
    .timer_ns = cuda_timer_ns,
    .vendor_stream = cuda_vendor_stream,
    .make_default = cuda_make_default,
    .allocate = cuda_allocate,
    .free = cuda_free,
    .drop_spares = cuda_drop_spares,
    .allocate_pinned = cuda_allocate_pinned,
    .free_pinned = cuda_free_pinned,
    .zero = cuda_zero,
    .copy = cuda_copy,
    .share = cuda_share,
    .create_shared = cuda_create_shared,
    .map_shared = cuda_map_shared,
    .unmap_shared = cuda_unmap_shared,
    .map_host = cuda_map_host,
    .load = cuda_load,
    .unload = cuda_unload,
    .kernel = cuda_kernel,
    .variable = cuda_variable,
    .launch = cuda_launch,
    .registers = cuda_registers,
    .stack_bytes = cuda_stack_bytes,
    .shrink_stacks = cuda_shrink_stacks,
    .max_blocks = cuda_max_blocks,
};
