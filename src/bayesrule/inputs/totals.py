"""Detect a row or column of totals among the data, which would count every observation twice."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayesrule._types import Array
from bayesrule.inputs.labels import normalize_label

TOTAL_LABELS = ("total", "totals", "grand total", "sum", "overall")
# pandas' label for margins. It is also a common category, beside "some" and "none", so it needs more evidence.
MARGINS_LABEL = "All"
# The relative rounding error of a total of real numbers, such as exposures, in a printed table.
SUM_TOLERANCE = 1e-3


def find_total(labels: pd.Index | None, values: Array) -> int | None:
    """Return the index of a row that is labelled as a total and equals the sum of the other rows, or None.

    ``values`` has the shape (len(labels), ...). A column of integers must add up exactly.
    """
    if labels is None or labels.dtype.kind != "O" or len(labels) < 2:
        return None
    rows = values.reshape(len(labels), -1)
    if not np.isfinite(rows).all():
        rows = np.where(np.isfinite(rows), rows, 0)
    expected = rows.sum(axis=0) / 2  # a total is half of the sum that includes it
    tolerance = SUM_TOLERANCE * np.abs(expected) / 2
    is_close = (expected - tolerance <= rows) & (rows <= expected + tolerance)
    for index in np.flatnonzero(is_close.all(axis=1) & expected.any()).tolist():
        if _is_total_label(labels[index], is_last=index == len(labels) - 1):
            is_integer_column = (rows % 1 == 0).all(axis=0)
            if np.array_equal(rows[index, is_integer_column], expected[is_integer_column]):
                return index
    return None


def find_count_total(labels: pd.Index | None, counts: Array, sizes: Array, allow_equal_sizes: bool) -> int | None:
    """Return the index of a total among vectors of ``counts`` and ``sizes`` (trials or exposures), or None.

    The sizes must add up too or, with ``allow_equal_sizes``, all be equal.
    """
    if labels is None or labels.dtype.kind != "O":
        return None
    index = find_total(labels, np.column_stack([counts, sizes]))
    if index is None and allow_equal_sizes and (sizes == sizes[:1]).all():
        index = find_total(labels, counts)
        if index is not None and _is_spelled_all(labels[index]) and labels[index] != MARGINS_LABEL:
            return None
    # Two groups of equal size often have equal counts, so "all" needs a third group as evidence.
    is_coincidence = index is not None and _is_spelled_all(labels[index]) and np.count_nonzero(sizes) < 3
    return None if is_coincidence else index


def build_total_error(kind: str, label: Hashable, argument_name: str) -> ValueError:
    """Return the error for a total. ``kind`` is what ``label`` names, such as "group" or "row"."""
    return ValueError(
        f"The {kind} {label!r} of {argument_name} is the sum of the others, so everything would be counted twice. "
        "Leave it out, as margins=False does, or rename it if it is not a total."
    )


def _is_spelled_all(label: Hashable) -> bool:
    return normalize_label(label) == MARGINS_LABEL.lower()


def _is_total_label(label: Hashable, is_last: bool) -> bool:
    if isinstance(label, tuple):  # the margin of a MultiIndex is ("All", "")
        return any(label) and all(part == "" or _is_total_label(part, is_last) for part in label)
    return label == MARGINS_LABEL or normalize_label(label) in TOTAL_LABELS or (is_last and _is_spelled_all(label))
