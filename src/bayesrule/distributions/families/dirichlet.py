"""The Dirichlet and Dirichlet-multinomial distributions.

Both use the stick-breaking construction: each category in turn takes an independent Beta fraction of the probability
that the earlier categories have left.
"""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from scipy import linalg, special

from bayesrule._types import Array, Numbers, Value
from bayesrule.distributions.arguments import align_values
from bayesrule.distributions.base import Distribution, exponentiate_value
from bayesrule.distributions.covariance import validate_dense_size
from bayesrule.distributions.families.continuous import Betas
from bayesrule.distributions.families.discrete import BetaBinomials, compute_binomial_quantile
from bayesrule.distributions.families.gammas import LogGammas
from bayesrule.distributions.families.labelling import label_marginals
from bayesrule.distributions.families.multivariate import MultivariateDistribution, Subset
from bayesrule.distributions.families.special import compute_beta_binomial_logpmf
from bayesrule.distributions.quantiles import Level
from bayesrule.inputs.arrays import read_array
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.categories import read_category_array

# A simplex that was typed by hand, or stored in single precision, sums to one within this tolerance.
SUM_TOLERANCE = 1e-6
# With a smaller shape, all the gamma variables of a draw can underflow, so their logarithms are drawn.
MIN_LINEAR_SCALE_SHAPE = 0.1


def compute_suffix_sums(values: Array) -> Array:
    """Return the sum of each value and the later ones, along the last axis."""
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def sum_other_categories(values: Array) -> Array:
    """Return the sum of all other values along the last axis, without the cancellation of total - value."""
    sums = np.zeros(values.shape)
    sums[..., 1:] += np.cumsum(values[..., :-1], axis=-1)
    sums[..., :-1] += compute_suffix_sums(values[..., 1:])
    return sums


def build_stick_breaking_marginals(a: Array) -> Betas:
    """Return the marginals of the stick-breaking fractions, flattened, for shapes ``a`` (group, category)."""
    return Betas(a[:, :-1].ravel(), compute_suffix_sums(a[:, 1:]).ravel())


def compute_log_simplex(stick_logits: Array) -> Array:
    """Return the log simplex (..., category), from the logits (..., category - 1) of the stick-breaking fractions."""
    log_simplex = np.zeros((*stick_logits.shape[:-1], stick_logits.shape[-1] + 1))
    log_simplex[..., :-1] = special.log_expit(stick_logits)
    log_simplex[..., 1:] += np.cumsum(special.log_expit(-stick_logits), axis=-1)
    return log_simplex


def sample_dirichlet(a: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return Dirichlet draws (*shape, group, category) for ``a`` (group, category), as normalized gamma variables."""
    if a.min() < MIN_LINEAR_SCALE_SHAPE:
        log_gammas = LogGammas(a.ravel(), np.zeros(a.size), np.ones(a.size)).rvs(shape, rng)
        return special.softmax(log_gammas.reshape(*shape, *a.shape), axis=-1)
    gammas = rng.standard_gamma(a, (*shape, *a.shape))
    return gammas / gammas.sum(axis=-1, keepdims=True)


def compute_multinomial_counts(trials: Array, probabilities: Array, z: Array) -> Array:
    """Return multinomial counts (..., category), by conditional binomial quantiles at ``z`` (..., category - 1)."""
    counts = np.empty(probabilities.shape)
    remaining = np.broadcast_to(trials, probabilities.shape[:-1])
    rates = probabilities / np.maximum(compute_suffix_sums(probabilities), np.finfo(float).tiny)
    for category in range(probabilities.shape[-1] - 1):
        counts[..., category] = compute_binomial_quantile(
            Level.from_normal_score(z[..., category]), remaining, rates[..., category]
        )
        remaining = remaining - counts[..., category]
    counts[..., -1] = remaining
    return counts


class _DirichletFamily(MultivariateDistribution):
    """Independent groups with Dirichlet shapes ``_a`` (group, category). The categories are on the last axis."""

    _a: Array

    @property
    def a(self) -> Value:
        return self.axes.wrap_result(self._a)

    def select_elements(self, index: Array, axes: Axes) -> Distribution:
        category_count = self._a.shape[1]
        groups, group_sizes = np.unique(index // category_count, return_counts=True)
        if len(groups) == len(index):  # one element of each group, so they are independent
            return label_marginals(self.marginals.take(index), axes)
        if (group_sizes < category_count).any():
            return Subset(self, index, axes)
        return self._select_groups(index[::category_count] // category_count, self._a.ravel()[index], axes)

    @abstractmethod
    def _select_groups(self, groups: Array, a: Array, axes: Axes) -> Self:
        """Return the distribution of entire ``groups``, with the shapes ``a``, whose categories may be reordered."""

    @property
    def _stick_count(self) -> int:
        return self._a.size - len(self._a)

    def _compute_simplex(self, z: Array) -> Array:
        """Return Dirichlet draws (..., group, category), from a normal score for each stick-breaking fraction."""
        logits = build_stick_breaking_marginals(self._a).compute_logits_from_normal(z)
        return np.exp(compute_log_simplex(logits.reshape(*z.shape[:-1], len(self._a), -1)))

    def compute_covariance(self) -> Array:
        validate_dense_size(self.axes.size)
        # Two categories with mean probabilities p and q have the correlation -sqrt(p / (1 - p) * q / (1 - q)).
        with np.errstate(divide="ignore", invalid="ignore"):  # a single category has infinite odds
            factors = np.sqrt(self.marginals.var().reshape(self._a.shape) * self._a / sum_other_categories(self._a))
        matrix = linalg.block_diag(*(-factors[:, :, None] * factors[:, None, :]))
        np.fill_diagonal(matrix, self.marginals.var())
        return matrix

    def _align_vectors(self, x: Any) -> tuple[Array, Axes]:
        """Return ``x`` as (..., group, category), and the axes of a result with one value per vector."""
        values, axes = align_values(x, self.axes)
        if values.shape[-1] != self.axes.size:
            raise ValueError(f"x must end in shape {self.axes.shape}, but has shape {np.shape(x)}.")
        return values.reshape(*values.shape[:-1], *self._a.shape), axes[:-1]


class Dirichlet(_DirichletFamily):
    """Density proportional to ``prod(x**(a - 1))``, on the simplex of nonnegative ``x`` that sum to one.

    ``std``, ``cdf``, ``ppf`` and ``interval`` are per category; ``logpdf`` and ``rvs`` are joint.

    Parameters
    ----------
    a : float, array or table
        Positive shapes, one per category. A table has a row for each independent group. One number means the same
        shape in every category, and can be used only as a prior.

    Examples
    --------
    >>> br.Dirichlet({"yes": 6, "no": 3, "unsure": 1}).mean().values
    array([0.6, 0.3, 0.1])
    """

    _parameter_names = ("a",)

    def __init__(self, a: Numbers) -> None:
        shapes = read_category_array("a", a, min_categories=0).require_finite().require_positive()
        self._copy_attributes(self.from_shapes(shapes.values.copy(), shapes.axes))

    @classmethod
    def from_shapes(cls, a: Array, axes: Axes) -> Self:
        """Return the distribution with the shapes ``a``, which are already validated."""
        return cls.__new__(cls)._set_attributes(_a=a.reshape(-1, axes.shape[-1] if axes.dims else 1), axes=axes)

    def _select_groups(self, groups: Array, a: Array, axes: Axes) -> Self:
        return self.from_shapes(a, axes)

    def _validate_categories(self) -> None:
        if not self.axes.dims:
            raise ValueError(f"{self!r} does not say how many categories there are. Give a shape for each.")

    @property
    def marginals(self) -> Betas:  # type: ignore[override]
        self._validate_categories()
        return Betas(self._a.ravel(), sum_other_categories(self._a).ravel())

    @property
    def normal_count(self) -> int:
        self._validate_categories()
        return self._stick_count

    def from_normal(self, z: Array) -> Array:
        return self._compute_simplex(z).reshape(*z.shape[:-1], self.axes.size)

    def _sample_joint(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        self._validate_categories()
        return sample_dirichlet(self._a, shape, rng)

    def logpdf(self, x: Numbers) -> Value:
        """The joint log density of each vector in ``x``, with respect to all its components but the last."""
        self._validate_categories()
        vectors, axes = self._align_vectors(x)
        is_in_support = (vectors >= 0).all(axis=-1) & (np.abs(vectors.sum(axis=-1) - 1) <= SUM_TOLERANCE)
        log_normalizer = special.gammaln(self._a).sum(axis=1) - special.gammaln(self._a.sum(axis=1))
        log_kernel = special.xlogy(self._a - 1, np.abs(vectors)).sum(axis=-1)
        return axes.wrap_result(np.where(is_in_support, log_kernel - log_normalizer, -np.inf))


class DirichletMultinomial(_DirichletFamily):
    """The counts in ``n`` trials that have one common vector of probabilities, drawn from ``Dirichlet(a)``.

    ``std``, ``cdf``, ``ppf`` and ``interval`` are per category; ``logpmf`` and ``rvs`` are joint.

    Parameters
    ----------
    n : int or array
        The number of trials, for all groups or for each.
    a : array or table
        As for ``Dirichlet``.
    """

    marginals: BetaBinomials
    _n: Array
    _parameter_names = ("n", "a")

    def __init__(self, n: Numbers, a: Numbers) -> None:
        shapes = read_category_array("a", a).require_finite().require_positive()
        trials = read_array("n", n).require_finite().require_counts().align_axes(shapes.axes[:-1], "the groups of a")
        self._copy_attributes(self.from_shapes(trials.values.flatten(), shapes.values.copy(), shapes.axes))

    @classmethod
    def from_shapes(cls, n: Array, a: Array, axes: Axes) -> Self:
        """Return the distribution with trials ``n`` (group,) and shapes ``a``, which are already validated."""
        a = a.reshape(len(n), -1)
        marginals = BetaBinomials(n.repeat(a.shape[1]), a.ravel(), sum_other_categories(a).ravel())
        return cls.from_marginals(marginals, axes)._set_attributes(_a=a, _n=n)

    def _select_groups(self, groups: Array, a: Array, axes: Axes) -> Self:
        return self.from_shapes(self._n[groups], a, axes)

    @property
    def n(self) -> Value:
        return self.axes[:-1].wrap_result(self._n)

    @property
    def normal_count(self) -> int:
        return 2 * self._stick_count

    def from_normal(self, z: Array) -> Array:
        simplex_scores, count_scores = np.split(z, 2, axis=-1)
        count_scores = count_scores.reshape(*z.shape[:-1], len(self._a), -1)
        counts = compute_multinomial_counts(self._n, self._compute_simplex(simplex_scores), count_scores)
        return counts.reshape(*z.shape[:-1], self.axes.size)

    def _sample_joint(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.multinomial(self._n.astype(np.int64), sample_dirichlet(self._a, shape, rng)).astype(float)

    def logpmf(self, x: Numbers) -> Value:
        """The joint log probability of each vector of counts."""
        counts, axes = self._align_vectors(x)
        is_in_support = ((counts >= 0) & (counts == np.floor(counts))).all(axis=-1) & (counts.sum(axis=-1) == self._n)
        counts = np.where(is_in_support[..., None], counts, 0.0)
        # Each count is beta-binomial, given those of the earlier categories.
        log_conditionals = compute_beta_binomial_logpmf(
            counts[..., :-1],
            compute_suffix_sums(counts)[..., :-1],
            self._a[:, :-1],
            compute_suffix_sums(self._a[:, 1:]),
        )
        return axes.wrap_result(np.where(is_in_support, log_conditionals.sum(axis=-1), -np.inf))

    def pmf(self, x: Numbers) -> Value:
        """The joint probability of each vector of counts."""
        return exponentiate_value(self.logpmf(x))
