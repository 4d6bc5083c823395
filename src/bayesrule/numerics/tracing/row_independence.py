"""Vectorise a user's function of one vector over the rows of a matrix.

One call on the whole matrix is valid only if the function treats the rows independently. Its values on a few rows
cannot show that, since it may combine rows only in a condition that is rarely true. So every intermediate array is
logged, and compared between two matrices that have only their first row in common.
"""

import dis
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.numerics.tracing.callbacks import VectorisedFunction, is_domain_error, to_real_array, validate_callable
from bayesrule.numerics.tracing.independence import find_dependent_subset, is_numerically_equal
from bayesrule.numerics.tracing.proxy import Proxy
from bayesrule.numerics.tracing.traced_array import strip_trace

# A call on a matrix replaces the calls on its rows only if they differ by no more than float64 rounding.
is_equal_to_rounding = partial(is_numerically_equal, relative_tolerance=1e-9, scale_tolerance=1e-12)


class LoggingProxy(Proxy):
    """A proxy that appends a copy of itself, and of each array computed from it, to ``log``."""

    def __init__(self, values: Any, log: list[Array]) -> None:
        self._values, self._log = values, log
        log.append(np.array(values))

    def _wrap_value(self, value: Any) -> Any:
        if isinstance(value, tuple):  # a named tuple, which would let its fields escape the log
            raise TypeError(f"Operations on the fields of a {type(value).__name__} cannot be logged.")
        return LoggingProxy(value, self._log) if isinstance(value, np.ndarray | np.generic | bool) else value

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise TypeError("Operations after a conversion to a plain array cannot be logged.")


def vectorise_rowwise(function: Any, name: str, example: Array) -> VectorisedFunction:
    """Return a function that applies ``function`` to each row of a matrix, in one call if that is equivalent.

    ``name`` identifies it in errors. ``example`` is a matrix of typical rows, and must not be square.
    """
    validate_callable(name, function)
    has_axis_parameter = _has_axis_parameter(function)
    if has_axis_parameter:
        function = partial(function, axis=-1)
    on_matrix, per_row = partial(_evaluate_matrix, function, name), partial(_evaluate_rows, function, name)
    with np.errstate(all="ignore"):  # a user's function, on trial input
        try:
            values = on_matrix(example)
        except Exception:  # a function of one vector can raise anything on a matrix; a bug raises again on a row
            logger.debug("%s is called once for each row, since it raises on a matrix", name)
            return per_row
        try:
            expected = per_row(example)
        except IndexError:  # it was written for a matrix, as y.mean(axis=1) is
            per_row = partial(_evaluate_rows, partial(_evaluate_single_row_matrix, function), name)
            expected = per_row(example)
            if not is_equal_to_rounding(values, expected):
                raise ValueError(
                    f"{name} mixes rows: its value for one depends on the others. Each row is a separate vector, so "
                    "work along the last axis: write y.var(axis=-1) for y.var()."
                ) from None
        is_independent = is_equal_to_rounding(values, expected) and _trace_row_independence(function, example)
    if is_independent:
        logger.debug("%s is called on all rows at once, since each of its operations keeps them independent", name)
        return on_matrix
    if is_independent is None and (has_axis_parameter or _has_last_axis_keyword(function)):
        logger.debug("%s cannot be traced but names an axis, so it is called on all rows and spot-checked", name)
        return partial(_evaluate_with_spot_check, on_matrix, per_row)
    logger.debug("%s is called once for each row, since it may combine the rows of a matrix", name)
    return per_row


def _trace_row_independence(function: Callable[[Any], Any], rows: Array) -> bool | None:
    """Return whether every intermediate value for the first row is unchanged when the other rows are permuted.

    Return None if the function cannot be traced.
    """
    log, permuted_log = list[Array](), list[Array]()
    try:
        function(LoggingProxy(rows.copy(), log))
        function(LoggingProxy(np.vstack([rows[:1], np.roll(rows[1:], 1, axis=0)]), permuted_log))
    except Exception:  # it accepts only real arrays
        return None
    return len(log) == len(permuted_log) and all(
        _has_equal_first_row(len(rows), *pair) for pair in zip(log, permuted_log, strict=True)
    )


def _has_equal_first_row(row_count: int, first: Array, second: Array) -> bool:
    """Return False also if the arrays have no axis of length ``row_count``, as after a reduction across rows."""
    if row_count not in first.shape or first.shape != second.shape:
        return False
    axis = first.shape.index(row_count)
    return np.allclose(first.take(0, axis), second.take(0, axis), atol=0, equal_nan=True)


def _has_axis_parameter(function: Callable[..., Any]) -> bool:
    """By NumPy's and SciPy's convention, a function with a parameter ``axis`` accepts many vectors at once."""
    try:
        return "axis" in inspect.signature(function).parameters
    except ValueError:  # a compiled function may have no signature
        return False


def _has_last_axis_keyword(function: Callable[..., Any]) -> bool:
    """Return whether the body of ``function`` passes ``axis=-1``, as in ``stats.trim_mean(y, 0.1, axis=-1)``.

    A call loads its keyword values and then the tuple of their names. A false negative only costs speed.
    """
    code = getattr(function.func if isinstance(function, partial) else function, "__code__", None)
    operands = [] if code is None else [instruction.argval for instruction in dis.get_instructions(code)]
    return any(
        isinstance(names, tuple) and "axis" in names and operands[index - len(names) + names.index("axis")] == -1
        for index, names in enumerate(operands)
    )


def _evaluate_matrix(function: Callable[[Any], Any], name: str, rows: Array) -> Array:
    return to_real_array(name, np.asarray(function(rows.copy())))


def _evaluate_rows(function: Callable[[Any], Any], name: str, rows: Array) -> Array:
    """Call ``function`` on each row. A row outside its domain gets NaN."""
    row_values, has_failed = [], np.zeros(len(rows), dtype=bool)
    for index, row in enumerate(rows.copy()):
        try:
            row_values.append(strip_trace(function(row)))
        except (ArithmeticError, ValueError) as error:
            if not is_domain_error(error):
                raise
            has_failed[index] = True
    values = to_real_array(name, np.array(row_values))
    result = np.full((len(rows), *values.shape[1:]), np.nan)
    result[~has_failed] = values
    return result


def _evaluate_single_row_matrix(function: Callable[[Array], Any], row: Array) -> Array:
    values = np.asarray(function(row[None]))
    return values[0] if values.ndim else values  # a squeeze removes the axis of length 1


def _evaluate_with_spot_check(on_matrix: VectorisedFunction, per_row: VectorisedFunction, rows: Array) -> Array:
    """Evaluate all rows at once, unless the most extreme rows have other values alone.

    A function written for many rows may still omit the axis in a condition such as ``y.max() > 4``. Such a condition is
    most likely true on the rows with the smallest or largest value, minimum, maximum, mean or variance.
    """
    values = on_matrix(rows)
    if not len(rows):
        return values
    columns = np.asfortranarray(strip_trace(rows))  # NumPy reduces short rows several times as fast in this order
    with np.errstate(over="ignore", invalid="ignore"):  # rows and values may be huge or infinite
        totals = np.nan_to_num(values.reshape(len(rows), -1).sum(axis=1))
        summaries = np.array([totals, columns.min(1), columns.max(1), columns.mean(1), columns.var(1)])
    extremes = np.union1d(summaries.argmin(axis=1), summaries.argmax(axis=1))
    dependent = find_dependent_subset(lambda indices: per_row(rows[indices]), values, [extremes], is_equal_to_rounding)
    return values if dependent is None else per_row(rows)
