"""The evidence is that of a prior with total mass 1."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pymc.distributions import transforms
from scipy import special, stats

import bayesrule as br

# The integrals of the posterior and of the prior are each within 1e-6.
TOLERANCE = 2e-6
ADJACENCY = np.eye(9, k=1, dtype=int) + np.eye(9, k=-1, dtype=int)
RESPONSE = np.sin(np.arange(9.0))

# Each declares a prior with a location and a scale, and returns one number.
PRIORS = {
    "normal": lambda mu, sigma: pm.Normal("a", mu, sigma),
    "ordered": lambda mu, sigma: pm.Normal("a", [mu, 0], sigma, transform=transforms.ordered)[1],
    "log transform": lambda mu, sigma: pm.Normal("a", mu, sigma, transform=transforms.log),
    "interval": lambda mu, sigma: pm.Uniform("a", -4, 4, default_transform=transforms.Interval(mu, mu + sigma)),
    "hierarchy": lambda mu, sigma: pm.Normal("a", pm.Normal("top", mu, 1), sigma, transform=transforms.log),
    "custom density": lambda mu, sigma: pm.CustomDist("a", logp=lambda value: -(((value - mu) / sigma) ** 4)),
    "point null": lambda mu, sigma: pm.Mixture("a", [0.3, 0.7], [pm.DiracDelta.dist(mu), pm.Normal.dist(0, sigma)]),
    "icar": lambda mu, sigma: mu + pm.ICAR("a", W=ADJACENCY[:2, :2], sigma=sigma, zero_sum_stdev=0.5)[0],
}


@pytest.mark.filterwarnings("ignore:No safe default transform")
@pytest.mark.parametrize("prior", PRIORS)
@settings(max_examples=2)
@given(mu=st.floats(-1, 1), sigma=st.floats(0.5, 2), trials=st.integers(1, 3))
@example(mu=0.7, sigma=1.3, trials=2)
def test_evidences_of_all_outcomes_sum_to_one(prior, mu, sigma, trials):
    log_evidences = []
    for successes in range(trials + 1):
        with pm.Model() as model:
            logit = PRIORS[prior](np.float64(mu), np.float64(sigma))
            pm.Binomial("y", trials, logit_p=logit, observed=successes)
            pm.Poisson("forecast", pt.exp(logit))
        log_evidences.append(br.from_pymc(model).log_evidence)
    assert special.logsumexp(log_evidences) == pytest.approx(0, abs=TOLERANCE)


def test_ordered_prior_is_normalised_and_keeps_its_posterior():
    with pm.Model() as model:
        a = pm.Normal("a", 0, 1, shape=2, transform=transforms.ordered)
        pm.Normal("y", a, 1, observed=[-0.4, 0.9])
    # Without the ordering, a[1] - a[0] would be Normal(0.65, 1) after the data, and positive half the time before.
    unordered = stats.norm.logpdf([-0.4, 0.9], 0, np.sqrt(2)).sum()
    exact = br.from_pymc(model)
    assert exact.log_evidence == pytest.approx(unordered + stats.norm.logcdf(0.65) - np.log(0.5), abs=TOLERANCE)
    assert np.diff(exact.posterior.mean()) == pytest.approx(stats.truncnorm.mean(-0.65, np.inf, 0.65), abs=TOLERANCE)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: pm.Normal("a", shape=2, transform=transforms.ordered),
        lambda: pm.ICAR("a", W=ADJACENCY),
        lambda: pm.CAR("a", np.zeros(9), ADJACENCY, 0.5, 2.0),
        lambda: pm.Poisson("count", pm.Gamma("rate", 2, 1), shape=20),
    ],
)
def test_log_evidence_is_zero_without_data(declare):
    with pm.Model() as model:
        declare()
    assert br.from_pymc(model).log_evidence == pytest.approx(0, abs=TOLERANCE)


@pytest.mark.parametrize("family", ["CAR", "ICAR"])
def test_spatial_prior_matches_dense_algebra(family):
    degrees = np.diag(ADJACENCY.sum(axis=0))
    with pm.Model() as model:
        if family == "CAR":
            effect, precision = pm.CAR("effect", np.zeros(9), ADJACENCY, 0.6, 2.0), 2 * (degrees - 0.6 * ADJACENCY)
        else:
            effect, precision = pm.ICAR("effect", W=ADJACENCY, sigma=2.0), (degrees - ADJACENCY) / 4 + 1 / 0.009**2
        pm.Normal("y", effect, 1, observed=RESPONSE)
    exact, covariance = br.from_pymc(model), np.linalg.inv(precision) + np.eye(9)
    np.testing.assert_allclose(exact.posterior.mean(), np.linalg.solve(precision + np.eye(9), RESPONSE), atol=1e-9)
    assert exact.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(RESPONSE, cov=covariance), abs=1e-8)


def test_potential_counts_as_likelihood():
    with pm.Model() as model:
        pm.Potential("penalty", -(pm.Normal("a") ** 2) / 2)
    assert br.from_pymc(model).log_evidence == pytest.approx(-np.log(2) / 2, abs=TOLERANCE)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: pm.GaussianRandomWalk("a", init_dist=pm.Flat.dist(), shape=2), "improper prior"),
        (lambda: pm.CustomDist("a", logp=lambda value: 0 * value, shape=2), "total mass of the prior"),
    ],
)
def test_only_log_evidence_raises_for_infinite_prior_mass(declare, message):
    with pm.Model() as model:
        pm.Normal("y", declare(), 1, observed=[1.0, 1.0])
    exact = br.from_pymc(model)
    np.testing.assert_allclose(exact.posterior.mean(), 1, atol=1e-6)
    with pytest.raises(ValueError, match=message):
        _ = exact.log_evidence
