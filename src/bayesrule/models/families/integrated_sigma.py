"""The posterior of a Gaussian model with a nonconjugate prior on sigma.

Given sigma, the coefficients are Gaussian. Sigma is integrated by quadrature, separately in each group.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesrule._pickling import Cloudpickled
from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.derived.heterogeneous import HeterogeneousMarginals
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.families.special import LOG_2PI
from bayesrule.distributions.numerical_distribution import NumericalDistribution
from bayesrule.inputs.axes import Axes
from bayesrule.models.priors.sigma import SigmaPrior
from bayesrule.posteriors.gaussian.least_squares import GaussianPrior, stack_rows
from bayesrule.posteriors.gaussian.statistics import Statistics
from bayesrule.posteriors.integrated.conditional_gaussian import ConditionalGaussian
from bayesrule.posteriors.integrated.parameters import IntegratedParameters
from bayesrule.posteriors.integrated.posterior import IntegratedPosterior, IntegratedProduct
from bayesrule.posteriors.integrated.varying_rows import Entries, VaryingRows

# Each group needs a separate integral, which takes about 0.02 s.
MAX_GROUPS = 2_000
# The mode search starts from these unconstrained values. They are shuffled, since it always uses the first few.
MODE_SEARCH_STARTS = np.random.default_rng(0).permutation(np.linspace(-100, 100, 201))[:, None]


@dataclass(frozen=True, eq=False)
class IntegratedSigma(Cloudpickled):
    """``prior`` is that of the coefficients, and does not scale with sigma.

    The parameters are, group by group, sigma and then the coefficients. ``sigma_names`` and ``names`` name them.
    """

    sigma_prior: SigmaPrior
    prior: GaussianPrior
    data: Statistics
    names: Callable[[], list[str]]
    sigma_names: list[str]

    def __post_init__(self) -> None:
        if len(self.data.count) > MAX_GROUPS:
            raise ValueError(
                f"With a prior on sigma that is not conjugate, the limit is {MAX_GROUPS:,} groups, and there are "
                f"{len(self.data.count):,}. Use a NormalInverseGamma prior."
            )

    @cached_property
    def _rows(self) -> Array:
        """The least-squares system, as (group, row, coefficient or response). The data's rows precede the prior's."""
        return stack_rows(self.prior, self.data, np.zeros(self.prior.mu.shape))

    @property
    def _data_row_count(self) -> int:
        return self._rows.shape[1] - self.prior.row_count

    @cached_property
    def _group_posteriors(self) -> list[IntegratedPosterior]:
        return [
            IntegratedPosterior(self._build_sigma_parameter(name), self._build_conditional(group))
            for group, name in enumerate(self.sigma_names)
        ]

    @cached_property
    def posterior(self) -> IntegratedProduct:
        return IntegratedProduct(tuple(self._group_posteriors), self._build_density_graph)

    def _build_sigma_parameter(self, name: str) -> IntegratedParameters:
        prior = self.sigma_prior
        return IntegratedParameters(
            names=[name],
            determined=np.zeros(1, dtype=bool),
            bijectors=[prior.link],
            to_values=prior.link.apply,
            to_points=prior.link.invert,
            compute_log_density=lambda points: prior.log_density(points[:, 0]),
            candidates=MODE_SEARCH_STARTS,
            steps_per_point=0,
            has_proper_priors=prior.is_proper and self.prior.row_count >= self.data.width,
        )

    def _build_conditional(self, group: int) -> ConditionalGaussian:
        """Return the posterior of one group's coefficients as a function of sigma."""
        width, rows = self.data.width, self._rows[group] * np.append(np.ones(self.data.width), -1)
        row, column = np.nonzero(rows)
        count, log_constant = np.zeros((2, len(rows)))
        count[0] = self.data.count[group]
        log_constant[0] = self.prior.take(np.array([group])).compute_log_constant()[0] - count[0] * LOG_2PI / 2
        # Feature 0 is 1, and feature 1 is sigma, which divides the data's rows.
        entries = Entries(row, column, np.zeros(len(row), dtype=int), rows[row, column])
        scale = (np.arange(len(rows)) < self._data_row_count).astype(int)
        return ConditionalGaussian(
            VaryingRows(entries, scale, count, log_constant, variable=np.arange(width)),
            lambda points: np.vstack([np.ones(len(points)), self.sigma_prior.link.apply(points.T)]),
            lambda: self.names()[group * width : (group + 1) * width],
        )

    def _build_density_graph(self, unconstrained: Any) -> Any:
        """Return the unnormalised log posterior of the unconstrained parameter vector, as a PyTensor graph."""
        by_group = unconstrained.reshape((len(self._rows), -1))
        sigma, sigma_log_prior = self.sigma_prior.build_graph(by_group[:, 0])
        residuals = (by_group[:, None, 1:] * self._rows[..., :-1]).sum(axis=-1) - self._rows[..., -1]
        data_squares = (residuals[:, : self._data_row_count] ** 2).sum(axis=-1) / sigma**2
        prior_squares = (residuals[:, self._data_row_count :] ** 2).sum(axis=-1) if self.prior.row_count else 0
        return (sigma_log_prior - self.data.count * sigma.log() - (data_squares + prior_squares) / 2).sum()

    def build_predictive(self, X: Array, has_noise: bool, axes: Axes) -> Distribution:
        """Return the joint distribution of the rows ``X`` (row, coefficient) in every group, ordered by group."""
        posterior, count = self.posterior, len(self._group_posteriors) * len(X)
        group_marginals = [
            group_posterior.parameter_posterior.compute_marginals(
                partial(self._predict_conditionally, group_posterior, X, has_noise), len(X)
            )
            for group_posterior in self._group_posteriors
        ]

        def from_normal(z: Array) -> Array:
            parameters = posterior.from_normal(z[..., : posterior.normal_count])
            by_group = parameters.reshape(*z.shape[:-1], len(self._group_posteriors), -1)
            means = by_group[..., 1:] @ X.T
            noise = by_group[..., :1] * z[..., posterior.normal_count :].reshape(means.shape) if has_noise else 0
            return (means + noise).reshape(*z.shape[:-1], count)

        marginals = HeterogeneousMarginals.from_parts(group_marginals, np.split(np.arange(count), len(group_marginals)))
        return NumericalDistribution.from_transport_map(
            marginals, axes, posterior.normal_count + has_noise * count, from_normal
        )

    def _predict_conditionally(
        self, group_posterior: IntegratedPosterior, X: Array, has_noise: bool, points: Array
    ) -> Normals:
        """Return the predictive normals (row, point) at unconstrained values ``points`` (point, 1) of sigma."""
        assert isinstance(group_posterior.block, ConditionalGaussian)
        means, variances = np.zeros((2, len(X), len(points)))
        for chunk, (mean, *effects) in group_posterior.block.iterate_effects(points):
            means[:, chunk] = X @ mean
            for effect in effects:
                variances[:, chunk] += (X @ effect) ** 2
        return Normals(means, np.sqrt(variances + has_noise * self.sigma_prior.link.apply(points.T) ** 2))
