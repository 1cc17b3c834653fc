"""The table cache: whole statements over columns that are already on the device."""

import random
import re
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bench import client, tables
from bench.black_scholes import Formula, sum_query, totals_query
from bench.measure import Failure, Rows, Timing, check, median, once, timed
from bench.session import Session

AXPY = """
    CREATE OR REPLACE FUNCTION axpy(a float8, x float8, y float8) RETURNS float8
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$ return a * x + y; $$"""
PGBENCH_ROUNDS, PGBENCH_SECONDS = 3, 2
UPDATES_A_SECOND, UPDATING_SECONDS, RESTING_SECONDS = 1000, 6, 10
TICK = "timestamptz '2026-01-01' + {} * interval '1 s'"


@contextmanager
def cached_star(session: Session) -> Iterator[str]:
    table = session.star()
    session.use_workers(table, session.workers)
    with session.cacheable(table):
        loading = once(lambda: session.query(f"SELECT kappa.cache('{table}')"))
        size = session.value(f"SELECT size FROM kappa.cached_tables WHERE relation = '{table}'::regclass")
        print(f"  (cached {table}, {size >> 20:,} MB, in {loading.seconds:.1f} s)")
        yield table


def time_cached(session: Session, label: str, sql: str, expected: Rows, least_share: float = 1) -> Timing:
    node = session.kappa_node(sql)
    if node.get("Rows From Cache", 0) < least_share * session.rows:
        raise Failure(f"the rows did not come from the cache:\n{session.explain(sql)}")
    return session.time_kappa(label, sql, expected)


def time_cupy(session: Session, table: str, formula: Formula) -> Timing | None:
    """One fused kernel and one sum for each category, whose arrays are apart and on the GPU already."""
    cupy = client.load_cupy(session)
    if cupy is None:
        return None
    prices = client.price_kernel(cupy, formula)
    parts = {
        category: [cupy.asarray(column) for column in columns.values()]
        for category, columns in client.fetch_categories(session, table).items()
    }

    def work() -> Rows:
        sums = cupy.stack([prices(*columns).sum() for columns in parts.values()])
        return list(zip(parts, sums.get().tolist(), strict=True))

    work()  # compiles
    return session.report.time("CuPy, arrays on the GPU", timed(work))


def prices(session: Session) -> None:
    """sum(black_scholes(...)) by category, cached; all with the polynomial CDF"""
    formula, report = Formula(polynomial=True), session.report
    session.db.execute(formula.row_function)
    with cached_star(session) as table:
        duckdb = report.time("DuckDB", client.time_duckdb(session, table, formula.sql))
        ours = time_cached(session, "kappa", sum_query(formula.call, table), duckdb.rows)
    report.faster("DuckDB", ours, duckdb, at_least=100)
    if cupy := time_cupy(session, table, formula):
        check(cupy.rows, duckdb.rows)
        report.within("CuPy", ours, cupy, at_most=1.5)
    else:
        report.skip("time relative to CuPy", "needs CuPy and a GPU")


def axpy(session: Session) -> None:
    """sum(axpy(2, measurea, measurec)) by category, cached"""
    session.db.execute(AXPY)
    with cached_star(session) as table:
        duckdb = session.report.time("DuckDB", client.time_duckdb(session, table, "2 * measurea::float8 + measurec"))
        ours = time_cached(session, "kappa", sum_query("axpy(2, measurea, measurec)", table), duckdb.rows)
    session.report.faster("DuckDB", ours, duckdb, at_least=10)


@contextmanager
def without_reloading(session: Session) -> Iterator[None]:
    session.db.execute("ALTER SYSTEM SET kappa.cache_naptime = '1h'")
    session.query("SELECT pg_reload_conf()")
    try:
        yield
    finally:
        if not session.db.broken:
            session.db.execute("ALTER SYSTEM RESET kappa.cache_naptime")
            session.query("SELECT pg_reload_conf()")


def inserted(session: Session) -> None:
    """Black-Scholes after 1% more rows are inserted, before they are reloaded"""
    formula = session.formula
    session.db.execute(formula.row_function)
    session.db.execute(formula.table_function)
    with without_reloading(session), cached_star(session) as table:
        queries = {"the sum": sum_query(formula.call, table), "a table function": totals_query(table)}
        session.db.execute(tables.insert_statement(tables.star(table, 0), session.rows, session.rows * 101 // 100))
        cached = {label: time_cached(session, label, sql, session.query(sql), 0.99) for label, sql in queries.items()}
        if not session.kappa_node(queries["the sum"]).get("Rows From Heap"):
            raise Failure("the new rows were reloaded too soon")
    uncached = {
        label: session.time_kappa(f"{label}, uncached", sql, cached[label].rows) for label, sql in queries.items()
    }
    session.report.faster("the uncached sum", cached["the sum"], uncached["the sum"], at_least=5)
    session.db.execute(f"DELETE FROM {table} WHERE pk_sid >= {session.rows}")
    session.db.execute(f"VACUUM {table}")


@contextmanager
def scattered_updates(session: Session, table: str) -> Iterator[list[int]]:
    """Each is a transaction of its own on a random page, and changes no value. Yields their count so far."""
    pages = session.value(f"SELECT pg_relation_size('{table}') / 8192")
    stop, count, draw = threading.Event(), [0], random.Random(1)

    def update() -> None:
        with session.cluster.connect() as db:
            start = time.monotonic()
            while not stop.wait(max(start + count[0] / UPDATES_A_SECOND - time.monotonic(), 0)):
                row = f"({draw.randrange(pages)},{draw.randrange(1, 50)})"
                db.execute(f"UPDATE {table} SET measureb = measureb WHERE ctid = '{row}'")
                count[0] += 1

    writer = threading.Thread(target=update)
    writer.start()
    try:
        yield count
    finally:
        stop.set()
        writer.join()


def updated(session: Session) -> None:
    """a cached aggregate during 1,000 scattered updates a second, and 10 s after them"""
    report, table = session.report, session.star()
    sql = f"SELECT cat_pk_sid, count(*), sum(measureb) FROM {table} GROUP BY 1"
    session.use_workers(table, session.workers)
    expected = session.query(sql)
    uncached = session.time_kappa("kappa, uncached", sql, expected)
    with cached_star(session), session.offloading():
        before = time_cached(session, "kappa, before the updates", sql, expected)
        timings: list[Timing] = []
        with scattered_updates(session, table) as count:
            end = time.monotonic() + UPDATING_SECONDS
            while time.monotonic() < end:
                timings.append(once(lambda: session.query(sql)))
                check(timings[-1].rows, expected)
            if session.profile:
                print(session.explain(sql))
        during = median(timings[len(timings) // 3 :])
        report.time("kappa, during them", during, f"{count[0] / UPDATING_SECONDS:,.0f} updates a second")
        time.sleep(RESTING_SECONDS)
        after = report.time("kappa, after them", timed(lambda: session.query(sql)))
    report.faster("the uncached table, during updates", during, uncached, at_least=8)
    report.within("the time before the updates", after, before, at_most=1.5)


def load_ticks(session: Session) -> None:
    """Over one connection, since a loader that lags would widen the times of a later range."""
    statements = f"""
        DROP TABLE IF EXISTS ticks;
        CREATE TABLE ticks AS SELECT {TICK.format("i")} AS at, i % 1000 AS v
        FROM (SELECT generate_series(1, {session.rows}) i) n;
        ANALYZE ticks"""
    session.prepare("ticks", lambda: session.db.execute(statements))


def time_range(session: Session) -> None:
    """the device's time for 1% of the rows of a table that was loaded in time order"""
    load_ticks(session)
    session.use_workers("ticks", session.workers)
    session.query("SELECT kappa.cache('ticks')")
    kernels = []
    for label, rows in (("all rows", session.rows), ("1% of them", session.rows // 100)):
        first = (session.rows - rows) // 2
        sql = (
            f"SELECT count(*), sum(v) FROM ticks WHERE at > {TICK.format(first)} AND at <= {TICK.format(first + rows)}"
        )
        session.time_kappa(f"kappa, {label}", sql, session.query(sql))
        with session.offloading():
            plans = [session.value(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}")[0]["Plan"] for _ in range(5)]
        kernel = median([Timing(plan["Kernel Time"] / 1000, []) for plan in plans])
        kernels.append(session.report.time("its kernel", kernel))
    session.query("SELECT kappa.uncache('ticks')")
    session.drop("ticks")
    session.report.within("the whole table's kernel", kernels[1], kernels[0], at_most=0.1)


def writes(session: Session) -> None:
    """pgbench's updates of a cached table and of an uncached one, in turns"""
    session.cluster.run("pgbench", "--initialize", "--quiet", f"--scale={max(session.rows >> 22, 1)}")
    rates: dict[str, list[float]] = {"cache": [], "uncache": []}
    for turn in range(2 * PGBENCH_ROUNDS):
        action = "cache" if turn % 4 in (0, 3) else "uncache"
        session.db.execute("VACUUM pgbench_accounts")
        session.query(f"SELECT kappa.{action}('pgbench_accounts')")
        options = ["--no-vacuum", "--builtin=simple-update", "--client=4", "--jobs=4", f"--time={PGBENCH_SECONDS}"]
        rate = re.search(r"tps = ([\d.]+)", session.cluster.run("pgbench", *options).stdout)
        if not rate:
            raise Failure("pgbench reported no rate")
        rates[action].append(float(rate[1]))
    session.cluster.run("pgbench", "--initialize", "--init-steps=d")
    for label, action in (("cached", "cache"), ("uncached", "uncache")):
        session.report.line(
            label, f"{statistics.median(rates[action]):,.0f} tps", ", ".join(f"{r:,.0f}" for r in rates[action])
        )
    noise = max(max(r) / min(r) - 1 for r in rates.values())
    loss = 1 - statistics.median(rates["cache"]) / statistics.median(rates["uncache"])
    session.report.target(
        "writes lost to the cache", f"{loss:.1%}", f"within the runs' spread of {noise:.1%}", loss <= noise
    )
