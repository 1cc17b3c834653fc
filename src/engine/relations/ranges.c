/* Ranges go to the supervisor's store as descriptors, and come back from it to be mapped. */
#include "engine/relations/ranges.h"

#include <sys/un.h>
#include <unistd.h>

#include "engine/threads.h"
#include "protocol/descriptors.h"

#define RETRY_US 100000

int device_gpu = -1;
_Thread_local int64_t device_spins_until;

/* Held while the store is asked, so that its answers apply in the order in which it gave them. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Range *mapped[KAPPA_MAX_RANGES];
static bool is_watching;

/* Returns the connection if the answer has come, and otherwise -1. */
static int ask_store(KappaStoreRequest request, int given_fd, void *answer, size_t answer_bytes, int *answered_fd) {
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = KAPPA_STORE_SOCKET};
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    *answered_fd = -1;
    request.gpu = device_gpu;
    if (connection < 0)
        return -1;
    if (connect(connection, (struct sockaddr *)&address, sizeof(address)) == 0 &&
        packet_send(connection, &request, sizeof(request), given_fd) &&
        packet_receive(connection, answer, answer_bytes, answered_fd))
        return connection;
    close(connection);
    return -1;
}

void range_release(Range *range) {
    if (!range || ADD(range->references, -1) > 0)
        return;
    device->unmap_shared(range->memory, range->bytes);
    free(range->header);
    free(range);
}

/* A dropped range's memory is free only when every engine has unmapped it, idle ones too. */
static void *watch_store(void *unused) {
    static uint64_t ids[KAPPA_MAX_RANGES];
    static Range *dropped[KAPPA_MAX_RANGES];

    device->enter_thread();
    for (;;) {
        int count = 0;
        int connection;
        int fd;

        pthread_mutex_lock(&lock);
        connection = ask_store((KappaStoreRequest){.action = KAPPA_STORE_WATCH}, -1, ids, sizeof(ids), &fd);
        for (int slot = 0; connection >= 0 && slot < KAPPA_MAX_RANGES; slot++) {
            if (mapped[slot] && mapped[slot]->id != ids[slot]) {
                dropped[count++] = mapped[slot];
                mapped[slot] = NULL;
            }
        }
        pthread_mutex_unlock(&lock);
        while (count > 0)
            range_release(dropped[--count]);
        if (connection < 0) {
            usleep(RETRY_US);
        } else {
            packet_receive(connection, ids, sizeof(ids), &fd);
            close(connection);
        }
    }
    return unused;
}

static bool download(Lane *lane, void *to, const void *from, size_t bytes) {
    return device->copy(lane->stream, to, from, bytes) && lane_wait(lane);
}

static bool read_header(Range *range, Lane *lane) {
    KappaChunk start;

    if (!download(lane, &start, range->memory, sizeof(start)))
        return false;
    range->header = allocate(chunk_header_bytes(start.column_count));
    return download(lane, range->header, range->memory, chunk_header_bytes(start.column_count));
}

Range *range_map(uint64_t id, Lane *lane) {
    KappaStoreRequest request = {.action = KAPPA_STORE_GET, .range = id};
    int fd;
    int connection = ask_store(request, -1, &request, sizeof(request), &fd);
    Range *range = NULL;
    char *memory = NULL;

    if (connection < 0 || fd < 0)
        fail(SQLSTATE_SYSTEM, "the supervisor no longer has the cached rows that the statement was reading");
    else
        memory = device->map_shared(fd, (size_t)request.bytes);
    if (connection >= 0)
        close(connection);
    if (fd >= 0)
        close(fd);
    if (memory)
        range = duplicate(&(Range){.id = id, .memory = memory, .bytes = (size_t)request.bytes, .references = 1},
                          sizeof(Range));
    if (!range || read_header(range, lane))
        return range;
    range_release(range);
    return NULL;
}

Range *range_hold(uint64_t id, Lane *lane) {
    Range **place = &mapped[KAPPA_RANGE_SLOT(id)];
    Range *range;

    pthread_mutex_lock(&lock);
    if (!*place || (*place)->id != id) {
        range_release(*place);
        *place = range_map(id, lane);
    }
    if ((range = *place))
        ADD(range->references, 1);
    if (!is_watching)
        start_thread(watch_store, NULL);
    is_watching = true;
    pthread_mutex_unlock(&lock);
    return range;
}

static bool put_in_store(uint64_t id, int64_t bytes, int fd) {
    KappaStoreRequest request = {.action = KAPPA_STORE_PUT, .range = id, .bytes = bytes};
    int no_fd;
    int connection = ask_store(request, fd, &request, sizeof(request), &no_fd);

    close(fd);
    if (connection < 0)
        return fail(SQLSTATE_SYSTEM, "the supervisor did not take the cached rows; it may be out of open files");
    close(connection);
    return true;
}

bool range_store(uint64_t id, Lane *lane, const void *memory, int64_t bytes) {
    int fd = device->share(lane->stream, memory, (size_t)bytes);

    return fd >= 0 && put_in_store(id, bytes, fd);
}
