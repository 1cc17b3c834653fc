/* Takes the place of cuda.c, cuda_driver.c and nvrtc.c in a build without the CUDA toolkit. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/compile/compile.h"
#include "engine/device/device.h"

#define REASON "kappa was built without the CUDA toolkit"

/* A GPU that this build cannot drive is still reported, so that nothing moves to the CPU unasked. */
int cuda_probe(KappaGpuReport *reports) {
    if (access("/dev/nvidiactl", F_OK) != 0 && !dlopen("libcuda.so.1", RTLD_LAZY))
        return 0;
    snprintf(reports[0].unusable, sizeof(reports[0].unusable), REASON);
    return 1;
}

static void *refuse_to_open(int ordinal, void *arena, size_t bytes, int64_t kept_bytes) {
    (void)kept_bytes;
    (void)ordinal;
    (void)arena;
    (void)bytes;
    nvrtc_load();
    return NULL;
}

const Device cuda_device = {.open = refuse_to_open};

bool nvrtc_load(void) {
    return fail(SQLSTATE_SYSTEM, REASON);
}

bool nvrtc_identify(Bytes *identity) {
    (void)identity;
    return nvrtc_load();
}

bool nvrtc_compile(const Sources *sources, const char *architecture, const Bytes *expressions, Build *build) {
    (void)sources;
    (void)architecture;
    (void)expressions;
    (void)build;
    return nvrtc_load();
}
