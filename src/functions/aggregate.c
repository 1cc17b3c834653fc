/* Which aggregates the device can run. */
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

#define NOT_FOR_THIS_TYPE "the device does not have it for this type"

/* Built-in aggregates, by their SFUNC. */
static const struct {
    StateKind kind;
    Oid steps[12];
} builtin_steps[] = {
    {STATE_COUNT, {F_INT8INC, F_INT8INC_ANY}},
    {STATE_INTEGER_SUM, {F_INT2_SUM, F_INT4_SUM, F_INT2_AVG_ACCUM, F_INT4_AVG_ACCUM, F_INT8_AVG_ACCUM}},
    {STATE_INTEGER_MOMENTS, {F_INT2_ACCUM, F_INT4_ACCUM, F_INT8_ACCUM}},
    {STATE_FLOAT_SUM, {F_FLOAT4PL, F_FLOAT8PL}},
    {STATE_FLOAT_MOMENTS, {F_FLOAT4_ACCUM, F_FLOAT8_ACCUM}},
    {STATE_NUMERIC_SUM, {F_NUMERIC_AVG_ACCUM}},
    {STATE_LEAST,
     {F_BOOLAND_STATEFUNC, F_INT2SMALLER, F_INT4SMALLER, F_INT8SMALLER, F_FLOAT4SMALLER, F_FLOAT8SMALLER,
      F_DATE_SMALLER, F_TIME_SMALLER, F_TIMESTAMP_SMALLER, F_TIMESTAMPTZ_SMALLER, F_NUMERIC_SMALLER}},
    {STATE_GREATEST,
     {F_BOOLOR_STATEFUNC, F_INT2LARGER, F_INT4LARGER, F_INT8LARGER, F_FLOAT4LARGER, F_FLOAT8LARGER, F_DATE_LARGER,
      F_TIME_LARGER, F_TIMESTAMP_LARGER, F_TIMESTAMPTZ_LARGER, F_NUMERIC_LARGER}},
};

static const int state_sizes[] = {[STATE_COUNT] = 8,      [STATE_INTEGER_SUM] = 24,   [STATE_INTEGER_MOMENTS] = 48,
                                  [STATE_FLOAT_SUM] = 16, [STATE_FLOAT_MOMENTS] = 24, [STATE_NUMERIC_SUM] = 24};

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

static const char *describe_builtin(KappaAggregate *aggregate) {
    for (size_t i = 0; i < lengthof(builtin_steps); i++)
        for (const Oid *step = builtin_steps[i].steps; *step; step++)
            if (*step == aggregate->step)
                aggregate->kind = builtin_steps[i].kind;
    if (aggregate->kind == STATE_USER)
        return NOT_FOR_THIS_TYPE;
    aggregate->needs_fallback = aggregate->kind == STATE_NUMERIC_SUM || aggregate->value_type == NUMERICOID;
    if (aggregate->kind < STATE_LEAST) {
        aggregate->state_bytes = state_sizes[aggregate->kind];
    } else {
        aggregate->type = type_for_computing(aggregate->value_type);
        aggregate->state_bytes = (int)TYPEALIGN(8, aggregate->type->width + 1);
    }
    if (OidIsValid(aggregate->final_function))
        aggregate->value_type = get_func_rettype(aggregate->final_function);
    aggregate->builtin_final = aggregate->final_function;
    aggregate->final_function = InvalidOid;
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
    /* Its author has not agreed to the device's rules, and PostgreSQL may never call its COMBINEFUNC. */
    if (aggregate->functions == NIL)
        return "none of its functions is written in cuda";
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

KappaAggregate *aggregate_lookup_without_fallback(Oid oid, const char **refusal) {
    KappaAggregate *aggregate = aggregate_lookup(oid, refusal);

    if (aggregate && aggregate->needs_fallback)
        *refusal = NOT_FOR_THIS_TYPE;
    return *refusal ? NULL : aggregate;
}

bool aggregate_finishes_on_device(const KappaAggregate *aggregate, bool is_window) {
    const KappaType *type = aggregate->type;

    if (aggregate->kind != STATE_USER)
        return aggregate->value_type != NUMERICOID || (!is_window && aggregate->kind != STATE_INTEGER_MOMENTS);
    /* A group may still lack its INITCOND, and a domain's constraints are checked as its values are unpacked. */
    return is_window ? !type_is_variable(type)
                     : type->kind == TYPE_SCALAR && type->oid == type->base && !aggregate->initial;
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
