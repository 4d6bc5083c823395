"""Assign rows to a model's groups, to which a labelled prior or an update may add."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.noise_priors import Flat
from bayesrule.inputs.axes import Axes, is_subset
from bayesrule.inputs.groups import NO_LABELS
from bayesrule.models.priors.by_group import get_prior_group_labels, is_shared


@dataclass(frozen=True, eq=False)
class Grouping:
    """``codes`` has the index of each row's group in ``labels``, which is None in a model without groups."""

    codes: Array
    labels: pd.Index | None

    @property
    def axes(self) -> Axes:
        return Axes() if self.labels is None else Axes.from_dim("group", len(self.labels), self.labels)

    def _recode_rows(self, labels: pd.Index) -> Grouping:
        """Return the same rows as indices into ``labels``, which must include every row's group."""
        return Grouping(labels.get_indexer(self.labels)[self.codes], labels)

    def drop_empty_groups(self) -> Grouping:
        return self if self.labels is None else self._recode_rows(self.labels[np.unique(self.codes)])

    def add_prior_groups(self, prior: Flat | Distribution) -> Grouping:
        """Return the grouping of a new model, which includes any groups without data that a labelled prior names."""
        if self.labels is None:
            return self
        prior_labels, grouping = get_prior_group_labels(prior), self
        if prior_labels is not None and is_subset(self.labels, prior_labels) and prior_labels.is_unique:
            grouping = self._recode_rows(_merge_labels(self.labels, prior_labels))
        if prior_labels is None and not is_shared(prior) and (np.diff(pd.unique(self.codes)) < 0).any():
            raise ValueError(
                "The groups first appear out of sorted order, so a prior given by position is ambiguous. "
                "Give it by label, as a dict with a prior for each group."
            )
        if not grouping.axes.size:
            raise ValueError("groups is empty, so the model would have no variables.")
        return grouping

    def merge_groups(self, existing: Axes) -> tuple[Grouping, Array]:
        """Return the grouping of an updated model, and each group's index along ``existing``, or -1 if it is new."""
        if self.labels is None:
            return self, np.zeros(1, dtype=int)
        old_labels = get_group_labels(existing)
        labels = old_labels if is_subset(self.labels, old_labels) else _merge_labels(old_labels, self.labels)
        return self._recode_rows(labels), old_labels.get_indexer(labels)


def get_group_labels(groups: Axes) -> pd.Index:
    """Return the labels of the first axis, or 0, 1, ... Unlike coordinates, they keep a MultiIndex's level names."""
    if not groups.dims:
        return NO_LABELS
    return pd.RangeIndex(groups.size) if groups.labels[0] is None else groups.labels[0]


def _merge_labels(first: pd.Index, second: pd.Index) -> pd.Index:
    """Return the sorted union, as a MultiIndex if either is one and every label fits it."""
    union = pd.factorize(first.to_flat_index().append(second.to_flat_index()), sort=True)[1]
    for labels in (first, second):
        # Without level names, the levels of a later Series would be matched to the tuples by position.
        if labels.nlevels > 1 and all(isinstance(label, tuple) and len(label) == labels.nlevels for label in union):
            return pd.MultiIndex.from_tuples(union, names=labels.names)
    return union
