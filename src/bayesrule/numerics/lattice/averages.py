"""Marginal moments and CDFs as lattice averages of conditional ones, with a ratio test for infinite moments."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.lattice.errors import IntegrationError
from bayesrule.numerics.lattice.grid import Lattice
from bayesrule.numerics.lattice.smoothing import NodeMixture, build_mixture

# The bulk is the nodes with a smaller log drop than this. It gives a scale even if the variance is infinite.
BULK_LOG_DROP = 8.0
# An integral diverges if the outer third of the lattice's range adds at least this fraction of the middle third's sum.
MIN_DIVERGENT_RATIO = 0.5
# CDFs are compared at these distances from the mean, in sds.
CDF_PROBES = np.array([-2.0, 0.1, 2.0])
# The error of a central quantile, in sds, is at most about that of the CDF divided by this density.
CENTRAL_DENSITY = 0.05
# CDFs are compared for this many elements whose conditional means vary most, and as many whose sds do.
VARIABLE_ELEMENT_COUNT = 4
# That variation is measured at about this many nodes.
SAMPLED_NODE_COUNT = 300
# The nodes with a larger log drop than this, for every integrand, have a total mass of about 1e-10.
MIXTURE_LOG_DROP = 23.0


class Conditionals(Protocol):
    """The conditional distributions of some elements given each point, as (element, point)."""

    @property
    def is_symmetric_unimodal(self) -> bool: ...
    def __len__(self) -> int: ...
    def take(self, index: Any) -> Self: ...
    def mean(self) -> Array: ...
    def var(self) -> Array: ...
    def cdf(self, x: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class KnownValues:
    """Deterministic functions of the point. A lattice cannot integrate their step CDFs, so ``cdf`` returns zeros."""

    values: Array
    is_symmetric_unimodal = False

    def __len__(self) -> int:
        return len(self.values)

    def take(self, index: Any) -> KnownValues:
        return KnownValues(self.values[index])

    def mean(self) -> Array:
        return self.values

    def var(self) -> Array:
        return np.zeros(self.values.shape)

    def cdf(self, x: Array) -> Array:
        return np.zeros(np.broadcast_shapes(self.values.shape, x.shape))


class Moments(NamedTuple):
    mean: Array
    variance: Array


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """The largest ``difference`` between two averages in a mean, an sd or a central quantile, and its ``element``.

    ``smoothing_bias`` and ``aliasing_errors`` describe the coarser average's mixture. The unit is the element's sd.
    """

    difference: float
    element: int
    smoothing_bias: float
    aliasing_errors: Array | float


class LatticeAverage:
    """The average of ``conditionals`` (element, node) with the weights of ``lattice``.

    ``centre`` and ``scale`` (element) are the mean and sd over the bulk, which are always finite. A tail is
    negligible if it adds less than ``tolerance`` to a standardised moment.

    ``log_drop`` (node) is the smallest log drop among the density and the integrands of the variances.
    """

    # A conditional moment may be infinite or overflow, and a scale may be zero.
    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def __init__(self, lattice: Lattice, conditionals: Conditionals, tolerance: float) -> None:
        self.lattice = lattice
        self.conditionals = conditionals
        self._tolerance = tolerance
        self._bulk = bulk = np.flatnonzero(lattice.log_drop < BULK_LOG_DROP)
        bulk_weights = lattice.weights[bulk] / lattice.weights[bulk].sum()
        is_outer = lattice.limit_fraction > 2 / 3
        self._bands = np.flatnonzero((lattice.limit_fraction > 1 / 3) & ~is_outer), np.flatnonzero(is_outer)
        self.centre, self.scale, self._mean_deviation, self._mean_square = np.empty((4, len(conditionals)))
        self._square_band_sums = np.empty((2, len(conditionals)))
        max_squares = np.zeros(len(lattice.weights))
        for chunk in slice_chunks(len(conditionals), len(lattice.weights)):
            means = conditionals.take(chunk).mean()
            self.centre[chunk] = means[:, bulk] @ bulk_weights
            deviations = means - self.centre[chunk, None]
            squares = conditionals.take(chunk).var() + deviations**2
            self.scale[chunk] = np.sqrt(squares[:, bulk] @ bulk_weights)
            self._mean_deviation[chunk] = deviations @ lattice.weights
            self._mean_square[chunk] = squares @ lattice.weights
            self._square_band_sums[:, chunk] = self._sum_bands(squares)
            max_squares = np.fmax(max_squares, np.fmax.reduce(squares / self.scale[chunk, None] ** 2))
        self.log_drop = lattice.log_drop - np.log1p(max_squares)

    @cached_property
    @np.errstate(divide="ignore", over="ignore", invalid="ignore")  # as in __init__
    def moments(self) -> Moments:
        """A divergent moment is infinite, except that a mean that diverges on both sides is NaN."""
        mean = self.centre + self._mean_deviation
        variance = self._mean_square - self._mean_deviation**2
        heavy_tailed = np.flatnonzero(_is_divergent(self._square_band_sums, self._tolerance * self.scale**2))
        if len(heavy_tailed):
            conditionals = self.conditionals.take(heavy_tailed)
            deviations = conditionals.mean() - self.centre[heavy_tailed, None]
            # A symmetric conditional distribution extends about one sd to each side of its mean.
            sds = np.sqrt(conditionals.var()) if conditionals.is_symmetric_unimodal else 0
            upward, downward = (
                self._has_infinite_mean(np.maximum(sign * deviations + sds, 0), self.scale[heavy_tailed])
                for sign in (1, -1)
            )
            limits = [np.nan, np.inf, -np.inf]
            mean[heavy_tailed] = np.select([upward & downward, upward, downward], limits, mean[heavy_tailed])
            variance[heavy_tailed] = np.inf
        return Moments(mean, variance)

    def _sum_bands(self, terms: Array) -> Array:
        """Return the weighted sums of ``terms`` (element, node) over the middle and outer bands, as (2, element)."""
        return np.array([terms[:, band] @ self.lattice.weights[band] for band in self._bands])

    def _has_infinite_mean(self, deviations: Array, scale: Array) -> Array:
        """Return a mask of the elements whose non-negative ``deviations`` (element, node) have an infinite mean."""
        middle, outer = band_sums = self._sum_bands(deviations)
        # A tail with a tiny weight may add too little to the mean to be detected, but then its squares reveal it.
        _, outer_squares = self._sum_bands(deviations**2)
        is_light_but_divergent = (outer_squares > self._tolerance * scale**2) & (outer >= MIN_DIVERGENT_RATIO * middle)
        return _is_divergent(band_sums, self._tolerance * scale) | is_light_but_divergent

    def build_mixture(self, elements: Any, smooth: bool = True) -> NodeMixture:
        """Return the mixture for ``elements``, over the nodes that are significant for these conditionals."""
        nodes = np.flatnonzero(self.log_drop < MIXTURE_LOG_DROP)
        can_smooth = not isinstance(self.conditionals, KnownValues)
        return build_mixture(self.lattice, self.conditionals.take(elements), nodes, smooth and can_smooth)

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")  # as in __init__
    def measure_discrepancy(self, coarser: LatticeAverage) -> Discrepancy:
        """Compare the log integral, the moments, and the CDFs of the most variable elements with ``coarser``."""
        sd = np.sqrt(self.moments.variance)
        mean_differences = _compute_distance(self.moments.mean, coarser.moments.mean)
        sd_differences = _compute_distance(sd, np.sqrt(coarser.moments.variance))
        differences = np.maximum(mean_differences, sd_differences) / np.where(np.isfinite(sd), sd, self.scale)

        sampled_nodes = self._bulk[:: 1 + len(self._bulk) // SAMPLED_NODE_COUNT]
        elements = select_variable_elements(self.conditionals.take(np.s_[:, sampled_nodes]))
        probes = (self.centre[elements] + CDF_PROBES[:, None] * self.scale[elements])[..., None]
        fine, coarse = self.build_mixture(elements), coarser.build_mixture(elements)
        fine_cdfs, coarse_cdfs = (
            np.array([mixture.components.cdf(probe) for probe in probes]) for mixture in (fine, coarse)
        )
        cdf_differences = np.abs(fine_cdfs @ fine.weights - coarse_cdfs @ coarse.weights).max(axis=0)
        differences[elements] = np.maximum(differences[elements], cdf_differences / CENTRAL_DENSITY)
        return Discrepancy(
            difference=float(differences.max(initial=abs(self.lattice.log_integral - coarser.lattice.log_integral))),
            element=int(differences.argmax()),
            smoothing_bias=np.abs((coarse_cdfs * coarse.weight_errors).sum(axis=-1)).max() / CENTRAL_DENSITY,
            aliasing_errors=coarse.aliasing_errors,
        )

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")  # as in __init__
    def compute_integrands(self, element: int) -> Array:
        """Return the standardised integrands of ``element``, as (integrand, node). Divergent ones are clipped."""
        conditional = self.conditionals.take([element])
        centre, scale = self.centre[element], self.scale[element]
        cdfs = [conditional.cdf(np.array([[probe]]))[0] / CENTRAL_DENSITY for probe in centre + CDF_PROBES * scale]
        deviations = (conditional.mean()[0] - centre) / scale
        squares = deviations**2 + conditional.var()[0] / scale**2
        limit = np.exp(self.lattice.log_drop / 2 + BULK_LOG_DROP)
        return np.array([np.ones(len(limit)), *cdfs, *np.clip([deviations, squares], -limit, limit)])


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # a conditional moment may be infinite
def compute_log_importance(conditionals: Conditionals, centre: Array, scale: Array) -> Array:
    """Return, for each point, the log of 1 plus the largest conditional mean square of ``(x - centre) / scale``."""
    squares = conditionals.var() + (conditionals.mean() - centre[:, None]) ** 2
    return np.log1p((squares / scale[:, None] ** 2).max(axis=0))


def select_variable_elements(conditionals: Conditionals) -> Array:
    """Return the elements whose conditional means or sds vary most. Their CDFs are the hardest to integrate."""
    sds = np.sqrt(conditionals.var())
    variations = np.array([np.ptp(conditionals.mean(), axis=1), sds.max(axis=1)]) / sds.min(axis=1)
    return np.unique(np.argsort(-variations)[:, :VARIABLE_ELEMENT_COUNT])


def _is_divergent(band_sums: Array, tolerance: Array) -> Array:
    """Apply the ratio test to ``band_sums`` (2, element). Raise if a convergent remainder exceeds ``tolerance``."""
    middle, outer = band_sums
    is_divergent = ~(outer <= tolerance) & ~(outer < MIN_DIVERGENT_RATIO * middle)
    remainder = outer * outer / (middle - outer)  # of a geometric series
    if ((outer > tolerance) & (remainder > tolerance) & ~is_divergent).any():
        raise IntegrationError("one of its moments converges too slowly to be distinguished from an infinite one")
    return is_divergent


def _compute_distance(first: Array, second: Array) -> Array:
    """Return the absolute difference, which is 0 for two equal infinities or two NaNs."""
    is_equal = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(is_equal, 0.0, np.nan_to_num(np.abs(first - second), nan=np.inf))
