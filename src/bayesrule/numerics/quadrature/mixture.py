"""Expectations under mixtures, as weighted sums over the components, so that no distant or narrow one is missed."""

from collections.abc import Callable

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.quadrature.adaptive import Integrals, Quadrature
from bayesrule.numerics.quadrature.mesh import Mesh
from bayesrule.numerics.tracing.breakpoints import RowFunction


class MixtureMesh:
    """For each mixture: the edges ``x`` of all its components' meshes, and the ``scale`` of the narrowest."""

    def __init__(self, components: Mesh, mixture_count: int, from_normal: Callable[[Array], Array]) -> None:
        self.x = np.sort(components.x.reshape(mixture_count, -1), axis=1)
        self.scale = components.scale.reshape(mixture_count, -1).min(axis=1)
        self._limits = components.limits
        self._from_normal = from_normal

    def approximate_quantiles(self, scores: Array) -> Array:
        """Return the quantiles at normal ``scores``, as (element, score)."""
        return np.clip(self._from_normal(scores[:, None]).T, *self._limits)


class MixtureQuadrature:
    """``weights`` is (element, component), and ``components`` has a density for each weight, in C order.

    ``from_normal`` maps normal scores (score, 1) to the quantiles of the mixtures, as (score, element).
    """

    def __init__(self, components: Quadrature, weights: Array, from_normal: Callable[[Array], Array]) -> None:
        self._components = components
        self._weights = weights
        self.mesh = MixtureMesh(components.mesh, len(weights), from_normal)

    def integrate(self, integrand: RowFunction, element: Array, noise: Array | None = None) -> Integrals:
        """Return the mean of row i of ``integrand(x, rows)`` under mixture ``element[i]``."""
        row, component = np.nonzero(self._weights[element])
        density_index = np.ravel_multi_index((element[row], component), self._weights.shape)
        terms = self._components.integrate(
            lambda x, term: integrand(x, row[term]), density_index, noise=None if noise is None else noise[row]
        )
        weight = self._weights.ravel()[density_index]
        return Integrals(
            value=np.bincount(row, weight * terms.value, len(element)),
            error=np.bincount(row, weight * terms.error, len(element)),
        )
