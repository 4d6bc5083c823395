"""The conjugate posterior of a batch of linear regressions: normal if sigma is known, else normal-inverse-gamma."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.continuous import Normals, StudentTs
from bayesrule.distributions.families.gammas import PowerGammas, build_chi_squared, build_sqrt_inverse_gammas
from bayesrule.distributions.families.special import LOG_2PI
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.posteriors.base import SUM_ROUNDING_ERROR, BatchPosterior, DependentBlock, ImproperPosteriorError
from bayesrule.posteriors.combination import LinearCombination
from bayesrule.posteriors.gaussian.density import (
    GaussianDensity,
    Regressions,
    SigmaTransform,
    StandardisedGaussianDensity,
)
from bayesrule.posteriors.gaussian.least_squares import Fit, GaussianPrior, fit_least_squares, stack_rows
from bayesrule.posteriors.gaussian.statistics import Statistics

# A check holds all the draws of this many groups at once. Its seeded results depend on this size.
GROUPS_PER_BLOCK = 256


@dataclass(frozen=True, eq=False)
class GaussianPosterior(BatchPosterior):
    """Each group's parameters are its coefficients, followed by sigma if that is unknown.

    ``get_names`` returns the names of the coefficients (group, width), and is called only for an error message.
    ``new_weight`` is each group's weight for a new observation of a normal mean, NaN where it is unknown.
    If some rows of ``data`` belong to the prior, ``compute_prior_rows`` returns their statistics.
    """

    prior: GaussianPrior
    data: Statistics
    get_names: Callable[[], list[str]]
    new_weight: Array | None = None
    compute_prior_rows: Callable[[], Statistics] | None = None

    @property
    def sigma_is_unknown(self) -> bool:
        return self.prior.shape is not None

    @property
    def width(self) -> int:
        """The number of coefficients per group."""
        return self.data.width

    @cached_property
    def group_size(self) -> int:
        return self.width + self.sigma_is_unknown

    @property
    def group_count(self) -> int:
        return len(self.data.count)

    @property
    def size(self) -> int:
        return self.group_count * self.group_size

    @cached_property
    def fit(self) -> Fit:
        """The least-squares fit. It raises ``ImproperPosteriorError`` if the posterior is improper."""
        fit = fit_least_squares(self.prior, self.data, self.get_names)
        if self.prior.rate is not None:
            self._validate_sigma(self.alpha <= 0, "too few observations to estimate sigma")
            self._validate_sigma(
                fit.is_exact & (self.prior.rate == 0),
                "the data are fitted exactly, with no residual, so sigma would be zero",
            )
        return fit

    def _validate_sigma(self, is_improper: Array, cause: str) -> None:
        """Raise an error for the first group in the mask ``is_improper``."""
        if is_improper.any():
            group = int(is_improper.argmax())
            location = f" for {self.get_names()[group * max(self.width, 1)]}" if self.group_count > 1 else ""
            raise ImproperPosteriorError(
                f"The posterior is improper{location}: {cause} ({self.data.count[group]:.0f} rows). "
                "Give sigma, use a NormalInverseGamma prior, or add data."
            )

    @property
    def alpha(self) -> Array:
        """The posterior shape of the noise variance."""
        assert self.prior.shape is not None
        return self.prior.shape + (self.data.count + self.prior.row_count - self.width) / 2

    @cached_property
    def beta(self) -> Array:
        """The posterior scale of the noise variance."""
        assert self.prior.rate is not None
        return self.prior.rate + self.fit.residual_norm**2 / 2

    @property
    def typical_sigma(self) -> Array:
        """Each group's scale factor in its Student t marginals. It is 1 for a known sigma, which is in the weights."""
        return np.sqrt(self.beta / self.alpha) if self.sigma_is_unknown else np.ones(self.group_count)

    @property
    def _sigma_marginals(self) -> PowerGammas:
        return build_sqrt_inverse_gammas(self.alpha, self.beta)

    def _split_groups(self, flat: Array) -> Array:
        """Reshape the last axis to (group, parameter)."""
        return flat.reshape(*flat.shape[:-1], -1, self.group_size)

    def compute_linear_marginals(self, mean: Array, relative_sd: Array, group: Array) -> Normals | StudentTs:
        """Return the marginals of linear functions whose conditional sd is ``relative_sd * sigma[group]``."""
        if not self.sigma_is_unknown:
            return Normals(mean, relative_sd)
        return StudentTs(2 * self.alpha[group], mean, relative_sd * self.typical_sigma[group])

    def compute_marginals(self, index: Array) -> Normals | StudentTs | PowerGammas:
        group, column = np.divmod(index, self.group_size)
        if column[0] == self.width:
            return self._sigma_marginals.take(group)
        relative_sd = np.linalg.norm(self.fit.inverse_factor[group, column], axis=-1)
        return self.compute_linear_marginals(self.fit.mean[group, column], relative_sd, group)

    def build_distribution(self, index: Array, axes: Axes) -> Distribution:
        selection = sparse.eye_array(self.size, format="csr")[index]
        combination = self.find_linear_combination(selection, np.zeros(len(index))) if len(index) > 1 else None
        return super().build_distribution(index, axes) if combination is None else combination.build_distribution(axes)

    def find_linear_combination(self, matrix: Any, offset: Array) -> LinearCombination | None:
        index = np.unique(matrix.indices)
        group, column = np.divmod(index, self.group_size)
        if (column == self.width).any():
            return None
        # Write each coefficient in ``index`` as a sparse row of loadings on its group's standard normals.
        values = self.fit.inverse_factor[group, column] * self.typical_sigma[group, None]
        normals = group[:, None] * self.group_size + np.arange(self.width)
        row_starts = self.width * np.arange(len(index) + 1)
        loadings = sparse.csr_array((values.ravel(), normals.ravel(), row_starts), shape=(len(index), self.size))
        mean = offset + matrix[:, index] @ self.fit.mean[group, column]
        factor = matrix[:, index] @ loadings
        if not self.sigma_is_unknown:
            return LinearCombination(mean, factor)
        entry_groups = matrix.indices // self.group_size
        row_groups = np.append(entry_groups, 0)[matrix.indptr[:-1]]
        if (row_groups.repeat(np.diff(matrix.indptr)) != entry_groups).any():
            return None  # a sum over separate noise scales is not a Student t
        return LinearCombination(mean, factor, 2 * self.alpha[row_groups], row_groups)

    def split_sum(self, weights: Array, offset: float) -> list[Marginals] | None:
        """Return one term per group if sigma is unknown, and otherwise a single normal term."""
        index = np.flatnonzero(weights)
        group_codes = np.unique(index // self.group_size, return_inverse=True)[1]
        row = group_codes if self.sigma_is_unknown else np.zeros_like(group_codes)
        matrix = sparse.csr_array((weights[index], (row, index)), shape=(row.max() + 1, self.size))
        if (combination := self.find_linear_combination(matrix, offset * (np.arange(row.max() + 1) == 0))) is None:
            return None
        marginals = combination.compute_marginals()
        return [marginals.take([term]) for term in range(len(marginals))]

    def from_normal(self, z: Array) -> Array:
        scores = self._split_groups(z)
        sigma = self._sigma_marginals.from_normal(scores[..., -1]) if self.sigma_is_unknown else None
        return self._assemble_parameters(scores[..., : self.width], sigma).reshape(z.shape)

    def draw_parameters(self, count: int, rng: np.random.Generator) -> Array:
        sigma = self._sigma_marginals.rvs((count,), rng) if self.sigma_is_unknown else None
        scores = rng.standard_normal((count, self.group_count, self.width))
        return self._assemble_parameters(scores, sigma).reshape(count, -1)

    def _assemble_parameters(self, scores: Array, sigma: Array | None) -> Array:
        """Return parameters (..., group, parameter), from the coefficients' normal scores and any unknown sigma."""
        deviation = _multiply_blocks(self.fit.inverse_factor, scores)
        if sigma is None:
            return self.fit.mean + deviation
        return np.concatenate([self.fit.mean + sigma[..., None] * deviation, sigma[..., None]], axis=-1)

    def iterate_dependent_blocks(self) -> Iterator[DependentBlock]:
        if self.group_size == 1:
            return
        indices = self._split_groups(np.arange(self.size))
        for groups in slice_chunks(self.group_count, max_values=GROUPS_PER_BLOCK):
            index = indices[groups].ravel()
            # Each coefficient is conditioned on the later ones and on sigma, so a group's last parameter is marginal.
            yield DependentBlock(
                index,
                conditional=index % self.group_size < self.group_size - 1,
                determined=np.zeros(len(index), bool),
                compute_normal_scores=partial(self._compute_conditional_scores, groups),
            )

    def _compute_conditional_scores(self, groups: slice, parameters: Array) -> Array:
        """Whiten the coefficients in ``parameters`` (draw, parameter) of ``groups``. A sigma gets the score 0."""
        values = self._split_groups(parameters)
        factor = self.fit.precision_factor[groups]
        positive_factor = factor * np.sign(np.diagonal(factor, axis1=1, axis2=2))[..., None]
        scores = np.zeros(values.shape)
        scores[..., : self.width] = _multiply_blocks(positive_factor, values[..., : self.width] - self.fit.mean[groups])
        return (scores / values[..., -1:] if self.sigma_is_unknown else scores).reshape(parameters.shape)

    @property
    def _log_constant(self) -> Array:
        """The log normalising constant of each group's likelihood and prior."""
        return self.data.log_weight - self.data.count * LOG_2PI / 2 + self.prior.compute_log_constant()

    def compute_log_evidence(self) -> Array:
        log_integral = self._log_constant + self.width * LOG_2PI / 2 - self.fit.log_determinant
        if not self.sigma_is_unknown:
            return log_integral - self.fit.residual_norm**2 / 2
        return log_integral + special.gammaln(self.alpha) - self.alpha * np.log(self.beta) - np.log(2)

    def estimate_rounding_error(self) -> float:
        """Each residual has a rounding error proportional to the terms of its fitted value, and is then squared."""
        typical_residual = self.fit.residual_norm / self.typical_sigma / np.sqrt(1 + self.data.count)
        return SUM_ROUNDING_ERROR * float(self.fit.term_magnitude / self.typical_sigma @ (1 + typical_residual))

    def _build_regressions(self, design: Array, residual: Array, log_constant: Array) -> Regressions:
        shape = self.prior.shape
        sigma_power = None if shape is None else 2 * shape + (self.data.count + self.prior.row_count)
        return Regressions(self.group_count, self.width, design, residual, log_constant, sigma_power, self.prior.rate)

    @cached_property
    def density(self) -> GaussianDensity:
        # The rows reduce to their triangular factor, and one more row that holds the norm of the residuals.
        design = np.pad(self.fit.precision_factor, ((0, 0), (0, 1), (0, 0)))
        residual = np.pad(self.fit.residual_norm[:, None], ((0, 0), (self.width, 0)))
        return GaussianDensity(self.size, self._build_regressions(design, residual, self._log_constant), self.fit.mean)

    def compute_gradient(self, x: Array) -> Array:
        values = x.reshape(-1, self.group_size)
        whitened = np.matvec(self.fit.precision_factor, values[:, : self.width] - self.fit.mean)
        coefficient_gradient = -np.vecmat(whitened, self.fit.precision_factor)
        if (sigma_power := self.density.regressions.sigma_power) is None:
            return coefficient_gradient.ravel()
        precision = np.exp(-2 * values[:, -1:])
        squares = np.vecdot(whitened, whitened) + 2 * self.beta
        log_sigma_gradient = squares[:, None] * precision - sigma_power[:, None]
        return np.concatenate([coefficient_gradient * precision, log_sigma_gradient], axis=1).ravel()

    def _transform_sigma(self, function: Callable[[Array], Array], flat: Array) -> Array:
        """Return a copy of ``flat`` (..., parameter), with ``function`` applied to any unknown sigma."""
        values = self._split_groups(flat.copy())
        if self.sigma_is_unknown:
            values[..., -1] = function(values[..., -1])
        return values.reshape(flat.shape)

    def from_unconstrained(self, x: Array) -> Array:
        return self._transform_sigma(np.exp, x)

    def map_normal_to_unconstrained(self, z: Array) -> Array:
        return self._transform_sigma(np.log, self.from_normal(z))

    @cached_property
    def standardised_density(self) -> StandardisedGaussianDensity:
        rows = stack_rows(self.prior, self.data, self.fit.mean)
        log_constant = self._log_constant - self.fit.log_determinant
        regressions = self._build_regressions(rows[..., :-1] @ self.fit.inverse_factor, rows[..., -1], log_constant)
        if not self.sigma_is_unknown:
            return StandardisedGaussianDensity(self.size, regressions, None)
        log_variance_sd = self.alpha**-0.5
        transform = SigmaTransform(np.log(self.beta / self.alpha) / 2, log_variance_sd / 2, log_variance_sd / 3)
        return StandardisedGaussianDensity(self.size, regressions, transform)

    def map_standardised_to_unconstrained(self, u: Array, rng: np.random.Generator) -> Array:
        mean = self.fit.mean
        deviation = _multiply_blocks(self.fit.inverse_factor, u[..., : mean.size].reshape(*u.shape[:-1], *mean.shape))
        if (transform := self.standardised_density.sigma_transform) is None:
            return (mean + deviation).reshape(u.shape)
        log_sigma = transform.to_log_sigma(u[..., mean.size :])[0][..., None]
        return np.concatenate([mean + np.exp(log_sigma) * deviation, log_sigma], axis=-1).reshape(u.shape)

    def remove_data(self) -> Self:
        data = self.compute_prior_rows() if self.compute_prior_rows else self.data.take(np.full(self.group_count, -1))
        return replace(self, data=data)

    def add_simulated_data(self, n: Array, parameters: Array, data_scores: Array) -> Self:
        if self.new_weight is None or np.isnan(self.new_weight).any():
            raise ValueError(
                "evsi cannot simulate new rows of a regression. It supports rates, category probabilities, and normal "
                "means with one sigma in each group."
            )
        groups = np.tile(np.arange(self.group_count), len(parameters))
        truth, scores = parameters.reshape(-1, self.group_size), data_scores.reshape(-1, self.group_size)
        sizes = self._split_groups(n).max(axis=1)[groups]
        sd = (truth[:, -1] if self.sigma_is_unknown else 1.0) / self.new_weight[groups]
        sample_mean = truth[:, 0] + sd * scores[:, 0] / np.sqrt(np.maximum(sizes, 1))
        sum_of_squares = np.zeros(len(groups))
        for size in np.unique(sizes[sizes > 1]) if self.sigma_is_unknown else ():
            mask = sizes == size
            sum_of_squares[mask] = sd[mask] ** 2 * build_chi_squared(size - 1).from_normal(scores[mask, -1])
        new_data = Statistics.from_means(sizes, sample_mean, sum_of_squares, self.new_weight[groups])
        return replace(self, prior=self.prior.take(groups), data=self.data.take(groups).merge(new_data))

    def draw_per_data_set(self, draw_scores: Array) -> Array:
        scores = self._split_groups(draw_scores)
        shape = (-1, 1, scores.shape[1])  # (data set, draw, group)
        mean, relative_sd = self.fit.mean.reshape(shape), np.abs(self.fit.inverse_factor).reshape(shape)
        if not self.sigma_is_unknown:
            return mean + relative_sd * scores[..., 0]
        # Every data set gives the same alpha, so the quantiles of sigma are computed once, at a scale of 1.
        alpha = self.alpha[: scores.shape[1]]
        unit_sigma = build_sqrt_inverse_gammas(alpha, np.ones(len(alpha))).from_normal(scores[..., 1])
        sigma = np.sqrt(self.beta).reshape(shape) * unit_sigma
        draws = np.stack([mean + sigma * relative_sd * scores[..., 0], sigma], axis=-1)
        return draws.reshape(len(mean), len(draw_scores), -1)


def _multiply_blocks(matrices: Array, vectors: Array) -> Array:
    """Multiply ``vectors`` (..., group, p) by the ``matrices`` (group, m, p) of their groups."""
    if len(matrices) == 1:  # one matrix product is much faster than a batch of one
        return (vectors[..., 0, :] @ matrices[0].T)[..., None, :]
    return np.einsum("gij,...gj->...gi", matrices, vectors)
