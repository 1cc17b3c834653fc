"""Subqueries that become left joins, and CTEs that are read in slices, against PostgreSQL's own answers."""

import os
import random

import pytest

from cache_support import cache, uncache_all
from offload_support import (
    answer,
    assert_agree,
    assert_falls_back,
    assert_like_postgres,
    assert_offloaded,
    assert_wholly_offloaded,
    device_plans,
    has_subplan,
    not_offloaded,
    postgres_answer,
)
from support import column, configure, plan_nodes


@pytest.fixture
def db(db):
    """Shop 0 has sales and is no shop, shop 6 has none, and both tables have a NULL key."""
    db.execute("""
        CREATE TABLE sales AS
        SELECT i AS id, nullif(i % 6, 5) AS shop, 2020 + i % 4 AS year, ('clerk ' || i % 7)::varchar AS clerk,
               (CASE WHEN i % 9 > 0 THEN (i * 79 % 203 - 50) / 10.0 END)::numeric(9, 2) AS price
        FROM generate_series(1, 120) i;
        CREATE TABLE shops AS
        SELECT i AS id, nullif(i, 7)::int8 AS shop, 2019 + i AS year, 'clerk ' || i * 2 AS clerk,
               (i * 3 - 6)::numeric(5, 1) AS price
        FROM generate_series(1, 7) i;
        CREATE VIEW yearly AS
        SELECT min(id) AS id, shop, year, clerk, sum(price * 2) AS price FROM sales GROUP BY shop, year, clerk;
        CREATE VIEW inverted AS SELECT shop, 10 / shop AS share FROM sales;
        ANALYZE sales, shops""")
    configure(db, offload="always")
    return db


def assert_joined(db, query):
    assert not has_subplan(db, query), query
    assert_wholly_offloaded(db, query)


COUNT = "(SELECT count(*) FROM sales WHERE shop = o.shop)"
EXISTS = "EXISTS (SELECT FROM sales WHERE shop = o.shop AND id > 117)"


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT id, {COUNT}, (SELECT coalesce(sum(price), 7) / 2 FROM sales WHERE clerk = o.clerk) FROM shops o",
        f"SELECT year > 2022, sum({COUNT}), count(*) FILTER (WHERE {EXISTS}) FROM shops o GROUP BY 1",
        f"SELECT id FROM shops o WHERE {COUNT} = 0",
        f"SELECT id FROM shops o WHERE {EXISTS} OR id IN (SELECT shop FROM sales WHERE id < 2) OR year = 2025",
        f"SELECT s.id, {COUNT} FROM sales s LEFT JOIN shops o USING (id) WHERE s.id < 9 OR NOT {EXISTS}",
        "SELECT id FROM shops o WHERE price < (SELECT avg(price) FROM yearly WHERE shop = o.shop)",
        """WITH totals AS (SELECT shop, clerk, sum(price) AS total FROM sales GROUP BY 1, 2)
           SELECT shop, clerk FROM totals o WHERE total > (SELECT avg(total) * 1.2 FROM totals WHERE shop = o.shop)""",
    ],
)
def test_a_subquery_becomes_a_join(db, query):
    assert_joined(db, query)


@pytest.mark.parametrize(
    "query",
    [
        # Only shop 0 fails, and no row asks for it.
        "SELECT (SELECT max(share) FROM inverted WHERE shop = o.shop) FROM shops o",
        "SELECT (SELECT count(*) FILTER (WHERE 1 / shop > 0) FROM sales WHERE shop = o.shop) FROM shops o",
        "WITH v AS (TABLE inverted) SELECT (SELECT max(share) FROM v WHERE shop = o.shop) FROM shops o",
        # Shop 6 is dropped first.
        f"SELECT id, 1 / {COUNT} FROM shops o ORDER BY id LIMIT 2",
        "SELECT id, (SELECT 1 / count(*) FROM sales WHERE shop = o.shop) FROM shops o ORDER BY id LIMIT 2",
        f"SELECT 1 FROM shops o JOIN sales s ON s.id = 1 / (o.id - 6) WHERE {COUNT} > 0",
        f"SELECT 1 FROM (SELECT id, {COUNT} AS n FROM shops o) o JOIN sales s ON s.id = 1 / (o.id - 6) WHERE n > 0",
        # NULL is not false here.
        "SELECT id FROM shops WHERE NOT (id = 1 OR shop IN (SELECT shop FROM sales))",
        "SELECT id, shop IN (SELECT shop FROM sales) FROM shops",
        # These belong to a group.
        f"SELECT shop, {COUNT} FROM shops o GROUP BY shop",
        f"SELECT percentile_disc({COUNT} / 99.0) WITHIN GROUP (ORDER BY id) FROM shops o GROUP BY shop",
        f"SELECT array_agg({COUNT}) FROM (SELECT * FROM shops ORDER BY id DESC) o",
    ],
)
def test_where_a_join_would_differ_the_subquery_stays(db, query):
    assert has_subplan(db, query)
    assert_like_postgres(db, query)


def test_a_lookup_by_a_primary_key_becomes_a_join(db):
    query = "SELECT sum(price * (SELECT price FROM shops WHERE id = s.shop AND year > 2020)) FROM sales s"
    for key in ("PRIMARY KEY (id, shop)", "PRIMARY KEY (id) DEFERRABLE"):
        with db.transaction(force_rollback=True):
            db.execute(f"DELETE FROM shops WHERE shop IS NULL; ALTER TABLE shops ADD {key}")
            assert has_subplan(db, query)
    db.execute("ALTER TABLE shops ADD PRIMARY KEY (id)")
    assert_joined(db, query)
    assert_joined(db, "SELECT id, (SELECT clerk FROM shops WHERE id = s.shop) FROM sales s")
    db.execute("CREATE TABLE more () INHERITS (shops); INSERT INTO more TABLE shops")
    assert answer(db, query).error == "21000"


def test_auto_joins_only_if_the_fallback_would_not_be_slower(db):
    db.execute("""CREATE TABLE visits AS SELECT i / 8 AS shop FROM generate_series(1, 400000) i;
                  CREATE TABLE towns AS SELECT i AS shop FROM generate_series(1, 480) i;
                  ANALYZE visits, towns; SET max_parallel_workers_per_gather = 0""")
    cache(db, "visits")
    configure(db, offload="auto")
    query = "SELECT shop, (SELECT count(*) FROM visits WHERE shop = o.shop) FROM towns o"
    assert not has_subplan(db, query)
    db.execute("CREATE INDEX ON visits (shop)")
    assert has_subplan(db, query)
    uncache_all(db)


def test_auto_keeps_a_join_that_an_index_does_better_than_the_device(db):
    db.execute("""CREATE TABLE lines AS SELECT i % 10000 AS part, i % 47 AS quantity FROM generate_series(1, 800000) i;
                  CREATE TABLE parts AS SELECT i AS part, i % 3000 AS brand FROM generate_series(1, 10000) i;
                  CREATE INDEX ON lines (part); CREATE UNIQUE INDEX ON parts (part); ANALYZE lines, parts;
                  SET max_parallel_workers_per_gather = 0""")
    cache(db, "sales")
    configure(db, offload="auto")
    query = """SELECT sum(quantity) FROM lines l JOIN parts p USING (part)
               WHERE brand = 7 AND quantity < (SELECT avg(quantity) FROM lines WHERE part = p.part)"""
    assert not has_subplan(db, query) and not device_plans(db, query)
    assert_agree(answer(db, query), postgres_answer(db, query), query)
    assert has_subplan(db, query.replace("sum(quantity)", "sum(quantity + random())"))
    uncache_all(db)
    assert has_subplan(db, query)


def test_a_join_on_two_keys_is_not_expected_to_give_one_row(db):
    """PostgreSQL would then put a nested loop above it. A lack of memory makes its plan run, and so show."""
    db.execute("""CREATE TABLE stock AS SELECT i / 4 AS part, i * 7 % 1000 AS depot, i % 90 AS held
                  FROM generate_series(1, 40000) i;
                  CREATE TABLE lines AS SELECT part, depot, n * 20 AS quantity FROM stock, generate_series(1, 3) n;
                  CREATE INDEX ON lines (part); ANALYZE stock, lines; SET max_parallel_workers_per_gather = 0""")
    configure(db, device_memory_limit="1MB")
    query = """SELECT count(*) FROM stock s
               WHERE held > (SELECT avg(quantity) FROM lines WHERE part = s.part AND depot = s.depot)"""
    assert_falls_back(db, query, "kappa.device_memory_limit")
    (join,) = [node for node in plan_nodes(db, query, analyze=True) if "Inner Unique" in node]
    assert join["Actual Rows"] / 3 < join["Plan Rows"] < join["Actual Rows"] * 3


def test_a_sum_that_nobody_asks_for_does_not_overflow(db):
    db.execute("CREATE TABLE huge AS SELECT 0 AS shop, 9e131071 AS x FROM shops; CREATE VIEW shown AS TABLE huge")
    assert_like_postgres(db, "SELECT (SELECT sum(x) FROM shown WHERE shop = o.shop) FROM shops o")


@pytest.mark.parametrize(
    "dropped",
    [
        "WITH unread AS (SELECT FROM shops o WHERE id < {}) SELECT {live} FROM shops o",
        "SELECT CASE WHEN false THEN {} END, {live} FROM shops o",
        "SELECT coalesce(1, {}), {live} FROM shops o",
        "SELECT {live} FROM shops o WHERE true OR id < {}",
        "SELECT {live} FROM shops o WHERE false AND id < {}",
        "SELECT {live} FROM shops o WHERE NULL::int < {}",
        "SELECT n FROM (SELECT {} AS unread, {live} AS n FROM shops o) s",
        "SELECT {live} FROM shops o WHERE EXISTS (SELECT {} FROM shops o)",
    ],
)
@pytest.mark.parametrize(
    "failing",
    [
        "(SELECT max(id) FROM sales WHERE shop = o.shop AND id > 1 / 0)",
        "(SELECT max(id) + 1 / 0 FROM sales WHERE shop = o.shop)",
        "(SELECT year FROM sales WHERE id = o.id AND year > 1 / 0)",
    ],
)
def test_a_constant_that_postgres_never_folds_raises_nothing(db, dropped, failing):
    db.execute("ALTER TABLE sales ADD PRIMARY KEY (id)")
    assert_like_postgres(db, dropped.format(failing, live=COUNT))


def test_only_a_failing_constant_keeps_a_subquery(db):
    query = "SELECT {live} FROM shops o WHERE {} AND id NOT IN (SELECT id FROM sales WHERE id > 6 / {})"
    assert_like_postgres(db, query.format("false", 0, live=COUNT))
    assert answer(db, query.format("true", 0, live=COUNT)).error == "22012"
    assert_joined(db, query.format("true", 2, live=COUNT))


def test_a_value_fails_for_the_same_rows(db):
    query = f"SELECT 100 / {COUNT} FROM shops o WHERE id < {{}}"
    assert_joined(db, query.format(5))
    assert answer(db, query.format(9)).error == "22012"


@pytest.mark.parametrize(
    "subquery",
    [
        "SELECT DISTINCT 0 * (1 / (id - {})) FROM shops",
        "SELECT id FROM shops ORDER BY 9 / (id - {}), id LIMIT 1",
        "SELECT count(*) FROM generate_series(1, 9) i, shops WHERE i = id AND (9 / (id - {}))::text ~ '1'",
        "SELECT id FROM shops WHERE id <= 2 - {} / 9 ORDER BY -id",
    ],
)
def test_a_subquery_that_keeps_rows_runs_first_and_fails_only_if_needed(db, subquery):
    def query(divisor, below):
        return f"SELECT sum(CASE WHEN id < {below} THEN ({subquery.format(divisor)}) END) FROM sales"

    assert_offloaded(db, query(9, 50))
    assert_falls_back(db, query(5, 0), "a subquery has failed")
    assert answer(db, query(5, 50)).error == ("22012" if "(id -" in subquery else "21000")


def test_privileges_and_row_security_hold_in_a_subquery(db):
    [schema] = column(db, "SELECT current_schema()")
    query = f"SELECT id, {COUNT} FROM shops o"
    db.execute(f"""CREATE ROLE {schema}_reader; GRANT USAGE ON SCHEMA {schema} TO {schema}_reader;
                   GRANT SELECT ON shops TO {schema}_reader; SET ROLE {schema}_reader""")
    assert answer(db, query).error == "42501"
    db.execute(f"""RESET ROLE; GRANT SELECT ON sales TO {schema}_reader; ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
                   CREATE POLICY few ON sales USING (id < 3); SET ROLE {schema}_reader""")
    assert sum(count for _, count in db.execute(query)) == 2
    db.execute("RESET ROLE")


SLICES = """
    WITH totals AS {} (
        SELECT 's' AS kind, shop, year, sum({}) AS total FROM sales GROUP BY 2, 3
        UNION ALL SELECT 'o', id, year, sum(price) FROM shops GROUP BY 2, 3)
    SELECT shop, b.total FROM totals a JOIN totals b USING (shop)
    WHERE a.kind = 's' AND b.kind = 's' AND a.year = 2020 AND b.year = 2020 + 2 AND {} > 0.5 ORDER BY 1 LIMIT 3"""


def test_each_reader_of_a_cte_computes_only_its_slice(db):
    def stores_rows(query):
        return any(node.get("Subplan Name") == "CTE totals" for node in plan_nodes(db, query))

    query = SLICES.format("", "price", "b.total / nullif(a.total, 0)")
    assert not stores_rows(query)
    assert "Union" not in str(assert_wholly_offloaded(db, query))
    assert stores_rows(SLICES.format("MATERIALIZED", "price", "b.total"))
    failing = SLICES.format("", "price / (year - 2021)", "b.total")
    assert answer(db, failing).error == postgres_answer(db, failing).error == "22012"


ORDERED = "SELECT id FROM sales s JOIN shops o USING (id) WHERE {} > 0 ORDER BY id LIMIT 1"


@pytest.mark.parametrize(
    ("quotient", "is_safe"),
    [
        ("CASE WHEN o.price > 0 THEN s.price / o.price ELSE 1 END", True),
        ("CASE WHEN o.price = 0 THEN 1 ELSE s.price / o.price END", True),
        ("(s.id + 0.5) / 2 + o.id / 2", True),
        ("CASE WHEN o.price >= 0 THEN s.price / o.price ELSE 1 END", False),
        ("CASE WHEN o.price > 0 THEN 1 ELSE -s.price / o.price END", False),
        ("CASE WHEN s.price <> 0 THEN -s.price / o.price END", False),
    ],
)
def test_only_a_division_that_can_fail_keeps_an_ordered_plan(db, quotient, is_safe):
    """The price of shop 2 is 0."""
    db.execute("CREATE INDEX ON sales (id); CREATE INDEX ON shops (id); SET enable_seqscan = off")
    query = ORDERED.format(quotient)
    assert ("could fail" in not_offloaded(db, query)) != is_safe
    assert_like_postgres(db, query)


@pytest.mark.parametrize(
    ("condition", "is_safe"),
    [("h.id <> n.k + 0.5", True), ("9 / (n.k - 99) < 1", False), ("h.id > 9 / (n.k - 99)", False),
     ("h.id = n.k + 0 / n.k", False)],
)  # fmt: skip
def test_only_a_join_of_postgresql_that_can_fail_keeps_an_ordered_plan(db, condition, is_safe):
    """The device has no inet, so PostgreSQL makes that join for it."""
    db.execute("""CREATE TABLE hosts AS SELECT id, '10.0.0.0'::inet + id AS address FROM sales;
                  CREATE TABLE nets AS SELECT id AS k, address FROM hosts;
                  CREATE INDEX ON sales (id); CREATE INDEX ON hosts (id); CREATE INDEX ON nets (address);
                  ANALYZE hosts, nets; SET enable_seqscan = off; SET enable_hashjoin = off""")
    query = f"""SELECT id FROM sales JOIN hosts h USING (id) JOIN nets n USING (address)
                WHERE {condition} ORDER BY id LIMIT 1"""
    assert ("could fail" in not_offloaded(db, query)) != is_safe
    assert_like_postgres(db, query)


KEYS = ["shop", "shop", "year", "clerk", "id", "price"]
CALLS = ["count(*)", "count({0}.price)", "sum({0}.price)", "max({0}.id)", "coalesce(avg({0}.price), 1) * 2"]
CALLS += ["count(DISTINCT {0}.clerk)", "min({0}.year) FILTER (WHERE {0}.id > 4)", "count(*) * 1.5 + max({0}.price)"]


class Writer:
    """Every source has the same columns."""

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.count = 0

    def source(self, depth):
        self.count += 1
        alias = f"t{self.count}"
        if depth == 0 or self.draw.random() < 0.7:
            return f"{self.draw.choice(['sales', 'sales', 'shops', 'shops', 'yearly', 'both_'])} {alias}", [alias]
        tables, [first, *_] = self.tables(depth - 1)
        columns = ", ".join(f"{first}.{name}" for name in ("id", "shop", "year", "clerk"))
        return f"(SELECT {columns}, {self.scalar([first], depth - 1)} AS price FROM {tables}) {alias}", [alias]

    def tables(self, depth):
        left, aliases = self.source(depth)
        if self.draw.random() < 0.6:
            return left, aliases
        right, [alias] = self.source(depth)
        join = self.draw.choice(["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
        key = self.draw.choice(["id", "id", "shop"])
        condition = self.draw.choice([f"USING ({key})", f"ON {aliases[0]}.{key} = {alias}.{key}"])
        return f"{left} {join} {right} {condition}", [*aliases, alias]

    def inner(self, outer, depth, key_count):
        tables, aliases = self.tables(depth)
        terms = [
            " = ".join(self.draw.sample([f"{self.draw.choice(side)}.{key}" for side in (outer, aliases)], 2))
            for key in self.draw.sample(KEYS, key_count)
        ]
        terms += [self.condition(aliases, depth - 1)] * (not terms or self.draw.random() < 0.5)
        return f"FROM {tables} WHERE {' AND '.join(terms)}", self.draw.choice(aliases)

    def scalar(self, outer, depth):
        if self.draw.random() < 0.15:
            return f"(SELECT price FROM shops WHERE id = {self.draw.choice(outer)}.shop AND year > 2020)"
        rest, alias = self.inner(outer, depth, self.draw.choice([1, 1, 2]))
        return f"(SELECT {self.draw.choice(CALLS).format(alias)} {rest})"

    def condition(self, outer, depth):
        own, key = self.draw.choice(outer), self.draw.choice(KEYS)
        form = self.draw.randrange(7) if depth >= 0 else 0
        if form == 0:
            return own + self.draw.choice([".id < 5", ".year = 2022", ".price > 0", ".shop IS NULL"])
        if form == 1:
            return f"EXISTS (SELECT {self.inner(outer, depth, self.draw.choice([1, 2]))[0]})"
        if form == 2:
            rest, alias = self.inner(outer, depth, self.draw.choice([0, 0, 1]))
            return f"{own}.{key} IN (SELECT {alias}.{key} {rest})"
        if form == 3:
            return self.scalar(outer, depth) + self.draw.choice([" = 0", " IS NULL", f" > {own}.id"])
        joined = self.draw.choice([" OR ", " OR ", " AND "]).join(self.condition(outer, depth - i) for i in (0, 1))
        return f"{'NOT ' * (self.draw.random() < 0.2)}({joined})"

    def query(self):
        depth = self.draw.choice([0, 0, 1])
        tables, aliases = self.tables(depth)
        own = self.draw.choice(aliases)
        value = self.draw.choice([self.scalar(aliases, depth), f"({self.condition(aliases, 0)})::int4", f"{own}.price"])
        rest = f"FROM {tables}" + f" WHERE {self.condition(aliases, depth)}" * (self.draw.random() < 0.6)
        shapes = [
            f"{own}.id, {value} {rest}",
            f"{own}.year, count(*), sum({value}) {rest} GROUP BY {self.draw.choice(['1', 'ROLLUP (1)'])}",
            f"{own}.id, rank() OVER (ORDER BY {value}) {rest}",
        ]
        return f"WITH both_ AS (TABLE sales UNION ALL TABLE yearly) SELECT {self.draw.choice(shapes)}"


def test_random_subqueries(db):
    first = int(os.environ.get("KAPPA_SEED", 0))
    db.execute("SET jit = off; ALTER TABLE shops ADD PRIMARY KEY (id)")
    joined = 0
    for seed in range(first, first + int(os.environ.get("KAPPA_EXAMPLES", 4))):
        query = Writer(seed).query()
        expected = postgres_answer(db, query)
        assert not expected.error, f"{expected.message} in {query}"
        assert_agree(answer(db, query), expected, f"seed {seed}: {query}")
        joined += "'Join Type': 'Left'" in str(device_plans(db, query, analyze=False)) and not has_subplan(db, query)
    assert joined
