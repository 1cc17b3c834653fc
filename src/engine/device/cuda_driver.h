/* NVIDIA's driver: loading it, its errors, and what it says of each GPU. */
#ifndef KAPPA_ENGINE_CUDA_DRIVER_H
#define KAPPA_ENGINE_CUDA_DRIVER_H

#include <cuda.h>

#include "engine/compile/compile.h"
#include "engine/device/device.h"

/* clang-format off */
#define DRIVER_FUNCTIONS(X) \
    X(cuInit) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceTotalMem) \
    X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxSetFlags) X(cuCtxSetCurrent) \
    X(cuCtxSetLimit) X(cuMemHostRegister) X(cuMemHostGetDevicePointer) X(cuMemHostAlloc) X(cuMemFreeHost) \
    X(cuDeviceGetDefaultMemPool) X(cuMemPoolSetAttribute) X(cuMemAllocAsync) X(cuMemFreeAsync) X(cuMemsetD8Async) \
    X(cuMemcpyAsync) X(cuStreamCreateWithPriority) X(cuStreamSynchronize) X(cuEventCreate) X(cuEventRecord) \
    X(cuStreamQuery) X(cuEventElapsedTime) X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuModuleGetGlobal) \
    X(cuFuncSetAttribute) X(cuFuncGetAttribute) X(cuLaunchKernel) X(cuLaunchCooperativeKernel) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuMemGetAllocationGranularity) X(cuMemCreate) X(cuMemRelease) \
    X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) X(cuMemAddressReserve) X(cuMemAddressFree) \
    X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess)
/* clang-format on */

typedef struct Driver {
    DRIVER_FUNCTIONS(DECLARE_FUNCTION)
} Driver;

extern Driver driver;
extern CUcontext context; /* NULL until the device is open */

bool load_driver(void);
void name_architecture(CUdevice gpu, char name[KAPPA_ARCHITECTURE_BYTES]);
int attribute_of(CUdevice gpu, CUdevice_attribute attribute);

const char *describe(CUresult result);
bool is_from_fault(CUresult error);
/* These two return false for an error, after telling fail() of it. */
bool report_fault(CUresult result);
bool check(CUresult result, const char *doing);

#endif
