"""CREATE FUNCTION passes on the compilers' warnings about the user's own lines."""

import re

import pytest

from soak.processes import restart_engines
from support import configure, define, fails, line_of, value

SLIPS = r"""
    #include "helpers"
    #pragma kappa row
    double sum;
    for (double v : a) sum += v;
    if (0 < x < 1) sum++;
    if (n == 'up') sum++;
    if (n == 7);
        sum++;
    if (n == 8) printf("%d\n", x);
    return sum + same(n, 2);
"""
HELPERS = """
    __device__ int same(int a, int b) {
        if (a = b) return 1;
        return 0;
    }
"""
ORDINARY = r"""
    #pragma kappa constant(k)
    static __device__ __forceinline__ double twice(double x) { return 2 * x; }
    static __device__ int never_called(int unused) { return 0; }
    static __global__ void scale(const double *x, double *y, int count, int) {
        unsigned all = -1, i = blockIdx.x * blockDim.x + threadIdx.x;
        int spare;
        if (i >= 0 && i < count || all == 0) {
            float2 pair = {x[i], i};
            #pragma unroll
            for (int j = 0; j < 2; j++) y[i] = twice(pair.x) + (1 << j + 1);
            if (count < 0) printf("%lld\n", (int64_t)count);
        }
    }
    #pragma kappa host
    int unused, share = rows / (k - 1);
    scale<<<1, 32>>>(x, result, rows, share);
"""


def collect_warnings(db):
    """Return a list that receives (line, module, hint) for each compile warning about the function f."""
    warnings = []

    def add(diag):
        if found := re.match(r"compile warning in function f at line (\d+)(?: of (\w+))?: ", diag.message_primary):
            assert (diag.severity_nonlocalized, diag.sqlstate) == ("WARNING", "01000")
            warnings.append((int(found[1]), found[2], diag.message_hint))

    db.add_notice_handler(add)
    return warnings


def test_each_slip_is_named_once_at_every_create_and_at_no_call(db, cluster):
    warnings = collect_warnings(db)
    define(db, "helpers() RETURNS kappa.module", HELPERS)
    expected = [(line_of(SLIPS, slip), None) for slip in ("double sum;", "0 < x < 1", "'up'", "7);", "printf")]
    expected.append((line_of(HELPERS, "a = b"), "helpers"))
    for is_in_engine in (True, False, True):
        define(db, "f(a float8[], x float8, n int4) RETURNS float8", SLIPS)
        assert [(line, module) for line, module, _ in warnings] == expected
        assert "==" in warnings[-1][2]
        warnings.clear()
        if not is_in_engine:
            restart_engines(cluster)
    db.execute("SELECT f('{1}', 2, 3)")
    db.execute("SET check_function_bodies = off")
    define(db, "f(a float8[], x float8, n int4) RETURNS float8", SLIPS)
    assert not warnings


def test_host_body_and_its_kernel(db):
    warnings = collect_warnings(db)
    source = """
        __global__ void sum(const int *x, int *y, int count) {
            int total;
            for (int i = 0; i < count; i++) total += x[i];
            *y = total;
        }
        #pragma kappa host
        int count = rows;
        if (count = rows - 1) return;
        sum<<<1, 1>>>(x, result, count);
    """
    define(db, "f(x int4) RETURNS int4", source)
    assert [line for line, _, _ in warnings] == [line_of(source, "int total"), line_of(source, "count = rows - 1")]


def test_warning_that_only_nvrtc_gives(db, device):
    if device == "cpu" and not value(db, "SHOW kappa.cross_compile"):
        pytest.skip("needs the CUDA toolkit")
    warnings = collect_warnings(db)
    define(db, "f(x int4, y int4) RETURNS int4", "\n#ifndef KAPPA_CPU\nx == y;\n#endif\nreturn x;")
    assert [line for line, _, _ in warnings] == [3]


def test_ordinary_code_gets_none(db):
    warnings = collect_warnings(db)
    define(db, "f(x float8, k int4) RETURNS float8", ORDINARY)
    assert not warnings


@pytest.mark.parametrize("compiler", ["default", "g++"])
@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("\nif (x > 0) return 1; ", "every path"),
        ("\nif (x > 0) return; return 1;", "every path"),
        ("\n__device__ int *at(int x) { int y = x; return &y; }\n#pragma kappa row\nreturn *at(x);", "local variable"),
    ],
)
def test_certainly_wrong_code_is_an_error(db, compiler, source, advice):
    if compiler == "g++":
        configure(db, device="cpu", cross_compile="")
    with fails("42601") as caught:
        define(db, "f(x int4) RETURNS int4", source + "\n")
    assert advice in caught.value.diag.message_hint
