#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/cost.h"

#include "cache/cache.h"
#include "codegen/program.h"
#include "rows/reader.h"
#include "rows/sorter.h"
#include "executor/estimate.h"
#include "executor/nodes.h"
#include "executor/pack.h"
#include "plan/nodes.h"
#include "client/errors/failed_row.h"
#include "settings.h"
#include "settings/memory.h"

/* custom_private, and its description of each value */
enum { PACK_NUMBERS, PACK_NAME, PACK_VALUES, PACK_SOURCES, PACK_KEY_SOURCES, PACK_KEY_EXPRESSIONS, PACK_SORT_KEYS };
enum { VALUE_NAME, VALUE_TYPE, VALUE_TYPMOD, VALUE_IS_NULLABLE, VALUE_IS_OPAQUE, VALUE_USE };

typedef struct SharedPack {
    KappaInvitation run;
    pg_atomic_uint32 busy_workers;
    bool has_given_up; /* a worker has, which the engine need not know */
    SharedStats stats;
} SharedPack;

typedef struct PackState {
    CustomScanState node;
    PackRequest request;
    Reader *reader;
    Packing *packing; /* NULL in a worker that feeds its leader's run */
    SharedPack *shared;
    bool is_done;
} PackState;

List *pack_private(const PackRequest *request) {
    List *values = NIL;

    for (int i = 0; i < list_length(request->values); i++) {
        const KappaValue *value = list_nth(request->values, i);

        values = lappend(values, list_make5(makeString(pstrdup(value->name)), list_make1_oid(value->type->oid),
                                            makeInteger(value->type->typmod), makeBoolean(value->is_nullable),
                                            makeBoolean(value->type->is_opaque)));
        if (value->use)
            llast(values) = lappend(llast(values), makeString(pstrdup(value->use)));
    }
    return list_concat(list_make4(list_make3_int(request->kind, request->input, request->reads_codes),
                                  makeString(pstrdup(request->name)), values, request->sources),
                       list_make3(request->key_sources, request->key_expressions, request->sort_keys));
}

CustomScan *pack_plan(Plan *child, const PackRequest *request, bool is_below_gather, int id) {
    CustomScan *pack = plan_wrap(child, &kappa_pack_methods, id);

    pack->scan.plan.parallel_aware = is_below_gather;
    pack->custom_private = pack_private(request);
    return pack;
}

static bool is_pack(const Plan *plan) {
    return is_custom(plan, &kappa_pack_methods);
}

const Plan *pack_below(const Plan *plan) {
    return is_pack(plan) ? plan : pack_below(plan->lefttree);
}

static PackState *state_below(const PlanState *node) {
    return is_pack(node->plan) ? (PackState *)node : state_below(outerPlanState(node));
}

List *pack_values(const Plan *plan) {
    List *values = NIL;
    ListCell *cell;

    foreach (cell, (List *)list_nth(((const CustomScan *)pack_below(plan))->custom_private, PACK_VALUES)) {
        List *stored = lfirst(cell);
        KappaValue *value = palloc0(sizeof(KappaValue));
        Oid type = linitial_oid(list_nth(stored, VALUE_TYPE));

        value->name = strVal(list_nth(stored, VALUE_NAME));
        value->type = boolVal(list_nth(stored, VALUE_IS_OPAQUE))
                          ? type_for_passing(type)
                          : kernel_type(type, intVal(list_nth(stored, VALUE_TYPMOD)), value->name);
        value->is_nullable = boolVal(list_nth(stored, VALUE_IS_NULLABLE));
        value->use = list_length(stored) > VALUE_USE ? strVal(list_nth(stored, VALUE_USE)) : NULL;
        values = lappend(values, value);
    }
    return values;
}

int64 pack_sorting_bytes(const Plan *plan) {
    double processes = 1;
    double rows;

    for (; !is_pack(plan); plan = plan->lefttree)
        if (IsA(plan, Gather))
            processes = ((const Gather *)plan)->num_workers + 1;
    rows = outerPlan(plan)->plan_rows * processes;
    return (int64)Min(sort_bytes(&(KappaSort){.key_count = 1}, rows * outerPlan(plan)->plan_width, rows),
                      (double)device_limit_bytes());
}

void pack_attach(PlanState *node, Packing *packing) {
    state_below(node)->packing = packing;
}

void pack_bound(PlanState *node, List *bounds) {
    state_below(node)->reader->cache->bounds = bounds;
}

bool pack_has_row(PlanState *node) {
    if (node->chgParam)
        ExecReScan(node);
    return is_pack(node->plan) ? !TupIsNull(ExecProcNode(outerPlanState(node))) : pack_has_row(outerPlanState(node));
}

bool pack_has_lost_rows(const PlanState *node) {
    return state_below(node)->shared && state_below(node)->shared->has_given_up;
}

Reader *pack_reader(PlanState *node) {
    return is_pack(node->plan) ? ((PackState *)node)->reader : NULL;
}

static ChunkBuilder *builder_for(const PackRequest *request) {
    return sort_builder(request->name, request->values, request->sources,
                        request->kind == PACK_UNSORTED ? request->sort_keys : NIL);
}

static void allow_cache(Reader *reader, const PackRequest *request) {
    if (request->kind == PACK_PRESORTED || (request->kind == PACK_SEGMENTS && request->key_sources)) {
        reader->cache->refusal = "the device cannot partition or sort this input";
    } else if (request->sort_keys && engines_wanted() > 1) {
        reader->cache->refusal = "the partitions are spread over several engines";
    } else {
        const ChunkBuilder *builder = builder_for(request);

        reader_allow_cache(reader, builder->values, builder->sources);
    }
}

static void pack_presorted(PackState *state, Packing *packing) {
    const PackRequest *request = &state->request;
    Sorter *sorter = sorter_create(packing, request->name, request->values, request->sources, request->sort_keys);
    const Batch *batch;

    while ((batch = reader_next(state->reader, BATCH_ROWS)) && sorter_add(sorter, batch))
        continue;
    sorter_finish(sorter);
}

static void pack_as_read(PackState *state, Packing *packing) {
    const PackRequest *request = &state->request;
    int64 chunks_in_flight = (int64)(kappa_streams + 1) * (state->shared ? max_parallel_workers_per_gather + 1 : 1);
    Feed *feed = feed_create(request->kind, packing, request->input, builder_for(request), request->key_sources);
    const Batch *batch;

    feed->reads_codes = request->reads_codes;
    if (request->kind != PACK_SEGMENTS)
        feed->builder->full_bytes = Min(CHUNK_CACHE_BYTES, device_limit_bytes() / 8 / chunks_in_flight);
    reader_allow_direct(state->reader, request->kind != PACK_SEGMENTS ? feed : NULL);
    while (!feed->is_stopped && (batch = reader_next(state->reader, BATCH_ROWS))) {
        feed_slice(feed, &state->reader->cache->slice);
        feed_rows(feed, batch, 0, batch->rows);
    }
    reader_allow_direct(state->reader, NULL);
    feed_flush(feed, !state->shared);
}

static void pack_rows(PackState *state, Packing *packing) {
    MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "KappaPack", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(context);
    const PackRequest *request = &state->request;
    KappaStats *stats = packing->stats;
    int64 started = clock_ns() - stats->wait_ns;

    reader_restart(state->reader);
    (request->kind == PACK_PRESORTED ? pack_presorted : pack_as_read)(state, packing);
    if (packing->run)
        run_throttle(packing->run, 0);
    stats->scan_ns += Max(clock_ns() - stats->wait_ns - started, 0);
    reader_report(state->reader, stats);
    if (request->input == 0) {
        stats->processes++;
        stats->read_pages |= state->reader->reads_pages;
        stats->read_slots |= state->reader->reads_slots;
    }
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(context);
}

static void pack_in_worker(PackState *state) {
    KappaStats stats = {0};
    Packing packing = {.keys = keys_create(state->request.key_expressions), .stats = &stats};

    pg_atomic_add_fetch_u32(&state->shared->busy_workers, 1);
    packing.run = run_join(&state->shared->run, state->request.name, &stats);
    joined_run_inputs = state->request.values;
    pack_rows(state, &packing);
    if (run_why_given_up(packing.run))
        state->shared->has_given_up = true;
    run_destroy(packing.run);
    shared_stats_give(&state->shared->stats, &stats);
    pg_atomic_sub_fetch_u32(&state->shared->busy_workers, 1);
}

/* The leader alone takes a run's output, so it must not go to sleep in Gather while workers may cause some. */
static TupleTableSlot *pack_next(CustomScanState *node) {
    PackState *state = (PackState *)node;

    if (state->is_done)
        return NULL;
    state->is_done = true;
    if (!state->packing) {
        pack_in_worker(state);
        return NULL;
    }
    pack_rows(state, state->packing);
    while (state->shared && run_outputs_early(state->packing->run) &&
           pg_atomic_read_u32(&state->shared->busy_workers) > 0) {
        CHECK_FOR_INTERRUPTS();
        run_poll(state->packing->run);
    }
    return NULL;
}

static void pack_begin(CustomScanState *node, EState *estate, int flags) {
    PackState *state = (PackState *)node;
    List *stored = ((CustomScan *)node->ss.ps.plan)->custom_private;

    estimate_from_now_on();
    state->request = (PackRequest){.kind = linitial_int(list_nth(stored, PACK_NUMBERS)),
                                   .name = strVal(list_nth(stored, PACK_NAME)),
                                   .input = lsecond_int(list_nth(stored, PACK_NUMBERS)),
                                   .values = pack_values(node->ss.ps.plan),
                                   .sources = list_nth(stored, PACK_SOURCES),
                                   .key_sources = list_nth(stored, PACK_KEY_SOURCES),
                                   .key_expressions = list_nth(stored, PACK_KEY_EXPRESSIONS),
                                   .sort_keys = list_nth(stored, PACK_SORT_KEYS),
                                   .reads_codes = lthird_int(list_nth(stored, PACK_NUMBERS))};
    state->reader = reader_create(custom_state_start_child(node, estate, flags));
    if (cache_has_tables())
        allow_cache(state->reader, &state->request);
}

static void pack_rescan(CustomScanState *node) {
    ((PackState *)node)->is_done = false;
    custom_state_rescan_child(node);
}

static Size pack_estimate_shared(CustomScanState *node, ParallelContext *context) {
    return sizeof(SharedPack);
}

static void pack_create_shared(CustomScanState *node, ParallelContext *context, void *memory) {
    PackState *state = (PackState *)node;

    if (state->shared)
        shared_stats_take(&state->shared->stats, state->packing->stats);
    state->shared = memory;
    run_invite(packing_run(state->packing), &state->shared->run);
    pg_atomic_init_u32(&state->shared->busy_workers, 0);
    state->shared->has_given_up = false;
    shared_stats_reset(&state->shared->stats);
}

static void pack_attach_worker(CustomScanState *node, shm_toc *toc, void *memory) {
    ((PackState *)node)->shared = memory;
}

static void pack_shutdown(CustomScanState *node) {
    PackState *state = (PackState *)node;

    if (state->shared && state->packing)
        shared_stats_take(&state->shared->stats, state->packing->stats);
    state->shared = NULL;
}

static Node *pack_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaPack",
                                              .BeginCustomScan = pack_begin,
                                              .ExecCustomScan = pack_next,
                                              .ReScanCustomScan = pack_rescan,
                                              .EndCustomScan = custom_state_end_child,
                                              .EstimateDSMCustomScan = pack_estimate_shared,
                                              .InitializeDSMCustomScan = pack_create_shared,
                                              .ReInitializeDSMCustomScan = pack_create_shared,
                                              .InitializeWorkerCustomScan = pack_attach_worker,
                                              .ShutdownCustomScan = pack_shutdown};

    return (Node *)custom_state_create(sizeof(PackState), &methods);
}

const CustomScanMethods kappa_pack_methods = {"KappaPack", pack_create};
