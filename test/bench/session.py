"""What a case works with: a tuned cluster, a connection, tables, and timed queries."""

import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import psutil

from bench import tables
from bench.black_scholes import Formula
from bench.measure import RELATIVE_TOLERANCE, Failure, Report, Rows, Timing, check, timed
from harness import Cluster, Installation
from harness.cluster import RESTART_MESSAGE

Node = dict[str, Any]
T = TypeVar("T")
MEGABYTE = 1 << 20
PASSING_FALLBACKS = {"the program is being compiled", "an engine is starting"}
LEFT_PAGES = "Pages Left to PostgreSQL"
DETAILS = ("Device", "Reader", "Processes", "Chunks", "Pages Read by Device", LEFT_PAGES)
COMPILING_SECONDS = 30
SHARED_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/shmem_enabled")


def start_cluster(installation: Installation, rows: int, timeout: int) -> Cluster:
    """Room for TPC-H with its indexes beside the tables that stay, and enough work_mem that no baseline spills."""
    shared_buffers = min(512 * MEGABYTE + 832 * rows, psutil.virtual_memory().available // 2)
    settings = {
        "shared_buffers": f"{shared_buffers // MEGABYTE}MB",
        "shared_memory_type": "sysv",  # for direct scans
        "work_mem": "512MB",
        "wal_level": "minimal",
        "max_wal_senders": 0,
        "max_wal_size": "16GB",
        "autovacuum": False,
        "checkpoint_timeout": "1d",
        "bgwriter_lru_maxpages": 0,
        "statement_timeout": f"{timeout}s",
        "kappa.offload": "off",  # for baselines and expected answers
    }
    cluster = Cluster.create(installation, settings)
    cluster.create_extension().close()
    return cluster


def nodes(plan: Node) -> Iterator[Node]:
    yield plan
    for child in plan.get("Plans", ()):
        yield from nodes(child)


def obstacles(ran: list[Node]) -> set[str]:
    """Why nodes fell back, or could not begin a direct scan yet."""
    fallbacks = {node["Fallback"] for node in ran if "Fallback" in node}
    return fallbacks | {node[LEFT_PAGES] for node in ran if node.get(LEFT_PAGES) in PASSING_FALLBACKS}


class Session:
    def __init__(self, cluster: Cluster, rows: int, workers: int, profile: bool = False) -> None:
        self.cluster = cluster
        self.rows = rows
        self.workers = workers
        self.profile = profile
        self.report = Report()
        self.db = cluster.connect()
        self.formula = Formula(polynomial=not self.value("SELECT to_regproc('erfc') IS NOT NULL"))
        self.on_gpu: bool = self.value("SELECT EXISTS (SELECT FROM kappa.devices WHERE kind = 'gpu')")
        self.crashes = 0
        self.prepared: dict[str, Any] = {}
        self.slow_baselines: dict[tuple[str, int], Timing] = {}
        self.map_shared_buffers()

    def map_shared_buffers(self) -> None:
        """No statement waits for that by default, so the first cases would be timed without direct scans."""
        if not self.on_gpu or self.value("SHOW kappa.direct_scan") == "off":
            return
        start = time.perf_counter()
        with self.db.transaction(force_rollback=True):
            self.db.execute("CREATE TABLE numbers AS SELECT generate_series(1, 10000) AS i")
            self.db.execute("SET LOCAL kappa.direct_scan = always; SET LOCAL kappa.offload = always")
            plan = self.value("EXPLAIN (ANALYZE, FORMAT JSON) SELECT sum(i) FROM numbers")[0]["Plan"]
        refusals = [node[key] for node in nodes(plan) for key in ("Fallback", LEFT_PAGES) if key in node]
        if refusals:
            print(f"  (no direct scans: {refusals[0]})")
        else:
            print(f"  (started the shared engine and mapped shared buffers in {time.perf_counter() - start:.1f} s)")

    def reconnect(self) -> None:
        """Gives the next case default settings, and a working server even if the last one crashed it."""
        self.db.close()
        crashes = self.cluster.log_text().count(RESTART_MESSAGE)
        if crashes > self.crashes or not self.cluster.is_running():
            self.cluster.restart("immediate")
            self.crashes = crashes
            self.prepared.clear()  # recovery empties unlogged tables
            self.db = self.cluster.connect()
            self.map_shared_buffers()
        else:
            self.db = self.cluster.connect()

    def query(self, sql: str) -> Rows:
        return self.db.execute(sql).fetchall()

    def value(self, sql: str) -> Any:
        return self.query(sql)[0][0]

    def print_hardware(self) -> None:
        model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        memory = psutil.virtual_memory().total / (1 << 30)
        print(f"Host:    {model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB")
        for device, kind, name, unusable in self.query("SELECT device, kind, name, unusable FROM kappa.devices"):
            used = f"unusable: {unusable}" if unusable else "in use" if (kind == "gpu") == self.on_gpu else "spare"
            print(f"Device:  {device}, {name} ({used})")
        version, buffers = self.value("SHOW server_version"), self.value("SHOW shared_buffers")
        jit = "with" if self.value("SELECT pg_jit_available()") else "without"
        print(f"Server:  PostgreSQL {version}, {jit} JIT, {buffers} of shared buffers")
        if not SHARED_HUGE_PAGES.exists() or not re.search(r"\[(always|within_size)]", SHARED_HUGE_PAGES.read_text()):
            print(f"Parallel scans will be slow, also in baselines. Write within_size to {SHARED_HUGE_PAGES}.")

    def prepare(self, name: str, work: Callable[[], T]) -> T:
        """Does the work unless an earlier case has."""
        if name not in self.prepared:
            self.prepared[name] = work()
        return cast(T, self.prepared[name])

    def answer(self, sql: str) -> Rows:
        """PostgreSQL's, for a table whose rows stay the same."""
        return self.prepare(sql, lambda: self.query(sql))

    def load(self, table: tables.Table) -> str:
        def work() -> str:
            start = time.perf_counter()
            tables.load(self.cluster, table)
            print(f"  (loaded {table.name}, {table.rows:,} rows, in {time.perf_counter() - start:.1f} s)")
            return table.name

        return self.prepare(table.name, work)

    def tenth(self) -> str:
        return self.load(tables.star("star_tenth", self.rows // 10))

    def star(self) -> str:
        return self.load(tables.star("star_table", self.rows))

    def drop(self, table: str) -> None:
        """Makes room in shared buffers."""
        self.db.execute(f"DROP TABLE {table}")
        del self.prepared[table]

    def use_workers(self, table: str, workers: int) -> None:
        self.db.execute(f"ALTER TABLE {table} SET (parallel_workers = {workers})")
        self.db.execute(f"SET max_parallel_workers_per_gather = {workers}")

    @contextmanager
    def cacheable(self, *names: str) -> Iterator[None]:
        """Only a logged table can be cached. This cluster is thrown away, so these are relabelled, not rewritten."""
        relabel = "UPDATE pg_class SET relpersistence = %s WHERE oid = ANY (%s::regclass[])"
        self.db.execute(relabel, ["p", list(names)])
        try:
            yield
        finally:
            self.db.execute("SELECT kappa.uncache(name) FROM unnest(%s::regclass[]) name", [list(names)])
            self.db.execute(relabel, ["u", list(names)])

    @contextmanager
    def offloading(self, mode: str = "auto") -> Iterator[None]:
        """kappa's side of a comparison runs under the default. Everything else runs under `off`."""
        before = self.value("SHOW kappa.offload")
        self.db.execute(f"SET kappa.offload = {mode}")
        try:
            yield
        finally:
            if not self.db.broken:
                self.db.execute(f"SET kappa.offload = {before}")

    def explain(self, sql: str, options: str = "ANALYZE, COSTS OFF") -> str:
        with self.offloading():
            return "\n".join(f"    {line}" for (line,) in self.query(f"EXPLAIN ({options}) {sql}"))

    def executed_nodes(self, sql: str) -> list[Node]:
        with self.offloading():
            plan = self.value(f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {sql}")[0]["Plan"]
        return [node for node in nodes(plan) if node["Actual Loops"] > 0]

    def explain_waiting(self, sql: str, options: str) -> Rows:
        """Runs the plan that `auto` chooses, but waits for the compiler rather than run PostgreSQL's plan meanwhile."""
        with self.offloading():
            self.db.execute(f"PREPARE chosen AS {sql}")
            try:
                self.db.execute("EXPLAIN EXECUTE chosen")
                with self.offloading("always"):
                    return self.query(f"EXPLAIN (ANALYZE, {options}) EXECUTE chosen")
            finally:
                if not self.db.broken:
                    self.db.execute("DEALLOCATE chosen")

    def kappa_node(self, sql: str, provider: str = "Kappa") -> Node:
        """Runs the query until it is warm, and fails unless that node took part under `auto` and none fell back."""
        if provider not in self.explain(sql, "COSTS OFF"):
            raise Failure(f"the plan has no {provider} node:\n{self.explain(sql, 'COSTS ON')}")
        self.explain_waiting(sql, "TIMING OFF")
        deadline = time.monotonic() + COMPILING_SECONDS
        ran = self.executed_nodes(sql)
        while reasons := obstacles(ran):
            if not reasons <= PASSING_FALLBACKS or time.monotonic() > deadline:
                raise Failure(f"the plan fell back: {', '.join(reasons)}\n{self.explain(sql, 'COSTS OFF')}")
            time.sleep(0.1)
            ran = self.executed_nodes(sql)
        for node in ran:
            if node.get("Custom Plan Provider", "").startswith(provider):
                return node
        raise Failure(f"no {provider} node ran:\n{self.explain(sql, 'COSTS ON')}")

    def time_kappa(
        self, label: str, sql: str, expected: Rows, provider: str = "Kappa", tolerance: float = RELATIVE_TOLERANCE
    ) -> Timing:
        node = self.kappa_node(sql, provider)
        with self.offloading():
            timing = timed(lambda: self.query(sql))
        check(timing.rows, expected, tolerance)
        details = [f"{key.lower()} {node[key]}" for key in DETAILS if key in node]
        self.report.time(label, timing, ", ".join([node["Custom Plan Provider"], *details]))
        if self.profile:
            print(self.explain(sql))
        return timing

    def time_sql(self, label: str, sql: str) -> Timing:
        """Cases share a slow baseline. A fast one runs again, since times taken close together compare best."""
        plan = self.value(f"EXPLAIN (FORMAT JSON) {sql}")[0]["Plan"]
        if any("Custom Plan Provider" in node for node in nodes(plan)):
            raise Failure(f"the baseline is not PostgreSQL's own plan: {sql}")
        workers = max(node.get("Workers Planned", 0) for node in nodes(plan))
        timing = self.slow_baselines.get((sql, workers)) or timed(lambda: self.query(sql))
        if timing.runs == 1:
            self.slow_baselines[sql, workers] = timing
        return self.report.time(label, timing, f"{workers} workers planned")

    def time_count(self, table: str) -> Timing:
        return self.time_sql("count(*)", f"SELECT count(*) FROM {table}")
