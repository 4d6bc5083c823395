"""The integral of a density by the trapezoid rule, refined until two lattices with different steps agree.

The error falls exponentially as the step shrinks. So the difference between two lattices is about the error of the
coarser one, and is far above that of the finer one, which gives the result.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.numerics.lattice import planning
from bayesrule.numerics.lattice.averages import (
    CENTRAL_DENSITY,
    Conditionals,
    KnownValues,
    LatticeAverage,
    compute_log_importance,
)
from bayesrule.numerics.lattice.density_table import DensityTable
from bayesrule.numerics.lattice.distant_seeds import Rays, evaluate_rays, find_distant_seeds
from bayesrule.numerics.lattice.errors import IntegrationError, NotIntegrableError
from bayesrule.numerics.lattice.grid import GridTransform, Lattice, LatticeBuilder, LogImportance
from bayesrule.numerics.lattice.modes import LogDensity, Mode, ModeSearch, compute_flat_log_density, find_modes
from bayesrule.numerics.lattice.propriety import validate_propriety
from bayesrule.numerics.lattice.scan import Scanner
from bayesrule.numerics.lattice.smoothing import NodeMixture
from bayesrule.numerics.lattice.tabulation import tabulate_slices

MAX_LATTICE_DIMENSION = 6
# A difference between lattices is multiplied by this, in case their errors happen to be similar.
SAFETY_FACTOR = 3.0
# A lattice is not extended for an integrand that it already covers to within this of the usual log drop.
LOG_DROP_SLACK = 1.0
# The cutoff grows by this multiple of the log of the number of local maxima, since each may lie just beyond it and
# their masses add up. It is over 1 because each has several nodes.
LOG_DROP_PER_LOG_MODE = 1.5
# A mode must be within this fraction of a coordinate's bound. The rest of the range is needed to detect divergence.
MAX_MODE_BOUND_FRACTION = 0.5
# A node whose log density exceeds that of every mode by this much shows that the mode search failed.
MAX_EXCESS_OVER_MODES = 5.0
# The first lattice is seeded with about SEED_COUNT random points within SEED_RADIUS sds of each mode.
SEED_RADIUS, SEED_COUNT = 4.0, 2000
# If closer slices do not divide a table's error by this factor, the error is in the sums within the slices.
MIN_ERROR_REDUCTION = 1.5
# A direction is that of an axis if its components along the other axes are under this fraction, as from rounding.
ALIGNMENT_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Accuracy:
    """``tolerance`` is the error allowed, in posterior sds. The lattice ends at a log drop of ``max_drop``."""

    tolerance: float
    max_drop: float

    @property
    def truncation_error(self) -> float:
        """A bound on what the cutoff omits. Two lattices omit the same mass, so their difference cannot show it."""
        return self.tolerance / 10

    @property
    def axis_tolerance(self) -> float:
        """The error allowed along one axis, when the first steps are chosen."""
        return self.tolerance / 20


@dataclass(frozen=True, eq=False)
class ConvergedAverage:
    """Averages on two lattices that agree, the moments of the finer one, and an upper estimate of either's error."""

    finer: LatticeAverage
    coarser: LatticeAverage
    mean: Array
    variance: Array
    error: float
    is_smoothed: bool

    @property
    def centre(self) -> Array:
        return self.coarser.centre

    @property
    def scale(self) -> Array:
        return self.coarser.scale

    @cached_property
    def mixture(self) -> NodeMixture:
        """That of the coarser lattice, which has fewer components and is within ``error``."""
        return self.coarser.build_mixture(slice(None), self.is_smoothed)


class Integral:
    """Finds the modes of ``log_density``, and integrates it. Raises ``IntegrationError`` if that is not accurate.

    - ``compute_values`` maps points (point, coordinate) to quantities (point, quantity) whose moments must converge.
    - ``candidates`` (point, coordinate) are starting points for the mode search, usually from the prior.
    - ``bounds`` is the largest absolute value of each coordinate at which the density can be evaluated.
    - ``validate_mode`` is called with the heaviest mode, and may raise an error.
    - ``log_prior`` limits the range that is scanned for further modes.
    - If all ascents reach one mode, lines of ``screening_knot_count`` knots through it are screened for another.
    """

    def __init__(
        self,
        log_density: LogDensity,
        compute_values: Callable[[Array], Array],
        candidates: Array,
        bounds: Array,
        validate_mode: Callable[[Array], None] = lambda point: None,
        log_prior: LogDensity = compute_flat_log_density,
        screening_knot_count: int = 0,
    ) -> None:
        log_density, compute_values, log_prior = (
            partial(_evaluate_quietly, function) for function in (log_density, compute_values, log_prior)
        )
        accuracy = (
            Accuracy(tolerance=1e-6, max_drop=17.5) if len(bounds) <= 3 else Accuracy(tolerance=1e-4, max_drop=13.0)
        )
        scanner = Scanner(log_density, log_prior, candidates, bounds)
        search, rays = _search_all_modes(scanner, accuracy.max_drop, screening_knot_count)
        self.modes = search.modes
        mode = search.modes[0]
        validate_mode(mode.point)
        validate_propriety(log_density, mode, bounds)
        if any(other.is_at_discontinuity for other in self.modes):
            raise IntegrationError("its density is highest at a hard edge")
        if (np.abs(mode.point) > MAX_MODE_BOUND_FRACTION * bounds).any():
            raise IntegrationError("its mode is too near the limits of floating point")

        transform = planning.plan_transform(
            log_density, self.modes, planning.choose_axes(mode), accuracy.axis_tolerance
        )
        extra_drop = LOG_DROP_PER_LOG_MODE * np.log(len(search.local_maxima))
        # With a larger stretch a tail is divided among more nodes, and each has less of its mass.
        extra_drop += np.log(transform.stretch.max() / planning.MIN_STRETCH)
        self.accuracy = replace(accuracy, max_drop=accuracy.max_drop + extra_drop)
        self._builder = LatticeBuilder(log_density, bounds, self.accuracy.max_drop)
        self._log_importance = _build_log_importance(compute_values, mode)
        distant_seeds = find_distant_seeds(search, rays, transform, bounds)
        seeds = distant_seeds.select_significant_points(self._log_importance, self.accuracy.max_drop)
        coarse = self._build_lattice(transform, np.concatenate([_sample_near_modes(self.modes, bounds), seeds]))
        max_log_density = (coarse.log_terms - transform.compute_log_volume(coarse.index)).max()
        if max_log_density > max(other.log_density for other in self.modes) + MAX_EXCESS_OVER_MODES:
            raise IntegrationError("the search for its highest mode failed")
        fine = self._rebuild_lattice(coarse, transform.scale_steps(planning.SECOND_STEP_FACTOR))
        self.distant_seeds = distant_seeds[~fine.contains_points(distant_seeds.points)]
        self.value_average = self._refine_average(lambda points: KnownValues(compute_values(points).T), coarse, fine)
        self.lattice = self.value_average.finer.lattice
        logger.debug("Lattice: converged with %d nodes around %d modes", len(self.lattice.index), len(self.modes))

    def _build_lattice(
        self, transform: GridTransform, seeds: Array, log_importance: LogImportance | None = None
    ) -> Lattice:
        """Return a new lattice, or raise ``NotIntegrableError`` if it has mass at its limits."""
        lattice = self._builder.build_lattice(transform, seeds, log_importance or self._log_importance)
        if lattice.weights[lattice.limit_fraction >= 1].sum() > self.accuracy.truncation_error:
            raise NotIntegrableError
        return lattice

    def _rebuild_lattice(self, lattice: Lattice, transform: GridTransform) -> Lattice:
        """Return a lattice with ``transform`` that covers the same region as ``lattice``."""
        return self._build_lattice(transform, lattice.points[~lattice.is_boundary])

    def average_conditionals(self, get_conditionals: Callable[[Array], Conditionals]) -> ConvergedAverage:
        """Return the marginals of some elements, from their conditional distributions given each point."""
        quiet_conditionals = partial(_evaluate_quietly, get_conditionals)
        return self._refine_average(quiet_conditionals, self.value_average.coarser.lattice, self.lattice)

    def _refine_average(
        self, get_conditionals: Callable[[Array], Conditionals], coarse: Lattice, fine: Lattice
    ) -> ConvergedAverage:
        """Extend the two lattices to cover the integrands, and then refine until two successive averages agree."""
        accuracy = self.accuracy

        def compute_average(lattice: Lattice) -> LatticeAverage:
            return LatticeAverage(lattice, get_conditionals(lattice.points), accuracy.truncation_error)

        current = compute_average(fine)
        centre, scale = current.centre, current.scale

        def compute_importance(points: Array) -> Array:
            return compute_log_importance(get_conditionals(points), centre, scale)

        required_drop = accuracy.max_drop - LOG_DROP_SLACK
        seeds = self.distant_seeds.select_significant_points(compute_importance, required_drop)
        if len(seeds) or (current.log_drop[fine.is_boundary & (fine.limit_fraction < 1)] < required_drop).any():
            logger.debug("Lattice: extending it, since an integrand is significant beyond its boundary")
            coarse = self._builder.extend_lattice(coarse, seeds, compute_importance)
            current = compute_average(self._builder.extend_lattice(fine, seeds, compute_importance))
        previous = compute_average(coarse)
        monitor = planning.ConvergenceMonitor(accuracy.tolerance)
        previous_error = 0.0
        while True:
            lattice = current.lattice
            discrepancy = current.measure_discrepancy(previous)
            error = SAFETY_FACTOR * discrepancy.difference + discrepancy.smoothing_bias
            # A density that needed refinement may have a kink, and then one pair of lattices can agree by chance.
            error_bound = float(np.max([error, previous_error, accuracy.truncation_error]))
            if error_bound <= accuracy.tolerance:
                is_smoothed = bool(np.any(discrepancy.aliasing_errors))
                return ConvergedAverage(current, previous, *current.moments, error_bound, is_smoothed)
            previous_error = SAFETY_FACTOR * discrepancy.difference
            if error <= accuracy.tolerance:
                transform = lattice.transform.scale_steps(1.0)
            elif discrepancy.smoothing_bias > discrepancy.difference:
                axis_mask = np.arange(lattice.index.shape[1]) == np.argmax(discrepancy.aliasing_errors)
                transform = planning.refine_axes(lattice.transform, axis_mask)
            else:
                axis_mask = planning.find_aliased_axes(lattice, current.compute_integrands(discrepancy.element))
                transform = planning.refine_axes(lattice.transform, axis_mask, error / accuracy.tolerance)
            monitor.validate_refinement(error, lattice, transform)
            seeds = lattice.points[(current.log_drop < accuracy.max_drop) & ~lattice.is_boundary]
            previous, current = current, compute_average(self._build_lattice(transform, seeds, compute_importance))

    def tabulate_projection(self, direction: Array) -> DensityTable:
        """Return the density of ``direction @ point``, from sums over the slices of lattices across ``direction``."""
        tolerance = self.accuracy.tolerance
        previous, current = self.value_average.coarser.lattice, self.lattice
        components = np.abs(direction @ current.transform.matrix)
        axis = int(components.argmax())
        if np.delete(components, axis).sum() > ALIGNMENT_TOLERANCE * components[axis]:
            logger.debug("Lattice: no axis has the direction %s, so aligned lattices are built", direction)
            axis = 0
            matrix = planning.align_axes(self.modes[0], direction)
            planned = planning.plan_transform(
                self._builder.log_density, self.modes, matrix, self.accuracy.axis_tolerance
            )
            previous = self._rebuild_lattice(current, planned.scale_steps(planning.SECOND_STEP_FACTOR))
            current = self._rebuild_lattice(previous, previous.transform.scale_steps(1.0))
        is_table_axis = np.arange(len(direction)) == axis
        monitor = planning.ConvergenceMonitor(tolerance)
        previous_error = np.inf
        while True:
            table, cdf_error = tabulate_slices([previous, current], axis, direction)
            lattice_error = SAFETY_FACTOR * self._estimate_lattice_error(current)
            error = np.max([lattice_error, cdf_error / CENTRAL_DENSITY])
            if error <= tolerance:
                return table
            if lattice_error > tolerance:
                axis_mask = planning.find_aliased_axes(current, np.ones((1, len(current.weights))))
                transform = planning.refine_axes(current.transform, axis_mask, error / tolerance)
            elif error > previous_error / MIN_ERROR_REDUCTION and len(direction) > 1:
                # The sums across an oblique ridge can be inaccurate although the whole integral is accurate.
                current = self._rebuild_lattice(current, planning.refine_axes(current.transform, ~is_table_axis))
                transform = current.transform.scale_steps(1.0)
                previous_error = np.inf
            else:
                transform = planning.refine_axes(current.transform, is_table_axis, error / tolerance)
                previous_error = error
            monitor.validate_refinement(error, current, transform)
            previous, current = current, self._rebuild_lattice(current, transform)

    def _estimate_lattice_error(self, lattice: Lattice) -> float:
        """Return the discrepancy from the converged lattice, in the moments of bounded functions of the coordinates."""
        if lattice is self.lattice:
            return 0.0
        transform = self.lattice.transform

        def compute_average(lattice: Lattice) -> LatticeAverage:
            values = np.tanh(transform.to_whitened(lattice.points) / transform.stretch).T
            return LatticeAverage(lattice, KnownValues(values), self.accuracy.truncation_error)

        return compute_average(lattice).measure_discrepancy(compute_average(self.lattice)).difference


def _evaluate_quietly[T](function: Callable[[Array], T], points: Array) -> T:
    """Evaluate a model's function at trial points, where any floating-point condition may occur."""
    with np.errstate(all="ignore"):
        return function(points)


def _search_all_modes(scanner: Scanner, max_drop: float, screening_knot_count: int) -> tuple[ModeSearch, Rays]:
    """Return the modes that ascents, rays and, if there are several, a scan find; and the rays from the heaviest."""
    log_density = scanner.log_density
    search = find_modes(log_density, scanner.candidates, max_drop)
    rays = evaluate_rays(log_density, search.modes[0], scanner.bounds)
    if len(peaks := rays.find_peaks()):
        logger.debug("Mode search: restarting, since the rays from the mode have %d peaks", len(peaks))
        search = find_modes(log_density, np.concatenate([peaks, scanner.candidates]), max_drop)
        rays = evaluate_rays(log_density, search.modes[0], scanner.bounds)
    if len(search.local_maxima) > 1 or (
        screening_knot_count and scanner.detect_other_extrema(search.modes[0], screening_knot_count)
    ):
        logger.debug("Mode search: scanning the prior's range, since the density has several local maxima")
        search = scanner.complete_search(search, max_drop)
        rays = evaluate_rays(log_density, search.modes[0], scanner.bounds)
    return search, rays


def _build_log_importance(compute_values: Callable[[Array], Array], mode: Mode) -> LogImportance:
    """Return the importance for the variances of the values, which are standardised by their change over one sd."""
    centre, *neighbours = compute_values(np.array([mode.point, mode.point + mode.sd, mode.point - mode.sd]))
    with np.errstate(invalid="ignore"):  # a value may have overflowed
        scale = np.abs(neighbours - centre).min(axis=0)

    def compute_importance(points: Array) -> Array:
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            return np.log1p((((compute_values(points) - centre) / scale) ** 2).max(axis=1))

    return compute_importance


def _sample_near_modes(modes: list[Mode], bounds: Array) -> Array:
    """Return the modes and random points within SEED_RADIUS sds of them, except those outside ``bounds``."""
    dimension = len(bounds)
    offsets = np.random.default_rng(0).standard_normal((SEED_COUNT, dimension)) * SEED_RADIUS / np.sqrt(dimension + 2)
    offsets = np.vstack([offsets[np.linalg.norm(offsets, axis=1) < SEED_RADIUS], np.zeros(dimension)])
    points = np.concatenate([mode.point + offsets @ mode.sqrt_covariance.T for mode in modes])
    return points[(np.abs(points) <= bounds).all(axis=1)]
