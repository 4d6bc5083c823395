"""Recover the draws of a free variable from those of a Deterministic that is affine in it.

A trace from Stan or Bambi may hold ``mu + tau * z`` without ``z``. Each draw gives one block-diagonal linear system.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from bayesrule._types import Array
from bayesrule.models.variables import Solver
from bayesrule.posteriors.integrated.varying_rows import compute_label_ranks
from bayesrule.recognition.graph.dependence import label_components, trace_pattern
from bayesrule.recognition.graph.evaluation import evaluate_batch
from bayesrule.recognition.graph.jacobian import JacobianPattern
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.structure import Structure

# The dense blocks of one draw may have this many entries in all.
MAX_ENTRY_COUNT = 100_000
# The rank is tested at random values in this range, which are valid as scales and as probabilities.
PROBE_RANGE = (0.2, 0.8)


def build_affine_solver(graph: Graph, name: str, output: Any, shape: tuple[int, ...], unknown: str) -> Solver | None:
    """Return a function that gives ``unknown`` from ``output`` and its other inputs, or None if it is not determined.

    ``output``, of this ``shape``, is the graph of the Deterministic ``name``. A draw whose system is singular is NaN.
    """
    placeholder, size = graph.inputs[unknown], math.prod(shape)
    if size != math.prod(graph.shapes[unknown]) or output in Structure([output], {unknown: placeholder}).non_affine:
        return None
    rng = np.random.default_rng(0)
    probe = {key: rng.uniform(*PROBE_RANGE, input_shape) for key, input_shape in graph.shapes.items()}
    values = {graph.inputs[key]: value for key, value in probe.items()}
    pattern = trace_pattern([output], [shape], values, {placeholder: sparse.eye_array(size)}, size)
    row_block, column_block = label_components(pattern)
    block_sizes = np.bincount(row_block)
    side = block_sizes[0]
    if (
        not np.array_equal(block_sizes, np.bincount(column_block))
        or np.ptp(block_sizes)
        or size * side > MAX_ENTRY_COUNT
    ):
        return None
    jacobian = JacobianPattern(pattern, [graph.shapes[unknown]])
    rows, columns = jacobian.row[jacobian.is_slope], jacobian.column[jacobian.is_slope]

    def build_system(draw_count: int, others: Mapping[str, Array]) -> tuple[Array, Array]:
        """Return the matrices (draw, block, row, column) and the offsets (draw, element). An absent input is 1."""

        def evaluate_output(point: Array) -> Array:
            inputs = {**others, unknown: point}
            points = {
                key: np.broadcast_to(inputs[key].reshape(-1, *dims) if key in inputs else 1.0, (draw_count, *dims))
                for key, dims in graph.shapes.items()
            }
            return evaluate_batch(graph, name, output, shape, points)

        entries = jacobian.compute_entries(evaluate_output)
        matrices = np.zeros((draw_count, len(block_sizes), side, side))
        index = row_block[rows], compute_label_ranks(row_block)[rows], compute_label_ranks(column_block)[columns]
        matrices[:, *index] = entries[:, jacobian.is_slope]
        return matrices, entries[:, ~jacobian.is_slope]

    def solve_draws(draws: Array, others: Mapping[str, Array]) -> Array:
        matrices, offsets = build_system(len(draws), others)
        right = (draws - offsets)[:, np.argsort(row_block, kind="stable")].reshape(*matrices.shape[:-1], 1)
        is_singular = np.linalg.slogdet(np.nan_to_num(matrices)).sign == 0
        matrices[is_singular], right[is_singular] = np.eye(side), np.nan
        solution = np.empty(draws.shape)
        solution[:, np.argsort(column_block, kind="stable")] = np.linalg.solve(matrices, right).reshape(draws.shape)
        return solution

    matrices, _ = build_system(1, probe)
    return solve_draws if (np.linalg.matrix_rank(matrices) == side).all() else None
