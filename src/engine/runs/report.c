#include "engine/runs/report.h"

#include <dlfcn.h>
#include <stdio.h>

/* NVTX is all in this header, and does nothing unless a profiler has injected itself. */
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) ((void)(name))
#define nvtxRangePop() ((void)0)
#endif

/* About so many messages tell of a run's partitions, however many it has. */
#define PROGRESS_MESSAGES 1000
#define COUNTED_SIZES 1024

void report_begin(const Run *run, Lane *lane, KappaEventKind kind) {
    /* An event that failed has had no end. */
    if (lane->event.start_ns != 0)
        nvtxRangePop();
    nvtxRangePushA(run->open.name);
    lane->event = (KappaEvent){.kind = kind, .stream = lane->number, .start_ns = now_ns()};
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
int64_t report_end(Run *run, Lane *lane, int64_t bytes) {
    KappaEvent event = lane->event;

    if (event.start_ns == 0)
        return 0;
    lane->event.start_ns = 0;
    nvtxRangePop();
    event.end_ns = now_ns();
    event.bytes = bytes;
    if (event.kind == KAPPA_EVENT_KERNEL && run->open.is_timed)
        event.end_ns = MIN(event.end_ns, event.start_ns + device->timer_ns(lane->stream));
    ADD(*counter_for(run, event.kind), event.end_ns - event.start_ns);
    if (run->open.is_traced)
        connection_send(run->owner, (KappaMessage){.type = KAPPA_EVENT, .run = run->id}, &event, sizeof(event), NULL,
                        0);
    return event.end_ns - event.start_ns;
}

void report_end_of_build(Run *run, Lane *lane, bool has_compiled) {
    lane->event.kind = has_compiled ? KAPPA_EVENT_COMPILE : KAPPA_EVENT_LOAD;
    report_end(run, lane, 0);
}

void report_start_work(Run *run, Lane *lane) {
    report_begin(run, lane, KAPPA_EVENT_KERNEL);
    __atomic_fetch_or(&run->counters.streams, (uint64_t)1 << lane->index, __ATOMIC_RELAXED);
    if (run->open.is_timed)
        device->start_timer(lane->stream);
}

void report_stop_timer(const Run *run, Lane *lane) {
    if (run->open.is_timed)
        device->stop_timer(lane->stream);
}

bool report_await_work(Run *run, Lane *lane, int step) {
    bool ok = run_wait(run, lane);

    ADD(run->step_counters[step].ns, report_end(run, lane, 0));
    return ok;
}

/* Most partitions are small, so those of one size are counted together. */
void report_partition_sizes(Run *run, const int64_t *starts, int64_t count) {
    int64_t counts[COUNTED_SIZES] = {0};
    Bytes sizes = {0};

    for (int64_t i = 0; i < count; i++) {
        int64_t rows = starts[i + 1] - starts[i];

        if (rows < COUNTED_SIZES)
            counts[rows]++;
        else
            bytes_add(&sizes, &(KappaSize){rows, 1}, sizeof(KappaSize));
    }
    for (int64_t rows = 0; rows < COUNTED_SIZES; rows++)
        if (counts[rows] > 0)
            bytes_add(&sizes, &(KappaSize){rows, counts[rows]}, sizeof(KappaSize));
    if (count > 0)
        connection_send(run->owner, (KappaMessage){.type = KAPPA_SIZES, .run = run->id}, sizes.data, sizes.size, NULL,
                        0);
    bytes_free(&sizes);
}

void report_progress(Run *run) {
    connection_send(run->owner, (KappaMessage){.type = KAPPA_PROGRESS, .run = run->id}, &run->counters,
                    sizeof(run->counters), NULL, 0);
}

void report_partitions_done(Run *run, int64_t count) {
    int64_t stride = LOAD(run->counters.partitions) / PROGRESS_MESSAGES + 1;
    int64_t done = ADD(run->counters.partitions_done, count);

    if (done / stride > (done - count) / stride)
        report_progress(run);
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
