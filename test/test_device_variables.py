"""A host body reaches a device variable through kappa::symbol. Using the host's own copy of one is an error."""

import pytest

from support import define, fails, value


@pytest.mark.parametrize(
    ("declarations", "body"),
    [
        ("__device__ int v;", "v = 5;"),
        ("static __device__ int u, v = 1;", "result.fill(v);"),
        ("__constant__ int v[4]; void set(int i) { v[i & 3] = 1; }", "set(rows);"),
        ("namespace n { __device__ int v[4]; } __global__ void k(int *p) { *p = 1; }", "k<<<1, 1>>>(n::v);"),
    ],
)
def test_hosts_copy_is_refused(db, declarations, body):
    with fails("42601", "v, which is on the device") as caught:
        define(db, "f(x int4) RETURNS int4", f"{declarations}\n#pragma kappa host\nresult = x; {body}")
    assert "kappa::symbol" in caught.value.diag.message_hint


def test_what_only_looks_like_a_use(db):
    source = """
        __device__ int x, local, table[3] = {1, 2, 3};
        static __device__ int scale;
        __constant__ const int fixed[] = {1000, 2000};
        template <class T> __device__ T zero;
        extern "C" __device__ int plain;
        extern "C" { __device__ int plain = 0; }
        int last() { return table[2] + plain + zero<int>; }
        __global__ void run(int *out) { *out = scale * last(); }
        #pragma kappa host
        int local = sizeof(table) + fixed[x.get(0)];
        kappa::symbol(scale).fill(local);
        run<<<1, 1>>>(result);
    """
    define(db, "f(x int4) RETURNS int4", source)
    assert value(db, "SELECT f(1)") == 3 * 2012
