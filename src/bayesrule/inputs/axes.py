"""Dimension names and labels for plain NumPy arrays, and alignment by label."""

import itertools
import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayesrule._display import format_items
from bayesrule._types import Array, Value


@dataclass(frozen=True, eq=False)
class Axes:
    """The name, length and labels of each axis of an array. ``labels`` has None for an unlabelled axis.

    ``Axes()`` describes a scalar. Axes can be sliced, and concatenated with ``+``.
    """

    dims: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    labels: tuple[pd.Index | None, ...] = ()

    @classmethod
    def from_dim(cls, dim: str, length: int, labels: pd.Index | None = None) -> Axes:
        """Return the single axis of a vector."""
        return cls((dim,), (length,), (labels,))

    @classmethod
    def from_shape(cls, shape: tuple[int, ...], prefix: str = "dim") -> Axes:
        """Return unlabelled axes that are named ``<prefix>_0``, ``<prefix>_1``, and so on."""
        return cls(tuple(f"{prefix}_{axis}" for axis in range(len(shape))), shape, (None,) * len(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_labelled(self) -> bool:
        return any(labels is not None for labels in self.labels)

    def __add__(self, other: Axes) -> Axes:
        distinct_dims = tuple(f"{dim}_" if dim in other.dims else dim for dim in self.dims)
        return Axes(distinct_dims + other.dims, self.shape + other.shape, self.labels + other.labels)

    def __getitem__(self, key: slice) -> Axes:
        return Axes(self.dims[key], self.shape[key], self.labels[key])

    def rename_dims(self, *dims: str) -> Axes:
        return Axes(dims, self.shape, self.labels)

    def build_coords(self) -> dict[str, pd.Index]:
        """Return a flat index for each dimension: its labels, or else 0, 1, ..."""
        return {
            dim: pd.RangeIndex(length) if labels is None else labels.to_flat_index().rename(None)
            for dim, length, labels in zip(self.dims, self.shape, self.labels, strict=True)
        }

    def wrap_result(self, values: Array | float) -> Value:
        """Return a result in its public form: a float for a scalar, and otherwise a DataArray with a copy of it."""
        return self.to_data_array(np.array(values)) if self.dims else float(np.asarray(values).item())

    def to_data_array(self, values: Array) -> xr.DataArray:
        """Return ``values``, reshaped but not copied, as a DataArray with a coordinate for each labelled axis."""
        indexes = self.build_coords() if self.is_labelled else {}
        coords = {dim: indexes[dim] for dim, labels in zip(self.dims, self.labels, strict=True) if labels is not None}
        return xr.DataArray(values.reshape(self.shape), dims=self.dims, coords=coords or None)

    def format_element_names(self, name: str, max_count: int | None = None) -> list[str]:
        """Return names such as ``beta[price]`` for the first ``max_count`` elements, in C order."""
        if not self.dims:
            return [name]
        return [f"{name}[{subscript}]" for subscript in self.format_subscripts(max_count)]

    def format_subscripts(self, max_count: int | None = None) -> list[str]:
        """Return the comma-separated labels of each of the first ``max_count`` elements, in C order."""
        keys = itertools.product(*(labels[:max_count] for labels in self.build_coords().values()))
        return [", ".join(map(str, key)) for key in itertools.islice(keys, max_count)]

    def format_location(self, flat_index: int) -> str:
        """Return text such as " at row 3, column 'x'" for an error message. It is empty for a scalar."""
        phrases = []
        for axis, index in enumerate(np.unravel_index(flat_index, self.shape) if self.dims else ()):
            labels = self.labels[axis]
            phrases.append(
                f"{'column' if axis else 'row'} {index if labels is None else format_items([labels[index]])}"
            )
        return " at " + ", ".join(phrases) if phrases else ""

    def transpose(self, order: list[int]) -> Axes:
        """Return the axes at the indices in ``order``, which may omit some."""
        return Axes(
            tuple(self.dims[axis] for axis in order),
            tuple(self.shape[axis] for axis in order),
            tuple(self.labels[axis] for axis in order),
        )

    def has_same_order(self, other: Axes) -> bool:
        """Return whether every axis that is labelled in both has the same labels in the same order."""
        return all(
            labels is None or other_labels is None or labels.equals(align_levels(labels, other_labels))
            for labels, other_labels in zip(self.labels, other.labels, strict=False)
        )

    def adopt_labels(self, name: str, other: Axes, target_name: str) -> Axes:
        """Return these axes with the labels of ``other``, if they are unlabelled and have its shape.

        In an error message, ``other`` belongs to the argument ``name``, and these axes to ``target_name``.
        """
        if self.is_labelled or self.shape != other.shape:
            return self
        for labels in other.labels:
            _validate_positional_match(name, labels, target_name)
        return other.rename_dims(*self.dims)

    def align_values(self, name: str, values: Array, axes: Axes, target_name: str) -> Array:
        """Return ``values``, which lie along ``axes``, rearranged to lie along these axes. A scalar is broadcast.

        Dimensions are matched by name where they share one. Elements are matched by label where both sides have
        labels, and otherwise by position. An error message calls the values ``name``, and these axes ``target_name``.
        """
        if not axes.dims:
            return np.broadcast_to(values, self.shape)
        if len(axes.dims) != len(self.dims):
            raise ValueError(
                f"{name} has shape {axes.shape}, but {target_name} needs shape {self.shape} or one number."
            )
        if len(axes.dims) > 1:
            order = _match_names(axes.dims, self.dims)
            values, axes = values.transpose(order), axes.transpose(order)
        for axis, (target_labels, labels) in enumerate(zip(self.labels, axes.labels, strict=True)):
            if target_labels is None:
                _validate_positional_match(name, labels, target_name)
            elif labels is not None and not target_labels.equals(labels := align_levels(target_labels, labels)):
                values = values.take(match_labels(name, labels, target_name, target_labels), axis=axis)
        if values.shape != self.shape:
            raise ValueError(
                f"The lengths disagree: {name} has shape {values.shape}, but {target_name} has shape {self.shape}."
            )
        return values


def _match_names(names: Sequence[Hashable], target_names: Sequence[Hashable]) -> list[int]:
    """Return the index in ``names`` for each of ``target_names``. Names that are not shared are paired in order."""
    shared = {name for name in names if name is not None and names.count(name) == 1 == target_names.count(name)}
    if set(names) != set(target_names):  # default names such as dim_0 then identify nothing
        shared = {name for name in shared if not re.fullmatch(r"dim_\d+_*", str(name))}
    unmatched = (index for index, name in enumerate(names) if name not in shared)
    return [names.index(name) if name in shared else next(unmatched) for name in target_names]


def align_levels(target: pd.Index, labels: pd.Index) -> pd.Index:
    """Return ``labels`` with its levels in the order that ``target`` names them. pandas compares them by position."""
    if labels.nlevels == 1 or labels.nlevels != target.nlevels:
        return labels
    order = _match_names(list(labels.names), list(target.names))
    # reorder_levels would take these indices for the names of levels, if those are integers.
    return pd.MultiIndex(
        levels=[labels.levels[level] for level in order],
        codes=[labels.codes[level] for level in order],
        names=[labels.names[level] for level in order],
        verify_integrity=False,
    )


def mask_shared_labels(labels: pd.Index, other: pd.Index) -> Array:
    """Return ``labels.isin(other)``, which pandas supports only if both have the same number of levels."""
    labels, other = labels.to_flat_index(), other.to_flat_index()
    if other.dtype == object:  # Arrow strings cannot be compared with tuples
        labels = labels.astype(object)
    return labels.isin(other)


def is_subset(labels: pd.Index, other: pd.Index) -> bool:
    """Return whether every one of ``labels`` is in ``other``, with the levels of a MultiIndex matched by name."""
    return bool(mask_shared_labels(labels, align_levels(labels, other)).all())


def _validate_positional_match(name: str, labels: pd.Index | None, target_name: str) -> None:
    """Raise if ``labels`` are 0, 1, ... out of order, which is ambiguous against an unlabelled axis."""
    if labels is None or labels.dtype.kind not in "iu" or labels.is_monotonic_increasing:
        return
    if np.array_equal(np.sort(labels), np.arange(len(labels))):
        raise ValueError(
            f"{name} is labelled {format_items(labels)}, but {target_name} has no labels, so it could be matched by "
            "number or by position. To match by number, sort it by its labels. To match by position, pass a plain "
            "array."
        )


def match_labels(name: str, labels: pd.Index, target_name: str, target_labels: pd.Index) -> Array:
    """Return the index in ``labels`` of each of ``target_labels``. Raise unless both are unique and equal as sets."""
    for argument_name, index in ((name, labels), (target_name, target_labels)):
        if index.has_duplicates:
            raise ValueError(
                f"{name} cannot be matched to {target_name} by label: {argument_name} repeats "
                f"{format_items(index[index.duplicated()].unique())}. Make the labels unique, or pass plain arrays."
            )
    if labels.nlevels != target_labels.nlevels:
        labels, target_labels = labels.to_flat_index(), target_labels.to_flat_index()
    indices = labels.get_indexer(target_labels)
    if len(labels) != len(target_labels) or (indices < 0).any():
        raise ValueError(
            f"The labels of {name} and {target_name} disagree. "
            f"Missing from {name}: {format_items(target_labels[indices < 0])}. "
            f"Only in {name}: {format_items(labels[~mask_shared_labels(labels, target_labels)])}. Give both the same "
            "labels."
        )
    return indices
