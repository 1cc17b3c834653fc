#include "engine/server/report.h"

#include <dlfcn.h>
#include <stdio.h>

#include "engine/server/run.h"

/* NVTX is all in this header, and does nothing unless a profiler has injected itself. */
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) ((void)(name))
#define nvtxRangePop() ((void)0)
#endif

/* About so many messages tell of a run's categories, however many it has. */
#define PROGRESS_STEPS 1000

void report_begin(const Run *run, Lane *lane, KappaEventKind kind) {
    /* A step that failed has had no end. */
    if (lane->step.start_ns != 0)
        nvtxRangePop();
    nvtxRangePushA(run->open.name);
    lane->step = (KappaEvent){.kind = kind, .stream = lane->number, .start_ns = now_ns()};
}

static int64_t *counter_for(Run *run, KappaEventKind kind) {
    switch (kind) {
    case KAPPA_EVENT_COMPILE:
    case KAPPA_EVENT_LOAD:
        return &run->counters.compile_ns;
    case KAPPA_EVENT_UPLOAD:
    case KAPPA_EVENT_DOWNLOAD:
        return &run->counters.copy_ns;
    default:
        return &run->counters.kernel_ns;
    }
}

/* The device's timer leaves out the wait's own delay, but costs too much to be always on. */
void report_end(Run *run, Lane *lane, int64_t bytes) {
    KappaEvent event = lane->step;

    if (event.start_ns == 0)
        return;
    lane->step.start_ns = 0;
    nvtxRangePop();
    event.end_ns = now_ns();
    event.bytes = bytes;
    if (event.kind == KAPPA_EVENT_KERNEL && run->open.is_timed)
        event.end_ns = MIN(event.end_ns, event.start_ns + device->timer_ns(lane->stream));
    ADD(*counter_for(run, event.kind), event.end_ns - event.start_ns);
    if (run->open.is_traced)
        connection_send(run->owner, (KappaMessage){.type = KAPPA_EVENT, .run = run->id}, &event, sizeof(event), NULL,
                        0);
}

void report_end_of_build(Run *run, Lane *lane, bool has_compiled) {
    lane->step.kind = has_compiled ? KAPPA_EVENT_COMPILE : KAPPA_EVENT_LOAD;
    report_end(run, lane, 0);
}

void report_categories_done(Run *run, int64_t count) {
    int64_t step = LOAD(run->counters.categories) / PROGRESS_STEPS + 1;
    int64_t done = ADD(run->counters.categories_done, count);

    if (done / step > (done - count) / step)
        connection_send(run->owner, (KappaMessage){.type = KAPPA_PROGRESS, .run = run->id}, &run->counters,
                        sizeof(run->counters), NULL, 0);
}

/* The API gives only the CUDA version. The driver's own is in the name of its library's file. */
void report_driver(char *text, size_t size) {
    static const char prefix[] = "/libcuda.so.";
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *function = library ? dlsym(library, "cuDriverGetVersion") : NULL;
    int version = 0;
    const char *name;
    char *path;
    Dl_info place;

    if (!function || ((int (*)(int *))function)(&version) != 0)
        return;
    path = dladdr(function, &place) ? realpath(place.dli_fname, NULL) : NULL;
    name = path ? strstr(path, prefix) : NULL;
    if (name && strchr(name + strlen(prefix), '.'))
        snprintf(text, size, "%s (CUDA %d.%d)", name + strlen(prefix), version / 1000, version % 1000 / 10);
    else
        snprintf(text, size, "CUDA %d.%d", version / 1000, version % 1000 / 10);
    free(path);
}
