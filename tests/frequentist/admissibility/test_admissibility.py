import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesrule as br
from bayesrule import losses, rules
from bayesrule.experiments import Binomial, Linear, NormalMean
from bayesrule.frequentist.admissibility.binomial_dominance import is_dominant
from tests.support import X

SQUARED, COIN, FIVE, THREE = losses.Squared(), Binomial(10), NormalMean(1, 5), Linear(np.diag([1, 2, 3]), 1)
MEDIAN = rules.OnSample(lambda y: np.median(y, axis=-1))


def test_compare_finds_crossing_risk_curves():
    result = br.compare(lambda x: x / 10, lambda x: (x + 3) / 16, COIN, SQUARED)
    assert result.dominant == "neither"
    # The curves cross where theta (1 - theta) / 10 = (10 theta (1 - theta) + 9 (1 - 2 theta)**2) / 256.
    crossing = np.sort(np.roots([-51.6, 51.6, -9]))
    np.testing.assert_allclose(result.second_better[[0, -1]], crossing, atol=0.004)  # the grid's spacing
    assert "Looked at" in repr(result)
    np.testing.assert_allclose(br.bayes_rule(COIN, br.Beta(3, 3), SQUARED)(np.arange(11)), (np.arange(11) + 3) / 16)


def test_compare_finds_crossing_far_from_zero():
    assert br.compare(lambda x: 0.5 * x + 777, lambda x: x, FIVE, SQUARED).dominant == "neither"


def test_compare_is_undecided_within_simulation_error():
    assert br.compare(MEDIAN, rules.mle(FIVE), FIVE, SQUARED, random_seed=0).dominant == "second"
    first, second = (rules.OnSample(lambda y, i=i: y[..., i]) for i in range(2))
    assert br.compare(first, second, FIVE, SQUARED, random_seed=0).dominant == "undecided"


@pytest.mark.parametrize(
    ("rule", "experiment"),
    [
        (lambda x: x / 10, COIN),
        (lambda x: (x + 3) / 16, COIN),
        (lambda x: 0.3, COIN),
        (br.bayes_rule(COIN, br.Discrete([0.2, 0.7]), SQUARED), COIN),
        (rules.mle(FIVE), FIVE),
        (rules.linear(0.5, 1), FIVE),
        (br.bayes_rule(FIVE, br.Normal(1, 2), SQUARED), FIVE),
        (br.bayes_rule(FIVE, br.Flat(), SQUARED), FIVE),
        (rules.mle(Linear(X, 1)), Linear(X, 1)),
        (rules.ridge(THREE, 2), THREE),
    ],
    ids=range(10),
)
def test_admissibility_proves_admissible_rules(rule, experiment):
    assert br.admissibility(rule, experiment, SQUARED).verdict == "admissible"


@pytest.mark.parametrize(
    ("rule", "experiment"),
    [
        (lambda x: x / 9, COIN),
        (lambda x: 1 - x / 10, COIN),
        (lambda x: 0.5 if x == 3 else x / 10, COIN),
        (rules.OnSample(lambda y: y[..., 0]), COIN),
        (rules.linear(1.2), FIVE),
        (rules.linear(1, 0.3), FIVE),
        (rules.linear(-0.5, 3), FIVE),
        (MEDIAN, FIVE),
        (rules.mle(THREE), THREE),
        (rules.james_stein(THREE, positive_part=False), THREE),
    ],
    ids=range(10),
)
@pytest.mark.filterwarnings(
    "ignore::bayesrule.ThinTailWarning"
)  # James-Stein's loss in three dimensions has no variance
def test_admissibility_returns_dominating_rule(rule, experiment):
    result = br.admissibility(rule, experiment, SQUARED)
    assert result.verdict == "inadmissible"
    assert br.compare(result.better_rule, rule, experiment, SQUARED, random_seed=0).dominant == "first"


@pytest.mark.parametrize(
    ("rule", "experiment", "loss"),
    [
        (lambda x: x, FIVE, SQUARED),
        (rules.linear(1, 0.3), FIVE, losses.Asymmetric(9, 1)),
        (br.bayes_rule(FIVE, br.Normal(0, 1), losses.Linex(1)), FIVE, losses.Linex(2)),
        (br.bayes_rule(FIVE, br.Normal(0, 1), losses.Absolute()), NormalMean(9), losses.Absolute()),
        (lambda x: x / 10, COIN, losses.Absolute()),
        (rules.OnSample(lambda y: y.mean(axis=-1)), FIVE, SQUARED),
        (MEDIAN, FIVE, losses.ZeroOne(1)),
    ],
    ids=range(7),
)
def test_admissibility_is_unknown_without_proof(rule, experiment, loss):
    assert br.admissibility(rule, experiment, loss).verdict == "unknown"


@given(st.integers(0, 2**32))
def test_dominance_search_improves_random_rule_but_not_bayes_rule(seed):
    rng, theta = np.random.default_rng(seed), np.linspace(0, 1, 2001)[:, None]
    table, probabilities = rng.random(11), stats.binom(10, theta).pmf(np.arange(11))
    better = br.admissibility(lambda x: table[x], COIN, SQUARED).better_rule(np.arange(11))
    assert (np.sum(probabilities * ((better - theta) ** 2 - (table - theta) ** 2), axis=1) < 0).all()
    bayes = br.bayes_rule(COIN, br.Discrete(rng.random(3)), SQUARED)
    assert br.admissibility(lambda x: bayes(x), COIN, SQUARED).verdict != "inadmissible"


def test_is_dominant_detects_narrow_exception():
    assert is_dominant(np.full(2, 0.5), np.array([0.7, 0.3]))
    # This rule is better only for theta within about 0.005 of one half.
    assert not is_dominant(np.array([0.49, 0.51]), np.full(2, 0.5))


def test_rao_blackwellize_matches_conditional_means():
    both = rules.OnSample(lambda y: y[..., 0] * y[..., 1])
    counts = np.arange(11)
    np.testing.assert_allclose(br.rao_blackwellize(both, COIN)(counts), counts * (counts - 1) / 90)
    # 16,000 arrangements give a standard error under 0.004.
    assert br.rao_blackwellize(both, Binomial(40))(20) == pytest.approx(20 * 19 / (40 * 39), abs=0.016)
    assert br.rao_blackwellize(MEDIAN, FIVE)(1.3) == pytest.approx(1.3)
    above = br.rao_blackwellize(rules.OnSample(lambda y: y[..., 0] > 1), FIVE)
    assert above(0.5) == pytest.approx(stats.norm(0.5, 0.8**0.5).sf(1), abs=0.005)
    first_two = rules.OnSample(lambda y: y[..., :2] @ np.linalg.inv(X[:2]).T)
    np.testing.assert_allclose(br.rao_blackwellize(first_two, Linear(X, 1))([1, 2]), [1, 2])
