"""kappa.cuda_home, which names a CUDA toolkit in an unusual place."""

import pytest

from harness.cluster import TOOLKIT, has_toolkit
from support import define, fails, value

pytestmark = pytest.mark.skipif(not has_toolkit(), reason="needs the CUDA toolkit")
WITH_A_HEADER = """
    #ifndef KAPPA_CPU
    #include <only_in_this_toolkit.h>
    #endif
    __global__ void twice(const double *x, double *y) { y[blockIdx.x] = 2 * x[blockIdx.x]; }
    #pragma kappa host
    twice<<<rows, 1>>>(x, result);
"""


def test_toolkit_in_an_unusual_place(installation, new_cluster):
    original = next(TOOLKIT.glob("targets/*/include/nvrtc.h"), TOOLKIT / "include/nvrtc.h").parents[1]
    home = installation.private_dir() / "my cuda, [moved]"
    (home / "include").mkdir(parents=True)
    for header in (original / "include").iterdir():
        (home / "include" / header.name).symlink_to(header)
    (home / "include/only_in_this_toolkit.h").touch()
    (home / "lib").symlink_to(next(original.glob("lib*/libnvrtc.so.*")).parent)

    db = new_cluster({"kappa.cuda_home": home, "kappa.cross_compile": "sm_90"}).create_extension()
    define(db, "f(x float8) RETURNS float8", WITH_A_HEADER)
    assert value(db, "SELECT f(21)") == 42


def test_missing_toolkit_names_the_setting(new_cluster):
    db = new_cluster({"kappa.cuda_home": "/no/such/cuda", "kappa.cross_compile": "sm_90"}).create_extension()
    with fails("58000", "/no/such/cuda", "kappa.cuda_home"):
        define(db, "f(x float8) RETURNS float8", "return x;")
    db.execute("SET kappa.device = cpu; SET kappa.cross_compile = ''")
    define(db, "f(x float8) RETURNS float8", "return x;")
    assert value(db, "SELECT f(1)") == 1


def test_relative_path_is_refused(db):
    with fails("22023", "absolute"):
        db.execute("ALTER SYSTEM SET kappa.cuda_home = 'cuda'")
