"""The marginals of Bayesian model averaging: mixtures over any families, including point masses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.derived.heterogeneous import Constants, HeterogeneousMarginals
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.families.mixture_marginals import ContinuousMixtures, Mixtures
from bayesrule.distributions.marginals import Marginals, PointMasses, StandardizedContinuous
from bayesrule.numerics.quadrature.adaptive import Integrals
from bayesrule.numerics.quadrature.mixture import MixtureQuadrature
from bayesrule.numerics.tracing.breakpoints import RowFunction


def average_marginals(marginals: Iterable[Marginals | None], log_weights: Array) -> Marginals | None:
    """Return the mixture of ``marginals``, which have the same elements, or None if one is None or is discrete."""
    parts: list[StandardizedContinuous] = []
    part_columns, row_columns, weight_columns = [], [], []
    for component, log_weight in _flatten_mixtures(marginals, log_weights):
        if not isinstance(component, StandardizedContinuous):
            return None
        elements = np.arange(len(component))
        if not isinstance(component, HeterogeneousMarginals):
            component = HeterogeneousMarginals(np.zeros_like(elements), elements, (component,))
        part_columns.append(component.part_index + len(parts))
        row_columns.append(component.row_index)
        weight_columns.append(np.broadcast_to(log_weight, elements.shape))
        parts += component.parts
    components = HeterogeneousMarginals(np.stack(part_columns, axis=-1), np.stack(row_columns, axis=-1), tuple(parts))
    has_point_masses = any(isinstance(part, Constants) for part in parts)
    mixture_type = MixturesWithPointMasses if has_point_masses else ContinuousMixtures
    return mixture_type(np.stack(weight_columns, axis=-1), components)


def _flatten_mixtures(
    marginals: Iterable[Marginals | None], log_weights: Array
) -> Iterator[tuple[Marginals | None, Array]]:
    """Yield each of ``marginals`` with its log weight. A mixture yields its components instead."""
    for component, log_weight in zip(marginals, log_weights, strict=True):
        if isinstance(component, Mixtures):
            for index, inner_log_weight in enumerate(component.log_weights.T):
                yield component.get_component(index), log_weight + inner_log_weight
        else:
            yield component, log_weight


@dataclass(frozen=True, eq=False)
class MixturesWithPointMasses(ContinuousMixtures):
    """Mixtures in which some components are ``Constants``. ``logpdf`` is the weighted density of the others."""

    components: HeterogeneousMarginals

    @cached_property
    def _is_point_mass(self) -> Array:
        """A mask (element, component)."""
        return np.array([isinstance(part, Constants) for part in self.components.parts])[self.components.part_index]

    @cached_property
    def point_masses(self) -> PointMasses:
        points = np.where(self._is_point_mass, self.components.mean(), np.nan)
        return PointMasses(points, np.where(self._is_point_mass, self.weights, 0.0))

    def support(self) -> tuple[float, float]:
        bounds = list(self.point_masses.points[self._is_point_mass])
        for index in np.unique(self.components.part_index[~self._is_point_mass]):
            bounds += self.components.parts[index].support()
        return float(min(bounds)), float(max(bounds))

    def logpdf(self, x: Array) -> Array:
        log_densities = np.where(self._is_point_mass, -np.inf, self.components.logpdf(x[..., None]))
        return special.logsumexp(self.log_weights + log_densities, axis=-1)

    def build_quadrature(self) -> MixtureQuadrature:
        # A point mass has no mesh, so it uses that of the continuous component with the largest weight, at a weight of
        # 0. If an element has no continuous component, it uses the mesh of a normal distribution about the point.
        is_point_mass = self._is_point_mass
        substitute = np.where(is_point_mass, -1.0, self.weights).argmax(axis=-1, keepdims=True)
        part_index, row_index = (
            np.where(is_point_mass, np.take_along_axis(index, substitute, axis=-1), index).ravel()
            for index in (self.components.part_index, self.components.row_index)
        )
        scale = np.sqrt(self.var()).max() or 1.0
        parts = tuple(
            Normals(part.value, np.full(len(part), scale)) if isinstance(part, Constants) else part
            for part in self.components.parts
        )
        weights = np.where(is_point_mass, 0.0, self.weights)
        return _QuadratureWithPointMasses(HeterogeneousMarginals(part_index, row_index, parts), weights, self)


class _QuadratureWithPointMasses(MixtureQuadrature):
    """The integral over the continuous components, plus the sum over the point masses."""

    def __init__(self, densities: HeterogeneousMarginals, weights: Array, mixtures: MixturesWithPointMasses) -> None:
        super().__init__(densities.build_quadrature(), weights, mixtures.from_normal)
        self._point_masses = mixtures.point_masses

    def integrate(self, integrand: RowFunction, element: Array, noise: Array | None = None) -> Integrals:
        continuous = super().integrate(integrand, element, noise)
        points, masses = self._point_masses.points[element], self._point_masses.masses[element]
        row, column = np.nonzero(masses)
        if not len(row):
            return continuous
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):  # a loss may have a pole at a point mass
            terms = masses[row, column] * integrand(points[row, column, None], row)[:, 0]
        return Integrals(continuous.value + np.bincount(row, terms, len(element)), continuous.error)
