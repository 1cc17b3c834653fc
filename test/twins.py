"""Functions of every kind of body with PL/pgSQL twins, and comparing what statements do with either."""

import psycopg

from support import PURE, Connection, define, text_rows, twin

Outcome = list[object]

# Each fails for zero, so a row that should have been guarded, filtered out or never reached is noticed.
BODIES = {
    "row": 'if (n == 0) kappa::raise("zero"); return 60 / n;',
    "team": '#pragma kappa team(2)\nif (n == 0) kappa::raise("zero"); return 60 / n;',
    "host": """
        #pragma kappa host
        auto from = n.host();
        auto to = result.host();
        for (int64_t i = 0; i < rows; i++) {
          if (from[i] == 0) kappa::raise("zero");
          to[i] = 60 / from[i];
        }
        result.upload();
    """,
}


def define_sixty(db: Connection) -> None:
    """Create cuda_row, cuda_team and cuda_host, which divide 60 by their argument, and their twins."""
    for kind, body in BODIES.items():
        define(db, f"cuda_{kind}(n int4) RETURNS int4", body)
        db.execute(f"""
            CREATE FUNCTION sql_{kind}(n int4) RETURNS int4 LANGUAGE plpgsql {PURE}
            AS $$ BEGIN IF n = 0 THEN RAISE 'zero'; END IF; RETURN 60 / n; END $$""")


def create_mines(db: Connection, count: int = 400) -> None:
    """Create a table in which d is 0, and s is no number, in the rows 100, 200 and so on: the last of each group g."""
    db.execute(f"""
        CREATE TABLE mines AS
        SELECT i AS id, (i - 1) / 100 AS g, (100 - i % 100) % 100 AS d,
               CASE WHEN i % 100 = 0 THEN 'n/a' ELSE i::text END AS s
        FROM generate_series(1, {count}) i;
        ALTER TABLE mines ADD PRIMARY KEY (id); CREATE INDEX ON mines (g, id); ANALYZE mines""")


def outcome(db: Connection, script: str) -> Outcome:
    """Run statements, split at `;;`, and undo them. Returns each one's rows, up to the SQLSTATE of the first error."""
    results: Outcome = []
    with db.transaction(force_rollback=True):
        for statement in script.split(";;"):
            try:
                found = text_rows(db, statement)
            except psycopg.Error as error:
                assert error.sqlstate, f"the connection was lost in {statement}"
                return [*results, error.sqlstate]
            results.append(found if "ORDER BY" in statement or "FETCH" in statement else sorted(found, key=repr))
    return results


def assert_like_twin(db: Connection, script: str, sqlstate: str | None = None) -> None:
    """Assert that a script does what its twin does, which is to succeed, or to end with this error."""
    expected = outcome(db, twin(script))
    assert (expected[-1] if isinstance(expected[-1], str) else None) == sqlstate, f"the twin ended with {expected[-1]}"
    assert outcome(db, script) == expected, script
