"""Decision rules with known theory: linear, maximum-likelihood, ridge and James-Stein.

Their functions are defined at module level, with their data bound by ``partial``, so that they can be pickled.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import xarray as xr

from bayesrule._types import Array, Numbers
from bayesrule.decision.losses.base import Loss
from bayesrule.decision.losses.catalogue import Squared
from bayesrule.frequentist.experiments.base import Experiment, read_experiment
from bayesrule.frequentist.experiments.linear import Linear
from bayesrule.inputs.arrays import read_array, read_number
from bayesrule.numerics.tracing.row_independence import LoggingProxy
from bayesrule.numerics.tracing.traced_array import get_tape, strip_trace

type RuleFunction = Callable[[Array], Array]

# Least squares is inadmissible from this many coefficients on (Stein, 1956).
STEIN_DIMENSION = 3


@dataclass(frozen=True)
class AffineFunction:
    slope: float
    intercept: float

    def __call__(self, statistic: Array) -> Array:
        return self.slope * statistic + self.intercept


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rule:
    """A function of an experiment's sufficient statistic. Call it on one value or on an array of them.

    Attributes
    ----------
    name : str
        The label in reports and plots.
    experiment : Experiment or None
        The experiment that it was built for.
    """

    name: str
    apply: RuleFunction
    experiment: Experiment | None = None
    # For ``admissibility``: the rule's affine form, the loss under which it is unique Bayes, and a dominating rule.
    line: AffineFunction | None = None
    bayes_for: Loss | None = None
    dominated_by: Rule | None = None
    # A replacement for ``apply`` in risk computations, if that is expensive or untraceable.
    fast: RuleFunction | None = None
    # The Monte Carlo error of ``apply``, if it has any.
    error: RuleFunction | None = None

    def __call__(self, statistic: Numbers) -> Any:
        if get_tape(statistic) is not None:  # a user's rule is built on this one
            return (self.fast or self.apply)(cast(Array, statistic))
        if isinstance(statistic, LoggingProxy):
            return statistic.forward_call(self.apply, statistic)
        return self._call_labelled(self.apply, statistic)

    def mcse(self, statistic: Numbers) -> Any:
        """Return the Monte Carlo standard error of the action for ``statistic``. It is 0 if the rule is exact."""
        return self._call_labelled(self.error or (lambda x: np.zeros_like(self.apply(x))), statistic)

    def _call_labelled(self, function: RuleFunction, statistic: Any) -> Any:
        """Return ``function`` of the validated ``statistic``, as a float, an array or a DataArray with its labels."""
        experiment = self.experiment
        data = (
            read_array("The statistic", statistic).require_finite()
            if experiment is None
            else experiment.read_statistic(statistic)
        )
        action = function(data.values)
        if isinstance(statistic, xr.DataArray) and action.shape == data.axes.shape:
            return data.axes.wrap_result(action)
        return float(action) if action.ndim == 0 else action

    def __repr__(self) -> str:
        return f"Rule({self.name}{'' if self.error is None else '; simulated: see its mcse(statistic)'})"


@dataclass(frozen=True)
class OnSample:
    """A rule that needs the raw observations.

    Parameters
    ----------
    fn : callable
        Receives the observations on the last axis: ``OnSample(lambda y: np.median(y, axis=-1))``. A function of one
        sample gives the same answer more slowly. One with a parameter ``axis``, such as ``np.median``, is passed
        ``axis=-1``.
    """

    fn: Callable[[Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"fn must be a function, not {type(self.fn).__name__}.")

    def __call__(self, sample: Numbers) -> Any:
        return self.fn(sample)


# A library rule, or any function of the sufficient statistic.
type RuleLike = Rule | OnSample | Callable[[Any], Any]


def attach_tape(source: Array, values: Array) -> Array:
    """Return ``values`` traced on the tape of ``source``, if it has one, though they were computed without tracing."""
    tape = get_tape(source)
    return values if tape is None else tape.trace_array(values)


def call_untraced(function: RuleFunction, statistic: Array) -> Array:
    """Return ``function(statistic)`` without tracing its operations, and mark the result as free of breakpoints."""
    return attach_tape(statistic, function(strip_trace(statistic)))


def look_up_actions(actions: Array, counts: Array) -> Array:
    """Return the rows of ``actions`` (count, ...) at ``counts``."""
    return actions.take(strip_trace(counts).astype(np.intp, copy=False), axis=0)


def build_table_rule(name: str, experiment: Experiment, actions: Array) -> Rule:
    """Return the rule whose action for each count is that row of ``actions``."""
    return Rule(name=name, experiment=experiment, apply=partial(look_up_actions, actions))


def linear(slope: float, intercept: float = 0.0) -> Rule:
    """Return the rule ``slope * statistic + intercept``.

    Examples
    --------
    >>> br.rules.linear(0.5, 1)(4)
    3.0
    """
    line = AffineFunction(read_number("slope", slope), read_number("intercept", intercept))
    name = f"{line.slope:.4g} x {'-' if line.intercept < 0 else '+'} {abs(line.intercept):.4g}"
    return Rule(name=name, apply=line, line=line)


def mle(experiment: Experiment) -> Rule:
    """Return the maximum-likelihood rule: ``x / n``, the sample mean, or least squares."""
    line = None if read_experiment(experiment).is_discrete else AffineFunction(1.0, 0.0)
    return Rule(name=experiment.estimate_name, experiment=experiment, apply=experiment.compute_mle, line=line)


def ridge(experiment: Linear, penalty: float) -> Rule:
    """Return the minimiser of ``|y - X b|**2 + penalty * |b|**2``, as a function of least squares."""
    if (penalty := read_number("penalty", penalty)) < 0:
        raise ValueError(f"penalty must not be negative, but is {penalty}.")
    errors, directions = _get_principal_axes("ridge", experiment)
    if penalty == 0:
        return mle(experiment)
    apply = partial(_multiply_matrix, directions / (1 + penalty * (errors / experiment.sigma) ** 2) @ directions.T)
    return Rule(name=f"ridge, penalty {penalty:g}", experiment=experiment, apply=apply, bayes_for=Squared())


def _multiply_matrix(matrix: Array, statistic: Array) -> Array:
    return statistic @ matrix


def james_stein(experiment: Linear, positive_part: bool = True) -> Rule:
    """Return Berger's form of the James-Stein rule, which dominates least squares for every design.

    With V the covariance of least squares, it is ``x - (d - 2) * inv(V) @ x / |inv(V) @ x|**2``. The positive
    part stops each principal coordinate from shrinking past zero, which lowers the risk further.
    """
    errors, directions = _get_principal_axes("james_stein", experiment)
    if len(errors) < STEIN_DIMENSION:
        raise ValueError(
            f"james_stein needs at least {STEIN_DIMENSION} coefficients, but the experiment has {len(errors)}."
        )
    apply = partial(_apply_james_stein, errors**2, directions, positive_part)
    if positive_part:
        return Rule(name="James-Stein, positive part", experiment=experiment, apply=apply)
    return Rule(name="James-Stein", experiment=experiment, apply=apply, dominated_by=james_stein(experiment))


def _apply_james_stein(variances: Array, directions: Array, positive_part: bool, statistic: Array) -> Array:
    principal = strip_trace(statistic) @ directions
    squared_norm = np.sum((principal / variances) ** 2, axis=-1, keepdims=True)
    shrinkage = 1 - (len(variances) - 2) / (variances * np.where(squared_norm > 0, squared_norm, np.inf))
    return (principal * (np.maximum(shrinkage, 0) if positive_part else shrinkage)) @ directions.T


def _get_principal_axes(name: str, experiment: Any) -> tuple[Array, Array]:
    if not isinstance(experiment, Linear):
        raise TypeError(f"{name} needs a Linear experiment, not {type(experiment).__name__}.")
    return experiment.compute_principal_axes()
