"""Read a normal sample: its values, their groups, and any known sigma."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesrule._types import Array, Labels, Numbers
from bayesrule.inputs.arrays import LabelledArray, align_arrays, mask_complete_rows, read_array
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.groups import NO_LABELS, Groups
from bayesrule.models.families.gaussian import read_sigma
from bayesrule.models.families.grouping import Grouping
from bayesrule.posteriors.gaussian.statistics import Statistics


@dataclass(frozen=True, eq=False)
class Observations:
    """Complete rows. ``sigma`` is each row's, or None if it was not given.

    If it was given as one number or by group, that is also in ``shared_sigma`` or ``group_sigma``, for groups that
    have no rows.
    """

    y: LabelledArray
    grouping: Grouping
    dropped: int
    sigma: Array | None
    shared_sigma: float
    group_sigma: pd.Series | None

    @classmethod
    def from_arguments(
        cls, y: Numbers, sigma: Numbers | None, groups: Labels | None, missing: str, known_groups: pd.Index = NO_LABELS
    ) -> Observations:
        """Align the arguments of ``NormalMeanModel`` by row. ``known_groups`` are the labels that it already has."""
        values, known_sigma = read_array("y", y).to_column(), read_sigma(sigma)
        if not values.axes.dims:
            values = LabelledArray("y", values.values[None], Axes.from_dim("obs", 1))
        shared_sigma = float(known_sigma.values) if known_sigma is not None and not known_sigma.axes.dims else np.nan
        membership, labels, group_sigma = LabelledArray("groups", np.zeros(()), Axes()), None, None
        if groups is not None:
            parsed_groups = Groups.from_column(groups, known_groups)
            values, membership = align_arrays(values, parsed_groups.codes)
            parsed_groups, labels = replace(parsed_groups, codes=membership), parsed_groups.labels
            if known_sigma is not None and parsed_groups.is_group_indexed(sigma, known_sigma, known_groups):
                group_sigma = pd.Series(known_sigma.values.copy(), index=known_sigma.axes.labels[0])
                known_sigma = parsed_groups.expand_values(known_sigma)
        values, membership, *noise = align_arrays(values, membership, *([] if known_sigma is None else [known_sigma]))
        keep = mask_complete_rows(missing, values, membership, *noise)
        grouping = Grouping(membership.select_rows(keep).values.astype(np.intp), labels)
        return cls(
            y=values.select_rows(keep),
            grouping=grouping if keep is None else grouping.drop_empty_groups(),
            dropped=values.axes.size - len(grouping.codes),
            sigma=noise[0].select_rows(keep).values if noise else None,
            shared_sigma=shared_sigma,
            group_sigma=group_sigma,
        )

    def compute_group_sigma(self) -> Array:
        """Return the sigma of each group, or NaN where it differs between the group's observations."""
        if self.group_sigma is not None:
            return self.group_sigma.reindex(self.grouping.labels).to_numpy()
        by_group, codes = np.full(self.grouping.axes.size, self.shared_sigma), self.grouping.codes
        if np.isnan(self.shared_sigma):
            by_group[codes] = self.sigma
            differs = by_group[codes] != self.sigma
            by_group[codes[differs]] = np.nan
        return by_group

    def compute_statistics(self) -> Statistics:
        """Return the sufficient statistics of each group."""
        ones = np.broadcast_to(1.0, (self.y.axes.size, 1))
        weight = ones[:, 0] if self.sigma is None else 1 / self.sigma
        if self.grouping.labels is None:
            return Statistics.from_rows(ones, self.y.values, weight)
        no_columns, codes = ones[:, :0], self.grouping.codes
        return Statistics.from_groups(no_columns, self.y.values, weight, codes, self.grouping.axes.size).add_intercept()
