"""Thresholds, fees, price breaks, narrow windows and poles, in the action and in theta."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import bayesrule as br
from bayesrule import losses
from reference_models.losses import compute_pinball_loss, compute_squared_loss
from reference_models.piecewise_losses import compare_with_brute_force

DEMAND = br.Normal(100, 15)


def compute_shortage(mean, sd, action):
    """Return E max(theta - action, 0) under a normal distribution."""
    return sd * stats.norm.pdf((action - mean) / sd) + (mean - action) * stats.norm.sf(action, mean, sd)


@pytest.mark.parametrize("seed", [*range(24), 162, 304])
def test_random_piecewise_losses_match_brute_force(seed):
    assert max(compare_with_brute_force(seed)) < 1e-7  # what an action within 1e-4 sd of a smooth minimum loses


@pytest.mark.parametrize("options", [{"integer": True, "bounds": (0, 1000)}, {"integer": True}, {}])
@pytest.mark.parametrize(
    "loss",
    [
        lambda d, a: 50 * (a != 93) + 3 * np.maximum(d - a, 0) + np.maximum(a - d, 0),
        lambda d, a: (0 if a == 93 else 50) + 3 * max(d - a, 0) + max(a - d, 0),
        lambda d, a: np.where(np.isin(a, [12, 93]), 0, 50) + np.select([d > a], [3 * (d - a)], a - d),
    ],
    ids=["arrays", "if", "isin"],
)
def test_search_finds_action_exempt_from_fee(loss, options):
    result = br.bayes_estimate(DEMAND, loss, **options)
    assert result.action == 93
    assert result.expected_loss == pytest.approx(4 * compute_shortage(100, 15, 93) - 7, rel=1e-10)


@pytest.mark.parametrize("price", [0.1, 1 / 3, 123.456, -7e5])
def test_search_finds_isolated_action_exactly(price):
    assert br.bayes_estimate(DEMAND, lambda d, a: np.tanh(d - a) ** 2 + 5 * (2 * a != 2 * price)).action == price


def test_search_finds_discount_at_multiples():
    result = br.bayes_estimate(
        br.Normal(120, 15), lambda d, a: np.where(a % 144 == 0, 7, 10) * abs(a) + 15 * np.maximum(d - a, 0)
    )
    assert result.action == 144
    assert result.expected_loss == pytest.approx(7 * 144 + 15 * compute_shortage(120, 15, 144), rel=1e-10)


def test_search_retraces_steps_beyond_limit():
    result = br.bayes_estimate(br.Normal(1e6, 1e5), lambda d, a: ((d - a) / 1e5) ** 2 + 1e-7 * (a % 12 != 0))
    assert result.action == 999_996


@pytest.mark.parametrize(
    ("indicator", "best"),
    [
        (lambda a: (a >= 200) & (a <= 205), 200),
        (lambda a: 1 if 200 <= a <= 205 else 0, 200),
        (lambda a: np.abs(a - 105) <= 0.2, 104.8),
        (lambda a: (a - 333) ** 2 <= 1e-6, 332.999),
        (lambda a: (a - 333) * (a - 333.001) <= 0, 333),
        (lambda a: a * a - 666 * a + 332.5 * 333.5 <= 0, 332.5),
        (lambda a: np.digitize(a, [333, 333.01]) == 1, 333),
        (lambda a: np.round(a, 2) == 133.33, 133.325),
        (lambda a: np.round(a, 3) == 333.333, 333.3325),
        (lambda a: np.interp(a, [332.99, 333, 333.01], [0, 1, 0]), 333),
        (lambda a: np.asarray(np.abs(np.asarray(a, float) - 140) <= 0.06), 139.94),
    ],
    ids=range(11),
)
def test_search_finds_narrow_distant_interval(indicator, best):
    result = br.bayes_estimate(br.Normal(100, 1), lambda d, a: abs(d - a) - 500 * indicator(a))
    assert result.action == pytest.approx(best, abs=1e-6)
    assert result.expected_loss == pytest.approx(best - 600, abs=1e-4)


@pytest.mark.parametrize("bump", [lambda x: np.exp(-(x**2)), lambda x: 4 * special.expit(x) * special.expit(-x)])
def test_search_finds_narrow_distant_smooth_minimum(bump):
    result = br.bayes_estimate(br.Normal(100, 1), lambda d, a: abs(d - a) - 500 * bump((a - 333) / 0.01))
    assert result.action == pytest.approx(333, abs=1e-5)


def compute_masked_window(x):
    inside, high = np.zeros(x.shape), x > 1000
    inside[high] = np.abs(x[high] - 1199.5) < 0.5
    return inside


@pytest.mark.parametrize(
    "window",
    [
        lambda x: (x > 1199) & (x < 1200),
        lambda x: 1 if 1199 < x < 1200 else 0,
        lambda x: x * x - 2399 * x + 1199 * 1200 < 0,
        lambda x: np.floor(x) == 1199,
        lambda x: math.floor(x) == 1199,
        compute_masked_window,
        lambda x: (np.stack([x - 1199, 1200 - x]) > 0).all(axis=0),
        lambda x: float(abs(x - 1199.5) < 0.5),
    ],
    ids=range(8),
)
def test_quadrature_finds_narrow_window_in_theta(window):
    expected = 1e4 * np.diff(stats.norm(1000, 300).cdf([1199, 1200]))[0]
    assert br.expected_loss(br.Normal(1000, 300), lambda x, a: 1e4 * window(x), 0).value == pytest.approx(
        expected, rel=1e-8
    )


def test_quadrature_finds_untraceable_window_of_documented_width():
    def compute_loss(theta, action, start):
        return np.abs(np.asarray(theta - start, float) - 0.025) < 0.025

    start = np.linspace(-5, 4.95, 2000)
    result = br.expected_loss(br.Normal(0 * start, 1), compute_loss, 0, args=(start,))
    np.testing.assert_allclose(result.value, stats.norm.cdf(start + 0.05) - stats.norm.cdf(start), rtol=1e-6)


def test_search_finds_untraceable_interval_of_documented_width():
    def compute_loss(theta, action, start):
        return np.abs(theta - action) - 1000 * (np.abs(np.asarray(action - start, float) - width / 2) <= width / 2)

    distribution = stats.beta(0.5, 5)
    spread = np.ptp(distribution.ppf(stats.norm.cdf([-1, 1]))) / 2
    width, start = 0.12 * spread, distribution.median() + spread * np.linspace(-45, 44.8, 60)
    result = br.bayes_estimate(br.Beta(np.full(len(start), 0.5), 5), compute_loss, args=(start,))
    assert (result.expected_loss < -990).all()


def test_quadrature_finds_window_in_far_tail():
    result = br.expected_loss(br.Normal(0, 1), lambda x, a: 1e90 * ((x > 20) & (x < 20.001)), 0)
    assert result.value == pytest.approx(1e90 * (stats.norm.sf(20) - stats.norm.sf(20.001)), rel=1e-8)


def test_search_includes_rare_loss_between_nodes():
    probability = stats.norm.sf(5) - stats.norm.sf(5.001)

    def compute_loss(t, a):  # a smooth minimum far from the bulk, which only the rare event rewards
        return 1e-3 * (t - a) ** 2 - ((t > 5) & (t < 5.001)) / probability * np.minimum(np.maximum(a - 10, 0), 1)

    assert br.bayes_estimate(br.Normal(0, 1), compute_loss).action == pytest.approx(11)


def test_quadrature_is_independent_of_batch_size():
    def compute_loss(t, a):
        return np.abs(np.asarray(t, float) - a) > 0.03

    separate = br.expected_loss(br.Normal(0.3, 1), compute_loss, 0).value
    assert separate == pytest.approx(1 - np.diff(stats.norm(0.3).cdf([-0.03, 0.03]))[0], rel=1e-9)
    np.testing.assert_allclose(
        br.expected_loss(br.Normal(np.full(300, 0.3), 1), compute_loss, 0).value, separate, rtol=1e-14
    )


@pytest.mark.parametrize("transform", [lambda x: 1 / x, lambda x: x**-1.0, lambda x: abs(x - 9) ** -0.5, np.tan])
def test_bayes_estimate_raises_on_pole_in_transform(transform):
    with pytest.raises(ValueError, match="infinite"):
        br.bayes_estimate(br.Normal(3, 1), losses.Squared(), transform=transform)


def test_bayes_estimate_raises_on_relative_error_across_zero():
    with pytest.raises(ValueError, match="infinite right beside"):
        br.bayes_estimate(DEMAND, lambda t, a: abs((t - a) / t))


def test_search_snaps_kink_to_support_point():
    assert br.bayes_estimate(br.BetaBinomial(100_000, 3, 9), compute_pinball_loss).action == stats.betabinom(
        100_000, 3, 9
    ).ppf(0.9)


def test_quadrature_integrates_sharp_peaks_and_weak_singularities():
    def compute_mean(function, distribution=br.Normal(0, 1)):  # noqa: B008
        return br.expected_loss(distribution, lambda x, a: function(x), 0).value

    width = 1e-6  # the Voigt profile at its centre
    assert compute_mean(lambda x: 1 / (x * x + width**2)) == pytest.approx(
        np.pi / width * special.voigt_profile(0, 1, width), rel=1e-8
    )
    assert compute_mean(lambda x: abs(x) ** -0.5) == pytest.approx(
        special.gamma(0.25) / (2**0.25 * np.pi**0.5), rel=1e-8
    )
    assert compute_mean(lambda x: np.log(abs(x))) == pytest.approx(-(np.euler_gamma + np.log(2)) / 2, rel=1e-9)
    far = integrate.quad(lambda x: stats.norm.pdf(x, 15) / x**4, 6, 24, epsabs=0)[0]
    assert compute_mean(lambda x: 1 / x**4, br.Normal(15, 1)) == pytest.approx(far, rel=1e-8)


@pytest.mark.parametrize("table", [np.arange(10.0) ** 2, [k * k for k in range(10)], {k: k * k for k in range(10)}])
def test_loss_can_index_table_by_action(table):
    def compute_loss(theta, action):
        return (theta - table[action]) ** 2

    result = br.bayes_estimate(br.Normal(30, 3), compute_loss, integer=True, bounds=(0, 9))
    assert (result.action, result.expected_loss) == (5, pytest.approx(34))
    assert br.bayes_estimate(np.linspace(27, 33, 50), compute_loss, integer=True, bounds=(0, 9)).action == 5
    assert br.expected_loss(br.Normal(30, 3), compute_loss, 6).value == pytest.approx(45)


def test_bounded_integers_are_enumerated_as_integers():
    def compute_loss(theta, action):
        assert np.asarray(action).dtype.kind == "i" or np.asarray(action).size <= 7  # floats only in the first trial
        return abs(theta - action) - 1000 * (np.asarray(action) == 777)

    assert br.bayes_estimate(DEMAND, compute_loss, integer=True, bounds=(0, 1000)).action == 777


@pytest.mark.parametrize(
    ("cost", "best"), [(lambda a: 1e3 * a**-1 + a / 10, 100), (lambda a: (a**8 / 1e16 - 1) ** 2, 100)]
)
def test_integer_actions_do_not_overflow(cost, best):
    assert br.bayes_estimate(DEMAND, lambda t, a: cost(a) + 0 * t, integer=True, bounds=(1, 1000)).action == best


def test_np_vectorize_loss_is_not_cast_to_first_dtype():
    loss = np.vectorize(lambda t, a: 0 if abs(t - a) < 0.05 else min(5 * abs(t - a), 1.0))
    distribution = stats.beta(3, 9)

    def compute_expected(a):
        points = [a - 0.2, a - 0.05, a + 0.05, a + 0.2]
        return integrate.quad(lambda t: loss.pyfunc(t, a) * distribution.pdf(t), 0, 1, points=points, epsabs=1e-13)[0]

    best = optimize.minimize_scalar(compute_expected, bounds=(0.205, 0.3), method="bounded", options={"xatol": 1e-7})
    assert br.bayes_estimate(br.Beta(3, 9), loss).action == pytest.approx(best.x, abs=1e-5)


def test_scalar_loss_keeps_python_semantics():
    def compute_loss(theta, action):
        cost = action
        cost -= theta  # must not change action
        return cost**2 + 30 * ((action > 90) + (action > 95)) if theta > 0 else 0

    assert br.bayes_estimate(DEMAND, compute_loss).action == 95


MODES = [stats.Normal(), stats.Normal(mu=30, sigma=0.1), stats.Normal(mu=1.234, sigma=1e-5)]


@pytest.mark.parametrize(
    "distribution",
    [
        stats.beta(0.3, 0.3, 10, 20),
        stats.gamma(0.3, loc=5),
        stats.genpareto([-0.2, 0.2]),
        stats.pearson3(1.5),
        stats.zipf(4),
        stats.poisson_binom([0.1, 0.5, 0.9]),
        stats.rv_histogram(([1, 0, 3], [0, 1, 50, 50.01]), density=False),
        stats.Normal(mu=1, sigma=2),
        stats.Mixture(MODES, weights=[0.8, 0.1, 0.1]),
        stats.Binomial(n=10, p=[0.3, 0.6]),
        stats.truncate(stats.Normal(), 0, 2),
        2 * stats.make_distribution(stats.gamma)(a=[2, 3]) + 1,
    ],
    ids=range(12),
)
def test_squared_loss_gives_mean_of_scipy_distribution(distribution):
    variance = distribution.variance() if hasattr(distribution, "variance") else distribution.var()
    result = br.bayes_estimate(distribution, compute_squared_loss)
    np.testing.assert_allclose(
        result.action, distribution.mean(), rtol=0, atol=1e-6 * np.sqrt(variance).min(), strict=False
    )
    np.testing.assert_allclose(result.expected_loss, variance, rtol=1e-7)
    assert np.shape(result.action) == np.shape(distribution.mean())


def test_bayes_estimate_rejects_unnormalised_density():
    class Broken(stats.rv_continuous):
        def _pdf(self, x):
            return 0.9 * stats.norm.pdf(x)

        def _cdf(self, x):
            return stats.norm.cdf(x)

    with pytest.raises(ValueError, match="integrates to 0.9"):
        br.bayes_estimate(Broken()(), compute_squared_loss)


def test_bayes_estimate_raises_on_divergent_series():
    with pytest.raises(ValueError, match="infinite"):
        br.bayes_estimate(stats.geom(0.5), lambda t, a: (2**t - a) ** 2)


def test_window_loss_selects_narrow_mode():
    distribution = stats.Mixture(MODES[:2], weights=[0.9, 0.1])
    assert br.bayes_estimate(distribution, lambda t, a: abs(t + 500 - a) > 0.01).action == pytest.approx(530, abs=1e-4)


@pytest.mark.parametrize("loss", [compute_pinball_loss, lambda t, a: np.hypot(t - a, 0.1), losses.Huber(0.2)])
def test_block_average_matches_direct_average(loss):
    draws = np.random.default_rng(0).standard_t(5, 3001)
    result = br.bayes_estimate(draws, loss)
    best = optimize.minimize_scalar(lambda a: loss(draws, a).mean(), bracket=(-1, 1), tol=1e-12)
    assert result.expected_loss == pytest.approx(best.fun, rel=1e-11)


def test_block_average_is_not_used_for_window_inside_block():
    draws = np.linspace(-1, 1, 4001)

    def compute_loss(t, a):
        return (t - a) ** 2 * (1 + 1000 * (abs(t - 0.3105) < 0.002))

    weights = 1 + 1000 * (abs(draws - 0.3105) < 0.002)
    assert br.bayes_estimate(draws, compute_loss).action == pytest.approx(np.average(draws, weights=weights), abs=1e-9)


ITEMS = br.Normal({"a": 100, "b": 50, "c": 80}, {"a": 15, "b": 10, "c": 5})
UNDER = {"c": 9.0, "a": 1.0, "b": 3.0}


@pytest.mark.parametrize("under", [UNDER, pd.Series(UNDER), pd.Series(UNDER).to_xarray(), [1, 3, 9]])
def test_costs_are_matched_by_label(under):
    best = stats.norm([100, 50, 80], [15, 10, 5]).ppf([0.5, 0.75, 0.9])
    min_loss = (
        np.array([2, 4, 10]) * compute_shortage(ITEMS.mu.values, ITEMS.sigma.values, best) + best - ITEMS.mu.values
    )
    draws = ITEMS.rvs((4, 1000), random_seed=0)
    for loss, args in (
        (losses.Asymmetric(under, 1), ()),
        (lambda t, a, cost, over: np.maximum(cost * (t - a), over * (a - t)), (under, 1)),
        (lambda t, a, cost: cost * (t - a) if t > a else a - t, (under,)),
    ):
        result = br.bayes_estimate(ITEMS, loss, args=args)
        np.testing.assert_allclose(result.action.sel(dim_0=["a", "b", "c"]), best, atol=1e-5)
        np.testing.assert_allclose(br.expected_loss(ITEMS, loss, best, args=args).value, min_loss, rtol=1e-10)
        sampled = br.bayes_estimate(draws, loss, args=args)
        assert (abs(sampled.action - best) < 4 * sampled.mcse).all()


def test_scalar_distribution_broadcasts_to_costs():
    for distribution in (DEMAND, br.Normal([100] * 3, 15)):
        result = br.bayes_estimate(distribution, losses.Asymmetric(under=[1, 3, 9], over=1))
        np.testing.assert_allclose(result.action, stats.norm.ppf([0.5, 0.75, 0.9], 100, 15), rtol=1e-9)


@pytest.mark.parametrize("loss_class", [losses.Linex, losses.Huber, losses.ZeroOne, losses.IntervalScore])
@pytest.mark.parametrize(
    "source",
    [br.Beta([3, 30], [9, 20]), br.Beta([3, 30], [9, 20]).rvs((2, 300), random_seed=0)],
    ids=["exact", "draws"],
)
def test_catalogue_parameters_can_differ_by_element(loss_class, source):
    batched = br.bayes_estimate(source, loss_class([0.1, 0.3]))
    for element, value in enumerate([0.1, 0.3]):
        separate = br.bayes_estimate(source, loss_class(value))
        np.testing.assert_allclose(batched.action[element], separate.action[element], rtol=1e-6)
        np.testing.assert_allclose(batched.expected_loss[element], separate.expected_loss[element], rtol=1e-9)


def test_weighted_squared_accepts_args():
    result = br.bayes_estimate(br.Beta([3, 3], 9), losses.WeightedSquared(lambda t, k: t**k), args=([0, 2],))
    np.testing.assert_allclose(result.action, [3 / 12, 5 / 14], atol=1e-7)


def test_catalogue_loss_aligns_with_labelled_theta():
    np.testing.assert_allclose(losses.Asymmetric(UNDER, 1)(ITEMS.mean(), 0), [100, 150, 720])


@pytest.mark.parametrize("count", [2, 7, 40])
@pytest.mark.parametrize("container", [np.asarray, pd.Series, lambda costs: costs[:, None]])
def test_closure_over_costs_error_suggests_args(count, container):
    costs = container(np.arange(1.0, count + 1))
    with pytest.raises(ValueError, match="args="):
        br.bayes_estimate(br.Normal(np.zeros(count), 1), lambda t, a: np.maximum(costs * (t - a), a - t))


def test_bayes_estimate_rejects_invalid_args():
    with pytest.raises(TypeError, match=r"args=\(costs,\)"):
        br.bayes_estimate(ITEMS, lambda t, a, c: c * (t - a) ** 2, args=[1, 2, 3])
    with pytest.raises(ValueError, match=r"labels of args\[0\].*'c'"):
        br.bayes_estimate(ITEMS, lambda t, a, c: c * (t - a) ** 2, args=({"a": 1, "b": 2},))
    with pytest.raises(TypeError, match="own parameters by element"):
        br.bayes_estimate(ITEMS, losses.Squared(), args=(1,))
