"""The order of a ``pymc.dims`` variable's dimensions does not change its posterior."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
import xarray as xr
from scipy import stats

import bayesrule as br

# A square array still broadcasts if its axes are swapped.
SHAPES = [(8, 3), (3, 3)]
DIMS = ("g", "rep")
ROUNDING_TOLERANCE = 1e-9
INTEGRATION_TOLERANCE = 1e-6
COVARIANCE = np.array([[2.0, 0.5, 0.2], [0.5, 1.0, -0.3], [0.2, -0.3, 0.7]])


def make_model(shape):
    return pm.Model(coords={"g": range(shape[0]), "rep": range(shape[1]), "rep_": range(shape[1])})


def make_counts(shape):
    return np.random.default_rng(0).integers(1, 9, shape)


def assert_exact_mean(model, name, expected):
    exact = br.from_pymc(model)
    assert exact.integrated == ()
    assert exact.marginal(name).mean().values == pytest.approx(expected, abs=ROUNDING_TOLERANCE)
    return exact


def add_normal(y):
    pmd.Normal("y", pmd.Normal("theta", 0, 1, dims="g"), 1, observed=pmd.as_xtensor(y, dims=DIMS), dims=DIMS)
    return y.sum(axis=1) / (1 + y.shape[1])


def add_lognormal(y):
    pmd.LogNormal("y", pmd.Normal("theta", 0, 1, dims="g"), 1, observed=pmd.as_xtensor(1.0 * y, dims=DIMS), dims=DIMS)
    return np.log(y).sum(axis=1) / (1 + y.shape[1])


def add_binomial(y):
    pmd.Binomial("y", 10, pmd.Beta("theta", 2, 3, dims="g"), observed=pmd.as_xtensor(y, dims=DIMS), dims=DIMS)
    return (2 + y.sum(axis=1)) / (5 + 10 * y.shape[1])


def add_bernoulli(y):
    pmd.Bernoulli("y", pmd.Beta("theta", 2, 3, dims="g"), observed=pmd.as_xtensor(y % 2, dims=DIMS), dims=DIMS)
    return (2 + (y % 2).sum(axis=1)) / (5 + y.shape[1])


def add_poisson(y):
    pmd.Poisson("y", pmd.Gamma("theta", 2, 3, dims="g"), observed=pmd.as_xtensor(y, dims=DIMS), dims=DIMS)
    return (2 + y.sum(axis=1)) / (3 + y.shape[1])


def add_exponential(y):
    pmd.Exponential("y", pmd.Gamma("theta", 2, 3, dims="g"), observed=pmd.as_xtensor(1.0 * y, dims=DIMS), dims=DIMS)
    return (2 + y.shape[1]) / (3 + y.sum(axis=1))


def add_categorical(y):
    theta = pmd.Dirichlet("theta", pmd.as_xtensor(np.ones((len(y), 3)), dims=("g", "rep_")), core_dims="rep_")
    pmd.Categorical("y", theta, core_dims="rep_", observed=pmd.as_xtensor(y % 3, dims=DIMS), dims=DIMS)
    return (1 + np.eye(3)[y % 3].sum(axis=1)) / (3 + y.shape[1])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "add_variables",
    [add_normal, add_lognormal, add_binomial, add_bernoulli, add_poisson, add_exponential, add_categorical],
)
def test_from_pymc_is_exact_for_transposed_data(add_variables, shape):
    with make_model(shape) as model:
        expected = add_variables(make_counts(shape))
    assert_exact_mean(model, "theta", expected)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("family", ["normal", "beta", "gamma"])
def test_from_pymc_is_exact_for_a_transposed_prior(family, shape):
    y, by_group = make_counts(shape), 1.0 + np.arange(shape[0])
    observed, parameter = pmd.as_xtensor(y, dims=DIMS), pmd.as_xtensor(by_group, dims="g")
    with make_model(shape) as model:
        if family == "normal":
            pmd.Normal("y", pmd.Normal("theta", parameter, 1, dims=DIMS), 1, observed=observed)
            expected = (by_group[:, None] + y) / 2
        elif family == "beta":
            pmd.Binomial("y", 10, pmd.Beta("theta", parameter, 2, dims=DIMS), observed=observed)
            expected = (by_group[:, None] + y) / (by_group[:, None] + 12)
        else:
            pmd.Poisson("y", pmd.Gamma("theta", parameter, 2, dims=DIMS), observed=observed)
            expected = (by_group[:, None] + y) / 3
    assert assert_exact_mean(model, "theta", expected).marginal("theta").mean().dims == DIMS


@pytest.mark.parametrize("shape", SHAPES)
def test_from_pymc_is_exact_for_counts_with_the_category_first(shape):
    y = make_counts(shape)
    with make_model(shape) as model:
        theta = pmd.Dirichlet("theta", pmd.as_xtensor(np.ones(shape), dims=DIMS), core_dims="rep")
        trials, observed = pmd.as_xtensor(y.sum(axis=1), dims="g"), pmd.as_xtensor(y, dims=DIMS)
        pmd.Multinomial("y", trials, theta, core_dims="rep", observed=observed, dims=("rep", "g"))
    exact = assert_exact_mean(model, "theta", (1 + y) / (1 + y).sum(axis=1, keepdims=True))
    observed_data = exact.sample(draws=2, sampler="exact", random_seed=0)["observed_data"]["y"]
    assert observed_data.dims == ("rep", "g")
    assert (observed_data.values == y.T).all()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("is_latent", [False, True])
def test_from_pymc_is_exact_for_a_multivariate_normal_with_the_core_dimension_first(is_latent, shape):
    """The sum of a correlated and a standard normal vector is observed."""
    y = 1.0 * make_counts(shape)
    observed, covariance = pmd.as_xtensor(y, dims=DIMS), pmd.as_xtensor(COVARIANCE, dims=("rep", "rep_"))
    options = {"cov": covariance, "core_dims": ("rep", "rep_"), "dims": ("rep", "g")}
    correlated_mean = y @ np.linalg.solve(COVARIANCE + np.eye(3), COVARIANCE)
    with make_model(shape) as model:
        if is_latent:
            pmd.Normal(
                "y", pmd.MvNormal("theta", pmd.as_xtensor(np.zeros(3), dims="rep"), **options), observed=observed
            )
        else:
            pmd.MvNormal("y", pmd.Normal("theta", dims=DIMS), observed=observed, **options)
    exact = assert_exact_mean(model, "theta", correlated_mean.T if is_latent else y - correlated_mean)
    expected_log_evidence = stats.multivariate_normal(cov=COVARIANCE + np.eye(3)).logpdf(y).sum()
    assert exact.log_evidence == pytest.approx(expected_log_evidence, abs=ROUNDING_TOLERANCE)


@pytest.mark.parametrize("shape", SHAPES)
def test_from_pymc_is_exact_for_a_zero_sum_along_the_first_dimension(shape):
    y, sd = 1.0 * make_counts(shape), np.array([0.5, 1.0, 2.0])
    with make_model(shape) as model:
        theta = pmd.ZeroSumNormal("theta", pmd.as_xtensor(sd, dims="rep"), core_dims="g", dims=DIMS)
        pmd.Normal("y", theta, 1, observed=pmd.as_xtensor(y, dims=DIMS))
    assert_exact_mean(model, "theta", (y - y.mean(axis=0)) * sd**2 / (1 + sd**2))


def test_from_pymc_integrates_a_dirichlet_with_the_category_first():
    y = np.array([[3, 9], [7, 2]])
    with make_model(y.shape) as model:
        theta = pmd.Dirichlet("theta", pmd.as_xtensor([1.0, 4.0], dims="rep"), core_dims="rep", dims=("rep", "g"))
        trials = pmd.as_xtensor(y.sum(axis=1), dims="g")
        pmd.Multinomial("y", trials, theta, core_dims="rep", observed=pmd.as_xtensor(y, dims=DIMS))
    concentration = xr.DataArray(y + np.array([1, 4]), dims=DIMS)
    marginal = br.from_pymc(model).marginal("theta")
    error = marginal.mean() - concentration / concentration.sum("rep")
    assert (abs(error) < INTEGRATION_TOLERANCE * marginal.std()).all()


def test_from_pymc_pools_transposed_rates():
    def fit_concentration(dims):
        with make_model((4, 3)) as model:
            concentration = pmd.Gamma("concentration", 3, 1)
            theta = pmd.Beta("theta", concentration * pmd.as_xtensor([1.0, 2, 3, 4], dims="g"), 3, dims=dims)
            pmd.Binomial("y", 10, theta, observed=pmd.as_xtensor(make_counts((4, 3)), dims=DIMS))
        return br.from_pymc(model).marginal("concentration").mean()

    assert fit_concentration(DIMS) == pytest.approx(fit_concentration(DIMS[::-1]), rel=INTEGRATION_TOLERANCE)
