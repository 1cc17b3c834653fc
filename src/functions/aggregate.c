/* Which aggregates the device can run, and their source. */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_aggregate.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "columns/builder.h"
#include "compat.h"
#include "functions/aggregate.h"
#include "types/builtins.h"
#include "codegen/generate.h"

/* Built-in aggregates, by their SFUNC. */
static const struct {
    StateKind kind;
    Oid steps[11];
} builtin_steps[] = {
    {STATE_COUNT, {F_INT8INC, F_INT8INC_ANY}},
    {STATE_INTEGER_SUM, {F_INT2_SUM, F_INT4_SUM, F_INT2_AVG_ACCUM, F_INT4_AVG_ACCUM, F_INT8_AVG_ACCUM}},
    {STATE_INTEGER_MOMENTS, {F_INT2_ACCUM, F_INT4_ACCUM, F_INT8_ACCUM}},
    {STATE_FLOAT_SUM, {F_FLOAT4PL, F_FLOAT8PL}},
    {STATE_FLOAT_MOMENTS, {F_FLOAT4_ACCUM, F_FLOAT8_ACCUM}},
    {STATE_LEAST,
     {F_BOOLAND_STATEFUNC, F_INT2SMALLER, F_INT4SMALLER, F_INT8SMALLER, F_FLOAT4SMALLER, F_FLOAT8SMALLER,
      F_DATE_SMALLER, F_TIME_SMALLER, F_TIMESTAMP_SMALLER, F_TIMESTAMPTZ_SMALLER}},
    {STATE_GREATEST,
     {F_BOOLOR_STATEFUNC, F_INT2LARGER, F_INT4LARGER, F_INT8LARGER, F_FLOAT4LARGER, F_FLOAT8LARGER, F_DATE_LARGER,
      F_TIME_LARGER, F_TIMESTAMP_LARGER, F_TIMESTAMPTZ_LARGER}},
};

static const struct {
    const char *name;
    int bytes;
} fixed_states[] = {[STATE_COUNT] = {"count", 8},
                    [STATE_INTEGER_SUM] = {"integer_sum", 24},
                    [STATE_INTEGER_MOMENTS] = {"integer_moments", 48},
                    [STATE_FLOAT_SUM] = {"float_sum", 16},
                    [STATE_FLOAT_MOMENTS] = {"float_moments", 24}};

static HeapTuple catalog_row(int cache, Oid oid) {
    HeapTuple tuple = SearchSysCacheCopy1(cache, ObjectIdGetDatum(oid));

    if (!HeapTupleIsValid(tuple))
        elog(ERROR, "cache lookup failed for aggregate %u", oid);
    return tuple;
}

bool aggregate_is_cuda(Oid oid) {
    Form_pg_aggregate form;

    if (oid < FirstNormalObjectId)
        return false;
    form = (Form_pg_aggregate)GETSTRUCT(catalog_row(AGGFNOID, oid));
    return function_is_cuda(form->aggtransfn) || function_is_cuda(form->aggcombinefn);
}

bool calls_aggregate_with_initcond(Node *node, void *context) {
    if (node && IsA(node, Aggref))
        return aggregate_is_cuda(((Aggref *)node)->aggfnoid) &&
               !heap_attisnull(catalog_row(AGGFNOID, ((Aggref *)node)->aggfnoid), Anum_pg_aggregate_agginitval, NULL);
    return expression_tree_walker(node, calls_aggregate_with_initcond, context);
}

static const char *describe_builtin(KappaAggregate *aggregate) {
    for (size_t i = 0; i < lengthof(builtin_steps); i++)
        for (const Oid *step = builtin_steps[i].steps; *step; step++)
            if (*step == aggregate->step)
                aggregate->kind = builtin_steps[i].kind;
    if (aggregate->kind == STATE_USER)
        return "the device does not have it for this type";
    if (aggregate->kind < STATE_LEAST) {
        aggregate->state_bytes = fixed_states[aggregate->kind].bytes;
    } else {
        aggregate->type = type_lookup(aggregate->value_type, -1);
        aggregate->state_bytes = (int)TYPEALIGN(8, aggregate->type->width + 1);
    }
    if (aggregate->value_type == INTERNALOID) {
        aggregate->value_type = NUMERICOID;
        aggregate->numeric_final = aggregate->final_function;
        aggregate->final_function = InvalidOid;
    }
    return NULL;
}

static const char *add_function(KappaAggregate *aggregate, Oid oid) {
    KappaFunction *function = function_is_cuda(oid) ? function_lookup(oid) : NULL;

    if (!function)
        return builtin_function(oid) && func_strict(oid) ? NULL : "its functions are not all written in cuda";
    if (function->body != KAPPA_ROW)
        return "its functions do not all have row bodies";
    for (int i = 0; i < list_length(function->arguments); i++)
        if (((KappaValue *)list_nth(function->arguments, i))->is_constant)
            return "one of its functions has a constant argument";
    aggregate->functions = list_append_unique_ptr(aggregate->functions, function);
    return NULL;
}

static void read_initial_value(KappaAggregate *aggregate, Datum written) {
    KappaValue value = {.name = "INITCOND", .type = aggregate->type};
    NullableDatum datum = {0};
    const KappaChunk *chunk;
    Oid parameter;
    Oid input;

    getTypeInputInfo(aggregate->value_type, &input, &parameter);
    datum.value = OidInputFunctionCall(input, TextDatumGetCString(written), parameter, -1);
    chunk = chunk_of_row(aggregate->name, list_make1(&value), &datum);
    aggregate->initial = chunk_values(chunk, 0);
    if (aggregate->type->kind == TYPE_ARRAY) {
        aggregate->shape = *(const KappaArraySpan *)aggregate->initial;
        aggregate->initial = KAPPA_PLANE(chunk, KAPPA_COLUMNS(chunk)->heap);
        aggregate->value_bytes = (int)KAPPA_COLUMNS(chunk)->heap_bytes;
    }
}

static const char *describe_users(KappaAggregate *aggregate, HeapTuple tuple) {
    const char *refusal = add_function(aggregate, aggregate->step);
    bool is_null;
    Datum initial = SysCacheGetAttr(AGGFNOID, tuple, Anum_pg_aggregate_agginitval, &is_null);

    if (!refusal && !OidIsValid(aggregate->combine))
        refusal = "it has no COMBINEFUNC";
    if (refusal || (refusal = add_function(aggregate, aggregate->combine)))
        return refusal;
    aggregate->type = type_lookup(aggregate->value_type, -1);
    if (!aggregate->type || (type_is_variable(aggregate->type) && aggregate->type->kind != TYPE_ARRAY))
        return "its state is not a scalar, a composite or an array";
    aggregate->value_bytes = aggregate->type->kind == TYPE_ARRAY ? 0 : aggregate->type->width;
    if (!is_null)
        read_initial_value(aggregate, initial);
    aggregate->combine_call = palloc(sizeof(FmgrInfo));
    fmgr_info(aggregate->combine, aggregate->combine_call);
    if (aggregate->value_bytes == 0)
        return "no INITCOND fixes the length of its state";
    aggregate->state_bytes = (int)TYPEALIGN(8, aggregate->value_bytes + 2);
    return aggregate->state_bytes > MAX_STATE_BYTES ? "its state is larger than 4 kB" : NULL;
}

KappaAggregate *aggregate_lookup(Oid oid, const char **refusal) {
    HeapTuple tuple = catalog_row(AGGFNOID, oid);
    Form_pg_aggregate form = (Form_pg_aggregate)GETSTRUCT(tuple);
    KappaAggregate *aggregate = palloc(sizeof(KappaAggregate));

    *aggregate = (KappaAggregate){.oid = oid,
                                  .name = get_func_name(oid),
                                  .kind = STATE_USER,
                                  .value_type = form->aggtranstype,
                                  .final_function = form->aggfinalfn,
                                  .final_takes_arguments = form->aggfinalextra,
                                  .step = form->aggtransfn,
                                  .combine = form->aggcombinefn};
    if (form->aggkind != AGGKIND_NORMAL)
        *refusal = "it is an ordered-set aggregate";
    else
        *refusal = oid < FirstNormalObjectId ? describe_builtin(aggregate) : describe_users(aggregate, tuple);
    return *refusal ? NULL : aggregate;
}

void aggregate_check_permissions(const KappaAggregate *aggregate) {
    Oid owner = ((Form_pg_proc)GETSTRUCT(catalog_row(PROCOID, aggregate->oid)))->proowner;
    const Oid functions[] = {aggregate->step, aggregate->combine, aggregate->final_function};

    for (size_t i = 0; i < lengthof(functions); i++) {
        if (!OidIsValid(functions[i]))
            continue;
        if (!role_may_execute(owner, functions[i]))
            aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, get_func_name(functions[i]));
        InvokeFunctionExecuteHook(functions[i]);
    }
}

static const char *kept_type(const KappaAggregate *aggregate) {
    StringInfo shape = makeStringInfo();

    if (aggregate->type->kind != TYPE_ARRAY)
        return psprintf("kappa::aggregates::kept_value<%s>", cpp_type(aggregate->type));
    for (int i = 0; i < KAPPA_MAX_DIMS; i++)
        appendStringInfo(shape, ", %d", aggregate->shape.dims[i]);
    return psprintf("kappa::aggregates::kept_array<%s, %d%s>", cpp_type(aggregate->type->element),
                    (int)aggregate->shape.span.size, shape->data);
}

static void define_start(Fusion *fusion, const KappaAggregate *aggregate) {
    StringInfo bytes = makeStringInfo();

    fusion_add(fusion, "static bool start(Kept &kept) {");
    for (int i = 0; aggregate->initial && i < aggregate->value_bytes; i++)
        appendStringInfo(bytes, "\\%o", (unsigned char)aggregate->initial[i]);
    if (aggregate->initial)
        fusion_add(fusion, "memcpy(&kept, \"%s\", sizeof(Kept));", bytes->data);
    fusion_add(fusion, "return %s;", aggregate->initial ? "true" : "false");
    fusion_add(fusion, "}");
}

/* The numbers within a value of this type, which is `offset` bytes into a state. */
static void visit_numbers(Fusion *fusion, const KappaType *type, int offset) {
    if (type->kind == TYPE_SCALAR)
        fusion_add(fusion, "visit(%s(), at + %d);", cpp_type(type), offset);
    for (int at = 0; type->kind == TYPE_STRUCT && at < type->width; at += sizeof(int64))
        fusion_add(fusion, "visit(%s(), at + %d);", type->base == POINTOID ? "double" : "int64_t", offset + at);
    for (int i = 0; i < type->field_count; i++)
        visit_numbers(fusion, type->fields[i].type, offset + type->fields[i].offset);
}

static void define_numbers(Fusion *fusion, const KappaAggregate *aggregate) {
    const KappaType *item = aggregate->type->kind == TYPE_ARRAY ? aggregate->type->element : aggregate->type;

    fusion_add(fusion, "template <class Visit> static void for_each_number(Visit visit) {");
    fusion_add(fusion, "for (int at = 0; at < %d; at += %d) {", aggregate->value_bytes, item->width);
    visit_numbers(fusion, item, 0);
    fusion_add(fusion, "}");
    fusion_add(fusion, "}");
}

static void define_call(Fusion *fusion, const char *name, Oid oid) {
    StringInfo parameters = makeStringInfo();
    StringInfo values = makeStringInfo();
    List *names = NIL;
    Oid *types;
    int count;

    get_func_signature(oid, &types, &count);
    for (int i = 0; i < count; i++) {
        names = lappend(names, psprintf("argument%d", i));
        append_item(parameters,
                    psprintf("const kappa::optional<%s> &argument%d", cpp_type(type_lookup(types[i], -1)), i));
        append_item(values, psprintf("argument%d.stored", i));
    }
    fusion_add(fusion, "static kappa::optional<Kept::Value> %s(%s) {", name, parameters->data);
    fusion_add(fusion, "kappa::optional<Kept::Value> value;");
    if (function_is_cuda(oid))
        fuse_call(fusion, function_lookup(oid), names, names, "value");
    else
        fusion_add(fusion, "if (%s) value = %s(%s);", fusion_all_present(names), builtin_function(oid), values->data);
    fusion_add(fusion, "return value;");
    fusion_add(fusion, "}");
}

static const char *define_users(Fusion *fusion, const KappaAggregate *aggregate, bool keeps_order) {
    const char *name = psprintf("kappa_steps%d", fusion->variable_count++);
    bool is_strict = func_strict(aggregate->step);
    StringInfo step = fusion->step;

    fusion->uses_scratch |= aggregate->type->kind == TYPE_ARRAY;
    for (int i = 0; i < list_length(aggregate->functions); i++)
        fusion->uses_scratch |= ((KappaFunction *)list_nth(aggregate->functions, i))->allocates;
    fusion->step = fusion->definitions;
    fusion_add(fusion, "struct %s {", name);
    fusion_add(fusion, "using Kept = %s;", kept_type(aggregate));
    fusion_add(fusion, "static constexpr bool is_strict = %d, starts_with_argument = %d;", is_strict,
               is_strict && !aggregate->initial);
    fusion_add(fusion, "static constexpr bool combine_is_strict = %d;", func_strict(aggregate->combine));
    define_start(fusion, aggregate);
    define_numbers(fusion, aggregate);
    define_call(fusion, "step", aggregate->step);
    define_call(fusion, "combine", aggregate->combine);
    fusion_add(fusion, "};");
    fusion->step = step;
    return psprintf("%s<%s>", !aggregate->initial ? "user" : keeps_order ? "ordered_user" : "unordered_user", name);
}

const char *fuse_aggregate(Fusion *fusion, const KappaAggregate *aggregate, bool keeps_order) {
    const char *name = psprintf("kappa_aggregate%d", fusion->variable_count++);
    const char *type;

    if (aggregate->kind == STATE_USER)
        type = define_users(fusion, aggregate, keeps_order);
    else if (aggregate->kind >= STATE_LEAST)
        type = psprintf("extreme<%s, %d>", cpp_type(aggregate->type), aggregate->kind == STATE_GREATEST);
    else
        type = fixed_states[aggregate->kind].name;
    appendStringInfo(fusion->definitions,
                     "using %s = kappa::aggregates::%s;\n"
                     "static_assert(sizeof(%s::State) == %d, \"the server lays this state out differently\");\n",
                     name, type, name, aggregate->state_bytes);
    return name;
}

Expr *aggregate_finish(const KappaAggregate *aggregate, Expr *value, List *arguments, Oid result_type, Oid collation,
                       Oid input_collation) {
    List *operands = list_make1(value);

    if (!OidIsValid(aggregate->final_function))
        return value;
    for (int i = 0; aggregate->final_takes_arguments && i < list_length(arguments); i++)
        operands = lappend(operands, makeNullConst(exprType(list_nth(arguments, i)), -1, InvalidOid));
    return (Expr *)makeFuncExpr(aggregate->final_function, result_type, operands, collation, input_collation,
                                COERCE_EXPLICIT_CALL);
}
