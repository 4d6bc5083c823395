"""Log densities that are written once for any array module ``xp``: NumPy, ``pytensor.tensor`` or ``jax.numpy``.

Each is a frozen dataclass of arrays, integers and further such dataclasses. A sampler's graph is built by replacing the
arrays with symbols, so it depends only on the integers and the shapes, and is compiled once for each structure.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

# An array of any of those modules.
type Tensor = Any

# ``apply_skew`` divides by its skew, so a symmetric distribution uses this value instead of 0.
MIN_SKEW = 1e-9


@dataclass(frozen=True, eq=False)
class Density(ABC):
    """A density of points with ``size`` coordinates."""

    size: int

    @abstractmethod
    def compute_log_density(self, x: Tensor, xp: Any = np) -> Tensor:
        """Return the log density (...) at points ``x`` (..., size)."""


@dataclass(frozen=True, eq=False)
class GroupDensity(Density):
    """A product of densities of independent groups, with all their constants."""

    @abstractmethod
    def compute_group_terms(self, x: Tensor, xp: Any = np) -> Tensor:
        """Return the log density of each group, as (..., group)."""

    def compute_log_density(self, x: Tensor, xp: Any = np) -> Tensor:
        return self.compute_group_terms(x, xp).sum(axis=-1)


def softplus(x: Tensor, xp: Any) -> Tensor:
    """Return log(1 + exp(x)). PyTensor's logaddexp can overflow before graph rewrites, and its gradient after them."""
    return xp.softplus(x) if xp.__name__ == "pytensor.tensor" else xp.logaddexp(0.0, x)


def apply_skew(u: Tensor, skew: Tensor, xp: Any) -> tuple[Tensor, Tensor]:
    """Map a standard normal ``u`` to approximately a log-gamma variable. Return it and the log Jacobian.

    For a positive ``skew`` the map is quadratic on the left and logarithmic on the right. That matches both the long
    left tail and the steep right tail of the posterior of a small count.
    """
    angle = xp.arcsinh(skew * u)
    return (u * xp.exp(-angle) + angle / skew) / 2, -angle
