"""KappaPlan gives PostgreSQL's own answers for the built-in aggregates, whatever the values, chunks and workers."""

import statistics

import pytest

from aggregate_support import SUMS, TOTAL
from support import (
    analyzed,
    assert_close,
    assert_reduced,
    assert_reduced_same,
    assert_same,
    configure,
    create_points,
    define_picky,
    define_same,
    fails,
    plan_nodes,
    prepare_points,
    rows,
    twin,
    use_workers,
)

STATISTICS = ["sum", "avg", "min", "max", "stddev", "var_pop"]
OTHER_NAMES = ["count", "stddev_pop", "stddev_samp", "variance", "var_samp"]

# The values of each group: none that count, one, equal ones, the extremes, and mixtures.
INTEGERS = ["NULL,NULL", "7", "5,5,5", "{high},{high},{high}", "{low},{low},NULL", "{low},{high},1", "1,2,4,NULL,-90"]
FLOATS = ["NULL,NULL", "0.1", "2.5,2.5,2.5", "1,2,4,NULL,-90.5", "Infinity", "Infinity,1,2", "-Infinity,Infinity"]
FLOATS += ["NaN", "1,NaN,-Infinity", "-0,-0", "1e-40,3e-40"]


@pytest.fixture(autouse=True)
def points(db):
    prepare_points(db)
    define_same(db)


def load_groups(db, kind, groups):
    """Create the table t, with the group's number in g and its values in v."""
    db.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t (g int4, v {kind})")
    for number, values in enumerate(groups):
        db.execute(f"INSERT INTO t SELECT {number}, unnest('{{{values}}}'::{kind}[])")


def by_group(names):
    return f"SELECT cuda_same(g), {', '.join(f'{name}(v)' for name in names)} FROM t GROUP BY 1 ORDER BY 1"


def each_chunking(db):
    """Yield with all rows in one chunk, and then with every row in its own, so that states are merged too."""
    for chunk_rows in [65536, 1]:
        configure(db, chunk_rows=chunk_rows)
        yield


@pytest.mark.parametrize(("kind", "bits"), [("int2", 15), ("int4", 31), ("int8", 63)])
def test_integers_to_the_last_digit(db, kind, bits):
    load_groups(db, kind, [values.format(low=-(2**bits), high=2**bits - 1) for values in INTEGERS])
    db.execute("INSERT INTO t SELECT 100 + i % 50, i * i % 1009 * (i % 50 - 20) FROM generate_series(1, 300) i")
    query = by_group(STATISTICS + OTHER_NAMES)
    assert_reduced(db, query)
    for _ in each_chunking(db):
        assert_close(db, query)


@pytest.mark.parametrize("kind", ["real", "float8"])
def test_floats_with_nan_and_infinities(db, kind):
    load_groups(db, kind, FLOATS)
    assert_reduced(db, by_group(STATISTICS))
    for _ in each_chunking(db):
        assert_close(db, by_group(STATISTICS))


def test_booleans_dates_and_times(db):
    db.execute("""
        CREATE TABLE t (g int4, b bool, d date, c time, s timestamp, z timestamptz);
        INSERT INTO t VALUES (0, NULL, NULL, NULL, NULL, NULL), (1, NULL, NULL, NULL, NULL, NULL),
          (1, true, '1999-12-31', '24:00', '1066-10-14 09:00', '1970-01-01'),
          (1, true, '0044-03-15 BC', '1:00', 'now', 'now'),
          (2, true, 'infinity', '0:00', '-infinity', 'infinity'), (2, false, '-infinity', '0:01', 'infinity', 'epoch'),
          (3, false, '2000-01-01', '0:00', '2000-01-01', '2000-01-01')""")
    extremes = ", ".join(f"min({name}), max({name})" for name in "dcsz")
    for _ in each_chunking(db):
        assert_reduced_same(db, f"SELECT cuda_same(g), bool_and(b), bool_or(b), every(b), {extremes} FROM t GROUP BY 1")


def test_count_takes_any_type(db):
    db.execute("""
        CREATE TYPE pair AS (a int4, b int4);
        CREATE TABLE t AS
        SELECT 1 AS g, * FROM (VALUES ('a', 1.5, '{1,NULL}'::int4[], (NULL, NULL)::pair, '{}'::jsonb),
                                      (NULL, NULL, NULL, NULL, NULL)) v(s, n, a, p, j)""")
    assert_reduced_same(
        db, "SELECT cuda_same(g), count(s), count(n), count(a), count(p), count(j), count(t) FROM t GROUP BY 1"
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_empty_and_all_null_input(db, workers):
    use_workers(db, workers, "points")
    queries = [
        "SELECT count(x), avg(cuda_f(x)), max(x), sum(id), avg(id), stddev(id) FROM points",
        SUMS,
        TOTAL + " WHERE cuda_f(y) < 0",
    ]
    for change in ["UPDATE points SET x = NULL, id = NULL", "TRUNCATE points"]:
        db.execute(change)
        for query in queries:
            assert_reduced_same(db, query)
    assert rows(db, TOTAL) == [(None, 0)]
    assert rows(db, SUMS) == []


def test_real_values_near_their_limit(db):
    load_groups(db, "real", ["3e38,3e38,3.4e38", "-3e38,3e38", "-3e38,-3e38"])
    assert_reduced(db, by_group(["avg", "stddev"]))
    assert_reduced(db, by_group(STATISTICS))
    for _ in each_chunking(db):
        assert_close(db, by_group(["avg", "stddev"]))
        for query in [by_group(STATISTICS), twin(by_group(STATISTICS))]:
            with fails("22003", "overflow"):
                db.execute(query)
    load_groups(db, "real", ["3e38", "-3e38,3e38", "1.5e38,1.5e38"])
    assert_close(db, by_group(STATISTICS))


@pytest.mark.parametrize(
    ("name", "values"), [("sum", "1e308,1e308"), ("avg", "1e308,1e308"), ("stddev", "1e200,-1e200")]
)
def test_float8_overflow(db, name, values):
    load_groups(db, "float8", [values])
    assert_reduced(db, by_group([name]))
    for _ in each_chunking(db):
        for query in [by_group([name]), twin(by_group([name]))]:
            with fails("22003", "overflow"):
                db.execute(query)


@pytest.mark.parametrize("workers", [0, 2])
def test_huge_mean_and_tiny_spread(db, workers):
    # The sum of squares less the squared sum would lose every digit here.
    db.execute(
        "CREATE TABLE t AS SELECT 0 AS g, 1e9::float8 + i * 7 % 101 / 128.0 AS v FROM generate_series(1, 20000) i"
    )
    use_workers(db, workers, "t")
    assert_reduced(db, by_group(STATISTICS))
    values = [v for (v,) in rows(db, "SELECT v FROM t")]
    for chunk_rows in [65536, 100]:
        configure(db, chunk_rows=chunk_rows)
        found = dict(zip(STATISTICS, rows(db, by_group(STATISTICS))[0][1:], strict=True))
        assert found["avg"] == pytest.approx(statistics.fmean(values), rel=1e-14)
        assert found["stddev"] == pytest.approx(statistics.stdev(values), rel=1e-6)
        assert found["var_pop"] == pytest.approx(statistics.pvariance(values), rel=1e-6)


def test_avg_beside_stddev_and_repeated_aggregates(db):
    # PostgreSQL gives the first three one state, but not the one with a FILTER.
    query = """SELECT cat, avg(cuda_f(x)), stddev(cuda_f(x)), avg(cuda_f(x)) + 1, avg(cuda_f(x)) FILTER (WHERE y > 50)
               FROM points GROUP BY cat ORDER BY cat"""
    assert_reduced(db, query)
    assert_close(db, query)


def test_filter_and_having(db):
    assert_reduced_same(
        db,
        """SELECT y, sum(cuda_f(x)) FILTER (WHERE cat = 1), count(*) FILTER (WHERE cuda_f(x) > 400),
                  max(id) FILTER (WHERE id::text LIKE '%77'), min(x) FILTER (WHERE nullif(cat, 2) > 9), grouping(y)
           FROM points WHERE id > 10 GROUP BY y HAVING cuda_f(sum(x)) > 2500 AND y <> 7""",
    )
    assert_reduced_same(db, f"{TOTAL} HAVING count(*) < 0")


def test_guarded_calls_never_see_guarded_rows(db):
    define_picky(db)
    assert_reduced_same(
        db,
        """SELECT max(cuda_picky(y)) FILTER (WHERE y <> 0), min(CASE WHEN y <> 0 THEN cuda_picky(y) END),
                  max((1 / y::numeric)::float8) FILTER (WHERE cuda_f(y) <> 1) FROM points""",
    )
    for guard in ["y <> 0", "y::text <> '0'", "cuda_f(y) <> 1"]:
        assert_reduced_same(db, f"SELECT max(cuda_picky(y)) FROM points WHERE {guard}")
    assert_reduced_same(db, "SELECT max(cuda_picky((1 / y::numeric)::float8)) FROM points WHERE y <> 0")
    with fails("P0001", "guarded row"):
        db.execute("SELECT max(cuda_picky(y)) FROM points")


def test_only_answers_come_back(db):
    create_points(db, 100_000, "many")
    configure(db, chunk_rows=10_000)
    query = SUMS.replace("points", "many")
    node = analyzed(db, query, "KappaPlan")
    assert (node["Groups"], node["Spills"], node["Reader"]) == (4, 0, "heap pages")
    assert node["Bytes From Device"] < 10_000
    assert_same(db, query)


@pytest.mark.parametrize("leader", ["on", "off"])
@pytest.mark.parametrize("workers", [2, 7])
def test_workers(db, workers, leader):
    use_workers(db, workers, "points")
    db.execute(f"SET parallel_leader_participation = {leader}")
    top, gather, pack, _ = plan_nodes(db, SUMS, analyze=True)
    assert (top["Custom Plan Provider"], pack["Custom Plan Provider"]) == ("KappaPlan", "KappaPack")
    assert (gather["Workers Launched"], gather["Actual Rows"]) == (workers, 0)
    assert_same(db, SUMS)
    db.execute("SET max_parallel_workers = 0")  # planned, but none can start
    assert_same(db, SUMS)


@pytest.mark.parametrize("workers", [0, 2])
def test_more_groups_than_fit_the_device(db, workers):
    db.execute("""
        CREATE TABLE many AS SELECT i * 7 % 20011 AS cat, i::float8 AS x FROM generate_series(1, 50000) i; ANALYZE many;
        SET work_mem = '64kB'""")
    use_workers(db, workers, "many")
    configure(db, chunk_rows=65536, device_memory_limit="2MB")
    for query in [SUMS, SUMS.replace("SELECT cat", "SELECT 'key ' || cat").replace("BY cat", "BY 1")]:
        node = analyzed(db, query.replace("points", "many"), "KappaPlan")
        assert node["Groups"] == 20011
        assert node["Spills"] > 0
        assert node["Peak Device Memory"] <= 2 << 20
        assert_same(db, query.replace("points", "many"))
