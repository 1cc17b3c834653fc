"""Calls of kappa's own functions over the workload's tables, with answers that need no device."""

import math
from collections.abc import Callable

from soak.workload import ROWS, check_ready_made
from support import Connection, rows, value

RADIUS = 6371.0088
BAD_INPUT = "SELECT kappa.ema(id, 7) OVER (PARTITION BY cat ORDER BY id) FROM {table}"
ENDLESS = """
    SELECT sum(kappa.american_option(true, 40 + i % 4, 40, 0.5, 0.1, 0.2, 0, 2000))
    FROM (SELECT generate_series(1, 1000000000) AS i) n"""


def check_row(db: Connection, salt: int, table: str) -> None:
    """Along the equator, a distance is in proportion to its angle."""
    actual = value(db, f"SELECT sum(kappa.haversine(0, 0, 0, (id + {salt})::float8 / 100)) FROM {table}")
    expected = RADIUS * math.radians((sum(range(ROWS)) + ROWS * salt) / 100)
    assert math.isclose(actual, expected, rel_tol=1e-9), f"haversine on {table} gave {actual} for the salt {salt}"


def check_table(db: Connection, salt: int, table: str) -> None:
    """The ids above the two bins are counted in a third."""
    width = salt + 1
    source = f"kappa.query('SELECT id + 0.5::float8 AS x FROM {table}')"
    actual = rows(db, f"SELECT bin, count FROM kappa.histogram({source}, 2, 0, {2 * width}) ORDER BY bin")
    expected = [(1, width), (2, width), (3, ROWS - 2 * width)]
    assert actual == expected, f"histogram on {table} gave {actual} for the salt {salt}"


CHECKS: dict[str, Callable[[Connection, int, str], None]] = {
    "window": check_ready_made,
    "row": check_row,
    "table": check_table,
}
