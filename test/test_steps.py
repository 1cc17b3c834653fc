"""Chains of steps in the engine: what one step leaves on the device must serve the next, or the run must give up."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cache_support import cache
from cache_support import cache_cluster as cache_cluster  # the fixture `cluster`
from cache_support import fresh_cache as fresh_cache  # applies to every test
from soak.processes import engines
from support import (
    Connection,
    Node,
    assert_same,
    configure,
    fails,
    operators,
    plan_nodes,
    use_workers,
    value,
    wait_until,
)
from window_support import create_ticks, define_change

# Each has two columns of text, which a projection and a table of groups write into one heap, in no order.
FILTER_AND_WINDOW = """
    SELECT id, symbol, note, sum(n) OVER (PARTITION BY symbol ORDER BY id) FROM ticks WHERE id % {} = 0"""
WINDOW_AND_GROUPS = """
    SELECT symbol, note, max(s), count(s) FROM (
        SELECT symbol, note, sum(n) OVER (PARTITION BY cat ORDER BY id) AS s FROM ticks WHERE id % {} = 0) t
    GROUP BY 1, 2"""
GROUPS_AND_WINDOW = """
    SELECT symbol, note, max(c) OVER (PARTITION BY note) FROM (
        SELECT symbol, note, count(n) AS c FROM ticks WHERE id % {} = 0 GROUP BY 1, 2) t"""
UNSORTED_WINDOW = "SELECT symbol, note, count(n) OVER () FROM ticks WHERE id % {} = 0"
TWO_WINDOWS = """
    SELECT id, symbol, note, max(n) OVER (PARTITION BY symbol ORDER BY id), count(n) OVER (PARTITION BY note)
    FROM ticks WHERE id % {} = 0"""
ONLY_FILTER = "SELECT id + 1 AS next, symbol, note FROM ticks WHERE id % {} = 0"
CHAINS = {
    "filter-window": FILTER_AND_WINDOW,
    "window-groups": WINDOW_AND_GROUPS,
    "groups-window": GROUPS_AND_WINDOW,
    "unsorted": UNSORTED_WINDOW,
    "windows": TWO_WINDOWS,
    "filter": ONLY_FILTER,
}
ROWS = 20000


@pytest.fixture(autouse=True)
def ticks(db):
    """With text of many lengths, empty values and NULLs. Cached, it takes several ranges."""
    create_ticks(db, ROWS)
    db.execute("""
        ALTER TABLE ticks RENAME TO bare;
        CREATE TABLE ticks AS SELECT *, repeat('x', nullif(id % 23, 7) * 9) AS note FROM bare;
        ANALYZE ticks""")


def expect(db: Connection, query: str) -> None:
    configure(db, offload="off")
    db.execute(f"DROP TABLE IF EXISTS expected; CREATE TABLE expected AS {query}")
    configure(db, offload="always")


def top_plan(db: Connection, query: str) -> Node:
    return next(node for node in plan_nodes(db, query, analyze=True) if "Operator" in node)


@pytest.mark.parametrize("chain", CHAINS)
def test_text_passes_through_chains(db, chain):
    cache(db, "ticks")
    # The divisors leave all the rows, few of them, and none. A small limit cuts a projection into many launches.
    for workers, divisor, limit in [(0, 1, "1GB"), (2, 1, "1GB"), (0, 50, "16MB"), (2, 2 * ROWS, "1GB")]:
        query = CHAINS[chain].format(divisor)
        use_workers(db, workers, "ticks")
        configure(db, device_memory_limit=limit)
        expect(db, query)
        assert_same(db, query, "TABLE expected")
        node = top_plan(db, query)
        assert "Fallback" not in node
        assert node["Rows From Cache"] == ROWS
        assert "Device Filter" in operators(node)[-1]


@pytest.mark.parametrize("chain", ["groups-window", "windows"])
def test_workers_feed_a_chain_in_small_chunks(db, chain):
    query = CHAINS[chain].format(2)
    use_workers(db, 2, "ticks")
    configure(db, chunk_rows=100)
    expect(db, query)
    assert_same(db, query, "TABLE expected")
    node = top_plan(db, query)
    assert "Fallback" not in node
    assert len(operators(node)) > 1


def test_each_step_counts_its_rows(db):
    cache(db, "ticks")
    configure(db, offload="always")
    node = top_plan(db, WINDOW_AND_GROUPS.format(4))
    assert [step["Device Rows"] for step in operators(node)] == [node["Actual Rows"], ROWS // 4, ROWS // 4]


def test_null_results_reach_the_next_step(db):
    define_change(db, "team")
    query = "SELECT cat, count(c) FROM (SELECT cat, {} AS c FROM ticks) t GROUP BY cat"
    ours = query.format("team_change(price, 2) OVER (ORDER BY id)")
    assert_same(db, ours, query.format("price - lag(price, 2) OVER (ORDER BY id)"))
    assert len(operators(top_plan(db, ours))) > 1


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("chain", "culprit"), [("windows", "rows to sort"), ("groups-window", "groups")])
def test_chains_give_up_without_room(db, workers, chain, culprit):
    db.execute("UPDATE ticks SET symbol = id")
    use_workers(db, workers, "ticks")
    query = CHAINS[chain].format(1)
    expect(db, query)
    db.execute(f"PREPARE chain AS {query}; EXPLAIN EXECUTE chain")  # planned while the rows would fit
    configure(db, device_memory_limit="4MB", chunk_rows=200)
    assert f"the {culprit} do not fit kappa.device_memory_limit" in top_plan(db, "EXECUTE chain")["Fallback"]
    assert_same(db, "EXECUTE chain", "TABLE expected")


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_in_a_later_step_is_left_to_postgres(db, workers):
    use_workers(db, workers, "ticks")
    query = "SELECT max(1 / (c - {})) FROM (SELECT count(*) OVER (ORDER BY id) AS c FROM ticks) t"
    expect(db, query.format(-5))
    with fails("22012") as caught:
        db.execute(query.format(5))
    assert caught.value.diag.source_file == "int8.c"
    assert_same(db, query.format(-5), "TABLE expected")
    assert "Fallback" not in top_plan(db, query.format(-5))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_engine_that_is_lost_among_the_chunks(cluster, db, connect, workers):
    use_workers(db, workers, "ticks")
    configure(db, offload="always", chunk_rows=16)  # so that feeding takes many seconds
    observer = connect()
    with ThreadPoolExecutor() as pool:
        plan = pool.submit(top_plan, db, "SELECT id, sum(n + i) FROM ticks, generate_series(1, 50) i GROUP BY id")
        wait_until(lambda: value(observer, "SELECT count(*) FROM kappa.stat_activity WHERE rows_done > 0"), 60)
        for engine in engines(cluster):
            engine.kill()
        assert (plan.result()["Fallback"], plan.result()["Actual Rows"]) == ("the shared engine has ended", ROWS)
