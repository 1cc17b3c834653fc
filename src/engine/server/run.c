#include "engine/server/run.h"

#include "engine/relations/ranges.h"
#include "engine/steps/groups/reduce.h"
#include "engine/steps/window/window.h"

static pthread_mutex_t runs_lock = PTHREAD_MUTEX_INITIALIZER;
static Run *runs;
static bool status_is_taken[KAPPA_MAX_RUNS];

/* Gives the run a status, and points the module at it. Its last one is likely free, which saves the copy. */
static bool attach_status(Run *run, Lane *lane) {
    Instance *instance = run->instance;
    int index = instance ? MAX(instance->status_index, 0) : 0;
    int tries = 0;

    pthread_mutex_lock(&runs_lock);
    for (; tries < KAPPA_MAX_RUNS && status_is_taken[index]; tries++)
        index = (index + 1) % KAPPA_MAX_RUNS;
    status_is_taken[index] = true;
    pthread_mutex_unlock(&runs_lock);
    if (tries == KAPPA_MAX_RUNS)
        return fail(SQLSTATE_LIMIT, "a statement cannot have more than %d kernels in use at once", KAPPA_MAX_RUNS);
    run->status = &control->statuses[index];
    if (!instance || (index == instance->status_index && !run->open.shape.prints))
        return true;
    instance->status_index = index;
    *(KappaModuleState *)lane->pinned = (KappaModuleState){
        .status = &device_control->statuses[index], .print_limit = run->open.shape.prints ? run->open.print_limit : 0};
    return device->copy(lane->stream, instance->status_variable, lane->pinned, sizeof(KappaModuleState)) &&
           run_wait(run, lane);
}

/* A host body may hand a text or array argument to a vendor library, so the device must reach its copy too. */
static bool load_uniforms(Run *run, Lane *lane, const KappaChunk *uniforms) {
    size_t bytes = (size_t)uniforms->bytes;

    for (int i = 0; i < uniforms->column_count; i++)
        run->uniforms_are_pinned |= run->open.shape.body == KAPPA_HOST && KAPPA_COLUMNS(uniforms)[i].is_variable;
    if (run->uniforms_are_pinned && !limits_take_pinned_memory(run, uniforms->bytes))
        return false;
    if (!(run->uniforms = run->uniforms_are_pinned ? device->allocate_pinned(bytes) : allocate(bytes)))
        return false;
    memcpy(run->uniforms, uniforms, bytes);
    return uniforms->column_count == 0 ||
           ((run->device_uniforms = run_allocate(run, lane, uniforms->bytes)) &&
            device->copy(lane->stream, run->device_uniforms, run->uniforms, bytes) && run_wait(run, lane));
}

static void send_compile_log(Run *run) {
    Bytes log = {0};

    instance_compile_log(run->instance, run->open.compile_cache_bytes, &log);
    connection_send(run->owner, (KappaMessage){.type = KAPPA_COMPILE_LOG, .run = run->id}, log.data, log.size, NULL, 0);
    bytes_free(&log);
}

/* Moves `payload` past the run's parts. */
static bool prepare(Run *run, Lane *lane, const char **payload) {
    const char *parts[KAPPA_PART_COUNT];
    bool compiled = false;
    Sources sources;

    for (int i = 0; i < KAPPA_PART_COUNT; *payload += (run->open.part_bytes[i++] + 7) / 8 * 8)
        parts[i] = *payload;
    memcpy(sources.parts, parts, sizeof(sources.parts));
    run->output_header = allocate_zeroed(chunk_header_bytes(run->open.shape.output_count));
    run->output_header->column_count = run->open.shape.output_count;
    memcpy(KAPPA_COLUMNS(run->output_header), parts[KAPPA_OUTPUT_COLUMNS],
           (size_t)run->open.part_bytes[KAPPA_OUTPUT_COLUMNS]);

    report_begin(run, lane, KAPPA_EVENT_LOAD);
    if (run->open.step_count > 0) {
        run->table = table_create(run);
        report_end_of_build(run, lane, false);
        return window_open(run, lane, *payload) && attach_status(run, lane) &&
               lanes_start(run->lanes, run->open.streams);
    }
    run->instance = instance_acquire(&sources, run->open.compile_cache_bytes, &compiled);
    run->counters.compilations = compiled;
    if (run->instance && run->open.wants_compile_log)
        send_compile_log(run);
    if (run->instance && run->open.shape.is_reduction)
        run->reduction = reduction_create();
    else if (run->instance && run->open.shape.is_table)
        run->table = table_create(run);
    run->counters.registers = run->instance ? run->instance->registers : 0;
    report_end_of_build(run, lane, compiled);
    return !failure.status.is_set && attach_status(run, lane) &&
           (run->parent || lanes_start(run->lanes, run->open.streams)) &&
           load_uniforms(run, lane, (const KappaChunk *)parts[KAPPA_UNIFORMS]);
}

static Run *create_run(Connection *owner, uint64_t id, const char **payload) {
    Run *run = allocate(sizeof(Run));

    *run = (Run){.id = id,
                 .owner = connection_hold(owner),
                 .references = 1,
                 .open = *(const KappaOpen *)*payload,
                 .memory_lock = PTHREAD_MUTEX_INITIALIZER};
    *payload += sizeof(KappaOpen);
    limits_open_run(run);
    console_open_run(run);
    return run;
}

/* A step works on its parent's lanes, and the backend knows only the parent. */
Run *run_open_step(Run *parent, Lane *lane, const char **payload) {
    Run *step = create_run(parent->owner, parent->id, payload);

    step->parent = parent;
    prepare(step, lane, payload);
    return step;
}

/* A run that fails to open still exists, to answer the requests that are already on their way. */
void run_open(Connection *owner, Lane *lane, const KappaMessage *message, const char *payload) {
    Run *run = create_run(owner, message->run, &payload);

    run->lanes =
        run->open.shape.is_table || device == &cpu_device ? lanes_acquire(!run->open.shape.is_table) : lanes_shared();
    run->open.streams = lanes_allowed(run->lanes, run->open.shape.one_flow ? 1 : run->open.streams);
    prepare(run, lane, &payload);
    run_note_failure(run, lane);

    pthread_mutex_lock(&runs_lock);
    run->next = runs;
    runs = run;
    pthread_mutex_unlock(&runs_lock);
    run_answer(run, (Ticket){connection_hold(owner), message->job}, 0);
}

/* Returns a new reference, or NULL for a run that has been closed. */
Run *run_find(uint64_t id) {
    Run *run;

    pthread_mutex_lock(&runs_lock);
    for (run = runs; run && run->id != id;)
        run = run->next;
    if (run)
        run_hold(run);
    pthread_mutex_unlock(&runs_lock);
    return run;
}

static void stop(Run *run) {
    STORE(run->is_over, true);
    if (run->window)
        window_stop(run);
    connection_wake_waiters(run->owner);
}

static bool close_first(uint64_t id, const Connection *owner, Lane *lane) {
    Run **link = &runs;
    Run *run;

    pthread_mutex_lock(&runs_lock);
    while (*link && (*link)->id != id && (*link)->owner != owner)
        link = &(*link)->next;
    if ((run = *link))
        *link = run->next;
    pthread_mutex_unlock(&runs_lock);
    if (!run)
        return false;
    stop(run);
    run_release(run, lane);
    return true;
}

void run_close(uint64_t id, Lane *lane) {
    close_first(id, NULL, lane);
}

void run_close_all(Connection *owner, Lane *lane) {
    while (close_first(0, owner, lane))
        continue;
}

Run *run_hold(Run *run) {
    ADD(run->references, 1);
    return run;
}

/* Whoever lets go last cleans up, on its own lane. */
void run_release(Run *run, Lane *lane) {
    if (ADD(run->references, -1) > 0)
        return;
    if (run->table)
        table_free(run, lane);
    if (run->window)
        window_free(run, lane);
    if (run->reduction)
        reduction_free(run->reduction);
    if (run->instance && run->failure.status.is_set)
        run->instance->status_index = -1;
    if (run->instance)
        instance_release(run->instance, !run->open.shape.has_globals);
    run_free_all(run, lane);
    slices_release(run);
    if (run->uniforms)
        (run->uniforms_are_pinned ? device->free_pinned : free)(run->uniforms);
    console_close_run(run);
    blame_forget(run);
    limits_close_run(run);
    if (run->status) {
        run->status->is_set = 0;
        STORE(status_is_taken[run->status - control->statuses], false);
    }
    if (!run->parent) {
        lanes_release(run->lanes);
        connection_send(run->owner, (KappaMessage){.type = KAPPA_CLOSED, .run = run->id}, NULL, 0, NULL, 0);
    }
    connection_release(run->owner);
    bytes_free(&run->failure.detail);
    free(run->output_header);
    free(run);
}

int run_pick_lane(Run *run) {
    return (int)((unsigned)(ADD(run->next_lane, 1) - 1) % (unsigned)run->open.streams);
}

/* Waits for the lane's stream. What a kernel raised outranks the fault that may have followed. */
bool run_wait(Run *run, Lane *lane) {
    bool ok = device->wait(lane->stream);

    if (run->status && LOAD(run->status->is_set)) {
        failure.status = *run->status;
        return false;
    }
    if (!ok)
        blame_device_fault(run);
    return ok;
}

/* These three bracket a launch or a body, for the counters. */
void run_start_work(Run *run, Lane *lane) {
    blame_start_work(run);
    report_begin(run, lane, KAPPA_EVENT_KERNEL);
    __atomic_fetch_or(&run->counters.streams, (uint64_t)1 << lane->index, __ATOMIC_RELAXED);
    if (run->open.is_timed)
        device->start_timer(lane->stream);
}

void run_stop_timer(Run *run, Lane *lane) {
    if (run->open.is_timed)
        device->stop_timer(lane->stream);
}

bool run_await_work(Run *run, Lane *lane) {
    bool ok = run_wait(run, lane);

    blame_end_work(run);
    report_end(run, lane, 0);
    return ok;
}

/* Makes the calling thread's failure, if it has one, the run's. */
void run_note_failure(Run *run, Lane *lane) {
    if (!failure.status.is_set)
        return;
    run_wait(run, lane);
    pthread_mutex_lock(&runs_lock);
    if (!run->failure.status.is_set) {
        run->failure = failure;
        failure.detail = (Bytes){0};
    }
    pthread_mutex_unlock(&runs_lock);
    stop(run);
}

/* Sends DONE, or the run's failure, and uses up the ticket. */
void run_answer(Run *run, Ticket ticket, int flags) {
    if (!LOAD(run->is_over)) {
        connection_send(ticket.connection,
                        (KappaMessage){.type = KAPPA_DONE, .flags = flags, .run = run->id, .job = ticket.job},
                        &run->counters, sizeof(run->counters), NULL, 0);
    } else {
        fail(SQLSTATE_CANCELED, "the statement has ended");
        pthread_mutex_lock(&runs_lock);
        connection_send_failure(ticket.connection, run->id, ticket.job,
                                run->failure.status.is_set ? &run->failure : &failure);
        pthread_mutex_unlock(&runs_lock);
    }
    connection_release(ticket.connection);
}

void run_send_output(Run *run, int64_t job, const KappaChunk *output, const KappaChunk *keys) {
    if (run->parent) {
        window_take_result(run, job, output);
        return;
    }
    if (run->table && !run->window && !limits_allow_output(run, output))
        return;
    if (run->open.shape.is_table)
        connection_wait_for_room(run->owner, &run->is_over);
    if (LOAD(run->is_over))
        return;
    ADD(run->counters.bytes_out, output->bytes);
    connection_send(run->owner, (KappaMessage){.type = KAPPA_OUTPUT, .run = run->id, .job = job}, output,
                    (size_t)output->bytes, keys, keys ? (size_t)keys->bytes : 0);
}
