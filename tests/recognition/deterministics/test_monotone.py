"""Marginals of monotone functions, and of linear functions of an additional independent normal variable."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesrule as br
from reference_models.published import SCHOOL_EFFECTS, SCHOOL_STANDARD_ERRORS, build_bioassay_model, build_schools_model
from tests.oracles import build_grid


@pytest.fixture(scope="module")
def schools():
    with build_schools_model(centred=False) as model:
        mu, tau = model["mu"], model["tau"]
        pm.Deterministic("new", mu + tau * pm.Normal("z_new"))
        pm.Deterministic("shifted", mu + tau * pm.Normal("z_shifted", 1, 2))
        pm.Deterministic("ratio", pt.exp(mu))
        pm.Deterministic("square", mu**2)
        pm.Deterministic("long", mu * np.arange(1.0, 102))
    return br.from_pymc(model)


def tabulate_schools():
    """Return a grid of tau, its posterior weights, and the mean and variance of mu given each."""
    tau = np.exp(np.linspace(-25, 25, 2001))
    precisions = 1 / (SCHOOL_STANDARD_ERRORS**2 + tau[:, None] ** 2)
    variance = 1 / (1 / 25 + precisions.sum(axis=1))
    mean = variance * (precisions @ SCHOOL_EFFECTS)
    log_likelihood = (
        np.log(precisions).sum(axis=1) - precisions @ SCHOOL_EFFECTS**2 + np.log(variance) + mean**2 / variance
    ) / 2
    return tau, special.softmax(log_likelihood + stats.halfcauchy.logpdf(tau, scale=5) + np.log(tau)), mean, variance


@pytest.mark.parametrize(("name", "location", "scale"), [("new", 0, 1), ("shifted", 1, 2)])
def test_new_group_has_a_marginal(schools, name, location, scale):
    tau, weights, mean, variance = tabulate_schools()
    expected = weights @ stats.norm.cdf(10, mean + location * tau, np.sqrt(variance + (scale * tau) ** 2))
    assert schools.marginal(name).cdf(10) == pytest.approx(expected, abs=1e-6)


def test_exponential_of_coefficient_has_accurate_moments(schools):
    _, weights, mean, variance = tabulate_schools()
    ratio = schools.marginal("ratio")
    first, second = (weights @ np.exp(power * mean + power**2 * variance / 2) for power in (1, 2))
    assert ratio.mean() == pytest.approx(first, rel=1e-6)
    assert ratio.std() == pytest.approx(np.sqrt(second - first**2), rel=1e-6)
    assert ratio.cdf(100) == pytest.approx(weights @ stats.norm.cdf(np.log(100), mean, np.sqrt(variance)), abs=1e-6)


def test_summary_lists_the_small_deterministics_that_have_a_marginal(schools):
    summary = schools.summary()
    assert summary.loc["theta[0]", "mean"] == pytest.approx(6.2118842, abs=6e-6)  # 1e-6 sd
    assert {"new", "ratio"} <= set(summary.index)
    assert {"square", "long[0]"}.isdisjoint(summary.index)


def solve_beta_function(function, beta=8):
    with pm.Model() as model:
        pm.Deterministic("f", function(pm.Beta("p", 4, beta)))
    return br.from_pymc(model)


@pytest.mark.parametrize("beta", [4, 8])
def test_odds_of_a_beta_variable_are_beta_prime(beta):
    odds, expected = solve_beta_function(lambda p: p / (1 - p), beta).marginal("f"), stats.betaprime(4, beta)
    actual = [odds.mean(), odds.var(), odds.cdf(2), odds.pdf(2), odds.ppf(0.9)]
    np.testing.assert_allclose(actual, [*expected.stats(), expected.cdf(2), expected.pdf(2), expected.ppf(0.9)], 1e-9)


@pytest.mark.parametrize(
    "function",
    [
        lambda p: 1 - p,
        lambda p: 10 ** (-p),
        lambda p: (p - 2) ** 2,
        lambda p: np.log(p) - np.log1p(-p),
        lambda p: -1 / p,
        lambda p: 1 / (p - 1),
        lambda p: np.log(0.5) / np.log(p),
    ],
)
def test_monotone_function_matches_scipy(function):
    marginal, beta = solve_beta_function(function).marginal("f"), stats.beta(4, 8)
    lower = function(beta.ppf([0.1, 0.9])).min()
    assert marginal.mean() == pytest.approx(beta.expect(function), rel=1e-8)  # the tolerance of SciPy's quad
    assert marginal.ppf(0.1) == pytest.approx(lower, rel=1e-9)
    assert marginal.cdf(lower) == pytest.approx(0.1, rel=1e-9)
    estimate = br.bayes_estimate(marginal, lambda theta, action: np.abs(theta - action))
    assert estimate.action == pytest.approx(function(beta.median()), abs=1e-6 * marginal.std())


@pytest.mark.parametrize(
    "function", [lambda p: p * (1 - p), lambda p: 1 / (p - 0.999), lambda p: (p - 1e-9) ** 2, lambda p: pt.sin(9 * p)]
)
def test_function_that_is_not_monotone_has_no_marginal(function):
    with pytest.raises(ValueError, match="no exact marginal"):
        solve_beta_function(function).marginal("f")


def test_function_that_is_linear_only_in_bulk_has_no_marginal():
    with pm.Model() as model:
        location = pm.StudentT("location", 30, mu=0, sigma=5)
        pm.Normal("y", location, 1, observed=4.9)  # it is negative with a probability of about 1e-6
        pm.Deterministic("size", abs(location))
    with pytest.raises(ValueError, match="no exact marginal"):
        br.from_pymc(model).marginal("size")


@pytest.mark.parametrize("beta", [1, 1.2, 2.2])
def test_marginal_raises_if_argument_rounds_to_pole(beta):
    with pytest.raises(ValueError, match="no exact marginal"):
        solve_beta_function(lambda p: p / (1 - p), beta).marginal("f")


def test_moment_that_diverges_at_zero_is_infinite():
    marginal = solve_beta_function(lambda p: 1 / p**2).marginal("f")
    assert marginal.mean() == pytest.approx(11 * 10 / (3 * 2), rel=1e-9)
    assert marginal.var() == np.inf


def test_lognormal_forecast_has_finite_moments_though_remote_nodes_overflow():
    log_data = np.random.default_rng(0).normal(1, 0.4, 10)
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 1), pm.HalfNormal("sigma", 0.3)
        pm.LogNormal("y", mu, sigma, observed=np.exp(log_data))
        pm.LogNormal("new", mu, sigma)
    sigmas = np.linspace(0.02, 4, 400)
    log_likelihoods = [stats.multivariate_normal.logpdf(log_data, cov=1 + value**2 * np.eye(10)) for value in sigmas]
    weights = special.softmax(log_likelihoods + stats.halfnorm.logpdf(sigmas, scale=0.3))
    mu_variance = 1 / (1 + 10 / sigmas**2)
    mu_mean = mu_variance * log_data.sum() / sigmas**2
    first, second = (weights @ np.exp(k * mu_mean + k**2 * (mu_variance + sigmas**2) / 2) for k in (1, 2))
    forecast = br.from_pymc(model).marginal("new")
    np.testing.assert_allclose([forecast.mean(), forecast.std()], [first, np.sqrt(second - first**2)], rtol=1e-6)


def test_logistic_probabilities_have_marginals_when_they_round_to_one():
    points, volumes = build_grid(([-15, -4, 0, 4, 10, 30], 36), ([-15, 0, 5, 15, 40, 90, 200], 36))
    probabilities = special.expit(points[:, :1] + points[:, 1:] * np.array([-0.86, -0.3, -0.05, 0.73]))
    weights = volumes * stats.binom.pmf([0, 1, 3, 5], 5, probabilities).prod(axis=1)
    mean = np.average(probabilities, axis=0, weights=weights)
    sd = np.sqrt(np.average((probabilities - mean) ** 2, axis=0, weights=weights))
    marginal = br.from_pymc(build_bioassay_model()).marginal("p")
    assert np.abs([(marginal.mean() - mean) / sd, marginal.std() / sd - 1]).max() < 1e-6  # the documented accuracy
