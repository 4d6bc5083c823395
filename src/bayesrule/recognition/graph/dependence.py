"""Which unknowns each element of a tensor can depend on, proved from the operations of its graph.

This is the forward propagation of sparsity patterns: Griewank and Walther (2008), "Evaluating Derivatives", chapter 7.
A pattern may have more entries than the function needs, and never has fewer.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesrule._types import Array
from bayesrule.mcmc.graph_lock import lock_pytensor
from bayesrule.recognition.graph.array_ops import evaluate_node, inline_inner_graphs
from bayesrule.recognition.graph.structure import ASSERTION_OPS, LINEAR_INPUTS, SHAPE_OPS, get_operation_name, is_float

# Each element of their result is a copy of one element of the inputs that ``LINEAR_INPUTS`` lists.
COPYING_OPS = {
    *("Subtensor", "AdvancedSubtensor", "Reshape", "Alloc", "Repeat", "Join", "MakeVector", "Split"),
    *("DimShuffle", "ExtractDiag", "JoinDims", "SplitDims"),
}
IDENTITY_OPS = {
    *ASSERTION_OPS,
    *("SpecifyShape", "SpecifyAssumptions", "ViewOp", "DeepCopyOp", "TypeCastingOp"),
    *("ScalarFromTensor", "TensorFromScalar"),
}
# Their result is zero wherever their first input is.
ZERO_PRESERVING_OPS = {"Neg", "Identity", "Cast", "CastToDouble", "TrueDiv"}
# The shape of their result can depend on the values of a float.
VARIABLE_SHAPE_OPS = {"Nonzero", "Unique", "ARange", "Scan", "IfElse"}
# Their result is true only if every element of their inputs is.
CONJUNCTION_OPS = {"All", "AND", "MakeVector", "DimShuffle", "ScalarFromTensor", "TensorFromScalar"}
# For each operation that writes at some indices, the one that reads at the same indices.
READING_OPS = {"IncSubtensor": Subtensor, "AdvancedIncSubtensor": AdvancedSubtensor}
# A pattern with this many entries takes 5 GB.
MAX_ENTRY_COUNT = 10**9


@dataclass(frozen=True, eq=False)
class Dependence:
    """``matrix`` is sparse and Boolean, as (flat element, unknown). ``support`` has the shape of the tensor.

    Where ``support`` is False, the element is zero at every value of the unknowns.
    """

    matrix: Any
    support: Array

    @classmethod
    def from_matrix(cls, matrix: Any, shape: tuple[int, ...]) -> Dependence:
        return cls(sparse.csr_array(matrix, dtype=bool), np.ones(shape, dtype=bool))

    @property
    def indices(self) -> Array:
        """The flat index of each element, in the shape of the tensor."""
        return np.arange(self.support.size).reshape(self.support.shape)

    def take(self, indices: Array) -> Dependence:
        if (entry_count := np.diff(self.matrix.indptr)[indices].sum()) > MAX_ENTRY_COUNT:
            raise ValueError(
                f"A tensor of shape {indices.shape} in this model has {entry_count:,} dependencies on unknowns, over "
                f"the limit of {MAX_ENTRY_COUNT:,}. Sample the model, and pass its trace in place of the model."
            )
        return Dependence(self.matrix[indices.ravel()], np.asarray(self.support.ravel()[indices]))

    def transpose(self) -> Dependence:
        """Swap the last two axes. A vector is unchanged."""
        return self.take(self.indices.mT) if self.support.ndim > 1 else self

    def broadcast_to(self, shape: tuple[int, ...]) -> Dependence:
        if self.support.shape == shape:
            return self
        if not self.matrix.nnz:
            matrix = sparse.csr_array((math.prod(shape), self.matrix.shape[1]), dtype=bool)
            return Dependence(matrix, np.broadcast_to(self.support, shape))
        return self.take(np.broadcast_to(self.indices, shape))

    def apply_mask(self, mask: Array) -> Dependence:
        """Set the elements to zero where ``mask`` is False."""
        if mask.all():
            return self
        return Dependence(sparse.diags_array(mask.ravel(), dtype=bool) @ self.matrix, self.support & mask)

    def scatter_elements(self, targets: Array, shape: tuple[int, ...]) -> Dependence:
        """Add each element to the one at its flat index ``targets``, in a tensor of zeros of this ``shape``."""
        size = self.support.size
        entries = np.ones(size, dtype=bool), (targets.ravel(), np.arange(size))
        incidence = sparse.csr_array(entries, shape=(math.prod(shape), size))
        return Dependence(incidence @ self.matrix, (incidence @ self.support.ravel()).reshape(shape))

    def reduce_axes(self, axes: Array) -> Dependence:
        """Sum over ``axes``, which keep a length of 1."""
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(self.support.shape))
        targets = np.arange(math.prod(shape)).reshape(shape)
        return self.scatter_elements(np.broadcast_to(targets, self.support.shape), shape)

    def __or__(self, other: Dependence) -> Dependence:
        return Dependence(self.matrix + other.matrix, self.support | other.support)


class DependenceTracer:
    """Propagates the dependences of the placeholders in ``sources`` on ``unknown_count`` unknowns through graphs.

    ``values`` has a value for each input of the graphs. Of one that is in ``sources``, only the shape matters.

    PyMC makes all of a log density -inf if one element of a parameter is invalid. With ``separates_checks``, each
    element of such a condition is a factor of the density by itself, and is a row of a matrix in ``checks``.
    """

    def __init__(
        self,
        sources: Mapping[Any, Dependence],
        values: Mapping[Any, Array],
        unknown_count: int,
        separates_checks: bool = False,
    ) -> None:
        self._dependences, self._values = dict(sources), dict(values)
        self._unknown_count, self._separates_checks = unknown_count, separates_checks
        # For a variable whose shape may vary, the unknowns on which all of it depends, as one element.
        self._shape_dependences: dict[Any, Dependence] = {}
        self.checks: list[Any] = []

    def trace_outputs(self, outputs: Sequence[Any]) -> list[Dependence]:
        with lock_pytensor():
            inlined = inline_inner_graphs(outputs)
            for node in toposort(inlined):
                with np.errstate(all="ignore"):  # the model's graph, at a trial point
                    results = evaluate_node(node, [self._get_value(variable) for variable in node.inputs])
                self._values.update(zip(node.outputs, results, strict=True))
                self._propagate_dependence(node)
        return [self._get_dependence(output) for output in inlined]

    def _get_value(self, variable: Any) -> Any:
        if isinstance(variable, SharedVariable):
            return variable.get_value(borrow=True)
        return variable.data if isinstance(variable, Constant) else self._values[variable]

    def _get_shape(self, variable: Any) -> tuple[int, ...]:
        return getattr(self._get_value(variable), "shape", ())

    def _get_dependence(self, variable: Any) -> Dependence:
        if variable in self._dependences:
            return self._dependences[variable]
        support = np.asarray(self._get_value(variable) != 0)
        return Dependence(sparse.csr_array((support.size, self._unknown_count), dtype=bool), support)

    def _merge_elements(self, variables: Sequence[Any]) -> Dependence:
        """Return one element that depends on all that any element of ``variables`` depends on."""
        mask = np.zeros((1, self._unknown_count), dtype=bool)
        for variable in variables:
            if variable in self._dependences:
                mask[0, self._shape_dependences.get(variable, self._dependences[variable]).matrix.indices] = True
        return Dependence.from_matrix(mask, ())

    def _propagate_dependence(self, node: Any) -> None:
        name = get_operation_name(node)
        active = [index for index, variable in enumerate(node.inputs) if variable in self._dependences]
        has_variable_shape = any(variable in self._shape_dependences for variable in node.inputs)
        if not active or (name in SHAPE_OPS and not has_variable_shape):
            return
        rule = self._select_rule(node, active)
        if has_variable_shape or _can_change_shape(node, active):
            self._shape_dependences.update(dict.fromkeys(node.outputs, self._merge_elements(node.inputs)))
            rule = self._trace_dense
        for output in node.outputs:
            self._dependences[output] = rule(node, output)

    def _select_rule(self, node: Any, active: list[int]) -> Callable[[Any, Any], Dependence]:
        name = get_operation_name(node)
        if isinstance(node.op, Elemwise):
            return self._trace_switch if name == "Switch" else self._trace_elementwise
        if any(is_sparse := [sparse.issparse(self._get_value(variable)) for variable in node.inputs]):
            is_product = name in ("Dot", "StructuredDot") and not any(is_sparse[index] for index in active)
            return self._trace_sparse_product if is_product else self._trace_dense
        if name in ("Dot", "BatchedDot"):
            return self._trace_product
        if name in IDENTITY_OPS:
            return lambda node, output: self._get_dependence(node.inputs[0]).broadcast_to(self._get_shape(output))
        if isinstance(node.op, Blockwise):
            return self._trace_blockwise
        if isinstance(node.op, CAReduce) or name == "CumSum":
            return self._trace_reduction
        if name in READING_OPS and set(active) <= {0, 1}:
            return self._trace_write
        # The indices that are copied in place of the values are exact in float64.
        if name in COPYING_OPS and (name == "DimShuffle" or node.outputs[0].dtype == "float64"):
            return self._trace_copy if set(active) <= set(LINEAR_INPUTS[name] or active) else self._trace_dense
        return self._trace_dense

    def _trace_dense(self, node: Any, output: Any) -> Dependence:
        return self._merge_elements(node.inputs).broadcast_to(self._get_shape(output))

    def _broadcast_inputs(self, node: Any, output: Any) -> list[Dependence]:
        return [self._get_dependence(variable).broadcast_to(self._get_shape(output)) for variable in node.inputs]

    def _trace_elementwise(self, node: Any, output: Any) -> Dependence:
        name, inputs = get_operation_name(node), self._broadcast_inputs(node, output)
        if name == "Second":
            return inputs[1]
        union = reduce(Dependence.__or__, inputs)
        if name in ("Add", "Sub"):
            return union
        if name == "Mul":
            return union.apply_mask(reduce(np.logical_and, [operand.support for operand in inputs]))
        if name in ZERO_PRESERVING_OPS:
            return union.apply_mask(inputs[0].support)
        return Dependence.from_matrix(union.matrix, union.support.shape)

    def _trace_switch(self, node: Any, output: Any) -> Dependence:
        condition, if_true, if_false = self._broadcast_inputs(node, output)
        if node.inputs[0] not in self._dependences:
            return if_true.apply_mask(condition.support) | if_false.apply_mask(~condition.support)
        if self._separates_checks and self._is_parameter_check(node):
            self.checks += [self._get_dependence(term).matrix for term in _iterate_conjuncts(node.inputs[0])]
            return if_true | if_false
        branches = if_true | if_false
        return (branches | condition).apply_mask(branches.support)

    def _is_parameter_check(self, switch: Any) -> bool:
        """Return whether one condition, on unknowns that the first branch depends on too, selects -inf."""
        condition, if_true, if_false = switch.inputs
        if if_false in self._dependences or not all(condition.type.broadcastable):
            return False
        extra_unknowns = self._merge_elements([condition]).matrix > self._merge_elements([if_true]).matrix
        return bool(np.all(self._get_value(if_false) == -np.inf)) and not extra_unknowns.nnz

    def _trace_copy(self, node: Any, output: Any) -> Dependence:
        """Apply the operation to the indices of its inputs' elements."""
        arguments = [self._get_value(variable) for variable in node.inputs]
        parts, offset = [], 0.0
        for position in LINEAR_INPUTS[get_operation_name(node)] or range(len(node.inputs)):
            parts.append(self._get_dependence(node.inputs[position]))
            arguments[position] = np.asarray(offset + parts[-1].indices)
            offset += parts[-1].support.size
        matrix = sparse.vstack([part.matrix for part in parts], format="csr")
        joined = Dependence(matrix, np.concatenate([part.support.ravel() for part in parts]))
        return joined.take(np.asarray(evaluate_node(node, arguments)[output.index], dtype=int))

    def _trace_write(self, node: Any, output: Any) -> Dependence:
        base, update = map(self._get_dependence, node.inputs[:2])
        read = READING_OPS[get_operation_name(node)](node.op.idx_list).make_node(node.inputs[0], *node.inputs[2:])
        (targets,) = map(np.asarray, evaluate_node(read, [base.indices, *map(self._get_value, node.inputs[2:])]))
        if node.op.set_instead_of_inc:
            base = base.apply_mask(~np.isin(base.indices, targets))
        return base | update.broadcast_to(targets.shape).scatter_elements(targets, base.support.shape)

    def _trace_reduction(self, node: Any, output: Any) -> Dependence:
        operand, shape = self._get_dependence(node.inputs[0]), self._get_shape(output)
        all_axes = np.arange(operand.support.ndim)
        reduced = operand.reduce_axes(
            all_axes if node.op.axis is None else all_axes[np.array(node.op.axis, int, ndmin=1)]
        )
        if get_operation_name(node) == "CumSum":
            reduced = reduced.broadcast_to(operand.support.shape)
        return Dependence.from_matrix(reduced.matrix, shape)

    def _trace_blockwise(self, node: Any, output: Any) -> Dependence:
        """Each element of the result depends on all elements of the inputs that have the same batch index."""
        shape, batch_ndim = self._get_shape(output), node.op.batch_ndim(node)
        parts = []
        for operand in (self._dependences[variable] for variable in node.inputs if variable in self._dependences):
            reduced = operand.reduce_axes(np.arange(batch_ndim, operand.support.ndim))
            padded_shape = operand.support.shape[:batch_ndim] + (1,) * (len(shape) - batch_ndim)
            parts.append(Dependence.from_matrix(reduced.matrix, padded_shape).broadcast_to(shape))
        return reduce(Dependence.__or__, parts)

    def _trace_sparse_product(self, node: Any, output: Any) -> Dependence:
        """The rule for a product of a constant sparse matrix and a dense tensor, in either order."""
        left, right = node.inputs
        shape = self._get_shape(output)
        if right in self._dependences:
            return _multiply_pattern(sparse.csr_array(self._get_value(left) != 0), self._dependences[right], shape)
        support = sparse.csr_array(self._get_value(right).T != 0)
        return _multiply_pattern(support, self._dependences[left].transpose(), shape[::-1]).transpose()

    def _trace_product(self, node: Any, output: Any) -> Dependence:
        shape = self._get_shape(output)
        operands = map(self._get_dependence, node.inputs)
        left, right = (operand.broadcast_to(shape[:-2] + operand.support.shape[-2:]) for operand in operands)
        support = left.support @ right.support
        product = _multiply_pattern(_build_block_diagonal(left.support), right, support.shape)
        if left.matrix.nnz:
            transposed = _multiply_pattern(_build_block_diagonal(right.support.mT), left.transpose(), support.mT.shape)
            product |= transposed.transpose()
        return Dependence(product.matrix, support)


def _can_change_shape(node: Any, active: list[int]) -> bool:
    """Return whether an input at the positions ``active`` may be a mask, a length or the end of a slice."""
    name = get_operation_name(node)
    if isinstance(node.op, Elemwise | CAReduce) or name in IDENTITY_OPS:
        return False
    data_positions = (LINEAR_INPUTS[name] or active) if name in LINEAR_INPUTS else ()
    return name in VARIABLE_SHAPE_OPS or not all(is_float(node.inputs[i]) for i in active if i not in data_positions)


def _iterate_conjuncts(condition: Any) -> Iterator[Any]:
    if condition.owner and get_operation_name(condition.owner) in CONJUNCTION_OPS:
        for operand in condition.owner.inputs:
            yield from _iterate_conjuncts(operand)
    else:
        yield condition


def _build_block_diagonal(masks: Array) -> Any:
    """Return the sparse matrix with the blocks ``masks``, (..., row, column), on its diagonal."""
    batch_count, (row_count, column_count) = math.prod(masks.shape[:-2]), masks.shape[-2:]
    batch, row, column = np.nonzero(masks.reshape(batch_count, row_count, column_count))
    entries = np.ones(len(batch), dtype=bool), (batch * row_count + row, batch * column_count + column)
    return sparse.csr_array(entries, shape=(batch_count * row_count, batch_count * column_count))


def _multiply_pattern(support: Any, right: Dependence, shape: tuple[int, ...]) -> Dependence:
    """Return the dependence of ``left @ right``, of this ``shape``, through ``right``.

    ``support`` is the sparse Boolean pattern of ``left``.
    """
    unknown_count = right.matrix.shape[1]
    if not right.matrix.nnz:
        return Dependence.from_matrix((math.prod(shape), unknown_count), shape)
    if right.support.size == support.shape[1]:  # a single column
        return Dependence.from_matrix(support @ right.matrix, shape)
    product = support @ right.matrix.reshape((support.shape[1], -1)).tocsr()
    return Dependence.from_matrix(product.reshape((-1, unknown_count)), shape)


def trace_pattern(
    outputs: Sequence[Any],
    shapes: Sequence[tuple[int, ...]],
    values: Mapping[Any, Array],
    seeds: Mapping[Any, Any],
    unknown_count: int,
) -> Any:
    """Return the Boolean CSR pattern (element, unknown) of ``outputs``, broadcast to ``shapes`` and concatenated.

    ``values`` has a valid value for each placeholder, and ``seeds`` the pattern of each that depends on the unknowns.
    The result holds at every value of all the placeholders.
    """
    sources = {
        placeholder: Dependence.from_matrix(seeds.get(placeholder, (value.size, unknown_count)), value.shape)
        for placeholder, value in values.items()
    }
    dependences = DependenceTracer(sources, values, unknown_count).trace_outputs(outputs)
    matrices = [dependence.broadcast_to(shape).matrix for dependence, shape in zip(dependences, shapes, strict=True)]
    return sparse.vstack(matrices, format="csr")


def label_components(pattern: Any) -> tuple[Array, Array]:
    """Return the connected component of each row and of each column of a sparse ``pattern``, as a bipartite graph.

    Components are numbered from 0, in the order of their first columns.
    """
    pattern = sparse.csr_array(pattern)
    column_count, vertex_count = pattern.shape[1], sum(pattern.shape)
    edges = np.ones(pattern.nnz), pattern.indices, np.pad(pattern.indptr, (column_count, 0))
    _, labels = connected_components(sparse.csr_array(edges, shape=(vertex_count, vertex_count)), directed=False)
    return labels[column_count:], labels[:column_count]
