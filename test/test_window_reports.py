"""Windows, percentiles and as-of joins in plain SQL: what is downloaded, what fails, and what stays in PostgreSQL."""

import pytest

from manual import examples
from offload_support import (
    answer,
    assert_agree,
    assert_falls_back,
    assert_like_postgres,
    assert_offloaded,
    assert_wholly_offloaded,
    device_plans,
    not_offloaded,
    operators,
    postgres_answer,
)
from support import Connection, configure, define_f, plan_nodes, use_workers, value

RANKED = "SELECT id, v, row_number() OVER (PARTITION BY series ORDER BY v DESC, id) AS place FROM samples"
HOURLY = "WINDOW w AS (PARTITION BY series ORDER BY ts RANGE '1 hour' PRECEDING)"
CHANGES = f"SELECT id, v / lag(v) OVER w AS change FROM samples {HOURLY}"
LATEST = """SELECT s.id, q.v FROM samples s LEFT JOIN LATERAL (
    SELECT v FROM samples WHERE series = s.series AND ts < s.ts {} ORDER BY ts DESC LIMIT 1) q ON true
    WHERE s.id < 99"""


@pytest.fixture(autouse=True)
def samples(db: Connection) -> None:
    """Sums of `v` are exact, and it is never 0."""
    db.execute("""
        CREATE TABLE samples AS
        SELECT i AS id, i % 5 AS series, timestamp '2024-01-01' + i * interval '7 s' AS ts,
               (1 + i * i % 10007) / 4::float8 AS v
        FROM generate_series(1, 20000) i;
        ANALYZE samples""")
    configure(db, offload="always")


def assert_fails_like_postgres(db: Connection, query: str, sqlstate: str) -> None:
    assert device_plans(db, query, analyze=False), query
    assert postgres_answer(db, query).error == sqlstate
    assert answer(db, query).error == sqlstate


@pytest.mark.parametrize("workers", [0, 2])
def test_the_first_rows_of_each_series_are_neither_all_sorted_nor_downloaded(db, workers):
    use_workers(db, workers, "samples")
    plan = assert_offloaded(db, f"SELECT * FROM ({RANKED}) r WHERE place <= 3")
    assert operators(plan) == ["Window", "Project"]
    assert plan["Device Rows"] == 15 and plan["Device Input"]["Device Rows"] < 200


def test_distinct_on(db):
    plan = assert_offloaded(db, "SELECT DISTINCT ON (series) id, v FROM samples ORDER BY series, ts DESC")
    assert plan["Device Rows"] == plan["Device Input"]["Device Rows"] == 5


@pytest.mark.parametrize(
    "query",
    [
        f"{CHANGES} ORDER BY change DESC NULLS LAST, id LIMIT 10",
        f"SELECT * FROM ({CHANGES}) c ORDER BY change DESC NULLS LAST, id LIMIT 10",
        f"SELECT * FROM ({CHANGES}) c WHERE change > 1000",
    ],
)
def test_few_rows_over_a_window_are_downloaded(db, query):
    plan = assert_offloaded(db, query)
    assert plan["Device Rows"] < 50 and plan["Device Input"]["Device Rows"] == 20000
    db.execute("UPDATE samples SET v = 0 WHERE id = 77")
    assert_fails_like_postgres(db, query, "22012")


def test_a_dropped_row_still_fails(db):
    db.execute("UPDATE samples SET v = 0 WHERE id = 77")
    assert_fails_like_postgres(db, f"{CHANGES} ORDER BY id DESC LIMIT 10", "22012")
    assert_fails_like_postgres(db, f"SELECT * FROM ({CHANGES}) c WHERE id = 1", "22012")


def test_wide_frames_use_every_level_of_the_tree(db):
    frames = ["RANGE '20 hours' PRECEDING", "GROUPS BETWEEN 300 FOLLOWING AND 9000 FOLLOWING"]
    calls = ", ".join(f"sum(id) OVER (ORDER BY ts {frame})" for frame in frames)
    assert_offloaded(db, f"SELECT id, {calls} FROM samples")


@pytest.mark.parametrize(
    ("call", "sqlstate"),
    [
        ("ntile(0) OVER (ORDER BY id)", "22014"),
        ("ntile(series - 1) OVER (ORDER BY id)", "22014"),
        ("nth_value(v, series) OVER (ORDER BY id)", "22016"),
        ("sum(id) OVER (ORDER BY ts RANGE '-1 hour' PRECEDING)", "22013"),
        ("sum(id) OVER (ORDER BY ts RANGE NULL PRECEDING)", "22004"),
        ("sum(id) OVER (ORDER BY ts RANGE '300000 years' PRECEDING)", "22008"),
        ("sum(id) OVER (ORDER BY ts GROUPS -1 PRECEDING)", "22013"),
        ("percentile_cont(1.5) WITHIN GROUP (ORDER BY v)", "22003"),
    ],
)
def test_errors_are_postgresqls(db, call, sqlstate):
    assert_fails_like_postgres(db, f"SELECT {call} FROM samples", sqlstate)
    empty = f"SELECT {call} FROM samples WHERE id < 0"
    assert_agree(answer(db, empty), postgres_answer(db, empty), empty)


def test_ntile_keeps_the_first_argument_that_is_not_null(db):
    """Later ones may be invalid, and one series has none."""
    tiles = "CASE WHEN series > 0 AND id > 40 THEN 50 - id END"
    assert_offloaded(db, f"SELECT id, ntile({tiles}) OVER (PARTITION BY series ORDER BY id) AS tile FROM samples")
    assert_offloaded(db, "SELECT id, ntile(series + 1) OVER () > 0 FROM samples")
    ranked = "SELECT id, ntile(nullif(series, 1)) OVER (ORDER BY id) AS tile FROM samples"
    assert_like_postgres(db, f"SELECT * FROM ({ranked}) r WHERE tile <= 1")


@pytest.mark.parametrize(
    "frame", ["1 FOLLOWING AND 5 FOLLOWING", "1 FOLLOWING AND 1 FOLLOWING", "5 PRECEDING AND 2 PRECEDING"]
)
def test_ties_are_excluded_from_a_frame_without_the_current_row(db, frame):
    """Peers differ only in their places, so the rows are the same in any order of those."""
    calls = ["first_value(k)", "last_value(k)", "nth_value(k, 2)", "nth_value(k, 1 + k % 4)", "count(k)"]
    assert_offloaded(
        db,
        f"""SELECT k, {", ".join(f"{call} OVER w" for call in calls)}
        FROM (SELECT series, id * id % 211 AS k FROM samples WHERE id < 1500) s
        WINDOW w AS (PARTITION BY series ORDER BY k ROWS BETWEEN {frame} EXCLUDE TIES)""",
    )


def test_numerics_that_the_device_cannot_order(db):
    db.execute("CREATE TABLE numbers AS SELECT unnest('{1.5, -2, 1.50, 1e30, 1e-5, -1e30}'::numeric[]) AS n")
    query = "SELECT n, rank() OVER (ORDER BY n DESC) FROM numbers"
    assert_offloaded(db, query)
    for number, reason in [("1e-20", "scales"), ("NaN", "numeric")]:
        db.execute(f"INSERT INTO numbers VALUES ('{number}')")
        assert_falls_back(db, query, reason)


def test_percentiles_of_one_column_share_a_sort(db):
    calls = [f"percentile_cont({share}) WITHIN GROUP (ORDER BY v)" for share in (0.5, 0.99)]
    calls += ["percentile_disc(0.1) WITHIN GROUP (ORDER BY v)", "mode() WITHIN GROUP (ORDER BY v)", "sum(v)"]
    plan = assert_offloaded(db, f"SELECT series, {', '.join(calls)} FROM samples GROUP BY 1")
    assert operators(plan) == ["Window", "Aggregate"]


def test_intervals_are_ordered_by_their_length(db):
    spans = "{1 mon,30 days,720:00,-1 day 25:00,1:00,178000000 years,-178000000 years,NULL}"
    db.execute(f"CREATE TABLE waits AS SELECT unnest('{spans}'::interval[]) AS wait")
    assert_offloaded(db, "SELECT wait, rank() OVER (ORDER BY wait DESC) FROM waits")


@pytest.mark.parametrize("workers", [0, 2])
def test_an_as_of_join_reads_all_partitions(db, workers):
    db.execute("""
        CREATE TABLE parted (LIKE samples) PARTITION BY RANGE (ts);
        CREATE TABLE early PARTITION OF parted FOR VALUES FROM (MINVALUE) TO ('2024-01-01 00:05');
        CREATE TABLE late PARTITION OF parted DEFAULT PARTITION BY LIST (series);
        CREATE TABLE late_0 PARTITION OF late FOR VALUES IN (0);
        CREATE TABLE late_others PARTITION OF late DEFAULT;
        INSERT INTO parted SELECT * FROM samples WHERE id < 900; ANALYZE parted""")
    use_workers(db, workers, "early", "late_0", "late_others")
    plan = assert_offloaded(db, LATEST.format("").replace("v FROM samples WHERE", "v FROM parted WHERE"))
    assert plan["Device Input"]["Build Side"]["Device Rows"] == 899


def test_joins_windows_and_as_of_joins_follow_each_other(db):
    db.execute("CREATE TABLE few AS SELECT * FROM samples WHERE id < 300; ANALYZE few")
    nearest = "LATERAL (SELECT v FROM few WHERE series = b.series AND ts {} a.ts ORDER BY ts {} LIMIT 1)"
    plan = assert_offloaded(
        db,
        f"""SELECT a.id, sum(before.v - after.v) OVER (ORDER BY a.id) FROM few a LEFT JOIN few b ON b.id = 2 * a.id
            LEFT JOIN {nearest.format("<", "DESC")} before ON true LEFT JOIN {nearest.format(">", "")} after ON true""",
    )
    assert [name for name in operators(plan) if name != "Project"] == ["Join", "As-Of Join", "As-Of Join", "Window"]


def test_a_cuda_call_in_an_aggregate_over_percentiles_and_an_as_of_join(db):
    define_f(db)
    db.execute("CREATE INDEX ON samples (series, ts)")
    calls = "sum(cuda_f(q.v)) AS rough, percentile_disc(0.5) WITHIN GROUP (ORDER BY q.v::numeric)"
    query = LATEST.format("").replace("s.id, q.v", calls)
    [plan] = device_plans(db, query)
    assert [name for name in operators(plan) if name != "Project"] == ["As-Of Join", "Window", "Aggregate"]
    assert "Fallback" not in plan
    for select in ("SELECT v", "SELECT v / (id - 9999) AS v"):
        actual = answer(db, query.replace("SELECT v", select))
        assert_agree(actual, postgres_answer(db, query.replace("SELECT v", select).replace("cuda_", "sql_")), query)


@pytest.mark.parametrize("frame", ["", "ROWS 3 PRECEDING", "RANGE '5 min' PRECEDING EXCLUDE CURRENT ROW"])
def test_aggregates_that_keep_a_value_run_over_frames(db, frame):
    db.execute("""
        CREATE TYPE mood AS ENUM ('low', 'high'); CREATE DOMAIN cents AS numeric(9, 2);
        CREATE TABLE kept AS
        SELECT id, series, ts, nullif(v, 2.5) AS v, nullif((id * 7 % 23)::text, '3') COLLATE "C" AS label,
               (id % 11)::char(4) COLLATE "C" AS code, v::cents AS price, md5(v::text)::uuid AS token,
               (enum_range(NULL::mood))[id % 3] AS mood, id * 37 % 101 AS at
        FROM samples WHERE id < 900; ANALYZE kept""")
    columns = ["v"] if frame else ["v", "label", "price", "token", "mood"]
    calls = ["min(label)", "max(code) FILTER (WHERE id > 9)", "kappa.first(v, at)"]
    calls += [f"kappa.last({column}, at)" for column in columns]
    query = (
        f"SELECT id, {' OVER w, '.join(calls)} OVER w FROM kept WINDOW w AS (PARTITION BY series ORDER BY ts {frame})"
    )
    assert "Window" in operators(assert_offloaded(db, query))
    db.execute("UPDATE kept SET label = repeat('0', 64) WHERE id = 5")
    assert_falls_back(db, query, "63 bytes")


def test_an_as_of_join_does_not_fail_for_a_row_that_it_would_never_fetch(db):
    db.execute("CREATE INDEX ON samples (series, ts)")
    assert operators(assert_offloaded(db, LATEST.format("")))[-2:] == ["As-Of Join", "Project"]
    assert_falls_back(db, LATEST.format("").replace("SELECT v", "SELECT v / (id - 9999) AS v"), "division by zero")


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ('SELECT min(id::text COLLATE "en-x-icu") OVER () FROM samples', "collations"),
        ("SELECT array_agg(id) OVER (ORDER BY id ROWS 1 PRECEDING), rank() OVER () FROM samples", "array_agg"),
        ("SELECT percentile_cont(series / 9.0) WITHIN GROUP (ORDER BY v) FROM samples GROUP BY series", "fraction"),
        ('SELECT mode() WITHIN GROUP (ORDER BY series::text COLLATE "en-x-icu") FROM samples', "comparison"),
        (LATEST.format("AND v > s.v"), "other conditions"),
        (LATEST.format("").replace("ON true", "ON q.v > s.v"), "ON condition"),
        (LATEST.format("").replace("SELECT v", "SELECT sqrt((9999 - id)::numeric) AS v"), "could fail"),
    ],
)
def test_what_stays_in_postgresql(db, query, reason):
    db.execute("CREATE INDEX ON samples (series, ts)")
    assert reason in not_offloaded(db, query)


def test_the_cookbook_runs_wholly_on_the_device(db):
    recipes = [example.code.rsplit(";\n\n", 1) for example in examples("docs/cookbook.md")[1:]]
    assert len(recipes) == 4
    for tables, query in recipes:
        db.execute(f"{tables}; ANALYZE {tables.split()[2]}")
        assert_offloaded(db, query)
        kinds = {node["Node Type"] for node in plan_nodes(db, query)}
        assert kinds <= {
            "Custom Scan",
            "Seq Scan",
            "Sort",
            "Subquery Scan",
            "Result",
        }


@pytest.mark.parametrize("key", ["(enum_range(NULL::side))[id % 3]", "md5(nullif(id % 3, 0)::text)::uuid"])
def test_other_keys_of_grouping_sets(db, key):
    db.execute(f"CREATE TYPE side AS ENUM ('sell', 'buy'); CREATE TABLE t AS SELECT *, {key} AS k FROM samples")
    calls = "grouping(series, k), sum(v), count(DISTINCT id % 7)"
    assert_wholly_offloaded(db, f"SELECT series, k, {calls} FROM t GROUP BY CUBE (series, k)")
    constant = value(db, "SELECT k::text FROM t WHERE id = 1")
    assert_wholly_offloaded(
        db, f"SELECT id, CASE WHEN v > 99 THEN k WHEN v > 9 THEN '{constant}' END FROM t WHERE v > 1"
    )


@pytest.mark.parametrize(
    "query",
    [
        "SELECT a, b, grouping(a), grouping(b), rank() OVER (ORDER BY a, b), sum(cash) FROM t GROUP BY ROLLUP (a, b)",
        "SELECT g, most, count(*) FROM t JOIN ({totals}) s ON (t.a, t.b) = (s.a, s.b) GROUP BY 1, 2",
        "WITH s AS MATERIALIZED ({totals}) SELECT g, most, count(*) FROM s GROUP BY 1, 2",
    ],
)
def test_grouping_in_a_source_and_in_its_fallback(db, query):
    """PostgreSQL aggregates money. It hashes the sets for the device, but sorts them for itself."""
    db.execute("""
        CREATE TABLE t AS SELECT 0 AS pad, 1::money AS cash, i % 199 AS b, i % 101 AS a
        FROM generate_series(1, 20000) i;
        CREATE STATISTICS pairs ON a, b FROM t; ANALYZE t; SET work_mem = '256MB'; SET enable_hashjoin = off""")
    totals = "SELECT a, b, grouping(a) AS g, max(cash) AS most FROM t GROUP BY ROLLUP (a, b) HAVING grouping(b) < 2"
    assert_offloaded(db, query.format(totals=totals))


def test_intervals_under_conditions(db):
    db.execute("CREATE TABLE t AS SELECT *, id % 50 * interval '1 min' AS wait FROM samples")
    median = "percentile_cont(0.5) WITHIN GROUP (ORDER BY wait) FILTER (WHERE v > 99)"
    assert_wholly_offloaded(db, f"SELECT series, {median} FROM t GROUP BY ROLLUP (series)")
    assert_wholly_offloaded(db, "SELECT wait, count(*) FROM t GROUP BY ROLLUP (wait)")


def test_the_first_bars(db):
    """PostgreSQL's plan computes every key before its Sort, but only the aggregates of the groups that are fetched."""
    db.execute("SET enable_hashagg = off")
    bars = "SELECT series, date_bin('5 min', ts, '2024-01-01'), {} FROM samples GROUP BY 1, 2 ORDER BY 1, 2 LIMIT 9"
    assert_wholly_offloaded(db, bars.format("kappa.first(v, ts), max(v)"))
    assert_like_postgres(db, bars.format("max(v / (series - 4))"))
    assert_like_postgres(db, bars.format("1 / (max(series) - 4)"))


def test_the_first_rows_of_an_as_of_join_by_a_computed_key(db):
    latest = LATEST.format("").replace("s.id, q.v", "s.id, {} AS change").replace("WHERE s.id < 99", "")
    query = f"{latest} ORDER BY 2 DESC NULLS LAST, 1 LIMIT 5".format
    db.execute("CREATE INDEX ON samples (series, ts)")
    assert assert_offloaded(db, query("s.v / q.v"))["Device Rows"] < 200
    assert_fails_like_postgres(db, query("q.v / (s.id - 777)"), "22012")


def test_logarithms_of_returns_need_device_math(db):
    query = f"SELECT stddev(r) AS rough FROM (SELECT ln(v / lag(v) OVER w) AS r FROM samples {HOURLY}) s"
    assert "kappa.device_math" in not_offloaded(db, query)
    configure(db, device_math="on")
    assert assert_wholly_offloaded(db, query)["Device Rows"] == 1
