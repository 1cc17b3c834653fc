"""Joins on the device, against PostgreSQL's own answers."""

import os
import random

import pytest

from cache_support import cache
from offload_support import (
    assert_falls_back,
    assert_like_postgres,
    assert_offloaded,
    device_plans,
    not_offloaded,
    postgres_answer,
)
from support import configure, fails, plan_nodes, value

POSTGRES_JOINS = {"Hash Join", "Merge Join", "Nested Loop"}


@pytest.fixture
def db(db):
    """Keys repeat, are missing and are NULL on both sides."""
    db.execute("""
        CREATE TABLE a AS
        SELECT i AS id, nullif(i % 37, 5) AS k, i % 3 AS j, (i % 11)::float4 AS f, 'n' || i % 23 AS name,
               CASE WHEN i % 7 > 0 THEN i / 4::float8 END AS v, ARRAY[i, NULL] AS items
        FROM generate_series(1, 600) i;
        CREATE TABLE b AS
        SELECT i AS id, nullif(i % 29 + 20, 30)::int8 AS k, (i % 2)::int2 AS j, (i % 13)::float8 AS f,
               ('n' || i % 31)::varchar AS name, i % 10 AS w, jsonb_build_object('i', i) AS note
        FROM generate_series(1, 90) i;
        CREATE TABLE c AS SELECT i AS w, 'label ' || i % 4 AS label FROM generate_series(0, 7) i;
        ANALYZE a, b, c""")
    configure(db, offload="always")
    return db


def joins_in(operator):
    below = [join for side in ("Device Input", "Build Side") if side in operator for join in joins_in(operator[side])]
    return below + [operator] * (operator["Operator"] == "Join")


def assert_joined(db, query, count=1):
    """Assert the answer, and that all joins ran on the device. Returns them."""
    joins = joins_in(assert_offloaded(db, query))
    assert len(joins) == count, query
    assert not [node for node in plan_nodes(db, query, True) if node["Node Type"] in POSTGRES_JOINS], query
    return joins


KINDS = {
    "Inner": "SELECT a.id, b.id, a.name, b.note FROM a JOIN b ON a.k = b.k AND a.id + b.id > {0} WHERE a.id <= {1}",
    "Left": "SELECT a.id, b.id, b.name FROM a LEFT JOIN b ON a.k = b.k AND a.id + b.id > {0} WHERE a.id <= {1}",
    "Right": "SELECT a.id, a.items, b.id FROM b LEFT JOIN a ON a.k = b.k AND a.id + b.id > {0} AND a.id <= {1}",
    "Full": "SELECT s.id, b.id FROM (SELECT * FROM a WHERE id <= {1}) s FULL JOIN b ON s.k = b.k AND s.id + b.id > {0}",
    "Semi": "SELECT id FROM a WHERE id <= {1} AND EXISTS (SELECT FROM b WHERE a.k = b.k AND a.id + b.id > {0})",
    "Anti": "SELECT id FROM a WHERE id <= {1} AND NOT EXISTS (SELECT FROM b WHERE a.k = b.k AND a.id + b.id > {0})",
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_join(db, kind):
    [join] = assert_joined(db, KINDS[kind].format(300, 590))
    assert join["Join Type"] == kind
    assert join["Join Keys"] in (["(a.k = b.k)"], ["(b.k = a.k)"])
    assert join["Device Rows"] == len(db.execute(KINDS[kind].format(300, 590)).fetchall())
    configure(db, chunk_rows=64)
    assert_joined(db, KINDS[kind].format(0, 590))
    assert_joined(db, KINDS[kind].format(9999, 590))
    # The statistics stay, and so does the plan.
    for table in "ba":
        with db.transaction(force_rollback=True):
            db.execute(f"DELETE FROM {table}")
            assert_joined(db, KINDS[kind].format(0, 590))


@pytest.mark.parametrize("residual", ["", "AND a.id + b.id > 650"])
def test_a_small_side_that_is_tested_is_the_build_side(db, residual):
    for test, kind in (("EXISTS", "Right Semi"), ("NOT EXISTS", "Right Anti")):
        query = f"SELECT id, name FROM b WHERE id < 40 AND {test} (SELECT FROM a WHERE a.k = b.k {residual})"
        [join] = assert_joined(db, query)
        assert join["Join Type"] == kind


def test_text_is_tested_after_the_keys_of_a_selective_join(db):
    [join] = assert_joined(db, "SELECT a.id FROM a JOIN c ON a.id = c.w WHERE a.j < 2 AND a.name IN ('n1', 'n3', 'n5')")
    assert join["Device Filter"] == ["(a.j < 2)"]
    assert "a.name" in join["Join Filter"][0]


def test_alternatives_are_tested_after_the_keys_of_a_selective_join(db):
    [join] = assert_joined(db, "SELECT a.id FROM a JOIN c ON a.id = c.w WHERE a.j = 0 OR a.k < 4")
    assert "Device Filter" not in join
    assert " OR " in join["Join Filter"][0]


@pytest.mark.parametrize("slow", ["(a.j = 0 OR 9 / (a.id - 599) < 4)", "length(a.name) / (a.id - 599) < 4"])
def test_a_slow_condition_fails_for_a_row_without_a_partner(db, slow):
    query = f"SELECT a.id FROM a JOIN c ON a.id = c.w WHERE {slow}"
    assert postgres_answer(db, query).error == "22012"
    assert joins_in(device_plans(db, query, analyze=False)[0])
    with fails("22012"):
        db.execute(query)


def test_each_of_many_conditions_sees_only_the_rows_that_passed_the_last(db):
    guarded = " AND ".join(f"a.id % {n} <> 0 AND 1 / (a.id % {n}) <> 9" for n in (5, 7, 11, 13))
    [join] = assert_joined(db, f"SELECT a.id, label FROM a JOIN c ON a.j = c.w WHERE {guarded} AND a.k > 0")
    assert len(join["Device Filter"]) == 9


def test_rows_joined_by_a_compound_key_do_not_become_a_build_side(db):
    """PostgreSQL expects 10 of these 10,000 rows."""
    db.execute("""
        CREATE TABLE pairs AS SELECT i AS x, -i AS y FROM generate_series(1, 1000) i;
        CREATE TABLE facts AS SELECT x, y, i AS z FROM pairs, generate_series(1, 10) i;
        CREATE TABLE names AS SELECT i AS z, i * i AS square FROM generate_series(1, 500) i;
        ANALYZE pairs, facts, names""")
    joins = assert_joined(db, "SELECT sum(square) FROM facts JOIN pairs USING (x, y) JOIN names USING (z)", 2)
    assert sorted(join["Build Side"]["Device Rows"] for join in joins) == [500, 1000]


def groups_in(operator):
    below = [rows for side in ("Device Input", "Build Side") if side in operator for rows in groups_in(operator[side])]
    return below + [operator["Device Rows"]] * (operator["Operator"] == "Aggregate")


@pytest.mark.parametrize(("condition", "joins"), [("w = 3", 2), ("k IN (SELECT k FROM b WHERE w = 3)", 3)])
def test_a_correlated_aggregate_makes_only_the_groups_that_are_met(db, condition, joins):
    db.execute("ALTER TABLE b ALTER k TYPE int4; ANALYZE b")
    query = f"SELECT id FROM b WHERE {condition} AND id > (SELECT min(id) FROM a WHERE a.k = b.k)"
    wanted = value(db, "SELECT count(DISTINCT k) FROM b WHERE w = 3 AND k IN (SELECT k FROM a)")
    assert_joined(db, query, joins)
    assert groups_in(device_plans(db, query)[0]) == [wanted]


def test_enums_and_uuids_as_keys(db):
    db.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
        CREATE TABLE d AS SELECT id, (enum_range(NULL::mood))[id % 4] AS m, md5((id % 9)::text)::uuid AS u FROM b""")
    [join] = assert_joined(db, "SELECT x.m, sum(y.id) FROM d x JOIN d y ON x.m = y.m AND x.u = y.u GROUP BY 1")
    assert len(join["Join Keys"]) == 2


def test_keys_of_several_types(db):
    db.execute("UPDATE a SET f = CASE f WHEN 1 THEN 'NaN' WHEN 0 THEN '-0' ELSE f END")
    db.execute("UPDATE b SET f = 'NaN' WHERE f = 2")
    [join] = assert_joined(db, "SELECT a.id, b.id FROM a JOIN b ON a.j = b.j AND a.f = b.f AND a.name = b.name")
    assert len(join["Join Keys"]) == 3


def test_a_condition_after_an_outer_join_sees_its_nulls(db):
    query = "SELECT a.id, b.w FROM a LEFT JOIN b ON a.k = b.k WHERE coalesce(b.w, 0) < a.j"
    assert assert_joined(db, query)[0]["Filter After Join"]


def test_an_outer_join_makes_nulls_of_any_domain(db):
    db.execute("CREATE DOMAIN sure AS int4 NOT NULL; ALTER TABLE b ALTER w TYPE sure, ALTER id TYPE sure; ANALYZE b")
    assert_joined(db, "SELECT a.id, b.w FROM a LEFT JOIN b ON a.k = b.k")
    assert_joined(db, "SELECT coalesce(b.w, b.id), count(*) FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1")


def test_output_far_beyond_the_estimate(db):
    db.execute("UPDATE a SET id = 1; UPDATE b SET id = 1")
    configure(db, device_memory_limit="8MB")
    query = "SELECT a.name, count(*), sum(b.w) FROM a JOIN b USING (id) GROUP BY 1"
    assert assert_joined(db, query)[0]["Device Rows"] == 600 * 90


def test_an_inequality_alone(db):
    [join] = assert_joined(db, "SELECT count(*) FROM a, c WHERE a.j < c.w")
    assert "Join Keys" not in join


CHAIN = """SELECT label, count(*), sum(v), max(a.id + b.id) FROM a JOIN b USING (k) LEFT JOIN c USING (w)
           WHERE a.id > 10 GROUP BY 1"""


def test_joins_below_an_aggregation_from_the_heap_workers_and_the_cache(db):
    assert_joined(db, CHAIN, 2)
    db.execute("""SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0""")
    assert [node for node in plan_nodes(db, CHAIN) if node["Node Type"] == "Gather"]
    assert_joined(db, CHAIN, 2)
    assert_joined(db, KINDS["Full"].format(300, 590))
    for table in "abc":
        cache(db, table, ["id", "k", "v"] if table == "a" else ["id", "k", "w"] if table == "b" else None)
    assert_joined(db, CHAIN, 2)
    assert device_plans(db, CHAIN)[0]["Rows From Cache"] == 600 + 90 + 8
    db.execute("UPDATE b SET w = 3 WHERE id < 40")
    assert_joined(db, CHAIN, 2)
    db.execute("DROP TABLE a, b, c")


def test_an_aggregation_as_a_side_stays_on_the_device(db):
    query = """SELECT b.id, s.top FROM b JOIN (SELECT k, max(v) AS top FROM a GROUP BY 1 HAVING count(*) > 16) s
               USING (k)"""
    assert_joined(db, query)
    assert len(device_plans(db, query)) == 1


def test_unmatched_rows_count_once_when_groups_are_merged(db):
    db.execute("ALTER TABLE b ADD span interval DEFAULT '1 day'; UPDATE b SET span = '24 hours' WHERE w < 5")
    db.execute("UPDATE b SET span = '1s' WHERE w = 3; ANALYZE b")
    query = "SELECT count(*) FROM b LEFT JOIN a USING (k) GROUP BY span"
    assert assert_joined(db, query)[0]["Join Type"] == "Right"


def test_each_pass_builds_anew(db):
    query = "SELECT w, (SELECT count(*) FROM a JOIN b USING (k) WHERE b.w > c.w AND a.j < c.w) FROM c"
    assert assert_offloaded(db, query)["Actual Loops"] == 8


def test_errors_are_those_of_postgres(db):
    query = "SELECT count(*) FROM a JOIN b ON a.k = b.k AND 100 / (a.id - b.id - {}) > 0"
    assert_joined(db, query.format(9999))
    with pytest.raises(Exception, match="division by zero"):
        db.execute(query.format(20))


def test_a_build_side_that_does_not_fit_falls_back(db):
    db.execute("CREATE TABLE wide AS SELECT i AS id, repeat(md5(i::text), 30) filler FROM generate_series(1, 9000) i")
    db.execute("ANALYZE wide")
    configure(db, device_memory_limit="8MB")
    assert_falls_back(db, "SELECT x.filler, y.filler FROM wide x JOIN wide y USING (id)")


def test_what_stays_in_postgres_is_computed_only_for_joined_rows(db):
    db.execute("UPDATE a SET name = CASE WHEN k IN (SELECT k FROM b) THEN '1' ELSE 'x' END")
    partly = "SELECT sum(a.name::int) FROM a JOIN b USING (k)"
    assert_like_postgres(db, partly)
    assert [join for plan in device_plans(db, partly) for join in joins_in(plan)]
    query = "SELECT count(*) FROM a JOIN b ON a.name ~ b.name"
    assert "a condition of a join" in not_offloaded(db, query)
    assert_like_postgres(db, query)


def test_a_tree_from_the_genetic_search(db):
    tables = ", ".join(f"c c{i}" for i in range(20))
    conditions = " AND ".join(f"c{i}.w = b.w" for i in range(20))
    assert_joined(db, f"SELECT count(*) FROM b, {tables} WHERE {conditions}", 20)
    db.execute("SET geqo_threshold = 3")
    assert_joined(db, CHAIN, 2)


def test_row_security_holds_on_both_sides(db):
    role = value(db, "SELECT current_schema()") + "_reader"
    db.execute(f"""
        CREATE ROLE {role}; GRANT USAGE ON SCHEMA {role.removesuffix("_reader")} TO {role};
        GRANT SELECT ON a, b TO {role};
        ALTER TABLE a ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON a USING (id % 2 = 0);
        ALTER TABLE b ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON b USING (id < 50);
        SET ROLE {role}""")
    query = "SELECT max(a.id % 2), max(b.id) FROM a JOIN b USING (k)"
    assert_joined(db, query)
    assert db.execute(query).fetchone()[0] == 0
    with pytest.raises(Exception, match="permission denied"):
        db.execute("SELECT count(*) FROM b JOIN c USING (w)")
    db.execute("RESET ROLE")


def test_under_statements_that_write(db):
    query = "SELECT a.id, b.w FROM a JOIN b USING (k)"
    db.execute(
        f"CREATE TABLE copied AS {query}; CREATE MATERIALIZED VIEW kept AS {query}; REFRESH MATERIALIZED VIEW kept"
    )
    assert joins_in(device_plans(db, f"INSERT INTO copied {query}")[0])
    configure(db, offload="off")
    expected = sorted(db.execute(query).fetchall())
    assert sorted(db.execute("TABLE kept").fetchall()) == expected
    assert sorted(db.execute("TABLE copied").fetchall()) == sorted(2 * expected)


def test_a_cuda_call_above_a_join(db):
    db.execute("CREATE FUNCTION twice(x float8) RETURNS float8 LANGUAGE cuda STRICT IMMUTABLE AS 'return 2 * x;'")
    query = "SELECT b.w, sum({}) FROM a JOIN b ON a.name = b.name GROUP BY 1"
    assert_joined(db, query.format("twice(a.v + b.f)"))
    actual = sorted(db.execute(query.format("twice(a.v + b.f)")).fetchall())
    configure(db, offload="off")
    assert actual == sorted(db.execute(query.format("2 * (a.v + b.f)")).fetchall())


def random_join(draw, tables):
    """Return a FROM item of these tables. Its columns are those of each alias."""
    if len(tables) == 1:
        [(table, alias)] = tables
        source = draw.choice([table, table, f"(SELECT * FROM {table} WHERE id % {draw.randint(2, 5)} > 0)",
                              f"(SELECT k, min(id) AS id, max(j) AS j, 7 AS f FROM {table} GROUP BY k)",
                              f"(SELECT id, coalesce(k, 21) AS k, j, f FROM {table})"])  # fmt: skip
        return f"{source} {alias}"
    cut = draw.randint(1, len(tables) - 1)
    left, right = draw.choice(tables[:cut])[1], draw.choice(tables[cut:])[1]
    kind = draw.choice(["", "", "LEFT", "RIGHT", "FULL"])
    extra = draw.choice(["", f" AND {left}.j = {right}.j", f" AND {left}.f < {right}.f", f" AND {right}.j > 0"])
    key = f"{left}.{draw.choice(['k', 'id'])} = {right}.{draw.choice(['k', 'id'])}"
    return f"({random_join(draw, tables[:cut])} {kind} JOIN {random_join(draw, tables[cut:])} ON {key}{extra})"


def test_random_trees_of_joins(db):
    first = int(os.environ.get("KAPPA_SEED", 0))
    joined = 0
    for seed in range(first, first + int(os.environ.get("KAPPA_EXAMPLES", 3))):
        draw = random.Random(seed)
        tables = [(draw.choice("abb"), f"t{i}") for i in range(draw.randint(2, 4))]
        x, y = (draw.choice(tables)[1] for _ in range(2))
        where = draw.choice(
            [
                "true",
                f"{x}.k IS NULL",
                f"coalesce({x}.j, 1) = {y}.j",
                f"{x}.k IN (SELECT k FROM b)",
                f"NOT EXISTS (SELECT FROM c WHERE c.w = {x}.f)",
                "(SELECT count(*) FROM c) > 1",
            ]
        )
        shape = draw.choice([f"{x}.id, {y}.k, {y}.f {{}}", f"{x}.j, count(*), sum({y}.id) {{}} GROUP BY 1"])
        query = "SELECT " + shape.format(f"FROM {random_join(draw, tables)} WHERE {where}")
        assert_like_postgres(db, query)
        plans = device_plans(db, query)
        assert not [plan for plan in plans if "Fallback" in plan], query
        joined += any(joins_in(plan) for plan in plans)
    assert joined


def test_a_joined_array_is_not_copied_for_each_row(db):
    db.execute("""
        CREATE TABLE models AS
        SELECT j, ARRAY(SELECT (i * (j + 1))::float8 FROM generate_series(1, 400) i) AS weights
        FROM generate_series(0, 2) j;
        CREATE TABLE cases AS SELECT i % 400 AS id, i % 3 AS j, i % 8 AS w FROM generate_series(1, 50000) i;
        ANALYZE models, cases;
        CREATE FUNCTION weight(w float8[], i int4) RETURNS float8 LANGUAGE cuda STRICT IMMUTABLE AS 'return w[i];'""")
    query = "SELECT label, sum({}) FROM cases JOIN models USING (j) JOIN c USING (w) GROUP BY 1"
    ours = query.format("weight(weights, id)")
    assert len(assert_joined(db, ours, 2)) == 2
    assert device_plans(db, ours)[0]["Peak Device Memory"] < 50000 * 3200 / 2
    actual = sorted(db.execute(ours).fetchall())
    db.execute("INSERT INTO models VALUES (7, '{NULL}')")
    assert actual == sorted(db.execute(ours).fetchall()), "an array without a partner must raise no error"
    configure(db, offload="off")
    assert actual == sorted(db.execute(query.format("weights[id + 1]")).fetchall())
