"""Speed of the Poisson and Dirichlet models, mixture priors, priors on sigma, weighted draws and per-item costs.

Each is timed through each type of input, at three sizes.
"""

import arviz as az
import bambi
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import xarray as xr
from scipy import stats

import bayesrule as br
from benchmarks.timing import print_timing_header, time_call
from benchmarks.workloads import MIXTURE_PRIOR, minimize_each_element, sample_nuts


def convert_to_containers(values, labels):
    return {
        "NumPy": (values, labels),
        "lists": (values.tolist(), labels.tolist()),
        "pandas": (pd.Series(values), pd.Series(labels)),
        "categorical": (pd.Series(values), pd.Series(labels, dtype="category")),
        "polars": (pl.Series(values), pl.Series(labels)),
    }


def compute_intervals_with_pandas(counts, labels):
    grouped = pd.Series(np.asarray(counts)).groupby(labels.to_pandas() if isinstance(labels, pl.Series) else labels)
    totals = grouped.agg(["sum", "size"])
    return stats.gamma(1 + totals["sum"], scale=1 / totals["size"]).interval(0.95)


def time_poisson_rates(rng):
    for row_count in (200, 50_000, 500_000):
        labels = rng.choice([f"shop {index}" for index in range(int(row_count**0.5))], row_count)
        for container, (counts, groups) in convert_to_containers(rng.poisson(3, row_count), labels).items():
            time_call(
                f"Poisson rates and their intervals, {row_count:,} rows, {container}",
                lambda c=counts, g=groups: br.GammaPoissonModel(c, groups=g).summary(),
                "pandas and SciPy",
                lambda c=counts, g=groups: compute_intervals_with_pandas(c, g),
            )


def time_dirichlet_and_mixtures(rng):
    for group_count in (1, 300, 3000):
        table = pd.DataFrame(rng.poisson(20, (group_count, 6)), columns=list("abcdef"))
        concentrations = 1 + table.to_numpy()
        for container, counts in {"NumPy": table.to_numpy(), "pandas": table, "polars": pl.from_pandas(table)}.items():
            time_call(
                f"category probabilities and their intervals, {group_count:,} × 6, {container}",
                lambda counts=counts: br.DirichletMultinomialModel(counts).summary(),
                "SciPy",
                lambda a=concentrations: stats.beta(a, a.sum(axis=1, keepdims=True) - a).interval(0.95),
            )
        time_call(
            f"4,000 draws of those probabilities, {group_count:,} × 6",
            lambda table=table: br.DirichletMultinomialModel(table).exact_draws(),
            "NumPy",
            lambda a=concentrations: [rng.dirichlet(row, 4000) for row in a],
        )
        successes = rng.binomial(40, 0.35, group_count)
        time_call(
            f"`summary`, mixture prior, {group_count:,} groups",
            lambda s=successes: br.BetaBinomialModel(s, 40, MIXTURE_PRIOR).summary(),
        )


def fit_half_normal_regression(data):
    return br.LinearModel.from_formula("y ~ x", data, pm.HalfNormal.dist(5), br.Normal(0, 10))


def time_sigma_priors(rng):
    for row_count in (30, 3000, 30_000):
        x = rng.normal(size=row_count)
        groups = rng.integers(int(row_count**0.5), size=row_count)
        data = pd.DataFrame({"x": x, "g": groups.astype(str), "y": x + groups % 3 + rng.normal(size=row_count)})
        pymc_model = fit_half_normal_regression(data).to_pymc()
        time_call(
            f"`summary`, regression with a prior on sigma, {row_count:,} rows",
            lambda data=data: fit_half_normal_regression(data).summary(),
            "`pm.sample` and `az.summary`",
            lambda pymc_model=pymc_model: az.summary(sample_nuts(pymc_model)),
        )
        time_call(
            rf"`summary`, Bambi's `y ~ x + (1\|g)`, {row_count:,} rows",
            lambda data=data: br.from_pymc(bambi.Model("y ~ x + (1|g)", data)).summary(),
            "Bambi's `fit`",
            lambda data=data: bambi.Model("y ~ x + (1|g)", data).fit(progressbar=False, quiet=True),
        )


def compute_newsvendor_loss(demand, order, margin):
    return np.maximum(margin * (demand - order), order - demand)


def time_weights_and_costs(rng):
    for item_count in (2, 30, 300):
        model = br.NormalMeanModel(np.zeros(item_count), 1, groups=range(item_count))
        values = rng.normal(size=(4, 1000, item_count))
        log_weights = rng.normal(0, 0.3, (4, 1000))
        margins = rng.uniform(1, 9, item_count)
        trace = az.from_dict({"posterior": {"mu": values}})
        frame = xr.DataArray(values, dims=["chain", "draw", "group"], name="mu").to_dataframe().reset_index()
        for container, draws in {"array": values, "trace": trace, "long frame": frame}.items():
            time_call(
                f"`bayes_estimate` with `args`, {item_count} × 4,000 draws, {container}",
                lambda d=draws, m=margins: br.bayes_estimate(d, compute_newsvendor_loss, "mu", args=(m,)),
                "loop of `minimize_scalar`",
                lambda v=values: minimize_each_element(
                    v, lambda demand, order: compute_newsvendor_loss(demand, order, 4)
                ),
            )
        time_call(
            f"`check`, {item_count} × 4,000 weighted draws",
            lambda v=values, w=log_weights, m=model: br.check(br.weighted(v, w), m),
            "`az.summary` (no weights)",
            lambda trace=trace: az.summary(trace),
        )


def main():
    print_timing_header()
    rng = np.random.default_rng(0)
    time_poisson_rates(rng)
    time_dirichlet_and_mixtures(rng)
    time_sigma_priors(rng)
    time_weights_and_costs(rng)
