/* The supervisor holds each range's descriptors, so the cache outlives any engine. It never waits for one. */
#include "postgres.h"

#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

#include "miscadmin.h"
#include "utils/wait_event.h"

#include "cache/cache.h"
#include "cache/registry.h"
#include "pool/supervisor/spawn.h"
#include "protocol/descriptors.h"

/* Descriptors that ranges leave for engines and their connections. */
#define SPARE_FILES 512

typedef struct Stored {
    int64 bytes;
    DeviceSet devices;
    int fds[DEVICE_COUNT];
} Stored;

static uint64 ids[KAPPA_MAX_RANGES];
static Stored stored[KAPPA_MAX_RANGES];
static int64 files_left;
static int listener;
static int events;
static List *watchers;

static bool add_to_events(int fd) {
    return epoll_ctl(events, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN, .data.fd = fd}) == 0;
}

static void raise_file_limit(void) {
    struct rlimit files = {0};

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    files_left = (int64)Min(files.rlim_max, INT_MAX) - SPARE_FILES;
}

void store_open(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = KAPPA_STORE_SOCKET};

    raise_file_limit();
    listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    events = epoll_create1(EPOLL_CLOEXEC);
    if (listener < 0 || events < 0 || !listen_privately(listener, &address) || !add_to_events(listener))
        ereport(ERROR, errcode_for_socket_access(), errmsg("could not create socket \"%s\": %m", address.sun_path));
    ranges_lose_all();
}

/* Until a successor has started, statements would count on ranges that are gone. */
void store_close(void) {
    ranges_lose_all();
}

static void hang_up(int connection) {
    watchers = list_delete_int(watchers, connection);
    epoll_ctl(events, EPOLL_CTL_DEL, connection, NULL);
    close(connection);
}

static void close_freed_ranges(void) {
    static uint64 freed_before;
    bool has_closed = false;

    LWLockAcquire(registry->lock, LW_SHARED);
    for (int slot = 0; registry->freed_ranges != freed_before && slot < KAPPA_MAX_RANGES; slot++)
        if (ids[slot] != registry->ranges[slot].id)
            ids[slot] = 0;
    has_closed = registry->freed_ranges != freed_before;
    freed_before = registry->freed_ranges;
    LWLockRelease(registry->lock);
    for (int slot = 0; has_closed && slot < KAPPA_MAX_RANGES; slot++) {
        for (; ids[slot] == 0 && stored[slot].devices; files_left++) {
            close(stored[slot].fds[ffs((int)stored[slot].devices) - 1]);
            stored[slot].devices &= stored[slot].devices - 1;
        }
    }
    while (has_closed && watchers)
        hang_up(linitial_int(watchers));
}

/* Only a range that a backend is loading can be put, and only once for each device. */
static bool put(const KappaStoreRequest *request, int device, int fd) {
    int slot = KAPPA_RANGE_SLOT(request->range);
    const CachedRange *range = &registry->ranges[slot];
    bool is_awaited;

    LWLockAcquire(registry->lock, LW_SHARED);
    is_awaited = range->id != 0 && range->id == request->range && !range->is_listed &&
                 (range->is.devices & DEVICE_BIT(device)) && request->bytes > 0 && request->bytes <= range->is.bytes;
    LWLockRelease(registry->lock);
    if (ids[slot] != request->range)
        close_freed_ranges();
    if (!is_awaited || fd < 0 || files_left <= 0 || (stored[slot].devices & DEVICE_BIT(device)))
        return false;
    ids[slot] = request->range;
    stored[slot].bytes = request->bytes;
    stored[slot].devices |= DEVICE_BIT(device);
    stored[slot].fds[device] = fd;
    files_left--;
    return true;
}

/* Anything that makes no sense is answered by hanging up. */
static void serve(int connection) {
    KappaStoreRequest request;
    int fd;
    bool is_sound = packet_receive(connection, &request, sizeof(request), &fd) && request.gpu >= -1 &&
                    request.gpu < KAPPA_MAX_GPUS && !list_member_int(watchers, connection);
    int device = is_sound && request.gpu >= 0 ? request.gpu : CPU_DEVICE;
    int slot = is_sound ? KAPPA_RANGE_SLOT(request.range) : 0;

    if (is_sound && request.action == KAPPA_STORE_PUT && put(&request, device, fd))
        packet_send(connection, &request, sizeof(request), -1);
    else if (fd >= 0)
        close(fd);
    if (is_sound && request.action == KAPPA_STORE_GET && ids[slot] == request.range &&
        (stored[slot].devices & DEVICE_BIT(device))) {
        request.bytes = stored[slot].bytes;
        packet_send(connection, &request, sizeof(request), stored[slot].fds[device]);
    }
    if (is_sound && request.action == KAPPA_STORE_WATCH && packet_send(connection, ids, sizeof(ids), -1))
        watchers = lappend_int(watchers, connection);
    else
        hang_up(connection);
}

static void accept_engine(void) {
    int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (connection >= 0 && !add_to_events(connection))
        close(connection);
}

void store_wait(long timeout_ms) {
    struct epoll_event event;

    ranges_fit_setting();
    close_freed_ranges();
    WaitLatchOrSocket(MyLatch, WL_LATCH_SET | WL_SOCKET_READABLE | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, events, timeout_ms,
                      PG_WAIT_EXTENSION);
    if (epoll_wait(events, &event, 1, 0) != 1)
        return;
    if (event.data.fd == listener)
        accept_engine();
    else
        serve(event.data.fd);
}
