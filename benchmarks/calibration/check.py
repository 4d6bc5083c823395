"""False-alarm rate and power of `check`."""

import argparse
import warnings
from collections import Counter

import numpy as np
from joblib import Parallel, delayed
from scipy import stats

import bayesrule as br
from bayesrule.models.base import get_named_posterior
from bayesrule.models.hard_models import HARD_MODELS
from benchmarks.tables import print_header, print_row
from reference_models.chains import simulate_autoregressive

NORMAL_MODEL = br.NormalMeanModel([1, 2, 3, 6], sigma=2, prior=br.Normal(0, 2))


def build_regression(column_count, sigma=None):
    rng = np.random.default_rng(column_count)
    X = rng.normal(size=(column_count + 12, column_count)) + rng.normal(size=(column_count + 12, 1))
    return br.LinearModel(X, rng.normal(size=len(X)), sigma=sigma)


def build_grouped_means(count):
    rng = np.random.default_rng(count)
    return br.NormalMeanModel(rng.normal(size=6 * count), groups=np.arange(6 * count) % count)


# Each model with its number of runs for each correlation.
MODELS = {
    "beta-binomial (1)": (br.BetaBinomialModel(2, 10), 3000),
    "normal mean, sigma unknown (2)": (br.NormalMeanModel([1, 2, 3, 6, 4]), 2000),
    "regression, sigma known (5)": (build_regression(5, 1.0), 2000),
    "regression, sigma unknown (10)": (build_regression(9), 1500),
    "grouped means (100)": (build_grouped_means(50), 200),
    "beta-binomial batch (1,000)": (br.BetaBinomialModel(np.arange(1000) % 2 * 20, 20), 50),
    "integrated: skewed logistic regression (2)": (br.from_pymc(HARD_MODELS["skewed logistic regression"]()), 500),
    "integrated: eight schools (10)": (br.from_pymc(HARD_MODELS["centred eight schools"]()), 500),
    "integrated: varying intercepts (89)": (br.from_pymc(HARD_MODELS["varying intercepts"]()), 100),
}


def simulate_correct_chains(model, correlation, rng):
    """Return exact draws from stationary AR(1) normal scores."""
    named = get_named_posterior(model)
    normal_scores = simulate_autoregressive(rng, correlation, (4, 1000, named.posterior.normal_count))
    parameters = named.posterior.from_normal(normal_scores)
    return {
        name: named.compute_values(name, parameters).reshape(4, 1000, *named.get_axes(name).shape)
        for name in model.var_names
    }


def count_false_alarms(name, correlation, run_scale):
    model, run_count = MODELS[name]
    rng = np.random.default_rng([len(name), int(100 + 100 * correlation)])
    results = (
        br.check(simulate_correct_chains(model, correlation, rng), model) for _ in range(int(run_count * run_scale))
    )
    p, disagree = np.array([(result.p_value, "disagree" in " ".join(result.findings)) for result in results]).T
    return f"{(p <= 0.01).sum()}, {(p <= 0.001).sum()}", int(disagree.sum())


def sample_truncated_scores(rng):
    return stats.norm.ppf(0.98 * rng.random((4, 1000)))


def estimate_power(sample_scores, run_count):
    rng = np.random.default_rng(1)
    draws = ({"mu": 2.4 + 0.8**0.5 * sample_scores(rng)} for _ in range(run_count))
    return np.mean([br.check(result, NORMAL_MODEL).verdict == "fail" for result in draws])


def estimate_correlation_power(run_count):
    model, rng = build_regression(5, 1.0), np.random.default_rng(2)
    mean, cov, detection_count = model.posterior.mean().values, model.posterior.cov().values, 0
    for _ in range(run_count):
        i, j = rng.choice(5, 2, replace=False)
        wrong = cov.copy()
        wrong[i, j] = wrong[j, i] = cov[i, j] + 0.12 * np.sqrt(cov[i, i] * cov[j, j])
        detection_count += br.check({"beta": rng.multivariate_normal(mean, wrong, (4, 1000))}, model).verdict == "fail"
    return detection_count / run_count


def find_required_draw_count(is_detected, start, run_count):
    """Return the first sample size, in steps of 10%, with a power of 80% against an sd that is 5% too small."""
    rng, size = np.random.default_rng(3), start
    while np.mean([is_detected(0.95 * rng.standard_normal((4, size // 4))) for _ in range(run_count)]) < 0.8:
        size = int(size * 1.1)
    return size


def count_nuts_verdicts(run_count):
    """Verdicts on `sample()` at its defaults."""
    models = [*(model for model, _ in list(MODELS.values())[:4]), build_grouped_means(5)]
    with warnings.catch_warnings(action="ignore"):
        return Counter(
            br.check(m.sample(random_seed=i, progressbar=False), m).verdict
            for m in models
            for i in range(run_count // 5)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run-scale", type=float, default=1.0, help="a factor on every number of runs")
    run_scale = parser.parse_args().run_scale
    correlations = (-0.5, 0.0, 0.5, 0.9, 0.98)
    print("False alarms at 0.01, and at 0.001, by lag-one correlation\n")
    print_header("Model (elements)", "Runs", *correlations)
    disagreements = 0
    for name, (_, run_count) in MODELS.items():
        counts, disagreement_counts = zip(
            *Parallel(-1)(delayed(count_false_alarms)(name, r, run_scale) for r in correlations), strict=True
        )
        disagreements += sum(disagreement_counts)
        print_row(name, f"{int(run_count * run_scale):,}", *counts)
    print(f"runs whose chains were said to disagree: {disagreements}")
    run_count = int(1000 * run_scale)
    print(f"real nutpie runs: {dict(count_nuts_verdicts(run_count))}")
    print(f"sd x 0.95: {estimate_power(lambda rng: 0.95 * rng.standard_normal((4, 1000)), run_count):.1%}")
    print(f"sd x 1.05: {estimate_power(lambda rng: 1.05 * rng.standard_normal((4, 1000)), run_count):.1%}")
    print(f"sd x 0.92: {estimate_power(lambda rng: 0.92 * rng.standard_normal((4, 1000)), run_count):.1%}")
    print(f"mean off by 0.1 sd: {estimate_power(lambda rng: 0.1 + rng.standard_normal((4, 1000)), run_count):.1%}")
    print(f"top 2% missing: {estimate_power(sample_truncated_scores, run_count):.1%}")
    print(f"one correlation off by 0.12: {estimate_correlation_power(run_count):.1%}")
    check_draw_count = find_required_draw_count(
        lambda z: br.check({"mu": 2.4 + 0.8**0.5 * z}, NORMAL_MODEL).p_value <= 1e-3, 2500, run_count // 2
    )
    ks_draw_count = find_required_draw_count(
        lambda z: stats.kstest(z[:, ::5].ravel(), "norm").pvalue <= 1e-3, 40_000, run_count // 2
    )
    print(f"draws for 80% power against sd x 0.95: {check_draw_count:,}; KS on every fifth draw: {ks_draw_count:,}")
