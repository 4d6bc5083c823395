"""Select elements of an array by label, as xarray's ``sel`` does."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.inputs.arrays import read_array, unwrap_scalar
from bayesrule.inputs.axes import Axes


@dataclass(frozen=True, eq=False)
class Selection:
    """``axes`` are those of the selected elements, and ``index`` has the flat index of each in the original array."""

    index: Array
    axes: Axes

    @classmethod
    def from_labels(cls, axes: Axes, indexers: Mapping[str, Any]) -> Selection:
        """Select from an array along ``axes``. One label drops its dimension. A list, a slice or a mask keeps it."""
        if unknown := [dim for dim in indexers if dim not in axes.dims]:
            raise ValueError(
                f"There is no dimension {format_items(unknown)}. The dimensions are: {format_items(axes.dims)}."
            )
        indices, selected_axes = list[Array](), Axes()
        for axis, (dim, labels) in enumerate(axes.build_coords().items()):
            if dim not in indexers:
                indices.append(np.arange(len(labels)))
                selected_axes += axes[axis : axis + 1]
            elif _is_single_label(indexers[dim], labels):
                indices.append(find_label_indices([unwrap_scalar(indexers[dim])], labels, dim))
            else:
                indices.append(_resolve_indexer(indexers[dim], axes[axis : axis + 1]))
                selected_axes += Axes.from_dim(dim, len(indices[-1]), labels[indices[-1]])
        return cls(np.arange(axes.size).reshape(axes.shape)[np.ix_(*indices)].ravel(), selected_axes)


def find_label_indices(keys: list[Any], labels: pd.Index, source_name: str) -> Array:
    """Return the index of each key in ``labels``, which belong to ``source_name``. Each must match exactly once."""
    matches = [_find_matches(key, labels) for key in keys]
    if missing := [key for key, indices in zip(keys, matches, strict=True) if not len(indices)]:
        raise ValueError(f"{source_name} has no label {format_items(missing)}. It has {format_items(labels)}.")
    if repeated := [key for key, indices in zip(keys, matches, strict=True) if len(indices) > 1]:
        raise ValueError(
            f"{source_name} has several labels that match {format_items(repeated)}. Give a unique label in full."
        )
    return np.array([indices[0] for indices in matches], dtype=int)


def _find_matches(key: Any, labels: pd.Index) -> Array:
    if not isinstance(key, Hashable) or key not in labels:
        return np.empty(0, dtype=int)
    location = labels.get_loc(key)  # an integer, a slice or a mask
    return np.array([location]) if np.isscalar(location) else np.arange(len(labels))[location]


def _is_single_label(key: Any, labels: pd.Index) -> bool:
    if isinstance(key, tuple):
        return isinstance(labels[0], tuple)
    return not isinstance(key, slice) and not pd.api.types.is_list_like(unwrap_scalar(key))


def _resolve_indexer(key: Any, axis: Axes) -> Array:
    """Return the indices along one ``axis`` that a slice, a mask or a list of labels selects."""
    ((dim, labels),) = axis.build_coords().items()
    if isinstance(key, slice):
        try:  # a slice of labels includes its end, and one of positions does not
            indices = np.arange(len(labels))[
                labels.slice_indexer(key.start, key.stop, key.step) if axis.is_labelled else key
            ]
        except KeyError, TypeError:
            raise ValueError(f"The ends of {key} are not labels of {dim}. It has {format_items(labels)}.") from None
    elif len(key) and all(isinstance(item, bool | np.bool_) for item in unwrap_scalar(key)):
        if labels.dtype == bool and not hasattr(key, "dtype"):
            raise ValueError(f"{key} could be labels of {dim}, or a mask. Pass one label, or a mask as an array.")
        indices = np.flatnonzero(read_array("The mask", key).align_axes(axis, dim).values)
    else:
        indices = find_label_indices(list(unwrap_scalar(key)), labels, dim)
    if not len(indices):
        raise ValueError(f"Nothing is selected along {dim}. It has {format_items(labels)}.")
    if (is_repeat := pd.Index(indices).duplicated()).any():
        raise ValueError(
            f"{format_items(labels[indices[is_repeat]])} is selected twice along {dim}. Name each label once."
        )
    return indices
