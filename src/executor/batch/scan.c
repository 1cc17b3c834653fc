/* KappaScan: runs calls for whole chunks of its child's rows, and then finishes each row as any scan would. */
#include "postgres.h"

#include "access/tableam.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "cache/cache.h"
#include "executor/batch/history.h"
#include "executor/batch/kernel.h"
#include "executor/batch/queue.h"
#include "executor/batch/term.h"
#include "executor/estimate.h"
#include "executor/uniforms.h"

typedef struct KappaScanState {
    CustomScanState node;
    Reader *reader;
    MemoryContext pass_context;
    ChunkQueue *queue;
    Foresight foresight;
    ScanState *table_scan; /* in a cursor */
    bool goes_back;
    History *history;
    KappaStats stats;
    SharedStats *shared;
} KappaScanState;

static CustomScan *plan_of(const CustomScanState *node) {
    return (CustomScan *)node->ss.ps.plan;
}

static int setting_of(const CustomScanState *node, int index) {
    return list_nth_int(plan_of(node)->custom_private, index);
}

static Consumption consumption(const CustomScanState *node) {
    return (Consumption){setting_of(node, SCAN_APPETITE), setting_of(node, SCAN_IS_RESCANNED)};
}

/* The scan in which WHERE CURRENT OF would look for the cursor's row, if this node were not in the way. */
static ScanState *find_table_scan(PlanState *node) {
    switch (nodeTag(node)) {
    case T_SeqScanState:
    case T_SampleScanState:
    case T_IndexScanState:
    case T_IndexOnlyScanState:
    case T_BitmapHeapScanState:
    case T_TidScanState:
    case T_TidRangeScanState:
        return (ScanState *)node;
    case T_SubqueryScanState:
        return find_table_scan(((SubqueryScanState *)node)->subplan);
    case T_CustomScanState:
        if (is_custom(node->plan, &kappa_term_methods))
            return find_table_scan(outerPlanState(node));
        return ((ScanState *)node)->ss_currentRelation ? (ScanState *)node : NULL;
    case T_ResultState:
    case T_LimitState:
        return outerPlanState(node) ? find_table_scan(outerPlanState(node)) : NULL;
    default:
        return NULL;
    }
}

static bool is_bounded(const CustomScanState *node) {
    return list_nth(plan_of(node)->custom_exprs, SCAN_BOUNDS) != NULL;
}

/* The page reader evaluates a whole page's rows at once, so it serves only where they are all wanted, or harmless. */
static void start_reader(KappaScanState *state, bool stops_early) {
    CustomScanState *node = &state->node;
    PlanState *child = outerPlanState(node);
    MemoryContext outer = MemoryContextSwitchTo(node->ss.ps.state->es_query_cxt);

    if (stops_early || is_bounded(node))
        foresight_init(&state->foresight, (Lookout){child, consumption(node).is_rescanned,
                                                    .counts_draws = consumption(node).appetite == TAKES_SOME});
    if (state->table_scan || state->foresight.worst != HAZARD_NONE)
        state->reader = reader_create_for_slots(child, state->table_scan);
    else
        state->reader = reader_create(child);
    if (cache_has_tables())
        kernel_allow_cache(plan_of(node), device_expressions(plan_of(node)), state->reader);
    MemoryContextSwitchTo(outer);
}

static void scan_begin(CustomScanState *node, EState *estate, int flags) {
    KappaScanState *state = (KappaScanState *)node;
    PlanState *child = custom_state_start_child(node, estate, flags & ~(EXEC_FLAG_BACKWARD | EXEC_FLAG_MARK));

    estimate_from_now_on();
    check_execute_all((Node *)list_make2(plan_of(node)->custom_scan_tlist, plan_of(node)->custom_exprs));
    state->pass_context = AllocSetContextCreate(CurrentMemoryContext, "KappaScan", ALLOCSET_DEFAULT_SIZES);
    state->goes_back = (flags & EXEC_FLAG_BACKWARD) != 0;
    if (setting_of(node, SCAN_IS_IN_CURSOR) && (state->table_scan = find_table_scan(child)))
        node->ss.ss_currentRelation = state->table_scan->ss_currentRelation;
    if (consumption(node).appetite == TAKES_ALL && !is_bounded(node))
        start_reader(state, false);
}

Reader *scan_reader(PlanState *node) {
    return is_custom(node->plan, &kappa_scan_methods) ? ((KappaScanState *)node)->reader : NULL;
}

/* The rows that the LIMIT above can ask for. Telling the child keeps a sort's top-N shortcut. */
static int64 rows_needed(CustomScanState *node) {
    List *bounds = list_nth(plan_of(node)->custom_exprs, SCAN_BOUNDS);
    int64 rows = 0;

    if (!bounds)
        return PG_INT64_MAX;
    for (int i = 0; i < list_length(bounds) && rows >= 0; i++) {
        NullableDatum bound = evaluate_once(list_nth(bounds, i), node);

        if (bound.isnull ? i == 0 : DatumGetInt64(bound.value) > PG_INT64_MAX / 4)
            rows = -1;
        else if (!bound.isnull)
            rows += DatumGetInt64(bound.value);
    }
    ExecSetTupleBound(rows, outerPlanState(node));
    return rows < 0 ? PG_INT64_MAX : rows;
}

static void start_pass(KappaScanState *state) {
    CustomScanState *node = &state->node;
    bool stops_early = may_stop_early(consumption(node), node->ss.ps.state);
    MemoryContext outer = MemoryContextSwitchTo(state->pass_context);

    if (!state->reader)
        start_reader(state, stops_early);
    state->queue =
        queue_create(node, state->reader, rows_needed(node), stops_early ? &state->foresight : NULL, &state->stats);
    if (state->goes_back)
        state->history = history_create(node->ss.ss_ScanTupleSlot->tts_tupleDescriptor);
    state->stats.processes = Max(state->stats.processes, 1);
    state->stats.read_pages = state->reader->reads_pages;
    state->stats.read_slots = state->reader->reads_slots;
    MemoryContextSwitchTo(outer);
}

static void end_pass(KappaScanState *state) {
    if (state->queue)
        queue_end(state->queue);
    if (state->history)
        history_end(state->history);
    state->queue = NULL;
    state->history = NULL;
    ExecClearTuple(state->node.ss.ss_ScanTupleSlot);
    MemoryContextReset(state->pass_context);
}

static inline bool compute_row(KappaScanState *state, TupleTableSlot *slot) {
    MemoryContext outer = MemoryContextSwitchTo(state->node.ss.ps.ps_ExprContext->ecxt_per_tuple_memory);
    bool has_row = queue_next(state->queue, slot);

    MemoryContextSwitchTo(outer);
    if (!has_row)
        queue_end(state->queue);
    return has_row;
}

static bool recall_row(KappaScanState *state, TupleTableSlot *slot) {
    bool is_forward = ScanDirectionIsForward(state->node.ss.ps.state->es_direction);
    bool has_row = history_step(state->history, is_forward, slot);

    if (!has_row && is_forward) {
        has_row = compute_row(state, slot);
        history_add(state->history, has_row ? slot : NULL);
    }
    return has_row;
}

static inline TupleTableSlot *next_row(CustomScanState *node) {
    KappaScanState *state = (KappaScanState *)node;
    TupleTableSlot *slot = ExecClearTuple(node->ss.ss_ScanTupleSlot);

    if (!(state->history ? recall_row(state, slot) : compute_row(state, slot)))
        return NULL;
    if (state->table_scan)
        slot->tts_tableOid = RelationGetRelid(node->ss.ss_currentRelation);
    return ExecStoreVirtualTuple(slot);
}

static TupleTableSlot *scan_next(CustomScanState *node) {
    if (!((KappaScanState *)node)->queue)
        start_pass((KappaScanState *)node);
    return custom_state_next(node, next_row);
}

static void scan_rescan(CustomScanState *node) {
    end_pass((KappaScanState *)node);
    custom_state_rescan_child(node);
}

static void scan_end(CustomScanState *node) {
    end_pass((KappaScanState *)node);
    custom_state_end_child(node);
}

static Size scan_estimate_shared(CustomScanState *node, ParallelContext *context) {
    return sizeof(SharedStats);
}

static void scan_attach_leader(CustomScanState *node, ParallelContext *context, void *shared) {
    ((KappaScanState *)node)->shared = shared;
}

static void scan_create_shared(CustomScanState *node, ParallelContext *context, void *shared) {
    shared_stats_reset(shared);
    scan_attach_leader(node, context, shared);
}

static void scan_attach_worker(CustomScanState *node, shm_toc *toc, void *shared) {
    ((KappaScanState *)node)->shared = shared;
}

static void scan_shutdown(CustomScanState *node) {
    KappaScanState *state = (KappaScanState *)node;

    if (state->shared)
        (IsParallelWorker() ? shared_stats_give : shared_stats_take)(state->shared, &state->stats);
    state->shared = NULL;
}

static void scan_explain(CustomScanState *node, List *ancestors, ExplainState *explain) {
    List *filters = list_nth(plan_of(node)->custom_exprs, SCAN_FILTERS);
    const Instrumentation *instrument = node->ss.ps.instrument;

    explain_expressions("Device Filter", filters, &node->ss.ps, ancestors, explain);
    if (filters && explain->analyze && instrument && instrument->nloops > 0)
        ExplainPropertyFloat("Rows Removed by Device Filter", NULL, instrument->nfiltered2 / instrument->nloops, 0,
                             explain);
    explain_expressions("Device Output", device_expressions(plan_of(node)), &node->ss.ps, ancestors, explain);
    explain_read_ahead(((KappaScanState *)node)->foresight.refusal, explain);
    explain_stats(&((KappaScanState *)node)->stats, false, explain);
}

static Node *scan_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaScan",
                                              .BeginCustomScan = scan_begin,
                                              .ExecCustomScan = scan_next,
                                              .ReScanCustomScan = scan_rescan,
                                              .EndCustomScan = scan_end,
                                              .EstimateDSMCustomScan = scan_estimate_shared,
                                              .InitializeDSMCustomScan = scan_create_shared,
                                              .ReInitializeDSMCustomScan = scan_attach_leader,
                                              .InitializeWorkerCustomScan = scan_attach_worker,
                                              .ShutdownCustomScan = scan_shutdown,
                                              .ExplainCustomScan = scan_explain};

    return (Node *)custom_state_create(sizeof(KappaScanState), &methods);
}

const CustomScanMethods kappa_scan_methods = {"KappaScan", scan_create};
