"""Evaluate a model's Deterministics. The reference value is that of the user's graph, at one point at a time.

``points`` holds each free variable as (point, *shape), and a result is (point, element). ``output`` is the graph of the
variable ``name`` or a subgraph of it, and has this ``shape``.
"""

import math
from typing import Any

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.chunking import select_probe_indices
from bayesrule.recognition.graph.batched import BatchedFunction
from bayesrule.recognition.graph.reading import Graph

type Points = dict[str, Array]

# A batch is compared with the reference value at this many points.
PROBE_POINT_COUNT = 8
# A batch may sum its terms in another order. A larger relative difference is a fault in the batched graph.
BATCH_TOLERANCE = 1e-9


def infer_axes(graph: Graph, outputs: dict[str, Any], points: Points) -> dict[str, Axes]:
    """Return the axes of each Deterministic in ``outputs``, from its value at the first point."""
    point = {name: values[0] for name, values in points.items()}
    axes = {}
    for name, output in outputs.items():
        shape = output.type.shape
        if None in shape:
            with graph.explain_errors(graph.model[name]):
                shape = graph.compile_function(output)(point).shape
        axes[name] = graph.build_axes(name, shape)
    return axes


def evaluate_pointwise(graph: Graph, name: str, output: Any, shape: tuple[int, ...], points: Points) -> Array:
    """Return the reference value at each point."""
    function = graph.compile_function(output)
    results = np.empty((count_points(points), math.prod(shape)))
    for index in range(len(results)):
        with graph.explain_errors(graph.model.named_vars.get(name, output)):
            value = function({free_name: values[index] for free_name, values in points.items()})
        if value.shape != shape:
            raise ValueError(
                f"The Deterministic {name!r} has shape {shape} at one draw and {value.shape} at another, so a trace "
                "cannot hold it. Use pm.math.where in place of a mask."
            )
        results[index] = value.ravel()
    return results


def evaluate_batch(graph: Graph, name: str, output: Any, shape: tuple[int, ...], points: Points) -> Array:
    """Return the values of the batched graph if they match the reference at a few points, and else the reference."""
    point_count = count_points(points)
    if point_count <= PROBE_POINT_COUNT or 0 in shape:
        return evaluate_pointwise(graph, name, output, shape, points)
    probes = select_probe_indices(point_count, PROBE_POINT_COUNT)
    expected = evaluate_pointwise(graph, name, output, shape, {key: values[probes] for key, values in points.items()})
    try:
        (batch,) = BatchedFunction(graph.inputs, {}, [output])(points, {})
        batch = np.array(batch).reshape(point_count, math.prod(shape))
    except ValueError as error:  # if its shape varies, evaluate_pointwise raises a clearer error
        logger.debug("Evaluating %r point by point: its batched graph raised %r", name, error)
        return evaluate_pointwise(graph, name, output, shape, points)
    magnitude = np.abs(expected).max(axis=0, where=np.isfinite(expected), initial=0)
    if np.allclose(batch[probes], expected, rtol=0, atol=BATCH_TOLERANCE * magnitude, equal_nan=True):
        return batch
    logger.debug("Evaluating %r point by point: its batched graph disagrees with the model's", name)
    return evaluate_pointwise(graph, name, output, shape, points)


def count_points(points: Points) -> int:
    return len(next(iter(points.values())))
