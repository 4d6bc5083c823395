"""The base class of the conjugate models that have one rate per group: the beta-binomial and the gamma-Poisson."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import xarray as xr

from bayesrule._types import Array, Labels
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.labelling import label_marginals
from bayesrule.distributions.families.noise_priors import Flat
from bayesrule.distributions.quantiles import Level
from bayesrule.distributions.shared_rate import SharedRate
from bayesrule.inputs.arrays import LabelledArray
from bayesrule.inputs.axes import Axes
from bayesrule.models.base import GroupedModel, Origin, format_dropped_rows
from bayesrule.models.families import pymc_builders
from bayesrule.models.families.count_rows import Argument, CountRows, read_group_update, read_pooled_rows
from bayesrule.models.named import NamedPosterior
from bayesrule.models.priors import by_group as priors
from bayesrule.models.variables import Parameters
from bayesrule.posteriors.base import BatchPosterior
from bayesrule.posteriors.mixture import build_posterior

if TYPE_CHECKING:
    import pymc as pm


class CountModel(GroupedModel, ABC):
    """A subclass names its variable, and defines its sufficient statistics, conjugate posterior and likelihood."""

    prior: Any
    dropped: int
    _var_name: ClassVar[str]
    _statistics: Any
    _groups: Axes
    _prior_by_group: Any
    # Whether any rows were pooled by label. An unlabelled array of new counts could then be rows or groups.
    _is_pooled = False

    @abstractmethod
    def _accumulate_statistics(self, rows: CountRows, previous: Any) -> Any:
        """Validate ``rows``, and return their sufficient statistics plus the ``previous`` ones, which may be None."""

    @abstractmethod
    def _build_posterior(self, prior: Any) -> BatchPosterior:
        """Return the conjugate posterior under a prior that is not a mixture."""

    @staticmethod
    @abstractmethod
    def _declare_likelihood(rate: Any, counts: Array, sizes: Array, dims: tuple[str, ...] | None) -> None:
        """Add the observed variable to the current PyMC model."""

    def _initialize_model(self, prior: Any, rows: CountRows) -> None:
        # The model keeps these rows for to_pymc, so they must not share memory with the user's arrays.
        counts, sizes = (replace(array, values=array.values.copy()) for array in (rows.counts, rows.sizes))
        rows = replace(rows, counts=counts, sizes=sizes)
        self._set_attributes(prior=prior, dropped=0, _origin=_CountOrigin(type(self), rows))._add_rows(rows, None)

    def _add_rows(self, rows: CountRows, previous: Any) -> Self:
        """Set the statistics and the posterior of a model under construction, and return it."""
        statistics = self._accumulate_statistics(rows, previous)
        self._set_attributes(_statistics=statistics, _groups=rows.groups, _prior_by_group=rows.prior)
        posterior = build_posterior(rows.prior, self._build_posterior)
        variable = Parameters(rows.groups, np.arange(rows.groups.size))
        improper_prior = "Flat" if isinstance(self.prior, Flat) else None
        return self._set_attributes(
            _named=NamedPosterior.from_variable(posterior, self._var_name, variable, improper_prior),
            dropped=self.dropped + rows.dropped,
            _is_pooled=self._is_pooled or rows.is_pooled,
        )

    @property
    def posterior(self) -> Distribution:
        """The exact posterior of the rates. It can be the prior of another model."""
        return self._named.posterior.mix_distributions(lambda component: label_marginals(component.rates, self._groups))

    def _update_counts(
        self, counts: Argument, sizes: Argument, groups: Labels | None, missing: str, pool_by_default: bool
    ) -> Self:
        """Return the updated model. Without ``groups``, counts are one per group, or rows if ``pool_by_default``."""
        if groups is not None and not self._groups.dims:
            raise ValueError("This model has no groups, so update takes none.")
        may_be_rows = (pool_by_default or self._is_pooled) and not isinstance(counts.value, Mapping)
        if groups is None and self._groups.dims and may_be_rows:
            raise ValueError(
                f"This model has groups. Pass groups= with a label for each row, or {counts.name} as a dict by group."
            )
        if groups is None and (self._groups.dims or not pool_by_default):
            rows = read_group_update(counts, sizes, self._groups, self._prior_by_group, missing)
        else:
            # A prior that was given by position belongs to the groups in their original order.
            prior = self.prior if priors.is_shared(self.prior) else self._prior_by_group
            rows = read_pooled_rows(counts, sizes, groups, prior, missing, existing=self._groups)
        return self._replace(_origin=Origin())._add_rows(rows, self._statistics.take(rows.old_indices))

    def _build_predictive(
        self,
        sizes: LabelledArray,
        build_distribution: Callable[[Any, Array, Axes], Distribution],
        conditional_quantile: Callable[[Level, Array, Array], Array],
    ) -> Distribution:
        """Return the predictive distribution of new counts with the given ``sizes``.

        ``build_distribution(rates, sizes, axes)`` returns it for one conjugate posterior. Several counts of one rate
        are dependent, and are sampled through ``conditional_quantile``, the quantile of a count given its rate.
        """
        if self._groups.dims:
            sizes = sizes.align_axes(self._groups, "the model")
        flat_sizes = sizes.values.flatten()
        predictive = self._named.posterior.mix_distributions(
            lambda component: build_distribution(component.rates, flat_sizes, sizes.axes)
        )
        if self._groups.dims or len(flat_sizes) == 1:
            return predictive
        return predictive.attach_shared_rate(
            SharedRate(self._named.compute_marginals(self._var_name), flat_sizes, conditional_quantile)
        )

    def _format_data_line(self, totals: str) -> str:
        groups = f" in {self._groups.size:,} groups" if self._groups.dims else ""
        return f"data: {totals}{groups}{format_dropped_rows(self.dropped)}"


@dataclass(frozen=True, eq=False)
class _CountOrigin(Origin):
    """The rows from which a model of ``model_class`` was constructed."""

    model_class: type[CountModel]
    rows: CountRows

    def to_pymc(self) -> "pm.Model":
        import pymc as pm

        rows, name = self.rows, self.model_class._var_name
        with pymc_builders.create_model(rows.groups, rows.axes) as model:
            if isinstance(rows.prior, Flat):
                rate = pm.HalfFlat(name, dims=rows.groups.dims or None)
            else:
                rate = pymc_builders.declare_variable(name, rows.prior)
            row_rates = rate[rows.codes.copy()] if rows.is_pooled and rows.groups.dims else rate
            # The counts stay floats: PyMC casts observed integers to 32 bits, in which large ones would overflow.
            counts, sizes = rows.counts.values.copy(), rows.sizes.values.copy()
            self.model_class._declare_likelihood(row_rates, counts, sizes, rows.axes.dims or None)
        return model

    def get_observed_data(self) -> xr.Dataset:
        return self.rows.axes.to_data_array(self.rows.counts.values.astype(int)).to_dataset(name="y")
