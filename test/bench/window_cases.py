"""Windows: an aggregate as a scan, and a team over few and many categories."""

from bench import client
from bench.measure import Rows, Timing
from bench.session import Session

TOTAL = """
    CREATE OR REPLACE FUNCTION plus(a float8, b float8) RETURNS float8
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$ return a + b; $$;
    CREATE OR REPLACE AGGREGATE total(float8) (STYPE = float8, INITCOND = '0',
      SFUNC = plus, COMBINEFUNC = plus, PARALLEL = SAFE)"""

TEAM_TOTAL = """
    CREATE OR REPLACE FUNCTION team_total(x float8) RETURNS float8 LANGUAGE cuda WINDOW IMMUTABLE PARALLEL SAFE AS $$
      #pragma kappa team
      auto plus = [](double a, double b) { return a + b; };
      double before = 0;
      for (int64_t first = 0; first < rows; first += team_size) {
        int64_t i = first + threadIdx.x;
        double mine = i < rows ? x[i] : 0, so_far = kappa::team_scan(mine, plus);
        if (i < rows) result[i] = before + so_far;
        before += kappa::team_reduce(mine, plus);
      }
    $$"""

DEFINITIONS = f"{TOTAL};{TEAM_TOTAL}"
DUCKDB_COLUMNS = {"dima": "i4", "measurec": "f8"}


def running_query(function: str, table: str, key: str = "cat_pk_sid") -> str:
    window = f"SELECT {function}(measurec) OVER (PARTITION BY {key} ORDER BY dima) AS running FROM {table}"
    return f"SELECT max(running) FROM ({window}) AS sums"


def largest_total(session: Session, table: str, key: str) -> Rows:
    """The measure is positive, so this is what running_query gives, without a sort."""
    return session.answer(f"SELECT max(s) FROM (SELECT sum(measurec) AS s FROM {table} GROUP BY {key}) AS totals")


def time_window(session: Session, label: str, function: str, table: str, key: str = "cat_pk_sid") -> Timing:
    session.db.execute(DEFINITIONS)
    session.use_workers(table, session.workers)
    expected = largest_total(session, table, key)
    return session.time_kappa(label, running_query(function, table, key), expected, "KappaPlan")


def running(session: Session) -> None:
    """max of a user's running sum by category, against PostgreSQL's sum() OVER"""
    table = session.star()
    session.db.execute(DEFINITIONS)
    session.use_workers(table, session.workers)
    sql = session.time_sql("sum() OVER", running_query("sum", table))
    ours = session.time_kappa("kappa", running_query("total", table), sql.rows, "KappaPlan")
    session.report.faster("sum() OVER", ours, sql, at_least=15)


def running_duckdb(session: Session) -> None:
    """the same against DuckDB in memory"""
    table = session.star()
    session.db.execute(DEFINITIONS)
    session.use_workers(table, session.workers)
    duck = client.in_duckdb(session, table, DUCKDB_COLUMNS)
    baseline = session.report.time("DuckDB", client.time_in(duck, running_query("sum", table)))
    ours = session.time_kappa("kappa", running_query("total", table), baseline.rows, "KappaPlan")
    session.report.faster("DuckDB", ours, baseline, at_least=1.5)


def categories(session: Session) -> None:
    """a team window function over 1,000 and over 1,000,000 categories"""
    table = session.star()
    few = time_window(session, "1,000 categories", "team_total", table, "dimc")
    many = time_window(session, "1,000,000 categories", "team_total", table, "dimb")
    session.report.within("1,000 categories", many, few, at_most=2)


def scaling(session: Session) -> None:
    """the running sum over a tenth of the rows, and over all"""
    small = time_window(session, "a tenth of the rows", "total", session.tenth())
    large = time_window(session, "all the rows", "total", session.star())
    session.report.within("a tenth of the rows", large, small, at_most=12)
