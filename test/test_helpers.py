"""Pragmas and the helpers that device code may call."""

import numpy as np
import pytest
from scipy import stats

from harness.cluster import toolkit_version
from support import (
    analyzed,
    assert_batched_same,
    collect_notices,
    column,
    configure,
    create_points,
    define,
    fails,
    line_of,
    never_compiled,
    rows,
    use_workers,
    value,
)

# (counter, key, output) of philox4x32-10, from Random123's tests/kat_vectors.
PHILOX_VECTORS = [
    ([0, 0, 0, 0], [0, 0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


def philox(counter, key):
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * counter[0], 2**32)
        high1, low1 = divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def halves(number):
    return [number % 2**32, (number >> 32) % 2**32]


def test_rng_bits_are_philox(db):
    # Most published counters are billions of blocks in, so the vectors check the reference and it checks kappa.
    for counter, key, output in PHILOX_VECTORS:
        assert philox(counter, key) == output
    source = """
        kappa::rng generator(seed, key, substream);
        auto out = kappa::new_array<int64_t>(12);
        for (int i = 0; i < 12; i++) out[i] = generator.bits();
        return out;
    """
    define(db, "bits(seed int8, key int8, substream int4) RETURNS int8[]", source)
    for seed, key, substream in [(0, 0, 0), (1, 2, 3), (-1, -2, 2**31 - 1), (0x123456789ABCDEF, 0xFEDCBA987654321, 7)]:
        expected = [word for block in range(3) for word in philox([block, substream, *halves(key)], halves(seed))]
        assert value(db, "SELECT bits(%s, %s, %s)", [seed, key, substream]) == expected


def test_rng_distributions_whatever_the_chunking_and_device(db):
    source = "kappa::rng generator(42, key); u = generator.uniform(); z = generator.normal();"
    define(db, "draw(key int4, OUT u float8, OUT z float8)", source)
    create_points(db, 20_000)
    query = "SELECT (draw(id)).* FROM points ORDER BY id"
    uniform, normal = np.array(rows(db, query)).T
    assert 0 <= uniform.min() <= uniform.max() < 1
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4
    assert stats.kstest(normal, "norm").pvalue > 1e-4

    configure(db, chunk_rows=77, device="cpu")
    use_workers(db, 2, "points")
    again = np.array(rows(db, query)).T
    np.testing.assert_array_equal(again[0], uniform)
    np.testing.assert_allclose(again[1], normal, atol=1e-12)


@pytest.mark.parametrize("size", [1, 100, 1024])
def test_team_reduce_and_scan(db, size):
    source = f"""
        #pragma kappa input t(y float8)
        struct larger {{ __device__ double operator()(double a, double b) const {{ return a > b ? a : b; }} }};
        #pragma kappa team({size})
        double y = t.y[threadIdx.x];
        double most = kappa::team_reduce(y, larger());
        double running = kappa::team_scan(y, [](double a, double b) {{ return a + b; }});
        // This operator is associative but does not commute.
        int latest = kappa::team_scan(y > 80 ? (int)y : 0, [](int a, int b) {{ return b ? b : a; }});
        emit((int)threadIdx.x, most, running, latest);
    """
    define(db, "f(t kappa.input) RETURNS TABLE (i int4, highest float8, total float8, peak int4)", source)
    create_points(db, size)
    y = np.array(column(db, "SELECT y FROM points ORDER BY id"))
    latest = [next((v for v in y[i::-1] if v > 80), 0) for i in range(size)]
    actual = rows(db, "SELECT * FROM f(kappa.table('points', order_by => 'id')) ORDER BY i")
    np.testing.assert_array_equal(actual, np.column_stack([range(size), [y.max()] * size, y.cumsum(), latest]))


def test_uniform_must_not_depend_on_the_row(db):
    define(db, "f(x float8, a float8) RETURNS float8", "#pragma kappa uniform(a)\n#pragma kappa row\nreturn a * x;")
    create_points(db, 100)
    assert_batched_same(db, "SELECT f(x, (SELECT max(y) FROM points)) FROM points", "SELECT 100 * x FROM points")
    with fails("42804", "uniform", hint=True):
        db.execute("SELECT f(x, y) FROM points")


def test_constant_is_compiled_in_once_for_each_value(db):
    source = """
        #pragma kappa constant(k)
        #pragma kappa row
        static_assert(k > 1, "k is too small");
        return x * sizeof(char[k]);
    """
    with fails("42601", "k is too small"):  # without a DEFAULT it is checked with 1
        define(db, "f(x float8, k int4) RETURNS float8", source)
    define(db, "f(x float8, k int4 DEFAULT 2) RETURNS float8", never_compiled(source))
    create_points(db, 100)
    assert analyzed(db, "SELECT f(x, 5) FROM points")["Compilations"] == 1
    assert analyzed(db, "SELECT f(x, 5) FROM points")["Compilations"] == 0
    assert_batched_same(db, "SELECT f(x), f(x, 5) FROM points", "SELECT 2 * x, 5 * x FROM points")
    with fails("42804"):
        db.execute("SELECT f(x, id) FROM points")


def test_fast_math_option(db):
    define(db, "f(x real) RETURNS real", "#pragma kappa options(--use_fast_math)\n#pragma kappa row\nreturn sinf(x);")
    x, actual = np.array(rows(db, "SELECT x, f(x) FROM unnest(ARRAY[0.1, 0.5, 1, 3]::real[]) x")).T
    np.testing.assert_allclose(actual, np.sin(x), atol=1e-5)


def test_fast_math_leaves_the_sql_around_a_call_exact(db):
    define(db, "f(x real) RETURNS real", "#pragma kappa options(--use_fast_math)\n#pragma kappa row\nreturn x;")
    db.execute("CREATE TABLE t AS SELECT 0::real AS x, '1e-40'::real AS denormal")
    assert_batched_same(db, "SELECT f(x) + denormal FROM t", "SELECT x + denormal FROM t")


def test_c_headers_that_nvrtc_lacks(db):
    includes = "".join(f"#include <{name}.h>\n" for name in ["stdint", "math", "float", "limits", "stdio", "assert"])
    source = """
        #pragma kappa team(32)
        __shared__ int64_t sum;
        if (threadIdx.x == 0) sum = 0;
        __syncthreads();
        atomicAdd(&sum, (int64_t)INT_MIN);
        __syncthreads();
        uint all = UINT32_MAX;
        double facts[] = {M_PI, DBL_EPSILON, FLT_MAX, INFINITY, (double)all, (double)sum};
        return facts[i];
    """
    define(db, "fact(i int4) RETURNS float8", includes + source)
    expected = [np.pi, 2**-52, float(np.finfo("f4").max), np.inf, 2**32 - 1, -(2**36)]
    assert column(db, "SELECT fact(i) FROM generate_series(0, 5) i") == expected


CHECKED = r"""
    if (i == -1) kappa::raise("100% \"wrong\" %s");
    assert(i != -2);
    if (i < -2) { printf("row %d of %s: %.2f\n", i, "many", a[0]); return 0; }
    return a[i];
"""


@pytest.fixture
def checked(db):
    """Return a query that gives one row among many a chosen index."""
    define(db, "at(a float8[], i int4) RETURNS float8", CHECKED)
    db.execute("CREATE TABLE t AS SELECT id, ARRAY[id::float8, 0] AS a FROM generate_series(1, 1000) id")
    configure(db, chunk_rows=100)
    return "SELECT at(a, CASE id WHEN 555 THEN {} ELSE 0 END) FROM t".format


@pytest.mark.parametrize("workers", [0, 2])
def test_raise_assert_and_printf(db, checked, workers):
    use_workers(db, workers, "t")
    with fails("P0001") as error:
        db.execute(checked(-1))
    assert error.value.diag.message_primary == '100% "wrong" %s'
    with fails("P0004", "i != -2", line=line_of(CHECKED, "assert")):
        db.execute(checked(-2))
    notices = collect_notices(db)
    assert sum(column(db, checked(-3))) == 500500 - 555
    assert notices == ["row -3 of many: 555.00"]


def kernels_name_lines(device):
    return device == "cpu" or toolkit_version() >= (12, 9)


@pytest.mark.parametrize("body", ["row", "host"])
def test_require(db, device, body):
    source = f"""
        #pragma kappa uniform(n)
        #pragma kappa {body}
        kappa::require(n > 0, "n is 100% wrong", "Give %s another.");
        kappa::require(n > 1, "n is too small");
        {"return 0;" if body == "row" else "result.fill(0);"}"""
    define(db, "f(n int4) RETURNS int4", source)
    assert value(db, "SELECT f(2)") == 0
    for n, expected in enumerate([("n is 100% wrong", "Give %s another."), ("n is too small", None)]):
        place = f"line {line_of(source, expected[0])}" if body == "host" or kernels_name_lines(device) else "function f"
        with fails("22023", place) as error:
            db.execute(f"SELECT f({n})")
        assert (error.value.diag.message_primary, error.value.diag.message_hint) == expected


def test_a_volatile_value_can_be_returned(db):
    define(db, "f(n int4) RETURNS int4", "volatile int twice = 2 * n; return twice;")
    assert value(db, "SELECT f(21)") == 42


def test_debug_checks_bounds(db, device, checked):
    configure(db, debug="on")
    assert sum(column(db, checked(1))) == 500500 - 555
    with fails("38000", "out of bounds", line=line_of(CHECKED, "return a[i]") if kernels_name_lines(device) else None):
        db.execute(checked(2))


def test_raise_ends_its_thread_and_outranks_a_later_fault(db):
    source = """
        #pragma kappa input t(id int4)
        __global__ void check(int *nowhere) { kappa::raise("the first problem"); *nowhere = 1; }
        __global__ void crash(int *nowhere) { *nowhere = 1; }
        #pragma kappa host
        check<<<1, 64>>>((int *)8);
        crash<<<1, 1>>>((int *)8);
        emit(0);
    """
    define(db, "f(t kappa.input) RETURNS TABLE (n int4)", source)
    with fails("P0001", "the first problem"):
        db.execute("SELECT * FROM f(kappa.query('SELECT 1 AS id'))")
