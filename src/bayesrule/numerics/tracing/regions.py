"""The regions into which a function's thresholds partition the space of one vector argument.

A *switch* is a comparison, maximum, floor or similar operation that depends on that argument and not on the draws. A
*region* assigns a state to each switch. With the switches fixed in those states the function has no threshold left,
even outside the region, so it can be differentiated on the boundary. The switches' arguments then serve as constraints.
This is the decomposition into selection functions of a piecewise differentiable function.

A *distance*, such as ``abs(a - c).sum()`` or a norm, never crosses zero. It only touches zero, where all its
*components* are zero. So a comparison or a square root of a distance adds a switch on those components.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.tracing.operations import GENERIC, OPERATIONS, Operation
from bayesrule.numerics.tracing.proxy import Proxy
from bayesrule.numerics.tracing.traced_array import Tape, TracedArray, strip_options, strip_trace

# The argument of a switch is clipped to this magnitude, so that a difference of infinite ones is 0 and not NaN.
MAX_SWITCH_ARGUMENT = 1e100
# For each kind of switch, a function from its states to the lower and upper bounds on its arguments.
BOUNDS_BY_KIND: dict[str, Callable[[Array], Any]] = {
    "positive": lambda state: np.where(state, [[0.0], [np.inf]], [[-np.inf], [0.0]]),
    "zero": lambda state: np.where(state, 0, [[-np.inf], [np.inf]]),
    "floor": lambda state: np.array([state, state + 1]),
}


@dataclass(frozen=True, eq=False)
class Region:
    """The set on which the argument of each switch lies in ``[low, high]``."""

    # One array for each operation, with the state of the switch on each of its elements.
    states: tuple[Array, ...] = ()
    low: Array = field(default_factory=lambda: np.empty(0))
    high: Array = field(default_factory=lambda: np.empty(0))
    # The function may have other switches, which were not traced.
    is_untraceable: bool = False
    # Some switches can be traced only through a ``SwitchProxy``.
    needs_proxy: bool = False

    @property
    def key(self) -> bytes:
        return self.low.tobytes() + self.high.tobytes()

    @property
    def has_steps(self) -> bool:
        return bool((self.high - self.low == 1).any())

    def group_switches(self) -> list[Array]:
        """Return the indices of the switches of each operation."""
        return np.split(np.arange(len(self.low)), np.cumsum([state.size for state in self.states], dtype=int)[:-1])


@dataclass(eq=False)
class SwitchTape(Tape):
    """The switches of one call of a function."""

    # An array with an axis of this length depends on the draws, and is not traced.
    draw_count: int = 0
    # The switches return these states, whatever their arguments.
    fixed_states: tuple[Array, ...] = ()
    states: list[Array] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)
    arguments: list[Array] = field(default_factory=list)
    # A ``SwitchProxy`` was converted to plain floats, or went through a comparison that was not recorded.
    has_untraced_conversion: bool = False
    # A ``SwitchProxy`` was converted to an object array, and this many operations followed.
    has_object_arrays: bool = False
    object_operation_count: int = 0

    def trace_array(self, values: Any, is_after_step: bool = False, mask: Array | None = None) -> Any:
        values = np.asarray(values)
        if self.draw_count in values.shape:
            return values
        traced = values.view(SwitchArray)
        traced.tape = self
        return traced

    def is_varying(self, values: Any) -> bool:
        """Whether ``values`` vary with the argument alone. Booleans and integers are constant within a region."""
        return isinstance(values, SwitchArray) and values.dtype.kind == "f" and self.draw_count not in values.shape

    def apply_ufunc(self, array: TracedArray, ufunc: np.ufunc, method: str, inputs: Any, options: Any) -> Any:
        operation, operands = OPERATIONS.get(ufunc.__name__, GENERIC), [strip_trace(operand) for operand in inputs]
        if "out" in options and options["out"][0].ndim == 0:
            del options["out"]  # an element stands for an immutable number, which x += 1 replaces
        if operation.rewrite is not None and self._is_independent_of_draws(inputs):
            if method == "__call__" and not options:
                result = self.trace_array(operation.rewrite(self, *map(np.asarray, operands)))
                return self.propagate_distances(operation, inputs, result)
            if method == "reduce" and not options.get("keepdims"):
                axis = options.get("axis", 0)
                return functools.reduce(ufunc, array.ravel() if axis is None else np.moveaxis(array, axis, 0))
        result = getattr(ufunc, method)(*operands, **strip_options(options))
        return self.propagate_distances(operation, inputs, self.trace_result(result, is_after_step=False))

    def apply_function(self, array: TracedArray, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        operation = OPERATIONS.get(function, GENERIC)
        if operation.rewrite is not None:
            return self.trace_array(operation.rewrite(*arguments, **options))
        result = super().apply_function(array, function, types, arguments, options)
        return self.propagate_distances(operation, arguments, result)

    def record_switch(self, kind: str, argument: Any, state: Any) -> Any:
        """Record a switch whose ``argument`` puts it in this ``state``. Return its fixed state, if it has one."""
        state, index = np.asarray(strip_trace(state)), len(self.states)
        if index < len(self.fixed_states) and self.fixed_states[index].shape == state.shape:
            state = self.fixed_states[index]
        self.states.append(state)
        self.kinds.append(kind)
        self.arguments.append(np.array(strip_trace(argument), dtype=float).ravel())
        return state.copy()

    def propagate_distances(self, operation: Operation, inputs: Sequence[Any], result: Any) -> Any:
        """Pass the components of any distance among the ``inputs`` to the ``result``, or record a switch on them."""
        varying = [operand for operand in inputs if self.is_varying(operand)]
        if not varying or not isinstance(result, SwitchArray):
            return result
        components = list({id(item): item for operand in varying for item in operand.components}.values())
        if not components and operation.is_distance:
            components = [np.array(operand) for operand in varying]
        elif not components and operation.is_product and len(varying) == 2:
            components = [np.array(varying[1])]
        if components and operation.is_nonsmooth_at_zero_distance:
            # The components of one distance change state together.
            is_elementwise = all(component.shape == result.shape for component in components)
            values = np.stack(components) if is_elementwise else np.concatenate(components, axis=None)
            self.record_switch("zero", values, np.broadcast_to((values == 0).all(axis=0), values.shape))
        else:
            result.components = tuple(components)
        return result

    def concatenate_arguments(self) -> Array:
        """Return the arguments of all switches as one finite vector."""
        arguments = np.concatenate([np.empty(0), *self.arguments])
        return np.fmin(np.fmax(arguments, -MAX_SWITCH_ARGUMENT), MAX_SWITCH_ARGUMENT)

    def build_region(self) -> Region:
        bounds = [BOUNDS_BY_KIND[kind](state.ravel()) for kind, state in zip(self.kinds, self.states, strict=True)]
        low, high = np.hstack([np.empty((2, 0)), *bounds])
        return Region(tuple(self.states), low, high, self.has_untraced_conversion, self.has_object_arrays)

    def _is_independent_of_draws(self, inputs: tuple[Any, ...]) -> bool:
        """Whether an operation on these ``inputs`` depends on the argument, and not on the draws."""
        has_draws = any(self.draw_count in np.shape(strip_trace(operand)) for operand in inputs)
        return any(map(self.is_varying, inputs)) and not has_draws


class SwitchArray(TracedArray):
    """The argument, or an array computed from it and from constants. Its single elements stay traced."""

    tape: SwitchTape
    # The components of the distances from which it was computed.
    components: tuple[Array, ...] = ()

    def __array_finalize__(self, source: Any) -> None:
        super().__array_finalize__(source)
        self.components = getattr(source, "components", ())

    def __getitem__(self, key: Any) -> Any:
        return self.tape.propagate_distances(
            GENERIC, [self], self.tape.trace_array(strip_trace(self)[strip_trace(key)])
        )

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def item(self, *index: Any) -> Any:
        return self.ravel()[np.arange(self.size).reshape(self.shape).item(*index)]

    def tolist(self) -> Any:
        return [element.tolist() for element in self] if self.ndim else self

    flat = property(np.ndarray.ravel)

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)

    def round(self, decimals: Any = 0, out: Any = None) -> Any:
        return np.rint(self * 10.0**decimals) / 10.0**decimals


class SwitchProxy(Proxy):
    """A proxy for the argument, which tells its tape of any conversion that ends the trace.

    ``np.asarray`` converts it to an object array of proxies, one for each element, which are still traced. The draws
    are wrapped too, so that an object array is converted back to floats in any operation with them.
    """

    def __init__(self, values: Any, tape: SwitchTape) -> None:
        self._values, self._tape = values, tape

    def _wrap_value(self, value: Any) -> Any:
        return SwitchProxy(value, self._tape) if isinstance(value, np.ndarray) else value

    def _unwrap_value(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype == object:
            elements = [strip_trace(self._unwrap_value(element)) for element in value.flat]
            return self._tape.trace_array(np.reshape(elements, value.shape))
        return super()._unwrap_value(value)

    def forward_call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        tape, switch_count = self._tape, len(self._tape.states)
        # With plain draws, an object array makes one operation for each draw, and comparisons of those are no switches.
        tape.object_operation_count += tape.has_object_arrays
        if tape.object_operation_count >= tape.draw_count:
            raise TypeError(f"Tracing is limited to {tape.draw_count - 1} operations on single elements.")
        result = super().forward_call(function, *arguments, **options)
        if isinstance(function, np.ufunc) or not tape.is_varying(self._values):
            return result
        # Any other function may return plain floats, as ``view`` can, or compare in compiled code, as ``argmax`` does.
        first = self._unwrap_value(result[0] if isinstance(result, tuple) and result else result)
        if isinstance(first, np.ndarray | np.generic) and tape.draw_count not in first.shape:
            is_traced = tape.is_varying(first) if first.dtype.kind == "f" else len(tape.states) > switch_count
            tape.has_untraced_conversion |= not is_traced
        return result

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and not hasattr(self._values, name) and isinstance(vars(np).get(name), np.ufunc):
            return functools.partial(getattr(np, name), self)  # np.exp of an object array calls each element's exp()
        return super().__getattr__(name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if self._tape.is_varying(self._values):
            if dtype is None or np.dtype(dtype).kind == "O":
                self._tape.has_object_arrays = True
                return np.fromiter(self.ravel(), dtype=object, count=self.size).reshape(self.shape)
            self._tape.has_untraced_conversion = True
        return np.array(self._values, dtype=dtype, copy=copy)

    # Indexing does not go through ``forward_call``, so that it does not count toward the limit on operations.
    def __getitem__(self, key: Any) -> Any:
        return super().forward_call(operator.getitem, self, key)

    def __setitem__(self, key: Any, values: Any) -> None:
        self._values[self._unwrap_value(key)] = strip_trace(self._unwrap_value(values))

    def __iter__(self) -> Iterator[Any]:
        return map(self._wrap_value, self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __float__(self) -> float:
        self._tape.has_untraced_conversion |= self._tape.is_varying(self._values)
        return float(strip_trace(self._values))
