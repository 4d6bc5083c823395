"""Prior times likelihood of a batch of Gaussian regressions, with sigma known or unknown."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.posteriors.densities import GroupDensity, Tensor, apply_skew


@dataclass(frozen=True, eq=False)
class Regressions:
    """For each group, ``(design @ coefficients - residual) / sigma`` is a vector of standard normals.

    ``design`` is (group, row, coefficient), and ``residual`` is (group, row). If sigma is unknown, the density of
    log(sigma) has the further factor ``sigma**-sigma_power * exp(-sigma_rate / sigma**2)``.
    """

    group_count: int
    width: int
    design: Array
    residual: Array
    log_constant: Array
    sigma_power: Array | None
    sigma_rate: Array | None

    def compute_log_density(self, scaled_coefficients: Tensor, log_sigma: Tensor | None, xp: Any) -> Tensor:
        """Return the log density (..., group) at the coefficients divided by sigma (..., group, coefficient).

        ``log_sigma`` is (..., group), or None if sigma is known.
        """
        if self.group_count == 1:  # one matrix product is much faster than a batch of one
            fitted = (scaled_coefficients[..., 0, :] @ self.design[0].T)[..., None, :]
        else:
            fitted = (self.design * scaled_coefficients[..., None, :]).sum(axis=-1)
        if log_sigma is None:
            return self.log_constant - xp.square(fitted - self.residual).sum(axis=-1) / 2
        inverse_sigma = xp.exp(-log_sigma)
        squares = xp.square(fitted - self.residual * inverse_sigma[..., None]).sum(axis=-1)
        return self.log_constant - squares / 2 - self.sigma_power * log_sigma - self.sigma_rate * inverse_sigma**2


@dataclass(frozen=True, eq=False)
class GaussianDensity(GroupDensity):
    """The density of each group's coefficients and any log(sigma). ``regressions`` takes them minus ``centre``."""

    regressions: Regressions
    centre: Array

    def compute_group_terms(self, x: Tensor, xp: Any = np) -> Tensor:
        values = x.reshape((*x.shape[:-1], self.regressions.group_count, -1))
        deviation = values[..., : self.regressions.width] - self.centre
        if self.regressions.sigma_power is None:
            return self.regressions.compute_log_density(deviation, None, xp)
        log_sigma = values[..., -1]
        return self.regressions.compute_log_density(deviation * xp.exp(-log_sigma)[..., None], log_sigma, xp)


@dataclass(frozen=True, eq=False)
class SigmaTransform:
    """The map from a standard normal to log(sigma), for a variance that is approximately inverse gamma.

    ``centre`` is the mode of log(sigma), and ``scale`` and ``skew`` match its sd and its skewness.
    """

    centre: Array
    scale: Array
    skew: Array

    def to_log_sigma(self, u: Tensor, xp: Any = np) -> tuple[Tensor, Tensor]:
        """Return log(sigma) and the log Jacobian, both as (..., group)."""
        skewed, log_jacobian = apply_skew(u, self.skew, xp)
        return self.centre - self.scale * skewed, log_jacobian + xp.log(self.scale)


@dataclass(frozen=True, eq=False)
class StandardisedGaussianDensity(GroupDensity):
    """The density of all the whitened coefficients divided by sigma, followed by a coordinate per unknown sigma.

    This non-centred parameterisation has no funnel between sigma and the coefficients.
    """

    regressions: Regressions
    sigma_transform: SigmaTransform | None

    def compute_group_terms(self, x: Tensor, xp: Any = np) -> Tensor:
        group_count, width = self.regressions.group_count, self.regressions.width
        coefficients = x[..., : group_count * width].reshape((*x.shape[:-1], group_count, width))
        if self.sigma_transform is None:
            return self.regressions.compute_log_density(coefficients, None, xp)
        log_sigma, log_jacobian = self.sigma_transform.to_log_sigma(x[..., group_count * width :], xp)
        return self.regressions.compute_log_density(coefficients, log_sigma, xp) + width * log_sigma + log_jacobian
