"""Tail probabilities and quantiles of any SciPy family, with a small relative error.

Many families compute a tail as 1 minus the other, so a small tail suffers catastrophic cancellation. Such a tail is
recomputed by integrating the density, or by summing the masses.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.piecewise import Formula, evaluate_piecewise, recompute_masked
from bayesrule.distributions.quantiles import ContinuousInverse, CountInverse, Level

# Some families compute their CDF by quadrature, so this relative tolerance is looser than that of our own families.
TOLERANCE = 1e-9
# A tail above this is within that tolerance, even after cancellation.
MIN_ACCURATE_TAIL = 1e-7
# A larger disagreement between the integrated density and SciPy's tail is not due to cancellation, so SciPy's is kept.
MAX_CANCELLATION_ERROR = 1e-10
# For a smaller tail, SciPy's quantile may be infinite or, for a discrete family, very slow.
MIN_GUESS_TAIL = 1e-10
# SciPy's generic discrete CDF sums every mass, which takes too much memory beyond this many terms.
MAX_GENERIC_CDF_TERMS = 2**20
# A discrete tail sums this many masses. The remainder is negligible, or varies slowly enough to be integrated.
SUMMED_TERM_COUNT = 2048
# About 260 to 2,000 nodes. With fewer, the error estimate can miss a steep decrease at the start.
TANH_SINH_OPTIONS = {"minlevel": 4, "maxlevel": 7, "rtol": 1e-12}
# A noisy density may not reach that ``rtol``. Its integral is still used if its relative error is under this.
MAX_INTEGRATION_ERROR = 1e-6


@dataclass(frozen=True)
class _Tails(ABC):
    family: Any

    # SciPy's formulas are evaluated far in the tails, where they overflow, or take the logarithm of 0, or return NaN.
    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def compute_tail(self, x: Array, upper: Array, *parameters: Array) -> Array:
        """Return P(X > x) where ``upper`` is true, and P(X <= x) elsewhere."""
        tail = self._compute_initial_tail(x, upper, *parameters)
        return recompute_masked(self._is_inaccurate(tail), tail, self._refine_tail, tail, x, upper, *parameters)

    def _compute_initial_tail(self, x: Array, upper: Array, *parameters: Array) -> Array:
        return evaluate_piecewise(upper, self.family.sf, self.family.cdf, x, *parameters)

    def _is_inaccurate(self, tail: Array) -> Array:
        return (np.abs(tail) < MIN_ACCURATE_TAIL) | np.isnan(tail)

    def _refine_tail(self, initial: Array, x: Array, upper: Array, *parameters: Array) -> Array:
        """Return the tail from the density where ``initial`` is NaN or has cancellation error, and else ``initial``."""
        low, high = self.family.support(*parameters)
        length = np.where(upper, high - x, x - low)
        is_inside = (length >= 0) & np.isfinite(x)
        direction = np.where(upper, 1.0, -1.0)
        refined = recompute_masked(is_inside, initial, self._integrate_tail, x, direction, length, *parameters)
        difference = np.abs(refined - initial)
        has_cancellation = (difference > TOLERANCE * refined) & (difference < MAX_CANCELLATION_ERROR)
        return np.where(has_cancellation | np.isnan(initial), refined, initial)

    @abstractmethod
    def _integrate_tail(self, x: Array, direction: Array, length: Array, *parameters: Array) -> Array:
        """Return the mass from ``x`` to the boundary of the support, ``length`` away in ``direction`` (1 or -1).

        The result is NaN where the integral does not converge.
        """

    def _compute_scipy_quantile(self, tail: Array, upper: Array, *shapes: Array) -> Array:
        return evaluate_piecewise(upper, self.family.isf, self.family.ppf, tail, *shapes)

    def _guess_clipped_quantile(self, tail: Array, upper: Array, *shapes: Array) -> Array:
        return self._compute_scipy_quantile(np.maximum(tail, MIN_GUESS_TAIL), upper, *shapes)


class ContinuousTails(_Tails):
    """Tails of an ``rv_continuous``. The parameters are the family's shapes, then loc and scale."""

    def quantile(self, level: Level, *parameters: Array) -> Array:
        *shapes, loc, scale = parameters
        # Invert the standard distribution, so that a large loc causes no loss of precision.
        inverse = ContinuousInverse(self.compute_tail, self._guess_quantile, self.family.logpdf, TOLERANCE)
        return loc + scale * inverse(level, *shapes, support=self.family.support(*shapes))

    def _guess_quantile(self, tail: Array, upper: Array, *shapes: Array) -> Array:
        guess = self._compute_scipy_quantile(tail, upper, *shapes)
        return recompute_masked(~np.isfinite(guess), guess, self._guess_clipped_quantile, tail, upper, *shapes)

    def _integrate_tail(self, x: Array, direction: Array, length: Array, *parameters: Array) -> Array:
        scale = np.minimum(np.abs(x - self.family.median(*parameters)), length)
        return _integrate_density(self.family.logpdf, x, direction * scale, length / scale, parameters)


class DiscreteTails(_Tails):
    """Tails of an ``rv_discrete``. The parameters are the family's shapes, without loc, so the values are integers."""

    def quantile(self, level: Level, *shapes: Array) -> Array:
        inverse = CountInverse(self.compute_tail, self._guess_clipped_quantile)
        return inverse(level, *shapes, support=self.family.support(*shapes))

    def _compute_initial_tail(self, x: Array, upper: Array, *shapes: Array) -> Array:
        from bayesrule.distributions.scipy.internals import has_generic_cdf

        low, high = self.family.support(*shapes)
        is_distant = has_generic_cdf(self.family) & (x > low + MAX_GENERIC_CDF_TERMS) & (x < high)
        if is_distant.any():
            is_distant &= x > self.family.median(*shapes)
        return evaluate_piecewise(
            is_distant, self._compute_distant_tail, super()._compute_initial_tail, x, upper, *shapes
        )

    def _compute_distant_tail(self, x: Array, upper: Array, *shapes: Array) -> Array:
        """Return the tail at a count ``x`` far above the median, using only the masses above ``x``."""
        length = self.family.support(*shapes)[1] - x
        above = self._integrate_tail(x, np.ones(x.shape), length, *shapes)
        return np.where(upper, above, 1 - above)

    def _is_inaccurate(self, tail: Array) -> Array:
        # A sum is expensive, so it is used only for a tail that is exactly 1 minus some float.
        return (np.abs(tail) < MIN_ACCURATE_TAIL) & (1 - (1 - tail) == tail)

    def _integrate_tail(self, x: Array, direction: Array, length: Array, *parameters: Array) -> Array:
        first = np.where(direction > 0, x + 1, x)  # a lower tail includes x itself
        counts = first[..., None] + direction[..., None] * np.arange(SUMMED_TERM_COUNT)
        masses = self.family.pmf(counts, *(parameter[..., None] for parameter in parameters))
        start = counts[..., -1] + direction / 2
        remaining_length = length - np.abs(start - x)
        has_remainder = (masses[..., -1] > np.finfo(float).eps * masses[..., 0]) & (remaining_length > 0)
        return masses.sum(axis=-1) + recompute_masked(
            has_remainder, np.zeros(x.shape), self._integrate_remainder, start, direction, remaining_length, *parameters
        )

    def _integrate_remainder(self, start: Array, direction: Array, length: Array, *parameters: Array) -> Array:
        """Approximate the sum of the masses beyond the half-integer ``start`` by an integral."""
        scale = np.minimum(np.abs(start) + SUMMED_TERM_COUNT, length)
        return _integrate_density(self._interpolate_logpmf, start, direction * scale, length / scale, parameters)

    def _interpolate_logpmf(self, x: Array, *shapes: Array) -> Array:
        count = np.floor(x)
        fraction = x - count
        left, right = self.family.pmf(count, *shapes), self.family.pmf(count + 1, *shapes)
        return np.log(left ** (1 - fraction) * right**fraction)


def _integrate_density(
    logpdf: Formula, start: Array, scale: Array, length: Array, parameters: tuple[Array, ...]
) -> Array:
    """Return the mass between ``start`` and ``start + scale * length`` by tanh-sinh quadrature, or NaN if it fails."""
    from scipy.integrate import tanhsinh

    def compute_density_ratio(t: Array, start: Array, scale: Array, log_reference: Array, *parameters: Array) -> Array:
        return np.exp(logpdf(start + scale * t, *parameters) - log_reference)

    log_reference = logpdf(start, *parameters)
    arguments = (start, scale, log_reference, *parameters)
    result = tanhsinh(compute_density_ratio, 0.0, length, args=arguments, **TANH_SINH_OPTIONS)
    mass = np.exp(log_reference + np.log(result.integral * np.abs(scale)))
    return np.where(result.error <= MAX_INTEGRATION_ERROR * result.integral, mass, np.nan)
