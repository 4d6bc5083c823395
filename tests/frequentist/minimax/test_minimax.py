import numpy as np
import pytest
from scipy import special, stats

import bayesrule as br
from bayesrule import losses
from bayesrule.experiments import Binomial, Linear, NormalMean
from reference_models.losses import compute_squared_loss
from tests.support import X, wrap_as_function

SQUARED = losses.Squared()
# By the number of trials. The last two are those of binomial_absolute_error, in benchmarks/reference_values.py.
ABSOLUTE_ERROR_RISKS = {1: 0.25, 2: 0.19160259, 3: 0.16204790}


def discretise_statistic(experiment, theta, points=8001):
    """Return values of the statistic, and their probabilities (theta, value). A normal mean gets a fine grid."""
    if isinstance(experiment, Binomial):
        x = np.arange(experiment.n + 1)
        return x, stats.binom.pmf(x, experiment.n, theta[:, None])
    error = experiment.sigma / experiment.n**0.5
    x, step = np.linspace(theta.min() - 9 * error, theta.max() + 9 * error, points, retstep=True)
    return x, step * stats.norm.pdf(x, theta[:, None], error)


def weight_values(probabilities, values):
    """Return the products, in which 0 times infinity is 0."""
    return probabilities * np.where(probabilities > 0, values, 0)


def compute_risks(result, theta):
    """Across a kink the sum's error is about step**2 / 30, which these points keep under 1e-9."""
    has_kink = isinstance(result.loss, losses.Absolute | losses.Asymmetric)
    x, probabilities = discretise_statistic(result.experiment, theta, 120_001 if has_kink else 8001)
    return weight_values(probabilities, result.loss(theta[:, None], np.asarray(result.rule(x)))).sum(axis=1)


def compute_min_bayes_risk(result):
    """Return the Bayes risk of the prior's Bayes rule. The loss is convex, so a ternary search finds each action."""
    if isinstance(result.prior, br.Beta):  # the mean of the posterior variance
        a, b, n = result.prior.alpha, result.prior.beta, result.experiment.n
        return a * b / ((a + b) * (a + b + 1) * (a + b + n))
    atoms = result.prior.atoms.values
    x, probabilities = discretise_statistic(result.experiment, atoms)

    def compute_cost(actions):
        return result.prior.weights.values @ weight_values(probabilities, result.loss(atoms[:, None], actions))

    low, high = np.full((2, len(x)), np.array(result.bounds, dtype=float)[:, None])
    for _ in range(60):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        is_increasing = compute_cost(left) < compute_cost(right)
        low, high = np.where(is_increasing, low, left), np.where(is_increasing, right, high)
    return compute_cost((low + high) / 2).sum()


def assert_certified(result, gap):
    """The bracket is closed, and both of its bounds match independent computations."""
    assert result.converged
    assert result.upper - result.lower <= gap * result.upper
    risks = compute_risks(result, np.linspace(*result.bounds, 301))
    assert result.upper * (1 - 1e-3) <= risks.max() <= result.upper * (1 + 1e-8)
    assert compute_min_bayes_risk(result) == pytest.approx(result.lower, rel=gap / 10)


def test_minimax_uses_binomial_formula():
    result = br.minimax(Binomial(225), SQUARED)
    assert result.prior == br.Beta(7.5, 7.5)
    assert result.upper == pytest.approx(1 / 1024)
    np.testing.assert_allclose(br.risk(result.rule, Binomial(225), SQUARED, [0, 0.2, 0.9]).value, 1 / 1024)
    assert br.risk(lambda x: x / 225, Binomial(225), SQUARED, 0.5).value == pytest.approx(1 / 900)
    assert_certified(result, 1e-6)
    for other in (br.Beta(1, 1), br.Beta(20, 9), br.Discrete([0.45, 0.55])):
        assert (
            br.bayes_risk(br.bayes_rule(Binomial(225), other, SQUARED), Binomial(225), SQUARED, other).value
            < result.lower
        )


@pytest.mark.parametrize("n", [1, 4, 30])
def test_minimax_solver_reproduces_binomial_formula(n):
    result = br.minimax(Binomial(n), compute_squared_loss)
    assert isinstance(result.prior, br.Discrete)
    assert result.upper == pytest.approx(1 / (4 * (n**0.5 + 1) ** 2), rel=1e-6)
    np.testing.assert_allclose(result.rule(np.arange(n + 1)), (np.arange(n + 1) + n**0.5 / 2) / (n + n**0.5), atol=1e-3)
    assert_certified(result, 1e-6)


# The values are those of bounded_normal_mean, in benchmarks/reference_values.py.
@pytest.mark.parametrize(("bound", "value", "atoms"), [(1, 0.4495995, 2), (1.6, 0.5768462, 3), (4, 0.8150888, 6)])
def test_minimax_matches_bounded_normal_mean_references(bound, value, atoms):
    result = br.minimax(NormalMean(6, n=4), SQUARED, bounds=(10 - 3 * bound, 10 + 3 * bound))
    assert result.upper == pytest.approx(9 * value, rel=1e-6)
    assert len(result.prior.atoms) == atoms
    assert_certified(result, 1e-6)


@pytest.mark.parametrize("loss", [losses.Absolute(), wrap_as_function(losses.Absolute())], ids=["catalogue", "plain"])
@pytest.mark.parametrize(("n", "value"), ABSOLUTE_ERROR_RISKS.items())
def test_minimax_matches_binomial_absolute_error_references(n, value, loss):
    result = br.minimax(Binomial(n), loss)
    assert result.lower - 1e-8 <= value <= result.upper + 1e-8
    assert_certified(result, 1e-4)


@pytest.mark.parametrize(
    ("experiment", "loss", "bounds"),
    [
        (Binomial(20), losses.Asymmetric(3, 1), None),
        (Binomial(12), SQUARED, (0.2, 0.6)),
        (Binomial(5), lambda t, a: special.rel_entr(t, a) + special.rel_entr(1 - t, 1 - a), None),
        (NormalMean(1), losses.Linex(1), (-2, 2)),
        (NormalMean(1), losses.Absolute(), (-0.5, 0.5)),
    ],
    ids=range(5),
)
def test_minimax_closes_bracket_for_convex_losses(experiment, loss, bounds):
    assert_certified(br.minimax(experiment, loss, bounds), 1e-4)


def test_minimax_handles_weight_unbounded_at_bounds():
    result = br.minimax(Binomial(10), losses.WeightedSquared(lambda t: 1 / (t * (1 - t))))
    assert result.upper == pytest.approx(0.1, rel=1e-6)
    np.testing.assert_allclose(result.rule(np.arange(11)), np.arange(11) / 10, atol=1e-3)


def test_minimax_warns_of_open_bracket(monkeypatch):
    monkeypatch.setattr("bayesrule.frequentist.minimax.convex_game.MAX_PROGRAMS", 1)
    monkeypatch.setattr("bayesrule.frequentist.minimax.bounded.match_linear_loss", lambda loss, theta: None)
    with pytest.warns(UserWarning, match="did not close"):
        result = br.minimax(Binomial(3), losses.Absolute())
    assert not result.converged
    assert result.lower < ABSOLUTE_ERROR_RISKS[3] < result.upper


def test_minimax_is_least_squares_for_bowl_shaped_loss():
    result = br.minimax(NormalMean(2, 4), losses.ZeroOne(1))
    assert result.prior == br.Flat()
    assert result.upper == pytest.approx(2 * stats.norm.sf(1))
    wide = br.Normal(0, 1e3)
    assert br.bayes_risk(
        br.bayes_rule(NormalMean(1), wide, result.loss), NormalMean(1), result.loss, wide
    ).value == pytest.approx(result.lower, rel=1e-5)
    assert br.minimax(Linear(X, 1), SQUARED).upper == pytest.approx(np.trace(np.linalg.inv(X.T @ X)))


def test_sample_mean_is_not_minimax_for_asymmetric_loss():
    shifted = br.rules.linear(1, stats.norm.ppf(0.9))
    assert br.compare(shifted, lambda x: x, NormalMean(1), losses.Asymmetric(9, 1)).dominant == "first"


@pytest.mark.parametrize(
    ("experiment", "loss", "bounds", "message"),
    [
        (NormalMean(1), losses.Asymmetric(9, 1), None, "two finite bounds"),
        (NormalMean(1), compute_squared_loss, None, "two finite bounds"),
        (NormalMean(1), SQUARED, (0, None), "two finite bounds"),
        (Binomial(5), losses.ZeroOne(0.1), None, "not convex"),
        (Binomial(5), lambda t, a: np.abs(t - a) ** 0.5, None, "not convex"),
        (Binomial(5), losses.RelativeSquared(), None, "infinite"),
        (Binomial(5), losses.Stein(), None, "finite"),
        (Binomial(5), SQUARED, (0, 2), r"within \[0, 1\]"),
        (Binomial(10**6), compute_squared_loss, None, "up to 2,000"),
        (NormalMean(1), SQUARED, (0, 1e6), "limit is 100"),
    ],
    ids=range(10),
)
def test_minimax_raises_on_unsupported_problem(experiment, loss, bounds, message):
    with pytest.raises(ValueError, match=message):
        br.minimax(experiment, loss, bounds)
