/*
 * A libcuda.so.1 for GPUs that are not there. Their memory is the host's, and their kernels do nothing.
 *
 * GPUS describes each as capability:mode:mps, as in "70:0:0,90:3:0". In the directory GPU_FILES, a context locks the
 * file with its GPU's number if the mode is exclusive, and adds a line to it. Kernels run while `hold` exists there.
 * They then create `held`. Their stacks are as large as the file `stack`, which shrinking them removes. Once a
 * kernel has been launched beside `stuck`, no wait in its process ends. The next process to create a stream takes
 * the file `fault` away, and has faulted. The next kernel to end does the same with `crash`. The file `pieces`, if it
 * exists, has a byte for each piece of the pool in use.
 */
#define _GNU_SOURCE
#include <cuda.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
    int capability;
    int mode;
    int has_mps;
} gpus[16];
static int gpu_count;
static int files;
static volatile int is_stuck;
static CUresult fault;

CUresult cuInit(unsigned flags) {
    char *rest = getenv("GPUS");
    const char *directory = getenv("GPU_FILES");

    if (!rest || !directory)
        return CUDA_ERROR_NO_DEVICE;
    for (gpu_count = 0; *rest; gpu_count++, rest += *rest == ',') {
        gpus[gpu_count].capability = (int)strtol(rest, &rest, 10);
        gpus[gpu_count].mode = (int)strtol(rest + 1, &rest, 10);
        gpus[gpu_count].has_mps = (int)strtol(rest + 1, &rest, 10);
    }
    files = open(directory, O_DIRECTORY | O_CLOEXEC);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = gpu_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *gpu, int ordinal) {
    *gpu = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice gpu) {
    snprintf(name, size, "Stand-in %d", gpus[gpu].capability);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice gpu) {
    *bytes = (size_t)8 << 30;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice gpu) {
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR         ? gpus[gpu].capability / 10
             : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR       ? gpus[gpu].capability % 10
             : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE                   ? gpus[gpu].mode
             : attribute == CU_DEVICE_ATTRIBUTE_MPS_ENABLED                    ? gpus[gpu].has_mps
             : attribute == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR ? 65536
                                                                               : 1;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice gpu) {
    int file = openat(files, (char[]){(char)('0' + gpu), 0}, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);

    if (gpus[gpu].mode == CU_COMPUTEMODE_PROHIBITED ||
        (gpus[gpu].mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS && !gpus[gpu].has_mps && flock(file, LOCK_EX | LOCK_NB))) {
        close(file);
        return CUDA_ERROR_DEVICE_UNAVAILABLE;
    }
    dprintf(file, "%d\n", getpid());
    *context = (CUcontext)&gpus[gpu];
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *mapped, void *memory, unsigned flags) {
    *mapped = (CUdeviceptr)memory;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    *memory = calloc(1, bytes);
    return CUDA_SUCCESS;
}

static void count_pieces(int change) {
    static int count;
    int file = openat(files, "pieces", O_WRONLY | O_CLOEXEC);

    flock(file, LOCK_EX);
    ftruncate(file, count += change);
    close(file);
}

CUresult cuMemAllocAsync(CUdeviceptr *memory, size_t bytes, CUstream stream) {
    count_pieces(1);
    return cuMemHostAlloc((void **)memory, bytes, 0);
}

CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream stream) {
    count_pieces(-1);
    free((void *)memory);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr memory, unsigned char value, size_t bytes, CUstream stream) {
    memset((void *)memory, value, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    memcpy((void *)to, (void *)from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    *handle = memfd_create("stand-in", MFD_CLOEXEC);
    return ftruncate((int)*handle, (off_t)bytes) == 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    close((int)handle);
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                                      unsigned long long flags) {
    *(int *)fd = dup((int)handle);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd,
                                        CUmemAllocationHandleType type) {
    *handle = dup((int)(intptr_t)fd);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *memory, size_t bytes, size_t alignment, CUdeviceptr wish,
                             unsigned long long flags) {
    *memory = (CUdeviceptr)mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr memory, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    void *mapped = mmap((void *)memory, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, (int)handle, 0);

    return mapped == MAP_FAILED ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr memory, size_t bytes) {
    munmap((void *)memory, bytes);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    *module = (CUmodule)gpus;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name) {
    *kernel = (CUfunction)gpus;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
    return cuMemHostAlloc((void **)address, 4096, 0);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction kernel, int threads, size_t shared) {
    *blocks = 1;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
                        void **extra) {
    for (; faccessat(files, "hold", F_OK, 0) == 0; usleep(1000))
        close(openat(files, "held", O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
    is_stuck |= faccessat(files, "stuck", F_OK, 0) == 0;
    if (unlinkat(files, "crash", 0) == 0)
        fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    if (unlinkat(files, "fault", 0) == 0)
        fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    return fault;
}

CUresult cuStreamQuery(CUstream stream) {
    return fault;
}

CUresult cuStreamSynchronize(CUstream stream) {
    while (is_stuck)
        usleep(1000);
    return fault;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction kernel) {
    struct stat stack;

    if (attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES && fstatat(files, "stack", &stack, 0) == 0)
        *value = (int)stack.st_size;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
    if (limit == CU_LIMIT_STACK_SIZE)
        unlinkat(files, "stack", 0);
    return CUDA_SUCCESS;
}

CUresult succeed(void) {
    return CUDA_SUCCESS;
}

/* clang-format off */
#define X(name) extern __typeof__(name) name __attribute__((alias("succeed"))); /* NOLINT(bugprone-macro-parentheses) */
X(cuGetErrorString) X(cuDevicePrimaryCtxSetFlags) X(cuCtxSetCurrent)
X(cuMemHostRegister) X(cuMemFreeHost) X(cuDeviceGetDefaultMemPool) X(cuMemPoolSetAttribute)
X(cuEventCreate) X(cuEventRecord) X(cuEventElapsedTime) X(cuModuleUnload)
X(cuFuncSetAttribute) X(cuLaunchCooperativeKernel) X(cuMemGetAllocationGranularity)
X(cuMemUnmap) X(cuMemSetAccess)
