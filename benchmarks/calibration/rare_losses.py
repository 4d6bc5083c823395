"""How often simulated expectations with rare losses are within 3 mcse of the truth."""

import argparse
import time
import warnings
from functools import partial

import numpy as np
from scipy import integrate, stats

import bayesrule as br
from benchmarks.tables import print_header, print_row

sf, isf = stats.norm.sf, stats.norm.isf
RARE_PROBABILITY, COST = 1e-6, 1e8
THRESHOLD = isf(RARE_PROBABILITY)


def build_standard_normals(count):
    return br.Normal(np.zeros(count), 1)


def estimate_expected_loss(distribution, event, seed):
    result = br.expected_loss(distribution, lambda x, a: COST * x, 0, transform=event, random_seed=seed)
    return result.value, result.mcse


def decide_insurance(distribution, event, premium, seed):
    return br.decide(
        distribution, lambda t, insure: premium if insure else COST * event(t.values), [0, 1], random_seed=seed
    )


def estimate_uninsured_loss(distribution, event, seed):
    return tuple(decide_insurance(distribution, event, 20, seed).table.loc[0, ["expected_loss", "mcse"]])


def estimate_evpi(distribution, event, seed):
    result = decide_insurance(distribution, event, 1000, seed)
    return result.evpi, result.evpi_mcse


def estimate_dam_height(seed):
    def compute_loss(level, height):
        return height + 1e7 * (level > height)

    distribution = br.Normal([0, 0], 0.5**0.5)
    result = br.bayes_estimate(
        distribution, compute_loss, transform=lambda t: t.sum(axis=1), bounds=(0, 20), random_seed=seed
    )
    return result.action, result.mcse


def estimate_trial_evsi(n, seed):
    arms = br.BetaBinomialModel({"A": 120, "B": 145}, 2400)
    result = br.evsi(arms, lambda theta, arm: -1e6 * theta.sel(group=arm), ["A", "B"], n, seed)
    return result.value, result.mcse


def estimate_survey_evsi(premium, seed):
    """One more observation of a standard normal mean, before insuring against its exceeding THRESHOLD."""
    model = br.NormalMeanModel([0.0], sigma=1)
    result = br.evsi(model, lambda mu, insure: premium if insure else COST * (mu > THRESHOLD), [0, 1], 1, seed)
    return result.value, result.mcse


def compute_survey_evsi(premium):
    sd = 0.5**0.5  # of the next posterior, and of its mean
    mean = np.linspace(-8, 8, 160_001)
    integrand = np.minimum(premium, COST * sf(THRESHOLD, mean, sd)) * stats.norm.pdf(mean, 0, sd)
    return min(premium, COST * RARE_PROBABILITY) - integrate.trapezoid(integrand, mean)


BETA_THRESHOLD, T_THRESHOLD = stats.beta(3, 40).isf(RARE_PROBABILITY**0.5), stats.t(4).isf(RARE_PROBABILITY)
# For each event: the distribution, its indicator function and its probability.
EVENTS = {
    "half-space of 2": (build_standard_normals(2), lambda t: t.sum(axis=1) > THRESHOLD * 2**0.5, RARE_PROBABILITY),
    "half-space of 5": (build_standard_normals(5), lambda t: t.sum(axis=1) > THRESHOLD * 5**0.5, RARE_PROBABILITY),
    "corner of 5": (
        build_standard_normals(5),
        lambda t: (t > isf(RARE_PROBABILITY**0.2)).all(axis=1),
        RARE_PROBABILITY,
    ),
    "two regions of 5": (
        build_standard_normals(5),
        lambda t: (t[:, 0] > THRESHOLD) | (t[:, 1:3] < -isf(RARE_PROBABILITY**0.5)).all(axis=1),
        2 * RARE_PROBABILITY,
    ),
    "box of 5": (
        build_standard_normals(5),
        lambda t: (np.abs(t[:, :2] - 3.25) < 0.25).all(axis=1),
        (sf(3) - sf(3.5)) ** 2,
    ),
    "Beta corner of 2": (br.Beta([3, 3], 40), lambda t: (t > BETA_THRESHOLD).all(axis=1), RARE_PROBABILITY),
    "Student of 3": (
        br.MvStudentT(4, np.zeros(3), np.eye(3)),
        lambda t: t.sum(axis=1) > T_THRESHOLD * 3**0.5,
        RARE_PROBABILITY,
    ),
    "one of 100": (build_standard_normals(100), lambda t: t[:, 7] > THRESHOLD, RARE_PROBABILITY),
    "any of 20": (build_standard_normals(20), lambda t: (t > 5).any(axis=1), 1 - (1 - sf(5)) ** 20),
    "sum of 100": (build_standard_normals(100), lambda t: t.sum(axis=1) > 10 * THRESHOLD, RARE_PROBABILITY),
}
CASES = {
    **{
        f"expected_loss, {name}": (partial(estimate_expected_loss, distribution, event), COST * p)
        for name, (distribution, event, p) in EVENTS.items()
    },
    **{
        f"decide, {name}": (partial(estimate_uninsured_loss, distribution, event), COST * p)
        for name, (distribution, event, p) in EVENTS.items()
    },
    "EVPI, corner of 5": (partial(estimate_evpi, *EVENTS["corner of 5"][:2]), (COST - 1000) * RARE_PROBABILITY),
    "bayes_estimate, a dam": (estimate_dam_height, np.sqrt(2 * np.log(1e7 / np.sqrt(2 * np.pi)))),
    # These two are sums over every pair of counts.
    "evsi, 1,000 in each arm": (partial(estimate_trial_evsi, 1000), 1.93454),
    "evsi, 1,000 and 9,000": (partial(estimate_trial_evsi, {"A": 1000, "B": 9000}), 26.92723),
    "evsi, rare loss insured": (partial(estimate_survey_evsi, 20), compute_survey_evsi(20)),
    "evsi, rare loss not insured": (partial(estimate_survey_evsi, 1000), compute_survey_evsi(1000)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keywords", nargs="*", help="run only the cases whose names contain one of these")
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    print_header("Case", "Within 3 mcse", "Relative error", "Relative mcse", "Warned", "Seconds")
    for name, (estimate, truth) in CASES.items():
        if arguments.keywords and not any(keyword in name for keyword in arguments.keywords):
            continue
        start = time.process_time()
        with warnings.catch_warnings(record=True, action="always") as caught:
            value, error = np.transpose([estimate(seed) for seed in range(arguments.runs)])
        seconds, covered = (time.process_time() - start) / arguments.runs, np.mean(np.abs(value - truth) <= 3 * error)
        actual, stated = np.sqrt(np.mean((value / truth - 1) ** 2)), np.median(error) / truth
        print_row(name, f"{covered:.0%}", f"{actual:.1%}", f"{stated:.1%}", len(caught), f"{seconds:.2f}")
