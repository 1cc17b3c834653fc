"""Host bodies: uniform arguments, host views, threads, and the mistakes that a body can make."""

import pytest

from support import assert_same, column, configure, create_points, define, fails, line_of, rows, use_workers, value

POINTS = "kappa.table('points', 'cat')"


@pytest.fixture(autouse=True)
def points(db):
    create_points(db)
    use_workers(db, 0)


def test_uniforms_and_constants_reach_both_sides(db):
    source = """
        #pragma kappa uniform(weights, word, extra)
        #pragma kappa nullable(extra)
        #pragma kappa constant(k)
        template <int K> __global__ void weigh(kappa::array<double> w, const uint8_t *word, double *out) {
          out[blockIdx.x] += K * w[1] + word[0];
        }
        #pragma kappa host
        result.fill(weights[0] + word.size() + extra.value_or(1000));
        weigh<k><<<rows, 1>>>(weights, word.data(), result);
    """
    signature = "f(x float8, k int4, weights float8[], word text, extra int4) RETURNS float8"
    define(db, signature, source, "IMMUTABLE PARALLEL SAFE")
    assert set(column(db, "SELECT f(x, 3, '{0.5,10}', 'AB', NULL) FROM points")) == {0.5 + 2 + 1000 + 30 + 65}


def test_out_parameters_are_result_columns(db):
    source = """
        #pragma kappa nullable(word)
        #pragma kappa host
        same = word;
        auto lengths = length.host();
        auto words = word.host();
        for (int64_t i = 0; i < rows; i++)
          if (words.is_null(i)) lengths.set_null(i); else lengths[i] = words[i].size();
        length.upload();
    """
    define(db, "f(word text, OUT same text, OUT length int4)", source, "IMMUTABLE PARALLEL SAFE")
    word = "nullif(id, 5)::text"
    assert_same(db, f"SELECT (f({word})).* FROM points", f"SELECT {word}, length({word}) FROM points")


def test_emit_from_openmp_threads(db):
    source = """
        #pragma kappa input t(id int4)
        #pragma kappa host
        #pragma omp parallel for num_threads(3)
        for (int i = 1; i <= 100000; i++) emit(i, "text");
    """
    define(db, "f(t kappa.input) RETURNS TABLE (i int8, word text)", source)
    for _ in range(3):  # the threads outlive each statement's copy of the body
        assert rows(db, f"SELECT sum(i), min(word) FROM f({POINTS})") == [(4 * 5_000_050_000, "text")]


def test_view_keeps_its_edits(db):
    source = """
        #pragma kappa input t(id int4)
        __global__ void nothing() {}
        #pragma kappa host
        kappa::buffer<int> a(1), large(100000);
        a.host()[0] = 5;
        large.fill(3);
        int before = a.host()[0];
        nothing<<<1, 1>>>();
        emit(before, a.host()[0], large.get(99999));
    """
    define(db, "f(t kappa.input) RETURNS TABLE (before int4, after int4, filled int4)", source)
    assert rows(db, "SELECT * FROM f(kappa.table('points'))") == [(5, 5, 3)]


def test_private_copy_lasts_for_the_flow(db):
    source = """
        #pragma kappa input t(id int4)
        #pragma kappa input side(n int4)
        __global__ void count(kappa::column<int> n, int rows) { n[0] += rows; }
        #pragma kappa host per_chunk
        count<<<1, 1>>>(side.n, t.rows);
        if (last_chunk) emit(side.n.host()[0]);
    """
    define(db, "f(t kappa.input, side kappa.input) RETURNS TABLE (n int4)", source)
    configure(db, chunk_rows=64)
    assert column(db, f"SELECT * FROM f({POINTS}, kappa.query('SELECT 1000 AS n'))") == [1250] * 4


MISTAKES = """
    #pragma kappa input t(id int4)
    #include <assert.h>
    #ifndef __CUDACC_RTC__
    #include <stdexcept>
    #endif
    __global__ void k() {}
    #pragma kappa host
    kappa::buffer<int> b(2);
    assert(mode != 1);
    if (mode == 2) b.get(2);
    if (mode == 3) b.copy_from(t.id);
    if (mode == 4) kappa::buffer<int> negative(-mode);
    if (mode == 5) emit_columns(3, b);
    if (mode == 6) b.upload();
    if (mode == 7) k();
    if (mode == 8) throw std::runtime_error("my own words");
    emit(mode);
"""


def test_mistakes_fail_the_statement_and_name_their_line(db):
    define(db, "f(t kappa.input, mode int4) RETURNS TABLE (n int4)", MISTAKES)
    query = "SELECT * FROM f(kappa.table('points'), {})".format
    with fails("P0004", "mode != 1", line=line_of(MISTAKES, "assert(")):
        db.execute(query(1))
    for mode, word in enumerate(["bounds", "copy_from", "-4", "3 rows", "host()"], start=2):
        with fails("38000", word, line=line_of(MISTAKES, f"mode == {mode}")):
            db.execute(query(mode))
    for mode, word in [(7, "<<<"), (8, "my own words")]:
        with fails("38000", word):
            db.execute(query(mode))
    assert value(db, query(0)) == 0


@pytest.mark.parametrize(
    ("statement", "word"),
    [
        ("emit(1, 2);", "one value for each"),
        ("emit(t.id[0]);", "get(i)"),
        ("k<<<1, 1>>>(t.maybe);", "nullable"),
        ("kappa::stop();", "per_chunk"),
    ],
)
def test_mistakes_that_do_not_compile(db, statement, word):
    source = f"""
        #pragma kappa input t(id int4, maybe int4)
        #pragma kappa nullable(t.maybe)
        __global__ void k(const int *) {{}}
        #pragma kappa host
        {statement}
    """
    with fails("42601", word, line=line_of(source, statement)):
        define(db, "f(t kappa.input) RETURNS TABLE (n int4)", source)
        db.execute("SELECT * FROM f(kappa.query('SELECT 1 AS id, 2 AS maybe'))")
