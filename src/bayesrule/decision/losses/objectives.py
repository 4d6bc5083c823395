"""Expected loss as a function of the action, by quadrature or summation, for a batch of elements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.decision.errors import raise_if_any
from bayesrule.decision.losses.base import Loss
from bayesrule.decision.losses.block_sums import (
    MAX_LOSS_CHUNK_SIZE,
    MAX_ROUNDING_MULTIPLE,
    MIN_BLOCKED_DRAWS,
    BlockAverage,
)
from bayesrule.distributions.marginals import Continuous, Countable, Marginals
from bayesrule.numerics.chunking import MEMORY_VALUE_COUNT, slice_chunks
from bayesrule.numerics.quadrature.adaptive import EPS, Integrals
from bayesrule.numerics.quadrature.divergence import NEGLIGIBLE_WEIGHT, UNDERFLOW_WEIGHT
from bayesrule.numerics.tracing.callbacks import VectorisedFunction

# A search holds hundreds of trial actions for each element, so this bounds its memory.
MAX_ELEMENTS_PER_BATCH = 256
# An infinite series is extrapolated from its last two segments. Each starts at this fraction of its end's distance.
SEGMENT_RATIO = 0.9
# The series diverges if the ratio of those segments' sums is greater than this.
MAX_DECAY_RATIO = 0.99
# An expectation is unknown if the tail that was not evaluated may hold more than this fraction of it.
MAX_TAIL_FRACTION = 0.01
# A quadrature panel's error estimate may be this multiple of the rounding error in its values.
ACTION_ROUNDING_MULTIPLE = 16
# A numerically integrated posterior is known out to about the last of these tail probabilities.
TAIL_LEVELS = np.array([1e-5, 1e-7, 1e-9])
# Loss times tail probability must decrease by at least this ratio from each level to the next.
MAX_TAIL_RATIO = 0.5
# The loss at these normal scores sets the scale against which a tail is small.
CENTRAL_NORMAL_SCORES = np.linspace(-2, 2, 5)


class Objective(ABC):
    """The expected loss of ``element_count`` elements. ``loss`` is vectorised, and aligned with those elements."""

    loss: Loss
    element_count: int
    # The lower and upper ends of the estimand's support.
    support: tuple[Array | float, Array | float]
    transform: VectorisedFunction | None = None
    # A minimum is located to this fraction of the posterior's spread.
    tolerance = 1e-8

    def compute_estimand(self, theta: Array) -> Array:
        return theta if self.transform is None else self.transform(theta)

    # Trial points may lie outside the loss's domain. Overflow is left to the caller, since quadrature monitors it.
    @np.errstate(divide="ignore", invalid="ignore")
    def compute_losses(self, theta: Array, action: Array, element: Array) -> Array:
        """Return the loss at ``theta`` and ``action``, which broadcast to (row, point). ``element`` is (row,)."""
        return self.loss.take(element[:, None])(self.compute_estimand(theta), action)

    @abstractmethod
    def compute_quantiles(self, normal_scores: Array) -> Array:
        """Return approximate quantiles of theta, as (element, normal score)."""

    @abstractmethod
    def compute_expected_loss(self, element: Array, action: Array) -> Integrals:
        """Return the expected loss of each pair of ``element`` and ``action``, and its numerical error."""

    def validate_tails(self, element: Array, action: Array, value: Array) -> None:
        """Raise if the expected loss ``value`` of a pair depends on tails in which the distribution is unknown."""
        return None

    def select_evaluator(self, element: Array, action: Array, value: Array) -> Callable[[Array, Array], Integrals]:
        """Return ``compute_expected_loss``, or a faster function that reproduces its ``value`` at these pairs."""
        return self.compute_expected_loss


class QuadratureObjective(Objective):
    """The expected loss under continuous ``marginals``, by adaptive quadrature."""

    def __init__(self, marginals: Continuous, loss: Loss, transform: VectorisedFunction | None = None) -> None:
        self.marginals, self.loss, self.transform = marginals, loss, transform
        self.quadrature, self.element_count = marginals.build_quadrature(), len(marginals)
        self.support = marginals.support() if transform is None else (-np.inf, np.inf)

    def compute_quantiles(self, normal_scores: Array) -> Array:
        return self.quadrature.mesh.approximate_quantiles(normal_scores)

    def compute_expected_loss(self, element: Array, action: Array) -> Integrals:
        # If the action is large, theta - action loses digits of theta.
        noise = ACTION_ROUNDING_MULTIPLE * EPS * np.abs(action) / self.quadrature.mesh.scale[element]
        return self.quadrature.integrate(
            lambda theta, row: self.compute_losses(theta, action[row, None], element[row]), element, noise=noise
        )

    @np.errstate(over="ignore", invalid="ignore")  # the loss may be infinite in the tails
    def validate_tails(self, element: Array, action: Array, value: Array) -> None:
        if self.marginals.has_accurate_tails:
            return
        tail_scores = special.ndtri(TAIL_LEVELS)
        theta = self.compute_quantiles(np.concatenate([tail_scores, -tail_scores, CENTRAL_NORMAL_SCORES]))[element]
        magnitudes = np.abs(self.compute_losses(theta, action[:, None], element) + 0 * theta)
        tail_losses, central_losses = np.split(magnitudes, [2 * len(tail_scores)], axis=1)
        contributions = tail_losses.reshape(len(element), 2, -1) * TAIL_LEVELS  # (pair, side, level)
        decays_slowly = (contributions[..., 1:] > MAX_TAIL_RATIO * contributions[..., :-1]).all(axis=-1)
        scale = np.maximum(np.abs(value), central_losses.mean(axis=1))
        is_large = contributions[..., -1] > MAX_TAIL_FRACTION * scale[:, None]
        is_unknown = (decays_slowly | is_large).any(axis=1) & np.isfinite(value)
        raise_if_any(
            np.bincount(element, is_unknown) > 0,
            "The expected loss may be infinite: it rests on tails under 1e-9, where this posterior was not "
            "integrated. Use a loss that grows more slowly, or priors with lighter tails.",
        )


class SumObjective(Objective):
    """The expected loss under discrete distributions or draws, as a weighted sum.

    ``points`` is (element, point), and is stored sorted. ``masses`` broadcast to it, or are None if they are equal.
    ``distances`` is given only for an infinite support that was truncated: it has each point's distance from the bulk.
    """

    # A minimum on a kink is then located exactly by testing the nearest point.
    tolerance = 1e-6

    def __init__(self, points: Array, masses: Array | None, loss: Loss, distances: Array | None = None) -> None:
        self.loss = loss
        self.element_count, self.point_count = points.shape
        if masses is None:
            self.points, self.masses, self.distances = np.sort(points), None, None
        else:
            order = np.arange(len(points))[:, None], np.argsort(points)
            self.points, self.masses = points[order], np.broadcast_to(masses, points.shape)[order]
            self.distances = None if distances is None else distances[order]
        self.support = (self.points[:, 0], self.points[:, -1]) if distances is None else (-np.inf, np.inf)

    def compute_quantiles(self, normal_scores: Array) -> Array:
        levels = special.ndtr(normal_scores)
        if self.masses is None:
            return self.points.take((levels * self.point_count).astype(int), axis=1, mode="clip")
        ranks = [np.searchsorted(cdf, levels * cdf[-1]) for cdf in np.cumsum(self.masses, axis=1)]
        return np.take_along_axis(self.points, np.minimum(ranks, self.point_count - 1), 1)

    def compute_expected_loss(self, element: Array, action: Array) -> Integrals:
        value, magnitude = np.zeros((2, len(element)))
        # The extrapolation of a truncated series needs all its terms at once.
        chunk_size = MAX_LOSS_CHUNK_SIZE if self.distances is None else self.point_count
        for rows in slice_chunks(len(element), self.point_count, MAX_LOSS_CHUNK_SIZE):
            for columns in slice_chunks(self.point_count, max_values=chunk_size):
                chunk_value, chunk_magnitude = self._sum_chunk(element[rows], action[rows], columns)
                value[rows] += chunk_value
                magnitude[rows] += chunk_magnitude
        return Integrals(value, 8 * EPS * (np.abs(value) + magnitude))

    def select_evaluator(self, element: Array, action: Array, value: Array) -> Callable[[Array, Array], Integrals]:
        if self.masses is None and self.point_count >= MIN_BLOCKED_DRAWS:
            blocked = self._block_average.compute_expected_loss(element, action)
            if (np.abs(blocked.value - value) <= MAX_ROUNDING_MULTIPLE * blocked.error).all():
                return self._block_average.compute_expected_loss
        return self.compute_expected_loss

    @cached_property
    def _block_average(self) -> BlockAverage:
        return BlockAverage(self.points, self.compute_losses)

    def _sum_chunk(self, element: Array, action: Array, columns: slice) -> tuple[Array, Array]:
        """Return the sum over the points in ``columns``, and the approximate sum of its terms' absolute values."""
        losses = self.compute_losses(self.points[element, columns], action[:, None], element)
        if self.masses is None:
            stride = max(1, losses.shape[1] // 8)
            magnitude = np.abs(losses[:, ::stride]).sum(axis=1) * (stride / self.point_count)
            return losses.sum(axis=1) / self.point_count, magnitude
        masses = self.masses[element, columns]
        is_included = (masses > NEGLIGIBLE_WEIGHT) | (np.isfinite(losses) & (masses > 0))
        terms = np.where(is_included, losses * masses, 0.0)
        total, magnitude = terms.sum(axis=1), np.abs(terms).sum(axis=1)
        if self.distances is not None:
            total += _extrapolate_tail(terms, np.where(is_included, self.distances[element], 0), magnitude)
        return total, magnitude

    def find_nearest_points(self, element: Array, action: Array) -> Array:
        """Return the point that is nearest to the action, for each pair of ``element`` and ``action``."""
        above = np.array([np.searchsorted(self.points[row], x) for row, x in zip(element, action, strict=True)])
        neighbours = self.points[element[:, None], np.clip(above[:, None] + [-1, 0], 0, self.point_count - 1)]
        return neighbours[np.arange(len(element)), np.abs(neighbours - action[:, None]).argmin(axis=1)]


@np.errstate(divide="ignore", invalid="ignore")  # a segment's sum may be 0
def _extrapolate_tail(terms: Array, distances: Array, magnitude: Array) -> Array:
    """Return the remainder of each series (row, term) if its terms decay as a power, or infinity if it diverges."""
    relative_distances = distances / distances.max(axis=1, keepdims=True)
    last = np.vecdot(terms, relative_distances > SEGMENT_RATIO)
    previous = np.vecdot(terms, relative_distances > SEGMENT_RATIO**2) - last
    ratio = np.abs(last / previous)
    remainder = np.where(np.abs(last) > np.maximum(EPS * magnitude, UNDERFLOW_WEIGHT), last * ratio / (1 - ratio), 0)
    diverges = (remainder != 0) & ~((ratio < MAX_DECAY_RATIO) & (np.abs(remainder) < MAX_TAIL_FRACTION * magnitude))
    return np.where(diverges, np.copysign(np.inf, last), remainder)


# Densities and the user's transform are evaluated out to the ends of the support.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def build_objective(marginals: Marginals, loss: Loss, transform: VectorisedFunction | None = None) -> Objective:
    if isinstance(marginals, Continuous):
        return QuadratureObjective(marginals, loss, transform)
    assert isinstance(marginals, Countable)
    points, masses, distances = marginals.enumerate_atoms_with_tail_distances()
    estimand = points if transform is None else transform(points)
    return SumObjective(estimand, masses, loss, distances if distances.any() else None)


def describe_exact_method(marginals: Marginals) -> str:
    """Return the name of the method that ``build_objective`` selects, for the log."""
    return "quadrature" if isinstance(marginals, Continuous) else "summation"


def slice_batches(element_count: int, values_per_element: int, max_values: int = MEMORY_VALUE_COUNT) -> list[slice]:
    """Return slices that each have at most ``max_values`` values and ``MAX_ELEMENTS_PER_BATCH`` elements."""
    return slice_chunks(element_count, max(values_per_element, max_values // MAX_ELEMENTS_PER_BATCH), max_values)
