"""Highest-density intervals (HDIs): the shortest interval with a given probability.

An interval of a continuous distribution excludes a lower and an upper tail. Its *split* is the logit of the fraction of
the excluded probability that is in the lower tail. The width has its minimum at a split where the two endpoints have
equal density, or at an infinite split, where one tail is empty. If a point outside that interval has a higher density
than one inside it, the highest-density region is disconnected.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.marginals import Countable, Marginals
from bayesrule.distributions.quantiles import TIE_FACTOR, Level
from bayesrule.numerics.roots import find_increasing_roots
from bayesrule.numerics.transforms import SinhTransform

# Beyond this split a tail counts as empty. The density of a numerically integrated marginal has a shorter range.
MAX_SPLIT = 40.0
MAX_NUMERICAL_SPLIT = 12.0
# The grid has this many splits on each side of zero, and the density is tested at as many points of each tail.
UNIMODAL_GRID_SIZE = 3
MULTIMODAL_GRID_SIZE = 48
# The log densities of the endpoints must agree to this tolerance, which locates them within about 1e-10 sd.
ENDPOINT_TOLERANCE = 1e-10
# The density is tested at this many points inside an interval.
INTERIOR_POINT_COUNT = 65
# A connected component of the highest-density region with less mass than this is ignored.
MIN_COMPONENT_MASS = 1e-6
# A log density outside the interval may exceed one inside by this much, which covers rounding or integration error.
DENSITY_TOLERANCE = 1e-6
NUMERICAL_DENSITY_TOLERANCE = 1e-3
# The values of a discrete distribution are enumerated until each tail has this mass, up to a limit on their number.
OMITTED_MASS = 1e-13
MAX_ENUMERATED_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class ShortestIntervals:
    """The shortest interval of each element. It is not an HDI where the highest-density region is disconnected."""

    lower: Array
    upper: Array
    is_disconnected: Array


def find_hdi(marginals: Marginals, prob: float) -> ShortestIntervals:
    """Return the shortest interval with probability ``prob`` for each element."""
    if isinstance(marginals, Countable):
        logger.debug("HDI by enumeration: the distribution is discrete")
        pmfs = marginals.iterate_pmfs(OMITTED_MASS, MAX_ENUMERATED_VALUES)
        intervals = [_find_discrete_hdi(values, masses, prob) for values, masses in pmfs]
        return ShortestIntervals(*map(np.array, zip(*intervals, strict=True)))
    candidates = _Candidates(marginals, 1 - prob)
    if marginals.is_symmetric_unimodal:
        logger.debug("HDI from equal tails: the distribution is symmetric and unimodal")
        lower, upper = candidates.compute_endpoints(np.zeros(len(marginals)))
        return ShortestIntervals(lower, upper, np.zeros(len(marginals), dtype=bool))
    logger.debug("HDI by a search for endpoints of equal density: %s may be asymmetric", type(marginals).__name__)
    # A tail may be empty, an endpoint infinite, and a density at the boundary of the support zero or unbounded.
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        split = _find_shortest_split(candidates)
        lower, upper = candidates.compute_endpoints(split)
        return ShortestIntervals(lower, upper, _is_region_disconnected(candidates, split, lower, upper))


@dataclass(frozen=True, eq=False)
class _Candidates:
    """The intervals that exclude the probability ``excluded``, as functions of the split."""

    marginals: Marginals
    excluded: float

    @property
    def grid_size(self) -> int:
        return MULTIMODAL_GRID_SIZE if self.marginals.may_be_multimodal else UNIMODAL_GRID_SIZE

    def take(self, index: Array) -> _Candidates:
        return _Candidates(self.marginals.take(index), self.excluded)

    def compute_tails(self, split: Array) -> tuple[Array, Array]:
        return self.excluded * special.expit(split), self.excluded * special.expit(-split)

    def compute_endpoints(self, split: Array) -> tuple[Array, Array]:
        below, above = self.compute_tails(split)
        return self.marginals.quantile(Level.from_lower_tail(below)), self.marginals.quantile(
            Level.from_upper_tail(above)
        )

    def logpdf(self, x: Array) -> Array:
        """Return the log density. A value that has rounded to the boundary of the support is moved just inside it."""
        low, high = self.marginals.support()
        return self.marginals.logpdf(np.clip(x, np.nextafter(low, high), np.nextafter(high, low)))

    def compute_log_density_ratio(self, split: Array) -> Array:
        """Return log(density at the lower endpoint / density at the upper), whose sign is that of d width / d split."""
        lower, upper = self.compute_endpoints(split)
        return np.nan_to_num(self.logpdf(lower) - self.logpdf(upper), posinf=1.0, neginf=-1.0)


def _find_shortest_split(candidates: _Candidates) -> Array:
    """Return the split (element,) of the shortest interval: bracket each local minimum on a grid, and refine it."""
    marginals = candidates.marginals
    max_split = MAX_SPLIT if marginals.has_accurate_tails else MAX_NUMERICAL_SPLIT
    grid = SinhTransform().apply(np.linspace(-1, 1, 2 * candidates.grid_size + 1) * np.arcsinh(max_split))
    log_ratios = candidates.compute_log_density_ratio(grid[:, None])
    # A cell in which the log ratio becomes positive has a local minimum. The first and last cells are unbounded.
    decreases_at_start = np.pad(log_ratios < 0, ((1, 0), (0, 0)), constant_values=True)
    increases_at_end = np.pad(log_ratios >= 0, ((0, 1), (0, 0)), constant_values=True)
    cell, element = np.nonzero(decreases_at_start & increases_at_end)
    edges = np.concatenate([[-np.inf], grid, [np.inf]])
    low, high = edges[cell], edges[cell + 1]
    splits = (low + high) / 2
    bounded = np.flatnonzero(np.isfinite(splits))
    splits[bounded] = find_increasing_roots(
        lambda split, rows: candidates.take(element[bounded[rows]]).compute_log_density_ratio(split),
        splits[bounded],
        ENDPOINT_TOLERANCE,
        bracket=(low[bounded], high[bounded]),
    )
    lower, upper = candidates.take(element).compute_endpoints(splits)
    order = np.lexsort((upper - lower, element))
    shortest = splits[order[np.searchsorted(element[order], np.arange(len(marginals)))]]
    # Under a uniform density all intervals have the same width, so return the central one.
    return np.where(np.abs(log_ratios).max(axis=0) < ENDPOINT_TOLERANCE, 0.0, shortest)


def _is_region_disconnected(candidates: _Candidates, split: Array, lower: Array, upper: Array) -> Array:
    """Return whether, for each element, a test point outside [lower, upper] has a higher density than one inside."""
    marginals = candidates.marginals
    below, above = candidates.compute_tails(split)
    exponents = np.linspace(0, 1, candidates.grid_size + 1)[:, None]

    def build_tail_grid(tail: Array) -> Array:
        """Return probabilities (point, element) that decrease geometrically from ``tail`` to MIN_COMPONENT_MASS."""
        return np.where(tail > 0, tail * np.minimum(MIN_COMPONENT_MASS / tail, 1) ** exponents, 0)

    points = np.concatenate(
        [
            marginals.ppf(build_tail_grid(below)),
            marginals.isf(build_tail_grid(above)),
            np.linspace(lower, upper, INTERIOR_POINT_COUNT),
            marginals.locate_known_modes(MIN_COMPONENT_MASS),
        ]
    )
    log_densities = candidates.logpdf(points)
    # An endpoint is both inside and outside, except at the boundary of the support, where any density is allowed.
    is_at_boundary = ((points == lower) & (below == 0)) | ((points == upper) & (above == 0))
    is_inside = (lower <= points) & (points <= upper) & ~is_at_boundary
    is_outside = ((points <= lower) | (upper <= points)) & ~is_at_boundary
    max_outside = log_densities.max(axis=0, where=is_outside, initial=-np.inf)
    min_inside = log_densities.min(axis=0, where=is_inside, initial=np.inf)
    tolerance = DENSITY_TOLERANCE if marginals.has_accurate_tails else NUMERICAL_DENSITY_TOLERANCE
    # The endpoints are rounded to the spacing of floats, which limits the accuracy of their densities.
    rounding = INTERIOR_POINT_COUNT * np.spacing(np.maximum(np.abs(lower), np.abs(upper))) / (upper - lower)
    return (max_outside - min_inside > tolerance + rounding) & (lower < upper)


def _find_discrete_hdi(values: Array, masses: Array, prob: float) -> tuple[float, float, bool]:
    """Return the endpoints of the HDI over the sorted ``values``, and whether the region is disconnected.

    The region has the fewest values whose masses sum to ``prob``. It is connected if some window of that many
    consecutive values has the same masses.
    """
    descending = np.sort(masses)[::-1]
    cumulative = np.cumsum(descending)
    count = min(int(np.searchsorted(cumulative, prob * TIE_FACTOR * cumulative[-1])) + 1, len(masses))
    mass_below = np.append(0, np.cumsum(masses))
    window_masses = mass_below[count:] - mass_below[:-count]
    # Among windows whose masses tie, choose the narrowest, and then the most central.
    starts = np.flatnonzero(window_masses >= window_masses.max() - OMITTED_MASS * np.sqrt(len(masses)))
    widths = values[starts + count - 1] - values[starts]
    tail_imbalance = np.abs(mass_below[starts] + mass_below[starts + count] - mass_below[-1])
    start = starts[np.lexsort((tail_imbalance, widths))[0]]
    is_disconnected = masses[start : start + count].min() < descending[count - 1] * (1 - DENSITY_TOLERANCE)
    return values[start], values[start + count - 1], bool(is_disconnected)
