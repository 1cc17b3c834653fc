"""Killed parts, every shutdown mode, a damaged compile cache and a full disk: nothing is left, and service resumes."""

import contextlib
import ctypes
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness.cluster import RESTART_MESSAGE
from harness.installation import clean_environment, server_account
from soak.fixtures import bystander, connect_to
from soak.processes import (
    compilers,
    descendants,
    engines,
    exclusive_engines,
    is_alive,
    restart_engines,
    supervisor,
)
from soak.workload import ENDLESS_COMPILE, SHAPES, Mode, check
from support import analyzed, define, fails, never_compiled, value, wait_until

PR_SET_CHILD_SUBREAPER = 36
LIBC = ctypes.CDLL(None)


def start_as_in_a_container(cluster):
    """Starts a postmaster that adopts orphans, and takes the death of one for a crash."""
    account = server_account()
    with cluster.log_file.open("a") as log:
        postmaster = subprocess.Popen(
            [cluster.bindir / "postgres", "-D", cluster.data_dir],
            env={**clean_environment(), **cluster.env},
            cwd=cluster.directory,
            user=account and account.pw_uid,
            group=account and account.pw_gid,
            stderr=log,
            preexec_fn=lambda: LIBC.prctl(PR_SET_CHILD_SUBREAPER, 1),
        )
    wait_until(lambda: serves(cluster))
    return postmaster


def serves(cluster):
    with contextlib.suppress(psycopg.OperationalError), connect_to(cluster) as db:
        check(db)
        return True
    return False


@contextlib.contextmanager
def at_work(cluster):
    """A kernel, a host loop and a compiler run during the block. Afterwards all three must fail, and be gone."""
    queries = [SHAPES["scan"].query(Mode.SPIN), SHAPES["flow"].query(Mode.HOST_SPIN), ENDLESS_COMPILE["host"]]
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        observer, *clients = (stack.enter_context(contextlib.closing(connect_to(cluster))) for _ in range(4))
        check(clients[1], "flow")
        running = [pool.submit(client.execute, query) for client, query in zip(clients, queries, strict=True)]
        # An engine that is ended while it starts is replaced, and its statement goes on.
        under_way = "SELECT count(*) FROM kappa.stat_activity WHERE phase IN ('computing', 'compiling')"
        wait_until(lambda: observer.execute(under_way).fetchone() == (len(clients),))
        observer.close()
        wait_until(lambda: len(engines(cluster)) >= 3 and compilers(cluster))
        time.sleep(0.1)
        children = supervisor(cluster).children(recursive=True)
        yield clients
        for statement in running:
            assert isinstance(statement.exception(timeout=20), psycopg.Error)
    wait_until(lambda: not any(map(is_alive, children)), seconds=10)


@pytest.mark.timeout(300)  # starts some 30 engines, which a busy GPU takes its time over
def test_killed_parts_and_shutdowns(own_cluster):
    cluster = own_cluster()
    cluster.stop()
    postmaster = start_as_in_a_container(cluster)

    def kill_engines():
        for engine in engines(cluster):
            engine.kill()

    # PostgreSQL restarts after any process of its own is killed. It must do so only once.
    for stop, restarts in [
        (kill_engines, 0),
        (supervisor(cluster).terminate, 0),
        (lambda: supervisor(cluster).kill(), 1),
    ]:
        with at_work(cluster):
            stop()
        wait_until(lambda: serves(cluster))
        assert cluster.log_text().count(RESTART_MESSAGE) == restarts

    for mode in ["smart", "fast", "immediate", "kill"]:
        with at_work(cluster) as clients:
            family = descendants(cluster)
            if mode == "kill":
                postmaster.kill()
            else:
                cluster.run("pg_ctl", "stop", "--no-wait", f"--mode={mode}", "-D", cluster.data_dir)
            for client in clients if mode == "smart" else []:
                client.cancel()
        assert postmaster.wait(timeout=20) == (-9 if mode == "kill" else 0)
        wait_until(lambda family=family: not any(map(is_alive, family)), seconds=10)
        postmaster = start_as_in_a_container(cluster)
    assert cluster.log_text().count(RESTART_MESSAGE) == 1
    cluster.run("pg_ctl", "stop", "--no-wait", "-D", cluster.data_dir)
    assert postmaster.wait(timeout=20) == 0


def test_engine_that_died_while_idle_costs_no_statement(own_cluster):
    cluster = own_cluster()
    db = connect_to(cluster)
    check(db)
    (engine,) = exclusive_engines(cluster)
    unaware = supervisor(cluster)
    with ThreadPoolExecutor(1) as pool:
        unaware.suspend()
        try:
            engine.kill()
            wait_until(lambda: not is_alive(engine) and engine.num_threads() == 1)
            checking = pool.submit(check, db)
            time.sleep(0.2)
        finally:
            unaware.resume()
        checking.result()


def test_pinned_memory_of_a_dead_engine_is_freed_under_an_idle_connection(own_cluster):
    cluster = own_cluster()
    db = connect_to(cluster)
    db.execute("SET kappa.chunk_rows = 1000000")
    db.execute("SELECT sum(v) FROM (SELECT in_row(-i, i, 0) v FROM generate_series(1, 400000) i OFFSET 0) s")
    (engine,) = exclusive_engines(cluster)
    with open(f"/proc/{engine.pid}/fd/5", "rb") as arena:
        before = os.fstat(arena.fileno()).st_blocks * 512
        engine.kill()
        wait_until(lambda: os.fstat(arena.fileno()).st_blocks * 512 <= before - (1 << 20))
    check(db)


def test_damaged_cache_files_are_rebuilt(own_cluster):
    cluster = own_cluster({"kappa.cross_compile": ""}, shared_cache=False)
    db = connect_to(cluster)
    query = "SELECT in_row(id, 0, 0) FROM serial"
    db.execute(query)
    (entry,) = cluster.compile_cache.iterdir()
    whole = entry.read_bytes()
    flipped = whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:]
    for contents, compilations in [(whole, 0), (whole[: len(whole) // 2], 1), (b"", 1), (flipped, 1)]:
        entry.write_bytes(contents)
        restart_engines(cluster)
        assert analyzed(db, query)["Compilations"] == compilations
        assert len(entry.read_bytes()) == len(whole)
        assert value(db, f"SELECT sum(v) FROM ({query} OFFSET 0) s (v)") == value(db, "SELECT sum(3 * id) FROM serial")


def test_full_disk_only_disables_the_cache(own_cluster):
    cluster = own_cluster({"kappa.cross_compile": ""}, shared_cache=False)
    cluster.stop()
    folder, account = cluster.compile_cache.parent, server_account()
    options = f"size=64k,mode=700,uid={account.pw_uid if account else os.geteuid()}"
    if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted here")
    try:
        (folder / "ballast").write_bytes(bytes(64 << 10))
        cluster.start()
        with bystander(cluster), connect_to(cluster) as db:
            check(db, "flow")
            with fails("38000"):
                db.execute(SHAPES["flow"].query(Mode.SEGFAULT))
            assert not list(cluster.compile_cache.iterdir())
            (folder / "ballast").unlink()
            define(db, "small(x int4) RETURNS int4", never_compiled("return x;"))
            assert list(cluster.compile_cache.iterdir())
    finally:
        cluster.stop("immediate")
        subprocess.run(["umount", "--lazy", folder], check=True)
