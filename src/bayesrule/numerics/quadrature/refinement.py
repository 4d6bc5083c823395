"""Locally adaptive subdivision of intervals: the loop of every adaptive integral and interpolant in this package."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.quadrature import chebyshev
from bayesrule.numerics.records import Records


@dataclass(frozen=True, eq=False)
class Panels(Records):
    """Intervals from ``low`` to ``high``. ``row`` is the index of the problem to which each belongs."""

    row: Array
    low: Array
    high: Array

    @staticmethod
    def from_edges(edges: Array) -> Panels:
        """Return the panels of positive width between sorted ``edges`` (row, edge)."""
        row, column = np.nonzero(np.diff(edges) > 0)
        return Panels(row, edges[row, column], edges[row, column + 1])

    @property
    def width(self) -> Array:
        return self.high - self.low

    def build_nodes(self) -> Array:
        """Return the Chebyshev points, as (panel, node)."""
        nodes = ((self.low + self.high) / 2)[:, None] + (self.width / 2)[:, None] * chebyshev.NODES
        # Rounding must leave no gap between adjacent panels, since a function may jump there.
        nodes[:, 0] = self.low
        nodes[:, -1] = self.high
        return nodes

    def split_into_quarters(self) -> Self:
        """Return the four quarters of each panel, in order. They inherit the fields of a subclass."""
        ends = self.low[:, None] + self.width[:, None] * np.linspace(0, 1, 5)
        ends[:, -1] = self.high
        return replace(self[np.arange(len(self)).repeat(4)], low=ends[:, :-1].ravel(), high=ends[:, 1:].ravel())

    def count_in_row(self, mask: Array) -> Array:
        """Return, for each panel, the number of panels of its row that ``mask`` selects."""
        return np.bincount(self.row, mask)[self.row]


def refine_panels[P: Panels, R: Records](
    panels: P,
    evaluate: Callable[[P, list[R]], tuple[R, Array]],
    max_depth: int,
    max_splits_per_row: int,
    split: Callable[[P, R], P] = lambda panels, results: panels.split_into_quarters(),
) -> R:
    """Split panels until each meets its tolerance, and return the results of the final panels, in no fixed order.

    ``evaluate(panels, accepted)`` returns a result for each panel, and a mask of the panels above tolerance.
    ``accepted`` has one item for each earlier depth: the results that were accepted there.
    ``split(panels, results)`` returns the subintervals of the panels above tolerance.

    Panels are accepted regardless of the mask at ``max_depth``, and in a row with more than ``max_splits_per_row``
    to split. The caller must therefore use the error estimates in the results.
    """
    accepted: list[R] = []
    while True:
        results, must_split = evaluate(panels, accepted)
        must_split &= (panels.count_in_row(must_split) <= max_splits_per_row) & (len(accepted) < max_depth)
        if not must_split.any():
            return results.concatenate([*accepted, results])
        accepted.append(results[~must_split])
        panels = split(panels[must_split], results[must_split])
