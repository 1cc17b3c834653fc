"""A fault or a cancel costs one statement, in every kind of body, while another connection goes on working."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import REPO
from harness.installation import compile_library
from soak.fixtures import wait_until_running
from soak.processes import compilers, engines, is_alive, total
from soak.workload import BAD_ROW, ENDLESS_COMPILE, ROWS, SHAPES, Mode, check, expected, faults_of, rows_from_cache
from support import (
    column,
    define,
    define_stumble,
    fails,
    kappa_nodes,
    line_of,
    plan_nodes,
    unbatched,
    value,
    wait_until,
)

PROMISED_SECONDS = 0.5

THREADS = """
    #pragma kappa input t(id int4)
    #ifndef __CUDACC_RTC__
    #include <assert.h>
    struct overdrawn : std::exception { const char *what() const noexcept override { return "overdrawn"; } };
    void check_with_libc(int mode) { assert(mode != 4); }
    struct slow_to_go { ~slow_to_go() { for (volatile long i = 0; i < 30000000000; i = i + 1) {} } };
    #endif
    #pragma kappa host
    #pragma omp parallel for num_threads(2)
    for (int i = 0; i < 2; i++) {
      if (mode == i) kappa::raise("raised in a region");
      assert(mode != 2);
      if (mode == 3 && i == 1) throw overdrawn();
    }
    check_with_libc(mode);
    if (mode == 5) { static slow_to_go last; }
    emit(mode);
"""


@pytest.mark.parametrize("name", SHAPES)
def test_fault_is_one_error_that_names_the_function(client, device, name):
    db, shape = client(), SHAPES[name]
    if shape.node:
        nodes = plan_nodes(db, shape.query())
        assert shape.node in [node["Custom Plan Provider"] for node in kappa_nodes(nodes)]
        assert not unbatched(nodes)
    for mode, fault in faults_of(shape, device).items():
        line = line_of(shape.source, fault.line) if fault.line else None
        with fails(fault.sqlstate, fault.words, line=line) as caught:
            db.execute(shape.query(mode))
        assert shape.is_named_in(caught.value)
        check(db, name, salt=mode)


@pytest.mark.parametrize("name", SHAPES)
def test_fault_while_workers_run(client, name):
    db, shape = client(), SHAPES[name]
    db.execute("SET parallel_leader_participation = off")
    with fails("38000") as caught:
        db.execute(shape.query(Mode.BAD_ADDRESS, table="parallel"))
    assert shape.is_named_in(caught.value)
    assert name not in ("call", "scan", "fused", "host") or "parallel worker" in caught.value.diag.context
    check(db, name, table="parallel")


@pytest.mark.parametrize("name", ["fused", "window", "aggregate", "team", "flow"])
def test_fault_on_cached_rows(client, cached, name):
    db, shape = client(), SHAPES[name]
    with fails("38000"):
        db.execute(shape.query(Mode.BAD_ADDRESS, table="cached"))
    check(db, name, table="cached")
    assert rows_from_cache(db, shape.query(table="cached")) == ROWS


@pytest.mark.parametrize("name", SHAPES)
def test_caught_fault_leaves_the_transaction_and_its_cursor_whole(client, name):
    db, shape = client(), SHAPES[name]
    with db.transaction():
        db.execute("CREATE TEMP TABLE kept AS SELECT 1")
        db.execute("DECLARE c CURSOR FOR SELECT id::int8 * in_row(id, 7, 0) FROM serial")
        first = column(db, "FETCH 10 c")
        outcomes = [shape.query(Mode.BAD_ADDRESS), shape.query()]
        assert column(db, "SELECT attempt(unnest(%s::text[]))", [outcomes]) == ["38000", str(expected())]
        assert sum(first + column(db, "FETCH ALL c")) == expected(7)
    assert value(db, "TABLE kept") == 1


@pytest.mark.parametrize("window", ["", "OVER ()"])
def test_caught_fault_costs_the_query_around_it_nothing(client, window):
    inner = f"attempt(format('SELECT in_row({BAD_ROW}, 0, %s)', v - 3 * id))"
    outer = f"SELECT id, in_row(id, {Mode.BAD_ADDRESS:d}, 0) AS v FROM serial OFFSET 0"
    outcomes = f"SELECT CASE WHEN id % 2000 = 0 THEN {inner}::int4 END AS outcome FROM ({outer}) s"
    query = f"SELECT count(*) {window}, sum(outcome) {window} FROM ({outcomes}) s"
    assert client().execute(query).fetchone() == (ROWS, 2 * 38000)


def test_fault_is_not_blamed_on_a_function_that_waits(client):
    db = client()
    source = "kappa.query('SELECT id + 0 * in_row(id, 0, %d) AS id FROM serial')"
    with fails("38000", "in_row"):
        db.execute(f"SELECT * FROM in_flow({source % Mode.BAD_ADDRESS}, 0, 0)")
    for mode in (Mode.BAD_ADDRESS, Mode.SEGFAULT):
        with fails("38000", "in_flow"):
            db.execute(f"SELECT * FROM in_flow({source % Mode.FINE}, 0, {mode:d})")


def test_fault_is_not_blamed_on_loading_another_function(client):
    """The body has not waited for its kernel yet, so the load is the first to hear of the fault."""
    source = """
        #pragma kappa input t(id int4)
        #ifndef __CUDACC_RTC__
        #include <unistd.h>
        #endif
        __global__ void crash(int *nowhere) { *nowhere = 1; }
        #pragma kappa host per_chunk
        crash<<<1, 1>>>((int *)8);
        sleep(1);
        emit(0);
    """
    db = client()
    define(db, "pg_temp.dawdles(t kappa.input) RETURNS TABLE (n int4)", source)
    # Its global has it loaded anew for each statement.
    define(db, "pg_temp.loaded(x int4) RETURNS int4", "__device__ int unit = 1;\n#pragma kappa row\nreturn x * unit;")
    db.execute("""
        CREATE FUNCTION pg_temp.late(id int4) RETURNS int4 LANGUAGE plpgsql AS $$ BEGIN
          IF id = 1000 THEN PERFORM pg_sleep(0.3); RETURN pg_temp.loaded(id); END IF;
          RETURN id;
        END $$;
        SET kappa.chunk_rows = 500""")
    with fails("38000", "dawdles"):
        db.execute("SELECT * FROM pg_temp.dawdles(kappa.query('SELECT pg_temp.late(id) AS id FROM serial'))")
    check(db)


@pytest.mark.cpu_only
def test_crash_is_not_reported_as_an_earlier_statements_error(new_cluster, installation):
    source = (REPO / "test/slow_after_error.c").read_text()
    library = compile_library(installation.private_dir() / "slow.so", source, f"-I{REPO / 'src'}")
    env = {"LD_PRELOAD": f"{os.environ.get('SANITIZE', '')} {library}"}
    db = new_cluster(env=env, shared_cache=True).create_extension()
    define_stumble(db)
    define(db, "refuse(x int4) RETURNS int4", 'if (x == 1300) kappa::raise("refused"); return x;')
    db.execute("CREATE TABLE t AS SELECT generate_series(1, 4000) i; SET kappa.chunk_rows = 700; SELECT stumble(0)")
    with fails("P0001", "refused"):
        db.execute("SELECT refuse(i) FROM t WHERE i < 1400")
    with fails("38000", "stumble"):
        db.execute("SELECT stumble(1)")


def threads(db, mode):
    define(db, "pg_temp.threads(t kappa.input, mode int4) RETURNS TABLE (outcome int4)", THREADS)
    return f"SELECT * FROM pg_temp.threads(kappa.table('serial'), {mode})"


def test_errors_that_cannot_unwind_keep_their_message(client):
    db = client()
    for thread in (0, 1):
        with fails("P0001", "raised in a region", f"threads at line {line_of(THREADS, 'kappa::raise')}"):
            db.execute(threads(db, thread))
    with fails("P0004", "mode != 2", "threads", line=line_of(THREADS, "mode != 2")):
        db.execute(threads(db, 2))
    with fails("38000", "overdrawn", "threads"):
        db.execute(threads(db, 3))
    with fails("P0004", "mode != 4", "threads", line=line_of(THREADS, "mode != 4")):
        db.execute(threads(db, 4))
    assert value(db, threads(db, -1)) == -1


def test_raise_ends_a_kernel_whose_other_threads_wait_for_it(client):
    source = """
        __global__ void stall(volatile int *is_done) {
          if (blockIdx.x == 0) kappa::raise("gave up");
          for (long long start = clock64(); !*is_done && clock64() - start < 50000000000LL;) {}
        }
        #pragma kappa host
        kappa::buffer<int> is_done(1);
        stall<<<2, 1>>>(is_done);
    """
    db = client()
    define(db, "pg_temp.stalls(x int4) RETURNS int4", source)
    db.execute("SET statement_timeout = '20s'")
    with fails("P0001", "gave up", "stalls"):
        db.execute("SELECT pg_temp.stalls(1)")


def assert_stops_in_time(client, query, how, wait_until_under_way=lambda: time.sleep(0.05)):
    """A loaded machine can hold up any one try, so the promise must be met in one of several."""
    observer = client()
    for _ in range(5):
        victim = client()
        pid = victim.info.backend_pid
        restarts = total(observer, "restarts")
        with ThreadPoolExecutor(1) as pool:
            if how == "statement_timeout":
                victim.execute("SET statement_timeout = '300ms'")
            deadline = time.monotonic() + 0.3
            running = pool.submit(victim.execute, query)
            if how != "statement_timeout":
                wait_until_running(observer, pid)
                wait_until_under_way()
                deadline = time.monotonic()
                victim.cancel() if how == "cancel" else observer.execute(f"SELECT pg_terminate_backend({pid})")
            with fails("57P01" if how == "terminate" else "57014"):
                running.result()
        while how == "terminate" and value(observer, f"SELECT count(*) FROM pg_stat_activity WHERE pid = {pid}"):
            time.sleep(0.005)
        if how != "terminate":
            victim.execute("RESET statement_timeout")  # waits for the end of the abort
        is_in_time = time.monotonic() - deadline < PROMISED_SECONDS
        check(observer if how == "terminate" else victim)
        if is_in_time and has_ended_an_engine(observer, restarts):
            return
    pytest.fail(f"{how} never stopped running code within {PROMISED_SECONDS} s")


def has_ended_an_engine(observer, restarts):
    """An engine is counted once its process has gone, and with it all that it ran on the device."""
    deadline = time.monotonic() + 3
    while total(observer, "restarts") == restarts and time.monotonic() < deadline:
        time.sleep(0.02)
    return total(observer, "restarts") > restarts


@pytest.mark.parametrize("how", ["cancel", "statement_timeout", "terminate"])
@pytest.mark.parametrize(
    ("name", "mode", "table"), [("scan", Mode.SPIN, "parallel"), ("flow", Mode.HOST_SPIN, "serial")]
)
def test_each_way_of_stopping(client, how, name, mode, table):
    check(client(), name)
    assert_stops_in_time(client, SHAPES[name].query(mode, table=table), how)


@pytest.mark.parametrize("name", SHAPES)
def test_cancel_stops_a_kernel_of_every_shape(client, name):
    check(client(), name)
    assert_stops_in_time(client, SHAPES[name].query(Mode.SPIN), "cancel")


def test_cancel_stops_a_destructor(client):
    db = client()
    assert_stops_in_time(client, threads(db, 5).replace("pg_temp", temp_schema(db)), "cancel", lambda: time.sleep(0.3))


def temp_schema(db):
    return value(db, "SELECT pg_my_temp_schema()::regnamespace::text")


@pytest.mark.parametrize(("body", "how"), [("row", "statement_timeout"), ("host", "cancel"), ("host", "terminate")])
def test_compile_is_stopped(client, cluster, body, how):
    assert_stops_in_time(client, ENDLESS_COMPILE[body], how, lambda: wait_until(lambda: compilers(cluster)))
    wait_until(lambda: not compilers(cluster), seconds=3)


def test_others_work_beside_a_long_kernel(client, cluster):
    db, victim = client(), client()
    check(victim)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(victim.execute, SHAPES["scan"].query(Mode.SPIN))
        wait_until_running(db, victim.info.backend_pid)
        time.sleep(1)  # a cancel that came before the kernel had started would leave the engine alive
        for salt in range(5):
            check(db, salt=salt)
        before = engines(cluster)
        assert not running.done()
        victim.cancel()
        with fails("57014"):
            running.result()
    wait_until(lambda: sum(not is_alive(engine) for engine in before) >= 1)
