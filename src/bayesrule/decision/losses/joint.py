"""Losses on a whole vector, with an action of any shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesrule._types import Array, Numbers, Operand
from bayesrule.decision.bounds import ActionBounds
from bayesrule.decision.losses.base import Loss, broadcast_parameter
from bayesrule.distributions.base import Immutable
from bayesrule.distributions.covariance import read_symmetric_matrix
from bayesrule.inputs.arrays import LabelledArray, read_array, read_integer
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.tracing.callbacks import cast_integer_args, to_real_array, validate_callable

if TYPE_CHECKING:
    from scipy.optimize import LinearConstraint

# A gradient costs one evaluation for each element of the action, and a Hessian one for each pair.
MAX_ACTION_SIZE = 200
# Rounding can make an eigenvalue of 0 negative by this fraction of the largest.
EIGENVALUE_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class LinearConstraints:
    """``low <= matrix @ action <= high``, for the flattened action."""

    matrix: Array
    low: Array
    high: Array

    def append_bounds(self, limits: ActionBounds) -> LinearConstraints:
        """Return these constraints with one more row for each element that has a finite bound."""
        is_bounded = np.isfinite(limits.low) | np.isfinite(limits.high)
        return LinearConstraints(
            np.vstack([self.matrix, np.eye(len(is_bounded))[is_bounded]]),
            np.concatenate([self.low, limits.low[is_bounded]]),
            np.concatenate([self.high, limits.high[is_bounded]]),
        )


class Joint(Immutable, Loss):
    """A loss that is a function of all elements of theta together.

    Parameters
    ----------
    fn : callable
        ``fn(theta, action, *args)`` gets a NumPy array with the draws on its first axis, and one action. It
        returns one number for each draw. If ``var_name`` is a list, ``theta`` is a dict of such arrays.
    action_shape : int, tuple of int, or list of str
        The shape of an action; ``()`` for one number. An action of theta's shape gets theta's labels. If its
        elements are something else, give their names, such as ``["lower", "upper"]``.
    constraints : scipy.optimize.LinearConstraint or a list of them, optional
        Linear constraints on the flattened action.

    Notes
    -----
    Comparisons of the action, such as ``a.sum() > 200``, are traced. ``bayes_estimate`` warns if ``fn`` ends the trace
    by converting the action to plain floats, as ``float(a[0])`` does. Where several actions tie, the ``mcse`` is at
    least half their range, and it is infinite if that range is unbounded.

    Examples
    --------
    >>> from scipy.optimize import LinearConstraint
    >>> budget = LinearConstraint([1, 1], 1, 1)
    >>> loss = br.losses.Joint(lambda theta, a: ((theta - a) ** 2).sum(axis=1), 2, budget)
    >>> br.bayes_estimate(br.Normal([0.2, 0.6], 1), loss, random_seed=1).action.values.round(3)
    array([0.3, 0.7])
    """

    fn: Callable[..., Any]
    constraints: LinearConstraints
    is_elementwise = False
    _declared_axes: Axes
    _labelled_args: tuple[LabelledArray, ...] = ()
    _args: tuple[Any, ...] = ()

    def __init__(
        self,
        fn: Callable[..., Any],
        action_shape: int | Sequence[int] | Sequence[str],
        constraints: "LinearConstraint | Sequence[LinearConstraint] | None" = None,
    ) -> None:
        validate_callable("fn", fn)
        axes = _read_action_axes(action_shape)
        self._set_attributes(
            fn=fn, action_shape=axes.shape, _declared_axes=axes, constraints=_read_constraints(constraints, axes.size)
        )

    def __call__(self, theta: Operand, action: Operand) -> Any:
        return self.fn(theta, action, *self._args)

    def build_action_axes(self, theta: Axes) -> Axes:
        """Return the labels given as ``action_shape``, or else those of a ``theta`` that has the action's shape."""
        if self._declared_axes.is_labelled or theta.shape != self.action_shape:
            return self._declared_axes
        return theta.adopt_labels("args", self.axes, "theta")

    def bind_args(self, args: tuple[LabelledArray, ...]) -> Self:
        labelled_axes = [arg.axes for arg in args if arg.axes.is_labelled]
        widest = max(labelled_axes, key=lambda axes: len(axes.dims), default=Axes())
        return self._replace(_labelled_args=args, _args=tuple(_to_read_only(arg.values) for arg in args), axes=widest)

    def align_parameters(self, axes: Axes) -> Self:
        """Return this loss with its labelled ``args`` aligned with theta's ``axes``, or else with each other."""
        axes = axes.adopt_labels("args", self.axes, "theta") if axes.dims else self.axes
        aligned = (
            broadcast_parameter(arg, axes) if arg.axes.is_labelled else arg.values for arg in self._labelled_args
        )
        return self._replace(_args=tuple(map(_to_read_only, aligned)))

    def cast_args(self, theta: Any, count: int) -> Self:
        """Return this loss with its integer ``args`` cast to floats, except those that ``fn`` needs as integers."""
        action = np.ones(self.action_shape)
        args = cast_integer_args(
            self._args, lambda trial: self._replace(_args=trial).compute_draw_losses(theta, count, action)
        )
        return self._replace(_args=args)

    def vectorise_function(self, theta: Array, actions: Array, integers: bool = False) -> Self:
        """Return this loss, which is called on one action at a time and so needs no vectorisation."""
        return self

    def compute_loss_from_moments(self, mean: Array, cov: Array, action: Array) -> float | None:
        """Return the expected loss, or None if the posterior mean and covariance do not determine it."""
        return None

    def compute_draw_losses(self, theta: Any, count: int, action: Array) -> Array:
        """Return the loss of one flat ``action`` for each of the ``count`` draws in ``theta``."""
        losses = np.asarray(self(theta, action.reshape(self.action_shape).copy()[()]))
        if losses.shape != (count,):
            raise ValueError(f"A Joint loss must give one number per draw, shape ({count},), but gave {losses.shape}.")
        return to_real_array("The loss", losses)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(action_shape={self.action_shape})"


class Quadratic(Joint):
    """``(action - theta)' matrix (action - theta)``. The Bayes action is the posterior mean.

    Parameters
    ----------
    matrix : array or data frame
        Symmetric and positive semi-definite. A labelled one is matched by label.
    """

    matrix: Array
    _labelled_matrix: LabelledArray
    convex = is_shift_invariant = True

    @property
    def bowl(self) -> bool:
        return True

    def __init__(self, matrix: Numbers) -> None:
        labelled = read_array("matrix", matrix).require_finite()
        values = read_symmetric_matrix(labelled, Axes.from_shape(labelled.values.shape[:1]), "theta")
        eigenvalues = np.linalg.eigvalsh(values)
        if eigenvalues[0] < -EIGENVALUE_ROUNDING * abs(eigenvalues[-1]):
            raise ValueError(
                f"matrix must be positive semi-definite, but has the eigenvalue {eigenvalues[0]:.3g}, so the expected "
                "loss has no minimum."
            )
        super().__init__(self.__call__, len(values))
        self._set_attributes(
            matrix=values,
            _labelled_matrix=LabelledArray("matrix", labelled.values.copy(), labelled.axes),
            strictly_convex=eigenvalues[0] > 0,
        )

    def __call__(self, theta: Operand, action: Operand) -> Any:
        error = np.subtract(action, theta, dtype=float)
        return np.vecdot(error @ self.matrix, error)

    def bind_args(self, args: tuple[LabelledArray, ...]) -> Self:
        raise TypeError("Quadratic takes no args. Put the weights in its matrix.")

    def align_parameters(self, axes: Axes) -> Self:
        if len(axes.dims) != 1:
            raise ValueError(f"Quadratic needs one vector variable, but theta has shape {axes.shape}.")
        return self._replace(matrix=read_symmetric_matrix(self._labelled_matrix, axes, "theta"))

    def compute_loss_from_moments(self, mean: Array, cov: Array, action: Array) -> float:
        return float(np.vdot(self.matrix, cov) + self(mean, action))


def _to_read_only(values: Array) -> Any:
    """Return a read-only view, so that one call of the loss cannot change the ``args`` of the next."""
    return np.broadcast_to(values, values.shape)[()]


def _read_action_axes(action_shape: Any) -> Axes:
    entries = np.atleast_1d(action_shape)
    if isinstance(action_shape, pd.Index) or (len(entries) and all(isinstance(entry, str) for entry in entries)):
        labels = action_shape if isinstance(action_shape, pd.Index) else pd.Index(entries)
        return Axes.from_dim(str(labels.name or "action"), len(labels), labels)
    return Axes.from_shape(tuple(read_integer("action_shape", length) for length in entries), "action")


def _read_constraints(constraints: Any, size: int) -> LinearConstraints:
    """Stack SciPy's constraints on an action of ``size`` elements, given as None, one constraint or a list."""
    items = [] if constraints is None else constraints if isinstance(constraints, list | tuple) else [constraints]
    rows, lows, highs = [np.empty((0, size))], [np.empty(0)], [np.empty(0)]
    for item in items:
        if not hasattr(item, "A"):
            raise TypeError(
                f"constraints must be scipy.optimize.LinearConstraint objects, not {type(item).__name__}. "
                "For a.sum() == 1, write LinearConstraint(np.ones(len(a)), 1, 1)."
            )
        if item.A.shape[1] != size:
            raise ValueError(f"A constraint has {item.A.shape[1]} columns, but the action has {size} elements.")
        rows.append(item.A @ np.eye(size))  # a dense copy, even of a sparse matrix
        lows.append(np.broadcast_to(item.lb, item.A.shape[0]))
        highs.append(np.broadcast_to(item.ub, item.A.shape[0]))
    return LinearConstraints(np.vstack(rows), np.concatenate(lows), np.concatenate(highs))
