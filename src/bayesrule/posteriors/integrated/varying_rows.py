"""A sparse least-squares problem that depends on the integrated parameters, and its compression by QR.

The parameters act through *features*: numbers such as 1, a group's sd, or a slope with a Laplace prior. Each entry of a
row is a sum of constants times features, and the row is divided by one feature, its scale.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesrule._types import Array
from bayesrule.numerics.chunking import MEMORY_VALUE_COUNT

# The maximum number of coefficients in one group, such as an intercept and its slopes.
MAX_GROUP_SIZE = 6
# Rows are compressed only if they have at most this many (slot, feature) pairs, and at most this fraction remains.
MAX_COMPRESSED_COLUMNS = 1000
MAX_COMPRESSION_RATIO = 0.7


@dataclass(frozen=True, eq=False)
class Entries:
    """A sparse matrix in COO format, with ``value`` times feature number ``feature`` at (``row``, ``column``)."""

    row: Array
    column: Array
    feature: Array
    value: Array

    def __getitem__(self, index: Array | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """Concatenate the entries of ``parts``."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True, eq=False)
class VaryingRows:
    """Each row, applied to the coefficients and a final 1 and divided by feature number ``scale``, is standard normal.

    For each row, ``count`` is the number of normal terms that it represents, and ``log_constant`` is their log
    normalising constant without the scale. For each coefficient, ``variable`` is the index of its model variable.
    """

    entries: Entries
    scale: Array
    count: Array
    log_constant: Array
    variable: Array

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return len(self.variable)

    def select_subproblem(self, rows: Array, columns: Array) -> VaryingRows:
        """Return the subproblem of ``rows``, whose entries must all be in ``columns`` or in the constant column."""
        new_row, new_column = np.full(len(self.scale), -1), np.full(self.width + 1, len(columns))
        new_row[rows], new_column[columns] = np.arange(len(rows)), np.arange(len(columns))
        selected = self.entries[new_row[self.entries.row] >= 0]
        entries = replace(selected, row=new_row[selected.row], column=new_column[selected.column])
        return VaryingRows(entries, self.scale[rows], self.count[rows], self.log_constant[rows], self.variable[columns])


@dataclass(frozen=True, eq=False)
class Layout:
    """A block-angular ordering of the columns: small groups of *local* coefficients, and the *shared* ones.

    No row has local coefficients of two groups. For each column, ``group`` is its group, or -1 for a shared coefficient
    and for the constant. ``slot`` is its index in a group's dense block, which has ``local_count`` local slots, then
    ``shared_count`` shared ones, then the constant.
    """

    group: Array
    slot: Array
    group_count: int
    local_count: int
    shared_count: int

    @classmethod
    def from_rows(cls, rows: VaryingRows) -> Layout:
        """Make variables local greedily, largest first, as long as no group exceeds ``MAX_GROUP_SIZE``."""
        entries = rows.entries[rows.entries.column < rows.width]
        sizes, group = np.bincount(rows.variable), np.full(rows.width + 1, -1)
        for variable in np.argsort(-sizes, kind="stable")[: np.sum(sizes > 1)]:
            is_local = (group[:-1] >= 0) | (rows.variable == variable)
            labels = _label_connected_columns(entries[is_local[entries.column]], len(rows.scale), rows.width)[is_local]
            _, labels, group_sizes = np.unique(labels, return_inverse=True, return_counts=True)
            if group_sizes.max() <= MAX_GROUP_SIZE and len(group_sizes) > 1:
                group[:-1][is_local] = labels
        group = _pack_singletons(group)
        local_count = int(np.bincount(group[group >= 0], minlength=1).max())
        return cls(
            group,
            slot=compute_label_ranks(group) + local_count * (group < 0),
            group_count=int(group.max()) + 1,
            local_count=local_count,
            shared_count=int(np.sum(group < 0)) - 1,
        )

    def find_row_groups(self, entries: Entries, row_count: int) -> Array:
        """Return the group of each row, or -1 if it has no local coefficient."""
        row_groups, is_local = np.full(row_count, -1), self.group[entries.column] >= 0
        row_groups[entries.row[is_local]] = self.group[entries.column[is_local]]
        return row_groups

    def find_columns(self, group: Array, slot: Array) -> Array:
        """Return the column at each ``slot`` of the block of ``group``, or -1 if the group leaves that slot empty."""
        local_columns = np.full((self.group_count + 1, self.local_count + 1), -1)
        is_local = self.group >= 0
        local_columns[self.group[is_local], self.slot[is_local]] = np.flatnonzero(is_local)
        shared_column = np.flatnonzero(~is_local)[np.maximum(slot - self.local_count, 0)]
        return np.where(
            slot < self.local_count, local_columns[group, np.minimum(slot, self.local_count)], shared_column
        )


def _pack_singletons(group: Array) -> Array:
    """Return ``group`` with groups of one coefficient merged, since every group costs as much as the largest."""
    sizes, packed = np.bincount(group[group >= 0], minlength=1), group.copy()
    is_singleton = (group >= 0) & (sizes[group] == 1)
    if is_singleton.any():
        new_group_count = math.ceil(is_singleton.sum() / sizes.max())
        packed[is_singleton] = len(sizes) + np.arange(is_singleton.sum()) % new_group_count
    packed[group >= 0] = np.unique(packed[group >= 0], return_inverse=True)[1]
    return packed


def _label_connected_columns(entries: Entries, row_count: int, width: int) -> Array:
    """Return the connected component of each column, in the graph that joins columns with entries in the same row."""
    representative = np.zeros(row_count, dtype=int)
    representative[entries.row] = entries.column
    is_edge = entries.column != representative[entries.row]
    edges = (np.ones(is_edge.sum()), (entries.column[is_edge], representative[entries.row[is_edge]]))
    return connected_components(sparse.coo_array(edges, shape=(width, width)), directed=False)[1]


def compute_label_ranks(labels: Array) -> Array:
    """Return, for each element of ``labels``, the number of earlier elements with the same label."""
    order = np.argsort(labels, kind="stable")
    rank = np.empty(len(labels), dtype=int)
    rank[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return rank


def compress_rows(rows: VaryingRows, layout: Layout) -> tuple[Entries, Array]:
    """Return the entries and scales of fewer rows with the same sum of squares, at any coefficients and features."""
    entries, row_count = rows.entries, len(rows.scale)
    row_groups = layout.find_row_groups(entries, row_count)
    entry_scales, is_kept = rows.scale[entries.row], np.ones(row_count, dtype=bool)
    factors, scales = [], [rows.scale]
    for scale in np.flatnonzero(np.bincount(rows.scale) > MAX_GROUP_SIZE):
        if (factor := _factor_rows(entries[entry_scales == scale], row_groups, layout)) is not None:
            is_kept[rows.scale == scale] = False
            factors.append(replace(factor, row=factor.row + row_count))
            scales.append(np.full(factor.row.max(initial=-1) + 1, scale))
            row_count += len(scales[-1])
    compressed = Entries.concatenate([entries[is_kept[entries.row]], *factors])
    kept_rows, new_row = np.unique(compressed.row, return_inverse=True)
    return replace(compressed, row=new_row), np.concatenate(scales)[kept_rows]


def _factor_rows(entries: Entries, row_groups: Array, layout: Layout) -> Entries | None:
    """Return the triangular QR factor of rows with one scale, or None if it would not be much smaller than they are.

    Each distinct (slot, feature) pair is one column of the factored matrix, so that its values are constants.
    """
    if not len(entries.row):
        return None
    feature_count = entries.feature.max() + 1
    pair_codes, pairs = _factorize_labels(layout.slot[entries.column] * feature_count + entries.feature)
    slot, feature = np.divmod(pairs, feature_count)
    row_codes, rows = _factorize_labels(entries.row)
    group_codes, groups = _factorize_labels(row_groups[rows] + 1)
    local_count = int(np.sum(slot < layout.local_count))
    shared_count = len(pairs) - local_count
    factor_row_count = local_count * len(groups) + shared_count
    if len(pairs) > MAX_COMPRESSED_COLUMNS or factor_row_count > MAX_COMPRESSION_RATIO * len(rows):
        return None
    order = np.argsort(group_codes, kind="stable")
    matrix = sparse.csr_array((entries.value, (row_codes, pair_codes)), shape=(len(rows), len(pairs)))
    factor = _factor_block_angular(matrix[order], group_codes[order], local_count)
    factor_groups = np.concatenate([np.repeat(groups - 1, local_count), np.full(len(factor), -1)])
    new_row, pair = np.nonzero(factor)
    column = layout.find_columns(factor_groups[new_row], slot[pair])
    return Entries(new_row, column, feature[pair], factor[new_row, pair])


def _factor_block_angular(matrix: sparse.csr_array, group: Array, local_count: int) -> Array:
    """Return the R of QR of a sparse ``matrix`` whose first ``local_count`` columns are separate for each group.

    ``group`` has the code of each row's group, in ascending order. The result has ``local_count`` rows per group, from
    modified Gram-Schmidt in all the groups at once, followed by the triangular factor of the shared columns.
    """
    row_count, column_count = matrix.shape
    local_factors = np.zeros((group[-1] + 1, local_count, column_count))
    shared_factor = np.zeros((0, column_count - local_count))
    starts = np.arange(0, row_count, max(1, MEMORY_VALUE_COUNT // column_count))
    starts = np.unique(np.searchsorted(group, group[starts])) if local_count else starts  # no chunk splits a group
    for start, stop in zip(starts, [*starts[1:], row_count], strict=True):
        columns, chunk_group = matrix[start:stop].T.toarray(order="C"), group[start:stop] - group[start]
        first_rows = np.flatnonzero(np.diff(chunk_group, prepend=-1))
        for pivot in range(local_count):
            norms = np.sqrt(np.add.reduceat(columns[pivot] ** 2, first_rows))
            unit_column = columns[pivot] / np.where(norms > 0, norms, 1.0)[chunk_group]
            projections = np.add.reduceat(unit_column * columns[pivot:], first_rows, axis=1)
            local_factors[group[start + first_rows], pivot, pivot:] = projections.T
            columns[pivot:] -= unit_column * projections[:, chunk_group]
        if column_count > local_count:
            shared_factor = np.linalg.qr(np.vstack([shared_factor, columns[local_count:].T]), mode="r")
    return np.vstack([local_factors.reshape(-1, column_count), np.pad(shared_factor, ((0, 0), (local_count, 0)))])


def _factorize_labels(labels: Array) -> tuple[Array, Array]:
    """Return the code of each non-negative label and the sorted distinct labels, by counting if the range is small."""
    if labels.max() > max(len(labels), MEMORY_VALUE_COUNT):
        return np.unique(labels, return_inverse=True)[::-1]
    is_present = np.bincount(labels) > 0
    return (np.cumsum(is_present) - 1)[labels], np.flatnonzero(is_present)
