"""The sparse matrix of an affine graph, by compressed finite differences (Curtis, Powell and Reid, 1974).

A *colour* is a set of columns of which no two share a row, so that one evaluation gives all their entries. PyTensor's
own gradient is not used, because it is wrong for an assignment with a repeated index.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayesrule._types import Array
from bayesrule.inputs.size_limits import validate_coefficient_count
from bayesrule.mcmc.interpreter import build_interpreter
from bayesrule.posteriors.product import build_slices
from bayesrule.recognition.graph.dependence import trace_pattern
from bayesrule.recognition.graph.reading import Graph

# Beside this step the rounding error of an offset is negligible, and division by a power of two is exact. Its product
# with the largest accepted data, 1e150, is finite.
STEP = 2.0**400
# The slices along an axis of up to this length are tried as colours, and so is every n-th column for these periods n.
MAX_COLOURED_AXIS_LENGTH = 8
COLOUR_PERIODS = (2, 3, 4)
# Otherwise each column needs an evaluation. Their number is limited to that of this many regressions of maximal width.
MAX_REGRESSION_COUNT = 4
# Evaluating each of this many columns is quicker than tracing their sparsity pattern.
MAX_UNTRACED_WIDTH = 4


@dataclass(frozen=True, eq=False)
class _Colour:
    """The indices of some columns, and the row of each of their entries."""

    columns: Array
    rows: Array


class JacobianPattern:
    """The entries of an affine function that may be nonzero, from its sparse Boolean ``pattern`` (row, column).

    The columns are the concatenated flat elements of arrays with these ``shapes``. Entry i is at ``row[i]`` and
    ``column[i]``. The last entries are the offset of each row, in an extra column at index ``width``.
    """

    def __init__(self, pattern: Any, shapes: Sequence[tuple[int, ...]]) -> None:
        row_count, self.width = pattern.shape
        pattern = sparse.csc_array(pattern)
        self._colours: list[_Colour] = []
        entry_columns = []
        for shape, span in zip(shapes, build_slices(map(math.prod, shapes)), strict=True):
            for columns in _colour_columns(pattern, np.arange(span.start, span.stop).reshape(shape)):
                entries = pattern[:, columns]
                if entries.nnz:
                    self._colours.append(_Colour(columns, entries.indices))
                    entry_columns.append(columns.repeat(np.diff(entries.indptr)))
        self.row = np.concatenate([*(colour.rows for colour in self._colours), np.arange(row_count)])
        self.column = np.concatenate([*entry_columns, np.full(row_count, self.width)])
        self.is_slope = self.column < self.width

    def compute_entries(self, function: Callable[[Array], Array]) -> Array:
        """Return the entries (..., entry) of ``function``, which maps a vector (column,) to an array (..., row)."""
        offset = function(np.zeros(self.width))
        slopes = []
        for colour in self._colours:
            point = np.zeros(self.width)
            point[colour.columns] = STEP
            with np.errstate(invalid="ignore", over="ignore"):  # callers test whether the entries are finite
                slopes.append((function(point)[..., colour.rows] - offset[..., colour.rows]) / STEP)
        return np.concatenate([*slopes, offset], axis=-1)


def _colour_columns(pattern: Any, columns: Array) -> list[Array]:
    """Partition ``columns``, the indices in ``pattern`` of the elements of one array, into colours."""
    for labels in _iterate_colourings(columns.shape):
        colours = [columns.ravel()[labels == label] for label in range(labels.max(initial=0) + 1)]
        if all(np.bincount(pattern[:, colour].indices, minlength=1).max() <= 1 for colour in colours):
            return colours
    validate_coefficient_count(columns.size // MAX_REGRESSION_COUNT)
    return list(columns.reshape(-1, 1))


def _iterate_colourings(shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield candidate labels for the flat elements of an array.

    Indexing by group needs one colour, a group's intercept and slopes need one each, and a time series one per lag.
    """
    index = np.arange(math.prod(shape))
    yield np.zeros_like(index)
    for axis, length in enumerate(shape):
        if len(shape) > 1 and 1 < length <= MAX_COLOURED_AXIS_LENGTH:
            yield np.unravel_index(index, shape)[axis]
    for period in COLOUR_PERIODS:
        yield index % period


def compute_affine_map(
    graph: Graph, outputs: list[Any], shapes: list[tuple[int, ...]], unknowns: Mapping[Any, tuple[int, ...]]
) -> tuple[Any, Array]:
    """Return the CSR matrix and the offset of ``outputs``, which must be affine in ``unknowns``.

    The rows are the concatenated flat elements of ``outputs``, broadcast to ``shapes``. The columns are those of
    ``unknowns``, which maps each placeholder to its shape. The other inputs of ``graph`` are set to 1.
    """
    graph.inner_arrays.validate_unchanged()
    values = graph.default_inputs | {placeholder: np.zeros(shape) for placeholder, shape in unknowns.items()}
    slices = dict(zip(unknowns, build_slices(map(math.prod, unknowns.values())), strict=True))
    width = sum(map(math.prod, unknowns.values()))
    function = build_interpreter(list(values), outputs)

    def evaluate_outputs(point: Array) -> Array:
        inputs = values | {
            placeholder: point[slices[placeholder]].reshape(unknowns[placeholder]) for placeholder in slices
        }
        results = map(np.broadcast_to, function(*inputs.values()), shapes, strict=True)
        return np.concatenate(list(results), axis=None)

    if width <= MAX_UNTRACED_WIDTH:
        pattern = np.ones((sum(map(math.prod, shapes)), width), dtype=bool)
    else:
        identity = sparse.eye_array(width, format="csr")
        pattern = trace_pattern(outputs, shapes, values, {key: identity[span] for key, span in slices.items()}, width)
    jacobian = JacobianPattern(pattern, list(unknowns.values()))
    entries, is_slope = jacobian.compute_entries(evaluate_outputs), jacobian.is_slope
    matrix = sparse.csr_array((entries[is_slope], (jacobian.row[is_slope], jacobian.column[is_slope])), pattern.shape)
    matrix.eliminate_zeros()
    return matrix, entries[~is_slope]
