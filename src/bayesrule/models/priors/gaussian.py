"""Validate the priors of a Gaussian model, and align them with the model's coefficients or groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bayesrule._types import Numbers
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.covariance import Covariance
from bayesrule.distributions.families.mixture import Mixture
from bayesrule.distributions.families.multivariate import MvNormal
from bayesrule.distributions.families.noise_priors import Flat, NormalInverseGamma
from bayesrule.distributions.families.univariate import Normal
from bayesrule.inputs.axes import Axes
from bayesrule.models.priors.by_group import describe_family, get_family, is_shared, stack_priors
from bayesrule.models.priors.sigma import SIGMA_PRIOR_EXAMPLE, PyMCSigmaPrior, SigmaPrior, is_pymc_distribution
from bayesrule.posteriors.gaussian.least_squares import GaussianPrior

type RegressionPrior = Flat | Normal | MvNormal | NormalInverseGamma
type MeanPrior = Flat | Normal | NormalInverseGamma | Mixture


class PyMCDistribution(Protocol):
    """An unnamed PyMC distribution, such as ``pm.HalfNormal.dist(10)``."""

    @property
    def owner(self) -> object: ...


type Sigma = Numbers | PyMCDistribution | None


@dataclass(frozen=True)
class GaussianPriors:
    """The prior of the coefficients, and either ``known_sigma`` or a nonconjugate ``sigma_prior``, or neither."""

    coefficient_prior: Any
    known_sigma: Any
    sigma_prior: SigmaPrior | None


def read_regression_priors(prior: Any, sigma: Sigma) -> GaussianPriors:
    """Validate the ``prior`` and ``sigma`` of a regression. A dict of priors is stacked into one distribution."""
    prior = stack_priors(prior, (Normal,)) if isinstance(prior, Mapping) else prior
    if isinstance(prior, Mixture):
        raise TypeError("A regression takes no Mixture prior. Models of means, of successes and of counts do.")
    priors = _read_sigma_prior(prior, sigma, (Normal, MvNormal))
    if isinstance(prior, NormalInverseGamma) and prior.noise.axes.size > 1:
        raise ValueError("A regression has one sigma, so the prior's alpha and beta must be single numbers.")
    return priors


def read_mean_priors(prior: Any, sigma: Sigma) -> GaussianPriors:
    """Validate the ``prior`` and ``sigma`` of a normal mean. A dict of priors is stacked into one distribution."""
    prior = stack_priors(prior, (Normal, NormalInverseGamma)) if isinstance(prior, Mapping) else prior
    priors = _read_sigma_prior(prior, sigma, (Normal,))
    if isinstance(prior, NormalInverseGamma) and prior.dispersion.factor.size > 1:
        raise ValueError("Groups are independent, so the prior's relative_cov must be a scalar or a diagonal.")
    if isinstance(prior, Mixture) and priors.sigma_prior:
        raise TypeError("A Mixture of Normal priors needs a known sigma. Otherwise mix NormalInverseGamma priors.")
    return priors


def _read_sigma_prior(prior: object, sigma: Sigma, normals: tuple[type[Distribution], ...]) -> GaussianPriors:
    """Validate ``sigma`` together with ``prior``, which may be ``Flat``, one of ``normals``, or conjugate."""
    if isinstance(sigma, Distribution):
        raise TypeError(
            f"A prior on sigma must be a PyMC distribution, {SIGMA_PRIOR_EXAMPLE}, not {describe_family(sigma)}."
        )
    kind, allowed = get_family(prior), (*normals, NormalInverseGamma) if sigma is None else normals
    if kind not in (Flat, *allowed):
        case = "unknown" if sigma is None else "given a prior" if is_pymc_distribution(sigma) else "known"
        hint = " To use this prior, leave out sigma." if kind is NormalInverseGamma else ""
        names = ", ".join(family.__name__ for family in allowed)
        raise TypeError(f"With sigma {case}, the prior must be {names} or Flat, not {describe_family(prior)}.{hint}")
    if not is_pymc_distribution(sigma):
        return GaussianPriors(prior, sigma, SigmaPrior() if sigma is None and kind in normals else None)
    if isinstance(prior, Flat) and prior != Flat():
        raise ValueError("sigma has two priors: the one in sigma=, and the sigma_power of Flat. Leave one out.")
    return GaussianPriors(prior, None, PyMCSigmaPrior(sigma))


def align_coefficient_prior(prior: RegressionPrior, axes: Axes) -> RegressionPrior:
    """Return ``prior`` with one element for each coefficient, matched by label."""
    if isinstance(prior, Flat):
        return prior
    prior_axes = Axes() if is_shared(prior) else prior.axes
    order = axes.align_values(
        "prior", np.arange(prior.axes.size).reshape(prior_axes.shape), prior_axes, "the model"
    ).ravel()
    if isinstance(prior, Normal):
        return prior.take(order, axes)
    is_correlated = bool(prior.dispersion.factor.size) and prior.axes.size == axes.size
    spread = prior.dispersion.take(order) if is_correlated else Covariance.from_sd(prior.dispersion.std()[order])
    if isinstance(prior, MvNormal):
        return MvNormal.from_dispersion(prior.marginals.mu[order], spread, axes)
    alpha, beta = np.ravel(prior.alpha), np.ravel(prior.beta)
    return NormalInverseGamma.from_dispersion(prior.marginals.mu[order], spread, axes, alpha, beta)


def build_prior_rows(prior: RegressionPrior, group_count: int, width: int, is_conjugate_sigma: bool) -> GaussianPrior:
    """Return an aligned ``prior`` as pseudo-observations, for ``group_count`` groups of ``width`` coefficients."""
    if isinstance(prior, Flat):
        flat = GaussianPrior.create_flat(group_count, width)
        if not is_conjugate_sigma:
            return flat
        return GaussianPrior(
            flat.mu, flat.precision_factor, np.full(group_count, -(prior.sigma_power + 1) / 2), np.zeros(group_count)
        )
    spread = Covariance.from_sd(prior.marginals.sigma) if isinstance(prior, Normal) else prior.dispersion
    if spread.factor.size:
        precision_factor = spread.compute_precision_factor()[None]
    else:
        precision_factor = np.eye(width) / spread.std().reshape(group_count, width, 1)
    mu = prior.marginals.mu.reshape(group_count, width)
    if isinstance(prior, NormalInverseGamma):
        return GaussianPrior(mu, precision_factor, shape=np.ravel(prior.alpha), rate=np.ravel(prior.beta))
    return GaussianPrior(mu, precision_factor)
