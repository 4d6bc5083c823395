"""Formula and quadrature. The documented accuracy is 1e-6 posterior sd, or 1e-4 for a loss with jumps."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bayesrule as br
from bayesrule import losses
from reference_models.losses import compute_pinball_loss, compute_squared_loss
from tests.oracles import build_grid
from tests.support import BINOMIAL_MODEL, NORMAL_MODEL, RIDGE_COV, RIDGE_MEAN, RIDGE_MODEL, X, Y, wrap_as_function

CATALOGUE = [
    losses.Squared(),
    losses.WeightedSquared(lambda theta: 1 + theta**2),
    losses.RelativeSquared(),
    losses.Absolute(),
    losses.Asymmetric(9, 1),
    losses.Linex(1.5),
    losses.Huber(0.1),
    losses.ZeroOne(0.1),
    losses.Stein(),
]
DISTRIBUTIONS = [
    br.Beta(9, 20),
    br.Normal(2.4, 0.9),
    br.StudentT(9, 1, 0.5),
    br.InverseGamma(12, 5),
    br.BetaBinomial(30, 9, 3),
]
SCIPY_EQUIVALENTS = {
    br.Beta: stats.beta(9, 20),
    br.Normal: stats.norm(2.4, 0.9),
    br.StudentT: stats.t(9, 1, 0.5),
    br.InverseGamma: stats.invgamma(12, scale=5),
    br.BetaBinomial: stats.betabinom(30, 9, 3),
}
NINTH_DECILE_OF_B = stats.beta.ppf(0.9, 3, 9)


def test_catalogue_losses_have_documented_values():
    expected = [9, 45, 2.25, 3, 3, math.exp(4.5) - 5.5, 0.295, 1, 1.5 - math.log(2.5)]
    assert [loss(2, 5) for loss in CATALOGUE] == pytest.approx(expected)
    assert losses.Huber(4)(2, 5) == 4.5
    assert losses.IntervalScore(0.8)(2, [3, 7]) == pytest.approx(14)


def is_applicable(loss, distribution):
    is_unbounded = isinstance(distribution, br.Normal | br.StudentT)
    if isinstance(loss, losses.RelativeSquared | losses.Stein):
        return not is_unbounded and not isinstance(distribution, br.BetaBinomial)
    if isinstance(loss, losses.ZeroOne):
        return not isinstance(distribution, br.BetaBinomial)
    # Linex has no finite expectation under the t, and these counts spread too widely for 4,000 draws to show it.
    return not (isinstance(loss, losses.Linex) and isinstance(distribution, br.StudentT | br.BetaBinomial))


def compute_expectation(distribution, function, action):
    """Return the mean of ``function(theta, action)``, by Gauss-Legendre panels that end at the catalogue's kinks."""
    if hasattr(distribution, "pmf"):
        theta = np.arange(distribution.support()[1] + 1)
        return distribution.pmf(theta) @ function(theta, action)
    tails = special.ndtr(-np.arange(12))
    edges = np.union1d([distribution.ppf(tails), distribution.isf(tails)], action + np.array([-0.1, 0, 0.1]))
    points, weights = build_grid((edges.clip(*distribution.support()), 16))
    theta = points[weights > 0, 0]
    return weights[weights > 0] * distribution.pdf(theta) @ function(theta, action)


def find_best_action(distribution, loss):
    """Return the root of the gradient of the expected loss under a SciPy distribution."""

    def compute_loss_gradient(theta, action):
        step = 1e-7 * distribution.std()
        return (loss(theta, action + step) - loss(theta, action - step)) / step

    def compute_gradient(action):
        if isinstance(loss, losses.ZeroOne):
            return distribution.pdf(action - 0.1) - distribution.pdf(action + 0.1)
        return compute_expectation(distribution, compute_loss_gradient, action)

    return optimize.brentq(compute_gradient, *distribution.ppf([0.01, 0.99]), xtol=1e-8 * distribution.std())


@pytest.mark.parametrize(
    ("loss", "distribution"),
    [(loss, distribution) for loss in CATALOGUE for distribution in DISTRIBUTIONS if is_applicable(loss, distribution)],
    ids=lambda value: type(value).__name__,
)
def test_formula_quadrature_and_draws_match_scipy(loss, distribution):
    best, searched = br.bayes_estimate(distribution, loss), br.bayes_estimate(distribution, wrap_as_function(loss))
    assert searched.method == "quadrature"
    assert best.mcse == searched.mcse == 0
    assert searched.action == pytest.approx(best.action, abs=1e-6 * distribution.std())
    oracle = SCIPY_EQUIVALENTS[type(distribution)]
    action = find_best_action(oracle, loss)
    assert [best.action, searched.action] == pytest.approx([action] * 2, abs=1e-6 * distribution.std())
    assert best.expected_loss == pytest.approx(compute_expectation(oracle, loss, best.action), rel=1e-9)
    assert searched.expected_loss == pytest.approx(best.expected_loss, rel=1e-9)
    other = best.action + 0.3 * distribution.std()
    other_values = [br.expected_loss(distribution, variant, other).value for variant in (loss, wrap_as_function(loss))]
    assert other_values == pytest.approx([compute_expectation(oracle, loss, other)] * 2, rel=1e-9)
    assert other_values[0] == pytest.approx(other_values[1], rel=1e-9)
    draws = distribution.rvs((4, 1000), random_seed=0)
    sampled = br.bayes_estimate(draws, loss)
    assert abs(sampled.action - best.action) <= 4 * sampled.mcse + 1e-12
    assert br.bayes_estimate(draws, wrap_as_function(loss)).expected_loss == pytest.approx(
        sampled.expected_loss, rel=1e-9
    )


# A higher price gains 1 where it is met, and loses 200 at the density of those who stop buying.
BEST_PRICE = optimize.brentq(lambda a: 200 * stats.norm.pdf(a, 100, 15) - stats.norm.sf(a, 100, 15), 50, 100)
# The most probable window has equally dense ends.
BEST_WINDOW = optimize.brentq(lambda a: np.subtract(*stats.beta.pdf([a - 0.01, a + 0.01], 2, 20)), 0.02, 0.2)


@pytest.mark.parametrize("factor", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    ("source", "loss", "expected_action"),
    [
        (BINOMIAL_MODEL, losses.Asymmetric(under=9, over=1), NINTH_DECILE_OF_B),
        (BINOMIAL_MODEL, losses.RelativeSquared(), 0.1),
        (br.Beta(2, 20), losses.RelativeSquared(), 0),
        (NORMAL_MODEL, losses.Linex(5), 0.4),
        (br.Normal(100, 15), lambda theta, a: np.where(a > theta, 200, theta - a), BEST_PRICE),
        (br.Beta(2, 20), losses.ZeroOne(0.01), BEST_WINDOW),
        (BINOMIAL_MODEL, lambda theta, a: (2 * theta + 1 - a) ** 2, 1.5),
    ],
    ids=range(7),
)
def test_bayes_estimate_is_invariant_to_scale_of_loss(source, loss, expected_action, factor):
    for variant in (loss, lambda theta, a: factor * loss(theta, a)):
        assert br.bayes_estimate(source, variant).action == pytest.approx(
            expected_action, rel=1e-7, abs=1e-8
        )  # 1e-6 sd or less


@given(st.floats(0.2, 500), st.floats(0.2, 500), st.floats(0.02, 0.98), st.floats(-0.5, 0.5))
def test_shifted_pinball_loss_gives_quantile(alpha, beta, level, offset):
    distribution = stats.beta(alpha, beta)
    result = br.bayes_estimate(
        br.Beta(alpha, beta), lambda t, a: np.maximum(level * (t + offset - a), (level - 1) * (t + offset - a))
    )
    assert result.action == pytest.approx(distribution.ppf(level) + offset, abs=1e-6 * distribution.std())


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_bayes_estimate_is_equivariant_to_scale_of_theta(unit):
    assert br.bayes_estimate(br.Normal(unit, unit / 10), compute_pinball_loss).action == pytest.approx(
        stats.norm(unit, unit / 10).ppf(0.9), rel=1e-7
    )


def test_transform_and_weight_give_expected_moments():
    distribution = stats.beta(3, 9)
    assert br.bayes_estimate(BINOMIAL_MODEL, losses.Squared(), transform=lambda t: t / (1 - t)).action == pytest.approx(
        3 / 8
    )
    assert br.bayes_estimate(BINOMIAL_MODEL, compute_squared_loss, transform=lambda t: t > 0.3).action == pytest.approx(
        distribution.sf(0.3)
    )
    expected = distribution.expect(lambda t: math.exp(t) * t) / distribution.expect(math.exp)
    assert br.bayes_estimate(BINOMIAL_MODEL, losses.WeightedSquared(math.exp)).action == pytest.approx(expected)
    assert br.bayes_estimate(BINOMIAL_MODEL, losses.Absolute(), transform=math.log).action == pytest.approx(
        math.log(distribution.median())
    )


def test_bowl_shaped_losses_give_ridge_estimate():
    model = br.LinearModel(X, Y, 2, br.Normal(0, 0.5))
    ridge = np.linalg.lstsq(np.vstack([X, 4 * np.eye(2)]), [*Y, 0, 0])[0]
    np.testing.assert_allclose(model.posterior.cov(), np.linalg.inv(X.T @ X / 4 + 4 * np.eye(2)))
    for loss in (compute_squared_loss, lambda t, a: np.abs(t - a) ** 0.5, lambda t, a: np.abs(t - a) > 0.3):
        np.testing.assert_allclose(br.bayes_estimate(model, loss).action, ridge, atol=1e-6)
    quadratic = br.bayes_estimate(RIDGE_MODEL, losses.Quadratic(np.eye(2)))
    np.testing.assert_allclose(quadratic.action, RIDGE_MEAN)
    assert quadratic.expected_loss == pytest.approx(np.trace(RIDGE_COV))


@pytest.mark.parametrize(
    "distribution",
    [
        stats.lognorm(1),
        stats.laplace(),
        stats.uniform(2, 3),
        stats.pareto(3),
        stats.gamma(0.1),
        stats.poisson(20),
        stats.binom(10, 0.3),
    ],
    ids=lambda distribution: distribution.dist.name,
)
def test_bayes_estimate_accepts_scipy_distributions(distribution):
    assert br.bayes_estimate(distribution, compute_pinball_loss).action == pytest.approx(
        distribution.ppf(0.9), abs=1e-6 * distribution.std()
    )
    assert br.bayes_estimate(distribution, compute_squared_loss).expected_loss == pytest.approx(
        distribution.var(), rel=1e-7
    )


def test_bayes_estimate_solves_batch_of_distributions():
    alpha, beta = np.random.default_rng(0).uniform(0.5, 80, (2, 300))
    distribution = stats.beta(alpha, beta)
    assert (
        np.abs(br.bayes_estimate(br.Beta(alpha, beta), compute_pinball_loss).action - distribution.ppf(0.9))
        < 1e-6 * distribution.std()
    ).all()


def test_search_finds_global_minimum_among_local_minima():
    far = br.bayes_estimate(NORMAL_MODEL, lambda t, a: -np.exp(-((t - a) ** 2)) - 1.01 * np.exp(-((t + 30 - a) ** 2)))
    assert far.action == pytest.approx(32.4, abs=1e-6)
    grid = np.linspace(2, 3, 1_000_001)
    best = grid[np.argmin((grid - 2.4) ** 2 + np.cos(50 * grid))]
    assert br.bayes_estimate(NORMAL_MODEL, lambda t, a: (t - a) ** 2 + np.cos(50 * a)).action == pytest.approx(
        best, abs=2e-6
    )


def test_search_returns_action_on_plateau():
    assert br.bayes_estimate(BINOMIAL_MODEL, lambda t, a: np.maximum(t - a, 0)).expected_loss < 1e-12
    assert 0 < br.bayes_estimate(NORMAL_MODEL, lambda t, a: np.where(a > 0, -t, 0)).action < 10
    assert 0.5 <= br.bayes_estimate(BINOMIAL_MODEL, lambda t, a: np.maximum(np.abs(t + 0.5 - a) - 1, 0)).action <= 1.5


@pytest.mark.parametrize("loss", [losses.Asymmetric(9, 1), compute_pinball_loss])
def test_bayes_estimate_respects_bounds_and_integer(loss):
    assert br.bayes_estimate(BINOMIAL_MODEL, loss, bounds=(None, 0.3)).action == 0.3
    assert br.bayes_estimate(BINOMIAL_MODEL, loss, bounds=(0.41515, 1)).action == pytest.approx(NINTH_DECILE_OF_B)
    for distribution in (stats.norm(100, 15), stats.norm(1e6, 15e3), stats.norm(0.2, 0.15)):
        near = np.floor(distribution.ppf(0.9)) + np.arange(2)
        best = near[
            np.argmin(
                [
                    (distribution.mean() - a) * (10 * distribution.sf(a) - 1)
                    + 10 * distribution.var() * distribution.pdf(a)
                    for a in near
                ]
            )
        ]
        assert br.bayes_estimate(distribution, loss, integer=True).action == best
    np.testing.assert_allclose(br.bayes_estimate(RIDGE_MODEL, loss, bounds=([0, 5], [1, 6])).action, [1, 5])


def test_bayes_estimate_accepts_scalar_only_losses():
    assert br.bayes_estimate(BINOMIAL_MODEL, lambda t, a: max(9 * (t - a), a - t)).action == pytest.approx(
        NINTH_DECILE_OF_B
    )
    assert br.bayes_estimate(NORMAL_MODEL, lambda t, a: math.exp(a - t) - (a - t)).action == pytest.approx(2.0)
    assert br.bayes_estimate(
        BINOMIAL_MODEL, lambda t, a: -t * math.log(a) - (1 - t) * math.log(1 - a)
    ).action == pytest.approx(0.25)


def test_search_finds_action_in_other_units_than_theta():
    result = br.bayes_estimate(br.Normal(1e9, 1e8), lambda t, a: -np.where(t > 1.05e9, np.log(a), np.log(1 - a)))
    assert result.action == pytest.approx(stats.norm.sf(0.5))


def test_quadrature_includes_far_tails():
    assert br.bayes_estimate(NORMAL_MODEL, wrap_as_function(losses.Linex(20))).action == pytest.approx(
        2.4 - 8, abs=1e-6
    )
    assert br.bayes_estimate(br.StudentT(2.2), compute_squared_loss).expected_loss == pytest.approx(11, rel=1e-7)
    ruin = br.bayes_estimate(br.Normal(0, 1), lambda t, a: 1e15 * (t > a) + np.abs(a))
    assert ruin.action == pytest.approx(optimize.brentq(lambda a: 1e15 * stats.norm.pdf(a) - 1, 5, 10), abs=1e-4)
    assert br.bayes_estimate(br.Normal(5, 30), lambda t, a: np.log(np.cosh(t - a))).action == pytest.approx(5, abs=3e-5)


def test_interval_score_gives_equal_tailed_interval():
    loss, distribution = losses.IntervalScore(0.8), stats.beta(3, 9)
    result = br.bayes_estimate(BINOMIAL_MODEL, loss)
    low, high = distribution.interval(0.8)
    np.testing.assert_allclose(result.action, [low, high])
    score = (
        high
        - low
        + 10 * (distribution.expect(lambda t: low - t, ub=low) + distribution.expect(lambda t: t - high, lb=high))
    )
    assert result.expected_loss == pytest.approx(score)
    assert br.expected_loss(BINOMIAL_MODEL, loss, [low, high]).value == pytest.approx(score)
    assert br.bayes_estimate(RIDGE_MODEL, loss).action.dims == ("coef", "bound")


@pytest.mark.parametrize(
    ("source", "loss", "message"),
    [
        (br.StudentT(2), losses.Squared(), "infinite"),
        (br.StudentT(2), compute_squared_loss, "infinite"),
        (stats.cauchy(), losses.Absolute(), "infinite"),
        (br.StudentT(30), losses.Linex(1), "infinite"),
        (br.StudentT(30), wrap_as_function(losses.Linex(1)), "infinite"),
        (br.StudentT([9, 2]), compute_squared_loss, r"infinite.*element\[1\]"),
        (NORMAL_MODEL, lambda t, a: np.where(t > a, np.inf, a - t), "infinite"),
        (NORMAL_MODEL, lambda t, a: (np.log(t) - a) ** 2, "NaN on the support"),
        (BINOMIAL_MODEL, lambda t, a: np.sqrt(t - a), "NaN on the support"),
        (NORMAL_MODEL, losses.Stein(), "positive"),
        (NORMAL_MODEL, lambda t, a: t - a, "no minimum"),
        (NORMAL_MODEL, lambda t, a: np.exp(t - a), "no minimum"),
        (NORMAL_MODEL, lambda t, a: 1 + 1 / (1 + (t - a) ** 2), "no minimum"),
        (BINOMIAL_MODEL, lambda t, a: t - 1 / np.abs(a - 0.123456789), "no minimum|did not converge"),
        (RIDGE_MODEL, lambda t, a: np.sum((t - a) ** 2), "Joint"),
        (RIDGE_MODEL, lambda t, a: (t[:, 0] - a[0]) ** 2, "Joint"),
        (BINOMIAL_MODEL, lambda t, a: (t - t.mean() - a) ** 2, "not elementwise"),
    ],
    ids=range(17),
)
def test_bayes_estimate_raises_without_bayes_action(source, loss, message):
    with pytest.raises(ValueError, match=message):
        br.bayes_estimate(source, loss)


def test_var_name_selects_variable_of_joint_distribution():
    distribution = br.NormalInverseGamma(1, 2, 3, 4)
    assert br.bayes_estimate(distribution, losses.Absolute(), "mu").action == 1
    assert br.bayes_estimate(distribution, losses.Absolute(), "sigma").action == pytest.approx(
        stats.invgamma(3, scale=4).median() ** 0.5
    )


def test_bayes_estimate_rejects_invalid_options():
    for options, message in [
        ({"bounds": (1, 0)}, "bounds"),
        ({"method": "best"}, "method"),
        ({"var_name": "mu"}, "theta"),
        ({"method": "formula"}, "no formula"),
    ]:
        with pytest.raises(ValueError, match=message):
            br.bayes_estimate(BINOMIAL_MODEL, compute_pinball_loss, **options)
    with pytest.raises(TypeError, match="brackets"):
        br.bayes_estimate(BINOMIAL_MODEL, losses.Squared)
