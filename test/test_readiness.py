"""Plain SQL asks whether the device is ready: it never queues, and what is missing is made in the background."""

import contextlib
import fcntl
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import REPO
from harness.cluster import RESTART_MESSAGE, TOOLKIT, has_toolkit
from harness.installation import compile_library, pg_config
from soak.processes import compilers, descendants, is_alive, restart_engines, shared_engines, supervisor, total
from support import column, configure, define, fails, never_compiled, value, wait_until, wait_until_blocked

READY = "ready"
COMPILING = "the program is being compiled"
FAILED = "the program could not be compiled"
FULL = "too many programs wait for the compiler"
STARTING = "an engine is starting"
UNUSABLE = "the device cannot be used"
FAILURE_LOG = "could not compile a program for the shared engine"

# Stands in for g++: notes the niceness of each compilation, and holds it up while `hold` exists.
COMPILER = """#!/bin/sh
case " $* " in *" -c "*)
    nice >>{files}/compilations
    while [ -e {files}/hold ]; do sleep 0.02; done
esac
exec {real} "$@"
"""


@pytest.fixture(scope="module")
def probe(installation):
    source = (REPO / "test/readiness_probe.c").read_text()
    flags = ["-D_GNU_SOURCE", f"-I{REPO}/src", f"-I{pg_config('includedir-server')}"]
    return compile_library(installation.private_dir() / "probe.so", source, *flags)


@pytest.fixture
def files(installation):
    directory = installation.private_dir()
    (directory / "g++").write_text(COMPILER.format(files=directory, real=shutil.which("g++")))
    (directory / "g++").chmod(0o755)
    return directory


@pytest.fixture
def start(new_cluster, probe, files):
    def start_cluster(env=None, shared_cache=True, **settings):
        chosen = {"device": "cpu", "cross_compile": "", **settings}
        env = {"PATH": f"{files}:{os.environ['PATH']}", **(env or {})}
        cluster = new_cluster({f"kappa.{name}": it for name, it in chosen.items()}, env, shared_cache=shared_cache)
        db = cluster.create_extension()
        db.execute(f"""
            CREATE FUNCTION unready(text, bool) RETURNS text LANGUAGE c AS '{probe}';
            CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; SET check_function_bodies = off""")
        return cluster, db

    return start_cluster


def program(db, body="return x + 1;"):
    define(db, "f(x int4) RETURNS int4", body)
    return value(db, "SELECT kappa.source('f(int4)')")


def ask(db, source, may_wait=False):
    return value(db, "SELECT unready(%s, %s)", [source, may_wait])


def nicenesses(files):
    path = files / "compilations"
    return [int(line) for line in path.read_text().split()] if path.exists() else []


@contextlib.contextmanager
def holding(cluster, db, source, count):
    """So many statements each hold the engine during the block."""
    query = "SELECT unready(%s, true), pg_advisory_xact_lock_shared(1)"
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(cluster.connect()) for _ in range(count)]
        answers = []
        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(1)")
            for session in sessions:
                answers.append(pool.submit(value, session, query, [source]))
                wait_until_blocked(db, session.info.backend_pid)
            yield
        assert [answer.result() for answer in answers] == [READY] * count


def test_compiling_happens_once_in_the_background(start, files):
    cluster, db = start()
    assert ask(db, program(db), may_wait=True) == READY
    before = len(nicenesses(files))
    source = program(db, never_compiled("return x + 2;"))

    (files / "hold").touch()
    with cluster.connect() as first:
        assert ask(first, source) == COMPILING
    wait_until(lambda: len(nicenesses(files)) > before)
    assert [ask(session, source) for session in (db, cluster.connect(user="ann"))] == [COMPILING] * 2
    assert total(db, "busy") == 0
    db.execute("SET statement_timeout = '100ms'")
    with fails("57014"):
        ask(db, source, may_wait=True)
    db.execute("RESET statement_timeout")
    (files / "hold").unlink()

    wait_until(lambda: ask(db, source) == READY)
    assert value(db, "SELECT f(1)") == 3
    assert nicenesses(files)[before:] == [max(10, os.nice(0))]
    assert total(db, "restarts") == 0

    restart_engines(cluster)
    assert ask(db, source, may_wait=True) == READY


def test_failures_are_remembered_and_evicted_builds_are_made_again(start, files):
    cluster, db = start(shared_cache=False)
    source, broken = program(db), program(db, "return undeclared;")
    assert ask(db, source, may_wait=True) == READY
    assert set(nicenesses(files)) == {os.nice(0)}
    assert ask(db, broken, may_wait=True) == FAILED
    count = len(nicenesses(files))
    assert [ask(db, broken), ask(db, broken, may_wait=True)] == [FAILED] * 2
    assert len(nicenesses(files)) == count
    assert cluster.log_text().count(FAILURE_LOG) == 1
    assert "undeclared" in cluster.log_text().split(FAILURE_LOG)[1]

    for file in cluster.compile_cache.iterdir():
        if b"x + 1" in file.read_bytes():
            file.unlink()
    wait_until(lambda: ask(db, source) == COMPILING)
    wait_until(lambda: ask(db, source) == READY)
    assert len(nicenesses(files)) == count + 1

    (files / "g++").write_text("#!/bin/sh\nexit 127\n")
    assert ask(db, never_compiled(source), may_wait=True) == FAILED


def test_queue_is_bounded_and_ends_with_the_supervisor(start, files):
    cluster, db = start()
    source = program(db)
    assert ask(db, source, may_wait=True) == READY
    (files / "hold").touch()
    before = len(nicenesses(files))
    sources = [never_compiled(source) for _ in range(40)]
    assert [ask(db, each) for each in sources] == [COMPILING] * 32 + [FULL] * 8
    assert ask(db, source) == READY
    wait_until(lambda: len(nicenesses(files)) > before)
    time.sleep(0.2)
    assert len(nicenesses(files)) - before <= 4

    children = supervisor(cluster).children(recursive=True)
    supervisor(cluster).terminate()
    wait_until(lambda: not any(map(is_alive, children)))
    (files / "hold").unlink()
    wait_until(lambda: ask(db, sources[0]) == READY)
    assert not compilers(cluster)
    assert RESTART_MESSAGE not in cluster.log_text()


def test_plain_sql_shares_one_engine_and_leaves_the_others_to_cuda_calls(start):
    cluster, db = start(max_engines=1)
    source = program(db)
    with holding(cluster, db, source, 3):
        assert [ask(cluster.connect(user=user), source) for user in ("ann", "bob")] == [READY] * 2
        assert value(db, "SELECT f(1)") == 2
        assert len(shared_engines(cluster)) == 1
    configure(db, device="cpu,cpu")
    assert ask(db, source) == READY


def test_an_absent_device_is_no_error(start):
    _, db = start()
    source = program(db)
    configure(db, device="15")
    assert [ask(db, source), ask(db, source, may_wait=True)] == [UNUSABLE] * 2


def test_slow_builds_hold_up_neither_other_builds_nor_other_statements(start, files):
    cluster, db = start(shared_cache=False)
    source = program(db)
    assert ask(db, source, may_wait=True) == READY
    haversine = "SELECT round(kappa.haversine(0, 0, 0, 1))"
    assert value(db, haversine) == 111
    before = len(nicenesses(files))
    (files / "hold").touch()
    queries = [f"SELECT kappa.haversine(0, 0, 0, i){' + i' * n} FROM generate_series(1, 1) i" for n in range(1, 6)]
    with ThreadPoolExecutor(5) as pool:
        answers = [pool.submit(value, cluster.connect(), query) for query in queries]
        try:
            wait_until(lambda: len(nicenesses(files)) == before + 5)
            assert column(db, "SELECT phase FROM kappa.stat_activity") == ["compiling"] * 5
            assert (value(db, haversine), ask(db, source)) == (111, READY)
        finally:
            (files / "hold").unlink()
        assert [round(answer.result()) for answer in answers] == [112, 113, 114, 115, 116]


@pytest.mark.skipif(not has_toolkit(), reason="needs the CUDA toolkit")
def test_gpu_programs_need_no_context_and_a_failed_start_is_not_repeated(start, installation, files):
    headers = next(TOOLKIT.glob("targets/*/include"), TOOLKIT / "include")
    driver = (REPO / "test/stand_in_driver.c").read_text()
    library = compile_library(installation.private_dir() / "libcuda.so.1", driver, "-w", f"-I{headers}")
    env = {"LD_LIBRARY_PATH": str(library.parent), "GPUS": "90:0:0,90:3:0", "GPU_FILES": str(files)}
    cluster, db = start(env)
    source = program(db, never_compiled("return x + 1;"))
    configure(db, device="0")
    assert ask(db, source, may_wait=True) == READY
    db.execute("SELECT f(1)")
    assert value(db, "SELECT sum(compilations) FROM kappa.stat_functions") == 0

    (files / "1").touch()
    (files / "1").chmod(0o666)
    with (files / "1").open() as context:
        fcntl.flock(context, fcntl.LOCK_EX)
        configure(db, device="1")
        assert ask(db, source) == STARTING
        assert ask(db, source, may_wait=True) == UNUSABLE
        pids = {process.pid for process in descendants(cluster)}
        assert [ask(db, source) for _ in range(5)] == [UNUSABLE] * 5
        assert {process.pid for process in descendants(cluster)} <= pids
        with fails("58000", "another process has GPU 1"):
            db.execute("SELECT f(1)")
