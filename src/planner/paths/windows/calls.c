/* Which functions under OVER the device can run, and what each needs. */
#include "postgres.h"

#include "access/transam.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "executor/hazards.h"
#include "codegen/window_scan.h"
#include "planner/expressions.h"
#include "planner/paths/windows/windows.h"

static bool has_one_value(Node *expression) {
    return is_uniform(expression) && !contain_var_clause(expression);
}

void check_window_uniforms(const WindowFunc *call) {
    const KappaFunction *function = function_is_cuda(call->winfnoid) ? function_lookup(call->winfnoid) : NULL;

    for (int i = 0; function && i < list_length(call->args); i++) {
        const KappaValue *argument = list_nth(function->arguments, i);

        if (argument->is_uniform && !has_one_value(list_nth(call->args, i)))
            refuse_varying_uniform(function, argument);
    }
}

static Node *without_aggregates(Node *node, void *unused) {
    if (node && IsA(node, Aggref))
        return (Node *)makeNullConst(exprType(node), -1, InvalidOid);
    return expression_tree_mutator(node, without_aggregates, NULL);
}

/* Aggregates are computed before the window. */
bool arguments_can_fail(const WindowFunc *function) {
    return expression_hazard(without_aggregates((Node *)list_make2(function->args, function->aggfilter), NULL)) !=
           HAZARD_NONE;
}

static void describe_function(WindowCall *call) {
    const KappaFunction *function = function_lookup(call->function->winfnoid);

    for (int i = 0; i < list_length(function->arguments); i++) {
        List **list = ((KappaValue *)list_nth(function->arguments, i))->is_uniform ? &call->uniforms : &call->columns;

        *list = lappend(*list, list_nth(call->function->args, i));
    }
}

/* Without ORDER BY all rows are peers. Saying so lets the window share another's order. */
static int frame_of(int options, bool is_ordered) {
    int unusual = FRAMEOPTION_ROWS | FRAMEOPTION_START_OFFSET | FRAMEOPTION_END_OFFSET | FRAMEOPTION_EXCLUSION;

    return !is_ordered && !(options & unusual) ? WHOLE_PARTITION : options;
}

static bool can_scan(int frame) {
    bool has_offset = (frame & (FRAMEOPTION_START_OFFSET | FRAMEOPTION_END_OFFSET)) != 0;
    bool is_open = (frame & (FRAMEOPTION_START_UNBOUNDED_PRECEDING | FRAMEOPTION_END_UNBOUNDED_FOLLOWING)) != 0;

    return !(frame & FRAMEOPTION_EXCLUSION) && ((frame & FRAMEOPTION_ROWS) || (is_open && !has_offset));
}

/* count(x) needs only to know whether x is NULL, so it takes any type. */
static Expr *filter_for_count(Expr *argument, Expr *filter) {
    return (Expr *)masked((Node *)test_null(argument, IS_NOT_NULL), filter);
}

/* Even an array or a composite that is only read is refused if it holds a NULL. */
static bool may_fail(Node *argument) {
    return !(IsA(argument, Var) || IsA(argument, Const) || IsA(argument, Param) || IsA(argument, Aggref)) ||
           type_is_array_domain(exprType(argument)) || type_is_rowtype(exprType(argument));
}

static bool describe_aggregate(WindowCall *call, PlannerInfo *root, const WindowAggPath *window) {
    const WindowClause *clause = window->winclause;
    const char *refusal;
    const KappaAggregate *aggregate = aggregate_lookup_without_fallback(call->function->winfnoid, &refusal);
    List *arguments = call->function->args;
    Expr *filter = call->function->aggfilter;
    ListCell *cell;

    call->frame_options = frame_of(clause->frameOptions, clause->orderClause != NIL);
    call->uniforms = list_make2(clause->startOffset, clause->endOffset);
    if (!aggregate || !can_scan(call->frame_options) || !has_one_value((Node *)call->uniforms))
        return false;
    /* The final function moves into the node's expressions, which run with the caller's privileges. */
    root->glob->dependsOnRole |= aggregate->final_function >= FirstNormalObjectId;
    if (OidIsValid(aggregate->final_function) && !may_execute(aggregate->final_function))
        return false;
    /* A run condition names a function that WindowAgg itself must compute, and count is the one aggregate with any. */
    if (aggregate->kind == STATE_COUNT && window_run_condition(window))
        return false;
    if (aggregate->kind == STATE_COUNT && arguments) {
        filter = filter_for_count(linitial(arguments), filter);
        arguments = NIL;
    }
    foreach (cell, arguments) {
        Expr *mask = may_fail(lfirst(cell)) ? filter : NULL;

        if (!is_repeatable((Node *)mask))
            return false;
        call->columns = lappend(call->columns, masked(lfirst(cell), mask));
    }
    call->has_filter = filter != NULL;
    if (filter)
        call->columns = lappend(call->columns, filter);
    return true;
}

WindowCall *window_call(PlannerInfo *root, WindowFunc *function, const WindowAggPath *window) {
    WindowCall *call = palloc0(sizeof(WindowCall));

    call->function = function;
    call->column = (Expr *)function;
    if (function->winagg)
        return describe_aggregate(call, root, window) ? call : NULL;
    if (!function_is_cuda(function->winfnoid))
        return NULL;
    describe_function(call);
    return call;
}

const char *window_refusal(const WindowFunc *function, int frame_options, bool is_ordered) {
    const char *refusal = NULL;

    if (!function->winagg && !function_is_cuda(function->winfnoid))
        return "the device does not have it";
    if (function->winagg && !can_scan(frame_of(frame_options, is_ordered)))
        return "the device does not scan this kind of frame";
    if (function->winagg && !aggregate_lookup_without_fallback(function->winfnoid, &refusal))
        return refusal;
    if (arguments_can_fail(function))
        return "its arguments could fail for a row that is never fetched";
    return "PostgreSQL's WindowAgg runs it here";
}
