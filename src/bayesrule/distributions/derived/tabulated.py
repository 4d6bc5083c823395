"""Marginals that are computed on a lattice: their base class, and those of functions of the integrated parameters."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.bijectors import Bijector
from bayesrule.distributions.marginals import Marginals, StandardizedContinuous
from bayesrule.distributions.quantiles import ContinuousInverse, Level, compute_normal_score
from bayesrule.numerics.lattice.density_table import DensityTable

# The relative error allowed in the tail probability of a quantile. It is far below the error of the lattice.
QUANTILE_TOLERANCE = 5e-8


@dataclass(frozen=True, eq=False)
class LatticeMarginals(StandardizedContinuous):
    """Each element is the distribution with index ``row`` in a shared table, so ``take`` copies no nodes.

    A subclass implements the three abstract methods, whose arguments all have one shape.
    """

    row: Array
    has_several_modes: bool

    @property
    def may_be_multimodal(self) -> bool:
        return self.has_several_modes

    @property
    def has_accurate_tails(self) -> bool:
        return False

    @abstractmethod
    def _compute_tail(self, x: Array, upper: Array, row: Array) -> Array: ...

    @abstractmethod
    def _compute_logpdf(self, x: Array, row: Array) -> Array: ...

    @abstractmethod
    def _guess_quantile(self, tail: Array, upper: Array, row: Array) -> Array: ...

    def compute_tail(self, x: Array, upper: Array) -> Array:
        return self._compute_tail(*np.broadcast_arrays(x, upper, self.row))

    def logpdf(self, x: Array) -> Array:
        return self._compute_logpdf(*np.broadcast_arrays(x, self.row))

    def quantile(self, level: Level) -> Array:
        inverse = ContinuousInverse(self._compute_tail, self._guess_quantile, self._compute_logpdf, QUANTILE_TOLERANCE)
        return inverse(level, self.row, support=self.support())


@dataclass(frozen=True, eq=False)
class TabulatedMarginal(LatticeMarginals):
    """The distribution of a bijector ``link`` applied to y, where y has the density in ``table``."""

    table: DensityTable
    link: Bijector
    known_mean: float
    known_variance: float

    def support(self) -> tuple[float, float]:
        return self.link.support()

    def mean(self) -> Array:
        return np.full(self.row.shape, self.known_mean)

    def var(self) -> Array:
        return np.full(self.row.shape, self.known_variance)

    def _compute_tail(self, x: Array, upper: Array, row: Array) -> Array:
        return self.table.compute_tail(self.link.invert(x), upper ^ (self.link.scale < 0))

    @np.errstate(invalid="ignore")  # both terms are infinite at a bound of the support
    def _compute_logpdf(self, x: Array, row: Array) -> Array:
        y = self.link.invert(x)
        return np.where(np.isinf(y), -np.inf, self.table.logpdf(y) - self.link.compute_log_jacobian(y))

    def _guess_quantile(self, tail: Array, upper: Array, row: Array) -> Array:
        return self.link.apply(
            self.table.approximate_quantiles(np.sign(self.link.scale) * compute_normal_score(tail, upper))
        )

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        transform = self.table.transform
        y = transform.centre + np.copysign(transform.scale, self.link.scale) * (v + np.zeros(self.row.shape))
        return self.link.apply(y), self.table.logpdf(y) + np.log(transform.scale)

    def to_coordinate(self, x: Array) -> Array:
        transform = self.table.transform
        y = self.link.invert(x) + np.zeros(self.row.shape)
        return (y - transform.centre) / np.copysign(transform.scale, self.link.scale)


@dataclass(frozen=True, eq=False)
class CholeskyDiagonalMarginal(LatticeMarginals):
    """The distribution of sqrt(1 - r**2), the diagonal entry of the Cholesky factor of a ``correlation`` r."""

    correlation: Marginals
    known_mean: float
    known_variance: float

    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    def mean(self) -> Array:
        return np.full(self.row.shape, self.known_mean)

    def var(self) -> Array:
        return np.full(self.row.shape, self.known_variance)

    def _compute_tail(self, x: Array, upper: Array, row: Array) -> Array:
        correlation = self.correlation.take(row)
        r = np.sqrt(1 - np.clip(x, 0, 1) ** 2)
        return np.where(upper, correlation.cdf(r) - correlation.cdf(-r), correlation.cdf(-r) + correlation.sf(r))

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")  # x may be at a bound of the support or beyond it
    def _compute_logpdf(self, x: Array, row: Array) -> Array:
        correlation = self.correlation.take(row)
        r = np.sqrt(1 - x**2)
        log_density = np.logaddexp(correlation.logpdf(r), correlation.logpdf(-r)) + np.log(x / r)
        return np.where((x > 0) & (x < 1), log_density, -np.inf)

    def _guess_quantile(self, tail: Array, upper: Array, row: Array) -> Array:
        return np.full(tail.shape, self.known_mean)

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        x = special.expit(v + np.zeros(self.row.shape))
        return x, self.logpdf(x) + Bijector("logistic").compute_log_jacobian(v)

    def to_coordinate(self, x: Array) -> Array:
        return special.logit(x) + np.zeros(self.row.shape)
