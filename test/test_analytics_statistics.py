"""The ready-made aggregates, regressions and histogram, against SciPy, scikit-learn and exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss

from analytics_support import load, refused, values
from support import analyzed, column, configure, fails, rows, use_workers


def aggregated(db, x, y, categories=1, workers=0):
    """The moments of x and the log-sum-exp of y. The tests share one query, and so one compilation."""
    load(db, "t", "cat int4, x float8, y float8", np.arange(len(x)) % categories, x, y)
    use_workers(db, workers, "t")
    query = "SELECT (kappa.moments(x)).*, kappa.log_sum_exp(y) FROM t GROUP BY cat ORDER BY cat"
    analyzed(db, query, "KappaPlan")
    return rows(db, query)


@pytest.mark.parametrize(("workers", "offset"), [(0, 0), (0, 1.7e15), (2, 1e9)])
def test_aggregates(db, workers, offset):
    x = offset + np.sort(np.random.default_rng(0).gamma(2, size=900))
    with_nulls = [*x.tolist(), None, None, None]
    for row, group in zip(aggregated(db, with_nulls, with_nulls, 3, workers), x.reshape(-1, 3).T, strict=True):
        near = group - offset
        assert row[:2] == (300, pytest.approx(offset + near.mean(), rel=1e-14))
        assert row[2:5] == pytest.approx((near.std(ddof=1), stats.skew(near), stats.kurtosis(near)), rel=1e-11)
        assert row[5] == pytest.approx(special.logsumexp(group), rel=1e-14)


@pytest.mark.parametrize(
    ("x", "expected"),
    [([None], (0, None, None, None, None)), ([5], (1, 5, None, None, None)), ([0.1] * 3, (3, 0.1, 0, None, None))],
)
def test_moments_that_are_undefined_are_null(db, x, expected):
    assert aggregated(db, x, x)[0][:5] == expected


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([None], None),
        ([-np.inf, -np.inf], -np.inf),
        ([-np.inf, 3], 3),
        ([np.inf, 1, np.inf], np.inf),
        ([-1000, -1000], np.log(2) - 1000),
    ],
)
def test_log_sum_exp_at_the_extremes(db, y, expected):
    assert aggregated(db, [0] * len(y), y)[0][5] == pytest.approx(expected)


@pytest.mark.parametrize(("x", "y"), [(np.nan, 1), (1, np.nan)])
def test_aggregates_refuse_nan(db, x, y):
    with refused("NaN"):
        aggregated(db, [1, x], [1, y])


def fit(db, function, x, y, arguments="", categories=1):
    load(db, "t", "cat int4, y float8, x float8[]", np.arange(len(y)) % categories, y, x)
    use_workers(db, 2, "t")
    call = f"kappa.{function}_regression(kappa.table('t', 'cat'){arguments})"
    return [row[1:] for row in rows(db, f"SELECT * FROM {call} ORDER BY category")]


def test_linear_regression(db):
    random = np.random.default_rng(1)
    x = random.normal(size=(3000, 17))
    y = 3 + x @ random.normal(size=17) + random.normal(size=3000)
    configure(db, chunk_rows=300)
    found = fit(db, "linear", x, y, categories=3)
    assert len(found) == 3
    for c, (coefficients, r2, status) in enumerate(found):
        model = LinearRegression().fit(x[c::3], y[c::3])
        assert_allclose(coefficients, [model.intercept_, *model.coef_], rtol=1e-10)
        assert (r2, status) == (pytest.approx(model.score(x[c::3], y[c::3]), rel=1e-12), "ok")


def exact_least_squares(x, y):
    terms = np.vectorize(Fraction)(np.column_stack([np.ones(len(y)), x, y]))
    gram = terms.T[:-1] @ terms
    for j in range(len(gram)):
        pivot = gram[j] / gram[j, j]
        gram -= np.outer(gram[:, j], pivot)
        gram[j] = pivot
    return gram[:, -1].astype(float)


@pytest.mark.parametrize("kind", ["twins", "powers", "timestamps"])
def test_linear_regression_on_nearly_collinear_data(db, kind):
    """The normal equations in float8 get no digit of these right."""
    a, b, y = np.random.default_rng(2).normal(size=(3, 80))
    x = {
        "twins": np.column_stack([a, a + 1e-9 * b]),
        "powers": np.vander(np.linspace(-9, -3, 80), 11)[:, :-1],
        "timestamps": np.column_stack([1.7e9 + a, b]),
    }[kind]
    ((coefficients, _, status),) = fit(db, "linear", x, y)
    assert status == "ok"
    assert_allclose(coefficients, exact_least_squares(x, y), rtol=1e-9)


@pytest.mark.parametrize("function", ["linear", "logistic"])
@pytest.mark.parametrize("kind", ["constant", "zero", "rounded sum", "duration", "too few rows"])
def test_a_singular_regression_is_reported(db, function, kind):
    a, b = np.random.default_rng(3).normal(size=(2, 50))
    start, end = 1.7e9 + 1e6 * a, 1.7e9 + 1e6 * a + b
    x = {
        "constant": [a, 0 * a + 0.1],
        "zero": [0 * a, b],
        "rounded sum": [a, b, a / 3 + b / 7],
        "duration": [start, end, end - start],
        "too few rows": [a[:2], b[:2]],
    }[kind]
    assert fit(db, function, np.transpose(x), np.arange(len(x[0])) % 2) == [(None, None, "singular")]


def test_linear_regression_at_its_edges(db):
    assert fit(db, "linear", np.array([[1.0], [2], [4]]), [0.1] * 3) == [(pytest.approx([0.1, 0]), None, "ok")]
    assert fit(db, "linear", [[], []], [1, 2]) == [([1.5], 0, "ok")]
    assert fit(db, "linear", [[1e-154], [2e-154], [4e-154]], [1, 2, 4]) == [(pytest.approx([0, 1e154]), 1, "ok")]
    assert fit(db, "linear", [[0.3], [0.1 + 0.2], [0.3]], [1, 2, 4]) == [(None, None, "singular")]
    db.execute("DELETE FROM t")
    for function in ("linear", "logistic"):
        assert column(db, f"SELECT status FROM kappa.{function}_regression(kappa.table('t'))") == ["singular"]


@pytest.mark.parametrize("penalty", [0, 5])
def test_logistic_regression(db, penalty):
    random = np.random.default_rng(4)
    x = random.normal(size=(2000, 4)) * [1, 1, 10, 0.1]
    y = (random.random(2000) < special.expit(0.5 + x @ [2, -1, 0.3, 0])).astype(float)
    found = fit(db, "logistic", x, y, f", {penalty}", categories=2)
    assert len(found) == 2
    for c, (coefficients, loss, status) in enumerate(found):
        model = LogisticRegression(C=1 / (penalty or 1e-30), solver="newton-cholesky", tol=1e-13).fit(x[c::2], y[c::2])
        assert_allclose(coefficients, [*model.intercept_, *model.coef_[0]], rtol=1e-7)
        assert (loss, status) == (pytest.approx(log_loss(y[c::2], model.predict_proba(x[c::2]))), "ok")


@pytest.mark.parametrize(
    ("x", "y"),
    [([1, 2, 3, 4], [0, 0, 1, 1]), ([1, 2.1, 2.1, 2.1, 4], [0, 0, 1, 1, 1]), ([0, 0, 1], [0, 1, 1]), ([1, 2], [1, 1])],
)
def test_logistic_regression_reports_separable_classes(db, x, y):
    x = np.reshape(x, (-1, 1))
    assert fit(db, "logistic", x, y) == [(None, None, "no convergence")]
    assert fit(db, "logistic", x, y, ", penalty => 1")[0][2] == ("ok" if 0 in y else "no convergence")


@pytest.mark.parametrize("function", ["linear", "logistic"])
def test_regressions_refuse(db, function):
    with refused("NaN"):
        fit(db, function, [[1.0], [np.nan]], [0, 1])
    with refused("y "):
        fit(db, function, [[1], [2]], [0, np.inf])
    with fails("2202E", "one length", hint=True):
        fit(db, function, [[1], [2, 3]], [0, 1])


def test_linear_regression_refuses_chunks_of_different_widths(db):
    configure(db, chunk_rows=1)
    with refused("one length"):
        fit(db, "linear", [[1], [2, 3]], [0, 1])


@pytest.mark.parametrize(("bins", "bounds"), [(1, None), (37, None), (10000, None), (30, (-1.5, 1.5))])
def test_histogram(db, bins, bounds):
    x = np.random.default_rng(5).normal(size=4000).round(1)  # many lie on an edge
    load(db, "t", "cat int4, x float8", np.arange(4002) % 2, [*x.tolist(), None, None])
    call = f"kappa.histogram(kappa.table('t', 'cat'), {bins}, %s, %s)"
    for c in range(2):
        found = rows(
            db, f"SELECT bin, low, high, count FROM {call} WHERE category = '{c}' ORDER BY 1", bounds or [None] * 2
        )
        counts, edges = np.histogram(x[c::2], bins, bounds)
        if bounds:
            assert found.pop(0) == (0, -np.inf, bounds[0], (x[c::2] < bounds[0]).sum())
            assert found.pop() == (bins + 1, bounds[1], np.inf, (x[c::2] > bounds[1]).sum())
        assert_array_equal(np.transpose(found), [np.arange(bins) + 1, edges[:-1], edges[1:], counts])


def test_histogram_without_a_range(db):
    query = "SELECT low, high, count FROM kappa.histogram({}, 1)"
    assert rows(db, query.format(values("x", "3", "3"))) == [(2.5, 3.5, 2)]
    assert rows(db, query.format(values("x", "NULL::float8"))) == [(0, 1, 0)]


@pytest.mark.parametrize("x", [("1.7e15", "1.7e15"), ("0.3", "0.1::float8 + 0.2")])
def test_histogram_of_values_that_bins_cannot_part(db, x):
    low, high, counts = np.transpose(rows(db, f"SELECT low, high, count FROM kappa.histogram({values('x', *x)})"))
    assert (low < high).all() and low.min() < float(x[0]) < high.max() and counts.sum() == 2


@pytest.mark.parametrize(
    ("x", "arguments", "words"),
    [
        ("NaN", "2", "NaN"),
        ("Infinity", "2", "infinite"),
        ("2", "0", "bins"),
        ("2", "10001", "bins"),
        ("2", "2, 1, 1", "empty"),
        ("2", "2, 1", "together"),
    ],
)
def test_histogram_refuses(db, x, arguments, words):
    data = values("x", "1", f"'{x}'::float8")
    with refused(words):
        db.execute(f"SELECT * FROM kappa.histogram({data}, {arguments})")
