"""Distributions of vectors with dependent elements: their base class, and the multivariate normal and Student t."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import special

from bayesrule._display import format_numbers
from bayesrule._types import Array, Numbers, Value
from bayesrule.distributions.arguments import align_values
from bayesrule.distributions.base import Distribution, Parameter
from bayesrule.distributions.covariance import Covariance
from bayesrule.distributions.families.continuous import Normals, StudentTs
from bayesrule.distributions.families.gammas import build_sqrt_inverse_gammas
from bayesrule.distributions.families.special import LOG_2PI
from bayesrule.distributions.families.univariate import Normal, StudentT
from bayesrule.inputs.arrays import LabelledArray, align_arrays, read_array, read_number
from bayesrule.inputs.axes import Axes

# With more elements, ``repr`` and ``==`` use the marginal scales, to avoid forming a large matrix.
MAX_REPR_ELEMENTS = 1000


def align_location_and_dispersion(mu: LabelledArray, dispersion: LabelledArray) -> tuple[Array, Covariance, Axes]:
    """Align ``mu`` with a scalar, diagonal or matrix of variances. Return both, and the axes of the elements."""
    column_axes = dispersion.axes[-1:]
    location = align_arrays(
        mu.require_finite().to_column(), LabelledArray(dispersion.name, np.zeros(column_axes.shape), column_axes)
    )[0]
    axes = location.axes.rename_dims("dim_0") if location.axes.dims == ("dim_1",) else location.axes
    return location.values.flatten(), Covariance.from_argument(dispersion, axes), axes


def label_matrix(matrix: Array, axes: Axes) -> xr.DataArray:
    """Label the rows and the columns of ``matrix`` by ``axes``. The names of the column dimensions end in ``_bis``."""
    axes = axes if axes.dims else Axes.from_shape((1,))
    return (axes + axes.rename_dims(*(f"{dim}_bis" for dim in axes.dims))).to_data_array(matrix)


class MultivariateDistribution(Distribution):
    """A distribution with a known covariance matrix, whose elements are dependent unless a subclass says otherwise."""

    @property
    def is_independent(self) -> bool:
        return False

    @abstractmethod
    def compute_covariance(self) -> Array: ...

    def cov(self) -> xr.DataArray:
        """The covariance matrix. That of a Student t needs more than two degrees of freedom."""
        return label_matrix(self.compute_covariance(), self.axes)


class Subset(MultivariateDistribution):
    """Some elements of a multivariate distribution, whose joint distribution is in no parametric family.

    ``rvs`` is joint, and every other method is per element.
    """

    _parent: MultivariateDistribution
    _index: Array

    def __init__(self, parent: MultivariateDistribution, index: Array, axes: Axes) -> None:
        self._set_attributes(marginals=parent.marginals.take(index), axes=axes, _parent=parent, _index=index)

    def select_elements(self, index: Array, axes: Axes) -> Distribution:
        return self._parent.select_elements(self._index[index], axes)

    @property
    def normal_count(self) -> int:
        return self._parent.normal_count

    def from_normal(self, z: Array) -> Array:
        return self._parent.from_normal(z)[..., self._index]

    def compute_covariance(self) -> Array:
        return self._parent.compute_covariance()[np.ix_(self._index, self._index)]

    def __repr__(self) -> str:
        return (
            f"Subset of a {type(self._parent).__name__}(mean={format_numbers(self.mean())}, "
            f"std={format_numbers(self.std())})"
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Subset):
            return NotImplemented
        return self._parent == other._parent and np.array_equal(self._index, other._index)

    def __hash__(self) -> int:
        return hash(self._parent)


class EllipticalDistribution(MultivariateDistribution):
    """A distribution with a location ``mu`` and a ``dispersion`` matrix, whose density depends on a Mahalanobis norm.

    ``std``, ``cdf``, ``ppf`` and ``interval`` are per element; ``logpdf`` and ``rvs`` are joint.
    """

    marginals: Normals | StudentTs
    dispersion: Covariance
    mu = Parameter()

    def _compute_mahalanobis(self, x: Any) -> tuple[Array, float, Axes]:
        """Return the squared norm of each vector in ``x``, half the log determinant, and the axes of the norms."""
        values, axes = align_values(x, self.axes)
        if np.ndim(x) and values.shape[-1] != self.axes.size:
            raise ValueError(f"x must end in shape {self.axes.shape}, but has shape {np.shape(x)}.")
        squared_norm, half_log_det = self.dispersion.compute_mahalanobis(values - self.marginals.mu)
        return squared_norm, half_log_det, axes[: len(axes.dims) - len(self.axes.dims)]


class MvNormal(EllipticalDistribution):
    """Density proportional to ``exp(-(x - mu)' inv(cov) (x - mu) / 2)``.

    Parameters
    ----------
    mu : float or array
        The mean.
    cov : array
        A positive definite matrix, or its diagonal. ``cov()`` returns the matrix.
    """

    marginals: Normals

    def __init__(self, mu: Numbers, cov: Numbers) -> None:
        self._copy_attributes(
            self.from_dispersion(*align_location_and_dispersion(read_array("mu", mu), read_array("cov", cov)))
        )

    @classmethod
    def from_dispersion(cls, mu: Array, dispersion: Covariance, axes: Axes) -> Self:
        """Return the distribution with mean ``mu`` and covariance ``dispersion``, which are already validated."""
        return cls.from_marginals(Normals(mu, dispersion.std()), axes)._set_attributes(dispersion=dispersion)

    def select_elements(self, index: Array, axes: Axes) -> Distribution:
        if not axes.dims:
            return Normal.from_marginals(self.marginals.take(index), axes)
        return self.from_dispersion(self.marginals.mu[index], self.dispersion.take(index), axes)

    def compute_covariance(self) -> Array:
        return self.dispersion.to_dense()

    def logpdf(self, x: Numbers) -> Value:
        """The joint log density at the vectors on the last axis of ``x``."""
        squared_norm, half_log_det, axes = self._compute_mahalanobis(x)
        return axes.wrap_result(-0.5 * (squared_norm + self.axes.size * LOG_2PI) - half_log_det)

    @property
    def normal_count(self) -> int:
        return self.dispersion.normal_count

    def from_normal(self, z: Array) -> Array:
        return self.marginals.mu + self.dispersion.from_normal(z)

    def _get_parameters(self) -> dict[str, Any]:
        dispersion = {"cov": self.cov()} if self.axes.size <= MAX_REPR_ELEMENTS else {"std": self.std()}
        return {"mu": self.mu, **dispersion}


class MvStudentT(EllipticalDistribution):
    """The distribution of ``mu + N(0, scale) / sqrt(chi2(nu) / nu)``, with one chi-squared variable for all elements.

    Parameters
    ----------
    nu : float
        Degrees of freedom.
    mu : float or array
        The location.
    scale : array
        A positive definite matrix, or its diagonal. The covariance is ``scale * nu / (nu - 2)``.
    """

    marginals: StudentTs
    # Internally there may be several chi-squared variables: element i uses the one with ``_nu[_block[i]]``.
    _nu: Array
    _block: Array

    def __init__(self, nu: float, mu: Numbers, scale: Numbers) -> None:
        degrees_of_freedom = np.array([read_number("nu", nu, positive=True)])
        location, dispersion, axes = align_location_and_dispersion(read_array("mu", mu), read_array("scale", scale))
        self._copy_attributes(self.from_dispersion(degrees_of_freedom, location, dispersion, axes))

    @classmethod
    def from_dispersion(
        cls, nu: Array, mu: Array, dispersion: Covariance, axes: Axes, block: Array | None = None
    ) -> Self:
        """Return the distribution with validated parameters. ``block`` (element,) indexes ``nu``, and defaults to 0."""
        block = np.zeros(len(mu), dtype=int) if block is None else block
        marginals = StudentTs(nu[block], mu, dispersion.std())
        return cls.from_marginals(marginals, axes)._set_attributes(dispersion=dispersion, _nu=nu, _block=block)

    def select_elements(self, index: Array, axes: Axes) -> Distribution:
        if not axes.dims:
            return StudentT.from_marginals(self.marginals.take(index), axes)
        used_blocks, block = np.unique(self._block[index], return_inverse=True)
        return self.from_dispersion(
            self._nu[used_blocks], self.marginals.mu[index], self.dispersion.take(index), axes, block
        )

    @property
    def nu(self) -> Value:
        return float(self._nu[0]) if len(self._nu) == 1 else self.axes.wrap_result(self.marginals.nu)

    @property
    def scale(self) -> xr.DataArray:
        return label_matrix(self.dispersion.to_dense(), self.axes)

    def compute_covariance(self) -> Array:
        if (self._nu <= 2).any():
            raise ValueError(f"The covariance is infinite with {self._nu.min():g} degrees of freedom. Use scale.")
        nu = self.marginals.nu
        return self.dispersion.to_dense() * (nu / (nu - 2))

    def logpdf(self, x: Numbers) -> Value:
        """The joint log density at the vectors on the last axis of ``x``."""
        if len(self._nu) > 1:
            raise ValueError(
                "These elements have separate noise scales, so their joint distribution is not one Student t."
            )
        squared_norm, half_log_det, axes = self._compute_mahalanobis(x)
        nu = self._nu[0]
        half_size = self.axes.size / 2
        log_constant = special.gammaln(half_size) - special.betaln(nu / 2, half_size) - half_size * np.log(nu * np.pi)
        return axes.wrap_result(log_constant - half_log_det - (nu / 2 + half_size) * np.log1p(squared_norm / nu))

    @property
    def normal_count(self) -> int:
        return len(self._nu) + self.dispersion.normal_count

    def from_normal(self, z: Array) -> Array:
        block_count = len(self._nu)
        scales = build_sqrt_inverse_gammas(self._nu / 2, self._nu / 2).from_normal(z[..., :block_count])
        return self.marginals.mu + scales[..., self._block] * self.dispersion.from_normal(z[..., block_count:])

    def _get_parameters(self) -> dict[str, Any]:
        dispersion = {"scale": self.scale} if self.axes.size <= MAX_REPR_ELEMENTS else {"sigma": self.marginals.sigma}
        return {"nu": self.nu, "mu": self.mu, **dispersion}
