/* Calling a table function: its inputs go to the engine, and what it emits comes back with the keys filled in. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/tuplestore.h"

#include "cache/cache.h"
#include "rows/sorter.h"
#include "columns/unpack.h"
#include "executor/table/input.h"
#include "executor/table/input_types.h"
#include "executor/nodes.h"

typedef struct Flow {
    ReturnSetInfo *result;
    List *inputs;
    KappaRunOptions options;
    Unpacker *unpacker;
    Keys *keys;
    TupleTableSlot *key_slot;
    ExprContext *key_context;
    MemoryContext row_context;
    ExprState **fillers; /* for each result column; NULL where the body emits it */
    bool has_fillers;
    Datum *values;
    bool *nulls;
} Flow;

static Node *key_column(const InputQuery *input, int index) {
    Node *key = list_nth(input->keys, index);

    return (Node *)makeVar(INDEX_VAR, (AttrNumber)(index + 1), exprType(key), exprTypmod(key), exprCollation(key), 0);
}

static Node *cast_key(Node *key, Oid type, const char *column) {
    Node *cast = coerce_to_target_type(NULL, key, exprType(key), type, -1, COERCION_EXPLICIT, COERCE_EXPLICIT_CAST, -1);

    if (!cast)
        ereport(ERROR, (errcode(ERRCODE_CANNOT_COERCE),
                        errmsg("cannot cast a key of type %s to the %s of result column \"%s\"",
                               format_type_be(exprType(key)), format_type_be(type), column),
                        errhint("Cast the key in partition_by, or change the column's type.")));
    return cast;
}

/* The expression over the keys that fills a result column, if kappa fills it. */
static Node *filler_for(const InputQuery *input, const char *column, Oid type) {
    RowExpr *row = makeNode(RowExpr);

    for (int i = 0; i < list_length(input->keys); i++) {
        const char *name = list_nth(input->key_names, i);

        if (name && strcmp(name, column) == 0)
            return cast_key(key_column(input, i), type, column);
        row->args = lappend(row->args, key_column(input, i));
        row->colnames = lappend(row->colnames, makeString(psprintf("f%d", i + 1)));
    }
    if (strcmp(column, "category") != 0)
        return NULL;
    if (!input->keys)
        return (Node *)makeNullConst(type, -1, InvalidOid);
    row->row_typeid = RECORDOID;
    return cast_key(list_length(row->args) == 1 ? linitial(row->args) : cast_key((Node *)row, TEXTOID, column), type,
                    column);
}

/* Returns the results that are left for the body to emit. */
static List *prepare_result(Flow *flow, const KappaFunction *function, const InputQuery *input) {
    TupleDesc descriptor = flow->result->setDesc;
    List *emitted = NIL;

    flow->key_slot = MakeSingleTupleTableSlot(ExecTypeFromExprList(input->keys), &TTSOpsVirtual);
    flow->key_context = CreateStandaloneExprContext();
    flow->key_context->ecxt_scantuple = flow->key_slot;
    flow->row_context = AllocSetContextCreate(CurrentMemoryContext, "kappa row", ALLOCSET_DEFAULT_SIZES);
    flow->fillers = palloc0(descriptor->natts * sizeof(ExprState *));
    flow->values = palloc0(descriptor->natts * sizeof(Datum));
    flow->nulls = palloc0(descriptor->natts * sizeof(bool));
    if (descriptor->natts != list_length(function->results))
        elog(ERROR, "the result of function %s does not match its definition", function->name);
    for (int i = 0; i < descriptor->natts; i++) {
        KappaValue *column = list_nth(function->results, i);
        Oid type = TupleDescAttr(descriptor, i)->atttypid;

        flow->fillers[i] = ExecInitExpr((Expr *)filler_for(input, column->name, type), NULL);
        flow->has_fillers |= flow->fillers[i] != NULL;
        if (!flow->fillers[i] && !column->type)
            type_require(type, -1, psprintf("result column \"%s\", which is not in partition_by,", column->name));
        if (!flow->fillers[i])
            emitted = lappend(emitted, column);
    }
    return emitted;
}

static void fill_keys(Flow *flow, const KappaChunk *keys, int64 index) {
    const KappaColumn *column = KAPPA_COLUMNS(keys);
    const KappaSpan *span = (const KappaSpan *)KAPPA_PLANE(keys, column->values) + index;
    TupleTableSlot *slot = ExecClearTuple(flow->key_slot);

    if (index >= keys->rows)
        refuse_output();
    ResetExprContext(flow->key_context);
    MemoryContextSwitchTo(flow->key_context->ecxt_per_tuple_memory);
    keys_decode(flow->keys, span_contents(keys, column, span, 1), span->size, slot->tts_values, slot->tts_isnull);
    ExecStoreVirtualTuple(slot);
    for (int i = 0; i < flow->result->setDesc->natts; i++)
        if (flow->fillers[i])
            flow->values[i] = ExecEvalExpr(flow->fillers[i], flow->key_context, &flow->nulls[i]);
}

static void store_output(KappaOutput *output, void *context) {
    Flow *flow = context;
    MemoryContext outer = CurrentMemoryContext;
    int64 filled = -1;

    for (int64 row = 0; row < output->chunk->rows; row++) {
        int64 key = flow->options.program->shape.is_sparse ? output_origin(output->chunk, row, output->keys->rows) : 0;

        CHECK_FOR_INTERRUPTS();
        if (key != filled && flow->has_fillers)
            fill_keys(flow, output->keys, filled = key);
        MemoryContextSwitchTo(flow->row_context);
        for (int i = 0, emitted = 0; i < flow->result->setDesc->natts; i++) {
            if (!flow->fillers[i]) {
                NullableDatum value = unpack(flow->unpacker, output->chunk, emitted++, row);

                flow->values[i] = value.value;
                flow->nulls[i] = value.isnull;
            }
        }
        tuplestore_putvalues(flow->result->setResult, flow->result->setDesc, flow->values, flow->nulls);
        MemoryContextReset(flow->row_context);
    }
    MemoryContextSwitchTo(outer);
    pfree(output);
}

static List *analyze_inputs(FunctionCallInfo fcinfo, const KappaFunction *function) {
    const KappaValue *argument;
    List *inputs = NIL;
    int position;

    while ((argument = input_argument(function, list_length(inputs), &position))) {
        const InputHandle *handle;

        if (PG_ARGISNULL(position))
            ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                            errmsg("input \"%s\" of function %s is NULL", argument->name, function->name),
                            errhint("Pass kappa.table(...) or kappa.query(...).")));
        handle = input_resolve(PG_GETARG_DATUM(position));
        if (inputs && handle->partition_by)
            ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                            errmsg("side table \"%s\" cannot have a partition_by", argument->name),
                            errhint("Only the first input is partitioned; every partition sees the others whole.")));
        inputs = lappend(inputs, input_analyze(handle, function, argument));
    }
    return inputs;
}

static void send_input(const InputPlan *plan, Packing packing) {
    MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "kappa input", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(context);

    if (plan->request.input > 0)
        packing.keys = keys_create(NIL);
    input_pack(plan, &packing);
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(context);
}

/* False if the first input outgrew the device before it was sorted there, in which case nothing has run. */
static bool run_function(Flow *flow, const InputPlan *first) {
    const PackRequest *request = &first->request;
    KappaRunOptions options = flow->options;
    Packing packing = {.stats = options.stats};
    bool has_run = true;

    flow->keys = packing.keys = (request->kind == PACK_PRESORTED ? keys_create_listed : keys_create)(
        ((InputQuery *)linitial(flow->inputs))->keys);
    if (request->kind != PACK_SEGMENTS)
        options.sort =
            sort_describe(request->values, request->sources, request->sort_keys, request->kind == PACK_PRESORTED);
    options.sort.wants_keys = true;
    packing.run = run_create(&options);
    run_open(packing.run);
    for (int i = 1; i < list_length(flow->inputs); i++)
        send_input(input_plan(list_nth(flow->inputs, i), i, PACK_SEGMENTS), packing);
    do
        send_input(first, packing);
    while (request->kind == PACK_SEGMENTS && run_finish(packing.run));
    if (request->kind == PACK_UNSORTED)
        has_run = sort_finish(packing.run);
    run_destroy(packing.run);
    return has_run;
}

/* The device sorts whenever it can. Otherwise rows run as they come if the body allows it, or else in batches. */
static void choose_and_run(Flow *flow) {
    const InputQuery *first = linitial(flow->inputs);
    const KappaShape *shape = &flow->options.program->shape;
    bool streams = shape->body == KAPPA_ROW || (shape->per_chunk && !(shape->one_flow && first->keys));
    KappaStats *stats = flow->options.stats;
    const char *refusal = NULL;

    if (!streams || first->order_clauses ||
        (first->keys && (shape->body == KAPPA_ROW || query_reads_cache(first->query)))) {
        InputPlan *plan = input_plan(first, 0, PACK_UNSORTED);

        refusal = plan->sort_refusal;
        if (!refusal && run_function(flow, plan)) {
            stats->sorted_on_device = plan->request.sort_keys != NIL;
            return;
        }
        if (!plan->request.sort_keys)
            refuse_partition(first->function->name);
        refusal = refusal ? refusal : SORT_TOO_LARGE;
        stats->processes = 0;
        stats->cache = (KappaCacheStats){0};
    }
    stats->sort_refusal = !streams || first->order_clauses ? refusal : NULL;
    run_function(flow, input_plan(first, 0, streams ? PACK_SEGMENTS : PACK_PRESORTED));
}

void call_table_function(FunctionCallInfo fcinfo, const KappaFunction *function) {
    MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "kappa flow", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(context);
    KappaStats *explained = flow_stats;
    Flow *flow = palloc0(sizeof(Flow));
    const InputQuery *first;
    List *emitted;

    flow->options = (KappaRunOptions){.is_timed = explained && flow_is_timed,
                                      .stats = palloc0(sizeof(KappaStats)),
                                      .consume = store_output,
                                      .context = flow};
    flow_stats = NULL;
    flow->inputs = analyze_inputs(fcinfo, function);
    first = linitial(flow->inputs);
    InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC | MAT_SRF_BLESS);
    flow->result = (ReturnSetInfo *)fcinfo->resultinfo;
    emitted = prepare_result(flow, function, first);
    flow->unpacker = unpacker_create(function->name, emitted);
    flow->options.uniforms = pack_uniforms(function, fcinfo->args);
    flow->options.program = program_for_function(function_for_inputs(function, flow->inputs), fcinfo->args, emitted);
    flow->options.is_partitioned = first->keys != NIL;
    choose_and_run(flow);

    if (explained)
        stats_add(explained, flow->options.stats);
    flow_stats = explained;
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(context);
}
