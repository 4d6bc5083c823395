"""Adaptive importance sampling over independent standard normals, for means that rare events may dominate.

    draws = NormalDraws.draw_standard(dimension, count, rng)  # with equal weights
    draws.adapt_proposal(function, rng)  # with more draws wherever the function has outliers that affect its mean

The replicates are independent scrambled Sobol sets, so the spread of their weighted means gives the standard error.

The standard draws always stay in the sample. That makes the proposal a defensive mixture (Hesterberg, 1995): no weight
exceeds about 2.25, and in the bulk the weights are nearly equal, which preserves the accuracy of Sobol points.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.numerics.importance.outliers import PILOT_SDS, SeriesFunction, find_centres, find_outliers

# The errors of scrambled Sobol sets are skewed, so estimating their spread needs this many sets.
SOBOL_REPLICATE_COUNT = 32
MAX_SOBOL_DIMENSION = 21_201
# Sobol points are multiples of 2**-30, and may be 0. Moved to the centres of their cells, they extend to 6.1 sd.
SOBOL_OFFSET = 2.0**-31
# The sd of the wide component, which puts one draw in 18 beyond a threshold of probability 1e-6.
WIDE_COMPONENT_SD = 3.0
# Its draws number this fraction of the standard ones. A power of two preserves the balance of a Sobol set.
WIDE_COMPONENT_FRACTION = 1 / 4
# Each centre gets a component of unit variance, which suits a half-space. Up to the dimension that the centres can
# cover, it also gets a narrow one, which suits a corner or a small box.
NARROW_SD = 0.4
MAX_NARROW_DIMENSION = 6
# A region has its largest weights at its point nearest the origin, so a narrow component's centre is scaled by this.
NARROW_CENTRE_FACTOR = 0.9
# For each sd the pilot has about this many numbers, in a count of draws within these limits. In five dimensions that
# puts several draws in a small box of probability 1e-6.
PILOT_VALUE_COUNT = 40_960
PILOT_DRAW_LIMITS = (512, 8192)
# The normal tail probability here is 1e-198. Not far beyond, it underflows and no quantile can be computed.
MAX_NORMAL_SCORE = 30.0
# An infinite value at a draw with less weight than this is treated as overflow, and ignored.
MAX_OVERFLOW_WEIGHT = 1e-9


def draw_sobol_normals(dimension: int, count: int, rng: np.random.Generator) -> Array:
    """Return (count, dimension) standard normal scores: scrambled Sobol points, and then their negatives."""
    from scipy.stats import qmc

    if dimension > MAX_SOBOL_DIMENSION:
        raise ValueError(
            f"Joint draws of {dimension:,} numbers exceed the limit of {MAX_SOBOL_DIMENSION:,}. Pass your own draws."
        )
    z = special.ndtri(qmc.Sobol(dimension, rng=rng).random(count // 2) + SOBOL_OFFSET)
    return np.concatenate([z, -z])


@dataclass(frozen=True, eq=False)
class _Component:
    """An isotropic normal component of the proposal, and the ``scores`` (replicate, draw, dimension) of its draws."""

    centre: Array
    sd: float
    scores: Array


@dataclass(frozen=True, eq=False)
class NormalDraws:
    """Weighted draws that represent the standard normal distribution."""

    # (replicate, draw, dimension)
    z: Array
    # (replicate, draw), with a mean of 1 in each replicate.
    weights: Array
    # (centre, dimension): the centres of the proposal's adapted components.
    centres: Array = field(default_factory=lambda: np.empty((0, 0)))

    @classmethod
    def draw_standard(
        cls, dimension: int, count: int, rng: np.random.Generator, replicates: int = SOBOL_REPLICATE_COUNT
    ) -> NormalDraws:
        """Return ``count`` draws of equal weight. ``count / replicates`` must be a power of two, and at least 4."""
        z = np.stack([draw_sobol_normals(dimension, count // replicates, rng) for _ in range(replicates)])
        return cls(z, np.ones(z.shape[:2]))

    @property
    def flat(self) -> Array:
        """The normal scores as (draw, dimension)."""
        return self.z.reshape(-1, self.z.shape[2])

    # Far in the tails the function may be infinite or NaN, and the weights underflow.
    @np.errstate(divide="ignore", over="ignore", under="ignore", invalid="ignore")
    def adapt_proposal(
        self, function: SeriesFunction, rng: np.random.Generator, values: Iterable[Array] | None = None
    ) -> NormalDraws:
        """Return these standard draws, then wide ones, then some in each region where a series has outliers.

        Return ``self`` if a pilot sample finds no outliers that affect a mean. ``values`` are the function's series at
        these draws, if already known. An added draw at which the function is NaN or overflows gets no weight.
        """
        pilot, pilot_weights = self._build_pilot()
        values = function(self.flat) if values is None else values
        outliers, finite_series = {}, set()
        for series, (standard_values, pilot_values) in enumerate(zip(values, function(pilot), strict=True)):
            if not np.isfinite(standard_values).all():
                continue  # its mean is already infinite or undefined
            finite_series.add(series)
            by_replicate = np.reshape(standard_values, self.weights.shape)
            if result := find_outliers(by_replicate, _mask_overflow(pilot_values, pilot_weights), pilot_weights):
                outliers[series] = result
        logger.debug("Importance sampling adapts to %d series with outliers in the pilot sample", len(outliers))
        if not outliers:
            return self
        centres = find_centres(lambda z: function(_clip_scores(z)), pilot, outliers, rng)
        return self.extend_mixture(centres, rng)._drop_failed_draws(function, finite_series, self.z.shape[1])

    def _build_pilot(self) -> tuple[Array, Array]:
        """Return overdispersed draws (draw, dimension), ordered by ``PILOT_SDS``, and their importance weights."""
        dimension = self.z.shape[2]
        length = np.clip(PILOT_VALUE_COUNT // dimension, *PILOT_DRAW_LIMITS) // len(self.z)
        z = _clip_scores(np.multiply.outer(PILOT_SDS, self.z[:, :length]).reshape(-1, dimension))
        squared_norms = np.vecdot(z, z)
        log_ratios = [_compute_log_ratio(squared_norms, squared_norms, sd, dimension) for sd in PILOT_SDS]
        return z, len(PILOT_SDS) * np.exp(-np.logaddexp.reduce(log_ratios))

    def extend_mixture(self, centres: Array, rng: np.random.Generator) -> NormalDraws:
        """Return these standard draws, wide draws and draws around the ``centres``, weighted by the mixture density."""
        replicates, length, dimension = self.z.shape
        scores = NormalDraws.draw_standard(dimension, self.weights.size, rng, replicates).z
        components = [
            _Component(np.zeros(dimension), WIDE_COMPONENT_SD, scores[:, -int(length * WIDE_COMPONENT_FRACTION) :])
        ]
        centres = rng.permutation(centres)[: length // 2]
        unit_scores, narrow_scores = np.split(scores, 2, axis=1)
        components += _build_components(centres, 1.0, unit_scores)
        if dimension <= MAX_NARROW_DIMENSION:
            components += _build_components(NARROW_CENTRE_FACTOR * centres, NARROW_SD, narrow_scores)
        added = [component.centre + component.sd * component.scores for component in components]
        z = _clip_scores(np.concatenate([self.z, *added], axis=1))

        # Each component adds its number of draws, times the ratio of its density to the standard normal one.
        squared_norms, log_density = np.vecdot(z, z), np.log(length)
        for component in components:
            squared_distances = squared_norms - 2 * z @ component.centre + component.centre @ component.centre
            log_ratio = _compute_log_ratio(squared_norms, squared_distances, component.sd, dimension)
            log_density = np.logaddexp(log_density, np.log(component.scores.shape[1]) + log_ratio)
        return NormalDraws(z, _normalise_weights(np.exp(-log_density)), centres)

    def _drop_failed_draws(self, function: SeriesFunction, finite_series: set[int], standard_count: int) -> NormalDraws:
        """Replace each added draw at which one of the ``finite_series`` fails by a standard draw of zero weight."""
        added, weights = self.z[:, standard_count:], self.weights[:, standard_count:]
        has_failed = np.zeros(self.weights.shape, dtype=bool)
        for series, values in enumerate(function(added.reshape(weights.size, -1))):
            if series in finite_series:
                has_failed[:, standard_count:] |= np.isnan(_mask_overflow(np.reshape(values, weights.shape), weights))
        z = np.where(has_failed[..., None], self.z[0, 0], self.z)
        return NormalDraws(z, _normalise_weights(np.where(has_failed, 0, self.weights)), self.centres)


def _build_components(centres: Array, sd: float, scores: Array) -> list[_Component]:
    """Return one component for each centre, with the ``scores`` divided evenly among them."""
    splits = np.array_split(scores, len(centres), axis=1) if len(centres) else []
    return [_Component(centre, sd, split) for centre, split in zip(centres, splits, strict=True)]


def _mask_overflow(values: Array, weights: Array) -> Array:
    """Replace infinite values of negligible weight by NaN."""
    return np.where(np.isinf(values) & (weights < MAX_OVERFLOW_WEIGHT), np.nan, values)


def _clip_scores(z: Array) -> Array:
    return np.clip(z, -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)


def _normalise_weights(weights: Array) -> Array:
    return weights / weights.mean(axis=1, keepdims=True)


def _compute_log_ratio(squared_norms: Array, squared_distances: Array, sd: float, dimension: int) -> Array:
    """Return the log ratio of a normal density to the standard one, from squared distances to 0 and to its centre."""
    return (squared_norms - squared_distances / sd**2) / 2 - dimension * np.log(sd)
