"""Average conditional distributions with a product Gauss rule of a few hundred points, in place of a lattice.

A lattice must resolve the density, but the conditional distributions are usually much smoother. They are interpolated
by a polynomial through the Gauss nodes of each axis's marginal, and the lattice integrates that polynomial.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import BarycentricInterpolator

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.numerics.lattice.averages import (
    CDF_PROBES,
    CENTRAL_DENSITY,
    compute_log_importance,
    select_variable_elements,
)
from bayesrule.numerics.lattice.grid import Lattice
from bayesrule.numerics.lattice.integral import LOG_DROP_SLACK, SAFETY_FACTOR, Integral
from bayesrule.numerics.lattice.smoothing import NodeMixture

# These numbers of nodes are tried along one axis, with OTHER_AXES_ORDER nodes along the others. An order above the
# number of slices, such as FULL_ORDER, uses the lattice's own nodes.
TRIAL_ORDERS, OTHER_AXES_ORDER, FULL_ORDER = (3, 5, 7, 10), 2, 10**6
# The error along one axis may be this fraction of the tolerance.
AXIS_ERROR_FRACTION = 0.1
# A rule is used only if it has under this fraction of the lattice's nodes.
MAX_NODE_FRACTION = 0.5
# Two rules must also agree on the tail probabilities at this many sds, within these tolerances.
TAIL_PROBE, TAIL_RELATIVE_TOLERANCE, TAIL_ABSOLUTE_TOLERANCE = 4.5, 1e-3, 1e-10
# About this many boundary nodes are tested for a variance whose integrand is still significant there.
BOUNDARY_NODE_COUNT = 48


@dataclass(frozen=True, eq=False)
class GaussAverage:
    """A mixture, its moments (element), and an upper estimate of their error in sds."""

    mixture: NodeMixture
    mean: Array
    variance: Array
    error: float = np.inf

    @property
    def centre(self) -> Array:
        return self.mean

    @cached_property
    def scale(self) -> Array:
        return np.sqrt(self.variance)


# A conditional moment may be infinite, and extrapolation may make a variance negative. The rule is then rejected.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def compute_gauss_average(
    integral: Integral, links: Sequence[Any], get_conditionals: Callable[[Array], Any]
) -> GaussAverage | None:
    """Return the average of the conditionals, or None unless a rule of higher order on the finer lattice confirms it.

    ``links`` has a bijector or None for each coordinate. The conditionals are smoother in the constrained values.
    """
    coarse, fine = integral.value_average.coarser.lattice, integral.lattice
    tolerance = integral.accuracy.tolerance

    def compute_average(lattice: Lattice, orders: Array) -> GaussAverage:
        points, weights = _build_rule(lattice, links, orders)
        conditionals = get_conditionals(points)
        mean = conditionals.mean() @ weights
        variance = (conditionals.var() + (conditionals.mean() - mean[:, None]) ** 2) @ weights
        return GaussAverage(NodeMixture(conditionals, weights), mean, variance)

    def choose_order(is_axis: Array) -> int:
        reference = compute_average(coarse, np.where(is_axis, FULL_ORDER, OTHER_AXES_ORDER))
        for order in TRIAL_ORDERS:
            trial = compute_average(coarse, np.where(is_axis, order, OTHER_AXES_ORDER))
            if _measure_difference(reference, trial) < AXIS_ERROR_FRACTION * tolerance:
                return order
        return FULL_ORDER

    orders = np.array([choose_order(is_axis) for is_axis in np.eye(len(links), dtype=bool)])
    if np.minimum(orders + 1, np.ptp(fine.index, axis=0)).prod() > MAX_NODE_FRACTION * len(fine.index):
        logger.debug("Gauss rule: rejected, since the orders %s save too few nodes", orders)
        return None
    average = compute_average(coarse, orders)
    if not _has_light_tails(integral, get_conditionals, average):
        logger.debug("Gauss rule: rejected, since a variance has a heavy tail")
        return None
    reference = compute_average(fine, orders + 1)
    error = SAFETY_FACTOR * _measure_difference(reference, average)
    logger.debug(
        "Gauss rule: the orders %s have error %.2g, and are used if that is under %g", orders, error, tolerance
    )
    if not error <= tolerance:
        return None
    return replace(reference, mixture=average.mixture, error=max(error, integral.accuracy.truncation_error))


def _build_rule(lattice: Lattice, links: Sequence[Any], orders: Array) -> tuple[Array, Array]:
    """Return the points (point, coordinate) and the weights of the product rule with ``orders`` nodes on the axes."""
    transform = lattice.transform
    is_diagonal = not (transform.matrix * (1 - np.eye(len(links)))).any()
    slices, positions = zip(*(np.unique(column, return_inverse=True) for column in lattice.index.T), strict=True)
    weights = np.zeros(tuple(map(len, slices)))
    weights[positions] = lattice.weights
    axis_nodes = []
    for axis, (link, order) in enumerate(zip(links, orders, strict=True)):
        nodes = transform.sinh_transform.apply(transform.to_t(slices[axis][:, None]))[:, axis]
        lagrange_basis = np.eye(len(nodes))
        if order < len(nodes):
            centre, scale = transform.centre[axis], transform.matrix[axis, axis]
            use_link = is_diagonal and link is not None
            values = link.apply(centre + scale * nodes) if use_link else nodes
            gauss_nodes = _compute_gauss_nodes(values, np.bincount(positions[axis], lattice.weights), order)
            nodes = (link.invert(gauss_nodes) - centre) / scale if use_link else gauss_nodes
            lagrange_basis = BarycentricInterpolator(gauss_nodes, np.eye(order), rng=0)(values)
        # This sums over the first axis of the weights, and appends the rule's axis as the last.
        weights = np.tensordot(weights, lagrange_basis, axes=(0, 0))
        axis_nodes.append(nodes)
    whitened = np.stack(np.meshgrid(*axis_nodes, indexing="ij"), axis=-1).reshape(-1, len(links))
    return transform.centre + whitened @ transform.matrix.T, weights.ravel()


def _compute_gauss_nodes(values: Array, masses: Array, order: int) -> Array:
    """Return the Gauss nodes of a discrete distribution: the eigenvalues of its Jacobi matrix, by Lanczos iteration."""
    centred = values - masses @ values
    basis = np.sqrt(masses)[:, None]
    for _ in range(order - 1):
        basis = np.linalg.qr(np.column_stack([basis, centred * basis[:, -1]]))[0]
    return masses @ values + np.linalg.eigvalsh(basis.T * centred @ basis)


def _has_light_tails(integral: Integral, get_conditionals: Callable[[Array], Any], average: GaussAverage) -> bool:
    """Return whether the variances' integrands are negligible on the lattice's boundary and at its distant seeds."""
    lattice = integral.lattice
    max_drop = integral.accuracy.max_drop
    boundary = np.flatnonzero(lattice.is_boundary)
    extremes = boundary[np.append(lattice.points[boundary].argmin(axis=0), lattice.points[boundary].argmax(axis=0))]
    nodes = np.append(extremes, boundary[:: 1 + len(boundary) // BOUNDARY_NODE_COUNT])
    conditionals = get_conditionals(np.concatenate([lattice.points[nodes], integral.distant_seeds.points]))
    log_drop = np.append(lattice.log_drop[nodes], integral.distant_seeds.log_drop)
    log_drop -= compute_log_importance(conditionals, average.mean, average.scale)
    is_within_limits = lattice.limit_fraction[lattice.log_drop < max_drop].max() < 1
    return bool(is_within_limits and (log_drop > max_drop - LOG_DROP_SLACK).all())


def _measure_difference(reference: GaussAverage, trial: GaussAverage) -> float:
    """Return the largest difference in a mean, an sd or a central quantile, in sds; or inf if the tails differ."""
    sd = reference.scale
    moment_differences = np.maximum(np.abs(reference.mean - trial.mean), np.abs(sd - trial.scale)) / sd
    elements = select_variable_elements(trial.mixture.components)
    scores = np.array([*CDF_PROBES, -TAIL_PROBE, TAIL_PROBE])

    def compute_tails(mixture: NodeMixture) -> Array:
        components = mixture.components.take(elements)
        tails = [components.compute_tail((reference.mean + score * sd)[elements, None], score > 0) for score in scores]
        return np.array(tails) @ mixture.weights

    tails = compute_tails(reference.mixture)
    central, outer = np.split(np.abs(tails - compute_tails(trial.mixture)), [len(CDF_PROBES)])
    if not (outer <= TAIL_RELATIVE_TOLERANCE * tails[len(CDF_PROBES) :] + TAIL_ABSOLUTE_TOLERANCE).all():
        return np.inf
    return float(np.max([moment_differences.max(), central.max() / CENTRAL_DENSITY]))
