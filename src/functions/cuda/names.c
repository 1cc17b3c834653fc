/* SQL names in generated code. */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"

#include "functions/cuda/names.h"

#define KEYWORDS                                                                                                       \
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "     \
    "co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype "      \
    "default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline "    \
    "int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register "  \
    "reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template "    \
    "this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile "      \
    "wchar_t while xor xor_eq"
#define MACROS                                                                                                         \
    "NULL EOF NAN INFINITY HUGE_VAL BUFSIZ CHAR_BIT INT_MIN INT_MAX UINT_MAX LONG_MIN LONG_MAX SIZE_MAX RAND_MAX "     \
    "FLT_MIN FLT_MAX FLT_EPSILON DBL_MIN DBL_MAX DBL_EPSILON M_E M_PI assert errno offsetof stdin stdout stderr"
#define CUDA_NAMES                                                                                                     \
    "threadIdx blockIdx blockDim gridDim warpSize dim3 size_t int8_t int16_t int32_t int64_t uint8_t uint16_t "        \
    "uint32_t uint64_t"
#define KAPPA_NAMES                                                                                                    \
    "rows result emit emit_columns pass first_chunk last_chunk chunk_offset team_size kappa kappa_* KAPPA_*"

static bool is_in(const char *word, const char *list) {
    return word_is_listed(word, strlen(word), list);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* One character for each of the name's: itself if it is an ASCII letter or digit, and otherwise _. */
char *label_for(const char *name) {
    char *label = palloc0(strlen(name) + 1);

    for (char *end = label; *name; name += pg_encoding_mblen_bounded(GetDatabaseEncoding(), name))
        *end++ = is_digit(*name) || (*name >= 'a' && *name <= 'z') || (*name >= 'A' && *name <= 'Z') ? *name : '_';
    return label;
}

char *identifier_for(const char *name) {
    char *identifier = label_for(name);

    if (is_digit(*identifier))
        return psprintf("_%s", identifier);
    if (is_in(identifier, KEYWORDS " " MACROS " " CUDA_NAMES " " KAPPA_NAMES))
        return psprintf("%s_", identifier);
    return identifier;
}

static void require_distinct_fields(const KappaType *type) {
    List *fields = NIL;

    if (!type || type->kind != TYPE_COMPOSITE)
        return;
    for (int i = 0; i < type->field_count; i++) {
        KappaValue *field = nullable_value(type->fields[i].name, type->fields[i].type);

        field->identifier = identifier_for(field->name);
        fields = lappend(fields, field);
    }
    require_distinct_identifiers(fields);
}

void require_distinct_identifiers(List *values) {
    for (int i = 0; i < list_length(values); i++) {
        const KappaValue *value = list_nth(values, i);

        require_distinct_fields(value->type);
        for (int j = 0; j < i; j++) {
            const KappaValue *earlier = list_nth(values, j);

            if (strcmp(value->identifier, earlier->identifier) == 0 && strcmp(value->name, earlier->name) != 0)
                ereport(
                    ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
                    errmsg("\"%s\" and \"%s\" are both named %s in C++", earlier->name, value->name, value->identifier),
                    errhint("Rename one of them."));
        }
    }
}

List *variables_of(const KappaFunction *function) {
    return list_concat_copy(function->arguments, function->has_out_variables ? function->results : NIL);
}

static bool mentions(const ScanItem *words, const char *word) {
    while (words && strcmp(words->text, word) != 0)
        words = words->next;
    return words != NULL;
}

/* A source that has `rows_` anywhere knows of the underscore, and means kappa's own by `rows`. */
static bool uses_sql_name(const ScanItem *words, const KappaValue *value) {
    const char *label = label_for(value->name);

    return strcmp(value->identifier, psprintf("%s_", label)) == 0 && mentions(words, label) &&
           !mentions(words, value->identifier);
}

/* The names by which this kind of body gives its results. */
static const char *output_names(const KappaFunction *function) {
    if (function->is_table)
        return function->body == KAPPA_HOST ? "emit emit_columns" : "emit";
    return function->is_window || (function->body == KAPPA_HOST && !function->has_out_variables) ? "result" : "";
}

/* Whether a variable may hide what the name means without it. */
static bool can_take_name(const KappaFunction *function, const char *name) {
    return !is_in(name, KEYWORDS " " MACROS " KAPPA_* kappa_divisor kappa_field_divisor") &&
           !is_in(name, output_names(function));
}

static bool has_other_meaning(const KappaFunction *function, const char *name) {
    return is_in(name, CUDA_NAMES) || (function->body == KAPPA_TEAM && is_in(name, "team_size")) ||
           ((function->body == KAPPA_HOST || function->is_window) && is_in(name, "rows")) ||
           (function->per_chunk && is_in(name, "pass first_chunk last_chunk chunk_offset"));
}

/* Without the second of an INOUT parameter's two values. */
static List *variables_used_by_sql_name(const KappaFunction *function, const ScanResult *scanned) {
    List *found = NIL;
    List *variables = variables_of(function);
    ListCell *cell;

    foreach (cell, variables) {
        KappaValue *variable = lfirst(cell);
        bool is_new = uses_sql_name(scanned->names, variable);

        for (int i = 0; is_new && i < list_length(found); i++)
            is_new = strcmp(((const KappaValue *)list_nth(found, i))->identifier, variable->identifier) != 0;
        if (is_new)
            found = lappend(found, variable);
    }
    return found;
}

char *with_sql_names(KappaFunction *function, const ScanResult *scanned) {
    List *variables = variables_of(function);
    StringInfoData aliases;
    ListCell *cell;

    foreach (cell, variables) {
        KappaValue *variable = lfirst(cell);

        if (uses_sql_name(scanned->names, variable) && can_take_name(function, label_for(variable->name)))
            variable->alias = label_for(variable->name);
    }
    initStringInfo(&aliases);
    foreach (cell, variables_used_by_sql_name(function, scanned)) {
        const KappaValue *variable = lfirst(cell);

        if (variable->alias)
            appendStringInfo(&aliases, "[[maybe_unused]] %s%s = %s; ",
                             variable->is_constant ? "constexpr auto " : "auto &", variable->alias,
                             variable->identifier);
    }
    return aliases.len > 0 ? psprintf("{ %s{\n%s}}\n", aliases.data, scanned->body) : pstrdup(scanned->body);
}

static void report_variable(const KappaFunction *function, const KappaValue *variable) {
    const char *name = label_for(variable->name);

    if (!variable->alias)
        /* Where a keyword stands for the variable, the compiler refuses it. The other names would compile. */
        ereport(
            is_in(name, KEYWORDS) && !is_in(name, "true false nullptr") ? NOTICE : ERROR,
            errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
            errmsg("%s in function \"%s\" does not mean its parameter \"%s\"", name, function->name, variable->name),
            errdetail("The name is reserved, so the parameter is %s, which the body never uses.", variable->identifier),
            errhint("Write %s for the parameter, or rename it.", variable->identifier));
    else if (has_other_meaning(function, name))
        ereport(NOTICE,
                errmsg("%s in function \"%s\" means its parameter \"%s\", and hides the built-in %s", name,
                       function->name, variable->name, name),
                errhint("To use both, write %s for the parameter.", variable->identifier));
}

static void report_column(const KappaFunction *function, const KappaValue *input, const KappaValue *column) {
    ereport(NOTICE,
            errmsg("%s.%s in function \"%s\" does not mean the column \"%s\"", input->identifier,
                   label_for(column->name), function->name, column->name),
            errhint("The name is reserved. Write %s.%s for the column.", input->identifier, column->identifier));
}

void report_misread_names(const KappaFunction *function, const ScanResult *scanned) {
    ListCell *cell;

    foreach (cell, variables_used_by_sql_name(function, scanned))
        report_variable(function, lfirst(cell));
    foreach (cell, function->arguments) {
        const KappaValue *input = lfirst(cell);

        for (int i = 0; i < list_length(input->columns); i++)
            if (uses_sql_name(scanned->members, list_nth(input->columns, i)))
                report_column(function, input, list_nth(input->columns, i));
    }
}
