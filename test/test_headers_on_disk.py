"""Headers on the server's disk: a change to one shows in the next statement, whatever has been cached."""

import os

import pytest

from soak.processes import restart_engines
from support import analyzed, define, fails, rows, value

FUSED = "SELECT rate(i) + 0 FROM generate_series(1, 1) i"


@pytest.fixture
def folder(installation):
    return installation.private_dir()


def assert_rate(db, expected):
    assert rows(db, f"SELECT rate(1), ({FUSED})") == [(expected, expected)]


def test_single_and_fused_calls_follow_a_nested_header(db, cluster, folder):
    inner = folder / "inner, with $ and #.h"
    inner.write_text("#define RATE 1\n")
    (folder / "outer.h").write_text(f'#define INNER "{inner.name}"\n#include INNER\n')
    define(db, "rate(x int4) RETURNS int4", f"#include <{folder}/outer.h>\n#pragma kappa row\nreturn x * RATE;")
    assert_rate(db, 1)
    assert analyzed(db, FUSED)["Compilations"] == 0

    # As after cp -p: the same size, inode and modification time.
    before = inner.stat()
    inner.write_text("#define RATE 2\n")
    os.utime(inner, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_rate(db, 2)

    restart_engines(cluster)
    assert analyzed(db, FUSED)["Compilations"] == 0
    inner.unlink()
    restart_engines(cluster)
    with fails("42601", inner.name, hint=True):
        db.execute(FUSED)


def test_host_code_follows_a_link_that_is_moved(db, folder):
    for version in (1, 2):
        (folder / f"v{version}").mkdir()
        (folder / f"v{version}/rate.h").write_text(f"const int rate = {version};\n")
    (folder / "current").symlink_to("v1")
    source = f"""
        #ifndef __CUDACC_RTC__
        #include <{folder}/current/rate.h>
        #endif
        #pragma kappa host
        result.fill(rate);
    """
    define(db, "f(x int4) RETURNS int4", source)
    (folder / "current").unlink()
    (folder / "current").symlink_to("v2")
    assert value(db, "SELECT f(0)") == 2


def test_header_that_appears_later_and_has_a_variable(db, folder):
    source = f"""
        #if __has_include(<{folder}/calls.h>)
        #include <{folder}/calls.h>
        #else
        __device__ int count_call() {{ return 0; }}
        #endif
        #pragma kappa row
        return count_call();
    """
    define(db, "f() RETURNS int4", source, "VOLATILE")
    assert value(db, "SELECT f()") == 0
    (folder / "calls.h").write_text("__device__ int calls;\n__device__ int count_call() { return ++calls; }\n")
    assert [value(db, "SELECT f()") for _ in range(3)] == [1, 1, 1]


def test_header_prints(db, folder):
    (folder / "say.h").write_text('__device__ inline int say(int x) { printf("got %d\\n", x); return x; }\n')
    define(db, "f(x int4) RETURNS int4", f"#include <{folder}/say.h>\n#pragma kappa row\nreturn say(x);")
    printed = []
    db.add_notice_handler(lambda notice: printed.append(notice.message_primary))
    assert value(db, "SELECT f(7)") == 7
    assert value(db, "SELECT sum(f(i)) FROM generate_series(1, 2) i") == 3
    assert sorted(printed) == ["got 1", "got 2", "got 7"]
