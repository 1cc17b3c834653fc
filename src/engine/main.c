/*
 * kappa-engine, the only process that runs users' code. The supervisor starts it in the data directory:
 *
 *   kappa-engine probe          describes the GPUs on standard output
 *   kappa-engine compile        puts one program into the compile cache
 *   kappa-engine cpu | N        serves one device, on an inherited socket, ledger and arena
 *   kappa-engine cpu | N shared does so for many statements at a time, with none of the users' code
 */
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <fcntl.h>
#include <unistd.h>

#include "engine/compile/compile.h"
#include "engine/registry.h"
#include "engine/runs/report.h"
#include "engine/serve.h"
#include "engine/server/console.h"
#include "engine/server/crash.h"
#include "engine/server/ledger.h"
#include "engine/server/limits.h"
#include "engine/threads.h"

const Device *device;
bool engine_is_shared;
KappaControl *control;
KappaControl *device_control;

static int probe(void) {
    KappaGpuReport reports[KAPPA_MAX_GPUS] = {0};
    int count = cuda_probe(reports);

    for (int i = 0; i < count; i++)
        report_driver(reports[i].driver, sizeof(reports[i].driver));
    return write_all(STDOUT_FILENO, reports, (size_t)count * sizeof(KappaGpuReport)) ? 0 : 1;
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

    /* Each connection takes three descriptors, and each loaded object one. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    fcntl(KAPPA_LISTEN_FD, F_SETFD, FD_CLOEXEC);
    fcntl(KAPPA_ARENA_FD, F_SETFD, FD_CLOEXEC);
    threads_prepare_heaps();
    /* The CUDA cache would sit in the server's home, and compilers' messages are parsed. */
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    setenv("LC_ALL", "C", 1);
    /* Streams that share one of the GPU's queues wait for each other, and by default there are only 8. */
    if (engine_is_shared)
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    /* Debian starts a server without a PATH, and g++ needs one to find its own parts. */
    setenv("PATH", "/usr/local/bin:/usr/bin:/bin", 0);
    setenv("TMPDIR", KAPPA_SCRATCH_DIRECTORY, 1);
    unsetenv("LD_PRELOAD"); /* what the server preloads, such as a sanitizer, is not meant for compilers */
    find_headers();
    console_open();
}

static bool open_device(const char *name) {
    off_t bytes = lseek(KAPPA_ARENA_FD, 0, SEEK_END);
    void *arena = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_SHARED, KAPPA_ARENA_FD, 0);

    if (arena == MAP_FAILED)
        return fail(SQLSTATE_SYSTEM, "could not map kappa.pinned_memory: %m");
    control = arena;
    if (!ledger_open(control->seat))
        return false;
    device = strcmp(name, "cpu") == 0 ? &cpu_device : &cuda_device;
    device_control =
        device->open((int)strtol(name, NULL, 10), arena, (size_t)bytes, ledger_kept_bytes(ledger, engine_is_shared));
    return device_control != NULL;
}

/* So that plain SQL, which waits for no engine, knows without connecting. */
static void announce_start(bool is_open) {
    if (control)
        STORE(control->start, is_open ? KAPPA_STARTED : KAPPA_START_FAILED);
    kill(getppid(), SIGCHLD);
}

/* The socket's mode keeps others out already, unless somebody has loosened it. */
static bool is_own_user(int fd) {
    struct ucred peer;
    socklen_t size = sizeof(peer);

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

int main(int argc, char **argv) {
    bool is_open;

    engine_is_shared = argc == 3 && strcmp(argv[2], "shared") == 0;
    if (argc != 2 + engine_is_shared) {
        fputs("kappa-engine is started by kappa's supervisor, not by hand\n", stderr);
        return 1;
    }
    crash_prepare();
    if (strcmp(argv[1], "probe") == 0)
        return probe();
    prepare_process();
    if (strcmp(argv[1], "compile") == 0) {
        compile_in_background();
        _exit(0);
    }
    is_open = open_device(argv[1]);
    announce_start(is_open);
    limits_start_watch();
    if (engine_is_shared)
        registry_start_watch();
    for (;;) {
        int fd = accept4(KAPPA_LISTEN_FD, NULL, NULL, SOCK_CLOEXEC);

        if (fd < 0) {
            usleep(1000);
        } else if (!is_own_user(fd)) {
            close(fd);
        } else if (is_open) {
            start_thread(serve_connection, (void *)(intptr_t)fd);
        } else {
            /* The first backend to come learns why; the next one gets a new engine, and a new try. */
            connection_send_failure(connection_open(fd), 0, 0, &failure);
            return 0;
        }
    }
}
