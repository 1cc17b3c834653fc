"""Nodes that rely on their columns in ways that their target lists do not show, and plans that run in workers."""

import pytest

from support import (
    assert_batched,
    assert_batched_same,
    assert_reduced_same,
    assert_same,
    column,
    define_echo,
    define_same,
    fails,
    kappa_nodes,
    ordinary_role,
    plan_nodes,
    rows,
    use_workers,
)
from twins import assert_like_twin, create_mines, define_sixty


@pytest.fixture(autouse=True)
def mines(db):
    define_sixty(db)
    create_mines(db)
    use_workers(db, 0)


@pytest.mark.parametrize(
    "columns",
    [
        "cuda_row(id) AS v, id, s, row_number() OVER w AS n",
        "cuda_row((lead(id) OVER w - id)) AS v, rank() OVER w AS n, id",
        "cuda_team((sum(id) OVER w)::int4) AS v, id::int8, count(*) OVER w AS n, dense_rank() OVER (ORDER BY g)",
    ],
)
def test_top_rows_of_each_group(db, columns):
    top = f"(SELECT {columns} FROM mines WINDOW w AS (PARTITION BY g ORDER BY id DESC)) z"
    for condition in ["n <= 3", "n = 2"]:
        query = f"SELECT * FROM {top} WHERE {condition}"
        assert any("Run Condition" in node for node in plan_nodes(db, query))
        assert_batched_same(db, query)
    assert_like_twin(
        db, f"DELETE FROM mines WHERE id NOT IN (SELECT id FROM {top} WHERE n <= 3 AND v < 99) RETURNING id"
    )


def test_parallel_hash_join_in_several_batches(db):
    db.execute("""
        CREATE TABLE o AS SELECT generate_series(1, 60000) AS id; CREATE TABLE i AS TABLE o; ANALYZE o, i;
        SET work_mem = '64kB'; SET enable_mergejoin = off; SET enable_nestloop = off;
        SET parallel_leader_participation = off""")
    use_workers(db, 3, "o", "i")
    few = "o.id % 1500 < 1"
    for query in [
        f"SELECT id FROM o WHERE {few} AND EXISTS (SELECT FROM i WHERE i.id = o.id AND cuda_row(i.id + o.id) = 0)",
        f"SELECT o.id FROM o LEFT JOIN i ON i.id = o.id AND cuda_row(i.id + o.id) > 0 WHERE {few}",
        f"SELECT id FROM o WHERE {few} AND NOT EXISTS (SELECT FROM i WHERE i.id = o.id AND cuda_row(i.id + o.id) > 0)",
    ]:
        for _ in range(2):
            assert_batched_same(db, query)


@pytest.mark.parametrize("guard", ["id < (SELECT 300)", "make_interval(secs => id) < (SELECT interval '1 min')"])
def test_a_subquery_guards_an_argument_that_workers_compute(db, guard):
    use_workers(db, 2, "mines")
    db.execute("SET parallel_leader_participation = off")
    for aggregate in [
        f"sum(cuda_row(length(s))) FILTER (WHERE {guard})",
        f"sum(CASE WHEN {guard} THEN cuda_row(length(s)) END)",
    ]:
        assert_reduced_same(db, f"SELECT length(s), {aggregate} FROM mines GROUP BY 1")


def test_update_that_a_foreign_server_runs(db, cluster, require_extension):
    require_extension("postgres_fdw")
    (schema,) = column(db, "SELECT current_schema()")
    with db.transaction(force_rollback=True):
        db.execute(f"""
            CREATE SERVER loop FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{cluster.host}', dbname 'postgres', extensions 'kappa');
            CREATE USER MAPPING FOR CURRENT_USER SERVER loop OPTIONS (user 'postgres');
            CREATE FOREIGN TABLE far (id int4, d int4) SERVER loop
            OPTIONS (schema_name '{schema}', table_name 'mines')""")
        expected = rows(db, "SELECT id, kappa.haversine(id, 0, 0, 0)::int4 FROM mines WHERE id < 9 ORDER BY id")
        update = "UPDATE far SET d = kappa.haversine(id::float8, 0, 0, 0) WHERE id < 9"
        db.execute("ALTER FOREIGN TABLE far ALTER d TYPE float8, ALTER id TYPE float8")
        nodes = plan_nodes(db, update)
        assert nodes[1]["Operation"] == "Update"
        assert not kappa_nodes(nodes)
        assert db.execute(update).rowcount == 8
        assert sorted(rows(db, f"{update} RETURNING id, d")) == expected


@pytest.mark.parametrize(
    "columns",
    ["gone int4, id int4, x float8", "id int4, x float8, gone int4, y float8 GENERATED ALWAYS AS (x + 1) STORED"],
)
def test_insert_into_a_table_with_dropped_or_generated_columns(db, columns):
    define_echo(db)
    db.execute(f"CREATE TABLE target ({columns}); ALTER TABLE target DROP gone")
    for source in [
        "SELECT * FROM echo(kappa.query('SELECT id, d AS x FROM mines'))",
        "SELECT id, cuda_row(id) FROM mines",
        "SELECT cuda_row(id), sum(id) FROM mines GROUP BY id",
    ]:
        assert_batched(db, f"INSERT INTO target {source}")
        assert sorted(rows(db, f"INSERT INTO target {source} RETURNING id, x")) == sorted(rows(db, source))
    noted = plan_nodes(db, "INSERT INTO target SELECT id, d FROM mines RETURNING cuda_row(id)", analyze=True)
    assert noted[1]["Unbatched"] == ["cuda_row: it runs as each row is written"]


@pytest.mark.parametrize("relation", ["mines", "barrier"])
def test_hidden_rows_are_not_sent_to_the_device(db, relation):
    db.execute("""
        CREATE VIEW barrier WITH (security_barrier) AS SELECT * FROM mines WHERE d > 90;
        ALTER TABLE mines ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON mines USING (d > 90)""")
    with ordinary_role(db) as role:
        db.execute(f"GRANT SELECT ON mines, barrier TO {role}; SET ROLE {role}")
        query = f"SELECT sum(cuda_row(id)) FROM {relation}"
        assert plan_nodes(db, query, analyze=True)[-1]["Actual Rows"] == 36
        assert_reduced_same(db, query)


TERMS = {
    "or": " OR ".join,
    "and": lambda terms: " AND ".join(f"NOT ({term})" for term in terms),
    "coalesce": lambda terms: "coalesce({})".format(", ".join(f"nullif({term}, false)" for term in terms)),
    "case": lambda terms: "CASE {} END".format(" ".join(f"WHEN {term} THEN cuda_row(id) > 1" for term in terms)),
}


@pytest.mark.parametrize("join", TERMS)
@pytest.mark.parametrize("term", ["cuda_team(id) = {0}", "(cuda_row(id) = {0} AND s LIKE '%{0}%')"])
def test_long_conditions(db, join, term):
    def query(count):
        return f"SELECT id FROM mines WHERE {TERMS[join]([term.format(i) for i in range(count)])}"

    db.execute("SET statement_timeout = '20s'")
    short, long = (len("".join(column(db, f"EXPLAIN {query(count)}")).replace(" ", "")) for count in (20, 40))
    assert long < 3 * short
    assert_batched_same(db, query(20))


def test_a_term_runs_only_for_the_rows_that_reach_it(db):
    terms = [
        "d = 0",
        "cuda_team(d) = 60",
        "cuda_host(d - 1) = 60",
        "cuda_row(d - 2) = 60",
        "1 / (d - 3)::numeric > 0.3",
    ]
    assert_batched(db, f"SELECT {' OR '.join(terms)} FROM mines")
    assert_like_twin(db, f"SELECT {' OR '.join(terms)} FROM mines")
    assert_like_twin(db, f"SELECT {' OR '.join(terms[:1] + terms[2:])} FROM mines", "P0001")


def test_planning_answers_to_statement_timeout(db):

    db.execute("SET statement_timeout = '300ms'")
    calls = ", ".join(f"cuda_team(id + {i}) + cuda_host(id + {i}) + cuda_team(id - {i})" for i in range(1600))
    with fails("57014"):
        db.execute(f"EXPLAIN SELECT {calls} FROM mines")


def test_call_as_the_argument_of_a_case_that_postgresql_finishes(db):
    define_same(db)
    db.execute("CREATE TABLE words AS SELECT i AS n, repeat('a', i) AS word FROM generate_series(0, 3) i")
    assert_same(db, "SELECT CASE cuda_same(n) WHEN 1 THEN length(word) WHEN 2 THEN (SELECT 7) END FROM words")
