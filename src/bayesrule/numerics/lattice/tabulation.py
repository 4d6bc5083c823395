"""Fit a ``DensityTable`` to the slices of lattices, or to a log density that can be evaluated anywhere.

A single density is fitted by local weighted least squares, which tolerates irregular knots and inaccurate tails.
A batch is fitted by interpolating splines, which share one factorisation and are much faster.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from bayesrule._types import Array
from bayesrule.numerics.lattice.density_table import DensityTable
from bayesrule.numerics.lattice.grid import Lattice
from bayesrule.numerics.transforms import SinhTransform

# Each cell's polynomial has TERM_COUNT terms, and is fitted to WINDOW_SIZE knots.
TERM_COUNT, WINDOW_SIZE = 11, 16
# Beyond this log drop a slice loses mass at the lattice's boundary, so its weight falls, down to MIN_FIT_WEIGHT.
FULL_WEIGHT_LOG_DROP, MIN_FIT_WEIGHT = 5.0, 1e-5
# A slice with a larger log drop is omitted, since it would dominate the fit despite its small weight.
MAX_SLICE_LOG_DROP = 200.0
# A cell that is wider than this many steps has no mass.
MAX_CELL_STEPS = 1.5

# The sinh transform of a log density that is given as a function.
STRETCH = 3.0
# A single density: the knots end at the first of these t with a log density under the minimum. The last is 1e13 scales.
SINGLE_EXTENTS, SINGLE_MIN_LOG_DENSITY = np.array([7.0, 9, 12, 16, 21, 28, 38, 50, 70, 90]), -55.0
SINGLE_STEPS = 0.125 / 2 ** np.arange(4)
# The same for a batch. Its log densities are smoothly bounded below by the floor, so that the splines are finite.
BATCH_EXTENTS, BATCH_MIN_LOG_DENSITY, BATCH_LOG_DENSITY_FLOOR = np.geomspace(6, 300, 15), -90.0, -100.0
BATCH_STEPS = 0.5 / 2 ** np.arange(7)
SPLINE_DEGREE = 7
# The L1 error allowed in the splines with twice the final step. The error of the final splines is far smaller.
SPLINE_TOLERANCE = 2e-6


class TableFit(NamedTuple):
    """A table, and an estimate of the error of its CDF."""

    table: DensityTable
    error: float


def tabulate_slices(lattices: Sequence[Lattice], axis: int, direction: Array) -> TableFit:
    """Tabulate the density of ``direction @ point``, which must vary along ``axis`` only.

    The ``lattices`` may differ only in their steps and shifts.
    """
    grid = lattices[0].transform
    scale = float(direction @ grid.matrix[:, axis])
    t, log_densities = np.hstack([_sum_slices(lattice, axis) for lattice in lattices])
    knots, first = np.unique(np.sign(scale) * t, return_index=True)
    transform = SinhTransform(float(direction @ grid.centre), abs(scale), grid.stretch[axis])
    step = min(lattice.transform.steps[axis] for lattice in lattices)
    return _fit_least_squares(transform, knots, log_densities[first], step)


def tabulate_density(
    log_density: Callable[[Array], Array], centre: float, scale: float, tolerance: float
) -> DensityTable | None:
    """Tabulate the normalised ``log_density(y - centre)``. Return None if the CDF's error stays above ``tolerance``."""
    deviation = SinhTransform(0.0, scale, STRETCH)

    def compute_log_density(t: Array) -> Array:
        return log_density(deviation.apply(t)) + np.log(deviation.compute_derivative(t))

    grids = _sample_nested_grids(compute_log_density, SINGLE_EXTENTS, SINGLE_MIN_LOG_DENSITY, SINGLE_STEPS)
    for step, t, log_densities in grids:
        has_mass = log_densities > SINGLE_MIN_LOG_DENSITY
        fit = _fit_least_squares(SinhTransform(centre, scale, STRETCH), t[has_mass], log_densities[has_mass], step)
        if fit.error < tolerance:
            return fit.table
    return None


def tabulate_batch(log_density: Callable[[Array], Array]) -> DensityTable | None:
    """Tabulate the normalised ``log_density(v)``, which is (point, column). Return None if that does not converge.

    Each density must have its bulk within a few units of 0. Values under BATCH_MIN_LOG_DENSITY stand for no mass.
    """
    transform = SinhTransform(stretch=STRETCH)

    def compute_log_density(t: Array) -> Array:
        return np.logaddexp(log_density(transform.apply(t)), BATCH_LOG_DENSITY_FLOOR)

    grids = _sample_nested_grids(compute_log_density, BATCH_EXTENTS, BATCH_MIN_LOG_DENSITY, BATCH_STEPS)
    spline = None
    for step, t, values in grids:
        log_densities = values + np.log(transform.compute_derivative(t))[:, None]
        coarse_spline, spline = spline, make_interp_spline(t, log_densities, SPLINE_DEGREE)
        if coarse_spline is None:
            continue
        midpoint_masses = 2 * step * np.exp(log_densities[1::2])
        l1_error = np.abs(2 * step * np.exp(coarse_spline(t[1::2])) - midpoint_masses).sum(axis=0)
        if np.maximum(l1_error, np.abs(midpoint_masses.sum(axis=0) - 1)).max() < SPLINE_TOLERANCE:
            coefficients = [spline(t[:-1], power) / math.factorial(power) for power in range(SPLINE_DEGREE + 1)]
            return DensityTable(transform, t, log_densities, np.array(coefficients))
    return None


def _sample_nested_grids(
    function: Callable[[Array], Array], extents: Array, min_value: float, steps: Array
) -> Iterator[tuple[float, Array, Array]]:
    """Yield each of ``steps``, which halve, with a symmetric grid and the values of ``function`` on it.

    The grids end at the first of ``extents`` where all values are under ``min_value``. No point is evaluated twice.
    """
    extent = next((end for end in extents if function(np.array([-end, end])).max() < min_value), extents[-1])
    t = np.arange(-np.ceil(extent / steps[0]), np.ceil(extent / steps[0]) + 1) * steps[0]
    values = function(t)
    yield steps[0], t, values
    for step in steps[1:]:
        midpoints = t[:-1] + step
        values = np.insert(values, np.arange(1, len(t)), function(midpoints), axis=0)
        t = np.insert(t, np.arange(1, len(t)), midpoints)
        yield step, t, values


def _sum_slices(lattice: Lattice, axis: int) -> Array:
    """Return the t of each slice across ``axis`` and the marginal log density of t there, as (2, slice)."""
    slices, node_slice = np.unique(lattice.index[:, axis], return_inverse=True)
    max_log_terms = np.full(len(slices), -np.inf)
    np.maximum.at(max_log_terms, node_slice, lattice.log_terms)
    relative_sums = np.bincount(node_slice, np.exp(lattice.log_terms - max_log_terms[node_slice]))
    log_densities = max_log_terms + np.log(relative_sums / lattice.transform.steps[axis]) - lattice.log_integral
    t = lattice.transform.to_t(slices[:, None])[:, axis]
    return np.array([t, log_densities])[:, log_densities > log_densities.max() - MAX_SLICE_LOG_DROP]


def _fit_least_squares(transform: SinhTransform, knots: Array, log_densities: Array, step: float) -> TableFit:
    """Fit a polynomial around each cell. The error estimate is the difference from a fit of lower degree.

    Near a kink, polynomials of different degrees are wrong by different amounts, so the estimate detects it.
    """
    coefficients = np.zeros((2, TERM_COUNT, len(knots) - 1, 1))  # for the two degrees
    coefficients[:, 0] = -np.inf
    log_weights = np.minimum(log_densities - log_densities.max() + FULL_WEIGHT_LOG_DROP, 0)
    gaps = np.flatnonzero(np.diff(knots) > MAX_CELL_STEPS * step)
    for run in np.split(np.arange(len(knots)), gaps + 1):
        if len(run) < 2:
            continue
        cells = run[:-1]
        size = min(WINDOW_SIZE, len(run))
        term_counts = (TERM_COUNT, TERM_COUNT - 2) if size == WINDOW_SIZE else ((size + 3) // 2, (size + 1) // 2)
        windows = np.clip(cells - size // 2 + 1, run[0], run[-1] + 1 - size)[:, None] + np.arange(size)
        weights = np.maximum(np.exp(log_weights[windows] - log_weights[windows].max(axis=1)[:, None]), MIN_FIT_WEIGHT)
        distances = knots[windows] - knots[cells, None]
        units = np.abs(distances).max(axis=1, keepdims=True)
        # The leading blocks of one QR factorisation give the fits of both degrees.
        q, r = np.linalg.qr(
            np.polynomial.polynomial.polyvander(distances / units, term_counts[0] - 1) * weights[..., None]
        )
        projections = q.mT @ ((log_densities[windows] - log_densities[cells, None]) * weights)[..., None]
        for fit, count in zip(coefficients, term_counts, strict=True):
            solution = np.linalg.solve(r[:, :count, :count], projections[:, :count])[..., 0]
            fit[:count, cells, 0] = (solution / units ** np.arange(count)).T
            fit[0, cells, 0] += log_densities[cells]
    table, lower_degree = (DensityTable(transform, knots, log_densities[:, None], fit) for fit in coefficients)
    cdf_difference = np.abs(table.knot_tails[0] - lower_degree.knot_tails[0]).max()
    return TableFit(table, cdf_difference + abs(table.total_masses[0] - 1))
