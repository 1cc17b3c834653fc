#include "postgres.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/file_perm.h"
#include "miscadmin.h"
#include "storage/fd.h"

#include "pool/supervisor/spawn.h"
#include "protocol/compilation.h"

/* Version 0.1's compile cache, which pg_rewind would copy and a backup user could not read. */
#define OLD_CACHE_DIRECTORY KAPPA_DIRECTORY "/cache"

static int64 buffers_bytes(void) {
    return (int64)kappa_pinned_memory * 1024 / KAPPA_BUFFER_BYTES * KAPPA_BUFFER_BYTES;
}

/* With group access if the data directory has it, even if it was made without. */
static void make_directory(const char *path) {
    if ((mkdir(path, pg_dir_create_mode) != 0 && errno != EEXIST) || chmod(path, pg_dir_create_mode) != 0)
        ereport(ERROR, errcode_for_file_access(), errmsg("could not create directory \"%s\": %m", path));
}

void spawn_remove_sockets(void) {
    glob_t sockets;

    if (glob(KAPPA_SOCKET_PREFIX "*", GLOB_NOSORT, NULL, &sockets) == 0)
        for (size_t i = 0; i < sockets.gl_pathc; i++)
            unlink(sockets.gl_pathv[i]);
    globfree(&sockets);
}

void spawn_prepare(void) {
    spawn_remove_sockets();
    if (remove(OLD_CACHE_DIRECTORY) != 0 && errno == ENOTEMPTY)
        rmtree(OLD_CACHE_DIRECTORY, true);
    MakePGDirectory(KAPPA_SOCKET_DIRECTORY);
    make_directory(KAPPA_DIRECTORY);
    make_directory(KAPPA_CACHE_DIRECTORY);
    make_directory(KAPPA_SCRATCH_DIRECTORY);
    rmtree(KAPPA_SCRATCH_DIRECTORY, false);
    setenv(KAPPA_SUPERVISOR_VARIABLE, psprintf("%d", MyProcPid), 1);
    /* Idle OpenMP threads would otherwise spin on the cores that backends need. */
    setenv("OMP_WAIT_POLICY", "passive", 0);
    setenv(KAPPA_CUDA_HOME_VARIABLE, kappa_cuda_home, 1);
}

/* Closes a descriptor, if it is one, and leaves errno alone. */
static void discard(int fd) {
    int saved_errno = errno;

    if (fd >= 0)
        close(fd);
    errno = saved_errno;
}

/* Moves a descriptor past those that an engine inherits, so that handing over one cannot overwrite another. */
static int move_aside(int fd) {
    int moved = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, KAPPA_ARENA_FD + 1);

    discard(fd);
    return moved;
}

/* Starts the program in a session of its own, so that one signal ends it and its compilers. Frees the actions. */
static pid_t spawn(const char *argument, const char *mode, posix_spawn_file_actions_t *actions, int first_closed_fd) {
    char path[MAXPGPATH];
    char *arguments[] = {path, (char *)argument, (char *)mode, NULL};
    posix_spawnattr_t attributes;
    sigset_t signals;
    pid_t pid;
    int error;

    snprintf(path, sizeof(path), "%s/kappa-engine", pkglib_path);
    posix_spawn_file_actions_addclosefrom_np(actions, first_closed_fd);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    error = posix_spawn(&pid, path, actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(actions);
    errno = error;
    return error ? -1 : pid;
}

/* The reports are in `output` once the process has ended. */
pid_t spawn_probe(int *output) {
    posix_spawn_file_actions_t actions;

    if ((*output = memfd_create("kappa-probe", MFD_CLOEXEC)) < 0)
        return -1;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, *output, STDOUT_FILENO);
    return spawn("probe", NULL, &actions, STDERR_FILENO + 1);
}

pid_t spawn_compiler(int request) {
    posix_spawn_file_actions_t actions;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, request, KAPPA_COMPILATION_FD);
    return spawn("compile", NULL, &actions, KAPPA_COMPILATION_FD + 1);
}

/* Sealed, so that no engine can shrink it under a backend's mapping. */
static int create_arena(KappaSeat seat) {
    int fd = move_aside(memfd_create("kappa-arena", MFD_CLOEXEC | MFD_ALLOW_SEALING));

    if (fd >= 0 && ftruncate(fd, KAPPA_CONTROL_BYTES + buffers_bytes()) == 0 &&
        pwrite(fd, &seat, sizeof(seat), offsetof(KappaControl, seat)) == sizeof(seat) &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return fd;
    discard(fd);
    return -1;
}

/* For the server's user alone, even where the group may enter the data directory. Nobody can connect before listen. */
bool listen_privately(int fd, const struct sockaddr_un *address) {
    return bind(fd, (const struct sockaddr *)address, sizeof(*address)) == 0 &&
           chmod(address->sun_path, S_IRUSR | S_IWUSR) == 0 && listen(fd, SOMAXCONN) == 0;
}

static int create_listener(uint64 generation) {
    int fd = move_aside(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    struct sockaddr_un address;

    engine_address(generation, &address);
    if (fd >= 0 && listen_privately(fd, &address))
        return fd;
    discard(fd);
    return -1;
}

/* Backends can connect as soon as this returns; the engine greets them when it is ready. */
pid_t spawn_engine(int slot, uint64 generation, int *arena) {
    int device = slot_device(slot);
    posix_spawn_file_actions_t actions;
    char name[16] = "cpu";
    int listener;
    pid_t pid = -1;

    if ((*arena = create_arena(ledger_seat(slot))) < 0)
        return -1;
    if (device != CPU_DEVICE)
        snprintf(name, sizeof(name), "%d", device);
    if ((listener = create_listener(generation)) >= 0) {
        posix_spawn_file_actions_init(&actions);
        /* First, since the others may take its number. */
        posix_spawn_file_actions_adddup2(&actions, ledgers_fd, KAPPA_LEDGER_FD);
        posix_spawn_file_actions_adddup2(&actions, listener, KAPPA_LISTEN_FD);
        posix_spawn_file_actions_adddup2(&actions, *arena, KAPPA_ARENA_FD);
        pid = spawn(name, slot_is_shared(slot) ? "shared" : NULL, &actions, KAPPA_ARENA_FD + 1);
        discard(listener);
    }
    if (pid < 0)
        spawn_clean_up(generation, *arena);
    return pid;
}

/* Idle backends may still map the arena, so free its buffers now. The control block says why the engine ended. */
void spawn_clean_up(uint64 generation, int arena) {
    int saved_errno = errno;
    struct sockaddr_un address;

    engine_address(generation, &address);
    unlink(address.sun_path);
    fallocate(arena, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, KAPPA_CONTROL_BYTES, buffers_bytes());
    close(arena);
    errno = saved_errno;
}
