"""The sinh transform, under which even a power-law tail falls exponentially."""

from dataclasses import dataclass

import numpy as np

from bayesrule._types import Array


@dataclass(frozen=True, eq=False)
class SinhTransform:
    """x = centre + scale * stretch * sinh(t / stretch). It is nearly linear, with slope ``scale``, for |t| < stretch.

    The fields broadcast against the arguments.
    """

    centre: Array | float = 0.0
    scale: Array | float = 1.0
    stretch: Array | float = 1.0

    def apply(self, t: Array) -> Array:
        return self.centre + self.scale * (self.stretch * np.sinh(t / self.stretch))

    def invert(self, x: Array) -> Array:
        return self.stretch * np.arcsinh((x - self.centre) / (self.scale * self.stretch))

    def compute_derivative(self, t: Array) -> Array:
        """Return dx / dt."""
        return self.scale * np.cosh(t / self.stretch)


def compute_sinh_and_cosh(t: Array) -> tuple[Array, Array]:
    """Return the value and the derivative of the default ``SinhTransform``, twice as fast, from one exponential.

    Near t = 0, the value has an absolute error of one rounding unit, and not a relative one.
    """
    positive_term = np.exp(t) / 2
    negative_term = 0.25 / positive_term
    return positive_term - negative_term, positive_term + negative_term
