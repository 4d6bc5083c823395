"""Weighted sums of coefficients and means, against statsmodels, closed forms and brute force."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import bayesrule as br
from reference_models.published import (
    SCHOOL_EFFECTS,
    SCHOOL_STANDARD_ERRORS,
    build_batting_model,
    build_bioassay_model,
    build_schools_model,
)
from tests.oracles import GaussianOracle, build_grid, compute_scaled_errors, summarise_distribution

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=18), "g": np.tile(["a", "b", "c"], 6), "y": RNG.normal(size=18)})


@settings(max_examples=10)
@given(st.lists(st.integers(-5, 5), min_size=4, max_size=4).filter(any))
def test_contrast_of_regression_matches_statsmodels(weights):
    fit, model = smf.ols("y ~ g + x", DATA).fit(), br.LinearModel.from_formula("y ~ g + x", DATA)
    contrast = model.contrast({name: weight for name, weight in zip(fit.params.index, weights, strict=True) if weight})
    assert isinstance(contrast, br.StudentT)
    np.testing.assert_allclose(contrast.interval(), fit.t_test(weights).conf_int()[0], rtol=1e-11)
    assert model.contrast(pd.Series(weights, fit.params.index)[::-1]) == contrast == model.contrast(weights)


def test_bayes_estimate_accepts_contrast():
    model = br.NormalMeanModel([1, 3, 6, 8], sigma=1, groups=["A", "A", "B", "B"])
    contrast = model.contrast({"mu[B]": 1, "A": -1})
    assert br.bayes_estimate(contrast, br.losses.Asymmetric(9, 1)).action == pytest.approx(stats.norm.ppf(0.9, 5))


def compute_convolved_cdf(first, second, x):
    def evaluate_integrand(u):
        return first.cdf(x - second.ppf(u))

    return integrate.quad(
        evaluate_integrand, 0, 1, points=[1e-6, 1e-3, 0.5, 1 - 1e-3, 1 - 1e-6], epsabs=1e-12, limit=400
    )[0]


@pytest.mark.parametrize(("sizes", "sds"), [((3, 4), (1, 1)), ((5, 40), (1, 30)), ((1000, 12), (1e-3, 1e-6))])
def test_contrast_matches_behrens_fisher_distribution(sizes, sds):
    model = br.NormalMeanModel.from_summary([sds[0], -sds[0]], sizes, sds)
    contrast, (first, second) = model.contrast({0: 2, 1: -1}), np.divide(sds, np.sqrt(sizes))
    terms = stats.t(sizes[0] - 1, 2 * sds[0], 2 * first), stats.t(sizes[1] - 1, sds[0], second)
    levels = [1e-4, 0.025, 0.6, 0.999]
    actual_levels = [compute_convolved_cdf(*terms, x) for x in contrast.ppf(levels).values]
    np.testing.assert_allclose(actual_levels, levels, rtol=5e-8, atol=1e-9)  # of a quantile's search, and of the table
    assert (contrast.mean(), contrast.var()) == pytest.approx((3 * sds[0], terms[0].var() + terms[1].var()))


def test_contrast_of_cauchy_means_is_cauchy():
    contrast = br.NormalMeanModel([1, 2, 4, 7, 0, 1], groups=[0, 0, 1, 1, 2, 2]).contrast([1, -1, 2])
    x = np.array([-1e6, -30, -3, 0, 1e3])
    np.testing.assert_allclose(contrast.cdf(x), stats.cauchy.cdf(x, -3, 3), rtol=1e-6, atol=1e-9)
    assert np.isnan(contrast.mean())
    with pytest.raises(ValueError, match="infinite"):
        br.bayes_estimate(contrast, lambda theta, action: (theta - action) ** 2)


def test_contrast_of_many_groups_matches_fourier_inversion():
    """A t with 5 degrees of freedom has a closed characteristic function, which inverts to the CDF of a sum."""
    weights = np.linspace(-1, 2, 9)
    contrast = br.NormalMeanModel.from_summary(np.zeros(9), 6, 6**0.5).contrast(weights)

    def sf(x):
        def evaluate_integrand(t):
            s = 5**0.5 * np.abs(weights) * t
            return np.sin(t * x) / t * np.prod((1 + s + s * s / 3) * np.exp(-s))

        return 0.5 - integrate.quad(evaluate_integrand, 0, 20, epsabs=1e-12, limit=200)[0] / np.pi

    np.testing.assert_allclose(contrast.sf([1, 8, 20]), [sf(1), sf(8), sf(20)], rtol=0, atol=1e-9)
    action = br.bayes_estimate(contrast, lambda theta, a: np.maximum(9 * (theta - a), a - theta)).action
    assert sf(action) == pytest.approx(0.1, abs=1e-6)
    draws = pickle.loads(pickle.dumps(contrast)).rvs(20_000, random_seed=0)
    assert float((draws > 4).mean()) == pytest.approx(sf(4), abs=4 * 0.36 / 20_000**0.5)


@pytest.mark.parametrize("is_known", [True, False])
def test_contrast_matches_grid_under_mixture_prior(is_known):
    components = (
        [br.Normal(0, 0.5), br.Normal(6, 2)] if is_known else [br.NormalInverseGamma(m, 1, 3, 2) for m in (0, 6)]
    )
    model = br.NormalMeanModel(
        [2, 3, 4, 2.5], 2 if is_known else None, br.Mixture(components, [0.7, 0.3]), [0, 0, 1, 1]
    )
    first, second = (model.marginal(f"mu[{group}]") for group in (0, 1))
    x, volumes = build_grid((np.sinh(np.linspace(-7, 7, 60)), 12))
    expected = [volumes @ (first.pdf(x[:, 0]) * second.cdf(x[:, 0] + difference)).values for difference in (-3, 0.5, 7)]
    contrast = model.contrast({1: 1, 0: -1})
    np.testing.assert_allclose(contrast.cdf([-3, 0.5, 7]), expected, rtol=0, atol=2e-9)
    median = br.bayes_estimate(contrast, lambda theta, action: abs(theta - action)).action
    assert contrast.cdf(median) == pytest.approx(0.5, abs=1e-6)


def test_contrast_matches_convolution_with_sigma_per_group():
    """Under the density 1 / sigma and a prior this wide, each mean is a t to within 1e-9."""
    y = np.array([1.0, 2, 4, 3, 1, 5, 3, 6, 4, 8])
    contrast = br.NormalMeanModel(y, prior=br.Normal(0, 1e6), groups=np.repeat(["a", "b"], 5)).contrast(
        {"a": 1, "b": 1}
    )
    terms = [stats.t(4, sample.mean(), stats.sem(sample)) for sample in y.reshape(2, 5)]
    np.testing.assert_allclose(
        [compute_convolved_cdf(*terms, x) for x in contrast.interval()], [0.025, 0.975], rtol=0, atol=1e-7
    )


@pytest.mark.parametrize("centred", [True, False])
def test_contrast_of_eight_schools_matches_oracle(centred):
    def condition_on_tau(tau):
        covariance = 25 + tau**2 * np.diag([1.0] * 8 + [0])  # of the schools, and last of their mean
        return (
            stats.halfcauchy.logpdf(tau, scale=5),
            np.eye(8, 9),
            np.zeros(9),
            covariance,
            np.diag(SCHOOL_STANDARD_ERRORS**2),
        )

    oracle = GaussianOracle(condition_on_tau, SCHOOL_EFFECTS, ([0, 0.1, 0.5, 2, 6, 15, 40, 150, 1000], 16))
    model, identity = br.from_pymc(build_schools_model(centred)), np.eye(9)
    between = model.contrast({0: 1, 2: -1}, var_name="theta")
    from_mean = model.contrast({"theta[0]": 1, "mu": -1})
    expected = [oracle.summarise_contrast(identity[0] - identity[other]) for other in (2, 8)]
    assert (
        compute_scaled_errors([summarise_distribution(between), summarise_distribution(from_mean)], expected).max()
        < 1e-6
    )
    assert float(between.rvs(20_000, random_seed=0).mean()) == pytest.approx(
        expected[0][0], abs=4 * expected[0][1] / 141
    )


def test_contrast_of_integrated_and_conjugate_coefficients_matches_oracle():
    with pm.Model() as pymc_model:
        mean = pm.Normal("a", 0, 2) + pm.StudentT("b", 4, mu=0, sigma=1) * DATA["x"].values
        pm.Normal("y", mean, 1, observed=DATA["y"])

    def condition_on_precision(log_precision):  # a Student t is a normal distribution whose precision is Gamma(2, 2)
        log_prior = stats.gamma.logpdf(np.exp(log_precision), 2, scale=0.5) + log_precision
        design = np.column_stack([np.ones(18), DATA["x"]])
        return log_prior, design, np.zeros(2), np.diag([4, np.exp(-log_precision)]), np.eye(18)

    oracle = GaussianOracle(condition_on_precision, DATA["y"].values, (np.linspace(-14, 4, 10), 12))
    contrast = br.from_pymc(pymc_model).contrast({"a": 1, "b": 3})
    assert (
        compute_scaled_errors(summarise_distribution(contrast), oracle.summarise_contrast(np.array([1, 3]))).max()
        < 1e-6
    )


def test_contrast_of_logistic_coefficients_matches_grid():
    points, volumes = build_grid((np.linspace(-8, 16, 13), 12), (np.linspace(-10, 110, 25), 12))
    probabilities = special.expit(points[:, :1] + points[:, 1:] * np.array([-0.86, -0.3, -0.05, 0.73]))
    weights = volumes * stats.binom.pmf([0, 1, 3, 5], 5, probabilities).prod(axis=1)
    values = points @ [1, -0.2]
    mean = np.average(values, weights=weights)
    contrast = br.from_pymc(build_bioassay_model()).contrast({"a": 1, "b": -0.2})
    np.testing.assert_allclose(
        [contrast.mean(), contrast.var()], [mean, np.cov(values, aweights=weights, ddof=0)], rtol=2e-6
    )


def test_contrast_reads_labels_of_two_dimensional_deterministic():
    with pm.Model(coords={"row": ["a", "b"], "column": [1, 2]}) as pymc_model:
        pm.Deterministic(
            "shifted", 10 + 2 * pm.Normal("x", 0, [[1, 2], [3, 4]], dims=["row", "column"]), dims=["row", "column"]
        )
    model = br.from_pymc(pymc_model)
    assert model.contrast({("a", 2): 3, ("b", 1): 1}, "shifted") == br.Normal(40, np.hypot(12, 6))
    by_level = pd.Series([1.0], pd.MultiIndex.from_tuples([(2, "b")], names=["column", "row"]))
    assert model.contrast(by_level, "x") == br.Normal(0, 4)
    with pytest.raises(ValueError, match="could be those of 'x', 'shifted'"):
        model.contrast({("a", 2): 1})


def test_contrast_rejects_constant_sum():
    with pm.Model() as pymc_model:
        pm.Normal("y", pm.ZeroSumNormal("a", pm.HalfNormal("tau"), shape=3), 1, observed=[1, -2, 0.5])
    with pytest.raises(ValueError, match="cancel to a constant"):
        br.from_pymc(pymc_model).contrast([1, 1, 1], "a")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"z": 1}, "no label 'z'"),
        ({"x": 0}, "all be zero"),
        ({}, "all be zero"),
        ({"x": np.nan}, "finite"),
        ({"x": 1, "beta[x]": 1}, "twice"),
        ({"beta": 1}, "Name each"),
        ({"x": 1, "sigma": 1}, "no exact distribution"),
        ([1, 2, 3], "lengths disagree"),
    ],
)
def test_contrast_rejects_invalid_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        br.LinearModel.from_formula("y ~ x", DATA).contrast(weights)


def test_contrast_of_rates_suggests_compare_groups():
    for model in br.BetaBinomialModel([3, 4], 10), br.from_pymc(build_batting_model()):
        with pytest.raises(ValueError, match="use compare_groups"):
            model.contrast({0: 1, 1: -1})


@pytest.mark.parametrize("prior", [br.Flat(), br.Mixture([br.NormalInverseGamma(m, 1, 9, 9) for m in (0, 1)], [1, 1])])
def test_contrast_of_student_ts_has_infinite_linex_loss(prior):
    contrast = br.NormalMeanModel.from_summary([0, 1], 20, 1, prior=prior).contrast([-1, 1])
    with pytest.raises(ValueError, match="infinite"):
        br.bayes_estimate(contrast, br.losses.Linex(1))
