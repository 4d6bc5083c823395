"""Sufficient statistics of Gaussian regressions, as triangular QR factors of the shifted data."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from bayesrule._types import Array
from bayesrule.numerics.chunking import slice_chunks

# A block of this many rows stays in the processor's cache. The speed of LAPACK's update was tuned with it.
ROWS_PER_BLOCK = 2048
# LAPACK is fastest if it splits the columns into this many panels, each of at least the minimum width.
PANEL_COUNT = 32
MIN_PANEL_WIDTH = 8
# The shift is estimated from about this many rows, among those with at least this fraction of the maximum weight.
SHIFT_ROW_COUNT = 64
MIN_SHIFT_ROW_WEIGHT = 1e-3
# A column is shifted if its median is at least this many interquartile ranges from zero.
MIN_SHIFT_IN_IQRS = 4


@dataclass(frozen=True, eq=False)
class Statistics:
    """A batch of weighted least-squares problems. The first axis of every field is the group.

    ``count`` is the number of rows, and ``log_weight`` is the sum of their log weights. A weight is 1 / sd.
    ``factor`` is the R of the QR factorisation of ``weight * [1, X - shift, y - shift]``. Subtracting a typical row,
    ``shift``, preserves the digits of data far from zero. The column of ones allows it to be added back exactly.
    """

    count: Array
    log_weight: Array
    shift: Array
    factor: Array

    @classmethod
    def from_rows(cls, X: Array, y: Array, weight: Array) -> Statistics:
        """Factor one regression with ``X`` (row, coefficient), by Householder updates with a block of rows each."""
        count, size = len(y), X.shape[1] + 2
        shift = _estimate_shift(X, y, weight) if count else np.zeros(size - 1)
        factor = np.zeros((size, size))
        is_weighted = _has_unequal_weights(weight)
        panel_width = min(size, max(MIN_PANEL_WIDTH, size // PANEL_COUNT))
        for rows in slice_chunks(count, max_values=max(ROWS_PER_BLOCK, 2 * size)):
            block = np.empty((len(y[rows]), size), order="F")
            block[:, 0], block[:, -1] = 1.0, y[rows] - shift[-1]
            np.subtract(X[rows].T, shift[:-1, None], out=block[:, 1:-1].T)
            if is_weighted:
                block *= weight[rows, None]
            factor = lapack.dtpqrt(0, panel_width, factor, block, overwrite_a=True, overwrite_b=True)[0]
        if count and not is_weighted:
            factor = factor * weight[0]
        log_weight = np.log(weight).sum() if is_weighted else np.log(weight[:1]).sum() * count
        return cls(np.array([float(count)]), np.array([log_weight]), shift[None], np.ascontiguousarray(factor)[None])

    @classmethod
    def from_groups(cls, X: Array, y: Array, weight: Array, group: Array, group_count: int) -> Statistics:
        """Factor many regressions with few columns at once. ``group`` has the group index of each row.

        This uses modified Gram-Schmidt, whose triangular factor is as accurate as Householder's.
        """

        def sum_groups(values: Array) -> Array:
            return np.bincount(group, values, group_count) if group_count > 1 else values.sum(keepdims=True)

        def expand_groups(values: Array) -> Array:
            return values.take(group) if group_count > 1 else values

        def divide_safely(numerator: Array, denominator: Array) -> Array:
            return numerator / np.where(denominator > 0, denominator, 1.0)

        is_weighted = _has_unequal_weights(weight)
        count = np.bincount(group, minlength=group_count).astype(float)
        precision = weight * weight if is_weighted else None
        total_precision = count if precision is None else sum_groups(precision)

        def average_groups(values: Array) -> Array:
            return divide_safely(sum_groups(values if precision is None else precision * values), total_precision)

        # The factor's column 0 is that of ones. The others, from 1, are those of X and then y.
        size = X.shape[1] + 2
        shift, factor, columns = np.empty((group_count, size - 1)), np.zeros((group_count, size, size)), {}
        factor[:, 0, 0] = np.sqrt(total_precision)
        for j, column in enumerate((*X.T, y), start=1):
            shift[:, j - 1] = mean = average_groups(column)
            centred = column - expand_groups(mean)
            # Rounding leaves a small mean. Removing it is the Gram-Schmidt step for the column of ones.
            remainder = average_groups(centred)
            factor[:, 0, j] = remainder * factor[:, 0, 0]
            centred -= expand_groups(remainder)
            columns[j] = weight * centred if is_weighted else centred
        for i in range(1, size):
            factor[:, i, i] = norm = np.sqrt(sum_groups(columns[i] * columns[i]))
            for j in range(i + 1, size if norm.any() else 0):
                factor[:, i, j] = divide_safely(sum_groups(columns[i] * columns[j]), norm)
                columns[j] -= columns[i] * expand_groups(divide_safely(factor[:, i, j], norm))
        if is_weighted:
            return cls(count, sum_groups(np.log(weight)), shift, factor)
        common_weight = weight[0] if len(weight) else 1.0
        return cls(count, count * np.log(common_weight), shift, common_weight * factor)

    @classmethod
    def from_means(cls, count: Array, mean: Array, sum_of_squares: Array, weight: Array) -> Statistics:
        """Return the statistics of normal samples, from the size, mean and sum of squared deviations of each."""
        factor = np.zeros((len(count), 3, 3))
        factor[:, 0, 0], factor[:, 2, 2] = weight * np.sqrt(count), weight * np.sqrt(sum_of_squares)
        return cls(count, count * np.log(weight), np.stack([np.ones(len(count)), mean], axis=-1), factor)

    def add_intercept(self) -> Statistics:
        """Prepend a column of ones to X. Its shift is 1, so its row and column of the factor are zero."""
        group_count, size, _ = self.factor.shape
        # With the groups adjacent in memory, NumPy's inner loops run along them and not along a row of three numbers.
        factor = np.zeros((group_count, size + 1, size + 1), order="F")
        old_columns = np.delete(np.arange(size + 1), 1)
        factor[:, old_columns[:, None], old_columns] = self.factor
        return Statistics(self.count, self.log_weight, np.column_stack([np.ones(group_count), self.shift]), factor)

    @property
    def width(self) -> int:
        """The number of coefficients per group."""
        return self.shift.shape[1] - 1

    def take(self, groups: Array) -> Statistics:
        """Reorder or repeat groups. Index -1 gives a group with no data."""
        fields = (self.count, self.log_weight, self.shift, self.factor)
        return Statistics(*(np.concatenate([field, np.zeros((1, *field.shape[1:]))])[groups] for field in fields))

    def merge(self, other: Statistics) -> Statistics:
        """Return the statistics of the rows of both. Each group keeps the shift of the one with more total weight."""
        is_dominant = np.abs(self.factor[:, :1, 0]) >= np.abs(other.factor[:, :1, 0])
        shift = np.where(is_dominant, self.shift, other.shift)
        stacked = np.concatenate([self.factor, other.factor], axis=1)
        for row, statistics in ((0, self), (self.factor.shape[1], other)):
            stacked[:, row, 1:] += statistics.factor[:, :1, 0] * (statistics.shift - shift)
        return Statistics(
            self.count + other.count, self.log_weight + other.log_weight, shift, np.linalg.qr(stacked, mode="r")
        )

    def compute_centred_rows(self, centre: Array) -> Array:
        """Return rows [A, r] such that the weighted sum of squares at coefficients b is |A (b - centre) - r|**2."""
        rows = self.factor[:, :, 1:].copy(order="K")
        weight_norm = self.factor[:, :1, 0]
        rows[..., -1] -= np.einsum("gij,gj->gi", rows[..., :-1], centre)
        rows[:, 0, -1] += weight_norm[:, 0] * (self.shift[:, -1] - np.vecdot(self.shift[:, :-1], centre))
        rows[:, 0, :-1] += weight_norm * self.shift[:, :-1]
        return rows


def _has_unequal_weights(weight: Array) -> bool:
    """Equal weights are left out of the sums, for speed, and applied at the end."""
    return bool((weight != weight[:1]).any())


def _estimate_shift(X: Array, y: Array, weight: Array) -> Array:
    """Return the median of each column of [X, y] that is far from zero, and 0 for the others.

    Only such a column gains accuracy, and for it the subtraction is exact.
    """
    rows = np.arange(0, len(y), max(1, len(y) // SHIFT_ROW_COUNT))
    rows = rows[weight[rows] >= MIN_SHIFT_ROW_WEIGHT * weight.max()]
    rows = rows if len(rows) else np.array([weight.argmax()])
    sorted_columns = np.sort(np.column_stack([X[rows], y[rows]]), axis=0)
    lower, median, upper = sorted_columns[[len(rows) // 4, len(rows) // 2, 3 * len(rows) // 4]]
    return np.where(MIN_SHIFT_IN_IQRS * (upper - lower) <= np.abs(median), median, 0.0)
