"""The ready-made solvers and array functions, against SciPy and NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import cg, spsolve

from analytics_support import load, refused, values
from support import assert_batched, column, rows, use_workers, value


def poisson(side):
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (side, side))
    return sparse.kronsum(sparse.kronsum(line, line), line)


def dense(n):
    factor = np.random.default_rng(n).normal(size=(n, n))
    return sparse.coo_matrix(factor @ factor.T + n * np.eye(n))


def solve(db, matrix, b, arguments="", first=1):
    """Loads both tables shuffled, and returns the solution with the iterations, residual and verdict."""
    random, entries = np.random.default_rng(0), matrix.tocoo()
    order, places = random.permutation(entries.nnz), random.permutation(len(b))
    load(
        db,
        "a",
        "i int4, j int4, value float8",
        entries.row[order] + first,
        entries.col[order] + first,
        entries.data[order],
    )
    load(db, "b", "i int4, value float8", places + first, b[places])
    call = f"kappa.conjugate_gradient(kappa.table('a'), kappa.table('b'){arguments})"
    found = rows(db, f"SELECT i, value, iterations, residual, converged FROM {call} ORDER BY i")
    assert [row[0] for row in found] == list(range(first, first + len(b)))
    return np.array([row[1] for row in found]), *found[0][2:]


@pytest.mark.parametrize(
    ("matrix", "scale", "first"), [(poisson(13), 1, 1), (dense(45), 1e-200, 0), (dense(1), 1e200, -5)]
)
def test_conjugate_gradient(db, matrix, scale, first):
    b = np.random.default_rng(1).normal(size=matrix.shape[0])
    x, iterations, residual, converged = solve(db, matrix, b * scale, first=first)
    assert_allclose(x / scale, spsolve(matrix.tocsc(), b), atol=1e-8)
    steps = []
    cg(matrix, b, rtol=1e-10, callback=steps.append)
    assert converged and residual <= 1e-10 and abs(iterations - len(steps)) <= 1


def test_conjugate_gradient_reports_that_it_did_not_converge(db):
    matrix, b = poisson(6), np.arange(216.0)
    x, iterations, residual, converged = solve(db, matrix, b, ", max_iterations => 5")
    assert (iterations, converged) == (5, False)
    assert_allclose(x, cg(matrix, b, maxiter=5)[0])
    assert residual == pytest.approx(np.linalg.norm(b - matrix @ x) / np.linalg.norm(b))
    # The updated residual does fall this low, but the true one cannot.
    assert solve(db, matrix, b, ", 1e-20, 200")[1::2] == (200, False)


def test_conjugate_gradient_adds_repeated_entries_in_each_category(db):
    db.execute(
        "CREATE TABLE a AS SELECT c, 1 AS i, 1 AS j, 1 AS value FROM generate_series(1, 4) c, generate_series(1, c)"
    )
    use_workers(db, 2, "a")
    for b in (12, 0):
        call = f"kappa.conjugate_gradient(kappa.table('a', 'c'), {values('i, value', f'1, {b}')})"
        found = rows(db, f"SELECT category, value, converged FROM {call} ORDER BY 1")
        assert found == [(str(c), pytest.approx(b / c), True) for c in range(1, 5)]


@pytest.mark.parametrize(
    ("matrix", "rhs", "words"),
    [
        (["1, 1, 1", "1, 2, 1", "2, 1, 1", "2, 2, 1"], ["1, 1", "2, 0"], "singular"),
        (["1, 1, 1"], ["1, 1", "2, 1"], "singular"),
        (["1, 1, -1"], ["1, 1"], "positive definite"),
        (["1, 1, 'NaN'::float8"], ["1, 1"], "matrix has NaN"),
        (["1, 1, 1"], ["1, 'Infinity'::float8"], "rhs has NaN"),
        (["1, 1, 1e-200"], ["1, 1e200"], "overflows"),
        (["1, 2, 1"], ["1, 1"], "rhs lacks"),
        (["0, 1, 1"], ["1, 1"], "rhs lacks"),
        (["1, 1, 1"], ["1, 1", "3, 1"], "gap"),
        (["1, 1, 1"], ["1, 1", "1, 1"], "repeat"),
    ],
)
def test_conjugate_gradient_refuses(db, matrix, rhs, words):
    with refused(words):
        db.execute(
            f"SELECT * FROM kappa.conjugate_gradient({values('i, j, value', *matrix)}, {values('i, value', *rhs)})"
        )


def test_matmul(db):
    random = np.random.default_rng(2)
    shapes = [((1, 1), (1, 1)), ((67, 33), (33, 300)), ((8, 2), (2, 1)), ((9, 4), (4,)), ((4,), (4, 3)), ((5,), (5,))]
    lefts, rights = ([random.normal(size=shape).tolist() for shape in side] for side in zip(*shapes, strict=True))
    load(db, "pairs", "id int4, a float8[], b float8[]", range(7), [*lefts, None], [*rights, [1.0]])
    query = "SELECT kappa.matmul(a, b) FROM pairs ORDER BY id"
    assert_batched(db, query)
    *products, of_null = column(db, query)
    assert of_null is None
    for product, a, b in zip(products, lefts, rights, strict=True):
        expected = np.atleast_1d(np.matmul(a, b))
        assert np.shape(product) == expected.shape
        assert_allclose(product, expected, atol=1e-12)


@pytest.mark.parametrize(("height", "width"), [(3, 3), (20, 9), (6, 41)])
def test_jacobi_solves_the_laplace_equation(db, height, width):
    grid = np.random.default_rng(3).normal(size=(height, width))
    relaxed = value(db, "SELECT kappa.jacobi(%s::float8[], 1e-11)", [grid.tolist()])
    grid[1:-1, 1:-1] = 0
    pull = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
    laplacian = sparse.kronsum(*(sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (n - 2, n - 2)) for n in (width, height)))
    grid[1:-1, 1:-1] = spsolve(laplacian.tocsc(), pull.ravel()).reshape(pull.shape)
    assert_allclose(relaxed, grid, atol=1e-8)


def test_jacobi_leaves_a_border_alone(db):
    assert value(db, "SELECT kappa.jacobi('{{1, 2, 3}}')") == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("matmul('{{1, 2}}', '{{1, 2}}')", "do not match"),
        ("matmul('{}', '{1}')", "dimensions"),
        ("matmul('{{{1}}}', '{1}')", "dimensions"),
        ("matmul('{NaN}', '{0}')", "NaN"),
        ("matmul(array_fill(1, '{20000, 1}'), array_fill(1, '{1, 20000}'))", "too large"),
        ("jacobi('{1, 2}')", "two dimensions"),
        ("jacobi('{{1, NaN}}')", "NaN"),
        ("jacobi('{{1}}', -1)", "tolerance"),
        ("jacobi('{{1, 1, 1, 1}, {1, 0, 0, 1}, {0, 0, 0, 0}}', max_iterations => 3)", "did not converge"),
    ],
)
def test_array_functions_refuse(db, call, words):
    with refused(words):
        db.execute(f"SELECT kappa.{call}")
