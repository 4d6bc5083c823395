"""The conjugate block of a model, conditional on a batch of values of the integrated parameters.

``points`` are those values in unconstrained coordinates, as (point, coordinate). Unless stated otherwise, every other
array has one row per point.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.marginals import Marginals
from bayesrule.posteriors.base import Posterior
from bayesrule.posteriors.product import require_density


class ConditionalPosterior(ABC):
    """A conditional posterior of ``size`` parameters, whose evaluation takes about ``steps_per_point`` steps."""

    size: int
    steps_per_point: int

    @property
    def determined(self) -> Array:
        """A mask of the parameters that are functions of the others. The rest have an unconstrained coordinate each."""
        return np.zeros(self.size, dtype=bool)

    @abstractmethod
    def compute_log_evidence(self, points: Array) -> Array:
        """Return the log likelihood of each point, with the block integrated out."""

    @abstractmethod
    def compute_marginals(self, points: Array, index: Array) -> Marginals:
        """Return the conditional marginals of the parameters at ``index``, as (element, point)."""

    @abstractmethod
    def from_normal(self, points: Array, z: Array) -> Array:
        """Map normal scores to parameters."""

    @abstractmethod
    def to_normal(self, points: Array, parameters: Array) -> Array:
        """Map parameters to normal scores. A ``determined`` parameter gets the residual of its constraint."""

    @abstractmethod
    def map_normal_to_unconstrained(self, points: Array, z: Array) -> Array:
        """Map normal scores to unconstrained coordinates."""

    @abstractmethod
    def from_unconstrained(self, points: Array, x: Array) -> Array:
        """Map unconstrained coordinates to parameters."""

    @abstractmethod
    def compute_log_density(self, points: Array, x: Array) -> Array:
        """Return the normalised conditional log density at the unconstrained coordinates ``x``."""

    def validate_rank(self, point: Array) -> None:  # noqa: B027  most blocks are always proper
        """Raise ``ImproperPosteriorError`` if the block is improper given one typical ``point``."""

    def validate_residual(self, mode: Array) -> None:  # noqa: B027
        """Raise ``ImproperPosteriorError`` if only rounding error keeps a noise scale at ``mode`` above zero."""


class EmptyBlock(ConditionalPosterior):
    """The empty block of a model whose parameters are all integrated."""

    size = steps_per_point = 0

    def compute_log_evidence(self, points: Array) -> Array:
        return np.zeros(len(points))

    def compute_marginals(self, points: Array, index: Array) -> Marginals:
        return Normals(np.empty((0, len(points))), np.empty((0, len(points))))

    def from_normal(self, points: Array, z: Array) -> Array:
        return z

    def to_normal(self, points: Array, parameters: Array) -> Array:
        return parameters

    def map_normal_to_unconstrained(self, points: Array, z: Array) -> Array:
        return z

    def from_unconstrained(self, points: Array, x: Array) -> Array:
        return x

    def compute_log_density(self, points: Array, x: Array) -> Array:
        return np.zeros(len(points))


@dataclass(frozen=True, eq=False)
class RepeatedBlock(ConditionalPosterior):
    """A block of independent groups. ``build_posterior(points)`` repeats all the groups for each point in turn."""

    build_posterior: Callable[[Array], Posterior]
    size: int
    steps_per_point: int
    typical_point: Array

    @cached_property
    def determined(self) -> Array:
        determined = np.zeros(self.size, dtype=bool)
        for block in self.build_posterior(self.typical_point[None]).iterate_dependent_blocks():
            determined[block.index] = block.determined
        return determined

    def compute_log_evidence(self, points: Array) -> Array:
        return self.build_posterior(points).compute_log_evidence().reshape(len(points), -1).sum(axis=1)

    def compute_marginals(self, points: Array, index: Array) -> Marginals:
        return self.build_posterior(points).compute_marginals(index[:, None] + self.size * np.arange(len(points)))

    def from_normal(self, points: Array, z: Array) -> Array:
        return self.build_posterior(points).from_normal(z.ravel()).reshape(len(points), -1)

    def to_normal(self, points: Array, parameters: Array) -> Array:
        posterior, values = self.build_posterior(points), parameters.ravel()
        z = posterior.compute_marginals(np.arange(posterior.size)).to_normal(values)
        for block in posterior.iterate_dependent_blocks():
            block_scores = block.compute_normal_scores(values[None, block.index])[0]
            z[block.index] = np.where(block.conditional | block.determined, block_scores, z[block.index])
        return z.reshape(parameters.shape)

    def map_normal_to_unconstrained(self, points: Array, z: Array) -> Array:
        return require_density(self.build_posterior(points)).map_normal_to_unconstrained(z.ravel()).reshape(z.shape)

    def from_unconstrained(self, points: Array, x: Array) -> Array:
        return require_density(self.build_posterior(points)).from_unconstrained(x.ravel()).reshape(len(points), -1)

    def compute_log_density(self, points: Array, x: Array) -> Array:
        posteriors = (require_density(self.build_posterior(point[None])) for point in points)
        return np.array(
            [
                posterior.density.compute_log_density(row) - posterior.compute_log_evidence().sum()
                for posterior, row in zip(posteriors, x, strict=True)
            ]
        )
