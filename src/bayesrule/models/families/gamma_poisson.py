"""The gamma-Poisson model: counts of events with a conjugate Gamma prior on their rate."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from bayesrule._types import Array, Labels, Numbers
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.gammas import Gammas
from bayesrule.distributions.families.mixture import Mixture
from bayesrule.distributions.families.negative_binomial import (
    NegativeBinomial,
    NegativeBinomials,
    compute_poisson_quantile,
)
from bayesrule.distributions.families.noise_priors import Flat
from bayesrule.distributions.families.univariate import Gamma
from bayesrule.inputs.arrays import LabelledArray, read_array
from bayesrule.inputs.axes import Axes
from bayesrule.models.families.count_rows import Argument, CountRows, read_group_counts, read_pooled_rows
from bayesrule.models.families.counts import CountModel
from bayesrule.models.priors import by_group as priors
from bayesrule.posteriors.conjugate.gamma import EventData, GammaPosterior
from bayesrule.posteriors.gaussian.least_squares import MAX_MAGNITUDE


class GammaPoissonModel(CountModel):
    """``rate ~ Gamma(alpha, beta)`` and ``counts ~ Poisson(rate * exposure)``.

    Parameters
    ----------
    counts : int, array or dict
        Observations of one rate, unless ``groups`` is given. A dict has one count for each group.
    exposure : float, array or dict
        The time, area or population of each count. It may be zero only where the count is.
    prior : Flat, Gamma, Mixture or dict
        One prior for all groups, or one per group. ``Flat()`` is flat on the rate. A dict maps each group's label to a
        ``Gamma`` or a ``Mixture``.
    groups : array, optional
        A label for each count. Each group has its own rate.
    missing : {"raise", "drop"}
        Whether a row with a missing value is an error or is left out.

    Attributes
    ----------
    dropped : int
        How many rows ``missing="drop"`` left out.

    Examples
    --------
    >>> br.GammaPoissonModel([3, 0, 5], exposure=[1, 0.5, 2], prior=br.Gamma(2, 1)).posterior
    Gamma(alpha=10, beta=4.5)
    """

    prior: Flat | Gamma | Mixture
    _var_name = "rate"
    _statistics: EventData

    def __init__(
        self,
        counts: Numbers,
        exposure: Numbers = 1,
        prior: Flat | Gamma | Mixture | Mapping[Any, Gamma | Mixture] = priors.FLAT,
        groups: Labels | None = None,
        *,
        missing: str = "raise",
    ) -> None:
        distribution = priors.stack_priors(prior, (Gamma,)) if isinstance(prior, Mapping) else prior
        if priors.get_family(distribution) not in (Flat, Gamma):
            raise TypeError(
                "The prior of a gamma-Poisson model must be Flat, a Gamma or a Mixture of Gammas, "
                f"not {priors.describe_family(distribution)}."
            )
        if isinstance(distribution, Flat) and distribution != priors.FLAT:
            raise ValueError("This model has no sigma, so sigma_power means nothing. Use Flat(), or a Gamma prior.")
        arguments = Argument("counts", counts), Argument("exposure", exposure)
        if groups is None and isinstance(counts, Mapping):
            self._initialize_model(distribution, read_group_counts(*arguments, distribution, missing))
        else:
            self._initialize_model(distribution, read_pooled_rows(*arguments, groups, distribution, missing))

    def update(
        self, counts: Numbers, exposure: Numbers = 1, groups: Labels | None = None, *, missing: str = "raise"
    ) -> GammaPoissonModel:
        """Return a new model that is also conditioned on these counts.

        The arguments are those of the constructor. Rows may add new groups.
        """
        if isinstance(counts, Mapping) and not self._groups.dims:
            raise ValueError("counts is a dict by group, but this model has no groups. Pass a list of counts.")
        return self._update_counts(
            Argument("counts", counts), Argument("exposure", exposure), groups, missing, pool_by_default=True
        )

    def predictive(self, exposure: Numbers = 1, *, mean_response: bool = False) -> Distribution:
        """Return the ``NegativeBinomial`` distribution of the count in a new exposure.

        With ``mean_response``, return the distribution of its mean. A model with groups takes one exposure for all of
        them, or one for each. In a model without groups, an array gives a count for each exposure, and their joint
        draws share the rate.
        """
        sizes = _validate_exposure(read_array("exposure", exposure).to_column().require_finite())
        if not mean_response:
            return self._build_predictive(sizes, _build_negative_binomial, compute_poisson_quantile)
        if sizes.require_positive().axes.dims and not self._groups.dims:
            raise ValueError("The means at several exposures are multiples of one rate. Pass one exposure.")
        flat_sizes = sizes.align_axes(self._groups, "the model").values.flatten()
        return self._named.posterior.mix_distributions(
            lambda component: Gamma.from_marginals(
                Gammas.from_shape_and_rate(component.rates.alpha, component.rates.beta / flat_sizes), self._groups
            )
        )

    def _accumulate_statistics(self, rows: CountRows, previous: EventData | None) -> EventData:
        counts, exposure = rows.counts.require_counts().values, _validate_exposure(rows.sizes).values
        rows.sizes.reject_values((exposure == 0) & (counts > 0), "positive where the count is")
        rows.validate_no_total(allow_equal_sizes=True)  # groups and their total may cover the same period
        return (previous or EventData.create_empty(rows.groups.size)).add_counts(
            counts.ravel(), exposure.ravel(), rows.codes
        )

    def _build_posterior(self, prior: Flat | Gamma) -> GammaPosterior:
        get_names = partial(self._groups.format_element_names, self._var_name)
        if isinstance(prior, Flat):
            return GammaPosterior(np.ones(self._groups.size), np.zeros(self._groups.size), self._statistics, get_names)
        return GammaPosterior(prior.marginals.alpha, prior.marginals.beta, self._statistics, get_names)

    @staticmethod
    def _declare_likelihood(rate: Any, counts: Array, sizes: Array, dims: tuple[str, ...] | None) -> None:
        import pymc as pm

        pm.Poisson("y", rate * sizes, observed=counts, dims=dims)

    def _describe_model(self) -> list[str]:
        totals = f"{self._statistics.events.sum():,.0f} events in an exposure of {self._statistics.exposure.sum():,.6g}"
        return ["GammaPoissonModel", f"prior: {self.prior!r}", self._format_data_line(totals)]


def _validate_exposure(exposure: LabelledArray) -> LabelledArray:
    values = exposure.require_nonnegative().values
    is_extreme = (values > MAX_MAGNITUDE) | ((values > 0) & (values < 1 / MAX_MAGNITUDE))
    return exposure.reject_values(is_extreme, "within 1e±150, so that a variance neither overflows nor underflows")


def _build_negative_binomial(rates: Gammas, exposure: Array, axes: Axes) -> NegativeBinomial:
    mean, shape = np.broadcast_arrays(exposure * rates.mean(), rates.alpha)
    return NegativeBinomial.from_marginals(NegativeBinomials(mean, shape), axes)
