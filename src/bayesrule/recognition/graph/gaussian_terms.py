"""Read the density of a Gaussian variable as terms whose elements are independent and standard normal."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph import ancestors
from pytensor.graph.basic import equal_computations

from bayesrule._types import Array
from bayesrule.recognition.graph.nodes import Node
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.structure import get_operation_name


@dataclass(frozen=True, eq=False)
class GaussianTerm:
    """A factor of the density of ``node``: ``residual / scale``, broadcast to ``shape``, is standard normal.

    A correlated term has a ``unit_cholesky``, the unit lower-triangular L in its covariance L diag(scale**2) L'.
    ``count`` is the power of each element's normalising constant. It is the weight of a weighted observation, and the
    degrees of freedom per element of values that sum to zero.
    """

    node: Node
    value: Any
    mean: Any
    scale: Any
    shape: tuple[int, ...]
    count: Array | float = 1.0
    unit_cholesky: Any | None = None

    @cached_property
    def residual(self) -> Any:
        """``value - mean``, decorrelated along its last axis."""
        deviation = self.value - self.mean
        if self.unit_cholesky is None:
            return deviation
        identity = np.eye(self.shape[-1])
        inverse = pt.linalg.solve_triangular(self.unit_cholesky, identity, lower=True, b_ndim=2, check_finite=False)
        if all(length == 1 for length in inverse.type.shape[:-2]):
            return pt.dot(deviation, inverse[(0,) * (inverse.ndim - 2)].T)
        return pt.sum(inverse * deviation[..., None, :], axis=-1)


def validate_scale(term: GaussianTerm, values: Array) -> None:
    if not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"The scale of {term.node.name!r} must be positive and finite.")


def read_gaussian_terms(graph: Graph, node: Node) -> list[GaussianTerm] | None:
    """Return the terms of the density of ``node``, or None if it is not Gaussian. A Flat variable has no terms."""
    is_free = node.name in graph.inputs
    if not is_free and isinstance(graph.model[node.name].owner.op, CustomDistRV | CustomSymbolicDistRV):
        return _read_weighted_normal(graph, node)
    if node.is_mixture or node.family not in READERS:
        return None
    linear_transform = "zerosum" if node.family == "ZeroSumNormal" else None
    if is_free and (node.transform != linear_transform or node.family == "lognormal"):
        return None
    value = pt.specify_shape(node.value, node.axes.shape) if is_free else pt.constant(node.value)
    return READERS[node.family](graph, node, value if node.axis_order is None else value.transpose(node.axis_order))


def _read_normal(graph: Graph, node: Node, value: Any) -> list[GaussianTerm]:
    mean, sd = node.parameters
    return [GaussianTerm(node, value, mean, sd, node.axes.shape)]


def _read_multivariate_normal(graph: Graph, node: Node, value: Any) -> list[GaussianTerm]:
    """The scale of each element is its conditional sd, given the earlier elements."""
    mean, covariance = node.parameters
    lower = pt.linalg.cholesky(covariance)
    sd = pt.diagonal(lower, axis1=-2, axis2=-1)
    return [GaussianTerm(node, value, mean, sd, value.type.shape, unit_cholesky=lower / sd[..., None, :])]


def _read_segment(
    graph: Graph, node: Node, rv: Any, value: Any, length: int, time_axis: int
) -> list[GaussianTerm] | None:
    """Return the terms of ``length`` steps of a time series, whose distribution is that of the unnamed ``rv``.

    Time is the last axis of ``value``, and axis ``time_axis`` of ``rv``.
    """
    # Given steps and no shape, PyMC sizes the inner distribution by the shape of an unnamed draw.
    inner = graph.read_distribution(rv, node.name, validates_size=False)
    if inner.family != "normal":
        return [] if inner.family == "flat" else None
    mean, sd = (pt.moveaxis(pt.atleast_Nd(parameter, n=rv.ndim), time_axis, -1) for parameter in inner.parameters)
    return [GaussianTerm(node, value, mean, sd, (*node.axes.shape[:-1], length))]


def _read_random_walk(graph: Graph, node: Node, value: Any) -> list[GaussianTerm] | None:
    initial, innovations, _ = graph.model[node.name].owner.inputs
    initial_terms = _read_segment(graph, node, initial, value[..., :1], 1, time_axis=0)
    increments = value[..., 1:] - value[..., :-1]
    increment_terms = _read_segment(graph, node, innovations, increments, node.axes.shape[-1] - 1, time_axis=0)
    return None if initial_terms is None or increment_terms is None else initial_terms + increment_terms


def _read_autoregression(graph: Graph, node: Node, value: Any) -> list[GaussianTerm] | None:
    owner = graph.model[node.name].owner
    order, has_constant = owner.op.ar_order, owner.op.constant_term
    initial_terms = _read_segment(graph, node, owner.inputs[2], value[..., :order], order, time_axis=-1)
    if initial_terms is None:
        return None
    rho, sd = map(graph.to_tensor, owner.inputs[:2])
    mean = rho[..., :1] if has_constant else 0
    for lag in range(1, order + 1):
        mean += rho[..., lag - 1 + has_constant, None] * value[..., order - lag : -lag]
    shape = (*node.axes.shape[:-1], node.axes.shape[-1] - order)
    return [*initial_terms, GaussianTerm(node, value[..., order:], mean, sd[..., None], shape)]


def _read_zero_sum_normal(graph: Graph, node: Node, value: Any) -> list[GaussianTerm] | None:
    if node.name not in graph.inputs:
        return None
    rv = graph.model[node.name]
    sd = node.parameters[0] if hasattr(rv.type, "dims") else graph.to_tensor(rv.owner.inputs[2])
    degrees_of_freedom = math.prod(graph.unconstrained_shapes[node.name])
    return [GaussianTerm(node, value, 0, sd, value.type.shape, degrees_of_freedom / node.axes.size)]


def _read_car(graph: Graph, node: Node, value: Any) -> list[GaussianTerm] | None:
    """A conditional autoregression has the precision ``tau * (diag(W.sum(0)) - alpha * W)``, here factored as L L'."""
    if len(node.axes.shape) != 1 or len(node.parameters) != 5:  # a sparse W is not among the parameters
        return None
    mean, adjacency, alpha, tau, _ = node.parameters
    size = node.axes.size
    adjacency = pt.specify_shape(adjacency.reshape((size, size)), (size, size))
    # PyMC's density is 0 unless alpha lies in (-1, 1), though the matrix may be positive definite beyond that.
    alpha = pt.where(abs(alpha.sum()) < 1, alpha.sum(), np.nan)
    lower = pt.linalg.cholesky(pt.diag(adjacency.sum(axis=0)) - alpha * adjacency)
    diagonal = pt.diagonal(lower)
    residual = pt.dot(value - mean.reshape((-1,)) * np.ones(size), lower / diagonal)
    return [GaussianTerm(node, residual, 0, 1 / (diagonal * pt.sqrt(tau.sum())), (size,))]


def _read_icar(graph: Graph, node: Node, value: Any) -> list[GaussianTerm] | None:
    """The differences of neighbours, and a soft constraint on the sum. PyMC's density has no factor in sigma."""
    adjacency, sigma, zero_sum_sd = node.parameters
    if len(node.axes.shape) != 1:
        return None
    first, second = np.nonzero(np.tril(graph.evaluate_constant(adjacency)))
    differences = GaussianTerm(node, value[first], value[second], sigma, first.shape, count=0.0)
    return [differences, GaussianTerm(node, value.sum(keepdims=True), 0, zero_sum_sd * node.axes.size, (1,))]


def _read_weighted_normal(graph: Graph, node: Node) -> list[GaussianTerm] | None:
    """Return the terms of a ``CustomDist`` whose log density is ``weights * logp(Normal.dist(mu, sigma), value)``.

    Bambi builds a weighted response in this way. ``mu`` and ``sigma`` are the first two parameters.
    """
    rv = graph.model[node.name]
    parameters = rv.owner.op.dist_params(rv.owner)[:2]
    if len(parameters) < 2 or rv.owner.op.ndim_supp or (weights := _find_weights(graph, node, *parameters)) is None:
        return None
    mean, sd = map(graph.to_tensor, parameters)
    factor = pt.constant(np.sqrt(weights))
    return [GaussianTerm(node, factor * node.value, factor * mean, sd, node.axes.shape, weights)]


def _find_weights(graph: Graph, node: Node, mean: Any, sd: Any) -> Array | None:
    """Return the constant, nonnegative factor that multiplies the graph of a Normal log density in that of ``node``."""
    rv = graph.model[node.name]
    value = rv.type()
    try:
        product, normal = pm.logp(rv, value), pm.logp(pm.Normal.dist(mean, sd), value)
    except NotImplementedError, ValueError, TypeError:  # no log density, or parameters that no Normal accepts
        return None
    if product.owner is None or get_operation_name(product.owner) != "Mul":
        return None
    factors = [factor for factor in product.owner.inputs if not equal_computations([factor], [normal])]
    if len(factors) != 1 or len(product.owner.inputs) != 2 or value in ancestors(factors):
        return None
    factor = graph.to_tensor(factors[0])
    if graph.find_unknowns(factor) or factor.ndim != rv.ndim:
        return None
    weights = graph.evaluate_constant(factor)
    is_valid = np.isfinite(weights) & (weights >= 0)
    return np.broadcast_to(weights, node.axes.shape) if is_valid.all() else None


READERS: dict[str, Callable[[Graph, Node, Any], list[GaussianTerm] | None]] = {
    "flat": lambda graph, node, value: [],
    "normal": _read_normal,
    "lognormal": lambda graph, node, value: _read_normal(graph, node, pt.log(value)),
    "multivariate_normal": _read_multivariate_normal,
    "RandomWalk": _read_random_walk,
    "AutoRegressive": _read_autoregression,
    "car": _read_car,
    "icar": _read_icar,
    "ZeroSumNormal": _read_zero_sum_normal,
}
