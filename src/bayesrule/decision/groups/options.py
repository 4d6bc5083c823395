"""The options of a comparison of groups, shared by the quadrature method and the Monte Carlo method."""

from dataclasses import dataclass

import numpy as np

from bayesrule._types import Array

# The columns of a table by name, each with a value for every group.
type Columns = dict[str, Array]


@dataclass(frozen=True)
class ComparisonOptions:
    """``baseline`` is the index of a group. Intervals exclude the probability ``tail`` at each end."""

    highest_is_best: bool
    baseline: int | None
    tail: float

    @property
    def sign(self) -> float:
        """The factor that makes a higher value better."""
        return 1.0 if self.highest_is_best else -1.0

    def subtract_baseline(self, values: Array) -> Array:
        """Return the difference of each other group from the baseline. The groups are on the first axis."""
        return values[np.arange(len(values)) != self.baseline] - values[self.baseline]

    def insert_baseline(self, values: Array, baseline_value: float = 0.0) -> Array:
        """Return a full column, from the ``values`` of the other groups."""
        assert self.baseline is not None
        return np.insert(values, self.baseline, baseline_value)
