"""Graph rewrites, and vectorised NumPy forms of the operations that PyTensor's Python backend runs in a loop."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import Apply, FunctionGraph, Op, node_rewriter
from pytensor.graph.rewriting.basic import MergeOptimizer, SequentialGraphRewriter, in2out, out2in
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.rewriting import basic, blockwise, math, subtensor
from scipy import special

from bayesrule._types import Array
from bayesrule.recognition.graph.cancellation import pair_log_gammas, stabilise_log_complement
from bayesrule.recognition.graph.structure import get_operation_name


def _factor_cholesky(matrices: Array) -> Array:
    """Return the lower factor of each matrix (..., n, n). It is NaN for one that is not positive definite."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        stack = matrices.reshape(-1, *matrices.shape[-2:])
        if len(stack) == 1:
            return np.full(matrices.shape, np.nan)
        return np.concatenate([_factor_cholesky(half) for half in np.array_split(stack, 2)]).reshape(matrices.shape)


def _solve_lower_triangular(lower: Array, right: Array, is_vector: bool) -> Array:
    """Solve a batch of systems (..., n, n) by forward substitution. ``right`` is (..., n) if ``is_vector``."""
    right = right[..., None] if is_vector else right
    solution = np.empty((*np.broadcast_shapes(lower.shape[:-2], right.shape[:-2]), *right.shape[-2:]))
    for row in range(lower.shape[-1]):
        partial_sum = np.vecmat(lower[..., row, :row], solution[..., :row, :])
        solution[..., row, :] = (right[..., row, :] - partial_sum) / lower[..., row, row, None]
    return solution[..., 0] if is_vector else solution


def _broadcast_batch(values: Array, *lengths: Array) -> Array:
    """The batched ``Alloc``: broadcast each point's values to ``lengths``, each of which has the batch's axes."""
    if any(np.ptp(length) for length in lengths):
        raise ValueError("The points of a batch have different shapes.")
    batch_ndim = lengths[0].ndim
    batch_shape = np.broadcast_shapes(values.shape[:batch_ndim], *(length.shape for length in lengths))
    padded = np.expand_dims(values, tuple(range(batch_ndim, 2 * batch_ndim + len(lengths) - values.ndim)))
    return np.broadcast_to(padded, (*batch_shape, *(length.flat[0] for length in lengths))).copy()


ELEMENTWISE_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("Identity", "Cast", "CastToDouble"), np.array),
    "Second": lambda template, values: np.broadcast_arrays(template, values)[1],
    "Clip": np.clip,
    "Softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "Log1mexp": lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "TriGamma": partial(special.polygamma, 1),
}
VARIADIC_UFUNCS = {"Add": np.add, "Mul": np.multiply}


class _NumPyOp(Op):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Array]) -> None:
        self.function = function

    def perform(self, node: Any, inputs: list[Array], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.asarray(self.function(*inputs), dtype=node.outputs[0].dtype)


def _find_numpy_function(node: Any) -> Callable[..., Array] | None:
    """Return the vectorised form of an ``Elemwise`` or ``Blockwise`` node, if it has one."""
    name = get_operation_name(node)
    if isinstance(node.op, Elemwise):
        if name in VARIADIC_UFUNCS and len(node.inputs) > 2:
            return lambda *operands: reduce(VARIADIC_UFUNCS[name], operands)
        return ELEMENTWISE_FUNCTIONS.get(name)
    op = node.op.core_op
    if name == "Alloc" and len(node.inputs) > 1:
        return _broadcast_batch
    if name == "Cholesky" and op.lower:
        return _factor_cholesky
    if name == "SolveTriangular" and op.lower and not op.unit_diagonal:
        return partial(_solve_lower_triangular, is_vector=op.b_ndim == 1)
    return np.array if name == "SpecifyAssumptions" else None


@node_rewriter([Elemwise, Blockwise])  # type: ignore[untyped-decorator]
def _substitute_numpy_op(fgraph: Any, node: Any) -> list[Any] | None:
    function = _find_numpy_function(node)
    return None if function is None else Apply(_NumPyOp(function), node.inputs, [node.outputs[0].type()]).outputs


def evaluate_node(node: Any, arguments: list[Any]) -> list[Any]:
    """Return the values of the outputs of one operation, without compiling it."""
    if isinstance(node.op, Elemwise | Blockwise) and (function := _find_numpy_function(node)):
        return [np.asarray(function(*arguments), dtype=node.outputs[0].dtype)]
    # A variable may be an input at two positions, with a different argument at each.
    node = Apply(node.op, [variable.type() for variable in node.inputs], [output.type() for output in node.outputs])
    storage = {variable: [value] for variable, value in zip(node.inputs, arguments, strict=True)}
    storage |= {output: [None] for output in node.outputs}
    is_computed = {variable: [variable.owner is None] for variable in storage}
    node.op.make_thunk(node, storage, is_computed, [], impl="py")()
    return [storage[output][0] for output in node.outputs]


def rewrite_copy(outputs: list[Any], rewriter: Any) -> list[Any]:
    """Return a rewritten copy of ``outputs``, over the same inputs."""
    graph = FunctionGraph(outputs=outputs, copy_inputs=False, copy_orphans=False)
    rewriter.rewrite(graph)
    return graph.outputs


@node_rewriter([OpFromGraph])  # type: ignore[untyped-decorator]
def _inline_node(fgraph: Any, node: Any) -> list[Any]:
    return inline_ofg_node(node)


def inline_inner_graphs(outputs: Sequence[Any]) -> list[Any]:
    """Return ``outputs`` without any ``OpFromGraph``, such as logsumexp, which can be neither batched nor traced."""
    has_inner_graph = any(isinstance(node.op, OpFromGraph) for node in toposort(outputs))
    return rewrite_copy(list(outputs), in2out(_inline_node)) if has_inner_graph else list(outputs)


# These prevent cancellation in log(p) and log(1 - p) for a logistic p, and in ratios of gamma functions. They also
# apply to the density that a sampler gets.
STABILISING_REWRITES = SequentialGraphRewriter(
    in2out(math.logsigm_to_softplus, math.log1msigm_to_softplus, math.log1p_neg_sigmoid, stabilise_log_complement),
    out2in(pair_log_gammas, ignore_newtrees=True),
)
NUMPY_REWRITES = in2out(_substitute_numpy_op)
BATCH_REWRITES = SequentialGraphRewriter(
    in2out(blockwise.local_useless_unbatched_blockwise),
    basic.topo_constant_folding,
    MergeOptimizer(),
    in2out(subtensor.local_blockwise_of_subtensor, subtensor.local_blockwise_inc_subtensor),
    NUMPY_REWRITES,
)
