"""Bijectors: monotone maps from the real line onto the support of a variable."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from bayesrule._types import Array

# At plus or minus this unconstrained coordinate, exp has overflowed or underflowed, and expit is exactly 1 or 0.
SATURATED_COORDINATE = 800.0


@dataclass(frozen=True)
class _BaseFunction:
    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    log_derivative: Callable[[Array], Array]


BASE_FUNCTIONS = {
    "identity": _BaseFunction(np.positive, np.positive, np.zeros_like),
    "exp": _BaseFunction(np.exp, lambda x: np.log(np.maximum(x, 0)), np.positive),
    "sinh": _BaseFunction(np.sinh, np.arcsinh, lambda u: np.logaddexp(u, -u) - np.log(2)),
    "logistic": _BaseFunction(
        special.expit, lambda x: special.logit(np.clip(x, 0, 1)), lambda u: special.log_expit(u) + special.log_expit(-u)
    ),
}


@dataclass(frozen=True)
class Bijector:
    """The map value = offset + scale * base(rate * unconstrained + shift), with a positive ``rate``."""

    base: Literal["identity", "exp", "sinh", "logistic"] = "identity"
    offset: float = 0.0
    scale: float = 1.0
    rate: float = 1.0
    shift: float = 0.0

    @classmethod
    def from_support(cls, low: float, high: float) -> Bijector:
        """Return a bijector onto (low, high): the real line, a half line above ``low``, or a bounded interval."""
        if np.isinf(low):
            return cls()
        return cls("exp", low) if np.isinf(high) else cls("logistic", low, high - low)

    def support(self) -> tuple[float, float]:
        low, high = sorted(self.apply(np.array([-np.inf, np.inf])))
        return float(low), float(high)

    @np.errstate(over="ignore")
    def apply(self, unconstrained: Array) -> Array:
        return self.offset + self.scale * BASE_FUNCTIONS[self.base].forward(self.rate * unconstrained + self.shift)

    @np.errstate(divide="ignore")
    def invert(self, value: Array) -> Array:
        """Return the unconstrained coordinate of ``value``. It is -inf or inf outside the support."""
        return (BASE_FUNCTIONS[self.base].inverse((value - self.offset) / self.scale) - self.shift) / self.rate

    def compute_log_jacobian(self, unconstrained: Array) -> Array:
        """Return log |d value / d unconstrained|."""
        log_derivative = BASE_FUNCTIONS[self.base].log_derivative(self.rate * unconstrained + self.shift)
        return np.log(abs(self.scale) * self.rate) + log_derivative
