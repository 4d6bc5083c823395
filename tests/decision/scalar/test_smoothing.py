"""A loss with a jump is minimised under a distribution fitted to the draws, but only where that is safe."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bayesrule as br
from bayesrule import losses
from bayesrule.numerics.quantile_fit import fit_quantile_functions
from reference_models.chains import simulate_autoregressive

WINDOW = losses.ZeroOne(0.4)


def compute_sale_loss(theta, price):
    return np.where(price > theta, 3.0, theta - price)


def find_best_window(x, half_width=0.4):
    """Return the centre of the window that holds the most draws, and the fraction of draws outside it."""
    x = np.sort(x, axis=None).astype(float)
    ends = np.searchsorted(x, x + 2 * half_width, side="right")
    first = np.argmax(ends - np.arange(len(x)))
    return (x[first] + x[ends[first] - 1]) / 2, 1 - (ends[first] - first) / len(x)


def find_best_price(x):
    x, below = np.sort(x, axis=None), np.arange(x.size)
    return x[np.argmin(3 * below + np.cumsum(x[::-1])[::-1] - x * (len(x) - below))]


def is_exact(draws, half_width=0.4):
    result = br.bayes_estimate(draws, losses.ZeroOne(half_width))
    return result.expected_loss == pytest.approx(find_best_window(draws, half_width)[1], abs=1e-12)


def compute_rms(x):
    return np.sqrt(np.mean(np.square(x)))


def draw_normal(count=4000):
    return np.random.default_rng(0).normal(size=count)


def repeat_rejections(x):
    """Repeat each draw as a Metropolis chain with an acceptance rate of 1/3 would."""
    return x.repeat(np.random.default_rng(1).geometric(1 / 3, len(x)))


@pytest.mark.parametrize(
    "distribution", [stats.norm(), stats.gumbel_r(), stats.t(3), stats.beta(3, 9, scale=8)], ids=range(4)
)
def test_smoothing_reduces_error_and_mcse_covers_it(distribution):
    draws = distribution.rvs((4, 500, 50), random_state=0)
    centre = optimize.minimize_scalar(
        lambda a: distribution.cdf(a - 0.4) - distribution.cdf(a + 0.4), bounds=distribution.interval(0.8)
    ).x
    price = optimize.brentq(lambda a: 3 * distribution.pdf(a) - distribution.sf(a), *distribution.ppf([0.01, 0.5]))
    for loss, truth, exact in (
        (WINDOW, centre, lambda x: find_best_window(x)[0]),
        (compute_sale_loss, price, find_best_price),
    ):
        result = br.bayes_estimate(draws, loss)
        residual = result.action.values - truth
        assert compute_rms(residual) < 0.6 * compute_rms([exact(x) - truth for x in draws.T])
        assert (np.abs(residual) <= 2 * result.mcse).sum() >= stats.binom(50, 0.93).ppf(0.01)
        assert np.median(result.mcse) < 2 * compute_rms(residual)


def test_smoothing_mcse_covers_truth_for_slow_chain():
    result = br.bayes_estimate(
        simulate_autoregressive(np.random.default_rng(0), 0.9, (4, 1000, 60)), losses.ZeroOne(0.1)
    )
    assert (np.abs(result.action) <= 2 * result.mcse).sum() >= stats.binom(60, 0.93).ppf(0.01)
    assert compute_rms(result.action) < 2 * np.sqrt(
        19 / 4000
    )  # twice the error of the mean; the exact minimum has over three


@pytest.mark.parametrize(
    "draws",
    [
        draw_normal(),
        repeat_rejections(draw_normal(1500)),
        (draw_normal(20_000) + 1000).astype(np.float32),
        np.array([float(f"{x:.6g}") for x in draw_normal(20_000) + 20]),
    ],
    ids=["plain", "rejections", "float32", "six digits"],
)
def test_smoothing_applies_to_repeats_from_storage_or_rejection(draws):
    assert not is_exact(draws)


@pytest.mark.parametrize(
    ("draws", "half_width"),
    [
        (draw_normal().round(2) + 1e4, 0.401),
        (np.sort(draw_normal().round(3)), 0.4001),
        (np.rint(1e5 * draw_normal(500)), 40_000.25),
        (np.random.default_rng(0).choice([9.99, 14.99, 19.99], 500), 3),
        (np.where(np.arange(4000) % 500, draw_normal(), 0.3), 0.4),
        (np.append(draw_normal(), np.full(40, 0.3)), 0.4),
        (np.append(draw_normal(), 1.5 + 1e-3 * draw_normal(30)), 0.002),
        (draw_normal() + 3.5 * (np.arange(4000) % 2), 0.4),
        (draw_normal(80), 0.4),
    ],
    ids=["rounded", "sorted", "counts", "prices", "spike", "spike in a run", "narrow mode", "two modes", "few"],
)
def test_smoothing_skips_point_masses_and_multiple_modes(draws, half_width):
    assert is_exact(draws, half_width)


@pytest.mark.parametrize(
    "distribution", [stats.expon(), stats.halfnorm(scale=1.5), stats.truncnorm(-0.3, 3)], ids=range(3)
)
def test_smoothing_skips_jump_at_end_of_support(distribution):
    draws = distribution.rvs((1, 400, 12), random_state=0)
    result = br.bayes_estimate(draws, losses.ZeroOne(0.2))
    np.testing.assert_allclose(result.expected_loss, [find_best_window(x, 0.2)[1] for x in draws.T], atol=1e-12)


@pytest.mark.parametrize("side", [-1, 1])
def test_middle_of_tied_windows_is_selected(side):
    draws = np.concatenate([np.linspace(0, 0.1, 9) + start for start in (0, 1, 2)] + [np.arange(5, 45.0)])
    assert br.bayes_estimate(side * draws, losses.ZeroOne(0.1)).action == pytest.approx(side * 1.05, abs=0.05)


def test_mcse_covers_flat_mode_at_end_of_support():
    result = br.bayes_estimate(np.abs(np.random.default_rng(0).normal(size=(1, 500, 80))), losses.ZeroOne(0.1))
    assert np.mean(np.abs(result.action - 0.1) <= 2 * result.mcse) >= 0.9


def test_mcse_covers_bias_of_fit_to_overlapping_modes():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(1, 4000, 150)) + 2.6 * (rng.random((1, 4000, 150)) < 0.35)
    mode = optimize.brentq(lambda x: 0.65 * x * stats.norm.pdf(x) + 0.35 * (x - 2.6) * stats.norm.pdf(x - 2.6), 0, 1)
    result = br.bayes_estimate(draws, losses.ZeroOne(0.1))
    assert np.mean(np.abs(result.action - mode) <= 2 * result.mcse) >= 0.85  # two standard errors under 90%


def test_smoothing_skips_large_loss_at_extreme_draws():
    draws = draw_normal()
    result = br.bayes_estimate(draws, lambda t, a: np.where(t > a, 1e6, a - t))
    assert result.action == pytest.approx(draws.max(), abs=1e-9)


def test_smoothing_skips_jump_at_outlying_draw():
    draws = np.append(draw_normal(400), 8.0)
    result = br.bayes_estimate(draws, lambda t, a: np.where(t > a, 1000, a - t))
    assert np.abs(draws - result.action).min() < 1e-9


def test_fit_rejects_overlapping_modes():
    draws = (draw_normal() + 2.6 * (np.arange(4000) % 2))[None]
    assert not fit_quantile_functions(draws, np.sort(draws)).is_accepted


def test_fit_accepts_slow_chain():
    draws = simulate_autoregressive(np.random.default_rng(0), 0.99, (40, 10_000))
    assert fit_quantile_functions(draws, np.sort(draws)).is_accepted.mean() > 0.8


def test_fit_rejects_discontinuous_density():
    draws = np.where(np.arange(4000) % 5 < 2, np.abs(draw_normal()), draw_normal())[None]
    assert not fit_quantile_functions(draws, np.sort(draws)).is_accepted


def test_smoothing_respects_thresholds_in_action():
    draws = 100 + 15 * draw_normal()

    def compute_window_loss(theta, action):
        return np.abs(theta - action) > 6

    unconstrained = br.bayes_estimate(draws, compute_window_loss)
    assert br.bayes_estimate(draws, compute_window_loss, bounds=(108, None)).action == 108
    for bounds in (None, (0, 200)):
        assert br.bayes_estimate(draws, compute_window_loss, bounds=bounds, integer=True).action == round(
            unconstrained.action
        )
    # Moving from 96 gains about 0.01, and from 80 about 0.18.
    assert br.bayes_estimate(draws, lambda t, a: compute_window_loss(t, a) + 0.1 * (a != 96)).action == 96
    moved = br.bayes_estimate(draws, lambda t, a: compute_window_loss(t, a) + 0.1 * (a != 80))
    assert moved.action == pytest.approx(unconstrained.action, abs=unconstrained.mcse / 10)


def test_smoothed_expected_loss_is_sample_average():
    result = br.bayes_estimate(draw_normal(), compute_sale_loss)
    assert result.expected_loss == pytest.approx(compute_sale_loss(draw_normal(), result.action).mean())


def test_smoothing_treats_elements_independently():
    draws = np.column_stack(
        [draw_normal().round(1), draw_normal(), draw_normal() + 9 * (np.arange(4000) % 3 == 0), draw_normal()]
    )[None]
    widths = [0.42, 0.3, 0.5, 0.6]
    result = br.bayes_estimate(draws, losses.ZeroOne(widths))
    separate = [br.bayes_estimate(x.T, losses.ZeroOne(width)) for x, width in zip(draws.T, widths, strict=True)]
    np.testing.assert_allclose(result.action, [estimate.action for estimate in separate], atol=1e-6)
    np.testing.assert_allclose(result.mcse, [estimate.mcse for estimate in separate], rtol=1e-3)


def test_no_minimum_error_names_element():
    draws = np.column_stack([draw_normal(), draw_normal()])[None]
    with pytest.raises(ValueError, match=r"no minimum.*\[1\]"):
        br.bayes_estimate(draws, lambda t, a, gradient: (abs(t - a) > 0.4) + gradient * a, args=([0, 1.0],))


@settings(max_examples=5, derandomize=True, deadline=None)
@given(power=st.integers(-9, 9), shift=st.floats(-1e3, 1e3), offset=st.floats(-1e3, 1e3))
def test_smoothing_is_equivariant_to_units(power, shift, offset):
    unit, standard = 10.0**power, br.bayes_estimate(draw_normal(), WINDOW)
    result = br.bayes_estimate(unit * (draw_normal() + shift), lambda t, a: offset + (abs(t - a) > 0.4 * unit))
    assert result.action / unit - shift == pytest.approx(standard.action, abs=standard.mcse / 10)
    assert result.mcse / unit == pytest.approx(standard.mcse, rel=0.3)  # the bootstrap's offsets are a third apart


def test_fit_recovers_lognormal_quantiles():
    draws = np.exp(0.7 * special.ndtri((np.random.default_rng(0).permutation(4000) + 0.5) / 4000))[None]
    distributions, normal_scores = fit_quantile_functions(draws, np.sort(draws)), np.linspace(-3, 3, 13)
    # These draws have no noise, so only the trapezoid rule errs.
    np.testing.assert_allclose(
        distributions.compute_quantiles(np.array([0]), normal_scores[None])[0], np.exp(0.7 * normal_scores), rtol=5e-3
    )


def test_smoothing_skips_corner_of_triangular_density():
    """Above the mode the revenue is a (6 - a)² / 20, which peaks at the mode. Smoothing moves that by three errors."""
    runs = 30
    draws = np.random.default_rng(0).triangular(1, 2, 6, size=(4, 10_000, runs))
    result = br.bayes_estimate(draws, lambda value, price: -price * (value >= price), bounds=(0, 9))
    assert (np.abs(result.action - 2) <= 2 * result.mcse).sum() >= stats.binom(runs, 0.9).ppf(0.01)
