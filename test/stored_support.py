"""Views and functions whose inputs hide names in text, each beside the plain SQL that it must equal."""

from support import Connection, assert_same, define

ECHO = "#pragma kappa input t(x float8)\n#pragma kappa row\nemit(t.x);"
PAIRS = "#pragma kappa input t(p pair)\n#pragma kappa row\nemit(t.p.low + t.p.high);"

# By name: the input of `echoed`, and a query for the same keys and values. They sort before all that they need.
INPUTS = {
    "a_function": ("kappa.table('readings', partition_by => 'bucket(c)')", "SELECT bucket(c), x FROM readings"),
    "a_operator": (
        "kappa.table(order_by => 'c <+> 1 DESC NULLS LAST', partition_by => 'c <+> 2', relation => 'readings')",
        "SELECT c + 2, x FROM readings",
    ),
    "a_type": (
        "kappa.table('readings', 'CASE WHEN c = 0 THEN ''red''::color END')",
        "SELECT CASE WHEN c = 0 THEN enum_first(NULL::color) END, x FROM readings",
    ),
    "a_collation": (
        "kappa.table('readings', 'c::text COLLATE bytewise', 'label COLLATE bytewise USING >')",
        "SELECT c, x FROM readings",
    ),
    "a_subquery": ("kappa.table('readings', '(SELECT max(x) FROM source)')", "SELECT 5, x FROM readings"),
    "a_table": ("kappa.query('SELECT * FROM readings -- all', 'c')", "SELECT c, x FROM readings"),
    "a_materialized": ("kappa.query('TABLE source', 'x')", "SELECT x, x FROM source"),
    "a_through_view": ("kappa.query('SELECT x FROM over_source', 'x')", "SELECT x, x FROM source"),
    "a_nested": (
        "kappa.query($q$SELECT v AS x FROM echoed(kappa.query('SELECT x FROM source', 'bucket(x::int)'))$q$, 'x')",
        "SELECT x, x FROM source",
    ),
    "a_args": (
        "kappa.query('SELECT c, x FROM readings WHERE x > $1 AND label <> $2', 'c', args => ROW(4, 'it''s 7'))",
        "SELECT c, x FROM readings WHERE x > 4 AND x <> 7",
    ),
    "a_folded": ("kappa.query('SELECT x FROM ' || 'source', 'x')", "SELECT x, x FROM source"),
    "a_quoted": (
        r"""kappa.query('SELECT "Value" AS x, ''\'' AS "Key" FROM "Odd name"', '"Key"')""",
        r"SELECT '\', 0.1::float8 + 0.2",
    ),
}
OTHERS = {
    "a_keyed": "SELECT c, x FROM readings",
    "a_wrapped": "SELECT c, x FROM readings",
    "a_function_body": "SELECT x, x FROM source",
    "a_pragma": "SELECT 1, 3",
}


def create_sources(db: Connection) -> None:
    db.execute("""
        CREATE TABLE readings AS SELECT i % 4 AS c, i::float8 AS x, 'it''s ' || i AS label FROM generate_series(1, 9) i;
        CREATE MATERIALIZED VIEW source AS SELECT i::float8 AS x FROM generate_series(1, 5) i;
        CREATE FUNCTION bucket(int4) RETURNS int4 IMMUTABLE LANGUAGE sql RETURN $1 % 2""")


def define_echoed(db: Connection) -> None:
    define(db, "echoed(t kappa.input) RETURNS TABLE (category text, v float8)", ECHO)


def create_definitions(db: Connection) -> None:
    create_sources(db)
    define_echoed(db)
    define(db, "keyed(t kappa.input) RETURNS TABLE (c int4, x float8)", ECHO)
    db.execute("""
        CREATE VIEW over_source AS TABLE source;
        CREATE TABLE "Odd name" AS SELECT 0.1::float8 + 0.2 AS "Value";
        CREATE OPERATOR <+> (FUNCTION = int4pl, LEFTARG = int4, RIGHTARG = int4);
        CREATE TYPE color AS ENUM ('red');
        CREATE COLLATION bytewise FROM "C";
        CREATE TABLE pair (low float8, high float8);
        CREATE TABLE pairs AS SELECT (1, 2)::pair AS p, 1 AS k""")
    define(db, "a_widths(t kappa.input) RETURNS TABLE (category text, x float8)", PAIRS)
    for name, (given, _) in INPUTS.items():
        db.execute(f"CREATE MATERIALIZED VIEW {name} AS SELECT * FROM echoed({given})")
    db.execute("""
        CREATE FUNCTION a_wrapper(t kappa.input) RETURNS TABLE (c int4, x float8)
        BEGIN ATOMIC SELECT * FROM keyed(t); END;
        CREATE FUNCTION a_body() RETURNS TABLE (category text, x float8)
        BEGIN ATOMIC SELECT * FROM echoed(kappa.query('SELECT x FROM source', 'x')); END;
        CREATE VIEW b_keyed AS SELECT * FROM keyed(kappa.table(relation => 'readings', partition_by => 'c'));
        CREATE MATERIALIZED VIEW a_keyed AS TABLE b_keyed;
        CREATE MATERIALIZED VIEW a_wrapped AS SELECT * FROM a_wrapper(kappa.table('readings', 'readings.c', 'ctid'));
        CREATE MATERIALIZED VIEW a_function_body AS SELECT * FROM a_body();
        CREATE MATERIALIZED VIEW a_pragma AS SELECT * FROM a_widths(kappa.table('pairs', 'k'));
        CREATE TABLE asked (x float8);
        CREATE RULE answer AS ON INSERT TO asked DO INSTEAD
        SELECT count(*) FROM echoed(kappa.query('SELECT x FROM source WHERE x > $1', args => ROW(NEW.x)));
        CREATE POLICY known ON asked USING (x IN (SELECT v FROM echoed(kappa.query('SELECT x FROM source'))))""")
    for name, reference in {**{name: pair[1] for name, pair in INPUTS.items()}, **OTHERS}.items():
        db.execute(f"CREATE VIEW expected_{name} AS SELECT k::text, v::float8 FROM ({reference}) r (k, v)")


def assert_definitions_hold(db: Connection, schema: str) -> None:
    """Checks what the materialized views hold, and what they give again under a search_path that finds nothing."""
    db.execute("SET search_path = ''")
    for name in [*INPUTS, *OTHERS]:
        assert_same(db, f"TABLE {schema}.{name}", f"TABLE {schema}.expected_{name}")
        db.execute(f"REFRESH MATERIALIZED VIEW {schema}.{name}")
        assert_same(db, f"TABLE {schema}.{name}", f"TABLE {schema}.expected_{name}")
    assert db.execute(f"INSERT INTO {schema}.asked VALUES (3)").fetchall() == [(2,)]
    db.execute(f"SET search_path = {schema}")
