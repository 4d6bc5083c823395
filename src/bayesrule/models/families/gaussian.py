"""The base class of the normal-mean and linear models."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array, Numbers
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.noise_priors import Flat, NormalInverseGamma
from bayesrule.inputs.arrays import LabelledArray, read_array
from bayesrule.inputs.axes import Axes
from bayesrule.models.base import ConjugateModel, format_dropped_rows
from bayesrule.models.families.integrated_sigma import IntegratedSigma
from bayesrule.models.named import NamedPosterior
from bayesrule.models.priors import gaussian as gaussian_priors
from bayesrule.models.priors.by_group import get_family
from bayesrule.models.priors.sigma import SigmaPrior, is_pymc_distribution
from bayesrule.models.variables import Parameters
from bayesrule.posteriors.base import Posterior
from bayesrule.posteriors.gaussian.least_squares import GaussianPrior
from bayesrule.posteriors.gaussian.posterior import GaussianPosterior
from bayesrule.posteriors.gaussian.statistics import Statistics
from bayesrule.posteriors.mixture import build_posterior

SIGMA_REQUIRED_MESSAGE = "sigma differed between observations, so give sigma= for the new ones."


def read_sigma(sigma: Numbers | None) -> LabelledArray | None:
    """Validate a known ``sigma``. A NaN in an array is kept, as a missing value."""
    if sigma is None:
        return None
    if is_pymc_distribution(sigma):
        raise TypeError("A prior on sigma is given when the model is made. Here sigma can only be a known value.")
    labelled = read_array("sigma", sigma).to_column().require_positive()
    return labelled if labelled.axes.dims else labelled.require_finite()


def collapse_constant(sigma: Array) -> Array:
    """Return ``sigma`` (row,) as a scalar if it is constant, as a user would pass it to PyMC."""
    return np.array(sigma[0] if len(sigma) and np.ptp(sigma) == 0 else sigma)


class GaussianModel(ConjugateModel, ABC):
    """A normal likelihood whose mean is linear in the coefficients."""

    prior: Any
    dropped: int
    # The name of the coefficients' variable, and the plural noun for its elements in a description.
    _name: ClassVar[str]
    _element_noun: ClassVar[str]
    _axes: Axes
    _data: Statistics
    _aligned_prior: Any
    # The sigma of a new observation in each group: NaN if it has varied, None if sigma is unknown.
    _sigma: Array | None
    # If sigma is unknown and its prior is not conjugate: that prior, and the posterior under it.
    _sigma_prior: SigmaPrior | None
    _integrated: IntegratedSigma

    @property
    @abstractmethod
    def _sigma_axes(self) -> Axes:
        """The axes of an unknown sigma."""

    @property
    @abstractmethod
    def _new_row_weight(self) -> Array | None:
        """The weight 1 / sigma of a new row in each group, or None if a row needs predictors."""

    @abstractmethod
    def _to_distribution(self, posterior: GaussianPosterior) -> Distribution:
        """Return ``posterior`` as a distribution that another model can take as its prior."""

    def _build_posterior(self, aligned_prior: Any, axes: Axes, data: Statistics, sigma: Array | None) -> Self:
        """Set the posterior and its variables. ``aligned_prior`` lies along ``axes``, those of the coefficients."""
        self._set_attributes(_aligned_prior=aligned_prior, _axes=axes, _data=data, _sigma=sigma)
        names, group_count = partial(axes.format_element_names, self._name), len(data.count)

        def build_rows(prior: Any) -> GaussianPrior:
            is_conjugate_sigma = sigma is None and not self._sigma_prior
            return gaussian_priors.build_prior_rows(prior, group_count, data.width, is_conjugate_sigma)

        posterior: Posterior
        if self._sigma_prior:
            logger.debug("Integrating sigma by quadrature: its prior is not conjugate")
            sigma_names = self._sigma_axes.format_element_names("sigma")
            self._set_attributes(
                _integrated=IntegratedSigma(self._sigma_prior, build_rows(aligned_prior), data, names, sigma_names)
            )
            posterior = self._integrated.posterior
        else:
            posterior = build_posterior(
                aligned_prior, lambda prior: GaussianPosterior(build_rows(prior), data, names, self._new_row_weight)
            )
        # In each group, an integrated sigma precedes the coefficients, and a conjugate one follows them.
        indices = np.roll(np.arange(posterior.size).reshape(group_count, -1), -1 if self._sigma_prior else 0, axis=1)
        coefficients = Parameters(axes, indices[:, : data.width].ravel())
        noise = self._build_sigma_variables(indices[:, -1]) if sigma is None else {}
        variables = {self._name: coefficients} | noise
        var_names = (self._name, *list(noise)[:1])
        named = NamedPosterior(
            posterior,
            variables,
            var_names,
            free_names=(*list(noise)[-1:], self._name),
            summary_names=var_names,
            trace_names=tuple(variables),
            default_name=self._name,
            flat_prior=self._describe_improper_prior(),
        )
        return self._set_attributes(_named=named)

    def _describe_improper_prior(self) -> str | None:
        if isinstance(self.prior, Flat):
            return "Flat"
        return f"on sigma, {self._sigma_prior!r}" if self._sigma_prior and not self._sigma_prior.is_proper else None

    def _build_sigma_variables(self, index: Array) -> dict[str, Parameters]:
        """Return the variables of sigma at the parameters ``index``. The last is the free variable of ``to_pymc()``."""
        build_variable = partial(Parameters, self._sigma_axes, index)
        variables = {"sigma": build_variable()}
        if get_family(self.prior) is NormalInverseGamma:
            variables["sigma2"] = build_variable(power=2.0)
        elif not self._sigma_prior and self.prior.sigma_power == -1:
            variables["log_sigma"] = build_variable(log=True)
        return variables

    @property
    def posterior(self) -> Distribution:
        """The exact posterior, of sigma too if that is unknown. It can be the prior of another model."""
        return (
            super().posterior if self._sigma_prior else self._named.posterior.mix_distributions(self._to_distribution)
        )

    def marginal(self, name: str) -> Distribution:
        if name != self._name or self._sigma_prior:
            return super().marginal(name)
        return self.posterior if self._sigma is not None else self.posterior.get_variable(name)

    def _validate_new_sigma(self, sigma: Numbers | None) -> None:
        """Raise if ``sigma`` is given for new rows of a model whose sigma is unknown."""
        if sigma is not None and self._sigma is None:
            raise ValueError("This model's sigma is unknown, so new rows cannot be given one.")

    def _validate_sigma_available(self, sigma: Numbers | None) -> None:
        """Also raise if ``sigma`` is left out, though the model has no single known value to use."""
        self._validate_new_sigma(sigma)
        if sigma is None and self._sigma is not None and np.isnan(self._sigma).any():
            raise ValueError(SIGMA_REQUIRED_MESSAGE)

    def _compute_noise_scale(self, sigma: Numbers | None, axes: Axes, axes_name: str) -> Array:
        """Return the noise sd of new observations along ``axes``: ``sigma``, or by default the model's.

        An unknown sigma is the unit of scale, so it counts as 1. An error message calls the axes ``axes_name``.
        """
        self._validate_sigma_available(sigma)
        if (known_sigma := read_sigma(sigma)) is not None:
            return known_sigma.require_finite().align_axes(axes, axes_name).values.flatten()
        return np.full(axes.size, 1.0 if self._sigma is None else self._sigma)

    def _describe_model(self) -> list[str]:
        size = f"{self._data.count.sum():,.0f} observations"
        if self._axes.dims:
            size += f", {self._axes.size:,} {self._element_noun}"
        noise = "unknown" if self._sigma is None else "known"
        sigma_prior = f"; sigma ~ {self._sigma_prior!r}" if self._sigma_prior else ""
        data = f"data: {size}; sigma {noise}{format_dropped_rows(self.dropped)}"
        return [type(self).__name__, f"prior: {self.prior!r}{sigma_prior}", data]
