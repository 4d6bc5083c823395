import pickle

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesrule as br

COVARIANCE = np.array([[2.0, 0.6], [0.6, 1.0]])
REFERENCE_PAIRS = [
    (br.Beta(3, 9), stats.beta(3, 9)),
    (br.Beta(0.5, 0.2), stats.beta(0.5, 0.2)),
    (br.Normal(1, 2), stats.norm(1, 2)),
    (br.StudentT(5, 1, 2), stats.t(5, 1, 2)),
    (br.InverseGamma(5, 3), stats.invgamma(5, scale=3)),
    (br.InverseGamma(5000, 3), stats.invgamma(5000, scale=3)),
    (br.SqrtInverseGamma(5, 3), stats.gengamma(5, -2, scale=3**0.5)),
    (br.GeneralizedGamma(2, 3, 1), stats.gamma(2, scale=3)),
    (br.LogGamma(2, 1, 3), stats.loggamma(2, 1, 3)),
    (br.BetaBinomial(20, 3, 9), stats.betabinom(20, 3, 9)),
    (br.Discrete([4, 1, 2], [5, 2, 3]), stats.rv_discrete(values=([1, 2, 4], [0.2, 0.3, 0.5]))),
]


@pytest.mark.parametrize(
    ("distribution", "reference"),
    REFERENCE_PAIRS,
    ids=lambda value: repr(value)[:24] if isinstance(value, br.Distribution) else "",
)
def test_univariate_methods_match_scipy(distribution, reference):
    q = np.array([0.01, 0.31, 0.8])
    x, method = reference.ppf(q), "logpmf" if hasattr(distribution, "logpmf") else "logpdf"
    tolerance = {"rtol": 1e-9}  # two double-precision formulas for the same number
    np.testing.assert_allclose(
        [distribution.mean(), distribution.std()], [reference.mean(), reference.std()], **tolerance
    )
    np.testing.assert_allclose(distribution.ppf(q), x, **tolerance)
    np.testing.assert_allclose(distribution.cdf(x), reference.cdf(x), **tolerance)
    np.testing.assert_allclose(distribution.sf(x[:2]), reference.sf(x[:2]), **tolerance)
    np.testing.assert_allclose(getattr(distribution, method)(x), getattr(reference, method)(x), **tolerance)
    np.testing.assert_allclose(distribution.interval(0.9), reference.interval(0.9), **tolerance)
    draws = distribution.rvs(20_000, random_seed=0).values
    # Hoeffding: an empirical CDF of 20,000 draws has an error of 0.02 with a probability under 1e-6.
    assert np.abs((draws[:, None] <= x).mean(axis=0) - reference.cdf(x)).max() < 0.02
    assert isinstance(distribution.mean(), float)
    assert pickle.loads(pickle.dumps(distribution)) == distribution
    with pytest.raises(AttributeError):
        distribution.alpha = 1


@pytest.mark.parametrize(
    ("distribution", "reference", "cov"),
    [
        (br.MvNormal([1, 2], COVARIANCE), stats.multivariate_normal([1, 2], COVARIANCE), COVARIANCE),
        (br.MvNormal([1, 2], [2, 3]), stats.multivariate_normal([1, 2], [2, 3]), np.diag([2, 3])),
        (br.MvStudentT(9, [1, 2], COVARIANCE), stats.multivariate_t([1, 2], COVARIANCE, 9), COVARIANCE * 9 / 7),
        (
            br.NormalInverseGamma([1, 2], COVARIANCE, 4.5, 9),
            stats.multivariate_t([1, 2], 2 * COVARIANCE, 9),
            2 * COVARIANCE * 9 / 7,
        ),
        (br.NormalInverseGamma([1, 2], 1, 4.5, 9), stats.multivariate_t([1, 2], 2, 9), 2 * np.eye(2) * 9 / 7),
    ],
)
def test_multivariate_methods_match_scipy(distribution, reference, cov):
    points = np.array([[0.0, 1], [3, 3], [1, -2]])
    np.testing.assert_allclose(distribution.logpdf(points), reference.logpdf(points), rtol=1e-12)
    np.testing.assert_allclose(distribution.cov(), cov, rtol=1e-12)
    np.testing.assert_allclose(distribution.std(), np.sqrt(np.diag(cov)), rtol=1e-12)
    # A sample variance of 50,000 of these draws has a standard error under 0.9% of the largest.
    np.testing.assert_allclose(np.cov(distribution.rvs(50_000, random_seed=0).values.T), cov, atol=0.045 * cov.max())


def test_normal_inverse_gamma_joint_density_integrates_to_marginal():
    distribution = br.NormalInverseGamma([1, 2], COVARIANCE, 3, 2)
    total = integrate.quad(lambda sigma: np.exp(distribution.logpdf([0, 1], sigma=sigma)), 0.01, 60)[0]
    assert total == pytest.approx(stats.multivariate_t([1, 2], COVARIANCE * 2 / 3, 6).pdf([0, 1]), rel=1e-7)


def test_beta_logpdf_is_accurate_at_huge_shapes():
    with mp.workdps(50):
        a, b, x = mp.mpf(3e11), mp.mpf(7e11), mp.mpf(0.3000005)
        exact = (a - 1) * mp.log(x) + (b - 1) * mp.log(1 - x) - mp.log(mp.beta(a, b))
    assert br.Beta(3e11, 7e11).logpdf(0.3000005) == pytest.approx(float(exact), abs=1e-8)


@pytest.mark.parametrize("distribution", [br.Beta(2e7, 9e8), br.Beta(2e9, 9e10), br.InverseGamma(2e6, 5)], ids=repr)
def test_cdf_matches_integrated_pdf_at_huge_shapes(distribution):
    x = distribution.mean() + 1.7 * distribution.std()
    assert distribution.cdf(x) == pytest.approx(
        integrate.quad(distribution.pdf, x - 12 * distribution.std(), x)[0], abs=1e-8
    )
    assert distribution.ppf(distribution.cdf(x)) == pytest.approx(x, abs=1e-6 * distribution.std())


def test_beta_binomial_cdf_is_accurate_above_table_limit():
    distribution, k = br.BetaBinomial(300_000, 3, 9), 90_000
    expected_cdf = stats.betabinom(300_000, 3, 9).pmf(np.arange(k + 1)).sum()
    assert distribution.cdf(k) == pytest.approx(expected_cdf, abs=1e-8)
    assert distribution.ppf(expected_cdf - 1e-7) == k


def test_parameters_and_arguments_are_matched_by_label():
    distribution = br.Normal({"a": 0, "b": 10}, pd.Series({"b": 2, "a": 1}))
    assert distribution.std().to_series().to_dict() == {"a": 1, "b": 2}
    np.testing.assert_allclose(distribution.cdf({"b": 12, "a": 0}), [0.5, stats.norm.cdf(1)])
    frame = pd.DataFrame(COVARIANCE, index=["b", "a"], columns=["b", "a"])
    np.testing.assert_allclose(br.MvNormal({"a": 0, "b": 0}, frame).var(), [1, 2])


def test_moments_are_inf_or_nan_when_they_do_not_exist():
    assert br.StudentT(2).std() == br.InverseGamma(1, 1).mean() == np.inf
    assert np.isnan(br.StudentT(1).mean())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: br.Beta(0, 1), "alpha must be positive"),
        (lambda: br.Normal(np.nan, 1), "mu must be finite"),
        (lambda: br.Normal([0, 0], [1, -1]), "sigma must be positive.*row 1"),
        (lambda: br.MvNormal([0, 0], [[1, 2], [2, 1]]), "cov must be positive definite"),
        (lambda: br.MvNormal([0, 0], [[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda: br.MvNormal([0, 0, 0], COVARIANCE), "disagree"),
        (lambda: br.Discrete([1, 2], [1, -1]), "weights"),
        (lambda: br.Beta(1, 1).ppf(95), "between 0 and 1"),
    ],
)
def test_constructor_and_ppf_reject_invalid_values(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_discrete_from_normal_resolves_tiny_mass_in_either_tail():
    distribution = br.Discrete([0, 1, 2], [1e-20, 1, 1e-20])
    threshold = stats.norm.isf(1e-20)
    scores = np.array([-threshold - 0.01, -threshold + 0.01, threshold - 0.01, threshold + 0.01])
    np.testing.assert_array_equal(distribution.from_normal(scores[:, None]).ravel(), [0, 1, 1, 2])
