/* Turns what an engine reports into errors and notices. */
#include "postgres.h"

#include <ctype.h>

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"

#include "functions/cuda/names.h"
#include "client/errors/compile_log.h"
#include "client/errors/errors.h"
#include "client/errors/failed_row.h"
#include "client/link/link.h"

#define MAX_DETAIL_BYTES 16384
#define MAX_NOTICE_BYTES (8 << 20)

typedef struct Failure {
    int sqlstate;
    const char *function;
    const char *module; /* where the line is, if not in the function itself */
    int line;
    const char *message;
    const char *detail;
    const char *hint; /* instead of the usual one for its SQLSTATE */
} Failure;

/* Copies up to the first NUL, with a question mark for each byte that is not valid in the server's encoding. */
static char *valid_text(const char *text, int64 most_bytes) {
    char *copy = pnstrdup(text, most_bytes);
    int size = (int)strlen(copy);

    for (int at = 0; (at += pg_encoding_verifymbstr(GetDatabaseEncoding(), copy + at, size - at)) < size;)
        copy[at] = '?';
    return copy;
}

/* One NOTICE for each line. */
void report_printed(const char *text, int64 bytes) {
    for (const char *end = text + bytes; text < end;) {
        const char *newline = memchr(text, '\n', end - text);
        int64 size = (newline ? newline : end) - text;
        char *line = valid_text(text, Min(size, MAX_NOTICE_BYTES));

        ereport(NOTICE, errmsg_internal("%s", line));
        pfree(line);
        text += size + 1;
    }
}

static void read_log(Failure *failure, const char *log) {
    Diagnostic error = log_first_error(log);

    failure->sqlstate = error.sqlstate;
    failure->module = error.label;
    failure->line = error.line;
    failure->hint = error.hint;
    failure->detail = valid_text(log_without_warnings(log), MAX_DETAIL_BYTES);
    if (error.message)
        failure->message = error.message;
}

static const char *hint_for(int sqlstate) {
    switch (sqlstate) {
    case ERRCODE_SYNTAX_ERROR:
        return "Lines count from the start of the function's source; kappa.source() shows all that is compiled.";
    case ERRCODE_FEATURE_NOT_SUPPORTED:
        return "Run it on a GPU, or put the code that needs one under #ifndef KAPPA_CPU.";
    case ERRCODE_EXTERNAL_ROUTINE_EXCEPTION:
        return "Check the body's indexes, which start at 0, and its pointers and launches.";
    case ERRCODE_OUT_OF_MEMORY:
        return "Use smaller buffers, partitions or chunks, or have a superuser raise the limit.";
    case ERRCODE_LOCK_NOT_AVAILABLE:
        return "Try again later. The view kappa.stat_activity shows who holds the memory.";
    case ERRCODE_PROGRAM_LIMIT_EXCEEDED:
        return "Look for a loop that does not end, or split the work into several statements.";
    case ERRCODE_SYSTEM_ERROR:
        return "Check the driver, the CUDA toolkit and g++ on the server. The view kappa.devices lists the devices.";
    case ERRCODE_NULL_VALUE_NOT_ALLOWED:
        return "Test for NULL before using the value.";
    case ERRCODE_S_R_E_FUNCTION_EXECUTED_NO_RETURN_STATEMENT:
        return "Assign it, or pass it to a kernel that does.";
    case ERRCODE_ARRAY_SUBSCRIPT_ERROR:
        return "Give every row's array the same length.";
    default:
        return NULL;
    }
}

static int read_sqlstate(const char *code) {
    for (int i = 0; i < 5; i++)
        if (!isdigit((unsigned char)code[i]) && !(code[i] >= 'A' && code[i] <= 'Z'))
            return ERRCODE_EXTERNAL_ROUTINE_EXCEPTION;
    return MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]);
}

/* Such as "function f at line 3", or "function f at line 3 of geometry". */
static char *describe_place(const Failure *failure) {
    StringInfoData place;

    initStringInfo(&place);
    appendStringInfo(&place, "function %s", failure->function);
    if (failure->line > 0)
        appendStringInfo(&place, " at line %d", failure->line);
    if (failure->module && strcmp(failure->module, label_for(failure->function)) != 0)
        appendStringInfo(&place, " of %s", failure->module);
    return place.data;
}

/* Only the built-ins around a call raise these, in PostgreSQL's own words. No function is to blame. */
static bool is_from_fused_sql(int sqlstate) {
    return sqlstate == ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE || sqlstate == ERRCODE_DIVISION_BY_ZERO ||
           sqlstate == ERRCODE_DATETIME_VALUE_OUT_OF_RANGE || sqlstate == ERRCODE_INVALID_ARGUMENT_FOR_LOG ||
           sqlstate == ERRCODE_INVALID_ARGUMENT_FOR_POWER_FUNCTION;
}

/* The name of the function with this label, which has lost all but letters and digits. */
static const char *name_for(const char *label, const char *run_name, const KappaStep *step) {
    const KappaProgram *program = step ? step->program : NULL;

    for (int i = 0; program && i < list_length(program->functions); i++) {
        const char *name = get_func_name(list_nth_oid(program->functions, i));

        if (name && strcmp(label_for(name), label) == 0)
            return name;
    }
    return run_name && strcmp(label_for(run_name), label) == 0 ? run_name : label;
}

/* A label is that of a function or a module. In a kernel with several functions, it ends in @ and the function's. */
static void find_function(Failure *failure, const KappaStep *step) {
    const char *owner = strchr(failure->module, '@');
    const char *quoted = psprintf("\"%s\"\n", failure->module);
    const char *names = NULL;

    if (owner) {
        failure->function = name_for(owner + 1, failure->function, step);
        failure->module = pnstrdup(failure->module, owner - failure->module);
        return;
    }
    for (int i = 0; step && i < list_length(step->calls); i++) {
        const KappaProgram *call = ((const KappaWindowCall *)list_nth(step->calls, i))->program;

        if (strstr(call->device_source, quoted) && !(names && strcmp(names, call->name) == 0))
            names = names ? psprintf("%s or %s", names, call->name) : call->name;
    }
    if (names)
        failure->function = names;
}

static Failure read_failure(const char *name, const KappaStep *step, const KappaStatus *status, const char *log,
                            int64 log_bytes) {
    const char *label = status->function[0] ? valid_text(status->function, sizeof(status->function)) : NULL;
    Failure failure = {.sqlstate = read_sqlstate(status->sqlstate),
                       .function = label && !(name && status->line > 0) ? name_for(label, name, step) : name,
                       .module = name && status->line > 0 ? label : NULL,
                       .line = status->line,
                       .message = valid_text(status->message, sizeof(status->message))};

    if (log_bytes > 0) {
        failure.detail = pchomp(valid_text(log, Min(log_bytes, MAX_DETAIL_BYTES)));
        if (failure.sqlstate == ERRCODE_SYNTAX_ERROR)
            read_log(&failure, valid_text(log, Min(log_bytes, MAX_NOTICE_BYTES)));
    } else if (failure.sqlstate == ERRCODE_SYNTAX_ERROR) {
        failure.hint = hint_for_diagnostic(failure.message);
    } else if (strcmp(failure.message, SHARED_ENGINE_ENDED) == 0) {
        failure.hint = "Run the statement again.";
    }
    if (failure.module)
        find_function(&failure, step);
    return failure;
}

/* An error in the user's own words, or in PostgreSQL's, keeps the place out of its message. */
static void raise_failure(Failure failure, const char *row) __attribute__((noreturn));
static void raise_failure(Failure failure, const char *row) {
    /* kappa::require and the checks of values put their hint on the message's last line. */
    const char *last_line =
        ERRCODE_TO_CATEGORY(failure.sqlstate) == ERRCODE_DATA_EXCEPTION ? strrchr(failure.message, '\n') : NULL;
    const char *hint = last_line ? last_line + 1 : failure.hint ? failure.hint : hint_for(failure.sqlstate);
    const char *detail = failure.detail ? failure.detail : row;
    const char *message = last_line ? pnstrdup(failure.message, last_line - failure.message) : failure.message;

    if (!failure.function)
        message = psprintf("kappa-engine could not start: %s", message);
    else if (last_line || failure.sqlstate == ERRCODE_RAISE_EXCEPTION)
        detail = psprintf("Raised by %s.%s%s", describe_place(&failure), row ? " " : "", row ? row : "");
    else if (!is_from_fused_sql(failure.sqlstate))
        message =
            psprintf("%s in %s: %s", failure.detail ? "compile error" : "error", describe_place(&failure), message);
    ereport(ERROR, errcode(failure.sqlstate), errmsg_internal("%s", message),
            detail ? errdetail_internal("%s", detail) : 0, hint && *hint ? errhint("%s", hint) : 0);
}

/* Without a name, it is the engine itself that could not start. */
void report_failure(const char *name, const KappaStatus *status, const char *detail, int64 detail_bytes) {
    raise_failure(read_failure(name, NULL, status, detail, detail_bytes), NULL);
}

void report_run_failure(const char *name, const KappaStep *step, const KappaStatus *status, const char *detail,
                        int64 detail_bytes) {
    raise_failure(read_failure(name, step, status, detail, detail_bytes),
                  describe_failed_row(status, step ? step->program->inputs : joined_run_inputs));
}
