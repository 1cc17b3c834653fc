"""Random plain SQL in bulk. Compiling takes the time, so each shape runs with many literals and many data sets.

KAPPA_QUERIES says how many queries to run, and KAPPA_SEED is the first shape. A failure names its seed and data set.
"""

import math
import os
import random

import pytest

from cache_support import cache, uncache_all
from join_queries import JOIN_TABLES, create_join_tables, fill_join_tables, random_join_query
from offload_support import answer, assert_agree, device_plans, postgres_answer
from support import configure, use_workers

QUERIES = int(os.environ.get("KAPPA_QUERIES", "18"))
FIRST_SEED = int(os.environ.get("KAPPA_SEED", "0"))
# Both the data sets and the literals for each shape.
SPREAD = int(os.environ.get("KAPPA_SPREAD", min(max(round(QUERIES ** (1 / 3)), 3), 25)))
SHAPES = math.ceil(QUERIES / SPREAD**2)
SHAPES_PER_TEST = 10


def prepare_data_set(db, number):
    generator = random.Random(number)
    uncache_all(db)
    count = 3 if number % 8 == 7 else 56  # which leaves dims empty
    fill_join_tables(db, count, generator.choice([0, 0.1, 0.1, 0.5]), [0, 0.02, 0, 0.1][number % 4], number)
    configure(db, chunk_rows=generator.choice([16, 37, 65536]))
    use_workers(db, 2 if number % 5 == 2 else 0)
    for table in JOIN_TABLES:
        if generator.random() < 0.5:
            cache(db, table)


@pytest.mark.timeout(600 + SHAPES_PER_TEST * SPREAD**2)
@pytest.mark.parametrize("first", range(FIRST_SEED, FIRST_SEED + SHAPES, SHAPES_PER_TEST))
def test_shapes(db, connect, first):
    create_join_tables(db)
    configure(db, offload="always")
    db.execute("SET jit = off")
    # Without forced workers, which PostgreSQL would start anew for each row of a correlated subquery.
    reference = connect("-c jit=off")
    has_run_on_device = False
    for data_set in range(first, first + SPREAD):
        prepare_data_set(db, data_set)
        for seed in range(first, min(first + SHAPES_PER_TEST, FIRST_SEED + SHAPES)):
            for variant in range(SPREAD):
                query = random_join_query(seed, SPREAD * data_set + variant)
                expected = postgres_answer(reference, query)
                assert not expected.error or expected.error.startswith("22"), f"{expected.message} in {query}"
                assert_agree(answer(db, query), expected, f"seed {seed} over data set {data_set}: {query}")
                if not has_run_on_device and not expected.error:
                    has_run_on_device = any("Fallback" not in plan for plan in device_plans(db, query))
    uncache_all(db)
    assert has_run_on_device
