"""The text of an input in a view, rule or function restores, follows renames, and keeps what it names from a DROP."""

import contextlib

import pytest

from stored_support import (
    assert_definitions_hold,
    create_definitions,
    create_sources,
    define_echoed,
)
from support import assert_same, collect_notices, column, define, fails, ordinary_role, value


@pytest.fixture
def database(cluster):
    """Makes databases in the shared cluster, and connects to them."""
    with cluster.connect() as admin, contextlib.ExitStack() as stack:

        def create(name):
            admin.execute(f"CREATE DATABASE {name} TEMPLATE template0")
            stack.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
            return stack.enter_context(cluster.connect(name))

        yield create


@pytest.fixture
def sources(db):
    create_sources(db)
    define_echoed(db)


def restore(cluster, source, target, jobs):
    """With psql if there are no jobs."""
    dump = cluster.directory / f"{source}.dump"
    cluster.run("pg_dump", f"--format={'custom' if jobs else 'plain'}", "--file", dump, source)
    if jobs:
        done = cluster.run("pg_restore", f"--jobs={jobs}", "--exit-on-error", "--dbname", target, dump, check=False)
    else:
        done = cluster.psql(dump.read_text(), target)
    assert done.returncode == 0, done.stderr


def test_restore(cluster, database):
    db = database("first")
    db.execute("CREATE EXTENSION kappa; CREATE SCHEMA app; SET search_path = app")
    create_definitions(db)
    definitions = "SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE oid >= 16384 ORDER BY 1"
    for source, target, jobs in [("first", "second", 0), ("second", "third", 4)]:
        restored = database(target)
        restore(cluster, source, target, jobs)
        assert_definitions_hold(restored, "app")
        assert column(restored, definitions) == column(db, definitions)
        assert_drops_are_refused(restored)


def test_restore_of_types_that_call_functions(cluster, database):
    db = database("typed")
    db.execute("CREATE EXTENSION kappa")
    define(db, "z_module() RETURNS kappa.module", "constexpr double limit = 10;")
    define(db, "y_fits(x float8) RETURNS bool", '#include "z_module"\n#pragma kappa row\nreturn x < limit;')
    db.execute("""
        CREATE DOMAIN c_small AS float8 CHECK (y_fits(VALUE));
        CREATE TYPE b_span AS (low c_small, high c_small);
        CREATE DOMAIN a_span AS b_span DEFAULT '(1,2)';
        CREATE TABLE t (s a_span, x float8) PARTITION BY LIST (y_fits(x));
        CREATE TABLE fitting PARTITION OF t FOR VALUES IN (true);
        INSERT INTO t (x) VALUES (3)""")
    restored = database("typed_again")
    restore(cluster, "typed", "typed_again", jobs=2)
    assert value(restored, "SELECT fitting::text FROM fitting") == '("(1,2)",3)'
    with fails("23514"):
        restored.execute("SELECT '(1,10)'::a_span")


def assert_drops_are_refused(db):
    for statement, dependent in [
        ("DROP FUNCTION bucket", "a_nested"),
        ("DROP OPERATOR <+> (int4, int4)", "a_operator"),
        ("DROP TYPE color", "a_type"),
        ("DROP COLLATION bytewise", "a_collation"),
        ("DROP MATERIALIZED VIEW source", "function a_body"),
        ("DROP MATERIALIZED VIEW source", "rule answer"),
        ("DROP MATERIALIZED VIEW source", "policy known"),
        ("DROP TABLE pair", "function a_widths"),
        ("ALTER TABLE readings DROP x", "b_keyed"),
        ("ALTER TABLE readings DROP c", "b_keyed"),
        ("ALTER TABLE readings DROP label", "a_wrapped"),
    ]:
        with fails("2BP01", dependent):
            db.execute(statement)


def test_renames_are_followed(db):
    schema = value(db, "SELECT current_schema()")
    create_definitions(db)
    db.execute(f"""
        ALTER TABLE readings RENAME c TO "Sensor";
        ALTER TABLE readings RENAME x TO c;
        ALTER TABLE readings RENAME label TO x;
        ALTER TABLE readings RENAME TO measured;
        ALTER MATERIALIZED VIEW source RENAME x TO y;
        ALTER MATERIALIZED VIEW source RENAME TO origin;
        ALTER FUNCTION bucket RENAME TO pail;
        ALTER FUNCTION echoed RENAME TO repeated;
        ALTER FUNCTION a_body RENAME TO a_torso;
        ALTER TYPE color RENAME VALUE 'red' TO 'crimson';
        ALTER TYPE color RENAME TO hue;
        ALTER COLLATION bytewise RENAME TO plainly;
        CREATE SCHEMA {schema}_old;
        ALTER TABLE measured SET SCHEMA {schema}_old;
        ALTER OPERATOR <+> (int4, int4) SET SCHEMA {schema}_old;
        ALTER SCHEMA {schema}_old RENAME TO {schema}_new;
        ALTER TABLE {schema}_new.measured ADD label text;
        REFRESH MATERIALIZED VIEW a_type""")
    assert_definitions_hold(db, schema)
    db.execute(f"DROP SCHEMA {schema}_new CASCADE")


def test_type_in_a_pragma_keeps_its_name(db):
    create_definitions(db)
    for change in [
        "TABLE pair RENAME TO couple",
        "TABLE pair SET SCHEMA public",
        "FUNCTION a_widths SET SCHEMA public",
    ]:
        with fails("2BP01", "a_widths", "pragma", hint=True):
            db.execute(f"ALTER {change}")
    db.execute("ALTER FUNCTION a_widths RENAME TO spans; REFRESH MATERIALIZED VIEW a_pragma")


def test_rename_of_an_inherited_column_by_another_owner(db, connect, sources):
    with ordinary_role(db) as role:
        db.execute(f"""
            SET ROLE {role};
            CREATE TABLE parent (c int4, x float8) PARTITION BY LIST (c);
            CREATE TABLE child PARTITION OF parent DEFAULT;
            INSERT INTO parent VALUES (1, 2);
            RESET ROLE;
            CREATE VIEW v AS SELECT * FROM echoed(kappa.table('child', 'c'))""")
        with contextlib.closing(connect()) as reader:
            assert reader.execute("TABLE v", prepare=True).fetchall() == [("1", 2)]
            db.execute(f"SET ROLE {role}; ALTER TABLE parent RENAME x TO y")
            assert reader.execute("TABLE v", prepare=True).fetchall() == [("1", 2)]


def test_rename_of_a_column_in_a_correlated_key(db, sources):
    key = "(SELECT r.c FROM readings r WHERE r.x = readings.x), readings IS NULL"
    db.execute(f"CREATE VIEW v AS SELECT * FROM echoed(kappa.table('readings', '{key}'))")
    db.execute("ALTER TABLE readings RENAME x TO y")
    assert_same(db, "TABLE v", "SELECT (c, false)::text, y FROM readings")


def test_rename_ignores_the_sessions_settings(db, sources):
    db.execute(r"""
        CREATE VIEW v AS SELECT * FROM echoed(kappa.query($$SELECT x, 'a\b' AS k FROM source WHERE x = 1$$, 'k'));
        SET standard_conforming_strings = off""")
    db.execute("ALTER MATERIALIZED VIEW source RENAME TO origin; RESET standard_conforming_strings")
    assert column(db, "SELECT category FROM v") == [r"a\b"]


def test_mistakes_show_at_creation(db, sources):
    db.execute("CREATE TEMPORARY TABLE passing (x float8)")
    for given, sqlstate, word in [
        ("kappa.query('TABLE absent')", "42P01", "absent"),
        ("kappa.table('readings', 'absent')", "42703", "absent"),
        ("kappa.query('SELECT c FROM readings')", "42703", '"x"'),
        ("kappa.query('TABLE passing')", "42P17", "temporary"),
    ]:
        with fails(sqlstate, word):
            db.execute(f"CREATE VIEW v AS SELECT * FROM echoed({given})")
    db.execute("CREATE TEMPORARY VIEW v AS SELECT * FROM echoed(kappa.query('TABLE passing'))")
    assert column(db, "TABLE v") == []


def test_computed_text_is_not_materialized(db, sources):
    select = "SELECT * FROM echoed(kappa.query(format('TABLE %I', 'source')))"
    db.execute(f"""
        CREATE VIEW computed AS {select};
        CREATE VIEW literal AS SELECT * FROM echoed(kappa.query('TABLE source'));
        CREATE MATERIALIZED VIEW kept AS TABLE literal;
        CREATE FUNCTION of_text(q text) RETURNS int8 RETURN (SELECT count(*) FROM echoed(kappa.query(q)));
        CREATE FUNCTION of_table(r regclass) RETURNS int8 RETURN (SELECT count(*) FROM echoed(kappa.table(r, 'c')));
        CREATE MATERIALIZED VIEW counted AS SELECT of_table('readings')""")
    assert_same(db, "TABLE computed", "TABLE kept")
    for statement in [
        f"CREATE MATERIALIZED VIEW m AS {select} WITH NO DATA",
        "CREATE MATERIALIZED VIEW m AS TABLE computed WITH NO DATA",
        "CREATE MATERIALIZED VIEW m AS SELECT * FROM echoed(kappa.query('SELECT v x FROM computed')) WITH NO DATA",
        "CREATE MATERIALIZED VIEW m AS SELECT of_text('TABLE source') WITH NO DATA",
        "CREATE MATERIALIZED VIEW m AS SELECT * FROM echoed(kappa.table('source'::text)) WITH NO DATA",
        f"CREATE OR REPLACE VIEW literal AS {select}",
    ]:
        with fails("42P17", "could not be restored", hint=True):
            db.execute(statement)


def test_constants_keep_their_meaning(db, sources):
    db.execute("""
        SET datestyle = 'SQL, DMY'; SET extra_float_digits = -3;
        CREATE VIEW v AS SELECT * FROM echoed(kappa.query(
          $$SELECT '0.30000000000000004'::float8 AS x, date '02/03/2001' AS day, timestamptz 'now' AS at$$,
          'concat(day - date ''2001-03-01'', at = now())'));
        SET datestyle = 'SQL, MDY'; RESET extra_float_digits""")
    assert db.execute("TABLE v").fetchall() == [("1t", 0.1 + 0.2)]


# As pg_dump writes what 0.1 stored: nothing tells it that `source` comes first.
DUMP_OF_0_1 = """
    SET search_path = ''; SET check_function_bodies = off;
    CREATE VIEW public.tenants AS SELECT * FROM kappa.histogram(kappa.query('SELECT x FROM own'), 1);
    CREATE MATERIALIZED VIEW public.a_early AS
    SELECT * FROM kappa.histogram(kappa.query('SELECT x FROM public.source'), 2) WITH NO DATA;
    CREATE MATERIALIZED VIEW public.b_unqualified AS
    SELECT * FROM kappa.histogram(kappa.query('SELECT x FROM source', 'bucket(x::int4)'), 2) WITH NO DATA;
    CREATE FUNCTION public.bucket(int4) RETURNS int4 IMMUTABLE LANGUAGE sql RETURN $1 % 2;
    CREATE MATERIALIZED VIEW public.source AS SELECT i::float8 AS x FROM generate_series(1, 5) i WITH NO DATA;
    CREATE SCHEMA tenant; CREATE TABLE tenant.own AS SELECT 1::float8 AS x;
"""


def assert_old_views_hold(db):
    db.execute("SET search_path = tenant, public; RESET check_function_bodies")
    for view, total in [("a_early", 5), ("b_unqualified", 5), ("tenants", 1)]:
        assert value(db, f"SELECT sum(count) FROM {view}") == total
    with fails("2BP01", "a_early", "b_unqualified"):
        db.execute("DROP MATERIALIZED VIEW source")


def test_dump_of_0_1(database):
    db = database("old")
    db.execute("CREATE EXTENSION kappa")
    db.execute(DUMP_OF_0_1)
    for view in ["a_early", "b_unqualified", "source"]:
        db.execute(f"REFRESH MATERIALIZED VIEW public.{view}")
    assert_old_views_hold(db)


def test_upgrade_from_0_1(cluster, database):
    db = database("old")
    db.execute("CREATE EXTENSION kappa VERSION '0.1'")
    db.execute(DUMP_OF_0_1)
    notices = collect_notices(db)
    db.execute("RESET ALL; ALTER EXTENSION kappa UPDATE")
    assert [notice for notice in notices if "input" in notice] == [
        "could not resolve the names in an input of view public.tenants"
    ]
    with fails("2BP01", "b_unqualified"):
        db.execute("DROP FUNCTION bucket")
    db.execute("ALTER FUNCTION bucket RENAME TO pail")
    for view in ["source", "a_early", "b_unqualified"]:
        db.execute(f"REFRESH MATERIALIZED VIEW {view}")
    restored = database("upgraded_and_restored")
    restore(cluster, "old", "upgraded_and_restored", jobs=2)
    assert_old_views_hold(restored)
