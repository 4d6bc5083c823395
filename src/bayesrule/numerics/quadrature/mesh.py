"""Adaptive panels that cover all the mass of each of a batch of densities, and resolve its shape.

The variable of integration is t, where v = sinh(t) is the density's standardised coordinate. Even a power-law tail
decays exponentially in t, so a few dozen panels cover the range of floating point.
"""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from scipy import special

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.numerics.quadrature import chebyshev
from bayesrule.numerics.quadrature.refinement import Panels, refine_panels
from bayesrule.numerics.transforms import SinhTransform, compute_sinh_and_cosh

TRANSFORM = SinhTransform()
# Central panels span about one sd of a normal density, and sinh(340)**2 does not overflow.
_CENTRAL_EDGES = [0.55, 1.1, 1.55, 1.95, 2.3, 2.7, 3.2, 3.8, 4.3]
_POSITIVE_EDGES = np.array([*_CENTRAL_EDGES, *range(5, 13), 14, 16, 18, 20, 24, 28, 32, 48, 64, 96, 128, 192, 256, 340])
MAX_T = _POSITIVE_EDGES[-1]
# The offset keeps the nodes off round numbers, at which an integrand may be singular.
STANDARD_EDGES = np.concatenate([-_POSITIVE_EDGES[::-1], [0], _POSITIVE_EDGES]) + 0.01373
# The range ends at the first log weight. Log weights are clipped at the second, before exp() underflows and is slow.
END_LOG_WEIGHT, MIN_LOG_WEIGHT = -650.0, -700.0
# The tolerances on the total mass and on that of one panel, whose errors add up.
TOTAL_MASS_TOLERANCE, PANEL_MASS_TOLERANCE = 1e-10, 1e-12
# The tolerance on the total mass when it comes from a CDF, which may itself be a numerical integral.
CDF_TOLERANCE = 1e-7
# The search for missing mass adds edges at the quantiles with these normal scores.
SEARCH_SCORES = np.arange(-7.0, 8)
# A panel narrower than this fraction of the density's scale may be treated as a point mass.
MAX_POINT_MASS_WIDTH = 1e-9
MAX_DEPTH = 24
MAX_SPLITS_PER_ROW = 1024


class Density(Protocol):
    """A batch of densities. Each has a standardised coordinate v, whose bulk is within a few units of 0."""

    def __len__(self) -> int: ...
    def take(self, index: Any) -> Self: ...
    def support(self) -> tuple[float, float]: ...
    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]: ...
    def compute_log_constant(self) -> Array: ...
    def to_coordinate(self, x: Array) -> Array: ...
    def cdf(self, x: Array) -> Array: ...
    def sf(self, x: Array) -> Array: ...
    def from_normal(self, z: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class _MassPanels(Panels):
    """``row`` is the element. A point mass is a panel too narrow to resolve, whose ``mass`` comes from the CDF."""

    mass: Array
    is_point_mass: Array


class Mesh:
    """The panels of each element of ``density``.

    ``edges`` (element, edge) holds t, ``x`` the value there and ``weight`` the density of t. A row is padded by
    repeating its last edge. ``point_masses`` (element, panel) is 0 except for the panels treated as point masses.
    ``scale`` (element) is about one sd, and ``resolution`` is the spacing of floats relative to it.
    """

    # The densities are evaluated out to the limits of floating point.
    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def __init__(self, density: Density) -> None:
        self.density = density
        self.elements = np.arange(len(density))
        self._log_normaliser = density.compute_log_constant()
        low, high = density.support()
        # The extreme values inside the support. At a bound of 0, subnormal floats are excluded.
        self.limits = (np.nextafter(low, np.inf) if low else 1e-300, np.nextafter(high, -np.inf))
        left, right = self.evaluate_density(np.array([[-0.5, 0.5]]), self.elements)[0].T
        self.scale = np.maximum(right - left, 1e-300)
        is_at_limit = (left <= self.limits[0]) | (right >= self.limits[1])
        spacing = np.finfo(float).eps * np.minimum(np.abs(left), np.abs(right)) / self.scale
        self.resolution = np.where(is_at_limit, 0, np.minimum(spacing, 1e-4))

        ends, _ = self._bracket_range(self.elements, np.zeros((len(density), 2)))
        panels = self._resolve_density(self.elements, np.clip(STANDARD_EDGES, ends[:, :1], ends[:, 1:]), use_cdf=False)
        lacks_mass = ~(np.abs(np.bincount(panels.row, panels.mass, len(density)) - 1) <= TOTAL_MASS_TOLERANCE)
        if lacks_mass.any():
            logger.debug("Mesh: the standard panels miss mass in %d densities, so the CDF is used", lacks_mass.sum())
            panels = panels.concatenate(
                [panels[~lacks_mass[panels.row]], self._find_missing_mass(self.elements[lacks_mass])]
            )
        self._store_panels(panels[np.lexsort((panels.low, panels.row))])

    def evaluate_density(self, t: Array, element: Array) -> tuple[Array, Array]:
        """Return the value x and the density of t, at ``t`` (row, point). Row i belongs to ``element[i]``."""
        v, derivative = compute_sinh_and_cosh(t)
        x, log_density = self.density.take(element[:, None]).evaluate_coordinate(v)
        log_weight = log_density + self._log_normaliser[element, None] + np.log(derivative)
        return np.minimum(np.maximum(x, self.limits[0]), self.limits[1]), np.exp(np.fmax(log_weight, MIN_LOG_WEIGHT))

    def to_coordinate(self, x: Array, element: Array) -> Array:
        """Return the t of the values ``x``."""
        return TRANSFORM.invert(self.density.take(element).to_coordinate(x))

    def approximate_quantiles(self, scores: Array) -> Array:
        """Return approximate quantiles at normal ``scores``, as (element, score), without calling an inverse CDF."""
        rows = zip(compute_edge_scores(self._masses), TRANSFORM.apply(self.edges), strict=True)
        v = np.array([np.interp(scores, edge_scores, edges) for edge_scores, edges in rows])
        return self.evaluate_density(TRANSFORM.invert(v), self.elements)[0]

    def _bracket_range(self, element: Array, start: Array) -> tuple[Array, Array]:
        """Search down and up from ``start`` (row, side). Return the last t with weight, and the first without."""
        rows = np.arange(2 * len(element))
        side = np.tile([[-1.0], [1.0]], (len(element), 1))
        t = side * np.minimum(side * start.reshape(-1, 1) + np.append(0, _POSITIVE_EDGES), MAX_T)
        for _ in range(2):  # among the standard edges, and then within the bracket that they give
            has_weight = self.evaluate_density(t, element.repeat(2))[1][:, 1:-1] >= np.exp(END_LOG_WEIGHT)
            last = np.logical_and.accumulate(has_weight, axis=1).sum(axis=1)
            inner, outer = t[rows, last], t[rows, last + 1]
            t = inner[:, None] + (outer - inner)[:, None] * np.linspace(0, 1, 25)
        return inner.reshape(-1, 2), outer.reshape(-1, 2)

    def _find_missing_mass(self, element: Array) -> _MassPanels:
        """Return panels that the CDF confirms, for densities with mass in a narrow or distant mode, or at a bound."""
        quantiles = np.clip(self.density.take(element[:, None]).from_normal(SEARCH_SCORES), *self.limits)
        quantile_t = np.clip(np.nan_to_num(self.to_coordinate(quantiles, element[:, None])), -MAX_T, MAX_T)
        _, ends = self._bracket_range(element, quantile_t[:, [0, -1]])
        edges = np.sort(np.hstack([np.clip(STANDARD_EDGES, ends[:, :1], ends[:, 1:]), quantile_t]))
        panels = self._resolve_density(element, edges, use_cdf=True)
        totals = np.bincount(panels.row, panels.mass)[element]
        worst_total = totals[np.argmax(np.abs(totals - 1))]
        if not abs(worst_total - 1) <= CDF_TOLERANCE:
            raise ValueError(
                f"The density of this distribution integrates to {worst_total:.9g}, and must integrate to 1 within "
                f"{CDF_TOLERANCE:g} for its expectations to be computed."
            )
        return panels

    def _resolve_density(self, element: Array, edges: Array, use_cdf: bool) -> _MassPanels:
        """Refine the panels between sorted ``edges`` (row, edge) until the mass of each is accurate.

        With ``use_cdf``, each mass must also agree with the CDF, and the outermost panels include the tails.
        """

        def evaluate_panels(panels: Panels, accepted: list[_MassPanels]) -> tuple[_MassPanels, Array]:
            panel_element = element[panels.row]
            x, weight = self.evaluate_density(panels.build_nodes(), panel_element)
            mass = panels.width / 2 * (weight @ chebyshev.WEIGHTS)
            error = panels.width / 2 * chebyshev.estimate_error(weight)
            is_point_mass = np.zeros(len(panels), dtype=bool)
            if use_cdf:
                density = self.density.take(panel_element)
                cdf_at_low = np.where(panels.low == edges[panels.row, 0], 0, density.cdf(x[:, 0]))
                cdf_mass = np.where(panels.high == edges[panels.row, -1], 1, density.cdf(x[:, -1])) - cdf_at_low
                error = np.maximum(error, np.abs(cdf_mass - mass))
                is_narrow = x[:, -1] - x[:, 0] <= MAX_POINT_MASS_WIDTH * self.scale[panel_element]
                is_point_mass = (
                    (is_narrow | (len(accepted) == MAX_DEPTH)) & ~(error <= PANEL_MASS_TOLERANCE) & (cdf_mass > 0)
                )
                mass = np.where(is_point_mass, cdf_mass, mass)
            results = _MassPanels(panel_element, panels.low, panels.high, mass, is_point_mass)
            return results, (error > PANEL_MASS_TOLERANCE) & ~is_point_mass

        return refine_panels(Panels.from_edges(edges), evaluate_panels, MAX_DEPTH, MAX_SPLITS_PER_ROW)

    def _store_panels(self, panels: _MassPanels) -> None:
        """Set the padded arrays of the mesh from ``panels``, which are sorted by element and then by t."""
        counts = np.bincount(panels.row)
        stops = np.cumsum(counts)
        index = panels.row, np.arange(len(panels)) - (stops - counts)[panels.row]
        self.edges = np.repeat(panels.high[stops - 1, None], counts.max() + 1, axis=1)
        self.edges[index] = panels.low
        self._masses, self.point_masses = np.zeros((2, len(counts), counts.max()))
        self._masses[index] = panels.mass
        self.point_masses[index] = panels.mass * panels.is_point_mass
        self.x, self.weight = self.evaluate_density(self.edges, self.elements)


def accumulate_tails(masses: Array) -> tuple[Array, Array]:
    """Return the mass below and the mass above each edge, as (..., edge), from the ``masses`` (..., panel)."""
    below = np.cumulative_sum(masses, axis=-1, include_initial=True)
    return below, np.cumulative_sum(masses[..., ::-1], axis=-1, include_initial=True)[..., ::-1]


def compute_edge_scores(masses: Array) -> Array:
    """Return the normal score of each edge, from its smaller tail. ``masses`` (..., panel) sum to 1."""
    below, above = accumulate_tails(masses)
    return np.where(below < above, 1, -1) * special.ndtri(np.clip(np.minimum(below, above), 1e-300, 0.5))
