"""Choose the axes and the steps of a lattice, refine the steps, and stop refining when convergence is too slow."""

from dataclasses import dataclass, field

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.numerics.lattice.errors import IntegrationError
from bayesrule.numerics.lattice.grid import MAX_NODES, GridTransform, Lattice
from bayesrule.numerics.lattice.modes import LogDensity, Mode

# Each axis is nearly linear for this many sds, or as far as the most distant mode along it.
MIN_STRETCH = 3.0
# If the determinant of the correlation matrix is above this, the axes are the coordinates themselves. That costs up
# to twice the nodes, and gives the marginal of every coordinate from one lattice.
MIN_CORRELATION_DETERMINANT = 0.25
# The step of each axis is one of TRIAL_STEPS, chosen from the windowed density at SCAN_OFFSETS. Both are in sds.
SCAN_OFFSETS = np.arange(-72, 73) / 6
SCAN_WINDOW = np.exp(-((SCAN_OFFSETS / 9) ** 8))
TRIAL_STEPS = np.geomspace(1 / 3, 1.25, 25)
FOURIER_BASIS = np.exp(2j * np.pi * SCAN_OFFSETS[:, None] / TRIAL_STEPS)
# The steps of the second lattice are shorter by this factor, which divides a smooth density's error by about 10.
SECOND_STEP_FACTOR = 0.88
# A refinement shortens by this factor each axis whose aliasing error is at least this fraction of the largest.
REFINEMENT_FACTOR, MIN_ALIASING_FRACTION = 0.7, 0.2
# A single axis is refined twice at once if the error is this multiple of the tolerance.
LARGE_ERROR_RATIO = 30.0

MAX_REFINEMENTS = 30
# After this many refinements and nodes, the error is extrapolated at RATE_MULTIPLE times its observed rate.
MIN_REFINEMENTS_FOR_RATE, MIN_NODES_FOR_RATE, RATE_MULTIPLE = 3, 20_000, 1.5
# Before that, the error of a lattice with this many nodes is extrapolated as this power of the step.
LARGE_NODE_COUNT, ASSUMED_ORDER = 200_000, 4


def choose_axes(mode: Mode) -> Array:
    """Return the matrix of a lattice: diagonal if the coordinates are nearly independent, and otherwise whitening."""
    if np.linalg.det(mode.sqrt_covariance / mode.sd[:, None]) ** 2 < MIN_CORRELATION_DETERMINANT:
        return align_axes(mode, np.eye(len(mode.point))[0])
    return np.diag(1 / np.linalg.norm(mode.whitening, axis=0))


def align_axes(mode: Mode, direction: Array) -> Array:
    """Return a square-root factor of the covariance such that ``direction @ point`` varies along axis 0 only."""
    other_rows = np.delete(mode.sqrt_covariance, np.argmax(np.abs(direction) * mode.sd), axis=0)
    rotation, triangle = np.linalg.qr(np.vstack([direction @ mode.sqrt_covariance, other_rows]).T)
    return mode.sqrt_covariance @ (rotation * np.sign(np.diag(triangle)))


def plan_transform(log_density: LogDensity, modes: list[Mode], matrix: Array, tolerance: float) -> GridTransform:
    """Return a transform with the axes ``matrix``, whose steps meet ``tolerance`` on each line through each mode."""
    centre = modes[0].point
    offsets = np.linalg.solve(matrix, np.array([mode.point - centre for mode in modes]).T)
    stretch = np.maximum(MIN_STRETCH, np.abs(offsets).max(axis=1))
    transform = GridTransform(centre, matrix, stretch, steps=np.ones(len(centre)), shift=np.zeros(len(centre)))
    return transform.scale_steps(np.min([_choose_steps(log_density, transform, mode, tolerance) for mode in modes], 0))


@np.errstate(over="ignore", invalid="ignore")  # a line may reach beyond the range where the density is positive
def _choose_steps(log_density: LogDensity, transform: GridTransform, mode: Mode, tolerance: float) -> Array:
    """Return the longest accurate step on each axis through ``mode``. ``transform`` must have unit steps.

    By Poisson summation, the trapezoid rule's error is the integrand's Fourier transform at the frequency of the nodes.
    """
    dimension = len(mode.point)
    t = transform.to_index(mode.point[None])[0]
    jacobian = transform.matrix * transform.sinh_transform.compute_derivative(t)
    sds = 1 / np.linalg.norm(np.linalg.solve(mode.sqrt_covariance, jacobian), axis=0)
    lines = (t + SCAN_OFFSETS[:, None] * np.diag(sds)[:, None]).reshape(-1, dimension)
    log_terms = (log_density(transform.to_points(lines)) + transform.compute_log_volume(lines)).reshape(dimension, -1)
    terms = np.exp(log_terms - log_terms.max(axis=1, keepdims=True)) * SCAN_WINDOW
    # These are the errors of the mass and of the variance.
    errors = 2 * np.abs([terms @ FOURIER_BASIS, terms * SCAN_OFFSETS**2 @ FOURIER_BASIS]).max(axis=0)
    is_accurate = np.maximum.accumulate(errors / terms.sum(axis=1, keepdims=True), axis=1) <= tolerance
    return sds * TRIAL_STEPS[np.maximum(is_accurate.sum(axis=1) - 1, 0)]


def find_aliased_axes(lattice: Lattice, integrands: Array) -> Array:
    """Return a mask of the axes whose even and odd nodes disagree most on the means of ``integrands`` (..., node)."""
    aliasing_errors = np.abs(integrands * lattice.weights @ (1 - 2 * (lattice.index % 2))).max(axis=0)
    return ~(aliasing_errors < MIN_ALIASING_FRACTION * aliasing_errors.max())


def refine_axes(transform: GridTransform, axis_mask: Array, error_ratio: float = 1.0) -> GridTransform:
    """Return ``transform`` with shorter steps on the selected axes. ``error_ratio`` is the error over the tolerance."""
    power = 2 if axis_mask.sum() == 1 and error_ratio > LARGE_ERROR_RATIO else 1
    return transform.scale_steps(np.where(axis_mask, REFINEMENT_FACTOR**power, 1.0))


@dataclass
class ConvergenceMonitor:
    """Stops a refinement that cannot succeed. At a kink or a jump, the error falls only as a power of the nodes."""

    tolerance: float
    _errors: list[float] = field(default_factory=list)
    _node_counts: list[int] = field(default_factory=list)

    @np.errstate(divide="ignore", invalid="ignore")  # an error may be zero or infinite
    def validate_refinement(self, error: float, lattice: Lattice, next_transform: GridTransform) -> None:
        """Raise ``IntegrationError`` unless the ``error`` of ``lattice`` can reach the tolerance within MAX_NODES."""
        node_count = len(lattice.index)
        logger.debug("Lattice: error %.2g at %d nodes, so the steps become %s", error, node_count, next_transform.steps)
        errors = self._errors
        errors.append(error)
        self._node_counts.append(node_count)
        growth = node_count / self._node_counts[0]
        refined_axis_count = np.sum(next_transform.steps < lattice.transform.steps)
        if len(errors) >= MIN_REFINEMENTS_FOR_RATE and node_count >= MIN_NODES_FOR_RATE and growth > 1:
            error = min(errors[-2:])
            rate = RATE_MULTIPLE * np.log(max(errors) / error) / np.log(growth)
        else:
            rate = ASSUMED_ORDER / refined_axis_count if node_count >= LARGE_NODE_COUNT else np.inf
        final_error = error * (node_count / MAX_NODES) ** rate if np.isfinite(rate) else 0.0
        if len(errors) > MAX_REFINEMENTS or not final_error <= self.tolerance or np.isinf(errors[-3:]).sum() == 3:
            raise IntegrationError(
                f"finer lattices do not agree within {self.tolerance:g} sds, as happens when its density has a kink, "
                "a hard edge or a sharp ridge"
            )
