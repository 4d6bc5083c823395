"""How often a simulated risk is within 3 mcse of the truth."""

import argparse
import warnings

import numpy as np
from scipy.stats import chi2, norm

import bayesrule as br
from bayesrule import losses, rules
from bayesrule.experiments import Binomial, Linear, NormalMean
from benchmarks.tables import print_header, print_row

SAMPLE_MEAN, FIRST_OBSERVATION = rules.OnSample(lambda y: y.mean(axis=-1)), rules.OnSample(lambda y: y[..., 0])
SAMPLE_MEDIAN = rules.OnSample(lambda y: np.median(y, axis=-1))
MEAN_OF_4, LINEAR_5, LINEAR_10 = NormalMean(1, 4), Linear(np.eye(5), 1), Linear(np.eye(10), 1)
RARE_LOSS_RISK = 0.25 + 2e6 * norm.sf(4.4)


def compute_rare_loss(theta, action):
    return (action - theta) ** 2 + 1e6 * (np.abs(action - theta) > 2.2)


def make_risk_estimator(*problem, function=br.risk, **options):
    def estimate_risk(seed):
        result = function(*problem, **options, random_seed=seed, progressbar=False)
        return result.value, result.mcse

    return estimate_risk


def estimate_risk_difference(seed):
    result = br.compare(
        SAMPLE_MEAN, lambda x: x.clip(-2.2, 2.2), MEAN_OF_4, compute_rare_loss, 0, random_seed=seed, progressbar=False
    )
    return result.table["difference"].iloc[0], result.table["mcse"].iloc[0]


CASES = {
    "Median of 5": (make_risk_estimator(SAMPLE_MEDIAN, NormalMean(1, 5), losses.Squared(), 0), 0.28683366),
    "A step, mean of 4": (make_risk_estimator(SAMPLE_MEAN, MEAN_OF_4, losses.ZeroOne(0.3), 0), 2 * norm.sf(0.6)),
    "James–Stein, d = 10": (
        make_risk_estimator(rules.james_stein(LINEAR_10, False), LINEAR_10, losses.Squared(), np.zeros(10)),
        2,
    ),
    "Rare loss, mean of 4": (make_risk_estimator(SAMPLE_MEAN, MEAN_OF_4, compute_rare_loss, 0), RARE_LOSS_RISK),
    "Rare loss, mean of 100": (
        make_risk_estimator(SAMPLE_MEAN, NormalMean(5, 100), compute_rare_loss, 0),
        RARE_LOSS_RISK,
    ),
    "One in a million, one observation of 4": (
        make_risk_estimator(FIRST_OBSERVATION, MEAN_OF_4, losses.ZeroOne(4.9), 0),
        2 * norm.sf(4.9),
    ),
    "One in a million, 20 successes of 20": (
        make_risk_estimator(SAMPLE_MEAN, Binomial(20), lambda t, a: a == 1, 0.5),
        0.5**20,
    ),
    "One in a million, any of 5": (
        make_risk_estimator(rules.mle(LINEAR_5), LINEAR_5, losses.ZeroOne(5.2), np.ones(5)),
        10 * norm.sf(5.2),
    ),
    "One in a million, length in 5": (
        make_risk_estimator(
            lambda x: np.sum(x**2, axis=-1), LINEAR_5, lambda t, a: a > 36, np.zeros(5), transform=lambda t: t[..., 0]
        ),
        chi2(5).sf(36),
    ),
    "`bayes_risk`, rare loss": (
        make_risk_estimator(SAMPLE_MEAN, MEAN_OF_4, compute_rare_loss, br.Normal(0, 3), function=br.bayes_risk),
        RARE_LOSS_RISK,
    ),
    "`compare`, rare loss": (
        estimate_risk_difference,
        2 * norm(0, 0.5).expect(lambda x: 1e6 + x**2 - 2.2**2, lb=2.2, ub=8),
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    run_count = parser.parse_args().runs
    warnings.simplefilter("ignore", br.ThinTailWarning)
    print_header("Problem", "Within 3 mcse", "Median mcse / truth", "Reported as 0")
    for name, (estimate_risk, truth) in CASES.items():
        value, mcse = np.array([estimate_risk(seed) for seed in range(run_count)]).T
        covered = np.mean(np.abs(value - truth) <= 3 * mcse)
        print_row(name, f"{covered:.0%}", f"{np.median(mcse) / truth:.2%}", np.sum(value == 0))
