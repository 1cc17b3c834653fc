/* The language's call handler: a call outside any batch is a chunk of one row, or under WindowAgg of one partition. */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "windowapi.h"

#include "columns/unpack.h"
#include "executor/nodes.h"
#include "rows/feed.h"
#include "settings.h"
#include "settings/memory.h"
#include "stored/device.h"

/* Kept in fn_extra, so that a body's globals last from one row of a statement to the next. */
typedef struct CallState {
    MemoryContext context;
    uint64 version;
    bool debug;
    bool is_storing;
    bool is_busy; /* still set at the next call if this one failed */
    KappaChunk *uniforms;
    KappaRun *run;
    Feed *feed;
    Unpacker *unpacker;
    KappaOutput *partition; /* a WINDOW function's results */
} CallState;

KappaChunk *pack_uniforms(const KappaFunction *function, const NullableDatum *arguments) {
    NullableDatum row[FUNC_MAX_ARGS];
    List *values = NIL;

    for (int i = 0; i < list_length(function->arguments); i++) {
        KappaValue *argument = list_nth(function->arguments, i);

        if (argument->is_uniform && argument->type) {
            row[list_length(values)] = arguments[i];
            values = lappend(values, argument);
        }
    }
    return chunk_of_row(function->name, values, row);
}

List *varying_arguments(const KappaFunction *function, List **positions) {
    List *values = NIL;

    *positions = NIL;
    for (int i = 0; i < list_length(function->arguments); i++) {
        KappaValue *argument = list_nth(function->arguments, i);

        if (!argument->is_uniform) {
            values = lappend(values, argument);
            *positions = lappend_int(*positions, i);
        }
    }
    return values;
}

static CallState *call_state_create(FunctionCallInfo fcinfo, const KappaFunction *function,
                                    const NullableDatum *arguments, const KappaChunk *uniforms) {
    MemoryContext context = AllocSetContextCreate(fcinfo->flinfo->fn_mcxt, "kappa call", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(context);
    CallState *state = palloc0(sizeof(CallState));
    const KappaProgram *program = program_for_function(function, arguments, function->results);
    KappaRunOptions options = {.is_unbatched = true};
    List *positions;
    List *values = varying_arguments(function, &positions);

    state->context = context;
    state->version = function->version;
    state->debug = debug_in_effect();
    state->is_storing = kappa_is_storing;
    state->uniforms = memcpy(MemoryContextAllocHuge(context, uniforms->bytes), uniforms, uniforms->bytes);
    options.steps = list_make1(step_for_program(KAPPA_STEP_MAP, program, state->uniforms));
    state->run = run_create(&options);
    state->feed = feed_create_for_jobs(state->run, 0, builder_create(function->name, values, positions));
    state->unpacker = unpacker_create(function->name, function->results);
    MemoryContextSwitchTo(outer);
    return state;
}

static CallState *call_state_for(FunctionCallInfo fcinfo, const KappaFunction *function,
                                 const NullableDatum *arguments) {
    CallState *state = fcinfo->flinfo->fn_extra;
    KappaChunk *uniforms = pack_uniforms(function, arguments);

    if (state && !state->is_busy && state->version == function->version && state->debug == debug_in_effect() &&
        state->is_storing == kappa_is_storing && state->uniforms->bytes == uniforms->bytes &&
        memcmp(state->uniforms, uniforms, uniforms->bytes) == 0)
        return state;
    fcinfo->flinfo->fn_extra = NULL;
    if (state)
        MemoryContextDelete(state->context);
    return fcinfo->flinfo->fn_extra = call_state_create(fcinfo, function, arguments, uniforms);
}

/* Runs the rows that are staged. */
static KappaOutput *run_rows(CallState *state) {
    int64 rows = state->feed->builder->rows;
    KappaOutput *output = run_take_output(state->run, feed_send(state->feed, KAPPA_ALONE));

    state->is_busy = false;
    if (output->chunk->rows != rows)
        refuse_output();
    return output;
}

static NullableDatum call_plain_function(FunctionCallInfo fcinfo, const KappaFunction *function) {
    CallState *state = call_state_for(fcinfo, function, fcinfo->args);
    KappaOutput *output;
    NullableDatum result;

    state->is_busy = true;
    feed_stage_row(state->feed, fcinfo->args);
    output = run_rows(state);
    result = unpack_result(state->unpacker, output->chunk, 0);
    pfree(output);
    return result;
}

static NullableDatum call_on_stored_device(FunctionCallInfo fcinfo, const KappaFunction *function) {
    volatile NullableDatum result = {0};

    kappa_is_storing = true;
    PG_TRY();
    { result = call_plain_function(fcinfo, function); }
    PG_FINALLY();
    { kappa_is_storing = false; }
    PG_END_TRY();
    return result;
}

/* Evaluates the uniform arguments or the others. Each is copied, since fetching the next one frees its row. */
static void read_window_arguments(WindowObject window, const KappaFunction *function, bool are_uniform, int row,
                                  NullableDatum *arguments) {
    for (int i = 0; i < list_length(function->arguments); i++) {
        const KappaValue *argument = list_nth(function->arguments, i);
        NullableDatum *value = &arguments[i];

        if (argument->is_uniform != are_uniform)
            continue;
        value->value = WinGetFuncArgInPartition(window, i, row, WINDOW_SEEK_HEAD, false, &value->isnull, NULL);
        if (!value->isnull && argument->type->kind != TYPE_SCALAR)
            value->value = datumCopy(value->value, false, get_typlen(argument->type->base));
    }
}

static void run_partition(FunctionCallInfo fcinfo, const KappaFunction *function) {
    WindowObject window = PG_WINDOW_OBJECT();
    int64 rows = WinGetPartitionRowCount(window);
    NullableDatum arguments[FUNC_MAX_ARGS] = {0};
    MemoryContext outer;
    CallState *state;

    read_window_arguments(window, function, true, 0, arguments);
    state = call_state_for(fcinfo, function, arguments);
    state->is_busy = true;
    if (state->partition)
        pfree(state->partition);
    state->partition = NULL;
    outer = MemoryContextSwitchTo(state->feed->builder->scratch);
    for (int row = 0; row < rows; row++) {
        CHECK_FOR_INTERRUPTS();
        read_window_arguments(window, function, false, row, arguments);
        feed_stage_row(state->feed, arguments);
        MemoryContextReset(state->feed->builder->scratch);
        if (rows > INT32_MAX || state->feed->builder->bytes > device_limit_bytes())
            ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY),
                    errmsg("a partition of function %s does not fit in kappa.device_memory_limit", function->name),
                    errhint("Raise the limit, or write a table function with a \"host per_chunk\" body."));
    }
    MemoryContextSwitchTo(outer);
    state->partition = run_rows(state);
}

/* The first call for a partition runs all of it. */
static NullableDatum call_window_function(FunctionCallInfo fcinfo, const KappaFunction *function) {
    WindowObject window = PG_WINDOW_OBJECT();
    bool *has_run = WinGetPartitionLocalMemory(window, sizeof(bool));
    CallState *state;

    if (!*has_run)
        run_partition(fcinfo, function);
    *has_run = true;
    state = fcinfo->flinfo->fn_extra;
    return unpack_result(state->unpacker, state->partition->chunk, WinGetCurrentPosition(window));
}

PG_FUNCTION_INFO_V1(kappa_call_handler);
Datum kappa_call_handler(PG_FUNCTION_ARGS) {
    const KappaFunction *function;
    NullableDatum result;

    pool_require();
    function = function_lookup(fcinfo->flinfo->fn_oid);
    if (function->is_table) {
        call_table_function(fcinfo, function);
        return 0;
    }
    if (function->is_window && !WindowObjectIsValid(PG_WINDOW_OBJECT()))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("WINDOW function %s was called without a window", function->name),
                errhint("Call it with an OVER clause."));
    if (function->is_window)
        result = call_window_function(fcinfo, function);
    else if (!kappa_is_storing && call_is_stored(fcinfo))
        result = call_on_stored_device(fcinfo, function);
    else
        result = call_plain_function(fcinfo, function);
    fcinfo->isnull = result.isnull;
    return result.value;
}
