"""A group's state is right wherever it was kept: by a thread, by a block, in a spare cell's tally, or under a lock."""

import statistics

import pytest

from offload_support import assert_offloaded
from support import analyzed, assert_close, assert_reduced, configure, define_same, fails, plan_nodes, rows, twin

ROWS = 60_000


@pytest.fixture(autouse=True)
def functions(db):
    define_same(db)


def load(db, keys, value, kind="float8"):
    db.execute("DROP TABLE IF EXISTS t")
    db.execute(f"""
        CREATE TABLE t AS SELECT (i * 7919 % {keys})::int4 AS g, ({value})::{kind} AS v
        FROM generate_series(1::int8, {ROWS}) i""")


def by_group(aggregates):
    return f"SELECT cuda_same(g), {aggregates} FROM t GROUP BY 1 ORDER BY 1"


# Within a thread's places, within a block's, past those, and past the groups that have spare cells.
KEY_COUNTS = [3, 40, 1500, 17_000]
FLOATS = by_group("avg(v), stddev(v), var_pop(v), sum(v), min(v), max(v), count(v)")
SPECIAL = "CASE i % 5003 WHEN 0 THEN 'NaN' WHEN 1 THEN 'Infinity' WHEN 2 THEN '-Infinity' WHEN 3 THEN 1e120::float8"


@pytest.mark.parametrize("keys", KEY_COUNTS)
def test_floats(db, keys):
    for special in [SPECIAL, "CASE WHEN false THEN 0"]:
        load(db, keys, f"{special} ELSE CASE WHEN i % 11 > 0 THEN i * i % 1009 / 8.0::float8 - 20 END END")
        assert_reduced(db, FLOATS)
        assert_close(db, FLOATS, tolerance=1e-10)


@pytest.mark.parametrize("keys", KEY_COUNTS)
def test_integers_carry_between_words(db, keys):
    extremes = "WHEN 0 THEN 9223372036854775807 WHEN 1 THEN -9223372036854775808 WHEN 2 THEN NULL WHEN 3 THEN -1"
    load(db, keys, f"CASE i * i % 1009 % 7 {extremes} ELSE (i % 17 - 8) * 1000000000000000000 + i END", "int8")
    query = by_group("sum(v), avg(v), var_pop(v), min(v), max(v), count(*)")
    assert_reduced(db, query)
    assert rows(db, query) == rows(db, twin(query))


@pytest.mark.parametrize("keys", KEY_COUNTS)
def test_numerics_of_which_some_are_too_long_for_a_tally(db, keys):
    load(db, keys, "CASE WHEN i / 9000 % 2 = 0 THEN i / 7.0 ELSE i * 0.01 END", "numeric")
    query = by_group("sum(v), count(*)")
    assert_reduced(db, query)
    assert rows(db, query) == rows(db, twin(query))


@pytest.mark.parametrize("keys", [40, 1500])
def test_variance_far_from_zero(db, keys):
    load(db, keys, "1e9 + i * i % 1009 / 1024.0::float8")
    expected = {key: statistics.stdev(values) for key, values in rows(db, "SELECT g, array_agg(v) FROM t GROUP BY 1")}
    assert {row[0]: row[2] for row in rows(db, FLOATS)} == pytest.approx(expected, rel=1e-5)


def test_equal_values_have_no_spread(db):
    load(db, 1500, "1e9 + i * 7919 % 1500")
    assert {row[2] for row in rows(db, FLOATS)} == {0}


def test_a_sum_of_negative_zeros_is_negative(db):
    load(db, 1500, "'-0'")
    assert {str(row[4]) for row in rows(db, FLOATS)} == {"-0.0"}


def test_only_equal_arguments_and_filters_share_a_state(db):
    load(db, 40, "i * i % 1009")
    query = by_group("avg(v), stddev(v) FILTER (WHERE v > 9), avg(v + 1), var_samp(v), avg(v) FILTER (WHERE v > 9)")
    assert_reduced(db, query)
    assert_close(db, query)


def test_avg_alone_overflows_where_postgresql_does(db):
    query = by_group("avg(v)")
    for values in ["1e200", "1e200, 1e200", "1, 1e150, -3"]:
        db.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 1 AS g, unnest('{{{values}}}'::float8[]) AS v")
        assert_reduced(db, query)
        assert_close(db, query)
    db.execute("INSERT INTO t VALUES (1, 1e200)")
    for either in [twin(query), query]:
        with fails("22003", "overflow"):
            db.execute(either)


def test_an_aggregate_of_built_in_functions_stays_with_postgresql(db):
    """Its COMBINEFUNC is not associative, which a serial plan never shows."""
    load(db, 3, "i % 1000", "int4")
    db.execute("CREATE AGGREGATE difference(int4) (STYPE = int4, SFUNC = int4mi, COMBINEFUNC = int4mi)")
    query = "SELECT g, difference(v) FROM t GROUP BY 1 ORDER BY 1"
    configure(db, offload="off")
    expected = rows(db, query)
    configure(db, offload="always")
    assert rows(db, query) == expected


def test_groups_are_finished_on_the_device_for_a_later_step(db):
    load(db, 40, "CASE WHEN i * 7919 % 40 > 1 OR i = 39 THEN i * i % 1009 / 8.0 END", "real")
    names = ["avg", "var_pop", "var_samp", "stddev_pop", "stddev_samp", "sum", "min", "count"]
    inner = ", ".join(f"{name}(v) AS {name}" for name in names)
    outer = ", ".join(f"count({name}), max({name}), min({name})" for name in names)
    query = f"SELECT {outer} FROM (SELECT g, {inner} FROM t GROUP BY g) AS groups"
    configure(db, offload="off")
    expected = rows(db, query)
    configure(db, offload="always")
    providers = [node.get("Custom Plan Provider", node["Node Type"]) for node in plan_nodes(db, query)]
    assert providers.count("KappaPlan") == 1 and "Aggregate" not in providers
    assert list(rows(db, query)[0]) == pytest.approx(list(expected[0]), rel=1e-10)


@pytest.mark.parametrize("groups", [50, 3000])
def test_threads_that_skip_rows_while_their_block_pools_its_groups(db, device, groups):
    """A GPU's threads get several rows each only from a large cached table."""
    count = 3_000_000 if device == "gpu" else 50_000
    db.execute(f"""
        CREATE TABLE wide AS SELECT abs(hashint4(i) % {groups}) AS k, hashint4(-i) % 100 AS n, i % 64 / 4::float8 AS v
        FROM generate_series(1, {count}) i""")
    db.execute("VACUUM (FREEZE, ANALYZE) wide")
    db.execute("SELECT kappa.cache('wide')")
    define_same(db)
    query = "SELECT k, count(*), sum(n), min(n), stddev(v) FROM wide WHERE cuda_same(n) > -80 GROUP BY k ORDER BY k"
    assert analyzed(db, query, "KappaPlan")["Rows From Cache"] == count
    assert_close(db, query, tolerance=1e-10)


def cache_many(db, query, expected_groups):
    db.execute(f"CREATE TABLE many AS {query}")
    db.execute(f"ALTER TABLE many ALTER k SET (n_distinct = {expected_groups})")
    db.execute("VACUUM (FREEZE, ANALYZE) many")
    db.execute("SELECT kappa.cache('many')")


@pytest.mark.parametrize("key", ["i / 4", "abs(hashint4(i)) % 300000"])
def test_more_groups_than_the_first_table_has_room_for(db, key):
    """The planner expects few, so a small table is tried first. Its overflow ends some threads of a block."""
    cache_many(db, f"SELECT {key} AS k, i::numeric(9, 2) AS n FROM generate_series(1, 1100000) i", expected_groups=10)
    configure(db, offload="always")
    plan = assert_offloaded(db, "SELECT count(*), max(s) FROM (SELECT sum(n) AS s FROM many GROUP BY k) sums")
    assert plan["Rows From Cache"] == 1_100_000
    db.execute("DROP TABLE many")


def test_memory_follows_the_expected_groups_and_not_the_rows(db):
    cache_many(db, "SELECT i % 66000 AS k FROM (SELECT generate_series(1, 4400000) i) n", expected_groups=66000)
    configure(db, offload="always")
    plan = assert_offloaded(db, "SELECT count(*), max(n) FROM (SELECT count(*) AS n FROM many GROUP BY k) counts")
    assert plan["Rows From Cache"] == 4_400_000
    assert plan["Peak Device Memory"] < 40 << 20
    db.execute("DROP TABLE many")


@pytest.mark.parametrize("key", ["i / 8", "abs(hashint4(i)) % 300000"])
def test_memory_follows_the_groups_of_rows_that_take_several_launches(db, key):
    """The planner's estimate is of no use, and under this limit a launch can take about a third of the rows."""
    cache_many(db, f"SELECT {key} AS k FROM (SELECT generate_series(1, 2400000) i) n", expected_groups=10)
    configure(db, offload="always", device_memory_limit="400MB")
    plan = assert_offloaded(db, "SELECT count(*), max(n) FROM (SELECT count(*) AS n FROM many GROUP BY k) counts")
    assert plan["Rows From Cache"] == 2_400_000
    assert plan["Peak Device Memory"] < 64 << 20
    db.execute("DROP TABLE many")


def test_large_states_whose_rows_are_dealt_out_by_key(db, device):
    """Twelve sums exceed a thread's places on either device. Half the rows have one key, and some tiles are empty."""
    count = 3_000_000 if device == "gpu" else 40_000
    db.execute(f"""
        CREATE TABLE wide AS SELECT i, greatest(hashint4(i), 0) AS h, nullif(i % 1000 / 8.0, 3)::numeric(9, 3) AS v
        FROM generate_series(1, {count}) i""")
    db.execute("SELECT kappa.cache('wide')")
    configure(db, offload="always")
    sums = ", ".join(f"sum(v + {n})" for n in range(12))
    for keys, kept in [(1, 100), (4, 97), (60, 100), (70, 30), (5000, 100), (4, 0)]:
        assert_offloaded(
            db, f"SELECT h % {keys}, {sums} FROM wide WHERE i % 100 < {kept} AND i / 9000 % 7 <> 2 GROUP BY 1"
        )
