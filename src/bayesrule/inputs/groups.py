"""Read the ``groups`` argument, which has the group label of each observation."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.inputs.arrays import LabelledArray, unpack_container
from bayesrule.inputs.axes import Axes, is_subset, mask_shared_labels
from bayesrule.inputs.labels import cast_integer_labels, is_blank, validate_distinct_labels

NO_LABELS = pd.Index([])
# The dtype that pandas infers for a list of strings. Labels that already have it need no conversion.
STRING_DTYPE = pd.Index(["text"]).dtype
# The type of label, as an error message names it, for each ``inferred_type`` of pandas that has another name.
LABEL_TYPES = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "numbers"),
    "string": "text",
    "boolean": "booleans",
    "date": "dates",
    "mixed-integer": "mixed",
}


@dataclass(frozen=True, eq=False)
class Groups:
    """``codes`` has each row's index in the sorted ``labels``, or NaN. ``name`` is that of the user's column."""

    codes: LabelledArray
    labels: pd.Index
    name: Hashable

    @classmethod
    def from_column(cls, groups: Any, existing: pd.Index = NO_LABELS) -> Groups:
        """Read ``groups``. In an update, its labels must match the type and spelling of the ``existing`` groups."""
        data, axes = unpack_container(groups)
        column = _convert_column(data)
        codes, labels = _factorize_labels(column)
        declared = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else NO_LABELS
        all_labels = labels
        if len(existing):
            labels = _cast_labels(labels, existing)
            all_labels = existing.append(labels).unique()
            if isinstance(all_labels, pd.IntervalIndex) and all_labels.is_overlapping:
                raise ValueError(
                    f"The new groups, {format_items(labels, 3)}, overlap the model's, {format_items(existing, 3)}. "
                    "Cut every chunk at the same edges, as in pd.cut(x, edges)."
                )
        # Declared categories differ from each other, but may still be near-duplicates of the existing groups.
        if len(existing) or not len(declared):
            validate_distinct_labels(
                "groups", all_labels, "pass a pandas Categorical that has both", declared, existing
            )
        row_axis = Axes.from_shape(codes.shape) if axes is None else axes[:1]
        row_codes = LabelledArray("groups", np.where(codes < 0, np.nan, codes), row_axis)
        return cls(row_codes, labels, getattr(groups, "name", None))

    def expand_values(self, by_group: LabelledArray) -> LabelledArray:
        """Return a vector with the value of each row's group in ``by_group``, or NaN for a row with no group."""
        value_labels = by_group.axes.labels[0]
        assert value_labels is not None
        indices = value_labels.get_indexer(self.labels)
        if (indices < 0).any():
            raise ValueError(
                f"{by_group.name} is given by group, but has none for {format_items(self.labels[indices < 0])}. "
                "For one value per observation, pass a plain array."
            )
        group_values = np.append(by_group.values[indices], np.nan)  # index -1 is for rows with no group
        row_values = group_values[np.nan_to_num(self.codes.values, nan=-1).astype(int)]
        return LabelledArray(by_group.name, row_values, self.codes.axes)

    def is_group_indexed(self, value: Any, array: LabelledArray, existing: pd.Index = NO_LABELS) -> bool:
        """Return whether the labels of ``array``, which was read from the user's ``value``, name groups and not rows.

        Raise if they could name either, and the two interpretations give different values.
        """
        labels = array.axes.labels[0] if array.axes.dims else None
        if labels is None:
            return False
        row_axis = self.codes.axes
        row_labels = row_axis.labels[0]
        matches_rows = len(labels) == row_axis.size and (row_labels is None or is_subset(row_labels, labels))
        # Integers may be a default index. Other labels name rows only if the rows have those labels.
        are_integers = labels.dtype.kind in "iu"
        has_row_labels = matches_rows and row_labels is not None
        if isinstance(value, Mapping):
            return are_integers or not has_row_labels or bool(mask_shared_labels(labels, self.labels).any())
        if not (labels.is_unique and is_subset(self.labels, labels)):
            return False
        if array.axes.dims[0] in ("group", self.name) or not (are_integers or has_row_labels):
            return True
        all_groups = self.labels.append(existing) if len(existing) else self.labels
        has_only_groups = bool(mask_shared_labels(labels, all_groups).all())
        if matches_rows != has_only_groups:
            return has_only_groups
        if matches_rows:
            target = row_axis if row_axis.is_labelled else array.axes
            if np.array_equal(
                array.align_axes(target, "y").values,
                self.expand_values(array).align_axes(target, "y").values,
                equal_nan=True,
            ):
                return False
        raise ValueError(
            f"The labels of {array.name} could name rows or groups. For one value per group, pass a dict, as from "
            ".to_dict(). For one value per observation, pass a plain array, as from .to_numpy()."
        )


def _convert_column(data: Any) -> pd.Series:
    """Return the unpacked ``groups`` as a Series, without rounding large integers that are beside a missing value."""
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.nan, data.data.astype(object))
    if isinstance(data, pd.DataFrame | np.ndarray) and data.shape[1:] == (1,):
        data = pd.DataFrame(data).iloc[:, 0]
    if isinstance(data, pd.MultiIndex):
        raise ValueError("groups must be one column, not a MultiIndex. For tuples, pass groups.to_flat_index().")
    if not pd.api.types.is_list_like(data) or getattr(data, "ndim", 1) != 1:
        raise ValueError("groups must be one column with a label for each observation.")
    column = pd.Series(data, copy=False)
    return pd.Series(data, dtype=object) if isinstance(data, list | tuple) and column.dtype.kind == "f" else column


def _factorize_labels(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return each row's code, or -1 if it is missing or blank, and the sorted labels in pandas' default dtype."""
    codes, labels = pd.factorize(column, sort=True)
    if isinstance(labels, pd.CategoricalIndex):
        labels = labels.categories.take(labels.codes)
    has_default_dtype = labels.dtype == np.int64 or (labels.dtype == STRING_DTYPE and labels.inferred_type == "string")
    if not has_default_dtype:
        labels = pd.Index(labels.tolist(), tupleize_cols=False)
    if labels.dtype.kind == "O" and (blank_mask := is_blank(labels)).any():
        new_codes = np.append(labels[~blank_mask].get_indexer(labels), -1)
        codes, labels = new_codes[codes], labels[~blank_mask]
    return codes, cast_integer_labels(labels)


def _cast_labels(labels: pd.Index, existing: pd.Index) -> pd.Index:
    """Return ``labels`` in the type of ``existing``, or raise. A later chunk of a file may have 7 in place of "007"."""
    label_type, existing_type = _get_label_type(labels), _get_label_type(existing)
    if not len(labels) or label_type == existing_type or "mixed" in (label_type, existing_type):
        return labels
    if {label_type, existing_type} == {"numbers", "booleans"} and labels.astype(float).isin([0, 1]).all():
        return labels.astype(existing.dtype)
    raise ValueError(
        f"The model's groups are {existing_type}, such as {format_items(existing, 3)}, but the new ones are "
        f"{label_type}, such as {format_items(labels, 3)}. Convert them to the same type."
    )


def _get_label_type(labels: pd.Index) -> str:
    if labels.inferred_type == "datetime64":
        return "timestamps" if labels.tz is None else "timestamps with a time zone"
    return LABEL_TYPES.get(labels.inferred_type, labels.inferred_type)
