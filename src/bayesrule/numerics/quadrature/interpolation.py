"""Adaptive piecewise Chebyshev interpolation of an expensive function of one variable, with jump detection."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebval

from bayesrule._types import Array
from bayesrule.numerics.quadrature import chebyshev
from bayesrule.numerics.quadrature.refinement import Panels, refine_panels
from bayesrule.numerics.records import Records
from bayesrule.numerics.tracing.traced_array import get_tape, strip_trace

# Cells are offset by this fraction of their width, so that no cell ends at 0, where many functions have a breakpoint.
CELL_OFFSET = 0.4321
# The relative rounding error of a fit.
ROUNDING_ERROR = 1e-13
# A function with more panels than this above tolerance, on average over its cells, is treated as noise.
MAX_SPLITS_PER_CELL = 4095
# A safeguard only: the allowed error grows as a panel narrows, so refinement ends much sooner.
MAX_DEPTH = 1000
# Jumps are located if they are this multiple of the allowed error. Smaller ones may be the function's noise.
MIN_JUMP_RATIO = 1000
# A jump's bracket is divided into this many parts in each of this many rounds, down to 1e-8 of a cell. Three parts
# are the fewest whose median increment excludes the jump.
JUMP_PART_COUNT, JUMP_ROUND_COUNT = 3, 14


@dataclass(frozen=True, eq=False)
class _Samples(Panels):
    """The ``values`` (panel, node) of the function at the Chebyshev points, and the error allowed in each panel."""

    values: Array
    allowed_error: Array


@dataclass(frozen=True, eq=False)
class _Polynomials(Records):
    """Each is ``offset`` plus a Chebyshev series, clipped to [``min_value``, ``max_value``].

    The separate offset keeps a constant function exact.
    """

    low: Array
    high: Array
    offset: Array
    coefficients: Array
    min_value: Array
    max_value: Array


@dataclass(frozen=True, eq=False)
class _Table:
    """The fitted ``cells`` and their sorted ``polynomials``.

    ``jumps`` has one array for each fit that found any. Earlier arrays never change, as the tape requires.
    """

    cells: Array
    polynomials: _Polynomials
    jumps: tuple[Array, ...]


class Interpolant:
    """A callable approximation of ``function``. The line is divided into cells, each fitted on first use.

    ``tolerance`` bounds the mean error over a cell, relative to the range of the function there. The jumps are
    recorded on the tape of a traced argument.
    """

    def __init__(self, function: Callable[[Array], Array], cell_width: float, tolerance: float) -> None:
        self._function = function
        self._cell_width = cell_width
        self._tolerance = tolerance
        empty = np.empty(0)
        polynomials = _Polynomials(empty, empty, empty, np.empty((0, len(chebyshev.NODES))), empty, empty)
        self._table = _Table(empty, polynomials, ())

    def __call__(self, argument: Array) -> Array:
        x = strip_trace(argument)
        table = self._extend_table(x)
        polynomials = table.polynomials
        index = np.searchsorted(polynomials.low[1:], x, side="right")
        position = 2 * (x - polynomials.low[index]) / (polynomials.high - polynomials.low)[index] - 1
        values = polynomials.offset[index] + chebval(position, polynomials.coefficients.T[:, index], tensor=False)
        values = np.clip(values, polynomials.min_value[index], polynomials.max_value[index])
        if (tape := get_tape(argument)) is None:
            return values
        for jumps in table.jumps:
            tape.record_knots(x, jumps)
        return tape.trace_array(values)

    def _extend_table(self, x: Array) -> _Table:
        """Return the table, after fitting any missing cell that contains a value of ``x``."""
        table = self._table
        cells = np.floor(x / self._cell_width - CELL_OFFSET)
        cells -= x < self._get_cell_starts(cells)  # corrects rounding
        if len(new_cells := np.setdiff1d(cells, table.cells)):
            fitted, jumps = self._fit_cells(new_cells)
            polynomials = _Polynomials.concatenate([table.polynomials, fitted])
            all_jumps = (*table.jumps, jumps) if len(jumps) else table.jumps
            table = _Table(np.append(table.cells, new_cells), polynomials[np.argsort(polynomials.low)], all_jumps)
            self._table = table  # a single assignment is thread-safe
        return table

    def _get_cell_starts(self, cells: Array) -> Array:
        return (cells + CELL_OFFSET) * self._cell_width

    def _evaluate_function(self, x: Array) -> Array:
        return self._function(x.ravel()).reshape(x.shape)

    def _fit_cells(self, cells: Array) -> tuple[_Polynomials, Array]:
        """Return the polynomials and the jumps in ``cells``. A panel is split at its jumps, or else into quarters."""
        starts = self._get_cell_starts(cells)
        cell_tolerances = np.empty(len(cells))
        jumps = [np.empty(0)]

        def evaluate_panels(panels: Panels, accepted: list[_Samples]) -> tuple[_Samples, Array]:
            values = self._evaluate_function(panels.build_nodes())
            if not accepted:  # the panels are the whole cells
                rounding_error = ROUNDING_ERROR * np.abs(values).max(axis=1)
                cell_tolerances[:] = self._tolerance * np.ptp(values, axis=1) + rounding_error
            cell = np.searchsorted(starts, panels.low, side="right") - 1
            allowed_error = cell_tolerances[cell] * self._cell_width / panels.width
            samples = _Samples(panels.row, panels.low, panels.high, values, allowed_error)
            return samples, chebyshev.estimate_error(values) > allowed_error

        def split_panels(panels: Panels, samples: _Samples) -> Panels:
            index, below, above = self._find_jumps(samples)
            jumps.append(above)
            has_jump = np.isin(np.arange(len(panels)), index)
            low = np.sort(np.append(panels.low[has_jump], above))
            high = np.sort(np.append(panels.high[has_jump], below))
            between_jumps = Panels(np.zeros(len(low), dtype=int), low, high)[high > low]
            return Panels.concatenate([panels[~has_jump].split_into_quarters(), between_jumps])

        # All the cells are in row 0, so that they share the limit on splits.
        panels = Panels(np.zeros(len(cells), dtype=int), starts, self._get_cell_starts(cells + 1))
        samples = refine_panels(panels, evaluate_panels, MAX_DEPTH, MAX_SPLITS_PER_CELL * len(cells), split_panels)
        return _fit_polynomials(samples), np.concatenate(jumps)

    def _find_jumps(self, samples: _Samples) -> tuple[Array, Array, Array]:
        """Return the panel index of each jump, and the lower and upper ends of a narrow bracket of it.

        A gap between nodes is a candidate if its slope is above or below those of both neighbours. As the gap narrows,
        a jump keeps its size, whereas any other deviation from the median increment vanishes.
        """
        x = samples.build_nodes()
        min_size = MIN_JUMP_RATIO * samples.allowed_error
        slopes = np.pad(np.diff(samples.values) / np.diff(x), ((0, 0), (1, 1)), mode="reflect")
        left, right = slopes[:, 1:-1] - slopes[:, :-2], slopes[:, 1:-1] - slopes[:, 2:]
        sizes = np.where(left * right > 0, np.minimum(np.abs(left), np.abs(right)) * np.diff(x), 0)
        index, gap = np.nonzero(sizes > min_size[:, None])
        ends = index[:, None], gap[:, None] + np.arange(2)
        bracket, end_values, size = x[ends], samples.values[ends], sizes[index, gap]
        for _ in range(JUMP_ROUND_COUNT):
            if not len(index):
                break
            points = np.linspace(bracket[:, 0], bracket[:, 1], JUMP_PART_COUNT + 1, axis=1)
            values = np.column_stack([end_values[:, 0], self._evaluate_function(points[:, 1:-1]), end_values[:, 1]])
            deviations = np.abs(np.diff(values) - np.median(np.diff(values), axis=1, keepdims=True))
            kept = np.flatnonzero(deviations.max(axis=1) > np.maximum(size / JUMP_PART_COUNT**0.5, min_size[index]))
            ends = kept[:, None], deviations[kept].argmax(axis=1)[:, None] + np.arange(2)
            index, bracket, end_values, size = index[kept], points[ends], values[ends], deviations[kept].max(axis=1)
        return index, bracket[:, 0], bracket[:, 1]


def _fit_polynomials(samples: _Samples) -> _Polynomials:
    """Return the interpolants. That of monotone values is clipped to their range, since a threshold may lie there."""
    values = samples.values
    offset = values[:, 0]
    is_monotone = np.abs(np.diff(values)).sum(axis=1) <= np.abs(values[:, -1] - offset) + samples.allowed_error
    return _Polynomials(
        samples.low,
        samples.high,
        offset,
        coefficients=(values - offset[:, None]) @ chebyshev.TO_COEFFICIENTS,
        min_value=np.where(is_monotone, values.min(axis=1), -np.inf),
        max_value=np.where(is_monotone, values.max(axis=1), np.inf),
    )
