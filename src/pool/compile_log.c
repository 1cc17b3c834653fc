#include "postgres.h"

#include <ctype.h>

#include "pool/compile_log.h"

/* Users' text is labelled with a plain identifier. Headers have paths, and generated code is in angle brackets. */
static bool take_place(Diagnostic *diagnostic, const char *label, size_t size, const char *number) {
    char *name = pnstrdup(label, size);

    if (size == 0 || !isdigit((unsigned char)*number) || strpbrk(name, "./< "))
        return false;
    diagnostic->label = name;
    diagnostic->line = (int)strtol(number, NULL, 10);
    return true;
}

/* Reads `label:N:` or `label:N,` from g++, or `label(N):` from NVRTC. */
static bool read_place(Diagnostic *diagnostic, const char *text) {
    for (const char *mark = text; (mark = strpbrk(mark, ":(")); mark++) {
        size_t digits = strspn(mark + 1, "0123456789");
        const char *after = mark + 1 + digits;

        if (digits > 0 && (*mark == '(' ? strncmp(after, "):", 2) == 0 : *after == ':' || *after == ','))
            return take_place(diagnostic, text, mark - text, mark + 1);
    }
    return false;
}

static const char *after_last(const char *text, const char *words) {
    const char *last = NULL;

    for (const char *found = text; (found = strstr(found, words)); found++)
        last = found + strlen(words);
    return last;
}

/* Reads a line of the log that tells how the compiler came to be in a header. */
static bool read_context(Diagnostic *diagnostic, const char *line) {
    const char *found;
    const char *label;

    if ((found = after_last(line, " at line ")) && (label = strstr(found, " of ")))
        return take_place(diagnostic, label + strlen(" of "), strlen(label + strlen(" of ")), found);
    if (strstr(line, "inlined from ") && (found = after_last(line, " at ")))
        return read_place(diagnostic, found);
    if ((line[0] == ' ' || strstr(line, "In file included ")) && (found = strstr(line, " from ")))
        return read_place(diagnostic, found + strlen(" from "));
    return line[0] != ' ' && !strstr(line, "warning") && read_place(diagnostic, line);
}

/* Returns what follows `: error: ` and its kin. */
static const char *error_text(const char *line) {
    static const char *const marks[] = {": error", ": fatal error", ": catastrophic error"};

    for (size_t i = 0; i < lengthof(marks); i++) {
        const char *mark = strstr(line, marks[i]);
        const char *text = mark ? strstr(mark + 1, ": ") : NULL;

        if (text)
            return text + 2;
    }
    return NULL;
}

/* Takes the first error. If that is in a header, the place is the user's nearest line before it, or else after it. */
Diagnostic log_first_error(const char *log) {
    Diagnostic error = {.sqlstate = ERRCODE_SYNTAX_ERROR};
    char *rest = pstrdup(log);

    for (char *line; !(error.message && error.line > 0) && (line = strsep(&rest, "\n"));) {
        if (!error.message && (error.message = error_text(line)))
            read_place(&error, line);
        else
            read_context(&error, line);
    }
    if (error.message && strstr(error.message, "needs a GPU"))
        error.sqlstate = ERRCODE_FEATURE_NOT_SUPPORTED;
    return error;
}
