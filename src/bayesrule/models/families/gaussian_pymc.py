"""Build the normal-mean and linear models as ordinary PyMC models, for ``to_pymc()``."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesrule._types import Array
from bayesrule.distributions.families.mixture import Mixture
from bayesrule.distributions.families.multivariate import MvNormal
from bayesrule.distributions.families.noise_priors import Flat, NormalInverseGamma
from bayesrule.distributions.families.univariate import InverseGamma, Normal
from bayesrule.inputs.axes import Axes
from bayesrule.models.base import Origin
from bayesrule.models.families import pymc_builders
from bayesrule.models.priors.by_group import get_family
from bayesrule.models.priors.sigma import SigmaPrior

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class GaussianRows(Origin, ABC):
    """The data and priors of a model. ``prior`` lies along ``axes``, and ``y`` along ``rows``.

    ``sigma`` is None if it is unknown, and ``sigma_prior`` is set if its prior is not conjugate.
    """

    prior: Any
    axes: Axes
    rows: Axes
    y: Array
    sigma: Array | None
    sigma_prior: SigmaPrior | None

    @abstractmethod
    def _declare_parameters(self) -> tuple[Any, Any]:
        """Declare the variables in the current model, and return the mean and the sigma of each row."""

    def to_pymc(self) -> "pm.Model":
        import pymc as pm

        with pymc_builders.create_model(self.axes, self.rows) as model:
            pm.Normal("y", *self._declare_parameters(), observed=self.y.copy(), dims=self.rows.dims)
        return model

    def get_observed_data(self) -> xr.Dataset:
        return self.rows.to_data_array(self.y.copy()).to_dataset(name="y")

    def _declare_sigma(self, axes: Axes) -> Any:
        """Return sigma: its known value, or a tensor along ``axes`` whose prior is added to the current model."""
        import pymc as pm

        prior, dims = self.prior, axes.dims or None
        if self.sigma is not None:
            return np.array(self.sigma)
        if self.sigma_prior:
            return self.sigma_prior.declare_variable(axes)
        if not isinstance(prior, Flat):
            return pm.Deterministic(
                "sigma",
                pm.math.sqrt(pymc_builders.declare_variable("sigma2", _build_variance_prior(prior, axes))),
                dims=dims,
            )
        if prior.sigma_power == -1:
            return pm.Deterministic("sigma", pm.math.exp(pm.Flat("log_sigma", dims=dims)), dims=dims)
        sigma = pm.HalfFlat("sigma", dims=dims)
        if prior.sigma_power:
            pm.Potential("sigma_prior", prior.sigma_power * pm.math.log(sigma))
        return sigma

    def _declare_coefficients(self, name: str, sigma: Any) -> Any:
        """Declare the variable ``name``. A ``NormalInverseGamma`` prior scales with the tensor ``sigma``."""
        import pymc as pm

        prior, dims = self.prior, self.axes.dims or None
        if isinstance(prior, Flat):
            return pm.Flat(name, dims=dims)
        if get_family(prior) is Normal:
            return pymc_builders.declare_variable(name, prior)
        if isinstance(prior, Mixture) and len(prior.components) > 1:
            return _declare_conditional_mixture(name, prior, sigma)
        component = prior.components[0] if isinstance(prior, Mixture) else prior
        assert isinstance(component, MvNormal | NormalInverseGamma)
        scale = sigma if isinstance(component, NormalInverseGamma) else 1.0
        if component.dispersion.factor.size:
            return pm.MvNormal(name, np.array(component.mu), chol=scale * component.dispersion.cholesky(), dims=dims)
        return pm.Normal(
            name, np.array(component.mu), scale * component.dispersion.std().reshape(self.axes.shape), dims=dims
        )


def _build_variance_prior(prior: Any, axes: Axes) -> InverseGamma | Mixture:
    """Return the marginal prior of the variance under a ``NormalInverseGamma`` prior, or a mixture of them."""
    if isinstance(prior, Mixture):
        components = [_build_variance_prior(component, axes) for component in prior.components]
        return Mixture.from_components(components, prior.marginals.log_weights, prior.component_axes)
    return InverseGamma(np.ravel(prior.alpha), np.ravel(prior.beta)).take(np.arange(axes.size), axes)


def _declare_conditional_mixture(name: str, prior: Any, sigma: Any) -> Any:
    """Declare the mean given ``sigma``: a mixture, with each weight multiplied by its component's density of sigma²."""
    import pymc as pm

    log_weights, normals = [], []
    for index, component in enumerate(prior.components):
        log_density = pm.logp(pm.InverseGamma.dist(np.array(component.alpha), np.array(component.beta)), sigma**2)
        log_weights.append(prior.marginals.log_weights[:, index].reshape(component.axes.shape) + log_density)
        normals.append(
            pm.Normal.dist(np.array(component.mu), sigma * component.dispersion.std().reshape(component.axes.shape))
        )
    weights = pm.math.softmax(pm.math.stack(log_weights, axis=-1), axis=-1)
    return pm.Mixture(name, weights, normals, dims=prior.axes.dims or None)


@dataclass(frozen=True, eq=False)
class SampleRows(GaussianRows):
    """The rows of a ``NormalMeanModel``. ``group`` has the index of each row's group."""

    group: Array

    def _declare_parameters(self) -> tuple[Any, Any]:
        sigma = self._declare_sigma(self.axes)
        mu = self._declare_coefficients("mu", sigma)
        if not self.axes.dims:
            return mu, sigma
        group = self.group.copy()
        return mu[group], sigma[group] if self.sigma is None else sigma


@dataclass(frozen=True, eq=False)
class RegressionRows(GaussianRows):
    """The rows of a ``LinearModel``, with its design matrix ``X``."""

    X: Array

    def _declare_parameters(self) -> tuple[Any, Any]:
        import pymc as pm

        design = pm.Data("X", self.X, dims=self.rows.dims + self.axes.dims)
        sigma = self._declare_sigma(Axes())
        return design @ self._declare_coefficients("beta", sigma), sigma
