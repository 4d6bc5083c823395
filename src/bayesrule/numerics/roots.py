"""Vectorised root finders, for the cases that ``scipy.optimize.elementwise.find_root`` does not cover.

- ``find_increasing_roots``: a safeguarded secant method that needs no bracket, for expensive, nearly linear functions.
- ``bisect_brackets``: bisection of a predicate, which has no values to interpolate.
- ``find_first_integer``: exponential search of a predicate, for the exact first integer or float at which it holds.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.records import Records

# Enough to expand a search to 1e30, and then to bisect its bracket down to MIN_BRACKET_WIDTH.
MAX_SECANT_ITERATIONS = 200
# Where a function has little or no slope, each step is about this multiple of the previous one.
SECANT_STEP_GROWTH = 4.0
# A function that still changes sign in a bracket of this relative width has a jump there.
MIN_BRACKET_WIDTH = 1e-13
# After this many iterations every second one is a bisection, since the secant method can stall next to a kink.
PURE_SECANT_ITERATIONS = 8
# In an exponential search, each step is this multiple of the previous one until the answer is bracketed.
INTEGER_STEP_GROWTH = 16
# In float ranks this is a factor of 4e9. A longer step could reach values at which the predicate overflows.
MAX_INTEGER_STEP = 2**57


@dataclass(frozen=True, eq=False)
class _SecantState(Records):
    """For each unfinished ``row``: the next ``point``, the bracket, the previous iterate, and the slope estimate."""

    row: Array
    point: Array
    low: Array
    high: Array
    previous_point: Array
    previous_residual: Array
    slope: Array

    def take_step(self, residual: Array, must_bisect: Array) -> _SecantState:
        """Return the next state, given the ``residual`` at ``point``."""
        low = np.where(residual < 0, self.point, self.low)
        high = np.where(residual > 0, self.point, self.high)
        secant = (residual - self.previous_residual) / (self.point - self.previous_point)
        is_first = np.isnan(self.previous_point)
        slope = np.select([secant > 0, is_first], [secant, self.slope], self.slope / SECANT_STEP_GROWTH)
        max_step = SECANT_STEP_GROWTH * (np.abs(self.point) + np.abs(residual))
        proposal = self.point - np.clip(residual / slope, -max_step, max_step)
        midpoint = (low + high) / 2
        is_rejected = must_bisect | ~((low <= proposal) & (proposal <= high))
        point = np.where(is_rejected & np.isfinite(midpoint) & (residual != 0), midpoint, proposal)
        return _SecantState(self.row, point, low, high, self.point, residual, slope)


# A bracket or a residual may be infinite, and two iterates may coincide.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def find_increasing_roots(
    compute_residual: Callable[[Array, Array], Array],
    start: Array,
    tolerance: float,
    bracket: tuple[Array, Array] | None = None,
    assume_smooth: bool = False,
) -> Array:
    """Return for each row a point whose absolute residual is under ``tolerance``, or at which the residual jumps.

    ``compute_residual(points, rows)`` must increase, with a slope of about 1. ``start`` has a point for each row.
    ``assume_smooth`` saves the last evaluation, since the next residual is then about the product of the last two.
    """
    count = len(start)
    low, high = bracket or (np.full(count, -np.inf), np.full(count, np.inf))
    roots = np.array(start, dtype=float)
    unknown = np.full(count, np.nan)
    state = _SecantState(np.arange(count), roots.copy(), low, high, unknown, unknown, slope=np.ones(count))
    for iteration in range(MAX_SECANT_ITERATIONS):
        if not len(state):
            break
        residual = compute_residual(state.point, state.row)
        next_residual = residual * np.fmin(np.abs(state.previous_residual), 1) if assume_smooth else residual
        has_converged = np.abs(next_residual) < tolerance
        must_bisect = ~has_converged & (iteration > PURE_SECANT_ITERATIONS) & (iteration % 2 == 0)
        state = state.take_step(residual, must_bisect)
        roots[state.row] = state.point
        is_at_jump = state.high - state.low < MIN_BRACKET_WIDTH * np.maximum(np.abs(state.point), 1)
        state = state[~has_converged & ~is_at_jump]
    return roots


def bisect_brackets(
    predicate: Callable[[Array], Array], low: Array, high: Array, step_count: int
) -> tuple[Array, Array]:
    """Return each bracket [low, high] of the point where ``predicate`` becomes true, halved ``step_count`` times."""
    for _ in range(step_count):
        midpoint = low + (high - low) / 2
        is_true = predicate(midpoint)
        low, high = np.where(is_true, low, midpoint), np.where(is_true, midpoint, high)
    return low, high


def find_first_integer(predicate: Callable[[Array, Array], Array], start: Array, low: Array, high: Array) -> Array:
    """Return the smallest int64 in [low, high] at which a monotone ``predicate(rows, integers)`` holds, or ``high``.

    The search expands from ``start`` until it has a bracket, and then bisects. A correct ``start`` costs two calls.
    """
    last_false, first_true = low - 1, high.copy()
    rows = np.flatnonzero(low < high)
    trial = np.minimum(start, high - 1)[rows]
    step = 1
    while len(rows):
        is_true = predicate(rows, trial)
        first_true[rows[is_true]] = trial[is_true]
        last_false[rows[~is_true]] = trial[~is_true]
        # The sum of the two ends may overflow 64 bits, so each is halved first.
        midpoint = (last_false[rows] >> 1) + (first_true[rows] >> 1) + (last_false[rows] & first_true[rows] & 1)
        trial = trial + np.minimum(np.maximum(midpoint - trial, -step), step)
        is_unfinished = last_false[rows] + 1 < first_true[rows]
        rows, trial = rows[is_unfinished], trial[is_unfinished]
        step = min(step * INTEGER_STEP_GROWTH, MAX_INTEGER_STEP)
    return first_true


def to_float_rank(x: Array) -> Array:
    """Return the index of each float in the sorted sequence of all floats, in which 0.0 has index 0."""
    magnitude = np.abs(x, dtype=float).view(np.int64)
    return np.where(x < 0, -magnitude, magnitude)


def from_float_rank(rank: Array) -> Array:
    return np.copysign(np.abs(rank).view(float), rank)
