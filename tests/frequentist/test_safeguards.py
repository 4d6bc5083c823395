"""One case for each safeguard in simulating, comparing and solving, which fails without it."""

import math

import numpy as np
import pytest
from scipy.stats import norm

import bayesrule as br
from bayesrule import losses, rules
from bayesrule.experiments import Binomial, Linear, NormalMean
from bayesrule.frequentist.admissibility.comparison import _PairedRisks
from bayesrule.frequentist.risk.breakpoints import find_rule_breakpoints
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from reference_models.losses import compute_squared_loss

SQUARED, UNIT = losses.Squared(), NormalMean(1)
ONE, THREE = (Linear(np.eye(size), 1) for size in (1, 3))


def identity(x):
    return x


def test_mcse_covers_common_sobol_error_at_step():
    probability = 0.25 + 1e-5  # each set has just a quarter of its points past the step

    def compute_loss(t, a):
        return (np.abs(t - a) > norm.isf(probability / 2)) + 1e-6 * (t - a) ** 2

    result = br.risk(identity, ONE, compute_loss, [0], random_seed=0)
    assert abs(result.value - probability - 1e-6) < 3 * result.mcse


def test_risk_allows_nan_at_adapted_draw_of_long_sample():
    def apply_rule(y):
        mean = y.mean(axis=-1)
        return np.where((np.abs(mean) > 4.5) & (y[..., 0] > mean), np.nan, mean)

    result = br.risk(
        rules.OnSample(apply_rule), NormalMean(8, 64), lambda t, a: (abs(t - a) > 3.5) + 0 * a, 0, random_seed=0
    )
    assert abs(result.value - 2 * norm.sf(3.5)) < 3 * result.mcse + 2 * norm.sf(4.5)  # draws with NaN are omitted


def test_infinite_risks_have_zero_mcse_and_tie():
    def compute_loss(t, a):
        return np.where(np.abs(t - a) > 1, np.inf, 0.0)

    table = br.compare(identity, identity, ONE, compute_loss, [[0]], random_seed=0).table
    assert table.loc[0, ["first", "difference", "mcse", "better"]].tolist() == [np.inf, 0, 0, "tie"]
    assert br.risk(identity, ONE, compute_loss, [0], random_seed=0).mcse == 0


def test_risk_avoids_integer_overflow_in_power_of_count():
    result = br.risk(lambda x: x**10 / 1e20, Binomial(100), SQUARED, 1)
    assert result.value == 0


def test_prepare_rule_distinguishes_coefficients_from_data_sets():
    theta, seven = np.zeros((1, 7)), Linear(np.eye(7), 1)
    rule = LossEvaluator.from_arguments(seven, SQUARED, None, theta).prepare_rule(
        lambda b: np.where(b[0] > 9, b, 0 * b), theta
    )
    np.testing.assert_array_equal(rule(10 * np.eye(7)[[1, 0]]), [np.zeros(7), 10 * np.eye(7)[0]])


def test_compare_ties_equal_risks_far_from_zero():
    result = br.compare(lambda x: x + 0.1, lambda x: x * 3 / 3 - 0.1, UNIT, SQUARED, np.geomspace(1e8, 1e10, 9))
    assert (result.table["better"] == "tie").all()


def test_compare_ties_interpolated_rule_with_formula():
    prior = br.Discrete([-1, 2])
    searched, exact = (br.bayes_rule(UNIT, prior, loss) for loss in (compute_squared_loss, SQUARED))
    assert (br.compare(searched, exact, UNIT, SQUARED, np.linspace(-2, 3, 11)).table["better"] == "tie").all()


@pytest.mark.parametrize(("mcse", "verdict"), [(0.001, "first"), (0.02, "undecided")])
def test_noisy_tie_prevents_dominance(mcse, verdict):
    difference = np.array([-0.5, 0])
    risks = _PairedRisks(np.arange(2.0), 1 + difference, np.ones(2), difference, np.full(2, mcse), np.zeros(2))
    assert risks.to_comparison().dominant == verdict


def test_compare_omits_rate_with_undefined_loss():
    result = br.compare(lambda x: x / 4, lambda x: x / 4 + 1, Binomial(4), losses.RelativeSquared())
    assert result.dominant == "first"
    assert result.theta.min() > 0


def test_compare_finds_advantage_just_past_threshold():
    def compute_loss(t, a):
        return np.where(a == 1, np.where(t > 0.41234, t - 0.412341, 1e-9), 0)

    assert br.compare(lambda x: 1, lambda x: 0, Binomial(1), compute_loss).dominant == "neither"


def test_compare_finds_constant_vector_advantage_under_zero_one_loss():
    result = br.compare(lambda b: 0 * b + [500, -90, 700], identity, THREE, losses.ZeroOne(1), random_seed=0)
    assert result.dominant == "neither"


def test_find_rule_breakpoints_scans_untraceable_branch():
    def apply_rule(x):
        return x if x < 700 or x > 800 else x + 5 * (math.fabs(x - 777) < 1)

    theta = np.zeros(1)
    evaluator = LossEvaluator.from_arguments(UNIT, SQUARED, None, theta)
    assert np.abs(find_rule_breakpoints([evaluator.prepare_rule(apply_rule, theta)], evaluator) - 777).min() < 3


def test_compare_allows_rule_that_raises_on_extreme_data():
    def apply_rule(x):
        if np.any(np.abs(x) > 1e6):
            raise ValueError("x must be within 1e6 of zero.")
        return x + 1

    assert br.compare(identity, apply_rule, UNIT, SQUARED).dominant == "first"


def test_cramer_rao_tolerance_allows_for_rounding():
    assert br.cramer_rao(UNIT, 0.7, lambda t: 1e9 + t) == pytest.approx(1, rel=1e-4)  # floats are 1e-7 apart there


@pytest.mark.parametrize(
    ("experiment", "loss", "bounds"),
    [
        (Binomial(100), compute_squared_loss, None),
        (Binomial(50), losses.RelativeSquared(), (0.01, 1)),
        (Binomial(1000), SQUARED, (0.01, 0.02)),
    ],
    ids=["many close atoms", "outcomes of zero weight", "outcomes of zero probability"],
)
def test_quadratic_solver_closes_bracket(experiment, loss, bounds):
    result = br.minimax(experiment, loss, bounds)
    assert br.risk(result.rule, experiment, loss, np.linspace(*result.bounds, 101)).value.max() <= result.lower * (
        1 + 1e-6
    )


def test_minimax_detects_narrow_nonconvexity_at_theta():
    with pytest.raises(ValueError, match="not convex"):
        br.minimax(Binomial(3), lambda t, a: (t - a) ** 2 + (np.abs(t - a) > 1e-12), (0.1, 0.9))


def test_minimax_tests_convexity_at_best_actions():
    with pytest.raises(ValueError, match="not convex"):
        br.minimax(Binomial(3), lambda t, a: np.minimum((t + 5 - a) ** 2, 0.1 + 0.1 * np.abs(t + 5 - a)))
