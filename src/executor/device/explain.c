/* EXPLAIN of a KappaPlan: its top operator, and within each operator the one that feeds it. */
#include "postgres.h"

#include "executor/device/state.h"
#include "rows/sorter.h"

typedef struct Explaining {
    const DevicePlanState *state;
    PlanState *pack; /* whose child has the source's columns */
    List *ancestors;
    ExplainState *explain;
} Explaining;

static void show(const Explaining *context, const char *label, const Operator *op, List *expressions) {
    explain_expressions(label, (List *)operator_trace(op, (Node *)expressions), context->pack, context->ancestors,
                        context->explain);
}

static List *keys_among(List *clauses, List *expressions) {
    List *keys = NIL;
    ListCell *cell;

    foreach (cell, clauses)
        keys = lappend(keys, list_nth(expressions, (int)lfirst_node(SortGroupClause, cell)->tleSortGroupRef));
    return keys;
}

static List *columns_that_are(const Operator *op, NodeTag tag, bool is_wanted) {
    List *columns = NIL;
    ListCell *cell;

    foreach (cell, op->columns)
        if ((nodeTag(lfirst(cell)) == tag) == is_wanted)
            columns = lappend(columns, lfirst(cell));
    return columns;
}

static const char *why_not_sorted(const Explaining *context, const Operator *window) {
    if (window->flags & WINDOW_IS_PRESORTED)
        return window->why_presorted ? strVal(window->why_presorted) : "the input is in order";
    return context->state->why_fallback && !context->state->is_plain ? SORT_TOO_LARGE : NULL;
}

static void show_work(const Explaining *context, const Operator *op) {
    switch (op->kind) {
    case OPERATOR_PROJECT:
        show(context, "Device Filter", op, op->filters);
        show(context, "Device Output", op, columns_that_are(op, T_Var, false));
        break;
    case OPERATOR_AGGREGATE:
        show(context, "Group Key", op, keys_among(op->grouping, op->columns));
        show(context, "Device Filter", op, op->filters);
        show(context, "Device Aggregates", op, columns_that_are(op, T_Aggref, true));
        break;
    case OPERATOR_WINDOW:
        show(context, "Device Output", op, list_copy_tail(op->columns, window_passed_count(op)));
        show(context, op->flags & WINDOW_COLLAPSES ? "Group Key" : "Partition Key", op,
             keys_among(op->grouping, op->inputs));
        show(context, "Order Key", op, keys_among(op->order, op->inputs));
        if (op->grouping || op->order)
            explain_sort(why_not_sorted(context, op), context->explain);
        break;
    }
}

static void show_counters(const Explaining *context, int index) {
    const KappaStepCounters *steps = context->state->stats.steps;
    List *ends = context->state->step_ends;
    int64 ns = 0;

    if (!context->explain->analyze || !ends)
        return;
    for (int i = index > 0 ? list_nth_int(ends, index - 1) : 0; i < list_nth_int(ends, index); i++)
        ns += steps[i].ns;
    ExplainPropertyInteger("Device Rows", NULL, steps[list_nth_int(ends, index) - 1].rows, context->explain);
    explain_time("Device Time", ns, context->explain);
}

static void show_operator(const Explaining *context, const Operator *op, int index) {
    static const char *const names[] = {
        [OPERATOR_PROJECT] = "Project", [OPERATOR_AGGREGATE] = "Aggregate", [OPERATOR_WINDOW] = "Window"};
    ExplainState *explain = context->explain;
    bool is_top = op == context->state->top;
    bool indents = !is_top && explain->format == EXPLAIN_FORMAT_TEXT;

    if (!is_top)
        ExplainOpenGroup("Device Input", "Device Input", true, explain);
    ExplainPropertyText(indents ? "Device Input" : "Operator", names[op->kind], explain);
    explain->indent += indents;
    show_work(context, op);
    show_counters(context, index);
    if (op->input)
        show_operator(context, op->input, index - 1);
    explain->indent -= indents;
    if (!is_top)
        ExplainCloseGroup("Device Input", "Device Input", true, explain);
}

void explain_device_plan(CustomScanState *node, List *ancestors, ExplainState *explain) {
    const DevicePlanState *state = (DevicePlanState *)node;
    const DevicePlanState *ran = state->why_fallback && !state->is_plain ? (DevicePlanState *)state->fallback : state;
    Explaining context = {state, outerPlanState(node), lcons(node->ss.ps.plan, list_copy(ancestors)), explain};

    while (!is_custom(context.pack->plan, &kappa_pack_methods))
        context.pack = outerPlanState(context.pack);
    show_operator(&context, state->top, list_length(operator_chain(state->top)) - 1);
    if (state->why_fallback)
        ExplainPropertyText("Fallback", state->why_fallback, explain);
    if (state->why_fallback && state->is_plain)
        return;
    if (explain->analyze && state->top->kind == OPERATOR_AGGREGATE) {
        ExplainPropertyInteger("Groups", NULL, ran->stored_rows, explain);
        ExplainPropertyInteger("Spills", NULL, ran->stats.engine.spills, explain);
    }
    explain_stats(&ran->stats, state->top->kind == OPERATOR_WINDOW, explain);
}
