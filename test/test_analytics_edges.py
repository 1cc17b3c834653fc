"""The ready-made functions at the ends of float8's range, and the hints of their errors."""

import math
import statistics

import pytest
from scipy import special

from analytics_support import refused, values
from support import column, fails, rows, value


@pytest.mark.parametrize("price", [1e-300, 1e-20, 1e-14, 1e-11, 1e-6])
def test_implied_volatility_of_a_tiny_price_at_the_money(db, price):
    """There the price is spot * erf(volatility / sqrt(8))."""
    expected = pytest.approx(math.sqrt(8) * special.erfinv(price / 100), rel=0.01, abs=0)
    found = value(db, f"SELECT kappa.implied_volatility(true, 100, 100, 1, 0, {price})")
    assert found == (expected if price > 1e-12 else None)


def test_greeks_refuse_present_values_that_vanish(db):
    delta = "SELECT delta FROM kappa.greeks(true, {0}, {0}, 1, 100, 0.2, 100)"
    assert value(db, delta.format(1e-200)) == pytest.approx(math.exp(-100) * special.ndtr(0.1), rel=1e-12, abs=0)
    with refused("underflow"):
        db.execute(delta.format(1e-300))


def test_options_refuse_terms_whose_ratio_leaves_the_range(db):
    """With such a volatility the asset ends near 0, and a put is worth its strike."""
    put = "SELECT kappa.black_scholes(false, {}, 1, {}, 100, {})"
    assert value(db, put.format("1e20, 1e-20", 149, -149)) == pytest.approx(1e-20 * math.exp(-149), rel=1e-12, abs=0)
    with refused("factor of 1e50"):
        db.execute(put.format("1e99, 1e-250", 0, 0))
    with refused("out of range"):
        db.execute(put.format("1e24, 1e-24", 299, -299))


def test_histogram_refuses_bins_whose_width_has_lost_digits(db):
    counts = "SELECT count FROM kappa.histogram({}, 10, 0, {}) ORDER BY bin"
    assert column(db, counts.format(values("x", "1.25e-300"), 1.4e-300)) == [0] * 8 + [1, 0]
    with refused("too narrow"):
        db.execute(counts.format(values("x", "6e-323"), 7e-323))


def test_linear_regression_of_a_y_whose_squares_vanish(db):
    def fit(unit):
        points = values("y, x", *(f"{(x - 2) * unit}::float8, ARRAY[{x}e-120]" for x in (1, 2, 3)))
        return rows(db, f"SELECT coefficients, r2 FROM kappa.linear_regression({points})")[0]

    assert fit(1e-120) == (pytest.approx([-2e-120, 1], rel=1e-12, abs=0), pytest.approx(1))
    assert fit(0) == ([0, 0], None)
    assert fit(1e-210) == (pytest.approx([-2e-210, 1e-90], rel=1e-12, abs=0), pytest.approx(1))
    with refused("out of the range"):
        fit(1e200)


def test_point_in_polygon_refuses_a_polygon_whose_area_vanishes(db):
    def inside(unit):
        points = values("id, x, y", f"1, {unit}, {unit}", f"2, {3 * unit}, {3 * unit}")
        triangle = values("id, vertices", f"1, ARRAY[point(0, 0), point({4 * unit}, 0), point(0, {4 * unit})]")
        return column(db, f"SELECT point_id FROM kappa.point_in_polygon({points}, {triangle})")

    assert inside(1e-100) == [1]
    with refused("thinner"):
        inside(1e-170)


def test_haversine_refuses_a_radius_that_overflows(db):
    assert value(db, "SELECT kappa.haversine(0, 0, 0, 180, 9e299)") == pytest.approx(math.pi * 9e299)
    with refused("radius"):
        db.execute("SELECT kappa.haversine(0, 0, 0, 0, 1e308)")


def test_conjugate_gradient_refuses_a_solution_that_vanishes(db):
    def solve(a):
        matrix, rhs = values("i, j, value", f"1, 1, {a}", "2, 2, 1e200"), values("i, value", "1, 1e-200", "2, 0")
        return rows(db, f"SELECT value, converged FROM kappa.conjugate_gradient({matrix}, {rhs}) ORDER BY i")

    assert solve(1e100) == [(pytest.approx(1e-300, rel=1e-12, abs=0), True), (0, True)]
    for a in (3e120, 1e200):
        with refused("underflows"):
            solve(a)


def test_moments_of_values_whose_variance_vanishes(db):
    x = [0.0] * 999 + [3e-161]
    found = value(db, "SELECT (kappa.moments(x)).stddev FROM unnest(%s::float8[]) x", [x])
    assert found == pytest.approx(1e-161 * statistics.stdev([0] * 999 + [3]), rel=1e-12, abs=0)


LABELS = values("y, x", "-1, ARRAY[1]", "1, ARRAY[2]", "-1, ARRAY[3]")
ONE = values("x", "1")


@pytest.mark.parametrize(
    ("call", "advice", "corrected"),
    [
        (
            f"logistic_regression({LABELS})",
            "(y > 0)::int",
            f"logistic_regression({LABELS.replace('*', '(y > 0)::int AS y, x')})",
        ),
        (f"histogram({ONE}, 1000, 1e15, 1e15 + 1)", "fewer bins", f"histogram({ONE}, 2, 1e15, 1e15 + 1)"),
        (
            "american_option(true, 1, 1, 30, 0, 4, 0, 2000)",
            "lower steps",
            "american_option(true, 1, 1, 30, 0, 4, 0, 500)",
        ),
        ("jacobi('{{1e301, 1}}')", "scale the grid down", "jacobi('{{1e201, 1e-100}}')"),
        ("matmul('{{{1}}}', '{1}')", "one matrix", "matmul('{{1}}', '{1}')"),
    ],
    ids=["logistic_regression", "histogram", "american_option", "jacobi", "matmul"],
)
def test_following_the_hint_helps(db, call, advice, corrected):
    with refused(advice):
        db.execute(f"SELECT * FROM kappa.{call}")
    assert rows(db, f"SELECT * FROM kappa.{corrected}")


def test_a_host_body_reports_a_bad_index_in_the_words_of_the_manual(db):
    db.execute("""
        CREATE FUNCTION beyond(x int4) RETURNS int4 LANGUAGE cuda AS $$
          #pragma kappa host
          result.fill(x.get(rows));
        $$""")
    with fails("38000", "index 1 is out of bounds for a size of 1"):
        db.execute("SELECT beyond(1)")
