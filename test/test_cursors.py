"""A cursor moves, and finds its current row, as it does with the function's twin."""

import pytest

from support import assert_batched, configure, use_workers
from twins import assert_like_twin, create_mines, define_sixty

QUERIES = {
    "scan": "SELECT id, cuda_row(id) FROM mines WHERE cuda_team(id) < 30",
    "index scan": "SELECT s, cuda_row(id) FROM mines WHERE id < 90 ORDER BY id DESC",
    "index-only scan": "SELECT cuda_row(id) FROM mines WHERE id < 90 ORDER BY id",
    "one-time filter": "SELECT id, cuda_row(id) FROM mines WHERE now() > '2000-01-01'",
    "inheritance": "SELECT id, cuda_row(id) FROM parent",
    "inheritance under a one-time filter": "SELECT id, cuda_row(id) FROM parent WHERE now() > '2000-01-01'",
    "limit": "SELECT id, cuda_row(id) FROM mines LIMIT 80 OFFSET 3",
    "security barrier": "SELECT id, cuda_row(id) FROM barrier",
    "terms": "SELECT id, cuda_team(id) > 9 OR cuda_host(id) > 1 FROM mines",
}
MOVES = ["3", "PRIOR", "FORWARD 40", "BACKWARD 30", "LAST", "PRIOR", "ABSOLUTE 65", "ALL", "BACKWARD 2", "FIRST"]
MOVES += ["BACKWARD ALL", "NEXT", "RELATIVE 0"]


@pytest.fixture(autouse=True)
def tables(db):
    define_sixty(db)
    create_mines(db)
    db.execute("""
        CREATE TABLE parent AS SELECT * FROM mines WHERE id <= 20; CREATE TABLE child () INHERITS (parent);
        INSERT INTO child SELECT * FROM mines WHERE id > 20;
        CREATE VIEW barrier WITH (security_barrier) AS SELECT * FROM mines WHERE d > 0""")
    db.execute("VACUUM mines")
    configure(db, chunk_rows=25)
    use_workers(db, 0)


@pytest.mark.parametrize("query", QUERIES)
def test_moves_and_current_row(db, query):
    table = "parent" if "parent" in QUERIES[query] else "mines"
    steps = [f"FETCH {move} FROM c" for move in MOVES]
    for position in [10, 4, 3, 2]:
        steps.insert(position, f"UPDATE {table} SET g = -1 WHERE CURRENT OF c RETURNING id")
    for kind in ["", "SCROLL"]:
        declaration = f"DECLARE c {kind} CURSOR FOR {QUERIES[query]}"
        assert_batched(db, declaration)
        assert_like_twin(db, ";;".join([declaration, *steps]))


def test_a_cursor_goes_back_only_where_its_twin_does(db):
    declaration = "DECLARE c CURSOR FOR SELECT cuda_row(a.id + b.id) FROM mines a JOIN mines b USING (s)"
    assert_like_twin(db, f"{declaration};; FETCH 3 FROM c;; FETCH PRIOR FROM c", "55000")


def test_a_plpgsql_cursor_goes_back(db):
    assert_like_twin(
        db,
        """DO $$ DECLARE k CURSOR FOR SELECT id + cuda_row(id) FROM mines; v int4;
           BEGIN OPEN k; FETCH LAST FROM k INTO v; ASSERT v = 400; FETCH FIRST FROM k INTO v; ASSERT v = 61; END $$""",
    )
