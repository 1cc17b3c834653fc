"""What only a GPU has: the toolkit's device headers, inline PTX and the vendor libraries."""

import numpy as np
import pytest
from scipy import sparse, stats

from harness.cluster import toolkit_version
from soak.processes import engines
from support import assert_batched_same, column, create_points, define, fails, rows, value

pytestmark = pytest.mark.gpu_only


def test_cub_and_cooperative_groups(db):
    if toolkit_version() < (12, 6):
        pytest.skip("CUB needs CUDA 12.6")
    source = """
        #include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        #include <cub/block/block_reduce.cuh>
        #include <cub/warp/warp_scan.cuh>
        namespace cg = cooperative_groups;
        #pragma kappa team(64)
        __shared__ cub::BlockReduce<int, team_size>::TempStorage block_space;
        __shared__ cub::WarpScan<int>::TempStorage warp_space[2];
        int mine = n + threadIdx.x, running;
        block = cub::BlockReduce<int, team_size>(block_space).Sum(mine);
        cub::WarpScan<int>(warp_space[threadIdx.x / 32]).InclusiveSum(mine, running);
        warp = __shfl_sync(~0u, running, 9);
        tile = cg::reduce(cg::tiled_partition<8>(cg::this_thread_block()), mine, cg::plus<int>());
    """
    define(db, "sums(n int4, OUT block int4, OUT warp int4, OUT tile int4)", source)
    expected = [tuple(sum(range(n, n + count)) for count in (64, 10, 8)) for n in range(100)]
    assert rows(db, "SELECT (sums(n)).* FROM generate_series(0, 99) n") == expected


def test_half_precision_and_ptx(db):
    source = """
        #include <cuda_fp16.h>
        #pragma kappa row
        float rounded = __half2float(__float2half(x)), negated;
        asm("neg.f32 %0, %1;" : "=f"(negated) : "f"(rounded));
        return negated;
    """
    define(db, "f(x real) RETURNS float8", source)
    x, actual = np.array(rows(db, "SELECT x::float8, f(x) FROM unnest(ARRAY[0.1, 3.14159, 1234.5]::real[]) x")).T
    np.testing.assert_array_equal(actual, -x.astype(np.float16))


def test_curand_device_api(db):
    source = """
        #include <curand_kernel.h>
        #pragma kappa row
        curandStatePhilox4_32_10_t generator;
        curand_init(7, key, 0, &generator);
        return curand_normal_double(&generator);
    """
    define(db, "draw(key int4) RETURNS float8", source)
    assert stats.kstest(column(db, "SELECT draw(i) FROM generate_series(1, 10000) i"), "norm").pvalue > 1e-4


def test_cublas_stays_loaded_and_its_errors_are_reported(db, cluster):
    source = """
        #pragma kappa link(cublas)
        #pragma kappa uniform(has_handle)
        #pragma kappa host
        const double one = 1, zero = 0;
        kappa::buffer<double> ones(v.width());
        ones.fill(1);
        cublasHandle_t handle = has_handle ? kappa::cublas() : nullptr;
        kappa::check(cublasDgemv(handle, CUBLAS_OP_T, v.width(), rows, &one, v.flat().data(),
                                 v.width(), ones.data(), 1, &zero, result.data(), 1));
    """
    define(db, "row_sum(v float8[], has_handle bool) RETURNS float8", source)
    create_points(db)
    assert_batched_same(db, "SELECT row_sum(ARRAY[x, y, 1], true) FROM points", "SELECT x + y + 1 FROM points")

    assert value(db, "SELECT row_sum('{1,2}', true)") == 3
    assert any("libcublas" in mapping.path for engine in engines(cluster) for mapping in engine.memory_maps())
    with fails("38000", "NOT_INITIALIZED"):
        db.execute("SELECT row_sum('{1,2}', false)")


def test_cusparse(db):
    source = """
        #pragma kappa input m(i int4, j int4, v float8)
        #pragma kappa link(cusparse)
        #pragma kappa host
        const double one = 1, zero = 0;
        kappa::buffer<double> x(n), y(n);
        x.fill(2);
        cusparseConstSpMatDescr_t a;
        cusparseDnVecDescr_t in, out;
        kappa::check(cusparseCreateConstCoo(&a, n, n, m.rows, m.i.data(), m.j.data(), m.v.data(),
                                            CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F));
        kappa::check(cusparseCreateDnVec(&in, n, x.data(), CUDA_R_64F));
        kappa::check(cusparseCreateDnVec(&out, n, y.data(), CUDA_R_64F));
        size_t size;
        kappa::check(cusparseSpMV_bufferSize(kappa::cusparse(), CUSPARSE_OPERATION_NON_TRANSPOSE, &one, a, in, &zero,
                                             out, CUDA_R_64F, CUSPARSE_SPMV_ALG_DEFAULT, &size));
        kappa::buffer<char> work(size + 1);
        kappa::check(cusparseSpMV(kappa::cusparse(), CUSPARSE_OPERATION_NON_TRANSPOSE, &one, a, in, &zero,
                                  out, CUDA_R_64F, CUSPARSE_SPMV_ALG_DEFAULT, work.data()));
        emit(y.host());
        cusparseDestroySpMat(a);  cusparseDestroyDnVec(in);  cusparseDestroyDnVec(out);
    """
    define(db, "times_twos(m kappa.input, n int4) RETURNS TABLE (product float8[])", source)
    db.execute("CREATE TABLE m AS SELECT k / 50 AS i, k % 50 AS j, sin(k) AS v FROM generate_series(0, 2499, 7) k")
    i, j, v = zip(*rows(db, "TABLE m"), strict=True)
    actual = value(db, "SELECT * FROM times_twos(kappa.table('m', order_by => 'i, j'), 50)")
    np.testing.assert_allclose(actual, sparse.coo_matrix((v, (i, j)), (50, 50)) @ np.full(50, 2), atol=1e-12)


def test_cufft(db):
    source = """
        #pragma kappa input t(y float8)
        #pragma kappa link(cufft)
        #pragma kappa host
        kappa::buffer<double> in(t.rows), out(2 * (t.rows / 2 + 1));
        in.copy_from(t.y);
        cufftHandle plan;
        kappa::check(cufftPlan1d(&plan, t.rows, CUFFT_D2Z, 1));
        kappa::check(cufftSetStream(plan, kappa::stream()));
        kappa::check(cufftExecD2Z(plan, in.data(), out.as<cufftDoubleComplex>().data()));
        emit(out.host());
        cufftDestroy(plan);
    """
    define(db, "spectrum(t kappa.input) RETURNS TABLE (pairs float8[])", source)
    create_points(db, 256)
    actual = value(db, "SELECT * FROM spectrum(kappa.table('points', order_by => 'id'))")
    expected = np.fft.rfft(column(db, "SELECT y FROM points ORDER BY id"))
    np.testing.assert_allclose(np.array(actual).view(complex), expected, atol=1e-8)
