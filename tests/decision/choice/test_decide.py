import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, signal, stats

import bayesrule as br
from bayesrule.models.base import get_named_posterior
from bayesrule.numerics.autocorrelation import estimate_mean_mcse
from tests.support import NORMAL_MODEL

FIRST_COLUMNS = ["expected_loss", "mcse", "prob_best"]

ARMS = br.BetaBinomialModel([12, 15], 100)
# The mean of the larger rate is the integral of the probability that it exceeds x.
EVPI = integrate.quad(lambda x: 1 - stats.beta.cdf(x, [13, 16], [89, 86]).prod(), 0, 1)[0] - 16 / 102


def compute_arm_loss(theta, arm):
    return -theta[:, arm]


def compute_purchase_loss(mu, action):
    return action * (2 - mu)


def test_decide_matches_exact_values_for_two_arms():
    result = br.decide(ARMS, compute_arm_loss, [0, 1], random_seed=0)
    assert (result.action, result.too_close) == (1, False)
    assert result.evpi == pytest.approx(EVPI, abs=5 * result.evpi_mcse)
    np.testing.assert_allclose(
        result.table["expected_loss"], [-13 / 102, -16 / 102], atol=5 * result.table["mcse"].max()
    )
    assert result.table["prob_best"][1] == pytest.approx(stats.beta(16, 86).expect(stats.beta(13, 89).cdf), abs=0.003)


def test_decide_reports_equal_arms_as_too_close():
    equal_arms = br.BetaBinomialModel([12, 12], 100)
    assert br.decide(equal_arms, compute_arm_loss, [0, 1], random_seed=0).too_close
    assert br.decide(equal_arms.exact_draws(random_seed=0), compute_arm_loss, [0, 1]).too_close


def test_decide_reports_too_close_for_noisy_third_action():
    noise = np.random.default_rng(0).normal(size=(1, 400))
    costs = {"best": (0, 0), "next": (0.01, 0), "noisy": (0.02, 1)}  # the last has an error of 0.05
    assert br.decide(noise - noise.mean(), lambda theta, cost: cost[0] + cost[1] * theta, costs).too_close


def test_evsi_is_nondecreasing_in_n():
    result = br.evsi(
        br.BetaBinomialModel(1, 8), lambda p, a: a * (0.2 - p), [0, 1], [300, 301, 302, 303], random_seed=0
    )
    assert (np.diff(result.value) >= 0).all()


def test_decide_accepts_named_actions_constant_costs_and_scalar_losses():
    result = br.decide(
        NORMAL_MODEL,
        lambda mu, cover: 1.0 if cover else (5 if mu > 3 else 0),
        {"insure": True, "risk it": False},
        random_seed=0,
    )
    assert result.action == "insure"
    assert result.table["expected_loss"]["risk it"] == pytest.approx(5 * stats.norm(2.4, 0.8**0.5).sf(3), abs=1e-3)
    with pytest.raises(ValueError, match="one number a draw"):
        br.decide(ARMS, lambda theta, arm: -theta[:, arm].mean(), [0, 1])


def test_evsi_matches_beta_binomial_sum():
    def compute_evsi(n):
        k = np.arange(n + 1)
        probabilities = np.outer(stats.betabinom.pmf(k, n, 13, 89), stats.betabinom.pmf(k, n, 16, 86))
        return (probabilities * np.maximum.outer(13 + k, 16 + k)).sum() / (102 + n) - 16 / 102

    result = br.evsi(ARMS, compute_arm_loss, [0, 1], [0, 10, 100, 1000], random_seed=0)
    np.testing.assert_allclose(
        result.value, [0, compute_evsi(10), compute_evsi(100), compute_evsi(1000)], atol=0.01 * EVPI
    )
    assert (np.diff(result.value) > 0).all()


def compute_normal_gain(sd, distance=0.4):
    return sd * stats.norm.pdf(distance / sd) - distance * stats.norm.sf(distance / sd)


def test_evsi_matches_formula_for_normal_mean():
    n = np.array([1, 10, 1000])
    expected = compute_normal_gain(0.8 / np.sqrt(0.8 + 4 / n))
    np.testing.assert_allclose(
        br.evsi(NORMAL_MODEL, compute_purchase_loss, [0, 1], n, random_seed=0).value,
        expected,
        atol=0.01 * compute_normal_gain(0.8**0.5),
    )
    with pm.Model() as pymc_model:
        pm.Normal("y", pm.Normal("m", 0, 2), 2, observed=[1, 2, 3, 6])
    assert br.evsi(pymc_model, compute_purchase_loss, [0, 1], 10, random_seed=0).value == pytest.approx(
        expected[1], abs=0.01 * compute_normal_gain(0.8**0.5)
    )


def test_evsi_matches_formula_with_unknown_sigma():
    y = np.array([1, 2, 3, 6, 4, 2, 1, 0])

    def compute_evsi(fraction):  # the next posterior mean is a Student t about the present one
        return stats.t(7, y.mean(), stats.sem(y) * fraction**0.5).expect(lambda mean: 2 - mean, ub=2)

    assert br.evsi(br.NormalMeanModel(y), compute_purchase_loss, [0, 1], 5, random_seed=0).value == pytest.approx(
        compute_evsi(5 / 13), abs=0.01 * compute_evsi(1)
    )


def test_future_posteriors_average_to_current_posterior():
    model, rng = br.NormalMeanModel([1, 2, 3, 6, 4, 2, 1, 0]), np.random.default_rng(0)
    inner = stats.norm.ppf((np.arange(200) + 0.5) / 200)[:, None].repeat(2, axis=1)
    precision = (
        get_named_posterior(model).posterior.simulate_preposterior(
            np.full(2, 3.0), *np.split(rng.normal(size=(10_000, 4)), 2, 1), inner
        )[..., 1]
        ** -2
    ).mean(axis=1)
    expected = model.posterior.alpha / model.posterior.beta
    assert precision.mean() == pytest.approx(expected, abs=4 * stats.sem(precision))


def test_evsi_rejects_regression():
    with pytest.raises(ValueError, match="regression"):
        br.evsi(br.LinearModel(np.eye(2), [1, 2], 1), compute_arm_loss, [0, 1], 5)


def build_insurance_loss(premium, damage):
    return lambda x, action: premium if action == "insure" else damage(x)


INSURANCE_ACTIONS = ["insure", "skip"]
STANDARD, sf = br.Normal(0, 1), stats.norm.sf


def test_decide_sums_rare_point_mass():
    result = br.decide(
        br.Discrete([0, 1], [1 - 2e-6, 2e-6]), build_insurance_loss(50, lambda x: 1e8 * x), INSURANCE_ACTIONS
    )
    assert (result.action, result.too_close, result.evpi_mcse) == ("insure", False, 0)
    np.testing.assert_allclose(result.table[FIRST_COLUMNS], [[50, 0, 2e-6], [200, 0, 1 - 2e-6]], rtol=1e-12)
    assert result.evpi == pytest.approx(50 * (1 - 2e-6), rel=1e-12)


def test_decide_sums_discrete_vectors():
    loss = build_insurance_loss(50, lambda x: 1e8 * (x.sum("dim_0") > 9))
    result = br.decide(stats.binom([5, 5], 0.3), loss, INSURANCE_ACTIONS)
    np.testing.assert_allclose(result.table.loc["skip", FIRST_COLUMNS], [1e8 * 0.3**10, 0, 1 - 0.3**10], rtol=1e-12)
    rows = br.Discrete([[0, 1], [5, 5], [9, 9]], [1, 1e-6, 0])
    result = br.decide(rows, build_insurance_loss(50, lambda x: 1e8 * (x[:, 0] > 4)), INSURANCE_ACTIONS)
    assert result.table["expected_loss"]["skip"] == pytest.approx(100 / (1 + 1e-6), rel=1e-12)


@pytest.mark.parametrize(("low", "high"), [(4.7, np.inf), (0.31, 0.310001)])
@pytest.mark.parametrize(
    "damage",
    [
        lambda x, low, high: 1e8 * (x > low) * (x < high),
        lambda x, low, high: 1e8 if low < x < high else 0,
        lambda x, low, high: xr.where((x > low) & (x < high), 1e8, 0),
        lambda x, low, high: xr.full_like(x, 1e8).where(x > low, 0).where(x < high, 0),
        lambda x, low, high: np.where((x.values > low) & (x.values < high), 1e8, 0),
    ],
    ids=["arithmetic", "if", "xr.where", "methods", "values"],
)
def test_decide_integrates_threshold_on_scalar(damage, low, high):
    result = br.decide(STANDARD, build_insurance_loss(20, lambda x: damage(x, low, high)), INSURANCE_ACTIONS)
    probability = sf(low) - sf(high)
    # Thresholds are located to 1e-12, which is a millionth of the narrow window.
    np.testing.assert_allclose(
        result.table[FIRST_COLUMNS], [[20, 0, probability], [1e8 * probability, 0, 1 - probability]], rtol=1e-5
    )
    assert (result.evpi, result.evpi_mcse) == (pytest.approx(20 * (1 - probability), rel=1e-9), 0)


@settings(max_examples=5, derandomize=True, deadline=None)
@given(st.lists(st.integers(-40, 40), min_size=2, max_size=6, unique=True), st.sampled_from([3, 30]))
def test_decide_matches_scipy_for_squared_loss(tenths, nu):
    guesses, distribution = np.sort(tenths) / 10, stats.t(nu)
    result = br.decide(br.StudentT(nu, 0, 1), lambda x, guess: (x - guess) ** 2, guesses)
    edges = [-np.inf, *(guesses[1:] + guesses[:-1]) / 2, np.inf]
    np.testing.assert_allclose(result.table["expected_loss"], distribution.var() + guesses**2, rtol=1e-8)
    np.testing.assert_allclose(result.table["prob_best"], np.diff(distribution.cdf(edges)), atol=1e-9)
    min_loss = sum(
        distribution.expect(lambda x, guess=guess: (x - guess) ** 2, lb=low, ub=high)
        for guess, low, high in zip(guesses, edges, edges[1:], strict=False)
    )
    assert result.evpi == pytest.approx(
        distribution.var() + np.min(guesses**2) - min_loss, abs=1e-6
    )  # SciPy's own accuracy


def test_decide_divides_prob_best_between_ties():
    result = br.decide(STANDARD, lambda x, side: np.maximum(side * x - 1, 0), [-1, 1])
    assert result.too_close
    np.testing.assert_allclose(result.table["prob_best"], 0.5)


def test_decide_avoids_infinite_expected_loss():
    result = br.decide(br.StudentT(2, 0, 1), build_insurance_loss(1e6, lambda x: x**2), INSURANCE_ACTIONS)
    assert (result.action, result.table["expected_loss"]["skip"]) == ("insure", np.inf)


def test_decide_accepts_loss_that_is_random_or_mutates_draws():
    rng = np.random.default_rng(0)
    result = br.decide(
        STANDARD, build_insurance_loss(3, lambda x: rng.normal(x) ** 2), INSURANCE_ACTIONS, random_seed=0
    )
    assert result.table["expected_loss"]["skip"] == pytest.approx(2, abs=4 * result.table["mcse"]["skip"])

    def compute_shifted_loss(theta, arm):
        theta -= 1
        return -theta[:, arm]

    result = br.decide(br.Normal([1, 2], 1), compute_shifted_loss, [0, 1], random_seed=0)
    np.testing.assert_allclose(result.table["expected_loss"], [0, -1], atol=1e-12)  # antithetic draws cancel


def test_decide_finds_rare_loss_of_vector():
    loss = build_insurance_loss(20, lambda x: 1e8 * (x.sum("dim_0") > 4.7 * 2))
    result = br.decide(br.Normal(np.zeros(4), 1), loss, INSURANCE_ACTIONS, random_seed=0)
    value, error, prob_best = result.table.loc["skip", FIRST_COLUMNS]
    assert (result.action, value) == ("insure", pytest.approx(1e8 * sf(4.7), abs=4 * error))
    assert error < 0.05 * value
    assert 1 - prob_best == pytest.approx(value / 1e8)
    assert result.table["mcse"]["insure"] == 0


def test_decide_finds_rare_regret():
    result = br.decide(br.Normal([0, 5], 0.5**0.5), compute_arm_loss, [0, 1], random_seed=0)
    assert result.evpi == pytest.approx(compute_normal_gain(1, 5), abs=4 * result.evpi_mcse)
    assert result.evpi_mcse < 0.1 * result.evpi


def test_decide_reports_positive_mcse_for_unsampled_loss():
    result = br.decide(
        br.Normal([0, 0], 1), build_insurance_loss(20, lambda x: 1.0 * (x[:, 0] > 35)), INSURANCE_ACTIONS, random_seed=0
    )
    assert result.table["mcse"]["skip"] > 0
    assert result.evpi_mcse > 0


@pytest.mark.parametrize("source", [ARMS, STANDARD, ARMS.exact_draws(random_seed=0), br.Discrete([[0, 1], [2, 5]])])
def test_decide_rejects_loss_that_mixes_draws(source):
    def compute_regret(theta, arm):
        return theta.max() - (theta[:, arm] if theta.ndim > 1 else theta)

    with pytest.raises(ValueError, match="mixes draws"):
        br.decide(source, compute_regret, [0, 1])


def test_mixed_draws_error_has_working_remedy():
    with pytest.raises(ValueError, match=r't\.max\("group"\)'):
        br.evsi(TRIAL, lambda theta, arm: theta.max() - theta.sel(group=arm), ["A", "B"], 10)
    result = br.decide(TRIAL, lambda theta, arm: theta.max("group") - theta.sel(group=arm), ["A", "B"], random_seed=0)
    assert result.table["expected_loss"]["B"] == pytest.approx(result.evpi)


@pytest.mark.parametrize("source", [STANDARD, br.Normal([0, 0], 1)])
def test_decide_memory_is_independent_of_action_count(source):
    def compute_distance(x, action):
        return np.abs((x[:, 0] if x.ndim > 1 else x) - action)

    tracemalloc.start()
    result = br.decide(source, compute_distance, np.linspace(-3, 3, 101), random_seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.action == 0
    assert peak < 20e6  # a table of losses would take 53 MB


TRIAL = br.BetaBinomialModel({"A": 120, "B": 145}, 2400)


def compute_revenue_loss(theta, arm):
    return -1e6 * theta.sel(group=arm)


def compute_trial_evsi(n_a, n_b):
    """Return the EVSI, by a sum over every pair of counts."""
    means, masses = [], []
    for wins, n in ((120, n_a), (145, n_b)):
        means.append(1e6 * (wins + 1 + np.arange(n + 1)) / (2402 + n))
        masses.append(stats.betabinom(n, wins + 1, 2401 - wins).pmf(np.arange(n + 1)))
    return masses[0] @ np.maximum(means[0][:, None] - means[1], 0) @ masses[1]


@pytest.mark.parametrize(
    ("n", "sizes"),
    [(1000, (1000, 1000)), ({"B": 9000, "A": 1000}, (1000, 9000)), (pd.Series({"B": 0, "A": 900}), (900, 0))],
)
def test_evsi_matches_sum_when_choice_rarely_changes(n, sizes):
    result = br.evsi(TRIAL, compute_revenue_loss, ["A", "B"], n, random_seed=0)
    assert result.value == pytest.approx(compute_trial_evsi(*sizes), abs=4 * result.mcse)
    assert result.mcse < 0.15 * result.value


def test_evsi_accepts_design_by_group():
    model = br.NormalMeanModel([0.0, 0.4], sigma=1, groups=["a", "b"])
    result = br.evsi(model, lambda mu, arm: -mu.sel(group=arm), ["a", "b"], {"b": 0, "a": 3}, random_seed=0)
    assert result.value == pytest.approx(compute_normal_gain(0.75**0.5), abs=4 * result.mcse)


def test_evsi_distinguishes_designs_from_groups_in_n():
    assert br.evsi(TRIAL, compute_revenue_loss, ["A", "B"], [0, 0]).value.dims == ("n",)
    assert br.evsi(TRIAL, compute_revenue_loss, ["A", "B"], pd.Series([0, 0])).value.dims == ("n",)
    assert br.evsi(ARMS, compute_arm_loss, [0, 1], pd.Series([0, 0]).to_dict()).value == 0
    with pytest.raises(ValueError, match=r"n\.to_dict"):
        br.evsi(ARMS, compute_arm_loss, [0, 1], pd.Series([10, 20]))
    with pytest.raises(ValueError, match="Missing from n: 'B'"):
        br.evsi(TRIAL, compute_revenue_loss, ["A", "B"], {"A": 10, "C": 20})
    with pytest.raises(ValueError, match="no groups"):
        br.evsi(NORMAL_MODEL, compute_purchase_loss, [0, 1], {"A": 10})


def test_evsi_matches_quadrature_for_rare_loss():
    result = br.evsi(
        br.NormalMeanModel([0.0], sigma=1),
        build_insurance_loss(20, lambda mu: 1e8 * (mu > 4.7)),
        INSURANCE_ACTIONS,
        1,
        0,
    )
    sd = 0.5**0.5  # of the next posterior, and of its mean
    after = stats.norm(0, sd).expect(lambda mean: min(20, 1e8 * sf(4.7, mean, sd)))
    assert result.value == pytest.approx(20 - after, abs=4 * result.mcse)
    assert result.mcse < 0.2


def test_mcse_allows_for_correlated_chains(monkeypatch):
    rng = np.random.default_rng(0)
    drift = signal.lfilter([0.19**0.5], [1, -0.9], rng.normal(size=(200, 1, 1000)))
    independent = rng.normal(size=(200, 16, 1000))
    correlated = independent + 0.3 * drift
    # The spread of 200 means is known to 5%.
    assert estimate_mean_mcse(correlated).mean() == pytest.approx(correlated.mean(axis=(1, 2)).std(), rel=0.2)
    adjusted_error = estimate_mean_mcse(independent).mean()
    monkeypatch.setattr("bayesrule.numerics.autocorrelation.DEPENDENCE_TEST_LEVEL", 0)
    assert (
        adjusted_error < 1.03 * estimate_mean_mcse(independent).mean()
    )  # a few in a hundred are raised, by about a third


@pytest.mark.filterwarnings("error")
def test_decide_finds_rare_infinite_loss():
    loss = build_insurance_loss(3, lambda x: np.where(x[:, 0] > 5, np.inf, 0))
    result = br.decide(br.Normal([0, 0], 1), loss, INSURANCE_ACTIONS, random_seed=0)
    assert (result.action, result.table["expected_loss"]["skip"]) == ("insure", np.inf)
