"""The ready-made option prices, against SciPy and published values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from analytics_support import asian, load, refused
from support import assert_batched, column, configure, rows, value


def black_scholes(is_call, spot, strike, years, rate, volatility, dividend):
    sign, spread = np.where(is_call, 1, -1), volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate - dividend) * years) / spread + spread / 2
    asset, cash = spot * np.exp(-dividend * years), strike * np.exp(-rate * years)
    return sign * (asset * stats.norm.cdf(sign * d1) - cash * stats.norm.cdf(sign * (d1 - spread)))


@pytest.fixture
def options(db):
    """A table of random options, and its columns."""
    random = np.random.default_rng(0)
    ranges = [(20, 200), (20, 200), (0.05, 5), (-0.02, 0.1), (0.05, 1.5), (0, 0.06)]
    terms = [random.random(500) < 0.5, *(random.uniform(low, high, 500) for low, high in ranges)]
    columns = "id int4, is_call bool, spot float8, strike float8, years float8, rate float8, sigma float8, q float8"
    load(db, "options", columns, range(500), *terms)
    return terms


def for_options(db, selected):
    query = f"SELECT {selected} FROM options ORDER BY id"
    assert_batched(db, query)
    return np.array(rows(db, query), dtype=float).T


TERMS = "is_call, spot, strike, years, rate, sigma, q"


def test_black_scholes(db, options):
    assert_allclose(
        for_options(db, f"kappa.black_scholes({TERMS})")[0], black_scholes(*options), rtol=1e-9, atol=1e-200
    )
    # The textbook's call and put; then no time, and no volatility.
    cases = ["true, 42, 40, 0.5, 0.1, 0.2", "false, 42, 40, 0.5, 0.1, 0.2", "true, 42, 42, 0, 0.1, 0.2"]
    prices = [value(db, f"SELECT kappa.black_scholes({case})") for case in [*cases, "true, 42, 40, 1, 0.1, 0"]]
    assert prices == pytest.approx([4.76, 0.81, 0, 42 - 40 * np.exp(-0.1)], abs=0.005)


def test_greeks_are_the_derivatives(db, options):
    def moved(term, by):
        return black_scholes(*(values + by if i == term else values for i, values in enumerate(options)))

    def slope(term):
        return (moved(term, 1e-5) - moved(term, -1e-5)) / 2e-5

    gamma = (moved(1, 0.01) - 2 * moved(1, 0) + moved(1, -0.01)) / 1e-4
    expected = [slope(1), gamma, slope(5), -slope(3), slope(4)]
    assert_allclose(for_options(db, f"(kappa.greeks({TERMS})).*"), expected, rtol=1e-5, atol=1e-7)


def test_greeks_without_time_or_volatility_are_their_limits(db):
    for terms, expected in [
        ("true, 42, 40, 0, 0.1, 0.2", (1, 0, 0, -4, 0)),
        ("false, 42, 40, 0, 0.1, 0.2", (0, 0, 0, 0, 0)),
        ("false, 38, 40, 2, 0, 0", (-1, 0, 0, 0, -80)),
    ]:
        assert rows(db, f"SELECT * FROM kappa.greeks({terms})") == [pytest.approx(expected)]


def test_implied_volatility_inverts_the_price(db, options):
    is_call, spot, strike, years, rate, sigma, q = options
    prices = black_scholes(*options)
    load(db, "quotes", "id int4, price float8", range(500), prices)
    configure(db, enable_batching="off")  # shares the compilation of the next test
    call = "kappa.implied_volatility(is_call, spot, strike, years, rate, price, q)"
    found = np.array(column(db, f"SELECT {call} FROM options JOIN quotes USING (id) ORDER BY id"), dtype=float)
    # Deep in the money, the time value is lost in the price's last digits.
    time_value = np.minimum(prices, black_scholes(~is_call, spot, strike, years, rate, sigma, q))
    is_clear = (time_value > 1e-8 * prices) & (prices > 1e-250)
    assert is_clear.sum() > 450
    assert_allclose(found[is_clear], sigma[is_clear], rtol=1e-7)
    assert_allclose(np.where(np.isnan(found), sigma, found), sigma, rtol=0.01)


@pytest.mark.parametrize(("years", "price"), [(1, 9.99), (1, 10), (1, 50), (1, 51), (0, 12)])
def test_implied_volatility_is_null_without_a_solution(db, years, price):
    assert value(db, f"SELECT kappa.implied_volatility(true, 50, 40, {years}, 0, {price})") is None


def test_american_option(db):
    # The textbook's put, on 5 steps and on 500.
    put = "SELECT kappa.american_option(false, 50, 50, 5.0 / 12, 0.1, 0.4, steps => {})"
    assert value(db, put.format(5)) == pytest.approx(4.49, abs=0.005)
    assert value(db, put.format(500)) == pytest.approx(4.283, abs=0.0005)
    # Without a dividend a call is never exercised early, and with one it mirrors a put.
    call = value(db, "SELECT kappa.american_option(true, 42, 40, 0.5, 0.1, 0.2, steps => 2000)")
    assert call == pytest.approx(black_scholes(True, 42, 40, 0.5, 0.1, 0.2, 0), abs=0.001)
    call = value(db, "SELECT kappa.american_option(true, 50, 50, 5.0 / 12, 0, 0.4, 0.1, 500)")
    assert call == pytest.approx(4.283, abs=0.0005)
    assert value(db, "SELECT kappa.american_option(false, 40, 50, 0, 0.1, 0.4)") == 10


@pytest.mark.parametrize("volatility", [1e-4, 0.0023, 0.01])
def test_american_option_with_little_volatility(db, volatility):
    terms = (True, 100, 100 * np.exp(0.05).item(), 1, 0.05, volatility, 0)
    assert value(db, f"SELECT kappa.american_option{terms}") == pytest.approx(black_scholes(*terms), rel=0.002)


def test_american_option_without_volatility_is_exercised_at_the_best_time(db):
    times = np.linspace(0, 30, 513)
    best = max(100 * np.exp(-0.05 * times) - 90 * np.exp(-0.1 * times))
    assert value(db, "SELECT kappa.american_option(true, 100, 90, 30, 0.1, 0, 0.05)") == pytest.approx(best)
    assert value(db, "SELECT kappa.american_option(false, 90, 100, 1, 0, 0)") == pytest.approx(10)


@pytest.mark.parametrize(
    "function", ["black_scholes", "greeks", "implied_volatility", "american_option", "asian_option"]
)
@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("1, 1, 1, 0, -0.2", "not negative"),
        ("1, 1, 1, 0, 'NaN'", "finite"),
        ("0, 1, 1, 0, 0.2", "spot"),
        ("1, 'Infinity', 1, 0, 0.2", "strike"),
        ("1, 1, -1, 0, 0.2", "years"),
        ("1, 1, 1, 'NaN', 0.2", "rate"),
        ("1, 1, 0, 0, 0.2, 'Infinity'", "dividend"),
    ],
)
def test_bad_terms_are_refused(db, function, terms, words):
    with refused(words):
        db.execute(f"SELECT kappa.{function}(true, {terms})")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("greeks(true, 1, 1, 0, 0, 0.2)", "above 0"),
        ("american_option(true, 1, 1, 1, 0, 0.2, steps => 2001)", "steps"),
        ("american_option(false, 1e-90, 1e-90, 1, 0, 30)", "too high"),
        ("american_option(true, 1, 1, 1, 0, 50)", "too high"),
        ("asian_option(true, 1, 1, 1, 0, 20)", "too high"),
        ("asian_option(false, 1, 1, 1, 0, 1e200)", "too high"),
        ("asian_option(true, 1e99, 1e99, 1, 290, 0.2, paths => 9)", "overflow"),
    ],
)
def test_limits_of_a_model_are_refused(db, call, words):
    with refused(words):
        db.execute(f"SELECT kappa.{call}")


@pytest.mark.parametrize("is_call", [True, False])
def test_asian_option_against_quadrature(db, is_call):
    """Given the first of two observations, the rest is half a European option."""

    def given(z):
        first = 100 * np.exp((0.05 - 0.02 - 0.4**2 / 2) + 0.4 * z)
        if first >= 210:
            return stats.norm.pdf(z) * is_call * (first * np.exp(-0.02) - (210 - first) * np.exp(-0.05))
        return stats.norm.pdf(z) * black_scholes(is_call, first, 210 - first, 1, 0.05, 0.4, 0.02)

    exact = np.exp(-0.05) / 2 * integrate.quad(given, -9, 9)[0]
    price, error = asian(db, f"{is_call}, 100, 105, 2, 0.05, 0.4, 0.02, observations => 2, paths => 200000")
    assert abs(price - exact) < 4 * error < 0.03


def test_asian_option_against_plain_monte_carlo(db):
    shocks = np.random.default_rng(0).normal((0.05 - 0.045) / 12, 0.3 / 12**0.5, (200_000, 12))
    payoffs = np.exp(-0.05) * np.maximum(100 * np.exp(shocks.cumsum(1)).mean(1) - 95, 0)
    price, error = asian(db, "true, 100, 95, 1, 0.05, 0.3")
    assert abs(price - payoffs.mean()) < 4 * np.hypot(error, stats.sem(payoffs))


def log_price_of_two_observations(is_call, strike, volatility):
    """Given the first, the rest is half a European option. The spot is 100, and there are two years and no rates."""
    z = np.linspace(-40, 40, 400_001)
    first = 100 * np.exp(volatility * z - volatility**2 / 2)
    rest = black_scholes(is_call, first, np.maximum(2 * strike - first, 1e-100), 1, 0, volatility, 0)
    rest = np.where(first < 2 * strike, rest, is_call * 2 * (first - strike))
    return special.logsumexp(stats.norm.logpdf(z), b=rest * (z[1] - z[0]) / 2)


@pytest.mark.parametrize(
    ("is_call", "strike", "volatility"),
    [(True, 200, 0.2), (True, 400, 0.2), (True, 1e4, 0.2), (True, 1e7, 1.5), (False, 25, 0.2), (False, 1e-4, 2)],
)
def test_asian_option_that_few_paths_or_none_pay(db, is_call, strike, volatility):
    exact = np.exp(log_price_of_two_observations(is_call, strike, volatility))
    price, error = asian(db, f"{is_call}, 100, {strike}, 2, 0, {volatility}, observations => 2, paths => 20000")
    assert abs(price - exact) < 4 * error < 0.15 * exact


@pytest.mark.parametrize(("is_call", "strike", "volatility"), [(True, 150, 0.2), (False, 70, 0.2), (False, 1.5, 4)])
def test_asian_option_far_from_the_money_against_plain_monte_carlo(db, is_call, strike, volatility):
    shocks = np.random.default_rng(0).normal(-(volatility**2) / 24, volatility / 12**0.5, (500_000, 12))
    payoffs = np.maximum((1 if is_call else -1) * (100 * np.exp(shocks.cumsum(1)).mean(1) - strike), 0)
    price, error = asian(db, f"{is_call}, 100, {strike}, 1, 0, {volatility}, paths => 10000")
    assert abs(price - payoffs.mean()) < 4 * np.hypot(error, stats.sem(payoffs))


def test_asian_option_that_is_worth_nothing(db):
    for terms in ("true, 100, 300, 1, 0, 0", "true, 100, 300, 1, 0, 1e-6", "false, 100, 1e-20, 1, 0, 0.2"):
        assert asian(db, terms) == (0, 0)


def test_asian_standard_error_is_the_spread_over_seeds(db):
    query = (
        "SELECT (kappa.asian_option(true, 9, 9, 1, 0.05, 0.3, 0, 4, 1000, seed)).* FROM generate_series(1, 200) seed"
    )
    assert_batched(db, query)
    prices, errors = np.array(rows(db, query)).T
    assert prices.std() == pytest.approx(errors.mean(), rel=0.2)
    configure(db, chunk_rows=33)
    assert_allclose(np.array(rows(db, query)).T, [prices, errors], rtol=1e-11)


def test_asian_option_with_one_observation_is_european(db):
    expected = black_scholes(False, 42, 40, 0.5, 0.1, 0.2, 0.03)
    assert asian(db, "false, 42, 40, 0.5, 0.1, 0.2, 0.03, 1, 10") == pytest.approx((expected, 0), abs=1e-12)


@pytest.mark.parametrize("arguments", ["observations => 0", "paths => 1"])
def test_asian_option_refuses(db, arguments):
    with refused("at least"):
        asian(db, f"true, 1, 1, 1, 0, 0.2, {arguments}")
