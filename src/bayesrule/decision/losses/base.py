"""The interface of a loss, and the wrapper that gives it to a user's function."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesrule._types import Array, Operand
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.arrays import LabelledArray, read_array, unpack_container
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.tracing.callbacks import cast_integer_args, to_example_column, vectorise_elementwise
from bayesrule.numerics.tracing.independence import is_numerically_equal
from bayesrule.numerics.tracing.traced_array import strip_trace

ELEMENTWISE_HINT = (
    "For costs that differ by element, pass them in args= and write loss(theta, action, cost). "
    "For a loss on the whole vector, use losses.Joint(fn, action_shape). For a maximum, use np.maximum."
)


class Loss:
    """A loss, called as ``loss(theta, action)``, that may have a formula for its Bayes action.

    Attributes
    ----------
    convex, strictly_convex : bool
        Whether it is so in the action.
    bowl : bool
        Whether it is bowl-shaped: a nondecreasing function of ``|action - theta|``.
    action_shape : tuple of int
        The shape of one action.
    """

    convex = False
    strictly_convex = False
    # Whether it is a function of action - theta, with its minimum where that is 0.
    is_shift_invariant = False
    # Whether each element of theta gets a separate action.
    is_elementwise = True
    action_shape: tuple[int, ...] = ()
    # Whether it raises on float actions, as a loss that indexes a table does.
    needs_integers = False
    # The axes of any parameters that differ by element.
    axes = Axes()

    @property
    def bowl(self) -> bool:
        return False

    def __call__(self, theta: Operand, action: Operand) -> Any:
        raise NotImplementedError

    def validate_support(self, marginals: Marginals) -> None:
        """Raise ``ValueError`` if the loss is undefined or constant under ``marginals``."""

    def action(self, marginals: Marginals) -> Array | None:
        """Return the Bayes action of each element, or None if there is no formula."""
        # By Anderson's lemma, the centre of a symmetric unimodal distribution minimises a bowl-shaped loss.
        return marginals.ppf(np.array(0.5)) if self.bowl and marginals.is_symmetric_unimodal else None

    def compute_expected_loss(self, marginals: Marginals, action: Array) -> Array | None:
        """Return the expected loss of ``action`` (element,), or None if there is no formula."""
        return None

    def minimise_average(self, draws: Array) -> tuple[Array, Array] | None:
        """Return the minimiser of the average loss, and its influence function, or None if there is no formula.

        ``draws`` and the influence function are (element, chain, draw). The minimiser is (element,).
        """
        return None

    @property
    def parts(self) -> tuple[Loss, ...]:
        """The losses of scalar actions whose sum is this loss: one for each number in its action."""
        return (self,)

    def build_action_axes(self, theta: Axes) -> Axes:
        """Return the axes of the actions, given those of ``theta``."""
        return theta

    def bind_args(self, args: tuple[LabelledArray, ...]) -> Loss:
        """Return a loss that calls this one as ``loss(theta, action, *args)``."""
        return FunctionLoss(self, convex=self.convex).bind_args(args)

    def align_parameters(self, axes: Axes) -> Self:
        """Return this loss with each parameter broadcast to ``axes``, those of theta, and flattened."""
        return self

    def take(self, index: Any) -> Self:
        """Return the loss of the elements at ``index``, whose shape its flattened parameters take."""
        return self

    def vectorise_function(self, theta: Array, actions: Array, integers: bool = False) -> Loss:
        """Return a vectorised form of this loss, which accepts plain and traced arrays of any shape.

        ``theta`` and ``actions`` are example values to test it on. With ``integers``, actions are passed as integers.
        """
        return FunctionLoss(self, convex=self.convex).vectorise_function(theta, actions, integers)


# A loss from the catalogue, or any function ``loss(theta, action, *args)``.
type LossLike = Loss | Callable[..., Any]


@dataclass(frozen=True, eq=False)
class FunctionLoss(Loss):
    """A user's ``function``. ``args`` are its ``labelled_args``, broadcast to the elements of theta and flattened."""

    function: Callable[..., Any]
    labelled_args: tuple[LabelledArray, ...] = ()
    args: tuple[Array, ...] = ()
    convex: bool = False
    passes_integers: bool = False
    needs_integers: bool = False
    axes: Axes = Loss.axes

    def __call__(self, theta: Operand, action: Operand) -> Any:
        return self.function(
            theta, strip_trace(action).astype(np.int64) if self.passes_integers else action, *self.args
        )

    def bind_args(self, args: tuple[LabelledArray, ...]) -> FunctionLoss:
        widest_axes = max((arg.axes for arg in args), key=lambda axes: (len(axes.dims), axes.is_labelled))
        return replace(self, labelled_args=args, axes=widest_axes)

    def align_parameters(self, axes: Axes) -> Self:
        return replace(self, args=tuple(broadcast_parameter(arg, axes).ravel() for arg in self.labelled_args))

    def take(self, index: Any) -> Self:
        return replace(self, args=tuple(arg[index] for arg in self.args)) if self.args else self

    def vectorise_function(self, theta: Array, actions: Array, integers: bool = False) -> FunctionLoss:
        theta, actions = to_example_column(theta).astype(float), to_example_column(actions).astype(float)
        args = cast_integer_args(
            self.args, lambda args: replace(self, args=args)._select_action_dtype(theta, actions, integers=False)
        )
        return replace(self, args=args)._select_action_dtype(theta, actions, integers)

    def _select_action_dtype(self, theta: Array, actions: Array, integers: bool) -> FunctionLoss:
        """Return the vectorised loss. It passes integers if floats fail, or if ``integers`` changes no value."""
        args = [to_example_column(arg) for arg in self.args]

        def vectorise_function(dtype: type) -> tuple[Callable[..., Array], Array]:
            examples = (theta, actions.astype(dtype), *args)
            function = vectorise_elementwise(self.function, "The loss", examples, ELEMENTWISE_HINT)
            with np.errstate(all="ignore"):  # the user's loss, at trial points
                return function, function(*examples)

        try:
            function, float_values = vectorise_function(float)
        except ValueError, TypeError:
            if not (actions % 1).any():
                with contextlib.suppress(ValueError, TypeError):
                    function, _ = vectorise_function(np.int64)
                    return replace(self, function=function, passes_integers=True, needs_integers=True)
            raise
        if integers:
            # Integers overflow in a high power and raise in a negative one. The loss then gets floats.
            with contextlib.suppress(ValueError, TypeError):
                integer_function, integer_values = vectorise_function(np.int64)
                if is_numerically_equal(integer_values, float_values):
                    return replace(self, function=integer_function, passes_integers=True)
        return replace(self, function=function)


def read_loss(loss: Any, args: Any = ()) -> Loss:
    """Validate a user's ``loss`` and ``args``, and return them as one ``Loss``."""
    if isinstance(loss, type):
        raise TypeError(f"loss must be an instance: write {loss.__name__}(...), with the brackets.")
    if not callable(loss):
        raise TypeError(f"loss must be a function, not {type(loss).__name__}.")
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}. For one argument, write args=(costs,).")
    wrapped = loss if isinstance(loss, Loss) else FunctionLoss(loss)
    return wrapped.bind_args(tuple(_read_arg(index, arg) for index, arg in enumerate(args))) if args else wrapped


def _read_arg(index: int, value: Any) -> LabelledArray:
    arg = read_array(f"args[{index}]", value)
    arg.reject_values(np.isnan(arg.values), "a number")
    kind = np.asarray(unpack_container(value)[0]).dtype.kind
    # Booleans and integers keep their type, for use as masks and indices.
    return replace(arg, values=arg.values.astype({"b": bool, "i": np.int64, "u": np.int64}.get(kind, float)))


def broadcast_parameter(parameter: LabelledArray, theta_axes: Axes) -> Array:
    """Return ``parameter`` aligned by label with ``theta_axes``, and repeated along any dimension that it lacks."""
    if parameter.axes.dims and set(parameter.axes.dims) < set(theta_axes.dims) - {"dim_0", "dim_1"}:
        for axis, dim in enumerate(theta_axes.dims):
            if dim not in parameter.axes.dims:
                axes = parameter.axes + theta_axes[axis : axis + 1]
                parameter = LabelledArray(
                    parameter.name, np.broadcast_to(parameter.values[..., None], axes.shape), axes
                )
    return parameter.align_axes(theta_axes, "theta").values
