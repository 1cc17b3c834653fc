/* Passes on the compilers' warnings about the user's own lines. */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "client/errors/compile_log.h"

#define MAX_WARNINGS 20

/* g++ has no option that turns off just these. */
static const char *const about_ordinary_code[] = {
    "around '&&' within '||'", "around arithmetic in operand of", "' inside '<<'",
    "' inside '>>'",           "around '+' in operand of '&'",    "around '-' in operand of '&'",
    "narrowing conversion of", "used but never defined", /* the host's text has no bodies of __device__ functions */
};

/* CREATE FUNCTION compiles with a stand-in for each constant argument, so `sum / (k - 1)` seems to divide by zero. */
static const char *const about_values[] = {"by zero",  "is zero",      "subscript",  "shift count",
                                           "overflow", "out of range", "truncation", "undefined behavior"};

static bool mentions_any(const char *message, const char *const *phrases, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strstr(message, phrases[i]))
            return true;
    return false;
}

/* int64_t is a long, which %lld prints as well as %ld does. */
static bool is_about_long_formats(const char *message) {
    return strstr(message, "[-Wformat") && strstr(message, "of type 'long long ") &&
           (strstr(message, "'long int'") || strstr(message, "'long unsigned int'"));
}

static bool has_constants(const KappaFunction *function) {
    ListCell *cell;

    foreach (cell, function->arguments)
        if (((const KappaValue *)lfirst(cell))->is_constant)
            return true;
    return false;
}

static bool is_noise(const KappaFunction *function, const char *message) {
    return mentions_any(message, about_ordinary_code, lengthof(about_ordinary_code)) ||
           is_about_long_formats(message) ||
           (has_constants(function) && mentions_any(message, about_values, lengthof(about_values)));
}

/* g++'s words end in the option that asks for them, which a user cannot set. */
static char *plain_words(const char *message) {
    const char *option = strstr(message, " [-W");
    char *words = option ? pnstrdup(message, option - message) : pstrdup(message);

    words[pg_encoding_verifymbstr(GetDatabaseEncoding(), words, (int)strlen(words))] = '\0';
    return words;
}

/* Both compilers quote the variable first. NULL for any other warning. */
static const char *variable_without_value(const Diagnostic *warning) {
    const char *quote = strpbrk(warning->message, "'\"");

    if (!quote || !(strstr(quote, "used uninitialized") || strstr(quote, "before its value is set")))
        return NULL;
    return pnstrdup(quote + 1, strcspn(quote + 1, "'\""));
}

/* g++ names the line that declares such a variable, and NVRTC the line that reads it. */
static bool is_same_variable(const Diagnostic *a, const Diagnostic *b) {
    const char *name = variable_without_value(a);
    const char *other_name = variable_without_value(b);

    return name && other_name && strcmp(name, other_name) == 0 && a->message[0] != b->message[0];
}

/* A line is compiled up to four times, and each compiler has its own words for a slip. One warning a line is enough. */
static bool is_repeated(const Diagnostic *warning, List *others) {
    ListCell *cell;

    foreach (cell, others) {
        const Diagnostic *other = lfirst(cell);

        if (strcmp(other->label, warning->label) == 0 &&
            (other->line == warning->line || is_same_variable(warning, other)))
            return true;
    }
    return false;
}

static int by_line(const ListCell *left, const ListCell *right) {
    const Diagnostic *a = lfirst(left);
    const Diagnostic *b = lfirst(right);
    int order = strcmp(a->label, b->label);

    return order != 0 ? order : (a->line > b->line) - (a->line < b->line);
}

void report_compile_warnings(const KappaFunction *function, const char *log) {
    List *warnings = log_warnings(log);
    List *chosen = NIL;
    ListCell *cell;

    foreach (cell, warnings) {
        Diagnostic *warning = lfirst(cell);

        if (list_length(chosen) < MAX_WARNINGS && !is_noise(function, warning->message) &&
            !is_repeated(warning, chosen))
            chosen = lappend(chosen, warning);
    }
    list_sort(chosen, by_line);
    foreach (cell, chosen) {
        const Diagnostic *warning = lfirst(cell);
        const char *hint = hint_for_diagnostic(warning->message);
        bool is_in_module = strcmp(warning->label, function->label) != 0;

        ereport(WARNING, errcode(warning->sqlstate),
                errmsg("compile warning in function %s at line %d%s%s: %s", function->name, warning->line,
                       is_in_module ? " of " : "", is_in_module ? plain_words(warning->label) : "",
                       plain_words(warning->message)),
                hint ? errhint("%s", hint) : 0);
    }
}
