"""Kernels in the styles that people paste, unchanged, against NumPy and SQL."""

import numpy as np
import pytest

from support import assert_batched_same, assert_same, column, configure, create_points, define, rows, value


@pytest.fixture(autouse=True)
def points(db):
    create_points(db, 3001)
    configure(db, chunk_rows=500)


def test_extern_c_with_float2(db):
    source = """
        extern "C" __global__ void square(const float2 *__restrict__ in, float2 *__restrict__ out, int n) {
          for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
            float2 z = in[i];
            out[i] = make_float2(z.x * z.x - z.y * z.y, 2.0f * z.x * z.y);
          }
        }
        #pragma kappa host
        kappa::buffer<float> out(2 * rows);
        square<<<2, 64>>>(z.flat().as<float2>(), out.as<float2>(), rows);
        result = kappa::matrix(out, 2);
    """
    define(db, "squared(z real[]) RETURNS real[]", source)
    assert_batched_same(
        db,
        "SELECT squared(ARRAY[cat + 1, y]::real[]) FROM points",
        "SELECT ARRAY[(cat + 1) ^ 2 - y ^ 2, 2 * (cat + 1) * y]::real[] FROM points",
    )


def test_templated_tree_reduction(db):
    source = """
        #pragma kappa input t(x float8, id int4)
        template <typename T, unsigned BLOCK>
        __global__ void __launch_bounds__(BLOCK) reduce(const T *in, T *out, unsigned n) {
          extern __shared__ __align__(8) unsigned char memory[];
          T *partial = reinterpret_cast<T *>(memory);
          unsigned i = blockIdx.x * BLOCK + threadIdx.x;
          partial[threadIdx.x] = i < n ? in[i] : T(0);
          __syncthreads();
          #pragma unroll
          for (unsigned step = BLOCK / 2; step >= 32; step >>= 1) {
            if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
            __syncthreads();
          }
          if (threadIdx.x >= 32) return;
          T sum = partial[threadIdx.x];
          for (int step = 16; step > 0; step >>= 1) sum += __shfl_down_sync(0xffffffff, sum, step);
          if (threadIdx.x == 0) atomicAdd(out, sum);
        }
        #pragma kappa host
        kappa::buffer<double> xs(1);
        kappa::buffer<int> ids(1);
        reduce<double, 128><<<(t.rows + 127) / 128, 128, 128 * sizeof(double)>>>(t.x, xs, t.rows);
        reduce<int, 64><<<(t.rows + 63) / 64, 64, 64 * sizeof(int)>>>(t.id, ids, t.rows);
        emit(xs.get(0), ids.get(0));
    """
    define(db, "sums(t kappa.input) RETURNS TABLE (cat int4, sum_x float8, sum_id int4)", source)
    assert_same(
        db, "SELECT * FROM sums(kappa.table('points', 'cat'))", "SELECT cat, sum(x), sum(id) FROM points GROUP BY cat"
    )


def test_two_stage_histogram(db):
    source = """
        #pragma kappa input t(y int4)
        #define BINS 16
        #define BLOCKS 5
        static __global__ void count_blocks(const int *y, int n, uint *scratch) {
          __shared__ uint bins[BINS];
          if (threadIdx.x < BINS) bins[threadIdx.x] = 0;
          __syncthreads();
          for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
            atomicAdd(&bins[y[i] / 8], 1u);
          __syncthreads();
          if (threadIdx.x < BINS) scratch[blockIdx.x * BINS + threadIdx.x] = bins[threadIdx.x];
        }
        namespace stage { __global__ void merge(const uint *scratch, int64_t *totals) {
          for (int b = 0; b < BLOCKS; b++) totals[threadIdx.x] += scratch[b * BINS + threadIdx.x];
        } }
        #pragma kappa host per_chunk
        auto &totals = kappa::state<int64_t>("totals", BINS);
        kappa::buffer<uint> scratch(BLOCKS * BINS);
        count_blocks<<<BLOCKS, 64>>>(t.y, t.rows, scratch);
        stage::merge<<<1, BINS>>>(scratch, totals);
        if (last_chunk) emit(totals);
    """
    define(db, "histogram(t kappa.input) RETURNS TABLE (counts int8[])", source)
    expected, _ = np.histogram(column(db, "SELECT y FROM points"), bins=16, range=(0, 128))
    assert value(db, "SELECT * FROM histogram(kappa.table('points'))") == expected.tolist()


def test_tiled_matrix_product(db):
    source = """
        #pragma kappa input a(i int4, v real[])
        #pragma kappa input b(v real[])
        constexpr int TILE = 8;
        __global__ void multiply(const float *A, const float *B, float *C, int n, int k, int m) {
          __shared__ float As[TILE][TILE], Bs[TILE][TILE];
          int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;
          float sum = 0;
          for (int t = 0; t < k; t += TILE) {
            As[ty][tx] = row < n && t + tx < k ? A[row * k + t + tx] : 0;
            Bs[ty][tx] = col < m && t + ty < k ? B[(t + ty) * m + col] : 0;
            __syncthreads();
            for (int e = 0; e < TILE; e++) sum = fmaf(As[ty][e], Bs[e][tx], sum);
            __syncthreads();
          }
          if (row < n && col < m) C[row * m + col] = sum;
        }
        #pragma kappa host
        int n = a.rows, m = b.v.width();
        kappa::buffer<float> c(n * m);
        dim3 grid((m + TILE - 1) / TILE, (n + TILE - 1) / TILE);
        multiply<<<grid, dim3(TILE, TILE)>>>(a.v.flat(), b.v.flat(), c, n, b.rows, m);
        emit_columns(n, a.i, kappa::matrix(c, m));
    """
    define(db, "product(a kappa.input, b kappa.input) RETURNS TABLE (i int4, v real[])", source)
    random = np.random.default_rng(1)
    a, b = random.integers(-9, 9, (19, 21)), random.integers(-9, 9, (21, 13))
    for name, matrix in [("a", a), ("b", b)]:
        db.execute(f"CREATE TABLE {name} (i int4, v real[])")
        db.cursor().executemany(f"INSERT INTO {name} VALUES (%s, %s)", enumerate(matrix.tolist()))
    query = "SELECT v FROM product(kappa.table('a'), kappa.table('b', order_by => 'i')) ORDER BY i"
    np.testing.assert_array_equal(column(db, query), a @ b)


def test_constant_tables(db):
    source = """
        #pragma kappa input t(id int4, y float8)
        #pragma kappa input polynomial(c float8)
        __constant__ double coefficients[3];
        __constant__ int signs[2] = {1, -1};
        __global__ void horner(const int *id, const double *y, double *out) {
          int i = blockIdx.x;
          out[i] = signs[id[i] & 1] * ((coefficients[0] * y[i] + coefficients[1]) * y[i] + coefficients[2]);
        }
        #pragma kappa host per_chunk
        kappa::symbol(coefficients).copy_from(polynomial.c);
        kappa::buffer<double> out(t.rows);
        horner<<<t.rows, 1>>>(t.id, t.y, out);
        emit_columns(t.rows, t.id, out);
    """
    define(db, "evaluate(t kappa.input, polynomial kappa.input) RETURNS TABLE (id int4, p float8)", source)
    assert_same(
        db,
        "SELECT * FROM evaluate(kappa.table('points', 'cat'), kappa.query('SELECT unnest(ARRAY[2, 3, 5]) AS c'))",
        "SELECT id, (1 - id % 2 * 2) * (2 * y * y + 3 * y + 5) FROM points",
    )


def test_cooperative_launch(db):
    source = """
        #pragma kappa input t(id int4, x float8)
        #include <cooperative_groups.h>
        namespace cg = cooperative_groups;
        __global__ void share(const double *x, int n, double *total, double *out) {
          cg::grid_group grid = cg::this_grid();
          auto tile = cg::tiled_partition<16>(cg::this_thread_block());
          double sum = 0;
          for (int i = grid.thread_rank(); i < n; i += grid.size()) sum += x[i];
          for (int step = 8; step > 0; step /= 2) sum += tile.shfl_down(sum, step);
          if (tile.thread_rank() == 0) atomicAdd(total, sum);
          grid.sync();
          for (int i = grid.thread_rank(); i < n; i += grid.size()) out[i] = x[i] / *total;
        }
        #pragma kappa host
        kappa::buffer<double> total(1), out(t.rows);
        int blocks = kappa::max_blocks(share, 64, 0);
        kappa::launch_cooperative(share, blocks < 8 ? blocks : 8, 64, 0, t.x, t.rows, total, out);
        emit_columns(t.rows, t.id, out);
    """
    define(db, "shares(t kappa.input) RETURNS TABLE (id int4, part float8)", source)
    assert_same(
        db,
        "SELECT * FROM shares(kappa.table('points', 'cat'))",
        "SELECT id, x / sum(x) OVER (PARTITION BY cat) FROM points",
    )


def test_ballots_votes_and_intrinsics(db):
    source = """
        #pragma kappa team(32)
        bool mine = n >> threadIdx.x & 1;
        unsigned bits = __ballot_sync(~0u, mine);
        bool none = !__any_sync(~0u, mine), all = __all_sync(~0u, mine);
        return none ? -1 : all ? -2 : __popc(bits) * 100 + 32 - __clz(bits);
    """
    define(db, "f(n int4) RETURNS int4", source)
    expected = [-2, -1] + [n.bit_count() * 100 + n.bit_length() for n in range(1, 200)]
    assert column(db, "SELECT f(n) FROM generate_series(-1, 199) n") == expected


SAXPY = {
    "row": """
        #pragma kappa row
        return a * x + y;
    """,
    "kernel": """
        __global__ void saxpy_kernel(int n, float a, const float *x, float *y) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < n) y[i] = a * x[i] + y[i];
        }
        #pragma kappa host
        result.copy_from(y);
        saxpy_kernel<<<(rows + 255) / 256, 256>>>(rows, a, x, result);
    """,
    "cublas": """
        #pragma kappa link(cublas)
        #pragma kappa host
        result.copy_from(y);
        kappa::check(cublasSaxpy(kappa::cublas(), rows, &a, x.data(), 1, result.data(), 1));
    """,
    "openmp": """
        #pragma kappa host
        result.copy_from(y);
        auto in = x.host();
        auto out = result.host();
        #pragma omp parallel for
        for (int64_t i = 0; i < rows; i++) out[i] += a * in[i];
        result.upload();
    """,
}


@pytest.mark.parametrize("way", ["row", "kernel", pytest.param("cublas", marks=pytest.mark.gpu_only), "openmp"])
def test_saxpy_four_ways(db, way):
    define(db, "saxpy(a real, x real, y real) RETURNS real", "#pragma kappa uniform(a)" + SAXPY[way])
    assert_batched_same(
        db, "SELECT id, saxpy(2, x::real, y::real) FROM points", "SELECT id, (2 * x + y)::real FROM points"
    )


@pytest.mark.parametrize("language", ["plpgsql", "plpython3u"])
def test_rows_pass_through_other_languages_and_two_kernels(db, require_extension, language):
    if language == "plpgsql":  # the same flow, for servers that lack the other two
        steps = [("plpgsql", "BEGIN RETURN x + 3; END"), ("plpgsql", "BEGIN RETURN x * x; END")]
    else:
        require_extension("plpython3u")
        require_extension("plperl")
        steps = [("plpython3u", "return x + 3"), ("plperl", "return $_[0] * $_[0];")]
    for name, (step_language, body) in zip(["shifted", "squared"], steps, strict=True):
        db.execute(f"CREATE FUNCTION {name}(x float8) RETURNS float8 LANGUAGE {step_language} AS $b${body}$b$")
    define(db, "f(x float8) RETURNS float8", "return 2 * x + 1;")
    source = """
        #pragma kappa input t(v float8)
        #pragma kappa team
        double mine = 0;
        for (int64_t i = threadIdx.x; i < t.rows; i += team_size) mine += t.v[i];
        double sum = kappa::team_reduce(mine, [](double a, double b) { return a + b; });
        if (threadIdx.x == 0) emit(sum);
    """
    define(db, "totals(t kappa.input) RETURNS TABLE (cat int4, total float8)", source)
    query = "SELECT * FROM totals(kappa.query('SELECT cat, squared(f(shifted(y))) AS v FROM points', 'cat'))"
    assert sorted(rows(db, query)) == rows(db, "SELECT cat, sum((2 * y + 7) ^ 2) FROM points GROUP BY 1 ORDER BY 1")
