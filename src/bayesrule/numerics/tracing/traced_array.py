"""Tracing by operator overloading: an array subclass, and the tape on which it records its nonsmooth operations.

When a function compares two traced values, their difference is recorded. That difference is continuous, so a root
finder can locate its zero, however narrow or distant the feature that the comparison controls.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.tracing.operations import GENERIC, OPERATIONS, SINGULAR_POWER, SMOOTH, Operation


class DivergentBranches(BaseException):
    """A traced array was converted to one number, but its elements differ. A user's ``except`` must not catch this."""


@dataclass(eq=False)
class Tape:
    """The record of one call of a function on traced arguments of this ``shape``."""

    shape: tuple[int, ...] = ()
    # Whether a traced array may be converted to one number, provided that its elements are equal.
    allows_scalar_conversion: bool = False
    # Arrays whose zeros are breakpoints.
    signs: list[Array] = field(default_factory=list)
    # Arrays with a breakpoint at every integer, such as the argument of a floor.
    steps: list[Array] = field(default_factory=list)
    # As ``signs``, but computed from the result of a step, so that they may cross zero at every step.
    signs_after_steps: list[Array] = field(default_factory=list)
    # The function may have a kink or a jump.
    is_nonsmooth: bool = False
    # The function may have a pole.
    is_singular: bool = False
    # Some operations were not traced, so there may be other breakpoints.
    is_untraceable: bool = False
    # The function used ``if``, so each element has only the records of its own branch.
    has_branches: bool = False
    # The function reduced an array to one number.
    has_full_reduction: bool = False
    # The function tested whole arrays for equality.
    has_array_comparison: bool = False
    # The function made an array with more axes than its arguments.
    has_new_axes: bool = False
    # The values that first raised ``DivergentBranches``. NumPy's compiled code may discard that exception.
    divergent_values: Array | None = None

    @property
    def records(self) -> tuple[list[Array], list[Array], list[Array]]:
        return self.steps, self.signs_after_steps, self.signs

    def trace_array(self, values: Any, is_after_step: bool = False, mask: Array | None = None) -> TracedArray:
        """Return a view of ``values`` that records its operations on this tape."""
        traced = np.asarray(values).view(TracedArray)
        traced.tape, traced.is_after_step, traced.mask = self, is_after_step, mask
        return traced

    def trace_result(self, result: Any, is_after_step: bool, mask: Array | None = None) -> Any:
        """Return the result of an operation, with each array in it traced."""
        if isinstance(result, tuple):
            return tuple(self.trace_result(item, is_after_step, mask) for item in result)
        if not isinstance(result, (np.ndarray, np.number, np.bool_)):
            return result
        self.has_full_reduction |= result.ndim == 0
        self.has_new_axes |= result.ndim > len(self.shape)
        return self.trace_array(result, is_after_step, mask)

    def apply_ufunc(self, array: TracedArray, ufunc: np.ufunc, method: str, inputs: Any, options: Any) -> Any:
        """Record and evaluate the ufunc that NumPy dispatched to ``array``."""
        if method == "outer":
            first, second = map(np.asanyarray, inputs)
            return ufunc(first.reshape(first.shape + (1,) * second.ndim), second, **options)
        operation = OPERATIONS.get(ufunc.__name__, SMOOTH if ufunc.nin == 1 else None)
        operands = [strip_trace(operand) for operand in inputs]
        is_after_step = _is_any_after_step(inputs)
        signs = self.signs_after_steps if is_after_step else self.signs
        if ufunc in (np.power, np.float_power) and method == "__call__" and np.any(np.less(operands[1], 1)):
            operation = SINGULAR_POWER
        if method == "__call__":
            self.flag_untraced_operands(inputs)
            is_varying = [isinstance(operand, TracedArray) and operand.dtype.kind != "b" for operand in inputs]
            self._record_call(operation, operands, is_varying, signs, array.mask)
        elif operation is not None and operation.is_nonsmooth and array.dtype.kind == "f":
            self._record_reduction(ufunc, operation, operands[0], options.get("axis", 0), signs)
        result = getattr(ufunc, method)(*operands, **strip_options(options))
        is_step = operation is not None and operation.compute_step is not None
        return self.trace_result(result, is_after_step or is_step, array.mask)

    def apply_function(self, array: TracedArray, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        """Record and evaluate the array function that NumPy dispatched to ``array``."""
        operation = OPERATIONS.get(function, GENERIC)
        operands = [item for value in arguments for item in (value if isinstance(value, list | tuple) else [value])]
        self.flag_untraced_operands(operands)
        if parameters := operation.lookup_parameters:
            arguments, options = strip_trace(arguments), strip_options(options)
            by_name = dict(zip(parameters, arguments, strict=False)) | options
            self.record_knots(**{role: by_name[name] for name, role in parameters.items()})
            return self.trace_result(function(*arguments, **options), True, array.mask)
        if function is np.where and arguments[0] is array and array.dtype.kind == "f":
            arguments = (array != 0, *arguments[1:])
        if operation.is_distance:
            np.abs(array)  # records the zeros of the components, where a norm has its kink
        if operation.is_transparent:
            arguments = [
                list(map(strip_trace, value)) if isinstance(value, list) else strip_trace(value) for value in arguments
            ]
            result = function(*arguments, **strip_options(options))
        else:
            had_full_reduction = self.has_full_reduction
            result = np.ndarray.__array_function__(array, function, types, arguments, options)
            self.has_full_reduction = had_full_reduction  # NumPy's own checks, as for NaN in a median, do not count
            self.has_array_comparison |= operation.compare_elements is not None
            self.is_untraceable |= type(result) is np.ndarray
        return self.trace_result(result, _is_any_after_step(operands), array.mask)

    def flag_untraced_operands(self, operands: Iterable[Any]) -> None:
        """A plain array of the arguments' shape, or a stack of such arrays, was computed from them without tracing."""
        rank = len(self.shape)
        self.is_untraceable |= any(
            type(operand) is np.ndarray and operand.shape[-rank:] == self.shape for operand in operands
        )

    def record_knots(self, values: Array, knots: Any) -> None:
        """Record that the function has a breakpoint wherever ``values`` equals one of the ``knots``."""
        knots = np.unique(np.asarray(knots, dtype=float))
        knots = knots[np.isfinite(knots)]
        margin = np.ptp(knots) or 1.0
        padded = np.concatenate([[knots[0] - margin], knots, [knots[-1] + margin]])
        self.steps.append(np.interp(values, padded, np.concatenate([[-0.5], range(len(knots)), [len(knots) - 0.5]])))
        self.is_nonsmooth = True

    def _record_call(
        self,
        operation: Operation | None,
        operands: list[Any],
        is_varying: list[bool],
        signs: list[Array],
        mask: Array | None,
    ) -> None:
        """Record an elementwise call, adding its sign records to ``signs``. ``operation`` is None if unknown."""
        is_linear = operation is not None and not (operation.compute_signs or operation.compute_step)
        if is_linear or not any(is_varying):
            return
        if operation is None or np.asarray(operands[0]).dtype == object:  # np.vectorize passes an object array
            self.is_untraceable = True
            return
        if operation.compute_signs is None:
            records, destination = [operation.compute_step(*operands)], self.steps  # type: ignore[misc]
        else:
            records, destination = operation.compute_signs(operands, is_varying), signs
        destination += records if mask is None else [_scatter_record(record, mask) for record in records]
        self.is_nonsmooth |= operation.is_nonsmooth
        self.is_singular |= operation.is_singular and bool(records)  # a constant divisor makes no record and no pole

    def _record_reduction(
        self, ufunc: np.ufunc, operation: Operation, values: Array, axis: Any, signs: list[Array]
    ) -> None:
        """Record the difference between each value along ``axis`` and the running extremum of those before it."""
        if not operation.is_extremum or not isinstance(axis, int) or values.ndim <= len(self.shape):
            self.is_untraceable = True
            return
        slices = np.moveaxis(values, axis, 0)
        signs.append(slices[1:] - ufunc.accumulate(slices[:-1]))
        self.is_nonsmooth = True


class TracedArray(np.ndarray[Any, Any]):
    """An array whose operations are evaluated by its ``tape``, as are those of every array computed from it."""

    tape: Tape
    # Whether it was computed from the result of a floor or a table lookup.
    is_after_step: bool
    # Which elements of the arguments it holds, if it was computed from ``x[mask]``.
    mask: Array | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.tape, self.is_after_step = getattr(source, "tape", None), getattr(source, "is_after_step", False)  # type: ignore[assignment]
        if self.tape is not None and self.dtype.kind == "i" and source.dtype.kind == "f":
            self.tape.is_untraceable = True  # indices, as from argmax, come from comparisons in compiled code

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        return self.tape.apply_ufunc(self, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return self.tape.apply_function(self, function, types, arguments, options)

    def __getitem__(self, key: Any) -> Any:
        selected = super().__getitem__(key)
        if isinstance(key, np.ndarray) and key.dtype == bool and key.shape == self.shape == self.tape.shape:
            return self.tape.trace_array(selected, self.is_after_step, strip_trace(key))
        return selected

    def __setitem__(self, key: Any, values: Any) -> None:
        self.tape.flag_untraced_operands([key, values])
        super().__setitem__(key, values)

    def astype(self, dtype: Any, *arguments: Any, **options: Any) -> Any:
        """A cast of floats to integers is traced as a truncation, and one to booleans as a comparison with zero."""
        kind = np.dtype(dtype).kind if self.dtype.kind == "f" else "f"
        if kind in "iu":
            return self.tape.trace_result(
                strip_trace(np.trunc(self)).astype(dtype, *arguments, **options), True, self.mask
            )
        return np.ndarray.astype(np.not_equal(self, 0) if kind == "b" else self, dtype, *arguments, **options)

    def sort(self, *arguments: Any, **options: Any) -> None:
        self.tape.is_untraceable = True
        strip_trace(self).sort(*arguments, **options)

    def partition(self, *arguments: Any, **options: Any) -> None:
        self.tape.is_untraceable = True
        strip_trace(self).partition(*arguments, **options)

    def round(self, decimals: Any = 0, out: Any = None) -> Any:
        np.rint(self * 10.0**decimals)  # records the step
        return self.tape.trace_array(strip_trace(self).round(decimals), is_after_step=True)

    def _get_common_value(self) -> Any:
        """Return the value that all elements share, or raise ``DivergentBranches``."""
        values = strip_trace(self)
        if values.size != 1 and not self.tape.allows_scalar_conversion:
            raise ValueError(f"An array of {values.size} values cannot be converted to one number.")
        if (values != values.flat[0]).any() and values.size > 1:
            if self.tape.divergent_values is None:
                self.tape.divergent_values = values
            raise DivergentBranches
        return values.flat[0]

    def __bool__(self) -> bool:
        return bool(self.astype(bool)._get_common_value())

    def __int__(self) -> int:
        self.tape.is_untraceable |= self.dtype.kind == "f"
        return int(self.astype(int)._get_common_value())

    def __float__(self) -> float:
        self.tape.is_untraceable |= self.dtype.kind == "f"
        return float(self._get_common_value())

    def __index__(self) -> int:
        if self.dtype.kind not in "biu" or not (self.tape.allows_scalar_conversion or self.ndim == 0):
            raise TypeError(f"An index must be one integer, not an array of {self.dtype} with shape {self.shape}.")
        return int(self._get_common_value())

    def __round__(self, decimals: int | None = None) -> Any:
        return self.round(decimals or 0)


def _is_any_after_step(operands: Iterable[Any]) -> bool:
    return any(isinstance(operand, TracedArray) and operand.is_after_step for operand in operands)


def _scatter_record(record: Array, mask: Array) -> Array:
    """Return a record of the elements ``x[mask]`` in the shape of ``x``, with NaN for the other elements."""
    if np.shape(record) != (np.count_nonzero(mask),):
        return record
    scattered = np.full(mask.shape, np.nan)
    scattered[mask] = record
    return scattered


def strip_trace(value: Any) -> Any:
    """Return an untraced view of an array, or of each array in a tuple. Other values are returned unchanged."""
    if isinstance(value, tuple):
        return tuple(map(strip_trace, value))
    return value.view(np.ndarray) if isinstance(value, TracedArray) else value


def strip_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return keyword arguments with each traced array replaced by an untraced view."""
    return {name: strip_trace(value) for name, value in options.items()}


def get_tape(*values: Any) -> Tape | None:
    """Return the tape of the first traced array among ``values``, or None."""
    for value in values:
        if isinstance(value, TracedArray):
            return value.tape
    return None
