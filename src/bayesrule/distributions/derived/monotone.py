"""The marginals of a monotone function of each element, by the change-of-variables formula."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.marginals import StandardizedContinuous
from bayesrule.distributions.quantiles import Level
from bayesrule.numerics.quadrature.adaptive import Quadrature
from bayesrule.numerics.roots import bisect_brackets
from bayesrule.numerics.transforms import SinhTransform

# The inverse is first bisected over |t| <= MAX_T, which this transform maps to magnitudes from 1e-150 to 1e153.
# Adjacent values of t are up to 1,000 floats apart in the argument, so the last steps bisect the argument itself.
ARGUMENT_TRANSFORM = SinhTransform(scale=1e-150)
MAX_T = 700.0
T_BISECTION_STEPS = 64
ARGUMENT_BISECTION_STEPS = 12
# At this many floats from a pole, the rounding of the argument still leaves the function three significant digits.
MIN_SPACINGS_FROM_POLE = 1000


class ValueAndDerivative(NamedTuple):
    value: Array
    derivative: Array


@dataclass(frozen=True, eq=False)
class MonotoneFunction:
    """A strictly monotone function on the interval ``domain``, for each of several elements.

    ``evaluate`` takes arguments and their element indices, of one shape. ``limits`` (2, element) are the limits of the
    function at the two endpoints of the domain.
    """

    evaluate: Callable[[Array, Array], ValueAndDerivative]
    domain: tuple[float, float]
    limits: Array

    def __call__(self, argument: Array, element: Array) -> Array:
        argument, element = np.broadcast_arrays(argument, element)
        is_at_endpoint = [argument <= self.domain[0], argument >= self.domain[1]]
        return np.select(is_at_endpoint, self.limits[:, element], self.evaluate(argument, element).value)

    def is_decreasing(self, element: Array) -> Array:
        return self.limits[0, element] > self.limits[1, element]

    def invert(self, value: Array, element: Array) -> Array:
        """Return the argument at which the function equals ``value``, or else the nearer endpoint of the domain."""
        value, element = np.broadcast_arrays(value, element)
        sign = np.where(self.is_decreasing(element), -1, 1)

        def to_argument(t: Array) -> Array:
            return np.clip(ARGUMENT_TRANSFORM.apply(t), *self.domain)

        @np.errstate(all="ignore")  # the model's graph, at trial points
        def is_above_root(argument: Array) -> Array:
            return sign * self(argument, element) > sign * value

        max_t = np.full(value.shape, MAX_T)
        t_bracket = bisect_brackets(lambda t: is_above_root(to_argument(t)), -max_t, max_t, T_BISECTION_STEPS)
        lower, upper = map(to_argument, t_bracket)
        argument, _ = bisect_brackets(is_above_root, lower, upper, ARGUMENT_BISECTION_STEPS)
        first, last = sign * self.limits[:, element]
        return np.select(
            [np.isnan(value), sign * value <= first, sign * value >= last], [np.nan, *self.domain], argument
        )


@dataclass(frozen=True, eq=False)
class MonotoneMarginals(StandardizedContinuous):
    """The marginals of ``function(X, element)``, where X has the marginals ``base``.

    The caller supplies ``means`` and ``variances``, since the method for them depends on the accuracy of X's tails.
    """

    element: Array
    means: Array
    variances: Array
    base: StandardizedContinuous
    function: MonotoneFunction
    may_be_multimodal = True

    @property
    def has_accurate_tails(self) -> bool:
        return self.base.has_accurate_tails

    @property
    def is_decreasing(self) -> Array:
        return self.function.is_decreasing(self.element)

    def take(self, index: Any) -> Self:
        return replace(super().take(index), base=self.base.take(index))

    def support(self) -> tuple[float, float]:
        limits = self.function.limits[:, self.element]
        return float(limits.min()), float(limits.max())

    def mean(self) -> Array:
        return self.means

    def var(self) -> Array:
        return self.variances

    def compute_tail(self, x: Array, upper: Array) -> Array:
        argument = self.function.invert(x, self.element)
        return np.where(upper ^ self.is_decreasing, self.base.sf(argument), self.base.cdf(argument))

    def quantile(self, level: Level) -> Array:
        return self.function(self.base.quantile(level.swap_tails(self.is_decreasing)), self.element)

    def from_normal(self, z: Array) -> Array:
        return self.function(self.base.from_normal(np.where(self.is_decreasing, -z, z)), self.element)

    # Outside the support the argument is an endpoint of the domain, where the derivative may be 0, infinite or NaN.
    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def logpdf(self, x: Array) -> Array:
        argument = self.function.invert(x, self.element)
        derivative = self.function.evaluate(*np.broadcast_arrays(argument, self.element)).derivative
        log_density = self.base.logpdf(argument) - np.log(abs(derivative))
        return np.where(np.isin(argument, self.function.domain), -np.inf, log_density)

    def build_quadrature(self) -> Quadrature:
        # The mesh of the base may hold a faster approximation of its density, with the methods that quadrature needs.
        return Quadrature(replace(self, base=cast(StandardizedContinuous, self.base.build_quadrature().mesh.density)))

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        argument, log_density = self.base.evaluate_coordinate(np.where(self.is_decreasing, -v, v))
        # Truncate the density near a pole at an endpoint of the domain, where rounding dominates the function.
        min_distance = MIN_SPACINGS_FROM_POLE * np.spacing(np.abs(argument))
        for endpoint, limit in zip(self.function.domain, self.function.limits[:, self.element], strict=True):
            is_near_pole = np.isinf(limit) & (np.abs(argument - endpoint) <= min_distance)
            log_density = np.where(is_near_pole, -np.inf, log_density)
        return self.function(argument, self.element), log_density

    def compute_log_constant(self) -> Array:
        return self.base.compute_log_constant()

    def to_coordinate(self, x: Array) -> Array:
        return np.where(self.is_decreasing, -1, 1) * self.base.to_coordinate(self.function.invert(x, self.element))
