"""The parameters that are integrated numerically.

Their *points* are PyMC's unconstrained coordinates, as (point, coordinate). They have more *values* than coordinates if
some values are functions of the others, as the last component of a simplex is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.bijectors import Bijector
from bayesrule.numerics.lattice.charts import Chart, CholeskyChart, CholeskyRow
from bayesrule.numerics.lattice.modes import compute_flat_log_density

# A logarithm or a logit can be this large before the square of its value, or of the reciprocal, overflows.
MAX_LOG_COORDINATE = 200.0


@dataclass(frozen=True, eq=False)
class IntegratedParameters:
    """The integrated parameters of a model.

    Attributes
    ----------
    names, determined
        For each value, its name and whether it is a function of the others.
    bijectors
        For each coordinate, the map to its value, or None if its transform involves other coordinates.
    to_values, to_points
        The maps from (point, coordinate) to (point, value), and back.
    compute_log_density
        The model's log density at points, without the terms of the conjugate block.
    candidates
        Points from the prior, at which the mode search starts.
    steps_per_point
        The approximate cost of one evaluation.
    has_proper_priors
        Whether all priors are proper, including those of the block.
    cholesky_rows
        The coordinates that form rows of Cholesky factors.
    compute_log_prior
        The log prior at points. It only limits the range that is scanned for modes.
    """

    names: list[str]
    determined: Array
    bijectors: list[Bijector | None]
    to_values: Callable[[Array], Array]
    to_points: Callable[[Array], Array]
    compute_log_density: Callable[[Array], Array]
    candidates: Array
    steps_per_point: int
    has_proper_priors: bool
    cholesky_rows: tuple[CholeskyRow, ...] = ()
    compute_log_prior: Callable[[Array], Array] = compute_flat_log_density

    @property
    def size(self) -> int:
        """The number of values."""
        return len(self.names)

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return len(self.bijectors)

    @cached_property
    def chart(self) -> Chart:
        """The coordinate system in which the density is integrated."""
        return CholeskyChart(self.cholesky_rows) if self.cholesky_rows else Chart()

    @cached_property
    def chart_bijectors(self) -> list[Bijector | None]:
        """``bijectors``, with None for the coordinates that ``chart`` changes."""
        changed_axes = {axis for row in self.cholesky_rows for axis in (row.diagonal, *row.off_diagonal)}
        return [None if axis in changed_axes else bijector for axis, bijector in enumerate(self.bijectors)]

    @cached_property
    def bounds(self) -> Array:
        """The maximum absolute value of each chart coordinate at which the density can be computed."""
        is_identity = [bijector is not None and bijector.base == "identity" for bijector in self.chart_bijectors]
        # A coordinate without a bijector may be a location, as the first of some ordered cutpoints is.
        lacks_bijector = [bijector is None for bijector in self.bijectors]
        return np.where(np.logical_or(is_identity, lacks_bijector), np.inf, MAX_LOG_COORDINATE)
