"""Generated code and the ready-made functions run in one engine for all roles, which users' code never reaches."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cache_support import cache
from harness import Cluster
from harness.cluster import RESTART_MESSAGE, cross_compile_settings, has_gpu
from offload_support import (
    SUMMARY,
    answer,
    assert_agree,
    assert_offloaded,
    create_readings,
    device_plans,
    postgres_answer,
)
from soak.processes import Holdings, shared_engines, total
from support import (
    analyzed,
    configure,
    define,
    define_f,
    define_gate,
    define_stumble,
    fails,
    ordinary_role,
    rows,
    use_workers,
    value,
    wait_until,
    wait_until_blocked,
)

DISTANCE = "SELECT round(kappa.haversine(0, 0, 0, 1))"
# Many rows that each take a moment. It ends by itself, after seconds on a GPU.
LONG = "SELECT sum(kappa.american_option(false, 100 + i % 7, 100, 1, 0.05, 0.2, 0, 2000)) FROM generate_series(1, {}) i"
GATED = SUMMARY.replace("v > 0", "NOT gate(id / 100) AND v > 0")


@pytest.fixture(scope="module")
def cluster(installation):
    settings = {**cross_compile_settings(), "kappa.max_engines": 1, "kappa.pinned_memory": "16MB"}
    cluster = Cluster.create(installation, settings, shared_cache=True)
    cluster.create_extension().close()
    yield cluster
    assert RESTART_MESSAGE not in cluster.log_text()
    cluster.remove()


def engine_of(db, call):
    with db.transaction():
        db.execute(f"""DO $$ DECLARE x float8 := 1; BEGIN
            PERFORM set_config('test.engine', engine, true)
            FROM (SELECT {call} OFFSET 0) c, LATERAL (SELECT engine, c FROM kappa.stat_activity
                                                      WHERE pid = pg_backend_pid() OFFSET 0) a;
        END $$""")
        return value(db, "SHOW test.engine")


def test_only_what_kappa_ships_runs_there(db):
    call = "kappa.black_scholes(true, 100, 100, x, 0, 0.2)"
    assert engine_of(db, call) == "shared"
    source = value(db, "SELECT prosrc FROM pg_proc WHERE oid = 'kappa.haversine'::regproc")
    places = "latitude1 float8, longitude1 float8, latitude2 float8, longitude2 float8, radius float8"
    define(db, f"copied({places}) RETURNS float8", source)
    assert engine_of(db, "copied(0, 0, 0, x, 1)") == "own"

    for function in ("kappa.black_scholes", "kappa.option_math"):
        with db.transaction(force_rollback=True):
            definition = value(db, f"SELECT pg_get_functiondef('{function}'::regproc)")
            db.execute("SET LOCAL check_function_bodies = off")
            db.execute(definition.replace("AS $function$", "AS $function$ // changed"))
            assert engine_of(db, call) == "own"


def test_roles_share_it_and_a_users_fault_does_not_reach_it(cluster, db, connect):
    create_readings(db)
    define_gate(db)
    define_stumble(db)
    holders = [connect("-c kappa.offload=always -c kappa.chunk_rows=128") for _ in range(6)]
    assert_offloaded(holders[0], GATED)
    engine = shared_engines(cluster)
    with ordinary_role(db) as role, ThreadPoolExecutor(6) as pool:
        db.execute(f"GRANT SELECT ON readings TO {role}")
        holders[1].execute(f"SET ROLE {role}")
        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(7)")
            plans = [pool.submit(analyzed, holder, GATED, "KappaPlan") for holder in holders]
            for holder in holders:
                wait_until_blocked(db, holder.info.backend_pid)
            assert rows(db, "SELECT engine FROM kappa.stat_activity") == [("shared",)] * 6
            with fails("38000"), db.transaction():
                db.execute("SELECT kappa.haversine(0, 0, 0, stumble(d)) FROM readings")
            assert value(db, DISTANCE) == 111
        assert [plan.result().get("Fallback") for plan in plans] == [None] * 6
    assert shared_engines(cluster) == engine


@pytest.mark.skipif(has_gpu(), reason="needs the cpu device")
def test_it_unloads_the_spare_copies_of_a_program_when_idle(cluster, db, connect):
    """Each statement has a copy of its own, which on the CPU device is a file in memory."""
    create_readings(db)
    define_gate(db)
    holders = [connect("-c kappa.offload=always -c kappa.chunk_rows=128") for _ in range(6)]
    assert_offloaded(holders[0], GATED)
    (engine,) = shared_engines(cluster)

    def loaded():
        return sum("x" in region.perms for region in engine.memory_maps(grouped=False))

    with ThreadPoolExecutor(6) as pool, db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(7)")
        for holder in holders:
            pool.submit(rows, holder, GATED)
            wait_until_blocked(db, holder.info.backend_pid)
        most = loaded()
    wait_until(lambda: loaded() <= most - 5)
    assert_offloaded(holders[0], GATED)


@pytest.mark.skipif(has_gpu() or "SANITIZE" in os.environ, reason="needs the cpu device, without ASan")
def test_idle_connections_leave_it_no_memory(cluster, db, connect):
    """Each connection has a thread there, and the C library gives each thread a heap."""
    db.execute("CREATE TABLE t AS SELECT i AS id, i::float8 AS v FROM generate_series(1, 300000) i; ANALYZE t")
    query = "SELECT id, sum(v) FROM t GROUP BY id"
    first, *others = [connect("-c kappa.offload=always -c max_parallel_workers_per_gather=0") for _ in range(9)]
    analyzed(first, query, "KappaPlan")
    engine = shared_engines(cluster)
    time.sleep(3)
    start = Holdings.of(engine).memory
    for session in others:
        assert "Fallback" not in analyzed(session, query, "KappaPlan")
    wait_until(lambda: Holdings.of(engine).memory < start + (12 << 20))
    assert analyzed(others[0], query, "KappaPlan")["Groups"] == 300000
    assert shared_engines(cluster) == engine


def test_a_long_statement_delays_nobody_and_is_cancelled_alone(cluster, db, connect):
    create_readings(db)
    configure(db, offload="always")
    assert_offloaded(db, SUMMARY)
    slow = connect()
    slow.execute(LONG.format(1))
    (engine,) = shared_engines(cluster)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(slow.execute, LONG.format(5000000 if has_gpu() else 10000))
        wait_until(lambda: rows(db, "SELECT phase FROM kappa.stat_activity") == [("computing",)])
        for _ in range(5):
            assert_offloaded(db, SUMMARY)
        assert not running.done()
        slow.cancel()
        with fails("57014"):
            running.result(timeout=5)
    assert value(slow, DISTANCE) == 111

    def is_idle():
        before = sum(engine.cpu_times()[:2])
        time.sleep(0.2)
        return sum(engine.cpu_times()[:2]) - before < 0.05

    wait_until(is_idle, seconds=3)
    assert shared_engines(cluster) == [engine]


@pytest.mark.parametrize("workers", [0, 2])
def test_its_death_costs_plain_sql_nothing(cluster, db, connect, workers):
    create_readings(db, 20000)
    db.execute("CREATE TABLE kept AS TABLE readings")
    define_gate(db)
    cache(db, "kept")
    configure(db, offload="always")
    holder = connect("-c kappa.offload=always -c kappa.chunk_rows=128")
    use_workers(holder, workers, "readings")
    assert_offloaded(holder, GATED)
    with ThreadPoolExecutor() as pool:
        for lock in (0, 150):
            with db.transaction():
                db.execute(f"SELECT pg_advisory_xact_lock({lock})")
                held = pool.submit(answer, holder, GATED)
                wait_until_blocked(db, holder.info.backend_pid)
                shared_engines(cluster)[0].kill()
            assert_agree(held.result(), postgres_answer(db, SUMMARY), GATED)
            assert_offloaded(holder, GATED)
    assert assert_offloaded(db, SUMMARY.replace("readings", "kept"))["Rows From Cache"] == 20000
    db.execute("SELECT kappa.uncache('kept')")


def test_its_death_tells_nobody_of_anothers_error(cluster, db, connect):
    define_gate(db)
    db.execute("CREATE TABLE places AS SELECT i, 1234.5::float8 AS secret FROM generate_series(1, 5000) i")
    failing, other = connect("-c kappa.chunk_rows=100"), connect("-c kappa.chunk_rows=100")
    query = "SELECT sum(kappa.haversine({}, 0, 0, 0)) FROM places WHERE NOT gate(i / 100)"
    with ThreadPoolExecutor() as pool:
        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(45)")
            first = pool.submit(failing.execute, query.format("secret"))
            second = pool.submit(other.execute, query.format("secret * 0"))
            wait_until(lambda: first.done() or value(db, "SELECT count(*) FROM pg_locks WHERE NOT granted") == 2)
            wait_until_blocked(db, other.info.backend_pid)
            time.sleep(0.2)  # for the first chunk to fail
            shared_engines(cluster)[0].kill()
        with fails("38000", "the shared engine has ended", hint=True) as caught:
            second.result()
        assert first.exception().sqlstate in ("22023", "38000")
    assert "latitude" not in str(caught.value) and "1234" not in str(caught.value)
    wait_until(lambda: "has ended: child process was terminated by signal 9" in cluster.log_text())
    assert value(other, DISTANCE) == 111


def test_an_aggregate_over_users_calls_outlives_it(cluster, db, connect):
    define_gate(db)
    define_f(db)
    db.execute("CREATE TABLE places AS SELECT i FROM generate_series(1, 5000) i")
    query = "SELECT sum(i * v::numeric) FROM (SELECT i, {}(i) AS v FROM places WHERE NOT gate(i / 100) OFFSET 0) s"
    expected = value(db, query.format("sql_f"))
    reader = connect("-c kappa.chunk_rows=100")
    with ThreadPoolExecutor() as pool:
        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(45)")
            plans = pool.submit(device_plans, reader, query.format("cuda_f"))
            total = pool.submit(value, connect("-c kappa.chunk_rows=100"), query.format("cuda_f"))
            wait_until(lambda: value(db, "SELECT count(*) FROM pg_locks WHERE NOT granted") == 2)
            shared_engines(cluster)[0].kill()
        assert total.result() == expected
        assert plans.result()[0]["Fallback"] == "the shared engine has ended"


def test_chunks_get_through_while_others_hold_all_buffers(cluster, db, connect):
    assert value(db, DISTANCE) == 111
    big = "SELECT kappa.levenshtein(repeat('a', n), '') FROM (VALUES (9000000), (1)) v(n)"
    expected = rows(db, big)
    assert expected == [(9000000,), (1,)]
    (engine,) = shared_engines(cluster)
    sessions = [connect() for _ in range(3)]
    for session in sessions:
        assert value(session, DISTANCE) == 111
    with ThreadPoolExecutor() as pool:
        engine.suspend()
        try:
            answers = [pool.submit(rows, session, big) for session in sessions]
            wait_until(lambda: value(db, "SELECT count(*) FROM kappa.stat_activity") == 3)
            time.sleep(0.3)
            sessions[0].cancel()
            with fails("57014"):
                answers[0].result(timeout=5)
        finally:
            engine.resume()
        assert [each.result() for each in answers[1:]] == [expected] * 2
    assert rows(sessions[0], big) == expected
    assert shared_engines(cluster) == [engine]
    wait_until(lambda: total(db, "busy") == 0)


def test_a_statement_that_needs_too_much_host_memory_fails_alone(cluster, db):
    product = """SELECT cardinality(kappa.matmul(array_fill(1.0, ARRAY[{0}, 1]), array_fill(1.0, ARRAY[1, n])))
                 FROM (VALUES ({0}), (1)) v(n) ORDER BY 1"""
    configure(db, host_memory_limit="256MB")
    assert rows(db, product.format(1000)) == [(1000,), (1000000,)]
    engine = shared_engines(cluster)
    with fails("53200", "kappa.host_memory_limit", hint=True):
        db.execute(product.format(5000))
    assert rows(db, product.format(1000)) == [(1000,), (1000000,)]
    assert shared_engines(cluster) == engine


def test_one_long_thread_stops_for_a_timeout(cluster, db):
    distance = "SELECT kappa.levenshtein(repeat('é', 4096), repeat('x', {}))"
    assert value(db, distance.format(1)) == 4096
    engine = shared_engines(cluster)
    db.execute("SET statement_timeout = '1s'")
    with fails("57014"):
        db.execute(distance.format(2_000_000 if has_gpu() else 20_000_000))
    assert value(db, distance.format(1)) == 4096  # the same thread of the engine runs this
    assert shared_engines(cluster) == engine


def connect_as_one_of(connect, pids):
    """Threads use up process ids until Linux starts over."""
    deadline = time.monotonic() + 15
    while time.monotonic() < deadline:
        thread = threading.Thread()
        thread.start()
        thread.join()
        if thread.native_id + 1 in pids and (db := connect()).info.backend_pid in pids:
            return db
    pytest.skip("this machine has too many process ids")


def test_a_cancel_does_not_reach_a_later_backend_with_the_same_pid(db, connect):
    distance = "SELECT kappa.levenshtein(repeat('é', 4096), repeat('x', {}))"
    assert value(db, distance.format(1)) == 4096
    pids = set()
    for _ in range(5):
        with connect("-c statement_timeout=200") as cancelled, fails("57014"):
            pids.add(cancelled.info.backend_pid)
            cancelled.execute(distance.format(2_000_000))
    assert value(connect_as_one_of(connect, pids), distance.format(20_000)) == 20_000
