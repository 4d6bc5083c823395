"""Batches of random walks and autoregressions, against dense Gaussian algebra."""

import numpy as np
import pymc as pm
import pytest
from scipy import linalg, stats

import bayesrule as br

LENGTH = 4
# A batch as long as the series, or as its increments, still broadcasts if the time axis is misread.
BATCH_SHAPES = [(2,), (LENGTH - 1,), (LENGTH,), (LENGTH - 1, LENGTH - 1)]
# No parameter is integrated numerically, so only rounding error remains.
TOLERANCE = 1e-9


def make_ramp(shape, start, stop):
    return np.linspace(start, stop, np.prod(shape)).reshape(shape)


def assert_latent_posterior(model, y, prior_means, prior_covariances):
    """``y`` is the variable "x" plus standard normal noise. The priors are listed by series."""
    mean, covariance = np.ravel(prior_means), linalg.block_diag(*prior_covariances)
    data_covariance = covariance + np.eye(y.size)
    gain = np.linalg.solve(data_covariance, covariance)
    exact = br.from_pymc(model)
    marginal = exact.marginal("x")
    assert marginal.mean().values.ravel() == pytest.approx(mean + gain.T @ (y.ravel() - mean), abs=TOLERANCE)
    assert marginal.var().values.ravel() == pytest.approx(np.diag(gain), abs=TOLERANCE)
    expected_log_evidence = stats.multivariate_normal(mean, data_covariance).logpdf(y.ravel())
    assert exact.log_evidence == pytest.approx(expected_log_evidence, abs=TOLERANCE)


@pytest.mark.parametrize("shape", [(2, 6), *((*batch, LENGTH) for batch in BATCH_SHAPES)])
def test_from_pymc_finds_the_drift_of_each_observed_walk(shape):
    y = np.random.default_rng(0).normal(size=shape).cumsum(axis=-1)
    with pm.Model() as model:
        drift = pm.Normal("drift", 0, 1, shape=shape[:-1])
        pm.GaussianRandomWalk("y", mu=drift, sigma=1, init_dist=pm.Normal.dist(0, 10), observed=y)
    marginal = br.from_pymc(model).marginal("drift")
    assert marginal.mean().values == pytest.approx((y[..., -1] - y[..., 0]) / shape[-1], abs=TOLERANCE)
    assert marginal.var().values == pytest.approx(1 / shape[-1], abs=TOLERANCE)


@pytest.mark.parametrize("batch", BATCH_SHAPES)
def test_from_pymc_gives_each_latent_walk_its_parameters(batch):
    y = np.random.default_rng(0).normal(size=(*batch, LENGTH))
    drift, sd, start, start_sd = (make_ramp(batch, *ends) for ends in [(-1, 2), (0.5, 2), (3, -1), (2, 1)])
    with pm.Model() as model:
        x = pm.GaussianRandomWalk("x", drift, sd, init_dist=pm.Normal.dist(start, start_sd), steps=LENGTH - 1)
        pm.Normal("y", x, 1, observed=y)
    time = np.arange(LENGTH)
    covariances = start_sd.reshape(-1, 1, 1) ** 2 + sd.reshape(-1, 1, 1) ** 2 * np.minimum.outer(time, time)
    assert_latent_posterior(model, y, start[..., None] + drift[..., None] * time, covariances)


@pytest.mark.parametrize("batch", BATCH_SHAPES)
def test_from_pymc_gives_each_latent_autoregression_its_parameters(batch):
    rng = np.random.default_rng(0)
    y, start = rng.normal(size=(*batch, LENGTH)), rng.normal(size=(*batch, 2))
    rho, sd = rng.uniform(-0.6, 0.6, (*batch, 3)), make_ramp(batch, 0.5, 2)
    with pm.Model() as model:
        x = pm.AR("x", rho, sd, constant=True, init_dist=pm.Normal.dist(start, 3), steps=LENGTH - 2)
        pm.Normal("y", x, 1, observed=y)
    means, covariances = [], []
    for index in np.ndindex(batch):
        constant, first_lag, second_lag = rho[index]
        lags = first_lag * np.eye(LENGTH, k=-1) + second_lag * np.eye(LENGTH, k=-2)
        lags[:2] = 0
        response = np.linalg.inv(np.eye(LENGTH) - lags)
        means.append(response @ [*start[index], constant, constant])
        covariances.append(response * np.square([3, 3, sd[index], sd[index]]) @ response.T)
    assert_latent_posterior(model, y, means, covariances)


def test_from_pymc_integrates_the_scale_of_each_observed_walk():
    y = np.random.default_rng(0).normal(size=(3, 4)).cumsum(axis=-1) * [[1], [2], [4]]
    with pm.Model() as model:
        drift, precision = pm.Flat("drift", shape=3), pm.Gamma("precision", 3, 2, shape=3)
        pm.GaussianRandomWalk("y", mu=drift, sigma=precision**-0.5, init_dist=pm.Normal.dist(0, 10), observed=y)
    expected = stats.gamma(3 + 1, scale=1 / (2 + 3 * np.diff(y).var(axis=-1) / 2))
    actual = br.from_pymc(model).marginal("precision").mean().values
    assert (np.abs(actual - expected.mean()) < 1e-6 * expected.std()).all()  # the documented integration error
