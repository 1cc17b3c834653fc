"""The ready-made functions give the same answer when their input is shifted or scaled.

Shifts and scales are exact, so that the reference can work on the plain input.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special, stats
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression

from analytics_support import load, refused, values
from support import column, configure, rows, value

SHIFTS = [(1.7e9, 1.0), (-1.7e15, 1.0)]
MODEST = [*SHIFTS, (0, 2.0**-400), (0, 2.0**400)]
EXTREME = [*SHIFTS, (0, 2.0**-900), (0, 2.0**900)]


def whole_numbers(*shape):
    return np.random.default_rng(0).gamma(2, 100, shape).round()


def load_vectors(db, table, vectors, kind="float8[]"):
    load(db, table, f"id int8, x {kind}", range(len(vectors)), vectors)


@pytest.mark.parametrize(("offset", "unit"), MODEST)
def test_knn(db, offset, unit):
    items, queries = np.split(whole_numbers(320, 3), [300])
    load_vectors(db, "items", offset + unit * items)
    load_vectors(db, "queries", offset + unit * queries)
    call = "kappa.knn(kappa.table('items'), kappa.table('queries'), 4)"
    ids, distances = np.array(rows(db, f"SELECT id, distance FROM {call} ORDER BY query_id, rank")).T
    assert_array_equal(ids, np.argsort(cdist(queries, items), kind="stable")[:, :4].ravel())
    assert_allclose(distances / unit, np.sort(cdist(queries, items))[:, :4].ravel(), rtol=1e-15)


@pytest.mark.parametrize("kind", ["float8[]", "int4[]", "int8[]", "numeric[]"])
@pytest.mark.parametrize("metric", ["l2", "inner_product"])
def test_knn_rounds_no_kind_of_array(db, kind, metric):
    items = f"kappa.query('SELECT id, ARRAY[1700000000 + id]::{kind} x FROM generate_series(1, 50) id')"
    queries = values("id, x", f"1, ARRAY[1700000040]::{kind}")
    assert value(db, f"SELECT id FROM kappa.knn({items}, {queries}, 1, '{metric}')") == (40 if metric == "l2" else 50)


def test_knn_rounds_no_query_for_rows_of_reals(db):
    items = values("id, x", "1, '{16777216}'::real[]", "2, '{16777218}'")
    found = rows(db, f"SELECT id, distance FROM kappa.knn({items}, {values('id, x', '1, ARRAY[16777217.25]')}, 2)")
    assert found == [(2, 0.75), (1, 1.25)]


@pytest.mark.parametrize(("kind", "unit"), [("real[]", 1e-25), ("float8[]", 1e-170)])
@pytest.mark.parametrize("metric", ["l2", "inner_product"])
def test_knn_refuses_distances_that_vanish(db, kind, unit, metric):
    load_vectors(db, "items", unit * np.array([[1.0], [2], [3]]), kind)
    with refused("underflows"):
        db.execute(f"SELECT * FROM kappa.knn(kappa.table('items'), kappa.table('items'), 1, '{metric}')")


@pytest.mark.parametrize(
    ("kind", "offset", "unit"), [*(("float8[]", *pair) for pair in MODEST), ("real[]", 1e7, 1), ("real[]", 0, 2.0**-90)]
)
def test_kmeans(db, kind, offset, unit):
    points = whole_numbers(900, 2) // 40 + 1000 * (np.arange(900) % 3)[:, None]
    load_vectors(db, "items", offset + unit * points, kind)
    model = KMeans(3, init=points[:3], n_init=1).fit(points)
    for starts in ("NULL", "(SELECT array_agg(x) FROM items WHERE id < 3)"):
        call = f"kappa.kmeans(kappa.table('items'), 3, starts => {starts})"
        centers, inertia = map(np.array, zip(*rows(db, f"SELECT center, inertia FROM {call} ORDER BY 1"), strict=True))
        assert_allclose(centers, offset + unit * model.cluster_centers_, rtol=1e-12 if offset == 0 else 2e-16)
        squares = np.square(points - ((centers - offset) / unit)[model.labels_]).sum()
        assert inertia.sum() / unit**2 == pytest.approx(squares, rel=1e-6)


@pytest.mark.parametrize(("offset", "unit"), EXTREME)
@pytest.mark.parametrize("chunk_rows", [7, 1000])
def test_linear_regression(db, offset, unit, chunk_rows):
    *features, noise = whole_numbers(3, 200)
    x = np.column_stack([np.sort(features[0]), features[1]])
    y = x @ [2, -3] + noise
    load(db, "t", "y float8, x float8[]", offset + unit * y, offset + unit * x)
    configure(db, chunk_rows=chunk_rows)
    ((_, coefficients, r2, _),) = rows(db, "SELECT * FROM kappa.linear_regression(kappa.table('t'))")
    model = LinearRegression().fit(x, y)
    assert_allclose(coefficients, [unit * model.intercept_ + offset * (1 - model.coef_.sum()), *model.coef_], 1e-11)
    assert r2 == pytest.approx(model.score(x, y), rel=1e-12)


@pytest.mark.parametrize(
    ("offset", "unit", "penalty"), [*((*pair, 0) for pair in EXTREME), *((*pair, 50) for pair in SHIFTS)]
)
def test_logistic_regression(db, offset, unit, penalty):
    x = whole_numbers(500, 2)
    y = np.random.default_rng(1).random(500) < special.expit(x @ [0.01, -0.008])
    load(db, "t", "y int4, x float8[]", y.astype(int), offset + unit * x)
    found = value(db, f"SELECT coefficients FROM kappa.logistic_regression(kappa.table('t'), {penalty})")
    model = LogisticRegression(C=1 / (penalty or 1e-30), solver="newton-cholesky", tol=1e-13).fit(x, y)
    assert_allclose(found, [model.intercept_[0] - offset * model.coef_.sum(), *model.coef_[0] / unit], rtol=1e-7)


def test_a_penalty_fits_features_that_are_constant_tiny_or_repeated(db):
    x = whole_numbers(500)
    y = np.random.default_rng(1).random(500) < special.expit(x / 100 - 2)
    load(db, "t", "y int4, x float8[]", y.astype(int), np.column_stack([1e6 * x, 1e6 * x, 1e-200 * x, 0 * x + 1.7e15]))
    found = value(db, "SELECT coefficients FROM kappa.logistic_regression(kappa.table('t'), 1)")
    model = LogisticRegression(C=1e30, solver="newton-cholesky", tol=1e-13).fit(x[:, None], y)
    assert_allclose(found, [model.intercept_[0], *[model.coef_.item() / 2e6] * 2, 0, 0], rtol=1e-6, atol=1e-20)


@pytest.mark.parametrize(("offset", "unit"), [*EXTREME, (0, 2.0**-1040)])
def test_moments(db, offset, unit):
    x = whole_numbers(300)
    load(db, "t", "x float8", offset + unit * x)
    configure(db, chunk_rows=7)
    expected = (300, offset + unit * x.mean(), unit * x.std(ddof=1), stats.skew(x), stats.kurtosis(x))
    assert rows(db, "SELECT (kappa.moments(x)).* FROM t") == [pytest.approx(expected, rel=1e-12, abs=0)]


@pytest.mark.parametrize(("offset", "unit"), EXTREME)
def test_series_and_histogram(db, offset, unit):
    x = whole_numbers(300) + 1
    load(db, "t", "id int4, x float8", range(300), offset + unit * x)
    averages = signal.lfilter([0.25], [1, -0.75], x, zi=0.75 * x[:1])[0]
    found = column(db, "SELECT kappa.ema(x, 0.25) OVER (ORDER BY id) FROM t ORDER BY id")
    assert_allclose(found, offset + unit * averages, rtol=2e-15)
    # A level that never moves is estimated by the mean.
    found = column(db, f"SELECT kappa.kalman(x, 0, {unit}) OVER (ORDER BY id) FROM t ORDER BY id")
    assert_allclose(found, offset + unit * x.cumsum() / np.arange(1, 301), rtol=5e-15)
    call = f"kappa.histogram(kappa.table('t'), 8, {offset}, {offset + 2048 * unit})"
    assert_array_equal(column(db, f"SELECT count FROM {call} ORDER BY bin"), np.histogram(x, 8, (0, 2048))[0])


@pytest.mark.parametrize(("offset", "unit"), EXTREME)
def test_jacobi(db, offset, unit):
    """A saddle is its own neighbours' mean."""
    exact = np.subtract.outer(np.arange(12.0) ** 2, np.arange(9.0) ** 2)
    grid = offset + unit * exact
    grid[1:-1, 1:-1] = 0
    relaxed = np.array(value(db, "SELECT kappa.jacobi(%s::float8[])", [grid.tolist()]))
    assert_allclose((relaxed - offset) / unit, exact, atol=1e-5)


@pytest.mark.parametrize("unit", [2.0**-1000, 2.0**-500, 2.0**500, 2.0**1015])
def test_conjugate_gradient(db, unit):
    matrix = 4 * np.eye(30) - np.eye(30, k=1) - np.eye(30, k=-1)
    b = whole_numbers(30) / 256
    load(db, "a", "i int4, j int4, value float8", *matrix.nonzero(), unit * matrix[matrix.nonzero()])
    load(db, "b", "i int4, value float8", range(30), unit * b)
    query = "SELECT value FROM kappa.conjugate_gradient(kappa.table('a'), kappa.table('b'), 1e-14) WHERE converged"
    assert_allclose(column(db, f"{query} ORDER BY i"), np.linalg.solve(matrix, b), rtol=1e-11)


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**300])
@pytest.mark.parametrize(
    "price",
    [
        "kappa.black_scholes({})",
        "kappa.american_option({})",
        "(kappa.greeks({})).vega",
        "(kappa.asian_option({}, paths => 500)).price",
        "(kappa.asian_option({}, paths => 500)).standard_error",
    ],
)
def test_prices_are_in_the_unit_of_spot_and_strike(db, price, unit):
    scaled, plain = (value(db, "SELECT " + price.format(f"false, {42 * u}, {40 * u}, 1, 0.1, 0.3")) for u in (unit, 1))
    assert scaled / unit == pytest.approx(plain, rel=1e-11)
