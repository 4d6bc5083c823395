"""Seed points far from the mode, from which a lattice also grows if an integrand is significant there.

Flood fill stops at the first region of low density. A diffuse component may lie beyond it, such as the slab of a
spike-and-slab prior. That has no mode of its own, but can contribute most of a variance.
"""

from dataclasses import dataclass

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.lattice.grid import LOG_DROP_LIMIT, SINH_ARGUMENT_LIMIT, GridTransform, LogImportance
from bayesrule.numerics.lattice.modes import LogDensity, Mode, ModeSearch
from bayesrule.numerics.records import Records

# Distances along a location's ray, in sds, from 4 to the limit of any lattice. Within a diffuse component, the
# integrand of a variance grows about tenfold from one to the next.
LOCATION_DISTANCES = np.exp(np.arange(1.5, SINH_ARGUMENT_LIMIT, 0.75))
# A logarithm or a logit has even steps, up to the largest realistic log ratio of two scales.
LOG_SCALE_DISTANCES = np.linspace(1, 50, len(LOCATION_DISTANCES))
# An increase of the log density by MIN_INCREASE indicates another mode. Beyond MAX_PEAK_DROP it is only rounding.
MIN_INCREASE, MAX_PEAK_DROP = 1.0, 1e6
# A point is perturbed by this fraction of its distance, which changes only its rounding. Rounding dominates the log
# density if that then changes by more than these tolerances.
PERTURBATION = 1e-12
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 0.01, 1e-6


@dataclass(frozen=True, eq=False)
class Rays:
    """``points`` (ray, distance, coordinate) run outward from a mode. ``log_densities`` is -inf outside the bounds."""

    points: Array
    log_densities: Array

    def find_peaks(self) -> Array:
        """Return the points at which the density along a ray has a local maximum, highest first."""
        previous, current, following = (
            self.log_densities[:, :-2],
            self.log_densities[:, 1:-1],
            self.log_densities[:, 2:],
        )
        is_peak = np.isfinite(previous) & np.isfinite(following) & (current > previous + MIN_INCREASE)
        is_peak &= (current >= following) & (current > self.log_densities.max() - MAX_PEAK_DROP)
        return self.points[:, 1:-1][is_peak][np.argsort(-current[is_peak])]


@np.errstate(over="ignore", invalid="ignore")  # differences of log densities that are huge or -inf
def evaluate_rays(log_density: LogDensity, mode: Mode, bounds: Array) -> Rays:
    """Return rays in both directions along each coordinate, and along the diagonal of the location coordinates.

    A location has an infinite entry in ``bounds``. The diagonal finds a diffuse component that the locations share.
    """
    is_location = np.isinf(bounds)
    identity = np.eye(len(bounds))
    location_steps = identity[is_location] * mode.sd
    if len(location_steps) > 1:
        location_steps = np.vstack([location_steps, location_steps.sum(axis=0)])
    location_offsets = location_steps[:, None] * LOCATION_DISTANCES[:, None]
    log_scale_offsets = identity[~is_location, None] * LOG_SCALE_DISTANCES[:, None]
    offsets = np.concatenate([location_offsets, log_scale_offsets, -location_offsets, -log_scale_offsets])
    points = mode.point + offsets
    is_in_bounds = (np.abs(points) < bounds).all(axis=-1)
    log_densities = np.full(points.shape[:-1], -np.inf)
    log_densities[is_in_bounds] = log_density(points[is_in_bounds])
    # Rounding creates false peaks where two scales differ by 1e15, so a ray that increases ends where rounding starts.
    is_suspect = np.isfinite(log_densities) & (np.diff(log_densities) > MIN_INCREASE).any(axis=1, keepdims=True)
    if is_suspect.any():
        perturbed = log_densities.copy()
        perturbed[is_suspect] = log_density((points + PERTURBATION * offsets)[is_suspect])
        is_noisy = is_suspect & ~np.isclose(perturbed, log_densities, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE)
        log_densities[np.logical_or.accumulate(is_noisy, axis=1)] = -np.inf
    return Rays(points, log_densities)


@dataclass(frozen=True, eq=False)
class DistantSeeds(Records):
    """``log_drop`` is the log term of a node at the mode, minus that of a node at each of ``points``."""

    points: Array
    log_drop: Array

    def select_significant_points(self, log_importance: LogImportance, max_drop: float) -> Array:
        """Return the points at which an integrand is within exp(-max_drop) of its peak."""
        return self.points[self.log_drop - log_importance(self.points) < max_drop] if len(self) else self.points


@np.errstate(over="ignore", invalid="ignore")  # a point may be beyond the limits of the lattice
def find_distant_seeds(search: ModeSearch, rays: Rays, transform: GridTransform, bounds: Array) -> DistantSeeds:
    """Return the points of ``search`` and ``rays`` that are within the limits of a lattice."""
    mode = search.modes[0]
    points = np.concatenate([search.points, *rays.points])
    index = transform.to_index(points)
    log_terms = np.concatenate([search.log_densities, *rays.log_densities]) + transform.compute_log_volume(index)
    log_drop = mode.log_density + transform.compute_log_volume(transform.to_index(mode.point[None])) - log_terms
    is_within_limits = (log_drop < LOG_DROP_LIMIT) & (transform.compute_limit_fraction(index, points, bounds) < 1)
    return DistantSeeds(points, log_drop)[is_within_limits]
