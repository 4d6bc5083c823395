"""A loss gives the same result in each of NumPy's and Python's idioms."""

import numpy as np
import pytest
from scipy import integrate, stats

import bayesrule as br
from bayesrule.decision.sources.sampling_error import ThinTailWarning

DEMAND, STANDARD = br.Normal(100, 15), br.Normal(0, 1)
LOW, HIGH = 3, 3.00001
INSIDE, KNOTS, STEP_SIGNS = np.array([0, 1, 0]), np.array([LOW, HIGH]), np.array([1, -1])


@pytest.mark.parametrize(
    "is_changed",
    [
        lambda a: np.where(a - 93, 1, 0),
        lambda a: np.logical_and(a - 93, True),
        lambda a: ~np.logical_not(a - 93),
        lambda a: ~np.isin(a, test_elements=[93]),
        lambda a: not np.allclose(a, 93, rtol=0, atol=0),
        lambda a: not np.array_equal(a, 93),
        lambda a: np.any(a != 93),
    ],
)
def test_equality_is_traced_through_each_idiom(is_changed):
    result = br.bayes_estimate(DEMAND, lambda d, a: 50 * is_changed(a) + 0.1 * (d - a) ** 2)
    assert result.action == 93


@pytest.mark.parametrize(
    "window",
    [
        lambda t: INSIDE[np.digitize(t, bins=[LOW, HIGH])],
        lambda t: INSIDE[np.searchsorted([LOW, HIGH], v=t)],
        lambda t: np.interp(x=t, xp=[LOW, (LOW + HIGH) / 2, HIGH], fp=2 * INSIDE),
        lambda t: np.interp(t, [-np.inf, LOW, (LOW + HIGH) / 2, HIGH, np.inf], [0, 0, 2, 0, 0]),
    ],
)
def test_narrow_band_is_traced_through_lookup(window):
    result = br.expected_loss(STANDARD, lambda t, a: window(t), 0)
    probability = stats.norm.sf(LOW) - stats.norm.sf(HIGH)
    assert result.value == pytest.approx(probability, rel=1e-6)  # each end is located to 1e-12, in a width of 1e-5


BANDS = {
    "method": lambda x: INSIDE[KNOTS.searchsorted(x)],
    "last axis": lambda x: (x[..., None] > KNOTS) @ STEP_SIGNS,
    "column": lambda x: ((x[:, None] > KNOTS) * STEP_SIGNS).sum(axis=1),
    "as many knots as points": lambda x: (x[:, None] > [-2, -1, 0, 1, 2, LOW, HIGH]).sum(axis=-1) == 6,
    "outer": lambda x: np.dot(STEP_SIGNS, np.less.outer(KNOTS, x)),
    "list": lambda x: np.min([x - LOW, HIGH - x], axis=0) > 0,
    "stack": lambda x: np.stack([LOW - x, x - HIGH]).max(0) < 0,
    "argmax": lambda x: np.stack([0 * x, x - LOW, 2 * x - LOW - HIGH]).argmax(0) == 1,
    "sort": lambda x: np.sort(np.stack([x - LOW, HIGH - x]), axis=0)[0] > 0,
    "norm": lambda x: np.linalg.norm(np.stack([x - KNOTS.mean(), 0 * x]), np.inf, axis=0) < (HIGH - LOW) / 2,
    "length": lambda x: np.linalg.norm((x - KNOTS.mean())[..., None], axis=-1) < (HIGH - LOW) / 2,
    "ravel": lambda x: (np.abs(np.ravel(x) - KNOTS.mean()) < (HIGH - LOW) / 2).reshape(np.shape(x)),
    "vectorize": np.vectorize(lambda x: 1.0 if LOW < x < HIGH else 0.0),
    "real part": lambda x: 1 if LOW < x.real + x.imag < HIGH else 0,
    "select": lambda x: np.select([x < LOW, x < HIGH], [0, 1]),
    "asarray": lambda x: (np.asarray(x) > LOW) & (np.asarray(x) < HIGH),
}


@pytest.mark.parametrize("band", BANDS.values(), ids=BANDS)
def test_narrow_band_is_traced_in_theta_and_action(band):
    probability = stats.norm.sf(LOW) - stats.norm.sf(HIGH)
    assert br.expected_loss(STANDARD, lambda t, a: band(t), 0).value == pytest.approx(probability, rel=1e-6)  # as above
    assert br.bayes_estimate(STANDARD, lambda t, a: (t - a) ** 2 - 100 * band(a)).action == pytest.approx(LOW, abs=1e-9)


def test_kinks_are_traced_through_reduction():
    def triangular_loss(t, a):
        return np.stack([np.stack([t - LOW, HIGH - t]).min(axis=0), 0 * t]).max(axis=0)

    area = (HIGH - LOW) ** 2 / 4
    assert br.expected_loss(STANDARD, triangular_loss, 0).value == pytest.approx(
        area * stats.norm.pdf(KNOTS.mean()), 1e-6, 0
    )


def test_edge_of_narrow_minimum_is_not_treated_as_pole():
    def loss(t, a):  # the square root could have one
        return np.sqrt(1 + (t - a) ** 2) - 100 * ((a >= LOW) & (a < LOW + 1e-6))

    assert br.bayes_estimate(STANDARD, loss).action == pytest.approx(LOW, abs=1e-9)


def test_rare_branch_that_reduces_list_stays_elementwise():
    def loss(t, a):
        return 100 * np.max([t - a, a - t]) if t > 145 else abs(t - a)

    intervals = [(-50, 100), (100, 145), (145, 250)]
    expected = sum(integrate.quad(lambda t: loss(t, 100) * stats.norm.pdf(t, 100, 15), *ends)[0] for ends in intervals)
    assert br.expected_loss(DEMAND, loss, 100).value == pytest.approx(expected, rel=1e-8)  # quad's own tolerance
    draws = np.append(np.linspace(60, 140, 997), [146, 150, 148])
    with pytest.warns(ThinTailWarning):
        result = br.expected_loss(draws, loss, 100)
    assert result.value == pytest.approx(np.mean([loss(t, 100) for t in draws]), rel=1e-12)


@pytest.mark.parametrize(
    "penalty",
    [lambda d, a: a.sum() > 3000, lambda d, a: np.max(d - a) > 90, lambda d, a: np.max([0 * d, -d])],
    ids=["budget", "worst shortage", "list"],
)
def test_loss_that_mixes_elements_beyond_threshold_raises(penalty):
    with pytest.raises(ValueError, match="not elementwise"):
        br.bayes_estimate(br.Normal(np.full(40, 100), 15), lambda d, a: (d - a) ** 2 + 1000 * penalty(d, a))


def test_loss_may_validate_whole_array():
    def loss(d, a):
        if np.any(np.abs(d) > 1e4):
            raise ValueError("d must be within 1e4 of zero.")
        return (d - a) ** 2

    assert br.expected_loss(DEMAND, loss, 100).value == pytest.approx(15**2, rel=1e-10)


def test_integer_args_do_not_overflow_and_still_index():
    def loss(t, a, people, tariff):
        return (t - a) ** 2 + a * np.array([1e-21, 2e-21])[tariff] * people**3

    result = br.bayes_estimate(br.Normal([5, 5], 1), loss, args=([10_000_000, 20_000_000], [1, 0]))
    np.testing.assert_allclose(result.action, [5 - 2 / 2, 5 - 8 / 2], atol=1e-6)  # the stated accuracy


def test_mcse_ignores_rounding_in_mean_of_equal_losses():
    def loss(total, action):
        return 0.1 + (np.abs(total - 1) < 1e-9)

    with pytest.warns(ThinTailWarning, match="the same at all"):
        result = br.expected_loss(br.Normal([0, 0], 1), loss, 0, transform=lambda t: t.sum(axis=-1), random_seed=1)
    assert result.mcse > 2e-9 * stats.norm.pdf(1, scale=np.sqrt(2))


def test_prob_best_is_at_most_one():
    choice = br.decide(np.linspace(0, 1, 4000), lambda t, extra: t + extra, [0, 1])
    assert choice.table["prob_best"].max() <= 1
