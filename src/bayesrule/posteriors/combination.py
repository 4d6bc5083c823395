"""The joint distribution of linear combinations of Gaussian coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.covariance import Covariance
from bayesrule.distributions.families.continuous import Normals, StudentTs
from bayesrule.distributions.families.labelling import label_marginals
from bayesrule.distributions.families.multivariate import MvNormal, MvStudentT
from bayesrule.inputs.axes import Axes


@dataclass(frozen=True, eq=False)
class LinearCombination:
    """The distribution of ``mean + factor @ z``, for standard normals z and a sparse ``factor`` (row, normal).

    With an unknown noise scale, each row is instead a Student t with ``nu`` degrees of freedom, and rows with the same
    ``noise_group`` have the same scale.
    """

    mean: Array
    factor: Any
    nu: Array | None = None
    noise_group: Array | None = None

    def compute_marginals(self) -> Normals | StudentTs:
        """Return the marginal of each row."""
        scale = np.sqrt(self.factor.multiply(self.factor).sum(axis=1))
        return Normals(self.mean, scale) if self.nu is None else StudentTs(self.nu, self.mean, scale)

    def build_distribution(self, axes: Axes) -> Distribution:
        """Return the joint distribution of the rows. Its family is univariate if they are independent."""
        columns, rows_per_column = np.unique(self.factor.tocoo().col, return_counts=True)
        has_common_noise = self.noise_group is not None and len(np.unique(self.noise_group)) < axes.size
        if rows_per_column.max() == 1 and not has_common_noise:
            return label_marginals(self.compute_marginals(), axes)
        covariance = Covariance(self.factor[:, columns].toarray())
        if self.nu is None or self.noise_group is None:
            return MvNormal.from_dispersion(self.mean, covariance, axes)
        _, first_rows, block = np.unique(self.noise_group, return_index=True, return_inverse=True)
        return MvStudentT.from_dispersion(self.nu[first_rows], self.mean, covariance, axes, block)
