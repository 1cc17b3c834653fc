"""The baselines that run outside the server: the client route with CuPy, and DuckDB."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from bench.black_scholes import Formula, sum_query
from bench.measure import Rows, Timing, timed
from bench.session import Session
from bench.tables import CATEGORIES
from harness.installation import clean_environment

Columns = dict[str, NDArray[Any]]

MEASURES = {"measurea": "f4", "measureb": "i4", "measurec": "f8"}
SQL_TYPES = {"f4": "real", "f8": "float8", "i4": "int4"}
COPY_HEADER, COPY_TRAILER = 19, 2  # bytes


def load_cupy(session: Session) -> Any:
    """CuPy, or None without it or without a GPU."""
    if not session.on_gpu:
        return None
    try:
        import cupy
    except ImportError:
        return None
    return cupy


def fetch_measures(session: Session, rows: str, measures: dict[str, str] = MEASURES) -> Columns:
    """Reads through psql, since a Python loop over COPY's messages, one for each row, would be the bottleneck."""
    copy = f"COPY (SELECT {', '.join(measures)} FROM {rows}) TO STDOUT (FORMAT binary)"
    env = {**clean_environment(), **session.cluster.client_env()}
    data = subprocess.check_output([session.cluster.bindir / "psql", "-XqAtc", copy], env=env, pipesize=1 << 20)
    fields = [("fields", ">i2")]
    for name, kind in measures.items():
        fields += [(f"{name}_length", ">i4"), (name, f">{kind}")]
    records = np.frombuffer(memoryview(data)[COPY_HEADER:-COPY_TRAILER], dtype=fields)
    return {name: records[name].astype(kind) for name, kind in measures.items()}


def fetch_category(session: Session, table: str, category: int, order: str = "") -> Columns:
    return fetch_measures(session, f"{table} WHERE cat_pk_sid = {category}{order}")


def fetch_categories(session: Session, table: str, measures: dict[str, str] = MEASURES) -> dict[int, Columns]:
    def fetch(category: int) -> Columns:
        return fetch_measures(session, f"{table} WHERE cat_pk_sid = {category}", measures)

    def fetch_all() -> dict[int, Columns]:
        with ThreadPoolExecutor(len(CATEGORIES)) as pool:
            return dict(zip(CATEGORIES, pool.map(fetch, CATEGORIES), strict=True))

    return session.prepare(f"{list(measures)} of {table} as arrays", fetch_all)


def price_kernel(cupy: Any, formula: Formula) -> Any:
    return cupy.ElementwiseKernel(
        "float32 spot, int32 strike, float64 years",
        "float64 result",
        "result = price(spot, strike, years)",
        "prices",
        preamble=formula.device_code,
    )


def time_client_route(session: Session, cupy: Any, table: str, order: str = "") -> Timing:
    """One connection for each category, all at once: COPY BINARY, NumPy, then one fused CuPy kernel."""
    prices = price_kernel(cupy, session.formula)

    def total(category: int) -> tuple[int, float]:
        columns = fetch_category(session, table, category, order)
        return category, float(prices(*map(cupy.asarray, columns.values())).sum())

    def work() -> Rows:
        with ThreadPoolExecutor(len(CATEGORIES)) as pool:
            return list(pool.map(total, CATEGORIES))

    float(prices(*(cupy.ones(1 << 20, kind) for kind in MEASURES.values())).sum())  # compiles
    return timed(work)


def in_duckdb(session: Session, table: str, measures: dict[str, str] = MEASURES) -> duckdb.DuckDBPyConnection:
    """An in-memory table of its own, with as many threads as PostgreSQL has processes."""

    def load() -> duckdb.DuckDBPyConnection:
        duck = duckdb.connect(config={"threads": session.workers + 1})
        columns = [f"{name} {SQL_TYPES[kind]}" for name, kind in measures.items()]
        duck.execute(f"CREATE TABLE {table} (cat_pk_sid int4, {', '.join(columns)})")
        for category, part in fetch_categories(session, table, measures).items():
            duck.register("part", part)
            duck.execute(f"INSERT INTO {table} SELECT {category}, * FROM part")
        return duck

    return session.prepare(f"{list(measures)} of {table} in DuckDB", load)


def time_in(duck: duckdb.DuckDBPyConnection, sql: str) -> Timing:
    return timed(lambda: duck.execute(sql).fetchall())


def time_duckdb(session: Session, table: str, summand: str) -> Timing:
    return time_in(in_duckdb(session, table), sum_query(summand, table))
