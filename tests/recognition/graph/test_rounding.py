"""Models whose log density, computed as written, is rounding noise at extreme parameters."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesrule as br
from bayesrule.recognition.graph.reading import Graph
from tests.oracles import GaussianOracle, build_grid
from tests.posteriors.integrated.test_errors import build_model


def compute_log_rising_factorial(base, count):
    return sum(np.log(base + step) for step in range(count))


def test_from_pymc_integrates_beta_binomial_with_heavy_tailed_concentration():
    successes = [5, 7, 6, 8, 4]
    with pm.Model() as model:
        mean, concentration = pm.Uniform("mean", 0, 1), pm.Pareto("concentration", 1.5, 1)
        pm.BetaBinomial("y", n=20, alpha=mean * concentration, beta=(1 - mean) * concentration, observed=successes)
    points, volumes = build_grid((np.linspace(0, 1, 21), 8), (np.linspace(0, 30, 31), 8))
    means, concentrations = points[:, 0], np.exp(points[:, 1])
    log_weights = np.log(1.5 * volumes) - 1.5 * points[:, 1]
    for count in successes:
        log_weights += np.log(special.comb(20, count)) - compute_log_rising_factorial(concentrations, 20)
        log_weights += compute_log_rising_factorial(means * concentrations, count)
        log_weights += compute_log_rising_factorial((1 - means) * concentrations, 20 - count)
    exact = br.from_pymc(model)
    assert exact.log_evidence == pytest.approx(special.logsumexp(log_weights), abs=exact.integration_error)
    marginal = exact.marginal("mean")
    assert marginal.mean() == pytest.approx(special.softmax(log_weights) @ means, abs=1e-6 * marginal.std())


def test_from_pymc_integrates_negative_binomial_with_heavy_tailed_dispersion():
    counts = [2, 9, 4, 0, 13, 6, 3, 7, 1, 5, 10, 4]
    model = build_model(
        lambda: pm.NegativeBinomial("y", mu=5, alpha=pm.InverseGamma("alpha", 0.4, 0.3), observed=counts)
    )
    log_alphas, volumes = build_grid((np.linspace(-8, 70, 157), 8))
    alphas = np.exp(log_alphas[:, 0])
    log_weights = stats.invgamma.logpdf(alphas, 0.4, scale=0.3) + np.log(alphas * volumes)
    for count in counts:
        log_weights += compute_log_rising_factorial(alphas, count) - special.gammaln(count + 1)
        log_weights += count * np.log(5 / (5 + alphas)) - alphas * np.log1p(5 / alphas)
    exact = br.from_pymc(model)
    assert exact.log_evidence == pytest.approx(special.logsumexp(log_weights), abs=exact.integration_error)
    assert exact.marginal("alpha").mean() == np.inf


FRACTIONS = np.array([0.2, 0.3, 0.5])
# Each has the likelihood of a parameter, and SciPy's log density at that parameter.
LIKELIHOODS = {
    "Student t": (lambda nu: pm.StudentT("y", nu=nu, observed=1.3), lambda nu: stats.t.logpdf(1.3, nu)),
    "Dirichlet-multinomial": (
        lambda total: pm.DirichletMultinomial("y", 6, total * FRACTIONS, observed=[1, 2, 3]),
        lambda total: (
            np.log(60)
            + sum(map(compute_log_rising_factorial, total * FRACTIONS, [1, 2, 3], strict=True))
            - compute_log_rising_factorial(total, 6)
        ),
    ),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_log_density_keeps_digits_at_huge_parameter(name):
    declare, compute_expected = LIKELIHOODS[name]
    log_density = Graph(build_model(lambda: declare(pm.Flat("parameter")))).compile_log_density()
    for parameter in (0.5, 9e3, 1.1e4, 3e4, 1e9, 1e18, 1e80):
        # Up to 1e4, where the series takes over, each log-gamma has an absolute error of 2e-11.
        assert log_density(np.array(parameter)) == pytest.approx(compute_expected(parameter), abs=2e-10)


@pytest.mark.parametrize("has_forecast", [False, True])
def test_from_pymc_integrates_local_level_with_stiff_rows(has_forecast):
    y = np.array([1120.0, 1160, 963, 1210, 1160, 1160, 813, 1230])
    with pm.Model() as model:
        noise, step = pm.HalfNormal("noise", 200), pm.HalfNormal("step", 100)
        level = pm.GaussianRandomWalk("level", 0, step, init_dist=pm.Normal.dist(1000, 500), shape=9)
        pm.Normal("y", level[:8], noise, observed=y)
        if has_forecast:
            pm.Normal("next", level[8], noise)

    def compute_conditionals(noise, step):
        log_prior = -((noise / 200) ** 2 + (step / 100) ** 2) / 2 + np.log(2 / (np.pi * 200 * 100))
        covariance = 500**2 + step**2 * np.minimum.outer(np.arange(9), np.arange(9))
        return log_prior, np.eye(8, 9), np.full(9, 1000.0), covariance, noise**2 * np.eye(8)

    edges = np.array([0, 50, 100, 150, 200, 300, 500, 800, 1300])
    oracle = GaussianOracle(compute_conditionals, y, (edges, 10), (edges, 10))
    exact, (mean, sd) = br.from_pymc(model), oracle.compute_moments(oracle.points[:, 0])
    assert exact.log_evidence == pytest.approx(oracle.log_evidence, abs=exact.integration_error)
    assert exact.marginal("noise").mean() == pytest.approx(mean, abs=exact.integration_error * sd)


def test_from_pymc_integrates_variance_whose_prior_draws_overflow():
    y = np.array([1.2, -0.7, 2.5, 0.3, -1.9, 0.8, -2.2, 1.4])
    with pm.Model() as model:
        pm.Logistic("y", 0, pm.math.sqrt(pm.InverseGamma("variance", 0.001, 0.001)), observed=y)
    log_variances, volumes = build_grid((np.linspace(-8, 12, 41), 8))
    variances = np.exp(log_variances)
    log_weights = stats.logistic.logpdf(y, 0, np.sqrt(variances)).sum(axis=1) + np.log(variances[:, 0] * volumes)
    log_weights += stats.invgamma.logpdf(variances[:, 0], 0.001, scale=0.001)
    exact = br.from_pymc(model)
    assert exact.log_evidence == pytest.approx(special.logsumexp(log_weights), abs=exact.integration_error)
