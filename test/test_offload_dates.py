"""Fields of dates and times, and time zones, in plain SQL on the device."""

import random
import re

import pytest

from offload_support import (
    answer,
    assert_agree,
    assert_falls_back,
    assert_like_postgres,
    assert_offloaded,
    device_plans,
    postgres_answer,
)
from support import configure, use_workers, value

CLOCK = ["microseconds", "milliseconds", "second", "minute", "hour"]
YEARS = ["year", "decade", "century", "millennium"]
CYCLES = ["day", "week", "month", "quarter", "dow", "isodow", "doy"]
UNITS = [*CLOCK, "day", "week", "month", "quarter", *YEARS]
SPAN_UNITS = [unit for unit in UNITS if unit != "week"]
COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]

# These have changes at midnight, of half an hour, of a whole day, backwards in summer, and by a rule without a start.
CHANGING_ZONES = [
    "America/New_York",
    "America/Sao_Paulo",
    "Australia/Lord_Howe",
    "Pacific/Apia",
    "Europe/Dublin",
    "Africa/Casablanca",
    "AAA3:30BBB,M3.2.0,M11.1.0",
]
FIXED_ZONES = ["UTC", "Asia/Kathmandu", "<-09:30>9:30"]
ZONED = [
    "z::timestamp",
    "z::date",
    "z::time",
    "t::timestamptz",
    "d::timestamptz",
    "z + i",
    "z - i",
    *(f"{a} {test} {b}" for a, b in ["zt", "tz", "zd", "dz"] for test in COMPARISONS),
    *(f"date_trunc('{unit}', z)" for unit in ["second", "minute", "hour", "day", "week", "month", "year"]),
    *(f"date_part('{field}', z)" for field in ["second", "hour", "year", "epoch", "julian", "timezone_minute"]),
    *(f"extract({field} FROM z)" for field in ["minute", "dow", "timezone", "timezone_hour"]),
]


@pytest.fixture(autouse=True)
def moments(db):
    db.execute("CREATE TABLE moments (d date, t timestamp, z timestamptz, c time, i interval); SET TimeZone = UTC")
    configure(db, offload="always")
    use_workers(db, 0)


def select(expressions, rest=""):
    return f"SELECT *, {', '.join(expressions)} FROM moments {rest}"


def assert_computed(db, query):
    """Assert the answer, and that PostgreSQL gave the device nothing but columns."""
    assert_offloaded(db, query)
    node = value(db, f"EXPLAIN (VERBOSE, FORMAT JSON) {query}")[0]["Plan"]
    while "Plans" in node:
        node = node["Plans"][0]
    assert "Filter" not in node and all(re.fullmatch(r"[\w.]+", output) for output in node["Output"]), node


def assert_same_outcome(db, query):
    assert_agree(answer(db, query), postgres_answer(db, query), query)


def add_timestamps(db, source):
    """Add a row for each timestamp x, with an interval of either sign."""
    db.execute(f"""
        SELECT setseed(0.5);
        INSERT INTO moments
        SELECT x, x, x, x, make_interval(0, (random() * 6 - 3)::int4 / 2 * 7, 0, (random() * 6 - 3)::int4, 0, 0,
                                         (random() * 4 - 2)::int4 * random() * 1e5)
        FROM ({source}) s(x)""")


def add_calendar(db):
    """Add the turns of years and of Februaries in all kinds of year, random times, and a row of NULLs."""
    years = [-4711, -4001, -4000, -1001, -1000, -401, -101, -100, -12, -11, -10, -5, -2, -1, 1, 2, 10, 100, 101, 1000]
    years += [1001, 1600, 1900, 1970, *range(1999, 2029), 2100, 2400, 9999, 10000, 200000]
    add_timestamps(
        db,
        f"""SELECT make_date(y, m, 1) + k * interval '1 day' - e * interval '1 us'
            FROM unnest(ARRAY{years}) y, unnest(ARRAY[1, 3]) m, generate_series(-4, 4) k, generate_series(0, 1) e""",
    )
    draw = random.Random(1)
    days = [draw.randrange(-2_400_000, 10 ** draw.randint(1, 8)) for _ in range(1000)]
    times = [f"{day} days {draw.randrange(86400 * 10**6)} us" for day in days]
    add_timestamps(db, f"SELECT timestamp '2000-01-01' + unnest(ARRAY{times}::interval[]) UNION ALL SELECT NULL")


def add_infinities(db):
    add_timestamps(db, "VALUES (timestamp 'infinity'), ('-infinity')")


def test_fields_of_dates(db):
    add_calendar(db)
    db.execute("""
        INSERT INTO moments (d) SELECT date '4714-11-24 BC' + k FROM generate_series(0, 50) k
        UNION ALL SELECT date '5874897-12-31' - k FROM generate_series(0, 50) k""")
    fields = [*CYCLES, *YEARS, "isoyear", "julian", "epoch"]
    assert_computed(db, select(f"extract({field} FROM d)" for field in fields))


def test_a_year_as_a_grouping_key(db):
    add_calendar(db)
    add_infinities(db)
    query = """SELECT extract(year FROM d), count(*) FROM moments
               WHERE d > '-infinity' AND d <= date '{}' - interval '90 days' GROUP BY 1"""
    assert_computed(db, query.format("2020-12-01"))
    assert_falls_back(db, query.format("infinity"), "beyond the device's range")


def test_dates_too_late_for_a_timestamp_compare_with_one(db):
    db.execute("""
        INSERT INTO moments (d, t) SELECT d::date, t::timestamp
        FROM unnest('{-infinity, 4714-11-24 BC, 294276-12-31, 294277-01-01, 5874897-12-31, infinity}'::text[]) d,
             unnest('{-infinity, 4714-11-24 BC, 294276-12-31, 294276-12-31 23:59:59.999999, infinity}'::text[]) t""")
    assert_computed(db, select(f"{a} {test} {b}" for a, b in ["dt", "td"] for test in COMPARISONS))


def test_fields_and_units_of_timestamps(db):
    add_calendar(db)
    assert_computed(db, select(f"extract({field} FROM t)" for field in [*CLOCK, "week", "century", "epoch"]))
    db.execute("DELETE FROM moments WHERE t < '4000-01-01 BC'")
    add_infinities(db)
    parts = [f"date_part('{field}', t)" for field in [*CLOCK, *CYCLES, *YEARS, "isoyear", "julian", "epoch"]]
    query = select([*parts, *(f"date_trunc('{unit}', t)" for unit in UNITS), "date_part('doy', d)"])
    assert_computed(db, query)
    # One has no millennium to start from, and the other's epoch overflows.
    for edge in ["4714-11-24 BC", "294276-12-31 23:59:59.999999"]:
        db.execute(f"TRUNCATE moments; INSERT INTO moments (t) VALUES ('{edge}')")
        assert_same_outcome(db, query)


def test_fields_and_units_of_times_and_intervals(db):
    draw = random.Random(2)

    def signed(digits):
        return draw.randint(-(10 ** draw.randint(0, digits)), 10 ** draw.randint(0, digits))

    spans = [f"{signed(6):+} months {signed(7):+} days {signed(17):+} us" for _ in range(1000)]
    db.execute(f"""
        INSERT INTO moments (c, i) SELECT time '00:00' + i, i FROM unnest(ARRAY{spans}::interval[]) i
        UNION ALL VALUES (time '24:00', interval '0'), (NULL, NULL)""")
    fields = [*((field, "c") for field in ["milliseconds", "hour", "epoch"]), *((field, "i") for field in CLOCK)]
    fields += [(field, "i") for field in ["day", "month", *YEARS, "epoch"]]
    parts = [f"extract({field} FROM {of}), date_part('{field}', {of})" for field, of in fields]
    parts += [f"date_part('epoch', date_trunc('{unit}', i))" for unit in SPAN_UNITS]
    assert_computed(db, select(parts))
    quarters = select(["extract(quarter FROM i)"])
    assert_falls_back(db, quarters)
    db.execute("DELETE FROM moments WHERE extract(year FROM i) < 0 OR extract(month FROM i) < 0")
    assert_computed(db, quarters)


def test_spellings_of_a_field(db):
    add_calendar(db)
    for spelling in ["YEAR", "yrs", "y"]:
        assert_computed(db, select([f"date_part('{spelling}', t)"]))
    unknown = ["date_part('yearly', t)", "date_part('now', t)", "date_part('timezone', t)", "extract(hour FROM d)"]
    unknown += ["date_trunc('mm', t)", "date_trunc('dow', t)", "date_trunc('week', i)", "extract(day FROM c)"]
    for expression in [*unknown, "z AT TIME ZONE 'Nowhere'", "date_trunc('day', z, 'Nowhere')"]:
        query = select([expression])
        assert postgres_answer(db, query).error
        assert_same_outcome(db, query)
    for expression in ["extract(julian FROM t)", "date_part(CASE WHEN d > t THEN 'day' ELSE 'year' END, t)"]:
        assert not device_plans(db, select([expression]))


def test_date_bin(db):
    add_calendar(db)
    add_infinities(db)
    query = select(["date_bin('{0}', t, '{1}')", "date_bin('{0}', z, '{1}')"])
    for stride, origin in [("1 day", "2001-01-01"), ("1 us", "1970-01-01"), ("7 days -1.5 s", "0044-03-15 12:00 BC")]:
        assert_computed(db, query.format(stride, origin))
    refused = [(stride, "2001-01-01") for stride in ["0", "-1 s", "1 month", "200000000 days", "100000000 days"]]
    for stride, origin in [*refused, ("1 day", "infinity"), ("1 day", "294276-01-01")]:
        failing = query.format(stride, origin)
        assert postgres_answer(db, failing).error
        assert_same_outcome(db, failing)


def add_changes(db):
    """Add the times around some changes of the session's zone, as instants and as local times, and random ones."""
    db.execute("""
        SELECT setseed(0.25);
        WITH days AS (
            SELECT day FROM unnest(ARRAY[1883, 1916, 1945, 1986, 2011, 2018, 2037, 2038, 2098]) y,
                 generate_series(0, 365) k,
                 LATERAL (SELECT make_timestamptz(y, 1, 1, 0, 0, 0, 'UTC') + k * interval '24 h') s(day)
            WHERE date_part('timezone', day) <> date_part('timezone', day + interval '24 h')),
        instants AS (
            SELECT day + k * interval '30 min' - e * interval '1 us' AS z
            FROM days, generate_series(-2, 50) k, generate_series(0, 1) e
            UNION ALL SELECT timestamptz '1802-01-01' + random() * interval '2590000 h' FROM generate_series(1, 200)
            UNION ALL VALUES (timestamptz 'infinity'), ('-infinity'), (NULL))
        INSERT INTO moments (d, t, z, i)
        SELECT t, t, z, ('{1 day, -1 day 1 h, 1 mon, -7 mons 2 days, 90 min}'::interval[])[1 + floor(random() * 5)]
        FROM instants, LATERAL (VALUES (z::timestamp), ((z - interval '24 h')::timestamp + interval '1 day')) s(t);
        INSERT INTO moments (z, i) SELECT z - i, i FROM moments WHERE random() < 0.3""")


@pytest.mark.parametrize("zone", [*CHANGING_ZONES, *FIXED_ZONES])
def test_the_zone_of_the_session(db, zone):
    db.execute(f"SET TimeZone = '{zone}'")
    add_changes(db)
    if zone in FIXED_ZONES:
        add_calendar(db)
    assert_computed(db, select(ZONED))


def test_times_beyond_the_table_of_a_zone(db):
    db.execute("SET TimeZone = 'America/New_York'")
    add_timestamps(db, "VALUES (timestamp '0044-03-15 BC'), ('1700-06-01'), ('2099-12-31')")
    assert_computed(db, select(ZONED))
    add_timestamps(db, "VALUES (timestamp '2200-07-01')")
    assert_falls_back(db, select(ZONED), "beyond the device's range")
    for zone in ["Asia/Tokyo", "<-12>12", "AAA3:30BBB,M3.2.0,M11.1.0"]:
        for edge in ["4714-11-24 BC", "1700-07-01", "294276-12-31 23:00"]:
            db.execute(f"""
                SET TimeZone = '{zone}'; TRUNCATE moments;
                INSERT INTO moments (d, t, z, i) VALUES ('{edge}', '{edge}', '{edge} UTC', '0')""")
            assert_same_outcome(db, select(ZONED))


def test_named_zones(db):
    db.execute("SET TimeZone = 'Europe/Berlin'")
    add_changes(db)
    query = select(["z AT TIME ZONE '{0}'", "t AT TIME ZONE '{0}'", "date_trunc('day', z, '{0}')"])
    for session in ["Europe/Berlin", "Asia/Tokyo"]:
        db.execute(f"SET TimeZone = '{session}'")
        for zone in ["europe/berlin", "UTC", "PDT", "JST", "+03:30", "UTC-2"]:
            assert_computed(db, query.format(zone))
    # The first is an abbreviation as well as a zone, and the second has meant several offsets.
    for zone in ["CET", "MSK"]:
        assert_like_postgres(db, query.format(zone))
    assert_same_outcome(db, query.format("right/Europe/Berlin"))  # counts leap seconds, where it is installed
    offsets = select(["z AT TIME ZONE interval '{0}'", "t AT TIME ZONE interval '{0}'"])
    assert_computed(db, offsets.format("-03:30:01.9"))
    assert answer(db, offsets.format("1 day")).error == "22023"


def test_calls_that_later_versions_have(db):
    if db.info.server_version < 170000:
        pytest.skip("needs PostgreSQL 17")
    db.execute("SET TimeZone = 'Europe/Berlin'")
    add_changes(db)
    moves = [f"{move}(z, i{zone})" for move in ["date_add", "date_subtract"] for zone in ["", ", 'Europe/London'"]]
    assert_computed(db, select([*moves, "z AT LOCAL", "t AT LOCAL"]))
    db.execute("INSERT INTO moments (z, i) VALUES ('2020-01-01', 'infinity')")
    assert_falls_back(db, select(ZONED))


def test_a_prepared_statement_follows_the_zone(db):
    add_timestamps(db, "SELECT generate_series(timestamp '2024-03-30', '2024-04-01', '1 h')")
    query = "SELECT date_trunc('day', z), count(*) FROM moments GROUP BY 1"
    db.execute(f"SET plan_cache_mode = force_generic_plan; PREPARE days AS {query}")
    answers = []
    for zone in ["UTC", "Europe/Berlin", "Asia/Kolkata"]:
        db.execute(f"SET TimeZone = '{zone}'")
        answers.append(answer(db, query, "EXECUTE days"))
        (plan,) = device_plans(db, "EXECUTE days")
        assert "Fallback" not in plan
    for zone, actual in zip(["UTC", "Europe/Berlin", "Asia/Kolkata"], answers, strict=True):
        db.execute(f"SET TimeZone = '{zone}'")
        assert_agree(actual, postgres_answer(db, query), zone)


def test_lists_and_distinctness_across_types(db):
    db.execute("SET TimeZone = 'Europe/Berlin'")
    add_timestamps(db, "SELECT generate_series(timestamp '2024-03-30', '2024-04-01', '1 h')")
    tests = ["z IS DISTINCT FROM t", "NULLIF(z, d)", "z = ANY ('{2024-03-31}'::date[])", "CASE z WHEN d THEN 1 END"]
    assert_like_postgres(db, select(tests))
