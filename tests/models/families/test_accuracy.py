"""Known answers, ill-conditioned data, and properties that must hold for any data."""

import mpmath as mp
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

import bayesrule as br
from reference_models.public_data import read_nist_dataset
from tests.support import NORMAL_MODEL, RIDGE_COV, RIDGE_MEAN, RIDGE_MODEL, X, Y

seeds = st.integers(0, 2**32)


def simulate_regression(seed, rows=12, width=3):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, width)), rng.normal(size=rows)


def count_correct_digits(result, certified):
    return -np.log10(np.abs(np.asarray(result) / certified - 1).max() + 1e-16)


def test_posteriors_match_worked_examples():
    assert (NORMAL_MODEL.posterior.mu, NORMAL_MODEL.posterior.sigma) == pytest.approx((2.4, 0.8**0.5), abs=1e-10)
    np.testing.assert_allclose(RIDGE_MODEL.posterior.mean(), RIDGE_MEAN)
    np.testing.assert_allclose(RIDGE_MODEL.posterior.cov(), RIDGE_COV)
    assert RIDGE_MODEL.log_evidence == pytest.approx(
        stats.multivariate_normal(cov=np.eye(4) + X @ X.T).logpdf(Y), abs=1e-10
    )
    np.testing.assert_allclose(br.LinearModel(X, Y[:, None], 1, RIDGE_MODEL.prior).posterior.mean(), RIDGE_MEAN)
    np.testing.assert_allclose(
        br.LinearModel(X, Y, 1, br.MvNormal(0, 4 * np.eye(2))).posterior.mu,
        np.linalg.solve(X.T @ X + np.eye(2) / 4, X.T @ Y),
    )
    unknown = br.LinearModel(X, Y, prior=br.NormalInverseGamma(0, 1, 3, 2)).posterior
    assert (unknown.alpha, unknown.beta) == pytest.approx((5, 2 + Y @ (Y - X @ RIDGE_MEAN) / 2))
    far = br.NormalMeanModel(1e8 + X[:, 1], prior=br.NormalInverseGamma(1e8, 1, 3, 2)).posterior
    assert (far.alpha, far.beta) == pytest.approx((5, 4.6), rel=1e-14)
    coin = br.BetaBinomialModel(7, 50, br.Beta(2, 2))
    assert coin.log_evidence == pytest.approx(stats.betabinom.logpmf(7, 50, 2, 2), abs=1e-10)


@given(st.floats(0.1, 50), st.floats(0.1, 50), st.integers(1, 1000), st.floats(0, 1))
def test_beta_posterior_mean_is_weighted_average(alpha, beta, n, fraction):
    x, weight = round(fraction * n), n / (n + alpha + beta)
    posterior = br.BetaBinomialModel(x, n, br.Beta(alpha, beta)).posterior
    assert (posterior.alpha, posterior.beta) == pytest.approx((alpha + x, beta + n - x))
    assert posterior.mean() == pytest.approx(weight * x / n + (1 - weight) * alpha / (alpha + beta))


@given(seeds, st.floats(0.1, 10), st.floats(0.1, 10))
def test_normal_posterior_adds_precisions(seed, sigma, tau):
    y = simulate_regression(seed)[1]
    posterior, precision = br.NormalMeanModel(y, sigma, br.Normal(3, tau)).posterior, 12 / sigma**2 + 1 / tau**2
    assert posterior.sigma**-2 == pytest.approx(precision)
    assert posterior.mu == pytest.approx((y.sum() / sigma**2 + 3 / tau**2) / precision)


@pytest.mark.parametrize(("name", "min_digits"), [("Filip", 7), ("Wampler3", 8.5), ("Norris", 11), ("NoInt1", 14)])
def test_linear_model_matches_nist_certified_values(name, min_digits):
    design, y, estimates, deviations = read_nist_dataset(name)
    distribution = br.LinearModel(design, y).marginal("beta")
    assert count_correct_digits(distribution.mu, estimates) >= min_digits
    assert count_correct_digits(np.sqrt(np.diag(distribution.scale)), deviations) >= min(min_digits, 13) - 0.5
    assert distribution.nu == len(y) - design.shape[1]


def test_exact_fit_requires_known_sigma():
    design, y, estimates, _ = read_nist_dataset("Wampler1")
    q, r = np.linalg.qr(design)
    householder = count_correct_digits(linalg.solve_triangular(r, q.T @ y), estimates)
    assert count_correct_digits(br.LinearModel(design, y, sigma=1).posterior.mu, estimates) >= householder - 0.5
    with pytest.raises(br.ImproperPosteriorError, match="fitted exactly"):
        _ = br.LinearModel(design, y).posterior


def test_flat_prior_intervals_match_least_squares():
    data = sm.datasets.longley.load_pandas()
    design = sm.add_constant(data.exog)
    model, fit = br.LinearModel(design, data.endog), sm.OLS(data.endog, design).fit(method="qr")
    close = {"rtol": 1e-7}  # Longley's condition number costs statsmodels about seven digits
    np.testing.assert_allclose(model.summary().iloc[:-1][["lower", "upper"]], fit.conf_int(), **close)
    frame = fit.get_prediction(design).summary_frame()
    np.testing.assert_allclose(model.predictive(design).interval(0.95)[1], frame["obs_ci_upper"], **close)
    np.testing.assert_allclose(
        model.predictive(design, mean_response=True).interval(0.95)[0], frame["mean_ci_lower"], **close
    )


@pytest.mark.parametrize(
    "design",
    [
        simulate_regression(0, 3, 7)[0],
        simulate_regression(0)[0][:, [0, 0, 1]],
        np.c_[np.ones(12), 1e9 + np.arange(12)],
        simulate_regression(0)[0] * [1e12, 1, 1e-12],
    ],
    ids=["wide", "duplicated", "offset", "scaled"],
)
def test_ill_conditioned_designs_match_multiprecision(design):
    y, tau = simulate_regression(1, len(design))[1], 1e3 if design.max() < 10 else 1e15
    with mp.workdps(80):
        A = mp.matrix(design.tolist())
        cov = (A.T * A + mp.eye(design.shape[1]) / mp.mpf(tau) ** 2) ** -1
        mean, sd = (
            [float(value) for value in cov * A.T * mp.matrix(y.tolist())],
            [float(mp.sqrt(cov[i, i])) for i in range(cov.rows)],
        )
    posterior = br.LinearModel(design, y, 1, br.Normal(0, tau)).posterior
    np.testing.assert_allclose(posterior.std(), sd, rtol=1e-9)
    np.testing.assert_allclose((posterior.mean().values - mean) / sd, 0, atol=1e-9)


def test_posterior_equals_prior_without_data():
    prior = br.NormalInverseGamma([1, 2], RIDGE_COV, 3, 2)
    model = br.LinearModel(np.empty((0, 2)), [], prior=prior)
    np.testing.assert_allclose(model.posterior.cov(), prior.cov())
    np.testing.assert_allclose(model.posterior.mu, [1, 2])
    assert model.log_evidence == pytest.approx(0, abs=1e-12)
    assert br.NormalMeanModel([], 1, br.Normal(1, 2)).posterior == br.Normal(1, 2)
    assert br.BetaBinomialModel(0, 0, br.Beta(2, 3)).posterior == br.Beta(2, 3)


@pytest.mark.parametrize("x", [0, 3 * 10**11, 10**12])
def test_evidence_is_accurate_for_trillion_trials(x):
    model = br.BetaBinomialModel(x, 10**12)
    assert model.log_evidence == pytest.approx(-np.log(1e12 + 1), abs=1e-9)  # a uniform prior makes all counts alike
    assert br.from_pymc(model.to_pymc()).marginal("theta") == model.posterior == br.Beta(x + 1, 10**12 - x + 1)


@given(seeds, st.lists(st.integers(0, 12), max_size=4), st.sampled_from([1e-12, 1.0, 1e12]), st.sampled_from([0, 1e9]))
def test_update_is_invariant_to_chunks_order_and_units(seed, cuts, scale, offset):
    design, y = simulate_regression(seed)
    design[:, 0], y = 1, np.round(8 * y)  # integers stay exact when offset
    expected = br.LinearModel(design, y).summary()
    first, *others = np.split(np.random.default_rng(seed).permutation(12), sorted(cuts))
    moved = (y + offset) * (scale if not offset else 1)
    model = br.LinearModel(design[first], moved[first])
    for rows in others:
        model = model.update(design[rows], moved[rows])
    result = model.summary() / (scale if not offset else 1)
    np.testing.assert_allclose(result["sd"], expected["sd"], rtol=1e-9)
    np.testing.assert_allclose(result["mean"] - [offset, 0, 0, 0], expected["mean"], atol=1e-9 + 1e-15 * offset)


@given(seeds)
def test_posterior_as_prior_matches_single_fit(seed):
    design, y = simulate_regression(seed)
    prior = br.NormalInverseGamma(0, 2, 3, 2)
    first, combined = br.LinearModel(design[:7], y[:7], prior=prior), br.LinearModel(design, y, prior=prior)
    second = br.LinearModel(design[7:], y[7:], prior=first.posterior)
    np.testing.assert_allclose(second.summary(), combined.summary(), atol=1e-10)
    assert first.log_evidence + second.log_evidence == pytest.approx(combined.log_evidence)
    assert first.predictive(design[7:]).logpdf(y[7:]) == pytest.approx(second.log_evidence)


def test_count_evidence_follows_chain_rule():
    first = br.BetaBinomialModel(2, 10, br.Beta(2, 3))
    expected = stats.betabinom(10, 2, 3).logpmf(2) + stats.betabinom(7, 4, 11).logpmf(5)
    assert first.update(5, 7).log_evidence == pytest.approx(expected)
    third = stats.betabinom(4, 9, 13).logpmf(1)
    assert first.update(5, 7).update(1, 4).log_evidence == pytest.approx(expected + third)
    assert first.predictive(7).logpmf(5) == pytest.approx(stats.betabinom(7, 4, 11).logpmf(5))


def test_from_summary_matches_model_of_sample():
    y, prior = simulate_regression(0)[1], br.NormalInverseGamma(0, 2, 3, 2)
    summarised, full = (
        br.NormalMeanModel.from_summary(y.mean(), 12, y.std(ddof=1), prior=prior),
        br.NormalMeanModel(y, prior=prior),
    )
    np.testing.assert_allclose(summarised.summary(), full.summary())
    assert summarised.log_evidence == pytest.approx(full.log_evidence)
    with pytest.raises(ValueError, match="pass sd="):
        _ = br.NormalMeanModel.from_summary(0, 12, sigma=1, prior=br.Normal(0, 1)).log_evidence


def test_normal_mean_predictive_matches_formula():
    y = simulate_regression(0)[1]
    expected = stats.t(11, y.mean(), y.std(ddof=1) * np.sqrt(1 + 1 / 12))
    assert br.NormalMeanModel(y).predictive().ppf(0.9) == pytest.approx(expected.ppf(0.9))
    assert NORMAL_MODEL.predictive().var() == pytest.approx(4.8)
    assert NORMAL_MODEL.predictive(mean_response=True).var() == pytest.approx(0.8)
    uneven = br.NormalMeanModel([1, 2], sigma=[1, 2])
    assert uneven.predictive(sigma=3).var() == pytest.approx(9.8)
    with pytest.raises(ValueError, match="give sigma="):
        uneven.predictive()


def test_predictive_draws_have_joint_covariance():
    draws = RIDGE_MODEL.predictive([[1, 5], [1, 6]]).rvs(40_000, random_seed=0).values
    expected = np.array([[1, 5], [1, 6]]) @ RIDGE_COV @ np.array([[1, 1], [5, 6]]) + np.eye(2)
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=5 * expected.max() * np.sqrt(2 / 40_000))


def test_predictive_of_single_row_is_scalar():
    formula_model = br.LinearModel.from_formula("y ~ x", {"y": Y, "x": X[:, 1]}, 1, br.Normal(0, 1))
    for distribution in (RIDGE_MODEL.predictive([1, 5]), formula_model.predictive({"x": 5})):
        assert isinstance(distribution, br.Normal)
        assert (distribution.mu, distribution.var()) == pytest.approx(
            (RIDGE_MEAN @ [1, 5], 1 + np.array([1, 5]) @ RIDGE_COV @ [1, 5])
        )


def test_large_predictive_avoids_dense_covariance():
    distribution = RIDGE_MODEL.predictive(np.tile([1, 5], (100_000, 1)))
    np.testing.assert_allclose(distribution.var(), 1 + np.array([1, 5]) @ RIDGE_COV @ [1, 5])
    assert distribution.rvs(2, random_seed=0).shape == (2, 100_000)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (
            br.LinearModel.from_formula("y ~ a + b + I(a - 2)", {"y": Y, "a": X[:, 1], "b": Y**2}, 1),
            r"Intercept.*\[a\].*a - 2.*collinear",
        ),
        (br.LinearModel(X * [1, 0], Y, 1), r"beta\[1\].*all zero"),
        (br.LinearModel(X[:1], Y[:1], 1), "too few observations"),
        (br.LinearModel(X[:2], Y[:2]), "too few observations to estimate sigma"),
        (br.NormalMeanModel([0.1, 0.1, 0.1]), "fitted exactly"),
        (br.NormalMeanModel([1, 2, 3], groups=list("aab")), r"mu\[b\]"),
        (br.LinearModel(X[:, [1, 1]], Y, 1, br.Normal(0, 1e20)), "prior is too wide"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_improper_posterior_error_names_cause(model, cause):
    with pytest.raises(br.ImproperPosteriorError, match=cause):
        _ = model.posterior
