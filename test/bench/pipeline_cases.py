"""The pipeline: from heap pages to kernels on streams, and the cost of a single call."""

from bench import client, tables
from bench.black_scholes import filter_query, sum_query, totals_query
from bench.measure import Timing, check, median, once
from bench.session import Session
from harness import Connection

MULTIPLIER, MODULUS = 48271, 2**31 - 1

# Each step needs the one before, so only streams can make four of these overlap.
LONG_KERNEL = f"""
    CREATE OR REPLACE FUNCTION long_kernel(seeds kappa.input, steps int4)
    RETURNS TABLE (cat_pk_sid int4, answer int8) LANGUAGE cuda AS $$
    #pragma kappa input seeds(pk_sid int8)
    __global__ void iterate(const int64_t *seed, int steps, int64_t *answer) {{
      uint64_t x = seed[0] + 1;
      for (int i = 0; i < steps; i++) x = x * {MULTIPLIER} % {MODULUS};
      *answer = x;
    }}
    #pragma kappa host per_chunk
    auto &value = kappa::state<int64_t>("value", 1);
    iterate<<<1, 1>>>(seeds.pk_sid, steps, value);
    if (last_chunk) emit(value.get(0));
    $$"""

AFFINE = """
    CREATE OR REPLACE FUNCTION affine(x float8) RETURNS float8
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$ return 2 * x + 1; $$"""


def flow(session: Session) -> None:
    """Black-Scholes summed by category, as a per_chunk table function"""
    table, report = session.star(), session.report
    session.db.execute(session.formula.table_function)
    session.use_workers(table, session.workers)
    sql = session.time_sql("the formula in SQL", sum_query(session.formula.sql, table))
    ours = session.time_kappa("kappa", totals_query(table), sql.rows, "KappaFlow")
    report.within("count(*)", ours, session.time_count(table), at_most=2)
    if cupy := client.load_cupy(session):
        route = report.time("the client route", client.time_client_route(session, cupy, table))
        check(route.rows, sql.rows)
        report.faster("the client route", ours, route, at_least=20)
    else:
        report.skip("speed-up over the client route", "needs a GPU and CuPy")


def filter_rows(session: Session) -> None:
    """count(*) WHERE black_scholes(...) > k"""
    table = session.star()
    session.db.execute(session.formula.row_function)
    for workers in sorted({2, session.workers}):
        session.use_workers(table, workers)
        sql = session.time_sql("the formula in SQL", filter_query(session.formula.sql, table))
        ours = session.time_kappa("kappa", filter_query(session.formula.call, table), sql.rows)
        session.report.faster(f"SQL, {workers} workers", ours, sql, at_least=5)


def streams(session: Session) -> None:
    """a long one-block kernel over 4 categories"""
    table = session.load(tables.star("one_row_each", len(tables.CATEGORIES)))
    session.db.execute(LONG_KERNEL)
    steps = 2_000_000 if session.on_gpu else 20_000_000
    seeds = session.query(f"SELECT cat_pk_sid, pk_sid + 1 FROM {table}")
    expected = [(category, seed * pow(MULTIPLIER, steps, MODULUS) % MODULUS) for category, seed in seeds]
    query = f"SELECT * FROM long_kernel(kappa.table('{table}', partition_by => 'cat_pk_sid'), {steps})"
    timings = {}
    for count in (1, 4):
        session.db.execute(f"SET kappa.streams = {count}")
        timings[count] = session.time_kappa(f"kappa.streams = {count}", query, expected, "KappaFlow")
    session.report.faster("1 stream", timings[4], timings[1], at_least=3)


def time_call(connection: Connection, query: str, x: float, prepare: bool) -> Timing:
    timing = once(lambda: connection.execute(query, [x], prepare=prepare).fetchall())
    check(timing.rows, [(2 * x + 1,)])
    return timing


def latency(session: Session) -> None:
    """SELECT f($1), warm and on a new connection"""
    session.db.execute(AFFINE)
    call, report = "SELECT affine(%s)", session.report

    def warm(query: str) -> Timing:
        return median([time_call(session.db, query, float(x), prepare=True) for x in range(1001)])

    def first_call(x: int) -> Timing:
        with session.cluster.connect() as connection:
            return time_call(connection, call, float(x), prepare=False)

    report.time("the same in SQL, prepared", warm("SELECT 2 * %s + 1"))
    ours = report.time("kappa, prepared", warm(call))
    report.takes("a warm call", ours.seconds, at_most_ms=0.2)
    ours = report.time("kappa, on a new connection", median([first_call(x) for x in range(21)]))
    report.takes("a connection's first call", ours.seconds, at_most_ms=20)
