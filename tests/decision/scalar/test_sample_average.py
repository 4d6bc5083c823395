"""The minimiser of an average over draws, and its error."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesrule as br
from bayesrule import losses
from reference_models.chains import build_poisson_transform, simulate_autoregressive
from reference_models.losses import compute_pinball_loss, compute_squared_loss
from tests.support import BINOMIAL_MODEL, NORMAL_MODEL, wrap_as_function


def compute_sale_loss(theta, price):
    return np.where(price > theta, 3.0, theta - price)


@pytest.mark.parametrize("count", [30, 1000, 4000])
def test_step_losses_reach_exact_sample_minimum(count):
    """Two separate modes are never smoothed."""
    rng = np.random.default_rng(count)
    draws = rng.normal(size=(1, count, 8)) + 5 * (rng.random((1, count, 8)) < 0.5)
    ordered = np.sort(draws[0].T)
    # The best window starts at a draw, and the best price is a draw.
    windows = [1 - (np.searchsorted(x, x + 0.6, side="right") - np.arange(count)).max() / count for x in ordered]
    below = np.arange(count)
    prices = [(3 * below + np.cumsum(x[::-1])[::-1] - x * (count - below)).min() / count for x in ordered]
    np.testing.assert_allclose(
        br.bayes_estimate(draws, wrap_as_function(losses.ZeroOne(0.3))).expected_loss, windows, atol=1e-12
    )
    np.testing.assert_allclose(br.bayes_estimate(draws, compute_sale_loss).expected_loss, prices, atol=1e-9)


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize(
    "loss",
    [
        lambda t, a: t != a,
        lambda t, a: abs(t - a) > 2,
        lambda t, a: -a * (t >= a),
        lambda t, a: ((t - a) / 900) ** 2 + (abs(t - a) > 5),
        lambda t, a: np.minimum(abs(t - a), 4),
    ],
    ids=["mode", "closed window", "revenue", "curved", "capped"],
)
@settings(max_examples=1, derandomize=True, deadline=None, phases=[Phase.generate])
@given(seed=st.integers(0, 2**32))
def test_large_discrete_distribution_matches_brute_force(loss, integer, seed):
    rng = np.random.default_rng(seed)
    points = np.sort(rng.choice(4000, 2000, replace=False)).astype(float)
    masses = rng.dirichlet(np.ones(2000))
    # Every breakpoint is an integer, and the half-integers lie in the segments between.
    actions = np.arange(-10, 4010, 1 if integer else 0.5)
    min_loss = min((loss(points, chunk[:, None]) @ masses).min() for chunk in np.array_split(actions, 200))
    assert br.bayes_estimate(br.Discrete(points, masses), loss, integer=integer).expected_loss <= min_loss + 1e-9


def test_search_does_not_interpolate_steps_on_parabola():
    rng = np.random.default_rng(0)
    rng.uniform(size=2080)
    draws = rng.standard_normal((2, 4, 1000, 40))[1, ..., 25].round(3)  # about one sample in a hundred is so
    x = np.sort(draws, axis=None)
    min_loss = 1 - (np.searchsorted(x, x + 1.0006) - np.arange(4000)).max() / 4000
    assert br.bayes_estimate(draws, losses.ZeroOne(0.5003)).expected_loss == pytest.approx(min_loss, abs=1e-12)


def test_action_is_centre_of_plateau_and_mcse_covers_it():
    """The best window starts at the end of the support, and can move left until it loses a draw in the thin tail."""
    draws = np.random.default_rng(0).exponential(size=(1, 300, 40))
    result = br.bayes_estimate(draws, losses.ZeroOne(1.2))
    assert (np.abs(result.action - 1.2) <= 2 * result.mcse).sum() >= stats.binom(40, 0.9).ppf(0.01)
    for x, action in zip(draws[0].T, result.action.values, strict=True):
        inside = x[np.abs(x - action) <= 1.2]
        assert action == pytest.approx((inside.min() + inside.max()) / 2, abs=1e-3)  # the resolution of the bisection


def test_zero_one_loss_finds_mode_of_discrete_draws():
    assert 0.05 <= br.bayes_estimate(np.repeat([0.1, 0.7], [60, 40]), losses.ZeroOne(0.05)).action <= 0.15
    counts = np.random.default_rng(0).poisson(40, 4000)
    for integer in (False, True):
        result = br.bayes_estimate(counts, lambda t, a: t != a, integer=integer)
        assert result.expected_loss == pytest.approx(1 - np.bincount(counts).max() / 4000)


@pytest.mark.parametrize(
    ("loss", "truth"),
    [
        (losses.Squared(), 0),
        (losses.Asymmetric(9, 1), stats.norm.ppf(0.9)),
        (compute_squared_loss, 0),
        (compute_pinball_loss, stats.norm.ppf(0.9)),
        (losses.ZeroOne(0.5), 0),
    ],
    ids=["formula", "quantile", "smooth", "kinked", "jump"],
)
def test_mcse_covers_truth_for_autocorrelated_draws(loss, truth):
    result = br.bayes_estimate(simulate_autoregressive(np.random.default_rng(0), 0.8, (4, 500, 120)), loss)
    residual = np.abs(result.action - truth)
    assert (residual <= 2 * result.mcse).sum() >= stats.binom(120, 0.88).ppf(0.01)
    assert result.mcse.mean() <= 2 * np.sqrt((residual**2).mean())


@pytest.mark.filterwarnings("ignore::bayesrule.ThinTailWarning")
@pytest.mark.parametrize(
    ("to_theta", "loss", "truth", "options"),
    [
        (np.asarray, wrap_as_function(losses.Asymmetric(99, 1)), stats.norm.ppf(0.99), {}),
        (np.asarray, compute_squared_loss, 0, {"bounds": (-0.1, None)}),
        (lambda z: 10 * z + 0.3, compute_squared_loss, 0, {"integer": True}),
        (build_poisson_transform(4), compute_pinball_loss, stats.poisson(4).ppf(0.9), {}),
        (build_poisson_transform(40), compute_pinball_loss, stats.poisson(40).ppf(0.9), {}),
    ],
    ids=["far quantile", "near a bound", "integers", "small counts", "large counts"],
)
def test_mcse_covers_truth_for_nonnormal_action(to_theta, loss, truth, options):
    result = br.bayes_estimate(
        to_theta(simulate_autoregressive(np.random.default_rng(0), 0.95, (4, 1000, 100))), loss, **options
    )
    residual = np.abs(result.action - truth)
    assert (residual <= 2 * result.mcse).sum() >= stats.binom(100, 0.93).ppf(0.01)
    assert result.mcse.mean() <= 2 * np.sqrt((residual**2).mean())


@pytest.mark.parametrize("loss", [losses.Linex(5), wrap_as_function(losses.Linex(5))])
def test_bayes_estimate_warns_on_thinly_sampled_tail(loss):
    with pytest.warns(br.ThinTailWarning, match="tail"):
        br.bayes_estimate(NORMAL_MODEL.exact_draws(random_seed=0), loss)


def test_bayes_estimate_rejects_invalid_draws():
    with pytest.raises(ValueError, match="not finite"):
        br.bayes_estimate([0.1, np.nan, 0.3], compute_squared_loss)
    with pytest.raises(ValueError, match="var_name.*'a', 'b'"):
        br.bayes_estimate({"a": [1, 2], "b": [1, 2]}, compute_squared_loss)
    with pytest.raises(ValueError, match="no minimum"):
        br.bayes_estimate([0.1, 0.2, 0.3], lambda t, a: np.exp(t - a))


def test_expected_loss_averages_draws():
    draws = np.random.default_rng(0).normal(size=(4, 1000))
    result = br.expected_loss(draws, compute_squared_loss, [0, 1])
    np.testing.assert_allclose(result.value, [np.mean(draws**2), np.mean((draws - 1) ** 2)])
    np.testing.assert_allclose(result.mcse, np.sqrt(np.array([2, 6]) / 4000), rtol=0.25)


def test_transform_of_vector_gets_joint_draws():
    arms = br.BetaBinomialModel([12, 15], 100)
    result = br.bayes_estimate(arms, losses.Squared(), transform=lambda t: t[:, 1] > t[:, 0], random_seed=0)
    assert result.method == "draws"
    assert result.action == pytest.approx(stats.beta(16, 86).expect(stats.beta(13, 89).cdf), abs=4 * result.mcse)
    assert result.mcse < 0.002
    forced = br.bayes_estimate(BINOMIAL_MODEL, compute_pinball_loss, method="draws", random_seed=0)
    assert forced.action == pytest.approx(stats.beta.ppf(0.9, 3, 9), abs=4 * forced.mcse)
