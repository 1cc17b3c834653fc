/* KappaWindow: has its input sorted and run, keeps the output, and then finishes each row as any scan would. */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"

#include "rows/sorter.h"
#include "executor/pack.h"
#include "executor/device/window.h"
#include "codegen/window_scan.h"
#include "types/builtins.h"
#include "plan/nodes.h"

typedef struct WindowState {
    CustomScanState node;
    const WindowInput *input;
    Reader *reader;
    Packing packing;
    KappaStats stats;
    const char *why_not_device; /* NULL unless PostgreSQL sorts */
    int *scan_outputs;          /* the output column for each of the scan's, or -1 */
    int *target_outputs;        /* the same for the target list; NULL if that computes anything */

    MemoryContext pass_context;
    WindowStore *store; /* NULL until the input has run */
    MemoryContext batch_context;
    Batch batch;
    int row;
    List *empty_row; /* ExprState */
    bool has_started;
} WindowState;

static CustomScan *plan_of(const WindowState *state) {
    return (CustomScan *)state->node.ss.ps.plan;
}

static void check_permissions(const CustomScan *plan) {
    ListCell *cell;

    foreach (cell, (List *)window_item(plan, WINDOW_CALLS)) {
        Oid oid = call_function(lfirst(cell));
        const KappaAggregate *aggregate = call_aggregate(lfirst(cell));

        check_execute(oid);
        if (aggregate)
            aggregate_check_permissions(aggregate);
    }
}

static void map_outputs(WindowState *state) {
    const CustomScan *plan = plan_of(state);
    int count = list_length(plan->custom_scan_tlist);
    int output = 0;
    ListCell *cell;

    state->scan_outputs = palloc(count * sizeof(int));
    for (int i = 0; i < count; i++)
        state->scan_outputs[i] =
            i >= window_passed_count(plan) || list_member_int(window_item(plan, WINDOW_RETURNED), i) ? output++ : -1;
    if (plan->scan.plan.qual || state->empty_row)
        return;
    state->target_outputs = palloc(list_length(plan->scan.plan.targetlist) * sizeof(int));
    foreach (cell, plan->scan.plan.targetlist) {
        const Expr *column = lfirst_node(TargetEntry, cell)->expr;

        if (!IsA(column, Var) && !is_null_constant(column)) {
            state->target_outputs = NULL;
            return;
        }
        state->target_outputs[foreach_current_index(cell)] =
            IsA(column, Var) ? state->scan_outputs[((const Var *)column)->varattno - 1] : -1;
    }
}

static void window_begin(CustomScanState *node, EState *estate, int flags) {
    WindowState *state = (WindowState *)node;
    const CustomScan *plan = plan_of(state);
    const char *why_not_device = strVal(window_item(plan, WINDOW_WHY_NOT_DEVICE));

    check_permissions(plan);
    state->reader = reader_create(
        custom_state_start_child(node, estate, flags & ~(EXEC_FLAG_BACKWARD | EXEC_FLAG_MARK | EXEC_FLAG_REWIND)));
    state->input = window_input(plan);
    state->why_not_device = *why_not_device ? why_not_device : NULL;
    state->pass_context = AllocSetContextCreate(CurrentMemoryContext, "KappaWindow", ALLOCSET_DEFAULT_SIZES);
    state->batch_context = AllocSetContextCreate(CurrentMemoryContext, "KappaWindow rows", ALLOCSET_DEFAULT_SIZES);
    state->batch.column_count = list_length(plan->custom_scan_tlist);
    state->batch.columns = palloc0(state->batch.column_count * sizeof(BatchColumn));
    if (window_flags(plan) & WINDOW_HAS_EMPTY_ROW)
        state->empty_row = ExecInitExprList(llast(plan->custom_exprs), &node->ss.ps);
    map_outputs(state);
}

static KappaRun *create_run(WindowState *state, KappaRunOptions options) {
    const Instrumentation *instrument = state->node.ss.ps.instrument;

    options.is_timed = instrument && instrument->need_timer;
    options.keeps_order = (window_flags(plan_of(state)) & WINDOW_ON_ONE_DEVICE) != 0;
    options.stats = &state->stats;
    options.consume = window_store_add;
    options.context = state->store;
    return run_create(&options);
}

/* KappaPack sends the rows, and returns none. False if they were too many. */
static bool sort_on_device(WindowState *state, KappaRunOptions options) {
    bool fits;

    state->packing = (Packing){.run = create_run(state, options), .stats = &state->stats};
    run_open(state->packing.run);
    pack_attach(outerPlanState(state), &state->packing);
    reader_next(state->reader, BATCH_ROWS);
    fits = sort_finish(state->packing.run);
    run_destroy(state->packing.run);
    state->packing.run = NULL;
    return fits;
}

static Tuplesortstate *begin_tuplesort(const WindowState *state, List *clauses) {
    TupleDesc descriptor = ExecGetResultType(outerPlanState(state));
    int count = list_length(clauses);
    AttrNumber *columns = palloc(count * sizeof(AttrNumber));
    Oid *operators = palloc(count * sizeof(Oid));
    Oid *collations = palloc(count * sizeof(Oid));
    bool *nulls_first = palloc(count * sizeof(bool));

    for (int i = 0; i < count; i++) {
        const SortGroupClause *clause = list_nth(clauses, i);

        columns[i] = (AttrNumber)(clause->tleSortGroupRef + 1);
        operators[i] = clause->sortop;
        collations[i] = TupleDescAttr(descriptor, clause->tleSortGroupRef)->attcollation;
        nulls_first[i] = clause->nulls_first;
    }
    return tuplesort_begin_heap(descriptor, count, columns, operators, collations, nulls_first, work_mem, NULL,
                                TUPLESORT_NONE);
}

/* For a plan that has no Sort, because it counted on the device's. */
static void add_after_sorting(WindowState *state, Sorter *sorter, List *clauses) {
    TupleDesc descriptor = ExecGetResultType(outerPlanState(state));
    TupleTableSlot *slot = MakeSingleTupleTableSlot(descriptor, &TTSOpsMinimalTuple);
    Tuplesortstate *sort = begin_tuplesort(state, clauses);
    Batch sorted = {.column_count = descriptor->natts, .columns = palloc0(descriptor->natts * sizeof(BatchColumn))};
    bool has_more = true;

    for (const Batch *batch; (batch = reader_next(state->reader, BATCH_ROWS));)
        for (int row = 0; row < batch->rows; row++)
            tuplesort_puttupleslot(sort, batch_store_row(batch, row, slot));
    tuplesort_performsort(sort);
    while (has_more) {
        CHECK_FOR_INTERRUPTS();
        for (int64 bytes = 0; sorted.rows < BATCH_ROWS && bytes < BATCH_BYTES &&
                              (has_more = tuplesort_gettupleslot(sort, true, false, slot, NULL));) {
            MemoryContextSwitchTo(state->batch_context);
            bytes += batch_add_slot(&sorted, slot);
            MemoryContextSwitchTo(state->pass_context);
        }
        sorter_add(sorter, &sorted);
        MemoryContextReset(state->batch_context);
        sorted.rows = 0;
    }
    ExecDropSingleTupleTableSlot(slot);
    tuplesort_end(sort);
}

static void run_presorted(WindowState *state, KappaRunOptions options) {
    const WindowInput *input = state->input;
    const CustomScan *plan = plan_of(state);
    List *clauses = list_concat_copy(window_item(plan, WINDOW_PARTITION_BY), window_item(plan, WINDOW_ORDER_BY));
    KappaRun *run = create_run(state, options);
    Packing packing = {.run = run, .extra_row_bytes = step_row_bytes(llast(options.steps))};
    Sorter *sorter = sorter_create(&packing, input->name, input->values, input->sources, input->keys);

    run_open(run);
    if (clauses && !(window_flags(plan) & WINDOW_IS_PRESORTED))
        add_after_sorting(state, sorter, clauses);
    else
        for (const Batch *batch; (batch = reader_next(state->reader, BATCH_ROWS));)
            sorter_add(sorter, batch);
    if (!sorter_finish(sorter))
        refuse_partition(input->name);
    run_destroy(run);
    state->stats.processes++;
    state->stats.read_pages |= state->reader->reads_pages;
    state->stats.read_slots |= state->reader->reads_slots;
}

static bool sorts_on_device(const WindowState *state) {
    return !state->why_not_device && !(window_flags(plan_of(state)) & WINDOW_IS_PRESORTED);
}

static void run_input(WindowState *state) {
    MemoryContext outer = MemoryContextSwitchTo(state->pass_context);
    KappaStep *window = window_step(&state->node, state->input);

    state->store = window_store_create(plan_of(state), window->program);
    reader_restart(state->reader);
    if (sorts_on_device(state) && !sort_on_device(state, window_sorted_by(window, state->input, false))) {
        state->why_not_device = SORT_TOO_LARGE;
        state->packing.passes_rows = true;
        ExecReScan(outerPlanState(state));
        reader_restart(state->reader);
    }
    if (!sorts_on_device(state))
        run_presorted(state, window_sorted_by(window, state->input, true));
    MemoryContextSwitchTo(outer);
}

static bool fill_batch(WindowState *state, const int *outputs, Batch *batch, MemoryContext context) {
    MemoryContext outer;
    bool has_rows;

    if (!state->store)
        run_input(state);
    outer = MemoryContextSwitchTo(context);
    has_rows = window_store_read(state->store, outputs, batch);
    MemoryContextSwitchTo(outer);
    return has_rows;
}

static TupleTableSlot *store_empty_row(WindowState *state, TupleTableSlot *slot) {
    ExecClearTuple(slot);
    for (int i = 0; i < list_length(state->empty_row); i++)
        slot->tts_values[i] = ExecEvalExprSwitchContext(list_nth(state->empty_row, i), state->node.ss.ps.ps_ExprContext,
                                                        &slot->tts_isnull[i]);
    return ExecStoreVirtualTuple(slot);
}

static TupleTableSlot *next_row(CustomScanState *node) {
    WindowState *state = (WindowState *)node;
    TupleTableSlot *slot = node->ss.ss_ScanTupleSlot;
    bool is_first = !state->has_started;

    state->has_started = true;
    if (state->row == state->batch.rows) {
        MemoryContextReset(state->batch_context);
        state->row = 0;
        if (!fill_batch(state, state->scan_outputs, &state->batch, state->batch_context))
            return state->empty_row && is_first ? store_empty_row(state, slot) : NULL;
    }
    return batch_store_row(&state->batch, state->row++, slot);
}

static TupleTableSlot *window_next(CustomScanState *node) {
    return custom_state_next(node, next_row);
}

static bool fill_readers_batch(Reader *reader) {
    WindowState *state = (WindowState *)reader->plan;

    return fill_batch(state, state->target_outputs, &reader->batch, reader->batch_context);
}

BatchFiller window_batch_filler(PlanState *node) {
    bool is_window = is_custom(node->plan, &kappa_window_methods);

    return is_window && ((WindowState *)node)->target_outputs ? fill_readers_batch : NULL;
}

static void drop_output(WindowState *state) {
    if (state->store)
        window_store_end(state->store);
    state->store = NULL;
    MemoryContextReset(state->pass_context);
}

/* The output serves again unless a parameter has changed. */
static void window_rescan(CustomScanState *node) {
    WindowState *state = (WindowState *)node;

    state->row = state->batch.rows = 0;
    state->has_started = false;
    if (state->store && !node->ss.ps.chgParam) {
        window_store_rewind(state->store);
        return;
    }
    if (state->store)
        custom_state_rescan_child(node);
    drop_output(state);
}

static void window_end(CustomScanState *node) {
    drop_output((WindowState *)node);
    custom_state_end_child(node);
}

static void explain_keys(const char *label, int item, WindowState *state, List *ancestors, ExplainState *explain) {
    List *columns = get_tlist_exprs(plan_of(state)->custom_scan_tlist, true);
    List *keys = NIL;
    ListCell *cell;

    foreach (cell, (List *)window_item(plan_of(state), item))
        keys = lappend(keys, list_nth(columns, (int)lfirst_node(SortGroupClause, cell)->tleSortGroupRef));
    explain_expressions(label, keys, &state->node.ss.ps, ancestors, explain);
}

static void window_explain(CustomScanState *node, List *ancestors, ExplainState *explain) {
    WindowState *state = (WindowState *)node;
    const CustomScan *plan = plan_of(state);

    explain_expressions("Device Output",
                        list_copy_tail(get_tlist_exprs(plan->custom_scan_tlist, true), window_passed_count(plan)),
                        &node->ss.ps, ancestors, explain);
    explain_keys(window_flags(plan) & WINDOW_COLLAPSES ? "Group Key" : "Partition Key", WINDOW_PARTITION_BY, state,
                 ancestors, explain);
    explain_keys("Order Key", WINDOW_ORDER_BY, state, ancestors, explain);
    if (state->input->keys)
        explain_sort(state->why_not_device || sorts_on_device(state) ? state->why_not_device : "the input is in order",
                     explain);
    explain_stats(&state->stats, true, explain);
}

static Node *window_create(CustomScan *plan) {
    static const CustomExecMethods methods = {.CustomName = "KappaWindow",
                                              .BeginCustomScan = window_begin,
                                              .ExecCustomScan = window_next,
                                              .ReScanCustomScan = window_rescan,
                                              .EndCustomScan = window_end,
                                              .ExplainCustomScan = window_explain};

    return (Node *)custom_state_create(sizeof(WindowState), &methods);
}

const CustomScanMethods kappa_window_methods = {"KappaWindow", window_create};
