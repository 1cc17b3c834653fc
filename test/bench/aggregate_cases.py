"""Aggregates and fused expressions: whole queries at the speed of the scan."""

from bench import client, tables
from bench.black_scholes import Formula, sum_query
from bench.session import Session

MOMENTS = """
    DROP TYPE IF EXISTS moments CASCADE;
    CREATE TYPE moments AS (n int8, mean float8, m2 float8);
    CREATE FUNCTION moments_add(s moments, x float8) RETURNS moments LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
      double d = x - s.mean;  s.n += 1;  s.mean += d / s.n;  s.m2 += d * (x - s.mean);  return s;
    $$;
    CREATE FUNCTION moments_merge(a moments, b moments) RETURNS moments
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
      if (b.n == 0) return a;
      double d = b.mean - a.mean, share = double(b.n) / (a.n + b.n);
      a.m2 += b.m2 + d * d * a.n * share;  a.mean += d * share;  a.n += b.n;
      return a;
    $$;
    CREATE AGGREGATE moments_of(float8) (STYPE = moments, INITCOND = '(0,0,0)',
      SFUNC = moments_add, COMBINEFUNC = moments_merge, PARALLEL = SAFE)"""


def deviation_queries(table: str, key: str) -> tuple[str, str]:
    """In SQL and with kappa. A checksum weighted by key keeps a million groups from crossing to the client."""

    def query(aggregate: str, deviation: str) -> str:
        groups = f"SELECT {key} AS key, {aggregate}(measurec) AS m FROM {table} GROUP BY 1"
        return f"SELECT count(*), sum((1 + key % 97) * {deviation}) FROM ({groups}) AS groups"

    return query("stddev", "m"), query("moments_of", "sqrt((m).m2 / nullif((m).n - 1, 0))")


def sum_prices(session: Session) -> None:
    """sum(black_scholes(...)) GROUP BY cat_pk_sid"""
    table, report, formula = session.star(), session.report, session.formula
    session.db.execute(formula.row_function)
    session.use_workers(table, session.workers)
    expected = session.time_sql("the formula in SQL", sum_query(formula.sql, table)).rows
    query, counts, times = sum_query(formula.call, table), {}, {}
    for workers, limit in ((session.workers, 1.25), (2, 1)):
        session.use_workers(table, workers)
        times[workers] = session.time_kappa("kappa", query, expected, "KappaPlan")
        counts[workers] = session.time_count(table)
        report.within(f"count(*), {workers} workers", times[workers], counts[workers], at_most=limit)
    if not session.on_gpu:
        report.skip("direct scans", "they are for a GPU")
        return
    report.within(f"count(*), {session.workers} workers, with only 2", times[2], counts[session.workers], at_most=1.25)
    session.db.execute("SET kappa.direct_scan = off")
    packed = session.time_kappa("kappa, without direct scans", query, expected, "KappaPlan")
    report.faster("packing in 2 workers", times[2], packed, at_least=2)


def duckdb(session: Session) -> None:
    """the same against DuckDB in memory, both with the polynomial CDF"""
    table, formula = session.star(), Formula(polynomial=True)
    session.db.execute(formula.row_function)
    session.use_workers(table, session.workers)
    baseline = session.report.time("DuckDB", client.time_duckdb(session, table, formula.sql))
    ours = session.time_kappa("kappa", sum_query(formula.call, table), baseline.rows, "KappaPlan")
    session.report.faster("DuckDB", ours, baseline, at_least=2.5)


def load_unvacuumed(session: Session) -> str:
    return session.load(tables.star("star_unvacuumed", session.rows, vacuum=False))


def unvacuumed(session: Session) -> None:
    """the same before any VACUUM; both sides find the hint bits set"""
    table, formula = load_unvacuumed(session), session.formula
    session.db.execute(formula.row_function)
    session.use_workers(table, session.workers)
    sql = session.time_sql("the formula in SQL", sum_query(formula.sql, table))
    ours = session.time_kappa("kappa", sum_query(formula.call, table), sql.rows, "KappaPlan")
    session.report.within("count(*)", ours, session.time_count(table), at_most=1.5)
    session.drop(table)


def moments(session: Session) -> None:
    """a user's moments aggregate over 4 and over 1,000,000 categories"""
    table = session.star()
    session.db.execute(MOMENTS)
    session.use_workers(table, session.workers)
    for key, target in (("cat_pk_sid", 3), ("dimb", 5)):
        plain, with_kappa = deviation_queries(table, key)
        sql = session.time_sql("stddev", plain)
        ours = session.time_kappa("kappa", with_kappa, sql.rows, "KappaPlan")
        session.report.faster(f"stddev, {sql.rows[0][0]:,} categories", ours, sql, at_least=target)


def load_numeric(session: Session) -> str:
    return session.load(tables.star("star_numeric", session.rows, "numeric(12,4)"))


def numeric(session: Session) -> None:
    """sum(black_scholes(...)) over numeric(12,4) columns"""
    table, formula = load_numeric(session), session.formula
    session.db.execute(formula.row_function)
    session.use_workers(table, session.workers)
    sql = session.time_sql("the formula in SQL, with casts", sum_query(formula.sql, table))
    ours = session.time_kappa("kappa", sum_query(formula.call, table), sql.rows, "KappaPlan")
    session.report.faster("SQL", ours, sql, at_least=10)
    session.drop(table)


def small(session: Session) -> None:
    """the aggregate queries on 1,000 rows, warm"""
    formula, report = session.formula, session.report
    session.db.execute(formula.row_function)
    session.db.execute(MOMENTS)
    table = session.load(tables.star("star_small", 1000))
    numerics = session.load(tables.star("star_small_numeric", 1000, "numeric(12,4)"))
    queries = {
        "sum": (sum_query(formula.sql, table), sum_query(formula.call, table)),
        "moments, 4 categories": deviation_queries(table, "cat_pk_sid"),
        "moments, 365 categories": deviation_queries(table, "dimd"),
        "numeric": (sum_query(formula.sql, numerics), sum_query(formula.call, numerics)),
    }
    for label, (plain, with_kappa) in queries.items():
        sql = session.time_sql(f"{label}: SQL", plain)
        ours = session.time_kappa(f"{label}: kappa", with_kappa, sql.rows)
        report.takes(f"{label}: extra time", ours.seconds - sql.seconds, at_most_ms=1)
