"""Independent standard normals that no data inform: the random input of the predictive variables."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.families.labelling import label_marginals
from bayesrule.distributions.families.special import LOG_2PI
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.axes import Axes
from bayesrule.posteriors.base import SamplingPosterior, UpdatablePosterior
from bayesrule.posteriors.combination import LinearCombination
from bayesrule.posteriors.densities import Density, Tensor


@dataclass(frozen=True, eq=False)
class _StandardNormalDensity(Density):
    def compute_log_density(self, x: Tensor, xp: Any = np) -> Tensor:
        return -((x**2).sum(axis=-1) + self.size * LOG_2PI) / 2


@dataclass(frozen=True, eq=False)
class NormalScores(SamplingPosterior, UpdatablePosterior):
    """``count`` parameters that stay standard normal under any data. All their coordinate maps are the identity."""

    count: int

    @property
    def size(self) -> int:
        return self.count

    def compute_marginals(self, index: Array) -> Normals:
        return Normals(np.zeros(index.shape), np.ones(index.shape))

    def from_normal(self, z: Array) -> Array:
        return z

    def compute_log_evidence(self) -> Array:
        return np.zeros(1)

    def build_distribution(self, index: Array, axes: Axes) -> Distribution:
        return label_marginals(self.compute_marginals(index), axes)

    def find_linear_combination(self, matrix: Any, offset: Array) -> LinearCombination:
        return LinearCombination(offset, sparse.csr_array(matrix))

    def split_sum(self, weights: Array, offset: float) -> list[Marginals]:
        return [Normals(np.array([offset]), np.linalg.norm(weights, keepdims=True))]

    def label_independent_blocks(self) -> Array:
        return np.arange(self.count)

    @property
    def density(self) -> Density:
        return _StandardNormalDensity(self.count)

    def compute_gradient(self, x: Array) -> Array:
        return -x

    def from_unconstrained(self, x: Array) -> Array:
        return x

    def map_normal_to_unconstrained(self, z: Array) -> Array:
        return z

    @property
    def standardised_density(self) -> Density:
        return self.density

    def map_standardised_to_unconstrained(self, u: Array, rng: np.random.Generator) -> Array:
        return u

    def remove_data(self) -> Self:
        return self

    @property
    def has_integer_sample_size(self) -> bool:
        return False

    def simulate_preposterior(self, n: Array, truth_scores: Array, data_scores: Array, draw_scores: Array) -> Array:
        return np.broadcast_to(draw_scores, (len(truth_scores), *draw_scores.shape))
