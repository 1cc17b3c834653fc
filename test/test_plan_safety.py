"""Reading ahead and rewriting plans change nothing that a query can observe."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import (
    analyzed,
    assert_batched,
    assert_batched_same,
    assert_same,
    collect_notices,
    column,
    create_parts,
    create_points,
    define,
    define_peek,
    define_picky,
    fails,
    ordinary_role,
    prepare_points,
    rows,
    scanned_tables,
    twin,
    use_workers,
    value,
    wait_until_blocked,
)

SCAN = "SELECT id, cuda_f(x) FROM points"


@pytest.fixture(autouse=True)
def points(db):
    prepare_points(db)


@pytest.fixture
def parts(db):
    create_parts(db)


@pytest.mark.usefixtures("parts")
@pytest.mark.parametrize("workers", [0, 2])
def test_partitions_with_other_column_numbers(db, workers):
    use_workers(db, workers, "part0", "part1", "part2")
    assert_batched_same(db, "SELECT tableoid, parts, cuda_f(x) FROM parts WHERE cuda_f(y) > 100")
    assert_batched_same(db, "SELECT cat, sum(cuda_f(x)) FROM parts GROUP BY cat")
    db.execute("UPDATE parts SET x = cuda_f(x), cat = 3 - cat")  # rows move between partitions
    assert_same(db, "TABLE parts", "SELECT id, 3 - cat, sql_f(x), y FROM points")


@pytest.mark.usefixtures("parts")
def test_run_time_partition_pruning(db):
    query = "SELECT id, cuda_f(x) FROM parts WHERE cat = {}"
    db.execute(f"SET plan_cache_mode = force_generic_plan; PREPARE q(int4) AS {query.format('$1')}")
    for cat, partitions in [(1, {"part1"}), (3, {"part2"}), (9, set())]:
        for pruned in [f"EXECUTE q({cat})", query.format(f"(SELECT {cat})")]:
            assert scanned_tables(db, pruned) == partitions
            assert_same(db, pruned, twin(query.format(cat)))
    assert_batched(db, "EXECUTE q(1)")


@pytest.mark.parametrize("join", ["LEFT", "RIGHT", "FULL"])
def test_outer_joins(db, join):
    # The COALESCE must be computed below the join in the one query, and above it in the other.
    inner = "SELECT id + 500 AS id, coalesce(cuda_f(nullif(y, 7)), -1) AS v FROM points"
    assert_batched_same(db, f"SELECT id, v FROM points {join} JOIN ({inner}) s USING (id)")
    assert_batched_same(
        db, f"SELECT a.id, b.id, coalesce(cuda_f(b.x), -1) FROM points a {join} JOIN points b ON a.id = b.id + 500"
    )


def test_semi_and_anti_joins(db):
    for test in ["EXISTS", "NOT EXISTS"]:
        inner = "SELECT FROM points b WHERE b.y = a.y AND cuda_f(a.x + b.x) > 800"
        assert_batched_same(db, f"SELECT id FROM points a WHERE {test} ({inner})")


def test_generic_plan_takes_new_parameters(db):
    query = "SELECT id, cuda_f(x + {0}) FROM points WHERE cuda_f(y) > {0}"
    db.execute(f"SET plan_cache_mode = force_generic_plan; PREPARE q(float8) AS {query.format('$1')}")
    for parameter in ["0", "150", "NULL", "20"]:
        assert_batched_same(db, f"EXECUTE q({parameter})", twin(query.format(parameter)))


def test_function_replaced_between_two_runs(db, connect):
    db.execute(f"SET plan_cache_mode = force_generic_plan; PREPARE q AS {SCAN}")
    assert_batched_same(db, "EXECUTE q", "SELECT id, 2 * x + 1 FROM points")
    other = connect()
    define(other, "cuda_f(x float8) RETURNS float8", "return -x;")
    assert_batched_same(db, "EXECUTE q", "SELECT id, -x FROM points")
    other.execute("CREATE OR REPLACE FUNCTION cuda_f(x float8) RETURNS float8 LANGUAGE sql RETURN x * x")
    assert_same(db, "EXECUTE q", "SELECT id, x * x FROM points")


@pytest.mark.parametrize("tail", ["OFFSET 0", "LIMIT 3"])  # a LIMIT leaves chunks in flight at each rescan
def test_rescans_under_lateral(db, tail):
    inner = f"SELECT id, cuda_f(x + k) FROM points WHERE cuda_f(y) > k {tail}"
    assert_batched_same(db, f"SELECT * FROM unnest(ARRAY[0, 190, 999, NULL, 5]::float8[]) k, LATERAL ({inner}) s")


def test_limit_stops_the_scan(db):
    create_points(db, 100_000, "many")
    query = "SELECT id, cuda_f(x) FROM many LIMIT 5 OFFSET 62"
    assert analyzed(db, query)["Chunks"] < 100
    assert_same(db, query, ordered=True)
    assert rows(db, f"{SCAN} LIMIT 0") == []


@pytest.mark.parametrize("kind", ["SCROLL CURSOR", "SCROLL CURSOR WITH HOLD", "CURSOR WITH HOLD"])
def test_cursors(db, kind):
    # Without SCROLL, PostgreSQL itself decides whether a cursor can go back.
    steps = ["BACKWARD 100", "LAST", "ABSOLUTE 65", "RELATIVE -2", "FIRST"] if "SCROLL" in kind else []
    fetched = []
    for query in [SCAN, twin(SCAN)]:
        db.execute(f"BEGIN; DECLARE c {kind} FOR {query} WHERE cat <> 1")
        results = [rows(db, "FETCH 130 FROM c")]
        if "HOLD" in kind:
            db.execute("COMMIT; BEGIN")
        fetched.append(results + [rows(db, f"FETCH {step} FROM c") for step in [*steps, "ALL"]])
        db.execute("CLOSE c; COMMIT")
    assert fetched[0] == fetched[1]


def test_open_cursors_take_turns_and_outlive_an_error(db):
    expected = rows(db, twin(SCAN))
    with db.transaction():
        db.execute(f"DECLARE a NO SCROLL CURSOR FOR {SCAN}; DECLARE b NO SCROLL CURSOR FOR {SCAN}")
        for start in range(0, 1000, 100):
            assert rows(db, "FETCH 100 FROM a") == rows(db, "FETCH 100 FROM b") == expected[start : start + 100]
            with fails("22012"), db.transaction():
                db.execute("SELECT cuda_f(x), 1 / (id - 500)::numeric FROM points")


@pytest.mark.parametrize("locking", ["", "FOR UPDATE"])
def test_where_current_of(db, locking):
    with db.transaction():
        db.execute(f"DECLARE c CURSOR FOR {SCAN} WHERE cuda_f(y) > 100 {locking}")
        current = rows(db, "FETCH 70 FROM c")[-1][0]
        assert column(db, "UPDATE points SET x = cuda_f(x) WHERE CURRENT OF c RETURNING id") == [current]


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT id, cuda_f(x) FROM points WHERE cuda_f(y) > 100 FOR UPDATE",
        "UPDATE points SET x = cuda_f(x) WHERE cuda_f(y) > 100 RETURNING id, x",
    ],
)
def test_rows_are_rechecked_after_a_concurrent_update(db, connect, statement):
    other, pid = connect(), db.info.backend_pid
    with ThreadPoolExecutor() as pool:
        with other.transaction():
            # Of three rows that pass the filter, one changes its result, one stops passing and one goes.
            other.execute("""
                UPDATE points SET x = -5 WHERE id = 10; UPDATE points SET y = 0 WHERE id = 11;
                DELETE FROM points WHERE id = 12""")
            expected = rows(other, "SELECT id, sql_f(x) FROM points WHERE sql_f(y) > 100 ORDER BY id")
            waiting = pool.submit(rows, db, statement)
            wait_until_blocked(connect(), pid)
        assert sorted(waiting.result(timeout=30)) == expected


def test_for_update_locks_only_the_rows_it_returns(db, connect):
    with db.transaction():
        locked = column(db, f"{SCAN} WHERE cuda_f(y) > 100 LIMIT 3 FOR UPDATE")
        free = column(connect(), "SELECT id FROM points FOR UPDATE SKIP LOCKED")
    assert sorted(locked + free) == list(range(1, 1001))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT nextval('s'), cuda_f(x) FROM points LIMIT 3",
        "SELECT cuda_f(nextval('s')) FROM points LIMIT 3",
        "SELECT cuda_f(x) FROM points WHERE nextval('s') > 0 LIMIT 3",
        "SELECT n, cuda_f(x) FROM (SELECT nextval('s') AS n, x FROM points OFFSET 0) s LIMIT 3",
        "WITH c AS (SELECT nextval('s') AS n, x FROM points) SELECT n, cuda_f(x) FROM c LIMIT 3",
        "SELECT nextval('s') FROM points WHERE cuda_f(y) > 100 LIMIT 3",
    ],
)
def test_nextval_never_runs_ahead(db, query):
    db.execute("CREATE SEQUENCE s")
    actual = rows(db, query)
    assert value(db, "SELECT currval('s')") == 3
    db.execute("ALTER SEQUENCE s RESTART")
    assert actual == rows(db, twin(query))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT CASE WHEN y <> 0 THEN cuda_picky(y) END FROM points",
        "SELECT CASE WHEN y::text = '0' THEN -1 ELSE cuda_picky(y) END FROM points",
        "SELECT coalesce(CASE WHEN y = 0 THEN x END, cuda_picky(y)) FROM points",
        "SELECT y <> 0 AND cuda_picky(y) > 2, y = 0 OR cuda_picky(y) > 2 FROM points",
        "SELECT cuda_picky(y) FROM points WHERE y <> 0",
        "SELECT id FROM points WHERE y <> 0 AND cuda_picky(y) > 2",
        "SELECT id FROM points WHERE y::text <> '0' AND cuda_picky(y) > 2",
        "SELECT id FROM points WHERE cuda_f(y) <> 1 AND cuda_picky(y) > 2",
        "SELECT max(cuda_picky(y)) FILTER (WHERE y <> 0), count(*) FROM points",
        "SELECT cuda_picky(a.y) FROM points a JOIN points b ON a.y = b.id",
        # What PostgreSQL evaluates for a guarded call is guarded too.
        "SELECT CASE WHEN y <> 0 THEN cuda_f((1 / y::numeric)::float8) END FROM points",
    ],
)
def test_guarded_calls_never_see_guarded_rows(db, query):
    define_picky(db)
    assert_same(db, query)


def test_guards_do_not_cost_the_batch(db):
    define_picky(db)
    assert_batched(db, "SELECT CASE WHEN y <> 0 THEN cuda_picky(y) END FROM points")
    assert_batched(db, "SELECT id FROM points WHERE y <> 0 AND cuda_picky(y) > 2")
    with fails("P0001", "guarded row"):
        db.execute("SELECT cuda_picky(y) FROM points")


@pytest.mark.parametrize("relation", ["points", "barrier"])
def test_hidden_rows_never_reach_a_kernel(db, relation):
    define_peek(db)
    db.execute("""
        ALTER TABLE points ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON points USING (id::text LIKE '%00');
        CREATE VIEW barrier WITH (security_barrier) AS SELECT * FROM points WHERE id::text LIKE '%00'""")
    visible = list(range(100, 1001, 100))
    with ordinary_role(db) as role:
        db.execute(f"GRANT SELECT ON points, barrier TO {role}; SET ROLE {role}")
        query = f"SELECT id FROM {relation} WHERE peek(id)"
        assert_batched(db, query)
        notices = collect_notices(db)
        assert column(db, query) == visible
        assert sorted(map(int, " ".join(notices).split())) == visible


def test_column_privileges(db):
    with ordinary_role(db) as role:
        db.execute(f"GRANT SELECT (id, x) ON points TO {role}; SET ROLE {role}")
        assert_batched_same(db, SCAN)
        with fails("42501"):
            db.execute("SELECT cuda_f(y) FROM points")


@pytest.mark.parametrize("read_first", [True, False])
@pytest.mark.parametrize("query", [SCAN, twin(SCAN)])
def test_serializable_detects_write_skew(db, connect, query, read_first):
    db.execute("VACUUM points")  # all-visible pages owe predicate locks too
    both = [db, connect()]
    steps = [query, "INSERT INTO points VALUES (0, 0, 0, 0)"]
    for connection in both:
        connection.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
    with fails("40001"):
        for step in [*(steps if read_first else reversed(steps)), "COMMIT"]:
            for connection in both:
                connection.execute(step)
