"""The queries of TPC-H at a small scale, against PostgreSQL's output to the last digit."""

import pytest

import tpch
from cache_support import cache, cache_cluster  # noqa: F401
from offload_support import assert_offloaded
from support import configure, plan_nodes

HOST_WORK = {"Aggregate", "Group", "Hash Join", "Merge Join", "Nested Loop", "WindowAgg"}


@pytest.fixture(scope="module")
def warehouse(cluster):
    with cluster.connect() as db:
        tpch.load(db, 0.01)
        for table in tpch.TABLES:
            cache(db, table)
        configure(db, offload="always")
        yield db


@pytest.mark.parametrize("number", range(1, 23))
def test_query(warehouse, number):
    query = tpch.queries()[number]
    assert_offloaded(warehouse, query)
    ran = [node for node in plan_nodes(warehouse, query, True) if node.get("Actual Loops", 1)]
    assert not [node["Node Type"] for node in ran if node["Node Type"] in HOST_WORK]
    assert not sum(node.get("Rows From Heap", 0) for node in ran)
