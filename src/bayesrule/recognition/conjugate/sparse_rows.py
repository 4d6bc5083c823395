"""Sufficient statistics of regressions with a sparse design, in memory proportional to its number of entries."""

from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from bayesrule._types import Array
from bayesrule.inputs.size_limits import validate_coefficient_count
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.posteriors.gaussian.statistics import Statistics

# Regressions of up to this many coefficients are factored as one batch.
MAX_BATCHED_WIDTH = 8
# With more coefficients, it is quicker to compress the rows first.
MAX_UNCOMPRESSED_WIDTH = 128
# The design is densified in chunks of this many values. They are large, as each merge costs the cube of the width.
VALUES_PER_DENSE_CHUNK = 2**23


@dataclass(frozen=True, eq=False)
class _Rows:
    design: Any
    y: Array
    weight: Array

    def __getitem__(self, rows: Array | slice) -> _Rows:
        return _Rows(self.design[rows], self.y[rows], self.weight[rows])


def compute_statistics(design: Any, y: Array, weight: Array, group: Array, group_count: int) -> Statistics:
    """Return the statistics of each group's weighted regression of ``y`` on the CSR ``design`` (row, coefficient)."""
    width = design.shape[1]
    validate_coefficient_count(width)
    if group_count > 1 and width <= MAX_BATCHED_WIDTH:
        return Statistics.from_groups(design.toarray(), y, weight, group, group_count)
    ends = np.bincount(group, minlength=group_count).cumsum()
    rows_by_group = np.split(np.argsort(group, kind="stable"), ends[:-1])
    parts = [_factor_rows(_Rows(design, y, weight)[rows]) for rows in rows_by_group]
    return Statistics(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Statistics)))


def _factor_rows(rows: _Rows) -> Statistics:
    """Return the statistics of one regression."""
    width = rows.design.shape[1]
    compressed = _compress_rows(rows) if width > MAX_UNCOMPRESSED_WIDTH else rows
    chunks = (compressed[span] for span in slice_chunks(max(len(compressed.y), 1), width + 1, VALUES_PER_DENSE_CHUNK))
    parts = (Statistics.from_rows(chunk.design.toarray(), chunk.y, chunk.weight) for chunk in chunks)
    merged = reduce(Statistics.merge, parts)
    return replace(merged, count=np.array([float(len(rows.y))]), log_weight=np.log(rows.weight).sum(keepdims=True))


def _compress_rows(rows: _Rows) -> _Rows:
    """Replace rows that have entries in the same few columns, as those of one group do, by their triangular factor."""
    entry_counts = np.diff(rows.design.indptr)
    is_kept = np.ones(len(rows.y), dtype=bool)
    factors = []
    for count in range(1, MAX_BATCHED_WIDTH + 1):
        subset = rows[entry_counts == count]
        patterns, pattern_index = np.unique(subset.design.indices.reshape(-1, count), axis=0, return_inverse=True)
        rows_per_factor = count + 2
        if len(patterns) * rows_per_factor >= len(subset.y):
            continue
        values = subset.design.data.reshape(-1, count)
        statistics = Statistics.from_groups(values, subset.y, subset.weight, pattern_index, len(patterns))
        factor = statistics.compute_centred_rows(np.zeros(patterns.shape)).reshape(-1, count + 1)
        columns = patterns.repeat(rows_per_factor, axis=0).ravel()
        row_starts = count * np.arange(len(factor) + 1)
        design = sparse.csr_array((factor[:, :-1].ravel(), columns, row_starts), (len(factor), rows.design.shape[1]))
        factors.append(_Rows(design, factor[:, -1], np.ones(len(factor))))
        is_kept[entry_counts == count] = False
    parts = [rows[is_kept], *factors]
    return _Rows(
        sparse.vstack([part.design for part in parts], format="csr"),
        np.concatenate([part.y for part in parts]),
        np.concatenate([part.weight for part in parts]),
    )
