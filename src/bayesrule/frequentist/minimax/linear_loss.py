"""Recognise the asymmetric linear (pinball) loss, which includes absolute error, from its values."""

from dataclasses import dataclass

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.losses.base import Loss

# The shape of a loss is tested at this many actions.
TESTED_ACTION_COUNT = 201
RELATIVE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class LinearLoss:
    """The loss ``under * (theta - action)`` for an action below theta, and ``over * (action - theta)`` above it."""

    under: float
    over: float

    @property
    def quantile_level(self) -> float:
        """The level of the posterior quantile that is the Bayes action."""
        return self.under / (self.under + self.over)

    def compute_gradients(self, interval_count: int) -> Array:
        """Return d loss / d action as (atom, interval), for theta at sorted atoms and an action between two atoms."""
        is_below_atom = np.tri(interval_count + 1, interval_count, -1, dtype=bool)
        return np.where(is_below_atom, -self.under, self.over)


def match_linear_loss(loss: Loss, theta: Array) -> LinearLoss | None:
    """Return the linear loss that equals ``loss`` over the range of the sorted grid ``theta``, or None."""
    low, high = theta[0], theta[-1]
    under, over = loss(np.array([high, low]), np.array([low, high])) / (high - low)
    actions = np.linspace(low, high, TESTED_ACTION_COUNT)
    errors = actions - theta[:, None]
    residuals = loss(theta[:, None], actions) - np.where(errors > 0, over, -under) * errors
    tolerance = RELATIVE_TOLERANCE * (under + over) * (high - low)
    is_match = under > 0 and over > 0 and np.isfinite(tolerance) and (np.abs(residuals) <= tolerance).all()
    return LinearLoss(float(under), float(over)) if is_match else None
