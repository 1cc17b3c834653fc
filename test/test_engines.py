"""The engine pool: queues, the compile cache and missing drivers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.installation import compile_library
from soak.processes import total
from support import (
    analyzed,
    collect_notices,
    configure,
    create_points,
    define,
    define_f,
    define_keeper,
    fails,
    line_of,
    value,
    wait_until,
    wait_until_blocked,
)

FINE, SPIN, BIG_BLOCK, RAISE = range(4)
# A spin ends by itself after 15 to 30 s, in case a test fails to stop it.
MISBEHAVE = f"""
    __device__ int misbehave(int mode) {{
      for (long long start = clock64(); mode == {SPIN} && clock64() - start < 30000000000LL;) {{}}
      return mode;
    }}
"""
FLOW = f"""
    #pragma kappa input t(id int4)
    {MISBEHAVE}
    __global__ void run(int mode, int *out) {{ *out = misbehave(mode); }}
    #pragma kappa host
    if (mode == {RAISE}) kappa::raise("raised on the host");
    kappa::buffer<int> out(1);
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


def test_value_larger_than_a_pinned_buffer(db):
    define(db, "ends(b bytea) RETURNS int8", "return b.size() + b[0] + b[b.size() - 1];")
    assert value(db, "SELECT ends('\\x01' || repeat('x', 20000000)::bytea || '\\x02')") == 20000005


def test_errors_of_host_bodies(db):
    prepare(db)
    with fails("38000", "2048", line=line_of(FLOW, "run<<<")):
        db.execute(flow(db, BIG_BLOCK))
    with fails("P0001", "raised on the host"):
        db.execute(flow(db, RAISE))
    assert value(db, flow(db, FINE)) == FINE


def test_one_engine_is_queued_for_shared_and_seen_by_the_deadlock_detector(new_cluster, device):
    cluster = new_cluster(settings={"kappa.max_engines": 1, "deadlock_timeout": "200ms"})
    db, holder, waiter = cluster.create_extension(), cluster.connect(), cluster.connect()
    if device == "gpu":
        for connection in (db, holder, waiter):
            configure(connection, device="0")
    prepare(db)
    define_keeper(db)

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
        assert waiting.result(timeout=60) == FINE
        assert total(db, "restarts") == 1

        # The holder of the engine waits for a lock whose holder then asks for the engine.
        pid = holder.info.backend_pid
        holder.execute("SET deadlock_timeout = '1min'")
        with fails("40P01"), waiter.transaction():
            waiter.execute("SET LOCAL statement_timeout = '10s'; SELECT pg_advisory_xact_lock(1)")
            blocked = pool.submit(holder.execute, "SELECT pg_advisory_xact_lock(keeper(id)) FROM t LIMIT 1")
            wait_until_blocked(db, pid)
            waiter.execute(f"SELECT act({FINE})")
        assert blocked.result(timeout=10).rowcount == 1


def test_no_cuda_in_a_backend(db):
    prepare(db)
    assert_works(db)
    libraries = value(db, "SELECT pg_read_file('/proc/self/maps')")
    assert "/kappa.so" in libraries
    assert "libcuda" not in libraries
    assert "libnvrtc" not in libraries


def test_compile_cache_outlives_the_server_and_is_bounded(new_cluster):
    cluster = new_cluster()
    db = cluster.create_extension()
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
        files = cluster.compile_cache.rglob("*")
        return sum(file.stat().st_size for file in files if file.is_file())

    before, limit = size_after_compiling(0), size_after_compiling(1)
    entry = limit - before
    assert entry > 0
    db.execute(f"ALTER SYSTEM SET kappa.compile_cache_size = {limit // 1024 + 1}")
    cluster.restart()
    db = cluster.connect()
    assert max(size_after_compiling(number) for number in range(2, 6)) <= limit + 2 * entry


def test_missing_preload_is_named(new_cluster):
    db = new_cluster(preload=False).connect()
    with fails("55000", "shared_preload_libraries", hint=True):
        db.execute("CREATE EXTENSION kappa")
        define_f(db)
        db.execute("SELECT cuda_f(1)")


@pytest.mark.cpu_only
def test_absent_gpu_is_an_error_when_asked_for(db):
    define_f(db)
    for setting in ["gpu", "0"]:
        configure(db, device=setting)
        with fails("58000", "gpu", hint=True):
            db.execute("SELECT cuda_f(1)")


def test_unusable_gpu_is_an_error_and_not_a_move_to_the_cpu(installation, new_cluster):
    driver = "int cuInit(unsigned flags) { return 803; }"  # CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
    library = compile_library(installation.private_dir() / "libcuda.so.1", driver)
    db = new_cluster(env={"LD_LIBRARY_PATH": str(library.parent)}).connect()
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
