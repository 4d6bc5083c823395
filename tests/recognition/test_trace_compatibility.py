"""A trace is compatible with ``to_pymc()``, for posterior predictive sampling, the log likelihood and LOO."""

import warnings

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
from pymc.exceptions import ImplicitFreezeWarning

import bayesrule as br

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(10, 1, 36), "kind": list("uv") * 18, "g": np.repeat(list("abcdef"), 6)})
DATA["y"] = 2 * DATA["x"] + np.repeat(RNG.normal(size=6), 6) + RNG.normal(size=36)
DATA["count"] = RNG.poisson(np.exp(DATA["x"] - 7))


def build_with_data_in_prior():
    with pm.Model(coords={"row": DATA.index}) as model:
        slope = pm.Normal("slope", pm.Data("prior_mean", 1.0), pm.Data("prior_sd", 5.0))
        pm.Normal(
            "y", slope * pm.Data("x", DATA["x"], dims="row"), 1, observed=pm.Data("response", DATA["y"]), dims="row"
        )
    return br.from_pymc(model)


def build_with_forecasts():
    with pm.Model(coords={"g": pd.date_range("2020-01-01", periods=6)}) as model:
        mean = pm.Normal("mean", pm.Normal("top", 0, 30), pm.HalfNormal("spread", 3), dims="g")
        pm.Normal("y", mean[np.arange(36) // 6], 2, observed=DATA["y"])
        pm.Poisson("visits", abs(mean), dims="g")
    return br.from_pymc(model)


def build_with_point_mass():
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):  # PyMC finds no transform for the mixture
        mean = pm.Mixture("mean", [0.5, 0.5], [pm.DiracDelta.dist(20.0), pm.Normal.dist(0, 30)])
        pm.Normal("y", mean, 2, observed=DATA["y"])
    return br.from_pymc(model)


def build_with_dims():
    with pm.Model(coords={"g": list("abcdef"), "rep": range(6)}) as model:
        observed = pmd.as_xtensor(DATA["y"].to_numpy().reshape(6, 6), dims=("g", "rep"))
        mean = pmd.Normal("mean", pmd.Data("centre", np.full(6, 15.0), dims="g"), 30, dims="g")
        pmd.Normal("y", mean, 2, observed=observed, dims=("g", "rep"))
    return br.from_pymc(model)


MODELS = {
    "bambi": lambda: br.from_pymc(bmb.Model("y ~ x", DATA)),
    "bambi with groups": lambda: br.from_pymc(bmb.Model("y ~ x + kind + (1|g)", DATA)),
    "bambi with varying levels": lambda: br.from_pymc(bmb.Model("y ~ x + (0 + kind|g)", DATA)),
    "bambi with counts": lambda: br.from_pymc(bmb.Model("count ~ x", DATA, family="poisson")),
    "data in a prior": build_with_data_in_prior,
    "forecasts": build_with_forecasts,
    "point mass": build_with_point_mass,
    "dims": build_with_dims,
    "formula": lambda: br.LinearModel.from_formula("y ~ x + kind", DATA),
    "prior on sigma": lambda: br.NormalMeanModel(DATA["y"], pm.HalfNormal.dist(3), br.Normal(0, 30)),
}


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("name", MODELS)
def test_pymc_redraws_only_the_observed_variable(name, caplog):
    exact = MODELS[name]()
    trace, model = exact.sample(draws=100, chains=2, sampler="exact", random_seed=0), exact.to_pymc()
    (observed,) = model.observed_RVs
    options = {"model": model, "progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    with warnings.catch_warnings(action="error", category=ImplicitFreezeWarning), caplog.at_level("INFO", "pymc"):
        predictive = pm.sample_posterior_predictive(trace, random_seed=0, **options)
    assert f"Sampling: [{observed.name}]" in caplog.messages
    assert predictive["posterior_predictive"][observed.name].shape[2:] == trace["observed_data"][observed.name].shape
    pm.compute_log_likelihood(trace, **options)
    assert np.isfinite(az.loo(trace).elpd)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (0 + kind|g)"])
def test_log_likelihood_agrees_between_pymc_and_bambi(formula):
    bambi_model = bmb.Model(formula, DATA)
    exact = br.from_pymc(bambi_model)
    trace = exact.sample(draws=5, sampler="exact", random_seed=0)
    options = {"progressbar": False, "extend_inferencedata": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    actual = pm.compute_log_likelihood(trace, model=exact.to_pymc(), **options)
    bambi_model.build()
    bambi_model.compute_log_likelihood(trace)
    np.testing.assert_allclose(actual["y"], trace["log_likelihood"]["y"], rtol=1e-9)
