"""Comparing plain SQL on the device with PostgreSQL's own answer, and reading where it ran."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psycopg
import pytest

from support import Connection, Node, configure, plan_nodes, value

FLOAT_TYPES = (700, 701)
# These may give either of 0 and -0, as those are equal.
PICKS_A_ZERO = re.compile(r"GROUP BY|DISTINCT|UNION|INTERSECT|EXCEPT|\b(min|max)\(")
HOST_WORK = {"Aggregate", "Group", "Hash Join", "Merge Join", "Nested Loop", "WindowAgg", "CTE Scan", "SetOp", "Unique"}


@dataclass
class Answer:
    error: str | None = None  # the SQLSTATE
    message: str | None = None
    types: list[tuple[int, int]] = field(default_factory=list)
    rows: list[tuple[str, ...]] = field(default_factory=list)  # as the server prints them, sorted
    rough: list[float | None] = field(default_factory=list)  # the columns named so: float aggregates, which may round


@contextmanager
def offload(db: Connection, mode: str) -> Iterator[None]:
    before = value(db, "SHOW kappa.offload")
    configure(db, offload=mode)
    try:
        yield
    finally:
        if not db.broken:
            configure(db, offload=before)


def answer(db: Connection, query: str, statement: str | None = None) -> Answer:
    """Run a query, or a statement that executes it."""
    try:
        result = db.execute(statement or query).pgresult
    except psycopg.Error as error:
        assert error.sqlstate and not db.broken, f"the connection was lost in {query}"
        return Answer(error.sqlstate, error.diag.message_primary)
    assert result is not None
    columns = range(result.nfields)
    rough = [c for c in columns if (result.fname(c) or b"").startswith(b"rough")]
    signless = [c for c in columns if result.ftype(c) in FLOAT_TYPES] if PICKS_A_ZERO.search(query) else []
    rows = []
    for r in range(result.ntuples):
        row = [result.get_value(r, c) for c in columns]
        exact = tuple(repr(b"0" if c in signless and row[c] == b"-0" else row[c]) for c in columns if c not in rough)
        rows.append((exact, [None if row[c] is None else float(row[c] or 0) for c in rough]))
    rows.sort(key=lambda row: (row[0], [f"{x + 0.0 if abs(x) > 1e-9 else 0:.6e}" if x else repr(x) for x in row[1]]))
    types = [(result.ftype(c), result.fmod(c)) for c in columns]
    return Answer(types=types, rows=[row[0] for row in rows], rough=[x for row in rows for x in row[1]])


def postgres_answer(db: Connection, query: str) -> Answer:
    with offload(db, "off"):
        return answer(db, query)


def assert_agree(actual: Answer, expected: Answer, query: str) -> None:
    assert actual.error == expected.error, f"{actual.message} instead of {expected.message} in {query}"
    assert actual.types == expected.types, query
    # Only the first difference is shown: pytest takes minutes to diff long lists.
    difference = next(((a, e) for a, e in zip(actual.rows, expected.rows, strict=False) if a != e), None)
    assert difference is None, f"(actual, expected) = {str(difference)[:1000]} in {query}"
    assert len(actual.rows) == len(expected.rows), f"{len(actual.rows)} rows, not {len(expected.rows)}, in {query}"
    for a, e in zip(actual.rough, expected.rough, strict=True):
        assert a == e or a == pytest.approx(e, rel=1e-9, abs=1e-9, nan_ok=True), f"{a} instead of {e} in {query}"


def device_plans(db: Connection, query: str, analyze: bool = True) -> list[Node]:
    """Return the query's KappaPlan nodes; with `analyze`, those that were executed."""
    nodes = [node for node in plan_nodes(db, query, analyze) if node.get("Custom Plan Provider") == "KappaPlan"]
    return [node for node in nodes if node.get("Actual Loops", 1)]


def operators(plan: Node) -> list[str]:
    """Name a KappaPlan's operators, from the source up."""
    return [*(operators(plan["Device Input"]) if "Device Input" in plan else []), plan["Operator"]]


def has_subplan(db: Connection, query: str) -> bool:
    return any(node.get("Parent Relationship") == "SubPlan" for node in plan_nodes(db, query))


def not_offloaded(db: Connection, query: str) -> str:
    return "; ".join(reason for node in plan_nodes(db, query) for reason in node.get("Not Offloaded", []))


def assert_like_postgres(db: Connection, query: str) -> None:
    """Assert that a query succeeds, with the rows that it has under kappa.offload = off."""
    expected = postgres_answer(db, query)
    assert not expected.error, f"{expected.message} in {query}"
    assert_agree(answer(db, query), expected, query)


def assert_offloaded(db: Connection, query: str) -> Node:
    """Assert the answer, and that the device ran all of the query's KappaPlans to the end. Returns the top one."""
    plans = device_plans(db, query)
    assert plans, f"not offloaded ({not_offloaded(db, query)}): {query}"
    fallbacks = [plan["Fallback"] for plan in plans if "Fallback" in plan]
    assert not fallbacks, f"fell back ({'; '.join(fallbacks)}): {query}"
    assert_like_postgres(db, query)
    return plans[0]


def assert_wholly_offloaded(db: Connection, query: str, is_cached: bool = False) -> Node:
    """Assert the answer, and that PostgreSQL only read tables for the device and finished its rows."""
    plan = assert_offloaded(db, query)
    ran = [node for node in plan_nodes(db, query, True) if node.get("Actual Loops", 1)]
    work = [node["Node Type"] for node in ran if node["Node Type"] in HOST_WORK]
    assert not work, f"{work} ({not_offloaded(db, query)}) in {query}"
    for pack in [node for node in ran if node.get("Custom Plan Provider") == "KappaPack"]:
        assert "KappaPlan" not in str(pack), f"rows come back between two operators in {query}"
    if is_cached:
        assert not sum(node.get("Rows From Heap", 0) for node in ran), query
        assert not [node for node in ran if "Relation Name" in node and "Filter" in node], query
    return plan


def assert_falls_back(db: Connection, query: str, reason: str = "") -> None:
    """Assert the answer, and that PostgreSQL's plan ran in the device's place."""
    fallbacks = [plan["Fallback"] for plan in device_plans(db, query) if "Fallback" in plan]
    assert fallbacks and reason in fallbacks[0], f"{fallbacks} for {query}"
    assert_like_postgres(db, query)


def create_readings(db: Connection, count: int = 1000) -> None:
    """Create a table whose sums are exact in any order. Its column d is 0 in row 900 only."""
    db.execute(f"""
        CREATE TABLE readings AS
        SELECT i AS id, i % 4 AS sensor, (i * 7 % 101 - 10) / 4::float8 AS v, (i <> 900)::int4 * (i % 5 + 1) AS d
        FROM generate_series(1, {count}) i;
        ANALYZE readings""")


# The suites share these, and vary only the literals, since each new shape is compiled.
SUMMARY = "SELECT sensor, avg(v), stddev(v) AS rough FROM readings WHERE v > 0 GROUP BY 1"
QUOTIENTS = "SELECT id, 100 / d FROM readings WHERE id < 900"
CHAIN = """SELECT sensor, max(running) FROM (
    SELECT sensor, sum(v) OVER (PARTITION BY sensor ORDER BY id) AS running FROM readings WHERE v > 0) s GROUP BY 1"""
