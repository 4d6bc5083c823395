"""Marginals whose family differs between the elements of one variable, and degenerate marginals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.families.special import LOG_2PI
from bayesrule.distributions.marginals import MAX_NORMAL_SCORE, StandardizedContinuous
from bayesrule.distributions.quantiles import Level


@dataclass(frozen=True, eq=False)
class Constants(StandardizedContinuous):
    """Point masses at ``value``, such as the diagonal of a correlation matrix. The coordinate is standard normal."""

    value: Array

    def mean(self) -> Array:
        return self.value

    def var(self) -> Array:
        return np.zeros(self.value.shape)

    def compute_tail(self, x: Array, upper: Array) -> Array:
        return ((x >= self.value) ^ upper) * 1.0

    def logpdf(self, x: Array) -> Array:
        return np.where(x == self.value, np.inf, -np.inf)

    def quantile(self, level: Level) -> Array:
        return self.value + 0 * level.tail

    def to_normal(self, x: Array) -> Array:
        """Return a random normal score where ``x`` is the value (a randomized PIT), and an extreme one elsewhere."""
        scores = np.random.default_rng(np.abs(self.value).view(np.uint64)).standard_normal(x.shape)
        return np.where(np.isclose(x, self.value), scores, np.sign(x - self.value) * MAX_NORMAL_SCORE)

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        return self.value + 0 * v, -(v**2 + LOG_2PI) / 2 + 0 * self.value

    def to_coordinate(self, x: Array) -> Array:
        return np.where(x > self.value, np.inf, -np.inf)


@dataclass(frozen=True, eq=False)
class HeterogeneousMarginals(StandardizedContinuous):
    """Marginals from several families. Element i is element ``row_index[i]`` of ``parts[part_index[i]]``."""

    part_index: Array
    row_index: Array
    parts: tuple[StandardizedContinuous, ...]

    @property
    def may_be_multimodal(self) -> bool:
        return any(part.may_be_multimodal for part in self.parts)

    @property
    def has_accurate_tails(self) -> bool:
        return all(part.has_accurate_tails for part in self.parts)

    @staticmethod
    def from_parts(parts: list[Any], indices: list[Array]) -> StandardizedContinuous:
        """Return marginals in which the elements at ``indices[k]`` are those of ``parts[k]``."""
        parts = [part for part, index in zip(parts, indices, strict=True) if len(index)]
        sizes = [len(index) for index in indices if len(index)]
        order = np.argsort(np.concatenate(indices))
        if len(parts) == 1:
            return parts[0].take(order)
        part_index = np.repeat(np.arange(len(parts)), sizes)
        row_index = np.concatenate([np.arange(size) for size in sizes])
        return HeterogeneousMarginals(part_index[order], row_index[order], tuple(parts))

    def _dispatch_method(
        self, get_method: Callable[[StandardizedContinuous], Callable[..., Any]], *arguments: Array
    ) -> Array:
        """Call ``get_method(part)`` for each part, on the flattened ``arguments`` that belong to its elements."""
        part_index, row_index, *broadcast = np.broadcast_arrays(self.part_index, self.row_index, *arguments)
        results = np.empty(part_index.shape)
        for index in np.unique(self.part_index):
            mask = part_index == index
            method = get_method(self.parts[index].take(row_index[mask]))
            results[mask] = method(*(argument[mask] for argument in broadcast))
        return results

    def support(self) -> tuple[float, float]:
        lows, highs = zip(*(self.parts[index].support() for index in np.unique(self.part_index)), strict=True)
        return min(lows), max(highs)

    def mean(self) -> Array:
        return self._dispatch_method(lambda part: part.mean)

    def var(self) -> Array:
        return self._dispatch_method(lambda part: part.var)

    def compute_tail(self, x: Array, upper: Array) -> Array:
        return self._dispatch_method(lambda part: part.compute_tail, x, upper)

    def compute_tail_from_log(self, log_x: Array, upper: Array) -> Array:
        return self._dispatch_method(lambda part: part.compute_tail_from_log, log_x, upper)

    def compute_tail_from_logit(self, logit_x: Array, upper: Array) -> Array:
        return self._dispatch_method(lambda part: part.compute_tail_from_logit, logit_x, upper)

    def logpdf(self, x: Array) -> Array:
        return self._dispatch_method(lambda part: part.logpdf, x)

    def compute_log_mgf(self, t: Array | float) -> Array | None:
        values = self._dispatch_method(lambda part: part.compute_log_mgf, np.asarray(t))  # None becomes NaN
        return None if np.isnan(values).any() else values

    def quantile(self, level: Level) -> Array:
        return self._dispatch_method(
            lambda part: lambda *fields: part.quantile(Level(*fields)), level.tail, level.upper, level.is_complement
        )

    def to_normal(self, x: Array) -> Array:
        """For ``x`` (draw, element), pass entire columns to each part, which may have a fast path for many draws."""
        if x.ndim != 2 or self.row_index.ndim != 1:
            return super().to_normal(x)
        z = np.empty(x.shape)
        for index in np.unique(self.part_index):
            mask = self.part_index == index
            z[:, mask] = self.parts[index].take(self.row_index[mask]).to_normal(x[:, mask])
        return z

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        values = self._dispatch_method(lambda part: lambda v: part.evaluate_coordinate(v)[0], v)
        return values, self._dispatch_method(
            lambda part: lambda v: part.evaluate_coordinate(v)[1] + part.compute_log_constant(), v
        )

    def to_coordinate(self, x: Array) -> Array:
        return self._dispatch_method(lambda part: part.to_coordinate, x)
