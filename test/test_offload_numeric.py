"""numeric in plain SQL: the device gives PostgreSQL's digits and scales, or leaves the statement to it."""

import random

import pytest

from offload_support import assert_falls_back, assert_offloaded
from support import Connection, configure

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
