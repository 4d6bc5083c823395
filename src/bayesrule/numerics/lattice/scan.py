"""An adaptive grid search of the prior's range, for a density with several local maxima.

A line along each coordinate is bisected until it resolves every oscillation. The lines set the resolution of a product
grid, and Newton's method starts from the grid's local maxima.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bayesrule._types import Array
from bayesrule.numerics.lattice.errors import IntegrationError
from bayesrule.numerics.lattice.modes import LogDensity, Mode, ModeSearch, ascend_to_modes, select_significant_modes

# The range is that of the candidates and the significant modes, plus this multiple of its width on each side. It ends
# sooner where the prior leaves a copy of the highest mode under exp(-MAX_PRIOR_DROP) of the variance.
RANGE_MARGIN, MAX_PRIOR_DROP = 2.0, 20.0
INITIAL_KNOT_COUNT = 4096
# A line is resolved when each monotone run has this many cells, and no cell is this many times as wide as the next.
# The second condition carries the refinement into a run that is monotone only through aliasing.
MIN_CELLS_PER_RUN, MAX_WIDTH_RATIO = 4, 4.0
# A cell under this fraction of the range is not bisected, since a jump is never resolved.
MIN_RELATIVE_WIDTH = 1e-8
# A change in the log density is ignored under the absolute tolerance plus the relative tolerance of its size.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-3, 1e-6
# This relative change of a knot alters only the rounding of the log density, which may be this multiple of that.
PERTURBATION, NOISE_MULTIPLE = 1e-13, 10.0
MAX_LINE_KNOTS, MAX_GRID_POINTS = 200_000, 1_000_000
# Quantiles of the candidates are added to each axis of the grid, at least MIN_QUANTILE_COUNT, up to this size of grid.
TARGET_GRID_POINTS, MIN_QUANTILE_COUNT = 16_000, 3
STARTS_PER_ROUND, MAX_ROUNDS = 50, 12
# A lower local maximum of the grid within this many standard deviations of a mode belongs to that mode.
MODE_RADIUS = 3.0
# This many of the scanned points are kept as seeds for the lattice, beside the local maxima.
SEED_COUNT = 2000
COMMON_CAUSE = "as when a period's prior has no positive lower bound"
UNRESOLVED_MESSAGE = "it has more local modes than a scan of {:,} points resolves, " + COMMON_CAUSE


@dataclass(frozen=True, eq=False)
class _Grid:
    """``log_densities`` has an axis for each array of knots in ``axes``."""

    axes: list[Array]
    log_densities: Array

    def get_points(self, indices: Array) -> Array:
        return _gather_coordinates(self.axes, indices)

    def find_maxima(self) -> Array:
        """Return the flat indices of the points that exceed their neighbours along every axis, highest first."""
        is_maximum = np.isfinite(self.log_densities)
        for axis in range(len(self.axes)):
            changes = np.moveaxis(np.diff(self.log_densities, axis=axis, prepend=-np.inf, append=-np.inf), axis, 0)
            is_maximum &= np.moveaxis((changes[:-1] > 0) & (changes[1:] <= 0), 0, axis)
        indices = np.flatnonzero(is_maximum)
        return indices[np.argsort(-self.log_densities.flat[indices])]


@dataclass(frozen=True, eq=False)
class Scanner:
    """``candidates`` are points of the prior. ``bounds`` is the largest absolute value of each coordinate."""

    log_density: LogDensity
    log_prior: LogDensity
    candidates: Array
    bounds: Array

    @np.errstate(over="ignore", invalid="ignore")  # differences of log densities that are huge or -inf
    def detect_other_extrema(self, mode: Mode, knot_count: int) -> bool:
        """Return whether a line of ``knot_count`` knots through ``mode``, along some axis, is not unimodal."""
        for axis, coordinates in enumerate(self.candidates.T):
            low, high = np.clip([coordinates.min(), coordinates.max()], -self.bounds[axis], self.bounds[axis])
            knots = _build_initial_knots(low, high, coordinates, knot_count)
            log_densities = self.log_density(_build_line(mode.point, axis, knots))
            if len(_find_extrema(log_densities)) > 1:
                return True
        return False

    @np.errstate(over="ignore", invalid="ignore")  # differences of log densities that are huge or -inf
    def complete_search(self, search: ModeSearch, max_drop: float) -> ModeSearch:
        """Add modes until a round of ascents finds none that is significant, and no higher local maximum is left."""
        modes, significant = search.local_maxima, search.modes
        grid = None
        covered, centre = self.candidates, significant[0]
        for _ in range(MAX_ROUNDS):
            locations = np.array([mode.point for mode in significant])
            has_moved = significant[0] is not centre and len(self.bounds) > 1
            if grid is None or has_moved or not _is_inside(locations, covered):
                covered, centre = np.vstack([self.candidates, locations]), significant[0]
                grid = self._scan_grid(centre, covered)
                maxima = pending = grid.find_maxima()
            starts, pending = np.split(_exclude_known_modes(grid, pending, modes), [STARTS_PER_ROUND])
            known = modes
            spacings = _gather_coordinates([np.gradient(knots) for knots in grid.axes], starts)
            modes = ascend_to_modes(
                self.log_density, grid.get_points(starts), grid.log_densities.flat[starts], spacings, known
            )
            significant = select_significant_modes(modes, max_drop)
            is_exhausted = (grid.log_densities.flat[pending] < significant[0].log_density - max_drop).all()
            has_converged = is_exhausted and all(mode in known for mode in significant)
            # Ascents stop all along a discontinuity, so another round would always find more.
            if has_converged or any(mode.is_at_discontinuity for mode in significant):
                size = grid.log_densities.size
                seeds = np.append(maxima, np.random.default_rng(0).choice(size, min(size, SEED_COUNT), replace=False))
                points = np.vstack([search.points, grid.get_points(seeds)])
                return ModeSearch(
                    significant, modes, points, np.append(search.log_densities, grid.log_densities.flat[seeds])
                )
        raise IntegrationError(f"it has at least {len(significant)} modes, and every search finds more, {COMMON_CAUSE}")

    def _scan_grid(self, centre: Mode, covered: Array) -> _Grid:
        """Return a grid over the range of the points ``covered``, as fine as the lines through ``centre`` need."""
        lines = [self._scan_line(centre, axis, covered[:, axis]) for axis in range(len(self.bounds))]
        if len(lines) == 1:
            return lines[0]
        axes = list(map(np.union1d, map(_select_extrema, lines), centre.point, strict=True))
        count = MIN_QUANTILE_COUNT
        while math.prod(len(knots) + count + 1 for knots in axes) <= TARGET_GRID_POINTS:
            count += 1
        quantiles = np.quantile(self.candidates, (np.arange(count) + 0.5) / count, axis=0)
        axes = list(map(np.union1d, axes, quantiles.T, strict=True))
        if (size := math.prod(map(len, axes))) > MAX_GRID_POINTS:
            raise IntegrationError(UNRESOLVED_MESSAGE.format(MAX_GRID_POINTS))
        log_densities = self.log_density(_gather_coordinates(axes, np.arange(size)))
        return _Grid(axes, log_densities.reshape(tuple(map(len, axes))))

    def _scan_line(self, mode: Mode, axis: int, covered: Array) -> _Grid:
        """Return the resolved line through ``mode`` along ``axis``, over the range of ``covered`` plus a margin."""
        margin, bound = RANGE_MARGIN * np.ptp(covered), self.bounds[axis]
        ends = np.clip([covered.min() - margin, covered.max() + margin], -bound, bound)
        trials = np.union1d(np.linspace(ends[0], ends[1], INITIAL_KNOT_COUNT), covered)
        log_priors = self.log_prior(_build_line(mode.point, axis, trials))
        # The bound on a distant mode's fraction of the variance, in logarithm, if its likelihood is that of ``mode``.
        log_bounds = log_priors - log_priors[trials == mode.point[axis]]
        log_bounds += np.log1p(((trials - mode.point[axis]) / mode.sd[axis]) ** 2)
        inside = np.flatnonzero(log_bounds >= -MAX_PRIOR_DROP)
        low, high = trials[np.clip([inside[0] - 1, inside[-1] + 1], 0, len(trials) - 1)]
        return _resolve_line(
            lambda knots: self.log_density(_build_line(mode.point, axis, knots)),
            _build_initial_knots(low, high, covered, INITIAL_KNOT_COUNT),
        )


def _build_initial_knots(low: float, high: float, covered: Array, count: int) -> Array:
    """Return ``count`` knots from ``low`` to ``high``, of which half are spaced evenly and half as ``covered`` is."""
    levels = np.linspace(0, 1, 17)
    edges = np.quantile(np.append(covered.clip(low, high), [low, high]), levels)
    jitter = np.random.default_rng(0).uniform(0.3, 0.7, count)
    fractions = (np.arange(count) + jitter) / count
    return np.unique(np.interp(fractions, (levels + (edges - low) / (high - low)) / 2, edges))


def _resolve_line(log_density: Callable[[Array], Array], knots: Array) -> _Grid:
    """Bisect the cells between ``knots`` until each is resolved, apart from those whose values are rounding noise."""
    rng = np.random.default_rng(0)
    initial_knots = knots
    log_densities = log_density(knots)
    rounding_errors = np.abs(log_density(knots * (1 + PERTURBATION)) - log_densities)
    is_noisy = ndimage.binary_dilation(
        NOISE_MULTIPLE * rounding_errors > _compute_tolerances(log_densities), iterations=2
    )
    while True:
        widths = np.diff(knots)
        can_split = widths > MIN_RELATIVE_WIDTH * np.ptp(knots)
        can_split &= ~is_noisy[np.searchsorted(initial_knots, knots[:-1], side="right") - 1]
        cells = np.flatnonzero(can_split & _is_unresolved(knots, log_densities))
        if not len(cells):
            return _Grid([knots], log_densities)
        if len(knots) + len(cells) > MAX_LINE_KNOTS:
            raise IntegrationError(UNRESOLVED_MESSAGE.format(MAX_LINE_KNOTS))
        # Equal cells could all fall on one phase of a periodic density.
        added = knots[cells] + rng.uniform(0.4, 0.6, len(cells)) * widths[cells]
        knots = np.insert(knots, cells + 1, added)
        log_densities = np.insert(log_densities, cells + 1, log_density(added))


def _gather_coordinates(axes: list[Array], indices: Array) -> Array:
    """Return the points at flat ``indices`` of the product of ``axes``."""
    positions = np.unravel_index(indices, tuple(map(len, axes)))
    return np.column_stack([knots[position] for knots, position in zip(axes, positions, strict=True)])


def _build_line(centre: Array, axis: int, knots: Array) -> Array:
    """Return copies of the point ``centre`` with coordinate ``axis`` set to each of ``knots``."""
    return np.where(np.arange(len(centre)) == axis, knots[:, None], centre)


def _is_inside(points: Array, covered: Array) -> bool:
    """Return whether ``points`` lie in the inner half of the margin that is scanned about ``covered``."""
    margin = RANGE_MARGIN / 2 * np.ptp(covered, axis=0)
    return bool(((points >= covered.min(axis=0) - margin) & (points <= covered.max(axis=0) + margin)).all())


def _compute_tolerances(log_densities: Array) -> Array:
    return ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * np.abs(log_densities)


def _find_extrema(log_densities: Array) -> Array:
    """Return the indices of the knots at which the log density on a line changes direction."""
    changes = np.diff(log_densities)
    cells = np.flatnonzero(np.isfinite(changes) & (np.abs(changes) > _compute_tolerances(log_densities[1:])))
    return cells[:-1][np.diff(np.sign(changes[cells])) != 0] + 1


def _is_unresolved(knots: Array, log_densities: Array) -> Array:
    """Return a mask of the cells between ``knots`` that are too wide."""
    ends = np.concatenate([[0], _find_extrema(log_densities), [len(knots) - 1]])
    run_widths, widths = np.repeat(np.diff(knots[ends]), np.diff(ends)), np.diff(knots)
    neighbour_widths = np.minimum(np.append(widths[1:], np.inf), np.append(np.inf, widths[:-1]))
    return (MIN_CELLS_PER_RUN * widths > run_widths) | (widths > MAX_WIDTH_RATIO * neighbour_widths)


def _select_extrema(line: _Grid) -> Array:
    """Return the knots of the extrema of a line and the midpoints between them, which is four for each oscillation."""
    extrema = line.axes[0][_find_extrema(line.log_densities)]
    return np.union1d(extrema, (extrema[1:] + extrema[:-1]) / 2) if len(extrema) > 1 else extrema[:0]


def _exclude_known_modes(grid: _Grid, indices: Array, modes: list[Mode]) -> Array:
    """Return those flat ``indices`` of ``grid`` that belong to none of ``modes``."""
    points, log_densities = grid.get_points(indices), grid.log_densities.flat[indices]
    is_known = [mode.contains_points(points, log_densities, MODE_RADIUS) for mode in modes]
    return indices[~np.any(is_known, axis=0)]
