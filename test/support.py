"""Helpers that the suites share: defining functions, reading plans, comparing with plain SQL."""

import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
import pytest

from harness import Connection as Connection

Node = dict[str, Any]
Params = Sequence[object] | None

PURE = "IMMUTABLE STRICT PARALLEL SAFE"
LENIENT = "IMMUTABLE CALLED ON NULL INPUT PARALLEL SAFE"
JOIN_METHODS = ["hashjoin", "mergejoin", "nestloop"]
# For a server that runs queries on behalf of another process: they get workers, and the log shows their plans.
LOGGED_PARALLEL_PLANS = {
    "auto_explain.log_min_duration": 0,
    "auto_explain.log_analyze": True,
    "auto_explain.log_nested_statements": True,
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_table_scan_size": 0,
}


def define(db: Connection, signature: str, source: str, attributes: str | None = None) -> None:
    """Create or replace a cuda function; a plain one is PURE unless told otherwise."""
    if attributes is None:
        attributes = "" if "kappa.input" in signature or "kappa.module" in signature else PURE
    db.execute(f"CREATE OR REPLACE FUNCTION {signature} LANGUAGE cuda {attributes} AS $body${source}$body$")


def never_compiled(source: str) -> str:
    """Make a source unique, for a test that counts compilations: the shared cluster's cache outlives the run."""
    return f"/* {uuid.uuid4()} */ {source}"


def define_twins(db: Connection, signature: str, source: str, expression: str, attributes: str = PURE) -> None:
    """Create cuda_NAME, and sql_NAME that PostgreSQL computes itself."""
    define(db, f"cuda_{signature}", source, attributes)
    db.execute(f"CREATE OR REPLACE FUNCTION sql_{signature} LANGUAGE sql {attributes} AS $$ SELECT {expression} $$")


def define_f(db: Connection) -> None:
    """Create the twins cuda_f and sql_f; sharing one source keeps the number of compilations down."""
    define_twins(db, "f(x float8) RETURNS float8", "return 2 * x + 1;", "2 * x + 1")


def define_same(db: Connection) -> None:
    """Create the twins cuda_same and sql_same, which return their argument: a call that brings a query to kappa."""
    define_twins(db, "same(id int4) RETURNS int4", "return id;", "id")


def define_picky(db: Connection) -> None:
    """Create the twins cuda_picky and sql_picky, which fail if they see 0."""
    # The planner runs the costliest condition last, so the guards come first.
    signature = "picky(y float8) RETURNS float8 COST 1000"
    define(db, f"cuda_{signature}", 'if (y == 0) kappa::raise("saw a guarded row"); return 100 / y;')
    db.execute(f"CREATE FUNCTION sql_{signature} LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN 100 / y; END'")


def define_peek(db: Connection) -> None:
    """Create a condition that prints each id it sees. It is so cheap that the planner runs it first if it may."""
    source = r'printf("%d\n", id); return true;'
    define(db, "peek(id int4) RETURNS bool", source, "STABLE STRICT PARALLEL SAFE COST 0.01")


def define_stumble(db: Connection) -> None:
    """Create a function that faults for 1, spins for 15 to 30 s for 2, and otherwise returns its argument."""
    source = """
        if (x == 1) *(volatile int *)(size_t)(8 * x) = 1;
        for (long long start = clock64(); x == 2 && clock64() - start < 30000000000LL;) {}
        return x;
    """
    define(db, "stumble(x int4) RETURNS int4", source)


def define_keeper(db: Connection) -> None:
    """Create a function that returns its argument, and whose variable makes its statement keep the engine."""
    source = "__device__ int calls;\n#pragma kappa row\natomicAdd(&calls, 1); return x;"
    define(db, "keeper(x int4) RETURNS int4", source)


def define_gate(db: Connection) -> None:
    """Create a condition that is false, and waits for an advisory lock without being volatile."""
    db.execute("""
        CREATE FUNCTION gate(int8) RETURNS bool LANGUAGE internal STABLE PARALLEL SAFE COST 0.01
        AS 'pg_advisory_xact_lock_shared_int8'""")


def define_echo(db: Connection) -> None:
    """Create a table function that returns its input."""
    source = "#pragma kappa input t(id int4, x float8)\n#pragma kappa row\nemit(t.id, t.x);"
    define(db, "echo(t kappa.input) RETURNS TABLE (id int4, x float8)", source)


def create_points(db: Connection, count: int = 1000, name: str = "points") -> None:
    """Create a table with four interleaved categories. Its sums are exact in any order."""
    db.execute(f"""
        CREATE TABLE {name} AS
        SELECT i AS id, i % 4 AS cat, i / 4::float8 AS x, (i * 7 % 101)::float8 AS y FROM generate_series(1, {count}) i;
        ANALYZE {name}""")


def create_parts(db: Connection) -> None:
    """Create a partitioned copy of points whose partitions each number their columns differently."""
    db.execute("""
        CREATE TABLE parts (LIKE points) PARTITION BY LIST (cat);
        CREATE TABLE part0 PARTITION OF parts FOR VALUES IN (0);
        CREATE TABLE part1 (y float8, x float8, cat int4, id int4);
        CREATE TABLE part2 (gone text, cat int4, x float8, id int4, y float8);
        ALTER TABLE part2 DROP gone;
        ALTER TABLE parts ATTACH PARTITION part1 FOR VALUES IN (1);
        ALTER TABLE parts ATTACH PARTITION part2 FOR VALUES IN (2, 3);
        INSERT INTO parts TABLE points; ANALYZE parts""")


def configure(db: Connection, **settings: object) -> None:
    """Set kappa's settings for the session."""
    for name, setting in settings.items():
        db.execute(f"SET kappa.{name} = '{setting}'")


def use_workers(db: Connection, count: int, *tables: str) -> None:
    """Make the planner give these tables `count` workers, however small they are."""
    db.execute(f"""
        SET max_parallel_workers_per_gather = {count}; SET max_parallel_workers = {count};
        SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0""")
    for table in tables:
        db.execute(f"ALTER TABLE {table} SET (parallel_workers = {count})")


def prepare_points(db: Connection) -> None:
    """Create points and cuda_f. The table then takes several chunks, and gets no workers."""
    define_f(db)
    create_points(db)
    configure(db, chunk_rows=64)
    use_workers(db, 0)


def prefer_join(db: Connection, method: str) -> None:
    for other in JOIN_METHODS:
        db.execute(f"SET enable_{other} = {other == method}")


def rows(db: Connection, query: str, params: Params = None) -> list[tuple[Any, ...]]:
    return db.execute(query, params).fetchall()


def column(db: Connection, query: str, params: Params = None) -> list[Any]:
    return [row[0] for row in rows(db, query, params)]


def value(db: Connection, query: str, params: Params = None) -> Any:
    (only,) = column(db, query, params)
    return only


def text_rows(db: Connection, query: str) -> list[tuple[bytes | None, ...]]:
    """Return rows as the server prints them, where NaN equals NaN, -0 differs from 0, and every bit counts."""
    result = db.execute(query).pgresult
    assert result is not None
    return [tuple(result.get_value(r, c) for c in range(result.nfields)) for r in range(result.ntuples)]


def twin(query: str) -> str:
    return query.replace("cuda_", "sql_")


def assert_same(db: Connection, query: str, reference: str | None = None, ordered: bool = False) -> None:
    """Assert that a query gives the rows of `reference`, which defaults to its SQL twin."""
    reference = reference or twin(query)
    assert reference != query, "a query must not be its own reference"
    actual, expected = text_rows(db, query), text_rows(db, reference)
    if not ordered:
        actual, expected = sorted(actual, key=repr), sorted(expected, key=repr)
    # Only the first difference is shown: pytest takes minutes to diff long lists.
    difference = next(((a, e) for a, e in zip(actual, expected, strict=False) if a != e), None)
    assert difference is None, f"(actual, expected) = {str(difference)[:1000]} in {query}"
    assert len(actual) == len(expected), f"{len(actual)} rows instead of {len(expected)} in {query}"


def plan_nodes(db: Connection, query: str, analyze: bool = False) -> list[Node]:
    """Return every node of a query's plan, parents first."""

    def walk(node: Node) -> Iterator[Node]:
        yield node
        for child in node.get("Plans", []):
            yield from walk(child)

    return list(walk(value(db, f"EXPLAIN (ANALYZE {analyze}, FORMAT JSON) {query}")[0]["Plan"]))


def is_fallback(node: Node) -> bool:
    return node.get("Parent Relationship") == "child"


def operators(node: Node) -> list[Node]:
    """Return a KappaPlan's operators, from the top one down."""
    return [node, *(operators(node["Device Input"]) if "Device Input" in node else [])]


def kappa_nodes(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if node.get("Custom Plan Provider", "").startswith("Kappa")]


def unbatched(nodes: list[Node]) -> list[str]:
    return [reason for node in nodes for reason in node.get("Unbatched", [])]


def scanned_tables(db: Connection, query: str) -> set[str]:
    """Run a query, and return the names of the tables that were not pruned from it."""
    nodes = plan_nodes(db, query, analyze=True)
    return {node["Relation Name"] for node in nodes if "Relation Name" in node and node["Actual Loops"]}


def analyzed(db: Connection, query: str, provider: str = "KappaScan") -> Node:
    """Run a query under EXPLAIN ANALYZE and return its one node of that provider."""
    nodes = plan_nodes(db, query, analyze=True)
    found = [node for node in nodes if node.get("Custom Plan Provider") == provider and not is_fallback(node)]
    assert len(found) == 1, f"expected one {provider} in {nodes[0]}"
    return found[0]


def assert_batched(db: Connection, query: str) -> None:
    """Assert that every cuda call of a query goes through one of kappa's nodes."""
    nodes = plan_nodes(db, query)
    assert kappa_nodes(nodes), f"no kappa node in {nodes[0]}"
    assert not unbatched(nodes), f"{unbatched(nodes)} in {query}"


def assert_batched_same(db: Connection, query: str, reference: str | None = None, ordered: bool = False) -> None:
    assert_batched(db, query)
    assert_same(db, query, reference, ordered)


@contextmanager
def fails(
    sqlstate: str, *words: str, line: int | None = None, hint: bool = False
) -> Iterator[pytest.ExceptionInfo[psycopg.Error]]:
    """Expect an error with this SQLSTATE, these words in its message, detail or hint, and this source line."""
    with pytest.raises(psycopg.Error) as caught:
        yield caught
    diag = caught.value.diag
    text = "\n".join(filter(None, [diag.message_primary, diag.message_detail, diag.message_hint]))
    assert diag.sqlstate == sqlstate, f"{diag.sqlstate} instead of {sqlstate}: {caught.value}"
    for word in words:
        assert word.lower() in text.lower(), f"{word!r} is not in: {text}"
    if line is not None:
        assert re.search(rf"\bline {line}\b", diag.message_primary or ""), f"line {line} is not in: {text}"
    assert not hint or diag.message_hint, f"no hint with: {text}"


def line_of(source: str, fragment: str) -> int:
    """Return the number of the first line of `source` that holds `fragment`."""
    return source[: source.index(fragment)].count("\n") + 1


def collect_notices(db: Connection) -> list[str]:
    """Return a list that receives the connection's notices from now on."""
    notices: list[str] = []
    db.add_notice_handler(lambda diag: notices.append(diag.message_primary or ""))
    return notices


def wait_until(condition: Callable[[], object], seconds: float = 20) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.02)


def wait_until_blocked(observer: Connection, pid: int) -> None:
    wait_until(lambda: value(observer, f"SELECT cardinality(pg_blocking_pids({pid})) > 0"))


@contextmanager
def ordinary_role(db: Connection) -> Iterator[str]:
    """Yield a new role that may use the test's schema. It is dropped afterwards."""
    schema = value(db, "SELECT current_schema()")
    role = f"{schema}_user"
    db.execute(f'CREATE ROLE "{role}"; GRANT USAGE, CREATE ON SCHEMA "{schema}" TO "{role}"')
    try:
        yield f'"{role}"'
    finally:
        db.execute(f'RESET ROLE; DROP OWNED BY "{role}" CASCADE; DROP ROLE "{role}"')


def assert_reduced(db: Connection, query: str) -> None:
    """Assert that the device does all of a query's aggregating, and that no call is left unbatched."""
    nodes = plan_nodes(db, query)
    kinds = [node.get("Custom Plan Provider", node["Node Type"]) for node in nodes]
    assert "KappaPlan" in kinds and "Aggregate" not in kinds, f"{kinds} for {query}"
    assert not unbatched(nodes), f"{unbatched(nodes)} in {query}"


def assert_reduced_same(db: Connection, query: str, reference: str | None = None, ordered: bool = False) -> None:
    assert_reduced(db, query)
    assert_same(db, query, reference, ordered)


def assert_close(db: Connection, query: str, reference: str | None = None, tolerance: float = 1e-12) -> None:
    """Assert that two queries give the same types and numbers in the same order, but for the rounding of floats."""
    actual, expected = db.execute(query), db.execute(reference or twin(query))
    assert [c.type_code for c in actual.description or []] == [c.type_code for c in expected.description or []]
    for got, wanted in zip(actual, expected, strict=True):
        for a, e in zip(got, wanted, strict=True):
            if isinstance(e, float):
                assert a == pytest.approx(e, rel=tolerance, abs=1e-322, nan_ok=True), f"{got} for {wanted} in {query}"
            else:
                assert str(a) == str(e), f"{got} for {wanted} in {query}"
