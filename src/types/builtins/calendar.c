/* The fields of dates and times, and all that depends on a time zone. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "fmgr.h"
#include "nodes/nodeFuncs.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/datetime.h"

#include "compat.h"
#include "types/builtins.h"
#include "types/builtins/calendar_zones.h"
#include "types/builtins/table.h"

/* What a field is asked of. */
enum {
    OF_DATE = 1,
    OF_TIME = 2,
    OF_TIMESTAMP = 4,
    OF_TIMESTAMPTZ = 8,
    OF_INTERVAL = 16,
    OF_CALENDARS = OF_DATE | OF_TIMESTAMP | OF_TIMESTAMPTZ,
    OF_CLOCKS = OF_TIME | OF_TIMESTAMP | OF_TIMESTAMPTZ | OF_INTERVAL
};

typedef struct Field {
    const char *name; /* in kappa::sql::field */
    int token;
    int types;
    bool is_unit; /* of date_trunc */
} Field;

static const Field fields[] = {
    {"microseconds", DTK_MICROSEC, OF_CLOCKS, true},
    {"milliseconds", DTK_MILLISEC, OF_CLOCKS, true},
    {"second", DTK_SECOND, OF_CLOCKS, true},
    {"minute", DTK_MINUTE, OF_CLOCKS, true},
    {"hour", DTK_HOUR, OF_CLOCKS, true},
    {"day", DTK_DAY, OF_CALENDARS | OF_INTERVAL, true},
    {"week", DTK_WEEK, OF_CALENDARS, true},
    {"month", DTK_MONTH, OF_CALENDARS | OF_INTERVAL, true},
    {"quarter", DTK_QUARTER, OF_CALENDARS | OF_INTERVAL, true},
    {"year", DTK_YEAR, OF_CALENDARS | OF_INTERVAL, true},
    {"decade", DTK_DECADE, OF_CALENDARS | OF_INTERVAL, true},
    {"century", DTK_CENTURY, OF_CALENDARS | OF_INTERVAL, true},
    {"millennium", DTK_MILLENNIUM, OF_CALENDARS | OF_INTERVAL, true},
    {"isoyear", DTK_ISOYEAR, OF_CALENDARS, false},
    {"julian", DTK_JULIAN, OF_CALENDARS, false},
    {"epoch", DTK_EPOCH, OF_CALENDARS | OF_CLOCKS, false},
    {"dow", DTK_DOW, OF_CALENDARS, false},
    {"isodow", DTK_ISODOW, OF_CALENDARS, false},
    {"doy", DTK_DOY, OF_CALENDARS, false},
    {"timezone", DTK_TZ, OF_TIMESTAMPTZ, false},
    {"timezone_hour", DTK_TZ_HOUR, OF_TIMESTAMPTZ, false},
    {"timezone_minute", DTK_TZ_MINUTE, OF_TIMESTAMPTZ, false},
};

/* NULL unless it is a constant. */
static text *text_argument(const Node *call, int index) {
    const Const *argument = IsA(call, FuncExpr) ? list_nth(((const FuncExpr *)call)->args, index) : NULL;

    return argument && IsA(argument, Const) && !argument->constisnull ? DatumGetTextPP(argument->constvalue) : NULL;
}

/* By the function's signature, since the argument may be of a domain. */
static int subject_of(const Node *call) {
    switch (((const FuncExpr *)call)->funcid) {
    case F_EXTRACT_TEXT_DATE:
        return OF_DATE;
    case F_EXTRACT_TEXT_TIME:
    case F_DATE_PART_TEXT_TIME:
        return OF_TIME;
    case F_EXTRACT_TEXT_TIMESTAMP:
    case F_DATE_PART_TEXT_TIMESTAMP:
    case F_DATE_TRUNC_TEXT_TIMESTAMP:
        return OF_TIMESTAMP;
    case F_EXTRACT_TEXT_INTERVAL:
    case F_DATE_PART_TEXT_INTERVAL:
    case F_DATE_TRUNC_TEXT_INTERVAL:
        return OF_INTERVAL;
    default:
        return OF_TIMESTAMPTZ;
    }
}

/* NULL if the first argument names nothing that the device has for this type. date_trunc knows fewer spellings. */
static const Field *field_of(const Node *call, bool is_truncation) {
    text *name = text_argument(call, 0);
    char *word;
    int token;
    int kind;

    if (!name)
        return NULL;
    word = downcase_truncate_identifier(VARDATA_ANY(name), (int)VARSIZE_ANY_EXHDR(name), false);
    kind = DecodeUnits(0, word, &token);
    if (kind == UNKNOWN_FIELD && !is_truncation)
        kind = DecodeSpecial(0, word, &token);
    for (size_t i = 0; i < lengthof(fields); i++)
        if (fields[i].token == token && kind == (token == DTK_EPOCH ? RESERV : UNITS))
            return (fields[i].types & subject_of(call)) && (fields[i].is_unit || !is_truncation) ? &fields[i] : NULL;
    return NULL;
}

/* The fraction of a Julian day would need numeric's division. */
static bool has_field(const Node *call) {
    const Field *field = field_of(call, false);

    return field && (field->token != DTK_JULIAN || exprType(call) == FLOAT8OID || subject_of(call) == OF_DATE);
}

/* PostgreSQL divides for a Julian day, and for a very late epoch. */
bool extracts_with_one_scale(const Node *node) {
    Oid function = IsA(node, FuncExpr) ? ((const FuncExpr *)node)->funcid : InvalidOid;
    const Field *field = function == F_EXTRACT_TEXT_DATE || function == F_EXTRACT_TEXT_TIME ||
                                 function == F_EXTRACT_TEXT_TIMESTAMP || function == F_EXTRACT_TEXT_TIMESTAMPTZ ||
                                 function == F_EXTRACT_TEXT_INTERVAL
                             ? field_of(node, false)
                             : NULL;

    return field && field->token != DTK_JULIAN && field->token != DTK_EPOCH;
}

static bool has_unit(const Node *call) {
    return field_of(call, true) != NULL;
}

static bool starts_with_zone(const Node *call) {
    return text_argument(call, 0) && zone_named(text_argument(call, 0));
}

static bool ends_with_zone(const Node *call) {
    return text_argument(call, 2) && zone_named(text_argument(call, 2));
}

static bool has_unit_and_zone(const Node *call) {
    return has_unit(call) && ends_with_zone(call);
}

/* Before 15.7 and 16.3, a time on the edge of a bin before the origin went into the previous one. */
static bool server_bins_correctly(const Node *call) {
    Interval stride = {.time = 2};

    return DatumGetTimestamp(DirectFunctionCall3(timestamp_bin, IntervalPGetDatum(&stride), TimestampGetDatum(-2),
                                                 TimestampGetDatum(0))) == -2;
}

static const char *add_session_zone(const Node *call, List **operands) {
    *operands = lappend(list_copy(*operands), zone_table(session_timezone));
    return "";
}

static const char *take_first_zone(const Node *call, List **operands) {
    *operands = list_make2(lsecond(*operands), zone_table(zone_named(text_argument(call, 0))));
    return "";
}

static const char *take_last_zone(const Node *call, List **operands) {
    *operands = list_make3(linitial(*operands), lsecond(*operands), zone_table(zone_named(text_argument(call, 2))));
    return "";
}

/* Leaves the value, and the zone if it needs one. */
static const char *take_field_name(const Node *call, List **operands, bool is_truncation) {
    if (list_length(*operands) == 3)
        take_last_zone(call, operands);
    else if (subject_of(call) == OF_TIMESTAMPTZ)
        add_session_zone(call, operands);
    *operands = list_copy_tail(*operands, 1);
    return field_of(call, is_truncation)->name;
}

static const char *take_field(const Node *call, List **operands) {
    return psprintf("<%s, kappa::sql::field::%s>", exprType(call) == FLOAT8OID ? "double" : "kappa::numeric",
                    take_field_name(call, operands, false));
}

static const char *take_unit(const Node *call, List **operands) {
    return psprintf("<kappa::sql::field::%s>", take_field_name(call, operands, true));
}

/* clang-format off */
#define FIELD(oid, function) {oid, function, .accepts = has_field, .prepare = take_field}
#define UNIT(oid, function) {oid, function, .accepts = has_unit, .prepare = take_unit}
#define ZONED(oid, function) {oid, function, .accepts = can_prepare, .prepare = add_session_zone}
#define ZONED_COMPARISON(oid, function, test) ZONED(oid, function "<kappa::sql::" test ">")
#define ZONED_COMPARISONS(left, right, function) \
    ZONED_COMPARISON(F_##left##_EQ_##right, function, "equal"), \
    ZONED_COMPARISON(F_##left##_NE_##right, function, "unequal"), \
    ZONED_COMPARISON(F_##left##_LT_##right, function, "less"), \
    ZONED_COMPARISON(F_##left##_LE_##right, function, "at_most"), \
    ZONED_COMPARISON(F_##left##_GT_##right, function, "greater"), \
    ZONED_COMPARISON(F_##left##_GE_##right, function, "at_least")

static const Builtin entries[] = {
    FIELD(F_EXTRACT_TEXT_DATE, "date_field"),
    FIELD(F_EXTRACT_TEXT_TIME, "time_field"), FIELD(F_DATE_PART_TEXT_TIME, "time_field"),
    FIELD(F_EXTRACT_TEXT_TIMESTAMP, "timestamp_field"), FIELD(F_DATE_PART_TEXT_TIMESTAMP, "timestamp_field"),
    FIELD(F_EXTRACT_TEXT_TIMESTAMPTZ, "instant_field"), FIELD(F_DATE_PART_TEXT_TIMESTAMPTZ, "instant_field"),
    FIELD(F_EXTRACT_TEXT_INTERVAL, "interval_field"), FIELD(F_DATE_PART_TEXT_INTERVAL, "interval_field"),
    UNIT(F_DATE_TRUNC_TEXT_TIMESTAMP, "truncate_timestamp"),
    UNIT(F_DATE_TRUNC_TEXT_TIMESTAMPTZ, "truncate_instant"),
    UNIT(F_DATE_TRUNC_TEXT_INTERVAL, "truncate_interval"),
    {F_DATE_TRUNC_TEXT_TIMESTAMPTZ_TEXT, "truncate_instant", .accepts = has_unit_and_zone, .prepare = take_unit},
    {F_DATE_BIN_INTERVAL_TIMESTAMP_TIMESTAMP, "bin_timestamp", .accepts = server_bins_correctly},
    {F_DATE_BIN_INTERVAL_TIMESTAMPTZ_TIMESTAMPTZ, "bin_timestamp", .accepts = server_bins_correctly},

    ZONED(F_TIMESTAMP_TIMESTAMPTZ, "instant_to_local"),
    ZONED(F_DATE_TIMESTAMPTZ, "instant_to_date"),
    ZONED(F_TIME_TIMESTAMPTZ, "instant_to_time"),
    ZONED(F_TIMESTAMPTZ_TIMESTAMP, "local_to_instant"),
    ZONED(F_TIMESTAMPTZ_DATE, "local_to_instant"),
    ZONED(F_TIMESTAMPTZ_PL_INTERVAL, "shift_instant<1>"),
    ZONED(F_TIMESTAMPTZ_MI_INTERVAL, "shift_instant<-1>"),
    ZONED_COMPARISONS(DATE, TIMESTAMPTZ, "local_with_instant"),
    ZONED_COMPARISONS(TIMESTAMP, TIMESTAMPTZ, "local_with_instant"),
    ZONED_COMPARISONS(TIMESTAMPTZ, DATE, "instant_with_local"),
    ZONED_COMPARISONS(TIMESTAMPTZ, TIMESTAMP, "instant_with_local"),
    {F_TIMEZONE_TEXT_TIMESTAMPTZ, "instant_to_local", .accepts = starts_with_zone, .prepare = take_first_zone},
    {F_TIMEZONE_TEXT_TIMESTAMP, "local_to_instant", .accepts = starts_with_zone, .prepare = take_first_zone},
    {F_TIMEZONE_INTERVAL_TIMESTAMPTZ, "apply_offset<1>"},
    {F_TIMEZONE_INTERVAL_TIMESTAMP, "apply_offset<-1>"},
#ifdef F_DATE_ADD_TIMESTAMPTZ_INTERVAL
    ZONED(F_DATE_ADD_TIMESTAMPTZ_INTERVAL, "shift_instant<1>"),
    ZONED(F_DATE_SUBTRACT_TIMESTAMPTZ_INTERVAL, "shift_instant<-1>"),
    {F_DATE_ADD_TIMESTAMPTZ_INTERVAL_TEXT, "shift_instant<1>", .accepts = ends_with_zone, .prepare = take_last_zone},
    {F_DATE_SUBTRACT_TIMESTAMPTZ_INTERVAL_TEXT, "shift_instant<-1>", .accepts = ends_with_zone,
     .prepare = take_last_zone},
#endif
#ifdef F_TIMEZONE_TIMESTAMPTZ
    ZONED(F_TIMEZONE_TIMESTAMPTZ, "instant_to_local"),
    ZONED(F_TIMEZONE_TIMESTAMP, "local_to_instant"),
#endif
};
/* clang-format on */

const BuiltinTable calendar_builtins = {entries, lengthof(entries), "sql/zones", .needs_fallback = true};
