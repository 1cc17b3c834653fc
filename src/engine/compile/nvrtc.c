/* NVRTC, which builds device code for a GPU. */
#include <dlfcn.h>
#include <nvrtc.h>

#include "engine/compile/compile.h"
#include "engine/server/crash.h"

/* clang-format off */
#define NVRTC_FUNCTIONS(X) \
    X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcAddNameExpression) \
    X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetLoweredName) \
    X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)
/* clang-format on */

static struct { NVRTC_FUNCTIONS(DECLARE_FUNCTION) } nvrtc;

static int version;

/* Headers that NVRTC lacks or refuses. It or kappa/standard.cuh supplies whatever device code can use of them. */
static const char *const builtin_headers[] = {"stdint.h",
                                              "stddef.h",
                                              "stdio.h",
                                              "stdlib.h",
                                              "string.h",
                                              "math.h",
                                              "float.h",
                                              "limits.h",
                                              "assert.h",
                                              "cstdint",
                                              "cstddef",
                                              "cstdio",
                                              "cstdlib",
                                              "cstring",
                                              "cmath",
                                              "cfloat",
                                              "climits",
                                              "cassert",
                                              "stdbool.h",
                                              "cuda.h",
                                              "cuda_runtime.h",
                                              "device_launch_parameters.h",
                                              "cuda_profiler_api.h",
                                              "cudaProfiler.h",
                                              "driver_functions.h",
                                              "channel_descriptor.h"};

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
    bytes_printf(&path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(strrchr(toolkit()->nvrtc, '/') - toolkit()->nvrtc),
                 toolkit()->nvrtc, major, minor);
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

static void list_header_folders(Bytes *options) {
    bytes_printf(options, "-I%s\n", include_directory);
    toolkit_list_header_folders("-I", options);
}

/* NVRTC does not tell which headers it reads. g++ finds the same ones when it has NVRTC's folders and macros. */
static void record_headers(const Sources *sources, const char *architecture, Build *build) {
    Bytes command = {0};

    bytes_printf(&command,
                 "g++\n-std=c++%d\n-nostdinc\n-D__CUDACC__\n-D__CUDACC_RTC__\n-D__NVCC__\n-D__CUDA_ARCH__=%ld0\n"
                 "-D__CUDACC_VER_MAJOR__=%d\n-D__CUDACC_VER_MINOR__=%d\n-DCUDART_VERSION=%d\n"
                 "-U__GNUC__\n-U__linux__\n-U__x86_64__\n-U__aarch64__\n",
                 strstr(sources->parts[KAPPA_OPTIONS], "--std=c++20") ? 20 : 17,
                 strtol(architecture + strcspn(architecture, "0123456789"), NULL, 10), version / 1000,
                 version % 1000 / 10, version);
    list_header_folders(&command);
    headers_record(command.data, sources->parts[KAPPA_DEVICE_SOURCE], &build->parts[HEADER_STAMPS]);
    bytes_free(&command);
}

static void list_options(const char *chosen, const char *architecture, Bytes *options) {
    bytes_printf(options,
                 "--gpu-architecture=%s\n--device-as-default-execution-space\n--device-int128\n" NVIDIA_DIAGNOSTICS
                 "%s",
                 architecture, chosen);
    list_header_folders(options);
    if (!strstr(chosen, "--std="))
        bytes_printf(options, "--std=c++17\n");
    if (version >= 12090)
        bytes_printf(options, "--no-cache\n");
}

static void add_log(nvrtcProgram program, Bytes *logs) {
    size_t size = 1;
    char *log;

    nvrtc.nvrtcGetProgramLogSize(program, &size);
    log = allocate_zeroed(size + 1);
    nvrtc.nvrtcGetProgramLog(program, log);
    bytes_printf(logs, "%s", log);
    free(log);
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
    record_headers(sources, architecture, build);
    crash_note_nvrtc(true);
    result = nvrtc.nvrtcCompileProgram(program, count, arguments);
    crash_note_nvrtc(false);
    ok = result == NVRTC_SUCCESS || fail(SQLSTATE_COMPILE, "%s", nvrtc.nvrtcGetErrorString(result));
    add_log(program, ok ? &build->parts[COMPILE_LOG] : &failure.detail);
    if (ok)
        collect(program, expressions, build);
    nvrtc.nvrtcDestroyProgram(&program);
    bytes_free(&options);
    free(arguments);
    free(lines);
    return ok;
}
