"""Speed of group comparisons, contrasts and distribution methods, at a small size, a usual one and ten times that."""

import arviz as az
import numpy as np
import pandas as pd
import statsmodels.api as sm
from bayesian_testing.experiments import BinaryDataTest
from scipy import optimize, stats

import bayesrule as br
from benchmarks.timing import print_timing_header, time_call
from benchmarks.workloads import MIXTURE_PRIOR, simulate_radon_model

MAX_PEER_DISTRIBUTIONS = 20


def run_bayesian_testing(successes, trials):
    test = BinaryDataTest()
    for arm, count in enumerate(successes):
        test.add_variant_data_agg(str(arm), trials, int(count))
    return test.evaluate()


def find_hdi_with_scipy(alphas, betas):
    for frozen in map(stats.beta, alphas, betas, strict=True):
        optimize.minimize_scalar(lambda p, frozen=frozen: frozen.ppf(p + 0.95) - frozen.ppf(p), bounds=(0, 0.05))


def time_comparisons(rng):
    for arm_count, trials, target in ((2, 40, "20 ms"), (3, 5000, "20 ms"), (100, 800, ""), (1000, 800, "1 s")):
        successes = rng.binomial(trials, rng.uniform(0.06, 0.09, arm_count))
        time_call(
            f"`compare_groups`, {arm_count:,} arms of {trials:,}, with a baseline",
            lambda s=successes, n=trials: br.compare_groups(br.BetaBinomialModel(s, n), baseline=0),
            "bayesian-testing (no baseline)",
            lambda s=successes, n=trials: run_bayesian_testing(s, n),
            target,
        )
    for group_count in (3, 100, 1000):
        labels = np.arange(8 * group_count) % group_count
        sources = {
            "Poisson rates": br.GammaPoissonModel(rng.poisson(0.7, len(labels)), groups=labels),
            "means": br.NormalMeanModel(rng.normal(size=len(labels)), groups=labels),
            "mixture priors": br.BetaBinomialModel(rng.binomial(60, 0.3, group_count), 60, MIXTURE_PRIOR),
            "category probabilities": br.DirichletMultinomialModel(rng.poisson(30, group_count)),
            "columns of 4,000 draws": rng.lognormal(size=(4, 1000, group_count)),
        }
        for description, source in sources.items():
            time_call(
                f"`compare_groups`, {group_count:,} {description}",
                lambda source=source: br.compare_groups(source, baseline=0),
            )


def time_contrasts(rng):
    for column_count in (3, 30, 300):
        X = rng.normal(size=(1000, column_count))
        y = rng.normal(size=1000)
        weights = rng.normal(size=column_count)
        model = br.LinearModel(X, y)
        ols = sm.OLS(y, X).fit()
        time_call(
            f"`contrast` and its interval, {column_count} coefficients",
            lambda model=model, weights=weights: model.contrast(weights).interval(),
            "statsmodels",
            lambda ols=ols, weights=weights: ols.t_test(weights).conf_int(),
        )
    for group_count in (2, 5, 50):
        labels = np.arange(12 * group_count) % group_count
        model = br.NormalMeanModel(rng.normal(size=len(labels)), groups=labels)
        weights = rng.normal(size=group_count)
        time_call(
            f"`contrast`, {group_count} means with a sigma each", lambda m=model, w=weights: m.contrast(w).interval()
        )
    for group_count in (10, 100, 1000):
        model = br.from_pymc(simulate_radon_model(12 * group_count, group_count, varying_slopes=False))
        size = f"{group_count:,} pooled means"
        time_call(f"`contrast`, 2 of {size}", lambda m=model: m.contrast({0: 1, 1: -1}, "a").interval())
        time_call(f"`compare_groups`, {size}", lambda m=model: br.compare_groups(m, 0, "a"))
        time_call(f"`hdi`, {size}", model.marginal("a").hdi)


def time_distribution_methods(rng):
    for count in (1, 100, 1000):
        alpha, beta = rng.uniform(2, 80, (2, count))
        betas = br.Beta(pd.Series(alpha, [f"g{index}" for index in range(count)]), beta)
        peer_count = min(count, MAX_PEER_DISTRIBUTIONS)
        time_call(
            f"`hdi`, {count:,} Beta distributions",
            betas.hdi,
            "`minimize_scalar` over `ppf`",
            lambda a=alpha[:peer_count], b=beta[:peer_count]: find_hdi_with_scipy(a, b),
            peer_fraction=peer_count / count,
        )
        counts = br.NegativeBinomial(alpha, beta)
        time_call(
            f"`hdi`, {count:,} negative binomial distributions",
            counts.hdi,
            "`az.hdi` of 4,000 draws",
            lambda counts=counts: az.hdi(counts.rvs((4, 1000)), 0.95),
        )
        time_call(f"`summary`, {count:,} Beta distributions", betas.summary)
        time_call(f"`sel`, 1 of {count:,}", lambda betas=betas: betas.sel(dim_0="g0"))


def main():
    print_timing_header()
    rng = np.random.default_rng(0)
    time_comparisons(rng)
    time_contrasts(rng)
    time_distribution_methods(rng)
