"""The engine pool: a fault or a cancel costs one statement; queues, the compile cache and missing drivers."""

import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from support import (
    analyzed,
    assert_batched_same,
    collect_notices,
    configure,
    create_points,
    define,
    define_f,
    fails,
    line_of,
    use_workers,
    value,
    wait_until,
    wait_until_blocked,
)

FINE, FAULT, SPIN, BIG_BLOCK, THROW, BIG_BUFFER, RAISE = range(7)
# A spin ends by itself after 15 to 30 s, in case a test fails to stop it.
MISBEHAVE = f"""
    __device__ int misbehave(int mode) {{
      if (mode == {FAULT}) *(volatile int *)(size_t)(8 * mode) = 1;
      for (long long start = clock64(); mode == {SPIN} && clock64() - start < 30000000000LL;) {{}}
      return mode;
    }}
"""
FLOW = f"""
    #pragma kappa input t(id int4)
    {MISBEHAVE}
    __global__ void run(int mode, int *out) {{ *out = misbehave(mode); }}
    #pragma kappa host
    if (mode == {THROW}) throw 42;
    if (mode == {RAISE}) kappa::raise("raised on the host");
    kappa::buffer<int> out(mode == {BIG_BUFFER} ? 1 << 27 : 1);
    run<<<1, mode == {BIG_BLOCK} ? 2048 : 1>>>(mode, out);
    emit(out.get(0));
"""


def prepare(db):
    define(db, "act(mode int4) RETURNS int4", MISBEHAVE + "#pragma kappa row\nreturn misbehave(mode);")
    db.execute("CREATE TABLE t AS SELECT id FROM generate_series(1, 5000) id")
    configure(db, chunk_rows=100)


def scan(mode):
    return f"SELECT act(CASE id WHEN 2500 THEN {mode} ELSE {FINE} END) FROM t"


def flow(db, mode):
    define(db, "flow(t kappa.input, mode int4) RETURNS TABLE (outcome int4)", FLOW)
    return f"SELECT * FROM flow(kappa.table('t'), {mode})"


def assert_works(db):
    assert value(db, f"SELECT act({FINE})") == FINE
    assert db.execute(scan(FINE)).rowcount == 5000


def total(db, counter):
    return value(db, f"SELECT sum({counter}) FROM kappa.devices")


def with_extension(cluster):
    db = cluster.connect()
    db.execute("CREATE EXTENSION kappa")
    return db


@pytest.mark.parametrize("where", ["call", "scan", "workers", "flow"])
def test_fault_fails_its_statement_only(db, connect, where):
    prepare(db)
    bystander = connect()
    assert_works(bystander)
    restarts = total(db, "restarts")
    use_workers(db, 2 if where == "workers" else 0, "t")
    query = flow(db, FAULT) if where == "flow" else f"SELECT act({FAULT})" if where == "call" else scan(FAULT)
    with fails("38000", hint=True):
        db.execute(query)
    assert_works(db)
    assert_works(bystander)
    wait_until(lambda: total(db, "restarts") > restarts)


def test_fault_can_be_caught_inside_a_transaction(db):
    prepare(db)
    with db.transaction():
        db.execute("CREATE TABLE kept AS SELECT 1")
        with fails("38000"), db.transaction():
            db.execute(scan(FAULT))
        assert_works(db)
    assert value(db, "TABLE kept") == 1


def test_caught_fault_costs_the_query_around_it_nothing(db):
    prepare(db)
    db.execute("""
        CREATE FUNCTION attempt(mode int4) RETURNS int4 LANGUAGE plpgsql STABLE AS $$
        BEGIN RETURN act(mode); EXCEPTION WHEN external_routine_exception THEN RETURN -1; END $$
    """)
    inner = f"attempt(outcome + CASE WHEN id % 2000 = 0 THEN {FAULT} ELSE {FINE} END)"
    query = f"SELECT count(*), sum({inner}) FROM (SELECT id, act(id - id) AS outcome FROM t OFFSET 0) s"
    assert db.execute(query).fetchone() == (5000, -2)


def test_value_larger_than_a_pinned_buffer(db):
    define(db, "ends(b bytea) RETURNS int8", "return b.size() + b[0] + b[b.size() - 1];")
    assert value(db, "SELECT ends('\\x01' || repeat('x', 20000000)::bytea || '\\x02')") == 20000005


def test_errors_of_host_bodies(db):
    prepare(db)
    with fails("38000", "2048", line=line_of(FLOW, "run<<<")):
        db.execute(flow(db, BIG_BLOCK))
    with fails("38000", "exception"):
        db.execute(flow(db, THROW))
    with fails("P0001", "raised on the host"):
        db.execute(flow(db, RAISE))
    configure(db, device_memory_limit="256MB")
    with fails("53200", "device_memory_limit"):
        db.execute(flow(db, BIG_BUFFER))
    assert value(db, flow(db, FINE)) == FINE


@pytest.mark.parametrize("where", ["scan", "workers", "flow"])
def test_timeout_stops_a_running_kernel(db, where):
    prepare(db)
    use_workers(db, 2 if where == "workers" else 0, "t")
    fine, endless = (flow(db, mode) if where == "flow" else scan(mode) for mode in (FINE, SPIN))
    db.execute(fine)  # compiled now, so that the timeout meets the kernel
    started = time.monotonic()
    with fails("57014"), db.transaction():
        db.execute("SET LOCAL statement_timeout = '500ms'")
        db.execute(endless)
    assert_works(db)
    assert time.monotonic() - started < 10


@pytest.mark.parametrize(("stop", "sqlstate"), [("pg_cancel_backend", "57014"), ("pg_terminate_backend", "57P01")])
def test_others_work_beside_a_long_kernel_until_it_is_stopped(db, connect, stop, sqlstate):
    prepare(db)
    assert_works(db)
    victim = connect()
    pid = victim.info.backend_pid
    with ThreadPoolExecutor() as pool:
        running = pool.submit(victim.execute, f"SELECT act({SPIN})")
        wait_until(lambda: total(db, "busy") == 1)
        assert_works(db)
        db.execute(f"SELECT {stop}({pid})")
        with fails(sqlstate):
            running.result(timeout=10)
    wait_until(lambda: total(db, "busy") == 0)


def test_more_connections_than_engines(db, connect):
    define_f(db)
    create_points(db, 5000)
    connections = [connect() for _ in range(int(value(db, "SHOW kappa.max_engines")) + 3)]

    def work(number):
        for _ in range(3):
            assert_batched_same(connections[number], f"SELECT cuda_f(x) FROM points WHERE id > {number}")

    with ThreadPoolExecutor(len(connections)) as pool:
        list(pool.map(work, range(len(connections))))
    assert (total(db, "busy"), total(db, "waiting")) == (0, 0)


def test_one_engine_is_queued_for_shared_and_seen_by_the_deadlock_detector(new_cluster, device):
    cluster = new_cluster(settings={"kappa.max_engines": 1, "deadlock_timeout": "200ms"})
    db, holder, waiter = with_extension(cluster), cluster.connect(), cluster.connect()
    if device == "gpu":
        for connection in (db, holder, waiter):
            configure(connection, device="0")
    prepare(db)

    with db.transaction():  # an idle cursor holds no engine, and loses no rows
        db.execute(f"DECLARE c CURSOR FOR {scan(FINE)}; FETCH c")
        assert total(db, "busy") == 0
        assert_works(db)
        assert_works(waiter)
        assert db.execute("FETCH ALL c").rowcount == 4999

    with ThreadPoolExecutor() as pool:
        holding = pool.submit(holder.execute, f"SELECT act({SPIN})")
        wait_until(lambda: total(db, "busy") == 1)
        configure(db, queue_timeout="200ms")
        with fails("55P03", hint=True):
            db.execute(f"SELECT act({FINE})")
        waiting = pool.submit(value, waiter, f"SELECT act({FINE})")
        wait_until(lambda: total(db, "waiting") == 1)
        holder.cancel()
        with fails("57014"):
            holding.result(timeout=10)
        assert waiting.result(timeout=10) == FINE

        # The holder of the engine waits for a lock whose holder then asks for the engine.
        pid = holder.info.backend_pid
        holder.execute("SET deadlock_timeout = '1min'")
        with fails("40P01"), waiter.transaction():
            waiter.execute("SET LOCAL statement_timeout = '10s'; SELECT pg_advisory_xact_lock(1)")
            blocked = pool.submit(holder.execute, "SELECT pg_advisory_xact_lock(1 + act(id - 1)) FROM t LIMIT 1")
            wait_until_blocked(db, pid)
            waiter.execute(f"SELECT act({FINE})")
        assert blocked.result(timeout=10).rowcount == 1


def test_no_cuda_in_a_backend(db):
    prepare(db)
    assert_works(db)
    libraries = value(db, "SELECT pg_read_file('/proc/self/maps')")
    assert "kappa" in libraries
    assert "libcuda" not in libraries
    assert "libnvrtc" not in libraries


def test_compile_cache_outlives_the_server_and_is_bounded(new_cluster):
    cluster = new_cluster()
    db = with_extension(cluster)
    define_f(db)
    create_points(db, 10)
    query = "SELECT cuda_f(x) FROM points WHERE cuda_f(y) > 3"
    db.execute(query)
    cluster.restart()
    db = cluster.connect()
    assert analyzed(db, query)["Compilations"] == 0

    def size_after_compiling(number):
        define(db, "g(x int4) RETURNS int4", f"return x + {number};")
        assert value(db, "SELECT g(1)") == 1 + number
        files = Path(cluster.data_dir, "pgsql_tmp.kappa", "cache").rglob("*")
        return sum(file.stat().st_size for file in files if file.is_file())

    before, limit = size_after_compiling(0), size_after_compiling(1)
    entry = limit - before
    assert entry > 0
    db.execute(f"ALTER SYSTEM SET kappa.compile_cache_size = {limit // 1024 + 1}")
    cluster.restart()
    db = cluster.connect()
    assert max(size_after_compiling(number) for number in range(2, 6)) <= limit + 2 * entry


def test_no_engine_outlives_the_server(new_cluster):
    cluster = new_cluster()
    db, victim = with_extension(cluster), cluster.connect()
    prepare(db)
    assert_works(db)
    with ThreadPoolExecutor() as pool:
        pool.submit(victim.execute, f"SELECT act({SPIN})")
        wait_until(lambda: total(db, "busy") == 1)
        processes = psutil.Process(cluster.pid).children(recursive=True)
        assert "kappa-engine" in [process.name() for process in processes]
        cluster.stop()
        wait_until(lambda: not any(process.is_running() for process in processes), seconds=5)


def test_killed_engine_and_ended_supervisor_are_replaced(new_cluster):
    cluster = new_cluster()
    db = with_extension(cluster)
    prepare(db)

    def engines():
        return [p for p in psutil.Process(cluster.pid).children(recursive=True) if p.name() == "kappa-engine"]

    for stop in (psutil.Process.kill, lambda engine: engine.parent().terminate()):
        assert_works(db)
        (engine,) = engines()
        stop(engine)
        wait_until(lambda old=engine: not old.is_running() and total(db, "engines") == 1 and engines())
    assert_works(db)


def test_missing_preload_is_named(new_cluster):
    db = new_cluster(preload=False).connect()
    with fails("55000", "shared_preload_libraries", hint=True):
        db.execute("CREATE EXTENSION kappa")
        define_f(db)
        db.execute("SELECT cuda_f(1)")


@pytest.mark.cpu_only
def test_absent_gpu_is_an_error_when_asked_for(db):
    if value(db, "SELECT count(*) FROM kappa.devices WHERE kind = 'gpu'"):
        pytest.skip("this machine has a GPU")
    define_f(db)
    for setting in ["gpu", "0"]:
        configure(db, device=setting)
        with fails("58000", "gpu", hint=True):
            db.execute("SELECT cuda_f(1)")


def test_unusable_gpu_is_an_error_and_not_a_move_to_the_cpu(new_cluster):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # the server may run as another user
        driver = "int cuInit(unsigned flags) { return 803; }"  # CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", f"{folder}/libcuda.so.1"]
        subprocess.run(command, input=driver, text=True, check=True)
        db = new_cluster(env={"LD_LIBRARY_PATH": folder}).connect()
        notices = collect_notices(db)
        db.execute("CREATE EXTENSION kappa")
        assert any("cpu" in notice.lower() for notice in notices)

        configure(db, device="cpu")
        define_f(db)
        assert value(db, "SELECT cuda_f(1)") == 3
        configure(db, device="auto")
        with fails("58000", hint=True):
            db.execute("SELECT cuda_f(2)")
        assert value(db, "SELECT count(unusable) FROM kappa.devices") >= 1
