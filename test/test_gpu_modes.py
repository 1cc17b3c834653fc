"""GPUs that cannot be used, or by only one process, behind a stand-in driver whose kernels do nothing."""

import fcntl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from cache_support import cache, row_sources
from harness import REPO
from harness.cluster import TOOLKIT, has_toolkit
from harness.installation import compile_library
from soak.processes import is_alive, restart_engines, shared_engines, total
from support import analyzed, configure, define_f, define_gate, fails, rows, value, wait_until, wait_until_blocked

pytestmark = pytest.mark.skipif(not has_toolkit(), reason="needs the CUDA toolkit")

# As capability:mode:mps. No NVRTC of CUDA 12 or 13 compiles for Kepler, as that of CUDA 13 does not for Volta.
OLD, FUTURE, PROHIBITED, SHARED, EXCLUSIVE, MPS = "35:0:0", "990:0:0", "90:2:0", "90:0:0", "90:3:0", "90:3:1"
SCAN = "SELECT cuda_f(x) FROM t"


@pytest.fixture(scope="module")
def driver(installation):
    headers = next(TOOLKIT.glob("targets/*/include"), TOOLKIT / "include")
    source = (REPO / "test/stand_in_driver.c").read_text()
    return compile_library(installation.private_dir() / "libcuda.so.1", source, "-w", f"-I{headers}")


@pytest.fixture
def files(installation):
    return installation.private_dir()


@pytest.fixture
def machine(new_cluster, driver, files):
    def start(*gpus):
        env = {"LD_LIBRARY_PATH": str(driver.parent), "GPUS": ",".join(gpus), "GPU_FILES": str(files)}
        cluster = new_cluster({"kappa.cross_compile": ""}, env, shared_cache=True)
        db = cluster.create_extension()
        db.execute("SET check_function_bodies = off; CREATE TABLE t AS SELECT 1::float8 AS x")
        define_f(db)
        return cluster, db

    return start


def test_auto_passes_over_gpus_that_cannot_be_used(machine, files):
    _, db = machine(OLD, PROHIBITED, SHARED, FUTURE)
    causes = dict(rows(db, "SELECT device, unusable FROM kappa.devices"))
    assert causes["2"] is None
    for gpu, words in [("0", ["3.5", "older"]), ("1", ["prohibited"]), ("3", ["99.0", "newer"])]:
        assert all(word in causes[gpu] for word in words)
        configure(db, device=gpu)
        with fails("58000", *words, hint=True):
            db.execute(SCAN)
    for setting in ("auto", "gpu"):
        configure(db, device=setting)
        assert analyzed(db, SCAN)["Device"] == "gpu 2 (Stand-in 90)"
    cache(db, "t")
    assert value(db, "SELECT device FROM kappa.cached_tables") == "2"
    assert row_sources(db, SCAN) == (1, 0)
    assert [file.name for file in files.iterdir()] == ["2"]


def test_only_gpu_cannot_be_used(machine):
    _, db = machine(OLD)
    with fails("58000", "compute capability 3.5", "kappa.cuda_home", "set kappa.device to cpu"):
        db.execute(SCAN)


@pytest.mark.parametrize(("gpu", "busy"), [(EXCLUSIVE, 1), (MPS, 3)])
def test_sessions_queue_for_an_exclusive_gpu(machine, files, gpu, busy):
    cluster, db = machine(gpu)
    db.execute("CREATE ROLE other LOGIN; GRANT SELECT ON t TO other")
    sessions = [cluster.connect(user=user) for user in ("postgres", "other", "postgres")]
    (files / "hold").touch()
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(rows, session, SCAN) for session in sessions]
        try:
            wait_until(lambda: (total(db, "busy"), total(db, "waiting")) == (busy, 3 - busy))
        finally:
            (files / "hold").unlink()
        assert [len(answer.result()) for answer in answers] == [1, 1, 1]
    assert total(db, "restarts") == 0


def test_exclusive_gpu_with_the_cache_and_other_processes(machine, files):
    cluster, db = machine(EXCLUSIVE)
    cache(db, "t")
    assert row_sources(db, SCAN) == (1, 0)
    restart_engines(cluster)
    assert row_sources(db, SCAN) == (1, 0)

    configure(db, device="0,0")
    with fails("53400", "exclusive-process", hint=True):
        db.execute(SCAN)
    configure(db, device="auto")

    with ThreadPoolExecutor() as pool, (files / "0").open() as context:
        taking = pool.submit(fcntl.flock, context, fcntl.LOCK_EX)
        wait_until(lambda: restart_engines(cluster) or taking.done())
        with fails("58000", "another process has GPU 0"):
            db.execute(SCAN)
    assert row_sources(db, SCAN) == (1, 0)


def test_stacks_count_as_memory_until_their_engine_is_idle(machine, files):
    """The card has 8 GB, and each of these kernels takes 5 GB of stacks."""
    cluster, db = machine(SHARED)
    db.execute("CREATE ROLE other LOGIN; GRANT SELECT ON t TO other")
    other = cluster.connect(user="other")
    (files / "stack").write_bytes(bytes(81 << 10))
    (files / "hold").touch()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(rows, db, SCAN)
        try:
            wait_until((files / "held").exists, 60)
            with fails("53200", "local variables need 5120 MB", hint=True):
                other.execute(SCAN)
        finally:
            (files / "hold").unlink()
    assert len(answer.result()) == 1

    def has_room():
        with suppress(psycopg.errors.OutOfMemory):
            return rows(other, SCAN)

    wait_until(has_room)
    assert not (files / "stack").exists()


def test_idle_streams_keep_no_piece_of_the_pool(machine, files):
    """The driver cannot give back a part of its pool that has such a piece in it."""
    _, db = machine(SHARED)
    pieces = files / "pieces"
    pieces.touch()
    pieces.chmod(0o666)
    configure(db, offload="always", chunk_rows=16)
    db.execute("INSERT INTO t SELECT generate_series(1, 100)")
    for _ in range(2):
        assert "Fallback" not in analyzed(db, "SELECT sum(x) FROM t", "KappaPlan")
        assert pieces.stat().st_size > 0
        wait_until(lambda: pieces.stat().st_size == 0)


def test_a_kernel_that_ignores_a_cancel_ends_the_shared_engine(machine, files):
    cluster, db = machine(SHARED)
    configure(db, offload="always")
    assert "Fallback" not in analyzed(db, "SELECT sum(x) FROM t", "KappaPlan")
    (engine,) = shared_engines(cluster)
    (files / "stuck").touch()
    db.execute("SET statement_timeout = '3s'")
    with fails("57014"):
        db.execute("SELECT sum(x) FROM t")
    (files / "stuck").unlink()
    wait_until(lambda: not is_alive(engine), 40)
    db.execute("RESET statement_timeout")
    assert "Fallback" not in analyzed(db, "SELECT sum(x) FROM t", "KappaPlan")


def test_an_engine_that_has_faulted_before_a_statement_came_is_replaced(machine, files):
    cluster, db = machine(SHARED)
    (files / "fault").touch()
    assert len(rows(db, SCAN)) == 1
    assert "replacing kappa-engine: a kernel faulted" in cluster.log_text()


def test_an_engine_is_replaced_if_it_has_faulted_while_its_statement_waits(machine, files):
    """That statement cannot say so before another takes the engine."""
    cluster, db = machine(EXCLUSIVE)
    define_gate(db)
    db.execute("CREATE TABLE numbers AS SELECT generate_series(0, 9999) i")
    with cluster.connect() as first, cluster.connect() as second:  # so that the newcomer needs no new stream
        assert [len(rows(session, SCAN)) for session in (first, second)] == [1, 1]
    sleeper = cluster.connect(options="-c kappa.chunk_rows=1000")
    (files / "hold").touch()
    (files / "crash").touch()
    with ThreadPoolExecutor() as pool, db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(1)")
        sleeping = pool.submit(rows, sleeper, "SELECT cuda_f(i) FROM numbers WHERE NOT gate(i / 2500)")
        try:
            wait_until_blocked(db, sleeper.info.backend_pid)
            wait_until((files / "held").exists)
        finally:
            (files / "hold").unlink()
        assert len(rows(db, SCAN)) == 1
    with fails("38000", "a kernel faulted"):
        sleeping.result()
