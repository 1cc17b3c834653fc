"""What the table cache can hold: every type, casts, NULLs, and values that are too large or cannot be packed."""

import pytest

from cache_support import (
    COUNT,
    ECHO,
    SUM,
    TOTAL,
    assert_cached,
    cache,
    cache_nodes,
    define_totals,
    row_sources,
)
from cache_support import cache_cluster as cache_cluster  # the fixture `cluster`
from cache_support import fresh_cache as fresh_cache  # applies to every test
from offload_support import assert_falls_back, assert_offloaded
from support import (
    LENIENT,
    assert_same,
    configure,
    define,
    define_echo,
    define_twins,
    fails,
    value,
)


def test_every_type(db):
    columns = {
        "bool": "i % 3 = 0",
        "int2": "i",
        "int8": "i * 1e12",
        "real": "i / 3.0",
        "date": "'2020-01-01'::date + i",
        "timestamptz": "to_timestamp(i)",
        "interval": "make_interval(i, secs => i)",
        "uuid": "md5(i::text)::uuid",
        "point": "point(i, -i)",
        "varchar": "repeat(md5(i::text), i % 50 * 9)",
        "bytea": "sha256(int4send(i))",
        "int4[]": "array_fill(i, ARRAY[i % 4, 2])",
        "pair": "(i, -i)::pair",
    }
    declared = ", ".join(f"c{i} {name}" for i, name in enumerate(columns))
    names = ", ".join(f"c{i}" for i in range(len(columns)))
    values = ", ".join(f"CASE WHEN i % {i + 5} > 0 THEN {text} END" for i, text in enumerate(columns.values()))
    db.execute(f"CREATE TYPE pair AS (a int2, b float8); CREATE TABLE t (id int4, {declared})")
    db.execute(f"INSERT INTO t SELECT i, {values} FROM generate_series(1, 1500) i")
    fields = names.replace("c", "t.c")
    source = f"#pragma kappa input t({declared})\n#pragma kappa nullable({fields})\n#pragma kappa row\nemit({fields});"
    define(db, f"typed(t kappa.input) RETURNS TABLE ({declared})", source)
    cache(db, "t")
    query = "SELECT * FROM typed(kappa.table('t'))"
    assert_cached(db, query, f"SELECT {names} FROM t", 1500)
    db.execute("DELETE FROM t WHERE id % 400 = 7")
    assert min(row_sources(db, query)) > 0
    assert_same(db, query, f"SELECT {names} FROM t")


@pytest.mark.parametrize("kind", ["int2", "int4", "int8", "real", "numeric(12,2)"])
def test_casts(db, kind):
    define_echo(db)
    db.execute(f"CREATE TABLE t AS SELECT i::int2 AS id, (i / 4.0)::{kind} AS x FROM generate_series(1, {COUNT}) i")
    cache(db, "t")
    assert_cached(db, ECHO, "SELECT id, x::float8 FROM t")
    assert_cached(db, "SELECT sum(cuda_f(x)) FROM t")


@pytest.mark.parametrize("kind", ["numeric", "numeric(15,2)"])
def test_numeric_is_also_cached_exactly(db, kind):
    db.execute(f"""CREATE TABLE t AS SELECT i % 3 AS cat, nullif(i * 0.125 - 500, 0)::{kind} AS x, 'NaN'::{kind} AS y
                   FROM generate_series(1, {COUNT}) i""")
    cache(db, "t")
    assert value(db, "SELECT columns FROM kappa.cached_tables") == ["cat", "x", "y"]
    configure(db, offload="always")
    query = "SELECT cat, sum(x * (1 - x)), avg(x), max(x) FROM t WHERE x < 400.5 GROUP BY 1"
    assert row_sources(db, query) == (COUNT, 0)
    assert_offloaded(db, query)
    assert_offloaded(db, "SELECT x, x + 1 FROM t WHERE x < 3")
    assert_falls_back(db, "SELECT sum(y) FROM t")
    assert_cached(db, "SELECT cuda_f(x), cuda_f(y) FROM t")  # a sum of these would depend on its order


def test_vectors(db, require_extension):
    require_extension("vector")
    signature, reference = "last(v vector) RETURNS real", "(v::real[])[vector_dims(v)]"
    define_twins(db, signature, "return v[v.size() - 1];", reference)
    db.execute("CREATE TABLE t AS SELECT id, array_fill(id, ARRAY[1500])::vector AS v FROM generate_series(1, 900) id")
    cache(db, "t")
    assert_cached(db, "SELECT id, cuda_last(v) FROM t", count=900)
    assert_cached(db, "SELECT max(cuda_last(v)) FROM t WHERE id < 500", count=900)


def test_categories_of_types_that_kernels_cannot_take(db):
    db.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE t AS SELECT (enum_range(NULL::mood))[i % 3] AS mood, (i % 5)::char(3) AS code, i::float8 AS x
        FROM generate_series(1, 500) i""")
    cache(db, "t")
    assert_cached(db, "SELECT mood, code, sum(cuda_f(x)) FROM t GROUP BY 1, 2", count=500)


@pytest.mark.parametrize(
    ("kind", "good", "bad", "sqlstate"), [("numeric", "1", "1e400", "22003"), ("int4[]", "{1}", "{NULL}", "22004")]
)
def test_value_that_cannot_be_packed_fails_only_its_query(db, kind, good, bad, sqlstate):
    define(db, "size(v int4[]) RETURNS int4", "return v.size();")
    db.execute(f"""CREATE TABLE t AS SELECT i % 4 AS cat, i::float8 AS x,
                   CASE i WHEN 900 THEN '{bad}' ELSE '{good}' END::{kind} AS v FROM generate_series(1, 2000) i""")
    cache(db, "t")
    assert 0 < row_sources(db, SUM)[1] < 300
    assert_same(db, SUM)
    with fails(sqlstate):
        db.execute(f"SELECT {'cuda_f' if kind == 'numeric' else 'size'}(v) FROM t")


def test_few_large_values(db):
    define_totals(db)
    db.execute(f"""CREATE TABLE t AS SELECT id, repeat('x', CASE WHEN id <= 20 THEN 300000 ELSE 1 END) AS label
                   FROM generate_series(1, {COUNT}) id""")
    query, reference = "SELECT total FROM totals(kappa.table('t'), 1000000)", f"SELECT {TOTAL} FROM t"
    cache(db, "t")
    assert_cached(db, query, reference)
    configure(db, device_memory_limit="4MB")
    assert "too large" in cache_nodes(db, query)[0]["Cache Not Used"]
    assert_same(db, query, reference)
    db.execute("SELECT kappa.uncache('t'); SELECT kappa.cache('t')")
    assert 0 < row_sources(db, query)[1] < 300
    assert_same(db, query, reference)


def test_page_larger_than_the_cache_does_not_keep_others_out(db):
    db.execute("""CREATE TABLE t AS SELECT i % 4 AS cat, i::float8 AS x,
                  repeat('x', CASE WHEN i <= 40 THEN 1000000 ELSE 1 END) AS label FROM generate_series(1, 2000) i""")
    cache(db, "t")
    assert 0 < row_sources(db, SUM)[1] < 300
    assert_same(db, SUM)


def test_nulls(db):
    define_echo(db)
    source = "#pragma kappa nullable(x)\n#pragma kappa row\nreturn x.value_or(-1);"
    define_twins(db, "filled(x float8) RETURNS float8", source, "coalesce(x, -1)", LENIENT)
    db.execute(
        "CREATE TABLE t AS SELECT id, nullif(id % 4, 0) cat, nullif(id % 9, 0.0) x FROM generate_series(1, 999) id"
    )
    cache(db, "t")
    assert_cached(db, SUM, count=999)
    assert_cached(db, "SELECT cuda_filled(x) FROM t", count=999, ordered=True)
    with fails("22004", '"x"'):
        db.execute(ECHO)


@pytest.mark.parametrize("column", ["t", "ctid", "tableoid"])
def test_whole_rows_and_system_columns_come_from_the_heap(db, column):
    db.execute("CREATE TABLE t AS SELECT i % 7 AS k FROM generate_series(1, 500) i")
    cache(db, "t")
    configure(db, offload="always")
    assert_offloaded(db, f"SELECT {column}, count(*) FROM t GROUP BY 1")


def test_a_host_body_has_one_copy_of_its_whole_input_and_may_change_it(db):
    source = """
        #pragma kappa input t(x float8)
        __global__ void clear(double *x) { x[0] = 0; }
        #pragma kappa host
        double before = t.x.get(0);
        clear<<<1, 1>>>(t.x);
        emit(before, t.x.get(0));
    """
    define(db, "cleared(t kappa.input) RETURNS TABLE (before float8, after float8)", source)
    db.execute("CREATE TABLE t AS SELECT 7::float8 AS x FROM generate_series(1, 100000)")
    cache(db, "t")
    query = "SELECT * FROM cleared(kappa.table('t'))"
    assert_cached(db, query, "SELECT 7::float8, 0::float8", 100000)
    assert cache_nodes(db, query)[0]["Peak Device Memory"] < 1.5 * 8 * 100000
