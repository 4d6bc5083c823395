"""Expectations under a batch of densities, by adaptive Clenshaw-Curtis quadrature.

The panels start from a ``Mesh`` of each density, and are split at the integrand's breakpoints: jumps, kinks and poles.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.quadrature import chebyshev
from bayesrule.numerics.quadrature.divergence import (
    ACCEPTABLE_ERROR,
    UNDERFLOW_WEIGHT,
    Poles,
    find_poles,
    inspect_tails,
)
from bayesrule.numerics.quadrature.mesh import Density, Mesh
from bayesrule.numerics.quadrature.refinement import Panels, refine_panels
from bayesrule.numerics.records import Records
from bayesrule.numerics.tracing.breakpoints import (
    MAX_STEPS_PER_CELL,
    BreakpointBrackets,
    RowFunction,
    find_traced_breakpoints,
)

EPS = float(np.finfo(float).eps)
TOLERANCE = 1e-12
# A panel is omitted if its fractions of the mass and of the integrand are both under this.
NEGLIGIBLE_FRACTION = 1e-15
# At this depth a panel is as narrow as the spacing of floats.
MAX_DEPTH = 26
MAX_SPLITS_PER_ROW = 4096
# In a row with this many panels above tolerance, the error may be rounding noise in the integrand.
MIN_NOISY_PANEL_COUNT = 64
# Smaller than the shared chunk size, so that the many temporary arrays of an integrand stay in the processor's cache.
NODES_PER_CHUNK = 900 * len(chebyshev.NODES)
# The breakpoints of this many rows fit in memory.
QUADRATURE_ROWS_PER_CHUNK = 256
# At a bound of the support, the integrand is compared with its value this many floats further inside.
BOUND_OFFSET_ULPS = 16


@dataclass(frozen=True, eq=False)
class Integrals(Records):
    """Values and absolute errors. A value is infinite if its integral diverges, and NaN if the integrand is NaN."""

    value: Array
    error: Array


@dataclass(frozen=True, eq=False)
class _ClippedPanels(Panels):
    """Intervals of t. x is clipped to [``min_x``, ``max_x``], so that rounding moves no node across a breakpoint."""

    min_x: Array
    max_x: Array


@dataclass(frozen=True, eq=False)
class _PanelIntegrals(Records):
    """``magnitude`` is the integral of the absolute value. ``relative_error`` is relative to that of the whole row."""

    row: Array
    value: Array
    magnitude: Array
    relative_error: Array


class Quadrature:
    """Integrates many functions, each against one of a batch of densities."""

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")  # the CDF is evaluated next to a bound
    def __init__(self, density: Density) -> None:
        self.mesh = mesh = Mesh(density)
        self._central_edges = np.clip(mesh.weight.argmax(axis=1)[:, None] + np.arange(-1, 2), 0, mesh.x.shape[1] - 1)
        has_mass = np.maximum(mesh.weight[:, 1:], mesh.weight[:, :-1]) > NEGLIGIBLE_FRACTION
        self._max_breakpoint_counts = np.where(has_mass, MAX_STEPS_PER_CELL, 1)
        # For each finite bound of the support that has mass: two points next to it, and the mass that rounds to it.
        self._bounds = [
            (np.array([limit, bound + BOUND_OFFSET_ULPS * (limit - bound)]), tail(np.array(limit)))
            for bound, limit, tail in zip(density.support(), mesh.limits, (density.cdf, density.sf), strict=True)
            if np.isfinite(bound) and (mesh.weight[mesh.x == limit] > UNDERFLOW_WEIGHT).any()
        ]

    def integrate(
        self, integrand: RowFunction, element: Array, tolerance: float = TOLERANCE, noise: Array | None = None
    ) -> Integrals:
        """Return the mean of row i of ``integrand(x, rows)`` under density ``element[i]``.

        ``tolerance`` is relative to the mean absolute deviation of the integrand. ``noise`` (row) bounds the relative
        rounding noise of the integrand, which refinement does not try to resolve.
        """
        noise = np.zeros(len(element)) if noise is None else noise
        integrals = Integrals(np.empty(len(element)), np.empty(len(element)))
        for rows in slice_chunks(len(element), max_values=QUADRATURE_ROWS_PER_CHUNK):
            chunk_integrand = partial(_offset_rows, integrand, rows.start)
            # The user's integrand is evaluated out to the limits of floating point, and may be infinite or NaN there.
            with np.errstate(all="ignore"):
                integrals[rows] = self._integrate_chunk(chunk_integrand, element[rows], tolerance, noise[rows])
        return integrals

    def _integrate_chunk(self, integrand: RowFunction, element: Array, tolerance: float, noise: Array) -> Integrals:
        mesh = self.mesh
        search = find_traced_breakpoints(
            integrand, mesh.x[element], mesh.scale[element], self._max_breakpoint_counts[element]
        )
        # The integrand's median near the mode is subtracted, so that the tolerance is not relative to a constant.
        baseline = np.sort(np.take_along_axis(search.values, self._central_edges[element], axis=1))[:, 1]
        baseline[~np.isfinite(baseline)] = 0

        def evaluate_centred(x: Array, row: Array) -> Array:
            return integrand(x, row) - baseline[row, None]

        edge_values = search.values - baseline[:, None]
        breaks = search.breakpoints
        break_t = mesh.to_coordinate(breaks.location, element[breaks.row])
        if search.tape.is_singular and len(breaks):
            poles = find_poles(evaluate_centred, mesh, element, breaks, break_t)
        else:
            poles = Poles.build_empty(len(element))
        tails = inspect_tails(evaluate_centred, mesh, element, edge_values, poles)
        nonfinite_value = np.where(tails.nonfinite_value == 0, poles.nonfinite_value, tails.nonfinite_value)
        is_finite = nonfinite_value == 0

        edges = mesh.edges[element]
        is_significant = tails.magnitude > NEGLIGIBLE_FRACTION * tails.magnitude.max(axis=1, keepdims=True)
        is_significant |= mesh.weight[element] > NEGLIGIBLE_FRACTION
        is_inside = (tails.min_t[breaks.row] < break_t) & (break_t < tails.max_t[breaks.row]) & is_finite[breaks.row]
        edge_mask = _select_edges(edges, is_significant, breaks.row[is_inside], break_t[is_inside])
        edge_mask &= tails.is_usable & is_finite[:, None]
        panels = _build_panels(edges, edge_mask, mesh.point_masses[element] > 0, breaks[is_inside], break_t[is_inside])
        if search.tape.is_untraceable:
            logger.debug("Quadrature: the integrand is untraceable, so the initial panels are split into quarters")
            panels = panels.split_into_quarters()
        integrals, scale = self._integrate_panels(evaluate_centred, element, baseline, panels, tolerance, noise)

        at_point_masses = self._sum_point_masses(evaluate_centred, element, edge_values)
        value = integrals.value + at_point_masses.value + poles.correction
        error = integrals.error + at_point_masses.error + poles.correction_error
        diverges = np.isfinite(value) & (error > ACCEPTABLE_ERROR * (scale + np.abs(at_point_masses.value)))
        return Integrals(np.where(is_finite, np.where(diverges, np.inf, value + baseline), nonfinite_value), error)

    def _integrate_panels(
        self,
        integrand: RowFunction,
        element: Array,
        baseline: Array,
        panels: _ClippedPanels,
        tolerance: float,
        noise: Array,
    ) -> tuple[Integrals, Array]:
        """Return each row's integral over ``panels``, and the scale relative to which its error is judged."""
        row_count = len(element)

        def estimate_rounding_error(scale: Array) -> Array:
            return 2 * EPS * np.abs(baseline) + (2 * EPS + self.mesh.resolution[element]) * scale

        def evaluate_panels(panels: _ClippedPanels, accepted: list[_PanelIntegrals]) -> tuple[_PanelIntegrals, Array]:
            value, error, magnitude = self._apply_rule(integrand, element, panels)
            accepted_magnitude = sum(np.bincount(part.row, part.magnitude, row_count) for part in accepted)
            scale = accepted_magnitude + np.bincount(panels.row, magnitude, row_count)
            must_split = np.isfinite(value) & (error > (tolerance * scale + estimate_rounding_error(scale))[panels.row])
            may_be_noise = panels.count_in_row(must_split) >= MIN_NOISY_PANEL_COUNT
            must_split &= ~may_be_noise | (error > noise[panels.row] * magnitude)
            return _PanelIntegrals(panels.row, value, magnitude, np.fmax(error / scale[panels.row], 0)), must_split

        results = refine_panels(panels, evaluate_panels, MAX_DEPTH, MAX_SPLITS_PER_ROW)
        scale = np.bincount(results.row, results.magnitude, row_count)
        rounding_error = estimate_rounding_error(scale)
        error = np.sqrt(np.bincount(results.row, results.relative_error**2, row_count)) * scale
        integrals = Integrals(np.bincount(results.row, results.value, row_count), np.maximum(error, rounding_error))
        # Rounding is part of the error, but must not be taken for divergence.
        return integrals, scale + 20 * rounding_error / ACCEPTABLE_ERROR

    def _apply_rule(self, integrand: RowFunction, element: Array, panels: _ClippedPanels) -> Array:
        """Return the integral, its error and the integral of the absolute value, as (3, panel)."""
        results = np.empty((3, len(panels)))
        for chunk in slice_chunks(len(panels), len(chebyshev.NODES), NODES_PER_CHUNK):
            part = panels[chunk]
            x, weight = self.mesh.evaluate_density(part.build_nodes(), element[part.row])
            terms = integrand(np.minimum(np.maximum(x, part.min_x[:, None]), part.max_x[:, None]), part.row) * weight
            results[:, chunk] = (
                terms @ chebyshev.WEIGHTS,
                chebyshev.estimate_error(terms),
                np.abs(terms) @ chebyshev.WEIGHTS,
            )
        return results * panels.width / 2

    def _sum_point_masses(self, integrand: RowFunction, element: Array, edge_values: Array) -> Integrals:
        """Return the sum over the mesh's point masses. Its error is the change of the integrand across each."""
        masses = self.mesh.point_masses[element]
        value, error = np.zeros((2, len(element)))
        if masses.any():
            left, right = (np.where(masses > 0, side, 0) for side in (edge_values[:, :-1], edge_values[:, 1:]))
            value = np.vecdot(masses, left + right) / 2
            error = np.vecdot(masses, np.abs(right - left)) / 2
        # The mass that rounds to a bound of the support is already in the panels, and adds only to the error.
        for points, mass in self._bounds:
            change = np.ptp(integrand(np.tile(points, (len(element), 1)), np.arange(len(element))), axis=1)
            error += np.where(mass[element] > UNDERFLOW_WEIGHT, np.nan_to_num(change, posinf=np.inf) * mass[element], 0)
        return Integrals(value, error)


def _offset_rows(integrand: RowFunction, offset: int, x: Array, row: Array) -> Array:
    return integrand(x, row + offset)


def _select_edges(edges: Array, is_significant: Array, break_row: Array, break_t: Array) -> Array:
    """Return a mask (row, edge) of the shortest range whose interior has every significant edge and breakpoint."""
    min_t = np.where(is_significant, edges, np.inf).min(axis=1)
    max_t = np.where(is_significant, edges, -np.inf).max(axis=1)
    np.minimum.at(min_t, break_row, break_t)
    np.maximum.at(max_t, break_row, break_t)
    mask = np.ones(edges.shape, dtype=bool)
    mask[:, :-1] = edges[:, 1:] >= min_t[:, None]
    mask[:, 1:] &= edges[:, :-1] <= max_t[:, None]
    return mask


def _build_panels(
    edges: Array, edge_mask: Array, is_point_mass: Array, breaks: BreakpointBrackets, break_t: Array
) -> _ClippedPanels:
    """Return the panels between the selected edges and the breakpoints, except those that are point masses."""
    edge_row, edge = np.nonzero(edge_mask)
    unbounded = np.full(len(edge), np.inf)
    row = np.concatenate([edge_row, breaks.row])
    t = np.concatenate([edges[edge_row, edge], break_t])
    min_x = np.concatenate([-unbounded, breaks.above])
    max_x = np.concatenate([unbounded, breaks.below])
    order = np.lexsort((t, row))
    start, stop = order[:-1], order[1:]
    is_panel = (row[start] == row[stop]) & (t[stop] > t[start])
    if is_point_mass.any():
        previous_edge = np.maximum.accumulate(np.where(start < len(edge), start, 0))
        is_panel &= ~np.pad(is_point_mass, ((0, 0), (0, 1)))[edge_row[previous_edge], edge[previous_edge]]
    return _ClippedPanels(row[start], t[start], t[stop], min_x[start], max_x[stop])[is_panel]
