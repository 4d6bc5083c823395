"""Vectorise a function of single numbers by branch splitting, so that it may use ``if`` or put its arguments in a list.

All elements enter the function together. When a condition differs between them, they are partitioned by its value and
the function runs again on each subset. So the cost grows with the number of branches, not of elements, and every
comparison is traced.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.tracing.independence import RELATIVE_TOLERANCE
from bayesrule.numerics.tracing.operations import GENERIC, OPERATIONS
from bayesrule.numerics.tracing.proxy import Proxy
from bayesrule.numerics.tracing.traced_array import DivergentBranches, Tape, TracedArray, get_tape, strip_trace

# A second axis that matches the length of the elements' axis at every padding up to this also runs over the elements.
MAX_PADDING = 4

# The flat indices of the elements that took one path through a function, and the tape of that path.
type Branch = tuple[Array, Tape]


class _ScalarProxy(Proxy):
    """A traced array that NumPy treats as one opaque number.

    ``np.asarray``, a list and ``knots.searchsorted`` all convert an array subclass to a plain array. But they keep an
    object, and compare it by its own operators.
    """

    shape, ndim, size = (), 0, 1
    # An object array gets these from its elements, so forwarding them to one would recurse without end.
    real = property(lambda self: self)
    imag = 0.0

    def _wrap_value(self, value: Any) -> Any:
        return _ScalarProxy(value) if isinstance(value, TracedArray) else value

    def _unwrap_value(self, value: Any) -> Any:
        return _unwrap_scalar(value)

    def forward_call(self, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if any(isinstance(output, _ScalarProxy) for output in options.get("out") or ()):
            del options["out"]  # x += 1 makes a new number, and does not change other references to x
        if isinstance(function, np.ufunc):
            operands = list(map(_unwrap_scalar, arguments))
            if function in (np.add, np.subtract, np.negative):  # in Python, True + True is 2
                operands = [value * 1 if getattr(value, "dtype", None) == np.bool_ else value for value in operands]
            if all(isinstance(value, TracedArray) or np.ndim(value) == 0 for value in operands):
                return self._wrap_result(function(*operands, **options))
        operation = OPERATIONS.get(function, GENERIC)
        if operation.compare_elements is not None:
            return np.all(operation.compare_elements(*arguments, **options))
        if operation.is_elementwise:
            return super().forward_call(function, *arguments, **options)
        # Any other operation runs on object arrays of proxies. ``__wrapped__`` is an array function without dispatch.
        if hasattr(function, "__wrapped__"):
            return function.__wrapped__(*arguments, **options)
        return function(*map(np.asarray, arguments), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        function = vars(np).get(name)
        if isinstance(function, np.ufunc) or OPERATIONS.get(function, GENERIC).is_elementwise:
            return partial(getattr(np, name), self)  # np.exp of an object calls its exp()
        return getattr(np.asarray(self), name)

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def astype(self, dtype: Any, **options: Any) -> Any:
        return _ScalarProxy(self._values.astype(dtype, **options))


def _unwrap_scalar(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 0:
        value = value.item()
    return value._values if isinstance(value, _ScalarProxy) else value


def evaluate_branches(function: Callable[..., Any], fallback: Callable[..., Array], *arguments: Array) -> Array:
    """Return ``function`` of each element of the broadcast ``arguments``. The result is traced if they are.

    ``fallback`` takes plain one-dimensional arrays. It evaluates the branches that cannot be traced.
    """
    shape, columns = _flatten_arguments(arguments)

    def evaluate_fallback(indices: Array) -> Array:
        return fallback(*(column[indices] for column in columns))

    values, branches = np.empty(len(columns[0])), list[Branch]()
    pending = [np.arange(len(values))] if len(values) else []
    while pending:
        indices = pending.pop()
        tape, has_failed = Tape(indices.shape, allows_scalar_conversion=True), False
        try:
            result = function(*(_ScalarProxy(tape.trace_array(column[indices])) for column in columns))
            values[indices] = strip_trace(_unwrap_scalar(result))
        except DivergentBranches, Exception:  # a bug in the function raises again in the fallback
            has_failed = True
        if tape.divergent_values is not None and tape.divergent_values.shape == indices.shape:
            order = np.argsort(tape.divergent_values, kind="stable")
            starts = np.unique(tape.divergent_values[order], return_index=True, equal_nan=False)[1]
            pending += np.split(indices[order], starts[1:])
            continue
        if has_failed:
            values[indices], tape.is_untraceable = evaluate_fallback(indices), True
        branches.append((indices, tape))
    for indices, tape in _find_dependent_branches(branches, values, evaluate_fallback):
        values[indices], tape.is_untraceable = evaluate_fallback(indices), True
    if (outer_tape := get_tape(*arguments)) is None:
        return values.reshape(shape)
    outer_tape.has_branches = True
    return outer_tape.trace_array(values.reshape(shape), copy_records(branches, outer_tape, shape))


def evaluate_flattened(function: Callable[..., Array], *arguments: Array) -> Array:
    """Call a function that adds axes, as in ``x[:, None] > knots``, on flattened arguments, and restore their shape."""
    shape, columns = _flatten_arguments(arguments)
    if (outer_tape := get_tape(*arguments)) is None:
        return function(*columns).reshape(shape)
    count = len(columns[0])
    # If another axis has the length of the elements' axis, the first element is repeated to distinguish the two.
    for padding in range(MAX_PADDING + 1):
        indices = np.pad(np.arange(count), (0, padding))
        tape = Tape(indices.shape)
        result = function(*(tape.trace_array(column[indices]) for column in columns))
        values = strip_trace(result)[:count].reshape(shape)
        if all(np.shape(record).count(len(indices)) <= 1 for records in tape.records for record in records):
            tape.is_untraceable |= get_tape(result) is None
            return outer_tape.trace_array(values, copy_records([(indices, tape)], outer_tape, shape))
    return values


def _flatten_arguments(arguments: tuple[Array, ...]) -> tuple[tuple[int, ...], list[Array]]:
    """Return the broadcast shape of the ``arguments``, and each as a plain flat array of that size."""
    shape = np.broadcast_shapes(*(argument.shape for argument in arguments))
    return shape, [np.broadcast_to(strip_trace(argument), shape).ravel() for argument in arguments]


def _find_dependent_branches(
    branches: list[Branch], values: Array, evaluate_fallback: Callable[[Array], Array]
) -> list[Branch]:
    """Return the branches whose first or last element differs from the fallback, as after ``np.interp(0, [x, y], z)``.

    One call of the fallback serves all branches.
    """
    candidates = [(indices, tape) for indices, tape in branches if len(indices) > 1]
    if not candidates:
        return []
    ends = np.array([(indices[0], indices[-1]) for indices, _ in candidates])
    expected = evaluate_fallback(ends.ravel()).reshape(ends.shape)
    is_equal = np.isclose(values[ends], expected, rtol=RELATIVE_TOLERANCE, atol=0, equal_nan=True).all(axis=1)
    return [candidates[index] for index in np.flatnonzero(~is_equal)]


def copy_records(branches: list[Branch], outer_tape: Tape, shape: tuple[int, ...]) -> bool:
    """Add the records and flags of the ``branches`` to ``outer_tape``, and return whether any has a step.

    The n-th records of all branches are merged into one array of this ``shape``, with NaN where a branch has fewer.
    """
    for kind, outer_records in enumerate(outer_tape.records):
        by_branch = [
            [row for record in tape.records[kind] for row in _split_record(record, tape)] for _, tape in branches
        ]
        merged = np.full((max(map(len, by_branch), default=0), np.prod(shape)), np.nan)
        for (indices, _), rows in zip(branches, by_branch, strict=True):
            if rows:
                merged[: len(rows), indices] = rows
        outer_records.extend(merged.reshape(len(merged), *shape))
    for _, tape in branches:
        outer_tape.is_nonsmooth |= tape.is_nonsmooth
        outer_tape.is_singular |= tape.is_singular
        outer_tape.is_untraceable |= tape.is_untraceable
        outer_tape.has_branches |= tape.has_branches
    return any(tape.steps for _, tape in branches)


def _split_record(record: Array, tape: Tape) -> list[Array]:
    """Return the one-dimensional slices of a record along the elements' axis, or none if that axis is ambiguous."""
    (length,), shape = tape.shape, np.shape(record)
    if shape == tape.shape:
        return [record]
    if shape.count(length) != 1:
        tape.is_untraceable = True
        return []
    return list(np.moveaxis(record, shape.index(length), -1).reshape(-1, length))
