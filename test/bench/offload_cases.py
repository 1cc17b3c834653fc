"""Plain SQL, with no cuda call, under the default kappa.offload = auto."""

import functools

from bench import client
from bench.cache_cases import cached_star, time_cached
from bench.measure import Failure, Timing, check, median, once
from bench.session import Session

DUCKDB_COLUMNS = {"dima": "i4", "dimc": "i4", "dime": "i4", "measureb": "i4", "measurec": "f8"}

# No other case may run one of these, or its program would be in the compile cache.
NEW_SHAPES = {
    "sum": "SELECT dimf, sum(measurec * measureb) FROM {} GROUP BY 1",
    "filtered count": "SELECT count(*), max(dima) FROM {} WHERE measurea > 10 AND dimd < 300",
    "variance": "SELECT dimd, variance(measurec), min(measureb) FROM {} GROUP BY 1",
    "two keys": "SELECT cat_pk_sid, dimf, avg(measurec), count(*) FROM {} WHERE measureb > 20 GROUP BY 1, 2",
    "CASE": "SELECT dime, sum(CASE WHEN measureb > 50 THEN dimc ELSE dimd END) FROM {} GROUP BY 1",
    "square root": "SELECT dimf, avg(sqrt(measurec)), max(measurea) FROM {} WHERE dimc <> 7 GROUP BY 1",
}


def against_duckdb(session: Session, sql: str, operators: list[str]) -> tuple[Timing, Timing]:
    """Times kappa from the cache, and DuckDB. One node must run the operators, which are listed from the top."""
    with cached_star(session) as table:
        sql = sql.format(table)
        baseline = session.report.time("DuckDB", client.time_in(client.in_duckdb(session, table, DUCKDB_COLUMNS), sql))
        ours = time_cached(session, "kappa", sql, baseline.rows)
        node, found = session.kappa_node(sql, "KappaPlan"), []
        while node:
            found.append(node["Operator"])
            node = node.get("Device Input", {})
        if found != operators:
            raise Failure(f"the device ran {found}, not {operators}:\n{session.explain(sql, 'COSTS ON')}")
    return ours, baseline


def without_target(session: Session, sql: str, operators: list[str]) -> None:
    ours, baseline = against_duckdb(session, sql, operators)
    session.report.line("=> speed-up over DuckDB", f"{baseline.seconds / ours.seconds:.2f}x", "no target")


def grouped(session: Session) -> None:
    """a filter, then avg, stddev and count of 50 groups, cached"""
    sql = "SELECT dime, avg(measurec), stddev(measurec), count(*) FROM {} WHERE measurec > 1 GROUP BY 1"
    session.report.faster("DuckDB", *against_duckdb(session, sql, ["Aggregate"]), at_least=25)


def many_groups(session: Session) -> None:
    """a filter, then an integer sum, min and max of 1,000 groups, cached"""
    sql = "SELECT dimc, sum(measureb), min(dima), max(dima) FROM {} WHERE measureb > 10 GROUP BY 1"
    without_target(session, sql, ["Aggregate"])


def chain(session: Session) -> None:
    """a filter, a running sum and an aggregate of it in one plan, cached"""
    window = "SELECT dime, sum(measureb) OVER (PARTITION BY dime ORDER BY dima) AS running FROM {} WHERE measurec > 5"
    sql = f"SELECT dime, count(*), sum(running) FROM ({window}) AS sums GROUP BY 1"
    without_target(session, sql, ["Aggregate", "Window", "Project"])


def first_run(session: Session) -> None:
    """the first run of each of six new query shapes, from the heap"""
    table, report = session.star(), session.report
    session.use_workers(table, session.workers)
    session.query(f"SELECT count(*) FROM {table}")  # so that the first baseline is warm too
    ours = baseline = 0.0
    for label, shape in NEW_SHAPES.items():
        sql = shape.format(table)
        if "KappaPlan" not in session.explain(sql, "COSTS OFF"):
            report.skip(label, "auto leaves it to PostgreSQL")
            continue
        run = functools.partial(session.query, sql)
        before = once(run)
        with session.offloading():
            first = once(run)
        check(first.rows, before.rows)
        session.kappa_node(sql, "KappaPlan")  # the compiler has finished, and cannot slow the baseline down
        off = report.time(f"{label}: off", median([before, once(run)]))
        report.time(f"{label}: kappa, first run", first, f"{first.seconds / off.seconds:.2f}x")
        ours, baseline = ours + first.seconds, baseline + off.seconds
    if not baseline:
        raise Failure("auto chose the device for no shape; the table may be too small")
    report.within("kappa.offload = off", Timing(ours, []), Timing(baseline, []), at_most=1.1)
