"""What checked subscripts cost, beside the same bodies with raw pointers."""

import functools
import re
import statistics
from collections.abc import Callable

from bench import language_cases, sorting_cases, window_cases
from bench.measure import Failure, Timing, check, median, once
from bench.session import Session, nodes

ROUNDS, KERNEL_ROUNDS = 10, 3
MOST_COST = 1.05


def with_raw_pointers(definition: str, name: str, subscripted: str) -> str:
    """Defines raw_<name>, in which the variables that match `subscripted` go through data()."""
    twin, count = re.subn(rf"\b({subscripted})\[", r"\1.data()[", definition)
    if not count:
        raise Failure(f"{name} has no subscript of {subscripted}")
    return twin.replace(f"FUNCTION {name}(", f"FUNCTION raw_{name}(")


def kernel_time(session: Session, sql: str) -> Timing:
    plan = session.value(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}")[0]["Plan"]
    return Timing(sum(node.get("Kernel Time", 0) for node in nodes(plan)) / 1000, [])


def in_turns(rounds: int, measure: Callable[[str], Timing], queries: list[str]) -> list[list[Timing]]:
    """Each query is first in every other round, so that drift and order cancel."""
    timings: dict[str, list[Timing]] = {sql: [] for sql in queries}
    for turn in range(rounds):
        for sql in queries[:: -1 if turn % 2 else 1]:
            timings[sql].append(measure(sql))
    return list(timings.values())


def compare(session: Session, name: str, definition: str, subscripted: str, query: Callable[[str], str]) -> None:
    session.db.execute(f"{definition}; {with_raw_pointers(definition, name, subscripted)}")
    queries = [query(name), query(f"raw_{name}")]
    for sql in queries:
        session.kappa_node(sql)
    with session.offloading():
        checked, raw = in_turns(ROUNDS, lambda sql: once(lambda: session.query(sql)), queries)
        kernels = in_turns(KERNEL_ROUNDS, functools.partial(kernel_time, session), queries)
    for timing in checked + raw:
        check(timing.rows, raw[0].rows)
    for label, timings, kernel in zip(("checked", "raw pointers"), (checked, raw), kernels, strict=True):
        session.report.time(f"{name}: {label}", median(timings), f"kernels {median(kernel).seconds * 1000:,.3f} ms")
    ratio = statistics.median(ours.seconds / twin.seconds for ours, twin in zip(checked, raw, strict=True))
    session.report.within(f"raw pointers, {name}", Timing(ratio, []), Timing(1, []), at_most=MOST_COST)


def subscripts(session: Session) -> None:
    """the bodies that subscript text and columns, beside twins with raw pointers"""
    pairs, star = language_cases.load_word_pairs(session), session.star()
    for table in (pairs, star):
        session.use_workers(table, session.workers)
    distances = f"SELECT sum({{}}(a, b)) FROM {pairs}".format
    descents = functools.partial(sorting_cases.descents_query, table=star, key="dimc")
    totals = functools.partial(window_cases.running_query, table=star, key="dimc")
    compare(session, "edit_distance", language_cases.EDIT_DISTANCE, "a|b", distances)
    compare(session, "descents", sorting_cases.DESCENTS, "dima", descents)
    compare(session, "team_total", window_cases.TEAM_TOTAL, "x|result", totals)
