#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "parser/scansup.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "compat.h"
#include "types/builtins/calendar_zones.h"

/* Changes that go on for ever are listed for these years. */
#define FIRST_YEAR 1800
#define LAST_YEAR 2100
#define MOST_PERIODS 1024
#define UNKNOWN_OFFSET PG_INT64_MIN
#define UNIX_TIME_OF_2000 ((int64)(POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * SECS_PER_DAY)

/* In microseconds, as timestamps are. */
typedef struct Periods {
    int count;
    int64 starts[MOST_PERIODS];
    int64 offsets[MOST_PERIODS];
} Periods;

typedef struct KnownZone {
    const pg_tz *zone;
    Datum table;
    struct KnownZone *next;
} KnownZone;

/* PostgreSQL never frees or reloads a zone, and its own copy is larger than this one. */
static KnownZone *known_zones;

pg_tz *zone_named(const text *name) {
    char buffer[TZ_STRLEN_MAX + 1];
    int offset;
    int kind;

    text_to_cstring_buffer(name, buffer, sizeof(buffer));
    if (!decode_zone_abbreviation(downcase_truncate_identifier(buffer, (int)strlen(buffer), false), &kind, &offset))
        return NULL;
    if (kind == TZ || kind == DTZ)
        return pg_tzset_offset(-offset);
    return kind == UNKNOWN_FIELD ? pg_tzset(buffer) : NULL;
}

static pg_time_t new_year(int year) {
    return (pg_time_t)(date2j(year, 1, 1) - UNIX_EPOCH_JDATE) * SECS_PER_DAY;
}

static bool has_offset(const pg_tz *zone, pg_time_t time, long offset) {
    const struct pg_tm *local = pg_localtime(&time, zone);

    return local && local->tm_gmtoff == offset;
}

static void add_period(Periods *periods, pg_time_t start, int64 offset) {
    periods->starts[periods->count] = (start - UNIX_TIME_OF_2000) * USECS_PER_SEC;
    periods->offsets[periods->count++] = offset;
}

/* PostgreSQL converts to and from local time by separate routines. A period has an offset only if they agree. */
static void list_periods(const pg_tz *zone, Periods *periods) {
    pg_time_t start = new_year(JULIAN_MINYEAR);

    while (start < new_year(LAST_YEAR + 2) && periods->count < MOST_PERIODS - 1) {
        long offset;
        long next_offset;
        int is_summer;
        pg_time_t end;
        int found = pg_next_dst_boundary(&start, &offset, &is_summer, &end, &next_offset, &is_summer, zone);
        bool is_known;

        if (found < 0)
            break;
        if (!found)
            end = new_year(JULIAN_MAXYEAR);
        is_known = end > new_year(FIRST_YEAR) && has_offset(zone, start, offset) && has_offset(zone, end - 1, offset);
        add_period(periods, start, is_known ? offset * USECS_PER_SEC : UNKNOWN_OFFSET);
        if (!found)
            return;
        start = Max(end, new_year(FIRST_YEAR));
    }
    add_period(periods, Min(start, new_year(LAST_YEAR + 3)), UNKNOWN_OFFSET);
}

static Datum make_table(pg_tz *zone) {
    Periods *periods = palloc0(sizeof(Periods));
    Datum *items = palloc(sizeof(Datum) * 2 * MOST_PERIODS);

    /* A zone that counts leap seconds is not acceptable. */
    if (zone && pg_tz_acceptable(zone))
        list_periods(zone, periods);
    for (int i = 0; i < periods->count; i++) {
        items[i] = Int64GetDatum(periods->starts[i]);
        items[periods->count + i] = Int64GetDatum(periods->offsets[i]);
    }
    return PointerGetDatum(
        construct_array(items, 2 * periods->count, INT8OID, sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
}

Const *zone_table(pg_tz *zone) {
    KnownZone *known = known_zones;

    while (known && known->zone != zone)
        known = known->next;
    if (!known) {
        Datum table = make_table(zone);
        MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

        known = palloc(sizeof(KnownZone));
        *known = (KnownZone){zone, datumCopy(table, false, -1), known_zones};
        known_zones = known;
        MemoryContextSwitchTo(caller);
    }
    return makeConst(INT8ARRAYOID, -1, InvalidOid, -1, known->table, false, false);
}
