/* Opening a run: the lease, and the request that tells each engine what to build. */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"

#include "client/readiness.h"
#include "client/run_state.h"
#include "client/scope.h"
#include "client/split.h"
#include "models/lookup.h"
#include "pool/pool.h"
#include "settings/memory.h"

/* A request is measured first, and then written. Each thing in it is padded to 8 bytes. */
typedef struct Request {
    char *data; /* NULL while it is measured */
    int64 bytes;
    int device;
    List *models;
    bool has_model_bytes;
} Request;

static void add(Request *request, const void *data, int64 bytes) {
    if (request->data && bytes > 0)
        memcpy(request->data + request->bytes, data, bytes);
    request->bytes += (int64)TYPEALIGN64(8, bytes);
}

static void add_model_uniforms(Request *request, List *uses) {
    ListCell *cell;

    foreach (cell, uses) {
        const ModelUse *use = lfirst(cell);
        KappaModelUniform uniform = {use->uniform, 0};

        while (list_nth(request->models, uniform.model) != use->model)
            uniform.model++;
        add(request, &uniform, sizeof(uniform));
    }
}

static void add_program(Request *request, const KappaProgram *program, const KappaChunk *uniforms,
                        const KappaCall *call) {
    static const KappaChunk no_uniforms = {.bytes = sizeof(KappaChunk)};
    const void *parts[KAPPA_PART_COUNT] = {[KAPPA_DEVICE_SOURCE] = program->device_source,
                                           [KAPPA_HOST_SOURCE] = program->host_source,
                                           [KAPPA_OPTIONS] = program->options,
                                           [KAPPA_LIBRARIES] = program->libraries,
                                           [KAPPA_SYMBOLS] = program->symbols,
                                           [KAPPA_CROSS_ARCHITECTURE] =
                                               request->device == CPU_DEVICE ? kappa_cross_compile : "",
                                           [KAPPA_OUTPUT_COLUMNS] = program->output_columns,
                                           [KAPPA_UNIFORMS] = uniforms ? uniforms : &no_uniforms};
    KappaOpenProgram open = {.shape = program->shape};

    strlcpy(open.name, program->name, sizeof(open.name));
    if (call)
        open.call = *call;
    for (int i = 0; i < KAPPA_OUTPUT_COLUMNS; i++)
        open.part_bytes[i] = (int64)strlen(parts[i]) + 1;
    open.part_bytes[KAPPA_OUTPUT_COLUMNS] = program->shape.output_count * (int64)sizeof(KappaColumn);
    open.part_bytes[KAPPA_UNIFORMS] = ((const KappaChunk *)parts[KAPPA_UNIFORMS])->bytes;
    open.part_bytes[KAPPA_MODEL_UNIFORMS] = list_length(program->models) * (int64)sizeof(KappaModelUniform);
    add(request, &open, sizeof(open));
    for (int i = 0; i < KAPPA_MODEL_UNIFORMS; i++)
        add(request, parts[i], open.part_bytes[i]);
    add_model_uniforms(request, program->models);
}

static void add_step(Request *request, List *steps, int index) {
    const KappaStep *step = list_nth(steps, index);
    KappaOpenStep open = {step->kind,
                          step->sort,
                          step->join,
                          step->first_rows,
                          list_length(step->passed),
                          list_length(step->calls),
                          step->collapses,
                          step->expected_groups,
                          .sets = step->sets,
                          .as_of = step->as_of};
    ListCell *cell;

    if (step->kind == KAPPA_STEP_SORT) {
        const KappaStep *next = list_nth(steps, index + 1);

        open.sort.wants_keys = next->kind == KAPPA_STEP_FLOWS;
        open.sort.extra_row_bytes = step_row_bytes(next);
    }
    add(request, &open, sizeof(open));
    add_program(request, step->program, step->uniforms, NULL);
    foreach (cell, step->passed)
        add(request, &(int64){lfirst_int(cell)}, sizeof(int64));
    foreach (cell, step->calls) {
        const KappaWindowCall *call = lfirst(cell);

        add_program(request, call->program, call->uniforms, &call->call);
    }
}

static void add_models(Request *request) {
    ListCell *cell;

    foreach (cell, request->models) {
        const Model *model = lfirst(cell);

        add(request, &(KappaOpenModel){model->digest, (int64)model->size}, sizeof(KappaOpenModel));
    }
    foreach (cell, request->has_model_bytes ? request->models : NIL)
        add(request, ((const Model *)lfirst(cell))->data, (int64)((const Model *)lfirst(cell))->size);
}

static void add_run(Request *request, const KappaRun *run) {
    List *steps = run->options.steps;
    KappaOpen open = {.statement = statement_number(),
                      .step_count = list_length(steps),
                      .model_count = list_length(request->models),
                      .streams = kappa_streams,
                      .chunk_rows = kappa_chunk_rows,
                      .is_table = run->is_table,
                      .is_chain = steps_are_chain(steps),
                      .has_fallback = run->options.has_fallback,
                      .is_optional = run->options.errors_are_hints,
                      .is_partitioned = run->options.is_partitioned,
                      .is_timed = run->options.is_timed || trace_is_on(),
                      .is_traced = trace_is_on(),
                      .wants_compile_log = run->options.compile_log != NULL,
                      .has_model_bytes = request->has_model_bytes,
                      .memory_limit = device_limit_bytes(),
                      .expected_bytes = run->options.expected_bytes / run->engine_count,
                      .patience_ms = kappa_queue_timeout,
                      .host_memory_limit = (int64)kappa_host_memory_limit * 1024,
                      .emit_limit = (int64)kappa_emit_limit * 1024,
                      .print_limit = (int64)kappa_print_limit * 1024,
                      .temp_file_limit = (int64)temp_file_limit * 1024,
                      .compile_cache_bytes = (int64)kappa_compile_cache_size * 1024};

    strlcpy(open.name, run->name, sizeof(open.name));
    for (int i = 0; i < open.step_count; i++)
        if (((const KappaStep *)list_nth(steps, i))->program->shape.one_flow)
            open.streams = 1;
    add(request, &open, sizeof(open));
    add_models(request);
    for (int i = 0; i < open.step_count; i++)
        add_step(request, steps, i);
}

static void send_open(KappaRun *run, int engine, bool is_awaited, Request request) {
    KappaMessage message = {
        .type = KAPPA_OPEN, .flags = is_awaited || run->engine_count > 1 ? 0 : KAPPA_ALONE, .run = run->id};

    add_run(&request, run);
    message.payload_bytes = request.bytes;
    request.data = palloc_extended(request.bytes, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
    request.bytes = 0;
    add_run(&request, run);
    replies_attach(run, engine);
    message.job = job_create(run, engine, KAPPA_OPEN, is_awaited)->number;
    link_send(engine, &message, request.data, INTERRUPTIBLY);
    pfree(request.data);
}

/* The shared engine keeps models between statements, so it is first told only their digests. */
static bool opens_with_kept_models(KappaRun *run, int engine, bool is_awaited, Request request) {
    bool lacks_models;

    send_open(run, engine, is_awaited, request);
    links_expect_reply();
    run_drain(run);
    lacks_models = run->flags & KAPPA_LACKS_MODELS;
    run->flags &= ~KAPPA_LACKS_MODELS;
    return !lacks_models || !run->branches[engine].is_open;
}

/* Need not wait for the build: if that fails, the jobs that follow fail the same way. */
static void open_branch(KappaRun *run, int engine, bool is_awaited) {
    Request request = {.device = slot_device(lease.slots[engine]), .models = steps_models(run->options.steps)};

    if (run->is_joined) {
        replies_attach(run, engine);
    } else if (!request.models || !slot_is_shared(lease.slots[engine]) ||
               !opens_with_kept_models(run, engine, is_awaited, request)) {
        request.has_model_bytes = true;
        send_open(run, engine, is_awaited, request);
    }
}

/* A process has one placement, which nested runs share. */
static bool is_placement_in_use(void) {
    dlist_iter iter;

    dlist_foreach (iter, &open_runs) {
        const KappaRun *run = dlist_container(KappaRun, node, iter.cur);

        if (run->spread == SPREAD_PARTITIONS && !run->is_joined)
            return true;
    }
    return false;
}

/*
 * A compiler can take any time and memory, so the shared engine leaves it to the supervisor's. If that fails, an
 * engine of the statement's own tries again, and says why. Plain SQL has seen to its builds already.
 */
static void build_for_shared_engine(KappaRun *run) {
    List *programs = steps_programs(run->options.steps);
    KappaCounters work = {0};

    run->is_trusted = run->is_built = programs_build(programs, &work);
    stats_note_build(run, &work);
    list_free(programs);
}

/* Plain SQL does not wait for an engine that has ended since it asked. */
static bool connect_engines(KappaRun *run) {
    if (!run->is_joined)
        run->survives_loss = run->options.errors_are_hints || (run->options.has_fallback && run->is_trusted);
    if (!run->options.errors_are_hints && !(run->is_joined && run->survives_loss))
        links_connect(run->section.first, run->section.count);
    else if (!links_try_connect(run->section.first, run->section.count))
        run->why_given_up = SHARED_ENGINE_ENDED;
    return !run->why_given_up;
}

/* A table-like run stays with the scope that made it, since its first rows come from inside the input query's. */
void run_open_branches(KappaRun *run, bool is_awaited) {
    if (replies_check_failure(run))
        return;
    run->depth = run->is_table ? Min(run->depth, scope_depth) : scope_depth;
    activity_begin(run->name);
    if (run->is_trusted && !run->is_built && !run->options.errors_are_hints && !run->options.only_device)
        build_for_shared_engine(run);
    scope_lease(run);
    if (!connect_engines(run))
        return;
    if (!run->is_open && !run->is_joined)
        run->id = pg_atomic_add_fetch_u64(&pool->last_run, 1);
    run->engine_count = run->spread == SPREAD_NOTHING ? 1 : run->section.count;
    run->may_be_working = run->is_table;
    if (run->engine_count > 1 && run->spread == SPREAD_PARTITIONS && !run->is_joined && !is_placement_in_use())
        placement_reset(&tenant_of(MyProc)->placement);
    stats_note_engines(run);
    FOR_EACH_ENGINE (engine, run)
        if (!run->branches[engine].is_open)
            open_branch(run, engine, is_awaited);
}
