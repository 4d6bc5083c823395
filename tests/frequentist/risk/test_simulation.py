"""Simulated risks and rules: rare losses, calibrated errors, and pickling."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.stats import norm

import bayesrule as br
from bayesrule import losses, rules
from bayesrule.experiments import Binomial, Linear, NormalMean
from reference_models.losses import compute_pinball_loss

SQUARED, UNIT, FOUR = losses.Squared(), NormalMean(1), NormalMean(1, 4)
TEN, FIVE, TWO = (Linear(np.eye(size), 1) for size in (10, 5, 2))
MEAN = rules.OnSample(lambda y: y.mean(axis=-1))
RARE_LOSS_RISK = 0.25 + 2e6 * norm.sf(4.4)


@pytest.fixture
def _relax_tolerance(monkeypatch):
    """A rare loss is found in the first round of a simulation. The rest only takes time."""
    monkeypatch.setattr("bayesrule.frequentist.risk.simulation.RELATIVE_ERROR", 0.1)


relaxed_tolerance = pytest.mark.usefixtures("_relax_tolerance")


def assert_within_mcse(result, expected, relative_error=0.1):
    assert abs(result.value - expected) <= 4 * result.mcse
    assert 0 < result.mcse <= relative_error * result.value


def compute_rare_loss(t, a):
    return (a - t) ** 2 + 1e6 * (np.abs(a - t) > 2.2)


@pytest.mark.parametrize("base_loss", [0, 0.1])
def test_mcse_is_positive_when_all_losses_are_equal(base_loss):
    def compute_loss(t, a):
        return base_loss + (np.abs(a - t - 0.3) < 1e-9)

    probability = 2 * 2e-9 * norm.pdf(0.3)  # for two coefficients
    at_zero = br.risk(rules.mle(TWO), TWO, compute_loss, [0, 0], random_seed=0)
    on_average = br.bayes_risk(rules.mle(TWO), TWO, compute_loss, br.Normal(0, 1), random_seed=0)
    for result in (at_zero, on_average):
        assert abs(result.value - (2 * base_loss + probability)) <= result.mcse < 1e-3


@relaxed_tolerance
@pytest.mark.parametrize(
    ("vector_rule", "matrix_rule"),
    [
        (lambda b: b if np.linalg.norm(b) > 0.2 else b + 5, lambda b: b + 5 * (np.hypot(*b.T) <= 0.2)[..., None]),
        (lambda b: b if np.linalg.norm(np.asarray(b)) > 2 else 0 * b, lambda b: b * (np.hypot(*b.T) > 2)[..., None]),
        (lambda b: b + 5 * (np.asarray(b).max() < -1), lambda b: b + 5 * (b.max(axis=-1, keepdims=True) < -1)),
        (lambda b: np.where(b[0] < -2, b + 5, b), lambda b: np.where(b[..., :1] < -2, b + 5, b)),
        (lambda b: np.where(b[::-1] < -2, b + 5, b), lambda b: np.where(b[..., ::-1] < -2, b + 5, b)),
    ],
    ids=["rarely", "untraceable", "rarely and untraceable", "first element", "reversed"],
)
def test_rule_for_one_vector_is_called_per_data_set(vector_rule, matrix_rule):
    theta = [[0, 0], [9, 9], [9, 9]]  # the rule is validated near the middle theta, where every data set passes
    result, expected = (br.risk(rule, TWO, SQUARED, theta, random_seed=0) for rule in (vector_rule, matrix_rule))
    np.testing.assert_allclose(result.value, expected.value, rtol=1e-12)  # they share their random numbers


def test_vectorised_median_needs_few_calls():
    calls = []

    def compute_median(y):
        calls.append(np.ndim(y))
        return np.median(y, axis=-1)

    br.risk(rules.OnSample(compute_median), FOUR, SQUARED, 0, random_seed=0)
    assert len(calls) < 1000  # there are at least 2,048 data sets


def test_function_with_axis_gets_many_samples_per_call():
    calls = []

    def average_with_axis(y, axis=None):
        calls.append(np.ndim(y))
        return np.mean(np.asarray(y), axis=axis)

    def average_with_scipy(y):
        calls.append(np.ndim(y))
        return stats.trim_mean(y, 0, axis=-1)

    for mean in (average_with_axis, average_with_scipy):
        result = br.risk(rules.OnSample(mean), FOUR, SQUARED, 0, random_seed=0)
        assert abs(result.value - 1 / 4) < 4 * result.mcse
    assert len(calls) < 1000


def average_untraceably(y, axis):
    """Like a function of SciPy's, but fast enough to call on each sample."""
    return np.asarray(y).mean(axis)


@relaxed_tolerance
@pytest.mark.parametrize(
    ("unsafe_rule", "is_rare"),
    [
        (lambda y, axis=None: y.mean(axis) + 9 * (y.max() > 3), lambda y: y.max(axis=-1) > 3),
        (lambda y, axis=None: y.mean(axis) + 9 * (np.asarray(y).max() < -1), lambda y: y.max(axis=-1) < -1),
        (lambda y: average_untraceably(y, axis=-1) + 9 * (y.std() < 0.2), lambda y: y.std(axis=-1) < 0.2),
        (
            lambda y: average_untraceably(y, axis=-1) + 9 * np.any(average_untraceably(y, axis=-1) > 1.5),
            lambda y: y.mean(axis=-1) > 1.5,
        ),
        (lambda y: y.mean(axis=1) + 9 * (y.max() > 3), lambda y: y.max(axis=-1) > 3),
    ],
    ids=["axis", "axis and untraceable", "beside a library", "after a library", "for a matrix"],
)
def test_rare_branch_without_axis_is_evaluated_per_sample(unsafe_rule, is_rare):
    safe_rule = rules.OnSample(lambda y: y.mean(axis=-1) + 9 * is_rare(y))
    result, expected = (
        br.risk(rule, FOUR, SQUARED, 0, random_seed=0) for rule in (rules.OnSample(unsafe_rule), safe_rule)
    )
    assert result.value == pytest.approx(expected.value, rel=1e-9)  # they share their random numbers


def test_matrix_rule_that_mixes_rows_raises():
    with pytest.raises(ValueError, match="mixes rows"):
        br.risk(rules.OnSample(lambda y: y.mean(axis=1) / (1 + y.var())), FOUR, SQUARED, 0)


def compute_squared_norm(theta):
    return np.sum(theta**2, axis=-1)


def test_risk_detects_rare_loss():
    assert_within_mcse(br.risk(MEAN, FOUR, compute_rare_loss, 0, random_seed=0), RARE_LOSS_RISK, relative_error=0.01)


@relaxed_tolerance
def test_rare_loss_is_detected_under_prior_and_for_unvectorised_rule():
    assert_within_mcse(br.risk(rules.OnSample(np.mean), FOUR, compute_rare_loss, 0, random_seed=0), RARE_LOSS_RISK)
    assert_within_mcse(br.bayes_risk(MEAN, FOUR, compute_rare_loss, br.Normal(0, 3), random_seed=0), RARE_LOSS_RISK)


@relaxed_tolerance
def test_risk_detects_rare_loss_in_long_sample():
    assert_within_mcse(br.risk(MEAN, NormalMean(5, 100), compute_rare_loss, 0, random_seed=0), RARE_LOSS_RISK)


@relaxed_tolerance
def test_risk_detects_rare_loss_from_single_observation():
    first = rules.OnSample(lambda y: y[..., 0])
    assert_within_mcse(br.risk(first, FOUR, losses.ZeroOne(4.9), 0, random_seed=0), 2 * norm.sf(4.9))


@relaxed_tolerance
def test_risk_detects_rare_count_and_rare_vector():
    result = br.risk(MEAN, Binomial(20), lambda t, a: a == 1, 0.5, random_seed=0)
    assert_within_mcse(result, 0.5**20)
    assert_within_mcse(
        br.risk(rules.mle(FIVE), FIVE, losses.ZeroOne(5.2), np.ones(5), random_seed=0), 10 * norm.sf(5.2)
    )


@relaxed_tolerance
def test_compare_detects_rare_loss_for_any_n_jobs():
    def apply_rule(x):
        return 0.9 * x + 1e4 * (x > 4.9)

    results = [br.compare(apply_rule, lambda x: x, TWO, SQUARED, [0, 0], random_seed=0, n_jobs=n) for n in (1, 2)]
    assert results[0].dominant == "second"
    assert results[0].table.equals(results[1].table)


@relaxed_tolerance
def test_risk_allows_rule_undefined_in_far_tails():
    result = br.risk(rules.OnSample(lambda y: math.log(y[0])), UNIT, SQUARED, 12, math.log, random_seed=0)
    assert_within_mcse(result, norm(12).expect(lambda x: np.log(x / 12) ** 2, lb=2, ub=22))


def test_bayes_rule_for_quadratic_transform_is_exact():
    # The posterior is Normal(x / 2, sqrt(1 / 2)) in each of ten coordinates.
    rule = br.bayes_rule(TEN, br.Normal(0, 1), SQUARED, transform=compute_squared_norm)
    assert rule(np.ones(10)) == pytest.approx(7.5, abs=1e-12)
    assert rule.mcse(np.ones(10)) < 1e-12
    assert rules.mle(UNIT).mcse(3) == 0


@pytest.mark.parametrize(
    ("loss", "transform", "expected", "max_error"),
    [
        (losses.Asymmetric(9, 1), compute_squared_norm, stats.ncx2(2, 1).ppf(0.9) / 2, 0.02),
        (SQUARED, lambda t: t[..., 0] > 3.9, norm(0.5, 0.5**0.5).sf(3.9), 3),  # a handful of draws
        (losses.Joint(lambda t, a: np.abs(compute_squared_norm(t) - a), ()), None, stats.ncx2(2, 1).median() / 2, 0.02),
    ],
    ids=["quantile", "rare", "joint"],
)
def test_simulated_vector_bayes_rule_reports_mcse(loss, transform, expected, max_error):
    rule = br.bayes_rule(TWO, br.Normal(0, 1), loss, transform)
    assert abs(rule([1, 1]) - expected) < 4 * rule.mcse([1, 1])
    assert rule.mcse([1, 1]) < max_error * expected
    assert "mcse" in repr(rule)


@pytest.mark.parametrize(
    ("build", "statistic"),
    [
        (lambda: rules.linear(0.5, 1), 3),
        (lambda: rules.mle(Binomial(5)), 3),
        (lambda: rules.ridge(TWO, 1), [1, 2]),
        (lambda: rules.james_stein(FIVE, positive_part=False), np.ones(5)),
        (lambda: br.bayes_rule(Binomial(5), br.Beta(1, 2), lambda t, a: abs(t - a)), 3),
        (lambda: br.bayes_rule(UNIT, br.Normal(0, 1), compute_pinball_loss, np.exp), 1),
        (lambda: br.bayes_rule(UNIT, br.Discrete([0, 1]), losses.IntervalScore(0.5)), 1),
        (lambda: br.bayes_rule(TWO, br.Normal(0, 1), compute_pinball_loss), [1, 2]),
        (lambda: br.bayes_rule(TWO, br.Normal(0, 1), SQUARED, compute_squared_norm), [1, 2]),
        (lambda: br.bayes_rule(TWO, br.Discrete(np.eye(2)), losses.Quadratic(np.eye(2))), [1, 2]),
        (lambda: br.rao_blackwellize(rules.OnSample(np.max), Binomial(3)), 1),
        (lambda: br.rao_blackwellize(rules.OnSample(compute_squared_norm), FOUR), 1),
    ],
    ids=range(12),
)
def test_rule_can_be_pickled(build, statistic):
    rule = build()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rule))(statistic), rule(statistic))


@pytest.mark.parametrize(
    "build",
    [
        lambda: br.minimax(UNIT, SQUARED, (-1, 1)),
        lambda: br.minimax(UNIT, losses.Linex(1), (-1, 1)),
        lambda: br.minimax(Binomial(3), losses.Absolute()),
        lambda: br.admissibility(rules.mle(FIVE), FIVE, SQUARED),
        lambda: br.compare(rules.linear(0.5), rules.mle(UNIT), UNIT, SQUARED),
        lambda: br.risk(rules.mle(TWO), TWO, SQUARED, [0, 1]),
    ],
    ids=range(6),
)
def test_result_can_be_pickled(build):
    result = build()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
