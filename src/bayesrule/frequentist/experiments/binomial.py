"""The binomial experiment, whose expectations are finite sums."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bayesrule._types import Array, Numbers
from bayesrule.distributions.families.continuous import Betas
from bayesrule.distributions.families.discrete import BetaBinomials, compute_binomial_quantile
from bayesrule.distributions.families.tails import compute_binomial_tail
from bayesrule.distributions.families.univariate import Beta
from bayesrule.distributions.quantiles import Level, compute_normal_score
from bayesrule.frequentist.experiments.base import BreakpointFinder, Expect, Experiment, compute_expectation
from bayesrule.inputs.arrays import LabelledArray, read_integer
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.tracing.breakpoints import RowFunction

MAX_TRIALS = 10_000_000
# A table of this many probabilities stays in the processor's cache, beside the temporary arrays of the loss.
MAX_TABLE_SIZE = 2**15
# Underflow is slow, and most of the counts of a large n would underflow. So smaller log probabilities become -inf.
MIN_LOG_PROBABILITY = -700
# A finite substitute for log(0), which gives 0 when it is multiplied by a count of 0.
LOG_OF_ZERO = -1e200
# Exact risks are compared at this many rates per standard error, within these limits.
RATES_PER_STANDARD_ERROR, MIN_RATES, MAX_RATES = 6, 401, 2001
SIMULATED_RATES = 15
# A plot stays this far from 0 and 1, where many losses are not defined.
PLOT_MARGIN = 1e-4


class Binomial(Experiment):
    """``n`` trials with success rate theta. A rule receives the count.

    Parameters
    ----------
    n : int
        The number of trials.
    """

    support = (0.0, 1.0)
    is_discrete = True
    estimate_name = "x / n"

    def __init__(self, n: int) -> None:
        if (n := read_integer("n", n)) > MAX_TRIALS:
            raise ValueError(f"n = {n:,} is over the limit of {MAX_TRIALS:,} trials.")
        self._set_attributes(n=n)

    def read_statistic(self, statistic: Numbers) -> LabelledArray:
        argument = super().read_statistic(statistic)
        argument.require_counts().reject_values(argument.values > self.n, f"at most n = {self.n}")
        return argument

    def read_conjugate_prior(self, prior: Any) -> Any:
        return self._validate_scalar_prior(prior, Beta)

    def is_rule_compatible(self, other: Experiment) -> bool:
        return self == other

    def compute_mle(self, statistic: Array) -> Array:
        return statistic / self.n

    def compute_covariance_factor(self, theta: Array) -> Array:
        return np.sqrt(theta * (1 - theta) / self.n)[:, None, None]

    def compute_log_likelihood(self, statistic: Array, theta: Array) -> Array:
        successes = statistic[:, None]
        return special.xlogy(successes, theta) + special.xlog1py(self.n - successes, -theta)

    def compute_posterior(self, prior: Any, statistic: Array) -> Betas:
        return Betas(prior.marginals.alpha + statistic, prior.marginals.beta + (self.n - statistic))

    def simulate_statistic(self, theta: Array, z: Array) -> Array:
        n, rate = np.array(float(self.n)), np.asarray(theta)
        if rate.size > 1 or self.n > len(z):
            return compute_binomial_quantile(Level.from_normal_score(z[:, 0]), n, rate)
        # At one rate it is faster to tabulate the normal score of each count's CDF, from the smaller tail.
        counts = np.arange(float(self.n))
        is_upper = counts + 1 > n * rate
        return np.searchsorted(
            compute_normal_score(compute_binomial_tail(counts, is_upper, n, rate), is_upper), z[:, 0]
        ).astype(float)

    def simulate_sample(self, statistic: Array, z: Array) -> Array:
        return (z.argsort(axis=-1) < statistic[..., None]).astype(np.int64)

    def build_comparison_grid(self, centres: Array, fine: bool) -> Array:
        count = min(MIN_RATES + int(RATES_PER_STANDARD_ERROR * self.count_standard_errors(0, 1)), MAX_RATES)
        return np.union1d(self.build_even_grid(0, 1, count if fine else SIMULATED_RATES), centres.clip(0, 1))

    def build_plot_grid(self, count: int) -> Array:
        return np.linspace(0, 1, count).clip(PLOT_MARGIN, 1 - PLOT_MARGIN)

    def iterate_expectations(self, theta: Array) -> Iterator[tuple[slice, Expect]]:
        counts, compute_probabilities = self.discretise_statistic(0, 1, 0)
        counts = counts.astype(np.intp)[None]

        def sum_over_counts(probabilities: Array, function: RowFunction) -> Array:
            return compute_expectation(probabilities, function(counts, np.arange(len(probabilities))))

        for batch in slice_chunks(len(theta), self.n + 1, MAX_TABLE_SIZE):
            yield batch, partial(sum_over_counts, compute_probabilities(theta[batch]))

    def compute_predictive(self, prior: Any) -> BetaBinomials:
        return BetaBinomials(np.array([float(self.n)]), prior.marginals.alpha, prior.marginals.beta)

    def compute_prior_expectation(
        self, function: Callable[[Array], Array], prior: Any, find_breakpoints: BreakpointFinder
    ) -> float:
        counts = np.arange(self.n + 1.0)
        return float(compute_expectation(np.exp(self.compute_predictive(prior).logpdf(counts)), function(counts)))

    # The variance-stabilising transform arcsin(sqrt(rate)) has the constant standard error 1 / (2 sqrt(n)).
    def count_standard_errors(self, low: float, high: float) -> float:
        return float(2 * self.n**0.5 * (np.arcsin(high**0.5) - np.arcsin(low**0.5)))

    def build_even_grid(self, low: float, high: float, count: int) -> Array:
        angles = np.linspace(np.arcsin(low**0.5), np.arcsin(high**0.5), count)
        return np.concatenate([[low], np.sin(angles[1:-1]) ** 2, [high]])

    def discretise_statistic(self, low: float, high: float, spacing: float) -> tuple[Array, Callable[[Array], Array]]:
        counts = np.arange(self.n + 1.0)
        log_choose = -special.betaln(counts + 1, self.n - counts + 1) - np.log(self.n + 1)
        exponents = np.stack([counts, self.n - counts, log_choose])

        @np.errstate(divide="ignore")
        def compute_probabilities(theta: Array) -> Array:
            logs = np.column_stack([np.log(theta), np.log1p(-theta), np.ones(len(theta))]).clip(LOG_OF_ZERO) @ exponents
            table = np.exp(logs, out=np.zeros(logs.shape), where=logs > MIN_LOG_PROBABILITY)
            table /= table.sum(axis=1, keepdims=True)
            return table

        return counts, compute_probabilities

    def _get_key(self) -> tuple[Any, ...]:
        return (self.n,)

    def __repr__(self) -> str:
        return f"Binomial(n={self.n})"
