"""Row functions and KappaScan give plain SQL's answers, whatever the table holds and however it is read."""

import pytest

from support import (
    LENIENT,
    analyzed,
    assert_batched_same,
    assert_same,
    configure,
    create_points,
    define,
    define_f,
    define_twins,
    fails,
    kappa_nodes,
    plan_nodes,
    rows,
    use_workers,
    value,
)

CHUNK = 100
AXPY = "SELECT id, cuda_axpy(2, x, y) FROM points"


@pytest.fixture(autouse=True)
def axpy(db):
    define_twins(db, "axpy(a float8, x float8, y float8) RETURNS float8", "return a * x + y;", "a * x + y")
    configure(db, chunk_rows=CHUNK)
    use_workers(db, 0)


def assert_read_from_pages(db, query=AXPY):
    assert analyzed(db, query)["Reader"] == "heap pages"
    assert_same(db, query, ordered=True)


def test_call_outside_a_batch(db):
    assert value(db, "SELECT cuda_axpy(2, 3, 4)") == 10
    assert value(db, "SELECT cuda_axpy(2, %s, 4)", [0.5]) == 5
    assert value(db, "SELECT cuda_axpy(2, NULL, 4)") is None
    assert not kappa_nodes(plan_nodes(db, "SELECT cuda_axpy(2, 3, 4)"))


def test_calls_from_other_parts_of_postgresql(db):
    db.execute("""
        CREATE TABLE t (x float8 CHECK (cuda_axpy(2, x, 0) < 100),
                        y float8 GENERATED ALWAYS AS (cuda_axpy(2, x, 1)) STORED);
        CREATE INDEX ON t (cuda_axpy(3, x, 0));
        DO $$ BEGIN FOR i IN 1..20 LOOP INSERT INTO t VALUES (cuda_axpy(1, i, 0)); END LOOP; END $$;
        ANALYZE t; SET enable_seqscan = off""")
    assert rows(db, "SELECT x, y FROM t WHERE cuda_axpy(3, x, 0) = 21") == [(7, 15)]
    with fails("23514"):
        db.execute("INSERT INTO t VALUES (50)")


@pytest.mark.parametrize("count", [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 25 * CHUNK + 7])
def test_row_counts_around_a_chunk(db, count):
    create_points(db, count)
    assert_read_from_pages(db)
    assert_read_from_pages(db, "SELECT id FROM points WHERE cuda_axpy(2, x, y) > 60")
    assert analyzed(db, AXPY)["Chunks"] >= -(-count // CHUNK)


@pytest.mark.parametrize(("chunk_rows", "streams"), [(1, 1), (1, 4), (7, 3), (65536, 4)])
def test_order_is_kept_for_any_chunks_and_streams(db, chunk_rows, streams):
    create_points(db)
    configure(db, chunk_rows=chunk_rows, streams=streams)
    assert_read_from_pages(db)


def test_many_full_chunks(db):
    create_points(db, 300_000)
    db.execute("RESET kappa.chunk_rows")
    assert_batched_same(db, "SELECT sum(id * cuda_axpy(2, x, y)::numeric) FROM points")


def test_arithmetic_equals_sql_to_the_bit(db):
    # A fused multiply-add would round a * x + y differently in about a quarter of these rows.
    define_twins(db, "ratio(x float8, y float8) RETURNS float8", "return sqrt(x) / y - x * y;", "sqrt(x) / y - x * y")
    db.execute("SELECT setseed(0.5); CREATE TABLE t AS SELECT random() x, random() y FROM generate_series(1, 2000)")
    assert_batched_same(db, "SELECT cuda_axpy(x, y, x), cuda_ratio(x, y) FROM t")


def test_strict_function_skips_nulls(db):
    create_points(db)
    db.execute("UPDATE points SET x = nullif(x, CASE WHEN id % 3 = 0 OR id < 250 THEN x END), y = nullif(y, 7)")
    assert_read_from_pages(db)
    assert_read_from_pages(db, "SELECT id FROM points WHERE cuda_axpy(2, x, y) > 60")


def test_nullable_arguments_and_results(db):
    source = """
        #pragma kappa nullable(x)
        #pragma kappa row
        if (!x.has_value() && fallback < 50) return kappa::null;
        return x.has_value() ? *x + x.value_or(0) : x.value_or(fallback);
    """
    expression = "CASE WHEN x IS NOT NULL THEN x + x WHEN fallback >= 50 THEN fallback END"
    define_twins(db, "pick(x float8, fallback float8) RETURNS float8", source, expression, LENIENT)
    create_points(db)
    db.execute("UPDATE points SET x = NULL WHERE id % 3 = 0")
    assert_read_from_pages(db, "SELECT id, cuda_pick(x, y) FROM points")
    assert_same(db, "SELECT cuda_pick(NULL, 1), cuda_pick(NULL, 60), cuda_pick(2, 1)")

    db.execute("UPDATE points SET y = NULL WHERE id = 777")
    for query in ["SELECT id, cuda_pick(x, y) FROM points", "SELECT cuda_pick(1, NULL)"]:
        with fails("22004", "fallback", hint=True):
            db.execute(query)


def test_dead_and_uncommitted_rows(db, connect):
    create_points(db)
    db.execute("VACUUM points")  # so that all-visible pages lie between the changed ones
    db.execute("DELETE FROM points WHERE id BETWEEN 100 AND 400; UPDATE points SET x = -x WHERE id % 500 = 0")
    with db.transaction(force_rollback=True):
        db.execute("INSERT INTO points SELECT * FROM points")
    other = connect()
    with other.transaction(force_rollback=True):
        other.execute("INSERT INTO points VALUES (-1, 0, 0, 0); DELETE FROM points WHERE id = 900")
        assert_read_from_pages(db)
        assert_batched_same(other, AXPY)
        assert len(rows(db, AXPY)) == 699


def test_repeatable_read_keeps_its_snapshot(db, connect):
    create_points(db)
    with db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        before = rows(db, "SELECT id, 2 * x + y FROM points")
        other = connect()
        other.execute("UPDATE points SET x = 0")
        other.execute("VACUUM points")
        assert rows(db, AXPY) == before


def test_dropped_and_added_columns(db):
    db.execute("""
        CREATE TABLE points AS
        SELECT 1::int2 AS gone, i AS id, repeat('x', i % 9) AS also_gone, i::float8 AS x FROM generate_series(1, 300) i;
        ALTER TABLE points DROP gone, DROP also_gone, ADD y float8 DEFAULT 7, ADD z float8;
        INSERT INTO points SELECT i, i, nullif(i % 5, 0), i FROM generate_series(301, 600) i;
        ALTER TABLE points ALTER y SET DEFAULT 8""")
    assert_read_from_pages(db)
    assert_read_from_pages(db, "SELECT y, cuda_axpy(2, x, z) FROM points")


def test_text_column_before_the_needed_ones(db):
    # NULL, short, long, compressed and out-of-line values each move what follows by another amount.
    db.execute("""
        CREATE TABLE points AS
        SELECT CASE i % 5 WHEN 1 THEN repeat('a', i % 11) WHEN 2 THEN repeat('b', 120 + i) WHEN 3 THEN repeat('c', 9000)
                          WHEN 4 THEN (SELECT string_agg(md5(j::text), '') FROM generate_series(i, i + 200) j)
               END AS note, i % 2 = 0 AS flag, i AS id, i::float8 AS x, 3::int2 AS small, -i::float8 AS y
        FROM generate_series(1, 300) i""")
    assert_read_from_pages(db)
    assert_batched_same(db, "SELECT note, flag, ctid, tableoid, points, cuda_axpy(2, x, y) FROM points")


def test_only_needed_columns_are_sent(db):
    create_points(db, 20_000)
    configure(db, chunk_rows=10_000)
    db.execute("CREATE TABLE wide AS SELECT repeat('x', 200) AS note, * FROM points")
    sent = analyzed(db, "SELECT note, cuda_axpy(2, x, y) FROM wide")["Bytes To Device"]
    assert 20_000 * 16 <= sent < 20_000 * 32


@pytest.mark.parametrize("workers", [0, 2, 15])
def test_workers(db, workers):
    create_points(db, 30_000)
    use_workers(db, workers, "points")
    configure(db, chunk_rows=500)
    query = "SELECT id, cuda_axpy(2, x, y) FROM points WHERE cuda_axpy(1, y, 0) > 90"
    nodes = plan_nodes(db, query, analyze=True)
    assert sum(node.get("Workers Launched", 0) for node in nodes) == workers
    assert {node["Parallel Aware"] for node in kappa_nodes(nodes)} == {workers > 0}
    assert_same(db, query)


def test_other_plans_are_read_through_slots(db):
    define_f(db)
    create_points(db)
    db.execute("CREATE INDEX ON points (id); SET enable_seqscan = off")
    for query in [
        "SELECT id, cuda_f(x) FROM points WHERE id > 500 ORDER BY id DESC",
        "SELECT i, cuda_f(i::float8) FROM generate_series(1, 250) i",
        "SELECT x, cuda_f(x) FROM (VALUES (1::float8), (NULL), ('NaN')) v(x)",
    ]:
        assert analyzed(db, query)["Reader"] == "slots"
        assert_same(db, query, ordered=True)


def test_temporary_unlogged_and_sampled_tables(db):
    create_points(db)
    db.execute("CREATE TEMP TABLE scratch AS TABLE points; CREATE UNLOGGED TABLE quick AS TABLE points")
    for source in ["scratch", "quick", "points TABLESAMPLE BERNOULLI (30) REPEATABLE (1)"]:
        assert_batched_same(db, AXPY.replace("points", source))


def test_batching_can_be_turned_off(db):
    create_points(db, 50)
    configure(db, enable_batching="off")
    assert not kappa_nodes(plan_nodes(db, AXPY))
    assert_same(db, AXPY, ordered=True)


def test_function_in_a_transaction_that_rolls_back(db):
    with db.transaction(force_rollback=True):
        define(db, "cuda_axpy(a float8, x float8, y float8) RETURNS float8", "return a * x - y;")
        assert value(db, "SELECT cuda_axpy(2, 3, 4)") == 2
    assert value(db, "SELECT cuda_axpy(2, 3, 4)") == 10
