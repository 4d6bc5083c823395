"""Branch and bound for the minimum of a sum whose terms each have breakpoints, such as an average over draws.

Tracing gives the jumps and kinks of every term, and their cumulative sum is the nonsmooth part of the objective. The
remainder is smooth, so interpolation between evaluated actions bounds it from below. Only actions whose bound is under
the lowest value so far are evaluated.
"""

from dataclasses import replace

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.bounds import ActionBounds
from bayesrule.decision.losses.objectives import Objective, SumObjective
from bayesrule.decision.scalar.breakpoints import compute_jump_sizes, trace_actions
from bayesrule.decision.scalar.candidates import Candidates, rank_within_groups
from bayesrule.decision.scalar.scan import Scan
from bayesrule.numerics.optimize.brackets import NOISE_MARGIN
from bayesrule.numerics.roots import bisect_brackets
from bayesrule.numerics.tracing.breakpoints import BreakpointBrackets

# The scan tries the breakpoints of every 48th quantile, so terms of about this mass can jump between two candidates.
MAX_UNSCANNED_MASS = 2 / 48
# The terms are traced on a grid of this many actions.
GRID_POINTS = 5
# An iteration evaluates about TERMS_PER_ITERATION terms, and at least this many actions.
MIN_ACTIONS_PER_ITERATION = 16
TERMS_PER_ITERATION = 2**16
# The bounds converge in a few iterations, unless the loss is untraceable.
MAX_ITERATIONS = 20
# A kink is measured by two finite differences with this step, in spreads, which must agree to GRADIENT_TOLERANCE.
GRADIENT_STEP = 1e-6
GRADIENT_TOLERANCE = 0.01
# The ends of a plateau are located within one standard deviation, by this many bisections.
PLATEAU_BISECTIONS = 12


def minimise_piecewise_sum(objective: SumObjective, scan: Scan, element: int) -> Candidates:
    """Return two candidates of ``element``: the lowest at or between the terms' breakpoints, and the lowest between."""
    is_scanned = (scan.candidates.element == element) & np.isfinite(scan.values)
    scanned_actions, scanned_values = scan.candidates.action[is_scanned], scan.values[is_scanned]
    points, inverse = np.unique(objective.points[element], return_inverse=True)
    equal_masses = np.full(objective.point_count, 1 / objective.point_count)
    masses = np.bincount(inverse, equal_masses if objective.masses is None else objective.masses[element])

    grid = _select_trace_grid(scan, element, points, scanned_actions, scanned_values)
    is_traced = (scanned_actions >= grid[0]) & (scanned_actions <= grid[-1])
    elements = np.full(len(points), element)
    trace = trace_actions(objective, elements, points, np.tile(grid, (len(points), 1)), scan.spread[elements])
    breakpoints = trace.breakpoints[np.argsort(trace.breakpoints.location)]
    if not len(breakpoints):  # untraceable breakpoints are most likely at action == theta
        breakpoints = BreakpointBrackets(
            np.arange(len(points)), np.nextafter(points, -np.inf), points, np.nextafter(points, np.inf)
        )
    merged = replace(breakpoints, row=elements[breakpoints.row]).merge_runs(breakpoints.find_run_starts(by_row=False))
    scanned = Candidates.from_actions(np.array(element), scanned_actions[is_traced])
    at_breakpoints = Candidates.from_breakpoints(merged, scan.bounds.is_integer)
    candidates = Candidates.concatenate([scanned, at_breakpoints]).sort_feasible(scan.bounds)

    actions, values = candidates.action, np.full(len(candidates), np.nan)
    values[np.searchsorted(actions, scanned.action)] = scanned_values[is_traced]
    nonsmooth = _sum_nonsmooth_parts(
        scan, element, points[breakpoints.row], masses[breakpoints.row], breakpoints, actions
    )
    batch_size = max(MIN_ACTIONS_PER_ITERATION, TERMS_PER_ITERATION // objective.point_count)
    for iteration in range(MAX_ITERATIONS):
        pending, is_finite = np.flatnonzero(np.isnan(values)), np.isfinite(values)
        smooth_bounds = _compute_lower_bound(actions[pending], actions[is_finite], (values - nonsmooth)[is_finite])
        lower_bounds = nonsmooth[pending] + smooth_bounds
        promising = np.flatnonzero(lower_bounds < (values[is_finite].min() if iteration else np.inf))
        if not len(promising):
            break
        batch = pending[promising[np.argsort(lower_bounds[promising])[:batch_size]]]
        values[batch] = scan.compute_values(candidates.element[batch], actions[batch])[0]
    values[np.isnan(values)] = np.inf

    # Several windows often hold equally many draws. The middle one has the least error, whatever the skewness.
    interior_values = np.where(candidates.is_on_breakpoint, np.inf, values)
    tied = np.flatnonzero(interior_values == interior_values.min())
    return candidates[[values.argmin(), tied[np.abs(actions[tied] - actions[tied].mean()).argmin()]]]


def _select_trace_grid(scan: Scan, element: int, points: Array, actions: Array, values: Array) -> Array:
    """Return ``GRID_POINTS`` of the scanned ``actions``, spanning all near which the sum could be under ``values``."""
    best_action = actions[values.argmin()]
    terms = scan.objective.compute_losses(points[None], np.array([[best_action]]), np.array([element]))
    promising = actions[values <= values.min() + MAX_UNSCANNED_MASS * np.ptp(terms[np.isfinite(terms)])]
    # Far beyond its breakpoints a bounded loss is constant, and tracing there is slow.
    moving = scan.breakpoints.moving
    features = np.append(moving.location[moving.row == element], [points[0], points[-1], best_action])
    first = np.searchsorted(actions, max(promising[0], features.min())) - 1
    last = np.searchsorted(actions, min(promising[-1], features.max()), "right")
    return actions.take(np.linspace(first, last, GRID_POINTS).astype(int), mode="clip")


def find_plateau_centres(
    objective: SumObjective, bounds: ActionBounds, element: Array, action: Array
) -> tuple[Array, Array]:
    """Return the centre and the half-width of the interval of actions that tie with each ``action``.

    If that interval extends beyond one standard deviation, the result is ``action`` and 0.
    """
    minimum, sides = objective.compute_expected_loss(element, action), np.array([-1, 1])

    def is_higher(actions: Array) -> Array:
        values = objective.compute_expected_loss(element.repeat(actions.shape[1]), actions.ravel()).value
        return ~(values.reshape(actions.shape) <= (minimum.value + NOISE_MARGIN * minimum.error)[:, None])

    def is_beyond_plateau(distances: Array) -> Array:
        actions = action[:, None] + sides * distances
        feasible = bounds.take(element).project_actions(actions)
        return is_higher(feasible) | (feasible != actions)

    max_distances = np.diff(objective.compute_quantiles(sides)[element]) / 2 * np.ones(2)
    distances = bisect_brackets(is_beyond_plateau, 0 * max_distances, max_distances, PLATEAU_BISECTIONS)[0]
    centre = action + distances @ sides / 2
    is_plateau = is_beyond_plateau(max_distances).all(axis=1) & ~is_higher(centre[:, None])[:, 0]
    return np.where(is_plateau, centre, action), np.where(is_plateau, distances.mean(axis=1), 0)


def _sum_nonsmooth_parts(
    scan: Scan, element: int, theta: Array, masses: Array, breakpoints: BreakpointBrackets, actions: Array
) -> Array:
    """Return the contribution of all jumps and kinks at the sorted ``actions``. Other arrays are (breakpoint,)."""
    objective, elements = scan.objective, np.full(len(breakpoints), element)
    starts, stops = np.searchsorted(actions, breakpoints.below, "right"), np.searchsorted(actions, breakpoints.above)
    jumps = masses * np.nan_to_num(compute_jump_sizes(objective, elements, theta, breakpoints), posinf=0, neginf=0)
    kinks = masses * _compute_kink_sizes(objective, elements, theta, breakpoints, GRADIENT_STEP * scan.spread[element])

    def accumulate_amounts(amounts: Array) -> Array:
        return np.cumsum(np.bincount(stops, amounts, len(actions) + 1))[:-1]

    origin = breakpoints.location[len(breakpoints) // 2]  # limits cancellation
    intercepts = accumulate_amounts(jumps - kinks * (breakpoints.location - origin))
    total = intercepts + accumulate_amounts(kinks) * (actions - origin)

    # Inside a breakpoint's bracket a term may have the value of either side or, as theta != action does, of neither.
    term = np.arange(len(breakpoints)).repeat(np.maximum(stops - starts, 0))
    if not len(term):
        return total
    inside = starts[term] + rank_within_groups(term)
    action_pairs = np.column_stack([breakpoints.below[term], actions[inside]])
    changes = np.diff(objective.compute_losses(theta[term, None], action_pairs, elements[term]))[:, 0]
    return total + np.bincount(inside, masses[term] * np.nan_to_num(changes, posinf=0, neginf=0), len(actions))


def _compute_kink_sizes(
    objective: Objective, elements: Array, theta: Array, breakpoints: BreakpointBrackets, step: float
) -> Array:
    """Return the change in the loss's gradient across each breakpoint, or 0 at a cusp, where it has no limit."""
    offsets = step * np.arange(3)[:, None]
    leftward, rightward = (
        np.diff(objective.compute_losses(theta[:, None], actions.T, elements).T, axis=0) / step
        for actions in (breakpoints.below - offsets, breakpoints.above + offsets)
    )
    near, far = rightward + leftward
    return np.where(np.abs(near - far) < GRADIENT_TOLERANCE * np.abs(near), near, 0)


def _compute_lower_bound(x: Array, knots: Array, values: Array) -> Array:
    """Return a lower bound at ``x`` on a smooth function with ``values`` at ``knots``.

    It assumes that the gradient differs from that of each chord by no more than the adjacent chords' gradients do.
    """
    if len(knots) < 2:
        return np.full(len(x), -np.inf)
    gradient_changes = np.pad(np.abs(np.diff(np.diff(values) / np.diff(knots))), 1)
    chord = np.clip(np.searchsorted(knots, x) - 1, 0, len(knots) - 2)
    knot_distance = np.minimum(np.abs(x - knots[chord]), np.abs(knots[chord + 1] - x))
    return (
        np.interp(x, knots, values) - np.maximum(gradient_changes[chord], gradient_changes[chord + 1]) * knot_distance
    )
