"""Changes of coordinates that make a density easier to integrate, or make a function an axis of the lattice."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import elementwise

from bayesrule._types import Array
from bayesrule.numerics.transforms import SinhTransform

# The step of a fourth-order central difference, as a fraction of the coordinate's scale.
DIFFERENCE_STEP = 1e-3
# A root is bracketed up to about 2 to this power scales away.
MAX_BRACKET_DOUBLINGS = 12


class Chart:
    """A bijection from the coordinates of a lattice to points, both (point, axis). This base class is the identity."""

    def apply_with_jacobian(self, coordinates: Array) -> tuple[Array, Array]:
        """Return the points, and the log Jacobian determinant of the map at each."""
        return coordinates, np.zeros(len(coordinates))

    def to_coordinates(self, points: Array) -> Array:
        """Return the coordinates of ``points``."""
        return points

    def to_points(self, coordinates: Array) -> Array:
        return self.apply_with_jacobian(coordinates)[0]


@dataclass(frozen=True)
class CholeskyRow:
    """The axes that hold a row of a Cholesky factor: the log of its diagonal entry, and its other entries."""

    diagonal: int
    off_diagonal: tuple[int, ...]


@dataclass(frozen=True)
class CholeskyChart(Chart):
    """The coordinates of a row of a Cholesky factor are its log norm, which is a log sd, and asinh(entry / diagonal).

    For two columns the latter is Fisher's z. The entries themselves shrink with the sd, in a funnel that no lattice
    resolves.
    """

    rows: tuple[CholeskyRow, ...]

    @np.errstate(over="ignore", invalid="ignore")  # at extreme trial points
    def apply_with_jacobian(self, coordinates: Array) -> tuple[Array, Array]:
        points = coordinates.copy()
        log_jacobian = np.zeros(len(coordinates))
        for row in self.rows:
            z = coordinates[:, row.off_diagonal]
            ratios = np.sinh(z)
            log_diagonal = coordinates[:, row.diagonal] - _compute_log_norm(ratios)
            points[:, row.diagonal] = log_diagonal
            points[:, row.off_diagonal] = ratios * np.exp(log_diagonal)[:, None]
            log_jacobian += len(row.off_diagonal) * log_diagonal + np.log(np.cosh(z)).sum(axis=1)
        return points, log_jacobian

    @np.errstate(over="ignore", invalid="ignore")  # at extreme trial points
    def to_coordinates(self, points: Array) -> Array:
        coordinates = points.copy()
        for row in self.rows:
            ratios = points[:, row.off_diagonal] * np.exp(-points[:, [row.diagonal]])
            coordinates[:, row.diagonal] += _compute_log_norm(ratios)
            coordinates[:, row.off_diagonal] = np.arcsinh(ratios)
        return coordinates


def _compute_log_norm(ratios: Array) -> Array:
    """Return the log norm of a row that has been divided by its diagonal entry, from its other entries."""
    return np.log1p(np.vecdot(ratios, ratios)) / 2


@dataclass(frozen=True)
class SinhChart(Chart):
    """``point[axis]`` is ``width * sinh(coordinate)``, which resolves a spike at zero, as a Cholesky entry has."""

    axis: int
    width: float

    def apply_with_jacobian(self, coordinates: Array) -> tuple[Array, Array]:
        transform = SinhTransform(scale=self.width)
        points = coordinates.copy()
        points[:, self.axis] = transform.apply(coordinates[:, self.axis])
        return points, np.log(transform.compute_derivative(coordinates[:, self.axis]))

    def to_coordinates(self, points: Array) -> Array:
        coordinates = points.copy()
        coordinates[:, self.axis] = SinhTransform(scale=self.width).invert(points[:, self.axis])
        return coordinates


@dataclass(frozen=True, eq=False)
class LevelSetChart(Chart):
    """Coordinate ``axis`` is ``function(point)``, which must be monotone along ``direction``.

    The other coordinates are those at which the line through the point in that direction has ``point[axis] == centre``.
    ``direction[axis]`` is 1, and ``scale`` is about the sd of ``point[axis]``. The log Jacobian is -inf where the
    function does not take the required value on the line.
    """

    function: Callable[[Array], Array]
    direction: Array
    axis: int
    centre: float
    scale: float

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")  # the function may be flat or infinite on a line
    def apply_with_jacobian(self, coordinates: Array) -> tuple[Array, Array]:
        origins = coordinates.copy()
        origins[:, self.axis] = self.centre

        def compute_residual(distance: Array, line: Array) -> Array:
            distance, line = np.broadcast_arrays(distance, line)
            points = origins[line.ravel()] + self.scale * distance.reshape(-1, 1) * self.direction
            return self.function(points).reshape(line.shape) - coordinates[line, self.axis]

        lines = np.arange(len(origins))
        search = elementwise.bracket_root(compute_residual, -1.0, 1.0, args=(lines,), maxiter=MAX_BRACKET_DOUBLINGS)
        tolerances = {"xatol": DIFFERENCE_STEP**4}
        root = elementwise.find_root(compute_residual, search.bracket, args=(lines,), tolerances=tolerances)
        distance = np.where(root.success, root.x, 0.0)
        stencil = distance + DIFFERENCE_STEP * np.array([[1], [-1], [2], [-2]])
        forward, backward, far_forward, far_backward = compute_residual(stencil, lines)
        derivative = (8 * (forward - backward) - (far_forward - far_backward)) / (12 * DIFFERENCE_STEP * self.scale)
        points = origins + self.scale * distance[:, None] * self.direction
        return points, np.where(root.success, -np.log(np.abs(derivative)), -np.inf)

    def to_coordinates(self, points: Array) -> Array:
        coordinates = points - (points[:, [self.axis]] - self.centre) * self.direction
        coordinates[:, self.axis] = self.function(points)
        return coordinates
