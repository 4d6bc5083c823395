"""Local minimisation of the sample average of a Joint loss, by SLSQP or by the Nelder-Mead method."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import scipy

from bayesrule._types import Array
from bayesrule.decision.joint.constraints import NEGLIGIBLE, build_inequalities, find_feasible_action, snap_action
from bayesrule.decision.joint.objective import SampleAverage, build_oblique_direction

# A step of one scale changes the losses by this fraction of their spread, as about half an sd of theta does.
SCALE_CHANGE = 0.5
# The search for a scale multiplies it by at most this factor in each step, and so covers 1e-18 to 1e18.
MAX_SCALE_FACTOR = 30.0
MAX_SCALE_STEPS = 12
# Steps in units of the scale. A central difference over the first spans many draws' jumps, and the second some kinks.
WIDE_STEP = 0.5
NARROW_STEP = 2e-3
# The losses are smooth if their second differences at these two steps agree to within this fraction.
SMOOTHNESS_STEPS = (0.08, 0.01)
SMOOTHNESS_TOLERANCE = 0.1
# The improvement at which a search stops, in units of the spread of the losses.
SMOOTH_TOLERANCE = 1e-10
NONSMOOTH_TOLERANCE = 1e-4
# The value that SLSQP gets for an infinite loss, in the same units.
MAX_OBJECTIVE = 1e12
# SLSQP may violate a constraint by this many scales. Otherwise it fails where two constraints form an equality.
CONSTRAINT_SLACK = 1e-11
# A search that needs more iterations than this converges sooner if restarted with a new scale.
MAX_SLSQP_ITERATIONS = 100
# The scale is estimated again after a move of this many scales, up to this many times.
RESCALING_DISTANCE = 5.0
MAX_RESCALINGS = 3
# The Nelder-Mead method is restarted while it improves, up to this many times.
MAX_RESTARTS = 12


@dataclass(frozen=True, eq=False)
class Point:
    """An action, with the ``value`` of its sample average and the local properties of that average."""

    average: SampleAverage
    action: Array
    value: float
    scale: Array
    # The mean absolute deviation of the losses over the draws.
    spread: float
    # Whether no draw's loss has a jump or a kink nearby.
    is_smooth: bool

    @classmethod
    def from_action(cls, average: SampleAverage, action: Array, initial_scale: Array) -> Point:
        """Evaluate ``action``, and estimate the scale and the smoothness there."""
        losses = average.compute_losses(action)
        value = average.mean(losses)
        if not np.isfinite(value):
            return cls(average, action, np.inf, initial_scale, 1.0, is_smooth=False)
        spread = average.mean(np.abs(losses - value))
        spread = spread if spread > NEGLIGIBLE * abs(value) else abs(value) or 1.0
        steps = np.diag(initial_scale)
        scale = np.array([_estimate_scale(average, action, losses, step, SCALE_CHANGE * spread) for step in steps])
        width = average.limits.high - average.limits.low
        scale = np.minimum(scale, np.where(width > 0, width / 2, np.inf))
        return cls(average, action, value, scale, spread, _is_smooth(average, action, scale, spread))

    def replace_action(self, action: Array, average: SampleAverage | None = None) -> Point:
        """Return the point at another ``action``, and optionally of another ``average``, with the same scale."""
        average = average or self.average
        return replace(self, average=average, action=action, value=average(action))

    def compute_distance(self, action: Array) -> float:
        """Return the maximum-norm distance to ``action``, in units of the scale."""
        return float(np.abs((action - self.action) / self.scale).max())

    @property
    def tolerance(self) -> float:
        """The smallest difference in value that a search resolves."""
        return self.spread * (SMOOTH_TOLERANCE if self.is_smooth else NONSMOOTH_TOLERANCE)


def _estimate_scale(average: SampleAverage, action: Array, losses: Array, step: Array, target: float) -> float:
    """Return the distance along the axis of ``step`` over which the losses change by about ``target`` on average.

    If the search finds none, return the length of ``step``.
    """
    too_short, too_long, multiple = 0.0, np.inf, 1.0
    for _ in range(MAX_SCALE_STEPS):
        neighbours = (average.clip(action + sign * multiple * step) for sign in (-1, 1))
        change = np.max([average.mean(np.abs(average.compute_losses(neighbour) - losses)) for neighbour in neighbours])
        if target / 2 <= change <= 2 * target:
            return float(multiple * step.sum() * np.sqrt(target / change))
        too_short, too_long = (multiple, too_long) if change < target else (too_short, multiple)
        if too_short and too_long < np.inf:
            multiple = np.sqrt(too_short * too_long)
        else:
            multiple *= np.fmin(np.fmax(target / change, 1 / MAX_SCALE_FACTOR), MAX_SCALE_FACTOR)
    return float(step.sum())


def _is_smooth(average: SampleAverage, action: Array, scale: Array, spread: float) -> bool:
    """Each draw's second difference is nearly the same at two steps, unless its loss has a jump or kink within them."""
    direction = scale * build_oblique_direction(len(scale))
    centre = average.clip(action, margin=max(SMOOTHNESS_STEPS) * direction)
    losses = average.compute_losses(centre)
    changes = [
        [average.compute_losses(average.clip(centre + sign * step * direction)) - losses for sign in (-1, 1)]
        for step in SMOOTHNESS_STEPS
    ]
    wide, narrow = np.sum(changes, axis=1) / np.square(SMOOTHNESS_STEPS)[:, None]
    tolerance = SMOOTHNESS_TOLERANCE * average.mean(np.abs(wide)) + NONSMOOTH_TOLERANCE * spread
    return average.mean(np.abs(wide - narrow)) <= tolerance


def find_local_minimum(point: Point) -> Point:
    """Return a local minimum within the region of ``point``, with a value no higher than that of ``point``."""
    for _ in range(MAX_RESCALINGS):
        minimum = _run_slsqp(point)
        if point.compute_distance(minimum.action) < RESCALING_DISTANCE:
            return minimum
        point = Point.from_action(minimum.average, minimum.action, minimum.scale)
    return point


def _run_slsqp(start: Point) -> Point:
    """Run sequential quadratic programming, with small forward differences if smooth and wide central ones if not.

    Its variable is the offset from ``start`` in units of the scale, and its objective is in units of the spread.
    """
    average, scale = start.average, start.scale
    if start.value == np.inf:
        return start

    def to_action(offset: Array) -> Array:
        return average.clip(start.action + scale * offset)

    @functools.lru_cache(maxsize=1)  # SLSQP requests the gradient where it has just requested the value
    def compute_objective(action_bytes: bytes) -> float:
        return min((average(np.frombuffer(action_bytes)) - start.value) / start.spread, MAX_OBJECTIVE)

    def compute_gradient(offset: Array) -> Array:
        action = to_action(offset)
        value = compute_objective(action.tobytes())
        steps = average.compute_forward_steps(action, scale) if start.is_smooth else WIDE_STEP * scale
        gradient = np.zeros(len(action))
        for axis, step in enumerate(np.diag(steps)):
            forward, backward = average.clip(action + step), action if start.is_smooth else average.clip(action - step)
            forward_value = compute_objective(forward.tobytes())
            backward_value = value if start.is_smooth else compute_objective(backward.tobytes())
            distance = (forward - backward)[axis] / scale[axis]
            if distance and max(forward_value, backward_value) < MAX_OBJECTIVE:
                gradient[axis] = (forward_value - backward_value) / distance
        return gradient

    offset = scipy.optimize.minimize(
        lambda offset: compute_objective(to_action(offset).tobytes()),
        np.zeros(len(scale)),
        jac=compute_gradient,
        method="SLSQP",
        constraints=_build_slsqp_constraints(start),
        options={"ftol": start.tolerance / start.spread, "maxiter": MAX_SLSQP_ITERATIONS},
    ).x
    action = snap_action(average, to_action(offset), scale) if np.isfinite(offset).all() else None
    point = start if action is None else start.replace_action(action)
    return point if point.value <= start.value + NEGLIGIBLE * start.spread else start


def _build_slsqp_constraints(start: Point) -> list[dict[str, object]]:
    """Return normalised inequalities. An equality becomes two, because SLSQP fails on redundant equalities."""
    average, scale = start.average, start.scale
    if not np.isfinite([average.low, average.high]).any():
        return []
    initial_jacobian = average.compute_jacobian(start.action, scale)
    norms = np.linalg.norm(initial_jacobian, axis=1)
    norms[norms == 0] = 1
    low, high = average.low / norms, average.high / norms

    def compute_slack(offset: Array) -> Array:
        values = average.evaluate_constraints(start.action + scale * offset) / norms
        return CONSTRAINT_SLACK - build_inequalities(initial_jacobian, values, low, high)[1]

    def compute_slack_jacobian(offset: Array) -> Array:
        action = average.clip(start.action + scale * offset)
        jacobian = average.compute_jacobian(action, scale) if offset.any() else initial_jacobian
        return build_inequalities(jacobian / norms[:, None], np.zeros(len(low)), low, high)[0]

    return [{"type": "ineq", "fun": compute_slack, "jac": compute_slack_jacobian}]


def run_nelder_mead(start: Point) -> Point:
    """Minimise the unrestricted average without derivatives. It restarts, since a simplex collapses at a jump."""
    average, size = start.average.unrestricted, len(start.action)
    best, rng = start.replace_action(start.action, average), np.random.default_rng(0)

    def compute_objective(offset: Array) -> float:
        action = find_feasible_action(average, start.action + start.scale * offset, start.scale)
        return np.inf if action is None else (average(action) - start.value) / start.spread

    offset = np.zeros(size)
    for _ in range(MAX_RESTARTS):
        simplex = offset + np.vstack([np.zeros(size), np.linalg.qr(rng.normal(size=(size, size)))[0]])
        options = {"initial_simplex": simplex, "xatol": NARROW_STEP, "fatol": np.inf, "adaptive": size > 2}
        offset = scipy.optimize.minimize(compute_objective, offset, method="Nelder-Mead", options=options).x
        action = find_feasible_action(average, start.action + start.scale * offset, start.scale)
        previous, best = best, best if action is None else best.replace_action(action)
        if not best.value < previous.value - NONSMOOTH_TOLERANCE * start.spread:
            break
    return best
