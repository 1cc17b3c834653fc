#include "postgres.h"

#include "utils/memutils.h"

#include "executor/batch/try.h"
#include "executor/attempt.h"
#include "executor/nodes.h"

/* A run costs more to open than so many single calls take. */
#define FEW_ROWS 2

typedef struct BlockState {
    CustomScanState node;
    Backlog *backlog;
    int64 rows_left; /* of the portion */
    const Batch *batch;
    int row;
} BlockState;

typedef struct TryState {
    CustomScanState node;
    BlockState *block;
    Reader *reader;
    Foresight foresight;
    MemoryContext pass_context;
    bool can_compute;
    bool is_computing; /* the portion's rows come from the child, and not straight from the block */
    int64 returned;    /* of the portion's rows */
    TupleTableSlot *computed;
} TryState;

static void block_begin(CustomScanState *node, EState *estate, int flags) {
    custom_state_start_child(node, estate, flags);
}

static TupleTableSlot *block_next(CustomScanState *node) {
    BlockState *block = (BlockState *)node;
    CachedSlice never_cached;

    if (block->rows_left == 0)
        return NULL;
    if (!block->batch || block->row == block->batch->rows)
        block->batch = backlog_next(block->backlog, &block->row, &never_cached);
    block->rows_left--;
    return batch_store_row(block->batch, block->row++, node->ss.ss_ScanTupleSlot);
}

/* The nodes above are rescanned for each portion. Only KappaTry knows when the input is to start again. */
static void block_rescan(CustomScanState *node) {}

Plan *try_block(Plan *try_plan) {
    return is_custom(try_plan, &kappa_block_methods) ? try_plan : try_block(try_plan->lefttree);
}

PlanState *try_input(PlanState *node) {
    return outerPlanState(((TryState *)node)->block);
}

Foresight *try_foresight(PlanState *node) {
    return &((TryState *)node)->foresight;
}

Backlog *try_backlog(PlanState *node) {
    return ((TryState *)node)->block->backlog;
}

static void try_begin(CustomScanState *node, EState *estate, int flags) {
    TryState *state = (TryState *)node;
    PlanState *below = custom_state_start_child(node, estate, flags);

    while (!is_custom(below->plan, &kappa_block_methods))
        below = outerPlanState(below);
    state->block = (BlockState *)below;
    state->pass_context = AllocSetContextCreate(CurrentMemoryContext, "KappaTry", ALLOCSET_SMALL_SIZES);
}

static void start_pass(TryState *state) {
    PlanState *node = &state->node.ss.ps;
    PlanState *input = try_input(node);
    Consumption consumption = consumption_of(((CustomScan *)node->plan)->custom_private);
    MemoryContext outer = MemoryContextSwitchTo(node->state->es_query_cxt);

    if (!state->reader) {
        Lookout lookout = {.is_rescanned = consumption.is_rescanned};
        bool stops_early = may_stop_early(consumption, node->state);

        lookout.only_inner = !stops_early && state->foresight.pauses && IsA(input, NestLoopState);
        lookout.is_rescanned |= state->foresight.pauses != NULL;
        lookout.plan = stops_early || lookout.only_inner ? input : NULL;
        foresight_init(&state->foresight, lookout);
        state->reader = reader_create_for_slots(input, NULL);
    }
    MemoryContextSwitchTo(state->pass_context);
    reader_restart(state->reader);
    state->block->backlog = backlog_create(state->reader, &state->foresight, PG_INT64_MAX);
    MemoryContextSwitchTo(outer);
}

/* A subquery's value is not computed here for the first time, as its error could not be set aside. */
static bool can_compute(TryState *state) {
    const char *reason;

    if (!state->can_compute)
        state->can_compute =
            plan_hazard(&(Lookout){outerPlanState(state), .ends_at_block = true}, &reason) != HAZARD_UNSAFE;
    return state->can_compute;
}

static bool start_portion(TryState *state) {
    BlockState *block = state->block;

    backlog_take(block->backlog, state->returned);
    state->returned = 0;
    block->rows_left = backlog_offer(block->backlog);
    block->batch = NULL;
    state->is_computing = block->rows_left > FEW_ROWS && can_compute(state);
    if (!state->is_computing && !state->can_compute)
        block->rows_left = Min(block->rows_left, FEW_ROWS);
    return block->rows_left > 0;
}

static void compute_row(void *argument) {
    TryState *state = argument;

    state->computed = ExecProcNode(outerPlanState(state));
}

static TupleTableSlot *next_of_portion(TryState *state) {
    ErrorData *error;

    if (!state->is_computing)
        return block_next(&state->block->node);
    error = attempt_work(compute_row, state, outerPlanState(state));
    if (!error && !TupIsNull(state->computed))
        return state->computed;
    if (error) {
        FreeErrorData(error);
        backlog_take(state->block->backlog, state->returned);
        state->returned = 0;
        backlog_narrow(state->block->backlog);
    }
    ExecReScan(outerPlanState(state));
    return NULL;
}

static TupleTableSlot *try_next(CustomScanState *node) {
    TryState *state = (TryState *)node;
    TupleTableSlot *row;
    TupleTableSlot *slot;

    if (!state->block->backlog)
        start_pass(state);
    for (row = next_of_portion(state); !row; row = next_of_portion(state))
        if (!start_portion(state))
            return NULL;
    state->returned++;
    slot = borrow_values(node->ss.ss_ScanTupleSlot, row);
    memset(slot->tts_isnull + row->tts_nvalid, true, slot->tts_nvalid - row->tts_nvalid);
    slot->tts_values[slot->tts_nvalid - 1] = BoolGetDatum(state->is_computing);
    slot->tts_isnull[slot->tts_nvalid - 1] = false;
    return slot;
}

/* No node may put off its rescan, since changed parameters must reach the input before its first row is read. */
static void try_rescan(CustomScanState *node) {
    TryState *state = (TryState *)node;
    PlanState *input = try_input(&node->ss.ps);

    for (PlanState *below = outerPlanState(node); below != input; below = outerPlanState(below))
        ExecReScan(below);
    custom_state_rescan_child(&state->block->node);
    state->block->backlog = NULL;
    state->block->rows_left = state->returned = 0;
    state->can_compute = state->is_computing = false;
    MemoryContextReset(state->pass_context);
}

static void try_explain(CustomScanState *node, List *ancestors, ExplainState *explain) {
    explain_read_ahead(((TryState *)node)->foresight.refusal, explain);
}

static Node *block_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaBlock",
                                              .BeginCustomScan = block_begin,
                                              .ExecCustomScan = block_next,
                                              .ReScanCustomScan = block_rescan,
                                              .EndCustomScan = custom_state_end_child};

    return (Node *)custom_state_create(sizeof(BlockState), &methods);
}

static Node *try_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaTry",
                                              .BeginCustomScan = try_begin,
                                              .ExecCustomScan = try_next,
                                              .ReScanCustomScan = try_rescan,
                                              .EndCustomScan = custom_state_end_child,
                                              .ExplainCustomScan = try_explain};

    return (Node *)custom_state_create(sizeof(TryState), &methods);
}

const CustomScanMethods kappa_block_methods = {"KappaBlock", block_create};
const CustomScanMethods kappa_try_methods = {"KappaTry", try_create};
