"""Multistart Newton ascent to the modes of a density, with finite-difference derivatives and a line search."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.lattice.errors import IntegrationError, NotIntegrableError
from bayesrule.numerics.records import Records

# Maps points (point, coordinate) to their log densities, which are -inf where the density is zero or undefined.
type LogDensity = Callable[[Array], Array]

# The ascents start from this many of the highest candidates, and from as many arbitrary ones.
START_COUNT = 10
MAX_ITERATIONS = 150
# The finite-difference step, in sds. It biases a mode, which only shifts the lattice.
DIFFERENCE_STEP = 0.1
# The sds of an ascent change by at most this factor in one iteration.
MAX_RESCALING = 10.0
# The line search tries these multiples of the Newton step, which is at most MAX_STEP_LENGTH sds long.
STEP_MULTIPLES = 4.0 ** np.arange(1, -5, -1)
MAX_STEP_LENGTH = 1e4
# An ascent that gains nothing although its Newton step has this many sds has stalled, and is not at a mode.
STALLED_STEP_LENGTH = 10.0
# An ascent stops when it gains less than MIN_GAIN, with a whitened curvature within this factor of 1.
MIN_GAIN, MAX_CURVATURE_RATIO = 1e-3, 3.0
# A point within this many sds of a mode belongs to it, unless its log density is higher by MAX_EXCESS_LOG_DENSITY.
SAME_MODE_RADIUS, MAX_EXCESS_LOG_DENSITY = 0.5, 1.0
# A spike is a higher mode within this many sds of another, with at most this fraction of its width.
SPIKE_RADIUS, MAX_SPIKE_WIDTH = 3.0, 1e-4
# A stalled ascent whose log density is this far below the highest is discarded.
MAX_STALLED_DROP = 60.0
# An ascent whose stencil has had a zero density in this many iterations is at a discontinuity.
MAX_BLOCKED_ITERATIONS = 12
# No proper posterior in floating point has a larger sd.
MAX_SD = 1e25
# A mode is omitted if its log fraction of a variance is this far below the lattice's cutoff.
LOG_DROP_MARGIN = 3.0


def compute_flat_log_density(points: Array) -> Array:
    return np.zeros(len(points))


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum. ``sqrt_covariance`` is a square-root factor of the covariance of its Laplace approximation."""

    point: Array
    sqrt_covariance: Array
    log_density: float
    is_at_discontinuity: bool = False

    @property
    def sd(self) -> Array:
        """The marginal sd of each coordinate."""
        return np.linalg.norm(self.sqrt_covariance, axis=1)

    @cached_property
    def log_mass(self) -> float:
        """The Laplace approximation, up to a constant."""
        return float(self.log_density + np.linalg.slogdet(self.sqrt_covariance)[1])

    @cached_property
    def whitening(self) -> Array:
        return np.linalg.inv(self.sqrt_covariance)

    def compute_distances(self, points: Array) -> Array:
        """Return the Mahalanobis distance of each of ``points``."""
        return np.linalg.norm((points - self.point) @ self.whitening.T, axis=1)

    def contains_points(self, points: Array, log_densities: Array, radius: float = SAME_MODE_RADIUS) -> Array:
        """Return a mask of the ``points`` that are within ``radius`` sds of this mode, and are not clearly higher."""
        return (self.compute_distances(points) < radius) & (log_densities < self.log_density + MAX_EXCESS_LOG_DENSITY)

    def has_spike(self, points: Array, sqrt_covariances: Array, log_densities: Array) -> bool:
        """Return whether one of the modes with these stacked fields is higher, nearby and far narrower.

        This mode is then a diffuse component under that spike, and a lattice centred on the spike covers it.
        """
        is_above = (log_densities > self.log_density) & (self.compute_distances(points) < SPIKE_RADIUS)
        relative_widths = np.linalg.norm(self.whitening @ sqrt_covariances[is_above], axis=1)
        return bool((relative_widths.max(axis=1) < MAX_SPIKE_WIDTH).any())


@dataclass(frozen=True, eq=False)
class ModeSearch:
    """``modes`` are the significant ``local_maxima``, by decreasing mass. ``points`` were evaluated in the search."""

    modes: list[Mode]
    local_maxima: list[Mode]
    points: Array
    log_densities: Array


def find_modes(log_density: LogDensity, candidates: Array, max_drop: float) -> ModeSearch:
    """Ascend from some of ``candidates`` (point, coordinate). ``max_drop`` is as in ``select_significant_modes``."""
    log_densities = log_density(candidates)
    feasible = np.flatnonzero(np.isfinite(log_densities))
    if not len(feasible):
        raise IntegrationError(f"its density is zero or NaN at all {len(candidates):,} trial points of the prior")
    starts = np.union1d(feasible[:START_COUNT], feasible[np.argsort(-log_densities[feasible])[:START_COUNT]])
    local_maxima = ascend_to_modes(log_density, candidates[starts], log_densities[starts], 1.0, [])
    return ModeSearch(select_significant_modes(local_maxima, max_drop), local_maxima, candidates, log_densities)


@np.errstate(over="ignore")  # the distance from a very narrow mode may overflow
def select_significant_modes(modes: list[Mode], max_drop: float) -> list[Mode]:
    """Return the modes whose fraction of the mass or of a variance exceeds about exp(-max_drop), by decreasing mass."""
    points = np.array([mode.point for mode in modes])
    sqrt_covariances = np.array([mode.sqrt_covariance for mode in modes])
    log_densities = np.array([mode.log_density for mode in modes])
    modes = [mode for mode in modes if not mode.has_spike(points, sqrt_covariances, log_densities)]
    modes.sort(key=lambda mode: -mode.log_mass)
    distances = modes[0].compute_distances(np.array([mode.point for mode in modes]))
    log_fractions = np.array([mode.log_mass for mode in modes]) - modes[0].log_mass + np.log1p(distances**2)
    return [modes[index] for index in np.flatnonzero(log_fractions > -max_drop - LOG_DROP_MARGIN)]


@dataclass(frozen=True, eq=False)
class _Ascents(Records):
    """The state of each ascent, and the outcome of its last iteration.

    ``blocked_count`` counts the iterations whose stencil had a zero density. ``step_length`` is that of the Newton
    step, in sds. ``is_whitened`` says that ``sqrt_covariance`` already matched the curvature.
    """

    point: Array
    log_density: Array
    sqrt_covariance: Array
    blocked_count: Array
    gain: Array
    step_length: Array
    is_whitened: Array


# On an improper density, an ascent diverges until its scale overflows or becomes singular.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def ascend_to_modes(
    log_density: LogDensity, points: Array, log_densities: Array, sds: Array | float, known_modes: list[Mode]
) -> list[Mode]:
    """Return ``known_modes``, followed by the new modes that Newton's method reaches from ``points``.

    ``log_densities`` are those of ``points`` (point, coordinate). The initial ``sds`` broadcast against ``points``.
    """
    modes = list(known_modes)
    sqrt_covariances = np.broadcast_to(sds, points.shape)[:, None] * np.eye(points.shape[1])
    zeros = np.zeros(len(points))
    ascents = _Ascents(points, log_densities, sqrt_covariances, zeros, zeros, zeros, zeros)
    for iterations_left in range(MAX_ITERATIONS, 0, -1):
        if not len(ascents):
            break
        ascents = _take_newton_step(log_density, ascents)
        highest = max([ascents.log_density.max(), *(mode.log_density for mode in modes)])
        has_diverged = np.abs(ascents.sqrt_covariance).max(axis=(1, 2)) > MAX_SD
        if (has_diverged & (ascents.log_density >= highest - MIN_GAIN)).any():
            raise NotIntegrableError
        is_at_discontinuity = ascents.blocked_count >= MAX_BLOCKED_ITERATIONS
        has_stopped = ascents.is_whitened & (ascents.gain < MIN_GAIN)
        # A long step that gains nothing has overshot, as on a log density that is linear until it overflows.
        has_converged = has_stopped & (ascents.step_length < STALLED_STEP_LENGTH)
        has_stalled = ~has_converged & (has_stopped | is_at_discontinuity | (iterations_left == 1))
        # The scale of a stalled ascent is meaningless, so its log density alone decides whether it is significant.
        is_negligible = has_stalled & (
            ascents.log_density + iterations_left * ascents.gain < highest - MAX_STALLED_DROP
        )
        is_active = ~has_diverged & ~is_negligible & np.isfinite(np.linalg.slogdet(ascents.sqrt_covariance)[1])
        for mode in modes:
            is_active &= ~mode.contains_points(ascents.point, ascents.log_density)
        for index in np.argsort(-ascents.log_density):
            if is_active[index] and (ascents.is_whitened[index] or has_stalled[index]):
                ascent = ascents[index]
                mode = Mode(ascent.point, ascent.sqrt_covariance, float(ascent.log_density), is_at_discontinuity[index])
                # A lower ascent nearby would reach the same mode.
                is_active &= ~mode.contains_points(ascents.point, ascents.log_density)
                is_active[index] = not (has_converged[index] or has_stalled[index])
                if not is_active[index]:
                    modes.append(mode)
        ascents = ascents[is_active]
    if not modes:
        raise NotIntegrableError
    return modes


def _take_newton_step(log_density: LogDensity, ascents: _Ascents) -> _Ascents:
    """Return the ascents after a Newton step with a line search, rescaled by the curvature."""
    gradient, curvature, is_blocked = _estimate_derivatives(log_density, ascents)
    curvature[is_blocked] = MAX_RESCALING**2 * np.eye(gradient.shape[1])  # shrinks the stencil
    eigenvalues, eigenvectors = np.linalg.eigh(curvature)
    is_whitened = ((eigenvalues > 1 / MAX_CURVATURE_RATIO) & (eigenvalues < MAX_CURVATURE_RATIO)).all(axis=1)
    # Where the log density is convex, the absolute curvature still gives a suitable step length.
    eigenvalues = np.maximum(np.abs(eigenvalues), MAX_RESCALING**-2)
    whitened_step = np.matvec(eigenvectors, np.vecmat(gradient, eigenvectors) / eigenvalues)
    step_length = np.linalg.norm(whitened_step, axis=1)
    step = np.matvec(ascents.sqrt_covariance, whitened_step / np.maximum(step_length[:, None] / MAX_STEP_LENGTH, 1))
    rescaling = eigenvectors / np.sqrt(np.minimum(eigenvalues, MAX_RESCALING**2))[:, None]

    trials = ascents.point[:, None] + STEP_MULTIPLES[:, None] * step[:, None]
    trial_log_densities = evaluate_batch(log_density, trials)
    best = np.arange(len(ascents)), trial_log_densities.argmax(axis=1)
    gain = np.maximum(trial_log_densities[best] - ascents.log_density, 0)
    return _Ascents(
        point=np.where(gain[:, None] > 0, trials[best], ascents.point),
        log_density=np.maximum(trial_log_densities[best], ascents.log_density),
        sqrt_covariance=ascents.sqrt_covariance @ rescaling,
        blocked_count=ascents.blocked_count + is_blocked,
        gain=gain,
        step_length=step_length,
        is_whitened=is_whitened,
    )


def _estimate_derivatives(log_density: LogDensity, ascents: _Ascents) -> tuple[Array, Array, Array]:
    """Return the whitened gradient and negative Hessian, and a mask of the stencils that have a zero density."""
    dimension = ascents.point.shape[1]
    identity = np.eye(dimension)
    i, j = np.triu_indices(dimension, 1)
    directions = np.vstack([identity, identity[i] + identity[j]])
    offsets = DIFFERENCE_STEP * np.vstack([directions, -directions]) @ ascents.sqrt_covariance.mT
    changes = evaluate_batch(log_density, ascents.point[:, None] + offsets) - ascents.log_density[:, None]
    is_blocked = ~np.isfinite(changes).all(axis=1)
    forward, backward = np.hsplit(np.where(is_blocked[:, None], 0.0, changes), 2)
    along_axes, along_diagonals = np.hsplit(-(forward + backward) / DIFFERENCE_STEP**2, [dimension])
    curvature = along_axes[:, :, None] * identity
    curvature[:, i, j] = curvature[:, j, i] = (along_diagonals - along_axes[:, i] - along_axes[:, j]) / 2
    return (forward - backward)[:, :dimension] / (2 * DIFFERENCE_STEP), curvature, is_blocked


def evaluate_batch(log_density: LogDensity, points: Array) -> Array:
    """Return the log density at ``points`` (..., coordinate), as (...)."""
    return log_density(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
