/*
 * A subtransaction cannot be used here: it would own the pins of the scans below, and a parallel plan may not start
 * one. So only an error that leaves nothing to clean up is caught. It must blame a value, and come straight from a
 * function that holds no lock. A procedural language, SPI and a parallel worker all show on the stack of error
 * contexts.
 */
#include "postgres.h"

#include "executor/instrument.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "executor/attempt.h"

typedef struct Attempt {
    ErrorContextCallback context;
    volatile bool is_clean;
} Attempt;

static bool blames_a_value(int code) {
    int category = ERRCODE_TO_CATEGORY(code);

    return category == ERRCODE_DATA_EXCEPTION || category == ERRCODE_CARDINALITY_VIOLATION ||
           category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION || category == ERRCODE_PLPGSQL_ERROR ||
           category == ERRCODE_EXTERNAL_ROUTINE_EXCEPTION || category == ERRCODE_SQL_ROUTINE_EXCEPTION ||
           category == ERRCODE_PROGRAM_LIMIT_EXCEEDED;
}

/* Runs as an error is raised, while its locks and contexts are still in place. */
static void note_origin(void *argument) {
    Attempt *own = argument;
    const ErrorContextCallback *context = error_context_stack;

    while (context != &own->context && context->callback == note_origin)
        context = context->previous;
    own->is_clean = context == &own->context && InterruptHoldoffCount == 0;
}

/* EXPLAIN ANALYZE would find the timers of the interrupted nodes still running. */
static bool stop_timers(PlanState *node, void *unused) {
    if (node->instrument)
        INSTR_TIME_SET_ZERO(node->instrument->starttime);
    if (IsA(node, CteScanState))
        stop_timers(((CteScanState *)node)->cteplanstate, NULL);
    return planstate_tree_walker(node, stop_timers, NULL);
}

ErrorData *attempt_work(void (*work)(void *argument), void *argument, PlanState *plan) {
    MemoryContext caller = CurrentMemoryContext;
    Attempt own = {.context = {.previous = error_context_stack, .callback = note_origin, .arg = &own}};
    ErrorData *volatile error = NULL;

    PG_TRY();
    {
        error_context_stack = &own.context;
        work(argument);
    }
    PG_CATCH();
    {
        if (!own.is_clean || !blames_a_value(geterrcode()))
            PG_RE_THROW();
        MemoryContextSwitchTo(caller);
        error = CopyErrorData();
        FlushErrorState();
    }
    PG_END_TRY();
    if (error && plan)
        stop_timers(plan, NULL);
    return error;
}

/* ReThrowError calls no context, so the attempts around this one are told here. */
void raise_deferred(ErrorData *error) {
    for (const ErrorContextCallback *context = error_context_stack; context; context = context->previous)
        if (context->callback == note_origin)
            note_origin(context->arg);
    ReThrowError(error);
}
