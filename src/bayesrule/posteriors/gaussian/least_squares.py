"""Least squares for a batch of regressions, by QR with one step of iterative refinement.

A Gaussian prior enters as pseudo-observations: further rows under those of the data.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.families.special import LOG_2PI
from bayesrule.posteriors.gaussian.rank import invert_factor
from bayesrule.posteriors.gaussian.statistics import Statistics

# The square of a larger number overflows, and that of a number below its reciprocal underflows.
MAX_MAGNITUDE = 1e150
# A residual within this fraction of the magnitude of its terms is rounding error.
RESIDUAL_ROUNDING_ERROR = 4 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """``precision_factor @ (coefficients - mu)`` is standard normal, times sigma if that is unknown.

    ``mu`` is (group, coefficient), and the factor is (group, row, coefficient). An unknown sigma has a density
    proportional to ``sigma**(-2 * shape - 1) * exp(-rate / sigma**2)``. A flat prior has no rows and a rate of zero.
    """

    mu: Array
    precision_factor: Array
    shape: Array | None = None
    rate: Array | None = None

    @classmethod
    def create_flat(cls, group_count: int, width: int) -> GaussianPrior:
        """Return a flat prior on ``width`` coefficients per group, with sigma known."""
        return cls(mu=np.zeros((group_count, width)), precision_factor=np.zeros((group_count, 0, width)))

    @property
    def row_count(self) -> int:
        return self.precision_factor.shape[1]

    def take(self, groups: Array) -> GaussianPrior:
        """Reorder or repeat groups."""
        fields = (self.mu, self.precision_factor, self.shape, self.rate)
        return GaussianPrior(*(field[groups] for field in fields if field is not None))

    def compute_log_constant(self) -> Array:
        """Return each group's log normalising constant over coefficients and log(sigma). A flat factor adds none."""
        constant = np.zeros(len(self.mu))
        if self.row_count:
            constant += np.linalg.slogdet(self.precision_factor)[1] - self.row_count * LOG_2PI / 2
        if self.shape is not None and self.rate is not None and self.rate.all():
            constant += np.log(2) + self.shape * np.log(self.rate) - special.gammaln(self.shape)
        return constant


@dataclass(frozen=True, eq=False)
class Fit:
    """Given sigma, each group's coefficients are ``mean + sigma * inverse_factor @ z``, for standard normals z.

    That matrix is the inverse of the triangular ``precision_factor``. ``residual_norm`` is the Euclidean norm of the
    residuals. ``term_magnitude`` is the sum of the norms of the terms that cancel in them, and sets their rounding.
    """

    mean: Array
    precision_factor: Array
    inverse_factor: Array
    residual_norm: Array
    term_magnitude: Array

    @property
    def is_exact(self) -> Array:
        """A mask of the groups whose residuals are only rounding error."""
        return self.residual_norm <= RESIDUAL_ROUNDING_ERROR * self.term_magnitude

    @property
    def log_determinant(self) -> Array:
        """The log of the absolute determinant of each ``precision_factor``."""
        return np.log(np.abs(np.diagonal(self.precision_factor, axis1=1, axis2=2))).sum(axis=1)


def stack_rows(prior: GaussianPrior, data: Statistics, centre: Array) -> Array:
    """Return the data's rows above the prior's, as (group, row, column), with the residual at ``centre`` last."""
    prior_residual = np.vecdot(prior.precision_factor, (prior.mu - centre)[:, None])
    prior_rows = np.concatenate([prior.precision_factor, prior_residual[..., None]], axis=-1)
    return np.concatenate([data.compute_centred_rows(centre), prior_rows], axis=1)


def fit_least_squares(prior: GaussianPrior, data: Statistics, get_names: Callable[[], list[str]]) -> Fit:
    """Return the fit of each group. ``get_names`` returns the names of the coefficients, for an error message."""
    width = data.width
    rows = stack_rows(prior, data, np.zeros(prior.mu.shape))
    magnitudes = np.einsum("gij->gj", np.abs(rows))  # of each column; max() and sum() are slow on so short an axis
    if not ((magnitudes < MAX_MAGNITUDE) & ((magnitudes > 1 / MAX_MAGNITUDE) | (magnitudes == 0))).all():
        raise ValueError("Values beyond 1e±150 cannot be squared in floating point. Change the units of the data.")
    triangle = np.linalg.qr(rows, mode="r")
    factor = triangle[:, :width, :width]
    inverse_factor = invert_factor(factor, data.count, get_names, is_prior_flat=not prior.row_count)
    mean = _solve_triangular(factor, triangle[:, :width, width])
    # Iterative refinement recovers the digits that are lost to large values of y.
    refined_triangle = np.linalg.qr(stack_rows(prior, data, mean), mode="r")
    mean = mean + _solve_triangular(factor, refined_triangle[:, :width, width])
    column_norms = np.sqrt(np.einsum("gij,gij->gj", triangle, triangle))
    term_magnitude = np.vecdot(column_norms[:, :-1], np.abs(mean)) + column_norms[:, -1]
    return Fit(mean, factor, inverse_factor, np.abs(refined_triangle[:, width, width]), term_magnitude)


def _solve_triangular(factor: Array, rhs: Array) -> Array:
    # LU of a triangular matrix never pivots, so this is back substitution, vectorised over the groups.
    return rhs / factor[:, 0] if factor.shape[1] == 1 else np.linalg.solve(factor, rhs[..., None])[..., 0]
