"""numeric in plain SQL: the device gives PostgreSQL's digits and scales, or leaves the statement to it."""

import itertools
import random

import pytest

from offload_support import (
    answer,
    assert_agree,
    assert_falls_back,
    assert_offloaded,
    operators,
    postgres_answer,
)
from support import Connection, configure, define_f

EDGES = [
    *["0", "0.00", "1", "-1", "1.0", "0.5", "-0.5", "1.5", "-2.5", "0.05", "9999", "10000", "0.9999", "0.0001"],
    *["0.00001", "99999999", "1e8", "9999.9999", "0.995", "-0.005", "3", "7.000", "1e-9"],
]


@pytest.fixture(autouse=True)
def always(db: Connection) -> None:
    configure(db, offload="always")


def random_numbers(seed: int, count: int, most_digits: int, most_scale: int) -> list[str]:
    chance = random.Random(seed)

    def number() -> str:
        digits = "".join(chance.choices(chance.choice(["0123456789", "09", "05"]), k=chance.randint(1, most_digits)))
        return f"{chance.choice('+-')}{digits}e-{chance.randint(0, most_scale)}"

    return [number() for _ in range(count)]


def create_numbers(db: Connection, numbers: list[str]) -> None:
    db.execute("CREATE TABLE t (id int4 GENERATED ALWAYS AS IDENTITY, a numeric)")
    db.execute("INSERT INTO t (a) SELECT unnest(%s::numeric[] || NULL::numeric)", [numbers])


def test_values_come_back_as_they_went(db: Connection) -> None:
    create_numbers(db, [*EDGES, "1e35", "0e-63", str(2**119 - 1), str(1 - 2**119), *random_numbers(1, 3000, 35, 63)])
    assert_offloaded(db, "SELECT id, a, CASE WHEN id % 2 = 0 THEN a ELSE 1.50 END FROM t WHERE id > 0")


@pytest.mark.parametrize("unfit", ["NaN", "Infinity", "-Infinity", str(2**119), "1e36", "1e-64", "1e400"])
def test_a_value_that_does_not_fit_falls_back(db: Connection, unfit: str) -> None:
    create_numbers(db, ["1", unfit])
    assert_falls_back(db, "SELECT id, a, CASE WHEN id % 2 = 0 THEN a ELSE 1.50 END FROM t WHERE id > 0")
    assert_falls_back(db, "SELECT a, count(*) FROM t GROUP BY a")


def create_pairs(db: Connection, numbers: list[str]) -> None:
    """Create p, with all pairs of the edge values, and the numbers two by two."""
    pairs = [*itertools.product([*EDGES, None], repeat=2), *zip(numbers[::2], numbers[1::2], strict=True)]
    db.execute("CREATE TABLE p (id int4 GENERATED ALWAYS AS IDENTITY, a numeric, b numeric)")
    db.execute(
        "INSERT INTO p (a, b) SELECT * FROM unnest(%s::numeric[], %s::numeric[])",
        [list(side) for side in zip(*pairs, strict=True)],
    )


def assert_computed(db: Connection, query: str) -> None:
    """Assert the answer, and that PostgreSQL only read columns."""
    assert_offloaded(db, query)
    (plan,) = db.execute(f"EXPLAIN (VERBOSE, FORMAT JSON) {query}").fetchall()[0][0]
    scan = plan["Plan"]
    while "Plans" in scan:
        scan = scan["Plans"][0]
    assert "Filter" not in scan and not [column for column in scan["Output"] if "(" in column], scan


def test_arithmetic(db: Connection) -> None:
    create_pairs(db, random_numbers(2, 8000, 12, 9))
    assert_computed(
        db,
        """SELECT id, a + b, a - b, a * b, a / nullif(b, 0), a % nullif(b, 0), -a, +a, abs(a), sign(a), a * id,
                  a::int8, (a % 30000)::int2, (a % 2e9)::int4, id::int2 + a, id::int8 - a, a::numeric(20, 3),
                  a::numeric(12, -2), (a % 1)::numeric(30, 29), coalesce(a, b), a IS DISTINCT FROM b,
                  a < b, greatest(a, b), a IN (1, 0.50, -2.5)
           FROM p WHERE id > 0""",
    )


def test_long_numbers(db: Connection) -> None:
    create_pairs(db, [*random_numbers(3, 6000, 35, 35), str(2**53 + 1), "1", str(2**24 + 1), "1", "0e-60", "1e35"])
    assert_computed(
        db,
        """SELECT id, a = b, a <> b, a < b, a <= b, a > b, a >= b, a::float8, a::real, ceil(a), floor(a), round(a),
                  trunc(a), CASE WHEN abs(a) < 1e25 THEN round(a, id % 20 - 10) END,
                  CASE WHEN abs(a) < 1e25 THEN trunc(a, id % 20 - 10) END, round(a, -2000000000),
                  CASE WHEN abs(a) < abs(b) AND abs(b) < 1e9 THEN a / b END
           FROM p WHERE id > 0""",
    )


def test_wide_products_and_quotients(db: Connection) -> None:
    create_pairs(
        db,
        [n for pair in zip(random_numbers(4, 3000, 24, 4), random_numbers(5, 3000, 9, 4), strict=True) for n in pair],
    )
    assert_computed(
        db, "SELECT id, a * b, b * a, a + b, a / nullif(b, 0), b / nullif(a, 0), a % nullif(b, 0) FROM p WHERE id > 0"
    )


def test_overflow_falls_back_and_errors_are_postgresqls(db: Connection) -> None:
    def query(case: int, value: str) -> str:
        return f"""SELECT CASE {case} + id - 1 WHEN 1 THEN a + {value} WHEN 2 THEN a * {value} WHEN 3 THEN a / {value}
                          WHEN 4 THEN round(a, ({value} + id)::int4) WHEN 5 THEN (a - {value})::numeric(3, 1) END
                   FROM t WHERE id = 1"""

    create_numbers(db, ["6e35"])
    for case, value in [
        (1, "6e35"),
        (1, "0.1"),
        (1, "'NaN'::numeric"),
        (2, "-2.0"),
        (2, "6e35"),
        (3, "0.1"),
        (4, "70.0"),
    ]:
        assert_falls_back(db, query(case, value))
    db.execute("UPDATE t SET a = 99.95")
    assert_offloaded(db, query(5, "0.01"))
    for case, value, error in [(3, "0.0", "22012"), (4, "3e9", "22003"), (5, "0.0", "22003")]:
        assert answer(db, query(case, value)).error == error


@pytest.mark.parametrize("groups", [1, 7, 3000])
def test_aggregates(db: Connection, groups: int) -> None:
    create_pairs(db, [*random_numbers(6, 20000, 12, 8), *random_numbers(7, 100, 20, 10)])
    sums = f"""SELECT id % {groups} AS g, sum(a) AS s, avg(a) AS m, avg(b) FILTER (WHERE b > 1) AS f,
                      sum(id::int8) AS i, avg(id) AS j FROM p GROUP BY 1"""
    assert_computed(db, sums)
    assert_computed(db, f"SELECT id % {groups}, min(round(a, 4)), max(round(b, 9)), sum(a * 2) FROM p GROUP BY 1")
    over_sums = f"""SELECT sum(s), sum(m % 1), sum(f % 1), sum(i), sum(j), count(*), sum(least_a) FROM (
        {sums.replace("AS j", "AS j, min(round(a, 4)) AS least_a")} HAVING sum(a) <> 1) groups"""
    if groups > 1:
        assert operators(assert_offloaded(db, over_sums)) == ["Aggregate", "Aggregate"]


def test_sums_of_nothing_and_of_too_much(db: Connection) -> None:
    create_numbers(db, ["6e35", "6e35"])
    query = "SELECT sum(a), avg(a), min(a), max(a) FROM t WHERE id > {}"
    for first in [1, 2, 3]:
        assert_offloaded(db, query.format(first))
    assert_falls_back(db, query.format(0))


def test_groups_join_equal_values_of_any_scale(db: Connection) -> None:
    create_numbers(db, [*EDGES, "-0.50", "3.000", "1e30", "-1e30"] * 3)
    assert_offloaded(db, "SELECT trim_scale(a), count(*) FROM t GROUP BY a")


def test_joins_match_equal_values_of_any_scale(db: Connection) -> None:
    create_numbers(db, [*EDGES, *random_numbers(8, 300, 25, 5), str(2**70), str(-(2**70))])
    db.execute("CREATE TABLE u AS SELECT id, round(a, id % 10) AS a FROM t; ANALYZE t, u")
    assert operators(assert_offloaded(db, "SELECT t.a, u.a FROM t JOIN u ON t.a = u.a"))[-1].endswith("Join")


def test_nan_beside_a_cuda_call_gives_postgresqls_answer(db: Connection) -> None:
    create_numbers(db, ["1.5", "NaN"])
    define_f(db)
    for query in ["SELECT sum(a), max(cuda_f(id)) FROM t", "SELECT cuda_f(id), sum(a) OVER (ORDER BY id) FROM t"]:
        assert_agree(answer(db, query), postgres_answer(db, query.replace("cuda_", "sql_")), query)


def test_a_domain_is_not_checked_again(db: Connection) -> None:
    create_numbers(db, ["1", "2"])
    db.execute("""
        CREATE DOMAIN price AS numeric(5, 2) NOT NULL;
        CREATE TABLE prices AS SELECT 1 AS id, 1.5::price AS p;
        ALTER DOMAIN price ADD CHECK (VALUE > 2) NOT VALID""")
    assert_offloaded(db, "SELECT p, sum(p + a) FROM t LEFT JOIN prices USING (id) GROUP BY p")
    assert_offloaded(db, "SELECT p, p + 1 FROM prices WHERE p > 0")


def test_domains_with_a_length_and_a_precision(db: Connection) -> None:
    db.execute("""
        CREATE DOMAIN code AS varchar(5); CREATE DOMAIN cost AS numeric(8, 2); CREATE DOMAIN fee AS cost;
        CREATE TABLE fees AS SELECT 'ab'::code AS c, 1.5::fee AS f""")
    assert_offloaded(db, "SELECT c, c || 'x', f + 42 FROM fees")
