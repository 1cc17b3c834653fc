/* Turns what an engine reports into errors and notices. */
#include "postgres.h"

#include <ctype.h>

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"

#include "pool/compile_log.h"
#include "pool/link.h"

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
    if (failure->module && strcmp(failure->module, failure->function) != 0)
        appendStringInfo(&place, " of %s", failure->module);
    return place.data;
}

/* Only the built-ins around a call raise these, in PostgreSQL's own words. No function is to blame. */
static bool is_from_fused_sql(int sqlstate) {
    return sqlstate == ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE || sqlstate == ERRCODE_DIVISION_BY_ZERO ||
           sqlstate == ERRCODE_DATETIME_VALUE_OUT_OF_RANGE || sqlstate == ERRCODE_INVALID_ARGUMENT_FOR_LOG ||
           sqlstate == ERRCODE_INVALID_ARGUMENT_FOR_POWER_FUNCTION;
}

/* Without a name, it is the engine itself that could not start. */
void report_failure(const char *name, const KappaStatus *status, const char *detail, int64 detail_bytes) {
    Failure failure = {.sqlstate = read_sqlstate(status->sqlstate),
                       .function = status->function[0] ? valid_text(status->function, sizeof(status->function)) : name,
                       .line = status->line,
                       .message = valid_text(status->message, sizeof(status->message))};
    const char *hint;

    if (detail_bytes > 0) {
        failure.detail = pchomp(valid_text(detail, Min(detail_bytes, MAX_DETAIL_BYTES)));
        if (failure.sqlstate == ERRCODE_SYNTAX_ERROR)
            read_log(&failure, valid_text(detail, Min(detail_bytes, MAX_NOTICE_BYTES)));
    }
    /* kappa::require and the checks of results put their hint on the message's last line. */
    if (failure.function && ERRCODE_TO_CATEGORY(failure.sqlstate) == ERRCODE_DATA_EXCEPTION &&
        (hint = strrchr(failure.message, '\n')))
        ereport(ERROR, errcode(failure.sqlstate),
                errmsg_internal("%s", pnstrdup(failure.message, hint - failure.message)),
                errdetail("Raised by %s.", describe_place(&failure)), hint[1] ? errhint("%s", hint + 1) : 0);
    if (failure.function && is_from_fused_sql(failure.sqlstate))
        ereport(ERROR, errcode(failure.sqlstate), errmsg_internal("%s", failure.message));
    if (failure.function && failure.sqlstate == ERRCODE_RAISE_EXCEPTION)
        ereport(ERROR, errcode(failure.sqlstate), errmsg_internal("%s", failure.message),
                errdetail("Raised by %s.", describe_place(&failure)));
    hint = failure.hint ? failure.hint : hint_for(failure.sqlstate);
    ereport(ERROR, errcode(failure.sqlstate),
            failure.function ? errmsg("%s in %s: %s", failure.detail ? "compile error" : "error",
                                      describe_place(&failure), failure.message)
                             : errmsg("kappa-engine could not start: %s", failure.message),
            failure.detail ? errdetail_internal("%s", failure.detail) : 0, hint ? errhint("%s", hint) : 0);
}
