/* KappaAgg: its KappaPack sends all rows to one reduction, and then each group is finished as a scan's row would be. */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"

#include "executor/device/groups.h"
#include "executor/batch/kernel.h"
#include "executor/nodes.h"
#include "executor/pack.h"
#include "codegen/reduction.h"

typedef struct KappaAggState {
    CustomScanState node;
    ReductionRequest request;
    Packing packing;
    KappaStats stats;
    int64 group_count;

    /* These last for one pass. */
    MemoryContext pass_context;
    bool is_reduced;
    const char *empty_cell; /* stands for the one group of an empty input */
    KappaProgram *program;
    Unpacker *unpacker;
    GroupStore groups;
} KappaAggState;

static CustomScan *plan_of(const KappaAggState *state) {
    return (CustomScan *)state->node.ss.ps.plan;
}

static void *private_item(const KappaAggState *state, int index) {
    return list_nth(plan_of(state)->custom_private, index);
}

static KappaRun *create_run(void *context) {
    KappaAggState *state = context;
    MemoryContext outer = MemoryContextSwitchTo(state->pass_context);
    const Instrumentation *instrument = state->node.ss.ps.instrument;
    KappaRunOptions options = {.is_timed = instrument && instrument->need_timer,
                               .stats = &state->stats,
                               .consume = groups_keep,
                               .context = &state->groups};
    KappaLeaves leaves;
    KappaRun *run;

    state->program = program_for_reduction(&state->request, &leaves, evaluate_once, state);
    state->program->inputs = state->request.inputs;
    options.steps = list_make1(step_for_program(KAPPA_STEP_GROUPS, state->program,
                                                fused_uniforms(state->program, &leaves, &state->node.ss.ps)));
    state->unpacker = unpacker_create(state->program->name, state->program->outputs);
    run = run_create(&options);
    MemoryContextSwitchTo(outer);
    return run;
}

static void read_plan(KappaAggState *state) {
    ReductionRequest *request = &state->request;
    ListCell *cell;

    request->inputs = pack_values(outerPlan(plan_of(state)));
    request->filters = linitial(plan_of(state)->custom_exprs);
    request->compared_keys = list_length(private_item(state, AGG_EQUALITIES));
    foreach (cell, plan_of(state)->custom_scan_tlist) {
        Expr *expression = lfirst_node(TargetEntry, cell)->expr;
        KappaAggregate *aggregate;
        const char *refusal;

        if (!IsA(expression, Aggref)) {
            request->keys = lappend(request->keys, expression);
            continue;
        }
        if (!(aggregate = aggregate_lookup(((Aggref *)expression)->aggfnoid, &refusal)))
            elog(ERROR, "a planned aggregate cannot run on the device: %s", refusal);
        aggregate_check_permissions(aggregate);
        request->calls = lappend(request->calls, expression);
        request->aggregates = lappend(request->aggregates, aggregate);
    }
}

static void agg_begin(CustomScanState *node, EState *estate, int flags) {
    KappaAggState *state = (KappaAggState *)node;

    check_device_permissions(plan_of(state));
    read_plan(state);
    state->pass_context = AllocSetContextCreate(CurrentMemoryContext, "KappaAgg", ALLOCSET_DEFAULT_SIZES);
    state->groups.context = state->pass_context;
    state->packing = (Packing){.stats = &state->stats, .create_run = create_run, .context = state};
    pack_attach(
        custom_state_start_child(node, estate, flags & ~(EXEC_FLAG_BACKWARD | EXEC_FLAG_MARK | EXEC_FLAG_REWIND)),
        &state->packing);
}

static void finish_run(KappaAggState *state) {
    Grouping grouping = {private_item(state, AGG_EQUALITIES), private_item(state, AGG_ORDERINGS),
                         private_item(state, AGG_COLLATIONS)};
    bool may_repeat = run_finish(state->packing.run) || boolVal(private_item(state, AGG_HAS_LOOSE_KEYS));

    if (may_repeat && state->groups.count > 1)
        groups_merge(&state->groups, state->packing.run, state->program, &grouping, &state->node.ss.ps);
    run_destroy(state->packing.run);
    state->packing.run = NULL;
}

static void reduce(KappaAggState *state) {
    MemoryContext outer;

    ExecProcNode(outerPlanState(state));
    outer = MemoryContextSwitchTo(state->pass_context);
    if (state->packing.run)
        finish_run(state);
    if (state->groups.count == 0 && boolVal(private_item(state, AGG_IS_PLAIN)))
        state->empty_cell = palloc0(CELL_HEADER_BYTES + MAX_STATE_BYTES);
    state->group_count += state->groups.count;
    state->is_reduced = true;
    MemoryContextSwitchTo(outer);
}

static bool next_group(KappaAggState *state, TupleTableSlot *slot) {
    int key_count = list_length(state->request.keys);
    const char *cell = state->empty_cell;

    state->empty_cell = NULL;
    if (!cell && !groups_next(&state->groups))
        return false;
    for (int i = 0; i < key_count; i++) {
        NullableDatum key =
            cell ? (NullableDatum){.isnull = true} : unpack(state->unpacker, state->groups.chunk, i, state->groups.row);

        slot->tts_values[i] = key.value;
        slot->tts_isnull[i] = key.isnull;
    }
    cell = cell ? cell : groups_cell(&state->groups);
    for (int i = 0; i < list_length(state->request.aggregates); i++) {
        const KappaAggregate *aggregate = list_nth(state->request.aggregates, i);
        NullableDatum value = aggregate_value(aggregate, cell + aggregate->cell_offset);

        slot->tts_values[key_count + i] = value.value;
        slot->tts_isnull[key_count + i] = value.isnull;
    }
    return true;
}

static TupleTableSlot *next_row(CustomScanState *node) {
    MemoryContext outer = MemoryContextSwitchTo(node->ss.ps.ps_ExprContext->ecxt_per_tuple_memory);
    TupleTableSlot *slot = ExecClearTuple(node->ss.ss_ScanTupleSlot);

    if (next_group((KappaAggState *)node, slot))
        ExecStoreVirtualTuple(slot);
    MemoryContextSwitchTo(outer);
    return slot;
}

static TupleTableSlot *agg_next(CustomScanState *node) {
    if (!((KappaAggState *)node)->is_reduced)
        reduce((KappaAggState *)node);
    return custom_state_next(node, next_row);
}

static void end_pass(KappaAggState *state) {
    ExecClearTuple(state->node.ss.ss_ScanTupleSlot);
    groups_clear(&state->groups);
    MemoryContextReset(state->pass_context);
    state->is_reduced = false;
    state->empty_cell = NULL;
}

static void agg_rescan(CustomScanState *node) {
    end_pass((KappaAggState *)node);
    custom_state_rescan_child(node);
}

static void agg_end(CustomScanState *node) {
    end_pass((KappaAggState *)node);
    custom_state_end_child(node);
}

static void agg_explain(CustomScanState *node, List *ancestors, ExplainState *explain) {
    KappaAggState *state = (KappaAggState *)node;
    const ReductionRequest *request = &state->request;

    explain_expressions("Group Key", list_truncate(list_copy(request->keys), request->compared_keys), &node->ss.ps,
                        ancestors, explain);
    explain_expressions("Device Filter", request->filters, &node->ss.ps, ancestors, explain);
    explain_expressions("Device Aggregates", request->calls, &node->ss.ps, ancestors, explain);
    if (explain->analyze) {
        ExplainPropertyInteger("Groups", NULL, state->group_count, explain);
        ExplainPropertyInteger("Spills", NULL, state->stats.engine.spills, explain);
    }
    explain_stats(&state->stats, false, explain);
}

static Node *agg_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaAgg",
                                              .BeginCustomScan = agg_begin,
                                              .ExecCustomScan = agg_next,
                                              .ReScanCustomScan = agg_rescan,
                                              .EndCustomScan = agg_end,
                                              .ExplainCustomScan = agg_explain};

    return (Node *)custom_state_create(sizeof(KappaAggState), &methods);
}

const CustomScanMethods kappa_agg_methods = {"KappaAgg", agg_create};
