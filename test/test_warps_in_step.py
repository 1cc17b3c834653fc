"""Code that needs a warp to run in step is refused on the CPU device, and other uses of volatile work."""

import pytest

from support import define, fails, value

# Each runs in a team of 64, after data[t] = t + 1 and a barrier. `s` is a volatile pointer to `data`.
IN_STEP = {
    "unrolled": "if (t < 32) { s[t] += s[t + 32]; s[t] += s[t + 16]; s[t] += s[t + 8]; s[t] += s[t + 4]; "
    "s[t] += s[t + 2]; s[t] += s[t + 1]; }",
    "template": "if (t < 32) warpReduce<64>(data, t);",
    "loop": "for (int k = 16; k > 0; k /= 2) if (t < k) s[t] += s[t + k];",
    "four lanes": "if (t < 2) s[t] += s[t + 2]; if (t < 1) s[t] += s[t + 1];",
    "scan": "if (t < 32) for (int k = 1; k < 32; k *= 2) if (t >= k) s[t] += s[t - k];",
    "scan with too few waits": "for (int k = 1; k < 32; k *= 2) { if (t % 32 >= k) s[t] += s[t - k]; __syncwarp(); }",
    "volatile array": "own[t] = t; data[t] = own[t ^ 1];",
    "plain store": "data[t] = 2 * t; if (t == 0) for (int i = 1; i < 32; i++) s[0] += s[i];",
    "broadcast": "if (t == 31) own[0] = 77; if (t < 32) data[t] = own[0];",
    "device memory": "volatile int *g = kept + 64 * (blockIdx.x & 1); g[t] = t; if (t < 32) warpReduce<64>(g, t);",
}
# With the value that each leaves in data[0].
SOUND = {
    "barriers": ("for (int k = 32; k > 0; k /= 2) { if (t < k) s[t] += s[t + k]; __syncthreads(); }", 2080),
    "syncwarp": (
        "if (t < 32) for (int k = 32; k > 0; k /= 2) { int v = s[t + k]; __syncwarp(); s[t] += v; __syncwarp(); }",
        2080,
    ),
    "own places": ("for (int i = 0; i < 3; i++) { own[t] = s[t]; s[t] += own[t]; }", 8),
    "found flag": (
        "for (int i = t; i < 6400 && !flag; i += 64) { own[t] = i; if (i % 7 == 3) flag = 1; } "
        "__syncthreads(); if (t == 0) data[0] = flag;",
        1,
    ),
    "flag set first": ("if (t == 9) flag = 1; if (!flag) own[t] = t; __syncthreads(); if (t == 0) s[0] = flag;", 1),
    "handover": (
        "if (t == 0) { own[0] = 5; __threadfence_block(); flag = 1; } while (!flag) {} s[t] = own[0] + t;",
        5,
    ),
    "lock": (
        "while (atomicCAS(&lock, 0, 1)) {} s[0] += 1; s[1] += s[0]; __threadfence_block(); atomicExch(&lock, 0);",
        65,
    ),
    "local": ("volatile int mine[2] = {t, 3}; mine[0] += mine[1]; s[t] = mine[0];", 3),
}
CASES = [*IN_STEP.values(), *(code for code, _ in SOUND.values())]
SOURCE = (
    """
    __device__ int kept[128];
    template <unsigned Size, class T> __device__ void warpReduce(volatile T *s, int t) {
      for (unsigned k = Size / 2; k > 0; k /= 2) s[t] += s[t + k];
    }
    #pragma kappa team(64)
    __shared__ int data[96], lock;
    volatile __shared__ int own[64], flag;
    int t = threadIdx.x;
    volatile int *s = data;
    data[t] = t + 1;
    if (t < 32) data[64 + t] = 0;
    if (t == 0) flag = lock = 0;
    __syncthreads();
    """
    + "".join(f"if (which == {which}) {{ {code} }}\n" for which, code in enumerate(CASES))
    + "__syncthreads(); return data[0];"
)


@pytest.fixture(autouse=True)
def function(db):
    define(db, "f(which int4) RETURNS int4", SOURCE)


@pytest.mark.cpu_only
@pytest.mark.parametrize("case", IN_STEP)
def test_code_that_needs_a_warp_in_step_is_refused(db, case):
    with fails("0A000", "function f", "__syncwarp()", "__shfl_down_sync", hint=True):
        db.execute(f"SELECT f({CASES.index(IN_STEP[case])})")


@pytest.mark.parametrize("case", SOUND)
def test_other_uses_of_volatile_work(db, case):
    code, expected = SOUND[case]
    assert value(db, f"SELECT array_agg(DISTINCT f({CASES.index(code)} + 0 * i)) FROM generate_series(1, 9) i") == [
        expected
    ]


@pytest.mark.cpu_only
def test_a_kernel_from_a_module_is_watched_too(db):
    source = """
        typedef volatile float shared_float;
        #define STEP(k) s[t] += s[t + k];
        __global__ void reduce(float *out) {
          extern __shared__ float memory[];
          shared_float *s = memory;
          int t = threadIdx.x;
          s[t] = 1;
          __syncthreads();
          if (t < 4) { STEP(4) STEP(2) STEP(1) }
          atomicAdd(out, t == 0 ? s[0] : 0);
        }
    """
    define(db, "reducing() RETURNS kappa.module", source)
    define(db, "g(x real) RETURNS real", '#include "reducing"\n#pragma kappa host\nreduce<<<1, 8, 32>>>(result);')
    with fails("0A000", "function g", "__syncwarp()"):
        db.execute("SELECT g(1)")
