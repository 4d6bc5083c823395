"""The joint distribution of counts that are conditionally independent given one unknown rate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.marginals import Marginals
from bayesrule.distributions.quantiles import Level


@dataclass(frozen=True, eq=False)
class SharedRate:
    """``sizes`` (element,) are trials or exposures. ``count_quantile(level, size, rate)`` is conditional on a rate."""

    rate: Marginals
    sizes: Array
    count_quantile: Callable[[Level, Array, Array], Array]

    @property
    def normal_count(self) -> int:
        return 1 + len(self.sizes)

    def from_normal(self, z: Array) -> Array:
        """Return counts (..., element). The first normal score in ``z`` gives the rate, and the others the counts."""
        return self.count_quantile(Level.from_normal_score(z[..., 1:]), self.sizes, self.rate.from_normal(z[..., :1]))

    def compute_cross_covariances(self) -> Array:
        """Return a matrix whose off-diagonal entries are the covariances of the counts."""
        return np.outer(self.sizes, self.sizes) * self.rate.var()
