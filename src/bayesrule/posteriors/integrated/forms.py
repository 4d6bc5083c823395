"""Express a function of the integrated parameters as a lattice axis, so that sums over slices give its density.

The function is either a bijector of a linear combination of the coordinates (``LinearForm``), or a bijector of one
coordinate of a new chart (``CurvedForm``).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.bijectors import Bijector
from bayesrule.numerics.lattice.charts import Chart, LevelSetChart
from bayesrule.numerics.lattice.errors import IntegrationError
from bayesrule.numerics.lattice.grid import Lattice

# Maps (point, coordinate) to one value per point.
type Function = Callable[[Array], Array]

# A form is fitted at this many trial nodes, whose log density is at most this far below the maximum.
TRIAL_NODE_COUNT = 48
MAX_TRIAL_LOG_DROP = 10.0
# It must fit them to this fraction of the spread of the values.
FIT_TOLERANCE = 1e-9
# It is then confirmed on the entire lattice to this relative error, except at nodes with this total mass.
CONFIRMATION_TOLERANCE = 1e-6
MAX_UNCONFIRMED_MASS = 1e-8
# A direction is rounded to this many significant digits, so that equal directions share a cached density table.
DIRECTION_DIGITS = 12
# An offset below this fraction of the spread of the values is rounding error.
OFFSET_ROUNDING_ERROR = 1e-13
# The logarithm or the logit of a function may be linear where the function is not. The narrowest support is first.
CANDIDATE_BIJECTORS = (
    Bijector("logistic"),
    Bijector("logistic", -1.0, 2.0),
    Bijector("exp"),
    Bijector("exp", scale=-1.0),
    Bijector(),
)
# The range of a function is estimated at the trial nodes, moved this many times further from their centre.
EXTRAPOLATION_FACTOR = 10.0
# The step of its finite differences, as a fraction of each coordinate's sd.
RELATIVE_STEP = 1e-3
NOT_MONOTONE = "a function of them is not monotone in any direction that was tried"


@dataclass(frozen=True, eq=False)
class LinearForm:
    """The function is ``bijector`` applied to ``coordinates @ direction``."""

    direction: Array
    bijector: Bijector

    @np.errstate(over="ignore", invalid="ignore")  # values at remote nodes may be infinite
    def is_accurate(self, lattice: Lattice, values: Array) -> bool:
        """Return whether the form gives the function's ``values`` at every node of ``lattice`` that has mass."""
        deviations = np.abs(values - np.median(values))
        errors = np.abs(self.bijector.apply(lattice.points @ self.direction) - values)
        is_wrong = errors > CONFIRMATION_TOLERANCE * (deviations + np.median(deviations))
        return bool(lattice.weights[is_wrong].sum() < MAX_UNCONFIRMED_MASS)


@dataclass(frozen=True, eq=False)
class CurvedForm:
    """The function is ``bijector`` applied to coordinate ``axis`` of ``chart``."""

    chart: Chart
    axis: int
    bijector: Bijector


def select_trial_nodes(lattice: Lattice) -> Array:
    """Return a fixed random sample (node, coordinate) of the nodes with high density."""
    nodes = np.flatnonzero(lattice.log_drop < MAX_TRIAL_LOG_DROP)
    return lattice.points[np.random.default_rng(0).permutation(nodes)[:TRIAL_NODE_COUNT]]


# A value outside the support of a candidate bijector maps to infinity, and a constant column gives 0 / 0.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def fit_linear_form(coordinates: Array, values: Array, bijectors: list[Bijector | None]) -> LinearForm | None:
    """Return a form that gives ``values`` at ``coordinates`` (node, coordinate), or None.

    ``bijectors`` map each coordinate to its parameter. An affine function of one parameter is tried first.
    """
    for axis, bijector in enumerate(bijectors):
        if bijector is None:
            continue
        parameter = bijector.apply(coordinates[:, axis])
        if np.array_equal(parameter, values):
            return LinearForm(np.eye(len(bijectors))[axis], bijector)
        if fit := _fit_affine(parameter[:, None], values):
            (slope,), offset = fit
            composed = replace(bijector, offset=offset + slope * bijector.offset, scale=slope * bijector.scale)
            return LinearForm(np.eye(len(bijectors))[axis], composed)
    for bijector in CANDIDATE_BIJECTORS:
        if fit := _fit_affine(coordinates, bijector.invert(values)):
            slopes, shift = fit
            rate = float(np.abs(slopes).max())
            # Adding 0.0 turns -0.0 into 0.0, which matters to the cache key.
            direction = np.array([float(f"{slope / rate:.{DIRECTION_DIGITS}g}") for slope in slopes]) + 0.0
            shift += float(np.median(coordinates, axis=0) @ (slopes - rate * direction))
            return LinearForm(direction, replace(bijector, rate=rate, shift=shift))
    return None


def _fit_affine(x: Array, y: Array) -> tuple[Array, float] | None:
    """Return the slopes and the offset with which ``y = x @ slopes + offset`` holds to ``FIT_TOLERANCE``, or None.

    Each row is weighted by its inverse magnitude, so that a node in a heavy tail does not dominate the others.
    """
    x_centre, y_centre = np.median(x, axis=0), np.median(y)
    spread = np.median(np.abs(y - y_centre))
    row_scales = np.abs(y - y_centre) + spread
    design = np.column_stack([x - x_centre, np.ones(len(y))]) / row_scales[:, None]
    target = (y - y_centre) / row_scales
    column_scales = np.abs(design).max(axis=0)
    if not (np.isfinite(design / column_scales).all() and np.isfinite(target).all()):
        return None
    solution = np.linalg.lstsq(design / column_scales, target)[0]
    coefficients = np.where(np.abs(solution) > FIT_TOLERANCE / len(y), solution / column_scales, 0.0)
    if not np.abs(design @ coefficients - target).max() <= FIT_TOLERANCE:
        return None
    slopes = coefficients[:-1]
    offset = float(y_centre + solution[-1] / column_scales[-1] - x_centre @ slopes)
    return slopes, offset if abs(offset) > OFFSET_ROUNDING_ERROR * spread else 0.0


def find_curved_form(function: Function, lattice: Lattice) -> CurvedForm:
    """Return a chart in which the level of ``function`` replaces one coordinate, or raise ``IntegrationError``.

    Among a few directions, this selects the one along whose lines the function is monotone and has the widest range.
    """
    nodes = select_trial_nodes(lattice)
    centre, sd = np.median(nodes, axis=0), nodes.std(axis=0)
    identity = np.eye(nodes.shape[1])
    bijector = _select_bijector(function(np.vstack([lattice.points, centre + EXTRAPOLATION_FACTOR * (nodes - centre)])))

    def compute_level(coordinates: Array) -> Array:
        return bijector.invert(function(coordinates))

    steps = RELATIVE_STEP * sd * identity
    differences = compute_level(centre + steps) - compute_level(centre - steps)
    # The first two directions increase the function along every axis, so they suit any that is monotone in each.
    axis_directions = identity[np.argsort(-np.abs(differences))][: np.count_nonzero(differences)]
    directions = [differences * sd, np.sign(differences) * sd, *axis_directions]
    axes = [int(np.argmax(np.abs(direction * differences) / sd)) for direction in directions]
    charts = [
        LevelSetChart(compute_level, direction / direction[axis], axis, centre[axis], sd[axis])
        for direction, axis in zip(directions, axes, strict=True)
    ]
    counts = [_count_reachable_levels(chart, nodes) for chart in charts]
    if not max(counts):
        raise IntegrationError(NOT_MONOTONE)
    chart = charts[int(np.argmax(counts))]
    return CurvedForm(chart, chart.axis, bijector)


def _select_bijector(values: Array) -> Bijector:
    """Return the candidate with the narrowest support that contains all ``values``."""
    low, high = np.nanmin(values), np.nanmax(values)
    return next(
        bijector for bijector in CANDIDATE_BIJECTORS if bijector.support()[0] <= low and high <= bijector.support()[1]
    )


def _count_reachable_levels(chart: LevelSetChart, nodes: Array) -> int:
    """Count the ``nodes`` whose line reaches the level of another node. Return 0 if the chart is not invertible."""
    coordinates = chart.to_coordinates(nodes)
    if not np.allclose(chart.to_points(coordinates), nodes, rtol=0, atol=RELATIVE_STEP * chart.scale):
        return 0
    coordinates[:, chart.axis] = np.roll(coordinates[:, chart.axis], 1)
    return int(np.isfinite(chart.apply_with_jacobian(coordinates)[1]).sum())
