"""Highest-density intervals, against a search over SciPy's quantiles and an enumeration of counts."""

import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import bayesrule as br
from reference_models.published import build_bimodal_model, build_schools_model


def compute_reference_hdi(distribution, prob):
    """Return the HDI of a SciPy distribution with an interior mode: the interval whose endpoints have equal density."""

    def compute_endpoints(below):
        return distribution.ppf(below), distribution.isf(1 - prob - below)

    def compute_log_density_ratio(log_below):
        return np.subtract(*distribution.logpdf(compute_endpoints(np.exp(log_below))))

    return compute_endpoints(
        np.exp(optimize.brentq(compute_log_density_ratio, -200, np.log(1 - prob) - 1e-12, xtol=1e-14))
    )


def test_hdi_matches_reference_value():
    """The benchmarks' reference values compute these endpoints without bayesrule."""
    assert br.Beta(3, 9).hdi(0.95) == pytest.approx((0.0405552, 0.4837237), abs=5e-8)


@given(st.floats(1.3, 300), st.floats(2, 300), st.floats(0.05, 0.999))
def test_hdi_matches_scipy_search_for_skewed_distributions(a, b, prob):
    pairs = (br.Beta(a, b), stats.beta(a, b)), (br.Gamma(a, b), stats.gamma(a, scale=1 / b))
    for distribution, reference in (*pairs, (br.InverseGamma(a, b), stats.invgamma(a, scale=b))):
        expected = compute_reference_hdi(reference, prob)
        np.testing.assert_allclose(distribution.hdi(prob), expected, rtol=0, atol=1e-7 * np.ptp(expected))


def test_hdi_starts_at_boundary_mode():
    lower, upper = br.Beta({"none": 1, "all": 31, "flat": 1, "spike": 0.5}, [31, 1, 1, 10.5]).hdi(0.9)
    np.testing.assert_allclose(lower, [0, 0.1 ** (1 / 31), 0.05, 0], rtol=1e-10)
    np.testing.assert_allclose(upper, [1 - 0.1 ** (1 / 31), 1, 0.95, stats.beta.ppf(0.9, 0.5, 10.5)], rtol=1e-10)
    assert list(lower.dim_0) == ["none", "all", "flat", "spike"]
    assert br.Gamma(1, 2).hdi() == pytest.approx((0, np.log(20) / 2))
    assert br.Gamma(0.001, 1).hdi(0.99) == pytest.approx((0, stats.gamma.ppf(0.99, 0.001)))


def test_hdi_equals_equal_tailed_interval_when_symmetric():
    assert br.StudentT(1, 3, 2).hdi() == pytest.approx(stats.cauchy.interval(0.95, 3, 2))
    np.testing.assert_allclose(
        br.MvNormal([0, 1], [[1, 0.5], [0.5, 4]]).hdi(), stats.norm.interval(0.95, [0, 1], [1, 2])
    )


@pytest.mark.parametrize(
    "distribution",
    [
        br.Beta(0.5, 0.5),
        br.Beta(0.5, 0.9),
        br.Mixture([br.Normal(0, 1), br.Normal(30, 0.1)], [0.9, 0.1]),
        br.Mixture([br.Normal(0, 1), br.Normal(3, 1e-6)], [1, 1e-5]),
        br.BetaBinomial(30, 0.3, 0.3),
        br.Discrete([0, 1, 2], [0.49, 0.02, 0.49]),
    ],
    ids=repr,
)
def test_hdi_raises_on_disconnected_region(distribution):
    with pytest.raises(ValueError, match="disconnected"):
        distribution.hdi()


def test_hdi_of_bimodal_mixture_with_connected_region():
    distribution = br.Mixture([br.Normal(0, 1), br.Normal(3, 1)], [0.5, 0.5])
    lower = optimize.brentq(lambda x: stats.norm.cdf(x) + stats.norm.cdf(x - 3) - 0.05, -5, 0)
    assert distribution.hdi() == pytest.approx((lower, 3 - lower))
    with pytest.raises(ValueError, match="disconnected"):
        distribution.hdi(0.5)
    # A wide component with a small weight is outside the interval.
    separated = br.Mixture([br.Normal(0, 1), br.Normal(100, 5)], [0.98, 0.02])
    assert separated.hdi(0.9) == pytest.approx(stats.norm.interval(0.9 / 0.98))


@given(st.integers(0, 80), st.floats(0.3, 40), st.floats(1.01, 40), st.floats(0.05, 0.99))
def test_hdi_of_counts_matches_enumeration(n, a, b, prob):
    pairs = (
        (br.BetaBinomial(n, a, b), stats.betabinom(n, a, b)),
        (br.NegativeBinomial(b, a), stats.nbinom(a, a / (a + b))),
    )
    for distribution, reference in pairs:
        descending = np.sort(reference.pmf(np.arange(5000)))[::-1].cumsum()
        count = np.argmax(descending >= prob * (1 - 1e-12)) + 1
        lower, upper = distribution.hdi(prob)
        assert upper - lower + 1 == count
        assert reference.pmf(np.arange(lower, upper + 1)).sum() == pytest.approx(descending[count - 1], rel=1e-9)


def test_hdi_of_equal_masses_is_narrowest_window():
    assert br.Discrete([9, 0, 5, 4, 4.5, 20]).hdi(0.5) == (4, 5)


def test_hdi_of_integrated_marginals():
    model = br.from_pymc(build_schools_model())
    tau, first = model.marginal("tau"), model.marginal("theta[0]")
    assert tau.hdi(0.9) == (0, pytest.approx(tau.ppf(0.9)))
    lower, upper = first.hdi(0.9)
    assert first.cdf(upper) - first.cdf(lower) == pytest.approx(0.9, abs=1e-7)
    assert first.pdf(lower) == pytest.approx(first.pdf(upper), rel=1e-6)
    with pytest.raises(ValueError, match="disconnected"):
        br.from_pymc(build_bimodal_model()).marginal("x").hdi()


def test_hdi_selects_mode_with_highest_density():
    distribution = br.Mixture([br.Normal(0, 1), br.Normal([-30, 30], 0.1)], [0.6, 0.4])
    # The components do not overlap, and the endpoints have a tolerance of 1e-10 sd.
    np.testing.assert_allclose(distribution.hdi(0.25), stats.norm.interval(0.25 / 0.4, [-30, 30], 0.1), rtol=1e-10)


@pytest.mark.parametrize(
    ("distribution", "method"),
    [(br.Normal(0, 1), "equal tails"), (br.Beta(3, 9), "equal density"), (br.BetaBinomial(9, 3, 9), "enumeration")],
)
def test_hdi_logs_its_method(distribution, method, caplog):
    with caplog.at_level(logging.DEBUG, logger="bayesrule"):
        distribution.hdi()
    assert method in caplog.text
