"""Partitioning and sorting a table function's input on the device."""

from bench import client, tables
from bench.black_scholes import sum_query
from bench.measure import Failure, Rows, Timing, check
from bench.session import Session

# The count and the sum show that no row was lost or repeated, and no descent shows that they are in order.
DESCENTS = """
    CREATE OR REPLACE FUNCTION descents(t kappa.input) RETURNS TABLE (n int8, total int8, descents int8)
    LANGUAGE cuda AS $$
    #pragma kappa input t(dima int4)
    #pragma kappa team
    auto add = [](int64_t a, int64_t b) { return a + b; };
    int64_t sum = 0, count = 0;
    for (int64_t i = threadIdx.x; i < t.rows; i += team_size) {
      sum += t.dima[i];
      count += i > 0 && t.dima[i - 1] > t.dima[i];
    }
    sum = kappa::team_reduce(sum, add);
    count = kappa::team_reduce(count, add);
    if (threadIdx.x == 0) emit(t.rows, sum, count);
    $$"""

LAST = """
    CREATE OR REPLACE FUNCTION later(a int4, b int4) RETURNS int4
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$ return b; $$;
    CREATE OR REPLACE AGGREGATE last_of(int4) (STYPE = int4, SFUNC = later, COMBINEFUNC = later, PARALLEL = SAFE)"""


def time_sorted(session: Session, label: str, query: str, expected: Rows) -> Timing:
    if (sort := session.kappa_node(query, "KappaFlow").get("Sort")) != "device":
        raise Failure(f"the device did not sort, but {sort}")
    return session.time_kappa(label, query, expected, "KappaFlow")


def time_ordered_flow(session: Session, table: str) -> Timing:
    session.use_workers(table, session.workers)
    sql = session.time_sql(f"the formula in SQL, unordered, {table}", sum_query(session.formula.sql, table))
    query = f"SELECT * FROM price_totals(kappa.table('{table}', partition_by => 'cat_pk_sid', order_by => 'dima'))"
    return time_sorted(session, f"kappa, {table}", query, sql.rows)


def ordered_flow(session: Session) -> None:
    """the per_chunk Black-Scholes flow with order_by"""
    table, report = session.star(), session.report
    session.db.execute(session.formula.table_function)
    ours = time_ordered_flow(session, table)
    report.within("a tenth of the rows", ours, time_ordered_flow(session, session.tenth()), at_most=12)
    if cupy := client.load_cupy(session):
        route = client.time_client_route(session, cupy, table, " ORDER BY dima")
        check(report.time("the client route with ORDER BY", route).rows, ours.rows)
        report.faster("the client route with ORDER BY", ours, route, at_least=30)
    else:
        report.skip("speed-up over the client route with ORDER BY", "needs a GPU and CuPy")


def descents_query(function: str, table: str, key: str) -> str:
    call = f"{function}(kappa.table('{table}', '{key}', 'dima'))"
    return f"SELECT count(*), sum(n), sum(total), sum(descents) FROM {call}"


def categories(session: Session) -> None:
    """a team table function over a thousand, a million and skewed categories"""
    table = session.star()
    session.db.execute(DESCENTS)
    session.use_workers(table, session.workers)
    rows, total = session.answer(f"SELECT count(*), sum(dima) FROM {table}")[0]
    for label, key, count in [
        ("1,000 categories", "dimc", 1000),
        ("1,000,000 categories", "dimb", min(rows, tables.MANY_CATEGORIES)),
        ("500,000 categories and one of half the rows", "greatest(dimb, 499999)", None),
    ]:
        count = count or session.value(f"SELECT count(DISTINCT {key}) FROM {table} WHERE pk_sid < 1000000")
        time_sorted(session, label, descents_query("descents", table, key), [(count, rows, total, 0)])


def last_values_query(aggregate: str, table: str, key: str) -> str:
    return f"SELECT sum(m) FROM (SELECT {aggregate} AS m FROM {table} GROUP BY {key}) AS s"


def ordered_aggregate(session: Session) -> None:
    """the last value of each category, as an aggregate with ORDER BY"""
    table = session.star()
    session.db.execute(LAST)
    session.use_workers(table, session.workers)
    for key in ("cat_pk_sid", "dimb"):
        expected = session.answer(last_values_query("max(dima)", table, key))
        query = last_values_query("last_of(dima ORDER BY dima)", table, key)
        session.time_kappa(f"GROUP BY {key}", query, expected, "KappaPlan")
