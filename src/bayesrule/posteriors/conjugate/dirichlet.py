"""The Dirichlet-multinomial conjugate model, by stick breaking.

Each category in turn takes a fraction of the probability that the earlier ones have left. These fractions, the
*breaks*, are independent beta-binomial models in the prior and in the likelihood, and so in the posterior.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.continuous import Betas
from bayesrule.distributions.families.dirichlet import (
    Dirichlet,
    build_stick_breaking_marginals,
    compute_log_simplex,
    compute_multinomial_counts,
    compute_suffix_sums,
    sample_dirichlet,
    sum_other_categories,
)
from bayesrule.distributions.marginals import MAX_NORMAL_SCORE
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.posteriors.base import DependentBlock, SamplingPosterior, UpdatablePosterior
from bayesrule.posteriors.conjugate.beta import BetaPosterior, BinomialData
from bayesrule.posteriors.densities import Density, Tensor

# A check holds all the draws of about this many parameters at once. Its seeded results depend on this size.
PARAMETERS_PER_BLOCK = 512
# A smaller probability is subnormal: it loses precision, and soon underflows to zero.
MIN_PROBABILITY = np.finfo(float).tiny


@dataclass(frozen=True, eq=False)
class MultinomialData:
    """The total ``counts`` (group, category), and each group's log probability of the observed rows given them."""

    counts: Array
    log_split_probability: Array | float = 0.0

    @classmethod
    def create_empty(cls, shape: tuple[int, ...]) -> Self:
        """Return data with no trials, for ``shape`` (group, category)."""
        return cls(np.zeros(shape))

    def to_breaks(self) -> BinomialData:
        """Return the binomial counts of each (group, break), flattened."""
        return BinomialData(self.counts[:, :-1].ravel(), compute_suffix_sums(self.counts)[:, :-1].ravel())

    def add_rows(self, counts: Array, group: Array) -> MultinomialData:
        """Return the data with further ``counts`` (row, category). ``group`` has the group index of each row."""
        break_count = self.counts.shape[1] - 1
        new_breaks = MultinomialData(counts).to_breaks()
        break_index = (group[:, None] * break_count + np.arange(break_count)).ravel()
        breaks = self.to_breaks().add_rows(new_breaks.successes, new_breaks.trials, break_index)
        totals = self.counts.copy()
        np.add.at(totals, group, counts)
        log_probability = np.reshape(breaks.log_split_probability, (len(totals), break_count)).sum(axis=1)
        return MultinomialData(totals, self.log_split_probability + log_probability)

    def add_single_trials(self, category: Array, group: Array) -> MultinomialData:
        """Return the data with further rows of one trial. Given their counts, all their orders are equally likely."""
        counts = np.zeros(self.counts.shape)
        np.add.at(counts, (group, category), 1.0)
        pooled = self.add_rows(counts, np.arange(len(counts)))
        return MultinomialData(pooled.counts, pooled.log_split_probability - _compute_log_coefficient(counts))


def _compute_log_coefficient(counts: Array) -> Array:
    """Return the log multinomial coefficient of each row of ``counts``."""
    return special.gammaln(counts.sum(axis=1) + 1) - special.gammaln(counts + 1).sum(axis=1)


@dataclass(frozen=True, eq=False)
class DirichletDensity(Density):
    """Prior times likelihood, over PyMC's simplex coordinates: the centred log probabilities, without the last."""

    group_count: int
    prior_shapes: Array
    counts: Array
    log_constant: Array

    def compute_log_density(self, x: Tensor, xp: Any = np) -> Tensor:
        log_probabilities = _compute_log_probabilities(x, self.group_count, xp)
        log_prior = self.prior_shapes * log_probabilities
        log_likelihood = self.counts * log_probabilities
        return xp.sum(xp.sum(log_prior + log_likelihood, axis=-1) + self.log_constant, axis=-1)


def _compute_log_probabilities(x: Tensor, group_count: int, xp: Any) -> Tensor:
    """Map unconstrained points (..., coordinate) to log probabilities (..., group, category)."""
    centred = x.reshape((*x.shape[:-1], group_count, -1))
    logs = xp.concatenate([centred, -xp.sum(centred, axis=-1, keepdims=True)], axis=-1)
    logs = logs - xp.max(logs, axis=-1, keepdims=True)
    return logs - xp.log(xp.sum(xp.exp(logs), axis=-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class DirichletPosterior(SamplingPosterior, UpdatablePosterior):
    """The posterior of the probabilities (group, category), flattened. ``prior_shapes`` is (group, category)."""

    prior_shapes: Array
    data: MultinomialData

    @cached_property
    def shapes(self) -> Array:
        return self.prior_shapes + self.data.counts

    @cached_property
    def _breaks(self) -> BetaPosterior:
        return BetaPosterior(build_stick_breaking_marginals(self.prior_shapes), self.data.to_breaks())

    def _split_groups(self, flat: Array) -> Array:
        """Reshape the last axis to (group, -1)."""
        return flat.reshape(*flat.shape[:-1], len(self.shapes), -1)

    def _map_breaks_to_parameters(self, logits: Array) -> Array:
        return np.exp(compute_log_simplex(self._split_groups(logits))).reshape(*logits.shape[:-1], self.size)

    def _map_breaks_to_unconstrained(self, logits: Array) -> Array:
        logs = compute_log_simplex(self._split_groups(logits))
        return (logs - logs.mean(axis=-1, keepdims=True))[..., :-1].reshape(logits.shape)

    @property
    def size(self) -> int:
        return self.shapes.size

    def compute_marginals(self, index: Array) -> Betas:
        return Betas(self.shapes.ravel(), sum_other_categories(self.shapes).ravel()).take(index)

    def from_normal(self, z: Array) -> Array:
        return self._map_breaks_to_parameters(self._breaks.map_normal_to_unconstrained(z))

    def compute_log_evidence(self) -> Array:
        return self._split_groups(self._breaks.compute_log_evidence()).sum(axis=-1) + self.data.log_split_probability

    @property
    def unconstrained_size(self) -> int:
        return self.size - len(self.shapes)

    def get_unconstrained_index(self, index: Array) -> Array:
        group, category = np.divmod(index, self.shapes.shape[1])
        return (index - group)[category < self.shapes.shape[1] - 1]

    def build_distribution(self, index: Array, axes: Axes) -> Distribution:
        return Dirichlet.from_shapes(self.shapes.ravel()[index].reshape(axes.shape), axes)

    def draw_parameters(self, count: int, rng: np.random.Generator) -> Array:
        return sample_dirichlet(self.shapes, (count,), rng).reshape(count, self.size)

    def iterate_dependent_blocks(self) -> Iterator[DependentBlock]:
        group_count, category_count = self.shapes.shape
        indices = np.arange(self.size).reshape(self.shapes.shape)
        for groups in slice_chunks(group_count, category_count, PARAMETERS_PER_BLOCK):
            index = indices[groups].ravel()
            category = index % category_count
            is_last = category == category_count - 1
            yield DependentBlock(
                index,
                conditional=(category > 0) & ~is_last,
                determined=is_last,
                compute_normal_scores=partial(_compute_break_scores, self.shapes[groups]),
            )

    def estimate_rounding_error(self) -> float:
        return self._breaks.estimate_rounding_error() * (1 + np.log(self.shapes.sum()).clip(0))

    @cached_property
    def density(self) -> DirichletDensity:
        group_count, category_count = self.shapes.shape
        prior_shapes, counts = self.prior_shapes, self.data.counts
        prior_constant = special.gammaln(prior_shapes.sum(axis=1)) - special.gammaln(prior_shapes).sum(axis=1)
        jacobian_constant = np.log(category_count)
        log_constant = (
            prior_constant + jacobian_constant + _compute_log_coefficient(counts) + self.data.log_split_probability
        )
        return DirichletDensity(self.unconstrained_size, group_count, prior_shapes, counts, log_constant)

    def compute_gradient(self, x: Array) -> Array:
        probabilities = self._split_groups(self.from_unconstrained(x))
        softmax_gradient = self.shapes - self.shapes.sum(axis=1, keepdims=True) * probabilities
        return (softmax_gradient[:, :-1] - softmax_gradient[:, -1:]).ravel()

    def from_unconstrained(self, x: Array) -> Array:
        return np.exp(_compute_log_probabilities(x, len(self.shapes), np)).reshape(*x.shape[:-1], self.size)

    def map_normal_to_unconstrained(self, z: Array) -> Array:
        return self._map_breaks_to_unconstrained(self._breaks.map_normal_to_unconstrained(z))

    @property
    def standardised_density(self) -> Density:
        return self._breaks.standardised_density

    def map_standardised_to_unconstrained(self, u: Array, rng: np.random.Generator) -> Array:
        return self._map_breaks_to_unconstrained(self._breaks.map_standardised_to_unconstrained(u, rng))

    def remove_data(self) -> DirichletPosterior:
        return DirichletPosterior(self.prior_shapes, MultinomialData.create_empty(self.shapes.shape))

    def simulate_preposterior(self, n: Array, truth_scores: Array, data_scores: Array, draw_scores: Array) -> Array:
        trials = self._split_groups(n).max(axis=-1)
        probabilities = self._split_groups(self.from_normal(truth_scores))
        counts = compute_multinomial_counts(trials, probabilities, self._split_groups(data_scores))
        breaks = MultinomialData(counts.reshape(-1, counts.shape[-1])).to_breaks()
        updated = self._breaks.add_data_sets(
            breaks.successes.reshape(data_scores.shape), breaks.trials.reshape(data_scores.shape)
        )
        return self._map_breaks_to_parameters(special.logit(updated.draw_per_data_set(draw_scores)))


def _compute_break_scores(shapes: Array, parameters: Array) -> Array:
    """Return the normal score of each break of ``parameters`` (draw, parameter), for ``shapes`` (group, category).

    The last category of a group has no break, and gets the group's sum minus 1 instead.
    """
    draw_count = len(parameters)
    probabilities = parameters.reshape(draw_count, *shapes.shape)
    tail_sums = compute_suffix_sums(probabilities)
    current = probabilities[..., :-1].reshape(draw_count, -1)
    remainder = tail_sums[..., 1:].reshape(draw_count, -1)
    # The smaller side of a break has full relative precision, so the score is computed from that side.
    breaks = build_stick_breaking_marginals(shapes)
    is_smaller = current <= np.maximum(remainder, MIN_PROBABILITY)
    marginals = Betas(
        np.where(is_smaller, breaks.alpha, breaks.beta).ravel(), np.where(is_smaller, breaks.beta, breaks.alpha).ravel()
    )
    z = _compute_fraction_scores(marginals, np.minimum(current, remainder).ravel(), (current + remainder).ravel())
    scores = np.where(is_smaller.ravel(), z, -z).reshape(draw_count, len(shapes), -1)
    return np.concatenate([scores, tail_sums[..., :1] - 1], axis=-1).reshape(parameters.shape)


def _compute_fraction_scores(marginals: Betas, numerator: Array, denominator: Array) -> Array:
    """Return the normal scores of ``numerator / denominator``.

    Under a small shape the numerator often underflows. It is then censored, and gets a randomised probability integral
    transform. The seed is fixed, so that a draw keeps its score when a check perturbs it to measure rounding error.
    """
    upper_bound = np.maximum(numerator, MIN_PROBABILITY) / np.maximum(denominator, MIN_PROBABILITY)
    z = marginals.to_normal(upper_bound)
    if (is_censored := numerator < MIN_PROBABILITY).any():
        uniforms = np.random.default_rng(0).random(len(numerator))[is_censored]
        z[is_censored] = np.maximum(special.ndtri(uniforms * special.ndtr(z[is_censored])), -MAX_NORMAL_SCORE)
    return z
