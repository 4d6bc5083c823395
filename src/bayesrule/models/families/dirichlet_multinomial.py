"""The Dirichlet-multinomial model: counts by category with a conjugate Dirichlet prior on the probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesrule._types import Array, Numbers
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.dirichlet import Dirichlet, DirichletMultinomial
from bayesrule.inputs.arrays import LabelledArray, mask_complete_rows, read_array
from bayesrule.inputs.axes import Axes, is_subset, mask_shared_labels
from bayesrule.inputs.categories import (
    align_counts,
    has_data_dependent_order,
    read_category_counts,
    require_category_labels,
)
from bayesrule.models.base import GroupedModel, Origin, format_dropped_rows
from bayesrule.models.families import pymc_builders
from bayesrule.models.named import NamedPosterior
from bayesrule.models.variables import Parameters
from bayesrule.posteriors.conjugate.dirichlet import DirichletPosterior, MultinomialData

if TYPE_CHECKING:
    import pymc as pm

UNIFORM = Dirichlet(1)


class DirichletMultinomialModel(GroupedModel):
    """``theta ~ Dirichlet(a)`` and ``counts ~ Multinomial(counts.sum(), theta)``.

    Parameters
    ----------
    counts : array, dict or table
        A count for each ``category``. A table is a batch of independent models, with a row for each ``group``.
    prior : Dirichlet or dict
        Its shapes are one number, one for each category, or a table. If they are labelled, they may name categories
        or groups that have no data. A dict maps each group's label to a ``Dirichlet``.
    missing : {"raise", "drop"}
        Whether a row of a table that has a missing count is an error or is left out.

    Attributes
    ----------
    dropped : int
        How many rows ``missing="drop"`` left out.

    Examples
    --------
    >>> br.DirichletMultinomialModel({"yes": 7, "no": 2, "unsure": 1}).posterior
    Dirichlet(a=[8, 3, 2])
    """

    prior: Dirichlet
    dropped: int
    _axes: Axes
    _dirichlet: DirichletPosterior
    # Whether the data set the order of the categories, so that nothing may be matched to them by position.
    _needs_labels: bool

    def __init__(
        self, counts: Numbers, prior: Dirichlet | Mapping[Any, Dirichlet] = UNIFORM, *, missing: str = "raise"
    ) -> None:
        observed = read_category_counts(counts)
        self._set_attributes(_needs_labels=has_data_dependent_order(counts, observed))
        distribution = _stack_priors(prior, observed.axes[-1:]) if isinstance(prior, Mapping) else prior
        if not isinstance(distribution, Dirichlet):
            raise TypeError(f"The prior of this model must be a Dirichlet, not {type(distribution).__name__}.")
        if self._needs_labels:
            for group_prior in prior.values() if isinstance(prior, Mapping) else [prior]:
                require_category_labels(_get_shapes(group_prior), observed.axes, "Dirichlet({label: shape, ...})")
        observed = align_counts(observed, _merge_prior_axes(distribution.axes, observed.axes))
        prior_axes = observed.axes[-1:] if len(distribution.axes.dims) == 1 else observed.axes
        shapes = np.broadcast_to(_get_shapes(distribution).align_axes(prior_axes, "counts").values, observed.axes.shape)
        mask = _mask_complete_groups(observed, missing)
        observed = observed.select_rows(mask).require_counts()
        if not observed.axes.size:
            raise ValueError("Every row of counts has a missing value, so the model would have no variables.")
        # Both are copies, of shape (group, category).
        table, shapes = np.array(observed.values, ndmin=2), np.array(shapes if mask is None else shapes[mask], ndmin=2)
        origin = _MultinomialOrigin(Dirichlet.from_shapes(shapes, observed.axes), table.reshape(observed.axes.shape))
        dropped = 0 if mask is None else int((~mask).sum())
        self._set_attributes(prior=distribution, dropped=dropped, _axes=observed.axes, _origin=origin)
        self._set_posterior(DirichletPosterior(shapes, MultinomialData(table)))

    def _set_posterior(self, posterior: DirichletPosterior) -> Self:
        theta = Parameters(self._axes, np.arange(self._axes.size), event_dims=1)
        return self._set_attributes(
            _dirichlet=posterior, _named=NamedPosterior.from_variable(posterior, "theta", theta, None)
        )

    def update(self, counts: Numbers, *, missing: str = "raise") -> DirichletMultinomialModel:
        """Return a new model that is also conditioned on these counts. Labelled counts may omit zeros."""
        observed = read_category_counts(counts, min_categories=1)
        if len(observed.axes.dims) != len(self._axes.dims):
            expected = (
                "a table with a row for each group" if observed.values.ndim == 1 else "one count for each category"
            )
            raise ValueError(
                f"counts has shape {observed.axes.shape}, but the model has shape {self._axes.shape}. Pass {expected}."
            )
        if self._needs_labels:
            require_category_labels(observed, self._axes, "{label: count, ...}")
        observed = align_counts(observed, self._axes)
        mask, indices = _mask_complete_groups(observed, missing), np.arange(len(self._dirichlet.shapes))
        codes = indices if mask is None else indices[mask]
        statistics = self._dirichlet.data.add_rows(
            np.array(observed.select_rows(mask).require_counts().values, ndmin=2), codes
        )
        model = self._replace(dropped=self.dropped + len(indices) - len(codes), _origin=Origin())
        return model._set_posterior(DirichletPosterior(self._dirichlet.prior_shapes, statistics))

    def predictive(self, trials: Numbers = 1, *, mean_response: bool = False) -> Distribution:
        """Return the ``DirichletMultinomial`` distribution of the counts in new trials.

        ``trials`` is one number, or one for each group. With ``mean_response``, return the distribution of the
        category probabilities.
        """
        if mean_response:
            return self.posterior
        sizes = (
            read_array("trials", trials)
            .to_column()
            .require_finite()
            .require_counts()
            .align_axes(self._axes[:-1], "the model")
        )
        return DirichletMultinomial.from_shapes(sizes.values.flatten(), self._dirichlet.shapes, self._axes)

    def _describe_model(self) -> list[str]:
        counts = self._dirichlet.data.counts
        groups = f" and {len(counts):,} groups" if len(self._axes.dims) > 1 else ""
        data = (
            f"data: {counts.sum():,.0f} counts in {counts.shape[1]:,} "
            f"categories{groups}{format_dropped_rows(self.dropped)}"
        )
        return ["DirichletMultinomialModel", f"prior: {self.prior!r}", data, f"exact: {self.posterior!r}"]


def _get_shapes(prior: Dirichlet) -> LabelledArray:
    return LabelledArray("prior", np.asarray(prior.a), prior.axes)


def _stack_priors(priors: Mapping[Any, Dirichlet], categories: Axes) -> Dirichlet:
    """Return one Dirichlet along (group, category) from a dict by group. ``categories`` is the axis of the counts."""
    if not priors or not all(isinstance(prior, Dirichlet) and len(prior.axes.dims) < 2 for prior in priors.values()):
        raise TypeError("A prior given as a dict must map each group to a Dirichlet. For shapes, pass Dirichlet(a).")
    for prior in priors.values():
        categories = _merge_prior_axes(prior.axes, categories)
    shapes = np.array([_get_shapes(prior).align_axes(categories, "counts").values for prior in priors.values()])
    return Dirichlet.from_shapes(shapes, Axes.from_dim("group", len(priors), pd.Index(list(priors))) + categories)


def _merge_prior_axes(prior_axes: Axes, count_axes: Axes) -> Axes:
    """Return ``count_axes``, with the prior's labels where they have none, and with any labels that only it has."""
    if len(prior_axes.dims) > len(count_axes.dims):
        raise ValueError(f"prior has a row for each of {prior_axes.shape[0]:,} groups, so counts must be a table too.")
    merged = count_axes[: len(count_axes.dims) - len(prior_axes.dims)]
    for axis in range(-len(prior_axes.dims), 0):
        count_axis, prior_axis = count_axes[axis:][:1], prior_axes[axis:][:1]
        labels, prior_labels = count_axes.labels[axis], prior_axes.labels[axis]
        if labels is not None and prior_labels is not None and is_subset(labels, prior_labels):
            all_labels = labels.append(prior_labels[~mask_shared_labels(prior_labels, labels)])
            count_axis = Axes.from_dim(count_axes.dims[axis], len(all_labels), all_labels)
        merged += count_axis.adopt_labels("prior", prior_axis, "counts")
    return merged


def _mask_complete_groups(counts: LabelledArray, missing: str) -> Array | None:
    """Return a mask of the groups that have no missing count, or None if that is all of them."""
    if len(counts.axes.dims) == 1:  # dropping a category would change the meaning of the other probabilities
        counts.require_finite()
    elif missing == "raise":  # unstack() and pivot() give NaN for a count of zero
        remedies = 'use fillna(0) if a gap means that none was seen, or pass missing="drop" to leave such rows out'
        counts.reject_values(np.isnan(counts.values), f"complete ({remedies})")
    return mask_complete_rows(missing, counts)


@dataclass(frozen=True, eq=False)
class _MultinomialOrigin(Origin):
    """The prior and the counts from which a model was constructed. Both have the model's shape."""

    prior: Dirichlet
    counts: Array

    def to_pymc(self) -> "pm.Model":
        import pymc as pm

        with pymc_builders.create_model(self.prior.axes) as model:
            theta = pymc_builders.declare_variable("theta", self.prior)
            trials = self.counts.sum(axis=-1).astype(np.int64)
            pm.Multinomial("y", trials, theta, observed=self.counts.copy(), dims=self.prior.axes.dims)
        return model

    def get_observed_data(self) -> xr.Dataset:
        return self.prior.axes.to_data_array(self.counts.astype(int)).to_dataset(name="y")
