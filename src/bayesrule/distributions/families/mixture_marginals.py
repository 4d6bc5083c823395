"""The marginals of finite mixtures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.marginals import Continuous, Countable, Marginals, StandardizedContinuous
from bayesrule.distributions.quantiles import (
    ContinuousInverse,
    CountInverse,
    Level,
    compute_finite_normal_score,
    compute_normal_score,
)
from bayesrule.numerics.quadrature.mixture import MixtureQuadrature

# The root finder for a quantile needs about ten steps, unless the components differ by many orders of magnitude.
MAX_ROOT_STEPS = 40


@dataclass(frozen=True, eq=False)
class Mixtures(Marginals):
    """``log_weights`` and the parameters of ``components`` are (element, component).

    The weights are stored as logarithms, since later data may favour a component whose weight has underflowed.
    """

    log_weights: Array
    components: Marginals
    may_be_multimodal = True

    @property
    def has_accurate_tails(self) -> bool:
        return self.components.has_accurate_tails

    @property
    def has_power_transform(self) -> bool:
        return self.components.has_power_transform

    @staticmethod
    def from_components(components: list[Any], log_weights: Array) -> Mixtures:
        """Return the mixture of ``components``, which have one family and the same elements. Weights are normalized."""
        first = components[0]
        parameters = {
            field.name: np.stack([getattr(component, field.name) for component in components], -1)
            for field in fields(first)
        }
        mixture_type = ContinuousMixtures if isinstance(first, Continuous) else CountMixtures
        return mixture_type(special.log_softmax(log_weights, axis=-1), replace(first, **parameters))

    @cached_property
    def weights(self) -> Array:
        return np.exp(self.log_weights)

    def take(self, index: Any) -> Self:
        return replace(self, log_weights=self.log_weights[index], components=self.components.take(index))

    def get_component(self, index: int) -> Marginals:
        return self.components.take(np.s_[..., index])

    @np.errstate(invalid="ignore")
    def _average_components(self, values: Array) -> Array:
        """Return the weighted mean over the last axis. An infinite value counts even if its weight has underflowed."""
        terms = np.where(np.isfinite(values), self.weights * values, values)
        return np.where(self.log_weights > -np.inf, terms, 0.0).sum(axis=-1)

    def _average_tails(self, tails: Array) -> Array:
        return np.minimum(np.vecdot(tails, self.weights), 1.0)

    def support(self) -> tuple[float, float]:
        return self.components.support()

    def mean(self) -> Array:
        return self._average_components(self.components.mean())

    def var(self) -> Array:
        within = self._average_components(self.components.var())
        with np.errstate(invalid="ignore"):
            between = self._average_components((self.components.mean() - self.mean()[..., None]) ** 2)
        return np.where(np.isinf(within), np.inf, within + between)

    def compute_tail(self, x: Array, upper: Array) -> Array:
        return self._average_tails(self.components.compute_tail(x[..., None], upper[..., None]))

    def compute_tail_from_log(self, log_x: Array, upper: Array) -> Array:
        return self._average_tails(self.components.compute_tail_from_log(log_x[..., None], upper[..., None]))

    def compute_tail_from_logit(self, logit_x: Array, upper: Array) -> Array:
        return self._average_tails(self.components.compute_tail_from_logit(logit_x[..., None], upper[..., None]))

    def locate_known_modes(self, min_mass: float) -> Array:
        """Return the median of each component. One with at most ``min_mass`` repeats that of the largest component."""
        medians = self.components.ppf(np.array(0.5))
        default = np.take_along_axis(medians, self.weights.argmax(axis=-1, keepdims=True), axis=-1)
        return np.where(self.weights > min_mass, medians, default).T

    def logpdf(self, x: Array) -> Array:
        return special.logsumexp(self.log_weights + self.components.logpdf(x[..., None]), axis=-1)

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        component = choose_component(self.weights, rng.standard_normal((*shape, len(self))))
        element = np.broadcast_to(np.arange(len(self)), component.shape)
        return self.components.take((element.ravel(), component.ravel())).rvs((), rng).reshape(component.shape)

    def compute_expected_excess(self, threshold: Array) -> Array | None:
        excesses = self.components.compute_expected_excess(np.asarray(threshold)[..., None])
        return None if excesses is None else self._average_components(excesses)

    def compute_raw_moment(self, order: int) -> Array | None:
        moments = self.components.compute_raw_moment(order)
        return None if moments is None else self._average_components(moments)

    def compute_log_mgf(self, t: Array | float) -> Array | None:
        t = np.asarray(t)[..., None]
        if (log_mgfs := self.components.compute_log_mgf(t)) is None:
            return None
        with np.errstate(invalid="ignore"):
            # Each component's function is centred at its own mean, so shift it to the mixture's.
            shifted = log_mgfs + t * (self.components.mean() - self.mean()[..., None])
            terms = self.log_weights + np.where(np.isinf(log_mgfs), log_mgfs, shifted)
            return special.logsumexp(np.where(self.log_weights > -np.inf, terms, -np.inf), axis=-1)

    def apply_power_transform(self, scale: float, power: float, log: bool) -> Self:
        return replace(self, components=self.components.apply_power_transform(scale, power, log))

    def _flatten_elements(self) -> tuple[Self, Array]:
        """Return these marginals with one element axis, and the flat row of each element, in the original shape."""
        shape = self.log_weights.shape[:-1]
        rows = np.arange(math.prod(shape)).reshape(shape)
        return self.take(np.unravel_index(rows.ravel(), shape)), rows

    def _compute_row_tail(self, x: Array, upper: Array, row: Array) -> Array:
        return self.take(row).compute_tail(x, upper)


@dataclass(frozen=True, eq=False)
class ContinuousMixtures(Mixtures, Continuous):
    components: StandardizedContinuous

    def quantile(self, level: Level) -> Array:
        flat, rows = self._flatten_elements()
        inverse = ContinuousInverse(
            flat._compute_row_tail, flat._guess_quantile, lambda x, row: flat.take(row).logpdf(x)
        )
        return inverse(level, rows, support=self.support())

    def _guess_quantile(self, tail: Array, upper: Array, row: Array) -> Array:
        """Return an approximate quantile, by root finding between the extreme quantiles of the components."""
        from scipy.optimize.elementwise import find_root

        def compute_residual(x: Array, target_score: Array, upper: Array, row: Array) -> Array:
            # The normal score is nearly linear in x within one component. find_root casts its arguments to floats.
            return (
                compute_finite_normal_score(self._compute_row_tail(x, upper > 0, row.astype(int)), upper > 0)
                - target_score
            )

        quantiles = self.components.take(row).quantile(Level(tail[:, None], upper[:, None], np.array(False)))
        low, high = quantiles.min(axis=-1), quantiles.max(axis=-1)
        arguments = compute_normal_score(tail, upper), upper, row
        root = find_root(compute_residual, (low, high), args=arguments, maxiter=MAX_ROOT_STEPS).x
        return np.where(np.isfinite(root), root, low)

    def build_quadrature(self) -> MixtureQuadrature:
        flat_index = np.unravel_index(np.arange(self.weights.size), self.weights.shape)
        return MixtureQuadrature(self.components.take(flat_index).build_quadrature(), self.weights, self.from_normal)


@dataclass(frozen=True, eq=False)
class CountMixtures(Mixtures, Countable):
    components: Countable

    def quantile(self, level: Level) -> Array:
        flat, rows = self._flatten_elements()
        inverse = CountInverse(flat._compute_row_tail, lambda tail, upper, row: flat.mean()[row])
        return inverse(level, rows, support=self.support())

    def _split_components(self) -> list[Countable]:
        return [self.components.take(np.s_[:, index]) for index in range(self.weights.shape[1])]

    def count_atoms(self) -> int:
        return sum(component.count_atoms() for component in self._split_components())

    def enumerate_atoms(self) -> tuple[Array, Array]:
        """Return the atoms of every component, so a point may occur more than once."""
        return self.enumerate_atoms_with_tail_distances()[:2]

    def enumerate_atoms_with_tail_distances(self) -> tuple[Array, Array, Array]:
        """Measure tail distances within each component. Otherwise a distant mode would resemble a diverging tail."""
        tables = [component.enumerate_atoms_with_tail_distances() for component in self._split_components()]
        points, conditional_masses, distances = zip(*tables, strict=True)
        masses = [mass * weight[:, None] for mass, weight in zip(conditional_masses, self.weights.T, strict=True)]
        order = np.argsort(np.hstack(points), axis=1, kind="stable")

        def merge_columns(blocks: Sequence[Array]) -> Array:
            return np.take_along_axis(np.hstack(blocks), order, 1)

        return merge_columns(points), merge_columns(masses), merge_columns(distances)


def choose_component(weights: Array, z: Array) -> Array:
    """Return the component index for each normal score ``z``, by inverting the CDF of ``weights`` (..., component).

    The weights are accumulated from the nearer tail, so that a small weight at either end is not lost to rounding.
    """
    tail = special.ndtr(-np.abs(z))[..., None]
    index_from_first = (np.cumsum(weights[..., :-1], axis=-1) <= tail).sum(axis=-1)
    index_from_last = (np.cumsum(weights[..., :0:-1], axis=-1) <= tail).sum(axis=-1)
    return np.where(z > 0, weights.shape[-1] - 1 - index_from_last, index_from_first)
