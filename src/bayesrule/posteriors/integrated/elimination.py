"""Block-angular QR for a batch of points: Givens rotations within each group, then Householder on the shared columns.

Rotations cause no catastrophic cancellation, so a group's sd may be 1e-100 or 1e100 beside data of order 1. The point
is the last axis of almost every array, so that each operation is one long vectorised pass. ``Layout`` defines the
terms local, shared and slot.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from bayesrule._types import Array
from bayesrule.posteriors.integrated.varying_rows import Entries, Layout, compute_label_ranks

# Householder's error in a diagonal entry is about 1e-16 of its column. Below this fraction of it, that error matters.
MIN_RELATIVE_DIAGONAL = 1e-7


@dataclass(frozen=True, eq=False)
class TriangularFactor:
    """The R of the factorisation, with a positive diagonal. It maps the coefficients and a final 1 to normal scores.

    ``local_rows`` is (local slot, slot, group, point). ``shared_rows`` is (point, shared slot, non-local slot).
    ``squared_residual`` is the minimum sum of squares at each point.
    """

    local_rows: Array
    shared_rows: Array
    squared_residual: Array

    @property
    def log_determinant(self) -> Array:
        local_diagonal = np.einsum("iigp->igp", self.local_rows[:, : len(self.local_rows)])
        shared_diagonal = np.diagonal(self.shared_rows, axis1=1, axis2=2)
        return np.log(local_diagonal).sum(axis=(0, 1)) + np.log(shared_diagonal).sum(axis=1)

    def solve_coefficients(self, z_local: Array, z_shared: Array, constant: Array) -> tuple[Array, Array]:
        """Return the local and shared coefficients that have these normal scores, by back substitution.

        Local arrays are (system, local slot, group, point), and shared ones are (system, shared slot, point).
        ``constant`` replaces the final 1 in each system.
        """
        local_count = len(self.local_rows)
        rhs = (z_shared - constant[:, None, None] * self.shared_rows[..., -1].T).T
        shared = np.linalg.solve(self.shared_rows[..., :-1], rhs).T
        constants = np.broadcast_to(constant[:, None, None], (len(constant), 1, shared.shape[-1]))
        augmented = np.ascontiguousarray(np.concatenate([shared, constants], axis=1).transpose(2, 0, 1))
        local = np.empty((len(constant), local_count, *self.local_rows.shape[2:]))
        for slot, row in reversed(list(enumerate(self.local_rows))):
            known = (augmented @ np.ascontiguousarray(row[local_count:].transpose(2, 0, 1))).transpose(1, 2, 0).copy()
            for later_slot in range(slot + 1, local_count):
                known += row[later_slot] * local[:, later_slot]
            local[:, slot] = (z_local[:, slot] - known) / row[slot]
        return local, shared

    def to_normal(self, local: Array, shared: Array) -> tuple[Array, Array]:
        """Return the normal scores of coefficients (local slot, group, point) and (shared slot, point)."""
        augmented = np.vstack([shared, np.ones(shared.shape[1])])
        z_local = np.einsum("isgp,sgp->igp", self.local_rows[:, : len(local)], local)
        z_local += np.einsum("isgp,sp->igp", self.local_rows[:, len(local) :], augmented)
        return z_local, np.einsum("pis,sp->ip", self.shared_rows, augmented)


@dataclass(frozen=True, eq=False)
class _DenseRows:
    """A dense array of rows, as a function of the features.

    ``matrix`` maps the features to the flattened array of ``shape`` (row, slot, ...). ``scale`` has the number of the
    feature that divides each row, as (row, ...).
    """

    matrix: sparse.csr_array
    shape: tuple[int, ...]
    scale: Array

    @classmethod
    def from_entries(
        cls, entries: Entries, index: tuple[Array, ...], scale: Array, shape: tuple[int, ...]
    ) -> _DenseRows:
        """``index`` has the position of each entry in the array. ``shape`` ends with the number of features."""
        flat_index = np.ravel_multi_index(index, shape[:-1]) if len(entries.row) else entries.row
        matrix_shape = math.prod(shape[:-1]), shape[-1]
        return cls(sparse.csr_array((entries.value, (flat_index, entries.feature)), matrix_shape), shape[:-1], scale)

    def evaluate_rows(self, features: Array) -> Array:
        """Return the scaled rows (row, slot, ..., point) at ``features`` (feature, point)."""
        rows = (self.matrix @ features).reshape(*self.shape, features.shape[1])
        rows *= (1 / features)[self.scale][:, None]
        return rows


class BlockAngularQR:
    """Factor the rows with these ``entries`` and ``scale``, at any features. Feature 0 must be the constant 1."""

    def __init__(self, entries: Entries, scale: Array, layout: Layout, feature_count: int) -> None:
        self._layout = layout
        local_count = layout.local_count
        group = layout.find_row_groups(entries, len(scale))
        entries, scale, group = _pad_groups(entries, scale, group, layout)
        is_local = group >= 0
        # Rows are ordered by their first slot, and aligned across groups, so that the zeros of all groups coincide.
        first_slot = np.full(len(scale), local_count)
        np.minimum.at(first_slot, entries.row, entries.column)
        rank = compute_label_ranks((group + 1) * (local_count + 1) + first_slot)
        counts = [rank[is_local & (first_slot == slot)].max(initial=-1) + 1 for slot in range(local_count)]
        position = rank + np.cumsum([0, *counts])[first_slot] * is_local
        self._first_slots = np.repeat(np.arange(local_count), counts)

        local, shared = entries[is_local[entries.row]], entries[~is_local[entries.row]]
        local_scale = np.zeros((len(self._first_slots), layout.group_count), dtype=int)
        local_scale[position[is_local], group[is_local]] = scale[is_local]
        self._local_rows = _DenseRows.from_entries(
            local,
            index=(position[local.row], local.column, group[local.row]),
            scale=local_scale,
            shape=(len(local_scale), local_count + layout.shared_count + 1, layout.group_count, feature_count),
        )
        self._shared_rows = _DenseRows.from_entries(
            shared,
            index=(position[shared.row], shared.column - local_count),
            scale=scale[~is_local],
            shape=(int(np.sum(~is_local)), layout.shared_count + 1, feature_count),
        )
        self.values_per_point = math.prod(self._local_rows.shape) + math.prod(self._shared_rows.shape)

    def compute_factor(self, features: Array) -> TriangularFactor:
        """Return the factor at ``features`` (feature, point)."""
        local_rows, remainders = self._triangularise_groups(self._local_rows.evaluate_rows(features))
        shared_rows = self._shared_rows.evaluate_rows(features)
        # LAPACK works down columns, and needs as many rows as columns.
        padding = np.zeros((shared_rows.shape[1], *shared_rows.shape[1:]))
        triangle = _triangularise_columns(np.concatenate([shared_rows.swapaxes(0, 1), *remainders, padding], axis=1))
        signs = np.copysign(1.0, np.diagonal(triangle, axis1=1, axis2=2))
        return TriangularFactor(local_rows, triangle[:, :-1] * signs[:, :-1, None], triangle[:, -1, -1] ** 2)

    def _triangularise_groups(self, rows: Array) -> tuple[Array, list[Array]]:
        """Eliminate the local slots of ``rows`` (row, slot, group, point), which are overwritten.

        Return the triangular rows, and each remaining row without its local slots.
        """
        local_count, first_slots = self._layout.local_count, self._first_slots
        if len(rows) > 2 * rows.shape[1]:  # so many rotations would be slower than Householder
            rows = np.linalg.qr(rows.transpose(2, 3, 0, 1), mode="r").transpose(2, 3, 0, 1).copy()
            first_slots = np.arange(len(rows))
        pivots: dict[int, Array] = {}
        remainders = []
        for row, first_slot in zip(rows, first_slots, strict=True):
            for slot in range(first_slot, local_count):
                if pivots.setdefault(slot, row) is row:
                    break
                _apply_givens_rotation(pivots[slot][slot:], row[slot:])
            else:
                remainders.append(row[local_count:])
        triangle = np.zeros((local_count, *rows.shape[1:]))
        for slot, row in pivots.items():
            np.multiply(row[slot:], np.copysign(1.0, row[slot]), out=triangle[slot, slot:])
        return triangle, remainders


def _triangularise_columns(columns: Array) -> Array:
    """Return the R of the QR factorisation of ``columns`` (column, row, point), as (point, row, column)."""
    matrices = np.ascontiguousarray(columns.transpose(2, 0, 1)).mT
    triangle = np.linalg.qr(matrices, mode="r")
    diagonal = np.abs(np.diagonal(triangle, axis1=1, axis2=2))
    diagonal[:, -1] += 1  # the residual is in standard deviations, so its absolute error is what matters
    is_stiff = (diagonal < MIN_RELATIVE_DIAGONAL * np.abs(triangle).max(axis=1)).any(axis=1)
    is_stiff &= np.isfinite(triangle).all(axis=(1, 2))
    if is_stiff.any():
        # These have rows whose weights differ by many orders of magnitude. Pivoted elimination leaves the weights in
        # its upper factor, so that the lower one is well conditioned (Peters and Wilkinson, 1970).
        _, lower, upper = linalg.lu(matrices[is_stiff], p_indices=True, check_finite=False)
        triangle[is_stiff] = np.linalg.qr(lower, mode="r") @ upper
    return triangle


def _apply_givens_rotation(pivot: Array, row: Array) -> None:
    """Rotate two rows in place, so that the first entry of ``row`` is zero. That zero is not written."""
    norm = np.sqrt(pivot[0] ** 2 + row[0] ** 2)
    is_zero = norm == 0
    inverse_norm = 1 / (norm + is_zero)
    cosine, sine = pivot[0] * inverse_norm + is_zero, row[0] * inverse_norm
    pivot_term = sine * pivot[1:]
    pivot[1:] *= cosine
    pivot[1:] += sine * row[1:]
    row[1:] *= cosine
    row[1:] -= pivot_term
    pivot[0] = norm


def _pad_groups(entries: Entries, scale: Array, group: Array, layout: Layout) -> tuple[Entries, Array, Array]:
    """Add a row for a standard normal dummy coefficient in each empty local slot, so that all groups have one size.

    Return the entries, with slots in place of columns, and the ``scale`` and ``group`` of each row.
    """
    sizes = np.bincount(layout.group[layout.group >= 0], minlength=layout.group_count)
    dummy_group, dummy_slot = np.nonzero(np.arange(layout.local_count) >= sizes[:, None])
    constant_feature = np.zeros(len(dummy_slot), dtype=int)
    dummies = Entries(len(scale) + np.arange(len(dummy_slot)), dummy_slot, constant_feature, np.ones(len(dummy_slot)))
    padded = Entries.concatenate([replace(entries, column=layout.slot[entries.column]), dummies])
    return padded, np.concatenate([scale, constant_feature]), np.concatenate([group, dummy_group])
