"""A user's program, run in a new process. It compares other libraries' settings before and after our calls."""

import logging
import multiprocessing
import os
import random
import signal
import sys
import warnings

import arviz as az
import formulaic  # noqa: F401  a library's own import side effects are not under test
import jax
import matplotlib.pyplot as plt
import numba
import numpy as np
import numpyro  # noqa: F401
import nutpie  # noqa: F401
import pandas as pd
import pymc as pm
import pytensor
import pytensor.link.numba.dispatch
import pytest
import xarray as xr
from scipy import special, stats  # noqa: F401
from threadpoolctl import threadpool_info

import bayesrule as br


def get_settings():
    loggers = {name: logger for name, logger in logging.root.manager.loggerDict.items() if hasattr(logger, "level")}
    return {
        "environment": dict(os.environ),
        "jax": dict(jax.config.values),
        "pytensor": {name: str(getattr(pytensor.config, name)) for name in ("floatX", "mode", "warn_float64", "cxx")},
        "numpy": (np.geterr(), np.get_printoptions(), special.geterr()),
        "random": (str(np.random.get_state()), random.getstate()),  # noqa: NPY002
        "warnings": list(warnings.filters),
        "logging": {name: logger.level for name, logger in (loggers | {"": logging.root}).items() if logger.level},
        "matplotlib": dict(plt.rcParams),
        "options": (pd.describe_option(_print_desc=False), dict(xr.get_options()), dict(az.rcParams)),
        "threads": ({pool["num_threads"] for pool in threadpool_info()}, numba.config.NUMBA_NUM_THREADS),
        "process": (multiprocessing.get_start_method(allow_none=True), signal.getsignal(signal.SIGINT), os.getcwd()),
        "recursion": sys.getrecursionlimit(),
    }


def call_public_api(model, unsupported_model):
    exact = br.from_pymc(model)
    for sampler in ("nutpie", "pymc", "numpyro", "blackjax", "blackjax"):
        trace = exact.sample(400, chains=1, tune=200, sampler=sampler, random_seed=1, progressbar=False)
        draws = trace["posterior"]["rate"].values
        assert trace["sample_stats"]["energy"].dtype == np.float64, sampler
        assert abs(draws.mean() - 0.25) < 0.06, sampler  # 5 standard errors, at an ESS of 100
    with pytest.raises(br.NotConjugateError):
        br.from_pymc(unsupported_model)
    with pytest.raises(ValueError, match="sampler must be"):
        exact.sample(sampler="stan")
    with pytest.raises(ValueError, match="loss"):
        br.bayes_estimate(exact, lambda theta, action: np.nan * theta * action)
    br.check(exact.exact_draws(), exact)
    br.bayes_estimate(trace, lambda theta, action: abs(theta - action), var_name="rate")
    regression = br.LinearModel.from_formula("y ~ x", {"y": [1, 2, 4, 3, 7, 5], "x": range(6)})
    regression.to_pymc()
    br.NormalMeanModel([1, 2, 4], sigma=pm.HalfNormal.dist(3)).summary()
    br.plot_model(regression)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sampling had")
    pytensor.config.floatX = "float32"
    plt.switch_backend("Agg")
    with pm.Model() as model:
        pm.Binomial("hits", 10, pm.Beta("rate", 1, 1), observed=2)
    with pm.Model() as unsupported_model:
        pm.Poisson("y", pm.Normal("b", 0, 1, shape=9).sum().exp(), observed=1)
    before = get_settings()
    call_public_api(model, unsupported_model)
    after = get_settings()
    for name in before:
        assert before[name] == after[name], f"{name}: {before[name]} became {after[name]}"

    # PyMC can still configure JAX itself: 64 bits, and a device for each chain.
    pytensor.config.floatX = "float64"
    with pm.Model():
        pm.Normal("z")
        trace = pm.sample(20, tune=20, chains=2, nuts_sampler="numpyro", quiet=True, compute_convergence_checks=False)
    assert trace["posterior"]["z"].dtype == np.float64
    assert jax.local_device_count() > 1
