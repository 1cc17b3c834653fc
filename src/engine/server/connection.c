#include "engine/server/connection.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/device/device.h"
#include "engine/server/ledger.h"
#include "engine/threads.h"
#include "protocol/descriptors.h"

/*
 * Waking a sleeping thread costs as much as a whole call, so keep looking for a moment. After cached rows, that
 * lasts as long as the waits for the GPU would have, since another such statement may follow.
 */
#define SPIN_NS 200000
#define QUEUE_BYTES MEGABYTES(16)
/* Several of these fit the socket at once. */
#define SMALL_PAYLOAD_BYTES 8192

typedef struct Packet {
    struct Packet *next;
    Bytes bytes;
    size_t sent;
} Packet;

struct Connection {
    int fd;
    int wake_fd;
    int outbox;
    int incoming; /* descriptors, or -1 */
    int outgoing;
    int64_t outbox_end;
    int32_t number;
    int references;
    pthread_mutex_t lock;
    pthread_cond_t drained;
    Packet *first;
    Packet *last;
    int64_t queued_bytes;
};

/* The one whose socket this thread reads, and whose queue it sends. */
static _Thread_local const Connection *own_connection;

Connection *connection_open(int fd) {
    static uint32_t count;
    Connection connection = {.fd = fd,
                             .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                             .outbox = memory_file(NULL, 0),
                             .incoming = -1,
                             .outgoing = -1,
                             .number = (int32_t)(ADD(count, 1) % INT32_MAX) + 1,
                             .references = 1,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .drained = PTHREAD_COND_INITIALIZER};

    return duplicate(&connection, sizeof(connection));
}

void connection_greet(Connection *connection) {
    size_t id_bytes = strlen(kappa_build_id) + 1;
    KappaMessage hello = {.type = KAPPA_HELLO, .job = connection->number, .payload_bytes = (int64_t)id_bytes};

    if (packet_send(connection->fd, &hello, sizeof(hello), KAPPA_ARENA_FD))
        packet_send(connection->fd, kappa_build_id, id_bytes, connection->outbox);
}

/* For a backend that has hung up, perhaps before it could announce them. */
void connection_free_buffers(const Connection *connection) {
    for (int i = 0; i < KAPPA_MAX_BUFFERS; i++)
        __sync_bool_compare_and_swap(&control->takers[i], connection->number, 0);
}

Connection *connection_hold(Connection *connection) {
    ADD(connection->references, 1);
    return connection;
}

/* Sends what the socket takes. For a backend that has gone, that is everything. Needs the lock. */
static void flush(Connection *connection) {
    for (Packet *packet; (packet = connection->first);) {
        size_t left = packet->bytes.size - packet->sent;
        struct iovec piece = {packet->bytes.data + packet->sent, left};
        ssize_t sent = send_with_descriptor(connection->fd, &piece, 1, connection->outgoing, MSG_DONTWAIT);
        bool is_full = sent < 0 && (errno == EAGAIN || errno == EINTR);
        bool lacks_descriptors = sent < 0 && errno == ETOOMANYREFS;

        if (is_full)
            return;
        descriptor_replace(&connection->outgoing, -1);
        if (lacks_descriptors)
            continue;
        packet->sent += sent < 0 ? left : (size_t)sent;
        if (packet->sent == packet->bytes.size) {
            connection->first = packet->next;
            connection->queued_bytes -= (int64_t)packet->sent;
            bytes_free(&packet->bytes);
            free(packet);
            ADD(own_sheet->unsettled, -1);
            pthread_cond_broadcast(&connection->drained);
        }
    }
}

void connection_release(Connection *connection) {
    if (ADD(connection->references, -1) > 0)
        return;
    shutdown(connection->fd, SHUT_RDWR);
    flush(connection);
    close(connection->fd);
    close(connection->wake_fd);
    close(connection->outbox);
    descriptor_replace(&connection->incoming, -1);
    descriptor_replace(&connection->outgoing, -1);
    free(connection);
}

/* Sleeps until there may be something to read, and meanwhile sends the queue. False once the time is up. */
static bool wait_for_input(Connection *connection, int patience_ms) {
    struct pollfd events[] = {{.fd = connection->fd, .events = POLLIN}, {.fd = connection->wake_fd, .events = POLLIN}};
    eventfd_t wakes;

    pthread_mutex_lock(&connection->lock);
    flush(connection);
    if (connection->first)
        events[0].events |= POLLOUT;
    pthread_mutex_unlock(&connection->lock);
    if (poll(events, LENGTH(events), patience_ms) == 0)
        return false;
    if (events[1].revents)
        eventfd_read(connection->wake_fd, &wakes);
    return true;
}

static Receipt receive_all(Connection *connection, void *data, size_t bytes, bool spin, bool may_give_up) {
    int64_t spin_until = spin ? spin_deadline(SPIN_NS) : 0;

    for (size_t done = 0; done < bytes;) {
        int fd;
        ssize_t received =
            receive_with_descriptor(connection->fd, (char *)data + done, bytes - done, &fd, MSG_DONTWAIT);

        if (fd >= 0)
            descriptor_replace(&connection->incoming, fd);
        if (received > 0)
            done += (size_t)received;
        else if (received == 0 || (errno != EAGAIN && errno != EINTR))
            return HUNG_UP;
        else if (now_ns() < spin_until && !LOAD(connection->first))
            sched_yield();
        else if (!wait_for_input(connection, may_give_up && done == 0 ? IDLE_THREAD_SECONDS * 1000 : -1))
            return LONG_IDLE;
    }
    return RECEIVED;
}

/* Replaces `message` with the next one. The caller frees the payload. A thread's first message is awaited for ever. */
Receipt connection_receive(Connection *connection, KappaMessage *message, char **payload) {
    bool more_is_near = message->type != KAPPA_CHUNK || (message->flags & KAPPA_ALONE);
    Receipt receipt;

    descriptor_replace(&connection->incoming, -1);
    receipt = receive_all(connection, message, sizeof(*message), more_is_near, own_connection != NULL);
    own_connection = connection;
    if (receipt != RECEIVED)
        return receipt;
    *payload = allocate((size_t)message->payload_bytes);
    if ((receipt = receive_all(connection, *payload, (size_t)message->payload_bytes, false, false)) != RECEIVED)
        free(*payload);
    return receipt;
}

int connection_descriptor(const Connection *connection) {
    return connection->incoming;
}

void connection_attach(Connection *connection, int fd) {
    pthread_mutex_lock(&connection->lock);
    descriptor_replace(&connection->outgoing, fd);
    pthread_mutex_unlock(&connection->lock);
}

/* The payload is the two pieces, one after the other. */
void connection_send(Connection *connection, KappaMessage message, const void *first, size_t first_bytes,
                     const void *second, size_t second_bytes) {
    Packet *packet = allocate_zeroed(sizeof(Packet));
    bool was_idle;

    message.payload_bytes = (int64_t)(first_bytes + second_bytes);
    packet->bytes.data = allocate(packet->bytes.capacity = sizeof(message) + first_bytes + second_bytes + 1);
    bytes_add(&packet->bytes, &message, sizeof(message));
    bytes_add(&packet->bytes, first, first_bytes);
    bytes_add(&packet->bytes, second, second_bytes);

    ADD(own_sheet->unsettled, 1);
    pthread_mutex_lock(&connection->lock);
    was_idle = !connection->first;
    *(was_idle ? &connection->first : &connection->last->next) = packet;
    connection->last = packet;
    connection->queued_bytes += (int64_t)packet->bytes.size;
    flush(connection);
    if (was_idle && connection->first)
        eventfd_write(connection->wake_fd, 1);
    pthread_mutex_unlock(&connection->lock);
}

void connection_deposit(Connection *connection, KappaMessage message, const void *payload, size_t bytes) {
    int64_t room = ((int64_t)bytes + KAPPA_OUTBOX_ALIGNMENT - 1) / KAPPA_OUTBOX_ALIGNMENT * KAPPA_OUTBOX_ALIGNMENT;

    if (bytes > SMALL_PAYLOAD_BYTES) {
        message.offset = ADD(connection->outbox_end, room) - room;
        message.bytes = (int64_t)bytes;
        if (pwrite(connection->outbox, payload, bytes, message.offset) == (ssize_t)bytes)
            message.flags |= KAPPA_IN_OUTBOX;
    }
    connection_send(connection, message, payload, message.flags & KAPPA_IN_OUTBOX ? 0 : bytes, NULL, 0);
}

void connection_send_failure(Connection *connection, uint64_t run, int64_t job, const Failure *why) {
    KappaMessage message = {.type = KAPPA_ERROR,
                            .flags = why->is_too_large ? KAPPA_TOO_LARGE : 0,
                            .run = run,
                            .job = job,
                            .step = why->step - 1};

    connection_send(connection, message, &why->status, sizeof(why->status), why->detail.data, why->detail.size);
}

/* Keeps a body from emitting faster than the backend reads. The connection's own thread would wait for itself. */
void connection_wait_for_room(Connection *connection, const bool *give_up) {
    if (connection == own_connection)
        return;
    pthread_mutex_lock(&connection->lock);
    while (connection->queued_bytes > QUEUE_BYTES && !LOAD(*give_up))
        pthread_cond_wait(&connection->drained, &connection->lock);
    pthread_mutex_unlock(&connection->lock);
}

void connection_wake_waiters(Connection *connection) {
    pthread_mutex_lock(&connection->lock);
    pthread_cond_broadcast(&connection->drained);
    pthread_mutex_unlock(&connection->lock);
}
