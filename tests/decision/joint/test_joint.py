"""Losses on a whole vector: local minima, thresholds, rare losses, and the error of the action."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import bayesrule as br
from bayesrule import losses
from bayesrule.decision.bounds import read_action_bounds
from bayesrule.decision.joint.constraints import generate_crossings
from bayesrule.decision.joint.objective import SampleAverage
from bayesrule.inputs.axes import Axes
from reference_models import joint_problems
from reference_models.chains import simulate_autoregressive
from reference_models.joint_problems import compute_squared_distance, estimate_with_cost, simulate_draws_with_mean
from tests.support import RIDGE_COV, RIDGE_MEAN, RIDGE_MODEL

DEMAND = br.Normal([100, 50, 80], [15, 10, 5])
# The price that minimises the expected loss of `compute_sales_loss` under a standard normal distribution.
PRICE = optimize.brentq(lambda a: 3 * stats.norm.pdf(a) - stats.norm.sf(a), -4, 0)


def compute_sales_loss(t, a):
    return np.where(a > t, 3, t - a).sum(axis=1)


@pytest.mark.parametrize(
    "profile",
    [lambda d: 1 - np.exp(-(d**2)), lambda d: d > 0.5, np.sqrt, lambda d: np.minimum(d, 0.4)],
    ids=["gaussian", "step", "root", "capped"],
)
def test_nonconvex_symmetric_loss_gives_ridge_estimate(profile):
    result = br.bayes_estimate(
        RIDGE_MODEL, losses.Joint(lambda t, a: profile(np.linalg.norm(t - a, axis=1)), 2), random_seed=0
    )
    np.testing.assert_allclose(result.action, RIDGE_MEAN, atol=1e-3)
    noise = np.linalg.norm(np.random.default_rng(0).multivariate_normal([0, 0], RIDGE_COV, 400_000), axis=1)
    assert result.expected_loss == pytest.approx(
        profile(noise).mean(), abs=0.005
    )  # five standard errors of the reference


def test_constraint_of_other_type_raises():
    with pytest.raises(TypeError, match="LinearConstraint objects, not dict"):
        losses.Joint(compute_squared_distance, 3, {"type": "eq", "fun": lambda a: a.sum() - 1})


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_action_meets_equality_constraint(unit):
    budget = optimize.LinearConstraint(np.ones(3), 1, 1)
    loss = losses.Joint(lambda t, a: unit * ((t - a) ** 2).sum(axis=1), 3, budget)
    result = br.bayes_estimate(br.Normal([0.9, 0.5, -0.4], 0.2), loss, bounds=(0, 1), random_seed=0)
    np.testing.assert_allclose(result.action, [0.7, 0.3, 0], atol=1e-5)


def test_search_finds_distant_and_global_minima():
    distant_loss = losses.Joint(lambda t, a: ((1e6 * t - a) ** 2).sum(axis=1), 2)
    np.testing.assert_allclose(
        br.bayes_estimate(RIDGE_MODEL, distant_loss, random_seed=0).action, 1e6 * RIDGE_MEAN, rtol=1e-5
    )
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(1, 4000, 2)) * 0.3 + np.where(rng.random((1, 4000, 1)) < 0.6, 5, -5)
    gaussian_loss = losses.Joint(lambda t, a: 1 - np.exp(-((t - a) ** 2).sum(axis=1)), 2)
    result = br.bayes_estimate(draws, gaussian_loss)
    assert (np.abs(result.action - 5) < 4 * result.mcse).all()
    assert (result.mcse < 0.02).all()


def test_loss_receives_dict_of_variables():
    y = [1, 2, 3, 6, 4, 2, 5]
    model = br.NormalMeanModel(y)
    loss = losses.Joint(lambda t, a: (t["mu"] + 2 * t["sigma"] - a) ** 2, ())
    result = br.bayes_estimate(model, loss, ["mu", "sigma"], random_seed=0)
    sigma = stats.invgamma(3, scale=7 * np.var(y) / 2).expect(np.sqrt)
    assert result.action == pytest.approx(np.mean(y) + 2 * sigma, abs=5 * result.mcse)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (losses.Joint(lambda t, a: -t @ a, 2), "no minimum"),
        (losses.Joint(lambda t, a: np.exp(t - a).sum(axis=1), 2), "no minimum"),
        (losses.Joint(lambda t, a: (t - a) ** 2, 2), "one number per draw"),
        (losses.Joint(lambda t, a: np.log(t[:, 0]) + a @ a, 2), "NaN"),
        (
            losses.Joint(lambda t, a: t @ a, 2, optimize.LinearConstraint(np.ones((2, 2)), [1, 2], [1, 2])),
            "No action meets",
        ),
    ],
    ids=range(5),
)
def test_bayes_estimate_raises_without_solution(loss, message):
    with pytest.raises(ValueError, match=message):
        br.bayes_estimate(RIDGE_MODEL, loss, random_seed=0)


def test_action_lies_on_active_threshold():
    loss = losses.Joint(lambda t, a: 1000 * (a.sum() > 200) + compute_squared_distance(t, a), 3)
    result = br.bayes_estimate(DEMAND, loss, random_seed=0)
    assert (np.abs(result.action - [90, 40, 70]) <= 3 * result.mcse).all()
    assert result.mcse.max() < 1e-5
    assert result.action.values.sum() <= 200
    assert result.expected_loss == pytest.approx(650, abs=0.5)  # the Sobol error of a variance of 350


@pytest.mark.parametrize("family", joint_problems.GENERATORS)
@settings(max_examples=2, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6))
def test_random_thresholds_match_closed_forms(family, seed):
    problem = joint_problems.generate_problem(family, seed, max_dimension=3)
    result = br.bayes_estimate(simulate_draws_with_mean(problem.mean), problem.loss)
    assert problem.compute_regret(result.action) < 1e-5  # the references stand 1e-9 inside their regions


def compute_tariff(a):
    total = a[0]
    total += a[1]
    if total <= 1:
        return 0
    return 50 + np.log(total - 1 + 1e-3)


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        (lambda a: np.where(np.linalg.norm(a) < 2.5, 0, np.inf), [1.5, 2]),
        (lambda a: -30 * (abs(a[1]) > 8), [3, 8]),
        (lambda a: -1e5 * (200 < a[0] < 200.001 and -51 < a[1] < -50), [200, -50]),
        (lambda a: 99 * (a[0] != 5) + 99 * (a.sum() >= 6), [5, 1]),
        (lambda a: 99 * (a.max() > 2), [2, 2]),
        (lambda a: 99 * (np.count_nonzero(a) > 1), [0, 4]),
        (lambda a: 99 * (np.linalg.norm(a, 1) > 3), [1, 2]),
        (lambda a: np.array([0, 2, 99])[np.searchsorted([1, 5], a.dot([1, 1]))], [2, 3]),
        (lambda a: 99 * np.digitize(a[0], [2, 9]), [2, 4]),
        (lambda a: np.interp(a[0], [0, 2.5, 9], [0, 0, 65]), [2.5, 4]),
        (lambda a: 99 * (a[0] % 1.25 != 0) + 99 * ~np.isin(a[1], [1, 4.5]), [2.5, 4.5]),
        (lambda a: 3 * np.round(a[0]) + 3 * int(a[1]), [1.5, 3]),
        (lambda a: 0 if np.array_equal(a, [2.5, 3.25]) else 99, [2.5, 3.25]),
        (compute_tariff, [0, 1]),
    ],
    ids=range(14),
)
def test_threshold_is_traced_through_each_operation(cost, expected):
    result = estimate_with_cost(cost, [3, 4])
    np.testing.assert_allclose(result.action, expected, atol=1e-5)  # a smooth search stops within 1e-5 sd
    nearby = expected + 1e-9 * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1], [1, -1], [-1, -1], [-1, 1]])
    assert cost(result.action.values) <= min(map(cost, nearby)) + 1e-3  # on the right side


def test_action_is_exactly_on_kink():
    current = np.array([0, 1 / 3, np.pi, 9])
    result = estimate_with_cost(lambda a: 2 * np.abs(a - current).sum(), [0.5, -0.2, 3, 5])
    assert result.action.values[:3].tolist() == current[:3].tolist()
    assert result.action[3] == pytest.approx(6)
    assert estimate_with_cost(lambda a: 9 * max(a[0] - 0.7, 0), [3, 4]).action[0] == 0.7
    assert estimate_with_cost(lambda a: 9 * abs(a[0] - 0.5) + 99 * (a.sum() >= 2), [3, 4]).action[0] == 0.5


def test_action_on_bound_avoids_fixed_cost():
    result = estimate_with_cost(lambda a: 4 * (a > 0).sum(), [1.5, 2.5, 1], bounds=(0, None))
    assert result.action.values[[0, 2]].tolist() == [0, 0]
    assert result.action[1] == pytest.approx(2.5)


def test_fixed_cost_per_element_under_equality_constraint():
    weights = np.array([0.3, 0.25, 0.2, 0.1, 0.08, 0.07])
    loss = losses.Joint(
        lambda t, a: compute_squared_distance(t, a) + 0.03 * (a > 0).sum(),
        6,
        optimize.LinearConstraint(np.ones(6), 1, 1),
    )
    result = br.bayes_estimate(weights + simulate_draws_with_mean(np.zeros(6)) / 100, loss, bounds=(0, None))
    candidates = [np.where(np.arange(6) < k, weights + weights[k:].sum() / k, 0) for k in range(1, 7)]
    np.testing.assert_allclose(result.action, min(candidates, key=lambda a: loss(weights[None], a)[0]), atol=1e-6)


def test_mcse_covers_near_tie_between_minima():
    draws = (
        simulate_draws_with_mean([0, 0]) * 0.3
        + np.where(np.random.default_rng(1).permutation(400) < 204, 5, -5)[:, None]
    )
    result = br.bayes_estimate(draws, losses.Joint(lambda t, a: 1 - np.exp(-compute_squared_distance(t, a)), 2))
    assert (result.mcse > 10 / 3).all()


def test_single_draw_bounds_action():
    draws = (np.arange(4000) == 1)[None, :, None] * 1.0
    with pytest.warns(br.ThinTailWarning):
        result = br.bayes_estimate(draws, losses.Joint(lambda t, a: -a + 1000 * t[:, 0] * a**2, ()))
    assert result.action == pytest.approx(2, abs=1e-4)


def test_search_crosses_many_thresholds_at_once():
    result = estimate_with_cost(lambda a: -1e4 * (a > 20).all(), np.zeros(9))
    np.testing.assert_allclose(result.action, 20)


def sum_by_assignment(a):
    changed = a.copy()
    changed[0] += changed[1]
    return changed[0]


@pytest.mark.parametrize(
    "total",
    [
        np.ones(2).dot,
        lambda a: np.ones((3, 2)).dot(a)[1],
        lambda a: a.item(0) + a.item(1),
        lambda a: sum(a.tolist()),
        lambda a: sum(a.flat),
        lambda a: np.log(np.exp(np.asarray(a))).sum(),
        lambda a: np.sum([a[0], a[1]]),
        lambda a: pd.Series([1, 1]) @ a,
        sum_by_assignment,
    ],
    ids=range(9),
)
@pytest.mark.filterwarnings("error")
def test_narrow_minimum_is_traced_through_conversion(total):
    result = estimate_with_cost(lambda a: -1000 * (27 < total(a) < 27.001), [3, 4])
    np.testing.assert_allclose(result.action, [13, 14], atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_converted_action_combines_with_draws():
    def loss(t, a):
        a = np.asarray(a)
        return compute_squared_distance(t, a) + 0 * t.dot(a) + 99 * (a.sum() > 1)

    result = br.bayes_estimate(simulate_draws_with_mean([3, 4]), losses.Joint(loss, 2))
    np.testing.assert_allclose(result.action, [0, 1], atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda t, a: float(a[0]),
        lambda t, a: math.exp(a[0]),
        lambda t, a: np.asarray(a, dtype=float)[0],
        lambda t, a: a.view(np.ndarray)[0],
        lambda t, a: a.argmax(),
        lambda t, a: (np.asarray(t) > np.asarray(a)).sum(axis=1),
    ],
    ids=range(6),
)
def test_untraceable_loss_warns(function):
    loss = losses.Joint(lambda t, a: compute_squared_distance(t, a) + (function(t, np.tanh(a)) > 99), 2)
    with pytest.warns(UserWarning, match="cannot be traced") as caught:
        result = br.bayes_estimate(simulate_draws_with_mean([1, 2]), loss)
    assert [warning.filename for warning in caught] == [__file__]
    np.testing.assert_allclose(result.action, [1, 2], atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_remedy_for_untraceable_loss_works():
    result = estimate_with_cost(lambda a: 99 * (a == a.max())[1] + 99 * (np.exp(a[0]) > np.exp(3.25)), [3, 4])
    np.testing.assert_allclose(result.action, [3.25, 3.25], atol=1e-5)


def test_mcse_covers_plateau():
    draws = np.random.default_rng(0).normal(size=(1, 400, 2))
    low, high = draws[0].max(axis=0) - 10, draws[0].min(axis=0) + 10
    result = br.bayes_estimate(draws, losses.Joint(lambda t, a: (abs(t - a) > 10).sum(axis=1), 2))
    np.testing.assert_allclose(result.action, (low + high) / 2, atol=0.01)  # ten bisections of a distance of 10
    np.testing.assert_allclose(result.mcse, (high - low) / 2, atol=0.01)


def test_mcse_is_infinite_for_unused_element():
    result = br.bayes_estimate(
        simulate_draws_with_mean([3, 4], 1600), losses.Joint(lambda t, a: (t[:, 0] - a[0]) ** 2, 2)
    )
    assert result.mcse.values == pytest.approx([0.025, np.inf], rel=0.3)  # three standard errors of 64 blocks


@pytest.mark.parametrize(
    ("statistic", "size", "bounds", "half_range"),
    [
        (np.sum, 2, None, np.inf),
        (np.sum, 3, (0, 9), 2),
        (np.prod, 2, (0.5, 20), (8 - 0.5) / 2),
        (lambda a: a @ a, 2, None, 2),
    ],
    ids=["line", "triangle", "hyperbola", "circle"],
)
def test_mcse_covers_oblique_or_curved_plateau(statistic, size, bounds, half_range):
    loss = losses.Joint(lambda t, a: (t[:, 0] - statistic(a)) ** 2, size)
    result = br.bayes_estimate(4 + simulate_draws_with_mean([0], 1600) / 5, loss, bounds=bounds)
    assert statistic(result.action.values) == pytest.approx(4, abs=1e-4)  # a fiftieth of the error of the mean
    assert (result.mcse >= 0.99 * half_range).all()  # continuation may stop a short step before the end
    assert (result.mcse <= 2 * half_range).all()  # no action that ties is further away than the full range


def test_action_is_centre_of_oblique_plateau():
    loss = losses.Joint(lambda t, a: (t[:, 0] - a[0] - 2 * a[1]) ** 2, 2)
    result = br.bayes_estimate(4 + simulate_draws_with_mean([0], 1600) / 5, loss, bounds=(0, 9))
    np.testing.assert_allclose(result.action, [2, 1], atol=1e-4)  # as above


CURRENT = np.array([0.3, 0.6, 0.1])


@pytest.mark.parametrize(
    "is_changed",
    [
        lambda a: np.abs(a - CURRENT).sum() > 0,
        lambda a: np.abs(a - CURRENT).max() > 1e-12,
        lambda a: (np.abs(a - CURRENT) > 0).mean(),
        lambda a: abs(a[0] - CURRENT[0]) + abs(a[1] - CURRENT[1]) + abs(a[2] - CURRENT[2]) != 0,
        lambda a: np.linalg.norm(a - CURRENT) > 0,
        lambda a: ((a - CURRENT) ** 2).sum() > 0,
        lambda a: (a - CURRENT) @ (a - CURRENT) > 0,
        lambda a: np.linalg.norm(a - CURRENT),
        lambda a: np.sqrt(np.sum((a - CURRENT) ** 2)),
    ],
    ids=["turnover", "largest", "mean", "explicit sum", "norm", "squares", "product", "cone", "root"],
)
@pytest.mark.parametrize("budget", [None, optimize.LinearConstraint(np.ones(3), 1, 1)], ids=["unconstrained", "budget"])
def test_penalty_on_distance_keeps_action_exactly_unchanged(is_changed, budget):
    """The move to the mean would gain 0.26, at a first slope of 1.02. Both are far less than the fee of 5."""
    loss = losses.Joint(lambda t, a: compute_squared_distance(t, a) + 5 * is_changed(a), 3, budget)
    result = br.bayes_estimate(simulate_draws_with_mean([0.6, 0.2, 0.2]), loss)
    np.testing.assert_allclose(result.action, CURRENT, rtol=0, atol=1e-12)  # the widest threshold above
    assert (result.mcse < 0.05).all()  # the error of the mean, which the fee can only reduce


def test_mcse_covers_plateau_under_equality_constraint():
    """Only the first element is determined, so the others can be anything from 0 to 0.6."""
    budget = optimize.LinearConstraint(np.ones(3), 1, 1)
    loss = losses.Joint(lambda t, a: (t[:, 0] - a[0]) ** 2, 3, budget)
    result = br.bayes_estimate(0.4 + simulate_draws_with_mean([0], 1600) / 50, loss, bounds=(0, 1))
    assert result.action[0] == pytest.approx(0.4, abs=1e-6)
    assert result.mcse.values == pytest.approx([0, 0.3, 0.3], abs=0.002)  # the first has an error of 0.0005


@pytest.mark.filterwarnings("ignore:.*cannot be traced")
def test_search_finds_distant_minimum_of_untraceable_loss():
    result = estimate_with_cost(lambda a: -500 * (float(a[0]) > 15), [3, 4])
    assert (np.abs(result.action - [15, 4]) < 3 * result.mcse).all()


@pytest.mark.filterwarnings("ignore:.*cannot be traced")
def test_mcse_is_calibrated_at_untraceable_jump():
    result = estimate_with_cost(lambda a: 99 * (float(a.sum()) > 1), [3, 4])
    np.testing.assert_allclose(result.action, [0, 1], atol=0.01)  # a few times the resolution of Nelder-Mead
    np.testing.assert_allclose(result.mcse, 0.05 / 2**0.5, rtol=0.75)  # three standard errors of eight half-samples


def test_mcse_is_calibrated_for_ill_conditioned_loss():
    loss = losses.Joint(lambda t, a: 1e6 * (t.sum(axis=1) - a.sum()) ** 2 + (t[:, 0] - a[0]) ** 2, 2)
    result = br.bayes_estimate(simulate_draws_with_mean([3, 4], count=4000), loss)
    np.testing.assert_allclose(result.mcse, 4000**-0.5, rtol=0.25)  # three standard errors of 64 blocks


def test_search_handles_many_small_steps():
    def loss(t, a):
        return compute_squared_distance(t, np.round(a, 3)) + 60 * np.round(a, 3)

    result = br.bayes_estimate(simulate_draws_with_mean([3.1234]), losses.Joint(loss, ()))
    assert round(result.action, 3) == -26.877  # the step nearest to 3.1234 - 60 / 2


def test_crossing_meets_sum_exactly():
    loss = losses.Joint(lambda t, a: compute_squared_distance(t, a) + (a.sum() != -3), 4)
    average, scale = (
        SampleAverage.from_draws(loss, np.zeros((1, 4)), np.ones(1), read_action_bounds(None, Axes.from_dim("x", 4))),
        np.ones(4),
    )
    for start in np.random.default_rng(0).normal(0, 10, (50, 4)):
        assert next(generate_crossings(average.fix_region(start, scale), start, scale)).sum() == -3


@pytest.mark.parametrize("mean", [0.99, -0.99])
def test_mcse_is_positive_on_weakly_active_kink(mean):
    """The mean has an error of 0.05, and the action leaves 0 once the mean passes 1."""
    result = estimate_with_cost(lambda a: 2 * abs(a[0]), [mean, 0])
    assert result.action[0] == 0
    assert 0.02 < result.mcse[0] < 0.06


def test_mcse_covers_near_tie_between_regions():
    result = estimate_with_cost(lambda a: 1.01 * (a[0] != 0), [1, 0])
    assert result.action[0] == 0
    assert result.mcse[0] > 1 / 3


@pytest.mark.parametrize(
    ("function", "shift", "truth"),
    [
        (lambda t, a: 1 - np.exp(-compute_squared_distance(t, a) / 4), 0, 0),
        (lambda t, a: compute_squared_distance(t, a) > 1.5, 0, 0),
        (compute_sales_loss, 0, PRICE),
        (lambda t, a: -t @ a + 99 * (np.linalg.norm(a) > 1), [3, 4], [0.6, 0.8]),
    ],
    ids=["smooth", "window", "sales", "curved threshold"],
)
def test_mcse_is_calibrated_for_correlated_draws(function, shift, truth):
    rng, loss, bounds = np.random.default_rng(0), losses.Joint(function, 2), (-3, 3)
    results = [
        br.bayes_estimate(simulate_autoregressive(rng, 0.7, (4, 500, 2)) + shift, loss, bounds=bounds) for _ in range(8)
    ]
    errors, mcse = np.abs([result.action - truth for result in results]), np.array([result.mcse for result in results])
    assert (errors <= 2 * mcse).sum() >= stats.binom(16, 0.9).ppf(0.01)
    assert mcse.mean() <= 2 * np.sqrt((errors**2).mean())


def test_wide_differences_are_unbiased_when_mcse_is_small():
    result = br.bayes_estimate(
        br.Normal([0, 0], 1), losses.Joint(lambda t, a: np.maximum(9 * (t - a), a - t).sum(axis=1), 2), random_seed=0
    )
    assert (np.abs(result.action - stats.norm.ppf(0.9)) <= 3 * result.mcse).all()
    assert result.mcse.max() < 0.002


def test_atoms_are_not_smoothed():
    counts = np.random.default_rng(0).choice([1, 3, 4], (1, 2000, 2), p=[0.2, 0.6, 0.2])
    result = br.bayes_estimate(counts, losses.Joint(lambda t, a: -(a * (t >= a)).sum(axis=1), 2))
    assert ((result.action <= 3) & (result.action > 3 - 3 * result.mcse) & (result.action > 2.98)).all()


def test_draw_count_may_equal_action_size():
    result = br.bayes_estimate(
        simulate_draws_with_mean([3, 4, 5], count=3),
        losses.Joint(lambda t, a: compute_squared_distance(t, a) + 99 * (a.sum() > 9), 3),
    )
    np.testing.assert_allclose(result.action, [2, 3, 4], atol=1e-5)


def test_expected_loss_includes_rare_event():
    level = stats.norm.isf(1e-6)
    loss = losses.Joint(lambda t, a: 1e7 * (t.sum(axis=1) > a * 5**0.5), ())
    result = br.expected_loss(br.Normal(np.zeros(5), 1), loss, level, random_seed=0)
    assert result.value == pytest.approx(10, abs=3 * result.mcse)
    assert 0 < result.mcse < 1


def test_action_accounts_for_rare_event():
    loss = losses.Joint(lambda t, a: a + 1e7 * (t.sum(axis=1) > a), ())
    result = br.bayes_estimate(br.Normal([2, 3], 0.3), loss, bounds=(0, None), random_seed=0)
    total = stats.norm(5, 0.3 * 2**0.5)
    truth = optimize.brentq(lambda a: 1e7 * total.pdf(a) - 1, 5, 10)
    assert result.action == pytest.approx(truth, abs=3 * result.mcse)
    assert result.mcse < 0.02
    assert result.expected_loss == pytest.approx(truth + 1e7 * total.sf(truth), abs=0.02)  # the rare event adds 0.07


def test_rare_loss_bounds_action():
    loss = losses.Joint(lambda t, a: -a + 1e7 * (t[:, 0] > 5) * a**2, ())
    result = br.bayes_estimate(br.Normal([0, 0], 1), loss, random_seed=0)
    assert result.action == pytest.approx(0.5 / (1e7 * stats.norm.sf(5)), abs=3 * result.mcse)


@pytest.mark.parametrize(
    "function",
    [
        lambda t, a: compute_squared_distance(t, a) / t.max(),
        lambda t, a: compute_squared_distance(t - t[0], a),
        lambda t, a: t.std(0) @ a + t @ a,
    ],
)
def test_loss_that_mixes_draws_raises(function):
    with pytest.raises(ValueError, match="mixes draws"):
        br.bayes_estimate(DEMAND, losses.Joint(function, 3))
    with pytest.raises(ValueError, match="mixes draws"):
        br.expected_loss(DEMAND, losses.Joint(function, 3), [1, 2, 3])


def test_args_are_aligned_by_label_and_not_split():
    demand = br.Normal(pd.Series({"tea": 10, "jam": 20}), 1)
    loss = losses.Joint(
        lambda t, a, price, budget: compute_squared_distance(t, a) + (1e3 if price @ a > budget else 0), 2
    )
    args = (pd.Series({"jam": 2, "tea": 1}), 40)
    result = br.bayes_estimate(demand, loss, args=args, random_seed=0)
    assert result.action.to_series().to_dict() == pytest.approx({"tea": 8, "jam": 16})
    value = br.expected_loss(demand, loss, {"jam": 10, "tea": 20}, args=args, random_seed=0)
    assert value.value == pytest.approx(202, abs=4 * value.mcse)
    with pytest.raises(ValueError, match="Missing from args.0.: 'tea'"):
        br.bayes_estimate(demand, loss, args=(pd.Series({"jam": 2, "ham": 1}), 40))


def test_integer_args_do_not_overflow_and_still_index():
    """The slope in the second element is 10**21 / 1e21, which moves it by a half."""
    loss = losses.Joint(lambda t, a, cost, used: compute_squared_distance(t, a) + (a * cost**3 / 1e21)[used], 2)
    result = br.bayes_estimate(simulate_draws_with_mean([5, 5]), loss, args=([1, 10**7], 1))
    assert result.action.values == pytest.approx([5, 4.5], abs=1e-5)


def test_labelled_args_align_with_each_other_if_theta_is_unlabelled():
    loss = losses.Joint(lambda t, a, up, down: compute_squared_distance(t + up - down, a), 2)
    args = (pd.Series({"x": 1, "y": 2}), pd.Series({"y": 20, "x": 10}))
    result = br.bayes_estimate(simulate_draws_with_mean([0, 0]), loss, args=args)
    assert result.action.to_series().to_dict() == pytest.approx({"x": -9, "y": -18})


def test_action_shape_accepts_labels():
    theta = br.Normal(pd.Series({"intercept": 1, "slope": 5}), 1)
    loss = losses.Joint(lambda t, a: compute_squared_distance(t[:, 1:] + [-1, 1], a), ["lower", "upper"])
    result = br.bayes_estimate(theta, loss, bounds=(None, {"upper": 5.5, "lower": 9}), random_seed=0)
    assert result.action.to_series().to_dict() == pytest.approx({"lower": 4, "upper": 5.5})


def test_mcse_is_positive_if_no_draw_has_loss():
    narrow_band = losses.Joint(lambda t, a: 1.0 * (abs(t[:, 0] - 2 * t[:, 1] - 0.123) < 1e-9), 2)
    result = br.expected_loss(br.Normal([0, 0], 1), narrow_band, [0, 0], random_seed=0)
    assert abs(result.value - 2e-9 * stats.norm.pdf(0.123, scale=5**0.5)) <= 3 * result.mcse


def test_asymptote_in_one_element_raises():
    loss = losses.Joint(lambda t, a: (t[:, 0] - a[0]) ** 2 + np.exp(t[:, 1] - a[1]), 2)
    with pytest.raises(ValueError, match="no minimum"):
        br.bayes_estimate(br.Normal([0, 0], 1), loss, random_seed=0)


def test_mcse_is_positive_at_weakly_active_cone_vertex():
    """The penalty holds it at zero until the mean is 0.5 away. This one is short of that by half its error."""
    budget = optimize.LinearConstraint(np.ones(3), 0, 0)
    loss = losses.Joint(lambda t, a: compute_squared_distance(t, a) + np.linalg.norm(a), 3, budget)
    result = br.bayes_estimate(simulate_draws_with_mean(0.475 * np.array([1, -1, 0]) / 2**0.5), loss)
    np.testing.assert_array_equal(result.action, 0)
    assert (result.mcse[:2] > 0.025 / 2**0.5).all()  # the truth if the mean were one error further out
