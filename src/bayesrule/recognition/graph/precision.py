"""Promote a graph's arithmetic to double precision, whatever the float types that it was written in.

Constants keep the values that the model holds: a float32 0.1 is still 0.100000001.
"""

from collections.abc import Collection, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import CAReduce, Elemwise

from bayesrule.recognition.graph.structure import get_operation_name, is_float

NARROW_FLOATS = ("float16", "float32")
# Promotion could change the result of these by 1: floor(10 * 0.7) is 7 in float32, and 6 once 0.7 is promoted.
ROUNDING_OPS = ("Cast", "Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero", "IntDiv", "Mod", "Sign")


def promote_graph(output: Any, unknowns: Collection[Any]) -> Any:
    """Return ``output`` as the same function of the placeholders ``unknowns``, with float64 intermediate results."""
    promoted: dict[Any, Any] = {}
    active = set(unknowns)
    for node in toposort([output]):
        if not active.isdisjoint(node.inputs):
            active.update(node.outputs)
        elif get_operation_name(node) in ROUNDING_OPS or not any(map(is_float, node.outputs)):
            continue  # data are rounded, compared and converted to indices in the model's own precision
        if any(map(_is_narrow, node.outputs)) or not promoted.keys().isdisjoint(node.inputs):
            inputs = [promoted.get(variable, variable) for variable in node.inputs]
            promoted.update(zip(node.outputs, _rebuild_node(node, inputs), strict=True))
    return promoted.get(output, output)


def _rebuild_node(node: Any, inputs: list[Any]) -> list[Any]:
    """Return the outputs of the operation of ``node`` on ``inputs``, some of which may have been promoted."""
    op = node.op
    has_narrow_output = any(map(_is_narrow, node.outputs))
    if get_operation_name(node) == "Cast" and has_narrow_output:
        return [_to_double(inputs[0])]
    if get_operation_name(node) == "TensorFromXTensor":  # a cast of its input, a leaf, would need lowering again
        return [_to_double(node.outputs[0])]
    if isinstance(op, Elemwise):
        # Integers are promoted too, since the square root of a small integer type is a narrow float.
        return op.make_node(*(map(_to_double, inputs) if has_narrow_output else inputs)).outputs
    if not has_narrow_output and not any(map(_is_narrow, node.inputs)):
        return node.clone_with_new_inputs(inputs, strict=False).outputs
    inputs = [_to_double(variable) if _is_narrow(variable) else variable for variable in inputs]
    if isinstance(op, OpFromGraph):
        inlined = op.fgraph.bind(_restore_dtypes(node, inputs))
        return [promote_graph(output, unknowns=list(filter(is_float, inputs))) for output in inlined]
    if isinstance(op, CAReduce) and has_narrow_output:
        op = op.clone(dtype="float64", acc_dtype="float64")
    if isinstance(op, MakeVector) and has_narrow_output:
        return MakeVector("float64").make_node(*map(_to_double, inputs)).outputs
    try:
        return op.make_node(*inputs).outputs
    except TypeError, ValueError:
        # Scan and user-defined operations accept only their own types. None is treated as linear, so rounding is safe.
        return op.make_node(*_restore_dtypes(node, inputs)).outputs


def _restore_dtypes(node: Any, inputs: Sequence[Any]) -> list[Any]:
    return [new.astype(old.dtype) if _is_narrow(old) else new for old, new in zip(node.inputs, inputs, strict=True)]


def _is_narrow(variable: Any) -> bool:
    return getattr(variable.type, "dtype", "") in NARROW_FLOATS


def _to_double(variable: Any) -> Any:
    if isinstance(variable, Constant) and type(variable.type) is pt.TensorType:
        return pt.constant(variable.data.astype("float64"))
    return variable.astype("float64")
