"""Queries derived from TPC-H. The scale is 10 for the full number of rows, and follows --rows."""

import functools
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import duckdb
import psycopg

import tpch
from bench.measure import Failure, Rows, Timing, check, median, once
from bench.session import COMPILING_SECONDS, MEGABYTE, PASSING_FALLBACKS, Session
from bench.tables import FULL_ROWS

RUNS = 5
SLOW_SECONDS = 0.5
FULL, TENTH = "public", "tenth"  # schemas
MOST_GROWTH = 12
LEAST_SCALE = 0.025  # below it, the generator can repeat keys of partsupp


@dataclass(frozen=True)
class Run:
    timing: Timing
    compiling: float  # what the first run took beyond a warm one
    plan: str

    @property
    def device_memory(self) -> int:
        return sum(map(int, re.findall(r"Peak Device Memory: (\d+)", self.plan)))

    @property
    def place(self) -> str:
        if reasons := re.findall(r"Fallback: (.*)", self.plan):
            return f"fell back: {reasons[0]}"
        return "on the device" if "Peak Device Memory" in self.plan else "left to PostgreSQL"


def scale_of(session: Session, schema: str) -> float:
    return round(10 * session.rows / FULL_ROWS, 2) / (10 if schema == TENTH else 1)


def on_all_cores(session: Session, schema: str, statements: list[str]) -> None:
    def run(statement: str) -> None:
        with session.cluster.connect() as db:
            db.execute(f"SET search_path = {schema}; SET statement_timeout = 0; SET maintenance_work_mem = '2GB'")
            db.execute("SET max_parallel_maintenance_workers = 7")
            db.execute(statement)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(run, statements))


def load_duckdb(duck: duckdb.DuckDBPyConnection, folder: str) -> None:
    for table, (_, columns) in tpch.TABLES.items():
        duck.execute(f"CREATE TABLE {table} ({columns}); COPY {table} FROM '{folder}/{table}/*.csv' (HEADER)")


def load_postgres(session: Session, schema: str, files: list[Path]) -> None:
    with session.cluster.connect() as db:
        db.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}; SET search_path = {schema}")
        db.execute(f"DROP TABLE IF EXISTS {', '.join(tpch.TABLES)}")
        tpch.create_tables(db, "UNLOGGED")
    on_all_cores(session, schema, [f"COPY {file.parent.name} FROM '{file}' (FORMAT csv, HEADER)" for file in files])
    on_all_cores(session, schema, [f"VACUUM ANALYZE {table}" for table in tpch.TABLES])
    on_all_cores(session, schema, tpch.key_statements())


def load(session: Session, schema: str = FULL) -> duckdb.DuckDBPyConnection:
    """Loads both systems from the same files."""

    def work() -> duckdb.DuckDBPyConnection:
        start, scale = time.perf_counter(), scale_of(session, schema)
        duck = duckdb.connect(config={"threads": session.workers + 1})
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as beside:
            Path(folder).chmod(0o755)  # the server may run as another user
            files = tpch.generate(scale, folder, os.cpu_count() or 1)
            duck_loading = beside.submit(load_duckdb, duck, folder)
            load_postgres(session, schema, files)
            duck_loading.result()
        print(f"  (loaded TPC-H at scale {scale:g} in {time.perf_counter() - start:.1f} s)", flush=True)
        return duck

    return session.prepare(f"TPC-H in {schema}", work)


def prewarm(session: Session, relations: list[str]) -> None:
    """COPY and a large table's scans go through a ring of buffers, so PostgreSQL would keep reading the files."""
    session.db.execute("CREATE EXTENSION IF NOT EXISTS pg_prewarm")
    on_all_cores(session, FULL, [f"SELECT pg_prewarm('{relation}')" for relation in relations])


def set_up(session: Session, beside_postgres: bool) -> None:
    """Only PostgreSQL needs the index of parts, so it is hidden otherwise, whichever case ran before."""
    load(session)
    if beside_postgres:
        on_all_cores(session, FULL, [tpch.PARTS_INDEX])
    show_index = "UPDATE pg_index SET indisvalid = %s WHERE indexrelid = to_regclass('lineitem_parts')"
    session.db.execute(show_index, [beside_postgres])
    indexes = [*(f"{table}_pkey" for table in tpch.TABLES), "lineitem_parts"] if beside_postgres else []
    prewarm(session, [*tpch.TABLES, *indexes])
    session.db.execute(f"SET max_parallel_workers_per_gather = {session.workers}")


@contextmanager
def cached(session: Session, schema: str) -> Iterator[tuple[int, int]]:
    """Yields the bytes in the cache and in the heap."""

    def cache(table: str) -> str:
        workers = session.workers if table == "lineitem" else session.workers // 4  # the server has only so many
        return f"SET max_parallel_workers_per_gather = {workers}; SELECT kappa.cache('{table}')"

    start = time.perf_counter()
    with session.cacheable(*(f"{schema}.{table}" for table in tpch.TABLES)):
        on_all_cores(session, schema, [cache(table) for table in reversed(tpch.TABLES)])
        ((size, heap),) = session.query(
            "SELECT sum(size)::int8, sum(pg_relation_size(relation))::int8 FROM kappa.cached_tables"
        )
        seconds = time.perf_counter() - start
        print(f"  (cached {heap >> 20:,} MB of heap as {size >> 20:,} MB in {seconds:.1f} s)", flush=True)
        yield size, heap


def time_briefly(work: Callable[[], Rows]) -> Timing:
    first = once(work)
    return first if first.seconds > SLOW_SECONDS else median([first, *(once(work) for _ in range(RUNS - 1))])


def comparable(rows: Rows) -> Rows:
    """DuckDB divides in floats, and does not pad char(n)."""
    return [
        tuple(float(x) if isinstance(x, Decimal | int) else x.rstrip() if isinstance(x, str) else x for x in row)
        for row in rows
    ]


def time_kappa(session: Session, sql: str) -> Run:
    """The warm time under `auto`, whatever plan that picks. A slow plan runs twice, or once if it is PostgreSQL's."""
    run = functools.partial(session.query, sql)
    plan = session.explain(sql, "COSTS ON")
    first = once(lambda: session.explain_waiting(sql, "TIMING OFF")) if "Kappa" in plan else None
    if first:
        plan = "\n".join(f"    {line}" for (line,) in first.rows)
    deadline = time.monotonic() + COMPILING_SECONDS
    while any(reason in plan for reason in PASSING_FALLBACKS) and time.monotonic() < deadline:
        time.sleep(0.1)
        plan = session.explain(sql, "ANALYZE, TIMING OFF")
    with session.offloading():
        warm = time_briefly(run)
    if warm.runs > 1:
        plan = session.explain(sql, "ANALYZE")
    if session.profile:
        print(plan)
    return Run(warm, first.seconds - warm.seconds if first else 0, plan)


def compare(
    session: Session, name: str, baseline: Callable[[str], Rows], mean: float, least: float | None
) -> dict[int, Run]:
    """A query that fails is left out, so that the others are still timed."""
    report, ratios, runs = session.report, {}, {}
    for number, sql in tpch.queries().items():
        try:
            theirs = time_briefly(functools.partial(baseline, sql))
            ours = time_kappa(session, sql)
            check(comparable(ours.timing.rows), comparable(theirs.rows))
        except (Failure, psycopg.errors.QueryCanceled) as error:
            print(f"  FAILED, query {number}: {error}", flush=True)
            continue
        runs[number], ratios[number] = ours, theirs.seconds / ours.timing.seconds
        note = f"{name} {theirs.seconds * 1000:,.1f} ms, {ratios[number]:.1f}x; first run {ours.compiling:+.1f} s"
        report.time(f"query {number}", ours.timing, f"{note}; {ours.place}")
        if least:
            report.faster(f"{name}, query {number}", ours.timing, theirs, at_least=least)
    if len(runs) < len(tpch.queries()):
        return runs
    overall = statistics.geometric_mean(ratios.values())
    report.target(f"speed-up over {name}, geometric mean", f"{overall:.2f}x", f"at least {mean}x", overall >= mean)
    report.takes("longest compilation", max(run.compiling for run in runs.values()), at_most_ms=1500)
    return runs


def require_all(runs: dict[int, Run]) -> None:
    if failed := tpch.queries().keys() - runs.keys():
        raise Failure(f"queries {sorted(failed)}")


def compare_cached(session: Session) -> tuple[dict[int, Run], int]:
    """Also returns the size of the cache."""

    def work() -> tuple[dict[int, Run], int]:
        duck = load(session)
        set_up(session, beside_postgres=not session.on_gpu)
        with cached(session, FULL) as (size, heap):
            share = size / heap
            session.report.target("the cache's share of the heap", f"{share:.1%}", "at most 25%", share <= 0.25)
            if session.on_gpu:
                return compare(session, "DuckDB", lambda sql: duck.execute(sql).fetchall(), mean=15, least=3), size
            return compare(session, "PostgreSQL", session.query, mean=5, least=None), size

    return session.prepare("TPC-H's cached runs", work)


def from_cache(session: Session) -> None:
    """the 22 queries over cached tables: beside DuckDB on a GPU, and beside PostgreSQL on the CPU"""
    require_all(compare_cached(session)[0])


def run_tenth(session: Session) -> tuple[dict[int, Run], int]:
    """Under `always`, since a small query that stayed in PostgreSQL would hide growth on the device."""
    runs = {}
    with cached(session, TENTH) as (size, _), session.offloading("always"):
        first_runs = [f"RESET statement_timeout; SET kappa.offload = always; {sql}" for sql in tpch.queries().values()]
        on_all_cores(session, TENTH, first_runs)  # compiles them side by side
        session.db.execute(f"SET search_path = {TENTH}; SET max_parallel_workers_per_gather = {session.workers}")
        for number, sql in tpch.queries().items():
            plan = "\n".join(line for (line,) in session.query(f"EXPLAIN (ANALYZE) {sql}"))
            runs[number] = Run(time_briefly(functools.partial(session.query, sql)), 0, plan)
    return runs, size


def growth(session: Session) -> None:
    """the 22 cached queries at a tenth of the scale, beside the times and memory of `tpch`"""
    if scale_of(session, TENTH) < LEAST_SCALE:
        session.report.skip("growth", f"needs at least {LEAST_SCALE * FULL_ROWS:,.0f} rows")
        return
    full, full_size = compare_cached(session)
    duck, times, memory = load(session, TENTH), {}, {}
    tenth, tenth_size = run_tenth(session)
    for number, large in full.items():
        small, sql = tenth[number], tpch.queries()[number]
        check(comparable(small.timing.rows), comparable(duck.execute(sql).fetchall()))
        times[number] = large.timing.seconds / small.timing.seconds
        if small.device_memory:
            memory[number] = large.device_memory / small.device_memory
        megabytes = f"{small.device_memory / MEGABYTE:,.1f} MB to {large.device_memory / MEGABYTE:,.1f} MB"
        session.report.time(f"query {number}", small.timing, f"grows {times[number]:.1f}x; {megabytes}; {small.place}")

    def limit(label: str, ratio: float) -> None:
        session.report.target(label, f"{ratio:.2f}x", f"at most {MOST_GROWTH}x", ratio <= MOST_GROWTH)

    for what, ratios in (("time", times), ("device memory", memory)):
        worst = max(ratios, key=ratios.__getitem__)
        limit(f"largest growth of {what}, query {worst}", ratios[worst])
    limit("growth of the cache", full_size / tenth_size)
    require_all(full)


def from_heap(session: Session) -> None:
    """the 22 queries without the cache, beside PostgreSQL with the same workers"""
    set_up(session, beside_postgres=True)
    require_all(compare(session, "PostgreSQL", session.query, mean=4, least=1))
