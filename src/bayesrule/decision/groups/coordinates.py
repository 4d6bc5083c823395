"""The coordinates in which the distributions of independent groups are integrated.

A value x maps to an unconstrained y: its logit, its logarithm or x itself. This keeps precision where a vague prior
puts mass within rounding of 0 or 1. The variable of integration t is a sinh transform of y, one for each group.
"""

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.marginals import Marginals
from bayesrule.numerics.transforms import SinhTransform

# The sinh transform is nearly linear for this many scales, and shortens even a power-law tail beyond them.
STRETCH = 3.0
# The initial panels end at these distances, in scales. One polynomial can resolve each of the central panels.
_DISTANCES = np.array([2.3, 4.6, 7.5, 12, 25, 70, 300, 1e4, 1e7, 1e12, 1e25, 1e60, 1e280])
EDGES = SinhTransform(stretch=STRETCH).invert(np.concatenate([-_DISTANCES[::-1], [0], _DISTANCES]))
# Values and their logarithms are clipped to these magnitudes, to avoid overflow.
MAX_VALUE = 1e300
MAX_LOG_VALUE = float(np.log(MAX_VALUE))
# The largest acceptable error estimate of an integral. The estimate is far above the true error.
MAX_ERROR = 1e-6
INSEPARABLE_MESSAGE = (
    "Floating point cannot distinguish these groups: too much of their mass lies within rounding of one value. If they "
    "are far from zero, subtract a constant. If a prior has a tiny shape, as Beta(0.001, 0.001) does, use a milder one."
)


class GroupCoordinates:
    """The maps between x, y and t for the groups in ``marginals``.

    ``medians`` (group) are in x, and ``scales`` (group) are half the widths of the central 68% intervals in x.
    """

    def __init__(self, marginals: Marginals) -> None:
        low, high = marginals.support()
        self._is_positive = low >= 0
        self._is_probability = low >= 0 and high <= 1
        quantiles = marginals.from_normal(np.array([[-1.0], [0.0], [1.0]]))
        self.medians = quantiles[1]
        self.scales = (quantiles[2] - quantiles[0]) / 2
        lower_y, self._median_y, upper_y = self._clip_unconstrained(self.to_unconstrained(quantiles))
        self._scale_y = np.where(upper_y > lower_y, (upper_y - lower_y) / 2, 1.0)

    def to_unconstrained(self, x: Array) -> Array:
        if self._is_probability:
            return special.logit(np.clip(x, 0, 1))
        return np.log(np.maximum(x, 0)) if self._is_positive else x

    def from_unconstrained(self, y: Array) -> Array:
        if self._is_probability:
            return special.expit(y)
        return np.clip(np.exp(y) if self._is_positive else y, -MAX_VALUE, MAX_VALUE)

    def apply_transform(self, t: Array, group: Array) -> Array:
        """Return y at the coordinate ``t`` of each ``group``."""
        return np.clip(self._get_transform(group).apply(t), -MAX_VALUE, MAX_VALUE)

    def invert_transform(self, y: Array, group: Array) -> Array:
        """Return the coordinate t of each ``group`` at ``y``, clipped to the range of the panels."""
        return np.clip(self._get_transform(group).invert(self._clip_unconstrained(y)), EDGES[0], EDGES[-1])

    def compute_tail(self, marginals: Marginals, y: Array, upper: Array) -> Array:
        """Return the upper or lower tail probability of ``marginals`` at ``y``."""
        if self._is_probability:
            return marginals.compute_tail_from_logit(y, upper)
        return marginals.compute_tail_from_log(y, upper) if self._is_positive else marginals.compute_tail(y, upper)

    def shift_value(self, y: Array, offset: Array) -> Array:
        """Return the unconstrained form of ``x + offset``, given that of x."""
        x = self.from_unconstrained(y) + offset
        if self._is_probability:
            shifted = np.log(np.maximum(x, 0)) - np.log(np.maximum(self.from_unconstrained(-y) - offset, 0))
        else:
            shifted = self.to_unconstrained(x)
        return np.where(offset == 0, y, shifted)

    def shift_log_value(self, y: Array, offset: Array) -> Array:
        """Return the unconstrained form of ``x * exp(offset)``, given that of a positive x."""
        if not self._is_probability:
            return y + offset
        log_x = np.minimum(special.log_expit(y) + offset, 0)
        return np.where(offset == 0, y, log_x - np.log(-np.expm1(log_x)))

    def _get_transform(self, group: Array) -> SinhTransform:
        return SinhTransform(self._median_y[group], self._scale_y[group], STRETCH)

    def _clip_unconstrained(self, y: Array) -> Array:
        """Replace the infinite y of a value that has rounded to a bound of the support."""
        return np.clip(y, -MAX_LOG_VALUE, MAX_LOG_VALUE) if self._is_positive else y


def validate_errors(errors: Array) -> None:
    if not (errors <= MAX_ERROR).all():
        raise ValueError(INSEPARABLE_MESSAGE)
