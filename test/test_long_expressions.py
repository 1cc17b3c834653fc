"""A long fused kernel is cut into functions, which must give PostgreSQL's answers."""

import pytest

from support import assert_batched_same, assert_reduced_same, configure, define_same, fails, value

# Each shape has enough operations for a part, and more constants than are loaded once.
TERMS = range(26)
SHAPES = {
    "select list": "SELECT " + ", ".join(f"cuda_same(a) + {i}" for i in TERMS) + " FROM t WHERE cuda_same(a) <> 3",
    "or": "SELECT a FROM t WHERE " + " OR ".join(f"cuda_same(a) = {2 * i}" for i in TERMS),
    "case": "SELECT CASE "
    + " ".join(f"WHEN cuda_same(a) <= {i} THEN 9 / ({i + 1} - a)" for i in TERMS)
    + " END FROM t",
    "sum": "SELECT " + " + ".join(f"cuda_same(a) * {i}" for i in TERMS) + " FROM t",
}


@pytest.fixture(autouse=True)
def table(db):
    define_same(db)
    db.execute("CREATE TABLE t AS SELECT nullif(a, 5) AS a FROM generate_series(0, 70) a")


@pytest.mark.parametrize("name", SHAPES)
def test_long_expression(db, name):
    assert_batched_same(db, SHAPES[name])


def test_many_aggregates(db):
    calls = ", ".join(f"{['sum', 'max', 'count'][i % 3]}(cuda_same(a) + {i})" for i in range(27))
    configure(db, chunk_rows=16)
    assert_reduced_same(db, f"SELECT a % 4, {calls} FROM t GROUP BY 1")


def test_compiling_answers_to_statement_timeout(db):
    db.execute("SET statement_timeout = '300ms'")
    with fails("57014"):
        db.execute("SELECT " + ", ".join(f"cuda_same(a + {i})" for i in range(1500)) + " FROM t")
    db.execute("RESET statement_timeout")
    assert value(db, "SELECT cuda_same(1)") == 1
