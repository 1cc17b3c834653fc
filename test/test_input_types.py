"""An input's column is cast to its declared type only if that keeps its values, and can have a choice of two types."""

import pytest

from analytics_support import values
from support import analyzed, define, fails, use_workers, value

FITTING = {"n": "2.0", "x": "0.1::float8", "a": "ARRAY[0.5]", "d": "'2000-01-02'::timestamp"}


def call(**changed):
    columns = FITTING | changed
    return f"SELECT total FROM add_up({values(', '.join(columns), ', '.join(columns.values()))})"


@pytest.fixture
def add_up(db):
    source = """
        #pragma kappa input t(n int4, x real, a real[], d date)
        #pragma kappa row
        emit((double)t.n + t.x + t.a[0] + t.d);
    """
    define(db, "add_up(t kappa.input) RETURNS TABLE (total float8)", source)


@pytest.mark.usefixtures("add_up")
@pytest.mark.parametrize(
    ("name", "given", "shown"),
    [
        ("n", "1.5", "1.5"),
        ("n", "0.25::float8", "0.25"),
        ("x", "1700000001", "1700000001"),
        ("x", "1700000001.5::float8", "1700000001.5"),
        ("a", "ARRAY[1, 16777217]::float8[]", "16777217"),
        ("a", "ARRAY[1700000001.0]", "1700000001.0"),
        ("d", "'2000-01-02 03:04'::timestamp", "03:04"),
        ("d", "'2000-01-02 03:04'::timestamptz", "03:04"),
    ],
)
def test_a_value_that_the_cast_would_change_is_refused(db, name, given, shown):
    with fails("22003", f'"{name}"', shown, hint=True):
        db.execute(call(**{name: given}))


@pytest.mark.usefixtures("add_up")
def test_values_that_fit_and_explicit_casts_pass(db):
    assert value(db, call()) == pytest.approx(3.6)
    assert value(db, call(n="1.5::int4", x="1700000001::real")) == 1700000003.5
    assert value(db, call(x="1e30::float8")) == pytest.approx(1e30)
    assert value(db, call(x="'Infinity'::float8")) == float("inf")


@pytest.mark.usefixtures("add_up")
def test_workers_check_a_domain_too(db):
    db.execute("""
        CREATE DOMAIN amount AS numeric;
        CREATE TABLE t AS SELECT i::amount AS n, 0::real AS x, '{0}'::real[] AS a, '2000-01-01'::date AS d
        FROM generate_series(1, 1000) i""")
    use_workers(db, 2, "t")
    query = "SELECT sum(total) FROM add_up(kappa.table('t', order_by => 'n'))"
    assert value(db, query) == 500500
    db.execute("UPDATE t SET n = 7.5 WHERE n = 7")
    with fails("22003", "7.5"):
        db.execute(query)


def test_ready_made_functions_round_no_id_or_whole_number(db):
    for row, shown in [("1.5, ARRAY[1]", "1.5"), ("1, ARRAY[1700000000000000001]", "1700000000000000001")]:
        with fails("22003", shown):
            db.execute(f"SELECT * FROM kappa.knn({values('id, x', row)}, {values('id, x', '1, ARRAY[1]')}, 1)")


def test_a_column_with_two_types(db):
    source = """
        #pragma kappa input t(x real OR double precision, id int4)
        #pragma kappa row
        emit((int)sizeof(t.x), (double)t.x);
    """
    define(db, "seen(t kappa.input) RETURNS TABLE (bytes int4, x float8)", source)
    for given, expected in [("0.5::real", "(4,0.5)"), ("1700000001", "(8,1700000001)"), ("0.1::float8", "(8,0.1)")]:
        assert value(db, f"SELECT s::text FROM seen({values('x, id', f'{given}, 1')}) s") == expected
    with fails("42P13", "malformed"):
        define(db, "three(t kappa.input) RETURNS TABLE (x float8)", source.replace("real", "int4 or real"))


def test_reals_reach_knn_as_they_are(db):
    db.execute("CREATE TABLE items AS SELECT id::int8, array_fill(id::real, '{256}') x FROM generate_series(1, 500) id")
    queries = values("id, x", "1, array_fill(1::real, '{256}')")
    node = analyzed(db, f"SELECT * FROM kappa.knn(kappa.table('items'), {queries}, 1)", "KappaFlow")
    assert node["Reader"] == "heap pages"
    assert node["Bytes To Device"] < 500 * 256 * 5
