"""Riemann-Stieltjes integrals of H dF for monotone functions H and F, by adaptive Chebyshev interpolation of both.

No density is needed. Both ends of a panel are nodes, so a narrow spike of the density appears as a jump of F.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebval

from bayesrule._types import Array
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.quadrature import chebyshev
from bayesrule.numerics.quadrature.adaptive import Integrals
from bayesrule.numerics.quadrature.refinement import Panels, refine_panels

# Maps points (panel, node) and their rows (panel) to H and F, each (panel, integral, node).
type MonotonePair = Callable[[Array, Array], tuple[Array, Array]]

# At this depth a panel is as narrow as the spacing of floats.
MAX_DEPTH = 28
# In a row with more panels than this above tolerance, the error is rounding noise in H and F.
MAX_SPLITS_PER_ROW = 256


def _build_bilinear_form() -> Array:
    """Return the matrix W for which ``h @ W @ f`` is the integral of H dF, for the interpolants of h and f."""
    points, weights = np.polynomial.legendre.leggauss(chebyshev.DEGREE)
    basis = chebyshev.TO_COEFFICIENTS.T
    return chebval(points, basis) * weights @ chebval(points, chebder(basis)).T


BILINEAR_FORM = _build_bilinear_form()


@dataclass(frozen=True, eq=False)
class _PanelIntegrals(Integrals):
    """``value`` and ``error`` are (panel, integral)."""

    row: Array


def integrate_stieltjes(functions: MonotonePair, edges: Array, integral_count: int, tolerance: float) -> Integrals:
    """Return the integrals of H dF over sorted ``edges`` (row, edge) and bounds on their errors, as (row, integral).

    ``tolerance`` is the absolute error allowed in each panel. The integrals of a row share their panels.
    """

    def evaluate_panels(panels: Panels, use_ends_only: bool) -> tuple[_PanelIntegrals, Array]:
        nodes = np.column_stack([panels.low, panels.high]) if use_ends_only else panels.build_nodes()
        rule = _apply_trapezoid_rule if use_ends_only else _apply_chebyshev_rule
        chunks = slice_chunks(len(panels), integral_count * nodes.shape[1])
        sums = Integrals.concatenate([rule(*functions(nodes[chunk], panels.row[chunk])) for chunk in chunks])
        return _PanelIntegrals(sums.value, sums.error, panels.row), ~(sums.error.max(axis=1) <= tolerance)

    # In most initial panels H or F is constant, which the values at the two ends are enough to show.
    panels = Panels.from_edges(edges)
    results, is_inaccurate = evaluate_panels(panels, use_ends_only=True)
    if is_inaccurate.any():
        refined: _PanelIntegrals = refine_panels(
            panels[is_inaccurate],
            lambda panels, accepted: evaluate_panels(panels, use_ends_only=False),
            MAX_DEPTH,
            MAX_SPLITS_PER_ROW,
        )
        results = results.concatenate([results[~is_inaccurate], refined])
    totals = Integrals(*np.zeros((2, len(edges), integral_count)))
    np.add.at(totals.value, results.row, results.value)
    np.add.at(totals.error, results.row, results.error)
    return totals


def _apply_trapezoid_rule(h: Array, f: Array) -> Integrals:
    """Integrate from the first and last of the values (..., node). The error is a bound for monotone functions."""
    h_change = h[..., -1] - h[..., 0]
    f_change = f[..., -1] - f[..., 0]
    return Integrals((h[..., 0] + h_change / 2) * f_change, np.abs(h_change * f_change) / 2)


def _apply_chebyshev_rule(h: Array, f: Array) -> Integrals:
    """Integrate the interpolants of the values (..., node), or use the trapezoid rule where its error is smaller."""
    trapezoid = _apply_trapezoid_rule(h, f)
    h_change = h - h[..., :1]
    f_change = f - f[..., :1]
    value = h[..., 0] * f_change[..., -1] + np.vecdot(h_change @ BILINEAR_FORM, f_change)
    error = chebyshev.estimate_error(h_change) * np.abs(f_change[..., -1])
    error += chebyshev.estimate_error(f_change) * np.abs(h_change[..., -1])
    is_smooth = error < trapezoid.error
    return Integrals(np.where(is_smooth, value, trapezoid.value), np.where(is_smooth, error, trapezoid.error))
