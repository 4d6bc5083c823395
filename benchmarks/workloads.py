"""Simulated data, losses, PyMC models and peer calls that several speed benchmarks use."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy import optimize

import bayesrule as br
from reference_models.published import build_radon_model

REGRESSION_PRIOR = br.NormalInverseGamma(0, 100, 3, 2)
MIXTURE_PRIOR = br.Mixture([br.Beta(9, 20), br.Beta(1, 1)], [0.7, 0.3])


def simulate_regression(rng, row_count, column_count):
    """Return a design whose columns have correlation 0.8, and a response with unit noise."""
    X = 0.2**0.5 * rng.normal(size=(row_count, column_count)) + 0.8**0.5 * rng.normal(size=(row_count, 1))
    return X, X @ rng.normal(size=column_count) + rng.normal(size=row_count)


def simulate_radon_model(row_count, group_count, varying_slopes):
    """Return the radon model on data simulated from the estimates for Minnesota, with counties of unequal sizes."""
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 1, group_count)
    extra_rows = rng.choice(group_count, row_count - group_count, p=sizes / sizes.sum())
    county = np.append(np.arange(group_count), extra_rows)
    floor = rng.binomial(1, 0.17, row_count)
    intercepts = rng.normal(1.5, 0.32, group_count)
    slopes = rng.normal(-0.65, 0.26 * varying_slopes, group_count)
    log_radon = rng.normal(intercepts[county] + slopes[county] * floor, 0.72)
    return build_radon_model(varying_slopes, pd.DataFrame({"county": county, "floor": floor, "log_radon": log_radon}))


def build_pymc_binomial(successes, trials):
    with pm.Model() as model:
        pm.Binomial("y", trials, pm.Beta("theta", 2, 2), observed=successes)
    return model


def build_pymc_regression(X, y):
    """Return the PyMC model of a regression under REGRESSION_PRIOR."""
    with pm.Model() as model:
        sigma = pm.math.sqrt(pm.InverseGamma("sigma2", 3, 2))
        pm.Normal("y", X @ pm.Normal("beta", 0, 10 * sigma, shape=X.shape[1]), sigma, observed=y)
    return model


def sample_nuts(model, seed=None, **options):
    return pm.sample(model=model, random_seed=seed, progressbar=False, quiet=True, **options)


def compute_min_ess(trace):
    return min(float(ess.min()) for ess in az.ess(trace["posterior"].to_dataset()).values())


def minimize_each_element(draws, loss):
    """Minimise the sample average of ``loss`` with SciPy, for each element of draws of shape (chain, draw, element)."""
    for column in np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]).T):
        optimize.minimize_scalar(lambda action, column=column: loss(column, action).mean())


def compute_arm_loss(theta, arm):
    return -theta[:, arm]
