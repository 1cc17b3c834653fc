"""DISTINCT, HAVING, ORDER BY with LIMIT, and subqueries that become joins, against PostgreSQL's own answers."""

import psycopg
import pytest

from offload_support import assert_like_postgres, assert_offloaded, device_plans, has_subplan, offload, operators
from support import configure


@pytest.fixture
def db(db):
    db.execute("""
        CREATE TABLE sales AS
        SELECT i AS id, nullif(i * 7 % 4001, 9) AS item, i % 5 AS shop, 'clerk ' || i % 13 AS clerk,
               (CASE WHEN i % 97 > 0 THEN (i * 7919 % 2003 - 1000) / 100.0 END)::numeric(9, 2) AS price,
               (CASE i % 500 WHEN 1 THEN 'NaN' WHEN 2 THEN '-Infinity' WHEN 3 THEN NULL ELSE sin(i) END)::float8 AS f
        FROM generate_series(1, 9000) i;
        CREATE TABLE shops AS SELECT nullif(i, 7) AS shop, i * 300 AS goal FROM generate_series(2, 7) i;
        ANALYZE sales, shops""")
    configure(db, offload="always", chunk_rows=2048)
    return db


def assert_in_order(db, query):
    plan = assert_offloaded(db, query)
    actual = db.execute(query).fetchall()
    with offload(db, "off"):
        assert repr(actual) == repr(db.execute(query).fetchall())
    return plan


@pytest.mark.parametrize("order", ["price DESC", "price DESC NULLS LAST", "f", "f DESC NULLS LAST"])
def test_only_the_first_rows_come_back(db, order):
    plan = assert_in_order(db, f"SELECT id, price, f FROM sales ORDER BY {order}, id LIMIT 30 OFFSET 100")
    assert plan["Limit"] == 130
    assert 130 <= plan["Device Rows"] < 900


def test_ties_come_back_too(db):
    plan = assert_offloaded(db, "SELECT id FROM sales ORDER BY shop FETCH FIRST 3 ROWS WITH TIES")
    assert plan["Device Rows"] == 1800


def test_a_limit_that_is_a_parameter_drops_nothing(db):
    db.execute("SET plan_cache_mode = force_generic_plan")
    db.execute("PREPARE first(int) AS SELECT id FROM sales ORDER BY price, id LIMIT $1")
    assert len(db.execute("EXECUTE first(8000)").fetchall()) == 8000


def test_a_dropped_row_still_raises_its_error(db):
    with pytest.raises(psycopg.errors.DivisionByZero):
        db.execute("SELECT 1 / (id - 5000) FROM sales ORDER BY id LIMIT 3")


def test_a_row_that_an_index_would_not_reach_raises_nothing(db):
    db.execute("CREATE INDEX ON sales (id); ANALYZE sales")
    assert_like_postgres(db, "SELECT id, 1 / (id - 5000) FROM sales WHERE shop = 0 ORDER BY 1 LIMIT 1")
    assert_like_postgres(db, "SELECT id, 1 / (id - 5000) FROM sales a JOIN sales b USING (id) ORDER BY 1 LIMIT 1")


def test_groups_are_filtered_and_ranked_on_the_device(db):
    query = "SELECT item, sum(price) FROM sales GROUP BY 1 HAVING count(*) > 2"
    assert operators(assert_offloaded(db, query)) == ["Aggregate", "Project"]
    assert assert_in_order(db, query + " ORDER BY 2 DESC NULLS LAST, 1 LIMIT 10")["Device Rows"] < 50


def test_groups_of_extracted_fields_are_ranked_on_the_device(db):
    db.execute(
        "CREATE TABLE visits AS SELECT date '2020-01-01' + id * 777.5 * interval '1s' AS at FROM sales; ANALYZE visits"
    )
    query = """SELECT extract(doy FROM at), extract(second FROM at), count(*) FROM visits
               GROUP BY 1, 2 ORDER BY 2, 1 LIMIT 3"""
    assert assert_in_order(db, query)["Device Rows"] < 900


def test_distinct(db):
    assert operators(assert_offloaded(db, "SELECT DISTINCT clerk, shop + 1 FROM sales WHERE id > 0")) == ["Aggregate"]
    assert_offloaded(db, "SELECT DISTINCT clerk, shop + 1 FROM sales WHERE id > 99999")
    query = "SELECT count(DISTINCT item), sum(DISTINCT item) FROM sales WHERE id > {}"
    assert operators(assert_offloaded(db, query.format(0))) == ["Aggregate", "Aggregate"]
    assert_offloaded(db, query.format(99999))
    assert_offloaded(db, "SELECT shop, count(DISTINCT price) FROM sales GROUP BY 1")
    assert_like_postgres(db, "SELECT count(DISTINCT item), count(*) FROM sales")
    assert_like_postgres(db, "SELECT count(DISTINCT CASE shop WHEN 0 THEN 1.0 ELSE 1.00 END) FROM sales")


def test_a_correlated_aggregate_becomes_a_join(db):
    query = "SELECT * FROM shops o WHERE goal < (SELECT 0.5 * avg(item) FROM sales WHERE shop = o.shop AND id > 9)"
    assert not has_subplan(db, query)
    assert len(device_plans(db, query)) == 1
    assert_offloaded(db, query)


@pytest.mark.parametrize(
    "condition",
    [
        "(SELECT max(id) FROM sales WHERE shop = o.shop) IS NULL",
        "goal > 1500 OR 0 < (SELECT max(id) FROM sales WHERE shop = o.shop)",
        "0 < (SELECT coalesce(max(id), 1) FROM sales WHERE shop = o.shop)",
    ],
)
def test_a_row_without_a_group_can_pass(db, condition):
    query = f"SELECT * FROM shops o WHERE {condition}"
    assert not has_subplan(db, query)
    assert_offloaded(db, query)


@pytest.mark.parametrize(
    "condition",
    [
        "0 < (SELECT max(id) FROM sales WHERE shop = o.shop AND id < o.goal)",
        "0 < (SELECT max(10 / shop) FROM sales WHERE shop = o.shop)",
        "shop NOT IN (SELECT id FROM sales WHERE 10 / shop > 0)",
        "shop NOT IN (SELECT id FROM sales) AND 10 / shop > 0",
        "0 < (SELECT 10 / max(shop) FROM sales WHERE shop = o.shop)",
    ],
)
def test_where_a_join_would_differ_the_subquery_stays(db, condition):
    assert has_subplan(db, f"SELECT * FROM shops o WHERE {condition}")


@pytest.mark.parametrize(("least", "most"), [(0, 1500), (0, 9999), (2000, 9999), (9999, 9999)])
def test_not_in_knows_about_nulls(db, least, most):
    query = (
        f"SELECT count(*) FROM sales WHERE item NOT IN (SELECT shop FROM shops WHERE goal BETWEEN {least} AND {most})"
    )
    assert not has_subplan(db, query)
    assert assert_offloaded(db, query)["Device Input"]["Join Type"] == "Anti"


def test_a_subquery_that_no_row_reaches_raises_nothing(db):
    unknown = "(SELECT current_setting('no.such')::int)"
    assert_like_postgres(db, f"SELECT sum(CASE WHEN id < 0 THEN {unknown} ELSE shop END) FROM sales")


def test_not_in_keeps_rows_from_the_conditions_of_other_levels(db):
    db.execute("CREATE TABLE closed AS SELECT 0 AS shop")
    inner = "SELECT shop FROM sales WHERE shop NOT IN (TABLE closed)"
    assert has_subplan(db, f"SELECT * FROM ({inner}) s WHERE 100 / shop > 1")
    assert has_subplan(db, f"{inner} GROUP BY shop HAVING 100 / shop > 1")


def test_two_local_times_of_one_instant_are_one_group(db):
    db.execute("""
        SET TimeZone = 'America/New_York';
        CREATE TABLE clocks AS SELECT unnest('{2024-03-10 02:30, 2024-03-10 03:30}'::timestamp[]) AS shown, 1 AS n;
        CREATE TABLE instants AS SELECT timestamptz '2024-03-10 07:30Z' AS at""")
    assert_like_postgres(db, "SELECT * FROM instants WHERE 0 < (SELECT max(n) FROM clocks WHERE shown = at)")


def test_not_in_over_columns_without_nulls_is_just_a_join(db):
    query = "SELECT count(*) FROM sales WHERE id NOT IN (SELECT goal FROM shops)"
    assert len(device_plans(db, query)) > 1
    db.execute("ALTER TABLE sales ALTER id SET NOT NULL; ALTER TABLE shops ALTER goal SET NOT NULL")
    assert len(device_plans(db, query)) == 1
    assert_offloaded(db, query)
    assert_like_postgres(
        db, "SELECT 1 FROM sales WHERE id NOT IN (SELECT b.goal FROM shops LEFT JOIN shops b ON false)"
    )


def test_a_condition_that_removes_little_is_taken_despite_text(db):
    assert "Device Filter" in assert_offloaded(db, "SELECT clerk, count(*) FROM sales WHERE id > 9 GROUP BY 1")


def test_a_translated_function_runs_over_any_rows(db):
    db.execute("""
        CREATE FUNCTION share(x int4) RETURNS int4 LANGUAGE plpgsql AS 'BEGIN RETURN 60000 / x; END';
        CREATE TABLE shares (gone int4, id int4, share int4); ALTER TABLE shares DROP gone""")
    select = "SELECT id, share(id) FROM sales"
    for query in [f"{select} WHERE clerk ~ '[12]$' ORDER BY 2, 1", f"{select} JOIN shops USING (shop)"]:
        assert "share" in str(assert_offloaded(db, query)["Device Output"])
    db.execute("ALTER FUNCTION share IMMUTABLE")
    assert device_plans(db, f"INSERT INTO shares {select}")[0]["Device Rows"] == 9000
    assert db.execute("SELECT count(*) FROM shares WHERE share = 60000 / id").fetchone() == (9000,)


def test_a_volatile_column_fails_even_if_nothing_reads_it(db):
    db.execute("CREATE FUNCTION share(x int4) RETURNS int4 LANGUAGE plpgsql AS 'BEGIN RETURN 60 / x; END'")
    with pytest.raises(psycopg.errors.DivisionByZero):
        db.execute("SELECT count(*) FROM (SELECT share(shop) FROM sales) s")


def test_text_is_tested_last_unless_that_could_fail(db):
    def first_test(condition):
        query = f"SELECT count(*) FROM sales WHERE clerk = 'clerk 1' AND {condition}"
        return device_plans(db, query, analyze=False)[0]["Device Filter"][0]

    assert "shop" in first_test("shop > 2")
    assert "clerk" in first_test("60 / shop > 2")
