"""The marginals of a block's elements, as mixtures of their conditional distributions at the nodes of a lattice."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.interpolate import PchipInterpolator

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.bijectors import Bijector
from bayesrule.distributions.derived.averaged_mgf import Integrator, compute_log_mgf
from bayesrule.distributions.derived.tabulated import QUANTILE_TOLERANCE, LatticeMarginals
from bayesrule.distributions.marginals import MAX_NORMAL_SCORE, Marginals
from bayesrule.distributions.quantiles import compute_finite_normal_score, compute_normal_score
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.lattice.density_table import DensityTable
from bayesrule.numerics.lattice.gauss_rule import GaussAverage
from bayesrule.numerics.lattice.integral import ConvergedAverage
from bayesrule.numerics.lattice.tabulation import BATCH_MIN_LOG_DENSITY, tabulate_batch
from bayesrule.numerics.quadrature.adaptive import Quadrature
from bayesrule.numerics.roots import find_increasing_roots

# With at least MIN_INTERPOLATED_COUNT values of an element, normal scores are interpolated from this many knots.
SCORE_KNOT_COUNT, MIN_INTERPOLATED_COUNT = 60, 400


@dataclass(frozen=True, eq=False)
class AveragedMarginals(LatticeMarginals):
    """The mixtures in ``average``. ``integrator`` is needed only for the moment generating function.

    The standardised coordinate v is the unconstrained value, less its approximate mean, over its approximate sd.
    """

    average: ConvergedAverage | GaussAverage
    integrator: Integrator | None

    @classmethod
    def from_average(
        cls, average: ConvergedAverage | GaussAverage, has_several_modes: bool, integrator: Integrator | None = None
    ) -> AveragedMarginals:
        return cls(np.arange(len(average.mean)), has_several_modes, average, integrator)

    @property
    def _link(self) -> Bijector:
        return Bijector.from_support(*self.support())

    def support(self) -> tuple[float, float]:
        return self.average.mixture.components.support()

    def mean(self) -> Array:
        return self.average.mean[self.row]

    def var(self) -> Array:
        return self.average.variance[self.row]

    def _average_components(self, function: Callable[..., Array], row: Array, *arguments: Array) -> Array:
        """Return the weighted mean of ``function(components, *arguments)``. All the arrays have one shape."""
        mixture = self.average.mixture
        rows = row.ravel()
        columns = [argument.reshape(-1, 1) for argument in arguments]
        averages = np.empty(len(rows))
        for chunk in slice_chunks(len(rows), len(mixture.weights)):
            components = mixture.components.take(rows[chunk])
            averages[chunk] = function(components, *(column[chunk] for column in columns)) @ mixture.weights
        return averages.reshape(row.shape)

    def _compute_tail(self, x: Array, upper: Array, row: Array) -> Array:
        tail = self._average_components(lambda components, x, upper: components.compute_tail(x, upper), row, x, upper)
        return np.clip(tail, 0.0, 1.0)

    @np.errstate(divide="ignore")  # the density may be zero
    def _compute_logpdf(self, x: Array, row: Array) -> Array:
        density = self._average_components(lambda components, x: np.exp(components.logpdf(x)), row, x)
        return np.log(np.maximum(density, 0))

    def compute_expected_excess(self, a: Array) -> Array:
        excess = self._average_components(
            lambda components, a: components.compute_expected_excess(a), *np.broadcast_arrays(self.row, a)
        )
        return np.where(np.isfinite(self.mean()), excess, np.inf)

    def compute_log_mgf(self, t: Array | float) -> Array | None:
        if not isinstance(self.average, ConvergedAverage) or self.integrator is None:
            return None  # a Gauss rule cannot show whether it is finite
        return compute_log_mgf(self.average, self.integrator, *np.broadcast_arrays(self.row, t))

    def _get_standardisation(self, row: Array) -> tuple[Array, Array]:
        """Return the approximate mean and sd of the unconstrained value, by the delta method."""
        centre = self._link.invert(self.average.centre[row])
        return centre, self.average.scale[row] / np.exp(self._link.compute_log_jacobian(centre))

    def _guess_quantile(self, tail: Array, upper: Array, row: Array) -> Array:
        """Solve for the normal score of the CDF, which is nearly linear in v."""
        target = compute_normal_score(tail, upper)
        centre, scale = self._get_standardisation(row)

        def compute_residual(v: Array, active: Array) -> Array:
            x = self._link.apply(centre[active] + scale[active] * v)
            return (
                compute_finite_normal_score(self._compute_tail(x, upper[active], row[active]), upper[active])
                - target[active]
            )

        roots = find_increasing_roots(compute_residual, target, QUANTILE_TOLERANCE, assume_smooth=True)
        return self._link.apply(centre + scale * roots)

    def to_normal(self, x: Array) -> Array:
        if x.ndim != 2 or self.row.ndim != 1 or len(x) < MIN_INTERPOLATED_COUNT:
            return super().to_normal(x)
        # The knots are order statistics at equal steps of the normal score, so they are dense wherever the values are.
        ranks = special.ndtr(np.linspace(1, -1, SCORE_KNOT_COUNT) * special.ndtri(0.5 / len(x))) * len(x)
        knots = np.sort(x, axis=0)[np.unique(ranks.astype(int).clip(0, len(x) - 1))]
        knot_scores = super().to_normal(knots)
        unconstrained = self._link.invert(x)
        z = np.empty(x.shape)
        for column, column_knots in enumerate(self._link.invert(knots).T):
            distinct, first = np.unique(column_knots, return_index=True)
            if len(distinct) < 2 or not np.isfinite(distinct).all():
                z[:, column] = Marginals.to_normal(self.take([column]), x[:, [column]])[:, 0]
            else:
                z[:, column] = PchipInterpolator(distinct, knot_scores[first, column])(unconstrained[:, column])
        return np.clip(z, -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)

    def build_quadrature(self) -> Quadrature:
        rows, column = np.unique(self.row, return_inverse=True)
        # The densities are evaluated far into their tails, and at values that round to a bound of the support.
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            table = tabulate_batch(replace(self, row=rows)._compute_grid_log_densities)
        if table is None:
            logger.debug("Quadrature: the splines of the mixture densities did not converge, so the mixtures are used")
            return Quadrature(self)
        return Quadrature(_Interpolated(self.row, self.has_several_modes, self.average, self.integrator, table, column))

    def _compute_grid_log_densities(self, v: Array) -> Array:
        """Return the log density of every element at the same ``v``, as (point, element)."""
        mixture = self.average.mixture
        x, log_jacobian = self._transform_coordinate(v[:, None])
        densities = np.empty(x.shape)
        # One element at a time, so that the normalising constants of its components are not repeated for each point.
        for element, row in enumerate(self.row):
            components = mixture.components.take([row])
            for chunk in slice_chunks(len(v), len(mixture.weights)):
                densities[chunk, element] = np.exp(components.logpdf(x[chunk, element, None])) @ mixture.weights
        return np.where(self._is_inside_support(x), np.log(np.maximum(densities, 0)) + log_jacobian, -np.inf)

    def _transform_coordinate(self, v: Array) -> tuple[Array, Array]:
        """Return the value x at ``v``, and log(dx / dv)."""
        centre, scale = self._get_standardisation(self.row)
        unconstrained = centre + scale * v
        return self._link.apply(unconstrained), self._link.compute_log_jacobian(unconstrained) + np.log(scale)

    def _is_inside_support(self, x: Array) -> Array:
        low, high = self.support()
        return (x > low) & (x < high)

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        x, log_jacobian = self._transform_coordinate(v)
        return x, np.where(self._is_inside_support(x), self.logpdf(x) + log_jacobian, -np.inf)

    def to_coordinate(self, x: Array) -> Array:
        centre, scale = self._get_standardisation(self.row)
        return (self._link.invert(x) - centre) / scale


@dataclass(frozen=True, eq=False)
class _Interpolated(AveragedMarginals):
    """For quadrature: the density of v is read from ``column`` of ``table``, and not summed over the components."""

    table: DensityTable
    column: Array

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        centre, scale = self._get_standardisation(self.row)
        log_density = self.table.logpdf(v, self.column)
        return self._link.apply(centre + scale * v), np.where(log_density > BATCH_MIN_LOG_DENSITY, log_density, -np.inf)
