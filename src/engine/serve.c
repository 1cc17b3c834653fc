#include "engine/serve.h"

#include "engine/registry.h"
#include "engine/relations/slices.h"
#include "engine/relations/trays.h"
#include "engine/runs/report.h"
#include "engine/server/ledger.h"
#include "engine/steps/pages.h"
#include "engine/steps/schedule.h"
#include "engine/threads.h"
#include "protocol/cache.h"

typedef struct Server {
    Connection *connection;
    Lane *lane;
    Block *arriving; /* a chunk that takes several buffers */
    Run *receiver;   /* its run, which is held meanwhile */
} Server;

static const char *part_of(const KappaMessage *message, const char *payload) {
    return message->buffer == KAPPA_NO_BUFFER
               ? payload
               : (char *)control + KAPPA_CONTROL_BYTES + message->buffer * KAPPA_BUFFER_BYTES;
}

static void free_buffer(const KappaMessage *message) {
    if (message->buffer != KAPPA_NO_BUFFER)
        STORE(control->takers[message->buffer], 0);
}

static void upload(Server *server, Run *run, const KappaMessage *message, const char *buffer) {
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

/* Also when the backend hangs up before the last part, or its leader closes the run. */
static void drop_arriving(Server *server) {
    if (!server->receiver)
        return;
    block_release(server->receiver, server->lane, server->arriving);
    run_release(server->receiver, server->lane);
    server->arriving = NULL;
    server->receiver = NULL;
}

static Ticket ticket_for(Server *server, const KappaMessage *message) {
    return (Ticket){connection_hold(server->connection), message->job};
}

static void receive_chunk(Server *server, Run *run, const KappaMessage *message, const char *payload) {
    const KappaChunk *segments =
        (const KappaChunk *)(payload + (message->buffer == KAPPA_NO_BUFFER ? message->bytes : 0));
    Relation relation = {.input = message->input, .count = 1, .segments = segments};

    if (!LOAD(run->is_over))
        upload(server, run, message, part_of(message, payload));
    free_buffer(message);
    if (message->offset + message->bytes < message->chunk_bytes && !LOAD(run->is_over)) {
        server->receiver = server->receiver ? server->receiver : run_hold(run);
        return;
    }
    relation.ticket = ticket_for(server, message);
    relation.blocks = duplicate(&server->arriving, sizeof(Block *));
    server->arriving = NULL;
    drop_arriving(server);
    schedule_input(run, server->lane, relation, message->flags & KAPPA_ALONE);
}

static SliceForm form_for(Run *run, const KappaMessage *message) {
    const Step *step = step_for_input(run, message->input);

    if (!(message->flags & KAPPA_IN_PLACE))
        return SLICES_JOINED;
    if (step && step->kind == &sort_step)
        return SLICES_LISTED;
    return step_reads_codes(step) ? SLICES_CODED : SLICES_PLAIN;
}

static void receive_slices(Server *server, Run *run, const KappaMessage *message, const char *payload) {
    KappaChunk *request = duplicate(part_of(message, payload), (size_t)message->bytes);
    Relation relation = {.input = message->input, .ticket = ticket_for(server, message)};

    free_buffer(message);
    if (message->flags & KAPPA_ALONE)
        device_spins_until = now_ns() + KAPPA_CACHED_SPIN_NS;
    ADD(run->counters.bytes_in, message->bytes);
    if (!LOAD(run->is_over))
        slices_load(run, server->lane, request, form_for(run, message), &relation);
    schedule_input(run, server->lane, relation, message->flags & KAPPA_ALONE);
    free((void *)relation.segments);
    free(request);
}

static Block *take_from_reader(Run *run, Lane *lane, const KappaHandover *handover) {
    Run *reader = registry_find(handover->reader);
    Block *block = NULL;

    if (reader && reader->step_count > 0 && reader->steps[0]->kind == &pages_step)
        block = pages_take(reader->steps[0], handover->place, run, lane);
    else
        fail(SQLSTATE_CANCELED, "the statement has ended");
    if (reader)
        run_release(reader, lane);
    return block;
}

static void receive_handover(Server *server, Run *run, const KappaMessage *message, const char *payload) {
    KappaChunk *request = duplicate(part_of(message, payload), (size_t)message->bytes);
    Relation relation = {.input = message->input, .count = 1, .ticket = ticket_for(server, message)};
    Block *block = NULL;

    free_buffer(message);
    if (!LOAD(run->is_over))
        block = KAPPA_HANDOVER(request)->tray_bytes > 0
                    ? tray_take(run, server->lane, request, connection_descriptor(server->connection))
                    : take_from_reader(run, server->lane, KAPPA_HANDOVER(request));
    ADD(run->counters.bytes_in, block ? block->header->bytes : 0);
    run_note_failure(run, server->lane);
    relation.blocks = duplicate(&block, sizeof(Block *));
    schedule_input(run, server->lane, relation, message->flags & KAPPA_ALONE);
    /* A run that has just ended has not waited for the copy, and is about to unmap the tray. */
    lane_settle(server->lane);
    free(request);
}

static void receive_work(Server *server, const KappaMessage *message, const char *payload) {
    Run *run = registry_find(message->run);

    if (!run) {
        drop_arriving(server);
        if (message->type == KAPPA_CHUNK)
            free_buffer(message);
        fail(SQLSTATE_CANCELED, "the statement has ended");
        connection_send_failure(server->connection, message->run, message->job, &failure);
        return;
    }
    if (message->type == KAPPA_CHUNK && (message->flags & KAPPA_CACHED))
        receive_slices(server, run, message, payload);
    else if (message->type == KAPPA_CHUNK && (message->flags & KAPPA_FROM_PAGES))
        receive_handover(server, run, message, payload);
    else if (message->type == KAPPA_CHUNK)
        receive_chunk(server, run, message, payload);
    else if (LOAD(run->is_over) || (message->flags & KAPPA_ONLY_ASKING))
        run_answer(run, ticket_for(server, message), 0);
    else
        schedule_finish(run, server->lane, ticket_for(server, message));
    run_release(run, server->lane);
}

static void hang_up(Server *server) {
    drop_arriving(server);
    connection_free_buffers(server->connection);
    registry_close_all(server->connection, server->lane);
    lane_rest(server->lane);
    lane_return(server->lane);
    connection_release(server->connection);
    free(server);
}

static void *serve(void *argument) {
    Server *server = argument;
    KappaMessage message = {0};
    Receipt receipt;
    char *payload;

    device->enter_thread();
    while ((receipt = connection_receive(server->connection, &message, &payload)) == RECEIVED) {
        if (message.type == KAPPA_OPEN)
            registry_open(server->connection, server->lane, &message, payload);
        else if (message.type == KAPPA_CLOSE)
            registry_close(message.run, server->lane);
        else
            receive_work(server, &message, payload);
        free(payload);
        clear_failure();
        ADD(own_sheet->unsettled, -1);
    }
    if (receipt == HUNG_UP) {
        hang_up(server);
    } else {
        lane_rest(server->lane);
        start_thread(serve, server);
    }
    return NULL;
}

void *serve_connection(void *fd) {
    Server server = {.connection = connection_open((int)(intptr_t)fd)};

    device->enter_thread();
    /* The statement that has broken it may be asleep, and have lost its lease. */
    if (LOAD(control->is_broken))
        fail(SQLSTATE_FAULT, "an earlier statement has left it unusable");
    else
        server.lane = lane_borrow();
    if (!server.lane) {
        connection_send_failure(server.connection, 0, 0, &failure);
        connection_release(server.connection);
        return NULL;
    }
    connection_greet(server.connection);
    return serve(duplicate(&server, sizeof(server)));
}
