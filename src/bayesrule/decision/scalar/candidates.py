"""The trial actions of a search, as one sorted list that the loss's fixed breakpoints divide into segments."""

from dataclasses import dataclass

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.bounds import ActionBounds
from bayesrule.numerics.optimize.brackets import NOISE_MARGIN
from bayesrule.numerics.records import Records
from bayesrule.numerics.tracing.breakpoints import BreakpointBrackets

# Two actions are near-duplicates if their relative distance is under this, and tie if their values are as close.
DUPLICATE_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Candidates(Records):
    """Trial actions. ``starts_segment`` marks a breakpoint just below an action, and ``ends_segment`` just above."""

    element: Array
    action: Array
    starts_segment: Array
    ends_segment: Array

    @classmethod
    def from_actions(cls, element: Array, action: Array, starts: bool = False, ends: bool = False) -> Candidates:
        """Broadcast and flatten ``element`` and ``action``. ``starts`` and ``ends`` apply to every candidate."""
        element, action = np.broadcast_arrays(element, action)
        return cls(element.ravel(), action.ravel(), np.full(action.size, starts), np.full(action.size, ends))

    @classmethod
    def from_breakpoints(cls, breakpoints: BreakpointBrackets, is_integer: bool) -> Candidates:
        """Return both sides of each breakpoint, the breakpoint as a segment by itself, and each segment's midpoint."""
        row = breakpoints.row
        if not len(row):
            return cls.from_actions(row, breakpoints.location)
        below, above = np.nextafter(breakpoints.below, -np.inf), np.nextafter(breakpoints.above, np.inf)
        if is_integer:
            below, above = np.floor(below), np.ceil(above)
            isolated = cls.from_actions(row, below + 1, starts=True, ends=True)[above - below > 1]
        else:
            # A test such as a == 93 holds at one float only, which is usually a short decimal.
            decimals = find_shortest_decimals(breakpoints.below, breakpoints.above)
            isolated = cls.from_actions(row, np.stack([breakpoints.location, decimals]), starts=True, ends=True)
        midpoints = cls.from_actions(row[1:], above[:-1] / 2 + below[1:] / 2)[row[1:] == row[:-1]]
        sides = [cls.from_actions(row, below, ends=True), cls.from_actions(row, above, starts=True)]
        return cls.concatenate([*sides, isolated, midpoints])

    def sort_feasible(self, bounds: ActionBounds) -> Candidates:
        """Return the distinct candidates within ``bounds``, sorted by element and then by action."""
        action = np.rint(self.action) if bounds.is_integer else self.action
        feasible = np.flatnonzero((action >= bounds.low[self.element]) & (action <= bounds.high[self.element]))
        order = feasible[np.lexsort((action[feasible], self.element[feasible]))]
        element, action = self.element[order], action[order]
        is_new = np.append(True, (element[1:] != element[:-1]) | (action[1:] != action[:-1]))
        firsts = np.flatnonzero(is_new[: len(order)])
        flags = (np.logical_or.reduceat(flag[order], firsts) for flag in (self.starts_segment, self.ends_segment))
        return Candidates(element[firsts], action[firsts], *flags)

    @property
    def is_linked(self) -> Array:
        """Whether each candidate but the last is in the same segment as the next."""
        return (self.element[1:] == self.element[:-1]) & ~self.ends_segment[:-1] & ~self.starts_segment[1:]

    @property
    def is_on_breakpoint(self) -> Array:
        return self.starts_segment | self.ends_segment


@dataclass(frozen=True, eq=False)
class LocalMinima(Records):
    """Runs of tied candidates, from index ``first`` to ``last``, that are lower than their neighbours in the segment.

    ``left`` and ``right`` index those neighbours, or the run's ends where the segment ends.
    """

    left: Array
    first: Array
    last: Array
    right: Array


def label_tied_runs(candidates: Candidates, values: Array, noise: Array, spread: Array) -> Array:
    """Return an increasing label for each candidate, shared by neighbours whose ``values`` are equal within ``noise``.

    ``spread`` is (element,), and sets the scale of distances between actions.
    """
    difference, action = np.abs(np.diff(values)), candidates.action
    # Between near-duplicate actions, any numerical error in the values would look like a steep gradient.
    is_duplicate = np.diff(action) <= DUPLICATE_TOLERANCE * np.minimum(np.abs(action), spread[candidates.element])[1:]
    tolerance = NOISE_MARGIN * np.minimum(noise[1:], noise[:-1]) + is_duplicate * DUPLICATE_TOLERANCE * np.abs(
        values[1:]
    )
    return np.append(0, np.cumsum(~(candidates.is_linked & (difference <= tolerance) & np.isfinite(difference))))


def find_local_minima(is_linked: Array, values: Array, run_labels: Array) -> LocalMinima:
    """Return the runs of candidates whose ``values`` are finite, and no higher than their linked neighbours'."""
    first = np.flatnonzero(np.append(True, run_labels[1:] != run_labels[:-1]))
    last = np.append(first[1:], len(values)) - 1
    left, right = first - np.append(False, is_linked)[first], last + np.append(is_linked, False)[last]
    is_minimum = np.isfinite(values[first]) & (values[left] >= values[first]) & (values[right] >= values[last])
    return LocalMinima(left, first, last, right)[is_minimum]


def rank_within_groups(group: Array) -> Array:
    """Return the position of each entry among those with the same value of ``group``, which is sorted."""
    return np.arange(len(group)) - np.searchsorted(group, group)


def select_lowest(group: Array, max_count: int | Array, *keys: Array) -> Array:
    """Return the indices of the ``max_count`` lowest entries of each group, sorted by group and then by ``keys``."""
    order = np.lexsort((*keys[::-1], group))
    return order[rank_within_groups(group[order]) < np.broadcast_to(max_count, len(order))[order]]


def find_shortest_decimals(low: Array, high: Array) -> Array:
    """Return the midpoint of each interval, rounded to as few decimal digits as keep it inside."""
    midpoint = shortest = low / 2 + high / 2
    width_exponent = np.floor(np.log10(np.maximum(high - low, 1e-300)))
    for exponent in (width_exponent, width_exponent + 1):
        # The quotient of two integers is correctly rounded, so it equals the float of the decimal literal.
        multiplier, divisor = 10.0 ** np.maximum(-exponent, 0), 10.0 ** np.maximum(exponent, 0)
        rounded = np.rint(midpoint * multiplier / divisor) * divisor / multiplier
        shortest = np.where((rounded >= low) & (rounded <= high), rounded, shortest)
    return shortest + 0.0  # never -0.0
