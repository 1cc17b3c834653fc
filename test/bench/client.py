"""The baselines that run outside the server: the client route with CuPy, and DuckDB."""

import functools
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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


def fetch_parts(session: Session, table: str, measures: dict[str, str]) -> dict[int, Columns]:
    def fetch(category: int) -> Columns:
        return fetch_measures(session, f"{table} WHERE cat_pk_sid = {category}", measures)

    with ThreadPoolExecutor(len(CATEGORIES)) as pool:
        return dict(zip(CATEGORIES, pool.map(fetch, CATEGORIES), strict=True))


@functools.lru_cache(maxsize=1)
def fetch_categories(session: Session, table: str) -> dict[int, Columns]:
    return fetch_parts(session, table, MEASURES)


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


@contextmanager
def in_duckdb(session: Session, table: str, parts: dict[int, Columns]) -> Iterator[duckdb.DuckDBPyConnection]:
    """An in-memory table of its own, with as many threads as PostgreSQL has processes."""
    columns = [f"{name} {SQL_TYPES[column.dtype.str[1:]]}" for name, column in parts[CATEGORIES[0]].items()]
    with duckdb.connect(config={"threads": session.workers + 1}) as duck:
        duck.execute(f"CREATE TABLE {table} (cat_pk_sid int4, {', '.join(columns)})")
        for category, part in parts.items():
            duck.register("part", part)
            duck.execute(f"INSERT INTO {table} SELECT {category}, * FROM part")
        yield duck


def time_in(duck: duckdb.DuckDBPyConnection, sql: str) -> Timing:
    return timed(lambda: duck.execute(sql).fetchall())


def time_duckdb(session: Session, table: str, summand: str) -> Timing:
    with in_duckdb(session, table, fetch_categories(session, table)) as duck:
        return time_in(duck, sum_query(summand, table))
