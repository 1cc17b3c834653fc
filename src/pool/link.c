/* The socket to an engine. It never blocks, so a cancel is always heard and a message can be resumed at any byte. */
#include "postgres.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/wait_event.h"

#include "pool/link.h"
#include "pool/pool.h"
#include "pool/run.h"

/* Waking a sleeping process costs as much as a whole call. */
#define SPIN_NS 200000
#define CONNECT_TRIES 3

static struct {
    int fd;
    int slot;
    uint64 generation;
    bool is_sending; /* if an error leaves this set, the engine has half a message */
    int64 spin_until;

    /* The message that is arriving. */
    KappaMessage message;
    int64 header_bytes;
    char *payload;
    int64 payload_bytes;

    /* What has been read ahead, so that a few short replies take one system call. */
    int64 staged_start;
    int64 staged_end;
} channel = {.fd = -1};

static char staged[16384];

int64 clock_ns(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64)now.tv_sec * 1000000000 + now.tv_nsec;
}

bool link_is_up(void) {
    return arena_control != NULL;
}

static void disconnect(void) {
    if (link_is_up()) {
        KappaStatus why;

        arena_explain_end(&why);
        replies_lost(&why);
        arena_unmap();
    }
    if (channel.fd >= 0) {
        close(channel.fd);
        ReleaseExternalFD();
    }
    memset(&channel, 0, sizeof(channel));
    channel.fd = -1;
}

/* Gives up on the engine, and with it on every open run. */
void link_retire(void) {
    if (channel.fd >= 0)
        engine_retire(channel.slot, channel.generation);
    disconnect();
}

/* Retires an engine that can no longer be trusted, before it is used again or handed back. */
void link_check(void) {
    if (link_is_up() && (channel.is_sending || arena_control->is_broken))
        link_retire();
}

static void sleep_on_socket(bool to_write, int64 deadline, long nap_ms) {
    int events = WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | WL_SOCKET_READABLE;
    struct pollfd socket_events = {.fd = channel.fd, .events = to_write ? POLLIN | POLLOUT : POLLIN};

    if (deadline != INTERRUPTIBLY) {
        poll(&socket_events, 1, (int)(Max(deadline - clock_ns(), 0) / MILLISECONDS(1)) + 1);
        return;
    }
    events |= (to_write ? WL_SOCKET_WRITEABLE : 0) | (nap_ms >= 0 ? WL_TIMEOUT : 0);
    CHECK_FOR_INTERRUPTS();
    if (WaitLatchOrSocket(MyLatch, events, channel.fd, nap_ms, PG_WAIT_EXTENSION) & WL_LATCH_SET)
        ResetLatch(MyLatch);
    CHECK_FOR_INTERRUPTS();
}

static bool would_block(ssize_t result) {
    return result < 0 && (errno == EAGAIN || errno == EINTR);
}

/* Reads part of the greeting, and maps the arena if its descriptor comes along. False if the engine has gone. */
static bool read_greeting(void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        union {
            struct cmsghdr header;
            char bytes[CMSG_SPACE(sizeof(int))];
        } rights = {0};
        struct iovec piece = {(char *)data + done, bytes - done};
        struct msghdr packet = {
            .msg_iov = &piece, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof(rights)};
        ssize_t received = recvmsg(channel.fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        int fd;

        if (would_block(received)) {
            sleep_on_socket(false, INTERRUPTIBLY, -1);
            continue;
        }
        if (received <= 0)
            return false;
        done += received;
        if (packet.msg_controllen == 0 || rights.header.cmsg_type != SCM_RIGHTS)
            continue;
        memcpy(&fd, CMSG_DATA(&rights.header), sizeof(fd));
        if (!link_is_up())
            arena_map(fd);
        close(fd);
    }
    return true;
}

static bool await_greeting(void) {
    KappaMessage message;
    union {
        KappaStatus status;
        char build_id[sizeof(KappaStatus)];
    } payload = {0};

    if (!read_greeting(&message, sizeof(message)) ||
        !read_greeting(&payload, Min((size_t)message.payload_bytes, sizeof(payload))))
        return false;
    if (message.type == KAPPA_ERROR) {
        link_retire();
        report_failure(NULL, &payload.status, NULL, 0);
    }
    if (message.type != KAPPA_HELLO || strcmp(kappa_build_id, payload.build_id) != 0) {
        link_retire();
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("kappa-engine is from another build of kappa than the one that the server has loaded"),
                errhint("Restart the server."));
    }
    if (!link_is_up())
        ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("could not map an engine's pinned memory"),
                errhint("Lower kappa.pinned_memory, or raise the server's limits on memory and open files."));
    return true;
}

static bool try_to_connect(uint64 generation) {
    volatile bool is_greeted = false;
    struct sockaddr_un address;

    if ((channel.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0)
        ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR), errmsg("could not create a socket to reach kappa-engine: %m"),
                errhint("Raise the server's limit on open files."));
    ReserveExternalFD();
    channel.slot = leased_slot;
    channel.generation = generation;
    engine_address(generation, &address);
    PG_TRY();
    { is_greeted = connect(channel.fd, (struct sockaddr *)&address, sizeof(address)) == 0 && await_greeting(); }
    PG_CATCH();
    {
        disconnect();
        PG_RE_THROW();
    }
    PG_END_TRY();
    return is_greeted;
}

/* Makes sure that the link leads to the leased slot's present engine. */
void link_connect(void) {
    for (int tries = 0; tries < CONNECT_TRIES; tries++) {
        uint64 generation;

        if (channel.slot == leased_slot)
            link_check();
        generation = lease_await_engine();
        if (generation == channel.generation)
            return;
        disconnect();
        if (try_to_connect(generation)) {
            lease_note_greeting(generation);
            return;
        }
        link_retire();
    }
    ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR), errmsg("kappa-engine ends as soon as it starts"),
            errhint("Look in the server's log for the reason."));
}

/* Reads until `*done` reaches `bytes`, or nothing more has come. Without a destination the bytes are dropped. */
static bool fill(char *to, int64 bytes, int64 *done) {
    while (*done < bytes) {
        int64 ready = Min(channel.staged_end - channel.staged_start, bytes - *done);
        bool is_direct = to && bytes - *done >= (int64)sizeof(staged);
        ssize_t received;

        if (ready > 0) {
            if (to)
                memcpy(to + *done, staged + channel.staged_start, ready);
            channel.staged_start += ready;
            *done += ready;
            continue;
        }
        received =
            is_direct ? recv(channel.fd, to + *done, bytes - *done, 0) : recv(channel.fd, staged, sizeof(staged), 0);
        if (received <= 0) {
            if (!would_block(received))
                link_retire();
            return false;
        }
        if (is_direct) {
            *done += received;
        } else {
            channel.staged_start = 0;
            channel.staged_end = received;
        }
    }
    return true;
}

/* Takes in at most one message, without waiting. Returns whether anything has changed for the runs. */
bool link_receive(void) {
    if (!link_is_up())
        return true;
    if (channel.header_bytes < (int64)sizeof(KappaMessage)) {
        if (!fill((char *)&channel.message, sizeof(KappaMessage), &channel.header_bytes))
            return !link_is_up();
        if (!replies_make_room(&channel.message, &channel.payload)) {
            link_retire();
            return true;
        }
    }
    if (!fill(channel.payload, channel.message.payload_bytes, &channel.payload_bytes))
        return !link_is_up();
    channel.header_bytes = channel.payload_bytes = 0;
    channel.payload = NULL;
    replies_accept(&channel.message);
    return true;
}

/* Drops the rest of the arriving message, whose run has gone. */
void link_skip_payload(void) {
    channel.payload = NULL;
}

/* Makes the next waits spin for a moment before they sleep. */
void link_expect_reply(void) {
    channel.spin_until = clock_ns() + SPIN_NS;
}

/* One step of a loop that waits for replies. */
void link_wait(int64 deadline) {
    if (link_receive())
        return;
    if (clock_ns() < channel.spin_until)
        sched_yield();
    else
        sleep_on_socket(false, deadline, -1);
}

/* The same for a loop that waits for something that no message announces. */
void link_nap(void) {
    if (!link_receive())
        sleep_on_socket(false, INTERRUPTIBLY, 1);
}

/* Brackets several messages that make no sense without each other. */
void link_set_sending(bool is_sending) {
    channel.is_sending = is_sending && link_is_up();
}

/* An engine that has not taken the whole message by the deadline is retired. */
void link_send(const KappaMessage *message, const void *payload, int64 deadline) {
    struct iovec pieces[] = {{(void *)message, sizeof(*message)}, {(void *)payload, message->payload_bytes}};
    struct msghdr packet = {.msg_iov = pieces, .msg_iovlen = lengthof(pieces)};
    bool was_sending = channel.is_sending;

    link_set_sending(true);
    while (link_is_up() && pieces[0].iov_len + pieces[1].iov_len > 0) {
        ssize_t sent = sendmsg(channel.fd, &packet, MSG_NOSIGNAL);
        bool is_full = would_block(sent);

        for (size_t i = 0; i < lengthof(pieces) && sent > 0; i++) {
            size_t step = Min((size_t)sent, pieces[i].iov_len);

            pieces[i].iov_base = (char *)pieces[i].iov_base + step;
            pieces[i].iov_len -= step;
            sent -= (ssize_t)step;
        }
        /* Even an engine that has gone may have left replies. */
        if (sent >= 0 || link_receive())
            continue;
        if (!is_full || (deadline != INTERRUPTIBLY && clock_ns() >= deadline))
            link_retire();
        else
            sleep_on_socket(true, deadline, -1);
    }
    link_set_sending(was_sending);
}
