"""A join by text keys below a ready-made function."""

import duckdb

from bench import client
from bench.black_scholes import Formula
from bench.session import Session
from bench.tables import FULL_ROWS

TABLES = """
    CREATE TABLE positions AS
    SELECT 'desk ' || i % 10 AS desk, 'stock ' || i % 50 AS stock, (i % 201 - 60)::float8 AS qty,
           (80 + i % 41)::float8 AS strike, (1 + i % 24)::float8 / 12 AS years
    FROM generate_series(1, {positions}) n(i);
    CREATE TABLE scenarios AS
    SELECT s::int4 AS scenario, 'stock ' || k AS stock, (70 + (s * 31 + k * 17) % 61)::float8 AS spot
    FROM generate_series(1, 1000) a(s), generate_series(0, 49) b(k)"""
REPORT = "SELECT desk, scenario, sum(qty * {}) FROM positions JOIN scenarios USING (stock) GROUP BY 1, 2"


def risk(session: Session) -> None:
    """40,000 positions under 1,000 scenarios, priced and summed by desk and scenario"""
    tables = TABLES.format(positions=max(40_000 * session.rows // FULL_ROWS, 50))
    # DuckDB has no erfc, and the polynomial is good to seven digits.
    price = Formula(polynomial=True).sql
    for measure, column in {"measurea": "spot", "measureb": "strike", "measurec": "years"}.items():
        price = price.replace(f"{measure}::float8", column)
    with duckdb.connect(config={"threads": session.workers + 1}) as duck:
        duck.execute(tables)
        baseline = session.report.time("DuckDB", client.time_in(duck, REPORT.format(price)))
    session.db.execute(f"{tables}; ANALYZE positions, scenarios")
    sql = REPORT.format("kappa.black_scholes(true, spot, strike, years, 0.02, 0.3)")
    ours = session.time_kappa("kappa", sql, baseline.rows, "KappaPlan", tolerance=1e-5)
    session.report.faster("DuckDB", ours, baseline, at_least=30)
