"""Plain SQL over the workload's tables, with answers worked out in Python."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from psycopg.errors import Diagnostic

from soak.workload import ROWS
from support import Connection

ON_DEVICE = "on the device"
OVERFLOWING_SALT = 2**31 - 1
ENDLESS_TABLE = "(SELECT a.* FROM serial a, serial b, serial c) pairs"
# The tables are small, so auto would never choose the device at the usual costs.
MODES = {
    "always": "SET LOCAL kappa.offload = always",
    "auto": "SET LOCAL kappa.offload = auto; SET LOCAL cpu_operator_cost = 1; SET LOCAL cpu_tuple_cost = 1",
}
# auto_explain tells where the very statement ran whose answer is checked.
SETTINGS: dict[str, object] = {
    "session_preload_libraries": "auto_explain",
    "auto_explain.log_analyze": True,
    "auto_explain.log_timing": False,
    "auto_explain.log_level": "notice",
}
EXPLAINED = "SET LOCAL auto_explain.log_min_duration = 0; SET LOCAL client_min_messages = notice"
CATEGORIES = [range(cat, ROWS, 4) for cat in range(4)]


@dataclass(frozen=True)
class Shape:
    rows: str  # selects two numbers from {table}
    pairs: Callable[[int], Iterable[tuple[int, int]]]  # the same, for a salt

    def query(self, salt: int, table: str) -> str:
        return f"SELECT sum((id + 1)::numeric * v) FROM ({self.rows.format(salt=salt, table=table)} OFFSET 0) s (id, v)"


def running_sums(ids: range, salt: int) -> Iterable[int]:
    return itertools.accumulate(row + salt for row in ids)


RUNNING = "sum(id + {salt}) OVER (PARTITION BY cat ORDER BY id)"
SHAPES = {
    "aggregate": Shape(
        "SELECT cat, sum(id + {salt}) FROM {table} WHERE id > 7 GROUP BY cat",
        lambda salt: ((ids[0], sum(row + salt for row in ids if row > 7)) for ids in CATEGORIES),
    ),
    "many groups": Shape(
        "SELECT id / 3, max(id + {salt}) FROM {table} GROUP BY 1",
        lambda salt: {row // 3: row + salt for row in range(ROWS)}.items(),
    ),
    "filter": Shape(
        "SELECT id, id + {salt} FROM {table} WHERE id % 7 = 3",
        lambda salt: ((row, row + salt) for row in range(3, ROWS, 7)),
    ),
    "window": Shape(
        f"SELECT id, {RUNNING} FROM {{table}}",
        lambda salt: (pair for ids in CATEGORIES for pair in zip(ids, running_sums(ids, salt), strict=True)),
    ),
    "chain": Shape(
        f"SELECT cat, max(v) FROM (SELECT cat, {RUNNING} AS v FROM {{table}} WHERE id > 7) sums GROUP BY cat",
        lambda salt: ((ids[0], max(running_sums(ids[2:], salt))) for ids in CATEGORIES),
    ),
}


@functools.cache
def expected(shape: str, salt: int) -> int:
    return sum((key + 1) * v for key, v in SHAPES[shape].pairs(salt))


def statement(shape: str, salt: int, table: str, mode: str = "always") -> str:
    return f"{MODES[mode]}; {SHAPES[shape].query(salt, table)}"


def last_rows(db: Connection, script: str) -> list[tuple[object, ...]]:
    cursor = db.execute(script)
    while cursor.nextset():
        pass
    return cursor.fetchall()


def check(db: Connection, shape: str, salt: int, table: str, mode: str = "always") -> str:
    """Returns ON_DEVICE, or why the statement ran in PostgreSQL."""
    plans: list[str] = []

    def keep(notice: Diagnostic) -> None:
        plans.append(notice.message_primary or "")

    db.add_notice_handler(keep)
    try:
        ((actual,),) = last_rows(db, f"{EXPLAINED}; {statement(shape, salt, table, mode)}")
    finally:
        db.remove_notice_handler(keep)
    assert actual == expected(shape, salt), f"plain {shape} on {table} gave {actual} for the salt {salt} under {mode}"
    if fallback := re.search(r"Fallback: (.*)", plans[-1]):
        return fallback[1]
    return ON_DEVICE if "(KappaPlan)" in plans[-1] else "not planned for the device"


def pass_gate(db: Connection) -> None:
    """Waits for the advisory lock 1 after its first chunks have gone to the engine."""
    query = "SELECT max(id) FROM generate_series(0, 3999) id WHERE NOT gate(id / 2000)"
    assert last_rows(db, f"{MODES['always']}; {query}") == [(3999,)]
