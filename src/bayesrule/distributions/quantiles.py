"""Quantiles by numerical inversion of the CDF.

A family supplies an initial guess, usually SciPy's quantile. It is accepted if its smaller tail has the target
probability. Otherwise Newton's method or a search corrects it. No element's result depends on another element.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.piecewise import Formula
from bayesrule.numerics.roots import find_first_integer, from_float_rank, to_float_rank

# The relative error allowed in the tail probability of a quantile. It is above the rounding noise of the CDFs.
TOLERANCE = 1e-11
# Newton's method corrects a nearly accurate guess much faster than a search does.
MAX_NEWTON_STEPS = 3
# The tail of a normal score is clipped to this, so that no finite score maps to a bound of the support.
MIN_TAIL_PROBABILITY = 1e-300

# A cumulative mass of this fraction of a level counts as reaching it: in floating point, 0.7 + 0.1 < 0.8.
TIE_FACTOR = 1 - 1e-12
# The tail 1 - q magnifies the rounding error of a level such as q = 0.99999. Half an ulp of q is always allowed, so
# that ppf inverts cdf. Four ulps, as from a sum, are allowed if they are under MAX_ROUNDING_FRACTION of the tail.
HALF_ULP, FOUR_ULPS = 2.0**-54, 2.0**-51
MAX_ROUNDING_FRACTION = 1e-9

MAX_COUNT = 2.0**62


@dataclass(frozen=True, eq=False)
class Level:
    """The level of a quantile, stored as its smaller tail probability so that it is precise near both 0 and 1.

    ``tail`` is at most 0.5. It is P(X > x) where ``upper`` is true, and P(X <= x) elsewhere.
    ``is_complement`` marks a tail that was computed as 1 - q.
    """

    tail: Array
    upper: Array
    is_complement: Array

    @classmethod
    def from_lower_tail(cls, q: Array) -> Self:
        """Return the level with P(X <= x) = q."""
        return cls(np.minimum(q, 1 - q), np.greater(q, 0.5), np.greater(q, 0.5))

    @classmethod
    def from_upper_tail(cls, q: Array) -> Self:
        """Return the level with P(X > x) = q."""
        return cls(np.minimum(q, 1 - q), np.less(q, 0.5), np.greater(q, 0.5))

    @classmethod
    def from_normal_score(cls, z: Array) -> Self:
        """Return the level of the normal score ``z``."""
        tail = np.maximum(special.ndtr(-np.abs(z), dtype=float), MIN_TAIL_PROBABILITY)
        return cls(tail, np.greater(z, 0), np.zeros(tail.shape, dtype=bool))

    def swap_tails(self, condition: Array) -> Level:
        """Return the level of -X where ``condition`` holds, and that of X elsewhere."""
        return Level(self.tail, self.upper ^ condition, self.is_complement)

    def compute_relaxed_tail(self) -> Array:
        """Return the target tail for a discrete distribution, relaxed so that rounding does not decide a tie."""
        was_rounded = self.is_complement & (self.tail > 0)
        rounding = was_rounded * np.clip(MAX_ROUNDING_FRACTION * self.tail, HALF_ULP, FOUR_ULPS)
        return np.where(self.upper, (self.tail + rounding) / TIE_FACTOR, (self.tail - rounding) * TIE_FACTOR)


def has_reached(probability: Array, target: Array, upper: Array) -> Array:
    """Return whether a point with the tail ``probability`` is at or above the quantile with the tail ``target``.

    A NaN comes from overflow far out in the tail, so such a point is treated as further out than the quantile.
    """
    return np.where(upper, ~(probability > target), probability >= target)


def compute_normal_score(tail: Array, upper: Array) -> Array:
    """Return the standard normal quantile with the given upper or lower ``tail``."""
    return np.where(upper, -1.0, 1.0) * special.ndtri(tail)


def compute_finite_normal_score(tail: Array, upper: Array) -> Array:
    """Return a normal score that is finite even where ``tail`` has rounded to 0 or 1, as a root finder needs."""
    return compute_normal_score(np.clip(tail, MIN_TAIL_PROBABILITY, np.nextafter(1, 0)), upper)


@dataclass(frozen=True, eq=False)
class _Queries:
    """Flat arrays of ``target`` tails, each with the support [low, high] and the parameters of its distribution."""

    target: Array
    upper: Array
    low: Array
    high: Array
    parameters: list[Array]

    def take(self, rows: Array) -> _Queries:
        parameters = [parameter[rows] for parameter in self.parameters]
        return _Queries(self.target[rows], self.upper[rows], self.low[rows], self.high[rows], parameters)


@dataclass(frozen=True)
class _Inverse(ABC):
    """The inverse of ``tail(x, upper, *parameters)``, starting from ``guess(probability, upper, *parameters)``."""

    tail: Formula
    guess: Formula

    def __call__(
        self, level: Level, *parameters: Array, support: tuple[Array | float, Array | float] = (-np.inf, np.inf)
    ) -> Array:
        """Return the quantiles, with the broadcast shape of the arguments. Levels 0 and 1 give the ``support``."""
        arrays = np.broadcast_arrays(self._get_target(level), level.upper, *support, *parameters)
        target, upper, low, high, *columns = (array.ravel() for array in arrays)
        quantile = np.where(np.isnan(target), np.nan, np.where(upper, high, low))
        interior = np.flatnonzero(target > 0)
        if len(interior):
            queries = _Queries(target, upper, low, high, columns).take(interior)
            # The family's formulas are evaluated at trial points anywhere in the range of floating point.
            with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
                guess = self.guess(queries.target, queries.upper, *queries.parameters)
                guess = np.clip(np.where(np.isnan(guess), 0.0, guess), queries.low, queries.high)
                quantile[interior] = self._correct_guess(queries, guess)
        return quantile.reshape(arrays[0].shape)

    def _get_target(self, level: Level) -> Array:
        return level.tail

    @abstractmethod
    def _correct_guess(self, queries: _Queries, guess: Array) -> Array: ...

    def _is_past_quantile(self, queries: _Queries, x: Array) -> Array:
        return has_reached(self.tail(x, queries.upper, *queries.parameters), queries.target, queries.upper)


@dataclass(frozen=True)
class ContinuousInverse(_Inverse):
    """The quantile function of a family with ``log_density(x, *parameters)``."""

    log_density: Formula
    tolerance: float = TOLERANCE

    def _correct_guess(self, queries: _Queries, guess: Array, steps_left: int = MAX_NEWTON_STEPS) -> Array:
        """Correct the inaccurate entries of ``guess`` in place, by Newton's method and then by a search."""
        probability = self.tail(guess, queries.upper, *queries.parameters)
        inaccurate = np.flatnonzero(~(np.abs(probability - queries.target) <= self.tolerance * queries.target))
        if not len(inaccurate):
            return guess
        queries, x = queries.take(inaccurate), guess[inaccurate]
        improved = self._take_newton_step(queries, x, probability[inaccurate]) if steps_left else x
        if (improved == x).all():
            guess[inaccurate] = self._search_floats(queries, x)
        else:
            guess[inaccurate] = self._correct_guess(queries, improved, steps_left - 1)
        return guess

    def _take_newton_step(self, queries: _Queries, x: Array, probability: Array) -> Array:
        """Return the next iterate for the log tail, which is nearly linear far out, or ``x`` if outside the support."""
        mills_ratio = np.exp(np.log(probability) - self.log_density(x, *queries.parameters))
        outward_step = np.log(probability / queries.target) * mills_ratio
        proposal = np.where(queries.upper, x + outward_step, x - outward_step)
        return np.where((proposal > queries.low) & (proposal < queries.high), proposal, x)

    def _search_floats(self, queries: _Queries, guess: Array) -> Array:
        """Return the smallest float at or above each quantile."""
        rank = find_first_integer(
            lambda rows, rank: self._is_past_quantile(queries.take(rows), from_float_rank(rank)),
            to_float_rank(guess),
            to_float_rank(queries.low),
            to_float_rank(queries.high),
        )
        quantile = from_float_rank(rank)
        return np.where(quantile <= np.finfo(float).min, -np.inf, quantile)


@dataclass(frozen=True)
class CountInverse(_Inverse):
    """The quantile function of a family on the integers."""

    def _get_target(self, level: Level) -> Array:
        return level.compute_relaxed_tail()

    def _correct_guess(self, queries: _Queries, guess: Array) -> Array:
        start, low, high = (
            np.clip(np.rint(count), -MAX_COUNT, MAX_COUNT).astype(np.int64)
            for count in (guess, queries.low, queries.high)
        )
        count = find_first_integer(
            lambda rows, trial: self._is_past_quantile(queries.take(rows), trial.astype(float)), start, low, high
        )
        return np.where(np.abs(count) < MAX_COUNT, count, np.copysign(np.inf, count))
