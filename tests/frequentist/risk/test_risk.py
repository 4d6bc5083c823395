"""Risk and Bayes risk against theory. A simulated value must lie within four of its standard errors."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import bayesrule as br
from bayesrule import losses, rules
from bayesrule.experiments import Binomial, Linear, NormalMean
from reference_models.losses import compute_pinball_loss, compute_squared_loss
from tests.support import RIDGE_COV, RIDGE_MEAN, X, Y, wrap_as_function

SQUARED, UNIT, TEN = losses.Squared(), NormalMean(1), Linear(np.eye(10), 1)
MEDIAN = rules.OnSample(lambda y: np.median(y, axis=-1))
# The median of five uniform values is Beta(3, 3).
VARIANCE_OF_MEDIAN = stats.beta(3, 3).expect(lambda u: stats.norm.ppf(u) ** 2)


def assert_within_mcse(result, expected):
    assert np.all(np.abs(result.value - expected) <= 4 * result.mcse)
    assert np.all(result.mcse <= 0.01 * result.value)


@given(st.integers(1, 300), st.floats(0, 1), st.floats(-1, 1))
def test_risk_of_linear_binomial_rule(n, slope, intercept):
    theta = np.array([0, 0.3, 1])
    result = br.risk(lambda x: slope * x / n + intercept, Binomial(n), SQUARED, theta)
    bias, variance = (slope - 1) * theta + intercept, slope**2 * theta * (1 - theta) / n
    np.testing.assert_allclose(
        [result.value, result.bias, result.variance], [bias**2 + variance, bias, variance], atol=1e-12
    )


def test_risk_accepts_scalar_and_table_rules():
    coin, table = Binomial(40), [(x / 40) ** 20 for x in range(41)]
    expected = stats.binom(40, 0.9).pmf(range(41)) @ (np.array(table) - 0.9) ** 2
    for rule in (
        lambda x: table[x],
        lambda x: np.array(table)[x],
        lambda x: x**20 / 40**20,
        lambda x: math.pow(x / 40, 20),
    ):
        assert br.risk(rule, coin, compute_squared_loss, 0.9).value == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("rule", [lambda x: x * (np.abs(x) > 2), lambda x: x if abs(x) > 2 else 0])
def test_risk_of_hard_thresholding(rule):
    theta, normal = np.linspace(-4, 4, 21), stats.norm
    low, high = -2 - theta, 2 - theta
    expected = (
        1 + (theta**2 - 1) * (normal.cdf(high) - normal.cdf(low)) + high * normal.pdf(high) - low * normal.pdf(low)
    )
    np.testing.assert_allclose(br.risk(rule, NormalMean(2, 4), SQUARED, theta).value, expected, rtol=1e-8)


def test_risk_of_median_of_five():
    result = br.risk(MEDIAN, NormalMean(1, 5), SQUARED, 0, random_seed=0)
    assert_within_mcse(result, VARIANCE_OF_MEDIAN)
    assert br.risk(
        rules.OnSample(lambda y: sorted(y)[2]), NormalMean(1, 5), SQUARED, 0, random_seed=0
    ).value == pytest.approx(result.value)


def test_least_squares_is_unbiased_with_minimum_variance():
    experiment = Linear(X, 2)
    result, variance = (
        br.risk(rules.mle(experiment), experiment, SQUARED, [1, 2], random_seed=0),
        4 * np.trace(np.linalg.inv(X.T @ X)),
    )
    assert_within_mcse(result, variance)
    np.testing.assert_allclose(result.bias, 0, atol=1e-12)  # antithetic draws cancel exactly
    assert result.variance == pytest.approx(result.value)
    assert br.cramer_rao(experiment, [1, 2]) == pytest.approx(variance)
    from_rows = rules.OnSample(lambda y: y @ np.linalg.pinv(X).T)
    assert (
        br.compare(from_rows, rules.mle(experiment), experiment, SQUARED, [[1, 2]], random_seed=0).dominant == "neither"
    )
    ones = Linear(np.ones((5, 1)), 2)
    assert_within_mcse(br.risk(rules.mle(ones), ones, SQUARED, [3], random_seed=0), 4 / 5)
    assert br.risk(lambda x: x, NormalMean(2, 5), SQUARED, 3).value == pytest.approx(4 / 5)


def test_risk_mcse_matches_spread_of_replicates():
    many = Linear(np.eye(20), 1)
    results = [br.risk(rules.mle(many), many, SQUARED, np.zeros(20), random_seed=seed) for seed in range(50)]
    scores = np.array([(result.value - 20) / result.mcse for result in results])
    # The root mean square of 50 standard scores has a standard error of 0.1.
    assert np.sqrt(np.mean(scores**2)) == pytest.approx(1, abs=0.35)


def test_risk_of_james_stein():
    assert_within_mcse(
        br.risk(rules.james_stein(TEN, positive_part=False), TEN, SQUARED, np.zeros(10), random_seed=0), 2
    )
    positive_part_risk = stats.chi2(10).expect(lambda length: (1 - 8 / length) ** 2 * length, lb=8)
    assert_within_mcse(br.risk(rules.james_stein(TEN), TEN, SQUARED, np.zeros(10), random_seed=0), positive_part_risk)
    unvectorised = br.risk(lambda x: max(0, 1 - 8 / np.sum(x**2)) * x, TEN, SQUARED, np.ones(10), random_seed=0)
    assert unvectorised.value == pytest.approx(
        br.risk(rules.james_stein(TEN), TEN, SQUARED, np.ones(10), random_seed=0).value
    )


def test_only_berger_james_stein_dominates_with_unequal_variances():
    uneven = Linear(np.diag([1, 10, 10]), 1)
    assert (
        br.compare(rules.james_stein(uneven), rules.mle(uneven), uneven, SQUARED, [3, 0, 0], random_seed=0).dominant
        != "second"
    )
    assert br.compare(rules.james_stein(uneven), rules.mle(uneven), uneven, SQUARED, random_seed=0).dominant == "first"

    def apply_textbook_rule(x):
        return x * (1 - 1 / np.sum(x**2 * [1, 100, 100], axis=-1, keepdims=True))

    assert (
        br.compare(apply_textbook_rule, rules.mle(uneven), uneven, SQUARED, [3, 0, 0], random_seed=0).dominant
        == "second"
    )


def test_risk_uses_common_random_numbers_for_any_n_jobs():
    theta = np.outer([0, 1, 5], np.ones(10))
    result = br.risk(rules.mle(TEN), TEN, SQUARED, theta, random_seed=0)
    assert np.ptp(result.value.values) < 1e-12
    assert br.risk(rules.mle(TEN), TEN, SQUARED, theta, random_seed=0, n_jobs=2).value.equals(result.value)


def test_unbiased_estimate_of_squared_norm_is_dominated():
    def compute_squared_norm(theta):
        return np.sum(theta**2, axis=-1)

    def estimate_unbiased(x):
        return compute_squared_norm(x) - 10

    result = br.risk(estimate_unbiased, TEN, SQUARED, np.ones(10), transform=compute_squared_norm, random_seed=0)
    assert_within_mcse(result, 60)
    assert abs(result.bias) < 4 * np.sqrt(20 / 8000)
    assert br.cramer_rao(TEN, np.ones(10), compute_squared_norm) == pytest.approx(40)
    assert (
        br.compare(
            lambda x: np.maximum(estimate_unbiased(x), 0),
            estimate_unbiased,
            TEN,
            SQUARED,
            transform=compute_squared_norm,
            random_seed=0,
        ).dominant
        == "first"
    )


def test_bayes_rule_beats_unbiased_rule_for_tail_probability():
    coin, theta, tail = Binomial(50), np.array([0.4, 0.5, 0.6]), lambda theta: stats.binom.sf(24, 50, theta)
    result = br.risk(lambda x: x >= 25, coin, SQUARED, theta, transform=tail)
    np.testing.assert_allclose([result.bias, result.value], [0 * theta, tail(theta) * (1 - tail(theta))], atol=1e-12)
    bayes = br.bayes_rule(coin, br.Beta(1, 1), SQUARED, transform=tail)
    assert bayes(20) == pytest.approx(stats.betabinom(50, 21, 31).sf(24))
    assert (br.risk(bayes, coin, SQUARED, theta, transform=tail).value < result.value).all()


def test_cramer_rao_matches_efficient_rules():
    theta = np.array([0.001, 0.3])
    variance = br.risk(lambda x: x / 10, Binomial(10), SQUARED, theta).variance
    np.testing.assert_allclose([br.cramer_rao(Binomial(10), theta), variance], [theta * (1 - theta) / 10] * 2)
    np.testing.assert_allclose(br.cramer_rao(Binomial(10), theta, math.log), (1 - theta) / theta / 10, rtol=1e-7)
    variance = br.risk(lambda x: x, NormalMean(2, 5), SQUARED, 1).variance
    assert [br.cramer_rao(NormalMean(2, 5), 1), variance] == pytest.approx([4 / 5] * 2)


@pytest.mark.parametrize("loss", [SQUARED, compute_pinball_loss, losses.Linex(1)], ids=["squared", "plain", "linex"])
@pytest.mark.parametrize(
    ("experiment", "prior"),
    [
        (Binomial(6), br.Beta(2, 3)),
        (Binomial(6), br.Discrete([0.1, 0.5, 0.8], [1, 2, 3])),
        (NormalMean(2, 3), br.Normal(1, 2)),
        (UNIT, br.Discrete([-1, 2])),
    ],
    ids=repr,
)
def test_bayes_rule_minimises_bayes_risk(experiment, prior, loss):
    rule = br.bayes_rule(experiment, prior, loss)
    best, fast_rule = br.bayes_risk(rule, experiment, loss, prior).value, rule.fast or rule.apply
    for perturbation in (lambda x: 0.01, lambda x: -0.01, lambda x: 0.05 * (x >= 2)):
        assert (
            br.bayes_risk(
                lambda x, perturbation=perturbation: fast_rule(np.asarray(x, float)) + perturbation(x),
                experiment,
                loss,
                prior,
            ).value
            > best
        )


def test_bayes_risk_is_average_of_risk():
    coin, prior, counts = Binomial(6), stats.beta(2, 3), np.arange(7)
    average = integrate.quad(
        lambda t: stats.binom.pmf(counts, 6, t) @ compute_pinball_loss(t, counts / 6) * prior.pdf(t),
        0,
        1,
        points=counts / 6,
    )[0]
    assert br.bayes_risk(lambda x: x / 6, coin, compute_pinball_loss, br.Beta(2, 3)).value == pytest.approx(
        average, rel=1e-9
    )
    assert br.bayes_risk(rules.linear(0.5), NormalMean(2, 4), SQUARED, br.Normal(2, 3)).value == pytest.approx(
        0.25 + 13 / 4
    )
    assert_within_mcse(
        br.bayes_risk(MEDIAN, NormalMean(1, 5), SQUARED, br.Normal(0, 1), random_seed=0), VARIANCE_OF_MEDIAN
    )


def test_bayes_risk_resolves_threshold_under_wide_prior():
    def apply_threshold(x):
        return x * (np.abs(x) > 2)

    # The prior is flat over the few standard errors where the risk is not 1, and the excess integrates to 16 / 3.
    expected = 1 + 16 / 3 * stats.norm(300, 1000).pdf(0)
    assert br.bayes_risk(apply_threshold, UNIT, SQUARED, br.Normal(300, 1000)).value == pytest.approx(
        expected, rel=1e-7
    )


def test_bayes_rule_for_regression_matches_theory():
    experiment, prior, fitted = Linear(X, 1), br.Normal(0, 1), np.linalg.lstsq(X, Y)[0]
    sd = np.sqrt(np.diag(RIDGE_COV))
    for loss in (SQUARED, losses.Quadratic(np.eye(2)), wrap_as_function(losses.ZeroOne(0.3))):
        np.testing.assert_allclose(br.bayes_rule(experiment, prior, loss)(fitted), RIDGE_MEAN, atol=1e-6)
    np.testing.assert_allclose(rules.ridge(Linear(X, 3), 1)(fitted), RIDGE_MEAN)
    np.testing.assert_allclose(
        br.bayes_rule(experiment, prior, compute_pinball_loss)(fitted), stats.norm(RIDGE_MEAN, sd).ppf(0.9)
    )
    np.testing.assert_allclose(
        br.bayes_rule(experiment, br.Normal(1, 1), SQUARED)(fitted), RIDGE_MEAN + RIDGE_COV.sum(axis=1)
    )
    assert_within_mcse(
        br.bayes_risk(rules.ridge(experiment, 1), experiment, SQUARED, prior, random_seed=0), np.trace(RIDGE_COV)
    )
    window = losses.ZeroOne(0.3)
    assert_within_mcse(
        br.bayes_risk(br.bayes_rule(experiment, prior, window), experiment, window, prior, random_seed=0),
        2 * stats.norm.sf(0.3 / sd).sum(),
    )
    total = br.bayes_rule(experiment, prior, SQUARED, transform=lambda t: t.sum(axis=-1))
    assert total(fitted) == pytest.approx(RIDGE_MEAN.sum())
    two = br.bayes_rule(experiment, br.Discrete([[1, 1], [1, 2]]), SQUARED)
    odds = np.exp(-0.5 * (np.sum((Y - X @ [1, 2]) ** 2) - np.sum((Y - X @ [1, 1]) ** 2)))
    np.testing.assert_allclose(two(fitted), [1, 1 + odds / (1 + odds)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: br.risk(lambda x: x, Binomial(5), SQUARED, [0.5, 1.5]), "theta must be between 0 and 1"),
        (lambda: br.risk(lambda x: x / x, Binomial(5), SQUARED, 0.5), "rule returned NaN"),
        (lambda: br.risk(np.sqrt, UNIT, SQUARED, 1), "rule returned NaN"),
        (lambda: br.risk(lambda x: [x, x], Binomial(5), SQUARED, 0.5), "shape"),
        (lambda: br.risk(lambda x: x[..., :2], TEN, SQUARED, np.zeros(10)), "shape"),
        (lambda: br.risk(rules.mle(Binomial(9)), Binomial(5), SQUARED, 0.5), "built for"),
        (lambda: br.risk(rules.mle(TEN), TEN, SQUARED, np.zeros(3)), "shape"),
        (lambda: br.bayes_risk(lambda x: x, UNIT, SQUARED, br.Flat()), "improper"),
        (lambda: br.bayes_rule(Binomial(5), br.Discrete([0.5, 2]), SQUARED), "between 0 and 1"),
        (lambda: Linear(X[:, [0, 0]], 1), "full column rank"),
        (lambda: rules.james_stein(Linear(X, 1)), "at least 3"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
