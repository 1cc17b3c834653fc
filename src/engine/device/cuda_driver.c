#include "engine/device/cuda_driver.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>

Driver driver;
CUcontext context;

const char *describe(CUresult result) {
    const char *text = NULL;

    if (driver.cuGetErrorString)
        driver.cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

bool report_fault(CUresult result) {
    STORE(control->is_broken, 1);
    return fail(SQLSTATE_FAULT, "a kernel faulted: %s", describe(result));
}

/* After a kernel's fault on any stream every call fails alike, so the one that finds it out is not to blame. */
bool is_from_fault(CUresult error) {
    return context && driver.cuStreamQuery(NULL) == error;
}

bool check(CUresult result, const char *doing) {
    if (result == CUDA_SUCCESS)
        return true;
    if (is_from_fault(result))
        return report_fault(result);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return fail(SQLSTATE_MEMORY, "the GPU has no memory left to %s", doing);
    return fail(SQLSTATE_SYSTEM, "the GPU could not %s: %s (CUDA error %d)", doing, describe(result), result);
}

/* Loads and starts the driver. Without a GPU to drive, that is no failure. */
bool load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    const char *missing = NULL;
    CUresult result;
    glob_t nodes;

    if (!library) {
        if (glob("/dev/nvidia[0-9]*", 0, NULL, &nodes) == 0)
            fail(SQLSTATE_SYSTEM, "could not load the driver: %s", dlerror());
        globfree(&nodes);
        return false;
    }
#define LOAD_DRIVER_FUNCTION(name) LOAD_FUNCTION(driver, name)
    DRIVER_FUNCTIONS(LOAD_DRIVER_FUNCTION)
    result = driver.cuInit ? driver.cuInit(0) : CUDA_SUCCESS;
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY || !check(result, "start its driver"))
        return false;
    return !missing || fail(SQLSTATE_SYSTEM, "the driver is older than the toolkit: it lacks %s", missing);
}

/* 0 if the driver does not know it. */
int attribute_of(CUdevice gpu, CUdevice_attribute attribute) {
    int value = 0;

    driver.cuDeviceGetAttribute(&value, attribute, gpu);
    return value;
}

static bool is_usable(CUdevice gpu) {
    if (attribute_of(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTEMODE_PROHIBITED)
        return fail(SQLSTATE_SYSTEM, "its compute mode is prohibited: change that with nvidia-smi --compute-mode");
    return nvrtc_load() && nvrtc_targets(attribute_of(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                                         attribute_of(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
}

static void note_unusable(KappaGpuReport *report) {
    snprintf(report->unusable, sizeof(report->unusable), "%.255s", failure.status.message);
    clear_failure();
}

void name_architecture(CUdevice gpu, char name[KAPPA_ARCHITECTURE_BYTES]) {
    snprintf(name, KAPPA_ARCHITECTURE_BYTES, "sm_%d%d", attribute_of(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
             attribute_of(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
}

/* Creates no context, so it takes no GPU from a process that has one to itself. */
int cuda_probe(KappaGpuReport *reports) {
    int count = 0;

    if (!(load_driver() && check(driver.cuDeviceGetCount(&count), "be counted")) && failure.status.is_set) {
        note_unusable(&reports[0]);
        return 1;
    }
    count = MIN(count, KAPPA_MAX_GPUS);
    for (int i = 0; i < count; i++) {
        CUdevice gpu;
        size_t memory = 0;

        driver.cuDeviceGet(&gpu, i);
        driver.cuDeviceGetName(reports[i].name, sizeof(reports[i].name), gpu);
        driver.cuDeviceTotalMem(&memory, gpu);
        reports[i].memory = (int64_t)memory;
        name_architecture(gpu, reports[i].architecture);
        /* The server of the Multi-Process Service is then the one process, and shares the GPU among its clients. */
        reports[i].is_exclusive =
            attribute_of(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTEMODE_EXCLUSIVE_PROCESS &&
            !attribute_of(gpu, CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
        if (!is_usable(gpu))
            note_unusable(&reports[i]);
    }
    return count;
}
