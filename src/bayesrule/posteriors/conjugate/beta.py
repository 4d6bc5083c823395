"""The beta-binomial conjugate model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.families.approximate_draws import approximate_beta_draws
from bayesrule.distributions.families.continuous import Betas
from bayesrule.distributions.families.discrete import compute_binomial_quantile
from bayesrule.distributions.families.special import compute_beta_binomial_logpmf, compute_binomial_logpmf
from bayesrule.distributions.quantiles import Level
from bayesrule.posteriors.base import SUM_ROUNDING_ERROR
from bayesrule.posteriors.conjugate.rates import RatePosterior, SkewedDensity, compute_draws
from bayesrule.posteriors.densities import MIN_SKEW, GroupDensity, Tensor, softplus


@dataclass(frozen=True, eq=False)
class BinomialData:
    """The total counts of each group.

    ``log_split_probability`` is the log probability of the observed rows given those totals. It does not depend on the
    rate, so it affects only the evidence.
    """

    successes: Array
    trials: Array
    log_split_probability: Array | float = 0.0

    @classmethod
    def create_empty(cls, group_count: int) -> Self:
        """Return groups with no trials."""
        return cls(np.zeros(group_count), np.zeros(group_count))

    def take(self, groups: Array) -> BinomialData:
        """Reorder or repeat groups. Index -1 gives a group with no data."""
        fields = np.broadcast_arrays(self.successes, self.trials, self.log_split_probability)
        return BinomialData(*(np.append(field, 0.0)[groups] for field in fields))

    def add_rows(self, successes: Array, trials: Array, group: Array) -> BinomialData:
        """Return the data with further rows of counts. ``group`` has the group index of each row."""
        group_count = len(self.trials)
        total_successes = self.successes + np.bincount(group, successes, group_count)
        total_trials = self.trials + np.bincount(group, trials, group_count)
        # The ratio of the probabilities below is the same at any rate. Rounding error is smallest near the best fit.
        rate = (total_successes + 0.5) / (total_trials + 1)
        complement = (total_trials - total_successes + 0.5) / (total_trials + 1)
        new_logp = np.bincount(group, _compute_logpmf(successes, trials, group, rate, complement), group_count)
        all_groups = np.arange(group_count)
        old_logp = self.log_split_probability + _compute_logpmf(
            self.successes, self.trials, all_groups, rate, complement
        )
        total_logp = _compute_logpmf(total_successes, total_trials, all_groups, rate, complement)
        return BinomialData(total_successes, total_trials, old_logp + new_logp - total_logp)


def _compute_logpmf(successes: Array, trials: Array, group: Array, rate: Array, complement: Array) -> Array:
    """Return the binomial log probability of each row, at ``rate[group]``. ``complement`` is 1 - ``rate``."""
    probabilities = np.array([rate, complement])
    log_rate, log_complement = np.where(probabilities < 0.5, np.log(probabilities), np.log1p(-probabilities[::-1]))
    logpmf = successes * log_rate.take(group) + (trials - successes) * log_complement.take(group)
    # Only rows with both outcomes need the binomial coefficient, which is slow.
    rows = np.flatnonzero((successes > 0) & (successes < trials))
    logpmf[rows] = compute_binomial_logpmf(successes[rows], trials[rows], rate[group[rows]], complement[group[rows]])
    return logpmf


@dataclass(frozen=True, eq=False)
class BetaDensity(GroupDensity):
    """Prior times likelihood, over the logits of the rates."""

    prior_alpha: Array
    prior_beta: Array
    successes: Array
    failures: Array
    log_constant: Array

    def compute_group_terms(self, x: Tensor, xp: Any = np) -> Tensor:
        log_rate, log_complement = -softplus(-x, xp), -softplus(x, xp)
        log_prior = self.prior_alpha * log_rate + self.prior_beta * log_complement
        log_likelihood = self.successes * log_rate + self.failures * log_complement
        return log_prior + log_likelihood + self.log_constant


@dataclass(frozen=True, eq=False)
class BetaPosterior(RatePosterior):
    """The posterior of one success rate per group."""

    prior: Betas
    data: BinomialData

    @cached_property
    def rates(self) -> Betas:
        failures = self.data.trials - self.data.successes
        return Betas(self.prior.alpha + self.data.successes, np.add(self.prior.beta, failures, out=failures))

    @property
    def size(self) -> int:
        return len(self.data.trials)

    def compute_log_evidence(self) -> Array:
        data = self.data
        return (
            compute_beta_binomial_logpmf(data.successes, data.trials, self.prior.alpha, self.prior.beta)
            + data.log_split_probability
        )

    def estimate_rounding_error(self) -> float:
        return SUM_ROUNDING_ERROR * float(np.sum(self.rates.alpha + self.rates.beta))

    @cached_property
    def density(self) -> BetaDensity:
        successes, failures = self.data.successes, self.data.trials - self.data.successes
        log_coefficient = -special.betaln(successes + 1, failures + 1) - np.log1p(self.data.trials)
        log_constant = (
            log_coefficient + self.data.log_split_probability - special.betaln(self.prior.alpha, self.prior.beta)
        )
        return BetaDensity(self.size, self.prior.alpha, self.prior.beta, successes, failures, log_constant)

    def compute_gradient(self, x: Array) -> Array:
        return self.rates.alpha * special.expit(-x) - self.rates.beta * special.expit(x)

    def from_unconstrained(self, x: Array) -> Array:
        return special.expit(x)

    def map_normal_to_unconstrained(self, z: Array) -> Array:
        return self.rates.compute_logits_from_normal(z)

    @cached_property
    def standardised_density(self) -> SkewedDensity:
        """The transform matches the mode, variance and skewness of the logit, with each shape raised to at least 1."""
        alpha, beta = np.maximum(self.rates.alpha, 1), np.maximum(self.rates.beta, 1)
        variance = 1 / alpha + 1 / beta
        skew = (alpha**-2 - beta**-2) / (3 * variance**1.5)  # a third of the skewness
        return SkewedDensity(
            self.size,
            self.density,
            centre=np.log(alpha / beta),
            scale=np.sqrt(variance),
            skew=np.where(skew == 0, MIN_SKEW, skew),
            left_slope=alpha / self.rates.alpha,
            right_slope=beta / self.rates.beta,
        )

    def remove_data(self) -> BetaPosterior:
        return BetaPosterior(self.prior, BinomialData.create_empty(self.size))

    def add_simulated_data(self, n: Array, parameters: Array, data_scores: Array) -> BetaPosterior:
        return self.add_data_sets(compute_binomial_quantile(Level.from_normal_score(data_scores), n, parameters), n)

    def add_data_sets(self, successes: Array, trials: Array) -> BetaPosterior:
        """Return the posterior after each data set of ``successes`` (data set, group), with a group per element."""
        groups = np.tile(np.arange(self.size), len(successes))
        total_trials = np.broadcast_to(self.data.trials + trials, successes.shape)
        data = BinomialData((self.data.successes + successes).ravel(), total_trials.ravel())
        return BetaPosterior(self.prior.take(groups), data)

    def draw_per_data_set(self, draw_scores: Array) -> Array:
        shape_pairs = self.rates.alpha + 1j * self.rates.beta  # as complex numbers, which np.unique sorts quickly
        return compute_draws(
            shape_pairs, draw_scores, lambda pairs, z: approximate_beta_draws(pairs.real, pairs.imag, z)
        )
