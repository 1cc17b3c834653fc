"""An error names the user's function and argument, and shows the failing row to a role that could read it."""

import psycopg
import pytest

from support import assert_batched, assert_reduced, configure, define, fails, ordinary_role, use_workers

RULES = '__device__ void check(int n) { kappa::require(n != 777, "unlucky"); }'
FIRST = '#include "rules"\n#pragma kappa row\ncheck(n); return items[0];'


@pytest.fixture(autouse=True)
def secrets(db):
    define(db, "rules() RETURNS kappa.module", RULES)
    define(db, '"first one"(n int4, items float8[]) RETURNS float8', FIRST)
    db.execute("""
        CREATE TABLE secrets AS SELECT id, ARRAY[id, 0.5]::float8[] AS list, 0 AS other
        FROM generate_series(1, 2000) id; ANALYZE secrets""")
    configure(db, chunk_rows=300)


def detail(db, query):
    with fails("22023", "unlucky") as error:
        db.execute(query)
    return error.value.diag.message_detail


def assert_shown(db, query, row, function="first one"):
    text = detail(db, query)
    assert text.startswith(f"Raised by function {function}") and text.endswith(f" Failing row contains {row}."), text


CALL = '"first one"(id, list)'
ROW = "(id, list) = (777, {777,0.5})"


@pytest.mark.parametrize("workers", [0, 2])
def test_function_and_row(db, workers):
    use_workers(db, workers, "secrets")
    db.execute("SET parallel_leader_participation = off")
    assert_batched(db, f"SELECT {CALL} FROM secrets")
    assert_shown(db, f"SELECT {CALL} FROM secrets", ROW)
    assert_reduced(db, f"SELECT sum({CALL}) FROM secrets")
    assert_shown(db, f"SELECT sum({CALL}) FROM secrets", ROW)
    configure(db, enable_batching="off")
    assert_shown(db, f"SELECT {CALL} FROM secrets", "(n, items) = (777, {777,0.5})")


def test_two_functions_share_a_module_and_a_kernel(db, device):
    define(db, "second(n int4) RETURNS int4", '#include "rules"\n#pragma kappa row\ncheck(n); return n;')
    query = f"SELECT {CALL}, second(id + 700) FROM secrets WHERE id {{}} 100"
    assert_batched(db, query.format("<"))
    for comparison, function, row in [("<", "second", "(77, {77,0.5})"), (">", "first one", "(777, {777,0.5})")]:
        # Before 12.9, NVRTC cannot tell where a call is from, so the error names both.
        text = detail(db, query.format(comparison))
        assert f"function {function} at line 1 of rules." in text or (device != "cpu" and "first one, second" in text)
        assert text.endswith(f"{row}.")


def test_values_are_printed_as_postgresql_prints_them(db):
    source = '#pragma kappa nullable(gap)\n#pragma kappa team(32)\nkappa::require(false, "unlucky"); return 0;'
    signature = "f(gap int4, word text, raw bytea, day date, span interval, grid int2[], long int8[]) RETURNS int4"
    define(db, signature, source, "IMMUTABLE PARALLEL SAFE")
    query = """
        SELECT f(NULL, 'x' || repeat('é', 40), 'ab', '2024-02-29', '1 day', '{{1,2},{3,4}}', array_fill(7, '{9}'))"""
    values = f"null, x{'é' * 31}..., \\x6162, 2024-02-29, 1 day, {{{{1,2}},{{3,4}}}}, {{7,7,7,7,7,7,7,7,...}}"
    assert_shown(db, query, f"(gap, word, raw, day, span, grid, long) = ({values})", "f")


@pytest.mark.parametrize("items", ["list || NULL::float8", "'{1,NULL}'"])
@pytest.mark.parametrize("call", ["{}", "sum({})"])
def test_null_element_names_its_argument(db, items, call):
    with fails("22004", '"items" of function first one is an array with a NULL element'):
        db.execute(f"""SELECT {call.format(f'"first one"(id, {items})')} FROM secrets""")


def test_row_is_hidden_from_a_role_that_could_not_read_it(db):
    with ordinary_role(db) as role:
        db.execute(f"""
            CREATE VIEW results AS SELECT {CALL} FROM secrets;
            CREATE VIEW total AS SELECT sum({CALL}) FROM secrets;
            CREATE FUNCTION wrapper(n int4) RETURNS float8 LANGUAGE plpgsql
              AS $$ BEGIN RETURN (SELECT "first one"(n, '{{1}}')); END $$;
            CREATE VIEW wrapped AS SELECT wrapper(id) FROM secrets;
            CREATE FUNCTION definer() RETURNS float8 LANGUAGE sql SECURITY DEFINER AS 'SELECT wrapper(777)';
            CREATE FUNCTION opener(n int4 DEFAULT 777) RETURNS refcursor LANGUAGE plpgsql SECURITY DEFINER AS $$
              DECLARE c refcursor = 'c';
              BEGIN OPEN c FOR SELECT "first one"((n + 0 * random())::int4, '{{1}}'); RETURN c; END $$;
            CREATE TABLE guarded AS TABLE secrets; ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
            CREATE POLICY mine ON guarded USING (true);
            CREATE TABLE checked AS TABLE secrets; ALTER TABLE checked ADD CHECK ({CALL} > 0) NOT VALID;
            CREATE TABLE watched AS TABLE secrets;
            CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql
              AS 'BEGIN PERFORM wrapper(NEW.id); RETURN NULL; END';
            CREATE CONSTRAINT TRIGGER watch AFTER UPDATE ON watched INITIALLY DEFERRED
              FOR EACH ROW WHEN (NEW.id = 777) EXECUTE FUNCTION watch();
            GRANT SELECT ON results, total, wrapped, guarded TO {role};
            GRANT SELECT (other), UPDATE (other) ON checked, watched TO {role};
            GRANT SELECT (id) ON secrets TO {role}""")
        queries = ["TABLE results", "TABLE total", f"SELECT {CALL} FROM guarded", "UPDATE checked SET other = 1"]
        hidden = [*queries, "SELECT definer()", "SELECT opener(); FETCH c", "UPDATE watched SET other = 1"]
        for query in queries:
            assert "777" in detail(db, query), query
        db.execute(f"SET ROLE {role}")
        for workers in [0, 2]:
            use_workers(db, workers)
            for query in hidden:
                assert "Failing row" not in detail(db, query), query
        assert "777" in detail(db, "TABLE wrapped")
        db.execute(f"RESET ROLE; REVOKE SELECT (id) ON secrets FROM {role}; SET ROLE {role}")
        assert "Failing row" not in detail(db, "TABLE wrapped")
        db.execute(f"RESET ROLE; GRANT SELECT (id, list) ON secrets TO {role}; SET ROLE {role}")
        assert_shown(db, "TABLE results", ROW)


def test_sql_around_a_call_fails_in_postgresqls_words(db):
    with pytest.raises(psycopg.errors.DivisionByZero) as error:
        db.execute(f"SELECT {CALL} / other FROM secrets WHERE id < 100")
    assert (error.value.diag.message_primary, error.value.diag.message_detail) == ("division by zero", None)
