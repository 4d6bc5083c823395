"""Densities on the line, tabulated as piecewise polynomials of the log density in a sinh-transformed coordinate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.quadrature.mesh import accumulate_tails, compute_edge_scores
from bayesrule.numerics.transforms import SinhTransform

# Within a cell, the log density is clipped at this much above that of the higher knot.
MAX_OVERSHOOT = 0.5
# The Gauss-Legendre rule on [0, 1], for the mass of a cell.
NODES, WEIGHTS = special.roots_sh_legendre(12)


@dataclass(frozen=True, eq=False)
class DensityTable:
    """The distributions of y = ``transform.apply(t)``, one for each column. They have no mass beyond the ``knots``.

    ``log_densities`` (knot, column) are those of t, and need not be normalised. ``coefficients`` (power, cell, column)
    give the log density in the cell between two knots, as a polynomial in the distance from its first knot.
    ``compute_tail`` and ``approximate_quantiles`` use the first column.
    """

    transform: SinhTransform
    knots: Array
    log_densities: Array
    coefficients: Array

    @cached_property
    def _widths(self) -> Array:
        return np.diff(self.knots)

    @cached_property
    def _max_log_densities(self) -> Array:
        return np.maximum(self.log_densities[:-1], self.log_densities[1:]) + MAX_OVERSHOOT

    @cached_property
    def masses(self) -> Array:
        """The unnormalised mass of each cell, as (column, cell)."""
        cells = np.arange(len(self._widths))
        columns = np.arange(self.log_densities.shape[1])[:, None]
        chunks = slice_chunks(len(columns), len(cells) * len(NODES))
        return np.vstack([self._integrate_cells(cells, columns[chunk], 0.0, self._widths) for chunk in chunks])

    @cached_property
    def total_masses(self) -> Array:
        return self.masses.sum(axis=1)

    @cached_property
    def knot_tails(self) -> tuple[Array, Array]:
        """The probability below each knot, and that above it."""
        return accumulate_tails(self.masses[0] / self.total_masses[0])

    def logpdf(self, y: Array, column: Array | int = 0) -> Array:
        t = self.transform.invert(y)
        cell, distance = self._find_cells(t)
        normaliser = self.transform.compute_derivative(self.knots[cell] + distance) * self.total_masses[column]
        log_density = self._evaluate_polynomials(cell, column, distance) - np.log(normaliser)
        return np.where((t < self.knots[0]) | (t > self.knots[-1]), -np.inf, log_density)

    def compute_tail(self, y: Array, upper: Array) -> Array:
        """Return P(Y > y) where ``upper`` is true, and P(Y <= y) elsewhere."""
        cell, distance = self._find_cells(self.transform.invert(y))
        below, above = self.knot_tails
        start, stop = np.where(upper, distance, 0.0), np.where(upper, self._widths[cell], distance)
        within_cell = self._integrate_cells(cell, 0, start, stop) / self.total_masses[0]
        return np.minimum(np.where(upper, above[cell + 1], below[cell]) + within_cell, 1.0)

    def approximate_quantiles(self, scores: Array) -> Array:
        """Return the quantiles at normal ``scores``, by linear interpolation between the knots."""
        knot_scores = compute_edge_scores(self.masses[0] / self.total_masses[0])
        return self.transform.apply(np.interp(scores, knot_scores, self.knots))

    def _find_cells(self, t: Array) -> tuple[Array, Array]:
        """Return the cell nearest to each ``t``, and the distance from its first knot, clipped to the cell."""
        cell = np.searchsorted(self.knots[1:-1], t, side="right")
        return cell, np.clip(t - self.knots[cell], 0, self._widths[cell])

    def _evaluate_polynomials(self, cell: Array, column: Array | int, distance: Array) -> Array:
        """Return the unnormalised log density of t, by Horner's method."""
        flat_index = cell * self.log_densities.shape[1] + column
        value = np.zeros(np.broadcast_shapes(flat_index.shape, distance.shape))
        for coefficients in self.coefficients[::-1]:
            value *= distance
            value += coefficients.take(flat_index)
        return np.minimum(value, self._max_log_densities.take(flat_index))

    def _integrate_cells(self, cell: Array, column: Array | int, start: Array | float, stop: Array) -> Array:
        """Return the unnormalised mass between the distances ``start`` and ``stop`` in each cell."""
        distances = np.expand_dims(start, -1) + (stop - start)[..., None] * NODES
        log_densities = self._evaluate_polynomials(cell[..., None], np.expand_dims(column, -1), distances)
        return np.exp(log_densities) @ WEIGHTS * (stop - start)
