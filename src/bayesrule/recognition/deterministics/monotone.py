"""Prove that a tensor is a monotone function of each element of another, by the signs of the chain rule's terms."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from bayesrule._types import Array
from bayesrule.distributions.derived.monotone import MonotoneFunction, ValueAndDerivative
from bayesrule.recognition.graph.array_ops import evaluate_node
from bayesrule.recognition.graph.batched import BatchedFunction
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.structure import Structure, get_operation_name

# Strictly increasing in each input, wherever they are defined.
INCREASING_OPS = {
    *("Add", "Identity", "CastToDouble", "Exp", "Exp2", "Expm1", "Log", "Log2", "Log10", "Log1p", "Sqrt"),
    *("Sigmoid", "Softplus", "Tanh", "Sinh", "ArcTan", "ArcSinh", "ArcTanh", "Erf"),
}
DECREASING_OPS = {"Neg", "Erfc"}
# The sign of a partial derivative of these depends on the signs of their inputs.
SIGNED_OPS = {"Sub", "Mul", "TrueDiv", "Reciprocal", "Sqr", "Abs", "Pow"}
SUPPORTED_OPS = INCREASING_OPS | DECREASING_OPS | SIGNED_OPS


def iterate_arguments(graph: Graph, output: Any) -> Iterator[Any]:
    """Yield each tensor through which alone ``output`` depends on the unknowns, elementwise. The outermost is first."""
    structure = Structure([output], graph.inputs)
    frontier = {output}
    for node in reversed(list(toposort([output]))):
        if frontier.isdisjoint(node.outputs):
            continue
        if not isinstance(node.op, Elemwise) or get_operation_name(node) not in SUPPORTED_OPS:
            return
        frontier = frontier.difference(node.outputs) | set(filter(structure.get_unknowns, node.inputs))
        if len(frontier) == 1:
            yield next(iter(frontier))


class ElementwiseGraph:
    """``output``, of this ``shape``, as a function of one element of ``argument``, for each of its flat elements."""

    def __init__(self, graph: Graph, output: Any, argument: Any, shape: tuple[int, ...]) -> None:
        self._size = math.prod(shape)
        structure = Structure([output], graph.inputs)
        nodes = [node for node in toposort([output], [argument]) if structure.get_unknowns(node.outputs[0])]
        constants = list(
            dict.fromkeys(tensor for node in nodes for tensor in node.inputs if not structure.get_unknowns(tensor))
        )
        scalar_forms = {tensor: pt.dscalar() for tensor in [argument, *constants]}
        self._argument, self._inputs = scalar_forms[argument], list(scalar_forms.values())
        self._constants = [np.broadcast_to(graph.evaluate_constant(tensor), shape).ravel() for tensor in constants]
        for node in nodes:
            scalar_forms[node.outputs[0]] = node.op(*(scalar_forms[tensor] for tensor in node.inputs))
        self._nodes = [scalar_forms[node.outputs[0]].owner for node in nodes]
        self._output = scalar_forms[output]
        derivative = pytensor.grad(self._output, self._argument)
        self._function = BatchedFunction(
            {str(index): tensor for index, tensor in enumerate(self._inputs)}, {}, [self._output, derivative]
        )

    def __call__(self, argument: Array, element: Array) -> ValueAndDerivative:
        if not argument.size:
            return ValueAndDerivative(argument, argument)
        inputs = [argument.ravel().astype(float), *(constant[element.ravel()] for constant in self._constants)]
        results = self._function({str(index): values for index, values in enumerate(inputs)}, {})
        return ValueAndDerivative(*(result.reshape(argument.shape) for result in results))

    @np.errstate(divide="ignore", invalid="ignore")  # a power with a base that is zero or negative
    def prove_monotone(self, support: tuple[float, float]) -> MonotoneFunction | None:
        """Return None unless every intermediate result is strictly monotone over the ``support`` of the argument.

        The range of a monotone result is then given by its values at the two ends of the support.
        """
        arguments, elements = np.broadcast_arrays(np.array(support)[:, None], np.arange(self._size))
        ends = dict(zip(self._inputs, [arguments, *(constant[elements] for constant in self._constants)], strict=True))
        directions = {self._argument: np.ones(self._size)}
        for node in self._nodes:
            partials = _compute_derivative_signs(get_operation_name(node), [ends[tensor] for tensor in node.inputs])
            pairs = zip(node.inputs, partials, strict=True)
            terms = np.array([directions[tensor] * partial for tensor, partial in pairs if tensor in directions])
            is_monotone = (terms == terms[0]) & (np.abs(terms) == 1)
            ends[node.outputs[0]] = _evaluate_limits(node, [ends[tensor] for tensor in node.inputs])
            if not is_monotone.all() or np.isnan(ends[node.outputs[0]]).any():
                return None
            directions[node.outputs[0]] = terms[0]
        return MonotoneFunction(self, support, ends[self._output])


def _evaluate_limits(node: Any, ends: list[Array]) -> Array:
    """Return the limits of the result of ``node``, as (end, element), from the ``ends`` of its inputs' ranges."""
    # A limit of 0 is approached from one side, which decides the sign of its reciprocal.
    signed = [np.where(limits == 0, np.copysign(0.0, _get_sign(limits)), limits) for limits in ends]
    with np.errstate(all="ignore"):  # the model's operation, at the ends of a range
        return evaluate_node(node.op.make_node(*(pt.dmatrix() for _ in ends)), signed)[0]


def _get_sign(ends: Array) -> Array:
    """Return the sign of a monotone quantity between its ``ends`` (end, element), or NaN if that sign changes."""
    first, last = np.sign(ends)
    return np.where(first * last < 0, np.nan, np.sign(first + last))


def _compute_derivative_signs(name: str, ends: list[Array]) -> list[Array | float]:
    """Return the sign of the partial derivative of the operation ``name`` by each input, or NaN if it may change."""
    signs = list(map(_get_sign, ends))
    match name:
        case "Sub":
            return [1.0, -1.0]
        case "Mul":
            return [math.prod(signs[:index] + signs[index + 1 :]) for index in range(len(signs))]
        case "TrueDiv":
            numerator, denominator = signs
            return [denominator, -numerator * denominator**2]
        case "Reciprocal":
            return [-(signs[0] ** 2)]
        case "Sqr" | "Abs":
            return [signs[0]]
        case "Pow":
            base, exponent = signs
            # A negative base has a real power only for an integer exponent, and NaN otherwise.
            return [exponent * base ** (ends[1][0] - 1) * np.abs(base), _get_sign(np.log(ends[0]))]
    return [1.0 if name in INCREASING_OPS else -1.0] * len(signs)
