"""The mean of a normal sample, or of one sample in each group."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Array, Labels, Numbers
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.covariance import Covariance
from bayesrule.distributions.families.labelling import label_marginals
from bayesrule.distributions.families.noise_priors import Flat, NormalInverseGamma
from bayesrule.inputs.arrays import LabelledArray, align_arrays, read_array
from bayesrule.inputs.axes import Axes, align_levels
from bayesrule.inputs.groups import NO_LABELS
from bayesrule.inputs.totals import build_total_error, find_total
from bayesrule.models.base import GroupedModel, Origin
from bayesrule.models.families.gaussian import SIGMA_REQUIRED_MESSAGE, GaussianModel, collapse_constant, read_sigma
from bayesrule.models.families.gaussian_pymc import SampleRows
from bayesrule.models.families.grouping import get_group_labels
from bayesrule.models.families.sample_rows import Observations
from bayesrule.models.priors import by_group as group_priors
from bayesrule.models.priors import gaussian as gaussian_priors
from bayesrule.models.priors.gaussian import MeanPrior, Sigma
from bayesrule.posteriors.gaussian.posterior import GaussianPosterior
from bayesrule.posteriors.gaussian.statistics import Statistics


class NormalMeanModel(GaussianModel, GroupedModel):
    """``y ~ Normal(mu, sigma)``.

    Parameters
    ----------
    y : array
        The observations.
    sigma : float, array or PyMC distribution, optional
        The noise standard deviation, for all observations or for each. A dict gives one for each group. It is a
        variable if it is left out, or if it is given a prior, such as ``pm.HalfNormal.dist(10)``.
    prior : Flat, Normal, NormalInverseGamma, Mixture or dict
        ``NormalInverseGamma`` needs sigma left out. Beside the others, a sigma that is left out has the density
        1 / sigma. A ``Mixture`` mixes ``Normal`` priors with sigma known, or ``NormalInverseGamma`` ones. A dict has
        one for each group.
    groups : array, optional
        A label for each observation. Each group is an independent model, with a separate unknown sigma.
    missing : {"raise", "drop"}
        Whether a row with a missing value is an error or is left out.

    Attributes
    ----------
    dropped : int
        How many rows ``missing="drop"`` left out.

    Examples
    --------
    >>> br.NormalMeanModel([1, 2, 3, 6], sigma=2, prior=br.Normal(0, 2)).posterior
    Normal(mu=2.4, sigma=0.894427)
    """

    prior: MeanPrior
    _name = "mu"
    _element_noun = "groups"
    _has_sample_sd = True
    # A sigma that was given by group, which may name groups that have no data yet.
    _group_sigma: pd.Series | None = None

    def __init__(
        self,
        y: Numbers,
        sigma: Sigma = None,
        prior: MeanPrior | Mapping[Any, MeanPrior] = group_priors.FLAT,
        groups: Labels | None = None,
        *,
        missing: str = "raise",
    ) -> None:
        priors = gaussian_priors.read_mean_priors(prior, sigma)
        mean_prior, rows = priors.coefficient_prior, Observations.from_arguments(y, priors.known_sigma, groups, missing)
        _validate_no_total(rows)
        rows = replace(rows, grouping=rows.grouping.add_prior_groups(mean_prior))
        axes, aligned_prior = rows.grouping.axes, group_priors.align_group_prior(mean_prior, rows.grouping.axes)
        self._set_attributes(
            prior=mean_prior, dropped=rows.dropped, _group_sigma=rows.group_sigma, _sigma_prior=priors.sigma_prior
        )
        self._build_posterior(
            aligned_prior, axes, rows.compute_statistics(), None if rows.sigma is None else rows.compute_group_sigma()
        )
        known = None if rows.sigma is None else collapse_constant(rows.sigma)
        y_axes, y = rows.y.axes.rename_dims("obs"), rows.y.values.copy()
        self._set_attributes(
            _origin=SampleRows(aligned_prior, axes, y_axes, y, known, priors.sigma_prior, rows.grouping.codes)
        )

    @classmethod
    def from_summary(
        cls,
        mean: Numbers,
        n: Numbers,
        sd: Numbers | None = None,
        sigma: Sigma = None,
        prior: MeanPrior | Mapping[Any, MeanPrior] = group_priors.FLAT,
    ) -> NormalMeanModel:
        """Build the model of a sample from its summary statistics. Arrays make a batch.

        Parameters
        ----------
        mean, n : float or array
            The sample's mean and size.
        sd : float or array, optional
            The sample's standard deviation, with divisor ``n - 1``. It is needed unless sigma is known.
        sigma, prior
            As for the constructor.

        Examples
        --------
        >>> br.NormalMeanModel.from_summary(mean=3, n=16, sd=2).marginal("mu")
        StudentT(nu=15, mu=3, sigma=0.5)
        """
        priors = gaussian_priors.read_mean_priors(prior, sigma)
        if sd is None and priors.known_sigma is None:
            raise ValueError("Give sd, the sample's standard deviation, or a known sigma.")
        mean_prior, known = priors.coefficient_prior, read_sigma(priors.known_sigma)
        arguments = {"mean": mean, "n": n, "sd": 0 if sd is None else sd}
        columns = [read_array(name, value).to_column() for name, value in arguments.items()]
        means, sizes, sds, *sigmas = align_arrays(*columns, *([] if known is None else [known]))
        # The standard deviation of one observation is NaN in any table of summaries.
        sds = LabelledArray(
            "sd", np.where(sizes.require_finite().require_counts().values == 1, 0.0, sds.values), sds.axes
        )
        count, noise = sizes.values.flatten(), sigmas[0].require_finite().values.flatten() if sigmas else None
        sum_of_squares = np.maximum(count - 1, 0) * sds.require_finite().require_nonnegative().values.ravel() ** 2
        weight = np.ones(len(count)) if noise is None else 1 / noise
        data = Statistics.from_means(count, means.require_finite().values.ravel(), sum_of_squares, weight)
        axes = means.axes.rename_dims("group") if means.axes.dims else Axes()
        if axes.dims and (labels := get_group_labels(axes)).has_duplicates:
            raise ValueError(
                f"mean repeats the label {format_items(labels[labels.duplicated()], 1)}. Give one row a group."
            )
        _validate_no_total_summary(get_group_labels(axes), means.values.ravel(), count)
        if not isinstance(mean_prior, Flat):
            axes = axes.adopt_labels("prior", mean_prior.axes, "mean")
        has_sd = sd is not None or bool((count <= 1).all())
        model = cls.__new__(cls)._set_attributes(
            prior=mean_prior, dropped=0, _has_sample_sd=has_sd, _sigma_prior=priors.sigma_prior
        )
        return model._build_posterior(group_priors.align_group_prior(mean_prior, axes), axes, data, noise)

    def update(
        self, y: Numbers, sigma: Numbers | None = None, groups: Labels | None = None, *, missing: str = "raise"
    ) -> NormalMeanModel:
        """Return a new model that includes these observations, and keeps only sufficient statistics.

        New groups may appear. ``sigma`` is that of the new observations; by default it is the model's.
        """
        if (groups is None) == bool(self._axes.dims):
            raise ValueError("Give groups= to update exactly when the model has groups.")
        self._validate_new_sigma(sigma)
        known_groups = get_group_labels(self._axes)
        if isinstance(sigma, pd.Series):
            sigma = sigma.set_axis(align_levels(known_groups, sigma.index))
        rows = Observations.from_arguments(y, sigma, groups, missing, known_groups.to_flat_index())
        _validate_no_total(rows, known_groups)
        grouping, previous_index = rows.grouping.merge_groups(self._axes)
        rows, new_sigma = replace(rows, grouping=grouping), None
        if self._sigma is not None:
            rows, new_sigma = self._merge_known_sigma(rows, previous_index)
        data = self._data.take(previous_index).merge(rows.compute_statistics())
        # A prior given by position belongs to the groups as they were first ordered.
        prior = self.prior if group_priors.is_shared(self.prior) else self._aligned_prior
        model = self._replace(dropped=self.dropped + rows.dropped, _origin=Origin())
        return model._build_posterior(
            group_priors.align_group_prior(prior, grouping.axes), grouping.axes, data, new_sigma
        )

    def _merge_known_sigma(self, rows: Observations, previous_index: Array) -> tuple[Observations, Array]:
        """Return ``rows`` with a sigma for each row, and each group's sigma, or NaN where that has varied.

        ``previous_index`` has each group's index in this model, or -1 for a new group.
        """
        assert self._sigma is not None
        codes, is_new = rows.grouping.codes, previous_index < 0
        old_sigma = np.where(is_new, self._get_default_sigma(rows.grouping.labels), self._sigma[previous_index])
        if rows.sigma is None:
            rows = replace(rows, sigma=old_sigma[codes])
            groups_without_sigma = codes[np.isnan(old_sigma[codes])]
            if is_new[groups_without_sigma].any():
                raise ValueError("sigma differs between groups, so give sigma= for observations of a new group.")
            if len(groups_without_sigma):
                raise ValueError(SIGMA_REQUIRED_MESSAGE)
        new_sigma = rows.compute_group_sigma()
        is_unchanged = (np.bincount(codes, minlength=len(previous_index)) == 0) | (new_sigma == old_sigma)
        return rows, np.where(is_new, new_sigma, np.where(is_unchanged, old_sigma, np.nan))

    def _get_default_sigma(self, labels: pd.Index | None) -> Array | float:
        """Return the sigma that was given for each of ``labels``, or else the one common to all groups, or NaN."""
        assert self._sigma is not None
        if self._group_sigma is not None:
            return self._group_sigma.reindex(labels).to_numpy()
        return self._sigma[0] if np.ptp(self._sigma) == 0 else np.nan

    def predictive(self, *, mean_response: bool = False, sigma: Numbers | None = None) -> Distribution:
        """Return the distribution of one new observation in each group or, with ``mean_response``, of its mean.

        ``sigma`` is the known sigma of the new observation; by default it is the model's.
        """
        noise = 0.0 if mean_response else self._compute_noise_scale(sigma, self._axes, "the model")
        if self._sigma_prior:
            return self._integrated.build_predictive(np.ones((1, 1)), not mean_response, self._axes)

        def build_predictive(posterior: GaussianPosterior) -> Distribution:
            spread, groups = np.hypot(_compute_mean_sd(posterior), noise), np.arange(self._axes.size)
            return label_marginals(
                posterior.compute_linear_marginals(posterior.fit.mean[:, 0], spread, groups), self._axes
            )

        return self._named.posterior.mix_distributions(build_predictive)

    def _validate_evidence(self) -> None:
        if not self._has_sample_sd:
            raise ValueError("log_evidence needs the spread of the sample: pass sd= to from_summary.")
        super()._validate_evidence()

    @property
    def _sigma_axes(self) -> Axes:
        return self._axes

    @property
    def _new_row_weight(self) -> Array:
        return np.ones(self._axes.size) if self._sigma is None else 1 / self._sigma

    def _to_distribution(self, posterior: GaussianPosterior) -> Distribution:
        if not posterior.sigma_is_unknown:
            return label_marginals(posterior.compute_marginals(np.arange(posterior.size)), self._axes)
        mean, spread = posterior.fit.mean.ravel(), Covariance.from_sd(_compute_mean_sd(posterior))
        return NormalInverseGamma.from_dispersion(mean, spread, self._axes, posterior.alpha, posterior.beta)


def _validate_no_total(rows: Observations, known_groups: pd.Index = NO_LABELS) -> None:
    """Raise if a row of ``y``, or a group that is not among ``known_groups``, is the total of the others."""
    if (index := find_total(rows.y.axes.labels[0], rows.y.values)) is not None:
        raise build_total_error("row", get_group_labels(rows.y.axes)[index], "y")
    labels = rows.grouping.labels
    if labels is None or labels.dtype.kind != "O":
        return
    index = find_total(labels, np.bincount(rows.grouping.codes, rows.y.values, len(labels)))
    if index is not None and labels[index] not in known_groups:
        raise build_total_error("group", labels[index], "y")


def _validate_no_total_summary(labels: pd.Index, means: Array, sizes: Array) -> None:
    """Raise if one row is a total: its size is the sum of the others', and its mean is within their range."""
    if (index := find_total(labels, sizes)) is not None:
        other_means = np.delete(means, index)
        if other_means.min() <= means[index] <= other_means.max():
            raise build_total_error("group", labels[index], "n")


def _compute_mean_sd(posterior: GaussianPosterior) -> Array:
    """Return the posterior standard deviation of each mean, in units of any unknown sigma."""
    return np.abs(posterior.fit.inverse_factor[:, 0, 0])
