"""Static analysis of a graph: which unknowns each tensor depends on, and whether it is affine or monomial in them.

The proof uses the operations alone, since numerical probes would mistake ``abs`` or ``maximum`` for affine. An input of
an operation is *active* if it depends on an unknown.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort

from bayesrule.recognition.graph.nodes import Node

# Each operation is jointly linear in the inputs at these positions, if the others are constant. None means all inputs.
LINEAR_INPUTS: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("Add", "Sub", "Neg", "Identity", "MakeVector", "Join")),
    **dict.fromkeys(
        (
            *("TrueDiv", "DimShuffle", "Reshape", "Subtensor", "AdvancedSubtensor", "Alloc"),
            *("Sum", "SpecifyShape", "ViewOp", "DeepCopyOp", "TypeCastingOp", "Split", "ExtractDiag", "Repeat"),
            *("CheckAndRaise", "CheckParameterValue", "Assert", "JoinDims", "SplitDims", "CumSum"),
            *("CastToDouble", "DenseFromSparse", "ScalarFromTensor", "TensorFromScalar", "SpecifyAssumptions"),
        ),
        (0,),
    ),
    **dict.fromkeys(("IncSubtensor", "AdvancedIncSubtensor"), (0, 1)),
    **dict.fromkeys(("Solve", "SolveTriangular", "CholeskySolve"), (1,)),
    "Switch": (1, 2),
}
PRODUCT_OPS = {"Mul", "Dot", "BatchedDot", "StructuredDot", "Convolve1d"}
POWER_OPS = {"TrueDiv", "Sqrt", "Sqr", "Reciprocal", "Abs", "Sign", "MatrixInverse", "Cholesky"}
ASSERTION_OPS = {"CheckAndRaise", "CheckParameterValue", "Assert"}
NONSMOOTH_OPS = {
    *("GT", "GE", "LT", "LE", "EQ", "NEQ", "Maximum", "Minimum", "Clip", "Max", "Min", "Argmax", "SortOp", "ArgSortOp"),
    *("Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero", "IntDiv", "Mod", "Cast", "SearchsortedOp"),
}
SHAPE_OPS = {"Shape", "Shape_i"}


def get_operation_name(node: Any) -> str:
    """Return the class name of the scalar or core operation that a PyTensor ``Apply`` node performs."""
    op = getattr(node.op, "core_op", node.op)
    name = type(op.scalar_op if type(op).__name__ == "Elemwise" else op).__name__
    if name == "CumOp" and op.mode == "add":
        return "CumSum"
    return "CastToDouble" if name == "Cast" and node.outputs[0].dtype == "float64" else name


def is_float(variable: Any) -> bool:
    return getattr(variable.type, "dtype", "").startswith("float")


class Structure:
    """How each ancestor of ``outputs`` depends on ``unknowns``, which maps names to placeholders.

    ``non_affine`` holds the variables that are not proved affine in the unknowns. ``non_monomial`` holds those that
    cannot be a product of powers of them; numerical probes must confirm that any other is one.
    """

    def __init__(self, outputs: list[Any], unknowns: Mapping[str, Any]) -> None:
        self.dependencies = {placeholder: frozenset([name]) for name, placeholder in unknowns.items()}
        self.non_affine: set[Any] = set()
        self.non_monomial: set[Any] = set()
        for node in toposort(outputs):
            active = self.list_active_inputs(node)
            if not active or get_operation_name(node) in SHAPE_OPS:
                continue
            names = frozenset().union(*(self.get_unknowns(node.inputs[index]) for index in active))
            self.dependencies.update(dict.fromkeys(node.outputs, names))
            if not self._is_affine(node, active):
                self.non_affine.update(node.outputs)
            if not self._is_monomial(node, active):
                self.non_monomial.update(node.outputs)

    @classmethod
    def from_nodes(cls, outputs: list[Any], nodes: Iterable[Node]) -> Structure:
        return cls(outputs, {node.name: node.value for node in nodes})

    def get_unknowns(self, variable: Any) -> frozenset[str]:
        """Return the names of the unknowns on which the values of ``variable`` depend."""
        return self.dependencies.get(variable, frozenset())

    def list_active_inputs(self, node: Any) -> list[int]:
        """Return the positions of the active inputs. The first input of ``Second`` supplies only a shape."""
        positions = [index for index, variable in enumerate(node.inputs) if variable in self.dependencies]
        return positions[1:] if positions[:1] == [0] and get_operation_name(node) == "Second" else positions

    def is_smooth(self, output: Any) -> bool:
        """Return whether no unknown is compared, rounded or passed to an inner graph in computing ``output``."""
        nodes = filter(self.list_active_inputs, toposort([output]))
        return not any(
            get_operation_name(node) in NONSMOOTH_OPS or isinstance(node.op, HasInnerGraph) for node in nodes
        )

    def _is_affine(self, node: Any, active: list[int]) -> bool:
        if not self.non_affine.isdisjoint(node.inputs[index] for index in active):
            return False
        if isinstance(node.op, OpFromGraph):
            return _analyse_inner_graph(node, active).non_affine.isdisjoint(node.op.inner_outputs)
        return is_affine_operation(node, active)

    def _is_monomial(self, node: Any, active: list[int]) -> bool:
        name = get_operation_name(node)
        inputs = [node.inputs[index] for index in active]
        if name == "Exp":  # the exponential of a sum is a product
            return self.non_affine.isdisjoint(inputs)
        if not self.non_monomial.isdisjoint(inputs):
            return False
        if isinstance(node.op, OpFromGraph):
            return _analyse_inner_graph(node, active).non_monomial.isdisjoint(node.op.inner_outputs)
        if name in ("Add", "Sub"):
            return all(summand in self.dependencies or _is_zero(summand) for summand in node.inputs)
        is_fixed_power = name == "Pow" and active == [0]
        return is_fixed_power or name in PRODUCT_OPS | POWER_OPS | ASSERTION_OPS or is_affine_operation(node, active)


def _analyse_inner_graph(node: Any, active: list[int]) -> Structure:
    return Structure(node.op.inner_outputs, {str(index): node.op.inner_inputs[index] for index in active})


def _is_zero(variable: Any) -> bool:
    return isinstance(variable, Constant) and not variable.data.any()


def is_affine_operation(node: Any, active: list[int]) -> bool:
    """Return whether one operation is jointly affine in its inputs at the positions ``active``."""
    name = get_operation_name(node)
    if name in PRODUCT_OPS:
        return len(active) == 1
    return name == "Second" or (name in LINEAR_INPUTS and set(active) <= set(LINEAR_INPUTS[name] or active))
