"""The reference values that the tests store, recomputed without bayesrule.

Each is printed to more digits than its test keeps. A posterior is summed over a product of Gauss-Legendre rules, once
its conjugate block has been integrated by a formula. The last column is the change from rules with two thirds of the
nodes, or for the bounded mean the width of its bracket. kidiq and radon read `../shared/data`.

| Names | Stored in |
|---|---|
| `schools` to `two_modes` | `reference_models/published.py` |
| `three_arms` | `tests/decision/groups/test_compare_groups.py` |
| `bounded_normal_mean`, `binomial_absolute_error` | `tests/frequentist/minimax/test_minimax.py` |
| `beta_hdi` | `tests/distributions/test_hdi.py` |
"""

import argparse
import itertools
from functools import partial

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial
from scipy import optimize, special, stats

from reference_models.public_data import find_public_file

NODE_COUNT, COARSE_NODE_COUNT = 36, 24


def build_rule(edges, node_count):
    """Return the points and weights of a Gauss-Legendre rule in each panel."""
    x, w = np.polynomial.legendre.leggauss(node_count)
    half_widths = np.diff(edges)[:, None] / 2
    return (np.asarray(edges)[:-1, None] + half_widths * (x + 1)).ravel(), (half_widths * w).ravel()


def build_product_rule(node_count, *edges):
    """Return an array of coordinates for each axis, and then the weights."""
    points, weights = zip(*(build_rule(axis_edges, node_count) for axis_edges in edges), strict=True)
    return *(axis.ravel() for axis in np.meshgrid(*points)), np.prod(np.meshgrid(*weights), axis=0).ravel()


def summarise_posterior(log_joint, volumes, has_evidence=True, **variables):
    """Return posterior means and sds. Each of ``variables`` is its conditional (mean, variance) at the points."""
    log_evidence = special.logsumexp(log_joint, b=volumes)
    weights, results = volumes * np.exp(log_joint - log_evidence), {}
    for name, (means, variances) in variables.items():
        mean = results[f"mean of {name}"] = weights @ means
        results[f"sd of {name}"] = np.sqrt(weights @ (variances + (means - mean) ** 2))
    return results | ({"log evidence": log_evidence} if has_evidence else {})


def compute_schools(node_count):
    y, errors = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    tau, volumes = build_product_rule(node_count, [0, *np.geomspace(1, 1e4, 10)])
    marginal_variances = tau[:, None] ** 2 + errors**2
    variance = 1 / (1 / 25 + (1 / marginal_variances).sum(axis=1))
    mu = variance * (y / marginal_variances).sum(axis=1)
    # The evidence given tau is likelihood times prior over posterior, at mu = 0.
    log_joint = stats.norm.logpdf(y, 0, np.sqrt(marginal_variances)).sum(axis=1) + stats.norm.logpdf(0, 0, 5)
    log_joint += stats.halfcauchy.logpdf(tau, scale=5) - stats.norm.logpdf(0, mu, np.sqrt(variance))
    shrinkage = errors[0] ** 2 / marginal_variances[:, 0]
    theta = y[0] + shrinkage * (mu - y[0]), shrinkage * tau**2 + shrinkage**2 * variance
    return summarise_posterior(log_joint, volumes, tau=(tau, 0), mu=(mu, variance), theta=theta)


def compute_kidiq(node_count):
    data = pd.read_csv(find_public_file("posteriordb/kidiq.csv"))
    design = np.column_stack([np.ones(len(data)), data["mom_iq"]])
    beta, (squares,), *_ = np.linalg.lstsq(design, data["kid_score"])
    sigma, volumes = build_product_rule(node_count, np.linspace(13, 27, 5))
    log_joint = stats.halfcauchy.logpdf(sigma, scale=2.5) - (len(data) - 2) * np.log(sigma) - squares / (2 * sigma**2)
    first = np.full(len(sigma), beta[0]), sigma**2 * np.linalg.inv(design.T @ design)[0, 0]
    return summarise_posterior(log_joint, volumes, has_evidence=False, sigma=(sigma, 0), beta=first)


def compute_radon_conditional(s, sa, sb):
    """Return the log evidence given the three scales, and the mean and variance of the average slope.

    A county's data have the covariance s² I + Z diag(sa², sb²) Z', which Woodbury's identity inverts.
    """
    variances = np.column_stack(np.broadcast_arrays(sa**2, sb**2))
    precision, information, deviance = np.eye(2) / 100, 0.0, 0.0
    for _, county in pd.read_csv(find_public_file("posteriordb/radon.csv")).groupby("county"):
        z, y = np.column_stack([np.ones(len(county)), county["floor"]]), county["log_radon"].to_numpy()
        core = s[:, None, None] ** 2 * np.eye(2) + z.T @ z * variances[:, None]
        inverse = np.linalg.inv(core)
        county_information = inverse @ (z.T @ y)
        precision, information = precision + inverse @ (z.T @ z), information + county_information
        deviance += len(y) * np.log(2 * np.pi) + (len(y) - 2) * np.log(s**2) + np.log(np.linalg.det(core))
        deviance += (y @ y - (variances * county_information) @ (z.T @ y)) / s**2
    covariance = np.linalg.inv(precision)
    mean = np.einsum("pij,pj->pi", covariance, information)
    deviance += np.log(np.linalg.det(100 * precision)) - np.vecdot(mean, information)
    return -deviance / 2, (mean[:, 1], covariance[:, 1, 1])


S_EDGES, SA_EDGES = [0.61, 0.73, 0.87], [0.04, 0.35, 0.8]


def compute_radon_intercepts(node_count):
    s, sa, volumes = build_product_rule(node_count, S_EDGES, SA_EDGES)
    log_evidence, slope = compute_radon_conditional(s, sa, 0.0)
    return summarise_posterior(
        log_evidence + stats.halfnorm.logpdf([s, sa]).sum(axis=0), volumes, s=(s, 0), sa=(sa, 0), b=slope
    )


def compute_radon_slopes(node_count):
    s, sa, sb, volumes = build_product_rule(node_count, S_EDGES, SA_EDGES, [0, 1.5])
    log_evidence, slope = compute_radon_conditional(s, sa, sb)
    return summarise_posterior(
        log_evidence + stats.halfnorm.logpdf([s, sa, sb]).sum(axis=0), volumes, sb=(sb, 0), b0=slope
    )


def compute_batting(node_count):
    hits = [18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7]
    m, log_kappa, volumes = build_product_rule(node_count, [0, 0.15, 0.25, 0.35, 0.5, 1], [0, 3, 6, 12, 30])
    kappa = np.exp(log_kappa)

    def compute_log_rising_factorial(x, count):
        """A difference of log gammas would lose its digits where kappa is large."""
        return np.log(x[:, None] + np.arange(count)).sum(axis=1)

    log_joint = stats.pareto.logpdf(kappa, 1.5) + log_kappa - len(hits) * compute_log_rising_factorial(kappa, 45)
    for k in hits:
        log_joint += (
            np.log(special.comb(45, k))
            + compute_log_rising_factorial(m * kappa, k)
            + compute_log_rising_factorial((1 - m) * kappa, 45 - k)
        )
    first = stats.beta.stats(m * kappa + hits[0], (1 - m) * kappa + 45 - hits[0])
    return summarise_posterior(log_joint, volumes, m=(m, 0), theta=first)


def compute_pumps(node_count):
    failures = np.array([5, 1, 5, 14, 3, 19, 1, 1, 4, 22])[:, None]
    times = np.array([94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5])[:, None]
    log_a, log_b, volumes = build_product_rule(node_count, [-8, -4, -2, -1, 0, 1, 3], [-40, -15, -6, -3, -1, 1, 4])
    a, b = np.exp(log_a), np.exp(log_b)
    log_prior = stats.expon.logpdf(a) + log_a + stats.gamma.logpdf(b, 0.1) + log_b
    log_joint = log_prior + stats.nbinom.logpmf(failures, a, b / (b + times)).sum(axis=0)
    first = stats.gamma.stats(a + failures[0], scale=1 / (b + times[0]))
    return summarise_posterior(log_joint, volumes, a=(a, 0), b=(b, 0), rate=first)


def compute_bioassay(node_count):
    a, b, volumes = build_product_rule(node_count, [-15, -4, 0, 4, 10, 30], [-15, 0, 5, 15, 40, 90, 200])
    probabilities = special.expit(a[:, None] + b[:, None] * np.array([-0.86, -0.3, -0.05, 0.73]))
    log_joint = stats.binom.logpmf([0, 1, 3, 5], 5, probabilities).sum(axis=1)
    return summarise_posterior(log_joint, volumes, has_evidence=False, a=(a, 0), b=(b, 0))


def compute_two_modes(node_count):
    x, volumes = build_product_rule(node_count, np.linspace(-3, 3, 25))
    return summarise_posterior(stats.norm.logpdf(x, 0.5, 3) + stats.norm.logpdf(4, x**2, 0.2), volumes, x=(x, 0))


def compute_three_arms(node_count):
    """120, 145 and 139 successes of 2,400 under uniform priors. The first arm is the baseline."""
    arms = {name: stats.beta(1 + k, 2401 - k) for name, k in {"A": 120, "B": 145, "C": 139}.items()}
    x, volumes = build_rule(np.linspace(0.01, 0.13, 13), node_count)
    masses = {name: volumes * frozen.pdf(x) for name, frozen in arms.items()}
    below = {name: frozen.cdf(x) for name, frozen in arms.items()}
    wins = {name: masses[name] * np.prod([below[other] for other in arms if other != name], axis=0) for name in arms}
    results = {f"prob_best of {name}": terms.sum() for name, terms in wins.items()}
    results |= {f"expected_regret of {name}": sum(wins.values()) @ x - frozen.mean() for name, frozen in arms.items()}
    results["prob_beats_baseline of B"] = masses["A"] @ arms["B"].sf(x)

    def find_quantile(to_rate_b, level):
        return optimize.brentq(lambda gap: masses["A"] @ arms["B"].cdf(to_rate_b(gap)) - level, -0.9, 2, xtol=1e-15)

    for suffix, level in {"_lower": 0.025, "_upper": 0.975}.items():
        results[f"difference{suffix} of B"] = find_quantile(lambda difference: x + difference, level)
    for suffix, level in {"": 0.5, "_lower": 0.025, "_upper": 0.975}.items():
        results[f"lift{suffix} of B"] = find_quantile(lambda lift: x * (1 + lift), level)
    return results


def estimate_with_error(compute):
    fine, coarse = compute(NODE_COUNT), compute(COARSE_NODE_COUNT)
    return [(name, value, abs(value - coarse[name])) for name, value in fine.items()]


def bracket_minimax_risk(bound, count):
    """Return the maximum Bayes risk over symmetric priors of ``count`` atoms, and its rule's maximum risk."""
    x, volumes = build_rule(np.linspace(-bound - 10, bound + 10, 29), NODE_COUNT)
    pairs, has_centre = divmod(count, 2)

    def build_prior(parameters):
        locations, logits = np.append(bound, parameters[: pairs - 1]), np.append(0, parameters[pairs - 1 :])
        atoms = np.concatenate([locations, -locations, np.zeros(has_centre)])
        return atoms, special.softmax(np.append(logits[:pairs], logits))

    def compute_risks(parameters, theta):
        atoms, weights = build_prior(parameters)
        estimates = special.softmax(np.log(weights) - (x[:, None] - atoms) ** 2 / 2, axis=1) @ atoms
        return (stats.norm.pdf(x, theta[:, None]) * (estimates - theta[:, None]) ** 2) @ volumes

    def compute_bayes_risk(parameters):
        atoms, weights = build_prior(parameters)
        return weights @ compute_risks(parameters, atoms)

    parameters = np.append(np.linspace(bound, -bound, count)[1:pairs], np.zeros(pairs - 1 + has_centre))
    if len(parameters):
        parameters = optimize.minimize(lambda x: -compute_bayes_risk(x), parameters, jac="3-point", tol=1e-11).x
    return compute_bayes_risk(parameters), compute_risks(parameters, np.linspace(0, bound, 4001)).max()


def compute_bounded_normal_mean():
    """The minimax risk under squared error, from one observation of unit variance."""
    brackets = {case: bracket_minimax_risk(*case) for case in [(1, 2), (1.6, 3), (4, 6)]}
    return [
        (f"within {bound}, {count} atoms", low, abs(high - low)) for (bound, count), (low, high) in brackets.items()
    ]


def compute_max_absolute_risk(estimates):
    """Between two estimates the risk is a polynomial, which is largest at an end or where its derivative is zero."""
    n, theta, max_risk = len(estimates) - 1, Polynomial([0, 1]), 0.0
    probabilities = [special.comb(n, k) * theta**k * (1 - theta) ** (n - k) for k in range(n + 1)]
    for low, high in itertools.pairwise(sorted({0, *estimates, 1})):
        signs = np.sign((low + high) / 2 - np.array(estimates))
        risk = sum(
            probability * sign * (theta - estimate)
            for probability, sign, estimate in zip(probabilities, signs, estimates, strict=True)
        )
        max_risk = max(max_risk, risk(np.clip([low, high, *risk.deriv().roots().real], low, high)).max())
    return max_risk


def find_minimum(convex):
    """Return the minimum by golden-section search, which needs no derivative."""
    return optimize.minimize_scalar(convex, bracket=(0.2, 0.3), method="golden", tol=1e-11).fun


def compute_binomial_absolute_error():
    """The largest risk is convex in the estimates and unchanged by mirroring them, so a symmetric rule is minimax."""
    two_trial_risk = find_minimum(lambda a: compute_max_absolute_risk([a, 0.5, 1 - a]))
    three_trial_risk = find_minimum(lambda a: find_minimum(lambda b: compute_max_absolute_risk([a, b, 1 - b, 1 - a])))
    return [("2 trials", two_trial_risk, np.nan), ("3 trials", three_trial_risk, np.nan)]


def compute_beta_hdi():
    """The 95% interval of Beta(3, 9) with equal density at both ends."""
    frozen = stats.beta(3, 9)
    below = optimize.brentq(lambda tail: np.subtract(*frozen.pdf(frozen.ppf([tail, tail + 0.95]))), 0, 0.05, xtol=1e-15)
    return [("lower", frozen.ppf(below), np.nan), ("upper", frozen.ppf(below + 0.95), np.nan)]


QUADRATURE_CASES = [
    compute_schools,
    compute_kidiq,
    compute_radon_intercepts,
    compute_radon_slopes,
    compute_batting,
    compute_pumps,
    compute_bioassay,
    compute_two_modes,
    compute_three_arms,
]
OTHER_CASES = [compute_bounded_normal_mean, compute_binomial_absolute_error, compute_beta_hdi]
CASES = {
    compute.__name__.removeprefix("compute_"): partial(estimate_with_error, compute) for compute in QUADRATURE_CASES
}
CASES |= {compute.__name__.removeprefix("compute_"): compute for compute in OTHER_CASES}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=list(CASES), help="all by default")
    for case in parser.parse_args().names or CASES:
        print(case)
        for name, value, error in CASES[case]():
            print(f"  {name:28}{value:18.11f}" + ("" if np.isnan(error) else f"{error:10.0e}"), flush=True)
