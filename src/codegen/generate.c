/* The pieces of C++ that every kind of program needs. */
#include "postgres.h"

#include <ctype.h>

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "codegen/generate.h"
#include "functions/cuda/names.h"
#include "settings.h"

const char *cpp_type(const KappaType *type) {
    if (type->kind == TYPE_COMPOSITE)
        return psprintf("kappa_type_%s", identifier_for(type->name));
    if (type->kind == TYPE_ARRAY)
        return psprintf("kappa::array<%s>", cpp_type(type->element));
    return type->name;
}

const char *cpp_value_type(const KappaValue *value) {
    return value->is_nullable ? psprintf("kappa::optional<%s>", cpp_type(value->type)) : cpp_type(value->type);
}

const char *cpp_string(const char *text) {
    StringInfoData out;

    initStringInfo(&out);
    appendStringInfoChar(&out, '"');
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c == '"' || *c == '\\' || *c == '?') /* two question marks could start a trigraph */
            appendStringInfo(&out, "\\%c", *c);
        else if (*c < ' ' || *c > '~')
            appendStringInfo(&out, "\\%03o", *c);
        else
            appendStringInfoChar(&out, (char)*c);
    }
    appendStringInfoChar(&out, '"');
    return out.data;
}

void generate_line(StringInfo out, const KappaFunction *function, int line) {
    appendStringInfo(out, "#line %d \"%s\"\n", Max(line, 1), function->label);
}

void generate_own_lines(StringInfo out) {
    int line = 2;

    for (const char *c = out->data; *c; c++)
        line += *c == '\n';
    appendStringInfo(out, "#line %d \"<generated>\"\n", line);
}

void append_item(StringInfo list, const char *item) {
    appendStringInfo(list, "%s%s", list->len > 0 ? ", " : "", item);
}

char *compiler_options(const char *chosen) {
    return psprintf("%s%s", chosen, debug_in_effect() ? "--generate-line-info\n" : "");
}

void generate_environment(StringInfo out) {
    /* In every encoding of a server, a character's first byte gives its size, and ASCII has one byte. */
    appendStringInfoString(out, "#define KAPPA_CHARACTER_SIZES \"");
    for (int first = 128; first < 256; first++)
        appendStringInfoChar(out, (char)('0' + pg_encoding_mblen(GetDatabaseEncoding(), (char[]){(char)first, 0})));
    appendStringInfoString(out, "\"\n");
}

/* Defines the structs that a type needs, each after those of its fields. */
static void define_type(StringInfo out, const KappaType *type, List **defined) {
    const char *name;
    ListCell *cell;

    if (type && type->kind == TYPE_ARRAY)
        type = type->element;
    if (!type || type->kind != TYPE_COMPOSITE)
        return;
    name = identifier_for(type->name);
    foreach (cell, *defined) {
        const KappaType *other = lfirst(cell);

        if (other->base == type->base)
            return;
        if (strcmp(identifier_for(other->name), name) == 0)
            ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                    errmsg("types %s and %s would be the same struct in one kernel",
                           format_type_be_qualified(other->base), format_type_be_qualified(type->base)),
                    errhint("Rename one of them."));
    }
    *defined = lappend(*defined, unconstify(KappaType *, type));
    for (int i = 0; i < type->field_count; i++)
        define_type(out, type->fields[i].type, defined);
    appendStringInfo(out, "typedef struct %s {\n", name);
    for (int i = 0; i < type->field_count; i++)
        appendStringInfo(out, "    %s %s;\n", cpp_type(type->fields[i].type), identifier_for(type->fields[i].name));
    appendStringInfo(out, "} %s;\n", cpp_type(type));
    appendStringInfo(out, "static_assert(sizeof(%s) == %d, \"the server lays this struct out differently\");\n",
                     cpp_type(type), type->width);
}

static void define_types(StringInfo out, List *values, List **defined) {
    ListCell *cell;

    foreach (cell, values) {
        const KappaValue *value = lfirst(cell);

        define_type(out, value->type, defined);
        define_types(out, value->columns, defined);
    }
}

void generate_composites(StringInfo out, List *functions) {
    List *defined = NIL;
    ListCell *cell;

    foreach (cell, functions) {
        const KappaFunction *function = lfirst(cell);

        define_types(out, function->arguments, &defined);
        define_types(out, function->results, &defined);
    }
}

/* By its bits, since C++ has no literal for NaN or infinity. */
static const char *float_literal(double value) {
    uint64 bits;

    memcpy(&bits, &value, sizeof(bits));
    return psprintf("__builtin_bit_cast(double, 0x%llxULL) /* %g */", (unsigned long long)bits, value);
}

static const char *scalar_literal(const KappaType *type, Datum value) {
    if (type->base == FLOAT4OID)
        return float_literal(DatumGetFloat4(value));
    if (type->base == FLOAT8OID)
        return float_literal(DatumGetFloat8(value));
    if (type->base == BOOLOID)
        return DatumGetBool(value) ? "true" : "false";
    if (type->width < (int)sizeof(int64))
        return psprintf("%d", type->width == sizeof(int16) ? DatumGetInt16(value) : DatumGetInt32(value));
    if (DatumGetInt64(value) == PG_INT64_MIN)
        return "-9223372036854775807L - 1";
    return psprintf(INT64_FORMAT "L", DatumGetInt64(value));
}

void generate_constant(StringInfo out, const KappaValue *argument, NullableDatum value) {
    const char *literal;

    if (argument->type->kind != TYPE_SCALAR)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("argument \"%s\" of type %s cannot be constant", argument->name,
                       format_type_be(argument->type->oid)),
                errhint("Only numbers, booleans, dates and times are compiled in. Declare it uniform instead."));
    /* If a NULL is not allowed the body never runs, but it must still compile. */
    if (value.isnull)
        literal = argument->is_nullable ? "kappa::null" : "1";
    else
        literal = psprintf("(%s)(%s)", cpp_type(argument->type), scalar_literal(argument->type, value.value));
    appendStringInfo(out, "    constexpr %s %s = %s;\n", cpp_value_type(argument), argument->identifier, literal);
}

static bool has_infinity(const KappaType *type) {
    return type->base == DATEOID || type->base == TIMESTAMPOID || type->base == TIMESTAMPTZOID;
}

static bool counts_like(const KappaType *type, const KappaType *other) {
    return has_infinity(type) && has_infinity(other) && type->width == other->width;
}

const char *keep_infinite(const KappaFunction *function, const KappaValue *result, const char *target, List *names) {
    StringInfo moments = makeStringInfo();

    for (int i = 0; i < list_length(names); i++)
        if (list_nth(names, i) && counts_like(((KappaValue *)list_nth(function->arguments, i))->type, result->type))
            append_item(moments, list_nth(names, i));
    return moments->len > 0 ? psprintf(" kappa::detail::keep_infinite(%s, %s);", target, moments->data) : "";
}

static bool is_word_character(char c) {
    return c == '_' || isalnum((unsigned char)c);
}

static bool has_word(const char *text, const char *word) {
    for (const char *found = text; (found = strstr(found, word)); found++)
        if ((found == text || !is_word_character(found[-1])) && !is_word_character(found[strlen(word)]))
            return true;
    return false;
}

const char *refuse_unwritten_results(const KappaFunction *function) {
    ListCell *cell;

    foreach (cell, function->is_table ? NIL : function->results) {
        const KappaValue *result = lfirst(cell);

        if (!has_word(function->body_text, result->identifier) &&
            !(function->macros && has_word(function->device_declarations, result->identifier)))
            return psprintf(" kappa::detail::fail(\"2F005\", %s, \"%s\", 0);",
                            cpp_string(psprintf("the body never sets \"%s\"", result->identifier)), function->label);
    }
    return "";
}

void program_set_outputs(KappaProgram *program, List *outputs) {
    KappaColumn *column;
    ListCell *cell;

    program->outputs = outputs;
    program->shape.output_count = list_length(outputs) + program->shape.is_sparse;
    column = program->output_columns = palloc0(sizeof(KappaColumn) * (size_t)(list_length(outputs) + 1));
    foreach (cell, outputs) {
        const KappaType *type = ((const KappaValue *)lfirst(cell))->type;

        *column++ = (KappaColumn){.width = type->width, .is_variable = type_is_variable(type), .has_nulls = true};
    }
    column->width = sizeof(int64);
}
