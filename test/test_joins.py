"""Calls in the keys and filters of every kind of join are batched, and see only what PostgreSQL would give them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import (
    JOIN_METHODS,
    assert_batched,
    assert_batched_same,
    assert_same,
    configure,
    define,
    define_f,
    define_picky,
    plan_nodes,
    prefer_join,
    rows,
    twin,
    use_workers,
    wait_until_blocked,
)

KINDS = {
    "inner": "SELECT a.*, b.* FROM {0} a JOIN {1} b ON {2}",
    "left": "SELECT a.*, b.* FROM {0} a LEFT JOIN {1} b ON {2}",
    "full": "SELECT a.*, b.* FROM {0} a FULL JOIN {1} b ON {2}",
    "semi": "SELECT a.* FROM {0} a WHERE EXISTS (SELECT FROM {1} b WHERE {2})",
    "anti": "SELECT a.* FROM {0} a WHERE NOT EXISTS (SELECT FROM {1} b WHERE {2})",
}
CONDITIONS = [
    "a.k = b.k AND cuda_f(a.x + b.x) > 40",
    "a.k = b.k AND cuda_f(a.x) > 20 AND a.id <> b.id",
    "cuda_f(a.x) = b.x",
    "cuda_f(a.k) = cuda_f(b.k) AND cuda_f(a.x - b.x) > 0",
]


@pytest.fixture(autouse=True)
def tables(db):
    """Create two tables with repeated rows, NULLs, and keys that only one of them has."""
    define_f(db)
    db.execute("""
        CREATE TABLE large AS
        SELECT i / 2 AS id, nullif(i / 2 % 37, 3) AS k, nullif(i / 2 % 23, 5)::float8 AS x, 'large ' || i / 2 AS label
        FROM generate_series(1, 900) i;
        CREATE TABLE small AS
        SELECT i / 2 AS id, nullif(i / 2 % 29 + 15, 20) AS k, nullif(i / 2 % 17, 6)::float8 AS x, 'small' AS label
        FROM generate_series(1, 120) i;
        ANALYZE large, small""")
    configure(db, chunk_rows=50)
    use_workers(db, 0)


def join_types(db, query):
    return [node["Join Type"] for node in plan_nodes(db, query) if node.get("Custom Plan Provider") == "KappaMatch"]


@pytest.mark.parametrize("method", JOIN_METHODS)
@pytest.mark.parametrize("kind", KINDS)
def test_keys_and_filters(db, kind, method):
    prefer_join(db, method)
    for sides in [("large", "small"), ("small", "large")]:
        for condition in CONDITIONS:
            assert_batched_same(db, KINDS[kind].format(*sides, condition))


@pytest.mark.parametrize("kind", KINDS)
def test_workers(db, kind):
    use_workers(db, 2, "large", "small")
    for sides in [("large", "small"), ("small", "large")]:
        assert_batched_same(db, KINDS[kind].format(*sides, CONDITIONS[3]))


def test_either_side_may_be_the_hashed_one(db):
    prefer_join(db, "hashjoin")
    assert join_types(db, KINDS["left"].format("large", "small", CONDITIONS[0])) == ["Left"]
    assert join_types(db, KINDS["left"].format("small", "large", CONDITIONS[0])) == ["Right"]


def test_hash_join_in_several_batches(db):
    db.execute("""
        CREATE TABLE many AS SELECT i AS id, i / 2 AS k, (i % 41)::float8 AS x FROM generate_series(1, 8000) i;
        ANALYZE many; SET work_mem = '64kB'; SET enable_mergejoin = off""")
    configure(db, chunk_rows=1000)
    query = KINDS["full"].format("many", "many", CONDITIONS[0])
    assert max(node.get("Hash Batches", 0) for node in plan_nodes(db, query, analyze=True)) > 1
    assert_batched_same(db, query)


def test_conditions_and_calls_above_an_outer_join(db):
    assert_batched_same(
        db,
        f"""SELECT a.id, cuda_f(coalesce(b.x, -1)), b.label || a.label FROM large a LEFT JOIN small b ON {CONDITIONS[0]}
            WHERE b.id IS NULL OR cuda_f(b.x) > a.x""",
    )


def test_merge_join_keeps_its_order(db):
    prefer_join(db, "mergejoin")
    query = f"SELECT a.k FROM large a LEFT JOIN small b ON {CONDITIONS[0]} ORDER BY a.k"
    assert_batched_same(db, query, ordered=True)


@pytest.mark.parametrize("kind", KINDS)
def test_filter_sees_only_pairs_that_earlier_conditions_pass(db, kind):
    define_picky(db)
    prefer_join(db, "hashjoin")
    condition = "a.k = b.k AND a.x <> b.x AND cuda_picky(coalesce(a.x - b.x, 0)) > 9"
    assert_batched_same(db, KINDS[kind].format("large", "small", condition))


@pytest.mark.parametrize("method", JOIN_METHODS)
@pytest.mark.parametrize("kind", ["left", "full", "anti"])
def test_rescans(db, kind, method):
    prefer_join(db, method)
    for condition in ["a.k = b.k AND cuda_f(a.x + b.x) > n", "cuda_f(a.x + n) = cuda_f(b.x + n / 2)"]:
        join = KINDS[kind].format("small", "large", condition).replace("a.*, b.*", "a.id, b.x")
        assert_batched_same(db, f"SELECT * FROM unnest(ARRAY[40, 2, 10]) n, LATERAL ({join} OFFSET 0) s")


@pytest.mark.parametrize("scan", ["Index Scan", "Index Only Scan", "Bitmap Heap Scan"])
@pytest.mark.parametrize("memoize", [False, True])
def test_index_lookups_by_a_call(db, scan, memoize):
    db.execute("CREATE INDEX ON large (x)")
    db.execute("VACUUM large")
    prefer_join(db, "nestloop")
    db.execute(f"""
        SET enable_memoize = {memoize}; SET enable_material = off;
        SET enable_indexscan = {scan != "Bitmap Heap Scan"}; SET enable_bitmapscan = {scan == "Bitmap Heap Scan"}""")
    query = f"SELECT a.id, b.{'x' if 'Only' in scan else 'id'} FROM small a LEFT JOIN large b ON b.x = cuda_f(a.x)"
    assert scan in [node["Node Type"] for node in plan_nodes(db, query)]
    assert_batched_same(db, query)


def test_merge_keys_from_indexes_on_a_call(db):
    db.execute("CREATE INDEX ON small (cuda_f(x)); SET enable_sort = off")
    prefer_join(db, "mergejoin")
    query = "SELECT a.id, b.id FROM small a JOIN small b ON cuda_f(a.x) = cuda_f(b.x)"
    assert "Sort" not in [node["Node Type"] for node in plan_nodes(db, query)]
    assert_batched_same(db, query)


def test_function_with_several_results_in_from(db):
    define(db, "halves(id int4, OUT low int4, OUT high int4)", "low = id / 2; high = id - low;")
    assert_batched_same(db, "SELECT id, h.* FROM large, halves(k) h", "SELECT id, k / 2, k - k / 2 FROM large")


def test_rows_are_rechecked_after_a_concurrent_update(db, connect):
    query = KINDS["anti"].format("large", "small", CONDITIONS[0]) + " FOR UPDATE"
    assert_batched(db, query)
    other, pid = connect(), db.info.backend_pid
    with ThreadPoolExecutor() as pool:
        with other.transaction():
            other.execute("UPDATE large SET label = 'changed' WHERE id = 1; UPDATE large SET x = NULL WHERE id = 2")
            expected = rows(other, twin(query).removesuffix(" FOR UPDATE"))
            waiting = pool.submit(rows, db, query)
            wait_until_blocked(connect(), pid)
        assert sorted(waiting.result(timeout=30), key=repr) == sorted(expected, key=repr)


def test_scroll_cursor(db):
    query = KINDS["left"].format("large", "small", CONDITIONS[0])
    with db.transaction():
        for source in [query, twin(query)]:
            name = "cuda_c" if source == query else "sql_c"
            db.execute(f"DECLARE {name} SCROLL CURSOR FOR {source}; MOVE ALL {name}")
        assert_same(db, "FETCH BACKWARD ALL FROM cuda_c")
