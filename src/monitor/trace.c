/* kappa.trace(sql): runs the statements, and returns what was recorded in Chrome's trace event format. */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/json.h"

#include "monitor/state.h"
#include "pool/devices.h"

static const char *const event_names[KAPPA_EVENT_KINDS] = {
    [KAPPA_EVENT_COMPILE] = "compile", [KAPPA_EVENT_LOAD] = "load",           [KAPPA_EVENT_UPLOAD] = "copy in",
    [KAPPA_EVENT_KERNEL] = "kernel",   [KAPPA_EVENT_HOST_BODY] = "host body", [KAPPA_EVENT_DOWNLOAD] = "copy out"};

/* Viewers take these for the system's ids, so they are all different, and never 0. The statement itself has 1. */
typedef struct Track {
    int process;
    int thread;
} Track;

static void execute(const char *sql) {
    SPIExecuteOptions options = {.dest = None_Receiver};
    int result;

    SPI_connect();
    result = SPI_execute_extended(sql, &options);
    if (result < 0)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("kappa.trace cannot run transaction commands, or COPY to or from the client"),
                errhint("Trace the query itself."));
    SPI_finish();
}

/* By lane, and then by time. */
static int compare_spans(const void *first, const void *second) {
    const Span *a = first;
    const Span *b = second;

    if (a->slot != b->slot)
        return a->slot < b->slot ? -1 : 1;
    if (a->lane != b->lane)
        return a->lane < b->lane ? -1 : 1;
    return (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns);
}

static void write_name(StringInfo out, const char *what, Track track, const char *name) {
    appendStringInfo(out, ",\n{\"ph\":\"M\",\"name\":\"%s\",\"pid\":%d,\"tid\":%d,\"args\":{\"name\":", what,
                     track.process, track.thread);
    escape_json(out, name);
    appendStringInfoString(out, "}}");
}

static const char *process_name(const Span *span) {
    if (span->slot == NO_SLOT)
        return "PostgreSQL";
    if (slot_is_shared(span->slot))
        return psprintf("shared engine on %s", device_describe(slot_device(span->slot)));
    return psprintf("engine %d on %s", span->slot % SLOTS_PER_DEVICE, device_describe(slot_device(span->slot)));
}

static const char *lane_name(const Span *span) {
    if (span->slot != NO_SLOT)
        return psprintf("stream %d", span->lane);
    return span->worker < 0 ? "leader" : psprintf("worker %d", span->worker);
}

static void write_span(StringInfo out, Track track, Span *span, int64 origin_ns) {
    char *function = span->function;

    /* It may have been cut inside a character. */
    function[pg_encoding_verifymbstr(GetDatabaseEncoding(), function, (int)strlen(function))] = '\0';
    appendStringInfo(out, ",\n{\"ph\":\"X\",\"name\":\"%s\",\"pid\":%d,\"tid\":%d,\"ts\":%.3f,\"dur\":%.3f,\"args\":{",
                     span->slot == NO_SLOT ? phase_name(span->kind) : event_names[span->kind], track.process,
                     track.thread, (double)(span->start_ns - origin_ns) / 1e3,
                     (double)(span->end_ns - span->start_ns) / 1e3);
    if (span->bytes > 0)
        appendStringInfo(out, "\"bytes\":" INT64_FORMAT ",", span->bytes);
    appendStringInfoString(out, "\"function\":");
    escape_json(out, function);
    appendStringInfoString(out, "}}");
}

static void write_spans(StringInfo out, Span *spans, int64 count, int64 origin_ns) {
    Track track = {1, 1};

    write_name(out, "process_name", track, "kappa.trace");
    qsort(spans, count, sizeof(Span), compare_spans);
    for (Span *span = spans; span < spans + count; span++) {
        bool is_new_process = span == spans || span->slot != span[-1].slot;

        CHECK_FOR_INTERRUPTS();
        if (is_new_process) {
            track.process = ++track.thread;
            write_name(out, "process_name", track, process_name(span));
        }
        if (is_new_process || span->lane != span[-1].lane) {
            track.thread++;
            write_name(out, "thread_name", track, lane_name(span));
        }
        write_span(out, track, span, origin_ns);
    }
}

PG_FUNCTION_INFO_V1(kappa_trace);
Datum kappa_trace(PG_FUNCTION_ARGS) {
    char *sql = text_to_cstring(PG_GETARG_TEXT_PP(0));
    StringInfo out = makeStringInfo();
    dsm_segment *segment;
    int64 origin_ns;
    int64 count;
    Trace *trace;

    pool_require();
    if (trace_is_on() || IsInParallelMode())
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("kappa.trace cannot be called inside a traced or a parallel statement"),
                errhint("Call it in a statement of its own."));
    segment = trace_start();
    trace = dsm_segment_address(segment);
    origin_ns = clock_ns();
    execute(sql);
    appendStringInfo(
        out, "{\"traceEvents\":[\n{\"ph\":\"X\",\"name\":\"statement\",\"pid\":1,\"tid\":1,\"ts\":0,\"dur\":%.3f}",
        (double)(clock_ns() - origin_ns) / 1e3);
    count = (int64)pg_atomic_read_u64(&trace->count);
    if (count > MAX_SPANS)
        ereport(WARNING, errmsg("the trace has only the first %d of " INT64_FORMAT " spans", MAX_SPANS, count),
                errhint("Trace fewer rows, or raise kappa.chunk_rows."));
    write_spans(out, trace->spans, Min(count, MAX_SPANS), origin_ns);
    appendStringInfoString(out, "\n]}");
    dsm_detach(segment);
    PG_RETURN_TEXT_P(cstring_to_text_with_len(out->data, out->len));
}
