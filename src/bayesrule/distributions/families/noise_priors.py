"""Joint distributions of regression coefficients and an unknown noise scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesrule._types import Array, Numbers, Value
from bayesrule.distributions.arguments import align_values
from bayesrule.distributions.base import Distribution, Parameter
from bayesrule.distributions.covariance import Covariance
from bayesrule.distributions.families.continuous import Normals, StudentTs
from bayesrule.distributions.families.gammas import build_sqrt_inverse_gammas
from bayesrule.distributions.families.multivariate import (
    MultivariateDistribution,
    MvStudentT,
    align_location_and_dispersion,
    label_matrix,
)
from bayesrule.distributions.families.special import LOG_2PI
from bayesrule.distributions.families.univariate import SqrtInverseGamma, StudentT
from bayesrule.inputs.arrays import align_arrays, read_array, read_number
from bayesrule.inputs.axes import Axes


@dataclass(frozen=True)
class Flat:
    """The improper prior that is flat on the coefficients.

    Parameters
    ----------
    sigma_power : float
        Where sigma is unknown, the density is proportional to ``sigma**sigma_power``. The usual reference
        prior is -1. Stan uses 0 when a model states no prior.
    """

    sigma_power: float = -1

    def __post_init__(self) -> None:
        read_number("sigma_power", self.sigma_power)


class NormalInverseGamma(MultivariateDistribution):
    """``sigma**2 ~ InverseGamma(alpha, beta)``, and coefficients ``~ Normal(mu, sigma**2 * relative_cov)``.

    ``mean``, ``std``, ``cdf``, ``ppf``, ``interval``, ``cov`` and ``rvs`` describe the coefficients, with
    sigma integrated out. ``noise`` is the distribution of sigma.

    Parameters
    ----------
    mu : float or array
        The location of the coefficients.
    relative_cov : float or array
        A scalar, a diagonal or a matrix.
    alpha, beta : float or array
        Shape and scale for the noise variance. Arrays give each group of a batch a separate sigma.
    """

    marginals: StudentTs
    dispersion: Covariance
    noise: SqrtInverseGamma
    coefficients: StudentT | MvStudentT
    _beta: Array
    mu = Parameter()
    _parameter_names = ("mu", "relative_cov", "alpha", "beta")

    def __init__(self, mu: Numbers, relative_cov: Numbers, alpha: Numbers, beta: Numbers) -> None:
        location, dispersion = read_array("mu", mu), read_array("relative_cov", relative_cov)
        shape, scale = (
            read_array("alpha", alpha).require_finite().require_positive(),
            read_array("beta", beta).require_finite().require_positive(),
        )
        if shape.axes.dims or scale.axes.dims:
            if dispersion.values.ndim > 1:
                raise ValueError("With a matrix for relative_cov, alpha and beta must be single numbers.")
            location, dispersion, shape, scale = align_arrays(location, dispersion, shape, scale)
        aligned = align_location_and_dispersion(location, dispersion)
        self._copy_attributes(self.from_dispersion(*aligned, shape.values.flatten(), scale.values.flatten()))

    @classmethod
    def from_dispersion(cls, mu: Array, dispersion: Covariance, axes: Axes, alpha: Array, beta: Array) -> Self:
        """Return the distribution with validated parameters, whose relative covariance is ``dispersion``."""
        has_separate_sigmas = len(alpha) == len(mu) and not dispersion.factor.size
        coefficients = (
            StudentT.from_marginals(StudentTs(2 * alpha, mu, dispersion.std() * np.sqrt(beta / alpha)), axes)
            if has_separate_sigmas
            else MvStudentT.from_dispersion(
                2 * alpha, mu, dispersion.scale_deviations(np.sqrt(beta[0] / alpha[0])), axes
            )
        )
        noise_axes = axes if has_separate_sigmas else Axes()
        return cls.from_marginals(coefficients.marginals, axes)._set_attributes(
            dispersion=dispersion,
            noise=SqrtInverseGamma.from_marginals(build_sqrt_inverse_gammas(alpha, beta), noise_axes),
            coefficients=coefficients,
            _beta=beta,
        )

    @property
    def alpha(self) -> Value:
        return self.noise.alpha

    @property
    def beta(self) -> Value:
        return self.noise.axes.wrap_result(self._beta)

    @property
    def relative_cov(self) -> Value:
        if self.dispersion.factor.size:
            return label_matrix(self.dispersion.to_dense(), self.axes)
        return self.axes.wrap_result(self.dispersion.std() ** 2)

    def compute_covariance(self) -> Array:
        covariance = self.coefficients.compute_covariance()
        assert covariance is not None
        return covariance

    @property
    def is_independent(self) -> bool:
        return self.coefficients.is_independent

    def take(self, index: Array, axes: Axes) -> Self:
        """Return independent copies of the elements at ``index``, each with a separate sigma."""
        alpha = np.broadcast_to(self.noise.marginals.alpha, self.axes.size)[index]
        beta = np.broadcast_to(self._beta, self.axes.size)[index]
        return self.from_dispersion(
            self.marginals.mu[index], Covariance.from_sd(self.dispersion.std()[index]), axes, alpha, beta
        )

    def select_elements(self, index: Array, axes: Axes) -> Distribution:
        if self.is_independent or not axes.dims:
            return self.take(index, axes)
        return self.from_dispersion(
            self.marginals.mu[index], self.dispersion.take(index), axes, self.noise.marginals.alpha, self._beta
        )

    def get_variable(self, name: str) -> Distribution:
        if name in ("mu", "beta", "sigma"):
            return self.noise if name == "sigma" else self.coefficients
        return super().get_variable(name)

    def logpdf(self, x: Numbers, sigma: float | None = None) -> Value:
        """The marginal log density of the coefficients ``x`` or, with ``sigma``, the joint one of (x, sigma)."""
        if sigma is None:
            return self.coefficients.logpdf(x)
        sigma = read_number("sigma", sigma, positive=True)
        values, axes = align_values(x, self.axes)
        if isinstance(self.coefficients, StudentT):
            log_conditional = Normals(self.marginals.mu, sigma * self.dispersion.std()).logpdf(values)
        else:
            squared_norm, half_log_det = self.dispersion.compute_mahalanobis((values - self.marginals.mu) / sigma)
            log_conditional = -0.5 * squared_norm - half_log_det - self.axes.size * (LOG_2PI / 2 + np.log(sigma))
            axes = axes[:-1]
        return axes.wrap_result(log_conditional + self.noise.marginals.logpdf(np.array(sigma)))

    @property
    def normal_count(self) -> int:
        return self.coefficients.normal_count

    def from_normal(self, z: Array) -> Array:
        return self.coefficients.from_normal(z)
