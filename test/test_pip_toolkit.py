"""A toolkit laid out as pip installs it, with stand-in vendor libraries, on the GPU of a stand-in driver."""

import pytest

from harness import REPO
from harness.cluster import TOOLKIT, has_toolkit
from harness.installation import compile_library
from support import collect_notices, define, fails, value

pytestmark = pytest.mark.skipif(not has_toolkit(), reason="needs the CUDA toolkit")

# As cuSPARSE does, this library needs nvJitLink. Unlike the real one, it does not say where that is.
LINKER = "int jit_version(void) { return 13000; }"
LIBRARY = "int jit_version(void); int cublasVersion(void) { return jit_version() + 1; }"
CALL = "#pragma kappa link(cublas)\n#pragma kappa host\nresult.fill(cublasVersion());"


def install(home, is_split):
    """CUDA 13's packages share the folder cu13, and CUDA 12's have one each. Neither has the link libcublas.so."""
    original = next(TOOLKIT.glob("targets/*/include/nvrtc.h"), TOOLKIT / "include/nvrtc.h").parents[1]

    def folder(package, kind):
        path = home / (package if is_split else "cu13") / kind
        path.mkdir(parents=True, exist_ok=True)
        return path

    for header in (original / "include").iterdir():
        if not header.name.startswith("cublas"):
            (folder("cuda_runtime", "include") / header.name).symlink_to(header)
    for library in next(original.glob("lib*/libnvrtc.so.*")).parent.glob("libnvrtc*.so.*"):
        (folder("cuda_nvrtc", "lib") / library.name).symlink_to(library)
    (folder("cublas", "include") / "cublas_v2.h").write_text('extern "C" int cublasVersion();\n')
    linker = folder("nvjitlink", "lib") / "libnvJitLink.so.99"
    compile_library(linker, LINKER, f"-Wl,-soname,{linker.name}")
    flags = ["-Wl,-soname,libcublas.so.99", "-Wl,--no-as-needed", str(linker)]
    compile_library(folder("cublas", "lib") / "libcublas.so.99", LIBRARY, *flags)
    return original / "include"


@pytest.fixture
def machine(installation, new_cluster):
    def start(is_split):
        files = installation.private_dir()
        headers = install(files / "nvidia", is_split)
        compile_library(files / "libcuda.so.1", (REPO / "test/stand_in_driver.c").read_text(), "-w", f"-I{headers}")
        env = {"LD_LIBRARY_PATH": str(files), "GPUS": "90:0:0", "GPU_FILES": str(files)}
        home = files / ("nvidia" if is_split else "nvidia/cu13")
        return new_cluster({"kappa.cuda_home": home, "kappa.cross_compile": ""}, env).create_extension(), files

    return start


@pytest.mark.parametrize("is_split", [False, True])
def test_link_finds_libraries_by_their_versioned_names(machine, is_split):
    db, _ = machine(is_split)
    define(db, "f(x int4) RETURNS int4", CALL)
    assert value(db, "SELECT f(0)") == 13001
    with fails("58000", "has no libcufft", hint=True):
        define(db, "f(x int4) RETURNS int4", CALL.replace("link(cublas)", "link(cufft)"))


def test_gpu_gets_the_warnings_of_gcc_and_follows_a_header_that_only_nvrtc_reads(machine):
    db, files = machine(is_split=False)
    notices = collect_notices(db)
    header = files / "nvidia/cu13/include/mine.h"
    header.write_text("")
    source = "#if __CUDA_ARCH__ >= 900\n#include <mine.h>\n#endif\n#pragma kappa row\nreturn 0 < x < 1;"
    define(db, "f(x int4) RETURNS bool", source)
    assert len(notices) == 1 and "at line 5: comparisons like" in notices[0]
    header.write_text("#error changed\n")
    with fails("42601", "changed"):
        db.execute("SELECT f(1)")
