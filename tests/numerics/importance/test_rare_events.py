import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesrule as br
from bayesrule.decision.sources.source import read_source
from bayesrule.numerics.importance.rare_events import NormalDraws

sf, isf = stats.norm.sf, stats.norm.isf
RARE_THRESHOLD = isf(1e-6)


def estimate_mean(draws, function):
    means = (function(draws.flat).reshape(draws.weights.shape) * draws.weights).mean(axis=1)
    return means.mean(), stats.sem(means)


def draw_adapted(dimension, function, seed=0):
    rng = np.random.default_rng(seed)
    standard = NormalDraws.draw_standard(dimension, 16_384 if dimension < 32 else 4096, rng)
    return standard, standard.adapt_proposal(lambda z: [function(z)], rng)


@pytest.mark.parametrize(
    ("dimension", "function", "expected", "max_relative_error"),
    [
        (5, lambda z: 1.0 * (z > isf(1e-6**0.2)).all(axis=1), 1e-6, 0.3),
        (5, lambda z: (z[:, 0] > RARE_THRESHOLD) + 1e3 * (z[:, 1] < -isf(1e-9)), 2e-6, 0.1),
        (5, lambda z: 1.0 * (np.abs(z) > 5).any(axis=1), 10 * sf(5), 0.1),
        (2, lambda z: 1.0 * (z[:, 0] > 12), sf(12), 0.1),
        (2, lambda z: np.exp(4 * z[:, 0]), np.exp(8), 0.01),
        (100, lambda z: (z**2).sum(axis=1) + 1e8 * (z[:, 7] > RARE_THRESHOLD), 200, 0.06),
    ],
    ids=["corner", "two regions", "ten regions", "beyond Sobol resolution", "smooth", "one of a hundred"],
)
def test_adapt_proposal_estimates_rare_event(dimension, function, expected, max_relative_error):
    value, error = estimate_mean(draw_adapted(dimension, function)[1], function)
    assert value == pytest.approx(expected, abs=4 * error)
    assert error < max_relative_error * expected


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(1, 5), st.floats(3, 7), st.integers(0, 1000))
def test_adapt_proposal_estimates_random_half_space(dimension, distance, seed):
    direction = stats.norm.rvs(size=dimension, random_state=seed)

    def is_in_half_space(z):
        return 1.0 * (z @ direction > distance * np.linalg.norm(direction))

    draws = draw_adapted(dimension, is_in_half_space, seed)[1]
    value, error = estimate_mean(draws, is_in_half_space)
    assert value == pytest.approx(sf(distance), abs=4 * error)
    assert draws.weights.max() < 2.5  # at most 2.25 before the weights are scaled to a mean of 1


@pytest.mark.parametrize("dimension", [1, 3, 50])
def test_adapt_proposal_returns_self_without_outliers(dimension):
    standard, draws = draw_adapted(dimension, lambda z: np.abs(z).sum(axis=1) + (dimension > 1) * (z**2).sum(axis=1))
    assert draws is standard


def test_adapt_proposal_ignores_rounding_error():
    standard, draws = draw_adapted(2, lambda z: (1e3 + 1e-15 * z[:, 0] ** 3) - 1e3 + 1e3)
    assert draws is standard


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("event", "probability"),
    [
        (lambda t: (t > isf(1e-6**0.2)).all(axis=1), 1e-6),
        (lambda t: (np.abs(t[:, :2] - 3.25) < 0.25).all(axis=1), (sf(3) - sf(3.5)) ** 2),
    ],
    ids=["corner", "box"],
)
def test_small_region_is_sampled_without_warning(event, probability):
    for seed in range(8):
        result = br.expected_loss(br.Normal(np.zeros(5), 1), lambda x, a: x, 0, transform=event, random_seed=seed)
        assert result.value == pytest.approx(probability, abs=4 * result.mcse)


def test_extend_mixture_works_without_centres():
    rng = np.random.default_rng(0)
    draws = NormalDraws.draw_standard(2, 16_384, rng).extend_mixture(np.empty((0, 2)), rng)
    value, error = estimate_mean(draws, lambda z: z[:, 0] > RARE_THRESHOLD)
    assert value == pytest.approx(1e-6, abs=4 * error)
    assert error < 2e-7


def test_adapt_proposal_drops_failed_draws():
    def function(z):
        return np.where(z[:, 0] < -8, np.nan, np.where(z[:, 1] > 9, np.inf, 1.0 * (z[:, 0] > RARE_THRESHOLD)))

    value, error = estimate_mean(draw_adapted(2, function)[1], function)
    assert value == pytest.approx(1e-6, abs=4 * error)


def test_transformed_sample_adapts():
    sample = read_source(br.Normal([2, 3], 0.3), None).draw_sample(0, 16_384).apply_transform(lambda t: t.sum(axis=1))
    result = sample.add_importance_draws(lambda trial: [trial.to_arrays() > 7], 0)
    means = ((result.to_arrays() > 7).reshape(result.shape) * result.weights).mean(axis=1)
    assert means.mean() == pytest.approx(sf(2 / 0.18**0.5), abs=4 * stats.sem(means))


@pytest.mark.parametrize(
    "transform",
    [lambda t: t / t[0] - 1, lambda t: t - t.max(), lambda t: t > t.mean(axis=0), lambda t: t.cumsum(axis=0)],
)
@pytest.mark.parametrize("source", [br.Normal([2, 3], 0.1), br.Normal(2, 0.1), br.Normal(2, 0.1).rvs((4, 100), 0)])
def test_transform_that_mixes_draws_raises(source, transform):
    with pytest.raises(ValueError, match=r"mixes draws|one number"):
        br.bayes_estimate(source, br.losses.Squared(), transform=transform)


def test_remedy_for_mixed_draws_works():
    arms = br.BetaBinomialModel([120, 145], 2400)
    lift = br.bayes_estimate(arms, br.losses.Squared(), transform=lambda t: t / t[:, :1] - 1, random_seed=0)
    assert float(lift.action[1]) == pytest.approx(146 / 2402 * 2401 / 120 - 1, abs=4 * float(lift.mcse[1]))


def test_random_transform_is_accepted():
    rng = np.random.default_rng(0)
    result = br.expected_loss(br.Normal([0, 0], 1), br.losses.Squared(), 0, transform=rng.normal, random_seed=0)
    np.testing.assert_allclose(result.value, 2, atol=4 * result.mcse.max())


def sum_elements(t):
    return t.sum(axis=1)


def test_expected_loss_includes_rare_event_of_transform():
    result = br.expected_loss(
        br.Normal([2, 3], 0.3), lambda x, a: 1e7 * (x > 7), 0, transform=sum_elements, random_seed=0
    )
    assert result.value == pytest.approx(1e7 * sf(2 / 0.18**0.5), abs=4 * result.mcse)
    assert result.mcse < 0.05 * result.value


def test_action_is_found_in_far_tail():
    def loss(level, height):
        return height + 1e7 * (level > height)

    result = br.bayes_estimate(br.Normal([0, 0], 0.5**0.5), loss, transform=sum_elements, bounds=(0, 20), random_seed=0)
    assert result.action == pytest.approx(np.sqrt(2 * np.log(1e7 / np.sqrt(2 * np.pi))), abs=4 * result.mcse)
    assert result.mcse < 0.1


def test_sample_adapts_repeatedly_into_far_tail():
    def loss(level, height):
        return height + 1e20 * (level > height)

    result = br.bayes_estimate(br.Normal(0, 1), loss, bounds=(0, 20), method="draws", random_seed=0)
    assert result.action == pytest.approx(np.sqrt(2 * np.log(1e20 / np.sqrt(2 * np.pi))), abs=4 * result.mcse)
    assert result.mcse < 0.1


def test_rare_gain_is_found_if_zero_at_first_action():
    def loss(x, stake):
        return stake**2 * (0.01 - 1e7 * (x > RARE_THRESHOLD)) + stake**4

    result = br.bayes_estimate(br.Normal(0, 1), loss, bounds=(0, 9), method="draws", random_seed=0)
    assert result.action == pytest.approx((9.99 / 2) ** 0.5, abs=4 * result.mcse)


def test_thin_tail_warning_names_calling_file():
    draws = np.random.default_rng(0).normal(size=(4, 1000))
    with pytest.warns(br.ThinTailWarning) as caught:
        br.expected_loss(draws, lambda theta, a: np.exp(5 * theta), 0)
    assert {warning.filename for warning in caught} == {__file__}


def test_mcse_is_positive_if_no_draw_has_loss():
    with pytest.warns(br.ThinTailWarning, match="same at all"):
        result = br.expected_loss(br.Normal([0, 0], 1), lambda x, a: x > 70, 0, transform=sum_elements, random_seed=0)
    assert result.mcse > 0


@pytest.mark.parametrize(
    ("distribution", "transform"),
    [
        (br.Normal([1, 3], 1), lambda t: t[:, 0] / t[:, 1]),
        (br.Normal([1, 5], 1), lambda t: t[:, 0] / t[:, 1]),
        (br.StudentT(2, [0, 0], 1), sum_elements),
    ],
)
def test_infinite_expected_loss_warns(distribution, transform):
    with pytest.warns(br.ThinTailWarning):
        br.bayes_estimate(distribution, br.losses.Squared(), transform=transform, random_seed=0)
