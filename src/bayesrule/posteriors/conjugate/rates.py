"""What the beta and gamma posteriors have in common: one rate per group, standardised by a skewed transform."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.marginals import Marginals
from bayesrule.posteriors.base import BatchPosterior
from bayesrule.posteriors.densities import GroupDensity, Tensor, apply_skew, softplus


@dataclass(frozen=True, eq=False)
class SkewedDensity(GroupDensity):
    """``density`` in standardised coordinates u. Every array has one value per group.

    The unconstrained coordinate is ``centre + right_slope * softplus(w) - left_slope * softplus(-w)``, with
    ``w = scale * apply_skew(u, skew)``. A slope is 1 unless the shape on that side is below 1, where it shortens a very
    long tail.
    """

    density: GroupDensity
    centre: Array
    scale: Array
    skew: Array
    left_slope: Array
    right_slope: Array

    def to_unconstrained(self, u: Tensor, xp: Any = np) -> tuple[Tensor, Tensor]:
        """Return the unconstrained coordinates and the log Jacobian, both as (..., group)."""
        skewed, log_jacobian = apply_skew(u, self.skew, xp)
        w = self.scale * skewed
        right, left = softplus(w, xp), softplus(-w, xp)
        slope = self.right_slope * xp.exp(-left) + self.left_slope * xp.exp(-right)
        x = self.centre + self.right_slope * right - self.left_slope * left
        return x, log_jacobian + xp.log(self.scale * slope)

    def compute_group_terms(self, x: Tensor, xp: Any = np) -> Tensor:
        unconstrained, log_jacobian = self.to_unconstrained(x, xp)
        return self.density.compute_group_terms(unconstrained, xp) + log_jacobian


class RatePosterior(BatchPosterior):
    """A conjugate posterior with one parameter per group."""

    @property
    @abstractmethod
    def rates(self) -> Marginals:
        """The marginals of all the groups."""

    @property
    @abstractmethod
    def standardised_density(self) -> SkewedDensity:
        """Prior times likelihood of each group, over the standardised coordinates."""

    def compute_marginals(self, index: Array) -> Marginals:
        return self.rates.take(index)

    def from_normal(self, z: Array) -> Array:
        return self.rates.from_normal(z)

    def map_standardised_to_unconstrained(self, u: Array, rng: np.random.Generator) -> Array:
        return self.standardised_density.to_unconstrained(u)[0]


def compute_draws(shapes: Array, scores: Array, transform_scores: Callable[[Array, Array], Array]) -> Array:
    """Map normal ``scores`` (draw, group) to draws (data set, draw, group), for flat ``shapes`` (data set, group).

    ``transform_scores(shapes, scores)`` returns one group's draws as (shape, draw). It is slow, and many data sets have
    the same counts, so it is given only the distinct shapes.
    """
    shapes = shapes.reshape(-1, scores.shape[-1])
    draws = np.empty((len(shapes), *scores.shape))
    for group, group_scores in enumerate(scores.T):
        distinct_shapes, inverse = np.unique(shapes[:, group], return_inverse=True)
        draws[..., group] = transform_scores(distinct_shapes, group_scores)[inverse]
    return draws
