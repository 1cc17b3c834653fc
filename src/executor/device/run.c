/* One pass of a KappaPlan on the device: its KappaPack feeds a run, whose output goes to the store. */
#include "postgres.h"

#include "optimizer/optimizer.h"

#include "cache/cache.h"
#include "client/readiness.h"
#include "executor/attempt.h"
#include "executor/device/bounds.h"
#include "executor/device/inputs.h"
#include "executor/device/merge.h"
#include "executor/device/state.h"
#include "plan/nodes.h"
#include "rows/sorter.h"
#include "settings.h"
#include "types/builtins.h"

#define LOST_ROWS "a worker could not reach the engine"
#define INVALID_TEXT "a text is invalid in the database's encoding"

static bool needs_fallback(const DevicePlanState *state) {
    return (plan_flags(plan_of(state)) & PLAN_NEEDS_FALLBACK) != 0;
}

static void prepare_steps(void *context) {
    DevicePlanState *state = context;

    state->steps = steps_for(state->top, state->sources, &state->node.ss.ps);
}

static bool keeps_order(const Operator *op) {
    return op && ((op->flags & WINDOW_KEEPS_ORDER) || keeps_order(op->input));
}

/* Other steps take little, or can spill. Presorted rows come in batches, and a sort above groups has few. */
static int64 expected_bytes(const DevicePlanState *state) {
    const Operator *lowest = state->top;

    while (lowest->input && lowest->input->kind != OPERATOR_PROJECT)
        lowest = lowest->input;
    return lowest->kind == OPERATOR_WINDOW && !(lowest->flags & WINDOW_IS_PRESORTED)
               ? pack_sorting_bytes(outerPlan(plan_of(state)))
               : 0;
}

static KappaRun *create_run(void *context) {
    DevicePlanState *state = context;
    MemoryContext outer = MemoryContextSwitchTo(state->pass_context);
    const Instrumentation *instrument = state->node.ss.ps.instrument;
    KappaRun *run;

    if (!state->steps.steps)
        prepare_steps(state);
    state->store = store_create(last_program(&state->steps), state->steps.aggregates);
    state->packing.extra_row_bytes = step_row_bytes(llast(state->steps.steps));
    run = run_create(&(KappaRunOptions){.steps = state->steps.steps,
                                        .errors_are_hints = state->is_plain,
                                        .has_fallback = needs_fallback(state),
                                        .keeps_order = keeps_order(state->top),
                                        .is_timed = instrument && instrument->need_timer,
                                        .expected_bytes = expected_bytes(state),
                                        .stats = &state->stats,
                                        .consume = state->is_plain ? store_add_checking_text : store_add,
                                        .context = state->store});
    MemoryContextSwitchTo(outer);
    return run;
}

/* With a fallback, uniforms are evaluated even if no row needs them. */
static const char *why_uniforms_fail(DevicePlanState *state) {
    const char *reason = run_init_plans(state);
    const ErrorData *error = reason ? NULL : attempt_work(prepare_steps, state, NULL);

    if (!error)
        return reason;
    if (error->sqlerrcode == ERRCODE_PROGRAM_LIMIT_EXCEEDED)
        return MemoryContextStrdup(state->node.ss.ps.state->es_query_cxt, error->message);
    return error->sqlerrcode == ERRCODE_STATEMENT_TOO_COMPLEX ? "the kernel would be too large"
                                                              : "an expression has failed";
}

static bool needs_leader(const DevicePlanState *state) {
    ListCell *cell;

    foreach (cell, state->top->kind == OPERATOR_PROJECT || state->top->kind == OPERATOR_JOIN ? state->sources : NIL)
        if (IsA(lfirst(cell), GatherState))
            return true;
    return false;
}

/* A plan may be older than the settings. */
static const char *why_plain_cannot_start(DevicePlanState *state) {
    int flags = plan_flags(plan_of(state));
    const char *reason;

    if (kappa_offload == OFFLOAD_OFF)
        return "kappa.offload is off";
    if ((flags & PLAN_USES_DEVICE_MATH) && !kappa_device_math)
        return "kappa.device_math is off";
    if (kappa_is_storing)
        return "the result may be stored";
    if (!parallel_leader_participation && needs_leader(state))
        return "the leader must take part, to receive rows while workers send others";
    if ((reason = why_uniforms_fail(state)))
        return reason;
    return programs_unready(steps_programs(state->steps.steps), state->steps.has_sort,
                            kappa_offload == OFFLOAD_ALWAYS || (flags & PLAN_IS_WORTH_COMPILING));
}

static const char *why_reading_fails(const DevicePlanState *state) {
    const ErrorData *error;

    if (store_has_invalid_text(state->store))
        return INVALID_TEXT;
    if (store_has_cut_text(state->store))
        return "an aggregate can keep only 63 bytes of text";
    if (!state->is_plain || !(error = attempt_work(store_try_aggregates, state->store, NULL)))
        return NULL;
    return error->sqlerrcode == ERRCODE_CHARACTER_NOT_IN_REPERTOIRE ? INVALID_TEXT : "an aggregate has overflowed";
}

static const char *finish_run(DevicePlanState *state) {
    KappaRun *run = state->packing.run;
    const Operator *top = state->top;
    bool has_split_groups;

    if (run_why_given_up(run) || (top->flags & WINDOW_IS_PRESORTED))
        return run_why_given_up(run);
    has_split_groups = run_finish(run) || (top->flags & AGGREGATE_HAS_LOOSE_KEYS);
    if (!run_why_given_up(run) && pack_has_lost_rows(outerPlanState(state)))
        return LOST_ROWS;
    if (!run_why_given_up(run) && top->kind == OPERATOR_AGGREGATE && has_split_groups && store_rows(state->store) > 1 &&
        !store_has_invalid_text(state->store) &&
        !merge_groups(state->store, run, last_program(&state->steps), top, &state->node.ss.ps))
        return "one group does not fit kappa.device_memory_limit";
    return run_why_given_up(run);
}

static void refuse_without_fallback(const DevicePlanState *state, const char *reason) {
    if (state->top->kind == OPERATOR_WINDOW)
        refuse_partition(last_program(&state->steps)->name);
    ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("%s", reason),
            errhint("Raise kappa.device_memory_limit, or group by a hash of a large value."));
}

/* What PostgreSQL's nodes allocate must outlast the pass. */
static void run_source(DevicePlanState *state, int index) {
    PlanState *source = list_nth(state->sources, index);
    const Operator *lowest = linitial(operator_chain(list_nth(operator_pipelines(state->top), index)));

    if (cache_has_tables())
        pack_bound(source, bounds_of_filters(lowest, &state->node.ss.ps, state->is_plain));
    MemoryContextSwitchTo(state->node.ss.ps.state->es_query_cxt);
    ExecProcNode(source);
    MemoryContextSwitchTo(state->pass_context);
}

/* Returns NULL, or why the run cannot go on. */
static const char *run_sides(DevicePlanState *state) {
    KappaRun *run = state->packing.run;

    for (int i = 0; i < list_length(state->sources) - 1 && !run_why_given_up(run); i++) {
        run_source(state, i);
        if (pack_has_lost_rows(list_nth(state->sources, i)))
            return LOST_ROWS;
        if (!run_why_given_up(run))
            run_finish(run);
    }
    return NULL;
}

/* Then no other statement can take the engine before the first chunk opens the run, which saves a round trip. */
static bool only_reads_columns(const Plan *source) {
    ListCell *cell;

    foreach (cell, source->targetlist)
        if (!may_be_cached(lfirst_node(TargetEntry, cell)->expr))
            return false;
    return IsA(source, SeqScan) && !source->qual;
}

/* Workers need the run before their first row. After an earlier pass of theirs, this process cannot scan alone. */
static bool fails_only_for_rows(DevicePlanState *state) {
    PlanState *source = outerPlanState(state);
    ErrorData *error;
    bool has_row;

    if (state->steps.steps || !IsA(source, GatherState) || ((GatherState *)source)->pei ||
        !(error = attempt_work(prepare_steps, state, NULL)))
        return false;
    MemoryContextSwitchTo(source->state->es_query_cxt);
    has_row = pack_has_row(source);
    MemoryContextSwitchTo(state->pass_context);
    if (has_row)
        raise_deferred(error);
    return true;
}

/* A cuda call's uniforms are evaluated only if a row comes, but a window's frame is checked in any case. */
static const char *feed_and_finish(DevicePlanState *state) {
    bool has_sides = list_length(state->sources) > 1;
    bool is_window = state->top->kind == OPERATOR_WINDOW;
    bool starts_at_once = state->is_plain || has_sides || state->steps.has_sort || (is_window && !state->top->input);
    const PlanState *first = linitial(state->sources);
    const char *reason;

    state->packing = (Packing){.stats = &state->stats, .create_run = create_run, .context = state};
    if (starts_at_once) {
        packing_run(&state->packing);
        if (state->steps.has_sort || (state->is_plain ? !only_reads_columns(outerPlan(first->plan)) : has_sides))
            run_open(state->packing.run);
    }
    reason = run_sides(state);
    if (!reason && (state->packing.run ? !run_why_given_up(state->packing.run) : !fails_only_for_rows(state)))
        run_source(state, list_length(state->sources) - 1);
    if (!state->packing.run) {
        if (is_window)
            check_steps_without_rows(state->top, state->sources, &state->node.ss.ps);
        return NULL;
    }
    reason = reason ? reason : finish_run(state);
    reason = reason ? reason : why_reading_fails(state);
    reason = reason ? MemoryContextStrdup(state->node.ss.ps.state->es_query_cxt, reason) : NULL;
    run_destroy(state->packing.run);
    state->packing.run = NULL;
    if (reason && !plan_of(state)->custom_plans)
        refuse_without_fallback(state, reason);
    if (!reason && !state->step_ends) {
        MemoryContextSwitchTo(state->node.ss.ps.state->es_query_cxt);
        state->step_ends = list_copy(state->steps.ends);
    }
    state->stored_rows += reason ? 0 : store_rows(state->store);
    return reason;
}

const char *run_operators(DevicePlanState *state) {
    MemoryContext outer = MemoryContextSwitchTo(state->pass_context);
    const char *reason = state->is_plain         ? why_plain_cannot_start(state)
                         : needs_fallback(state) ? why_uniforms_fail(state)
                                                 : NULL;

    if (!reason)
        reason = feed_and_finish(state);
    if (reason && state->is_plain)
        engines_give_back();
    MemoryContextSwitchTo(outer);
    return reason;
}
