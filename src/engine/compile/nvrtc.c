/* NVRTC, which builds device code for a GPU. */
#include <dlfcn.h>
#include <nvrtc.h>

#include "engine/compile/compile.h"

/* clang-format off */
#define NVRTC_FUNCTIONS(X) \
    X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcAddNameExpression) \
    X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetLoweredName) \
    X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)
/* clang-format on */

static struct { NVRTC_FUNCTIONS(DECLARE_FUNCTION) } nvrtc;

static int version;

/* Headers that NVRTC lacks, and whose contents it or kappa/standard.cuh supplies anyway. */
static const char *const builtin_headers[] = {"stdint.h",       "stddef.h",
                                              "stdio.h",        "stdlib.h",
                                              "string.h",       "math.h",
                                              "float.h",        "limits.h",
                                              "assert.h",       "cstdint",
                                              "cstddef",        "cstdio",
                                              "cstdlib",        "cstring",
                                              "cmath",          "cfloat",
                                              "climits",        "cassert",
                                              "stdbool.h",      "cuda.h",
                                              "cuda_runtime.h", "device_launch_parameters.h"};

bool nvrtc_load(void) {
    const char *missing = NULL;
    Bytes path = {0};
    void *library;
    int major;
    int minor;

    if (version)
        return true;
    if (!toolkit()->nvrtc)
        return fail(SQLSTATE_SYSTEM, "found no CUDA 12 or 13 in \"%s\": set kappa.cuda_home", toolkit()->home);
    library = dlopen(toolkit()->nvrtc, RTLD_NOW);
    if (!library)
        return fail(SQLSTATE_SYSTEM, "could not load NVRTC: %s", dlerror());
#define LOAD_NVRTC_FUNCTION(name) LOAD_FUNCTION(nvrtc, name)
    NVRTC_FUNCTIONS(LOAD_NVRTC_FUNCTION)
    if (missing)
        return fail(SQLSTATE_SYSTEM, "NVRTC is too old: it lacks %s", missing);
    nvrtc.nvrtcVersion(&major, &minor);
    version = major * 1000 + minor * 10;
    /* NVRTC finds its builtins by name alone, which works in any folder once they are loaded. */
    bytes_printf(&path, "%s/libnvrtc-builtins.so.%d.%d", toolkit()->libraries, major, minor);
    dlopen(path.data, RTLD_NOW);
    bytes_free(&path);
    return true;
}

bool nvrtc_targets(int major, int minor) {
    int capability = major * 10 + minor;
    int count = 0;
    int *supported;
    bool is_found = false;
    bool is_too_old;

    nvrtc.nvrtcGetNumSupportedArchs(&count);
    supported = allocate_zeroed((size_t)(count + 1) * sizeof(int));
    nvrtc.nvrtcGetSupportedArchs(supported);
    for (int i = 0; i < count; i++)
        is_found |= supported[i] == capability;
    is_too_old = capability < supported[0];
    free(supported);
    return is_found ||
           fail(SQLSTATE_SYSTEM,
                "NVRTC %d.%d cannot compile for compute capability %d.%d (sm_%d): set kappa.cuda_home to "
                "%s toolkit",
                version / 1000, version % 1000 / 10, major, minor, capability, is_too_old ? "an older" : "a newer");
}

bool nvrtc_identify(Bytes *identity) {
    if (!nvrtc_load())
        return false;
    bytes_printf(identity, "nvrtc %d in %s\n", version, toolkit()->home);
    return true;
}

static void list_options(const char *chosen, const char *architecture, Bytes *options) {
    bytes_printf(options,
                 "--gpu-architecture=%s\n--device-as-default-execution-space\n--device-int128\n"
                 "--diag-error=940\n--diag-error=117\n--diag-suppress=177,550\n" /* missing returns; unused names */
                 "-I%s\n-I%s\n-I%s/cccl\n%s",
                 architecture, include_directory, toolkit()->headers, toolkit()->headers, chosen);
    if (!strstr(chosen, "--std="))
        bytes_printf(options, "--std=c++17\n");
    if (version >= 12090)
        bytes_printf(options, "--no-cache\n");
}

static bool report(nvrtcProgram program, nvrtcResult result) {
    size_t size = 1;
    char *log;

    nvrtc.nvrtcGetProgramLogSize(program, &size);
    log = allocate_zeroed(size + 1);
    nvrtc.nvrtcGetProgramLog(program, log);
    fail(SQLSTATE_COMPILE, "%s", nvrtc.nvrtcGetErrorString(result));
    bytes_printf(&failure.detail, "%s", log);
    free(log);
    return false;
}

static void collect(nvrtcProgram program, const Bytes *expressions, Build *build) {
    Bytes *image = &build->parts[DEVICE_IMAGE];
    char *lines = strdup(expressions->data);
    char *rest = lines;

    for (char *expression; (expression = next_line(&rest));) {
        const char *name = "";

        nvrtc.nvrtcGetLoweredName(program, expression, &name);
        bytes_printf(&build->parts[DEVICE_NAMES], "%s\n", name);
    }
    nvrtc.nvrtcGetCUBINSize(program, &image->size);
    image->data = allocate_zeroed(image->capacity = image->size + 1);
    nvrtc.nvrtcGetCUBIN(program, image->data);
    free(lines);
}

bool nvrtc_compile(const Sources *sources, const char *architecture, const Bytes *expressions, Build *build) {
    const char *empty[LENGTH(builtin_headers)];
    const char **arguments;
    char *lines;
    char *rest;
    Bytes options = {0};
    nvrtcProgram program;
    nvrtcResult result;
    int count = 0;
    bool ok;

    for (size_t i = 0; i < LENGTH(empty); i++)
        empty[i] = "";
    result = nvrtc.nvrtcCreateProgram(&program, sources->parts[KAPPA_DEVICE_SOURCE], "<generated>", LENGTH(empty),
                                      empty, builtin_headers);
    if (result != NVRTC_SUCCESS)
        return fail(SQLSTATE_SYSTEM, "could not start NVRTC: %s", nvrtc.nvrtcGetErrorString(result));
    rest = lines = strdup(expressions->data);
    for (char *expression; (expression = next_line(&rest));)
        nvrtc.nvrtcAddNameExpression(program, expression);

    list_options(sources->parts[KAPPA_OPTIONS], architecture, &options);
    arguments = allocate(options.size * sizeof(char *));
    for (rest = options.data; (arguments[count] = next_line(&rest));)
        count++;
    result = nvrtc.nvrtcCompileProgram(program, count, arguments);
    ok = result == NVRTC_SUCCESS || report(program, result);
    if (ok)
        collect(program, expressions, build);
    nvrtc.nvrtcDestroyProgram(&program);
    bytes_free(&options);
    free(arguments);
    free(lines);
    return ok;
}
