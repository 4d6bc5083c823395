"""A covariance matrix in factor form (low rank plus diagonal), which avoids squaring it or storing it in full."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesrule._types import Array
from bayesrule.inputs.arrays import LabelledArray
from bayesrule.inputs.axes import Axes

# A dense matrix with this many rows takes 3.2 GB.
MAX_DENSE_ELEMENTS = 20_000
# An element whose conditional sd is under this fraction of its marginal sd is a function of the others, up to rounding.
SINGULARITY_TOLERANCE = 1e-14
# The asymmetry that is accepted in a user's matrix, on the scale of correlations. It allows for single precision.
SYMMETRY_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Covariance:
    """The matrix ``factor @ factor.T + diag(independent_sd**2)``.

    ``factor`` is (element, rank), and ``independent_sd`` is (element,). ``inverse_factor`` is the inverse of a square
    ``factor``, if that is already known.
    """

    factor: Array
    independent_sd: Array | None = None
    inverse_factor: Array | None = None

    @classmethod
    def from_sd(cls, sd: Array) -> Covariance:
        """Return the covariance of independent elements with standard deviations ``sd``."""
        return cls(np.empty((len(sd), 0)), sd)

    @classmethod
    def from_argument(cls, argument: LabelledArray, axes: Axes) -> Covariance:
        """Validate a user's scalar, diagonal or matrix, and align it with ``axes``."""
        if argument.require_finite().values.ndim < 2:
            return cls.from_sd(np.sqrt(argument.require_positive().align_axes(axes, "mu").values).ravel())
        try:
            lower = np.linalg.cholesky(read_symmetric_matrix(argument, axes, "mu"))
        except np.linalg.LinAlgError:
            raise ValueError(f"{argument.name} must be positive definite, but is not.") from None
        return cls(lower, inverse_factor=linalg.solve_triangular(lower, np.eye(len(lower)), lower=True))

    @property
    def normal_count(self) -> int:
        return self.factor.shape[1] + (0 if self.independent_sd is None else len(self.independent_sd))

    def std(self) -> Array:
        independent_variance = 0 if self.independent_sd is None else self.independent_sd**2
        return np.sqrt(np.vecdot(self.factor, self.factor) + independent_variance)

    def scale_deviations(self, multiplier: float) -> Covariance:
        """Return the covariance of ``multiplier`` times the vector."""
        return Covariance(
            self.factor * multiplier,
            None if self.independent_sd is None else self.independent_sd * multiplier,
            None if self.inverse_factor is None else self.inverse_factor / multiplier,
        )

    def take(self, index: Array) -> Covariance:
        """Return the covariance of the distinct elements at ``index``. A permutation keeps ``inverse_factor``."""
        is_permutation = len(index) == len(self.factor)
        return Covariance(
            self.factor[index],
            None if self.independent_sd is None else self.independent_sd[index],
            self.inverse_factor[:, index] if is_permutation and self.inverse_factor is not None else None,
        )

    def to_dense(self) -> Array:
        validate_dense_size(len(self.factor))
        matrix = self.factor @ self.factor.T
        if self.independent_sd is not None:
            matrix[np.diag_indices_from(matrix)] += self.independent_sd**2
        return matrix

    def from_normal(self, z: Array) -> Array:
        """Map standard normal variables (..., normal_count) to deviations (..., element) with this covariance."""
        rank = self.factor.shape[1]
        independent_term = 0 if self.independent_sd is None else z[..., rank:] * self.independent_sd
        return z[..., :rank] @ self.factor.T + independent_term

    def cholesky(self) -> Array:
        """Return the lower Cholesky factor, by a QR decomposition that does not form the covariance."""
        columns = self.factor if self.independent_sd is None else np.hstack([self.factor, np.diag(self.independent_sd)])
        upper = np.linalg.qr(columns.T, mode="r")
        diagonal = np.diag(upper)
        if len(upper) < len(columns) or (np.abs(diagonal) <= SINGULARITY_TOLERANCE * self.std()).any():
            raise ValueError(
                "This distribution has no joint density: some of its elements are exact functions of the others."
            )
        return upper.T * np.sign(diagonal)

    def compute_precision_factor(self) -> Array:
        """Return a square matrix P for which ``P.T @ P`` is the inverse covariance."""
        if self.inverse_factor is not None:
            return self.inverse_factor
        return linalg.solve_triangular(self.cholesky(), np.eye(len(self.factor)), lower=True)

    def compute_mahalanobis(self, deviation: Array) -> tuple[Array, float]:
        """Return the squared Mahalanobis norms of ``deviation`` (..., element), and half the log determinant."""
        sd = self.independent_sd
        if sd is None:
            precision_factor = self.compute_precision_factor()
            whitened = deviation @ precision_factor.T
            return np.vecdot(whitened, whitened), -float(np.linalg.slogdet(precision_factor)[1])
        # The norm is the residual of a ridge regression on the factor, which takes time linear in the elements.
        rank = self.factor.shape[1]
        q, r = np.linalg.qr(np.vstack([self.factor / sd[:, None], np.eye(rank)]))
        padded = np.concatenate([deviation / sd, np.zeros((*deviation.shape[:-1], rank))], axis=-1)
        residual = padded - (padded @ q) @ q.T
        return np.vecdot(residual, residual), float(np.log(sd).sum() + np.log(np.abs(np.diag(r))).sum())


def validate_dense_size(element_count: int) -> None:
    if element_count > MAX_DENSE_ELEMENTS:
        raise ValueError(
            f"A full covariance of {element_count:,} elements exceeds the limit of {MAX_DENSE_ELEMENTS:,}."
        )


def read_symmetric_matrix(argument: LabelledArray, axes: Axes, owner: str) -> Array:
    """Return a user's symmetric matrix, with its rows and columns aligned with ``axes``, those of ``owner``."""
    shape = argument.values.shape
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{argument.name} must be a square matrix, but has shape {shape}.")
    row_labels, column_labels = argument.axes.labels
    if not axes.is_labelled:
        axes = Axes.from_dim("row", axes.size, column_labels if shape[0] == axes.size else None)
    square = Axes(("row", "column"), shape, (column_labels if row_labels is None else row_labels, column_labels))
    matrix = (axes.rename_dims("row") + axes.rename_dims("column")).align_values(
        argument.name, argument.values, square, owner
    )
    scale = np.sqrt(np.abs(np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > SYMMETRY_TOLERANCE * np.outer(scale, scale)).any():
        raise ValueError(f"{argument.name} must be symmetric and positive definite, but is not symmetric.")
    return (matrix + matrix.T) / 2
