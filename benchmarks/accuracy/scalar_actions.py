"""Errors of `bayes_estimate` for scalar actions, from exact distributions and from draws.

Every true action and every exact minimum of a sample average is computed here, without the package.
"""

import argparse
import warnings

import numpy as np
from scipy import special, stats

import bayesrule as br
from bayesrule import losses
from benchmarks.tables import print_header, print_row
from reference_models.chains import build_poisson_transform, simulate_autoregressive
from reference_models.losses import compute_pinball_loss, compute_squared_loss

RUN_COUNT = 200
# Distributions are tabulated at these normal scores.
NORMAL_SCORES = np.linspace(-6, 6, 48_001)
# The sampler, and the draws in each of its four chains.
SAMPLES = (("independent", 75), ("independent", 250), ("independent", 1000), (0.8, 1000), ("Metropolis", 1000))
LONG_SAMPLE = ("independent", 25_000)
rng = np.random.default_rng(0)


def simulate_chains(sampler, length, run_count):
    """Return standard normal draws of shape (chain, draw, run). A numeric ``sampler`` is a lag-one correlation."""
    if sampler == "Metropolis":
        noise = rng.standard_normal((4, length, run_count))
        for step in range(1, length):
            current = noise[:, step - 1]
            proposal = current + 2.4 * noise[:, step]
            noise[:, step] = np.where(
                rng.exponential(size=current.shape) > (proposal**2 - current**2) / 2, proposal, current
            )
        return noise
    return simulate_autoregressive(rng, 0 if sampler == "independent" else sampler, (4, length, run_count))


def tabulate_quantiles(frozen):
    return frozen.ppf(special.ndtr(NORMAL_SCORES))


def tabulate_bimodal_quantiles(weight, distance, width=1):
    x = np.linspace(-8, distance + 8, 200_001)
    return np.interp(
        special.ndtr(NORMAL_SCORES), (1 - weight) * special.ndtr(x) + weight * stats.norm.cdf(x, distance, width), x
    )


class Window:
    def __init__(self, half_width):
        self.half_width, self.name = half_width, f"window ±{half_width}"

    def __call__(self, theta, action):
        return np.abs(theta - action) > self.half_width

    def minimize_sample_average(self, x, masses):
        """Return the centre of the window with the largest mass, for sorted points ``x``."""
        below, ends = np.append(0, np.cumsum(masses)), np.searchsorted(x, x + 2 * self.half_width, side="right")
        first = np.argmax(below[ends] - below[:-1])
        return (x[first] + x[ends[first] - 1]) / 2

    def find_true_action(self, x):
        levels = special.ndtr(NORMAL_SCORES)
        return x[np.argmax(np.interp(x + 2 * self.half_width, x, levels) - levels)] + self.half_width


class Sale:
    name = "sale price"

    def __call__(self, theta, price):
        return np.where(price > theta, 3.0, theta - price)

    def minimize_sample_average(self, x, masses):
        above = np.cumsum(masses[::-1])[::-1]
        return x[np.argmin(3 * (1 - above) + np.cumsum((x * masses)[::-1])[::-1] - x * above)]

    def find_true_action(self, x):
        """Return the minimiser of the integral of the derivative, 3 f - (1 - F)."""
        levels = special.ndtr(NORMAL_SCORES)
        return x[1 + np.argmin(np.cumsum(3 * np.diff(levels) - (1 - (levels[1:] + levels[:-1]) / 2) * np.diff(x)))]


class Penalty(Sale):
    """A fixed cost of running out, and a cost for each unit left over: the reflection of ``Sale``."""

    name = "running out"

    def __call__(self, theta, stock):
        return np.where(theta > stock, 3 * self.scale, stock - theta)

    scale = 3.0

    def minimize_sample_average(self, x, masses):
        return -self.scale * super().minimize_sample_average(-x[::-1] / self.scale, masses[::-1])

    def find_true_action(self, x):
        return -self.scale * super().find_true_action(-x[::-1] / self.scale)


DISCONTINUOUS_LOSSES = (Window(0.15), Window(0.5), Window(1.2), Sale(), Penalty())
# The smoothing constants are tuned on these distributions, and on mixtures like the irregular ones.
TUNING_DISTRIBUTIONS = {
    "normal": tabulate_quantiles(stats.norm()),
    "gamma(4)": tabulate_quantiles(stats.gamma(4)),
    "lognormal(0.5)": tabulate_quantiles(stats.lognorm(0.5)),
    "Student(4)": tabulate_quantiles(stats.t(4)),
    "Beta(3, 9)": tabulate_quantiles(stats.beta(3, 9)),
}
HELD_OUT_DISTRIBUTIONS = {
    "Gumbel": tabulate_quantiles(stats.gumbel_r()),
    "logistic": tabulate_quantiles(stats.logistic()),
    "skew normal(4)": np.interp(special.ndtr(NORMAL_SCORES), stats.skewnorm(4).cdf(x := np.linspace(-2, 7, 20_001)), x),
    "Weibull(2.5)": tabulate_quantiles(stats.weibull_min(2.5)),
    "inverse gamma(8)": tabulate_quantiles(stats.invgamma(8)),
    "Student(2.5)": tabulate_quantiles(stats.t(2.5)),
    "Beta(20, 4)": tabulate_quantiles(stats.beta(20, 4)),
}
IRREGULAR_DISTRIBUTIONS = {
    "near modes": tabulate_bimodal_quantiles(0.35, 2.6),
    "far modes": tabulate_bimodal_quantiles(0.3, 8),
    "unequal modes": tabulate_bimodal_quantiles(0.2, 2.5, 0.4),
    "nearly tied modes": tabulate_bimodal_quantiles(0.49, 4),
    "a narrow mode": tabulate_bimodal_quantiles(0.05, 1, 0.03),
    "exponential": tabulate_quantiles(stats.expon()),
    "half-normal": tabulate_quantiles(stats.halfnorm()),
    "uniform": tabulate_quantiles(stats.uniform()),
    "truncated normal": tabulate_quantiles(stats.truncnorm(-0.7, 2)),
    "Laplace": tabulate_quantiles(stats.laplace()),
}


def compute_rms(x):
    return np.sqrt(np.mean(np.square(x)))


def report_smoothing(distributions, samples):
    print("\nThe error as a fraction of the exact minimum's, and the coverage of action ± 2 mcse\n")
    print_header("Distribution", "Draws", *(loss.name for loss in DISCONTINUOUS_LOSSES))
    for sampler, length in samples:
        run_count = min(RUN_COUNT, 2_000_000 // length)
        for name, quantiles in distributions.items():
            quantiles = quantiles / (np.ptp(np.interp([-1, 1], NORMAL_SCORES, quantiles)) / 2)
            draws, cells = np.interp(simulate_chains(sampler, length, run_count), NORMAL_SCORES, quantiles), []
            ordered, masses = np.sort(draws.reshape(-1, run_count).T), np.full(4 * length, 1 / (4 * length))
            for loss in DISCONTINUOUS_LOSSES:
                if name == "uniform" and isinstance(loss, Window):  # many actions tie
                    cells.append("")
                    continue
                estimate, true_action = br.bayes_estimate(draws, loss), loss.find_true_action(quantiles)
                error, sample_minimum_error = (
                    estimate.action.values - true_action,
                    [loss.minimize_sample_average(x, masses) - true_action for x in ordered],
                )
                covered = np.mean(np.abs(error) <= 2 * estimate.mcse.values)
                cells.append(f"{compute_rms(error) / compute_rms(sample_minimum_error):.2f}, {covered:.0%}")
            print_row(name, f"{4 * length:,}, {sampler}", *cells)


def report_search_errors():
    alpha, beta = np.exp(rng.uniform(np.log(0.3), np.log(3000), (2, 1000)))
    frozen = stats.beta(alpha, beta)
    error = (
        np.abs(br.bayes_estimate(br.Beta(alpha, beta), compute_pinball_loss).action - frozen.ppf(0.9)) / frozen.std()
    )
    print(f"quadrature, kinked, worst of 1,000 Beta distributions: {float(error.max()):.1e} sd")
    mu, sd = rng.uniform(-50, 50, RUN_COUNT), rng.uniform(0.3, 5, RUN_COUNT)
    error = np.abs(br.bayes_estimate(br.Normal(mu, sd), Window(0.5)).action - mu) / sd
    print(f"quadrature, discontinuous, worst of {RUN_COUNT}: {float(error.max()):.1e} sd")

    bimodal_draws = np.interp(
        simulate_chains("independent", 1000, RUN_COUNT), NORMAL_SCORES, tabulate_bimodal_quantiles(0.5, 5)
    )
    for name, draws in (
        ("two modes", bimodal_draws),
        ("rounded", simulate_chains("independent", 1000, RUN_COUNT).round(3)),
    ):
        ordered, masses = np.sort(draws.reshape(-1, RUN_COUNT).T), np.full(4000, 1 / 4000)
        for loss in (Window(0.5003), Sale(), Penalty()):
            minima = np.array([loss(x, loss.minimize_sample_average(x, masses)).mean() for x in ordered])
            reached = br.bayes_estimate(draws, loss).expected_loss.values <= minima + 1e-9
            print(f"4,000 draws, {name}, {loss.name}: the exact minimum in {reached.sum()} of {RUN_COUNT}", flush=True)


def report_mcse_coverage():
    correlations, decile, stocks = (0, 0.8, 0.95), stats.norm.ppf(0.9), np.arange(60)
    best_stock = np.argmin(10 * (stats.norm.pdf(stocks / 15) - stocks / 15 * stats.norm.sf(stocks / 15)) + stocks / 15)
    print("\nCoverage of action ± 2 mcse, and mcse over the real error\n")
    print_header("Loss", *correlations)
    for name, transform, loss, true_action, options in (
        ("`Squared`", np.asarray, losses.Squared(), 0, {}),
        ("`Asymmetric`", np.asarray, losses.Asymmetric(9, 1), decile, {}),
        ("smooth function", np.asarray, compute_squared_loss, 0, {}),
        ("kinked function", np.asarray, compute_pinball_loss, decile, {}),
        ("kinked, at a bound", np.asarray, compute_pinball_loss, decile, {"bounds": (None, decile)}),
        ("kinked, near a bound", np.asarray, compute_pinball_loss, decile, {"bounds": (None, decile + 0.06)}),
        ("kinked, integers", lambda z: 15 * z, compute_pinball_loss, best_stock, {"integer": True}),
        ("kinked, counts", build_poisson_transform(40), compute_pinball_loss, stats.poisson(40).ppf(0.9), {}),
        ("window", np.asarray, Window(0.5), 0, {}),
        ("window, near a bound", np.asarray, Window(0.5), 0, {"bounds": (-0.05, None)}),
        ("window, integers", lambda z: 30 * z + 0.3, Window(10), 0, {"integer": True, "bounds": (-99, 99)}),
        (
            "window, counts",
            build_poisson_transform(40),
            Window(2),
            39 + np.argmax(np.convolve(stats.poisson(40).pmf(np.arange(37, 44)), np.ones(5), "valid")),
            {"integer": True},
        ),
        ("sale price", np.asarray, Sale(), Sale().find_true_action(NORMAL_SCORES), {}),
    ):
        cells = []
        for correlation in correlations:
            estimate = br.bayes_estimate(transform(simulate_chains(correlation, 1000, 2 * RUN_COUNT)), loss, **options)
            error, mcse = estimate.action.values - true_action, estimate.mcse.values
            cells.append(f"{np.mean(np.abs(error) <= 2 * mcse):.0%}, {compute_rms(mcse) / compute_rms(error):.1f}")
        print_row(name, *cells)


SECTIONS = {
    "search": report_search_errors,
    "mcse": report_mcse_coverage,
    "tuned": lambda: report_smoothing(TUNING_DISTRIBUTIONS, (*SAMPLES, LONG_SAMPLE)),
    "held_out": lambda: report_smoothing(HELD_OUT_DISTRIBUTIONS, (*SAMPLES, LONG_SAMPLE)),
    "irregular": lambda: report_smoothing(IRREGULAR_DISTRIBUTIONS, SAMPLES),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS), help="all by default")
    warnings.simplefilter("ignore", br.ThinTailWarning)
    for section in parser.parse_args().sections or SECTIONS:
        SECTIONS[section]()
