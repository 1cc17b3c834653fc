"""Text, varchar and char(n) in plain SQL on the device."""

import pytest

from cache_support import cache, uncache_all
from offload_support import (
    answer,
    assert_agree,
    assert_falls_back,
    assert_like_postgres,
    assert_offloaded,
    device_plans,
    postgres_answer,
)
from support import configure, use_workers, value
from text_support import assert_on_device, create_words, source_scan

CHARACTER_FUNCTIONS = """
    s LIKE p, s NOT LIKE p, c LIKE p, strpos(s, w), position(w IN c), length(s), char_length(c), substring(s FROM m),
    substr(s, m, abs(n % 9)), substr(s, m, 2147483647), left(s, n), right(s, m), s::varchar(3)"""


@pytest.fixture(autouse=True)
def words(db):
    create_words(db)
    configure(db, offload="always", chunk_rows=1000)
    use_workers(db, 0)


def test_functions_of_characters(db):
    assert_on_device(db, f"SELECT id, {CHARACTER_FUNCTIONS} FROM words WHERE id >= 0")
    assert 500 < value(db, "SELECT count(*) FILTER (WHERE s LIKE p) FROM words") < 2500


def test_functions_of_bytes(db):
    assert_on_device(
        db,
        """SELECT id, s = w, s <> w, c = d, c <> d, c = w, c = w::text, c IS DISTINCT FROM d, starts_with(s, w),
               c::text, trim(s), ltrim(s), rtrim(s), octet_length(s), octet_length(c), s < w COLLATE "C",
               s >= w COLLATE "C", c <= d COLLATE "C", c > d COLLATE "C",
               greatest(s, w COLLATE "C"), least(c, d COLLATE "C")
           FROM words WHERE id >= 0""",
    )


def test_choices_and_lists(db):
    assert_on_device(
        db,
        """SELECT id, CASE WHEN m > 0 THEN s WHEN n > 0 THEN 'neither' END, CASE d WHEN 'a' THEN c ELSE d END,
               CASE w WHEN 'a' THEN 1 WHEN '' THEN 2 END, coalesce(s, w, 'none'), nullif(c, d), nullif(w, 'a'),
               s IS NULL, c IS NOT NULL, c IN ('a', 'b  ', ''), d NOT IN ('a', 'é'), w IN ('a', 'a ', NULL),
               c = ANY ('{}'), d <> ALL ('{a,NULL}')
           FROM words WHERE id >= 0""",
    )


def test_computed_keys(db):
    assert_on_device(
        db,
        """SELECT substring(s FROM 1 FOR 2), CASE WHEN m > 3 THEN 'longer than any padding' ELSE 'low' END,
               count(w), sum(CASE WHEN d = 'a' OR d = 'b' THEN 1 ELSE 0 END),
               count(*) FILTER (WHERE s NOT LIKE '%ab%ba%' AND substring(c FROM 1 FOR 1) IN ('a', 'b', 'é'))
           FROM words GROUP BY 1, 2""",
    )


def test_conditions_over_a_cached_table(db):
    cache(db, "words")
    try:
        assert_on_device(db, "SELECT d, count(*) FROM words WHERE s LIKE '%a%b' AND c IN ('a', 'b') GROUP BY 1")
    finally:
        uncache_all(db)


def test_results_far_longer_than_the_columns(db):
    label = f"CASE WHEN id % 2 = 0 THEN '{'long' * 500}' ELSE 'short' END"
    assert_on_device(db, f"SELECT id, {label} FROM words WHERE id >= 0")
    assert_like_postgres(db, f"SELECT id, {label}, count(*) FROM words GROUP BY 1, 2")


def test_errors_are_postgresqls(db):
    query = "SELECT substr(s, 1, n - {}), right(s, {}), s LIKE '{}' FROM words WHERE id >= 0 AND n >= 0"
    assert_on_device(db, query.format(0, 1, "\\\\"))
    for failing in query.format(1, 1, "%"), query.format(0, 1, "%\\"):
        assert postgres_answer(db, failing).error
        assert_agree(answer(db, failing), postgres_answer(db, failing), failing)
    assert_falls_back(db, query.format(0, 1, "never\\"))
    assert_falls_back(db, query.format(0, "'-2147483648'::int4", "%"))


def test_uuids(db):
    db.execute("CREATE TABLE ids AS SELECT md5(m::text)::uuid AS a, md5(n::text)::uuid AS b FROM words")
    listed = ", ".join(f"md5('{i}')::uuid" for i in range(3))
    assert_on_device(db, f"SELECT a, a <> b FROM ids WHERE a = b OR a IN ({listed})")


def test_other_collations_stay_in_postgresql(db):
    if not value(db, "SELECT count(*) FROM pg_collation WHERE collprovider = 'i'"):
        pytest.skip("needs ICU")
    db.execute("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
    for condition in "s = 'A' COLLATE loose", "c IN ('A' COLLATE loose, 'E')", "s < 'B' COLLATE \"und-x-icu\"":
        query = f"SELECT count(*) FROM words WHERE {condition}"
        assert "Filter" in source_scan(db, query)
        assert_offloaded(db, query)


def test_long_text_is_not_sent(db):
    db.execute("""
        CREATE TABLE pages AS
        SELECT i AS id, (SELECT string_agg(md5(i || '.' || j), '') FROM generate_series(1, 300) j) AS body
        FROM generate_series(1, 20) i""")
    query = "SELECT sum(length(body)) FROM pages WHERE body LIKE '%abc%'"
    scan = source_scan(db, query)
    assert "Filter" in scan and "length" in scan["Output"][0]
    assert_offloaded(db, query)


def test_a_long_search_can_be_cancelled(db):
    db.execute("CREATE TABLE runs AS SELECT 1 AS id")
    query = """SELECT count(*) FROM runs
               WHERE CASE WHEN id = 1 THEN repeat('a', {0} * 2) END LIKE '%' || repeat('a', {0}) || 'b'"""
    assert_on_device(db, query.format(10))
    db.execute("SET statement_timeout = 300")
    assert answer(db, query.format(1_000_000)).error == "57014"
    db.execute("RESET statement_timeout")
    assert_on_device(db, query.format(10))


@pytest.mark.parametrize("encoding", ["LATIN1", "EUC_JP"])
def test_other_encodings(cluster, db, encoding):
    letters = "aab %_\\" + ("é°Ã" if encoding == "LATIN1" else "日本ｱ")
    name = f"words_{encoding.lower()}"
    db.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    try:
        with cluster.connect(name, client_encoding="UTF8") as other:
            other.execute("CREATE EXTENSION kappa")
            create_words(other, letters, 1000)
            configure(other, offload="always")
            query = f"SELECT id, {CHARACTER_FUNCTIONS} FROM words WHERE id >= 0"
            if encoding == "LATIN1":
                assert_on_device(other, query)
            else:
                assert "Filter" in source_scan(other, "SELECT count(*) FROM words WHERE s LIKE p")
                assert_like_postgres(other, query)
    finally:
        db.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_uniforms_need_no_guard(db):
    db.execute("""
        SET plan_cache_mode = force_generic_plan;
        PREPARE guarded(int4, varchar) AS SELECT sum(CASE WHEN id > 5000 THEN 100 / $1 ELSE (SELECT 2) END) FROM words
            WHERE m > 2 * $1 OR s LIKE $2 || '%' OR w IN ($2, 'b') OR id < (SELECT 7) + 1""")
    plain = """SELECT sum(2) FROM words WHERE m > 2 * {} OR s LIKE 'a%' OR w IN ('a', 'b') OR id < 8"""
    for divisor in 1, 0:
        statement = f"EXECUTE guarded({divisor}, 'a')"
        assert_agree(answer(db, statement), postgres_answer(db, plain.format(divisor)), statement)
        assert ("Fallback" in device_plans(db, statement)[0]) == (divisor == 0)
    assert_on_device(db, "EXECUTE guarded(1, 'a')")


def test_a_uniform_whose_error_starts_no_fallback_keeps_its_guard(db):
    assert_offloaded(db, "SELECT sum(CASE WHEN id < 0 THEN length(current_setting('no.such')) ELSE 1 END) FROM words")


def test_choices_and_lists_of_numerics(db):
    db.execute("""
        CREATE DOMAIN price AS numeric;
        CREATE TABLE prices AS
        SELECT id, (m / 2.0)::numeric(12, 2) AS a, round(n / 2.0, id % 3)::price AS b FROM words""")
    query = """SELECT id, CASE WHEN id % 2 = 0 THEN a ELSE 0 END, CASE b WHEN 1 THEN a END, coalesce(a, b, 1.50),
                   nullif(a, b), greatest(a, b, 1.0), least(b, a), a IS NULL, b IS DISTINCT FROM a,
                   a IN (1, 2.5, -3.000, {}), b NOT IN (0, NULL), a < ALL ('{{2, 4.5}}')
               FROM prices WHERE id >= 0"""
    assert_on_device(db, query.format("1e25"))
    assert_falls_back(db, query.format("'NaN'"))


def test_only_a_least_or_greatest_text_must_be_short(db):
    """Group 1 has a value of 63 bytes that starts a longer one, and group 2 has long values between short ones."""
    db.execute("""
        CREATE TABLE titles AS
        SELECT 1 AS g, repeat('m', 63 + i % 3) COLLATE "C" AS title FROM generate_series(1, 3000) i
        UNION ALL SELECT 2, repeat('é', 40) || i FROM generate_series(1, 3000) i
        UNION ALL VALUES (2, 'a'), (2, 'ü'), (2, NULL);
        ANALYZE titles""")
    both = "SELECT min(title), max(title) FROM titles WHERE g = {}"
    below = "SELECT count(*) FROM (SELECT g, {}(title) AS t FROM titles GROUP BY 1) s WHERE length(t) = 63"
    assert_offloaded(db, both.format(2))
    assert_falls_back(db, both.format(1), "63 bytes")
    assert_offloaded(db, below.format("min"))
    assert_falls_back(db, below.format("max"), "63 bytes")
    configure(db, chunk_rows=64)
    assert_offloaded(db, "SELECT g, min(title) FROM titles GROUP BY 1")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, s FROM damaged WHERE id > 0",
        "SELECT s, count(*) FROM damaged GROUP BY s, id * interval '1 day'",
        'SELECT max(s COLLATE "C"), kappa.first(s, id) FROM damaged',
        "SELECT s, rank() OVER (ORDER BY id) FROM damaged",
    ],
)
def test_stored_text_that_is_invalid_in_the_encoding(db, query):
    db.execute(r"""
        CREATE FUNCTION unchecked(bytea) RETURNS text LANGUAGE internal STRICT AS 'byteasend';
        CREATE TABLE damaged AS SELECT 1 AS id, unchecked('\x636166e9') AS s UNION ALL VALUES (2, 'a'), (3, NULL)""")
    assert_falls_back(db, query, "a text is invalid")
    db.execute("UPDATE damaged SET s = 'café' WHERE id = 1")
    assert_offloaded(db, query)
