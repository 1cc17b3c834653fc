"""kappa.stat_activity, kappa.stat_functions, wait events, kappa.trace and NVTX ranges."""

import subprocess
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from psycopg.rows import dict_row

from cache_support import cache, row_sources
from draw_trace import COLOURS, draw
from harness.cluster import TOOLKIT
from harness.installation import compile_library
from support import (
    analyzed,
    collect_notices,
    configure,
    create_points,
    define,
    define_f,
    define_stumble,
    fails,
    never_compiled,
    ordinary_role,
    rows,
    use_workers,
    value,
    wait_until,
)
from window_support import define_change

# The category `held` waits for a file to appear, for half a minute at most, and the category `bad` throws.
GATED = """
    #pragma kappa input t(id int4)
    #ifndef __CUDACC_RTC__
    #include <string>
    #include <unistd.h>
    #endif
    #pragma kappa host per_chunk
    std::string path;
    for (int64_t i = 0; i < gate.size(); i++) path += (char)gate[i];
    for (int i = 0; last_chunk && t.id.get(0) % 4 == held && access(path.c_str(), F_OK) && i < 3000; i++) usleep(10000);
    if (t.id.get(0) % 4 == bad) throw 42;
    emit(t.rows);
"""


def gated(db, gate="/", held=-1, bad=-1):
    define(db, "gated(t kappa.input, gate text, held int4, bad int4) RETURNS TABLE (n int8)", GATED)
    return f"SELECT sum(n) FROM gated(kappa.table('points', 'cat'), '{gate}', {held}, {bad})"


def one_row(db, query):
    return db.cursor(row_factory=dict_row).execute(query).fetchone()


def activity(db, pid):
    return one_row(db, f"SELECT * FROM kappa.stat_activity WHERE pid = {pid}")


def usage(db, name, *columns):
    found = one_row(db, f"SELECT * FROM kappa.stat_functions WHERE funcid = '{name}'::regproc")
    return found and (tuple(found[column] for column in columns) if columns else found)


def await_activity(db, pid, **expected):
    wait_until(lambda: expected.items() <= (activity(db, pid) or {}).items())


def await_wait_event(db, pid, name):
    expected = name if db.info.server_version >= 170000 else "Extension"
    wait_until(lambda: value(db, f"SELECT wait_event FROM pg_stat_activity WHERE pid = {pid}") == expected)


@contextmanager
def running(connection, query):
    """Run a query that does not end in the background, yield its process id, and cancel it."""
    pid = connection.info.backend_pid
    with ThreadPoolExecutor() as pool:
        result = pool.submit(connection.execute, query)
        try:
            yield pid
        finally:
            connection.cancel()
        with fails("57014"):
            result.result()


@pytest.mark.parametrize(("devices", "workers"), [("auto", 0), ("cpu,cpu", 2)])
def test_progress_of_a_table_function(cluster, db, connect, devices, workers):
    create_points(db, 4000)
    worker = connect()
    configure(worker, device=devices, chunk_rows=100)
    use_workers(worker, workers, "points")
    gate = cluster.directory / f"gate{workers}"
    pid = worker.info.backend_pid
    with ThreadPoolExecutor() as pool:
        result = pool.submit(value, worker, gated(db, gate, held=2))
        try:
            await_activity(db, pid, function="gated", phase="computing", rows_done=4000, categories_done=3)
            now = activity(db, pid)
            assert (now["categories"], now["usename"], now["datname"]) == (4, "postgres", "postgres")
            assert now["rows_expected"] == pytest.approx(4000, abs=3)
            assert devices in ("auto", now["device"])
            await_wait_event(db, pid, "KappaDevice")
        finally:
            gate.touch()
        assert result.result() == 4000
    assert activity(db, pid) is None


@pytest.mark.parametrize("workers", [0, 2])
def test_progress_of_a_scan(db, connect, workers):
    define_stumble(db)
    create_points(db, 4000)
    worker = connect("-c parallel_leader_participation=off")
    configure(worker, chunk_rows=100, streams=1)
    use_workers(worker, workers, "points")
    query = "SELECT id, stumble(CASE WHEN id = 4000 THEN 2 ELSE 0 END) FROM points"
    with running(worker, query) as pid:
        wait_until(lambda: (activity(db, pid) or {}).get("rows_done", 0) >= (100 if workers else 3900))
        await_activity(db, pid, function="stumble", phase="computing", rows_expected=4000, categories=None)
        assert activity(db, pid)["rows_done"] < 4000
    assert activity(db, pid) is None


def test_queueing_compiling_and_idling(db, connect):
    define_stumble(db)
    create_points(db, 10)
    holder, waiter = connect(), connect("-c kappa.device=cpu")
    configure(holder, device=",".join(["cpu"] * int(value(db, "SHOW kappa.max_engines"))))
    with running(holder, "SELECT sum(stumble(id)) FROM points WHERE id = 2") as holder_pid:
        await_activity(db, holder_pid, phase="computing")
        with running(waiter, "SELECT stumble(0)") as pid:
            await_activity(db, pid, phase="queued", function="stumble", device=None, blocked_by=[holder_pid])
            await_wait_event(db, pid, "KappaQueue")

    slow = "constexpr long spin(long n) { long s = 0; for (long i = 0; i < n; i++) s += i % 7; return s; }"
    sums = "".join(f"static_assert(spin({200000 + i}) > 0);" for i in range(400))
    source = never_compiled(f"{slow}\n{sums}\n#pragma kappa row\nreturn x;")
    with running(waiter, f"CREATE FUNCTION slow(x int4) RETURNS int4 LANGUAGE cuda AS $${source}$$") as pid:
        await_activity(db, pid, phase="compiling", function="slow")
        await_wait_event(db, pid, "KappaCompile")

    with running(waiter, "SELECT pg_sleep(30 + max(stumble(0 * id))) FROM points") as pid:
        await_activity(db, pid, phase="other work", rows_done=10)
    with waiter.transaction():
        waiter.execute("DECLARE c CURSOR FOR SELECT stumble(0 * id) FROM points; FETCH c; SELECT stumble(0)")
        assert activity(db, pid) is None


def test_other_users_are_hidden(db, connect):
    define_stumble(db)
    db.execute("SELECT stumble(0), stumble(3)")
    observer = connect()
    with ordinary_role(db) as role, running(connect(), "SELECT stumble(2)") as pid:
        await_activity(db, pid, phase="computing")
        observer.execute(f"SET ROLE {role}")
        shown = {name for name, shown in activity(observer, pid).items() if shown is not None}
        assert shown == {"pid", "datname", "usename"}
        assert usage(observer, "stumble") is None
        observer.execute("SELECT stumble(4)")
        assert usage(observer, "stumble", "calls") == (1,)
        with fails("42501"):
            observer.execute("SELECT kappa.stat_reset()")

        db.execute(f"GRANT pg_read_all_stats TO {role}")
        assert activity(observer, pid)["function"] == "stumble"
        assert usage(observer, "stumble", "calls") == (3,)


def test_calls_rows_and_times_are_counted(db, device):
    define(db, "fresh(x float8) RETURNS float8", never_compiled("return x + 1;"))
    define_f(db)
    create_points(db, 1000)
    counts = ("calls", "rows", "unbatched_calls")
    assert usage(db, "fresh", *counts, "compilations") == (0, 0, 0, 1)
    assert usage(db, "fresh")["compile_time"] > 1

    db.execute("SELECT fresh(1)")
    assert usage(db, "fresh", *counts) == (1, 1, 1)
    db.execute("SELECT fresh(cuda_f(x)) FROM points")
    assert usage(db, "fresh", *counts) == (2, 1001, 1)
    assert usage(db, "cuda_f", *counts) == (1, 1000, 0)
    configure(db, enable_batching="off")
    db.execute("SELECT fresh(x) FROM points WHERE id <= 7")
    assert usage(db, "fresh", *counts) == (9, 1008, 8)
    registers = usage(db, "fresh")["registers"]
    assert 4 <= registers <= 255 if device == "gpu" else registers is None

    db.execute("RESET kappa.enable_batching; SELECT kappa.stat_reset()")
    assert rows(db, "TABLE kappa.stat_functions") == []
    node = analyzed(db, "SELECT cuda_f(x) FROM points")
    times = usage(db, "cuda_f", "copy_time", "kernel_time")
    assert times == pytest.approx((node["Copy Time"], node["Kernel Time"]), abs=0.001)
    db.execute("SELECT cuda_f(x) FROM points")
    assert all(now > before for now, before in zip(usage(db, "cuda_f", "copy_time", "kernel_time"), times, strict=True))


@pytest.mark.parametrize("workers", [0, 2])
def test_rows_of_workers_and_faults_are_counted_once(db, workers):
    define_stumble(db)
    create_points(db, 4000)
    configure(db, chunk_rows=50)
    use_workers(db, workers, "points")
    db.execute(gated(db))
    assert usage(db, "gated", "calls", "rows", "faults") == (1, 4000, 0)
    db.execute("SELECT stumble(0 * id) FROM points")
    assert usage(db, "stumble", "rows", "faults") == (4000, 0)
    for count in (1, 2):
        for query in (gated(db, bad=1), "SELECT stumble(1 + 0 * id) FROM points"):
            with fails("38000"):
                db.execute(query)
        assert usage(db, "gated", "faults") == usage(db, "stumble", "faults") == (count,)
    with fails("57014"), db.transaction():
        db.execute("SET LOCAL statement_timeout = '200ms'; SELECT stumble(2)")
    assert usage(db, "stumble", "faults") == (2,)


def test_aggregates_windows_and_cached_rows_are_counted(db):
    define_f(db)
    define_change(db, "team")
    create_points(db, 4000)
    aggregate = "SELECT cat, sum(cuda_f(x)) FROM points GROUP BY 1"
    analyzed(db, aggregate, "KappaPlan")
    assert usage(db, "cuda_f", "calls", "rows", "unbatched_calls") == (1, 4000, 0)
    window = "SELECT team_change(x, 1) OVER (PARTITION BY cat ORDER BY id) FROM points"
    analyzed(db, window, "KappaPlan")
    assert usage(db, "team_change", "calls", "rows", "unbatched_calls") == (1, 4000, 0)
    assert {"copy in", "kernel", "copy out"} <= set(kinds(trace(db, window)))
    cache(db, "points")
    assert row_sources(db, aggregate) == (4000, 0)
    assert usage(db, "cuda_f", "calls", "rows") == (2, 8000)


def trace(db, query):
    """Return the spans of each lane, by the names of its process and of itself."""
    events = value(db, "SELECT kappa.trace(%s)", [query])["traceEvents"]
    processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    threads = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    (whole,) = (event for event in events if event["name"] == "statement")
    lanes = defaultdict(list)
    for span in (event for event in events if event["ph"] == "X" and event is not whole):
        assert 0 <= span["ts"] <= span["ts"] + span["dur"] <= whole["dur"] + 0.002
        lanes[processes[span["pid"]], threads[span["pid"], span["tid"]]].append(span)
    for spans in lanes.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in pairwise(spans))
    return lanes


def kinds(lanes):
    return Counter(span["name"] for spans in lanes.values() for span in spans)


def test_trace_has_a_lane_for_each_worker_and_stream(db):
    define_f(db)
    create_points(db, 4000)
    configure(db, chunk_rows=100, streams=3)
    query = "SELECT cuda_f(x) FROM points"
    node = analyzed(db, query)
    lanes = trace(db, query)
    assert [kinds(lanes)[kind] for kind in ("packing", "copy in", "kernel", "copy out")] == [40] * 4
    assert sum("kernel" in kinds({0: spans}) for spans in lanes.values()) == 3
    spans = [span for spans in lanes.values() for span in spans]
    assert sum(span["args"]["bytes"] for span in spans if span["name"] == "copy in") == node["Bytes To Device"]
    assert {span["args"]["function"] for span in spans} == {"cuda_f"}

    use_workers(db, 2, "points")
    db.execute("SET parallel_leader_participation = off")
    lanes = trace(db, "SELECT cuda_f(x) FROM points WHERE pg_sleep((id % 100 = 0)::int * 0.02) IS NOT NULL")
    assert {lane for process, lane in lanes if process == "PostgreSQL"} == {"worker 0", "worker 1"}

    configure(db, device="cpu,cpu")
    query = gated(db)
    chunks = analyzed(db, query, "KappaFlow")["Chunks"]
    lanes = trace(db, query)
    assert len({process for process, _ in lanes if process.endswith("on cpu")}) == 2
    assert kinds(lanes)["host body"] == pytest.approx(chunks, abs=16)  # workers may cut chunks elsewhere


def test_trace_runs_as_its_caller_and_survives_errors(db):
    define(db, '"odd ""name"" \\"(x float8) RETURNS float8', "return 2 * x + 1;")
    create_points(db, 10)
    lanes = trace(db, 'CREATE TABLE made AS SELECT "odd ""name"" \\"(x) FROM points; SELECT 1')
    assert {span["args"]["function"] for spans in lanes.values() for span in spans} == {'odd "name" \\'}
    assert value(db, "SELECT count(*) FROM made") == 10
    assert trace(db, "") == {}
    for sqlstate, query in [("22012", "SELECT 1 / 0"), ("42601", "SELEKT"), ("0A000", "COMMIT")]:
        with fails(sqlstate):
            trace(db, query)
    with fails("0A000", hint=True):
        trace(db, "SELECT kappa.trace('SELECT 1')")
    with ordinary_role(db) as role:
        db.execute(f"SET ROLE {role}")
        with fails("42501"):
            trace(db, "TABLE points")
        assert kinds(trace(db, 'SELECT "odd ""name"" \\"(1)'))["kernel"] == 1


def test_trace_can_be_drawn(db):
    define_f(db)
    create_points(db, 500)
    configure(db, chunk_rows=100)
    events = value(db, "SELECT kappa.trace('SELECT cuda_f(x) FROM points')")["traceEvents"]
    picture = ElementTree.fromstring(draw(events, 0, events[0]["dur"]))
    assert sum(shape.get("fill") == COLOURS["kernel"] for shape in picture) == 5 + 1  # and the legend's


def test_long_trace_is_cut_with_a_warning(db):
    define_f(db)
    configure(db, enable_batching="off", device="cpu")
    notices = collect_notices(db)
    query = "SELECT cuda_f(i) FROM generate_series(1, 17000) i"
    assert 100000 < value(db, "SELECT json_array_length(kappa.trace(%s)->'traceEvents')", [query]) < 100100
    assert "first 100000" in notices[0]


# A profiler as NVTX sees one, which writes down the ranges; and a driver that finds no usable GPU.
PROFILER = r"""
    #define NVTX_NO_IMPL
    #include <nvtx3/nvToolsExt.h>
    #include <stdio.h>
    static int note(const char *text) {
      FILE *file = fopen("ranges", "a"); /* in the data directory */
      fprintf(file, "%s\n", text);
      return fclose(file);
    }
    static int pop(void) { return note("ends"); }
    int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
      NvtxFunctionTable functions;
      unsigned count;
      ((const NvtxExportTableCallbacks *)get_table(NVTX_ETID_CALLBACKS))
          ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count);
      *functions[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)note;
      *functions[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
      return 1;
    }
    int cuInit(unsigned flags) { return 803; }
    int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
"""


def test_nvtx_ranges_and_the_drivers_version(installation, new_cluster):
    if not (TOOLKIT / "include/nvtx3").exists():
        pytest.skip("the toolkit has no NVTX header")
    folder = installation.private_dir()
    library = compile_library(folder / "libcuda.so.550.54.15", PROFILER, f"-I{TOOLKIT}/include")
    (folder / "libcuda.so.1").symlink_to(library)
    environment = {"NVTX_INJECTION64_PATH": str(library), "LD_LIBRARY_PATH": str(folder)}
    cluster = new_cluster({"kappa.device": "cpu"}, environment, shared_cache=True)
    db = cluster.create_extension()
    drivers = rows(db, "SELECT device, driver FROM kappa.devices")
    assert drivers == [("0", "550.54.15 (CUDA 12.4)"), ("cpu", None)]
    define_f(db)
    assert value(db, "SELECT cuda_f(1)") == 3
    # Compiling, loading, the copy in, the kernel and the copy out.
    assert (cluster.data_dir / "ranges").read_text().split() == ["cuda_f", "ends"] * 5


@pytest.mark.gpu_only
def test_driver_is_the_one_that_nvidia_smi_names(db):
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    version = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
    assert value(db, "SELECT driver FROM kappa.devices WHERE device = '0'").startswith(f"{version} (CUDA ")
