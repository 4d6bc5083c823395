"""Detect an integral that diverges, from the integrand's growth rate at a pole or its decay rate in a tail."""

from dataclasses import dataclass

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.quadrature.mesh import Mesh
from bayesrule.numerics.tracing.breakpoints import BreakpointBrackets, RowFunction

# An integral whose relative error cannot be reduced below this is reported as infinite.
ACCEPTABLE_ERROR = 1e-6
# A NaN, an overflow or a pole is ignored where the density is below this, which is 10.6 sd out for a normal density.
# There a formula such as log(cosh(x)) overflows although the function is finite.
NEGLIGIBLE_WEIGHT = 1e-25
UNDERFLOW_WEIGHT = 1e-200
# The growth of the integrand toward a breakpoint is measured at three distances with this ratio.
DISTANCE_RATIO = 32.0
# Growth as distance**-exponent is a pole if the exponent is 1, within the error of that measurement.
MIN_POLE_EXPONENT = 0.95
# A smaller exponent above this is an integrable singularity. Its correction has the relative error below.
MIN_SINGULAR_EXPONENT = 0.1
CORRECTION_ERROR = 0.01
# A tail's exponential decay rate is measured over at least this range of t, and must be at least the rate below.
MIN_DECAY_RANGE = 0.05
MIN_DECAY_RATE = 1e-3


@dataclass(frozen=True, eq=False)
class Poles:
    """Each field has one entry for each row.

    ``nonfinite_value`` is the infinite integral of a row with a pole, and otherwise 0. No ignored pole lies between
    ``min_t`` and ``max_t``. ``correction`` is the integral between integrable singularities and their nearest nodes.
    """

    nonfinite_value: Array
    min_t: Array
    max_t: Array
    correction: Array
    correction_error: Array

    @classmethod
    def build_empty(cls, row_count: int) -> Poles:
        zeros = np.zeros(row_count)
        return cls(zeros, zeros - np.inf, zeros + np.inf, zeros, zeros)


def find_poles(integrand: RowFunction, mesh: Mesh, element: Array, breaks: BreakpointBrackets, break_t: Array) -> Poles:
    """Fit distance**-exponent to ``integrand`` on both sides of each of ``breaks``, at coordinates ``break_t``."""
    row_count = len(element)
    row, x, t = (np.tile(column, 2) for column in (breaks.row, breaks.location, break_t))
    gap = np.concatenate([breaks.below, breaks.above]) - x
    points = np.clip(x[:, None] + gap[:, None] * DISTANCE_RATIO ** np.arange(3), *mesh.limits)
    values = integrand(points, row)
    exponent = np.nan_to_num(np.log(values[:, :-1] / values[:, 1:]).min(axis=1) / np.log(DISTANCE_RATIO))
    weight = mesh.evaluate_density(t[:, None], element[row])[1][:, 0]
    is_pole = exponent > MIN_POLE_EXPONENT
    is_ignored = is_pole & (weight < NEGLIGIBLE_WEIGHT)

    has_pole = [np.bincount(row, is_pole & ~is_ignored & (sign * values[:, 0] > 0), row_count) > 0 for sign in (1, -1)]
    min_t, max_t = np.full(row_count, -np.inf), np.full(row_count, np.inf)
    np.maximum.at(min_t, row, np.where(is_ignored & (t < 0), t, -np.inf))
    np.minimum.at(max_t, row, np.where(is_ignored & (t > 0), t, np.inf))
    # The panels treat the integrand as constant across the gap, where it really follows the power law.
    gap_mass = weight * np.abs(mesh.to_coordinate(points[:, 2], element[row]) - t) / DISTANCE_RATIO**2
    is_integrable = (exponent > MIN_SINGULAR_EXPONENT) & ~is_pole
    corrections = np.where(is_integrable, values[:, 0] * gap_mass * exponent / (1 - exponent), 0)
    return Poles(
        nonfinite_value=np.select(has_pole, [np.inf, -np.inf], 0.0),
        min_t=min_t,
        max_t=max_t,
        correction=np.bincount(row, corrections, row_count),
        correction_error=CORRECTION_ERROR * np.bincount(row, np.abs(corrections), row_count),
    )


@dataclass(frozen=True, eq=False)
class Tails:
    """``nonfinite_value`` (row) is the integral if that is infinite or NaN, and otherwise 0.

    ``is_usable`` (row, edge) marks the mesh edges where the integrand can be evaluated, from ``min_t`` to ``max_t``.
    ``magnitude`` (row, edge) is the absolute integrand times the density.
    """

    nonfinite_value: Array
    is_usable: Array
    min_t: Array
    max_t: Array
    magnitude: Array


def inspect_tails(integrand: RowFunction, mesh: Mesh, element: Array, values: Array, poles: Poles) -> Tails:
    """Classify the tails of each row, from the ``values`` (row, edge) of ``integrand`` at the edges of the mesh.

    A tail diverges if it does not decay, or if its extrapolation beyond the last edge is not negligible.
    """
    edges, weight = mesh.edges[element], mesh.weight[element]
    is_nonfinite = ~np.isfinite(values)
    is_ignored = is_nonfinite & (weight < NEGLIGIBLE_WEIGHT)
    for row in np.flatnonzero((is_ignored & np.isinf(values)).any(axis=1) & (is_ignored == is_nonfinite).all(axis=1)):
        # An infinity is ignored only if it is an overflow, and not the intended value of the function.
        is_ignored[row] &= np.isnan(values[row]) | _detect_overflow(integrand, mesh.x[element[[row]]], int(row))
    nonfinite_value = np.where(is_nonfinite & ~is_ignored, values, 0).sum(axis=1)
    is_usable = ~is_ignored & (edges > poles.min_t[:, None]) & (edges < poles.max_t[:, None])
    magnitude = np.where(is_usable & ~is_nonfinite, np.abs(values) * weight, 0)

    outward_t = np.where(is_usable, [-edges, edges], -np.inf)  # (side, row, edge)
    is_interior = outward_t < outward_t.max(axis=-1, keepdims=True) - MIN_DECAY_RANGE
    outer = np.arange(len(element)), outward_t.argmax(axis=-1)
    inner = np.arange(len(element)), np.where(is_interior, outward_t, -np.inf).argmax(axis=-1)
    decay_rate = np.log(magnitude[inner] / magnitude[outer]) / np.abs(edges[outer] - edges[inner])
    has_remainder = magnitude[outer] / decay_rate > ACCEPTABLE_ERROR / 10 * magnitude.max(axis=1)
    diverges = (
        ((decay_rate < MIN_DECAY_RATE) | has_remainder) & (magnitude[inner] > 0) & (magnitude[outer] > UNDERFLOW_WEIGHT)
    )
    # Tails that diverge with opposite signs give +inf, the worst expected loss.
    limit = np.fmax(*np.where(diverges, np.copysign(np.inf, values[outer]), np.nan))
    nonfinite_value = np.where((nonfinite_value == 0) & diverges.any(axis=0), limit, nonfinite_value)
    min_t, max_t = edges[outer]
    return Tails(nonfinite_value, is_usable, min_t, max_t, magnitude)


def _detect_overflow(integrand: RowFunction, x: Array, row: int) -> bool:
    signals = list[object]()
    with np.errstate(over="call", call=lambda *signal: signals.append(signal)):
        integrand(x, np.array([row]))
    return bool(signals)
