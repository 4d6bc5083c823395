"""Read a vector with a number for each category, or a table of such vectors with a row for each group."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Numbers
from bayesrule.inputs.arrays import LabelledArray, is_column, read_array
from bayesrule.inputs.axes import Axes, mask_shared_labels
from bayesrule.inputs.labels import validate_distinct_labels
from bayesrule.inputs.totals import build_total_error, find_total

CATEGORY, GROUP = "category", "group"


def read_category_array(name: str, value: Numbers, min_categories: int = 2) -> LabelledArray:
    """Return the argument ``name`` with the dimensions (category,) or (group, category).

    It needs at least ``min_categories`` categories. If that is 0, it may be a scalar, or have two or more.
    """
    if isinstance(value, Mapping) and any(map(is_column, value.values())):
        raise ValueError(
            f"The keys of {name} could name groups or categories. Pass a data frame with a row for each group: "
            'pd.DataFrame(d) if the keys are categories, or pd.DataFrame.from_dict(d, orient="index") if they are '
            "groups."
        )
    try:
        array = read_array(name, value)
    except TypeError as error:
        raise TypeError(
            f"{error} To count labels, use pandas: value_counts(), or crosstab() by group. For a column of labels "
            "beside one of counts, pass dict(zip(labels, counts))."
        ) from None
    if not array.axes.dims and not min_categories:
        return array
    if array.values.ndim == 2 and (array.axes.dims[0] == CATEGORY or array.axes.dims[1] == GROUP):
        array = array.transpose([1, 0])
    if array.axes.shape[1:] == (1,) and min_categories != 1:  # one category is too few, so the rows are the categories
        array = array.to_column()
    if array.values.ndim not in (1, 2) or array.axes.shape[-1] < (min_categories or 2) or not array.axes.size:
        raise ValueError(
            f"{name} must have a number for each of two or more categories, or be a table with a row for each group, "
            f"but has shape {array.axes.shape}."
        )
    axes = array.axes.rename_dims(*(GROUP, CATEGORY)[-array.values.ndim :])
    for dim, labels in zip(axes.dims, axes.labels, strict=True):
        if labels is not None:
            _validate_unique_labels(name, dim, labels)
    return LabelledArray(name, array.values, axes)


def _validate_unique_labels(name: str, dim: str, labels: pd.Index) -> None:
    if labels.has_duplicates:
        raise ValueError(
            f"{name} repeats the {dim} {format_items(labels[labels.duplicated()], 1)}. Sum its rows first."
        )
    declared = labels.categories if isinstance(labels, pd.CategoricalIndex) else ()
    validate_distinct_labels(name, labels.to_flat_index(), "count a pandas Categorical that has both", declared)


def read_category_counts(value: Numbers, min_categories: int = 2) -> LabelledArray:
    """Read the argument ``counts`` as ``read_category_array`` does. A MultiIndex or a margin of totals is an error."""
    if isinstance(value, pd.Series) and value.index.nlevels > 1:
        raise ValueError(
            "counts has a MultiIndex, whose first level could name groups or be part of each category. For one row "
            "per group, pass counts.unstack(fill_value=0). For one category per cell, pass "
            "counts.set_axis(counts.index.to_flat_index())."
        )
    counts = read_category_array("counts", value, min_categories)
    for axis, labels in enumerate(counts.axes.labels):
        if labels is not None and (index := find_total(labels, np.moveaxis(counts.values, axis, 0))) is not None:
            raise build_total_error(counts.axes.dims[axis], labels[index], counts.name)
    return counts


def has_data_dependent_order(value: Numbers, counts: LabelledArray) -> bool:
    """Return whether the data may have set the order of the categories, as in ``value_counts()`` or a ``Counter``.

    ``counts`` was read from the user's ``value``.
    """
    labels = counts.axes.labels[-1]
    if labels is None or labels.is_monotonic_increasing:
        return False
    return isinstance(value, pd.Series | Counter) or labels.dtype.kind in "iu"


def require_category_labels(array: LabelledArray, axes: Axes, example: str) -> None:
    """Raise if ``array`` varies by category but has no labels to match to ``axes``. ``example`` shows the remedy."""
    is_positional = bool(array.axes.dims) and array.axes.labels[-1] is None
    if is_positional and (array.values != array.values[..., :1]).any():
        raise ValueError(
            f"The categories, {format_items(axes.build_coords()[CATEGORY])}, are out of sorted order, so {array.name} "
            f"cannot be matched to them by position. Give it by label, as in {example}."
        )


def align_counts(counts: LabelledArray, target: Axes) -> LabelledArray:
    """Return ``counts`` aligned to ``target``, which has as many axes, with a zero for each label that they lack."""
    values, axes = counts.values, counts.axes
    for axis, (labels, target_labels) in enumerate(zip(axes.labels, target.labels, strict=True)):
        if labels is None or target_labels is None:
            continue
        if len(unobserved := target_labels[~mask_shared_labels(target_labels, labels)]):
            values = np.insert(values, [len(labels)] * len(unobserved), 0.0, axis=axis)
            extended = Axes.from_dim(axes.dims[axis], values.shape[axis], labels.append(unobserved))
            axes = axes[:axis] + extended + axes[axis + 1 :]
    return LabelledArray(counts.name, values, axes).align_axes(target, "the model")
