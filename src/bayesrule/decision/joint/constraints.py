"""Project an action into a region, exactly onto its boundary, or across it, by Newton steps of minimum norm."""

from collections.abc import Iterator

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.joint.objective import SampleAverage, estimate_rounding_error
from bayesrule.numerics.optimize.least_distance import solve_least_distance
from bayesrule.numerics.tracing.independence import SCALE_TOLERANCE

# Distances from a constraint, in units of the scale. A local search ends within the first of any active constraint.
ACTIVE_DISTANCE = 1e-7
CROSSING_DISTANCE = 1e-9
INTERIOR_DISTANCE = 1e-12
NEGLIGIBLE = 1e-13
# Newton's method halves the distance to a small, distant ball at each step, and this many halvings exhaust a float.
MAX_PROJECTION_STEPS = 50
# A step that leaves this fraction of the largest violation shows that the constraints conflict.
CONFLICT_RATIO = 0.1
# Newton steps to meet equalities exactly in floating point. A sum can take a dozen, and one coordinate two.
MAX_EQUALITY_STEPS = 40
UNWEIGHTED_EQUALITY_STEPS = 2
# Later steps weight the coordinates by random numbers raised to this power, so that one takes most of the correction.
WEIGHT_EXPONENT = 3


def build_inequalities(jacobian: Array, values: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Express ``low <= values + jacobian @ step <= high`` as ``matrix @ step >= lower``, and return both arrays."""
    matrix, lower = np.vstack([jacobian, -jacobian]), np.concatenate([low - values, values - high])
    return matrix[np.isfinite(lower)], lower[np.isfinite(lower)]


def _compute_margins(jacobian: Array, action: Array, scale: Array, distance: float) -> Array:
    """Return how much each constraint value can change over ``distance``, or by rounding of the action if more."""
    return np.abs(jacobian) @ np.maximum(distance, estimate_rounding_error(action) / scale)


def _project_action(
    average: SampleAverage, action: Array, scale: Array, low: Array, high: Array, jacobian: Array
) -> Array | None:
    """Return a nearby action with constraint values in ``[low, high]``, or None. ``jacobian`` is that at ``action``."""
    for iteration in range(MAX_PROJECTION_STEPS):
        if not average.region.states and average.is_feasible(action):
            return action
        values = average.evaluate_constraints(action)
        if (np.abs(values - np.clip(values, low, high)) <= _compute_margins(jacobian, action, scale, NEGLIGIBLE)).all():
            return action
        jacobian = average.compute_jacobian(action, scale) if iteration else jacobian
        matrix, lower = build_inequalities(jacobian, values, low, high)
        step = solve_least_distance(matrix, lower)
        norms = np.linalg.norm(matrix, axis=1) + np.finfo(float).tiny
        violation_before, violation_after = (lower / norms).max(), ((lower - matrix @ step) / norms).max()
        if not violation_after < CONFLICT_RATIO * violation_before:
            return None
        action = average.clip(action + scale * step)
    return None


def find_feasible_action(average: SampleAverage, action: Array, scale: Array) -> Array | None:
    """Return the nearest action that meets all constraints of ``average``, or None."""
    action = average.clip(action)
    return _project_action(average, action, scale, average.low, average.high, average.compute_jacobian(action, scale))


def find_active_bounds(average: SampleAverage, action: Array, scale: Array, jacobian: Array) -> Array:
    """Return the bound at which each constraint is active, or NaN if it is inactive."""
    values = average.evaluate_constraints(action)
    nearer = np.where(values - average.low < average.high - values, average.low, average.high)
    is_active = np.abs(values - nearer) < _compute_margins(jacobian, action, scale, ACTIVE_DISTANCE)
    return np.where(is_active, nearer, np.nan)


def _solve_equalities(average: SampleAverage, action: Array, scale: Array, jacobian: Array, targets: Array) -> Array:
    """Return a nearby action whose constraint values equal the ``targets`` exactly, where those are not NaN."""
    has_target = ~np.isnan(targets)
    norms = np.linalg.norm(jacobian[has_target], axis=1) + np.finfo(float).tiny
    normals, rng = jacobian[has_target] / norms[:, None], np.random.default_rng(0)
    for iteration in range(MAX_EQUALITY_STEPS):
        residuals = (targets - average.evaluate_constraints(action))[has_target]
        if not residuals.any():
            break
        # Divided evenly among several coordinates, the last correction can be lost to rounding in each.
        weights = 1 if iteration < UNWEIGHTED_EQUALITY_STEPS else rng.exponential(size=len(action)) ** WEIGHT_EXPONENT
        correction = np.linalg.lstsq(normals * weights, residuals / norms, rcond=ACTIVE_DISTANCE)[0]
        action = action + scale * weights * correction
        action = average.clip(np.where(np.abs(action) < NEGLIGIBLE * scale, 0, action))
    return action


def snap_action(average: SampleAverage, action: Array, scale: Array) -> Array | None:
    """Return ``action`` moved exactly onto its active constraints, or just inside those at which the loss jumps.

    Return None if no such action attains the value that the loss has within the region.
    """
    if not len(average.low):
        return action
    feasible = find_feasible_action(average, action, scale)
    if feasible is None:
        return None
    jacobian = average.compute_jacobian(feasible, scale)
    bounds = find_active_bounds(average, feasible, scale, jacobian)
    action = _solve_equalities(average, feasible, scale, jacobian, bounds)
    max_value = average(action) + SCALE_TOLERANCE * average.mean(np.abs(average.compute_losses(action)))
    # Move inward only from thresholds whose switch is in the wrong state, so that the others stay exact.
    margins = _compute_margins(jacobian, action, scale, INTERIOR_DISTANCE)
    inward = np.where(bounds == average.low, margins, -margins)
    is_inequality = average.is_switch & (average.low < average.high)
    is_moved = np.zeros(len(bounds), dtype=bool)
    while not (average.is_feasible(action) and average.unrestricted(action) <= max_value):
        is_wrong = is_inequality & (np.resize(average.find_region(action).low, len(bounds)) != average.low)
        if not (is_wrong & ~is_moved).any():
            return None
        is_moved |= is_wrong
        action = _solve_equalities(average, action, scale, jacobian, bounds + is_moved * inward)
    return action


def generate_crossings(average: SampleAverage, action: Array, scale: Array) -> Iterator[Array]:
    """Yield actions in the neighbouring regions: across each switch alone, and across all those of one operation."""
    region, jacobian = average.region, average.compute_jacobian(action, scale)
    is_movable = jacobian[average.is_switch].any(axis=1)
    is_nonzero = np.isinf(region.low) & np.isinf(region.high)
    can_decrease = is_movable & (np.isfinite(region.low) | is_nonzero)
    can_increase = is_movable & np.isfinite(region.high)
    singletons, empty = np.arange(len(region.low))[:, None], np.empty(0, dtype=int)
    for group in [*singletons, *(group for group in region.group_switches() if len(group) > 1)]:
        for down, up in ((group[can_decrease[group]], empty), (empty, group[can_increase[group]])):
            if (crossed := cross_switches(average, action, scale, jacobian, down, up)) is not None:
                yield crossed


def cross_switches(
    average: SampleAverage, action: Array, scale: Array, jacobian: Array, down: Array, up: Array
) -> Array | None:
    """Return a nearby action with the switches at indices ``down`` below their ranges, and those at ``up`` above.

    A switch in the state ``!=`` goes down to ``==``. Return None if there is no such action, or no switch to cross.
    """
    if not len(down) + len(up):
        return None
    is_switch = average.is_switch
    margins = _compute_margins(jacobian, action, scale, CROSSING_DISTANCE)
    inward = np.where(is_switch & (average.low < average.high), margins, 0)
    others_fixed = average.low + inward, average.high - inward
    others_free = np.where(is_switch, -np.inf, average.low), np.where(is_switch, np.inf, average.high)
    is_nonzero = np.isinf(average.low[down])
    # The other switches may have to change too. And a bound may allow an action on the threshold, but none beyond it.
    for ranges, overshoot in ((others_fixed, margins), (others_free, margins), (others_free, 0 * margins)):
        low, high = np.array(ranges)
        low[down], high[down] = (
            np.where(is_nonzero, 0, -np.inf),
            np.where(is_nonzero, 0, (average.low - overshoot)[down]),
        )
        low[up], high[up] = (average.high + overshoot)[up], np.inf
        if not overshoot.any():
            low[down], high[up] = high[down], low[up]
        crossed = _project_action(average, action, scale, low, high, jacobian)
        if crossed is None:
            continue
        is_equality = (low == high) & is_switch
        if not is_equality.any():
            return crossed
        targets = np.where(is_equality, low, np.nan)
        return _solve_equalities(average, crossed, scale, average.compute_jacobian(crossed, scale), targets)
    return None
