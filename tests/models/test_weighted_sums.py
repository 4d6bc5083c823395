"""Contrasts of shifted variables and of different families, against closed forms and brute force."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesrule as br
from tests.oracles import GaussianOracle, compute_scaled_errors, summarise_distribution


def test_contrast_of_mixtures_adds_offset_once():
    y, centres, prior_weights = np.array([1.0, 2.5]), np.array([0.0, 4]), np.array([0.7, 0.3])
    with pm.Model() as pymc_model:
        mu = pm.NormalMixture("mu", prior_weights, centres, 1, shape=2)
        pm.Deterministic("shifted", mu + np.array([10, 20]))
        pm.Normal("y", mu, 1, observed=y)
    # As (group, component). Each has the variance 1 / 2, so a pair has the variance 1.
    means, weights = (y[:, None] + centres) / 2, prior_weights * stats.norm.pdf(y[:, None], centres, 2**0.5)
    expected = np.average(stats.norm.cdf(32, 30 + np.add.outer(*means)), weights=np.outer(*weights))
    assert br.from_pymc(pymc_model).contrast([1, 1], "shifted").cdf(32) == pytest.approx(expected, rel=1e-12)


def test_contrast_keeps_offset_with_integrated_scale():
    y = np.array([1.0, -2, 0.5])
    with pm.Model() as pymc_model:
        effect = pm.Normal("effect", 0, pm.HalfNormal("tau"), shape=3)
        pm.Deterministic("shifted", effect + np.array([10, 20, 40]))
        pm.Normal("y", effect, 1, observed=y)

    def condition_on_tau(tau):
        return stats.halfnorm.logpdf(tau), np.eye(3), np.zeros(3), tau**2 * np.eye(3), np.eye(3)

    expected = GaussianOracle(condition_on_tau, y, ([0, 0.1, 0.5, 2, 8], 16)).summarise_contrast(np.array([-1, 0, 1]))
    contrast = br.from_pymc(pymc_model).contrast([-1, 0, 1], "shifted")
    assert (
        compute_scaled_errors(summarise_distribution(contrast), expected + 30 * np.array([1, 0, 1, 1])).max() < 1e-6
    )  # the documented accuracy


def test_contrast_of_normal_and_student_t_matches_quadrature():
    y = np.array([1.0, 2, 4, 3, 1, 5, 3])
    with pm.Model() as pymc_model:
        pm.Normal("x", pm.Flat("known"), 2, observed=[4, 5, 7, 8])
        pm.Normal("y", pm.Flat("unknown"), pm.HalfFlat("sigma"), observed=y)
    # A flat prior on sigma itself leaves n - 2 degrees of freedom.
    unknown = stats.t(5, y.mean(), y.std() / 5**0.5)
    expected = stats.norm(6, 1).expect(lambda known: unknown.sf(known - 2), epsabs=1e-12)
    contrast = br.from_pymc(pymc_model).contrast({"known": 1, "unknown": -1})
    assert contrast.cdf(2) == pytest.approx(expected, abs=1e-9)  # the tolerance of the table
    assert (contrast.mean(), contrast.var()) == pytest.approx((6 - y.mean(), 1 + unknown.var()))
