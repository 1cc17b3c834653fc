/* Opening a run: the lease, and the request that tells each engine what to build. */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"

#include "client/run_state.h"
#include "client/split.h"

/* Unique among the processes that share an engine. */
static uint64 new_id(void) {
    static uint32 serial;

    return (uint64)MyProcPid << 32 | ++serial;
}

/* The run's own options, or a step's. */
static char *build_open_payload(const KappaRun *run, const KappaRunOptions *options, KappaCall call, int device,
                                int64 *bytes) {
    static const KappaChunk no_uniforms = {.bytes = sizeof(KappaChunk)};
    const KappaChunk *uniforms = options->uniforms ? options->uniforms : &no_uniforms;
    const KappaProgram *program = options->program;
    const void *parts[KAPPA_PART_COUNT] = {[KAPPA_DEVICE_SOURCE] = program->device_source,
                                           [KAPPA_HOST_SOURCE] = program->host_source,
                                           [KAPPA_OPTIONS] = program->options,
                                           [KAPPA_LIBRARIES] = program->libraries,
                                           [KAPPA_SYMBOLS] = program->symbols,
                                           [KAPPA_CROSS_ARCHITECTURE] = device == CPU_DEVICE ? kappa_cross_compile : "",
                                           [KAPPA_OUTPUT_COLUMNS] = program->output_columns,
                                           [KAPPA_UNIFORMS] = uniforms};
    KappaOpen request = {.shape = program->shape,
                         .sort = options->sort,
                         .step_count = list_length(options->steps),
                         .step = call,
                         .streams = kappa_streams,
                         .chunk_rows = kappa_chunk_rows,
                         .is_partitioned = run->options.is_partitioned,
                         .is_timed = run->options.is_timed || trace_is_on(),
                         .is_traced = trace_is_on(),
                         .wants_compile_log = options->compile_log != NULL,
                         .memory_limit = device_limit_bytes(),
                         .host_memory_limit = (int64)kappa_host_memory_limit * 1024,
                         .emit_limit = (int64)kappa_emit_limit * 1024,
                         .print_limit = (int64)kappa_print_limit * 1024,
                         .temp_file_limit = (int64)temp_file_limit * 1024,
                         .compile_cache_bytes = (int64)kappa_compile_cache_size * 1024};
    char *payload;
    char *next;

    strlcpy(request.name, program->name, sizeof(request.name));
    for (int i = 0; i < KAPPA_OUTPUT_COLUMNS; i++)
        request.part_bytes[i] = (int64)strlen(parts[i]) + 1;
    request.part_bytes[KAPPA_OUTPUT_COLUMNS] = program->shape.output_count * (int64)sizeof(KappaColumn);
    request.part_bytes[KAPPA_UNIFORMS] = uniforms->bytes;
    *bytes = sizeof(request);
    for (int i = 0; i < KAPPA_PART_COUNT; i++)
        *bytes += (int64)TYPEALIGN64(8, request.part_bytes[i]);
    payload = palloc_extended(*bytes, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
    memcpy(payload, &request, sizeof(request));
    next = payload + sizeof(request);
    for (int i = 0; i < KAPPA_PART_COUNT; next += TYPEALIGN64(8, request.part_bytes[i++]))
        if (request.part_bytes[i] > 0)
            memcpy(next, parts[i], request.part_bytes[i]);
    for (int i = 0; i < request.step_count; i++) {
        int64 step_bytes;
        const KappaWindowCall *each = list_nth(options->steps, i);
        char *step = build_open_payload(run, &(KappaRunOptions){.program = each->program, .uniforms = each->uniforms},
                                        each->call, device, &step_bytes);

        payload = repalloc_huge(payload, *bytes + step_bytes);
        memcpy(payload + *bytes, step, step_bytes);
        *bytes += step_bytes;
        pfree(step);
    }
    return payload;
}

/* Does not wait for the build: if that fails, the jobs that follow fail the same way. */
static void open_branch(KappaRun *run, int engine, bool is_awaited) {
    KappaMessage message = {.type = KAPPA_OPEN, .run = run->id};
    char *payload;

    if (run->is_joined) {
        replies_attach(run, engine);
        return;
    }
    payload = build_open_payload(run, &run->options, (KappaCall){0}, slot_device(lease.slots[engine]),
                                 &message.payload_bytes);
    replies_attach(run, engine);
    message.job = job_create(run, engine, KAPPA_OPEN, is_awaited)->number;
    link_send(engine, &message, payload, INTERRUPTIBLY);
    pfree(payload);
}

/* A process has one placement, which nested runs share. */
static bool is_placement_in_use(void) {
    dlist_iter iter;

    dlist_foreach (iter, &open_runs) {
        const KappaRun *run = dlist_container(KappaRun, node, iter.cur);

        if (run->spread == SPREAD_CATEGORIES && !run->is_joined)
            return true;
    }
    return false;
}

/* A table function stays with the scope that made it, since its first rows come from inside the input query's. */
void run_open_branches(KappaRun *run, bool is_awaited) {
    if (run->is_table && (run->error || run->is_lost))
        reply_raise(run, run->error);
    run->depth = run->is_table ? Min(run->depth, scope_depth) : scope_depth;
    activity_begin(run->name);
    scope_lease(run);
    links_connect(run->section.first, run->section.count);
    if (!run->is_open && !run->is_joined)
        run->id = new_id();
    run->engine_count = run->spread == SPREAD_NOTHING ? 1 : run->section.count;
    run->may_be_working = run->is_table;
    if (run->engine_count > 1 && run->spread == SPREAD_CATEGORIES && !run->is_joined && !is_placement_in_use())
        placement_reset(&tenant_of(MyProc)->placement);
    stats_note_engines(run);
    FOR_EACH_ENGINE (engine, run)
        if (!run->branches[engine].is_open)
            open_branch(run, engine, is_awaited);
}
