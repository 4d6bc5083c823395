"""Recognise tensors whose elements are each a constant times a power of one element of a positive variable."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.recognition.graph.nodes import Node, compute_slices, count_elements
from bayesrule.recognition.graph.reading import Graph

# A power is rounded to this many decimals, which removes the rounding error of the logarithms that it is read from.
POWER_DECIMALS = 10
# The form is confirmed to LOG_TOLERANCE at random logarithms of both signs, with magnitudes in this range.
PROBE_RANGE = (2, 9)
LOG_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Monomials:
    """Row i is ``constant[i] * v[element[i]]**power[i]``, for a vector v. A constant row has element -1."""

    constant: Array
    element: Array
    power: Array


def read_monomials(graph: Graph, output: Any, shape: tuple[int, ...], nodes: list[Node]) -> Monomials | None:
    """Return the flat elements of ``output``, broadcast to ``shape``, as monomials. Return None if they are not.

    The vector v concatenates the flat elements of ``nodes``, with the exponential of a Flat variable in its place.
    The form is read from three evaluations, and is confirmed at two more.
    """
    function = graph.compile_function(output)
    size, slices = count_elements(nodes), compute_slices(nodes)

    def evaluate_output(logs: Array) -> Array:
        values = {
            node.name: (logs[span] if node.family == "flat" else np.exp(logs[span])).reshape(node.axes.shape)
            for node, span in slices.items()
        }
        return np.broadcast_to(function(values), shape).ravel()

    constant = evaluate_output(np.zeros(size))
    if not size:
        return Monomials(constant, np.full(len(constant), -1), np.zeros(len(constant)))

    def compute_log_ratio(logs: Array) -> Array:
        value = evaluate_output(logs)
        is_unchanged = (value == constant) | (np.isnan(value) & np.isnan(constant))
        return np.where(is_unchanged, 0.0, np.log(value / constant))

    # A row that is constant, or is no monomial, may be zero, negative or infinite.
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        power = np.round(compute_log_ratio(np.ones(size)), POWER_DECIMALS)
        # If each logarithm is proportional to its own index, the value of a row identifies its element.
        index = compute_log_ratio(np.arange(size) / size) / power * size
        element = np.where(power == 0, -1, np.rint(np.nan_to_num(index)).clip(0, size - 1).astype(int))
        probe = np.random.default_rng(0).uniform(*PROBE_RANGE, size)
        for logs in (probe, -probe):
            if not np.allclose(compute_log_ratio(logs), power * logs[element], rtol=0, atol=LOG_TOLERANCE):
                return None
    return Monomials(constant, element, power)
