"""What values do in a body: subscripts, NULL, narrowing, infinite dates and text comparisons."""

import psycopg
import pytest

from support import LENIENT, assert_batched_same, assert_same, configure, define, fails, line_of, rows, value
from test_helpers import kernels_name_lines

SUBSCRIPTS = """
    #pragma kappa {body}
    if (kind == 0) return a[i];
    if (kind == 1) return a[(int)i];
    if (kind == 2) return a(1, i);
    if (kind == 3) return t[i];
    if (kind == 4) return kappa::new_array<int>(4)[i];
    return a.data()[i];
"""


@pytest.mark.parametrize("body", ["row", "team(32)"])
def test_subscripts_are_checked(db, device, body):
    source = SUBSCRIPTS.format(body=body)
    define(db, "at(kind int4, i int8, a int4[], t text) RETURNS int4", source)
    query = (
        "SELECT at({}, i, a, 'abcd') FROM (VALUES ({}, '{{{{1,2}},{{3,4}}}}'::int4[]), (0, '{{{{5}},{{6}}}}')) v(i, a)"
    )
    for kind, (last, expected) in enumerate([(3, 4), (3, 4), (1, 4), (3, ord("d")), (3, 0)]):
        assert rows(db, query.format(kind, last))[0] == (expected,)
        for index in [-1, last + 1]:
            line = line_of(source, f"kind == {kind}") if kernels_name_lines(device) else None
            with fails("38000", f"index {index} is out of bounds for a size of {last + 1}", "start at 0", line=line):
                db.execute(query.format(kind, index))
    with fails("38000", f"index {2**32} is out of bounds"):
        db.execute(query.format(0, 2**32))
    with fails("38000", "more than two dimensions"):
        db.execute("SELECT at(2, 0, '{{{1}},{{2}}}', '')")
    assert rows(db, query.format(5, 4))[0] == (5,), "a raw pointer reaches the next row"
    configure(db, debug="on")
    assert value(db, "SELECT at(0, 1, '{7,8}', '')") == 8


def test_columns_and_views_are_checked(db):
    source = """
        #pragma kappa input t(x int4)
        __global__ void read(kappa::column<int> x, int i, int *out) { *out = x[i]; }
        #pragma kappa host
        kappa::buffer<int> out(1);
        auto view = t.x.host();
        if (kind == 0) read<<<1, 1>>>(t.x, i, out);
        if (kind == 1) out.fill(view[i]);
        if (kind == 2) out.fill(2 + view.is_null(i));
        int seen = 0;
        #pragma omp parallel num_threads(2) reduction(max : seen)
        if (kind == 3) seen = view[i];
        emit(out.get(0) + seen);
    """
    define(db, "at(t kappa.input, kind int4, i int4) RETURNS TABLE (x int4)", source)
    query = "SELECT * FROM at(kappa.query('SELECT 2 AS x FROM generate_series(1, 2)'), {}, {})"
    for kind in range(4):
        assert value(db, query.format(kind, 1)) == 2
        with fails("38000", "index 2 is out of bounds for a size of 2"):
            db.execute(query.format(kind, 2))


WINDOW = "WINDOW IMMUTABLE"


def test_null_is_sqls_null_and_still_a_pointer(db):
    source = """
        #define NOTHING NULL
        __device__ const double *unless_zero(const double *x, void *unused = NULL) { return *x == 0 ? NULL : x; }
        #pragma kappa nullable(b)
        #pragma kappa row
        if (a == NULL || NULL == a) return "never";
        if (b == NULL) return "no b";
        if (b != NULL && *b < 0) return NULL;
        if (unless_zero(&*b) == NULL) return NOTHING;
        return a == 0 ? "zero" : NULL;
    """
    define(db, "f(a float8, b float8) RETURNS text", source, LENIENT)
    pairs = "FROM (VALUES (0, NULL), (0, -1), (0, 0), (0, 1), (1, 1)) v(a, b)"
    expected = "CASE WHEN b IS NULL THEN 'no b' WHEN b > 0 AND a = 0 THEN 'zero' END"
    assert_batched_same(db, f"SELECT a, b, f(a, b) {pairs}", f"SELECT a, b, {expected} {pairs}")


@pytest.mark.parametrize(
    ("signature", "statement"),
    [
        ("(x int4, OUT a bool)", "a = NULL;"),
        ("(x int4) RETURNS int4", "return x ? NULL : x;"),
        ("(x int4) RETURNS int4", "int y = NULL; return y;"),
    ],
)
def test_null_that_would_be_zero_does_not_compile(db, signature, statement):
    with fails("42601", "nullable", line=2):
        define(db, f"f{signature}", f"\n{statement}")


def outcome(db, query):
    try:
        return rows(db, query)
    except psycopg.Error as error:
        return error.diag.sqlstate, error.diag.message_primary


INTEGERS = [0, -32768, 32767, 32768, -32769, 2**31 - 1, -(2**31), 2**31, -(2**31) - 1, 2**32, 2**63 - 1]
FLOATS = ["-2.7", "-2147483648.9", "2147483648", "-2147483649", "1e12", "-9223372036854775808", "9223372036854775808"]
FLOATS += ["3.4028235e38", "3.4028236e38", "-1e300", "1e-45", "1e-46", "Infinity", "NaN"]


def test_out_parameters_narrow_as_postgresql_casts(db):
    source = """
        #pragma kappa nullable(big)
        #pragma kappa row
        int64_t i = 0, *rest = NULL;
        if (kind == 0) small = n;
        else if (kind == 1) i++, medium += n;
        if (kind == 2) medium = x;
        if (kind == 3) big = x; else big = NULL;
        if (kind == 4) single = x;
        auto made = kappa::new_array<int>(1, 1);
        if (kind == 5) made[0] = n;
        if (kind == 6) made(0, 0) -= -x;
        items = made;
    """
    results = "OUT small int2, OUT medium int4, OUT big int8, OUT single real, OUT items int4[]"
    define(db, f"f(kind int4, n int8, x float8, {results})", source)
    cases = [("small", "n::int2"), ("medium", "n::int4"), ("medium", "trunc(x)::int4"), ("big", "trunc(x)::int8")]
    cases += [("single", "x::real"), ("items[1][1]", "n::int4"), ("items[1][1]", "trunc(x)::int4")]
    for kind, (result, cast) in enumerate(cases):
        for n, x in [(n, "0") for n in INTEGERS] if cast[0] == "n" else [(0, x) for x in FLOATS]:
            row = f"FROM (SELECT ({n})::int8 n, '{x}'::float8 x) v"
            assert outcome(db, f"SELECT (f({kind}, n, x)).{result}::text {row}") == outcome(
                db, f"SELECT {cast}::text {row}"
            ), (kind, n, x)
    assert value(db, "SELECT (f(0, 0, 0)).big") is None


NARROWING = {
    "return": ("f(n int8) RETURNS int4", None, "if (n == 0) return NULL; return n;", "SELECT f(n) FROM t"),
    "field": (
        "f(n int8) RETURNS pair",
        None,
        "if (n == 0) return NULL; return {0.5, (uint64_t)n};",
        "SELECT (f(n)).b FROM t",
    ),
    "emit": (
        "f(t kappa.input) RETURNS TABLE (n int4)",
        None,
        "#pragma kappa input t(n int8)\n#pragma kappa row\nif (t.n == 0) emit(NULL); else emit(t.n);",
        "SELECT * FROM f(kappa.table('t'))",
    ),
    "host emit": (
        "f(t kappa.input) RETURNS TABLE (n int4)",
        None,
        "#pragma kappa input t(n int8)\n#pragma kappa host\nif (t.n.get(0)) emit_columns(1, t.n); else emit(NULL);",
        "SELECT * FROM f(kappa.table('t'))",
    ),
    "host view": (
        "f(n int8) RETURNS int4",
        None,
        "#pragma kappa host\nauto out = result.host();\nif (n.get(0)) out[0] = n.get(0); else result.host()[0] = NULL;",
        "SELECT f(n) FROM t",
    ),
    "window": (
        "f(n int8) RETURNS int4",
        WINDOW,
        "#pragma kappa team(1)\nif (n[0] == 0) result[0] = NULL; else result[0] = n[0];",
        "SELECT f(n) OVER () FROM t",
    ),
}


@pytest.mark.parametrize("name", NARROWING)
def test_each_kind_of_result_takes_null_and_checks_its_range(db, name):
    signature, attributes, source, query = NARROWING[name]
    db.execute("CREATE TYPE pair AS (a real, b int4); CREATE TABLE t AS SELECT 0::int8 AS n")
    define(db, signature, source, attributes)
    for n in [0, 2**31 - 1]:
        db.execute(f"UPDATE t SET n = {n}")
        assert_same(db, query, "SELECT nullif(n, 0)::int4 FROM t")
    db.execute("UPDATE t SET n = n + 1")
    with fails("22003", "integer out of range", "function f", "cast"):
        db.execute(query)


@pytest.mark.parametrize(
    ("kind", "day", "step"), [("date", "1", "n"), ("timestamptz", "86400000000", "n * interval '24 hours'")]
)
def test_infinity_stays_infinite(db, kind, day, step):
    define(db, f"shift(d {kind}, n int4) RETURNS {kind}", f"return d + n * {day};")
    inputs = f"FROM unnest('{{infinity,-infinity,2024-02-28}}'::{kind}[]) d, unnest('{{-1000000,-1,0,1,30}}'::int4[]) n"
    assert_batched_same(db, f"SELECT d, n, shift(d, n) {inputs}", f"SELECT d, n, d + {step} {inputs}")
    assert value(db, "SELECT shift('infinity', 1)::text") == "infinity"
    with fails("22008", "out of range"):
        db.execute("SELECT shift('4713-01-01 BC', -1000)")


def test_changes_to_a_view_need_no_upload(db):
    source = """
        __global__ void add(const double *x, double *sums) { sums[blockIdx.x] += x[blockIdx.x]; }
        #pragma kappa host
        kappa::buffer<double> terms(rows);
        auto xs = x.host(), out = result.host();
        auto mine = terms.host();
        double *raw = out.data();
        for (int i = 0; i < rows; i++) mine[i] = 2 * xs[i];
        add<<<rows, 1>>>(terms, result);
        for (double &term : mine) term = 100;
        add<<<rows, 1>>>(terms, result);
        for (int i = 0; i < rows; i++) {
          if (xs[i] == 3) out.set_null(i);
          if (xs[i] == 4) result.set_null(i);
          if (xs[i] == 5) out.set_null(i);
          if (xs[i] == 6) raw[i] = -1;
        }
    """
    define(db, "f(x float8) RETURNS float8", source)
    expected = "CASE WHEN x = 6 THEN -1 WHEN x NOT IN (3, 4, 5) THEN 2 * x + 100 END"
    series = "FROM generate_series(1, 9) x"
    assert_batched_same(db, f"SELECT x, f(x) {series}", f"SELECT x, {expected} {series}")


@pytest.mark.parametrize(
    ("signature", "source", "name"),
    [("(x int4) RETURNS int4", "", "result"), ("(x int4, OUT a int4, OUT b int4)", "a = x;", "b")],
)
def test_a_result_that_is_never_set_is_an_error(db, signature, source, name):
    define(db, f"f{signature}", f"#pragma kappa host\n{source}")
    with fails("2F005", f'never sets "{name}"', "function f", hint=True):
        db.execute("SELECT f(1)")


def test_text_compares_by_its_bytes(db):
    source = """return (a == b) + 2 * (a != b) + 4 * (a == "é") + 8 * ("" != b);"""
    define(db, "f(a text, b text) RETURNS int4", source)
    words = "FROM unnest('{\"\",a,ab,A,é,éa}'::text[]) a, unnest('{\"\",a,ab,é}'::text[]) b"
    expected = "(a = b)::int + 2 * (a <> b)::int + 4 * (a = 'é')::int + 8 * ('' <> b)::int"
    assert_batched_same(db, f"SELECT a, b, f(a, b) {words}", f"SELECT a, b, {expected} {words}")


def test_a_counter_counts_each_row_once(db):
    source = """
        #pragma kappa input t(copies int4)
        __device__ int64_t next = 1;
        #pragma kappa row
        for (int i = 0; i < t.copies; i++) emit(atomicAdd(&next, (int64_t)1));
    """
    define(db, "numbered(t kappa.input) RETURNS TABLE (n int8)", source)
    hundred = "kappa.query('SELECT {} AS copies FROM generate_series(1, 100)')"
    query = f"SELECT min(n), max(n), count(*) FROM numbered({hundred})"
    assert rows(db, query.format(300)) == [(1, 30000, 30000)]
    with fails("54000", "twice"):
        db.execute(query.format(10000))
