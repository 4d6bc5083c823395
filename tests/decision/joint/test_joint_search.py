"""One case for each safeguard in the search for a Joint action and in its error, which fails without that safeguard."""

import numpy as np
import pytest
from scipy import optimize, stats

import bayesrule as br
from bayesrule.decision.bounds import read_action_bounds
from bayesrule.decision.joint.constraints import generate_crossings
from bayesrule.decision.joint.objective import SampleAverage
from bayesrule.inputs.axes import Axes
from bayesrule.losses import Joint
from reference_models.joint_problems import compute_squared_distance, estimate_with_cost, simulate_draws_with_mean

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be traced")


def is_within_errors(result, truth):
    return (np.abs(result.action - np.asarray(truth)) <= 3 * np.asarray(result.mcse)).all()


def test_search_finds_smooth_minimum_anywhere_in_bounds():
    result = estimate_with_cost(lambda a: -1e5 * np.exp(-((a - 70) ** 2).sum() / 100), [0, 0], bounds=(-10, 100))
    np.testing.assert_allclose(result.action, 70, atol=0.1)  # the squared error shifts it by 0.07


def test_search_finds_smooth_minimum_beyond_draws():
    result = estimate_with_cost(lambda a: -1e4 * np.exp(-((a.prod() - 20) ** 2) / 10), [0, 0])
    assert result.action.values.prod() == pytest.approx(20, abs=0.01)  # the squared error shifts it by 0.001


def test_loss_defined_only_inside_simplex():
    loss = Joint(lambda t, a: -t @ np.log(a) - 100 * np.log(1 - a.sum()), 2)
    result = br.bayes_estimate(simulate_draws_with_mean([100, 200]), loss)
    np.testing.assert_allclose(result.action, [0.25, 0.5], atol=1e-5)


def test_loss_defined_only_near_zero():
    loss = Joint(lambda t, a: t @ a - 100 * np.log(0.01 - a @ a), 2)
    result = br.bayes_estimate(simulate_draws_with_mean([300, 400]), loss)
    length = optimize.brentq(lambda r: 200 * r / (0.01 - r**2) - 500, 0, 0.099)
    np.testing.assert_allclose(result.action, [-0.6 * length, -0.8 * length], atol=1e-5)


def test_nonsmooth_loss_near_edge_of_domain():
    draws = np.random.default_rng(0).exponential(size=(1, 2000, 2))
    loss = Joint(lambda t, a: np.maximum(np.log(t / a), 19 * np.log(a / t)).sum(axis=1), 2)
    result = br.bayes_estimate(draws, loss)
    assert is_within_errors(result, stats.expon.ppf(0.05))
    assert result.mcse.max() < 0.015


def test_untraced_comparison_may_change_switch_count():
    result = estimate_with_cost(lambda a: abs(a[1]) + (99 + abs(a[1] - 1) if float(a[0]) > 3.2 else 0), [3, 4])
    np.testing.assert_allclose(result.action, [3, 3.5], atol=0.01)


def test_difference_step_is_halved_until_unbiased():
    loss = Joint(lambda t, a: np.maximum(t - a, 9 * (a - t)).sum(axis=1), 2)
    result = br.bayes_estimate(br.Beta([1, 1], [9, 9]), loss, random_seed=0)
    assert is_within_errors(result, stats.beta(1, 9).ppf(0.1))


def test_blocks_follow_autocorrelation_of_gradient():
    """The sign changes seldom, though the loss at the best action has no autocorrelation."""
    rng = np.random.default_rng(0)
    signs = rng.permutation(np.tile([-1, 1], 8)).repeat(250)
    draws = (signs * abs(rng.normal(size=4000)))[None, :, None]
    result = br.bayes_estimate(draws, Joint(compute_squared_distance, 1))
    assert result.mcse.item() == pytest.approx((2 / np.pi / 16) ** 0.5, rel=0.4)


def test_mcse_is_positive_on_weakly_active_bound():
    """The mean is 2.6 errors beyond the bound."""
    result = estimate_with_cost(lambda a: 0, [-0.13, -0.13], bounds=(0, None))
    assert result.action.values.tolist() == [0, 0]
    assert (result.mcse > 0.001).all()


def test_linear_loss_has_minimum_at_vertex():
    loss = Joint(lambda t, a: -t @ a, 3, optimize.LinearConstraint(np.ones(3), 1, 1))
    result = br.bayes_estimate(simulate_draws_with_mean([1, 1.02, 0]), loss, bounds=(0, 1))
    np.testing.assert_allclose(result.action, [0, 1, 0], atol=1e-9)
    assert (result.mcse[:2] > 0.2).all()
    assert result.mcse[2] < 0.01


def test_rare_loss_is_found_if_zero_at_first_minimum():
    loss = Joint(lambda t, a: a**2 * (0.01 - 1e7 * (t[:, 0] > stats.norm.isf(1e-6))) + a**4, ())
    result = br.bayes_estimate(br.Normal([0, 0], 1), loss, bounds=(0, 9), random_seed=0)
    assert is_within_errors(result, (9.99 / 2) ** 0.5)


def test_sample_adapts_repeatedly_into_far_tail():
    loss = Joint(lambda t, a: a + 1e20 * (t[:, 0] > a), ())
    result = br.bayes_estimate(br.Normal([0, 0], 1), loss, bounds=(0, 20), random_seed=0)
    assert is_within_errors(result, np.sqrt(2 * np.log(1e20 / np.sqrt(2 * np.pi))))
    assert result.mcse < 0.1


def test_rare_gain_is_found_in_another_region():
    loss = Joint(lambda t, a: (t[:, 1] - a) ** 2 - 1e8 * (a > 5) * (t[:, 0] > stats.norm.isf(1e-6)), ())
    result = br.bayes_estimate(br.Normal([0, 0], 1), loss, random_seed=0)
    assert result.action == pytest.approx(5)


def test_loss_defined_only_far_above_theta():
    result = br.bayes_estimate(
        simulate_draws_with_mean([-20, -30]), Joint(lambda t, a: t @ np.log(a - 0.5) + a.sum(), 2)
    )
    np.testing.assert_allclose(result.action, [20.5, 30.5], atol=1e-3)  # a few times the search's resolution


def test_mcse_stays_within_narrow_bounds():
    loss = Joint(lambda t, a: abs(t - a).sum(axis=1) + ((a / 1e-7 - 0.3) ** 2).sum(), 2)
    result = br.bayes_estimate(np.random.default_rng(3).normal(size=(1, 1000, 2)), loss, bounds=(0, 1e-7))
    np.testing.assert_allclose(result.action, 3e-8, rtol=0.01)
    assert result.mcse.max() < 1e-7


def test_scale_is_estimated_again_after_long_move():
    draws, shift = 0.3 * simulate_draws_with_mean([0, 0, 0]), np.array([60, -400, 160])
    result = br.bayes_estimate(draws, Joint(lambda t, a: (np.exp(t + shift - a) + a).sum(axis=1), 3))
    np.testing.assert_allclose(result.action, shift + np.log(np.exp(draws[0]).mean(axis=0)), atol=1e-3)


def test_nelder_mead_restarts_at_untraceable_jump():
    mean = np.random.default_rng(3).normal(3, 1, 5)
    result = estimate_with_cost(lambda a: 999 * (float(a.sum()) > 0), mean)
    np.testing.assert_allclose(result.action, mean - mean.mean(), atol=0.03)  # under the mean's own error of 0.05
    assert result.mcse.max() < 3 * 0.05


def test_threshold_is_crossed_at_coarse_float_spacing():
    result = estimate_with_cost(lambda a: -999 * (1e9 + 20.5 < a[0] < 1e9 + 20.501), [1e9, 1e9])
    np.testing.assert_allclose(result.action - 1e9, [20.5, 0], atol=1e-4)


def test_curved_threshold_is_crossed_from_upper_bound():
    result = estimate_with_cost(lambda a: -1e4 * (np.linalg.norm(a + 20) < 0.01), [9, 9], bounds=(None, 3))
    np.testing.assert_allclose(result.action, -20 + 0.01 / 2**0.5, atol=1e-5)


def test_action_is_exactly_on_kink_under_equality_constraint():
    """The answer is soft thresholding, after the shift that meets the budget."""
    mean, budget = np.random.default_rng(2).normal(size=4), optimize.LinearConstraint(np.ones(4), 0.1, 0.1)
    result = br.bayes_estimate(
        simulate_draws_with_mean(mean), Joint(lambda t, a: compute_squared_distance(t, a) + 2 * abs(a).sum(), 4, budget)
    )

    def soft_threshold(shift):
        return mean + shift - np.clip(mean + shift, -1, 1)

    truth = soft_threshold(optimize.brentq(lambda shift: soft_threshold(shift).sum() - 0.1, -9, 9))
    np.testing.assert_allclose(result.action, truth, atol=1e-5)
    assert ((result.action == 0) == (truth == 0)).all()


def test_action_is_inside_corner_of_strict_thresholds():
    rng = np.random.default_rng(0)
    rows, corner = rng.random((3, 3)) + np.eye(3), rng.normal(size=3)
    result = estimate_with_cost(lambda a: 999 * (rows @ a >= rows @ corner).any(), corner + rows.sum(axis=0))
    np.testing.assert_allclose(result.action, corner, atol=1e-5)
    assert (rows @ result.action.values < rows @ corner).all()


def test_narrow_window_gives_centre_of_symmetry():
    result = br.bayes_estimate(
        br.Normal([1, 2], 1), Joint(lambda t, a: compute_squared_distance(t, a) > 0.2, 2), random_seed=2
    )
    np.testing.assert_allclose(result.action, [1, 2], atol=1e-9)


def test_mcse_is_calibrated_for_huge_action_on_threshold():
    """Each element moves with its own mean, less a third of the total."""
    result = estimate_with_cost(lambda a: 999 * (a.sum() > 3e11), 1e11 + np.array([3, 2, 4]))
    np.testing.assert_allclose(result.action - 1e11, [0, -1, 1], atol=0.01)  # a quarter of the error
    np.testing.assert_allclose(result.mcse, 0.05 * (2 / 3) ** 0.5, rtol=0.4)  # four standard errors of 50 blocks


def test_crossing_passes_intermediate_thresholds():
    loss = Joint(lambda t, a: compute_squared_distance(t, a) + (a[0] > 5) + (a[0] > 10), 1)
    average = SampleAverage.from_draws(
        loss, np.zeros((1, 1)), np.ones(1), read_action_bounds(None, Axes.from_dim("x", 1))
    )
    start, scale = np.zeros(1), np.ones(1)
    assert any(action > 10 for action in generate_crossings(average.fix_region(start, scale), start, scale))


def test_large_constant_in_loss_does_not_inflate_mcse():
    unshifted, shifted = (
        br.bayes_estimate(
            br.Normal([1, 2], 1),
            Joint(lambda t, a, c: c + (np.exp(t - a) + a).sum(axis=1), 2),
            args=(c,),
            random_seed=0,
        )
        for c in (0.0, 1e9)
    )
    assert is_within_errors(shifted, [1.5, 2.5])
    assert (shifted.mcse < 2 * unshifted.mcse).all()
