"""The sample average of a Joint loss as a function of the action, with the constraints on that action.

Throughout this package an action is a flat vector, and ``scale`` is a vector of characteristic lengths, one for each of
its elements. Steps, Jacobians and tolerances are in units of that scale.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.bounds import ActionBounds
from bayesrule.decision.errors import NoBayesActionError, explain_negative_infinity
from bayesrule.decision.losses.joint import MAX_ACTION_SIZE, Joint, LinearConstraints
from bayesrule.numerics.tracing.independence import is_numerically_equal
from bayesrule.numerics.tracing.regions import Region, SwitchProxy, SwitchTape

# The draws are padded to this many, so that their axis can be distinguished from the action's by its length.
# It is prime, so an array computed from the action is unlikely to have that length.
MIN_PADDED_DRAWS = MAX_ACTION_SIZE + 11
# Each switch is a constraint, and gives a neighbouring region to search. With more than this, none is traced.
MAX_SWITCHES = 1000
# A linear constraint may be violated by this fraction of the terms that it sums.
CONSTRAINT_TOLERANCE = 1e-9
# The rounding error of a short calculation, in units in the last place.
ROUNDING_ULPS = 8
# The step of a forward difference, in units of the scale: small, yet far above the rounding error of a loss.
FORWARD_STEP = 1e-6


def build_oblique_direction(size: int) -> Array:
    """Return a vector along no axis or diagonal, with positive elements and a norm of at most 1."""
    direction = 1.5 + np.cos(np.arange(size))
    return direction / (direction.max() * np.sqrt(size))


def estimate_rounding_error(values: Array | float) -> Array:
    """Return the error that a few floating-point operations may cause in ``values``."""
    return np.asarray(ROUNDING_ULPS * np.spacing(np.abs(values)))


def _map_variables(function: Callable[[Array], Any], theta: Any) -> Any:
    return {name: function(draws) for name, draws in theta.items()} if isinstance(theta, dict) else function(theta)


@dataclass(frozen=True, eq=False)
class SampleAverage:
    """The weighted mean of a loss over draws of theta. Call it on an action.

    With a ``region``, the loss's switches are fixed in that region's states. The *constraint values* are then the
    arguments of those switches, followed by the linear constraints. Each must lie between ``low`` and ``high``.
    """

    loss: Joint
    # An array or a dict of arrays, with the draws on the first axis.
    theta: Any
    # One for each draw, before padding. They sum to 1.
    weights: Array
    limits: ActionBounds
    # The user's constraints and the finite bounds.
    linear: LinearConstraints
    region: Region = field(default_factory=Region)
    # The Jacobian of the switches' arguments, if they are linear in the action. It is exact, unlike a small difference.
    switch_jacobian: Array | None = None

    @classmethod
    def from_draws(cls, loss: Joint, theta: Any, weights: Array, limits: ActionBounds) -> Self:
        unpadded = cls(loss, theta, weights / weights.sum(), limits, loss.constraints.append_bounds(limits))
        return unpadded.select_draws(np.arange(len(weights)))

    def select_draws(self, indices: Array) -> Self:
        padded = np.resize(indices, max(len(indices), MIN_PADDED_DRAWS))

        def select_rows(draws: Array) -> Array:
            # With the draws adjacent in memory, NumPy works on a few elements several times as fast.
            rows = np.asfortranarray(draws[padded])
            rows.flags.writeable = False
            return rows

        weights = self.weights[indices]
        return replace(self, theta=_map_variables(select_rows, self.theta), weights=weights / weights.sum())

    def subsample_draws(self, count: int) -> Self:
        """Return the average over at most ``count`` draws, selected at random with a fixed seed."""
        if count >= len(self.weights):
            return self
        return self.select_draws(np.sort(np.random.default_rng(0).choice(len(self.weights), count, replace=False)))

    @property
    def unrestricted(self) -> Self:
        """The true average, with no switch fixed."""
        return replace(self, region=Region(), switch_jacobian=None)

    @cached_property
    def _single_draw(self) -> Self:
        """The cheapest average that evaluates the switches, which do not depend on the draws."""
        return self.unrestricted.select_draws(np.arange(1))

    def _trace_losses(self, action: Array, region: Region) -> tuple[Array, SwitchTape]:
        """Return the losses with the switches fixed in ``region``, or NaN if the loss raises, and the tape."""
        tape = SwitchTape(draw_count=max(len(self.weights), MIN_PADDED_DRAWS), fixed_states=region.states)
        theta, traced = self.theta, tape.trace_array(action)
        if region.needs_proxy:
            theta, traced = _map_variables(lambda draws: SwitchProxy(draws, tape), theta), SwitchProxy(traced, tape)
        try:
            losses = self.loss.compute_draw_losses(theta, tape.draw_count, traced)
        except Exception:  # it may fail on a traced array, or outside its branch; a bug raises again on plain arrays
            losses = np.full(tape.draw_count, np.nan)
        return losses[: len(self.weights)], tape

    def compute_losses(self, action: Array) -> Array:
        """Return the loss of ``action`` for each draw."""
        if self.region.states:
            return self._trace_losses(action, self.region)[0]
        return self.loss.compute_draw_losses(self.theta, max(len(self.weights), MIN_PADDED_DRAWS), action)[
            : len(self.weights)
        ]

    def mean(self, values: Array) -> float:
        """Return the weighted mean of one value per draw."""
        # A BLAS dot product would start its threads, which on a busy machine costs more than the sum.
        return float(np.einsum("i,i", values, self.weights))

    def __call__(self, action: Array) -> float:
        """Return the average loss, with NaN replaced by infinity."""
        value = self.mean(self.compute_losses(action))
        if value == -np.inf and not self.region.states:
            raise NoBayesActionError(explain_negative_infinity(self.limits))
        return value if np.isfinite(value) else np.inf

    def find_region(self, action: Array) -> Region:
        """Return the region that contains ``action``.

        A proxy is tried first, since it detects any untraced comparison. If the loss fails on it, an array subclass may
        still trace some switches. If that fails too, the whole space is one region.
        """
        expected = self._single_draw.compute_losses(action)
        for uses_proxy in (True, False):
            losses, tape = self._single_draw._trace_losses(action, Region(needs_proxy=uses_proxy))
            region = tape.build_region()
            if len(region.low) <= MAX_SWITCHES and is_numerically_equal(losses, expected):
                return region if uses_proxy else replace(region, is_untraceable=True)
        return Region(is_untraceable=True)

    def fix_region(self, action: Array, scale: Array) -> Self:
        """Return the average with its switches fixed in the region of ``action``."""
        fixed = replace(self, region=self.find_region(action), switch_jacobian=None)
        if not fixed.region.states:
            return fixed
        steps = np.where(action + scale > self.limits.high, -scale, scale)
        jacobian = fixed._differentiate_switches(action, steps)
        probe = self.clip(action + steps * build_oblique_direction(len(action)))
        arguments = fixed._evaluate_switches(action)
        predicted = arguments + jacobian @ (probe - action)
        rounding_error = estimate_rounding_error(np.abs(arguments) + np.abs(jacobian) @ np.abs(action))
        tolerance = CONSTRAINT_TOLERANCE * np.abs(jacobian) @ scale + rounding_error
        is_linear = (np.abs(fixed._evaluate_switches(probe) - predicted) <= tolerance).all()
        return replace(fixed, switch_jacobian=jacobian) if is_linear else fixed

    def clip(self, action: Array, margin: Array | None = None) -> Array:
        """Return the nearest action within the bounds, at least ``margin`` from each if that is possible."""
        if margin is not None:
            action = np.minimum(np.maximum(action, self.limits.low + margin), self.limits.high - margin)
        return np.minimum(np.maximum(action, self.limits.low), self.limits.high)

    def is_feasible(self, action: Array) -> bool:
        """Return whether ``action`` meets the bounds and the user's constraints."""
        if not len(self.linear.low):
            return True
        values = self.linear.matrix @ action
        tolerance = CONSTRAINT_TOLERANCE * (np.abs(self.linear.matrix) @ np.abs(action))
        return bool(((values >= self.linear.low - tolerance) & (values <= self.linear.high + tolerance)).all())

    @cached_property
    def low(self) -> Array:
        return np.concatenate([self.region.low, self.linear.low])

    @cached_property
    def high(self) -> Array:
        return np.concatenate([self.region.high, self.linear.high])

    @cached_property
    def is_switch(self) -> Array:
        """For each constraint value, whether it is the argument of a switch."""
        return np.arange(len(self.low)) < len(self.region.low)

    def _evaluate_switches(self, action: Array) -> Array:
        if not self.region.states:
            return np.empty(0)
        tape = self._single_draw._trace_losses(action, self.region)[1]
        # An untraced comparison can send the loss down a branch with a different number of switches.
        return np.resize(tape.concatenate_arguments(), len(self.region.low))

    def _differentiate_switches(self, action: Array, steps: Array) -> Array:
        """Return the forward differences (switch, element) of the switches' arguments."""
        shifted = np.array([self._evaluate_switches(self.clip(action + step)) for step in np.diag(steps)])
        return (shifted - self._evaluate_switches(action)).T / steps

    def evaluate_constraints(self, action: Array) -> Array:
        return np.concatenate([self._evaluate_switches(action), self.linear.matrix @ action])

    def compute_jacobian(self, action: Array, scale: Array) -> Array:
        """Return the Jacobian (constraint, element) of the constraint values, for steps in units of ``scale``."""
        if not self.region.states:
            return self.linear.matrix * scale
        jacobian = self.switch_jacobian
        if jacobian is None:
            jacobian = self._differentiate_switches(action, self.compute_forward_steps(action, scale))
        return np.vstack([jacobian, self.linear.matrix]) * scale

    def compute_forward_steps(self, action: Array, scale: Array) -> Array:
        """Return a small, exactly representable step for each element. It is negative at an upper bound."""
        steps = np.maximum(FORWARD_STEP * scale, np.spacing(np.abs(action)))
        return (action + np.where(action + steps > self.limits.high, -steps, steps)) - action
