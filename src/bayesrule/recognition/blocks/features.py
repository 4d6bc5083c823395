"""Write the terms of a Gaussian block as rows whose entries are constants times features.

A *feature* is a function of the integrated parameters. A term is usually bilinear: affine in the block, and affine in a
few features such as a group's sd. Its rows are then read once, and no lattice node evaluates the data again. Otherwise
each entry is a separate feature.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort
from scipy import sparse

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.families.special import LOG_2PI
from bayesrule.mcmc.interpreter import build_interpreter
from bayesrule.posteriors.integrated.varying_rows import Entries, VaryingRows
from bayesrule.posteriors.product import build_slices
from bayesrule.recognition.blocks.parameter_space import ParameterSpace
from bayesrule.recognition.graph.batched import flatten_batch
from bayesrule.recognition.graph.dependence import trace_pattern
from bayesrule.recognition.graph.gaussian_terms import GaussianTerm, validate_scale
from bayesrule.recognition.graph.jacobian import JacobianPattern, compute_affine_map
from bayesrule.recognition.graph.nodes import Node, compute_slices
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.structure import Structure, is_affine_operation

# Each feature of a mean costs a few passes over the data. Those of a scale share one pass, since a row has only one.
MAX_MEAN_FEATURES = 16
MAX_SCALE_FEATURES = 2000
# The finite-difference step in a feature, beside which the rounding error of the other terms is negligible.
FEATURE_STEP = 2.0**60


class Coefficients:
    """The concatenated unconstrained values of Gaussian variables, as a vector of length ``width``.

    The sparse ``basis`` (element, coefficient) gives the variables' concatenated elements. It is the identity, except
    for a variable that sums to zero, where ``is_determined`` marks the elements that the others fix.
    """

    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self._slices = compute_slices(nodes)
        self._shapes = [graph.unconstrained_shapes[node.name] for node in nodes]
        bases, masks = zip(*map(_build_basis, nodes, self._shapes, strict=True), strict=True)
        self.basis = sparse.block_diag(bases, format="csr")
        self.is_determined = np.concatenate(masks)
        self.node_index = np.repeat(np.arange(len(nodes)), list(map(math.prod, self._shapes)))
        self.width = len(self.node_index)

    def to_values(self, coefficients: Array) -> dict[str, Array]:
        elements = self.basis @ coefficients
        return {node.name: elements[span].reshape(node.axes.shape) for node, span in self._slices.items()}

    def trace_jacobian(self, space: ParameterSpace, output: Any, shape: tuple[int, ...]) -> JacobianPattern:
        """Return the entries of ``output``, broadcast to ``shape``, that may be nonzero at some point of ``space``."""
        seeds = {node.value: self.basis[span] for node, span in self._slices.items()}
        return JacobianPattern(
            trace_pattern([output], [shape], space.reference_inputs, seeds, self.width), self._shapes
        )


def _build_basis(node: Node, unconstrained_shape: tuple[int, ...]) -> tuple[Any, Array]:
    """Return ``basis`` and ``is_determined`` for one variable, as Kronecker products over its axes."""
    basis = sparse.eye_array(1, format="csr")
    is_free = np.ones(1, dtype=bool)
    for length, unconstrained_length in zip(node.axes.shape, unconstrained_shape, strict=True):
        axis_basis = sparse.eye_array(length) if unconstrained_length == length else _build_zero_sum_basis(length)
        basis = sparse.kron(basis, axis_basis, format="csr")
        is_free = np.kron(is_free, np.arange(length) < unconstrained_length)
    basis.eliminate_zeros()
    return basis, ~is_free


def _build_zero_sum_basis(length: int) -> Array:
    """Return PyMC's basis: the Householder reflection of the last axis onto the vector of ones, less that column."""
    basis = np.eye(length, length - 1) - 1 / (length + np.sqrt(length))
    basis[-1] = -1 / np.sqrt(length)
    return basis


class VaryingJacobian:
    """The matrix of ``output``, broadcast to ``shape``, in ``coefficients``, as a function on ``space``."""

    def __init__(self, space: ParameterSpace, coefficients: Coefficients, output: Any, shape: tuple[int, ...]) -> None:
        self.pattern = coefficients.trace_jacobian(space, output, shape)
        self._function = space.compile_function([output])
        self._coefficients, self._shape = coefficients, shape

    def compute_entries(self, points: Array) -> Array:
        """Return the entries of ``pattern`` as (entry, point), at ``points`` (point, coordinate)."""
        return self.pattern.compute_entries(partial(self._evaluate_output, points)).T

    def _evaluate_output(self, points: Array, coefficients: Array) -> Array:
        return flatten_batch(self._function(points, self._coefficients.to_values(coefficients))[0], self._shape)


class Features:
    """A registry of features. Calling it at points (point, coordinate) gives (feature, point). Feature 0 is 1."""

    def __init__(self, space: ParameterSpace) -> None:
        self._space = space
        self._functions: list[Callable[[Array], Array]] = [lambda points: np.ones((1, len(points)))]
        self._tensor_indices: dict[Any, Array] = {}
        self._tensor_functions: dict[Any, Callable[[Array], Array]] = {
            node.value: partial(lambda name, points: space.compute_values(points)[name], node.name)
            for node in space.nodes
        }
        self.count = 1

    def __call__(self, points: Array) -> Array:
        return np.concatenate([function(points) for function in self._functions])

    def register_function(self, function: Callable[[Array], Array], count: int) -> Array:
        """Add the ``count`` features that ``function`` returns as (feature, point), and return their indices."""
        self._functions.append(function)
        self.count += count
        return np.arange(self.count - count, self.count)

    def register_tensor(self, tensor: Any) -> Array:
        """Add each element of ``tensor`` unless it is registered, and return their indices in its shape."""
        if tensor not in self._tensor_indices:
            function, shape = self._compile_tensor(tensor), self.infer_shape(tensor)
            indices = self.register_function(
                lambda points: function(points).reshape(len(points), -1).T, math.prod(shape)
            )
            self._tensor_indices[tensor] = indices.reshape(shape)
        return self._tensor_indices[tensor]

    def infer_shape(self, tensor: Any) -> tuple[int, ...]:
        if None not in tensor.type.shape:
            return tensor.type.shape
        return self._compile_tensor(tensor)(self._space.reference_point[None]).shape[1:]

    def _compile_tensor(self, tensor: Any) -> Callable[[Array], Array]:
        if tensor not in self._tensor_functions:
            function = self._space.compile_function([tensor])
            self._tensor_functions[tensor] = lambda points: function(points)[0]
        return self._tensor_functions[tensor]


class _FeatureGraph:
    """``output``, with placeholders for the last tensors that are nonlinear in the integrated parameters alone.

    The elements of those tensors are its ``size`` features, and ``shapes`` has the shape of each placeholder.
    """

    def __init__(self, space: ParameterSpace, features: Features, output: Any) -> None:
        self._features = features
        self._tensors = _find_feature_tensors(space, output)
        replacements = {tensor: tensor.type() for tensor in self._tensors}
        self.shapes = {placeholder: features.infer_shape(tensor) for tensor, placeholder in replacements.items()}
        self.size = sum(map(math.prod, self.shapes.values()))
        self.output = graph_replace(output, replacements, strict=False) if replacements else output

    @property
    def is_affine(self) -> bool:
        """Whether the features are floats, and ``output`` is affine in them."""
        structure = Structure([self.output], {str(index): tensor for index, tensor in enumerate(self.shapes)})
        return all(tensor.dtype == "float64" for tensor in self._tensors) and self.output not in structure.non_affine

    def register_features(self) -> Array:
        """Return the indices of the constant feature and then of its own features."""
        return np.concatenate([0, *map(self._features.register_tensor, self._tensors)], axis=None)


def _find_feature_tensors(space: ParameterSpace, output: Any) -> list[Any]:
    """Walk back from ``output`` through each operation that is affine or uses the block, and return the frontier."""
    structure, block_structure = Structure.from_nodes([output], space.nodes), Structure([output], space.other_inputs)
    nodes = list(toposort([output]))
    frontier = {output} & structure.dependencies.keys()
    for node in reversed(nodes):
        active = [index for index, variable in enumerate(node.inputs) if structure.get_unknowns(variable)]
        uses_block = any(map(block_structure.get_unknowns, node.outputs))
        if not frontier.isdisjoint(node.outputs) and (uses_block or is_affine_operation(node, active)):
            frontier = frontier.difference(node.outputs) | {node.inputs[index] for index in active}
    ordered = [*(node.value for node in reversed(space.nodes)), *(tensor for node in nodes for tensor in node.outputs)]
    return [tensor for tensor in ordered if tensor in frontier]


def read_rows(
    space: ParameterSpace, coefficients: Coefficients, features: Features, terms: list[GaussianTerm]
) -> VaryingRows:
    """Return a row for each element of ``terms``, divided by the constant in its scale. This adds to ``features``."""
    parts, scales, multiples = [], [], []
    for term, span in zip(terms, build_slices(math.prod(term.shape) for term in terms), strict=True):
        entries = _read_bilinear_entries(space, coefficients, features, term)
        if entries is None:
            logger.debug("The mean of %r is not bilinear, so it is evaluated at each lattice node", term.node.name)
            entries = _read_entries_as_features(space, coefficients, features, term)
        scale, multiple = _read_scales(space, features, term)
        if not np.isfinite(entries.value).all():
            raise ValueError(f"The mean of {term.node.name!r} is not finite. Look for NaN or infinity in its data.")
        with np.errstate(over="ignore"):
            values = entries.value / multiple[entries.row]
        parts.append(Entries(entries.row + span.start, entries.column, entries.feature, values))
        scales.append(scale)
        multiples.append(multiple)
    count = np.concatenate([np.broadcast_to(term.count, term.shape) for term in terms], axis=None)
    log_constant = -count * (np.log(np.concatenate(multiples)) + LOG_2PI / 2)
    return VaryingRows(Entries.concatenate(parts), np.concatenate(scales), count, log_constant, coefficients.node_index)


def _read_bilinear_entries(
    space: ParameterSpace, coefficients: Coefficients, features: Features, term: GaussianTerm
) -> Entries | None:
    """Return the entries of the residual of ``term``, or None unless it is affine in a few features."""
    residual = _FeatureGraph(space, features, term.residual)
    if residual.size > MAX_MEAN_FEATURES or not residual.is_affine:
        return None
    pattern = coefficients.trace_jacobian(space, term.residual, term.shape)
    function = build_interpreter([*residual.shapes, *space.graph.inputs.values()], [residual.output])
    zeros = {name: np.zeros(shape) for name, shape in space.graph.shapes.items()}
    slices = build_slices(map(math.prod, residual.shapes.values()))

    def evaluate_residual(feature_values: Array, point: Array) -> Array:
        tensors = (
            feature_values[span].reshape(shape) for span, shape in zip(slices, residual.shapes.values(), strict=True)
        )
        (result,) = function(*tensors, *(zeros | coefficients.to_values(point)).values())
        return np.broadcast_to(result, term.shape).ravel()

    def select_nonzero(values: Array, feature: int) -> Entries:
        index = np.flatnonzero(values)
        return Entries(pattern.row[index], pattern.column[index], np.full(len(index), feature), values[index])

    constant = pattern.compute_entries(partial(evaluate_residual, np.zeros(residual.size)))
    parts = [select_nonzero(constant, 0)]
    for feature, step in zip(residual.register_features()[1:], FEATURE_STEP * np.eye(residual.size), strict=True):
        with np.errstate(invalid="ignore"):  # the caller reports data that are not finite
            slopes = (pattern.compute_entries(partial(evaluate_residual, step)) - constant) / FEATURE_STEP
        parts.append(select_nonzero(slopes, feature))
    return Entries.concatenate(parts)


def _read_entries_as_features(
    space: ParameterSpace, coefficients: Coefficients, features: Features, term: GaussianTerm
) -> Entries:
    """Return the entries of the residual of ``term``, with a separate feature for each."""
    jacobian = VaryingJacobian(space, coefficients, term.residual, term.shape)
    row, column = jacobian.pattern.row, jacobian.pattern.column
    return Entries(row, column, features.register_function(jacobian.compute_entries, len(row)), np.ones(len(row)))


def _read_scales(space: ParameterSpace, features: Features, term: GaussianTerm) -> tuple[Array, Array]:
    """Return the feature in the scale of each row of ``term``, and the positive constant that multiplies it."""
    scale = _FeatureGraph(space, features, term.scale)
    row_count = math.prod(term.shape)
    if not scale.size:
        constant = np.broadcast_to(space.graph.evaluate_constant(term.scale), term.shape).ravel()
        validate_scale(term, constant)
        return np.zeros(row_count, dtype=int), constant
    if scale.size <= min(MAX_SCALE_FEATURES, row_count) and scale.is_affine:
        slopes, offset = compute_affine_map(space.graph, [scale.output], [term.shape], scale.shapes)
        matrix = sparse.hstack([sparse.csr_array(offset[:, None]), slopes], format="csr")
        if (np.diff(matrix.indptr) == 1).all() and (np.isfinite(matrix.data) & (matrix.data > 0)).all():
            return scale.register_features()[matrix.indices], matrix.data
    return np.broadcast_to(features.register_tensor(term.scale), term.shape).ravel(), np.ones(row_count)
