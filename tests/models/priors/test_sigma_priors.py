"""The Gaussian constructors, with a prior on sigma that is not conjugate."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesrule as br
from tests.oracles import GaussianOracle, compute_scaled_errors, summarise_distribution

RNG = np.random.default_rng(1)
X = np.column_stack([np.ones(12), RNG.normal(5, 1, 12)])
Y = X @ [1, 0.5] + RNG.normal(0, 0.7, 12)
MEAN, COVARIANCE = np.array([0.5, 0]), np.array([[4, -0.5], [-0.5, 1]])
PANELS = np.geomspace(0.08, 30, 9)
SIGMAS = {
    "half normal": (lambda: pm.HalfNormal.dist(2), stats.halfnorm(0, 2).logpdf, PANELS),
    "uniform": (lambda: pm.Uniform.dist(0.5, 1), stats.uniform(0.5, 0.5).logpdf, [0.5, 1]),
    "truncated": (lambda: pm.Truncated.dist(pm.Cauchy.dist(0, 1), lower=0), stats.halfcauchy.logpdf, PANELS),
    "left out": (lambda: None, lambda sigma: -np.log(sigma), PANELS),
}


def build_oracle(name, X=X, y=Y, mean=MEAN, covariance=COVARIANCE):
    _, log_prior, edges = SIGMAS[name]
    return GaussianOracle(lambda s: (log_prior(s), X, mean, covariance, s**2 * np.eye(len(y))), y, (edges, 24))


@pytest.mark.parametrize("name", SIGMAS)
def test_regression_update_and_predictive_match_oracle(name):
    first = br.LinearModel(X[:5], Y[:5], SIGMAS[name][0](), br.MvNormal(MEAN, COVARIANCE))
    model, oracle, new = first.update(X[5:], Y[5:]), build_oracle(name), np.array([[1, 3.0], [1, 9]])
    assert model.integrated == ("sigma",)
    assert (
        compute_scaled_errors(model.summary()[:2], [oracle.summarise_contrast(row) for row in np.eye(2)]).max()
        <= model.integration_error
    )
    np.testing.assert_allclose(
        model.summary().loc["sigma", ["mean", "sd"]], oracle.compute_moments(oracle.points[:, 0]), 1e-6
    )
    noise = oracle.points[:, 0] ** 2
    assert (
        compute_scaled_errors(
            summarise_distribution(model.predictive(new)), [oracle.summarise_contrast(row, noise) for row in new]
        ).max()
        < 1e-6
    )
    assert (
        compute_scaled_errors(
            summarise_distribution(model.predictive(new[0], mean_response=True)), oracle.summarise_contrast(new[0])
        ).max()
        < 1e-6
    )
    if name == "left out":
        with pytest.raises(ValueError, match="improper prior on sigma"):
            _ = model.log_evidence
    else:
        assert model.log_evidence == pytest.approx(oracle.log_evidence, abs=1e-6)


def test_predictive_draws_are_joint():
    model, oracle = (
        br.LinearModel(X, Y, pm.HalfNormal.dist(2), br.MvNormal(MEAN, COVARIANCE)),
        build_oracle("half normal"),
    )
    new = np.array([[1, 8.0], [1, 9]])
    differences = model.predictive(new).rvs(40_000, random_seed=1).values @ [1, -1]
    sd = oracle.summarise_contrast(new[0] - new[1], 2 * oracle.points[:, 0] ** 2)[1]
    assert differences.std() == pytest.approx(sd, rel=0.02)  # four standard errors, at a kurtosis of 5


def test_half_flat_sigma_matches_conjugate_formula():
    integrated, exact = br.LinearModel(X, Y, pm.HalfFlat.dist()), br.LinearModel(X, Y, prior=br.Flat(sigma_power=0))
    assert compute_scaled_errors(integrated.summary(), exact.summary()).max() <= integrated.integration_error


@pytest.mark.parametrize("name", ["half normal", "left out"])
def test_to_pymc_has_same_posterior(name):
    groups = np.repeat(["a", "b"], 6)
    for model in (
        br.LinearModel(X, Y, SIGMAS[name][0](), br.Normal(0, 3)),
        br.NormalMeanModel(Y, SIGMAS[name][0](), br.Normal(0, 3), groups),
    ):
        summary = model.summary()
        assert compute_scaled_errors(br.from_pymc(model.to_pymc()).summary().loc[summary.index], summary).max() < 1e-6


def test_groups_have_separate_sigmas():
    model = br.NormalMeanModel(Y[:6], pm.HalfNormal.dist(2), br.Normal(3, 2), ["a"] * 6).update(Y[6:], groups=["b"] * 6)
    oracles = [build_oracle("half normal", X[:6, :1], y, np.array([3.0]), 4 * np.eye(1)) for y in (Y[:6], Y[6:])]
    truth = [oracle.summarise_contrast(np.ones(1), oracle.points[:, 0] ** 2) for oracle in oracles]
    assert compute_scaled_errors(summarise_distribution(model.predictive()), truth).max() < 1e-6
    np.testing.assert_allclose(model.group_log_evidence, [oracle.log_evidence for oracle in oracles], atol=1e-6)
    summary_model = br.NormalMeanModel.from_summary(
        Y[6:].mean(), 6, Y[6:].std(ddof=1), pm.HalfNormal.dist(2), br.Normal(3, 2)
    )
    assert summary_model.log_evidence == pytest.approx(oracles[1].log_evidence, abs=1e-6)


def test_updated_model_can_be_pickled_and_sampled():
    model = br.LinearModel(X[:, :1], Y, pm.Exponential.dist(1), br.Normal(0, 5)).update(X[:, :1], Y + 1)
    copied = pickle.loads(pickle.dumps(model))
    assert br.check(copied.sample(random_seed=1, progressbar=False), model).verdict == "pass"


def build_named_variable():
    with pm.Model():
        return pm.HalfNormal("sigma")


@pytest.mark.parametrize(
    ("sigma", "prior", "message"),
    [
        (lambda: pm.Normal.dist(1, 1), br.Flat(), "continuous and positive"),
        (lambda: pm.Poisson.dist(3), br.Flat(), "continuous and positive"),
        (lambda: pm.Uniform.dist(-1, 1), br.Flat(), "continuous and positive"),
        (lambda: pm.HalfNormal.dist(-1), br.Flat(), "has no density"),
        (lambda: pm.HalfNormal.dist(1, shape=12), br.Flat(), "of one number"),
        (build_named_variable, br.Flat(), "unnamed"),
        (lambda: pm.HalfNormal.dist(pm.HalfNormal.dist()), br.Flat(), "depends on no other"),
        (lambda: 2 * pm.HalfNormal.dist(), br.Flat(), "not another PyTensor tensor"),
        (lambda: pm.HalfNormal.dist(), br.Flat(sigma_power=0), "two priors"),
        (lambda: pm.HalfNormal.dist(), br.NormalInverseGamma(0, 1, 2, 2), "leave out sigma"),
    ],
)
def test_linear_model_rejects_invalid_sigma_prior(sigma, prior, message):
    with pytest.raises((ValueError, TypeError), match=message):
        br.LinearModel(X, Y, sigma(), prior)
