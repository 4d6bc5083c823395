"""Read the data of a count model: counts, each with a size, which is a number of trials or an exposure."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesrule._display import format_items
from bayesrule._types import Array, Labels, Numbers
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.noise_priors import Flat
from bayesrule.inputs.arrays import LabelledArray, align_arrays, mask_complete_rows, read_array
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.groups import Groups
from bayesrule.inputs.totals import build_total_error, find_count_total
from bayesrule.models.families.grouping import Grouping, get_group_labels
from bayesrule.models.priors.by_group import align_group_prior, is_shared


@dataclass(frozen=True, eq=False)
class Argument:
    """The name of an argument, and the value that the user passed."""

    name: str
    value: Numbers

    def to_column(self) -> LabelledArray:
        return read_array(self.name, self.value).to_column()


@dataclass(frozen=True, eq=False)
class CountRows:
    """Complete rows of ``counts`` and ``sizes``. ``codes`` has the index of each row's group along ``groups``.

    ``prior`` has an element for each group. ``is_pooled`` is false if each group has one row, in the order of
    ``groups``. In an update, ``old_indices`` has each group's index in the previous model, or -1 if it is new.
    """

    counts: LabelledArray
    sizes: LabelledArray
    codes: Array
    groups: Axes
    prior: Any
    dropped: int
    is_pooled: bool
    old_indices: Array | None = None

    @property
    def axes(self) -> Axes:
        """The axes of the observed variable."""
        return self.counts.axes.rename_dims("obs") if self.is_pooled else self.groups

    def validate_no_total(self, allow_equal_sizes: bool) -> None:
        """Raise if a row or a new group is the total of the others. See ``find_count_total``."""
        counts, sizes = self.counts.values.ravel(), self.sizes.values.ravel()
        if self.is_pooled:
            index = find_count_total(self.counts.axes.labels[0], counts, sizes, allow_equal_sizes)
            if index is not None:
                raise build_total_error("row", get_group_labels(self.counts.axes)[index], self.counts.name)
        labels = get_group_labels(self.groups)
        if not self.groups.dims or labels.dtype.kind != "O":
            return
        group_counts, group_sizes = (np.bincount(self.codes, values, len(labels)) for values in (counts, sizes))
        index = find_count_total(labels, group_counts, group_sizes, allow_equal_sizes)
        if index is not None and (self.old_indices is None or self.old_indices[index] < 0):
            raise build_total_error("group", labels[index], self.counts.name)


def read_group_counts(
    count_argument: Argument, size_argument: Argument, prior: Flat | Distribution, missing: str
) -> CountRows:
    """Read the data of a new model in which each count is a group. A dropped row drops its group."""
    counts, sizes = align_arrays(count_argument.to_column(), size_argument.to_column())
    groups = counts.axes
    if isinstance(prior, Distribution) and not is_shared(prior):
        if prior.axes.shape[1:] == (1,):
            prior = prior.take(np.arange(prior.axes.size), prior.axes[:1])
        groups = groups.adopt_labels("prior", prior.axes, counts.name) if groups.dims else prior.axes
    if not groups.size:
        raise ValueError(f"{counts.name} is empty. For a model with no data, use {counts.name}=0 and {sizes.name}=0.")
    if len(groups.dims) > 1:
        raise ValueError(f"prior must have one distribution for each group, but has shape {groups.shape}.")
    if groups.dims and (labels := groups.labels[0]) is not None and labels.has_duplicates:
        raise ValueError(
            f"{counts.name} repeats the label {format_items(labels[labels.duplicated()], 1)}. "
            "Sum each group first, or pass the labels as groups=."
        )
    counts, sizes = counts.align_axes(groups, "the prior"), sizes.align_axes(groups, "the prior")
    mask = mask_complete_rows(missing, counts, sizes)
    counts, sizes = counts.select_rows(mask), sizes.select_rows(mask)
    kept = counts.axes.rename_dims("group") if groups.dims else Axes()
    if not kept.size:
        raise ValueError(f"Every row of {counts.name} has a missing value, so the model would have no variables.")
    if mask is None or is_shared(prior):
        prior = align_group_prior(prior, kept)
    elif isinstance(prior, Distribution):
        prior = align_group_prior(prior, groups).take(np.flatnonzero(mask), kept)
    return CountRows(counts, sizes, np.arange(kept.size), kept, prior, groups.size - kept.size, is_pooled=False)


def read_group_update(
    count_argument: Argument, size_argument: Argument, groups: Axes, prior: Any, missing: str
) -> CountRows:
    """Read an update that has one count for each of the model's ``groups``."""
    counts, sizes = align_arrays(count_argument.to_column(), size_argument.to_column())
    counts, sizes = counts.align_axes(groups, "the model"), sizes.align_axes(groups, "the model")
    mask, indices = mask_complete_rows(missing, counts, sizes), np.arange(groups.size)
    codes = indices if mask is None else indices[mask]
    dropped = groups.size - len(codes)
    return CountRows(
        counts.select_rows(mask),
        sizes.select_rows(mask),
        codes,
        groups,
        prior,
        dropped,
        is_pooled=False,
        old_indices=indices,
    )


def read_pooled_rows(
    count_argument: Argument,
    size_argument: Argument,
    groups: Labels | None,
    prior: Any,
    missing: str,
    existing: Axes | None = None,
) -> CountRows:
    """Read rows that share the rate of their group, or all have one rate. An update has the ``existing`` groups."""
    counts, sizes = count_argument.to_column(), size_argument.to_column()
    if not counts.axes.dims:
        counts = LabelledArray(counts.name, counts.values[None], Axes.from_dim("obs", 1))
    codes, labels = LabelledArray("groups", np.zeros(()), Axes()), None
    are_sizes_by_group = isinstance(size_argument.value, Mapping)
    if groups is not None:
        old_labels = get_group_labels(existing or Axes()).to_flat_index()
        row_groups = Groups.from_column(groups, old_labels)
        counts, codes = align_arrays(counts, row_groups.codes)
        labels = row_groups.labels
        are_sizes_by_group = replace(row_groups, codes=codes).is_group_indexed(size_argument.value, sizes, old_labels)
    if are_sizes_by_group:
        raise ValueError(
            f"{sizes.name} is given by label, but {counts.name} has one value per row. Give {sizes.name} for each row, "
            f"or give {counts.name} as a dict of each group's total and leave out groups."
        )
    counts, sizes, codes = align_arrays(counts, sizes, codes)
    mask = mask_complete_rows(missing, counts, sizes, codes)
    grouping = Grouping(codes.select_rows(mask).values.astype(np.intp), labels)
    if mask is not None:
        grouping = grouping.drop_empty_groups()
    grouping, old_indices = (
        (grouping.add_prior_groups(prior), None) if existing is None else grouping.merge_groups(existing)
    )
    return CountRows(
        counts.select_rows(mask),
        sizes.select_rows(mask),
        grouping.codes,
        grouping.axes,
        prior=align_group_prior(prior, grouping.axes),
        dropped=counts.axes.size - len(grouping.codes),
        is_pooled=True,
        old_indices=old_indices,
    )
