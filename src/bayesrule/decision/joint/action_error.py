"""The Monte Carlo error of a Joint action, by a constrained sandwich estimator.

Near its minimum the sample average is about quadratic. Each block of draws gives its own gradient, and so its own
minimum of that quadratic within the constraints. The spread of those minima is the error. Where the losses have jumps
or kinks, the gradient is a wide difference, whose zero has less variance than the minimum itself.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.decision.joint.constraints import (
    build_inequalities,
    cross_switches,
    find_active_bounds,
    find_feasible_action,
    snap_action,
)
from bayesrule.decision.joint.descent import NARROW_STEP, WIDE_STEP, Point, run_nelder_mead
from bayesrule.decision.joint.objective import estimate_rounding_error
from bayesrule.decision.sources import sampling_error
from bayesrule.numerics.optimize.least_distance import solve_least_distance

# The smallest error that is reported, in scales. The search resolves no less.
RESOLUTION = 1e-8
# A difference's step is halved, up to this many times, until its bias is under this fraction of its standard error.
MAX_HALVINGS = 12
MAX_RELATIVE_BIAS = 0.7
# A difference uses the first of these multiples of its step that are within the bounds.
STENCIL_NODES = (0, 1, -1, 2, -2, 3, -3, 4, -4)
# The Hessian of a smooth loss needs only this many draws, unless they are weighted.
HESSIAN_SUBSAMPLE_SIZE = 1024
# A flat direction is given enough curvature to keep the minimum of the quadratic within this many scales. It is also
# given at least this curvature, in spreads per squared scale, which is the rounding error of a second difference.
MAX_NEWTON_DISTANCE = 1e3
MIN_CURVATURE = 1e-9
# The deviations of the gradients are inflated by this factor, so that a weakly active constraint gives a nonzero error.
INFLATION = 2.0
# Newton's method stops at a step under this fraction of the error, or after this many steps.
NEWTON_TOLERANCE = 0.4
MAX_NEWTON_STEPS = 6
# A difference of this many standard errors is significant.
CRITICAL_VALUE = 3.0
# Where the quadratic model fails, the error comes from minimising on this many random halves of the draws.
HALF_SAMPLE_COUNT = 8


@dataclass(frozen=True, eq=False)
class Blocks:
    """Consecutive blocks of draws that are nearly independent: the first index of each, and each draw's weight."""

    starts: Array
    weights: Array

    @classmethod
    def from_point(cls, point: Point, shape: tuple[int, int], is_replicated: bool) -> Blocks:
        """``shape`` is (chain, draw). Independent replicates are the blocks. Otherwise the autocorrelation decides."""
        average, count = point.average, shape[0]
        if not is_replicated:
            losses = average.compute_losses(point.action)
            neighbours = [average.clip(point.action + sign * point.scale) for sign in (-1, 1)]
            changes = [average.compute_losses(neighbour) - losses for neighbour in neighbours]
            series = np.nan_to_num([losses, *changes, changes[1] - changes[0]], posinf=0, neginf=0)
            count = sampling_error.count_independent_blocks(series.reshape(-1, *shape), is_replicated)
        return cls(np.arange(count) * len(average.weights) // count, average.weights)

    def compute_replicates(self, values: Array) -> Array:
        """Return an estimate of the mean of ``values`` per block, scaled so that their sd is its standard error."""
        count, sums = len(self.starts), np.add.reduceat(values * self.weights, self.starts)
        deviations = sums - sums.sum() * self._block_weights
        return sums.sum() + deviations * count / np.sqrt(count - 1)

    @functools.cached_property
    def _block_weights(self) -> Array:
        return np.add.reduceat(self.weights, self.starts)


def _estimate_derivative(point: Point, blocks: Blocks, axis: int, losses: Array) -> tuple[Array, float]:
    """Return the derivative along ``axis`` for each block, and the step of the difference, both in scales.

    It is a five-point difference, at the widest step at which a three-point one agrees.
    ``losses`` are those at ``point``.
    """
    average, unit = point.average, np.eye(len(point.scale))[axis] * point.scale
    distance_below = (point.action - average.limits.low)[axis] / point.scale[axis]
    distance_above = (average.limits.high - point.action)[axis] / point.scale[axis]
    step = min(NARROW_STEP if point.is_smooth else WIDE_STEP, (distance_below + distance_above) / 5)
    if point.is_smooth:  # a power of two is added exactly, however large the action
        step = 2 ** np.floor(np.log2(step * point.scale[axis])) / point.scale[axis]

    @functools.cache
    def compute_change(offset: float) -> Array:
        shifted = average.compute_losses(average.clip(point.action + offset * unit)) if offset else losses
        return blocks.compute_replicates((shifted - losses) / point.spread)

    if step == 0:
        return compute_change(0.0), step
    for _ in range(MAX_HALVINGS):
        nodes = tuple(node for node in STENCIL_NODES if -distance_below <= node * step <= distance_above)
        five_point, three_point = (
            _compute_stencil_weights(stencil) @ [compute_change(node * step) for node in stencil] / step
            for stencil in (nodes[:5], nodes[:3])
        )
        if abs((five_point - three_point).mean()) <= MAX_RELATIVE_BIAS * three_point.std() + RESOLUTION:
            break
        step /= 2
    return five_point, step


@functools.cache
def _compute_stencil_weights(nodes: tuple[int, ...]) -> Array:
    """Return the weights of the values at ``nodes`` in the first derivative at 0."""
    return np.linalg.inv(np.vander(nodes, increasing=True))[1]


def _estimate_hessian(point: Point, steps: Array, multipliers: Array) -> Array:
    """Return the Hessian of the Lagrangian, which allows for curved thresholds, in spreads per squared scale."""
    average, shifts = point.average, np.diag(steps * point.scale)
    if point.is_smooth and np.ptp(average.weights) == 0:
        average = average.subsample_draws(HESSIAN_SUBSAMPLE_SIZE)
    centre = average.clip(point.action, margin=shifts.sum(axis=0))
    has_active_switch = multipliers[average.is_switch].any()
    central_losses = average.compute_losses(centre)

    def compute_lagrangian(shift: Array) -> float:
        action = average.clip(centre + shift)
        change = average.mean(
            average.compute_losses(action) - central_losses
        )  # per draw, so that rounding averages out
        return change / point.spread - (multipliers @ average.evaluate_constraints(action) if has_active_switch else 0)

    central_value = compute_lagrangian(np.zeros(len(steps)))

    def compute_second_difference(shift: Array) -> float:
        return compute_lagrangian(shift) + compute_lagrangian(-shift) - 2 * central_value

    differences = np.diag([compute_second_difference(shift) for shift in shifts])
    for i, j in itertools.combinations(range(len(steps)), 2):
        diagonal = compute_second_difference(shifts[i] + shifts[j])
        differences[i, j] = differences[j, i] = (diagonal - differences[i, i] - differences[j, j]) / 2
    return np.nan_to_num(differences / np.outer(steps, steps), posinf=0, neginf=0)


@dataclass(frozen=True, eq=False)
class _NewtonStep:
    """The ``step`` to the minimum of the quadratic model, and the standard ``error`` of that minimum, in scales."""

    step: Array
    error: Array

    @property
    def total_error(self) -> Array:
        """The error of the action if the step is not taken."""
        return np.hypot(np.hypot(self.step, self.error), RESOLUTION)


def _compute_newton_step(point: Point, blocks: Blocks) -> _NewtonStep:
    average, losses = point.average, point.average.compute_losses(point.action)
    estimates = [_estimate_derivative(point, blocks, axis, losses) for axis in range(len(point.action))]
    block_gradients = np.nan_to_num(np.transpose([derivatives for derivatives, _ in estimates]), posinf=0, neginf=0)
    mean_gradient = block_gradients.mean(axis=0)

    jacobian = average.compute_jacobian(point.action, point.scale)
    is_active = ~np.isnan(find_active_bounds(average, point.action, point.scale, jacobian))
    multipliers = np.zeros(len(is_active))
    multipliers[is_active] = np.linalg.lstsq(jacobian[is_active].T, mean_gradient, rcond=RESOLUTION)[0]
    # A second difference across jumps is noisy, so it spans as much as the five-point difference does.
    steps = np.array([step for _, step in estimates]) * (1 if point.is_smooth else 2)
    curvatures, directions = np.linalg.eigh(_estimate_hessian(point, steps, multipliers))
    min_curvatures = np.abs(block_gradients @ directions).max(axis=0) / MAX_NEWTON_DISTANCE + MIN_CURVATURE
    whitening = directions / np.sqrt(np.maximum(np.abs(curvatures), min_curvatures))
    matrix, lower = build_inequalities(jacobian, average.evaluate_constraints(point.action), average.low, average.high)
    matrix = matrix @ whitening

    def minimise_quadratic(gradient: Array) -> Array:
        minimum = -gradient @ whitening
        return whitening @ (
            minimum + solve_least_distance(matrix, lower - matrix @ minimum) if len(matrix) else minimum
        )

    step = minimise_quadratic(mean_gradient)
    inflated_gradients = mean_gradient + INFLATION * (block_gradients - mean_gradient)
    block_steps = np.array([minimise_quadratic(gradient) for gradient in inflated_gradients])
    error = np.sqrt(np.mean((block_steps - step) ** 2, axis=0)) / INFLATION
    return _NewtonStep(step, error * sampling_error.compute_small_sample_factor(len(block_gradients)))


def refine_minimum(best: Point, blocks: Blocks) -> tuple[Point, Array]:
    """Return the estimate of the Bayes action near ``best``, after Newton steps, and the error of each element."""
    point = best
    for remaining_steps in reversed(range(MAX_NEWTON_STEPS)):
        newton = _compute_newton_step(point, blocks)
        is_converged = (np.abs(newton.step) <= NEWTON_TOLERANCE * newton.error + RESOLUTION).all()
        if is_converged or not remaining_steps:
            break
        step = newton.step / max(1, np.abs(newton.step).max())  # the quadratic model is valid for about one scale
        action = snap_action(point.average, point.action + point.scale * step, point.scale)
        if action is None or _is_worse(point.replace_action(action), best, blocks):
            logger.debug("A Newton step on the Joint loss failed, so the error is estimated from half-samples")
            return _refine_by_half_sampling(best, blocks)
        point = point.replace_action(action)
    return point, np.maximum(newton.total_error, _estimate_kink_error(point, blocks)) * point.scale


def prefer_centre(point: Point, error: Array, centre: Array, blocks: Blocks) -> tuple[Point, Array]:
    """Return ``centre`` and its error if the gradient is exactly zero there, and otherwise ``point`` and ``error``.

    Antithetic draws make the gradient zero at a centre of symmetry, which a nonsmooth search only approximates.
    """
    is_near = centre.shape == error.shape and (np.abs(centre - point.action) <= (CRITICAL_VALUE + 1) * error).all()
    if is_near and not point.is_smooth and point.average.is_feasible(centre):
        central = point.replace_action(centre, point.average.fix_region(centre, point.scale))
        newton = _compute_newton_step(central, blocks)
        if (newton.total_error < 2 * RESOLUTION).all() and not _is_worse(central, point, blocks):
            return central, newton.total_error * point.scale
    return point, error


def _is_worse(point: Point, best: Point, blocks: Blocks) -> bool:
    """Return whether ``point`` is higher than ``best`` by more than rounding, or the jumps of single draws, explain."""
    if point.value == np.inf:
        return True
    average = best.average
    excess = point.average.compute_losses(point.action) - average.compute_losses(best.action)
    tolerance = best.tolerance + estimate_rounding_error(best.value)
    if not point.is_smooth:
        error_if_independent = np.linalg.norm((excess - average.mean(excess)) * average.weights)
        tolerance += CRITICAL_VALUE * max(error_if_independent, blocks.compute_replicates(excess).std())
    return bool(average.mean(excess) > tolerance)


def _estimate_kink_error(point: Point, blocks: Blocks) -> Array:
    """Return the error, in scales, on the other side of any kink at ``point``, since the truth may lie on either."""
    average = point.average
    jacobian = average.compute_jacobian(point.action, point.scale)
    bounds = find_active_bounds(average, point.action, point.scale, jacobian)[average.is_switch]
    at_low, at_high = np.flatnonzero(bounds == average.region.low), np.flatnonzero(bounds == average.region.high)
    equalities = np.intersect1d(at_low, at_high)
    # A linear constraint may prevent all equalities from increasing together. Then only the first is increased.
    for down, up in ((at_low, at_high), (at_low[:0], equalities[:1])):
        action = cross_switches(average, point.action, point.scale, jacobian, down, up)
        if action is None:
            continue
        crossed = point.replace_action(action, average.fix_region(action, point.scale))
        is_continuous = abs(crossed.value - point.value) < NARROW_STEP**2 * point.spread
        if is_continuous and crossed.average.region.key != average.region.key:
            newton = _compute_newton_step(crossed, blocks)
            stepped = crossed.replace_action(average.clip(action + newton.step * point.scale), average.unrestricted)
            # At the vertex of a cone, as of a norm, the Newton step increases the loss and does not indicate an error.
            return newton.error if _is_worse(stepped, point, blocks) else newton.total_error
    return np.zeros(len(point.scale))


def _refine_by_half_sampling(best: Point, blocks: Blocks) -> tuple[Point, Array]:
    """Return the minimum and its error at an untraced jump or kink, such as the atoms of a discrete distribution make.

    The minimum on half of the blocks is about as far from that on all of them as that is from the truth. Each search
    has a different start, so the spread also includes the error of the search.
    """
    rng, best = np.random.default_rng(0), run_nelder_mead(best)
    block_indices = np.searchsorted(blocks.starts, np.arange(len(blocks.weights)), side="right") - 1
    actions = []
    for _ in range(HALF_SAMPLE_COUNT):
        is_selected = rng.permutation(len(blocks.starts)) % 2 == 0
        half = best.average.select_draws(np.flatnonzero(is_selected[block_indices]))
        shift = best.scale * rng.normal(size=len(best.scale))
        starts = [find_feasible_action(half, best.action + sign * shift, best.scale) for sign in (1, -1)]
        start = min((start for start in starts if start is not None), key=half, default=best.action)
        actions.append(
            run_nelder_mead(best.replace_action(start if half(start) < np.inf else best.action, half)).action
        )
    best = min([best, *map(best.replace_action, actions)], key=lambda point: point.value)
    spread = np.sqrt(np.mean((actions - best.action) ** 2, axis=0))
    return best, np.hypot(
        spread * sampling_error.compute_small_sample_factor(HALF_SAMPLE_COUNT), NARROW_STEP * best.scale
    )


def estimate_runner_up_error(best: Point, runners_up: list[Point], blocks: Blocks) -> Array:
    """Return the error due to other local minima: the maximum of distance * sqrt(probability of being the best)."""
    losses, error = best.average.compute_losses(best.action), np.zeros(len(best.action))
    for other in runners_up:
        if other.value < best.value + best.spread and (
            other.average.region.key != best.average.region.key or best.compute_distance(other.action) > 1
        ):
            excess = blocks.compute_replicates(other.average.compute_losses(other.action) - losses)
            if excess.std() > RESOLUTION * best.spread:  # an exact tie adds no error
                probability = special.ndtr(-max(excess.mean(), 0) / excess.std())
                error = np.maximum(error, np.sqrt(probability) * np.abs(other.action - best.action))
    return error
