"""Each kind of body in each shape of function, and the vocabulary of host bodies."""

import pytest

from support import (
    LENIENT,
    analyzed,
    assert_batched_same,
    assert_same,
    column,
    configure,
    create_points,
    define,
    fails,
    rows,
    use_workers,
    value,
)

BY_CATEGORY = "kappa.table('points', 'cat', 'id')"


@pytest.fixture(autouse=True)
def points(db):
    create_points(db)
    configure(db, chunk_rows=64)
    use_workers(db, 0)


def assert_flow_same(db, query, reference):
    assert analyzed(db, query, "KappaFlow")["Chunks"] > 0
    assert_same(db, query, reference)


@pytest.mark.parametrize(("pragma", "size"), [("team", 256), ("team(48)", 48)])
def test_team_for_each_row(db, pragma, size):
    source = f"""
        #pragma kappa {pragma}
        static_assert(team_size == {size}, "team_size is a constant");
        int64_t mine = 0;
        for (int i = threadIdx.x + 1; i <= n; i += blockDim.x) mine += i;
        int64_t total = kappa::team_reduce(mine, [](int64_t a, int64_t b) {{ return a + b; }});
        return total + threadIdx.x;  // only thread 0's value counts
    """
    define(db, "triangle(n int4) RETURNS int8", source)
    assert_batched_same(
        db, "SELECT id, triangle(nullif(id, 9)) FROM points", "SELECT id, nullif(id, 9) * (id + 1) / 2 FROM points"
    )
    assert value(db, "SELECT triangle(100)") == 5050


def test_team_fills_one_array(db):
    source = """
        #pragma kappa team(32)
        __shared__ kappa::array<int> out;
        if (threadIdx.x == 0) out = kappa::new_array<int>(n);
        __syncthreads();
        for (int i = threadIdx.x; i < n; i += team_size) out[i] = i + 1;
        __syncthreads();
        return out;
    """
    define(db, "upto(n int4) RETURNS int4[]", source)
    assert_batched_same(
        db, "SELECT upto(id - 1) FROM points", "SELECT ARRAY(SELECT generate_series(1, id - 1)) FROM points"
    )


def test_host_for_each_chunk_with_nullable_columns(db):
    source = """
        #pragma kappa nullable(x)
        #pragma kappa uniform(scale)
        __global__ void k(kappa::column<double> x, double scale, int n, kappa::column<double> out) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i >= n) return;
          if (x.is_null(i)) out[i] = -1;
          else if (x[i] < 10) out.set_null(i);
          else out[i] = scale * x[i];
        }
        #pragma kappa host
        k<<<(rows + 31) / 32, 32>>>(x, scale, rows, result);
    """
    define(db, "scaled(x float8, scale float8) RETURNS float8", source, LENIENT)
    db.execute("UPDATE points SET x = NULL WHERE id % 3 = 0")
    reference = "SELECT id, CASE WHEN x IS NULL THEN -1 WHEN x >= 10 THEN 3 * x END FROM points"
    for workers in [0, 2]:
        use_workers(db, workers, "points")
        assert_batched_same(db, "SELECT id, scaled(x, 3) FROM points", reference)
    assert rows(db, "SELECT scaled(NULL, 3), scaled(1, 3), scaled(20, 3)") == [(-1, None, 60)]


def test_host_with_matrices(db):
    source = """
        __global__ void reverse_rows(const float *in, float *out) {
          out[blockIdx.x * blockDim.x + threadIdx.x] = in[(blockIdx.x + 1) * blockDim.x - 1 - threadIdx.x];
        }
        #pragma kappa host
        kappa::buffer<float> out(rows * a.width());
        reverse_rows<<<rows, a.width()>>>(a.flat(), out);
        result = kappa::matrix(out, a.width());
    """
    define(db, "backwards(a real[]) RETURNS real[]", source)
    # The rows that STRICT skips must not make the matrix ragged.
    db.execute("CREATE TABLE t AS SELECT CASE WHEN cat > 0 THEN ARRAY[id, x, y]::real[] END AS a FROM points")
    reference = "SELECT CASE WHEN cat > 0 THEN ARRAY[y, x, id]::real[] END FROM points"
    assert_batched_same(db, "SELECT backwards(a) FROM t", reference)
    with fails("2202E"):
        db.execute("SELECT backwards(a) FROM (VALUES ('{1,2}'::real[]), ('{1,2,3}')) v(a)")


def test_host_with_text_results(db):
    source = """
        #ifndef __CUDACC_RTC__
        #include <string>
        #include <vector>
        #endif
        #pragma kappa host
        std::vector<std::string> words;
        for (int number : n.host()) words.push_back(std::string(number % 5, '#'));
        result = kappa::strings(words);
    """
    define(db, "bar(n int4) RETURNS text", source)
    assert_batched_same(db, "SELECT id, bar(id) FROM points", "SELECT id, repeat('#', id % 5) FROM points")


def test_unwritten_output_is_zero(db):
    define(db, "maybe(x float8, wanted bool) RETURNS float8", "#pragma kappa host\nif (wanted.get(0)) result.fill(7);")
    for wanted, expected in [(True, 7), (False, 0)]:
        assert column(db, f"SELECT maybe(x, {wanted}) FROM points") == [expected] * 1000


def test_row_body_emits_any_number_of_rows(db):
    source = """
        #pragma kappa input t(id int4)
        #pragma kappa row
        for (int i = 1; i <= (t.id == 500 ? many : t.id % 3); i++) emit(t.id, i);
    """
    define(db, "explode(t kappa.input, many int4) RETURNS TABLE (cat int4, id int4, copy int4)", source)
    reference = "SELECT cat, id, generate_series(1, CASE id WHEN 500 THEN {} ELSE id % 3 END) AS copy FROM points"
    assert_flow_same(db, f"SELECT * FROM explode({BY_CATEGORY}, 0)", reference.format(0))
    # One row's output overflows any first guess; the rerun must neither lose nor repeat rows.
    summary = "SELECT cat, count(*), sum(id), sum(copy) FROM {} s GROUP BY cat"
    assert_same(db, summary.format(f"explode({BY_CATEGORY}, 500000)"), summary.format(f"({reference.format(500_000)})"))


@pytest.mark.parametrize("key", ["cat", "id"])
def test_team_for_each_partition(db, key):
    source = """
        #pragma kappa input t(id int4, y float8)
        #pragma kappa nullable(t.y)
        #pragma kappa team(32)
        for (int64_t i = threadIdx.x; i < t.rows; i += team_size)
          if (i == 0 || t.y.is_null(i - 1)) emit(t.id[i], kappa::null); else emit(t.id[i], t.y[i - 1]);
    """
    define(db, "lagged(t kappa.input) RETURNS TABLE (category int8, row_id int4, previous float8)", source)
    db.execute("UPDATE points SET y = NULL WHERE id % 7 = 0")
    assert_flow_same(
        db,
        f"SELECT * FROM lagged(kappa.table('points', '{key}', 'x DESC'))",
        f"SELECT {key}, id, lag(y) OVER (PARTITION BY {key} ORDER BY x DESC) FROM points",
    )


def test_side_tables_are_whole_and_ordered(db):
    source = """
        #pragma kappa input t(id int4, x float8)
        #pragma kappa input bands(low float8, name text)
        #pragma kappa row
        int64_t band = 0;
        while (band < bands.rows && bands.low[band] > t.x) band++;
        if (band < bands.rows) emit(t.id, bands.name[band]);
    """
    define(db, "banded(t kappa.input, bands kappa.input) RETURNS TABLE (id int4, name text)", source)
    db.execute("CREATE TABLE bands AS SELECT i * 37 % 200 + 9 AS low, 'band ' || i name FROM generate_series(1, 150) i")
    query = f"SELECT * FROM banded({BY_CATEGORY}, kappa.table('bands', order_by => 'low DESC'))"
    assert_flow_same(
        db, query, "SELECT id, name FROM points, LATERAL (SELECT * FROM bands WHERE low <= x ORDER BY -low LIMIT 1) b"
    )
    db.execute("TRUNCATE bands")
    assert rows(db, query) == []


def test_side_column_passed_as_writable_is_a_private_copy(db):
    source = """
        #pragma kappa input t(id int4)
        #pragma kappa input side(w float8)
        __global__ void take(double *w, double *out) { *out = w[0]; w[0] = -1; }
        #pragma kappa host
        kappa::buffer<double> out(1);
        take<<<1, 1>>>(side.w, out);
        emit(out.get(0));
    """
    define(db, "taken(t kappa.input, side kappa.input) RETURNS TABLE (seen float8)", source)
    assert column(db, "SELECT * FROM taken(kappa.table('points', 'y'), kappa.query('SELECT 5 AS w'))") == [5] * 101


def test_emit_columns_over_whole_partitions(db):
    source = """
        #pragma kappa input t(id int4, x float8, label text)
        #pragma kappa nullable(t.label)
        __global__ void running(const double *x, int n, double *out) {
          for (int i = 0; i < n; i++) out[i] = x[i] + (i ? out[i - 1] : 0);
        }
        #pragma kappa host
        kappa::buffer<double> sums(t.rows);
        running<<<1, 1>>>(t.x, t.rows, sums);
        emit_columns(t.rows - 1, t.id, t.label, sums);
    """
    define(db, "running(t kappa.input) RETURNS TABLE (id int4, label text, cat int4, total float8)", source)
    db.execute("ALTER TABLE points ADD label text; UPDATE points SET label = 'y is ' || nullif(y, 7)")
    assert_flow_same(
        db,
        f"SELECT * FROM running({BY_CATEGORY})",
        "SELECT id, label, cat, sum(x) OVER (PARTITION BY cat ORDER BY id) FROM points WHERE id <= 996",
    )


def test_host_emit_waits_for_room_and_never_reruns(db):
    source = """
        #pragma kappa input t(id int4)
        #pragma kappa host
        static int runs;
        runs++;
        for (int i = 1; i <= 1000000; i++) emit(i, runs, "some text to fill the buffer");
    """
    define(db, "flood(t kappa.input) RETURNS TABLE (i int8, run int4, filler text)", source)
    query = "SELECT count(*), sum(i), max(run) FROM flood(kappa.table('points'))"
    assert rows(db, query) == [(1_000_000, 500_000_500_000, 1)]


def test_stop_ends_only_its_own_category(db):
    source = """
        #pragma kappa input t(id int4, cat int4)
        #pragma kappa host per_chunk
        for (int id : t.id.host()) emit(id);
        if (t.cat.get(0) == 1) kappa::stop();
    """
    define(db, "until_stopped(t kappa.input) RETURNS TABLE (id int4)", source)
    assert_flow_same(
        db, f"SELECT * FROM until_stopped({BY_CATEGORY})", "SELECT id FROM points WHERE cat <> 1 OR id <= 4 * 64"
    )


@pytest.mark.parametrize(("argument", "workers"), [(BY_CATEGORY, 0), ("kappa.table('points', 'cat')", 2)])
def test_again_and_host_state(db, argument, workers):
    source = """
        #pragma kappa input t(id int4, y float8)
        #ifndef __CUDACC_RTC__
        #include <map>
        #endif
        #pragma kappa host per_chunk
        auto &counts = kappa::host_state<std::map<double, int>>("counts");
        auto id = t.id.host();
        auto y = t.y.host();
        for (int64_t i = 0; i < t.rows; i++)
          if (pass == 0) counts[y[i]]++; else emit(id[i], counts[y[i]], pass);
        if (last_chunk && pass < 2) kappa::again();
    """
    define(db, "peers(t kappa.input) RETURNS TABLE (id int4, n int8, round int4)", source)
    use_workers(db, workers, "points")
    assert_flow_same(
        db,
        f"SELECT * FROM peers({argument})",
        "SELECT id, count(*) OVER (PARTITION BY cat, y), generate_series(1, 2) FROM points",
    )


def test_globals_are_shared_by_a_statement_and_start_afresh(db):
    source = """
        #pragma kappa input t(id int4)
        __device__ int counter = 100;
        __global__ void bump() { counter += 1; }
        #pragma kappa host
        static int calls;
        bump<<<1, 1>>>();
        emit(kappa::symbol(counter).get(0), ++calls);
    """
    define(db, "counted(t kappa.input) RETURNS TABLE (on_device int4, on_host int4)", source)
    for _ in range(2):
        assert sorted(rows(db, f"SELECT * FROM counted({BY_CATEGORY})")) == [(100 + i, i) for i in range(1, 5)]


def test_buffers(db):
    source = """
        #pragma kappa input t(x float8)
        __global__ void add(double *b, double v) { b[threadIdx.x] += v; }
        __global__ void peek(const double *x, int i, double *out) { out[0] = x[i]; }
        #pragma kappa host
        for (int i = 0; i < 2; i++) {  // the second buffer is likely to reuse the first one's memory
          kappa::buffer<double> b(3);
          emit(i ? "reused" : "new", b);
          b.fill(9);
        }
        kappa::buffer<double> b(t.rows), facts(1);
        b.copy_from(t.x);
        add<<<0, 3>>>(b, 1000);
        emit("copied", b.host());
        add<<<1, 3>>>(b, 10);
        auto view = b.host();
        view[0] = -view[0];
        b.upload();
        add<<<1, 3>>>(b, 0.5);
        emit("mixed", b.host());

        facts.fill((size_t)b.data() % 256 + (size_t)t.x.data() % 256 + b.size());
        emit("aligned size", facts);
        peek<<<1, 1>>>(t.x, t.rows, facts);
        emit("padding", facts);
        facts.fill(t.x.as<int64_t>().get(0) == 0x3ff0000000000000);
        emit("bits of one", facts);
    """
    define(db, "steps(t kappa.input) RETURNS TABLE (step text, contents float8[])", source)
    assert dict(rows(db, "SELECT * FROM steps(kappa.query('SELECT generate_series(1, 3) AS x'))")) == {
        "new": [0, 0, 0],
        "reused": [0, 0, 0],
        "copied": [1, 2, 3],
        "mixed": [-10.5, 12.5, 13.5],
        "aligned size": [3],
        "padding": [0],
        "bits of one": [1],
    }
