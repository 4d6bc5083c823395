"""Evaluate graphs at a batch of points: by PyTensor's vectorisation, or in a loop over the points if that fails."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.mcmc.graph_lock import lock_pytensor
from bayesrule.mcmc.interpreter import build_interpreter
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.recognition.graph.array_ops import BATCH_REWRITES, inline_inner_graphs, rewrite_copy
from bayesrule.recognition.graph.structure import Structure, get_operation_name, is_float

# What PyTensor raises for a graph that it cannot vectorise, such as one with a mask or an ifelse.
VECTORISATION_ERRORS = (ValueError, TypeError, IndexError, NotImplementedError, AssertionError)
# The shape of their result does not depend on the values of a Boolean or integer input, as that of a mask does.
FIXED_SHAPE_OPS = (Elemwise, CAReduce, DimShuffle, pt.basic.MakeVector)


class BatchedFunction:
    """``outputs`` as a function of the placeholders ``varying``, which have a value per point, and ``fixed``.

    After the first call, ``intermediate_sizes`` has the size of each array that is computed for one point.
    """

    def __init__(self, varying: Mapping[str, Any], fixed: Mapping[str, Any], outputs: Sequence[Any]) -> None:
        self._varying, self._fixed, self._outputs = dict(varying), dict(fixed), list(outputs)
        self._inputs = [*varying.values(), *fixed.values()]
        self._vectorised: Callable[..., list[Array]] | None = None
        self._has_logged_fallback = False
        self.intermediate_sizes: list[int] = []

    @cached_property
    def _pointwise(self) -> Callable[..., list[Array]]:
        return build_interpreter(self._inputs, self._outputs)

    def __call__(self, varying: Mapping[str, Array], fixed: Mapping[str, Array]) -> list[Array]:
        """Return each output as (point, *shape). If no input varies, there is one point."""
        if not self._outputs:
            return []
        constants = [fixed[name] for name in self._fixed]
        if not self._varying:
            return [result[None] for result in self._pointwise(*constants)]
        batches = [varying[name] for name in self._varying]
        with lock_pytensor():
            if not self.intermediate_sizes:
                self._vectorise_graph([*(batch[0] for batch in batches), *constants])
            chunks = slice_chunks(len(batches[0]), max(self.intermediate_sizes))
            results = [self._evaluate_chunk([batch[chunk] for batch in batches], constants) for chunk in chunks]
        return results[0] if len(results) == 1 else list(map(np.concatenate, zip(*results, strict=True)))

    def _vectorise_graph(self, point: list[Array]) -> None:
        """Compile the batched graph, with the shapes at ``point``. PyTensor would loop if each point had its own."""
        outputs = inline_inner_graphs(self._outputs)
        structure = Structure(outputs, self._varying)
        active = structure.dependencies
        nodes = [node for node in toposort(outputs) if not active.keys().isdisjoint(node.inputs)]
        tensors = [variable for variable in active if isinstance(variable.type, pt.TensorType)]
        shapes = {tensor: tensor.type.shape for tensor in tensors}
        shapes.update(zip(self._inputs, map(np.shape, point), strict=True))
        if unsized := [tensor for tensor in tensors if None in shapes[tensor]]:
            shapes.update(zip(unsized, map(np.shape, build_interpreter(self._inputs, unsized)(*point)), strict=True))
        discrete = {variable for variable in active if not is_float(variable)}
        if all(isinstance(node.op, FIXED_SHAPE_OPS) or discrete.isdisjoint(node.inputs) for node in nodes):
            queries = (node for node in nodes if get_operation_name(node) == "Shape")
            constants = {node.outputs[0]: pt.constant(np.array(shapes[node.inputs[0]], "int64")) for node in queries}
            outputs = graph_replace(outputs, constants, strict=False) if constants else outputs
        batches = {tensor: tensor.type.clone(shape=(None, *tensor.type.shape))() for tensor in self._varying.values()}
        try:
            outputs = rewrite_copy(vectorize_graph(outputs, batches), BATCH_REWRITES)
            self._vectorised = build_interpreter([*batches.values(), *self._fixed.values()], outputs)
        except VECTORISATION_ERRORS as error:
            self._log_fallback(error)
        self.intermediate_sizes = [1, *(math.prod(shapes[tensor]) for tensor in tensors)]

    def _evaluate_chunk(self, batches: list[Array], constants: list[Array]) -> list[Array]:
        if self._vectorised is not None:
            try:
                results = self._vectorised(*batches, *constants)
            except VECTORISATION_ERRORS as error:
                self._log_fallback(error)
            else:
                # An output that does not vary lacks the axis of points.
                return [
                    np.broadcast_to(result, (len(batches[0]), *result.shape[result.ndim - output.ndim :]))
                    for result, output in zip(results, self._outputs, strict=True)
                ]
        by_point = [self._pointwise(*point, *constants) for point in zip(*batches, strict=True)]
        return list(map(np.stack, zip(*by_point, strict=True)))

    def _log_fallback(self, error: Exception) -> None:
        if not self._has_logged_fallback:
            logger.debug("Evaluating a graph of %s point by point: batching raised %r", list(self._varying), error)
        self._has_logged_fallback = True


def flatten_batch(batch: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast each tensor of a batch to ``shape``, and return them as (point, element)."""
    padded = batch.reshape(len(batch), *(1,) * (len(shape) + 1 - batch.ndim), *batch.shape[1:])
    return np.broadcast_to(padded, (len(batch), *shape)).reshape(len(batch), -1)
