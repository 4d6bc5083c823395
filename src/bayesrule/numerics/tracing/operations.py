"""The table of NumPy operations, which says where each one is nonsmooth.

Two tracers read it. ``Tape`` records values whose zeros or integer crossings are the breakpoints of an operation.
``SwitchTape`` replaces an operation by an equivalent one whose every comparison can be fixed in a given state.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrule._types import Array

if TYPE_CHECKING:
    from bayesrule.numerics.tracing.regions import SwitchArray, SwitchTape


@dataclass(frozen=True)
class Operation:
    """What the tracers know of one ufunc or array function. The defaults describe a linear ufunc."""

    # Maps the operands, and a flag for each that depends on the arguments, to arrays whose zeros are breakpoints.
    compute_signs: Callable[[list[Any], list[bool]], list[Array]] | None = None
    # Maps the operands to an array that has a breakpoint at every integer.
    compute_step: Callable[..., Array] | None = None
    # For a table lookup: its first two parameters, mapped to those of ``Tape.record_knots``.
    lookup_parameters: dict[str, str] | None = None
    # It may have a jump or a kink.
    is_nonsmooth: bool = False
    # It may have a pole.
    is_singular: bool = False
    # It is a maximum or a minimum, so its reduction along an axis can be traced too.
    is_extremum: bool = False
    # An array function that only selects, moves or sums values, and so makes no comparison in compiled code.
    is_transparent: bool = False
    # An array function that acts on each element alone.
    is_elementwise: bool = False
    # An array function that compares whole arrays, mapped to the function that compares their elements.
    compare_elements: Callable[..., Any] | None = None
    # An equivalent ufunc in terms of switches, called as ``(tape, *plain_operands)``.
    # For an array function, an equivalent in terms of ufuncs, with the function's own parameters.
    rewrite: Callable[..., Any] | None = None
    # The result is a distance from zero, as a square or a norm is.
    is_distance: bool = False
    # The result is a distance if both factors depend on the argument, as in w @ cov @ w.
    is_product: bool = False
    # Applied to a distance, it has a jump or a kink where that distance is zero.
    is_nonsmooth_at_zero_distance: bool = False


def _subtract_operands(operands: list[Any], is_varying: list[bool]) -> list[Array]:
    return [np.subtract(operands[0], other, dtype=float) for other in operands[1:] if other is not None]


def _copy_varying_operands(operands: list[Any], is_varying: list[bool]) -> list[Array]:
    return [np.array(operand) for operand, flag in zip(operands, is_varying, strict=True) if flag]


def _copy_factors(operands: list[Any], is_varying: list[bool]) -> list[Array]:
    """A product of two varying factors changes sign with each, and a square has its minimum where its base is zero."""
    return list(map(np.array, operands)) if all(is_varying) else []


def _copy_second_operand(operands: list[Any], is_varying: list[bool]) -> list[Array]:
    return [np.array(operands[1])] if is_varying[1] else []


def _trace_greater_switch(tape: "SwitchTape", x: Array, y: Array) -> Array:
    return tape.record_switch("positive", x - y, x > y)


def _trace_greater_equal_switch(tape: "SwitchTape", x: Array, y: Array) -> Array:
    return tape.record_switch("positive", x - y, x >= y)


def _trace_equal_switch(tape: "SwitchTape", x: Array, y: Array) -> Array:
    return tape.record_switch("zero", x - y, x == y)


def _trace_floor_switch(tape: "SwitchTape", x: Array) -> Array:
    return tape.record_switch("floor", x, np.floor(x))


def _trace_floor_divide_switch(tape: "SwitchTape", x: Array, y: Array) -> Array:
    return tape.record_switch("floor", x / y, x // y)


def _trace_absolute_switch(tape: "SwitchTape", x: Array) -> Array:
    return np.where(_trace_greater_switch(tape, x, np.zeros(())), x, 0 - x)


def _trace_maximum_switch(tape: "SwitchTape", x: Array, y: Array) -> Array:
    return np.where(_trace_greater_switch(tape, x, y), x, y)


def _trace_minimum_switch(tape: "SwitchTape", x: Array, y: Array) -> Array:
    return np.where(_trace_greater_switch(tape, x, y), y, x)


def _rewrite_norm(x: "SwitchArray", ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord in (0, 1, np.inf) and (x.ndim == 1 or isinstance(axis, int)):
        magnitudes: Any = np.abs(x) if ord else 1.0 * (x != 0)
        return magnitudes.max(axis, keepdims=keepdims) if ord == np.inf else magnitudes.sum(axis, keepdims=keepdims)
    norm = x.tape.trace_array(np.linalg.norm(np.asarray(x), ord, axis, keepdims))
    return x.tape.propagate_distances(OPERATIONS[np.linalg.norm], [x], norm)


def _rewrite_searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    return (np.greater if side == "left" else np.greater_equal)(np.expand_dims(v, -1), a).sum(axis=-1)


def _rewrite_digitize(x: Any, bins: Any, right: bool = False) -> Any:
    count_below = _rewrite_searchsorted(bins, x, "left" if right else "right")
    return count_below if np.all(np.diff(np.asarray(bins)) >= 0) else len(bins) - count_below


def _rewrite_interp(x: Any, xp: Any, fp: Any) -> Any:
    xp, fp = np.asanyarray(xp), np.asanyarray(fp)
    slope_changes = np.diff(np.diff(fp) / np.diff(xp), prepend=0, append=0)
    return fp[0] + np.maximum(np.expand_dims(x, -1) - xp, 0) @ slope_changes


# Smooth functions such as tanh, erf and exp change fastest near zero, so it counts as a breakpoint.
# This entry serves every unary ufunc that the table does not list.
SMOOTH = Operation(_copy_varying_operands)
# An array function that the table does not list is traced through NumPy's own implementation.
GENERIC = Operation()
# A power with an exponent under 1 may be a root or a reciprocal.
SINGULAR_POWER = replace(SMOOTH, is_nonsmooth=True, is_singular=True)

_comparison = partial(Operation, _subtract_operands, is_nonsmooth=True, is_nonsmooth_at_zero_distance=True)
_extremum = partial(Operation, _subtract_operands, is_nonsmooth=True, is_extremum=True)
_nonsmooth_at_zero = partial(Operation, _copy_varying_operands, is_nonsmooth=True)
_periodic = partial(Operation, is_nonsmooth=True)
_lookup = partial(Operation, is_elementwise=True)

# Ufuncs are listed by name, since clip has no public ufunc. Array functions are listed as objects.
OPERATIONS: dict[Any, Operation] = {
    **dict.fromkeys(["add", "subtract", "negative", "positive", "conjugate", "isnan", "isinf", "isfinite"], GENERIC),
    **dict.fromkeys(["matmul", "vecdot", np.inner], Operation(is_product=True)),
    "multiply": Operation(_copy_factors, is_product=True),
    "divide": Operation(_copy_second_operand, is_singular=True),
    "copysign": Operation(_copy_second_operand),
    "logaddexp": Operation(_subtract_operands),
    **dict.fromkeys(["square", "power", "float_power"], replace(SMOOTH, is_distance=True)),
    **dict.fromkeys(["reciprocal", "log", "log2", "log10"], replace(SMOOTH, is_singular=True)),
    **dict.fromkeys(["sqrt", np.emath.sqrt], _nonsmooth_at_zero(is_singular=True, is_nonsmooth_at_zero_distance=True)),
    "hypot": replace(SMOOTH, is_distance=True, is_nonsmooth_at_zero_distance=True),
    # Comparisons
    "greater": _comparison(rewrite=_trace_greater_switch),
    "less": _comparison(rewrite=lambda tape, x, y: _trace_greater_switch(tape, y, x)),
    "greater_equal": _comparison(rewrite=_trace_greater_equal_switch),
    "less_equal": _comparison(rewrite=lambda tape, x, y: _trace_greater_equal_switch(tape, y, x)),
    "equal": _comparison(rewrite=_trace_equal_switch),
    "not_equal": _comparison(rewrite=lambda tape, x, y: ~_trace_equal_switch(tape, x, y)),
    **dict.fromkeys(["maximum", "fmax"], _extremum(rewrite=_trace_maximum_switch)),
    **dict.fromkeys(["minimum", "fmin"], _extremum(rewrite=_trace_minimum_switch)),
    "clip": _extremum(
        rewrite=lambda tape, x, low, high: _trace_minimum_switch(tape, _trace_maximum_switch(tape, x, low), high)
    ),
    # Comparisons with zero
    **dict.fromkeys(["absolute", "fabs"], _nonsmooth_at_zero(rewrite=_trace_absolute_switch, is_distance=True)),
    **dict.fromkeys(["signbit", "logical_and", "logical_or", "logical_xor", "logical_not"], _nonsmooth_at_zero()),
    "sign": _nonsmooth_at_zero(
        rewrite=lambda tape, x: 1.0 * _trace_greater_switch(tape, x, 0 * x) - _trace_greater_switch(tape, 0 * x, x)
    ),
    "heaviside": _nonsmooth_at_zero(
        rewrite=lambda tape, x, at_zero: np.where(
            _trace_greater_switch(tape, x, 0 * x), 1, at_zero * ~_trace_greater_switch(tape, 0 * x, x)
        )
    ),
    # Rounding and periodic functions. A trigonometric function has a breakpoint at each quarter of its period.
    "floor": _periodic(compute_step=np.array, rewrite=_trace_floor_switch),
    "ceil": _periodic(compute_step=np.array, rewrite=lambda tape, x: 0 - _trace_floor_switch(tape, -x)),
    "trunc": _periodic(
        compute_step=np.array,
        rewrite=lambda tape, x: (
            np.where(_trace_greater_switch(tape, 0 * x, x), -1, 1)
            * _trace_floor_switch(tape, _trace_absolute_switch(tape, x))
        ),
    ),
    "modf": _periodic(compute_step=np.array),
    "rint": _periodic(
        compute_step=lambda x: x + 0.5, rewrite=lambda tape, x: tape.record_switch("floor", x + 0.5, np.rint(x))
    ),
    "floor_divide": _periodic(compute_step=np.divide, rewrite=_trace_floor_divide_switch),
    "remainder": _periodic(
        compute_step=np.divide, rewrite=lambda tape, x, y: x - y * _trace_floor_divide_switch(tape, x, y)
    ),
    **dict.fromkeys(["fmod", "divmod"], _periodic(compute_step=np.divide)),
    **dict.fromkeys(["sin", "cos"], _periodic(compute_step=lambda x: x / (np.pi / 2))),
    "tan": _periodic(compute_step=lambda x: x / (np.pi / 2), is_singular=True),
    # Table lookups
    np.interp: _lookup(lookup_parameters={"x": "values", "xp": "knots"}, rewrite=_rewrite_interp),
    np.digitize: _lookup(lookup_parameters={"x": "values", "bins": "knots"}, rewrite=_rewrite_digitize),
    np.searchsorted: _lookup(lookup_parameters={"a": "knots", "v": "values"}, rewrite=_rewrite_searchsorted),
    np.isin: _lookup(
        lookup_parameters={"element": "values", "test_elements": "knots"},
        rewrite=lambda element, test_elements: (np.expand_dims(element, -1) == np.ravel(test_elements)).any(axis=-1),
    ),
    # Other array functions
    np.where: Operation(is_transparent=True, is_elementwise=True),
    np.dot: Operation(is_transparent=True, is_product=True),
    **dict.fromkeys(
        [np.select, np.choose, np.concatenate, np.broadcast_to, np.copy, np.einsum, np.outer],
        Operation(is_transparent=True),
    ),
    **dict.fromkeys(
        [np.clip, np.round, np.around, np.isclose, np.zeros_like, np.ones_like], Operation(is_elementwise=True)
    ),
    np.linalg.norm: Operation(rewrite=_rewrite_norm, is_distance=True, is_nonsmooth_at_zero_distance=True),
    np.count_nonzero: Operation(rewrite=lambda a, axis=None: (a != 0).sum(axis=axis)),
    np.allclose: Operation(compare_elements=np.isclose),
    np.array_equiv: Operation(compare_elements=np.equal),
    np.array_equal: Operation(
        compare_elements=np.equal, rewrite=lambda a1, a2: np.shape(a1) == np.shape(a2) and np.equal(a1, a2).all()
    ),
}
