"""The Rosenblatt transform between the density on a lattice and independent standard normal scores.

Each axis is mapped through its CDF given the earlier axes. Between nodes the fourth root of the density is
interpolated, since that is twice as wide as the density and has no steep sides.
"""

import itertools
import math

import numpy as np
from scipy import sparse, special

from bayesrule._types import Array
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.lattice.errors import IntegrationError
from bayesrule.numerics.lattice.grid import Lattice

# Lagrange interpolation uses WIDE_STENCIL nodes on each axis up to this dimension, and NARROW_STENCIL above it.
WIDE_STENCIL, NARROW_STENCIL, MAX_WIDE_STENCIL_DIMENSION = 6, 4, 4
# Each step of the lattice is divided into this many cells, within which the density is nearly linear.
CELLS_PER_STEP = 4
# Nodes with a larger log drop are omitted.
MAX_LOG_DROP = 30.0
MAX_TABLE_SIZE = 50_000_000
# Larger than the shared cache size, since each chunk builds sparse matrices.
VALUES_PER_CHUNK = 2**19
MAX_NORMAL_SCORE = 8.0


class Transport:
    """The nodes are stored in a dense array that omits empty slices. A position is a fractional index of that array."""

    def __init__(self, lattice: Lattice) -> None:
        self._transform = lattice.transform
        is_kept = lattice.log_drop < MAX_LOG_DROP
        index = lattice.index[is_kept]
        self._stencil_size = WIDE_STENCIL if index.shape[1] <= MAX_WIDE_STENCIL_DIMENSION else NARROW_STENCIL
        # The lattice index of each slice on each axis, with an empty slice on both sides of every run.
        self._slices = [np.unique(np.unique(column)[:, None] + np.arange(-1, 2)) for column in index.T]
        shape = tuple(map(len, self._slices))
        if np.prod(shape, dtype=float) > MAX_TABLE_SIZE:
            raise IntegrationError(
                f"joint draws need a table of shape {shape}, over the limit of {MAX_TABLE_SIZE:,} values"
            )
        density = np.zeros(shape)
        density[tuple(map(np.searchsorted, self._slices, index.T, strict=True))] = np.exp(-lattice.log_drop[is_kept])
        # Item k is the fourth root of the marginal density of axes 0 to k.
        self._fourth_roots: list[Array] = []
        for _ in shape:
            self._fourth_roots.insert(0, density**0.25)
            density = density.sum(axis=-1)
        # These interpolate from the slices of each axis to the ends and the midpoints of its cells.
        self._upsamplers = [
            self._build_interpolator(np.linspace([0], [length - 1], 2 * CELLS_PER_STEP * (length - 1) + 1), (length,))
            for length in shape
        ]

    def from_normal(self, z: Array) -> Array:
        """Return the points with the normal scores ``z`` (point, coordinate)."""
        levels = special.ndtr(np.clip(z, -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE))
        positions = np.empty(z.shape)
        for chunk, axis in itertools.product(self._slice_points(len(z)), range(z.shape[1])):
            conditional = self._build_conditional(positions[chunk, :axis])
            positions[chunk, axis] = conditional.ppf(levels[chunk, axis]) / CELLS_PER_STEP
        columns = zip(positions.T, self._slices, strict=True)
        index = np.column_stack([np.interp(column, np.arange(len(slices)), slices) for column, slices in columns])
        return self._transform.to_points(index)

    def to_normal(self, points: Array) -> Array:
        """Return the normal scores of ``points`` (point, coordinate)."""
        columns = zip(np.nan_to_num(self._transform.to_index(points)).T, self._slices, strict=True)
        positions = np.column_stack([np.interp(column, slices, np.arange(len(slices))) for column, slices in columns])
        levels = np.empty(positions.shape)
        for chunk, axis in itertools.product(self._slice_points(len(points)), range(points.shape[1])):
            conditional = self._build_conditional(positions[chunk, :axis])
            levels[chunk, axis] = conditional.cdf(positions[chunk, axis] * CELLS_PER_STEP)
        return np.clip(special.ndtri(levels), -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)

    def _slice_points(self, point_count: int) -> list[slice]:
        line_lengths = [upsampler.shape[0] for upsampler in self._upsamplers[1:]]
        values_per_point = max([*line_lengths, self._stencil_size ** len(line_lengths)])
        return slice_chunks(point_count, values_per_point, VALUES_PER_CHUNK)

    def _build_interpolator(self, positions: Array, shape: tuple[int, ...]) -> sparse.csr_array:
        """Return the matrix that interpolates a flattened array of ``shape`` at ``positions`` (point, axis).

        It has the tensor product of Lagrange weights. The array is taken to be zero beyond its ends.
        """
        offsets = np.arange(self._stencil_size) - self._stencil_size // 2 + 1
        lagrange_coefficients = np.linalg.inv(np.vander(offsets))
        weights = np.ones((len(positions), 1))
        columns = np.zeros((len(positions), 1), dtype=int)
        for position, length in zip(positions.T, shape, strict=True):
            slices = np.floor(position).astype(int)[:, None] + offsets
            axis_weights = np.vander(position % 1, len(offsets)) @ lagrange_coefficients
            axis_weights[(slices < 0) | (slices >= length)] = 0
            weights = (weights[:, :, None] * axis_weights[:, None]).reshape(len(positions), -1)
            columns = (columns[:, :, None] * length + slices.clip(0, length - 1)[:, None]).reshape(len(positions), -1)
        row_starts = weights.shape[1] * np.arange(len(positions) + 1)
        return sparse.csr_array(
            (weights.ravel(), columns.ravel(), row_starts), shape=(len(positions), math.prod(shape))
        )

    def _build_conditional(self, positions: Array) -> _PiecewiseLinearDensity:
        """Return the density along the next axis, given ``positions`` (point, axis) on the earlier axes."""
        axis = positions.shape[1]
        fourth_root = self._fourth_roots[axis]
        lines = fourth_root.reshape(-1, fourth_root.shape[-1])
        if axis:
            lines = self._build_interpolator(positions, fourth_root.shape[:-1]) @ lines
        square_root = np.square(np.maximum(self._upsamplers[axis] @ lines.T, 0))
        return _PiecewiseLinearDensity(square_root * square_root)


class _PiecewiseLinearDensity:
    """Densities that are linear in cells of width 1, with the masses of Simpson's rule.

    ``density`` is (end or midpoint of a cell, point). If its last axis has length 1, it applies to every point.
    """

    def __init__(self, density: Array) -> None:
        density = density + np.finfo(float).tiny  # so that a line with no mass is uniform
        self._left = density[:-1:2]
        self._right = density[2::2]
        self._masses = self._left + 4 * density[1::2] + self._right
        self._cumulative = np.cumsum(self._masses, axis=0)

    def ppf(self, level: Array) -> Array:
        if self._masses.shape[1] == 1:
            cell = np.searchsorted(self._cumulative[:-1, 0], level * self._cumulative[-1])
        else:
            cell = (self._cumulative[:-1] < level * self._cumulative[-1]).sum(axis=0)
        below, mass, slope = self._describe_cells(cell)
        fraction = np.clip((level - below) / mass, np.finfo(float).eps, 1)
        return cell + 2 * fraction / (1 - slope + np.sqrt((1 - slope) ** 2 + 4 * slope * fraction))

    def cdf(self, position: Array) -> Array:
        cell = np.minimum(position.astype(int), len(self._masses) - 1)
        below, mass, slope = self._describe_cells(cell)
        distance = position - cell
        return np.clip(below + mass * distance * (1 - slope + slope * distance), 0, 1)

    def _describe_cells(self, cell: Array) -> tuple[Array, Array, Array]:
        """Return the probability below each cell, that within it, and its relative slope, which is in [-1, 1]."""
        index = cell, np.arange(self._masses.shape[1])
        slope = (self._right[index] - self._left[index]) / (self._right[index] + self._left[index])
        total = self._cumulative[-1]
        return (self._cumulative[index] - self._masses[index]) / total, self._masses[index] / total, slope
