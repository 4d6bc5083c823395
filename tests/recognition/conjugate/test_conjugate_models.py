"""Differently written conjugate models, each against a reference that is computed without the package."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesrule as br

rng = np.random.default_rng(0)
x = rng.normal(size=12)
X = np.c_[np.ones(12), x]
y = 1 + 2 * x + rng.normal(size=12)
g = np.arange(12) % 4
Z = np.eye(4)[g]
successes = rng.integers(0, 6, 12)
flips = successes % 2
S = np.array([[2.0, 0.6], [0.6, 1.0]])
AR = 0.5 ** np.abs(np.subtract.outer(np.arange(12), np.arange(12)))
I2, I12 = np.eye(2), np.eye(12)
CASES = {}


def register_case(function):
    CASES[function.__name__.removeprefix("declare_")] = function
    return function


def compute_beta_reference(name, alpha, beta):
    distribution = stats.beta(alpha, beta)
    return {name: (distribution.mean(), distribution.std())}, None


def compute_gaussian_reference(names, design, prior_cov, noise_cov, data=y, prior_mean=0.0):
    """Condition a joint normal on the data: the covariance form, which the package never uses."""
    prior_mean = np.broadcast_to(prior_mean, len(prior_cov))
    total = design @ prior_cov @ design.T + noise_cov
    gain = np.linalg.solve(total, design @ prior_cov).T
    mean, sd = prior_mean + gain @ (data - design @ prior_mean), np.sqrt(np.diag(prior_cov - gain @ design @ prior_cov))
    evidence = stats.multivariate_normal(design @ prior_mean, total).logpdf(data)
    return {name: (mean[index], sd[index]) for name, index in names.items()}, evidence


def compute_student_t_reference(name, relative_cov, alpha=3, beta=2, design=X):
    """The same under a normal-inverse-gamma prior, whose data are multivariate t."""
    (mean, sd), total = (
        compute_gaussian_reference({0: slice(None)}, design, relative_cov, I12)[0][0],
        design @ relative_cov @ design.T + I12,
    )
    variance = (beta + y @ np.linalg.solve(total, y) / 2) / (alpha + 6 - 1)
    return {name: (mean, sd * np.sqrt(variance))}, stats.multivariate_t(None, total * beta / alpha, 2 * alpha).logpdf(y)


def compute_least_squares_reference(name, degrees_of_freedom):
    fit, squares = np.linalg.lstsq(X, y)[:2]
    return {name: (fit, np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * squares / (degrees_of_freedom - 2)))}, None


@register_case
def declare_beta_binomial():
    pm.Binomial("k", 50, pm.Beta("p", 2, 2), observed=7)
    return compute_beta_reference("p", 9, 45)[0], stats.betabinom(50, 2, 2).logpmf(7)


@register_case
def declare_uniform_bernoulli():
    pm.Bernoulli("k", pm.Uniform("p", 0, 1), observed=flips)
    return compute_beta_reference("p", 1 + flips.sum(), 13 - flips.sum())[0], -np.log(
        13 * special.comb(12, flips.sum())
    )


@register_case
def declare_beta_by_mean_and_sd():
    pm.Binomial("k", 5, pm.Beta("p", mu=0.5, sigma=0.25), observed=successes)
    return compute_beta_reference("p", 1.5 + successes.sum(), 61.5 - successes.sum())


@register_case
def declare_rates_indexed_by_group():
    p = pm.Beta("p", [1, 2, 3, 4], 2, dims="group")
    pm.Binomial(
        "k",
        pm.Data("n", np.full(12, 5)),
        pm.Deterministic("row_rate", p[pm.Data("g", g)]),
        observed=pm.Data("hits", successes),
    )
    return compute_beta_reference("p", np.arange(1, 5) + successes @ Z, 17 - successes @ Z)


@register_case
def declare_one_rate_two_observed():
    p = pm.Beta("p", 1, 1, initval=0.3)
    pm.Binomial("k", 10, p, observed=3)
    pm.Bernoulli("b", p, observed=[1, 1, 0])
    return compute_beta_reference("p", 6, 9)


@register_case
def declare_two_rates_stacked():
    pm.Binomial("k", [10, 20], pt.stack([pm.Beta("a", 1, 1), pm.Beta("b", 2, 1)]), observed=[3, 4])
    return compute_beta_reference("a", 4, 8)[0] | compute_beta_reference("b", 6, 17)[0], stats.betabinom(
        [10, 20], [1, 2], 1
    ).logpmf([3, 4]).sum()


@register_case
def declare_failure_counts():
    pm.Binomial("k", 10, 1 - pm.Beta("p", 1, 2, default_transform=None), observed=3)
    return compute_beta_reference("p", 8, 5)


@register_case
def declare_matrix_of_rates():
    pm.Binomial("k", 5, pm.Beta("p", 1, 1, shape=(3, 4)), observed=successes.reshape(3, 4))
    return compute_beta_reference("p", 1 + successes, 6 - successes)


@register_case
def declare_normal_mean():
    pm.Normal("y", pm.Normal("m", 1, 2), 3, observed=y)
    return compute_gaussian_reference({"m": 0}, X[:, :1], np.array([[4.0]]), 9 * I12, prior_mean=1)


@register_case
def declare_intercept_and_slope():
    pm.Normal("y", pm.Normal("a", 0, 1) + pm.Normal("b", 0, 2) * x, 1, observed=y)
    return compute_gaussian_reference({"a": 0, "b": 1}, X, np.diag([1.0, 4]), I12)


@register_case
def declare_matrix_product_with_tau():
    pm.Normal("y", pm.Data("X", X) @ pm.Normal("b", 0, tau=0.25, shape=2), tau=4, observed=y)
    return compute_gaussian_reference({"b": slice(None)}, X, 4 * I2, I12 / 4)


@register_case
def declare_sum_of_products_with_offset():
    pm.Normal("y", (X * pm.Normal("b", shape=2)).sum(axis=1) / 2 - np.sin(x), 1 + g, observed=y)
    return compute_gaussian_reference({"b": slice(None)}, X / 2, I2, np.diag((1.0 + g) ** 2), y + np.sin(x))


@register_case
def declare_einsum():
    pm.Normal("y", pt.einsum("ij,j->i", X, pm.Normal("b", shape=2)), observed=y)
    return compute_gaussian_reference({"b": slice(None)}, X, I2, I12)


for keyword, matrix in {"cov": S, "tau": np.linalg.inv(S), "chol": np.linalg.cholesky(S)}.items():

    def declare_multivariate_prior(keyword=keyword, matrix=matrix):
        pm.Normal("y", pm.math.dot(X, pm.MvNormal("b", [1, -1], **{keyword: matrix})), observed=y)
        return compute_gaussian_reference({"b": slice(None)}, X, S, I12, prior_mean=[1, -1])

    CASES[f"multivariate_prior_by_{keyword}"] = declare_multivariate_prior


@register_case
def declare_correlated_noise():
    pm.MvNormal("y", X @ pm.Normal("b", shape=2), cov=AR, observed=y)
    return compute_gaussian_reference({"b": slice(None)}, X, I2, AR)


@register_case
def declare_repeated_vectors():
    pm.MvNormal("y", pm.Normal("m", shape=2), cov=S, observed=y.reshape(6, 2))
    return compute_gaussian_reference({"m": slice(None)}, np.tile(I2, (6, 1)), I2, np.kron(np.eye(6), S))


@register_case
def declare_centred_hierarchy():
    pm.Normal("y", pm.Normal("effect", pm.Normal("top", 0, 3), 2, dims="group")[g], observed=y)
    return compute_gaussian_reference({"effect": slice(None)}, Z, 9 + 4 * np.eye(4), I12)


@register_case
def declare_non_centred_hierarchy():
    effect = pm.Deterministic("effect", pm.Normal("top", 0, 3) + 2 * pm.Normal("z", dims="group"), dims="group")
    pm.Normal("y", effect[g], observed=y)
    return compute_gaussian_reference({"effect": slice(None)}, Z, 9 + 4 * np.eye(4), I12)


@register_case
def declare_varying_slopes():
    pm.Normal("y", (pm.Normal("b", shape=(4, 2))[g] * X).sum(axis=-1), observed=y)
    return compute_gaussian_reference({"b": slice(None)}, (Z[:, :, None] * X[:, None]).reshape(12, 8), np.eye(8), I12)


@register_case
def declare_random_walk():
    pm.Normal("y", pm.Deterministic("level", pm.Normal("step", shape=12).cumsum()), observed=y)
    return compute_gaussian_reference({"level": slice(None)}, I12, np.tri(12) @ np.tri(12).T, I12)


@register_case
def declare_switch_on_data():
    pm.Normal("y", pt.switch(x > 0, pm.Normal("a"), -pm.Normal("b")), observed=y)
    return compute_gaussian_reference({"a": 0, "b": 1}, np.c_[x > 0, -1.0 * (x <= 0)], I2, I12)


@register_case
def declare_two_sample_difference():
    a, b = pm.Normal("a"), pm.Normal("b")
    pm.Deterministic("difference", b - a)
    pm.Normal("first", a, observed=y[:5])
    pm.Normal("second", b, observed=y[5:])
    return {"difference": (y[5:].sum() / 8 - y[:5].sum() / 6, np.sqrt(1 / 8 + 1 / 6))}, None


@register_case
def declare_observed_parent():
    predictor = pm.Normal("x", 0, 1, observed=x)
    pm.Normal("y", pm.Normal("b") * predictor, observed=y)
    moments, evidence = compute_gaussian_reference({"b": 0}, x[:, None], np.eye(1), I12)
    return moments, evidence + stats.norm.logpdf(x).sum()


@register_case
def declare_inverse_gamma_variance():
    sd = pm.math.sqrt(pm.InverseGamma("v", 3, 2))
    pm.Normal("y", X @ pm.Normal("b", 0, 2 * sd, shape=2), sd, observed=y)
    return compute_student_t_reference("b", 4 * I2)


@register_case
def declare_gamma_precision():
    precision = pm.Gamma("t", 3, 2)
    pm.Normal("y", X @ pm.MvNormal("b", np.zeros(2), tau=precision * np.linalg.inv(S)), tau=precision, observed=y)
    return compute_student_t_reference("b", S)


@register_case
def declare_scaled_covariance():
    variance = pm.InverseGamma("v", 3, 2)
    pm.Normal("y", X @ pm.MvNormal("b", np.zeros(2), cov=variance * S), variance**0.5, observed=y)
    return compute_student_t_reference("b", S)


@register_case
def declare_half_flat_sigma():
    pm.Normal("y", X @ pm.Flat("b", shape=2), pm.HalfFlat("s"), observed=y)
    return compute_least_squares_reference("b", 9)


@register_case
def declare_flat_log_variance():
    pm.Normal("y", X @ pm.Flat("b", shape=2), pm.math.exp(pm.Flat("log_v") / 2 + 1), observed=y)
    return compute_least_squares_reference("b", 10)


@register_case
def declare_variance_with_known_mean():
    pm.Normal("y", 1, pm.math.sqrt(pm.InverseGamma("v", 3, 2)), observed=y)
    distribution = stats.invgamma(9, scale=2 + np.sum((y - 1) ** 2) / 2)
    return {"v": (distribution.mean(), distribution.std())}, stats.multivariate_t(np.ones(12), I12 * 2 / 3, 6).logpdf(y)


@register_case
def declare_independent_rate_and_mean():
    pm.Binomial("k", 50, pm.Beta("p", 2, 2), observed=7)
    moments, evidence = declare_normal_mean()
    return moments | compute_beta_reference("p", 9, 45)[0], evidence + stats.betabinom(50, 2, 2).logpmf(7)


@register_case
def declare_named_dimensions():
    b = pmd.Normal("b", 0, 1, dims="coef")
    design = pmd.as_xtensor(X, dims=("obs", "coef"))
    pmd.Normal("y", (design * b).sum("coef"), 1, observed=pmd.as_xtensor(y, dims=("obs",)))
    return compute_gaussian_reference({"b": slice(None)}, X, I2, I12)


@register_case
def declare_named_dimensions_of_rates():
    pmd.Binomial("k", 5, pmd.Beta("p", 1, 1, dims="obs"), observed=pmd.as_xtensor(successes, dims=("obs",)))
    return compute_beta_reference("p", 1 + successes, 6 - successes)


@pytest.mark.parametrize("declare", CASES.values(), ids=CASES)
def test_from_pymc_matches_independent_reference(declare):
    with pm.Model(coords={"group": list("abcd"), "coef": ["one", "x"], "obs": range(12)}) as pm_model:
        expected_moments, evidence = declare()
    model = br.from_pymc(pm_model)
    for name, (mean, sd) in expected_moments.items():
        distribution = model.marginal(name)
        # Both sides are direct formulas on small, well-conditioned problems.
        np.testing.assert_allclose(np.ravel(distribution.mean()), mean, rtol=1e-9)
        np.testing.assert_allclose(np.ravel(distribution.std()), sd, rtol=1e-9)
    if evidence is not None:
        assert model.log_evidence == pytest.approx(evidence, rel=1e-9)
    assert br.check(model.exact_draws(random_seed=0), model, false_alarm=1e-5)
