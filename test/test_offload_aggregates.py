"""The built-in aggregates of two variables, bits, numerics, text and intervals, and kappa.first and kappa.last."""

import platform

import pytest

from cache_support import cache, uncache_all
from offload_support import (
    answer,
    assert_agree,
    assert_falls_back,
    assert_offloaded,
    not_offloaded,
    offload,
    operators,
    postgres_answer,
)
from support import assert_reduced, configure, define, fails, plan_nodes, rows, text_rows, use_workers, value
from text_support import assert_on_device

STATISTICS = ["corr", "covar_pop", "covar_samp"]
STATISTICS += [f"regr_{name}" for name in ("avgx", "avgy", "intercept", "r2", "slope", "sxx", "sxy", "syy")]
PAIRS = ", ".join(f"{name}(y, x) AS rough_{name}" for name in STATISTICS) + ", regr_count(y, x) AS pairs"
BITS = "bit_and(flags) AS b1, bit_or(flags::int8 << 20) AS b2, bit_xor(g::int2) AS b3, bit_and(-id) AS b4"
EXTREMES = """min(span) AS e1, max(span) AS e2, sum(span) AS e3, min(name COLLATE "C") AS e4,
    max(name || 'x' COLLATE "C") AS e5, min(code COLLATE "C") AS e6, max(code COLLATE "C") AS e7"""
ENDS = [("first", "x", "at"), ("last", "x", "at"), ("first", "name", "-id / 3::float8"), ("last", "price", "id")]
ENDS += [("last", "span", "id::int2"), ("first", "flags > 99", "at")]
FIRST_AND_LAST = ", ".join(f"kappa.{end}({of}, {time}) AS t{i}" for i, (end, of, time) in enumerate(ENDS))


@pytest.fixture(autouse=True)
def ticks(db):
    """Group 0 is large. Groups from 100 on have one row, and 1 and 2 have a constant x or y."""
    db.execute("""
        CREATE TABLE ticks AS
        SELECT i AS id, g,
            CASE WHEN i % 11 > 0 THEN timestamptz '2020-01-01' + i * 7919 % 4001 * interval '1 s' END AS at,
            CASE WHEN g = 1 THEN 2 WHEN i % 13 > 0 THEN i * 31 % 97 / 4::float8 + 1000 END AS x,
            CASE WHEN g = 2 THEN 5 WHEN i % 17 > 0 THEN (i % 89 + i * 31 % 97)::float8 END AS y,
            nullif(i * 2654435761 % 1024 | 33, 35)::int4 AS flags,
            CASE WHEN i % 19 > 0 THEN round((i * 37 % 1009 - 300) / 7.0, i % 4 * i % 23) END AS price,
            CASE WHEN i % 23 > 0 THEN make_interval(0, i % 3, 0, i * 7 % 50 - 20, 0, 0, i) END AS span,
            CASE WHEN i % 29 > 0 THEN left('é' || md5(i::text), i % 31) END::varchar(40) AS name,
            (left(md5(i::text), i % 3) || chr(9 + i % 2 * 60))::char(5) AS code
        FROM generate_series(1, 4000) i,
            LATERAL (SELECT CASE WHEN i < 60 THEN 100 + i ELSE i % 2 * i / 2 % 40 END AS g) g;
        ANALYZE ticks""")
    configure(db, offload="always", chunk_rows=700)
    use_workers(db, 0)


def test_values_are_finished_in_the_server(db):
    query = f"SELECT g, {PAIRS}, {BITS}, {EXTREMES}, {FIRST_AND_LAST}, avg(span) FROM ticks GROUP BY 1"
    assert_offloaded(db, query)
    cache(db, "ticks")
    try:
        assert_offloaded(db, query)
    finally:
        uncache_all(db)


def test_values_are_finished_on_the_device(db):
    groups = f"SELECT g, {PAIRS}, {BITS}, {EXTREMES}, {FIRST_AND_LAST} FROM ticks GROUP BY 1"
    plan = assert_offloaded(db, f"{groups} ORDER BY regr_count(y, x) % 50 * 1000 - g LIMIT 12")
    assert operators(plan) == ["Aggregate", "Project"]


def test_exact_variances(db):
    groups = """SELECT g, variance(flags), stddev(id * 999 + 4e17::int8), stddev_pop(g), var_pop(round(price, id % 4)),
                    stddev(trunc(price, 5) + 1e22), stddev_pop(round(price / {}, 9)) FROM ticks GROUP BY 1"""
    ranked = f"{groups} ORDER BY stddev(g) DESC NULLS LAST, 1 LIMIT 12"
    assert operators(assert_offloaded(db, ranked.format(777.0))) == ["Aggregate", "Project"]
    assert_falls_back(db, ranked.format("1e-9"))
    assert operators(assert_offloaded(db, groups.format("1e-9"))) == ["Aggregate"]


def test_without_groups_or_rows(db):
    query = """SELECT corr(y, x) AS rough, regr_count(y, x), bit_and(flags), max(name COLLATE "C"), stddev(price),
                   avg(span), kappa.first(name, at) FROM ticks WHERE id > {}"""
    for least in 0, 3999, 4000:
        assert_offloaded(db, query.format(least))


def test_under_over(db):
    calls = ["regr_slope(y, x) OVER w AS rough", "stddev(flags) OVER w", "bit_xor(flags) OVER w", "max(span) OVER w"]
    assert_offloaded(db, f"SELECT id, {', '.join(calls)} FROM ticks WINDOW w AS (PARTITION BY g ORDER BY id)")


def test_special_values(db):
    query = "SELECT g, regr_sxx(y, x) AS rough1, regr_syy(y, x) AS rough2, corr(y, x) AS rough3 FROM ticks GROUP BY 1"
    db.execute("UPDATE ticks SET x = 'Infinity' WHERE id IN (1, 100); UPDATE ticks SET y = 'NaN' WHERE id IN (2, 103)")
    assert_offloaded(db, query)
    db.execute("UPDATE ticks SET x = 1e200 WHERE id = 107")
    assert postgres_answer(db, query).error == "22003"
    assert_agree(answer(db, query), postgres_answer(db, query), query)


def test_what_does_not_fit_is_left_to_postgresql(db):
    query = """SELECT max(lpad(name, {}, 'z') COLLATE "C"), var_pop(price * {}) FROM ticks"""
    assert_offloaded(db, query.format(62, 1))
    assert_falls_back(db, query.format(64, 1))
    assert_falls_back(db, query.format(62, "1e30"))
    if value(db, "SELECT count(*) FROM pg_collation WHERE collname = 'und-x-icu'"):
        assert "collation" in not_offloaded(db, 'SELECT min(name COLLATE "und-x-icu") FROM ticks')
    assert "its time" in not_offloaded(db, "SELECT kappa.first(x, name) FROM ticks")


@pytest.mark.skipif(tuple(map(int, platform.libc_ver()[1].split(".")[:2])) < (2, 35), reason="needs glibc 2.35")
def test_text_in_the_default_collation(db):
    db.execute("""
        CREATE TABLE signs AS
        SELECT i % 300 AS g, chr(codes[1 + i % 7] + i % 11) || chr(codes[1 + i % 5]) AS a,
            chr(codes[1 + i / 7 % 7]) AS b
        FROM generate_series(1, 999) i, (VALUES ('{1,60,90,224,57344,65525,65536}'::int4[])) v (codes)""")
    assert_on_device(db, "SELECT g, min(a), max(a), count(*) FILTER (WHERE a < b) FROM signs GROUP BY 1")


def test_beside_a_cuda_aggregate(db):
    define(db, "plus(a float8, b float8) RETURNS float8", "return a + b;")
    db.execute("CREATE AGGREGATE total(float8) (STYPE = float8, SFUNC = plus, COMBINEFUNC = plus)")
    query = """SELECT g, {}(x), corr(y, x) AS rough, bit_or(flags), min(span), kappa.last(x, at), variance(price),
                   max(name COLLATE "C") FROM ticks GROUP BY 1"""
    assert_reduced(db, query.format("total"))
    for price in "1", "NaN":
        db.execute(f"UPDATE ticks SET price = '{price}' WHERE id = 1")
        assert_agree(answer(db, query.format("total")), postgres_answer(db, query.format("sum")), query)


@pytest.mark.parametrize("workers", [0, 2])
def test_first_and_last_in_postgresql(db, workers):
    ends = [*ENDS, ("first", "to_jsonb(name)", "md5(id::text)"), ("last", "ROW(id, name)::text", "ROW(g, id)")]
    calls = [f"kappa.{end}({of}, {time})" for end, of, time in ends]
    sorted_calls = [
        f"(array_agg({of} ORDER BY {time} {'DESC' * (end == 'last')}) FILTER (WHERE {time} IS NOT NULL))[1]"
        for end, of, time in ends
    ]
    query = "SELECT g, {} FROM ticks GROUP BY 1 ORDER BY 1"
    use_workers(db, workers, "ticks")
    with offload(db, "off"):
        ours = query.format(", ".join(calls))
        assert any(node.get("Partial Mode") == "Partial" for node in plan_nodes(db, ours)) == (workers > 0)
        assert text_rows(db, ours) == text_rows(db, query.format(", ".join(sorted_calls)))


def test_first_and_last_under_over_and_without_an_order(db):
    query = "SELECT id, {} OVER (PARTITION BY g ORDER BY id ROWS 3 PRECEDING) FROM ticks ORDER BY id"
    assert rows(db, query.format("kappa.first(name, id)")) == rows(db, query.format("first_value(name)"))
    assert rows(db, query.format("kappa.last(name, g)")) == rows(db, query.format("last_value(name)"))
    with offload(db, "off"), fails("42883", "has no order"):
        db.execute("SELECT kappa.first(id, point(x, y)) FROM ticks")


@pytest.mark.parametrize("key", ["g + 1", "(SELECT g % 3)"])
def test_grouping_without_sets(db, key):
    assert_offloaded(db, f"SELECT grouping({key}), count(*) FROM ticks GROUP BY {key} HAVING grouping({key}) = 0")
    assert_offloaded(db, f"SELECT (SELECT grouping(k)), sum(id) FROM ticks, LATERAL (SELECT {key} AS k) s GROUP BY k")
