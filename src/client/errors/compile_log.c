#include "postgres.h"

#include <ctype.h>

#include "lib/stringinfo.h"

#include "client/errors/compile_log.h"

/* Users' text is labelled with a plain identifier. Headers have paths, and generated code is in angle brackets. */
static bool take_place(Diagnostic *diagnostic, const char *label, size_t size, const char *number) {
    char *name = pnstrdup(label, size);

    if (size == 0 || !isdigit((unsigned char)*number) || strpbrk(name, "./< ") || strcmp(name, "__nv_name_map") == 0)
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
    return line[0] != ' ' && read_place(diagnostic, line);
}

typedef enum LineKind {
    LINE_ERROR,
    LINE_WARNING,
    LINE_NOTE,      /* of g++, about the error or warning before it */
    LINE_CONTINUED, /* such as the source's own line, which NVRTC repeats */
    LINE_OTHER      /* such as "In function ...", which g++ puts before an error or warning */
} LineKind;

/* For an error, a warning or a note, also finds its words, which follow `: error: ` or `: warning #187-D: `. */
static LineKind classify(const char *line, const char **words) {
    static const struct {
        const char *mark;
        LineKind kind;
    } marks[] = {{": error", LINE_ERROR},
                 {": fatal error", LINE_ERROR},
                 {": catastrophic error", LINE_ERROR},
                 {": warning", LINE_WARNING},
                 {": note", LINE_NOTE}};

    if (line[0] == ' ' || line[0] == '\0' || strncmp(line, "Remark: ", strlen("Remark: ")) == 0)
        return LINE_CONTINUED;
    for (const char *colon = line; (colon = strchr(colon, ':')); colon++) {
        for (size_t i = 0; i < lengthof(marks); i++) {
            if (strncmp(colon, marks[i].mark, strlen(marks[i].mark)) == 0 && (*words = strstr(colon + 1, ": "))) {
                *words += strlen(": ");
                return marks[i].kind;
            }
        }
    }
    return LINE_OTHER;
}

/* The error is what matters in the log of a failed build, and most warnings there only follow from it. */
char *log_without_warnings(const char *log) {
    StringInfo kept = makeStringInfo();
    char *rest = pstrdup(log);
    LineKind previous = LINE_ERROR;
    bool in_warning = false;
    int context_start = 0;

    for (char *line; (line = strsep(&rest, "\n"));) {
        const char *words;
        LineKind kind = classify(line, &words);

        /* g++ says "In function" once for all that follow, so a warning's context stays until another comes. */
        if (kind == LINE_OTHER && previous != LINE_OTHER) {
            if (in_warning)
                kept->data[kept->len = context_start] = '\0';
            context_start = kept->len;
        }
        if (kind == LINE_ERROR || kind == LINE_WARNING)
            in_warning = kind == LINE_WARNING;
        if (kind != LINE_CONTINUED)
            previous = kind;
        if (previous == LINE_OTHER || !in_warning)
            appendStringInfo(kept, "%s\n", line);
        if (previous != LINE_OTHER && !in_warning)
            context_start = kept->len;
    }
    while (kept->len > 0 && kept->data[kept->len - 1] == '\n')
        kept->data[--kept->len] = '\0';
    return kept->data;
}

/* If the error is in a header, the place is the user's nearest line before it, or else after it. */
Diagnostic log_first_error(const char *log) {
    Diagnostic error = {.sqlstate = ERRCODE_SYNTAX_ERROR};
    char *rest = log_without_warnings(log);

    for (char *line; !(error.message && error.line > 0) && (line = strsep(&rest, "\n"));) {
        const char *words;

        if (!error.message && classify(line, &words) == LINE_ERROR) {
            error.message = words;
            read_place(&error, line);
        } else {
            read_context(&error, line);
        }
    }
    if (error.message && strstr(error.message, "needs a GPU"))
        error.sqlstate = ERRCODE_FEATURE_NOT_SUPPORTED;
    error.hint = error.message ? hint_for_diagnostic(error.message) : NULL;
    return error;
}

/*
 * A Diagnostic for each warning about a line of the user's. g++ finds a variable without a value only after inlining,
 * often in kappa's code that stores the result, so that warning belongs to the line that declares the variable.
 */
List *log_warnings(const char *log) {
    List *warnings = NIL;
    char *rest = pstrdup(log);
    Diagnostic *warning = NULL;
    ListCell *cell;

    for (char *line; (line = strsep(&rest, "\n"));) {
        const char *words;
        LineKind kind = classify(line, &words);

        if (kind == LINE_WARNING) {
            warning = palloc(sizeof(Diagnostic));
            *warning = (Diagnostic){.message = words, .sqlstate = ERRCODE_WARNING};
            warnings = lappend(warnings, warning);
            read_place(warning, line);
        } else if (kind == LINE_NOTE && warning && strstr(warning->message, "uninitialized [-W") &&
                   strstr(words, "declared here") && !strstr(words, "by argument ")) {
            warning->label = NULL;
            read_place(warning, line);
        }
    }
    foreach (cell, warnings)
        if (!((const Diagnostic *)lfirst(cell))->label)
            warnings = foreach_delete_current(warnings, cell);
    return warnings;
}
