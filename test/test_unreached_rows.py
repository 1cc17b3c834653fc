"""A row that PostgreSQL would not have reached raises no error, and one that it reaches does."""

import pytest

from support import (
    JOIN_METHODS,
    analyzed,
    assert_batched,
    assert_batched_same,
    configure,
    define,
    fails,
    kappa_nodes,
    plan_nodes,
    prefer_join,
    rows,
    twin,
    unbatched,
    use_workers,
    value,
)
from twins import assert_like_twin, create_mines, define_sixty

# Each fails for the same rows: in a body, in SQL that is fused with it, or in SQL that PostgreSQL evaluates for it.
FAILING = {
    "cuda_row(d)": "P0001",
    "cuda_team(d)": "P0001",
    "cuda_host(d)": "P0001",
    "cuda_row(1000 / d)": "22012",
    "cuda_row(s::int4)": "22P02",
    "cuda_team(cuda_row(s::int4) + 1)": "22P02",
}
# With {n} = 99 they stop just before a failing row, and with 100 they reach it.
STOPPING = {
    "limit": "SELECT id, {f} FROM mines LIMIT {n}",
    "limit above a filter": "SELECT id FROM mines WHERE {f} >= 0 ORDER BY id LIMIT {n}",
    "limit above a join": "SELECT id FROM mines JOIN generate_series(0, 0) k ON {f} >= k LIMIT {n}",
    "exists": "SELECT EXISTS (SELECT FROM mines WHERE {f} * 0 + id = {n})",
    "any": "SELECT k = ANY (SELECT {f} * 0 + id + k - k FROM mines) FROM unnest(ARRAY[3, {n}, 50]) k",
    "lateral": """SELECT * FROM unnest(ARRAY[3, {n}, 50]) k,
                  LATERAL (SELECT id FROM mines WHERE {f} >= 0 LIMIT k) s""",
    "cte": "WITH c AS MATERIALIZED (SELECT id, {f} FROM mines) SELECT * FROM c LIMIT {n}",
    "run condition": """SELECT * FROM (SELECT row_number() OVER w AS n, sum({f}) OVER w FROM mines
                        WINDOW w AS (ORDER BY id)) z WHERE n < {n}""",
    "run condition in partitions": """SELECT * FROM (SELECT row_number() OVER w AS n, max({f}) OVER w FROM mines
                                      WINDOW w AS (PARTITION BY g ORDER BY id)) z WHERE n < {n}""",
    "limit above a window": "SELECT sum({f}) OVER (ORDER BY id) FROM mines LIMIT {n}",
    "lag": "SELECT id, lag({f}, 100 - {n}) OVER (PARTITION BY g ORDER BY id) FROM mines",
    "frame": """SELECT array_agg({f}) OVER (PARTITION BY g ORDER BY id
                ROWS BETWEEN 2 PRECEDING AND 100 - {n} PRECEDING) FROM mines""",
    "semi join": """SELECT k FROM generate_series({n} - 9, {n}) k
                    WHERE EXISTS (SELECT FROM mines WHERE {f} * 0 + id >= k)""",
    "anti join": """SELECT k FROM generate_series({n} - 9, {n}) k
                    WHERE NOT EXISTS (SELECT FROM mines WHERE {f} * 0 + id >= k)""",
    "cursor": "DECLARE c CURSOR FOR SELECT id, {f} FROM mines;; FETCH 7 FROM c;; FETCH {n} FROM c",
    "select into": """DO $$ DECLARE v int4; BEGIN SELECT id INTO v FROM mines WHERE {f} * 0 + id >= {n};
                      ASSERT v = {n}; END $$""",
}
FAILING_RATE = "CREATE FUNCTION rate() RETURNS int4 STABLE PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END'"


@pytest.fixture(autouse=True)
def mines(db):
    define_sixty(db)
    create_mines(db)
    use_workers(db, 0)


@pytest.mark.parametrize("shape", STOPPING)
def test_only_reached_rows_fail(db, shape):
    offset = 7 if shape == "cursor" else 0
    # These wrap the call in SQL, which would be one more kernel to compile for each call.
    calls = ["cuda_team(d)", "cuda_team(cuda_row(s::int4) + 1)"] if "* 0" in STOPPING[shape] else FAILING
    for call in calls:
        stopping, reaching = (STOPPING[shape].format(f=call, n=n - offset) for n in (99, 100))
        if shape != "select into":
            assert_batched(db, stopping.split(";;")[0])
        assert_like_twin(db, stopping)
        assert_like_twin(db, reaching, FAILING[call])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("over", ["", "OVER (ORDER BY id)"])
def test_an_operand_without_columns_fails_only_for_a_row(db, over, workers):
    use_workers(db, workers, "mines")
    query = f"SELECT sum(cuda_row(id) + 1 / (SELECT 0)) {over} FROM mines WHERE md5(s) = {{}}"
    nodes = plan_nodes(db, query.format("''"))
    assert any(node.get("Custom Plan Provider") == "KappaPlan" for node in nodes)
    assert any(node["Node Type"] == "Gather" for node in nodes) == (workers > 0)
    assert_like_twin(db, query.format("''"))
    assert_like_twin(db, query.format("md5(s)"), "22012")


@pytest.mark.parametrize("mode", ["off", "auto"])
def test_a_procedural_operand_without_columns_fails_only_for_a_row(db, mode):
    db.execute(FAILING_RATE)
    configure(db, offload=mode)
    use_workers(db, 2, "mines")
    query = "SELECT sum(cuda_row(id) * rate()) OVER (PARTITION BY g) FROM mines WHERE md5(s) = {}"
    assert any(node.get("Custom Plan Provider") == "KappaPlan" for node in plan_nodes(db, query.format("''")))
    assert_like_twin(db, query.format("''"))
    assert_like_twin(db, query.format("md5(s)"), "P0001")


@pytest.mark.parametrize("workers", [0, 2])
def test_a_window_without_rows_checks_only_its_frame(db, workers):
    db.execute(FAILING_RATE)
    use_workers(db, workers, "mines")
    query = "SELECT sum(cuda_row(id) * {}) OVER (ORDER BY id ROWS (SELECT {}) PRECEDING) FROM mines WHERE md5(s) = ''"
    assert_like_twin(db, query.format("rate()", 1))
    assert_like_twin(db, query.format("(1 / (SELECT 0))", -1), "22013")


def test_explain_analyze_outlives_a_deferred_error(db):
    scan = analyzed(db, "SELECT id FROM mines WHERE cuda_row(s::int4) >= 0 LIMIT 99")
    assert scan["Actual Rows"] == 99
    assert scan["Chunks"] < 5


def test_a_condition_below_the_call_may_fail(db):
    for method in JOIN_METHODS:
        prefer_join(db, method)
        join = "SELECT a.id FROM mines a JOIN mines b USING (id) WHERE a.s::int4 > 0 AND cuda_row(a.id + b.id) >= 0"
        query = f"{join} ORDER BY a.id LIMIT 5"
        assert_batched(db, query)
        if method == "nestloop":
            assert_like_twin(db, query)
        assert_like_twin(db, join, "22P02")


@pytest.mark.parametrize("material", ["on", "off"])
def test_inner_scan_of_a_semi_join_may_fail(db, material):
    prefer_join(db, "nestloop")
    db.execute(f"SET enable_material = {material}")
    query = """SELECT k FROM generate_series(90, {}) k
               WHERE EXISTS (SELECT FROM mines WHERE s::int4 > 0 AND cuda_row(greatest(k - id, 0) + 1) = 60)"""
    assert_batched(db, query.format(99))
    assert_like_twin(db, query.format(99))
    assert_like_twin(db, query.format(100), "22P02")


def test_null_in_an_unreached_array(db):
    define(db, "head(a int4[]) RETURNS int4", "return a[0];")
    query = "SELECT id FROM mines WHERE head(ARRAY[nullif(d, 0)]) > 0 LIMIT {}"
    assert len(rows(db, query.format(99))) == 99
    with fails("22004"):
        db.execute(query.format(100))


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (
            """WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i * 2 FROM r)
               SELECT i FROM r WHERE cuda_row(i) < 1 LIMIT 1""",
            "recursive",
        ),
        ("SELECT id FROM mines WHERE cuda_row(sql_row(d) + 1) >= 0 LIMIT 99", "procedural language"),
        (
            """WITH c AS (SELECT id, s::int4 AS n FROM mines)
               (SELECT id FROM c WHERE cuda_row(n) >= 0 LIMIT 99) UNION ALL (SELECT id FROM c LIMIT 99)""",
            "stored for reuse",
        ),
    ],
)
def test_explain_says_why_rows_are_not_read_ahead(db, query, reason):
    assert reason in analyzed(db, query)["One Row at a Time"]
    assert_like_twin(db, query)


def test_finished_nodes_hide_what_could_fail(db):
    query = """SELECT id FROM (SELECT id, sql_row(id) FROM mines ORDER BY 2, 1 OFFSET 0) s
               WHERE id > (SELECT avg(sql_row(id)) FROM mines) AND cuda_row(id) >= 0 LIMIT 300"""
    scan = analyzed(db, query)
    assert "One Row at a Time" not in scan
    assert scan["Chunks"] < 10
    assert_like_twin(db, query)


def test_a_limit_reads_in_proportion_to_what_it_returns(db):
    db.execute("CREATE TABLE many AS SELECT generate_series(1, 100000) AS id")
    nodes = plan_nodes(db, "SELECT id FROM many WHERE cuda_row(id) < 1 LIMIT 10", analyze=True)
    assert nodes[-1]["Actual Rows"] < 1000
    assert kappa_nodes(nodes)[0]["Reader"] == "heap pages"


@pytest.mark.parametrize("method", JOIN_METHODS)
@pytest.mark.parametrize("test", ["EXISTS", "NOT EXISTS"])
def test_a_semi_join_stops_listing_pairs_at_a_match(db, method, test):
    db.execute("""
        CREATE TABLE a AS SELECT i AS id, i % 2 AS k FROM generate_series(1, 20) i;
        CREATE TABLE b AS SELECT i AS id, i % 2 AS k FROM generate_series(1, 8000) i;
        ANALYZE a, b""")
    # Makes a look like the larger table, so that it is the outer side.
    db.execute("UPDATE pg_class SET reltuples = 1e5 WHERE oid = 'a'::regclass")
    prefer_join(db, method)
    # The rows 1 and 2 have no match, and the rows 3 and 4 only a late one.
    condition = "cuda_row(CASE WHEN a.id > 4 OR a.id > 2 AND b.id > 7000 THEN 1 ELSE 61 END) > 0"
    query = f"SELECT id FROM a WHERE {test} (SELECT FROM b WHERE a.k = b.k AND {condition})"
    assert_batched_same(db, query)
    assert analyzed(db, query, "KappaBlock")["Actual Rows"] > 0
    (pairs,) = analyzed(db, query, "KappaBlock")["Plans"]
    assert pairs["Actual Rows"] < 20 * 4000 / 2


@pytest.mark.parametrize(
    "query", ["SELECT cuda_row(max(id)) FROM mines", "SELECT min(id) FROM mines WHERE cuda_row(d) > 0"]
)
def test_min_and_max_use_an_index(db, query):
    db.execute("INSERT INTO mines SELECT i, 9, 1, '' FROM generate_series(401, 20000) i; ANALYZE mines")
    scans = [node for node in plan_nodes(db, query, analyze=True) if "Relation Name" in node]
    assert [scan["Index Name"] for scan in scans] == ["mines_pkey"]
    assert scans[0]["Actual Rows"] < 300
    assert_like_twin(db, query)


@pytest.mark.parametrize(
    ("select", "is_batched"),
    [
        ("cuda_row({r}) FROM mines", True),
        ("{r}, cuda_row({r}) FROM mines", True),
        ("cuda_team({r}), cuda_host({r}) + {r}, cuda_row({r}) FROM mines WHERE {r} > 9", True),
        ("array_agg({r}), array_agg(cuda_row({r})), array_agg({r}) FROM mines", True),
        ("sum({r}), sum(cuda_row({r})), max({r}) FROM mines", True),
        ("{r} FROM mines WHERE cuda_row({r}) > 1", False),
        ("v, {r} FROM (SELECT cuda_row({r}) AS v FROM mines OFFSET 0) s", False),
        ("CASE WHEN cuda_row({r}) > 1 THEN {r} END FROM mines", False),
    ],
)
def test_random_is_drawn_in_the_same_order(db, select, is_batched):
    query = "SELECT " + select.format(r="(random() * 50 + 1)::int4")
    assert is_batched != any("another order" in note for note in unbatched(plan_nodes(db, query)))
    assert_like_twin(db, f"SELECT setseed(0.5);; {query};; SELECT random()")


def test_a_limit_leaves_random_where_it_was(db):
    query = "SELECT id FROM mines WHERE cuda_row((random() * 50 + 1)::int4) > 3 LIMIT 3"
    assert_like_twin(db, f"SELECT setseed(0.5);; {query};; SELECT random()")


@pytest.mark.parametrize(
    "select",
    [
        "{set}, cuda_row({get}) FROM mines",
        "cuda_row({get}), {set} FROM mines",
        "{set}, cuda_row(id) FROM mines WHERE id < {get} + 2",
        "{set}, v FROM (SELECT id, cuda_row({get}) AS v FROM mines OFFSET 0) s",
        "max({set}), sum(cuda_row({get})) FROM mines",
        "sets(id), cuda_row({get}) FROM mines",
    ],
)
def test_a_setting_is_read_after_it_is_changed(db, select):
    parts = {"set": "set_config('my.v', id::text, true)", "get": "current_setting('my.v')::int4"}
    db.execute(f"CREATE FUNCTION sets(id int4) RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN {parts['set']}; END $$")
    query = f"SELECT {select.format(**parts)}"
    db.execute("SET my.v = 1")
    assert unbatched(plan_nodes(db, query))
    assert_like_twin(db, query)


def test_volatile_functions_that_change_no_setting_leave_a_call_batched(db):
    db.execute("CREATE SEQUENCE n; CREATE FUNCTION label() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN ''; END $$")
    assert_batched(
        db,
        "SELECT nextval('n'), label(), cuda_row(id) FROM mines WHERE (now() + id * interval '1h')::date > '2000-01-01'",
    )


def test_a_driver_that_fetches_a_few_rows(db):
    db.execute("""
        CREATE FUNCTION first_sum(most int4) RETURNS int8 LANGUAGE plpgsql AS $$
        DECLARE total int8 := 0; r record;
        BEGIN
          FOR r IN SELECT id, cuda_row(s::int4) AS v FROM mines LOOP
            total := total + r.v;
            EXIT WHEN r.id = most;
          END LOOP;
          RETURN total;
        END $$""")
    configure(db, chunk_rows=30)
    assert value(db, "SELECT first_sum(55)") == value(db, twin("SELECT sum(cuda_row(id)) FROM mines WHERE id <= 55"))
