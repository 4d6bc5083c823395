"""Both bounds of a minimax bracket under a kinked loss, against sums that use only NumPy and SciPy."""

import numpy as np
import pytest
from scipy import stats

import bayesrule as br
from bayesrule.experiments import Binomial, NormalMean
from bayesrule.losses import Absolute, Asymmetric

GAP = 1e-4
# In standard errors. The midpoint rule has an error at a kink of about step**2 / 10, which is 4e-7.
STEP, TAIL_BOUND, SUM_TOLERANCE = 2e-3, 8, 2e-6


def build_linear_loss(under, over):
    return lambda theta, action: np.maximum(under * (theta - action), over * (action - theta))


def compute_min_bayes_risk(prior, probabilities, under, over):
    """``probabilities`` is (outcome, atom). Each outcome's best action is a quantile of its posterior."""
    atoms, joint = prior.atoms.values, probabilities * prior.weights.values
    below = joint.cumsum(axis=1)
    best = atoms[np.argmax(below >= under / (under + over) * below[:, -1:], axis=1)]
    return np.sum(joint * build_linear_loss(under, over)(atoms, best[:, None]))


def assert_binomial_bracket(result, n, under, over):
    counts, atoms = np.arange(n + 1), result.prior.atoms.values
    actions = np.asarray(result.rule(counts))
    # Ten points between each two kinks, and the atoms, where the maxima should be.
    kinks = np.union1d(result.bounds, actions)
    theta = np.union1d(np.linspace(kinks[:-1], kinks[1:], 11), atoms)[:, None]
    risks = np.sum(stats.binom.pmf(counts, n, theta) * build_linear_loss(under, over)(theta, actions), axis=1)
    lower = compute_min_bayes_risk(result.prior, stats.binom.pmf(counts[:, None], n, atoms), under, over)
    assert result.lower == pytest.approx(lower, rel=1e-10)  # finite sums, so only rounding
    assert risks.max() <= result.upper * (1 + 1e-9)
    assert result.converged
    assert result.upper - lower <= GAP * result.upper


def assert_normal_bracket(result, standard_error, under, over):
    low, high = result.bounds
    step = STEP * min(standard_error, high - low)  # on a narrow range the rule is steep
    means = np.arange(low - TAIL_BOUND * standard_error, high + TAIL_BOUND * standard_error, step)
    actions, theta = np.asarray(result.rule(means)), np.linspace(low, high, 157)[:, None]
    probabilities = step * stats.norm.pdf(means, theta, standard_error)
    risks = np.sum(probabilities * build_linear_loss(under, over)(theta, actions), axis=1)
    probabilities = step * stats.norm.pdf(means[:, None], result.prior.atoms.values, standard_error)
    lower = compute_min_bayes_risk(result.prior, probabilities, under, over)
    assert result.lower == pytest.approx(lower, rel=SUM_TOLERANCE)
    assert risks.max() <= result.upper * (1 + SUM_TOLERANCE)
    assert result.converged
    assert result.upper - lower <= GAP * result.upper


@pytest.mark.parametrize(
    ("n", "under", "over", "bounds"),
    [
        (200, 1, 1, None),
        (437, 1, 1, None),
        (310, 9, 1, None),
        (150, 0.002, 0.005, (0.2, 0.6)),
        (300, 1, 1, (0, 0.1)),
        (50, 1, 1, (0.49, 0.5)),
        (93, 68, 1, None),  # the first actions lie several standard errors apart
        (189, 1, 1, (0.0710186837779266, 0.14082474592527042)),  # the highest maximum is just beside a kink
    ],
)
def test_binomial_bracket_is_closed_and_valid(n, under, over, bounds):
    assert_binomial_bracket(br.minimax(Binomial(n), Asymmetric(under, over), bounds), n, under, over)


@pytest.mark.parametrize(
    ("sigma", "n", "under", "over", "bounds"),
    [(1, 1, 1, 1, (-2, 2)), (1, 1, 1, 1, (0, 0.7)), (30, 25, 1, 1, (100, 141)), (0.1, 1, 1, 9, (-0.3, 0.2))],
)
def test_normal_bracket_is_closed_and_valid(sigma, n, under, over, bounds):
    result = br.minimax(NormalMean(sigma, n), Asymmetric(under, over), bounds)
    assert_normal_bracket(result, sigma / n**0.5, under, over)


@pytest.mark.parametrize("loss", [Absolute(), build_linear_loss(1, 1)], ids=["catalogue", "plain"])
def test_minimax_recognises_absolute_error_in_any_form(loss):
    assert_binomial_bracket(br.minimax(Binomial(200), loss), 200, 1, 1)
    assert_normal_bracket(br.minimax(NormalMean(1), loss, (-2, 2)), 1, 1, 1)


def test_minimax_distinguishes_weighted_absolute_error():
    def compute_weighted_loss(theta, action):
        return (1 + 4 * theta * (1 - theta)) * np.abs(theta - action)  # the weight is 1 at both ends

    result, counts = br.minimax(Binomial(6), compute_weighted_loss), np.arange(7)
    theta, atoms = np.linspace(0, 1, 5001)[:, None], result.prior.atoms.values
    risks = np.sum(
        stats.binom.pmf(counts, 6, theta) * compute_weighted_loss(theta, np.asarray(result.rule(counts))), axis=1
    )
    joint = stats.binom.pmf(counts[:, None], 6, atoms) * result.prior.weights.values
    lower = (joint @ compute_weighted_loss(atoms[:, None], atoms)).min(axis=1).sum()
    assert result.converged
    assert lower <= risks.max() <= lower * (1 + GAP)


def test_unconverged_normal_bracket_has_valid_lower_bound(monkeypatch):
    monkeypatch.setattr("bayesrule.frequentist.minimax.normal_equaliser.MAX_NEWTON_STEPS", 1)
    monkeypatch.setattr("bayesrule.frequentist.minimax.convex_game.MAX_PROGRAMS", 1)
    with pytest.warns(UserWarning, match="did not close"):
        result = br.minimax(NormalMean(1), Absolute(), (-2, 2))
    means = np.arange(-2 - TAIL_BOUND, 2 + TAIL_BOUND, STEP)
    probabilities = STEP * stats.norm.pdf(means[:, None], result.prior.atoms.values)
    assert result.lower == pytest.approx(compute_min_bayes_risk(result.prior, probabilities, 1, 1), rel=SUM_TOLERANCE)


@pytest.mark.filterwarnings("ignore:.*bracket")
@pytest.mark.parametrize("is_special", [lambda t: abs(t - 0.4137) < 1e-5, lambda t: t == 0.4137])
def test_upper_bound_covers_narrow_interval_of_doubled_loss(is_special):
    result = br.minimax(br.experiments.Binomial(5), lambda t, a: abs(t - a) * (1 + is_special(t)))
    x = np.arange(6)
    assert 2 * stats.binom.pmf(x, 5, 0.4137) @ np.abs(0.4137 - result.rule(x)) <= result.upper * (1 + 1e-8)
