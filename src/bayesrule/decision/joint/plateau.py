"""Measure the plateau of actions that tie for the minimum of a Joint loss, since the Bayes action may be any of them.

Its extent along each axis is found by doubling and bisection. A plateau along no axis, as when only a sum or a product
of elements matters, is followed by predictor-corrector continuation.
"""

from dataclasses import dataclass

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.decision.joint.constraints import build_inequalities, find_feasible_action
from bayesrule.decision.joint.descent import NARROW_STEP, SMOOTH_TOLERANCE, Point
from bayesrule.decision.joint.objective import SampleAverage, estimate_rounding_error
from bayesrule.decision.joint.search import SMOOTH_SUBSAMPLE_SIZE
from bayesrule.numerics.optimize.least_distance import solve_least_distance
from bayesrule.numerics.roots import bisect_brackets

# A plateau is unbounded if a step still ties after this many doublings. Otherwise its edge is bisected this many times.
MAX_DOUBLINGS = 40
BISECTION_STEPS = 10
# A nonsmooth average has isolated ties at random, so the first step is only this fraction of the standard error.
INITIAL_STEP_FRACTION = 1 / 8
# Constraints block a direction once a step moves the action by less than this fraction of the first step.
MIN_PROGRESS = 1e-3
# A smaller gradient, in spreads per scale, is the error of a forward difference.
MIN_GRADIENT = 1e-4
# A continuation step that needs more corrections than this is too long for the plateau's curvature.
MAX_CORRECTIONS = 8
# Steps double on success and halve on failure. This many reach UNBOUNDED_STEP with as many failures as successes.
MAX_CONTINUATION_STEPS = 100
# In scales: continuation ends when a step this short fails, and the plateau is unbounded if one this long succeeds.
MIN_STEP = 1e-2
UNBOUNDED_STEP = 1e6


def find_plateau_centre(point: Point, error: Array) -> tuple[Array, Array]:
    """Return the centre of the actions that tie with ``point``, and ``error`` raised to at least half their range."""
    for step in np.diag(np.maximum(error, NARROW_STEP * point.scale) * INITIAL_STEP_FRACTION):
        upper, lower = _find_edge(point, step), _find_edge(point, -step)
        centre, half_range = (upper + lower) / 2, np.abs(upper - lower) / 2
        if (half_range > error).any() and np.isfinite(centre).all() and _is_tied(point, centre):
            point = point.replace_action(centre, point.average.unrestricted)
        error = np.maximum(error, half_range)
    tangent = _TangentSpace.from_action(point, point.action)
    if not (tangent.is_free.any() and len(tangent.normals)):
        return point.action, error

    logger.debug("The Joint loss is flat in some direction at its minimum, so its plateau is measured by continuation")
    ends = [point.action]
    for axis in np.flatnonzero(tangent.is_free):
        for sign, limit in ((1, point.average.limits.high), (-1, -point.average.limits.low)):
            if max(sign * end[axis] for end in ends) < limit[axis]:
                ends.append(_follow_plateau(point, tangent, sign * np.eye(len(error))[axis]))
    low, high = np.min(ends, axis=0), np.max(ends, axis=0)
    half_range = (high - low) / 2
    if not np.isfinite(half_range).all() or (half_range <= error).all():
        return point.action, np.maximum(error, half_range)
    # The midrange may lie outside a triangular plateau, and the mean of the ends outside a curved one too.
    centres = [(low + high) / 2, np.mean(ends, axis=0)]
    tied = (centre for centre in centres if point.average.is_feasible(centre) and _is_tied(point, centre))
    return next(tied, point.action), np.maximum(error, half_range)


@dataclass(frozen=True, eq=False)
class _TangentSpace:
    """The linearisation, at ``action``, of the set of actions where each draw has the loss of the minimum."""

    average: SampleAverage
    # The loss of each draw at the minimum.
    losses: Array
    action: Array
    # (normal, element): the orthonormal directions, in scales, that leave the set.
    normals: Array
    # (normal, draw): maps changes in the losses to distances along the normals.
    pseudoinverse: Array

    @classmethod
    def from_action(cls, point: Point, action: Array) -> _TangentSpace:
        average = point.average.unrestricted.subsample_draws(SMOOTH_SUBSAMPLE_SIZE)
        losses, steps = average.compute_losses(action), average.compute_forward_steps(action, point.scale)
        changes = [average.compute_losses(average.clip(action + step)) - losses for step in np.diag(steps)]
        unit = point.spread * np.sqrt(len(losses))
        jacobian = np.nan_to_num(np.transpose(changes) / steps * point.scale / unit, posinf=0, neginf=0)
        left_vectors, singular_values, right_vectors = np.linalg.svd(jacobian, full_matrices=False)
        is_normal = singular_values >= MIN_GRADIENT
        pseudoinverse = (left_vectors[:, is_normal] / singular_values[is_normal]).T / unit
        return cls(average, average.compute_losses(point.action), action, right_vectors[is_normal], pseudoinverse)

    @property
    def is_free(self) -> Array:
        """For each element, whether it varies within the tangent space."""
        return 1 - (self.normals**2).sum(axis=0) > MIN_GRADIENT**2

    def take_step(self, point: Point, action: Array, offset: Array) -> Array | None:
        """Return the feasible tie with ``point`` that is nearest to ``action`` plus ``offset`` scales, or None."""
        average = self.average
        for _ in range(MAX_CORRECTIONS):
            correction = self.pseudoinverse @ (self.losses - average.compute_losses(action))
            if not np.isfinite(correction).all():
                return None
            matrix, lower = build_inequalities(
                np.vstack([self.normals, average.compute_jacobian(action, point.scale)]),
                np.concatenate([-correction, average.evaluate_constraints(action)]),
                np.concatenate([0 * correction, average.low]),
                np.concatenate([0 * correction, average.high]),
            )
            step = offset + solve_least_distance(matrix, lower - matrix @ offset)
            action, offset = average.clip(action + point.scale * step), 0 * offset
            if average.is_feasible(action) and _is_tied(point, action):
                return action
        return None


def _follow_plateau(point: Point, tangent: _TangentSpace, direction: Array) -> Array:
    """Return the end of the plateau in ``direction``, by continuation. Unbounded elements are infinite."""
    end, length = point.action, 1.0
    for _ in range(MAX_CONTINUATION_STEPS):
        action = tangent.take_step(point, end, length * direction)
        if action is None:  # the plateau curves or ends within this step
            tangent, length = tangent if tangent.action is end else _TangentSpace.from_action(point, end), length / 2
            if length < MIN_STEP:
                break
            continue
        step = (action - end) / point.scale
        if step @ direction < MIN_GRADIENT**2 * length:  # it is blocked, or has become orthogonal to the direction
            break
        if np.abs(step).max() > UNBOUNDED_STEP:
            return np.where(np.abs(step) > MIN_GRADIENT * UNBOUNDED_STEP, np.copysign(np.inf, step), end)
        end, length = action, 2 * length
    return end


def _is_tied(point: Point, action: Array) -> bool:
    tolerance = SMOOTH_TOLERANCE * point.spread + estimate_rounding_error(point.value)
    return bool(abs(point.average.unrestricted(action) - point.value) <= tolerance)


def _find_edge(point: Point, step: Array) -> Array:
    """Return the farthest action along ``step`` that ties with ``point``. Unbounded elements are infinite."""

    def find_tie(multiple: Array | float) -> Array | None:
        action = find_feasible_action(point.average.unrestricted, point.action + multiple * step, point.scale)
        return action if action is not None and _is_tied(point, action) else None

    edge, doubling_count = point.action, 0
    while (action := find_tie(2.0**doubling_count)) is not None:
        if np.linalg.norm((action - edge) / point.scale) < MIN_PROGRESS * np.linalg.norm(step / point.scale):
            return edge
        if doubling_count == MAX_DOUBLINGS:
            is_unbounded = np.abs(action - edge) > point.scale
            return np.where(is_unbounded, np.copysign(np.inf, action - edge), action)
        edge, doubling_count = action, doubling_count + 1
    if not doubling_count:
        return edge
    outside = np.array(2.0**doubling_count)
    inside, _ = bisect_brackets(
        lambda multiple: np.array(find_tie(multiple) is None), outside / 2, outside, BISECTION_STEPS
    )
    return edge if (action := find_tie(inside)) is None else action
