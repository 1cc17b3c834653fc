/* The source of an aggregate: its struct from kappa/sql/aggregates.cuh, and a user's functions for that. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"

#include "codegen/aggregate.h"
#include "codegen/generate.h"
#include "types/builtins.h"

static const char *const state_names[] = {[STATE_COUNT] = "count",
                                          [STATE_INTEGER_SUM] = "integer_sum",
                                          [STATE_INTEGER_MOMENTS] = "integer_moments",
                                          [STATE_FLOAT_SUM] = "float_sum",
                                          [STATE_FLOAT_MOMENTS] = "float_moments",
                                          [STATE_NUMERIC_SUM] = "numeric_sum"};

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
        fuse_call(fusion, function_lookup(oid), NULL, names, list_make1("value"));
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

    if (aggregate->needs_fallback)
        fusion_include(fusion, NUMERIC_AGGREGATES_HEADER);
    if (aggregate->kind == STATE_USER)
        type = define_users(fusion, aggregate, keeps_order);
    else if (aggregate->kind >= STATE_LEAST)
        type = psprintf("extreme<%s, %d>", cpp_type(aggregate->type), aggregate->kind == STATE_GREATEST);
    else if (aggregate->builtin_final == F_FLOAT8_AVG)
        type = "float_mean";
    else
        type = state_names[aggregate->kind];
    appendStringInfo(fusion->definitions,
                     "using %s = kappa::aggregates::%s;\n"
                     "static_assert(sizeof(%s::State) == %d, \"the server lays this state out differently\");\n",
                     name, type, name, aggregate->state_bytes);
    return name;
}

const char *aggregate_finisher(const KappaAggregate *aggregate) {
    Oid final = aggregate->builtin_final;

    if (aggregate->kind == STATE_FLOAT_MOMENTS && final != F_FLOAT8_AVG)
        return psprintf("kappa::aggregates::as_variance<%d, %d>", is_of_sample(final), is_deviation(final));
    if (aggregate->kind < STATE_LEAST && aggregate->value_type == NUMERICOID)
        return psprintf("kappa::aggregates::as_numeric<%d>", is_numeric_mean(final));
    if (aggregate->kind == STATE_FLOAT_SUM && aggregate->value_type == FLOAT4OID)
        return "kappa::aggregates::as_real";
    return "kappa::aggregates::as_value";
}
