"""Plain SQL on the device: when it goes there, and that it gives PostgreSQL's rows."""

import math
import random

import pytest

from cache_support import cache, uncache_all
from offload_support import (
    CHAIN,
    QUOTIENTS,
    SUMMARY,
    answer,
    assert_agree,
    assert_like_postgres,
    assert_offloaded,
    create_readings,
    device_plans,
    not_offloaded,
    offload,
    operators,
    postgres_answer,
)
from support import (
    collect_notices,
    column,
    configure,
    create_parts,
    create_points,
    define_same,
    fails,
    kappa_nodes,
    ordinary_role,
    plan_nodes,
    rows,
    use_workers,
    value,
    wait_until,
)

MATH = "SELECT id, exp(v), ln(v), power(v, 1.7), sin(v) FROM readings WHERE v > 0"


@pytest.fixture(autouse=True)
def readings(db):
    create_readings(db)
    configure(db, offload="always", chunk_rows=128)
    use_workers(db, 0)


def test_any_role_needs_only_its_rights_on_the_table(db):
    with ordinary_role(db) as role:
        db.execute(f"GRANT SELECT (sensor, v) ON readings TO {role}; SET ROLE {role}")
        with fails("42501"):
            define_same(db)
        configure(db, offload="always", device_math="off")
        plan = assert_offloaded(db, SUMMARY)
        assert (operators(plan), plan["Device Rows"], plan["Device Filter"]) == (
            ["Aggregate"],
            4,
            ["(v > '0'::double precision)"],
        )
        assert "Aggregate" not in [node["Node Type"] for node in plan_nodes(db, SUMMARY, analyze=True)]
        with fails("42501"):
            db.execute(QUOTIENTS)


@pytest.mark.parametrize("mode", ["off", "auto"])
def test_small_queries_stay_in_postgres(db, mode):
    configure(db, offload=mode)
    for query in (SUMMARY, QUOTIENTS, CHAIN):
        assert not kappa_nodes(plan_nodes(db, query))


def test_a_database_without_the_extension_is_left_alone(db, cluster):
    name = value(db, "SELECT current_schema()")
    db.execute(f"CREATE DATABASE {name}")
    with cluster.connect(name) as other:
        create_readings(other)
        configure(other, offload="always")
        assert not kappa_nodes(plan_nodes(other, SUMMARY))
    db.execute(f"DROP DATABASE {name} (FORCE)")


def test_auto_compiles_for_a_large_query_in_the_background(db):
    assert_offloaded(db, SUMMARY)
    db.execute("DROP TABLE readings")
    create_readings(db, 150_000)
    db.execute("CREATE INDEX ON readings (id)")
    configure(db, offload="auto", chunk_rows=65536)
    assert not kappa_nodes(plan_nodes(db, SUMMARY.replace("v > 0", "id = 7")))

    # The compile cache outlives the run, so this needs a shape that no run has had.
    terms = "".join(random.choice([" + v", " - v", " + id", " - id"]) for _ in range(12))
    query = f"SELECT sensor, sum(v{terms}) FROM readings GROUP BY 1"
    assert [plan.get("Fallback") for plan in device_plans(db, query)] == ["the program is being compiled"]
    assert_like_postgres(db, query)
    wait_until(lambda: "Fallback" not in device_plans(db, query)[0], seconds=100)
    assert_offloaded(db, query)


def test_a_prepared_statement_follows_the_settings_and_its_parameter(db):
    db.execute(f"SET plan_cache_mode = force_generic_plan; PREPARE p(float8) AS {SUMMARY.replace('> 0', '> $1')}")
    for mode, least in [("always", "0"), ("off", "5"), ("always", "NULL"), ("always", "20")]:
        query = SUMMARY.replace("> 0", f"> {least}")
        configure(db, offload=mode)
        ran = [plan for plan in device_plans(db, f"EXECUTE p({least})") if "Fallback" not in plan]
        assert len(ran) == (mode == "always")
        assert_agree(answer(db, query, f"EXECUTE p({least})"), postgres_answer(db, query), query)


def test_inexact_functions_move_only_with_device_math(db):
    expected = postgres_answer(db, MATH)
    assert "kappa.device_math" in not_offloaded(db, MATH)
    assert "exp" not in str([plan.get("Device Output") for plan in device_plans(db, MATH, analyze=False)])
    assert_agree(answer(db, MATH), expected, MATH)

    configure(db, device_math="on")
    db.execute(f"PREPARE p AS {MATH}")
    (plan,) = device_plans(db, "EXECUTE p")
    assert "Fallback" not in plan and not not_offloaded(db, MATH)
    assert [call.split("(")[0] for call in plan["Device Output"]] == ["exp", "ln", "power", "sin"]
    inputs = dict(rows(db, "SELECT id, v FROM readings"))
    found = rows(db, "EXECUTE p")
    assert len(found) == len(expected.rows)
    for key, *results in found:
        v = inputs[key]
        assert results == pytest.approx([math.exp(v), math.log(v), v**1.7, math.sin(v)], rel=1e-13)

    configure(db, device_math="off")
    assert all("device_math" in plan["Fallback"] for plan in device_plans(db, "EXECUTE p"))
    assert_agree(answer(db, MATH, "EXECUTE p"), expected, MATH)


def test_hidden_rows_reach_no_result_error_or_function(db):
    db.execute("""
        CREATE VIEW barred WITH (security_barrier) AS SELECT * FROM readings WHERE id < 900;
        CREATE FUNCTION spy(id int4) RETURNS bool LANGUAGE plpgsql STABLE COST 0.01
        AS $$ BEGIN RAISE NOTICE '%', id; RETURN true; END $$;
        CREATE POLICY early ON readings USING (id < 900); ALTER TABLE readings ENABLE ROW LEVEL SECURITY""")
    expected = postgres_answer(db, SUMMARY.replace("v > 0", "v > 0 AND id < 900"))
    seen = collect_notices(db)
    with ordinary_role(db) as role:
        db.execute(f"GRANT SELECT ON readings, barred TO {role}; SET ROLE {role}")
        for table in ("readings", "barred"):
            assert_offloaded(db, SUMMARY.replace("readings", table))
            assert_agree(answer(db, SUMMARY.replace("readings", table)), expected, table)
            # A fallback would show that the device has divided by the hidden row's zero.
            assert_offloaded(db, f"SELECT sum(100 / d) FROM {table}")
            db.execute(SUMMARY.replace("readings WHERE", f"{table} WHERE spy(id) AND"))
            assert max(map(int, seen)) == 899


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sensor, sum(nextval('n')) FROM readings WHERE v > 0 GROUP BY 1",
        "SELECT sum(100 / d) FROM readings WHERE nextval('n') > 0",
        "SELECT id, nextval('n') FROM readings WHERE v > 0 LIMIT 7",
        "SELECT sum(100 / d) FROM (SELECT d FROM readings WHERE nextval('n') > 0 OFFSET 0) s",
        CHAIN.replace("v > 0", "v > 0 AND nextval('n') > 0"),
        f"SELECT nextval('n') FROM ({SUMMARY}) s",
        SUMMARY.replace("v > 0", "v > (SELECT nextval('n')::float8)"),
        "WITH w AS (SELECT d, nextval('n') FROM readings) SELECT sum(100 / d) FROM w",
    ],
)
def test_volatile_functions_run_as_often_as_in_postgres(db, query):
    db.execute("CREATE SEQUENCE n")
    with offload(db, "off"):
        expected, calls = answer(db, query), value(db, "SELECT currval('n')")
    db.execute("ALTER SEQUENCE n RESTART")
    assert_agree(answer(db, query), expected, query)
    assert value(db, "SELECT currval('n')") == calls


@pytest.mark.parametrize("source", ["heap", "workers", "partitions", "partitions in workers", "cache"])
def test_a_filter_a_window_and_an_aggregate_make_one_plan_and_one_download(db, source):
    db.execute("INSERT INTO readings SELECT id + 1000 * n, sensor, v, d FROM readings, generate_series(1, 19) n")
    tables = ["readings"]
    if "partitions" in source:
        tables = ["early", "late"]
        db.execute("""
            ALTER TABLE readings RENAME TO whole; CREATE TABLE readings (LIKE whole) PARTITION BY RANGE (id);
            CREATE TABLE early PARTITION OF readings FOR VALUES FROM (0) TO (7000);
            CREATE TABLE late (d int4, v float8, sensor int4, id int4);
            ALTER TABLE readings ATTACH PARTITION late DEFAULT; INSERT INTO readings TABLE whole""")
    db.execute("ANALYZE readings")
    configure(db, chunk_rows=4096)
    if "workers" in source:
        use_workers(db, 2, *tables)
    if source == "cache":
        cache(db, "readings")

    plan = assert_offloaded(db, CHAIN)
    nodes = plan_nodes(db, CHAIN, analyze=True)
    uncache_all(db)
    assert [name for name in operators(plan) if name != "Project"] == ["Window", "Aggregate"]
    assert [node.get("Custom Plan Provider") for node in kappa_nodes(nodes)].count("KappaPlan") == 1
    assert not {node["Node Type"] for node in nodes} & {"Aggregate", "WindowAgg", "Sort"}
    assert not any("Filter" in node for node in nodes)
    assert sum(node.get("Workers Launched", 0) for node in nodes) == (2 if "workers" in source else 0)
    assert plan.get("Rows From Cache", 0) == (20_000 if source == "cache" else 0)

    window = plan["Device Input"]
    assert (plan["Device Rows"], window["Device Rows"]) == (
        4,
        value(db, "SELECT count(nullif(v > 0, false)) FROM readings"),
    )
    # One byte for each of the window's rows would be more.
    assert 0 < plan["Bytes From Device"] < 8192


@pytest.mark.parametrize("form", ["text", "json", "xml", "yaml"])
def test_explain_shows_each_operator_in_every_format(db, form):
    text = str(column(db, f"EXPLAIN (ANALYZE, VERBOSE, FORMAT {form}) {CHAIN}")).replace("Device-", "Device ")
    count = len(operators(device_plans(db, CHAIN, analyze=False)[0])) * (2 if form == "xml" else 1)
    assert (text.count("Device Rows"), text.count("Device Time")) == (count, count)
    assert text.index("Aggregate") < text.index("Window")


@pytest.mark.parametrize("inner", [SUMMARY, CHAIN], ids=["aggregate", "chain"])
def test_rescans(db, inner):
    db.execute("CREATE TABLE floors AS SELECT unnest('{5, 99, 0, NULL, 5}'::float8[]) AS floor; ANALYZE floors")
    db.execute("SET enable_memoize = off")
    correlated = inner.replace("v > 0", "v > floor")
    assert assert_offloaded(db, f"SELECT * FROM floors LEFT JOIN LATERAL ({correlated}) s ON true")["Actual Loops"] == 5

    # Without a parameter, the first pass's output serves again.
    db.execute("SET enable_material = off")
    plan = assert_offloaded(db, f"SELECT * FROM floors LEFT JOIN ({inner}) s ON sensor < ln(exp(floor))")
    assert (plan["Actual Loops"], plan["Chunks"]) == (5, device_plans(db, inner)[0]["Chunks"])


def test_each_rescan_prunes_partitions_anew(db):
    create_points(db)
    create_parts(db)
    query = "SELECT n, (SELECT sum(id) FROM parts WHERE cat = n) FROM generate_series(-1, 4) n"
    assert assert_offloaded(db, query)["Actual Loops"] == 6


@pytest.mark.parametrize("select_list", ["*", "count(*)"])
def test_the_fallback_prunes_a_partition_that_the_device_reads(db, select_list):
    db.execute("""
        CREATE TABLE sales (year int4, shop int4) PARTITION BY LIST (year);
        CREATE TABLE old PARTITION OF sales FOR VALUES IN (1) PARTITION BY LIST (shop);
        CREATE TABLE new PARTITION OF sales FOR VALUES IN (2) PARTITION BY LIST (shop);
        CREATE TABLE old_1 PARTITION OF old FOR VALUES IN (1); CREATE TABLE new_2 PARTITION OF new FOR VALUES IN (2);
        INSERT INTO sales VALUES (1, 1), (2, 2); SET plan_cache_mode = force_generic_plan""")
    query = f"SELECT {select_list} FROM sales WHERE shop = $1"
    db.execute(f"PREPARE p AS {query}")
    for shop in "012":
        assert device_plans(db, f"EXECUTE p({shop})")
        assert_agree(answer(db, f"EXECUTE p({shop})"), postgres_answer(db, query.replace("$1", shop)), query)


def test_windows_may_share_a_computed_group_key(db):
    query = """SELECT count(sensor) OVER (PARTITION BY d + 1), max(sensor) OVER (ORDER BY d + 1, sensor)
               FROM readings GROUP BY sensor, d + 1"""
    assert device_plans(db, query, analyze=False)


def test_a_correlated_subquery_runs_for_each_row(db):
    query = "SELECT n, (SELECT sum(100 / d) FROM readings WHERE id < n) FROM unnest('{9, 0, 900, NULL, 9}'::int4[]) n"
    assert assert_offloaded(db, query)["Actual Loops"] == 5


@pytest.mark.parametrize("query", [SUMMARY, QUOTIENTS, CHAIN, "SELECT sum(100 / d) FROM readings WHERE id < 900"])
def test_no_rows(db, query):
    assert_offloaded(db, query.replace("v > 0", "v > 99").replace("id < 900", "id < 0"))
    db.execute("UPDATE readings SET sensor = NULL, v = NULL, d = NULL")
    assert_offloaded(db, query)
    db.execute("TRUNCATE readings")
    assert_offloaded(db, query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT FROM readings WHERE id < 900",
        "SELECT FROM readings GROUP BY sensor",
        "SELECT count(*) FROM readings",
    ],
)
def test_no_columns(db, query):
    assert_offloaded(db, query)


def test_an_aggregate_that_nobody_reads_still_gives_its_row(db):
    db.execute("RESET max_parallel_workers_per_gather")
    assert_like_postgres(db, "SELECT count(*) FROM (SELECT count(*) FROM readings WHERE id < 0) s")
