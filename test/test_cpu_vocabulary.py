"""The CPU device's CUDA vocabulary and block scheduler, loaded as the engine loads them. Needs no database."""

import functools
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

SOURCES = Path(__file__).parent / "cpu_vocabulary"
CPU = Path(__file__).parent.parent / "kernels" / "cpu"
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
CXX = ["g++", "-std=c++17", *WARNINGS, f"-I{CPU / 'include'}"]
DEVICE_FLAGS = [
    *("-O3", "-ffp-contract=off", "-fPIC", "-shared", "-Wno-parentheses", "-fno-gnu-unique", "-Wl,-Bsymbolic"),
    *("-fno-semantic-interposition", "-fno-strict-aliasing", "-fno-math-errno", "-fstack-clash-protection"),
]


def cases(source):
    return re.findall(r"^CASE\((\w+)\)", (SOURCES / f"{source}.cpp").read_text(), re.MULTILINE)


def forbid_core_dumps():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Calls one function of a test source, in a process of its own."""
    build = tmp_path_factory.mktemp("cpu_vocabulary")
    loader = build / "load"
    subprocess.run(["gcc", *WARNINGS, "-c", SOURCES / "load.c", "-o", build / "load.o"], check=True)
    inputs = [build / "load.o", *CPU.glob("*.cpp"), "-lboost_context", "-ldl"]
    subprocess.run([*CXX, "-O2", "-fopenmp", "-rdynamic", *inputs, "-o", loader], check=True)

    @functools.cache
    def compiled(source, flags):
        library = build / f"{source}{''.join(flags)}.so"
        subprocess.run([*CXX, *DEVICE_FLAGS, *flags, SOURCES / f"{source}.cpp", "-o", library], check=True)
        return library

    def call(source, function, flags=(), env=None):
        return subprocess.run(
            [loader, compiled(source, flags), function],
            env={**os.environ, "OMP_NUM_THREADS": "4", **(env or {})},
            preexec_fn=forbid_core_dumps,
            capture_output=True,
            text=True,
            timeout=60,
        )

    return call


@pytest.mark.parametrize(("source", "case"), [(s, case) for s in ("blocks", "warps", "math") for case in cases(s)])
def test_case(run, source, case):
    result = run(source, case)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("case", cases("math"))
def test_math_beside_standard_headers(run, case):
    result = run("math", case, flags=("-DLATER_HEADERS",))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("deadlock", "deadlock in block (0, 0, 0)"),
        ("lane_outside_mask", "lane 1 called a warp operation with the mask 0x00000001"),
        ("uncooperative_grid_barrier", "only be synchronised in a cooperative launch"),
        ("oversized_block", "at most 1024 threads"),
        ("oversized_cooperative_grid", "a cooperative launch may have at most"),
    ],
)
def test_misuse_aborts_with_the_reason(run, function, message):
    result = run("warps", function)
    assert result.returncode == -signal.SIGABRT
    assert message in result.stderr


@pytest.mark.parametrize("env", [{}, {"REFUSE_MADVISE": "1"}], ids=["this_linux", "no_guard_markers"])
def test_stack_overflow_faults(run, env):
    assert run("warps", "stack_overflow", env=env).returncode == -signal.SIGSEGV


def test_64_full_blocks_fit_in_the_map_count(run):
    result = run("blocks", "crowd_of_64_blocks", env={"OMP_NUM_THREADS": "64", "REFUSE_MADVISE": "1"})
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "source",
    [
        "#include <kappa_cpu/vector_types.h>\nfloat2 pair = make_float2(1, 2); dim3 grid(2);",
        "#define KAPPA_HOST\nstruct dim3 {};\n#include <cooperative_groups/reduce.h>\n"
        "void f(cooperative_groups::thread_block_tile<32>, cooperative_groups::thread_block) {}",
        "#include <kappa_cpu.h>\n__constant__ int index[2], random, select;\n"
        "__device__ double atomicAdd(double *, double);",
        "#include <kappa_cpu.h>\n#if defined assert || defined __CUDACC__ || defined _GLIBCXX_CMATH\n#error\n#endif",
    ],
    ids=["vector_types_alone", "groups_on_the_host", "names_stay_free", "nothing_extra"],
)
def test_compiles(source):
    subprocess.run([*CXX, "-fsyntax-only", "-xc++", "-"], input=source, text=True, check=True)
