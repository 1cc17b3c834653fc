#include "engine/serve.h"

#include <sys/socket.h>

#include "engine/registry.h"
#include "engine/relations/slices.h"
#include "engine/runs/report.h"
#include "engine/steps/schedule.h"
#include "protocol/cache.h"
#include "protocol/descriptors.h"

typedef struct Server {
    Connection *connection;
    Lane *lane;
    Block *arriving; /* a chunk that takes several buffers */
} Server;

static void send_hello(int fd) {
    size_t id_bytes = strlen(kappa_build_id) + 1;
    KappaMessage message = {.type = KAPPA_HELLO, .payload_bytes = (int64_t)id_bytes};
    Bytes hello = {0};

    bytes_add(&hello, &message, sizeof(message));
    bytes_add(&hello, kappa_build_id, id_bytes);
    packet_send(fd, hello.data, hello.size, KAPPA_ARENA_FD);
    bytes_free(&hello);
}

static const char *buffer_of(const KappaMessage *message) {
    return (char *)control + KAPPA_CONTROL_BYTES + message->buffer * KAPPA_BUFFER_BYTES;
}

static void upload(Server *server, Run *run, const KappaMessage *message) {
    const char *buffer = buffer_of(message);

    report_begin(run, server->lane, KAPPA_EVENT_UPLOAD);
    if (message->offset == 0)
        server->arriving = block_create(run, server->lane, (const KappaChunk *)buffer);
    if (server->arriving &&
        device->copy(server->lane->stream, server->arriving->memory + message->offset, buffer, (size_t)message->bytes))
        lane_wait(server->lane);
    report_end(run, server->lane, message->bytes);
    ADD(run->counters.bytes_in, message->bytes);
    run_note_failure(run, server->lane);
}

static Ticket ticket_for(Server *server, const KappaMessage *message) {
    return (Ticket){connection_hold(server->connection), message->job};
}

static void receive_chunk(Server *server, Run *run, const KappaMessage *message, const KappaChunk *segments) {
    Relation relation = {.input = message->input, .count = 1, .segments = segments};

    if (!LOAD(run->is_over))
        upload(server, run, message);
    STORE(control->is_busy[message->buffer], 0);
    if (message->offset + message->bytes < message->chunk_bytes && !LOAD(run->is_over))
        return;
    relation.ticket = ticket_for(server, message);
    relation.blocks = duplicate(&server->arriving, sizeof(Block *));
    server->arriving = NULL;
    schedule_input(run, server->lane, relation, message->flags & KAPPA_ALONE);
}

static void receive_slices(Server *server, Run *run, const KappaMessage *message) {
    KappaChunk *request = duplicate(buffer_of(message), (size_t)message->bytes);
    Relation relation = {.input = message->input, .ticket = ticket_for(server, message)};

    STORE(control->is_busy[message->buffer], 0);
    if (message->flags & KAPPA_ALONE)
        device_spins_until = now_ns() + KAPPA_CACHED_SPIN_NS;
    ADD(run->counters.bytes_in, message->bytes);
    if (!LOAD(run->is_over))
        slices_load(run, server->lane, request, message->flags & KAPPA_IN_PLACE, &relation);
    schedule_input(run, server->lane, relation, message->flags & KAPPA_ALONE);
    free((void *)relation.segments);
    free(request);
}

static void receive_work(Server *server, const KappaMessage *message, const char *payload) {
    Run *run = registry_find(message->run);

    if (!run) {
        if (message->type == KAPPA_CHUNK)
            STORE(control->is_busy[message->buffer], 0);
        fail(SQLSTATE_CANCELED, "the statement has ended");
        connection_send_failure(server->connection, message->run, message->job, &failure);
        return;
    }
    if (message->type == KAPPA_CHUNK && (message->flags & KAPPA_CACHED))
        receive_slices(server, run, message);
    else if (message->type == KAPPA_CHUNK)
        receive_chunk(server, run, message, (const KappaChunk *)payload);
    else if (LOAD(run->is_over) || (message->flags & KAPPA_ONLY_ASKING))
        run_answer(run, ticket_for(server, message), 0);
    else
        schedule_finish(run, server->lane, ticket_for(server, message));
    run_release(run, server->lane);
}

void *serve_connection(void *fd) {
    Server server = {.connection = connection_open((int)(intptr_t)fd)};
    KappaMessage message = {0};
    char *payload;

    guard_stack();
    device->enter_thread();
    if ((server.lane = lane_borrow()))
        send_hello((int)(intptr_t)fd);
    else
        connection_send_failure(server.connection, 0, 0, &failure);
    while (server.lane && connection_receive(server.connection, &message, &payload)) {
        if (message.type == KAPPA_OPEN)
            registry_open(server.connection, server.lane, &message, payload);
        else if (message.type == KAPPA_CLOSE)
            registry_close(message.run, server.lane);
        else
            receive_work(&server, &message, payload);
        free(payload);
        clear_failure();
    }
    if (server.lane) {
        registry_close_all(server.connection, server.lane);
        lane_return(server.lane);
    }
    connection_release(server.connection);
    return NULL;
}
