/* From KappaWindow's plan to its run: the columns that the engine needs, and a step for each call. */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "common/hashfn.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "utils/lsyscache.h"

#include "rows/sorter.h"
#include "executor/batch/kernel.h"
#include "executor/device/window.h"
#include "codegen/generate.h"
#include "codegen/window_scan.h"

Oid call_function(const List *call) {
    return (Oid)list_nth_int(call, CALL_FUNCTION);
}

static uint32 hash_arguments(uint32 hash, const KappaFunction *function) {
    ListCell *cell;

    foreach (cell, function->arguments) {
        const KappaValue *argument = lfirst(cell);

        hash = hash_combine(hash, argument->type->width << 2 | argument->is_uniform << 1 | argument->is_nullable);
    }
    return hash;
}

static const KappaAggregate *find_aggregate(Oid oid) {
    const char *refusal;

    return get_func_prokind(oid) == PROKIND_AGGREGATE ? aggregate_lookup(oid, &refusal) : NULL;
}

int call_fingerprint(Oid oid) {
    const KappaAggregate *aggregate = find_aggregate(oid);
    uint32 hash;
    ListCell *cell;

    if (!aggregate)
        return function_is_cuda(oid) ? (int)hash_arguments(1, function_lookup(oid)) : 0;
    hash = hash_combine(hash_combine(murmurhash32(aggregate->value_type), aggregate->final_function),
                        aggregate->state_bytes);
    foreach (cell, aggregate->functions)
        hash = hash_arguments(hash, lfirst(cell));
    return (int)hash;
}

/* An open cursor keeps its plan, whatever happens to the function. */
const KappaAggregate *call_aggregate(const List *call) {
    Oid oid = call_function(call);

    if (call_fingerprint(oid) != list_nth_int(call, CALL_FINGERPRINT))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("function %s has changed since the statement was planned", get_func_name(oid)),
                errhint("Run the statement again."));
    return find_aggregate(oid);
}

/* `expressions` are those of the child's columns. */
List *window_keys(List *partition_by, List *order_by, List *expressions) {
    List *keys = NIL;
    ListCell *cell;

    foreach (cell, list_concat_copy(partition_by, order_by)) {
        const SortGroupClause *clause = lfirst(cell);
        int source = (int)clause->tleSortGroupRef;

        keys = lappend(keys, sort_key(source, list_nth(expressions, source), clause,
                                      foreach_current_index(cell) < list_length(partition_by)));
    }
    return keys;
}

/* Returns the value's place. A column travels once for all that take it in the same form. */
static int add_value(WindowInput *input, int source, const KappaValue *value) {
    for (int i = 0; i < list_length(input->values); i++) {
        KappaValue *other = list_nth(input->values, i);

        if (list_nth_int(input->sources, i) != source || other->type->kind != value->type->kind)
            continue;
        if (other->is_nullable && !value->is_nullable)
            *other = (KappaValue){.name = value->name, .type = other->type};
        return i;
    }
    input->values = lappend(input->values, memcpy(palloc(sizeof(KappaValue)), value, sizeof(KappaValue)));
    input->sources = lappend_int(input->sources, source);
    return list_length(input->values) - 1;
}

static List *add_arguments(WindowInput *input, const List *call, List *expressions) {
    List *sources = list_copy_tail(call, CALL_SOURCES);
    List *positions;
    List *declared = call_aggregate(call) ? NIL : varying_arguments(function_lookup(call_function(call)), &positions);
    List *places = NIL;

    for (int i = 0; i < list_length(sources); i++) {
        int source = list_nth_int(sources, i);
        Oid type = exprType(list_nth(expressions, source));

        places = lappend_int(places,
                             add_value(input, source,
                                       declared ? list_nth(declared, i)
                                                : nullable_value("a column", type_require(type, -1, "an argument"))));
    }
    return places;
}

WindowInput *window_input(const CustomScan *plan) {
    List *expressions = get_tlist_exprs(outerPlan(plan)->targetlist, true);
    WindowInput *input = palloc0(sizeof(WindowInput));
    StringInfo name = makeStringInfo();
    ListCell *cell;

    foreach (cell, (List *)window_item(plan, WINDOW_RETURNED))
        add_value(input, lfirst_int(cell),
                  nullable_value("a column", type_for_passing(exprType(list_nth(expressions, lfirst_int(cell))))));
    foreach (cell, (List *)window_item(plan, WINDOW_CALLS)) {
        append_item(name, get_func_name(call_function(lfirst(cell))));
        input->arguments = lappend(input->arguments, add_arguments(input, lfirst(cell), expressions));
    }
    input->name = name->data;
    input->keys = window_keys(window_item(plan, WINDOW_PARTITION_BY), window_item(plan, WINDOW_ORDER_BY), expressions);
    return input;
}

/* `which` is "starting" or "ending". The errors are PostgreSQL's own. */
static KappaBound bound_by_offset(Expr *expression, bool is_preceding, const char *which, CustomScanState *node) {
    NullableDatum offset = evaluate_once(expression, node);
    int32 rows = (int32)Min(DatumGetInt64(offset.value), PG_INT32_MAX);

    if (offset.isnull)
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("frame %s offset must not be null", which));
    if (DatumGetInt64(offset.value) < 0)
        ereport(ERROR, errcode(ERRCODE_INVALID_PRECEDING_OR_FOLLOWING_SIZE),
                errmsg("frame %s offset must not be negative", which));
    return (KappaBound){KAPPA_BY_OFFSET, is_preceding ? -rows : rows};
}

static void describe_frame(KappaCall *step, int options, List *offsets, CustomScanState *node) {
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

static void prepare_scan(KappaWindowCall *step, const List *call, List *columns, List *offsets, CustomScanState *node) {
    const KappaAggregate *aggregate = call_aggregate(call);

    step->program = program_for_scan(aggregate, columns, list_nth_int(call, CALL_HAS_FILTER));
    step->uniforms = chunk_of_row(aggregate->name, NIL, NULL);
    step->call.state_bytes = aggregate->state_bytes;
    describe_frame(&step->call, list_nth_int(call, CALL_FRAME_OPTIONS), offsets, node);
}

static void prepare_function(KappaWindowCall *step, const List *call, List *uniforms, CustomScanState *node) {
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

static KappaWindowCall *prepare_step(CustomScanState *node, const WindowInput *input, int index) {
    const CustomScan *plan = (CustomScan *)node->ss.ps.plan;
    const List *call = list_nth(window_item(plan, WINDOW_CALLS), index);
    KappaWindowCall *step = palloc0(sizeof(KappaWindowCall));
    List *columns = NIL;
    ListCell *cell;

    foreach (cell, (List *)list_nth(input->arguments, index)) {
        step->call.columns[step->call.column_count++] = (int16)lfirst_int(cell);
        columns = lappend(columns, list_nth(input->values, lfirst_int(cell)));
    }
    if (call_aggregate(call))
        prepare_scan(step, call, columns, list_nth(plan->custom_exprs, index), node);
    else
        prepare_function(step, call, list_nth(plan->custom_exprs, index), node);
    return step;
}

KappaStep *window_step(CustomScanState *node, const WindowInput *input) {
    const CustomScan *plan = (CustomScan *)node->ss.ps.plan;
    List *passed = NIL;
    List *calls = NIL;

    for (int i = 0; i < list_length(window_item(plan, WINDOW_RETURNED)); i++)
        passed = lappend_int(passed, i);
    for (int i = 0; i < list_length(input->arguments); i++)
        calls = lappend(calls, prepare_step(node, input, i));
    return step_for_window(input->name, input->values, passed, calls, (window_flags(plan) & WINDOW_COLLAPSES) != 0);
}

KappaRunOptions window_sorted_by(KappaStep *window, const WindowInput *input, bool is_presorted) {
    KappaSort sort = sort_describe(input->values, input->sources, input->keys, is_presorted);

    return (KappaRunOptions){.steps = list_make2(step_for_sort(sort), window)};
}
