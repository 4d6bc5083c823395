"""EVSI at very large n, where future posteriors are drawn by a Cornish-Fisher expansion."""

import numpy as np
import pytest
from scipy import special, stats

import bayesrule as br
from bayesrule.distributions.families.approximate_draws import approximate_beta_draws, approximate_unit_gamma_draws

NORMAL_SCORES = np.linspace(-30, 30, 241)
SHAPES = np.geomspace(0.5, 1e5, 60)  # beyond this, SciPy's gamma quantile is no oracle in the far tail
TOLERANCE = 1e-4  # standard deviations


def compute_quantiles(distribution, z):
    tail = special.ndtr(-np.abs(z))
    return np.where(z > 0, distribution.isf(tail), distribution.ppf(tail))


@pytest.mark.filterwarnings("ignore:.*Root finding:RuntimeWarning")  # SciPy reports one slow search, which converges
@pytest.mark.parametrize("ratio", [1, 1.5, 4, 1e3])
def test_beta_draws_match_quantiles_within_tolerance(ratio):
    z = NORMAL_SCORES[np.abs(NORMAL_SCORES) <= 8]  # further out, SciPy's root finder gives up at small shapes
    distribution = stats.beta(SHAPES[:, None], ratio * SHAPES[:, None])
    exact = compute_quantiles(distribution, z)
    assert (np.abs(approximate_beta_draws(SHAPES, ratio * SHAPES, z) - exact) <= TOLERANCE * distribution.std()).all()
    assert (
        np.abs(1 - approximate_beta_draws(ratio * SHAPES, SHAPES, -z) - exact) <= TOLERANCE * distribution.std()
    ).all()


def test_gamma_draws_match_quantiles_within_tolerance():
    distribution = stats.gamma(SHAPES[:, None])
    assert (
        np.abs(approximate_unit_gamma_draws(SHAPES, NORMAL_SCORES) - compute_quantiles(distribution, NORMAL_SCORES))
        <= TOLERANCE * distribution.std()
    ).all()


def compute_evsi(threshold, future_means, probabilities):
    """Return the EVSI of a choice between theta and a constant ``threshold``, given the future posterior means."""
    return probabilities @ np.maximum(future_means, threshold) - max(probabilities @ future_means, threshold)


def build_rate_study(n):
    counts = np.arange(n + 1)
    probabilities = stats.betabinom.pmf(counts, n, 31, 71)
    return br.BetaBinomialModel(30, 100), 0.32, (31 + counts) / (102 + n), probabilities


def build_mixture_study(n):
    counts, shapes = np.arange(n + 1), np.array([[1.0, 1], [30, 70]])
    evidence = stats.betabinom.pmf(40, 100, *shapes.T)
    alpha, beta = shapes[:, :1] + 40, shapes[:, 1:] + 60
    joint = (evidence / evidence.sum())[:, None] * stats.betabinom.pmf(counts, n, alpha, beta)
    probabilities = joint.sum(axis=0)
    means = np.sum(joint * (alpha + counts) / (alpha + beta + n), axis=0) / np.maximum(probabilities, 1e-300)
    prior = br.Mixture([br.Beta(1, 1), br.Beta(30, 70)], [0.5, 0.5])
    return br.BetaBinomialModel(40, 100, prior=prior), 0.38, means, probabilities


def build_count_study(n):
    counts = np.arange(n + 1)  # the rate is about 0.3, and has negligible mass above 1
    probabilities = stats.nbinom.pmf(counts, 32, 101 / (101 + n))
    return br.GammaPoissonModel(30, exposure=100, prior=br.Gamma(2, 1)), 0.33, (32 + counts) / (101 + n), probabilities


@pytest.mark.parametrize("study", [build_rate_study, build_mixture_study, build_count_study])
def test_evsi_matches_sum_for_million_observations(study):
    model, threshold, means, probabilities = study(10**6)
    result = br.evsi(model, lambda theta, risky: -theta if risky else -threshold, [0, 1], 10**6, random_seed=0)
    assert abs(result.value - compute_evsi(threshold, means, probabilities)) <= 4 * result.mcse
    assert result.mcse <= 0.01 * result.value
