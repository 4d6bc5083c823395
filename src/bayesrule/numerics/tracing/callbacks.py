"""Vectorise a user's elementwise function for plain and traced arrays, whether or not it was written for arrays.

The function is called on a few examples by each method. The fastest method that reproduces its values on single
numbers is chosen.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.numerics.tracing.branches import evaluate_branches, evaluate_flattened
from bayesrule.numerics.tracing.independence import find_dependent_subset, is_numerically_equal
from bayesrule.numerics.tracing.traced_array import Tape, get_tape, strip_trace

type VectorisedFunction = Callable[..., Array]
# One of the ``call_*`` methods of ``_ElementwiseCallback``, unbound.
type Method = Callable[..., Array]

# The number of examples on which a function is tested. It is odd, and unlike any usual number of elements.
EXAMPLE_COUNT = 7
# One example is multiplied by this, which exceeds any total or limit that the others could reach.
OUTLIER_FACTOR = 1e3


def to_example_column(values: Array) -> Array:
    """Return ``values`` repeated or truncated to shape (EXAMPLE_COUNT, 1)."""
    return np.resize(values, (EXAMPLE_COUNT, 1))


def cast_integer_args(args: tuple[Any, ...], evaluate: Callable[[tuple[Any, ...]], Any]) -> tuple[Any, ...]:
    """Return ``args`` with integer arrays cast to floats, since integers overflow in a product or a power.

    An array stays integer if ``evaluate(args)`` raises with it cast, as when it indexes a table or counts a loop.
    """
    for index in [index for index, arg in enumerate(args) if arg.dtype.kind == "i"]:
        floats = args[index].astype(float)
        trial = (*args[:index], np.broadcast_to(floats, floats.shape)[()], *args[index + 1 :])
        with contextlib.suppress(Exception):
            evaluate(trial)
            args = trial
    return args


def is_domain_error(error: Exception) -> bool:
    """Return whether Python or its math module raised ``error`` where NumPy would have returned NaN or infinity."""
    return isinstance(error, ArithmeticError) or any(text in str(error) for text in ("domain", "expected a"))


def to_real_array(name: str, values: Array) -> Array:
    """Return the result of the callback ``name`` as floats. Raise TypeError if it is not real numbers."""
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must return real numbers, but returned {values.flat[0]!r}.")
    return values.astype(float, copy=False)


def validate_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {type(function).__name__}.")


class _ShapeError(ValueError):
    """A callback did not return one number for each element."""


@dataclass(frozen=True, eq=False)
class _ElementwiseCallback:
    """A user's function, with the method by which it is called on each kind of array."""

    function: Callable[..., Any]
    name: str
    hint: str
    plain_method: Method
    traced_method: Method
    # A function that accepts no arrays was written for Python's numbers, for which True + True is 2.
    needs_python_numbers: bool = False

    def __call__(self, *arguments: Array) -> Array:
        method = self.plain_method if get_tape(*arguments) is None else self.traced_method
        return method(self, *arguments)

    def call_broadcast(self, *arguments: Array) -> Array:
        shape, tape = np.broadcast(*arguments).shape, get_tape(*arguments)
        views = [_broadcast_read_only(strip_trace(argument), shape) for argument in arguments]
        if tape is not None:
            pairs = zip(views, arguments, strict=True)
            views = [tape.trace_array(view, getattr(argument, "is_after_step", False)) for view, argument in pairs]
        values = self.function(*views)
        values = values if get_tape(values) is not None else np.asarray(values)
        if values.shape != shape:
            raise _ShapeError(
                f"{self.name} must give one number for each element, but gave shape {values.shape} for {shape}. "
                + self.hint
            )
        return to_real_array(self.name, values)

    def call_flattened(self, *arguments: Array) -> Array:
        return evaluate_flattened(self.call_broadcast, *arguments)

    def call_per_branch(self, *arguments: Array) -> Array:
        is_recursive = self.plain_method is _ElementwiseCallback.call_per_branch
        return evaluate_branches(self.function, self.call_per_element if is_recursive else self, *arguments)

    def call_untraced(self, *arguments: Array) -> Array:
        return self.plain_method(self, *map(strip_trace, arguments))

    def call_per_element(self, *arguments: Array) -> Array:
        arrays = np.broadcast_arrays(*arguments)
        values = np.array(list(map(self._evaluate_scalars, *(array.ravel() for array in arrays), strict=True)))
        if values.size != arrays[0].size:
            raise _ShapeError(f"{self.name} must give one number, but gave shape {values.shape[1:]}. {self.hint}")
        return to_real_array(self.name, values).reshape(arrays[0].shape)

    def _evaluate_scalars(self, *arguments: Any) -> Any:
        if self.needs_python_numbers:
            # Where Python's numbers raise or become complex, NumPy's give infinity or NaN.
            with contextlib.suppress(ArithmeticError, ValueError, TypeError, AttributeError):
                if not isinstance(value := self.function(*(argument.item() for argument in arguments)), complex):
                    return value
        try:
            return self.function(*arguments)
        except OverflowError:
            return np.exp(np.float64(1e3))  # infinity, with NumPy's overflow signal
        except (ZeroDivisionError, ValueError) as error:
            if not is_domain_error(error):
                raise
            return np.nan

    @np.errstate(all="ignore")
    def try_method(self, method: Method, examples: tuple[Array, ...], tape: Tape | None = None) -> Array | None:
        """Return the values of the ``examples`` by ``method``, traced on ``tape`` if given, or None if it raises."""
        try:
            values = method(self, *(example if tape is None else tape.trace_array(example) for example in examples))
        except Exception as error:  # a function can raise anything on arguments that it was not written for
            if isinstance(error, _ShapeError) and self.hint:
                raise
            return None
        if tape is not None:
            tape.is_untraceable |= get_tape(values) is None
        return strip_trace(values)


def vectorise_elementwise(function: Any, name: str, examples: tuple[Array, ...], hint: str = "") -> VectorisedFunction:
    """Return ``function`` as a function of broadcastable arrays, plain or traced.

    ``name`` identifies it in errors. ``examples`` has typical values of each argument, as columns of equal length.
    If the function's value for one element depends on the others, then with a ``hint`` this raises a ValueError that
    ends in the hint. Without one, the function is called on each element alone.
    """
    validate_callable(name, function)
    if isinstance(function, np.vectorize) and function.signature is None:
        function = function.pyfunc  # np.vectorize takes its dtype from the first value, and may round the others
    method: Method = _ElementwiseCallback.call_broadcast
    callback = _ElementwiseCallback(function, name, hint, method, method)
    flat_tape, column_tape = Tape((examples[0].size,)), Tape(examples[0].shape)
    with contextlib.suppress(_ShapeError):
        callback.try_method(method, tuple(example.ravel() for example in examples), flat_tape)
        callback.try_method(method, examples, column_tape)
    is_raveled = any(np.shape(record) == flat_tape.shape for records in column_tape.records for record in records)
    if flat_tape.has_new_axes or is_raveled:
        method = _ElementwiseCallback.call_flattened
    array_values = callback.try_method(method, examples)
    callback = _ElementwiseCallback(function, name, hint, method, method, needs_python_numbers=array_values is None)

    expected = _compute_reference_values(callback, examples, array_values)
    is_elementwise = is_numerically_equal(array_values, expected) and not _detect_outlier_dependence(
        callback, examples, expected
    )
    if array_values is not None and hint and not is_elementwise:
        raise _build_dependence_error(callback)
    if is_elementwise and not flat_tape.has_array_comparison:
        callback = _select_array_methods(callback, examples, expected, flat_tape.has_full_reduction)
    else:
        callback = _select_scalar_methods(callback, examples, expected)
    logger.debug(
        "%s is evaluated by %s and traced by %s (accepts arrays: %s, elementwise on them: %s)",
        name,
        callback.plain_method.__name__,
        callback.traced_method.__name__,
        array_values is not None,
        is_elementwise,
    )
    return callback


def _compute_reference_values(
    callback: _ElementwiseCallback, examples: tuple[Array, ...], array_values: Array | None
) -> Array:
    """Return the value of each example alone. ``array_values`` are those from one call on all, if that succeeded."""
    try:
        with np.errstate(all="ignore"):  # a user's function, on trial input
            return callback.call_per_element(*examples)
    except (IndexError, TypeError, AttributeError, ValueError) as error:
        if array_values is None and isinstance(error, IndexError):
            raise ValueError(
                f"{callback.name} must work on one number at a time, but indexing failed: {error}. {callback.hint}"
            ) from error
        if array_values is None:
            raise

    # The function needs arrays, so each example is passed as an array of one element.
    def evaluate_subset(indices: Array) -> Array:
        values = callback.try_method(callback.plain_method, tuple(example[indices] for example in examples))
        return array_values[indices] if values is None else values

    singletons = np.arange(len(array_values))[:, None]
    if callback.hint and find_dependent_subset(evaluate_subset, array_values, singletons) is not None:
        raise _build_dependence_error(callback)
    return array_values


def _select_array_methods(
    callback: _ElementwiseCallback, examples: tuple[Array, ...], expected: Array, has_full_reduction: bool
) -> _ElementwiseCallback:
    """Choose the methods for a function that is elementwise on arrays. Branch splitting is used if it traces more."""
    array_tape, branch_tape = Tape(expected.shape), Tape(expected.shape)
    per_branch = _ElementwiseCallback.call_per_branch
    is_traceable = is_numerically_equal(callback.try_method(callback.plain_method, examples, array_tape), expected)
    if is_traceable and not array_tape.is_untraceable and not has_full_reduction:
        return callback
    if (
        is_numerically_equal(callback.try_method(per_branch, examples, branch_tape), expected)
        and not branch_tape.is_untraceable
    ):
        # A condition such as np.all(a == 93) is written for one number, though the examples do not show it.
        plain_method = per_branch if has_full_reduction else callback.plain_method
        return replace(callback, plain_method=plain_method, traced_method=per_branch)
    return callback if is_traceable else replace(callback, traced_method=_ElementwiseCallback.call_untraced)


def _select_scalar_methods(
    callback: _ElementwiseCallback, examples: tuple[Array, ...], expected: Array
) -> _ElementwiseCallback:
    """Choose the methods for a function that must be called as if on single numbers."""
    callback = replace(callback, plain_method=_ElementwiseCallback.call_per_element)
    per_branch, tape = _ElementwiseCallback.call_per_branch, Tape(expected.shape)
    if not is_numerically_equal(callback.try_method(per_branch, examples, tape), expected):
        return replace(callback, traced_method=_ElementwiseCallback.call_untraced)
    # A conversion to float, as in math.exp, puts each element in its own branch, which is slower than a loop.
    return replace(
        callback, plain_method=callback.plain_method if tape.is_untraceable else per_branch, traced_method=per_branch
    )


@np.errstate(over="ignore")
def _detect_outlier_dependence(callback: _ElementwiseCallback, examples: tuple[Array, ...], expected: Array) -> bool:
    """Return whether an extreme last example changes the values of the others.

    This finds a condition such as ``a.sum() > 5000``, which has the same result on all typical examples.
    """
    for sign in (-1, 1):
        perturbed = tuple(example.copy() for example in examples)
        for multiple, example in enumerate(perturbed, start=1):  # so that differences of arguments are extreme too
            if example.dtype.kind == "f":
                example[-1] = sign * multiple * OUTLIER_FACTOR * (np.abs(example[-1]) + 1)
        values = callback.try_method(callback.plain_method, perturbed)
        if values is not None and not is_numerically_equal(values[:-1], expected[:-1]):
            return True
    return False


def _broadcast_read_only(values: Array, shape: tuple[int, ...]) -> Array:
    """Return a read-only view, so that a function that writes to its arguments cannot change the draws."""
    if values.shape != shape:
        return np.broadcast_to(values, shape)
    view = values.view()  # several times as fast as broadcast_to
    view.flags.writeable = False
    return view


def _build_dependence_error(callback: _ElementwiseCallback) -> ValueError:
    return ValueError(
        f"{callback.name} is not elementwise: its value for one element depends on the others. {callback.hint}"
    )
