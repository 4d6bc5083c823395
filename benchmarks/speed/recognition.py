"""Speed of `from_pymc` on conjugate models, against nutpie's compile step for the same model."""

import numpy as np
import nutpie
import pymc as pm

import bayesrule as br
from benchmarks.timing import print_timing_header, time_call
from benchmarks.workloads import build_pymc_binomial, build_pymc_regression, simulate_regression


def build_group_effects_model(groups, y):
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("grand_mean"), 1, shape=int(groups.max()) + 1)
        pm.Normal("y", effect[groups], observed=y)
    return model


def main():
    print_timing_header()
    rng = np.random.default_rng(0)
    models = {"beta-binomial": build_pymc_binomial(7, 50)}
    for row_count in (100, 10_000, 100_000):
        models[f"regression {row_count:,} × 20"] = build_pymc_regression(*simulate_regression(rng, row_count, 20))
    groups = np.arange(100_000) % 1000
    models["100,000 rows, 1,000 group effects"] = build_group_effects_model(groups, rng.normal(size=len(groups)))
    for name, model in models.items():
        time_call(
            f"`from_pymc`, {name}",
            lambda model=model: br.from_pymc(model),
            "nutpie's compile step",
            lambda model=model: nutpie.compile_pymc_model(model),
            "1×",
        )
    model = models["regression 10,000 × 20"]
    draws = br.from_pymc(model).exact_draws()
    time_call("`check` on a `pm.Model`, 10,000 × 20", lambda: br.check(draws, model))
    time_call(
        "`bayes_estimate` on a `pm.Model`, 10,000 × 20", lambda: br.bayes_estimate(model, br.losses.Absolute(), "beta")
    )
