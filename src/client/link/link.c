/* The sockets to engines. They never block, so a cancel is always heard and a message can be resumed at any byte. */
#include "postgres.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "client/link/link.h"
#include "compat.h"
#include "monitor/monitor.h"
#include "pool/leasing/engines.h"
#include "protocol/descriptors.h"

/* Waking a sleeping process costs as much as a whole call. */
#define SPIN_NS 200000
/* A GPU takes seconds to start an engine, in which time a few in a row can be ended from outside. */
#define CONNECT_TRIES 8
#define CATCH_UP_MESSAGES 64

typedef struct Link {
    uint64 generation; /* 0 without a socket */
    int fd;
    int outbox;   /* 0 until it has come */
    int incoming; /* a descriptor from the shared engine, or 0 */
    int outgoing; /* one for the next message, or 0 */
    int slot;
    Owner owner;
    WaitEventSet *replies; /* for sleeping until this engine alone has replied; NULL until then */
    bool is_sending;       /* if an error leaves this set, the engine has half a message */

    /* The message that is arriving. */
    KappaMessage message;
    int64 header_bytes;
    char *payload;
    int64 payload_bytes;

    /* What has been read ahead, so that a few short replies take one system call. */
    int64 staged_start;
    int64 staged_end;
    char staged[16384];
} Link;

static Link links[MAX_LEASED]; /* those past the lease are idle */
static int64 spin_until;

static bool is_up(int engine) {
    return arena_control(engine) != NULL;
}

static void set_descriptor(int *place, int fd) {
    if (*place != 0)
        close(*place);
    *place = fd;
}

/* They keep device memory alive. */
static void drop_descriptors(int engine) {
    set_descriptor(&links[engine].incoming, 0);
    set_descriptor(&links[engine].outgoing, 0);
}

static void disconnect(int engine) {
    drop_descriptors(engine);
    if (is_up(engine)) {
        KappaStatus why;

        arena_explain_end(engine, !owner_is_kappa(links[engine].owner), &why);
        replies_lost(engine, &why);
        arena_unmap(engine);
    }
    if (links[engine].replies)
        FreeWaitEventSet(links[engine].replies);
    if (links[engine].generation != 0) {
        close(links[engine].fd);
        ReleaseExternalFD();
    }
    if (links[engine].outbox != 0) {
        close(links[engine].outbox);
        ReleaseExternalFD();
    }
    memset(&links[engine], 0, offsetof(Link, staged));
}

static void retire(int engine) {
    if (links[engine].generation != 0)
        engine_retire(links[engine].slot, links[engine].generation);
    disconnect(engine);
}

/* Gives up on whatever runs have there. The shared engine closes them when this process hangs up; others are ended. */
void link_drop(int engine) {
    if (slot_is_shared(links[engine].slot))
        disconnect(engine);
    else
        retire(engine);
}

/* Drops the engines that can no longer be trusted, before they are used again or handed back. */
void links_check(void) {
    for (int engine = 0; engine < lease.count; engine++) {
        drop_descriptors(engine);
        if (is_up(engine) && arena_control(engine)->is_broken)
            retire(engine);
        else if (is_up(engine) && links[engine].is_sending)
            link_drop(engine);
    }
}

static void sleep_until(int first, int end, bool to_write, int64 deadline) {
    struct pollfd sockets[MAX_LEASED];
    int count = 0;

    for (int engine = first; engine < end; engine++)
        if (links[engine].generation != 0)
            sockets[count++] = (struct pollfd){.fd = links[engine].fd, .events = to_write ? POLLIN | POLLOUT : POLLIN};
    poll(sockets, count, (int)(Max(deadline - clock_ns(), 0) / MILLISECONDS(1)) + 1);
}

static WaitEventSet *watch_sockets(WaitEventSet *set, int first, int end, bool to_write) {
    AddWaitEventToSet(set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
    AddWaitEventToSet(set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
    for (int engine = first; engine < end; engine++)
        if (links[engine].generation != 0)
            AddWaitEventToSet(set, WL_SOCKET_READABLE | (to_write ? WL_SOCKET_WRITEABLE : 0), links[engine].fd, NULL,
                              NULL);
    return set;
}

/* Sleeps until one of the engines from `first` to before `end` has something to say, or takes more. */
static void sleep_on_sockets(int first, int end, bool to_write, int64 deadline, long nap_ms) {
    bool is_usual;
    WaitEvent event = {0};
    WaitEventSet *set;
    uint32 wait_event;

    if (deadline != INTERRUPTIBLY) {
        sleep_until(first, end, to_write, deadline);
        return;
    }
    CHECK_FOR_INTERRUPTS();
    wait_event = activity_wait_event();
    /* Making and freeing a set takes five system calls, so the usual one is kept. */
    is_usual = end == first + 1 && !to_write && links[first].generation != 0;
    if (is_usual && !links[first].replies)
        links[first].replies = watch_sockets(CreateWaitEventSet(LASTING_WAIT_SET_OWNER, 3), first, end, false);
    set = is_usual ? links[first].replies
                   : watch_sockets(CreateWaitEventSet(WAIT_SET_OWNER, end - first + 2), first, end, to_write);
    WaitEventSetWait(set, nap_ms, &event, 1, wait_event);
    if (!is_usual)
        FreeWaitEventSet(set);
    if (event.events & WL_LATCH_SET)
        ResetLatch(MyLatch);
    CHECK_FOR_INTERRUPTS();
}

static bool would_block(ssize_t result) {
    return result < 0 && (errno == EAGAIN || errno == EINTR);
}

static void take_descriptor(int engine, const KappaMessage *greeting, int fd) {
    if (greeting) {
        arena_map(engine, fd, (int32)greeting->job);
        close(fd);
    } else {
        links[engine].outbox = fd;
        ReserveExternalFD();
    }
}

/* The header comes with the arena, and the payload with the outbox. False if the engine has gone. */
static bool read_greeting(int engine, void *data, size_t bytes, bool is_header) {
    for (size_t done = 0; done < bytes;) {
        DescriptorRoom rights = {0};
        struct iovec piece = {(char *)data + done, bytes - done};
        struct msghdr packet = {
            .msg_iov = &piece, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof(rights)};
        ssize_t received = recvmsg(links[engine].fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        int fd;

        if (would_block(received)) {
            sleep_on_sockets(engine, engine + 1, false, INTERRUPTIBLY, -1);
            continue;
        }
        if (received <= 0)
            return false;
        done += received;
        if (packet.msg_controllen == 0 || rights.header.cmsg_type != SCM_RIGHTS)
            continue;
        memcpy(&fd, CMSG_DATA(&rights.header), sizeof(fd));
        take_descriptor(engine, is_header ? data : NULL, fd);
    }
    return true;
}

static bool await_greeting(int engine, int error_level) {
    KappaMessage message;
    union {
        KappaStatus status;
        char build_id[sizeof(KappaStatus)];
    } payload = {0};

    if (!read_greeting(engine, &message, sizeof(message), true) ||
        !read_greeting(engine, &payload, Min((size_t)message.payload_bytes, sizeof(payload)), false)) {
        retire(engine);
        return false;
    }
    /* This statement has run nothing there yet, so the fault is another's. */
    if (message.type == KAPPA_ERROR && strcmp(payload.status.sqlstate, "38000") == 0) {
        ereport(LOG, errmsg("replacing kappa-engine: %.800s", payload.status.message));
        retire(engine);
        return false;
    }
    if (message.type == KAPPA_ERROR) {
        /* A shared engine that has no room for one more connection still serves the others. */
        (pool->slots[links[engine].slot].has_served ? link_drop : retire)(engine);
        if (error_level >= ERROR)
            report_failure(NULL, &payload.status, NULL, 0);
        ereport(error_level, errmsg("could not start kappa-engine: %.800s", payload.status.message));
        return false;
    }
    if (message.type != KAPPA_HELLO || strcmp(kappa_build_id, payload.build_id) != 0) {
        retire(engine);
        ereport(error_level, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("kappa-engine is from another build of kappa than the one that the server has loaded"),
                errhint("Restart the server."));
        return false;
    }
    if (!is_up(engine) || links[engine].outbox == 0)
        ereport(error_level, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("could not map an engine's pinned memory"),
                errhint("Lower kappa.pinned_memory, or raise the server's limits on memory and open files."));
    return is_up(engine) && links[engine].outbox != 0;
}

static bool try_to_connect(int engine, uint64 generation, int error_level) {
    Link *link = &links[engine];
    volatile bool is_greeted = false;
    struct sockaddr_un address;

    if ((link->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0) {
        ereport(error_level, errcode(ERRCODE_SYSTEM_ERROR),
                errmsg("could not create a socket to reach kappa-engine: %m"),
                errhint("Raise the server's limit on open files."));
        return false;
    }
    ReserveExternalFD();
    link->slot = lease.slots[engine];
    link->owner = pool->slots[link->slot].owner;
    link->generation = generation;
    engine_address(generation, &address);
    PG_TRY();
    {
        if (connect(link->fd, (struct sockaddr *)&address, sizeof(address)) == 0)
            is_greeted = await_greeting(engine, error_level);
        else
            (errno == EAGAIN ? link_drop : retire)(engine);
    }
    PG_CATCH();
    {
        disconnect(engine);
        PG_RE_THROW();
    }
    PG_END_TRY();
    if (is_greeted)
        engine_note_greeting(link->slot, generation);
    else
        disconnect(engine);
    return is_greeted;
}

static bool receive(int engine);

/* An engine that was killed while idle has hung up well before the supervisor learns of its end. */
static void notice_hang_up(int engine) {
    while (is_up(engine) && receive(engine))
        CHECK_FOR_INTERRUPTS();
}

/* For an engine that another statement has taken. */
void link_leave(int engine) {
    while (is_up(engine) && receive(engine))
        continue;
    disconnect(engine);
}

static void connect_link(int engine) {
    notice_hang_up(engine);
    for (int tries = 0; tries < CONNECT_TRIES; tries++) {
        uint64 generation = engine_await(lease.slots[engine], activity_wait_event());

        if (generation == links[engine].generation)
            return;
        disconnect(engine);
        if (try_to_connect(engine, generation, ERROR))
            return;
    }
    ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR), errmsg("kappa-engine ends as soon as it starts"),
            errhint("Look in the server's log for the reason."));
}

static bool leads_to(int engine, int slot) {
    return links[engine].generation != 0 && links[engine].slot == slot;
}

/* Brings an idle link to the leased slot into place, or else an unused one. What was there becomes idle. */
static void place_link(int engine) {
    int slot = lease.slots[engine];
    int other = engine;
    Link link;

    for (int i = lease.count; i < MAX_LEASED && !leads_to(other, slot); i++)
        if (leads_to(i, slot) || links[i].generation == 0)
            other = i;
    if (other == engine || (links[engine].generation == 0 && links[other].generation == 0))
        return;
    link = links[engine];
    links[engine] = links[other];
    links[other] = link;
    arena_swap(engine, other);
}

static void place_links(int first, int count) {
    for (int engine = first; engine < first + count; engine++) {
        place_link(engine);
        if (!leads_to(engine, lease.slots[engine]))
            disconnect(engine);
    }
    /* Links to other owners' engines stay, because connecting takes many times as long as a call after SET ROLE. */
    for (int idle = lease.count; idle < MAX_LEASED; idle++)
        if (links[idle].generation != 0 && owner_equals(links[idle].owner, pool->slots[lease.slots[first]].owner))
            disconnect(idle);
    links_check();
}

/* Makes sure that these links lead to their leased slots' present engines. */
void links_connect(int first, int count) {
    place_links(first, count);
    /* The others start while the first is awaited. */
    for (int engine = first + 1; engine < first + count; engine++)
        engine_await(lease.slots[engine], activity_wait_event());
    for (int engine = first; engine < first + count; engine++)
        connect_link(engine);
}

/* The same, but only with engines that have started. It logs what links_connect raises. */
bool links_try_connect(int first, int count) {
    place_links(first, count);
    for (int engine = first; engine < first + count; engine++) {
        uint64 generation;

        notice_hang_up(engine);
        if ((generation = engine_if_started(lease.slots[engine])) == 0)
            return false;
        if (generation == links[engine].generation)
            continue;
        disconnect(engine);
        if (!try_to_connect(engine, generation, LOG_SERVER_ONLY)) {
            engine_note_failed_start(lease.slots[engine]);
            return false;
        }
    }
    return true;
}

static ssize_t receive_bytes(Link *link, char *to, size_t bytes) {
    ssize_t received;
    int fd;

    if (!slot_is_shared(link->slot))
        return recv(link->fd, to, bytes, 0);
    received = receive_with_descriptor(link->fd, to, bytes, &fd, 0);
    if (fd >= 0)
        set_descriptor(&link->incoming, fd);
    return received;
}

/* Reads until `*done` reaches `bytes`, or nothing more has come. Without a destination the bytes are dropped. */
static bool fill(int engine, char *to, int64 bytes, int64 *done) {
    Link *link = &links[engine];

    while (*done < bytes) {
        int64 ready = Min(link->staged_end - link->staged_start, bytes - *done);
        bool is_direct = to && bytes - *done >= (int64)sizeof(link->staged);
        ssize_t received;

        if (ready > 0) {
            if (to)
                memcpy(to + *done, link->staged + link->staged_start, ready);
            link->staged_start += ready;
            *done += ready;
            continue;
        }
        received = is_direct ? receive_bytes(link, to + *done, bytes - *done)
                             : receive_bytes(link, link->staged, sizeof(link->staged));
        if (received <= 0) {
            if (!would_block(received))
                retire(engine);
            return false;
        }
        if (is_direct) {
            *done += received;
        } else {
            link->staged_start = 0;
            link->staged_end = received;
        }
    }
    return true;
}

static bool empty_outbox(Link *link) {
    const KappaMessage *message = &link->message;
    ssize_t received = 1;

    while (link->payload && link->payload_bytes < message->bytes && received > 0) {
        received = pread(link->outbox, link->payload + link->payload_bytes, message->bytes - link->payload_bytes,
                         message->offset + link->payload_bytes);
        link->payload_bytes += Max(received, 0);
    }
    fallocate(link->outbox, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, message->offset,
              (off_t)TYPEALIGN64(KAPPA_OUTBOX_ALIGNMENT, message->bytes));
    link->payload_bytes = message->bytes;
    return received > 0;
}

/* Takes in at most one message, without waiting. Returns whether anything has changed for the runs. */
static bool receive(int engine) {
    Link *link = &links[engine];

    if (link->header_bytes < (int64)sizeof(KappaMessage)) {
        if (!fill(engine, (char *)&link->message, sizeof(KappaMessage), &link->header_bytes))
            return !is_up(engine);
        if (link->message.flags & KAPPA_IN_OUTBOX)
            link->message.payload_bytes = link->message.bytes;
        if (!replies_make_room(engine, &link->message, &link->payload) ||
            ((link->message.flags & KAPPA_IN_OUTBOX) && !empty_outbox(link))) {
            link_drop(engine);
            return true;
        }
    }
    if (!fill(engine, link->payload, link->message.payload_bytes, &link->payload_bytes))
        return !is_up(engine);
    link->header_bytes = link->payload_bytes = 0;
    link->payload = NULL;
    replies_accept(engine, &link->message);
    return true;
}

/* The same for each engine. Also true if none is left to wait for. */
static bool receive_from_all(void) {
    bool has_changed = false;
    bool has_engine = false;

    for (int engine = 0; engine < lease.count; engine++) {
        has_changed |= is_up(engine) && receive(engine);
        has_engine |= is_up(engine);
    }
    return has_changed || !has_engine;
}

/* Takes in what has come, without waiting. The bound keeps a talkative engine from holding the caller up. */
void links_catch_up(void) {
    for (int i = 0; i < CATCH_UP_MESSAGES && receive_from_all(); i++)
        continue;
}

/* Drops the rest of the arriving message, whose run has gone. */
void link_skip_payload(int engine) {
    links[engine].payload = NULL;
}

/* Makes the next waits spin for a moment before they sleep. */
void links_expect_reply(void) {
    links_expect_reply_within(SPIN_NS);
}

void links_expect_reply_within(int64 ns) {
    for (int engine = 0; engine < lease.count; engine++)
        if (is_up(engine) && arena_control(engine)->is_crowded)
            return;
    spin_until = Max(spin_until, clock_ns() + ns);
}

/* One step of a loop that waits for replies. */
void links_wait(int64 deadline) {
    if (receive_from_all())
        return;
    if (clock_ns() < spin_until)
        sched_yield();
    else
        sleep_on_sockets(0, lease.count, false, deadline, -1);
}

/* The same for a loop that waits for something that no message announces. */
void links_nap(void) {
    if (!receive_from_all())
        sleep_on_sockets(0, lease.count, false, INTERRUPTIBLY, 1);
}

/* Has the next message to one engine carry the last descriptor that another has sent. False if there is none. */
bool link_forward_descriptor(int from, int to) {
    set_descriptor(&links[to].outgoing, links[from].incoming);
    links[from].incoming = 0;
    return links[to].outgoing != 0;
}

/* Brackets several messages that make no sense without each other. */
void link_set_sending(int engine, bool is_sending) {
    links[engine].is_sending = is_sending && is_up(engine);
}

/* An engine that has not taken the whole message by the deadline is dropped. */
void link_send(int engine, const KappaMessage *message, const void *payload, int64 deadline) {
    struct iovec pieces[] = {{(void *)message, sizeof(*message)}, {(void *)payload, message->payload_bytes}};
    bool was_sending = links[engine].is_sending;

    link_set_sending(engine, true);
    if (is_up(engine) && pool->slots[links[engine].slot].generation == links[engine].generation)
        __atomic_add_fetch(&sheet_of(links[engine].slot)->unsettled, 1, __ATOMIC_SEQ_CST);
    while (is_up(engine) && pieces[0].iov_len + pieces[1].iov_len > 0) {
        int descriptor = links[engine].outgoing != 0 ? links[engine].outgoing : -1;
        ssize_t sent = send_with_descriptor(links[engine].fd, pieces, lengthof(pieces), descriptor, 0);
        bool is_full = would_block(sent);

        if (!is_full)
            set_descriptor(&links[engine].outgoing, 0);
        for (size_t i = 0; i < lengthof(pieces) && sent > 0; i++) {
            size_t step = Min((size_t)sent, pieces[i].iov_len);

            pieces[i].iov_base = (char *)pieces[i].iov_base + step;
            pieces[i].iov_len -= step;
            sent -= (ssize_t)step;
        }
        /* Even an engine that has gone may have left replies. */
        if (sent >= 0 || receive(engine))
            continue;
        if (!is_full || (deadline != INTERRUPTIBLY && clock_ns() >= deadline))
            link_drop(engine);
        else
            sleep_on_sockets(engine, engine + 1, true, deadline, -1);
    }
    link_set_sending(engine, was_sending);
}
