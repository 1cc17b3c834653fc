"""Every supported type, in and out, against PostgreSQL's own operators."""

import numpy as np
import pytest

from support import (
    LENIENT,
    assert_batched_same,
    assert_same,
    configure,
    define,
    define_twins,
    fails,
    rows,
    value,
)


@pytest.fixture(autouse=True)
def small_chunks(db):
    configure(db, chunk_rows=7)


def test_numbers_and_times(db):
    types = {"bool": "bool", "int2": "int16_t", "int4": "int32_t", "int8": "int64_t", "real": "float"}
    types |= {"float8": "double", "date": "int32_t", "time": "int64_t", "timestamp": "int64_t"}
    types |= {"timestamptz": "int64_t"}
    arguments = ", ".join(f"in_{name} {name}, OUT out_{name} {name}" for name in types)
    # Taking the address checks the exact C++ type.
    body = "".join(f"const {c} *p_{name} = &in_{name}; out_{name} = *p_{name};\n" for name, c in types.items())
    define(db, f"same({arguments})", body)
    db.execute(f"""
        CREATE TABLE t ({", ".join(f"c_{name} {name}" for name in types)});
        INSERT INTO t VALUES
          (true, 32767, 2147483647, 9223372036854775807, 3.4e38, 1.7e308, 'infinity', '24:00', 'infinity', 'epoch'),
          (false, -32768, -2147483648, -9223372036854775808, '-0', 'NaN', '-infinity', '0:00', 'epoch', '-infinity'),
          (true, 0, 0, 0, 1e-45, 5e-324, '0044-03-15 BC', '1:02:03.456789', '2024-02-29 1:02', '2024-02-29 1:02+05')""")
    call = f"same({', '.join(f'c_{name}' for name in types)})"
    assert_batched_same(db, f"SELECT ({call}).* FROM t", "TABLE t")
    assert_same(db, f"SELECT s.* FROM t, {call} s", "TABLE t")


def test_epoch_and_small_structs(db):
    source = """
        counted = d * 86400000000LL + ts;
        longer = span;  longer.microseconds += 1;  longer.days += 2;  longer.months += 3;
        for (int i = 0; i < 16; i++) reversed.data[i] = id.data[15 - i];
        turned.x = -p.y;  turned.y = p.x;
    """
    signature = """f(d date, ts timestamp, span interval, id uuid, p point,
                     OUT counted int8, OUT longer interval, OUT reversed uuid, OUT turned point)"""
    define(db, signature, source)
    db.execute("""
        CREATE TABLE t AS SELECT i, date '2000-01-01' + i AS d, timestamp '2000-01-01' - i * interval '1 s' AS ts,
          i * interval '1 mon -2 days 3 s' AS span, md5(i::text)::uuid AS id, point(i, 0.5) AS p
        FROM generate_series(-20, 20) i""")
    assert_batched_same(
        db,
        "SELECT (f(d, ts, span, id, p)).* FROM t",
        """SELECT i * 86399000000, span + interval '3 mon 2 days 1 microsecond',
             (SELECT string_agg(substr(md5(i::text), k, 2), '' ORDER BY k DESC) FROM generate_series(1, 31, 2) k)::uuid,
             point(-0.5, i) FROM t""",
    )


REVERSE = """
    auto out = kappa::new_bytes(s.size());
    for (int64_t i = 0; i < s.size(); i++) out[i] = s[s.size() - 1 - i];
    return out;
"""


def test_text_stored_in_every_way(db):
    define_twins(db, "reverse(s text) RETURNS text", REVERSE, "reverse(s)")
    db.execute("""
        CREATE TABLE t (s text, v varchar(10));
        INSERT INTO t SELECT left(md5(i::text), i % 30), i FROM generate_series(1, 50) i;
        INSERT INTO t VALUES (NULL), (''), (repeat('four-byte header', 20)), (repeat('compressed', 1000)),
                             (repeat('compressed and out of line', 20000));
        INSERT INTO t SELECT string_agg(md5(i::text), '') FROM generate_series(1, 1000) i""")
    assert_batched_same(db, "SELECT cuda_reverse(s), cuda_reverse(v) FROM t")
    assert_batched_same(db, "SELECT v FROM t WHERE cuda_reverse(cuda_reverse(s)) = s")
    assert value(db, "SELECT cuda_reverse('')") == ""


def test_invalid_text_result(db):
    define_twins(db, "reverse(s text) RETURNS text", REVERSE, "reverse(s)")
    define(db, "as_varchar(s bytea) RETURNS varchar", "return s;")
    assert value(db, "SELECT as_varchar('é')") == "é"
    for query in ["SELECT cuda_reverse(s) FROM unnest(ARRAY['fine', 'é']) s", r"SELECT as_varchar('a\000b')"]:
        with fails("22021", "encoding"):
            db.execute(query)


def test_bytea_larger_than_a_chunk(db):
    define(db, "ends(s bytea, OUT n int8, OUT last int4, OUT same bytea)", "n = s.size(); last = s[n - 1]; same = s;")
    db.execute(r"""
        CREATE TABLE t AS SELECT repeat('x', n)::bytea || '\x00ff' AS s FROM unnest(ARRAY[0, 20000000, 5]) n""")
    assert_batched_same(
        db,
        "SELECT (ends(s)).n, (ends(s)).last, md5((ends(s)).same) FROM t",
        "SELECT length(s), 255, md5(s) FROM t",
    )


def test_levenshtein(db, require_extension):
    require_extension("fuzzystrmatch")
    source = """
        auto cost = kappa::new_array<int>(b.size() + 1);
        for (int j = 0; j <= b.size(); j++) cost[j] = j;
        for (int i = 0; i < a.size(); i++) {
          int diagonal = cost[0]++;
          for (int j = 0; j < b.size(); j++) {
            int best = min(diagonal + (a[i] != b[j]), min(cost[j], cost[j + 1]) + 1);
            diagonal = cost[j + 1];
            cost[j + 1] = best;
          }
        }
        return cost[b.size()];
    """
    define_twins(db, "distance(a text, b text) RETURNS int4", source, "levenshtein(a, b)")
    db.execute("""
        CREATE TABLE t AS SELECT left(md5(i::text), i % 13) a, left(md5((-i)::text), i % 17) b
        FROM generate_series(1, 5000) i; RESET kappa.chunk_rows""")
    assert_batched_same(db, "SELECT cuda_distance(a, b) FROM t", ordered=True)


def test_arrays(db):
    source = """
        auto out = kappa::new_array<int64_t>(a.size());
        for (int64_t i = 0; i < a.size(); i++) out[i] = a[i] * (i + 1);
        return out;
    """
    expression = "ARRAY(SELECT x * i FROM unnest(a) WITH ORDINALITY u(x, i))"
    define_twins(db, "weigh(a int2[]) RETURNS int8[]", source, expression)
    db.execute("""
        CREATE TABLE t AS SELECT ARRAY(SELECT generate_series(1, i))::int2[] AS a FROM generate_series(0, 30) i;
        INSERT INTO t VALUES (NULL), ('[-2:0]={1,2,3}'), ('{{{1,2},{3,4}},{{5,6},{7,8}}}'),
                             (array_fill(3, ARRAY[300000]))""")
    assert_batched_same(db, "SELECT cuda_weigh(a) FROM t")
    db.execute("INSERT INTO t VALUES ('{1,NULL}')")
    for query in ["SELECT cuda_weigh(a) FROM t", "SELECT cuda_weigh('{NULL}')"]:
        with fails("22004", "null", "element"):
            db.execute(query)


def test_matrices(db):
    source = """
        auto out = kappa::new_array<double>(a.dim(0), b.dim(1));
        for (int i = 0; i < a.dim(0); i++)
          for (int j = 0; j < b.dim(1); j++)
            for (int k = 0; k < a.dim(1); k++) out(i, j) += a(i, k) * b(k, j);
        return out;
    """
    define(db, "product(a float8[], b float8[]) RETURNS float8[]", source)
    random = np.random.default_rng(1)
    db.execute("CREATE TABLE t (a float8[], b float8[], expected float8[])")
    for n, k, m in random.integers(1, 6, (20, 3)):
        a, b = random.integers(-9, 9, (n, k)), random.integers(-9, 9, (k, m))
        db.execute("INSERT INTO t VALUES (%s, %s, %s)", [a.tolist(), b.tolist(), (a @ b).tolist()])
    assert_batched_same(db, "SELECT product(a, b) FROM t", "SELECT expected FROM t")


def test_arrays_of_other_element_types(db):
    signature = "last(b bool[], s interval[], u uuid[], OUT lb bool, OUT ls interval, OUT us uuid[])"
    define(db, signature, "lb = b[b.size() - 1]; ls = s[s.size() - 1]; us = u;")
    db.execute("""
        CREATE TABLE t AS SELECT ARRAY[true, false, i % 2 = 0] b, ARRAY['1 day', i * interval '1 mon 1 s'] s,
          array_fill(md5(i::text)::uuid, ARRAY[i]) u FROM generate_series(0, 20) i""")
    assert_batched_same(db, "SELECT (last(b, s, u)).* FROM t", "SELECT b[3], s[2], u FROM t")


def test_pgvector(db, require_extension):
    require_extension("vector")
    source = """
        auto out = kappa::new_array<float>(a.size());
        for (int i = 0; i < a.size(); i++) out[i] = a[i] + b[i];
        return out;
    """
    define_twins(db, "plus(a vector, b vector) RETURNS vector", source, "a + b")
    db.execute("""
        CREATE TABLE t AS SELECT ARRAY(SELECT sin(j) FROM generate_series(1, i * i) j)::vector AS v
        FROM generate_series(1, 40) i""")
    assert_batched_same(db, "SELECT cuda_plus(v, v + v) FROM t")


def test_composites(db):
    db.execute("""
        CREATE TYPE body AS (alive bool, gone text, mass float8, age int2, at point);
        ALTER TYPE body DROP ATTRIBUTE gone;
        CREATE TABLE t AS SELECT ROW(i % 2 = 0, i, i, point(i, -i))::body AS b FROM generate_series(1, 30) i;
        INSERT INTO t VALUES (NULL)""")
    define_twins(
        db,
        "older(b body) RETURNS body",
        "body next = b; next.alive = !b.alive; next.mass *= 2; next.age++; next.at.x = 0; return next;",
        "ROW(NOT b.alive, b.mass * 2, b.age + 1, point(0, (b.at)[1]))::body",
    )
    assert_batched_same(db, "SELECT cuda_older(b) FROM t")
    with fails("22004", "mass"):
        db.execute("SELECT cuda_older(ROW(true, NULL, 1::int2, point(0, 0)))")

    db.execute("ALTER TYPE body ADD ATTRIBUTE charge real")  # the struct follows its type
    assert value(db, "SELECT (cuda_older(ROW(true, 1, 1::int2, point(0, 0), 2.5))).charge") == 2.5


def test_out_parameters(db):
    source = """
        #pragma kappa nullable(b, quotient)
        #pragma kappa row
        if (b.value_or(0) == 0) quotient = kappa::null; else quotient = a / *b;
        a += 1;
    """
    define(db, "divide(INOUT a int4, b int4, OUT quotient int4, OUT untouched float8)", source, LENIENT)
    db.execute("CREATE TABLE t AS SELECT i AS a, nullif(i % 4, 3) AS b FROM generate_series(1, 30) i")
    assert_batched_same(db, "SELECT (divide(a, b)).* FROM t", "SELECT a + 1, a / nullif(b, 0), 0 FROM t")


def test_domains_are_checked_on_the_way_out(db):
    db.execute("""
        CREATE DOMAIN positive AS int4 NOT NULL CHECK (VALUE > 0);
        CREATE TABLE t AS SELECT i::positive AS p FROM generate_series(1, 30) i""")
    define(db, "less(p positive) RETURNS positive", "if (p == 99) return kappa::null; return p - 1;")
    assert_batched_same(db, "SELECT less(p) FROM t WHERE p > 1", "SELECT p - 1 FROM t WHERE p > 1")
    for query in ["SELECT less(p) FROM t", "SELECT less(1)"]:
        with fails("23514", "positive"):
            db.execute(query)
    with fails("23502", "positive"):
        db.execute("SELECT less(p) FROM unnest(ARRAY[5, 99]::positive[]) p")


def test_all_kinds_of_type_through_a_table_function(db):
    db.execute("""
        CREATE TYPE pair AS (a int2, b float8); CREATE DOMAIN small AS int4 CHECK (VALUE < 100);
        CREATE TABLE t AS SELECT nullif(repeat('é', i), 'éé') AS s, array_fill(i::real, ARRAY[2, i]) AS m,
          ROW(i, -i)::pair AS p, nullif(i, 5) AS n FROM generate_series(1, 30) i""")
    source = """
        #pragma kappa input t(s text, m real[], p pair, n int4)
        #pragma kappa nullable(t.s, t.n)
        #pragma kappa row
        emit(t.s, t.m, t.p, t.n);
    """
    define(db, "copied(t kappa.input) RETURNS TABLE (s text, m real[], p pair, n small)", source)
    assert_same(db, "SELECT * FROM copied(kappa.table('t'))", "TABLE t")
    db.execute("UPDATE t SET n = 100 WHERE n = 20")
    with fails("23514", "small"):
        rows(db, "SELECT * FROM copied(kappa.table('t'))")


@pytest.mark.parametrize("body", ["row", "team(32)"])
def test_inout_array_is_a_copy(db, body):
    # The large array overflows the first output, so the kernel runs again over the same input.
    define(db, "bump(INOUT a int4[])", f"#pragma kappa {body}\nif (threadIdx.x == 0) a[0] += 1;")
    assert value(db, "SELECT (bump(array_fill(1, ARRAY[100000])))[1:2]") == [2, 1]


def test_literal_results_and_read_only_arguments(db):
    db.execute("CREATE TYPE pair AS (a int4, b float8)")
    define(db, "parity(i int4) RETURNS text", 'return i % 2 ? "odd" : "even";')
    define(db, "paired(i int4) RETURNS pair", "return {i, i / 2.0};")
    assert rows(db, "SELECT parity(3), parity(4), paired(3)::text") == [("odd", "even", "(3,1.5)")]
    with fails("42601"):
        define(db, "spoil(a int4[]) RETURNS int4", "return a[0] = 1;")
