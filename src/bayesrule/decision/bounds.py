"""Box and integrality constraints on an action."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._types import Array
from bayesrule.inputs.arrays import read_array
from bayesrule.inputs.axes import Axes


@dataclass(frozen=True, eq=False)
class ActionBounds:
    """The feasible actions: those from ``low`` to ``high``, each (element,), and only integers if ``is_integer``."""

    low: Array
    high: Array
    is_integer: bool = False

    def take(self, index: Array | slice) -> ActionBounds:
        return ActionBounds(self.low[index], self.high[index], self.is_integer)

    def project_actions(self, actions: Array) -> Array:
        """Return the feasible action nearest to each of ``actions`` (element, action)."""
        return np.clip(np.rint(actions) if self.is_integer else actions, self.low[:, None], self.high[:, None])

    def is_feasible(self, action: Array) -> bool:
        """Return whether ``action`` (element,) is feasible for every element."""
        return bool((self.project_actions(action[:, None])[:, 0] == action).all())


def read_action_bounds(bounds: Any, axes: Axes, integer: bool = False) -> ActionBounds:
    """Validate a user's ``bounds``, and broadcast them to one pair for each element of ``axes``."""
    if bounds is None:
        bounds = (None, None)
    if isinstance(bounds, Mapping | pd.DataFrame) or not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError(
            f"bounds must be a pair (low, high), each None, a number or one number per element, not {bounds!r}."
        )
    if axes.size > 1 and all(isinstance(bound, tuple) for bound in bounds):
        raise ValueError("bounds must be (lows, highs), not a pair for each element. Give the two as lists.")
    if not isinstance(bounds, tuple) and all(
        isinstance(bound, list | np.ndarray) and np.size(bound) == 2 for bound in bounds
    ):
        raise ValueError("bounds could be (lows, highs) or a pair for each element. Write the tuple (lows, highs).")
    low, high = (
        read_array("bounds", default if bound is None else bound).align_axes(axes, "the action").values.flatten()
        for bound, default in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    if integer:
        low, high = np.ceil(low), np.floor(high)
    if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
        raise ValueError(f"bounds {bounds!r} allow no {'integer' if integer else 'action'}: low must not exceed high.")
    return ActionBounds(low, high, bool(integer))
