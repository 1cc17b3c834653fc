"""PL/pgSQL functions over a cached table, against the same functions in PostgreSQL with all its workers."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench import tables
from bench.measure import Failure, Rows, Timing
from bench.session import Session
from routine_examples import BOND_YIELD, CHECK_DIGIT, TARIFF

FULL_ROWS = 10_000_000

COLUMNS = {
    "price float8": "85 + i % 3001 / 100::float8",
    "coupon float8": "1 + i % 25 / 4::float8",
    "years int4": "1 + i / 7 % 30",
    "used numeric(9, 3)": "i * 7919 % 1500000 * 0.001",
    "is_business bool": "i % 5 = 0",
    "number text": "(400000000000000 + i * 2654435761 % 99999999999999)::text",
}
YIELDS = "SELECT count(*), sum({}(price, coupon, years)) FROM accounts"

CUDA_YIELD = """
    CREATE OR REPLACE FUNCTION cuda_yield(price float8, coupon float8, years int) RETURNS float8
    LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
      double y = coupon / price;
      for (int attempt = 1; attempt <= 50; attempt++) {
        double v = 1 / (1 + y), discount = 1, worth = 0, slope = 0;
        for (int t = 1; t <= years; t++) {
          discount *= v;
          worth += coupon * discount;
          slope -= t * coupon * discount * v;
        }
        double step = (worth + 100 * discount - price) / (slope - years * 100 * discount * v);
        y -= step;
        if (fabs(step) < 1e-12) break;
      }
      return y;
    $$"""


def row_count(session: Session) -> int:
    return session.rows * FULL_ROWS // tables.FULL_ROWS


def load_accounts(session: Session) -> str:
    return session.load(tables.Table("accounts", row_count(session), COLUMNS))


@contextmanager
def cached_accounts(session: Session, definition: str) -> Iterator[None]:
    """The function gets the labels that let PostgreSQL use workers."""
    table = load_accounts(session)
    session.db.execute(f"{definition.replace('CREATE', 'CREATE OR REPLACE', 1)} IMMUTABLE PARALLEL SAFE")
    session.use_workers(table, session.workers)
    with session.cacheable(table):
        session.query(f"SELECT kappa.cache('{table}')")
        yield


def time_cached(session: Session, label: str, sql: str, expected: Rows) -> Timing:
    if session.kappa_node(sql, "KappaPlan").get("Rows From Cache", 0) < row_count(session):
        raise Failure(f"the rows did not come from the cache:\n{session.explain(sql)}")
    return session.time_kappa(label, sql, expected)


def against_postgres(session: Session, sql: str, on_gpu: int, on_cpu: int) -> Timing:
    baseline = session.time_sql("PostgreSQL", sql)
    ours = time_cached(session, "kappa", sql, baseline.rows)
    session.report.faster("PostgreSQL", ours, baseline, at_least=on_gpu if session.on_gpu else on_cpu)
    return ours


def newton(session: Session) -> None:
    """the yields of 10,000,000 bonds by Newton's method in PL/pgSQL, and in cuda"""
    with cached_accounts(session, BOND_YIELD):
        ours = against_postgres(session, YIELDS.format("bond_yield"), 500, 15)
        session.db.execute(CUDA_YIELD)
        twin = time_cached(session, "its twin in cuda", YIELDS.format("cuda_yield"), ours.rows)
        if session.on_gpu:
            session.report.within("the twin", ours, twin, at_most=1.5)
        else:
            session.report.line("=> time relative to the twin", f"{ours.seconds / twin.seconds:.2f}x", "no target")


def tariff(session: Session) -> None:
    """a tiered tariff in PL/pgSQL and numeric, exact to the cent, for 10,000,000 rows"""
    with cached_accounts(session, TARIFF):
        against_postgres(
            session, "SELECT is_business, sum(tariff(used, is_business)) FROM accounts GROUP BY 1", 200, 10
        )


def check_digit(session: Session) -> None:
    """Luhn's check digit in PL/pgSQL, for 10,000,000 texts of 15 digits"""
    with cached_accounts(session, CHECK_DIGIT):
        against_postgres(session, "SELECT is_business, sum(check_digit(number)) FROM accounts GROUP BY 1", 200, 10)
