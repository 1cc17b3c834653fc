#include "postgres.h"

#include "codegen/window_scan.h"
#include "executor/device/calls.h"
#include "executor/device/window_calls.h"
#include "executor/nodes.h"
#include "executor/uniforms.h"

/* `which` is "starting" or "ending". The errors are PostgreSQL's own. */
static KappaBound bound_by_offset(Expr *expression, bool is_preceding, const char *which, PlanState *node) {
    NullableDatum offset = evaluate_once(expression, node);
    int32 rows = (int32)Min(DatumGetInt64(offset.value), PG_INT32_MAX);

    if (offset.isnull)
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("frame %s offset must not be null", which));
    if (DatumGetInt64(offset.value) < 0)
        ereport(ERROR, errcode(ERRCODE_INVALID_PRECEDING_OR_FOLLOWING_SIZE),
                errmsg("frame %s offset must not be negative", which));
    return (KappaBound){KAPPA_BY_OFFSET, is_preceding ? -rows : rows};
}

static void describe_frame(KappaCall *step, int options, List *offsets, PlanState *node) {
    KappaBound current_row = {options & FRAMEOPTION_ROWS ? KAPPA_BY_OFFSET : KAPPA_BY_PEERS, 0};

    if (options & FRAMEOPTION_START_OFFSET)
        step->start =
            bound_by_offset(linitial(offsets), options & FRAMEOPTION_START_OFFSET_PRECEDING, "starting", node);
    else if (options & FRAMEOPTION_START_CURRENT_ROW)
        step->start = current_row;
    if (options & FRAMEOPTION_END_OFFSET)
        step->end = bound_by_offset(lsecond(offsets), options & FRAMEOPTION_END_OFFSET_PRECEDING, "ending", node);
    else if (options & FRAMEOPTION_END_CURRENT_ROW)
        step->end = current_row;
}

static void prepare_scan(KappaWindowCall *step, const List *call, List *columns, List *offsets, PlanState *node) {
    const KappaAggregate *aggregate = call_aggregate(call);

    step->program = program_for_scan(aggregate, columns, list_nth_int(call, CALL_HAS_FILTER));
    step->uniforms = chunk_of_row(aggregate->name, NIL, NULL);
    step->call.state_bytes = aggregate->state_bytes;
    describe_frame(&step->call, list_nth_int(call, CALL_FRAME_OPTIONS), offsets, node);
}

static void prepare_function(KappaWindowCall *step, const List *call, List *uniforms, PlanState *node) {
    const KappaFunction *function = function_lookup(call_function(call));
    const KappaType *element = ((const KappaValue *)linitial(function->results))->type->element;
    NullableDatum arguments[FUNC_MAX_ARGS] = {0};

    for (int i = 0, next = 0; i < list_length(function->arguments); i++)
        if (((const KappaValue *)list_nth(function->arguments, i))->is_uniform)
            arguments[i] = evaluate_once(list_nth(uniforms, next++), node);
    step->uniforms = pack_uniforms(function, arguments);
    step->program = program_for_function(function, arguments, function->results);
    step->call.element_bytes = element ? element->width : 1;
}

KappaWindowCall *prepare_window_call(const Operator *window, const WindowInput *input, int index, PlanState *node) {
    const List *call = list_nth(window->calls, index);
    KappaWindowCall *step = palloc0(sizeof(KappaWindowCall));
    List *columns = NIL;
    ListCell *cell;

    foreach (cell, (List *)list_nth(input->arguments, index)) {
        step->call.columns[step->call.column_count++] = (int16)lfirst_int(cell);
        columns = lappend(columns, list_nth(input->values, lfirst_int(cell)));
    }
    if (call_aggregate(call))
        prepare_scan(step, call, columns, list_nth(window->uniforms, index), node);
    else
        prepare_function(step, call, list_nth(window->uniforms, index), node);
    return step;
}
