"""Refine a batch of brackets on the minima of noisy functions, by safeguarded polynomial interpolation.

Each round evaluates a stencil of seven points around the vertex of the bracket's parabola. Where their sixth difference
shows the function to be smooth, their interpolating polynomial gives the minimum far more accurately than comparing
values could. Elsewhere the bracket shrinks around the lowest point, which needs no smoothness.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.records import Records
from bayesrule.numerics.tracing.breakpoints import fit_parabola

# Maps the indices of some brackets, and points (bracket, point), to the values there and their numerical errors.
type BatchObjective = Callable[[Array, Array], tuple[Array, Array]]

# The columns of ``Brackets.x`` and ``Brackets.f``.
LEFT, BEST, RIGHT = range(3)
STENCIL = np.arange(-3.0, 4)
STENCIL_CENTRE = len(STENCIL) // 2
INVERSE_VANDERMONDE = np.linalg.inv(np.vander(STENCIL, increasing=True))
SIXTH_DIFFERENCE = np.array([1, -6, 15, -20, 15, -6, 1])
NEWTON_STEPS = 4
# If the best point is an endpoint, these fractions of the width are evaluated. One of them detects any inner minimum.
ENDPOINT_FRACTIONS = np.array([2.0**-20, 2.0**-12, 2.0**-9, 2.0**-6, 2.0**-4, 2.0**-2, 0.5])
# A stencil around the vertex is this many times as fine as one that spans the bracket.
VERTEX_REFINEMENT = 6
# A value counts as higher than another only if it exceeds it by this many times the noise.
NOISE_MARGIN = 4
# A curvature is significant only if it is this many times the noise.
MIN_CURVATURE_TO_NOISE = 100
# The polynomial's minimum is accepted if a kink could move it by at most this fraction of the scale.
MAX_KINK_ERROR = 2e-6
# A stencil that spans a bracket shrinks it to a quarter, so this many rounds cover the range of floats in a grid.
MAX_ROUNDS = 120


@dataclass(frozen=True, eq=False)
class Brackets(Records):
    """Points ``x`` and values ``f`` as (bracket, 3): the left end, the best point and the right end.

    The best point may be an end. ``noise`` is the numerical error of each bracket's values.
    """

    x: Array
    f: Array
    noise: Array

    @property
    def width(self) -> Array:
        return self.x[:, RIGHT] - self.x[:, LEFT]


# Values may be infinite, and a degenerate parabola or polynomial gives NaN, which fails every test of acceptance.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def refine_minimum_brackets(
    objective: BatchObjective, start: Brackets, scale: Array, tolerance: float, integer: bool = False
) -> Brackets:
    """Return the brackets with each minimum located to ``tolerance * scale``. With ``integer``, points are integers."""
    active = np.arange(len(start))
    brackets = start[active]
    scale = np.minimum(scale, 4 * start.width)
    uses_vertex = np.ones(len(start), dtype=bool)
    for _ in range(MAX_ROUNDS):
        resolution = np.maximum(tolerance * scale, 4 * np.spacing(np.abs(brackets.x[:, BEST])))
        active = active[(brackets.width > np.maximum(resolution, integer))[active]]
        if not len(active):
            break
        old = brackets[active]
        points, spacing = _build_stencils(old, uses_vertex[active], integer)
        values, errors = objective(active, points)
        min_error = np.where(np.isfinite(values), errors, np.inf).min(axis=1)
        new = _shrink_brackets(old, points, values, np.where(np.isfinite(min_error), min_error, old.noise))

        is_smooth, offset, minimum = _minimise_polynomial(values, new.noise, MAX_KINK_ERROR * scale[active] / spacing)
        is_smooth &= (minimum <= new.f[:, BEST] + NOISE_MARGIN * new.noise) & np.isfinite(spacing) & (not integer)
        minimiser = points[:, STENCIL_CENTRE] + offset * spacing
        is_moved = is_smooth & (np.abs(minimiser - new.x[:, BEST]) > resolution[active])
        new.x[is_moved, BEST], new.f[is_moved, BEST] = minimiser[is_moved], minimum[is_moved]
        brackets[active] = new

        width_ratio = new.width / old.width
        is_flat = (width_ratio > 0.9) & ~uses_vertex[active]  # the values across the bracket differ only by noise
        is_at_end = np.isnan(spacing) & (new.x[:, BEST] == old.x[:, BEST]) & (width_ratio <= ENDPOINT_FRACTIONS[1])
        # A stencil around a wrong vertex leaves most of the bracket. One of integers may round to a single point, so
        # for integers the two kinds of stencil alternate.
        uses_vertex[active] = (width_ratio < 0.25) & ~(integer & uses_vertex[active])
        active = active[~(is_smooth | is_flat | (is_at_end & (new.width <= 1 if integer else True)))]
    return brackets


def _build_stencils(brackets: Brackets, uses_vertex: Array, integer: bool) -> tuple[Array, Array]:
    """Return the next points (bracket, 7) and their spacing, which is NaN where the best point is an endpoint."""
    (left, best, right), width = brackets.x.T, brackets.width
    vertex, curvature = fit_parabola(brackets.x, brackets.f)
    uses_vertex = uses_vertex & np.isfinite(vertex) & (curvature > 0)
    spacing = width / (len(STENCIL) + 1) / np.where(uses_vertex, VERTEX_REFINEMENT, 1)
    margin = len(STENCIL) / 2 * spacing
    centre = np.where(uses_vertex, np.clip(vertex, left + margin, right - margin), left + width / 2)
    points = centre[:, None] + spacing[:, None] * STENCIL

    is_at_end = (best == left) | (best == right)
    distances = width[:, None] * ENDPOINT_FRACTIONS
    inward = np.where(best == left, 1, -1)[:, None] * (np.ceil(distances) if integer else distances)
    points = np.where(is_at_end[:, None], best[:, None] + inward, points)
    return np.rint(points) if integer else points, np.where(is_at_end, np.nan, spacing)


def _shrink_brackets(brackets: Brackets, points: Array, values: Array, noise: Array) -> Brackets:
    """Return the best of the old and new points, between the nearest on each side that are significantly higher.

    The old best point is kept unless another is lower by more than the ``noise``.
    """
    x, f = np.hstack([brackets.x, points]), np.hstack([brackets.f, values])
    best = np.where(f.min(axis=1) < brackets.f[:, BEST] - noise, f.argmin(axis=1), BEST)
    rows, order = np.arange(len(x))[:, None], np.argsort(x, axis=1, kind="stable")
    is_higher = f[rows, order] > f[rows, best[:, None]] + NOISE_MARGIN * noise[:, None]
    ranks, best_rank = np.arange(x.shape[1]), (order == best[:, None]).argmax(axis=1)
    left_rank = np.where(is_higher & (ranks < best_rank[:, None]), ranks, 0).max(axis=1)
    right_rank = np.where(is_higher & (ranks > best_rank[:, None]), ranks, ranks[-1]).min(axis=1)
    columns = order[rows, np.stack([left_rank, best_rank, right_rank], axis=1)]
    return Brackets(x[rows, columns], f[rows, columns], noise)


def _minimise_polynomial(values: Array, noise: Array, max_error: Array) -> tuple[Array, Array, Array]:
    """Return whether each stencil's polynomial is reliable, the offset of its minimum from the centre, and its value.

    ``values`` is (bracket, 7). The offset and ``max_error``, which limits the effect of a kink, are in spacings.
    """
    differences, degrees = values - values[:, [STENCIL_CENTRE]], np.arange(len(STENCIL))
    coefficients = differences @ INVERSE_VANDERMONDE.T
    first_derivative = coefficients[:, 1:] * degrees[1:]
    second_derivative = first_derivative[:, 1:] * degrees[1:-1]

    def evaluate_polynomial(polynomial: Array, x: Array) -> Array:
        return np.vecdot(polynomial, x[:, None] ** degrees[: polynomial.shape[1]])

    offset = np.zeros(len(values))
    for _ in range(NEWTON_STEPS):
        offset = offset - evaluate_polynomial(first_derivative, offset) / evaluate_polynomial(second_derivative, offset)
    curvature = second_derivative[:, 0]
    excess_difference = np.abs(differences @ SIXTH_DIFFERENCE) - np.abs(SIXTH_DIFFERENCE).sum() * noise
    is_smooth = excess_difference <= np.minimum(max_error, 0.01) * curvature
    is_convex = curvature > MIN_CURVATURE_TO_NOISE * noise
    is_reliable = is_smooth & is_convex & (np.abs(offset) < STENCIL[-2])
    return is_reliable, offset, values[:, STENCIL_CENTRE] + evaluate_polynomial(coefficients, offset)
