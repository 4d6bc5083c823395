"""Rates whose mass lies within rounding of 1 are compared as accurately as those near 0."""

import numpy as np
import pytest
from scipy import special

import bayesrule as br

VAGUE_SHAPE = 0.001
VAGUE_PRIOR = br.Beta(VAGUE_SHAPE, VAGUE_SHAPE)


def test_compare_groups_separates_rates_that_round_to_one():
    table = br.compare_groups(br.BetaBinomialModel([10, 5], [10, 5], VAGUE_PRIOR)).table
    # To first order in the shape, -log(1 - rate) is an exponential with mean 1 / shape, plus digamma(successes).
    advantage = VAGUE_SHAPE * (special.digamma(10) - special.digamma(5)) / 2
    assert table["prob_best"].to_numpy() == pytest.approx([0.5 + advantage, 0.5 - advantage], abs=VAGUE_SHAPE**2)


@pytest.mark.parametrize(
    ("successes", "prior"),
    [
        ([10, 5], VAGUE_PRIOR),
        ([10, 5], br.Beta(1e-5, 1e-5)),
        ([10, 5, 0, 0, 2], VAGUE_PRIOR),
        ([10, 5], br.Mixture([VAGUE_PRIOR, br.Beta(2, 2)], [0.5, 0.5])),
    ],
    ids=["near one", "nearer one", "both ends", "mixture"],
)
def test_compare_groups_agrees_with_mirrored_rates(successes, prior):
    trials = np.array([10, 5, 7, 3, 4])[: len(successes)]
    direct = br.compare_groups(br.BetaBinomialModel(successes, trials, prior), baseline=0).table
    mirrored = br.compare_groups(
        br.BetaBinomialModel(trials - successes, trials, prior), baseline=0, best="lowest"
    ).table
    columns = ["prob_best", "expected_regret", "prob_beats_baseline"]
    # The integrals and the quantile searches have tolerances under 1e-8.
    np.testing.assert_allclose(direct[columns], mirrored[columns], rtol=0, atol=1e-8)
    np.testing.assert_allclose(direct["difference_lower"], -mirrored["difference_upper"], rtol=0, atol=1e-8)
    np.testing.assert_allclose(direct["difference_upper"], -mirrored["difference_lower"], rtol=0, atol=1e-8)
