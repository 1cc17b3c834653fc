/*
 * kappa-engine, the only process that runs users' code. The supervisor starts it in the data directory:
 *
 *   kappa-engine probe          describes the GPUs on standard output
 *   kappa-engine cpu | N        serves one device, on an inherited socket and arena
 */
#include <libgen.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <fcntl.h>
#include <unistd.h>

#include "engine/run.h"

const Device *device;
KappaControl *control;
KappaControl *device_control;

/* Always status 0: where the postmaster adopts orphans, any other restarts the server. */
static void leave(int signal_number) {
    if (control && signal_number != SIGTERM)
        control->fatal_signal = signal_number;
    _exit(0);
}

/* A body that calls exit() must not run destructors under the other threads. */
static void leave_at_exit(void) {
    leave(-1);
}

static void handle_signals(void) {
    static const int signals[] = {SIGTERM, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
    struct sigaction action = {.sa_handler = leave, .sa_flags = SA_ONSTACK};

    for (size_t i = 0; i < LENGTH(signals); i++)
        sigaction(signals[i], &action, NULL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
}

static int probe(void) {
    KappaGpuReport reports[KAPPA_MAX_GPUS] = {0};

    return write_all(STDOUT_FILENO, reports, (size_t)cuda_probe(reports) * sizeof(KappaGpuReport)) ? 0 : 1;
}

static void find_headers(void) {
    char *program = realpath("/proc/self/exe", NULL);
    Bytes path = {0};

    bytes_printf(&path, "%s/kappa-include", program ? dirname(program) : ".");
    include_directory = path.data;
    free(program);
}

static void prepare_process(void) {
    struct rlimit files;

    /* Each connection takes two descriptors, and each loaded object one. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    fcntl(KAPPA_LISTEN_FD, F_SETFD, FD_CLOEXEC);
    fcntl(KAPPA_ARENA_FD, F_SETFD, FD_CLOEXEC);
    /* Chunk-sized allocations come and go all the time; fresh mappings would fault on every page. */
    mallopt(M_MMAP_THRESHOLD, (int)MEGABYTES(32));
    mallopt(M_TRIM_THRESHOLD, (int)MEGABYTES(64));
    /* The CUDA cache would sit in the server's home, and compilers' messages are parsed. */
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    setenv("LC_ALL", "C", 1);
    setenv("TMPDIR", KAPPA_SCRATCH_DIRECTORY, 1);
    find_headers();
    console_open();
}

static bool open_device(const char *name) {
    off_t bytes = lseek(KAPPA_ARENA_FD, 0, SEEK_END);
    void *arena = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_SHARED, KAPPA_ARENA_FD, 0);

    if (arena == MAP_FAILED)
        return fail(SQLSTATE_SYSTEM, "could not map kappa.pinned_memory: %m");
    control = arena;
    device = strcmp(name, "cpu") == 0 ? &cpu_device : &cuda_device;
    device_control = device->open((int)strtol(name, NULL, 10), arena, (size_t)bytes);
    return device_control != NULL;
}

int main(int argc, char **argv) {
    bool is_open;

    if (argc != 2) {
        fputs("kappa-engine is started by kappa's supervisor, not by hand\n", stderr);
        return 1;
    }
    handle_signals();
    if (strcmp(argv[1], "probe") == 0)
        return probe();
    prepare_process();
    is_open = open_device(argv[1]);
    atexit(leave_at_exit);
    for (;;) {
        int fd = accept4(KAPPA_LISTEN_FD, NULL, NULL, SOCK_CLOEXEC);

        if (fd < 0) {
            usleep(1000);
        } else if (is_open) {
            start_thread(serve_connection, (void *)(intptr_t)fd);
        } else {
            /* The first backend to come learns why; the next one gets a new engine, and a new try. */
            connection_send_failure(connection_open(fd), 0, 0, &failure);
            return 0;
        }
    }
}
