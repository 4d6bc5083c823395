"""`Joint` actions against closed forms, and the coverage of their Monte Carlo standard errors."""

import warnings

import numpy as np
from scipy import optimize, stats

import bayesrule as br
from bayesrule.losses import Joint
from benchmarks.tables import print_header, print_row
from reference_models.joint_problems import GENERATORS, compute_squared_distance, generate_problem

PROBLEM_COUNT, RUN_COUNT = 50, 40
NORMAL = stats.norm
PRICE = optimize.brentq(lambda a: 3 * NORMAL.pdf(a) - NORMAL.sf(a), -4, 0)
ONE_IN_A_MILLION = NORMAL.isf(1e-6)


def compute_sale_loss(t, a):
    return np.where(a > t, 3, t - a).sum(axis=1)


def compute_rare_loss(t):
    """A loss of 1e6, once in a million draws of five standard normals."""
    return 1e6 * (t.sum(axis=1) > ONE_IN_A_MILLION * 5**0.5)


def make_draws_source(mean):
    return lambda seed: np.random.default_rng(seed).normal(mean, 1, (4, 1000, len(mean)))


def make_exact_source(size):
    return lambda seed: br.Normal(np.zeros(size), 1)


CASES = {
    "sale prices, draws": (make_draws_source([0, 0, 0]), compute_sale_loss, [PRICE] * 3),
    "sale prices under a cap, draws": (
        make_draws_source([0, 0]),
        lambda t, a: compute_sale_loss(t, a) + 5 * (a.sum() > -2.4),
        [-1.2, -1.2],
    ),
    "L1 penalty near its kinks, draws": (
        make_draws_source([0.51, -0.52, 0.49]),
        lambda t, a: compute_squared_distance(t, a) + abs(a).sum(),
        [0.01, -0.02, 0],
    ),
    "sale prices, exact distribution": (make_exact_source(2), compute_sale_loss, [PRICE] * 2),
    "a loss once in a million, exact distribution": (
        make_exact_source(5),
        lambda t, a: (t[:, 0] - a) ** 2 + compute_rare_loss(t) * (a - 3) ** 2,
        1.5,
    ),
}


def print_coverage(name, errors, mcse):
    errors, mcse = np.abs(errors), np.array(mcse)
    print_row(
        name,
        f"{np.mean(errors <= 2 * mcse):.0%}",
        f"{np.mean(errors <= 3 * mcse):.0%}",
        f"{np.sqrt(np.mean(errors**2)):.2g}",
    )


def main():
    warnings.simplefilter("ignore", br.ThinTailWarning)
    for generator in GENERATORS:
        correct_count = 0
        for seed in range(PROBLEM_COUNT):
            problem = generate_problem(generator, seed)
            noise = np.random.default_rng(seed).normal(size=(1, 400, len(problem.mean)))
            estimate = br.bayes_estimate(noise - noise.mean(axis=1) + problem.mean, problem.loss)
            correct_count += problem.compute_regret(estimate.action) < 1e-5
        print(f"{generator.__name__}: the closed form's loss in {correct_count} of {PROBLEM_COUNT}", flush=True)

    print()
    print_header("Case", "Within 2 mcse", "Within 3 mcse", "Root mean squared error")
    for name, (build_source, function, truth) in CASES.items():
        loss = Joint(function, np.shape(truth))
        results = [br.bayes_estimate(build_source(seed), loss, random_seed=seed) for seed in range(RUN_COUNT)]
        print_coverage(name, [result.action - truth for result in results], [result.mcse for result in results])
    loss = Joint(lambda t, a: a * compute_rare_loss(t), ())
    values = [br.expected_loss(make_exact_source(5)(seed), loss, 1, random_seed=seed) for seed in range(RUN_COUNT)]
    print_coverage("its expected loss", [result.value - 1 for result in values], [result.mcse for result in values])
