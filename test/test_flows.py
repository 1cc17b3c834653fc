"""Table functions with host bodies: rows go by category, in chunks, to streams."""

from collections import defaultdict

import pytest

from demo import CATEGORY_TOTALS
from support import (
    analyzed,
    assert_same,
    column,
    configure,
    create_points,
    define,
    define_f,
    fails,
    ordinary_role,
    rows,
    use_workers,
    value,
)

CHUNK = 100
TOTALS = "SELECT * FROM category_totals(kappa.table('star_table', partition_by => 'cat_pk_sid'{}), 2)"
TOTALS_IN_SQL = "SELECT cat_pk_sid, sum(2 * measurea::float8 + measurec) FROM star_table GROUP BY 1"


@pytest.fixture(autouse=True)
def functions(db):
    db.execute(CATEGORY_TOTALS)
    # Reports each chunk just as the body receives it.
    define(
        db,
        "chunks(t kappa.input) RETURNS TABLE (category text, start int8, is_first bool, is_last bool, ids int4[])",
        """
        #pragma kappa input t(id int4)
        #pragma kappa host per_chunk
        emit(chunk_offset, first_chunk, last_chunk, t.id.host());
        """,
    )
    configure(db, chunk_rows=CHUNK)
    use_workers(db, 0)


def create_star(db, count):
    db.execute(f"""
        CREATE TABLE star_table AS
        SELECT 'row ' || i AS note, i % 4 AS cat_pk_sid, i * 7 % 1009 AS dima, (i % 64 / 4.0)::real AS measurea,
               i / 8::float8 AS measurec
        FROM generate_series(1, {count}) i""")


def received(db, argument, params=None):
    """Return each category's ids in the order they arrived, having checked what the body was told of each chunk."""
    ids, ended = defaultdict(list), set()
    for category, start, first, last, chunk in rows(db, f"SELECT * FROM chunks({argument}) ORDER BY start", params):
        assert category not in ended
        assert (start, first) == (len(ids[category]), start == 0)
        assert len(chunk) <= CHUNK
        ids[category] += chunk
        if last:
            ended.add(category)
    assert ended == set(ids)
    return ids


@pytest.mark.parametrize("per_category", [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 10 * CHUNK + 3])
def test_row_counts_around_a_chunk(db, per_category):
    create_star(db, 4 * per_category)
    assert_same(db, TOTALS.format(""), TOTALS_IN_SQL)
    assert_same(db, TOTALS.format(", order_by => 'dima'"), TOTALS_IN_SQL)
    assert analyzed(db, TOTALS.format(""), "KappaFlow")["Categories"] == (4 if per_category else 0)


@pytest.mark.parametrize("count", [0, 1, CHUNK - 1, CHUNK, CHUNK + 1])
def test_one_partition_runs_even_when_empty(db, count):
    create_points(db, count)
    assert list(received(db, "kappa.table('points')").values()) == [list(range(1, count + 1))]
    assert value(db, "SELECT count(*) FROM chunks(kappa.table('points'))") == max(1, -(-count // CHUNK))


@pytest.mark.parametrize(("chunk_rows", "streams"), [(1, 4), (7, 1), (7, 3), (65536, 8)])
def test_any_chunks_and_streams(db, chunk_rows, streams):
    create_star(db, 600)
    configure(db, chunk_rows=chunk_rows, streams=streams)
    assert_same(db, TOTALS.format(""), TOTALS_IN_SQL)


@pytest.mark.parametrize("streams", [1, 4])
def test_categories_spread_over_the_streams(db, streams):
    create_star(db, 4000)
    configure(db, streams=streams)
    assert analyzed(db, TOTALS.format(""), "KappaFlow")["Streams"] == streams


@pytest.mark.parametrize("workers", [0, 2, 15])
def test_workers(db, workers):
    create_star(db, 200_000)
    use_workers(db, workers, "star_table")
    configure(db, chunk_rows=2000)
    assert_same(db, TOTALS.format(""), TOTALS_IN_SQL)
    assert_same(db, TOTALS.format(", order_by => 'dima'"), TOTALS_IN_SQL)
    # On a busy machine the leader may finish before a worker starts, so take the best of three.
    processes = max(analyzed(db, TOTALS.format(""), "KappaFlow")["Processes"] for _ in range(3))
    assert min(workers, 1) < processes <= workers + 1


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("order", ["id DESC", "nullif(y, 7) DESC NULLS LAST, id", 'id::text COLLATE "C"'])
def test_chunks_arrive_in_order(db, order, workers):
    create_points(db, 3000)
    use_workers(db, workers, "points")
    expected = dict(rows(db, f"SELECT cat::text, array_agg(id ORDER BY {order}) FROM points GROUP BY cat"))
    assert received(db, "kappa.table('points', 'cat', %s)", [order]) == expected


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("key", ["nullif(cat, 2)", "label", "id", "cat, label"])
def test_null_text_many_and_compound_categories(db, key, workers):
    create_points(db, 1500)
    db.execute("""
        ALTER TABLE points ADD label text;
        UPDATE points SET label = (ARRAY['', 'é', 'a b', repeat('long', 2000)])[id % 5]""")
    use_workers(db, workers, "points")
    category = f"ROW({key})" if key == "cat, label" else key
    expected = dict(rows(db, f"SELECT ({category})::text, array_agg(id ORDER BY id) FROM points GROUP BY {key}"))
    assert {name: sorted(ids) for name, ids in received(db, "kappa.table('points', %s)", [key]).items()} == expected


@pytest.mark.parametrize(
    "keys",
    [
        "ARRAY['0', '-0', 'NaN', '-NaN', '1']::float8[]",
        "ARRAY[1.0, 1.00, 1, 2]",
        "ARRAY['1 day', '24 hours', '1 mon', '30 days']::interval[]",
        "ARRAY['a', 'a  ', 'b']::bpchar[]",
    ],
)
def test_categories_that_are_equal_without_equal_bytes(db, keys):
    db.execute(f"CREATE TABLE t AS SELECT ({keys})[id % 6] AS k, id FROM generate_series(1, 60) id")
    expected = column(db, "SELECT array_agg(id ORDER BY id) FROM t GROUP BY k")
    assert sorted(map(sorted, received(db, "kappa.table('t', 'k')").values())) == sorted(expected)


def test_dead_rows_and_altered_columns(db, connect):
    create_star(db, 2000)
    db.execute("""
        DELETE FROM star_table WHERE dima % 3 = 0;
        ALTER TABLE star_table DROP dima, DROP measurec, ADD measurec float8 DEFAULT 0.5;
        INSERT INTO star_table VALUES (NULL, NULL, 1, 2), ('new', 1, 3, 4)""")
    other = connect()
    with other.transaction(force_rollback=True):
        other.execute("INSERT INTO star_table VALUES ('uncommitted', 9, 1, 1)")
        assert_same(db, TOTALS.format(""), TOTALS_IN_SQL)
        assert_same(other, TOTALS.format(""), TOTALS_IN_SQL)


@pytest.mark.parametrize("category", ["id % 4", "id / 900"], ids=["interleaved", "one after another"])
def test_flow_needs_less_device_memory_than_its_table(db, category):
    define(
        db,
        "checksums(t kappa.input) RETURNS TABLE (cat int4, total int8)",
        """
        #pragma kappa input t(id int4, label text)
        #pragma kappa nullable(t.label)
        __global__ void add(const int *id, kappa::column<kappa::bytes> label, int n, int64_t *sum) {
          for (int i = 0; i < n; i++) *sum += label.is_null(i) ? 1 : int64_t(id[i]) * label[i][label[i].size() - 1];
        }
        #pragma kappa host per_chunk
        auto &sum = kappa::state<int64_t>("sum", 1);
        add<<<1, 1>>>(t.id, t.label, t.rows, sum);
        if (last_chunk) emit(sum.get(0));
        """,
    )
    db.execute(f"""
        CREATE TABLE t AS SELECT id, {category} AS cat, CASE WHEN id % 7 > 0 THEN repeat(md5(id::text), 2) END AS label
        FROM generate_series(1, 150000) id""")
    configure(db, chunk_rows=1000, device_memory_limit="4MB")
    query = "SELECT * FROM checksums(kappa.table('t', partition_by => 'cat'))"
    assert_same(db, query, "SELECT cat, sum(coalesce(id::int8 * ascii(right(label, 1)), 1))::int8 FROM t GROUP BY 1")
    node = analyzed(db, query, "KappaFlow")
    assert node["Bytes To Device"] > 2 * 4 * 2**20 > 2 * node["Peak Device Memory"]


def test_columns_match_by_name_with_assignment_casts(db):
    create_points(db, 10)
    db.execute("CREATE VIEW v AS SELECT 1 / (id - id) AS never_read, id + 0.0 AS id FROM points")
    assert list(received(db, "kappa.table('v')").values()) == [list(range(1, 11))]
    with fails("22003"):
        db.execute("SELECT * FROM chunks(kappa.query('SELECT 3000000000 AS id'))")


def test_bad_columns_are_named(db):
    create_points(db, 10)
    with fails("42703", "measurea", hint=True):
        db.execute("SELECT * FROM category_totals(kappa.table('points', 'cat'), 2)")
    for argument in ["partition_by => 'nowhere'", "order_by => 'nowhere'"]:
        with fails("42703", "nowhere"):
            db.execute(f"SELECT * FROM chunks(kappa.table('points', {argument}))")
    with fails("22004", '"id"', hint=True):
        db.execute("SELECT * FROM chunks(kappa.query('SELECT NULL::int4 AS id'))")


def test_query_with_arguments_under_lateral(db):
    create_points(db, 300)
    assert_same(
        db,
        """SELECT c, unnest(ids) FROM generate_series(0, 4) c,
           chunks(kappa.query('SELECT id FROM points WHERE cat = $1 AND id::text LIKE $2',
                              args => ROW(c, '%7'::text)))""",
        "SELECT cat, id FROM points WHERE id::text LIKE '%7'",
    )


def test_input_may_use_the_device_itself(db):
    define_f(db)
    create_points(db, 300)
    inner = "SELECT cuda_f(unnest)::int4 AS id FROM chunks(kappa.table('points', 'cat')), unnest(ids)"
    assert_same(db, f"SELECT unnest(ids) FROM chunks(kappa.query($$ {inner} $$))", "SELECT 2 * id + 1 FROM points")


def test_input_sees_the_snapshot_of_its_statement(db):
    create_points(db, 10)
    query = """
        WITH gone AS (DELETE FROM points RETURNING id)
        SELECT (SELECT count(*) FROM gone), (SELECT cardinality(ids) FROM chunks(kappa.table('points')))"""
    assert rows(db, query) == [(10, 10)]


def test_input_cannot_write(db):
    create_points(db, 10)
    db.execute("CREATE FUNCTION wipe() RETURNS int4 LANGUAGE sql AS 'DELETE FROM points; SELECT 1'")
    with fails("25006"):
        db.execute("SELECT * FROM chunks(kappa.query('SELECT wipe() AS id'))")
    with db.transaction():
        db.execute("SELECT * FROM chunks(kappa.table('points'))")
        assert db.execute("DELETE FROM points").rowcount == 10


def test_view_depends_on_its_input_table(db):
    create_points(db, 3)
    db.execute("CREATE VIEW v AS SELECT ids FROM chunks(kappa.table('points')); ALTER TABLE points RENAME TO renamed")
    assert value(db, "TABLE v") == [1, 2, 3]
    with fails("2BP01"):
        db.execute("DROP TABLE renamed")


def test_input_is_good_only_in_its_transaction(db):
    create_points(db, 3)
    with fails("22023", hint=True):
        db.execute("""
            DO $$ DECLARE handle kappa.input := kappa.table('points');
            BEGIN COMMIT; PERFORM * FROM chunks(handle); END $$""")


def test_input_is_read_with_the_rights_of_its_maker(db):
    create_points(db, 8)
    db.execute("""
        CREATE FUNCTION as_owner(t kappa.input) RETURNS int4[] LANGUAGE sql SECURITY DEFINER
        AS 'SELECT ids FROM chunks(t)';
        ALTER TABLE points ENABLE ROW LEVEL SECURITY; CREATE POLICY only_one ON points USING (cat = 1)""")
    query = "SELECT ids FROM chunks(kappa.table('points'))"
    with ordinary_role(db) as role:
        db.execute(f"SET ROLE {role}")
        with fails("42501", "points"):
            db.execute(query)
        db.execute(f"RESET ROLE; GRANT SELECT (id) ON points TO {role}; SET ROLE {role}")
        assert value(db, query) == [1, 5]
        with fails("42501"):
            db.execute("SELECT * FROM chunks(kappa.table('points', 'y'))")
        with fails("22023"):
            db.execute("SELECT as_owner(kappa.table('points'))")


@pytest.mark.parametrize("argument", ["partition_by", "order_by"])
def test_blank_list_is_refused_by_name(db, argument):
    create_star(db, 10)
    with fails("42601", argument, hint=True):
        db.execute(f"SELECT * FROM category_totals(kappa.table('star_table', {argument} => ' '), 2)")
