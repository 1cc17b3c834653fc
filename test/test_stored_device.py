"""Indexes, generated columns, partition keys and constraints do not depend on the session's settings.

Most tests here choose a GPU that no machine has, so a call that follows the session fails, and one that does not works.
"""

import pytest

from support import (
    analyzed,
    assert_reduced,
    column,
    configure,
    define,
    define_f,
    define_same,
    fails,
    ordinary_role,
    plan_nodes,
    rows,
    use_workers,
    value,
    wait_until,
)

ABSENT = "15"
WRAPPERS = {
    "direct": None,
    "inlined": "LANGUAGE sql AS 'SELECT {schema}.cuda_f(x)'",
    "atomic": "LANGUAGE sql STRICT BEGIN ATOMIC SELECT cuda_f(y) FROM (SELECT x AS y OFFSET 0) one; END",
    "plpgsql": "LANGUAGE plpgsql AS 'BEGIN RETURN {schema}.cuda_f(x) + {schema}.cuda_f(0) - 1; END'",
    "query": "LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT {schema}.cuda_f(x)); END'",
    "own setting": f"LANGUAGE sql SET kappa.device = '{ABSENT}' AS 'SELECT {{schema}}.cuda_f(x)'",
}
HIDDEN = "LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT {schema}.cud' || 'a_f($1)' INTO x USING x; RETURN x; END $$"


def wrap(db, body):
    """Returns the name of a function that gives 2 * x + 1."""
    define_f(db)
    if body is None:
        return "cuda_f"
    body = body.format(schema=value(db, "SELECT current_schema()"))
    db.execute(f"CREATE FUNCTION wrapper(x float8) RETURNS float8 IMMUTABLE PARALLEL SAFE {body}")
    return "wrapper"


def follows_session():
    return fails("58000", "kappa.device")


def copy_in(db, table, text):
    with db.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        copy.write(text)


@pytest.mark.parametrize("body", [*WRAPPERS.values(), HIDDEN], ids=[*WRAPPERS, "hidden"])
def test_writes(db, body):
    f = wrap(db, body)
    configure(db, device=ABSENT)
    db.execute(f"""
        CREATE TABLE indexed (x float8); CREATE INDEX ON indexed ({f}(x));
        CREATE TABLE partial (x float8); CREATE INDEX ON partial (x) WHERE {f}(x) > 4;
        CREATE TABLE generated (x float8, y float8 GENERATED ALWAYS AS ({f}(x)) STORED);
        CREATE TABLE checked (x float8 CHECK ({f}(x) < 100));
        CREATE TABLE excluded (x float8, EXCLUDE ({f}(x) WITH =) DEFERRABLE INITIALLY DEFERRED);
        CREATE TABLE keyed (x float8) PARTITION BY RANGE ({f}(x));
        CREATE TABLE low PARTITION OF keyed FOR VALUES FROM (0) TO (6);
        CREATE TABLE high PARTITION OF keyed DEFAULT;
        CREATE TABLE parent (x float8) PARTITION BY RANGE (x);
        CREATE TABLE child PARTITION OF parent DEFAULT; CREATE INDEX ON child ({f}(x))""")
    for table in ["indexed", "partial", "generated", "checked", "excluded", "keyed", "parent"]:
        db.execute(f"INSERT INTO {table} VALUES (0)")
        db.execute(f"WITH added AS (INSERT INTO {table} SELECT generate_series(1, 2)) SELECT")
        copy_in(db, f"{table} (x)", "3\n")
        db.execute(f"UPDATE {table} SET x = 4 WHERE x = 0")
        db.execute(f"REINDEX TABLE {table}")
        db.execute(f"VACUUM (FULL, ANALYZE) {table}")
    assert rows(db, "SELECT x, y FROM generated ORDER BY x") == [(1, 3), (2, 5), (3, 7), (4, 9)]
    db.execute("INSERT INTO high VALUES (5)")
    assert column(db, "SELECT x FROM high ORDER BY x") == [3, 4, 5]
    with fails("23514"):
        db.execute("INSERT INTO checked VALUES (50)")
    with fails("23P01"):
        db.execute("INSERT INTO excluded VALUES (1)")
    with fails("23P01"):
        db.execute("DO $$ BEGIN INSERT INTO excluded VALUES (1); COMMIT; END $$")
    with follows_session():
        db.execute("SELECT cuda_f(1)")


@pytest.mark.parametrize("body", WRAPPERS.values(), ids=list(WRAPPERS))
def test_lookups(db, connect, body):
    f = wrap(db, body)
    define_same(db)
    db.execute(f"""
        CREATE TABLE t AS SELECT i AS id, i::float8 AS x FROM generate_series(1, 20) i;
        CREATE TABLE plain AS TABLE t;
        CREATE INDEX ON t (({f}(x) + {f}(0)));
        CREATE VIEW shifted AS SELECT id, {f}(x) + {f}(0) AS y FROM t;
        CREATE FUNCTION inlined() RETURNS SETOF shifted STABLE LANGUAGE sql AS 'TABLE shifted'""")
    use_workers(db, 2, "t")
    db = connect(f"-c kappa.device={ABSENT}")
    assert value(db, "SELECT count(*) FROM t") == 20  # loads the index's expression, and folds its constant
    lookup = f"SELECT id FROM t WHERE {f}(x) + {f}(0) = cuda_f(5) + 1"
    for scan, node in [("index", "Index Scan"), ("bitmap", "Bitmap Heap Scan"), ("seq", "Seq Scan")]:
        for other in ["index", "bitmap", "seq"]:
            db.execute(f"SET enable_{other}scan = {other == scan}")
        assert node in [n["Node Type"] for n in plan_nodes(db, lookup)]
        assert column(db, lookup) == column(db, "SELECT id FROM inlined() WHERE y = 12") == [5]
    use_workers(db, 2)
    db.execute("SET parallel_leader_participation = off")
    assert any(node.get("Workers Launched") for node in plan_nodes(db, lookup, analyze=True))
    assert column(db, lookup) == [5]

    # Another function on that table, and that function on another table, are ordinary.
    use_workers(db, 0)
    for ordinary in ["SELECT cuda_same(id) FROM t", f"SELECT {f}(x) FROM plain", f"SELECT {f}(1)"]:
        with follows_session():
            db.execute(ordinary)
    configure(db, device="cpu,cpu")
    assert analyzed(db, "SELECT cuda_same(id) FROM t")["Device"] == "cpu, cpu"


@pytest.mark.parametrize("body", WRAPPERS.values(), ids=list(WRAPPERS))
def test_domains(db, connect, body):
    f = wrap(db, body)
    db.execute(f"""
        CREATE DOMAIN small AS float8 CHECK ({f}(VALUE) < {f}(10));
        CREATE DOMAIN smaller AS small;
        CREATE TABLE t (x smaller)""")
    db = connect(f"-c kappa.device={ABSENT}")
    for statement in [
        "SELECT * FROM json_populate_record(NULL::t, '{\"x\": %d}')",
        "SELECT %d::smaller",
        "SELECT '{%d}'::small[]",
        "INSERT INTO t VALUES (%d)",
        "DO $$ DECLARE v small; BEGIN v := %d; END $$",
    ]:
        db.execute(statement % 9)
        with fails("23514"):
            db.execute(statement % 10)
    assert value(db, "SELECT %s::small", ["9"]) == 9
    with follows_session():
        db.execute("SELECT cuda_f(1)")


@pytest.mark.parametrize("body", [None, WRAPPERS["query"]], ids=["direct", "query"])
def test_maintenance(db, body):
    f = wrap(db, body)
    db.execute("CREATE TABLE t AS SELECT i::float8 AS x FROM generate_series(1, 300) i")
    use_workers(db, 2, "t")
    configure(db, device=ABSENT)
    messages = []
    db.add_notice_handler(lambda notice: messages.append(notice.message_primary))
    db.execute(f"SET client_min_messages = debug1; CREATE INDEX ON t ({f}(x)); RESET client_min_messages")
    assert any("parallel workers" in message for message in messages)
    db.execute(f"CREATE INDEX CONCURRENTLY ranges ON t USING brin ({f}(x)) WITH (pages_per_range = 1)")
    db.execute("SELECT brin_desummarize_range('ranges', 0)")
    assert value(db, "SELECT brin_summarize_new_values('ranges')") == 1
    db.execute(f"ALTER TABLE t ADD CHECK ({f}(x) > 0), ADD y float8 GENERATED ALWAYS AS ({f}(x)) STORED")
    assert value(db, "SELECT count(*) FROM t WHERE y = 2 * x + 1") == 300
    db.execute(
        f"CREATE MATERIALIZED VIEW m AS SELECT x FROM t; CREATE INDEX ON m ({f}(x)); REFRESH MATERIALIZED VIEW m"
    )

    db.execute("CREATE MATERIALIZED VIEW ordinary AS SELECT cuda_f(i) FROM generate_series(1, 3) i WITH NO DATA")
    for statement in ["REFRESH MATERIALIZED VIEW ordinary", "DO $$ BEGIN PERFORM cuda_f(1); END $$"]:
        with follows_session():
            db.execute(statement)


def test_settings_of_roles_and_functions(db):
    define_f(db)
    db.execute(f"""
        CREATE TABLE t (x float8, y float8 GENERATED ALWAYS AS (cuda_f(x)) STORED);
        CREATE FUNCTION add() RETURNS float8 LANGUAGE sql SET kappa.device = '{ABSENT}'
        AS 'INSERT INTO t VALUES (1) RETURNING y'""")
    assert value(db, "SELECT add()") == 3
    with ordinary_role(db) as role:
        for setting in ["kappa.stored_device = cpu", "kappa.is_storing = off"]:
            for statement in [f"SET {setting}", f"ALTER ROLE {role} SET {setting}"]:
                with fails("55P02"):
                    db.execute(statement)


def test_constant_of_another_device_is_not_reused(db):
    f = wrap(db, WRAPPERS["plpgsql"])
    db.execute(f"CREATE TABLE t (x float8 CHECK ({f}(x) > 0))")
    calls = "SELECT sum(unbatched_calls) FROM kappa.stat_functions WHERE funcid = 'cuda_f'::regproc"
    configure(db, device="cpu,cpu")
    db.execute(f"SELECT {f}(1)")  # PL/pgSQL keeps the folded cuda_f(0)
    before = value(db, calls)
    db.execute("INSERT INTO t VALUES (1)")
    assert value(db, calls) == before + 2


def test_lookups_use_the_math_that_built_the_index(db):
    define_f(db)
    db.execute(
        "CREATE TABLE t AS SELECT i / 1000::float8 AS x FROM generate_series(1, 1000) i; SET enable_indexscan = off"
    )
    query = "SELECT x FROM t WHERE exp(cuda_f(x)) > 5"
    assert "exp(" in str(analyzed(db, query)["Device Filter"])
    db.execute("CREATE INDEX ON t (exp(cuda_f(x))); SET enable_bitmapscan = off")
    assert "exp(" in analyzed(db, query)["Filter"]
    assert value(db, "SELECT count(*) FROM t WHERE exp(cuda_f(x)) = exp(2 * x + 1 + 0 * random())") == 1000


def test_aggregate_in_a_wrapper_adds_in_order(db):
    define_f(db)
    db.execute("""
        CREATE FUNCTION total(a float8[]) RETURNS float8 IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN (SELECT sum(cuda_f(x)) FROM unnest(a) x); END';
        CREATE TABLE t (a float8[], y float8 GENERATED ALWAYS AS (total(a)) STORED)""")
    array = "ARRAY(SELECT exp(i % 31) * sin(i) FROM generate_series(1, 200) i)"
    in_order = value(db, f"SELECT sum(2 * x + 1) FROM unnest({array}) x")
    for chunk_rows in [7, 1000]:
        configure(db, chunk_rows=chunk_rows)
        assert_reduced(db, f"SELECT sum(cuda_f(x)) FROM unnest({array}) x")
        db.execute(f"SELECT total({array}) FROM generate_series(1, 8)")  # leaves a batched plan behind
        assert value(db, f"INSERT INTO t SELECT {array} RETURNING y") == in_order


@pytest.mark.parametrize("catalog", ["pg_class", "pg_attrdef", "pg_constraint"])
def test_a_dependent_that_another_session_has_just_dropped(db, catalog):
    """Its row of pg_depend is read without a lock. One that names nothing stands for that moment."""
    f = wrap(db, WRAPPERS["plpgsql"])
    with db.transaction(force_rollback=True):
        db.execute(f"""
            INSERT INTO pg_depend
            VALUES ('{catalog}'::regclass, 4000000000, 0, 'pg_proc'::regclass, '{f}'::regproc, 0, 'n');
            CREATE TABLE t (x float8)""")
        assert value(db, "SELECT count(*) FROM t") == 0


def test_server_chooses_the_device(new_cluster):
    cluster = new_cluster({"kappa.device": "cpu,cpu", "autovacuum_naptime": 1}, shared_cache=True)
    db = cluster.create_extension()
    assert value(db, "SHOW kappa.stored_device") == "cpu"
    define_f(db)
    db.execute(f"""
        ALTER DATABASE postgres SET kappa.device = '{ABSENT}';
        CREATE TABLE t (x float8); CREATE INDEX doubled ON t (cuda_f(x));
        INSERT INTO t SELECT generate_series(1, 100)""")
    db.close()
    cluster.configure({"kappa.stored_device": ABSENT})
    with cluster.connect() as db:
        wait_until(lambda: value(db, "SELECT count(*) FROM pg_stats WHERE tablename = 'doubled'"))
    cluster.restart()
    with cluster.connect(options="-c kappa.device=cpu") as db:
        assert value(db, "SELECT cuda_f(1)") == 3
        with fails("58000", "kappa.stored_device"):
            db.execute("INSERT INTO t VALUES (1)")


@pytest.mark.gpu_only
def test_bits_are_the_gpus(db):
    define(db, "wave(x float8) RETURNS float8", "#ifdef KAPPA_CPU\nreturn -1;\n#else\nreturn exp(sin(x));\n#endif")
    db.execute("CREATE TABLE t (x float8, y float8 GENERATED ALWAYS AS (wave(x)) STORED); CREATE INDEX ON t (wave(x))")
    configure(db, device="cpu")
    db.execute("INSERT INTO t SELECT generate_series(1, 100)")
    assert value(db, "SELECT wave(1)") == -1
    assert value(db, "SELECT count(*) FROM t WHERE y > 0 AND y = wave(x)") == 100
    db.execute("SET enable_seqscan = off")
    assert column(db, "SELECT x FROM t WHERE wave(x) = wave(7)") == [7]
