"""``compare`` searches for a counterexample to dominance."""

import numpy as np
import pytest
from scipy.stats import norm

import bayesrule as br
from bayesrule import losses, rules
from bayesrule.experiments import Binomial, Linear, NormalMean

SQUARED, UNIT = losses.Squared(), NormalMean(1)
THREE = Linear(np.random.default_rng(0).normal(size=(30, 3)), 1)


@pytest.mark.parametrize("centre", [100, -3e7])
def test_compare_finds_difference_far_from_zero(centre):
    def apply_rule(x):
        return np.where(abs(x - centre) < 1.96, centre, x * 0.7 / 0.7)  # its rounding must not be read as thresholds

    result = br.compare(apply_rule, lambda x: x, UNIT, SQUARED)
    assert result.dominant == "neither"
    assert np.abs(result.second_better - centre - 2).min() < 0.2
    low, high = -3.96, -0.04
    expected_risk = 1 + 3 * (norm.cdf(high) - norm.cdf(low)) + high * norm.pdf(high) - low * norm.pdf(low)
    assert br.risk(apply_rule, UNIT, SQUARED, centre + 2).value == pytest.approx(expected_risk, rel=1e-7)


def test_compare_finds_difference_of_untraceable_rule():
    def apply_untraceable_rule(x):
        return np.asarray(x, float) + 5 * (np.abs(np.asarray(x, float) - 777) < 1)

    result = br.compare(lambda x: x, apply_untraceable_rule, UNIT, SQUARED)
    assert result.dominant == "neither"
    assert (result.second_better > 777).all()  # there, the jump moves the action nearer to theta


def test_compare_finds_advantage_under_narrow_loss():
    constant = br.compare(lambda x: 0 * x + 0.31234, lambda x: x, UNIT, losses.ZeroOne(1e-4))
    assert constant.dominant == "neither"
    np.testing.assert_allclose(constant.first_better, 0.31234, atol=1e-4)
    shifted = br.compare(lambda x: x / 2 + 1e-3 / 3 * (x == 1), lambda x: x / 2, Binomial(2), losses.ZeroOne(1e-5))
    assert shifted.dominant == "neither"
    assert br.compare(lambda x: 0.31234, lambda x: x / 2, Binomial(2), losses.ZeroOne(0)).dominant == "neither"


def test_compare_finds_advantage_in_loss_window():
    def compute_loss(t, a):
        return a * np.where(abs(t - 0.41234) < 1e-6, -1, 1)

    assert br.compare(lambda x: 1, lambda x: 0, Binomial(1), compute_loss).dominant == "neither"


def test_compare_ties_rules_that_differ_by_rounding():
    result = br.compare(lambda x: 0.3, lambda x: 0.1 * 3, Binomial(2), losses.ZeroOne(0.12))
    assert (result.table["better"] == "tie").all()


@pytest.mark.parametrize("convert", [np.asanyarray, lambda x: np.asarray(x, float)], ids=["traced", "untraceable"])
def test_compare_finds_crossing_between_grid_points(convert):
    # The first action costs more everywhere but on an interval 2e-4 wide.
    def compute_loss(t, a):
        return 1 + convert(a) * (convert(t) * (convert(t) - 2 * 0.31234) + 0.31234**2 - 1e-8)

    assert br.compare(lambda x: 1, lambda x: 0, Binomial(1), compute_loss).dominant == "neither"


def test_compare_finds_bayes_rule_advantage_near_prior():
    rule = br.bayes_rule(THREE, br.Normal([5, -2, 1], 0.3), SQUARED)
    result = br.compare(rule, rules.mle(THREE), THREE, SQUARED, random_seed=0)
    assert result.dominant == "neither"
    assert np.linalg.norm(result.first_better - [5, -2, 1], axis=1).max() < 1.5


def test_compare_finds_distant_box_in_vector_rule():
    def apply_rule(x):
        inside = (abs(x[..., :1] - 500) < 0.6) & (abs(x[..., 1:2] + 90) < 0.6)
        return np.where(inside, x * [0, 0, 1] + [500, -90, 0], x + 0.1)

    assert br.compare(apply_rule, rules.mle(THREE), THREE, SQUARED, random_seed=0).dominant == "neither"


@pytest.mark.filterwarnings(
    "ignore::bayesrule.ThinTailWarning"
)  # a few data sets reach the window from a distant theta
def test_compare_finds_distant_advantage_of_sample_rule():
    def apply_rule(y):
        median = np.median(y, axis=-1)
        return np.where(abs(median - 250) < 2, 250, median)

    five = NormalMean(1, 5)
    assert br.compare(rules.OnSample(apply_rule), rules.mle(five), five, SQUARED, random_seed=0).dominant == "neither"


def test_compare_random_search_finds_interval_rule_advantage():
    interval_loss = losses.IntervalScore(0.9)
    informed, flat = (br.bayes_rule(THREE, prior, interval_loss) for prior in (br.Normal([5, -2, 1], 0.3), br.Flat()))
    assert br.compare(informed, flat, THREE, interval_loss, random_seed=0).dominant == "neither"
