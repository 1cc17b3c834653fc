"""Random tables, and statements that mix every kind of body with guards and unfused built-ins, against their twins;
and random plain SQL on the device against PostgreSQL.

KAPPA_EXAMPLES=500 makes a long run, and KAPPA_SEED=1000 starts the plain SQL from another seed.
"""

import os
import random

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from cache_support import cache, uncache_all
from join_queries import JOIN_TABLES, create_join_tables, fill_join_tables, random_join_query
from offload_support import answer, assert_agree, device_plans, offload, postgres_answer
from plain_queries import create_tables, fill_tables, random_query
from support import (
    assert_batched,
    assert_reduced,
    assert_same,
    configure,
    define,
    define_twins,
    twin,
    use_workers,
    value,
)
from twins import create_mines, define_sixty, outcome

EXAMPLES = int(os.environ.get("KAPPA_EXAMPLES", "10"))
FIRST_SEED = int(os.environ.get("KAPPA_SEED", "0"))
CALLS = st.sampled_from(["cuda_row", "cuda_row", "cuda_team", "cuda_host"])
FORMS = st.sampled_from(
    [
        "CASE WHEN {a} <> 0 THEN {f}({a}) ELSE {b} END",
        "CASE {a} WHEN 0 THEN {b} ELSE {f}({a}) END",
        "CASE WHEN {a} = 0 THEN {b} ELSE (60 / ({a})::numeric)::int4 END",
        "coalesce(nullif({a}, 2), {f}(nullif({b}, 0)))",
        "({a} = 0 OR {f}({a}) > {b})::int4",
        "({a} <> 0 AND {f}({a}) > {b})::int4",
        "CASE {a} WHEN {f}(nullif({b}, 0)) THEN 1 WHEN 1 THEN {b} END",
        "({a} IN (1, 2, NULL))::int4 + {b}",
        "{f}(length(({a})::text)) - {b}",
    ]
)
NUMBERS = st.recursive(
    st.sampled_from(["x", "y", "x - y", "(SELECT 3)"]),
    lambda inner: st.builds(lambda form, f, a, b: form.format(f=f, a=f"({a})", b=f"({b})"), FORMS, CALLS, inner, inner),
    max_leaves=3,
)
AGGREGATES = st.sampled_from(["count", "sum", "avg", "min", "max", "stddev", "var_pop", "cuda_total"])
KEYS = st.sampled_from(["x", "x, y", "label", "price", "ratio", "price, label", "cuda_row(id % 4 + 1)", "id > 0"])
QUERIES = {
    "rows": [
        "SELECT id, label, {a}, cuda_row(id) FROM t WHERE {b} > 0",
        "SELECT id, cuda_row(id), {a} FROM t WHERE {b} IS NOT NULL ORDER BY id LIMIT 40 OFFSET 5",
        "SELECT id, v, cuda_row(id) FROM t LEFT JOIN (SELECT id + 1 AS id, {a} AS v FROM t WHERE {b} < 9) s USING (id)",
        "SELECT id, k, cuda_row(id) FROM t FULL JOIN generate_series(-2, 2) k ON k = y AND {a} + k > {b}",
        "SELECT cuda_row(id) FROM t WHERE NOT EXISTS (SELECT FROM generate_series(-9, 9) k WHERE k = {a} AND {b} > k)",
    ],
    "aggregates": [
        "SELECT {f}({a}) FILTER (WHERE {b} > 0), {g}(y), max(cuda_row(id)) FROM t GROUP BY {key}",
        "SELECT {f}({a}), bool_and(x > 0), min(cuda_row(id)) FROM t WHERE {b} <> 1 GROUP BY {key} HAVING {g}(x) > 0",
        "SELECT {f}({a}), {g}(cuda_row(id)) FROM t WHERE {b} < 9",
        "SELECT {a}, {f}({b}), {g}(cuda_row(id)) FROM t GROUP BY 1, {key}",
    ],
}
# Statements whose plans stop early, go back, or rely on the places of their columns. {m} fails for some rows of mines,
# {a} for none, and {n} is a number of rows. Their rows, side effects and failures must be their twins'.
W = "WINDOW w AS ({partition} ORDER BY id)"
STATEMENTS = {
    "run condition": f"""SELECT * FROM (SELECT {{a}} AS v, id, s, {{rank}} OVER w AS n FROM mines {W}) z
        WHERE n <= {{n}}""",
    "run condition in a delete": f"""DELETE FROM mines WHERE id NOT IN (SELECT id FROM (
        SELECT {{call}}((lead(id) OVER w - id))::int8 AS v, {{rank}} OVER w AS n, id FROM mines {W}) z
        WHERE n <= {{n}} AND v > 0) RETURNING id""",
    "window argument": f"""SELECT * FROM (SELECT {{pick}}({{m}}) OVER w, {{rank}} OVER w AS n FROM mines {W}) z
        WHERE n < {{n}}""",
    "limit": "SELECT id, {a} FROM mines WHERE {m} IS NOT NULL ORDER BY id LIMIT {n}",
    "recursion": """WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i * 2 FROM r)
                    SELECT i FROM r WHERE {call}(i) < {n} LIMIT 1""",
    "semi join": "SELECT k FROM generate_series(1, {n}) k WHERE {exists} (SELECT FROM mines WHERE {m} * 0 + id >= k)",
    "min and max": "SELECT {call}({extreme}(id)) FROM mines WHERE {call}(id - 200) IS NOT NULL",
    "cursor": """DECLARE c {scroll} CURSOR FOR SELECT {call}(id) FROM {source};; FETCH {n} FROM c;; FETCH PRIOR FROM c;;
                 UPDATE {table} SET g = -1 WHERE CURRENT OF c RETURNING id;; FETCH LAST FROM c""",
    "random": """SELECT setseed(0.{n});; SELECT random(), {call}((random() * 9 + 1)::int4), {a} FROM mines LIMIT {n};;
                 SELECT random()""",
    "setting": """SELECT set_config('my.v', '1', true);;
                  SELECT set_config('my.v', id::text, true), {call}(current_setting('my.v')::int4) FROM mines""",
    "dropped column": """CREATE TABLE target (gone int4, v int4, w int4 GENERATED ALWAYS AS (v + 1) STORED);;
                         ALTER TABLE target DROP gone;;
                         INSERT INTO target SELECT n FROM cuda_counted(kappa.table('mines'));; TABLE target""",
    "foreign update": """{foreign};; UPDATE far SET d = {call}(id) WHERE id < {n};;
                         UPDATE far SET d = {call}(id + 1) WHERE id < 9 RETURNING id, d;; TABLE far""",
    "long condition": "SET LOCAL statement_timeout = '10s';; SELECT id FROM mines WHERE {terms}",
    "parameter in workers": """{workers};; SELECT length(s), sum({call}(length(s))) FILTER (WHERE id < (SELECT {n}))
                               FROM mines GROUP BY 1""",
    "parallel hash join": """{workers};; CREATE TABLE big AS SELECT generate_series(1, 40000) AS id;; ANALYZE big;;
        SET LOCAL work_mem = '64kB';; SET LOCAL enable_mergejoin = off;; SET LOCAL enable_nestloop = off;;
        SELECT a.id FROM big a WHERE a.id % 1000 < 1 AND {exists}
        (SELECT FROM big b WHERE b.id = a.id AND {call}(a.id + b.id) = 0)""",
}
WORKERS = {"parallel_setup_cost": 0, "parallel_tuple_cost": 0, "min_parallel_table_scan_size": 0}
WORKERS |= {"max_parallel_workers_per_gather": 3, "max_parallel_workers": 3, "parallel_leader_participation": "off"}
# A server is sent only the functions of the extensions that it is said to have.
FOREIGN_TABLE = """ALTER EXTENSION postgres_fdw ADD FUNCTION {call};;
    CREATE SERVER loop FOREIGN DATA WRAPPER postgres_fdw
    OPTIONS (host '{host}', dbname 'postgres', extensions 'postgres_fdw');;
    CREATE USER MAPPING FOR CURRENT_USER SERVER loop OPTIONS (user 'postgres');;
    CREATE FOREIGN TABLE far (id int4, d int4) SERVER loop OPTIONS (schema_name '{schema}', table_name 'mines')"""
SOURCES = {"mines": "mines", "mines WHERE id < 300 ORDER BY id": "mines", "parent": "parent"}
SOURCES |= {"mines WHERE now() > '2000-01-01'": "mines"}
HOLES = {
    "call": ["cuda_row", "cuda_team", "cuda_host"],
    "a": ["cuda_row(id)", "cuda_team(id)", "CASE WHEN d <> 0 THEN cuda_host(d) END"],
    "m": ["cuda_row(d)", "cuda_team(d)", "cuda_host(s::int4)", "cuda_team(1000 / d)"],
    "n": [3, 99, 40, 100, 250],
    "partition": ["PARTITION BY g", ""],
    "rank": ["row_number()", "rank()", "dense_rank()", "count(*)"],
    "pick": ["sum", "lag", "first_value", "array_agg"],
    "exists": ["EXISTS", "NOT EXISTS"],
    "extreme": ["min", "max"],
    "scroll": ["", "SCROLL"],
    "source": list(SOURCES),
    "term": ["cuda_team(id) = {0}", "cuda_row(id) = {0} AND s LIKE '%{0}'"],
}
# The number of rows, the seed of their values, and the share of NULLs among them.
TABLES = st.tuples(st.sampled_from([200, 65, 1, 0]), st.integers(0, 99), st.sampled_from([0.1, 0, 0.6, 1]))
SETTINGS = [(65536, 4, 0), (37, 1, 0), (16, 3, 2)]
# For plain SQL: the rows, the shares of NULLs and of extremes among their values, chunk_rows, workers, and the cache.
PLAIN_RUNS = [(200, 0.1, 0, 65536, 0, False), (260, 0.15, 0.04, 37, 2, False), (0, 0, 0, 100, 0, False)]
PLAIN_RUNS += [(210, 0.5, 0.02, 100, 0, True)]
JOIN_RUNS = [(48, 0.1, 0, 65536, 0, False), (60, 0.15, 0.08, 16, 2, False), (56, 0.05, 0.03, 37, 0, True)]
# How to create and fill the tables, which of them to cache, the runs, and the generator.
PLAIN_TOPICS = {
    "chains": (create_tables, fill_tables, ["t", "pieces"], PLAIN_RUNS, random_query),
    "joins": (create_join_tables, fill_join_tables, JOIN_TABLES, JOIN_RUNS, random_join_query),
}
PLANNER_SETTINGS = [
    "SET LOCAL join_collapse_limit = 1; SET LOCAL from_collapse_limit = 1",
    "SET LOCAL geqo_threshold = 3",
    "SET LOCAL enable_partitionwise_join = on; SET LOCAL enable_partitionwise_aggregate = on",
    "SET LOCAL enable_hashjoin = off; SET LOCAL enable_hashagg = off; SET LOCAL enable_seqscan = off",
    "SET LOCAL kappa.offload = auto; SET LOCAL cpu_tuple_cost = 500; SET LOCAL cpu_operator_cost = 100",
]
PLANNED_STATEMENTS = [
    *["{}"] * 4,
    "DECLARE c SCROLL CURSOR FOR {}",
    "INSERT INTO few SELECT length(q::text) FROM ({}) q",
    "UPDATE few SET n = length(q::text) FROM ({}) q",
    "SELECT FROM few, ({}) q FOR UPDATE OF few",
]


@pytest.fixture
def functions(db):
    define_sixty(db)
    define_twins(db, "plus(a int4, b int4) RETURNS int4", "return a + b;", "a + b")
    for prefix in ["cuda", "sql"]:
        db.execute(f"""
            CREATE AGGREGATE {prefix}_total(int4)
            (STYPE = int4, SFUNC = {prefix}_plus, COMBINEFUNC = {prefix}_plus, PARALLEL = SAFE)""")
    db.execute("CREATE TABLE t (id int4, label text, x int4, y int4, price numeric, ratio float8)")


def fill_table(db, count, seed, nulls):
    generator = random.Random(seed)
    domains = [["a", "b", "", "a "], range(-2, 5), range(-1, 4), ["1", "1.0", "2.50", "2.5"], ["0", "-0", "NaN", "1"]]
    db.execute("TRUNCATE t")
    with db.cursor().copy("COPY t FROM STDIN") as copy:
        for row in range(count):
            copy.write_row([row + 1, *(None if generator.random() < nulls else generator.choice(d) for d in domains)])
    db.execute("ANALYZE t")


@pytest.mark.timeout(120 + 5 * EXAMPLES)
@pytest.mark.usefixtures("functions")
@pytest.mark.parametrize("topic", QUERIES)
@settings(
    max_examples=EXAMPLES,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(data=st.data())
def test_random_queries(db, topic, data):
    form, key, f, g, a, b = data.draw(
        st.tuples(st.sampled_from(QUERIES[topic]), KEYS, AGGREGATES, AGGREGATES, NUMBERS, NUMBERS)
    )
    query = form.format(a=f"({a})", b=f"({b})", f=f, g=g, key=key)
    fill_table(db, *data.draw(TABLES))
    for chunk_rows, streams, workers in SETTINGS:
        configure(db, chunk_rows=chunk_rows, streams=streams, enable_batching="on")
        use_workers(db, workers, "t")
        (assert_reduced if topic == "aggregates" else assert_batched)(db, query)
        assert_same(db, query)

    # Each call now makes its own round trip.
    db.execute("DELETE FROM t WHERE id > 20")
    configure(db, enable_batching="off")
    assert_same(db, query)


@pytest.mark.timeout(120 + 5 * EXAMPLES)
@pytest.mark.usefixtures("functions")
@pytest.mark.parametrize("shape", STATEMENTS)
def test_random_statements(db, cluster, require_extension, shape):
    create_mines(db)
    db.execute(
        "CREATE TABLE parent (LIKE mines); CREATE TABLE child () INHERITS (parent); INSERT INTO child TABLE mines"
    )
    db.execute("VACUUM mines")
    use_workers(db, 0)
    if "cuda_counted" in STATEMENTS[shape]:
        counted = "counted(t kappa.input) RETURNS TABLE (n int4)"
        define(db, f"cuda_{counted}", "#pragma kappa input t(id int4)\n#pragma kappa row\nemit(t.id);")
        db.execute(f"CREATE FUNCTION sql_{counted} LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT id FROM mines; END'")
    if "{foreign}" in STATEMENTS[shape]:
        require_extension("postgres_fdw")
    generator = random.Random(shape)
    for _ in range(max(EXAMPLES // 3, 1)):
        holes = {name: generator.choice(choices) for name, choices in HOLES.items()}
        script = STATEMENTS[shape].format(
            **holes,
            foreign=FOREIGN_TABLE.format(
                host=cluster.host, schema=value(db, "SELECT current_schema()"), call=holes["call"]
            ),
            table=SOURCES[holes["source"]],
            terms=" OR ".join(holes["term"].format(i) for i in range(generator.randrange(12, 16))),
            workers=";;".join(f"SET LOCAL {name} = {setting}" for name, setting in WORKERS.items()),
        )
        configure(db, chunk_rows=generator.choice([65536, 37, 1000]))
        expected = outcome(db, twin(script))
        assert not isinstance(expected[-1], str) or expected[-1][:2] in ("22", "P0", "24"), script
        assert outcome(db, script) == expected, script


def plain_cases(db, topic, count):
    """Yield `count` queries with PostgreSQL's answers, once for each of the topic's runs."""
    create, fill, tables, runs, generate = PLAIN_TOPICS[topic]
    create(db)
    configure(db, offload="always")
    db.execute("SET jit = off")
    for rows, nulls, rare, chunk_rows, workers, is_cached in runs:
        fill(db, rows, nulls, rare)
        configure(db, chunk_rows=chunk_rows)
        use_workers(db, workers)
        for table in tables if is_cached else []:
            cache(db, table)
        for query in map(generate, range(FIRST_SEED, FIRST_SEED + count)):
            expected = postgres_answer(db, query)
            assert not expected.error or expected.error.startswith("22"), f"{expected.message} in {query}"
            yield query, expected
    uncache_all(db)


@pytest.mark.timeout(120 + 15 * EXAMPLES)
@pytest.mark.parametrize(("topic", "count"), [("chains", EXAMPLES), ("joins", max(EXAMPLES // 3, 3))])
def test_random_plain_sql(db, topic, count):
    plans = []
    for query, expected in plain_cases(db, topic, count):
        assert_agree(answer(db, query), expected, query)
        plans.append([] if expected.error else [plan for plan in device_plans(db, query) if "Fallback" not in plan])
    assert sum(map(bool, plans)) > len(plans) / 2, "most queries should run on the device"
    sign = {"chains": "Device Input", "joins": "Build Side"}[topic]
    assert sign in str(plans), f"some should be {topic}"


@pytest.mark.timeout(120 + 5 * EXAMPLES)
@pytest.mark.parametrize(("topic", "count"), [("chains", 6 * EXAMPLES), ("joins", 3 * EXAMPLES)])
def test_random_plain_sql_through_its_fallback(db, topic, count):
    """A plan that was made for the device runs with kappa.offload off. That compiles nothing, so there can be more."""
    offloaded = []
    for query, expected in plain_cases(db, topic, count):
        db.execute(f"DEALLOCATE ALL; PREPARE p AS {query}")
        plan = answer(db, "EXPLAIN (VERBOSE) EXECUTE p")
        assert plan.error in (None, expected.error), f"{plan.message} in {query}"
        offloaded.append("KappaPlan" in str(plan.rows))
        with offload(db, "off"):
            assert_agree(answer(db, query, "EXECUTE p"), expected, query)
    assert sum(offloaded) > len(offloaded) / 2


@pytest.mark.timeout(120 + EXAMPLES)
def test_random_plain_sql_is_planned(db):
    """Planning alone takes milliseconds, so it can meet many more shapes than execution."""
    create_join_tables(db)
    fill_join_tables(db, 48, 0.1, 0)
    cache(db, "facts")
    configure(db, offload="always")
    for seed in range(FIRST_SEED, FIRST_SEED + 30 * EXAMPLES):
        generator = random.Random(f"plan {seed}")
        statement = generator.choice(PLANNED_STATEMENTS).format(random_join_query(seed))
        changes = "; ".join(generator.sample(PLANNER_SETTINGS, generator.randint(0, 2)))
        use_workers(db, generator.choice([0, 2]))
        script = f"{changes}; EXPLAIN (VERBOSE, FORMAT {generator.choice(['text', 'json'])}) {statement}"
        plan = answer(db, script)
        assert not plan.error, f"{plan.message} in {script}"
    uncache_all(db)
