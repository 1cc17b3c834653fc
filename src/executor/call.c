/* The language's call handler: a call outside any batch is a chunk of one row. */
#include "postgres.h"

#include "utils/memutils.h"

#include "columns/builder.h"
#include "columns/unpack.h"
#include "executor/nodes.h"
#include "settings.h"

/* Kept in fn_extra, so that a body's globals last from one row of a statement to the next. */
typedef struct CallState {
    MemoryContext context;
    uint64 version;
    bool debug;
    bool is_busy; /* still set at the next call if this one failed */
    KappaChunk *uniforms;
    KappaRun *run;
    ChunkBuilder *builder;
    Unpacker *unpacker;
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
                                    const KappaChunk *uniforms) {
    MemoryContext context = AllocSetContextCreate(fcinfo->flinfo->fn_mcxt, "kappa call", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(context);
    CallState *state = palloc0(sizeof(CallState));
    KappaRunOptions options = {.program = program_for_function(function, fcinfo->args, function->results)};
    List *positions;
    List *values = varying_arguments(function, &positions);

    state->context = context;
    state->version = function->version;
    state->debug = kappa_debug;
    state->uniforms = memcpy(MemoryContextAllocHuge(context, uniforms->bytes), uniforms, uniforms->bytes);
    options.uniforms = state->uniforms;
    state->run = run_create(&options);
    state->builder = builder_create(function->name, values, positions);
    state->unpacker = unpacker_create(function->name, function->results);
    MemoryContextSwitchTo(outer);
    return state;
}

static CallState *call_state_for(FunctionCallInfo fcinfo, const KappaFunction *function) {
    CallState *state = fcinfo->flinfo->fn_extra;
    KappaChunk *uniforms = pack_uniforms(function, fcinfo->args);

    if (state && !state->is_busy && state->version == function->version && state->debug == kappa_debug &&
        state->uniforms->bytes == uniforms->bytes && memcmp(state->uniforms, uniforms, uniforms->bytes) == 0)
        return state;
    fcinfo->flinfo->fn_extra = NULL;
    if (state)
        MemoryContextDelete(state->context);
    return fcinfo->flinfo->fn_extra = call_state_create(fcinfo, function, uniforms);
}

PG_FUNCTION_INFO_V1(kappa_call_handler);
Datum kappa_call_handler(PG_FUNCTION_ARGS) {
    const KappaFunction *function;
    CallState *state;
    KappaOutput *output;
    NullableDatum result;

    pool_require();
    function = function_lookup(fcinfo->flinfo->fn_oid);
    if (function->is_table) {
        call_table_function(fcinfo, function);
        return 0;
    }
    state = call_state_for(fcinfo, function);
    state->is_busy = true;
    builder_append_row(state->builder, fcinfo->args);
    builder_write(state->builder, run_reserve(state->run, builder_lay_out(state->builder)), NULL);
    output = run_take_output(state->run, run_send(state->run, 0, NULL, KAPPA_ALONE));
    state->is_busy = false;
    if (output->chunk->rows != 1)
        refuse_output();
    result = unpack_result(state->unpacker, output->chunk, 0);
    pfree(output);
    fcinfo->isnull = result.isnull;
    return result.value;
}
