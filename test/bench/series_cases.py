"""Reports over 10,000 cached time series, each beside DuckDB in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from bench import client, tables
from bench.cache_cases import time_cached
from bench.session import Session

SERIES = 10_000
START = "timestamp '2024-01-02 09:00'"
NOISE = "(i * i % 1000003 * (i % 9973 + 1) + i * 2654435761) % 2147483647"


def series_table(name: str, rows: int, milliseconds: int) -> tables.Table:
    """Each series has a row in every round, and within a round the rows are not in the order of their times."""
    columns = {
        "series int4": f"i % {SERIES}",
        "ts timestamp": f"{START} + (i - i % {SERIES} + i * 7919 % {SERIES}) * interval '{milliseconds} milliseconds'",
        "v float8": f"100 + {NOISE} / 1e7::float8",
        "status int4": f"{NOISE} % 1000",
    }
    return tables.Table(name, rows, columns)


def samples(session: Session) -> tables.Table:
    return series_table("samples", session.rows, 2)


def quotes(session: Session) -> tables.Table:
    return series_table("quotes", session.rows // 4, 8)


def duckdb_of(session: Session) -> duckdb.DuckDBPyConnection:
    return session.prepare("DuckDB for series", lambda: duckdb.connect(config={"threads": session.workers + 1}))


def load(session: Session, table: tables.Table) -> str:
    """Into both systems."""
    statements = f"""
        CREATE TABLE {table.name} ({", ".join(table.columns)});
        INSERT INTO {table.name} SELECT {", ".join(table.columns.values())} FROM range({table.rows}) n(i)"""
    session.prepare(f"{table.name} in DuckDB", lambda: duckdb_of(session).execute(statements))
    return session.load(table)


@contextmanager
def cached(session: Session, table: tables.Table) -> Iterator[None]:
    session.use_workers(load(session, table), session.workers)
    with session.cacheable(table.name):
        session.query(f"SELECT kappa.cache('{table.name}')")
        yield


def compare(session: Session, sql: str, at_least: float, theirs: str | None = None) -> None:
    with cached(session, samples(session)):
        baseline = session.report.time("DuckDB", client.time_in(duckdb_of(session), theirs or sql))
        session.report.faster("DuckDB", time_cached(session, "kappa", sql, baseline.rows), baseline, at_least)


def bars(session: Session) -> None:
    """five-minute open, high, low and close"""
    # Only a summary is returned, since fetching millions of bars would time the client.
    sql = """
        SELECT count(*), sum(open_price), sum(high), sum(low), sum(close_price) FROM (
            SELECT series, {}(interval '5 minutes', ts, timestamp '2024-01-01') AS bar, {}(v, ts) AS open_price,
                   max(v) AS high, min(v) AS low, {}(v, ts) AS close_price
            FROM samples GROUP BY 1, 2) bars""".format
    compare(session, sql("date_bin", "kappa.first", "kappa.last"), 20, sql("time_bucket", "arg_min", "arg_max"))


def z_scores(session: Session) -> None:
    """the top 10 z-scores over RANGE '1 hour' PRECEDING"""
    sql = """
        SELECT series, ts, (v - avg(v) OVER w) / nullif(stddev(v) OVER w, 0) AS z FROM samples
        WINDOW w AS (PARTITION BY series ORDER BY ts RANGE interval '1 hour' PRECEDING)
        ORDER BY z DESC NULLS LAST LIMIT 10"""
    compare(session, sql, 30)


def top_three(session: Session) -> None:
    """the top 3 rows of each series"""
    # Only a summary is returned, since fetching 30,000 rows would time the client.
    sql = """
        SELECT count(*), sum(v * place), max(ts) FROM (
            SELECT v, ts, row_number() OVER (PARTITION BY series ORDER BY v DESC) AS place FROM samples) ranked
        WHERE place <= 3"""
    compare(session, sql, 20)


def percentiles(session: Session) -> None:
    """three percentiles and count(DISTINCT) with ROLLUP"""
    calls = ", ".join(f"percentile_cont({share}) WITHIN GROUP (ORDER BY v)" for share in (0.5, 0.9, 0.99))
    sql = f"SELECT coalesce(series, -1), {calls}, count(DISTINCT status) FROM samples GROUP BY ROLLUP (series)"
    compare(session, sql, 20)


def as_of(session: Session) -> None:
    """a sum over an as-of join with a quarter as many quotes, against DuckDB's ASOF JOIN"""
    total = "SELECT count(q.v), sum(s.v * q.v) FROM samples s"
    latest = "SELECT v FROM quotes WHERE series = s.series AND ts <= s.ts ORDER BY ts DESC LIMIT 1"
    with cached(session, quotes(session)):
        compare(
            session,
            f"{total} LEFT JOIN LATERAL ({latest}) q ON true",
            15,
            f"{total} ASOF LEFT JOIN quotes q ON q.series = s.series AND q.ts <= s.ts",
        )
