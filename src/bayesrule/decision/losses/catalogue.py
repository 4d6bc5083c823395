"""The standard losses. Each is called as ``loss(theta, action)`` and has any formulas for its Bayes action."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from bayesrule._types import Array, Numbers, Operand
from bayesrule.decision.errors import INFINITE_LOSS_MESSAGE, UNDEFINED_LOSS_MESSAGE, raise_if_any
from bayesrule.decision.losses.base import FunctionLoss, Loss
from bayesrule.decision.losses.objectives import build_objective
from bayesrule.decision.losses.parameters import CatalogueLoss
from bayesrule.distributions.marginals import Continuous, Marginals
from bayesrule.distributions.quantiles import Level
from bayesrule.inputs.arrays import LabelledArray, read_array
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.autocorrelation import estimate_mean_mcse
from bayesrule.numerics.tracing.callbacks import to_example_column, vectorise_elementwise

BOUND_AXES = Axes.from_dim("bound", 2, pd.Index(["lower", "upper"]))
# Multiplies a rank before its ceiling is taken, so that rounding error cannot carry it past an integer.
RANK_ROUNDING = 1 - 1e-13
# A numerically integrated tail probability has an absolute error of about 1e-8, so a smaller one has no correct digit.
MIN_INTEGRATED_TAIL = 1e-7
UNRESOLVED_QUANTILE_MESSAGE = (
    f"The Bayes action is a quantile with a tail probability under {MIN_INTEGRATED_TAIL:g}, which the numerical "
    f"integration of this posterior does not resolve. Use costs whose ratio is under {1 / MIN_INTEGRATED_TAIL:g}, or a "
    "smaller prob for IntervalScore."
)


def _reshape_parameter(parameter: Any) -> Array:
    """Return a parameter in a shape that broadcasts against (element, chain, draw)."""
    return np.reshape(parameter, (-1, 1, 1))


def _compute_weighted_mean(draws: Array, weight: Array) -> tuple[Array, Array]:
    """Return each element's weighted mean of ``draws`` (element, chain, draw), and its influence function."""
    raise_if_any(np.isnan(weight), UNDEFINED_LOSS_MESSAGE)
    raise_if_any(np.isinf(weight), INFINITE_LOSS_MESSAGE)
    weight = weight / weight.mean(axis=(1, 2), keepdims=True)
    mean = (weight * draws).mean(axis=(1, 2))
    return mean, weight * (draws - mean[:, None, None])


class Squared(CatalogueLoss):
    """``(theta - action)**2``. The Bayes action is the posterior mean.

    Examples
    --------
    >>> br.bayes_estimate(br.Beta(3, 9), br.losses.Squared()).action
    0.25
    """

    convex = strictly_convex = is_shift_invariant = bowl = True

    def _compute_loss(self, theta: Any, action: Any) -> Any:
        return np.subtract(theta, action, dtype=float) ** 2

    def action(self, marginals: Marginals) -> Array:
        raise_if_any(~np.isfinite(marginals.var()), INFINITE_LOSS_MESSAGE)
        return marginals.mean()

    def compute_expected_loss(self, marginals: Marginals, action: Array) -> Array:
        return np.nan_to_num(marginals.var() + (marginals.mean() - action) ** 2, nan=np.inf, posinf=np.inf)

    def minimise_average(self, draws: Array) -> tuple[Array, Array]:
        return draws.mean(axis=(1, 2)), draws


@dataclass(frozen=True)
class WeightedSquared(Loss):
    """``weight(theta) * (theta - action)**2``. The Bayes action is ``E[weight * theta] / E[weight]``.

    Parameters
    ----------
    weight : callable
        A function of theta that is never negative. With ``args=``, it is called as ``weight(theta, *args)``.
    """

    weight: Callable[[Any], Any]
    convex = True

    def __post_init__(self) -> None:
        if not callable(self.weight):
            raise TypeError(f"weight must be a function of theta, not {type(self.weight).__name__}.")

    def _compute_weight(self, theta: Any) -> Array:
        theta = np.asarray(theta, dtype=float)
        return _evaluate_weight(vectorise_elementwise(self.weight, "weight", (to_example_column(theta),)), theta)

    def __call__(self, theta: Operand, action: Operand) -> Any:
        return self._compute_weight(theta) * np.subtract(theta, action, dtype=float) ** 2

    def bind_args(self, args: tuple[LabelledArray, ...]) -> Loss:
        return FunctionLoss(partial(_compute_weighted_square, self.weight), convex=True).bind_args(args)

    def vectorise_function(self, theta: Array, actions: Array, integers: bool = False) -> Loss:
        weight = vectorise_elementwise(self.weight, "weight", (to_example_column(theta),))
        return FunctionLoss(partial(_compute_weighted_square, weight), convex=True)

    def action(self, marginals: Marginals) -> Array | None:
        weight = partial(
            _evaluate_weight, vectorise_elementwise(self.weight, "weight", (marginals.compute_probe_values(),))
        )
        elements, median = np.arange(len(marginals)), marginals.ppf(np.array(0.5))
        weight_loss = FunctionLoss(lambda theta, _: weight(theta))
        total = build_objective(marginals, weight_loss).compute_expected_loss(elements, median).value
        if not (np.isfinite(total) & (total > 0)).all():
            return None
        moment = FunctionLoss(lambda theta, centre: weight(theta) * (theta - centre))
        shift = build_objective(marginals, moment).compute_expected_loss(elements, median).value
        raise_if_any(~np.isfinite(shift), INFINITE_LOSS_MESSAGE)
        return median + shift / total

    def minimise_average(self, draws: Array) -> tuple[Array, Array] | None:
        weight = self._compute_weight(draws)
        return (
            _compute_weighted_mean(draws, weight)
            if np.isfinite(weight).all() and weight.any(axis=(1, 2)).all()
            else None
        )


def _evaluate_weight(weight: Callable[..., Any], theta: Any, *args: Any) -> Any:
    value = weight(theta, *args)
    if (is_negative := np.asarray(value) < 0).any():
        raise ValueError(
            f"weight must not be negative, but is at theta = {np.asarray(theta)[is_negative].flat[0]:.6g}."
        )
    return value


def _compute_weighted_square(weight: Callable[..., Any], theta: Any, action: Any, *args: Any) -> Any:
    return _evaluate_weight(weight, theta, *args) * (theta - action) ** 2


class RelativeSquared(CatalogueLoss):
    """``((theta - action) / theta)**2``. The Bayes action is ``E[1 / theta] / E[1 / theta**2]``.

    Where ``E[1 / theta**2]`` is infinite, as for any normal theta, only the action 0 has a finite expected loss.
    """

    convex = strictly_convex = True

    def _compute_loss(self, theta: Any, action: Any) -> Any:
        return (1 - np.divide(action, theta)) ** 2

    def action(self, marginals: Marginals) -> Array | None:
        inverse_mean, inverse_square_mean = marginals.compute_raw_moment(-1), marginals.compute_raw_moment(-2)
        if (
            inverse_mean is None
            or inverse_square_mean is None
            or (np.isinf(inverse_square_mean).any() and not isinstance(marginals, Continuous))
        ):
            return None
        return np.where(np.isinf(inverse_square_mean), 0.0, inverse_mean / inverse_square_mean)

    def compute_expected_loss(self, marginals: Marginals, action: Array) -> Array | None:
        inverse_square_mean = marginals.compute_raw_moment(-2)
        if (
            inverse_square_mean is None
            or np.isfinite(inverse_square_mean).any()
            or not isinstance(marginals, Continuous)
        ):
            return None
        return np.where(action == 0, 1.0, np.inf)

    def minimise_average(self, draws: Array) -> tuple[Array, Array]:
        return _compute_weighted_mean(draws, draws**-2.0)


class Asymmetric(CatalogueLoss):
    """``under * (theta - action)`` for an action below the truth, and ``over * (action - theta)`` above it.

    The Bayes action is the ``under / (under + over)`` quantile.

    Parameters
    ----------
    under, over : float or array
        Positive costs per unit. Like any parameter of a catalogue loss, they may differ by element, matched by label.

    Examples
    --------
    >>> round(br.bayes_estimate(br.Beta(3, 9), br.losses.Asymmetric(under=9, over=1)).action, 6)
    0.415157
    """

    under: Any
    over: Any
    _parameter_names: ClassVar[tuple[str, ...]] = ("under", "over")
    convex = is_shift_invariant = True

    def __init__(self, under: Numbers, over: Numbers) -> None:
        self._set_parameters(read_array("under", under).require_positive(), read_array("over", over).require_positive())

    @property
    def bowl(self) -> bool:
        return bool(np.all(self.under == self.over))

    def _compute_loss(self, theta: Any, action: Any) -> Any:
        shortfall = np.subtract(theta, action, dtype=float)
        return np.maximum(self.under * shortfall, -self.over * shortfall)

    def action(self, marginals: Marginals) -> Array:
        smaller_tail = np.asarray(np.minimum(self.under, self.over) / (self.under + self.over))
        if not marginals.has_accurate_tails:
            raise_if_any(
                np.broadcast_to(smaller_tail < MIN_INTEGRATED_TAIL, len(marginals)), UNRESOLVED_QUANTILE_MESSAGE
            )
        return marginals.quantile(
            Level(smaller_tail, np.asarray(self.under > self.over), is_complement=np.array(False))
        )

    def compute_expected_loss(self, marginals: Marginals, action: Array) -> Array | None:
        if (excess := marginals.compute_expected_excess(action)) is None:
            return None
        return np.where(
            np.isinf(excess), np.inf, (self.under + self.over) * excess + self.over * (action - marginals.mean())
        )

    def minimise_average(self, draws: Array) -> tuple[Array, Array]:
        ordered = np.sort(draws.reshape(len(draws), -1), axis=1)
        count, rows = ordered.shape[1], np.arange(len(draws))
        level = self.under / (self.under + self.over)
        action = ordered[rows, np.maximum(np.ceil(level * count * RANK_ROUNDING).astype(int) - 1, 0)]
        # The derivative of the quantile function is estimated over two standard errors of the level on each side.
        is_below = (draws <= _reshape_parameter(action)).astype(float)
        level_error = np.maximum(estimate_mean_mcse(is_below), np.sqrt(level * (1 - level) / count))
        low, high = np.maximum(level - 2 * level_error, 0), np.minimum(level + 2 * level_error, 1)
        width = ordered[rows, np.ceil(high * (count - 1)).astype(int)] - ordered[rows, (low * (count - 1)).astype(int)]
        return action, _reshape_parameter(width / (high - low)) * (_reshape_parameter(level) - is_below)


class Absolute(Asymmetric):
    """``|theta - action|``. The Bayes action is the posterior median."""

    def __init__(self) -> None:
        super().__init__(1.0, 1.0)

    def __repr__(self) -> str:
        return "Absolute()"


class Linex(CatalogueLoss):
    """``exp(c * (action - theta)) - c * (action - theta) - 1``. The Bayes action is ``-log(E[exp(-c * theta)]) / c``.

    Parameters
    ----------
    c : float or array
        Not zero. If it is positive, overshooting costs more.
    """

    c: Any
    _parameter_names = ("c",)
    convex = strictly_convex = is_shift_invariant = True

    def __init__(self, c: Numbers) -> None:
        parameter = read_array("c", c)
        parameter.reject_values(parameter.values == 0, "other than zero (the limit of Linex there is Squared())")
        self._set_parameters(parameter)

    def _compute_loss(self, theta: Any, action: Any) -> Any:
        scaled = self.c * np.subtract(action, theta, dtype=float)
        return np.expm1(scaled) - scaled

    def action(self, marginals: Marginals) -> Array | None:
        if (log_mgf := marginals.compute_log_mgf(-self.c)) is None:
            return None
        raise_if_any(np.isinf(log_mgf), INFINITE_LOSS_MESSAGE)
        return marginals.mean() - log_mgf / self.c

    def compute_expected_loss(self, marginals: Marginals, action: Array) -> Array | None:
        if (log_mgf := marginals.compute_log_mgf(-self.c)) is None:
            return None
        scaled = self.c * (action - marginals.mean())
        return np.where(np.isinf(log_mgf), np.inf, np.expm1(scaled + log_mgf) - scaled)

    def minimise_average(self, draws: Array) -> tuple[Array, Array]:
        c = _reshape_parameter(self.c)
        exponents = -c * draws
        max_exponent = exponents.max(axis=(1, 2), keepdims=True)
        terms = np.exp(exponents - max_exponent)
        mean = terms.mean(axis=(1, 2), keepdims=True)
        return (-(max_exponent + np.log(mean)) / c).ravel(), terms / (-c * mean)


class Huber(CatalogueLoss):
    """``r**2 / 2`` for ``r = |theta - action|`` up to ``delta``, and ``delta * (r - delta / 2)`` beyond.

    Parameters
    ----------
    delta : float or array
        Positive.
    """

    delta: Any
    _parameter_names = ("delta",)
    convex = is_shift_invariant = bowl = True

    def __init__(self, delta: Numbers) -> None:
        self._set_parameters(read_array("delta", delta).require_positive())

    def _compute_loss(self, theta: Any, action: Any) -> Any:
        distance = np.abs(np.subtract(theta, action, dtype=float))
        clipped = np.minimum(distance, self.delta)
        return clipped * (distance - clipped / 2)


class ZeroOne(CatalogueLoss):
    """1 if ``|theta - action| > half_width``, else 0. The Bayes action centres the most probable window.

    Parameters
    ----------
    half_width : float or array
        Positive; or zero for the mode of a discrete distribution.
    """

    half_width: Any
    _parameter_names = ("half_width",)
    is_shift_invariant = bowl = True

    def __init__(self, half_width: Numbers) -> None:
        parameter = read_array("half_width", half_width)
        parameter.reject_values(parameter.values < 0, "zero or more")
        self._set_parameters(parameter)

    def _compute_loss(self, theta: Any, action: Any) -> Any:
        return (np.abs(np.subtract(theta, action, dtype=float)) > self.half_width) * 1.0

    def validate_support(self, marginals: Marginals) -> None:
        if np.any(self.half_width == 0) and isinstance(marginals, Continuous) and marginals.point_masses is None:
            raise ValueError(
                "Under a continuous distribution ZeroOne(0) costs 1 for every action. Give a positive half_width."
            )

    def compute_expected_loss(self, marginals: Marginals, action: Array) -> Array | None:
        if not isinstance(marginals, Continuous) or marginals.point_masses is not None:
            return None
        return marginals.cdf(action - self.half_width) + marginals.sf(action + self.half_width)


class Stein(CatalogueLoss):
    """``action / theta - log(action / theta) - 1``, for a positive theta. The Bayes action is ``1 / E[1 / theta]``."""

    convex = strictly_convex = True

    def _compute_loss(self, theta: Any, action: Any) -> Any:
        return special.kl_div(1.0, np.divide(action, theta))

    def validate_support(self, marginals: Marginals) -> None:
        if marginals.support()[0] < 0:
            raise ValueError("Stein() needs a positive theta, but its support has negative values.")

    def action(self, marginals: Marginals) -> Array | None:
        if (inverse_mean := marginals.compute_raw_moment(-1)) is None:
            return None
        raise_if_any(np.isinf(inverse_mean), INFINITE_LOSS_MESSAGE)
        return 1 / inverse_mean

    def minimise_average(self, draws: Array) -> tuple[Array, Array]:
        raise_if_any(draws <= 0, "Stein() needs a positive theta, but some draws are not positive.")
        return _compute_weighted_mean(draws, 1 / draws)


class IntervalScore(CatalogueLoss):
    """The width of an interval, plus ``2 / (1 - prob)`` times the distance by which it misses theta.

    The action holds the lower and upper ends on its last axis. The Bayes action is the equal-tailed interval.

    Parameters
    ----------
    prob : float or array
        The interval's probability.

    Examples
    --------
    >>> br.bayes_estimate(br.Normal(0, 1), br.losses.IntervalScore(0.9)).action.values.round(3)
    array([-1.645,  1.645])
    """

    prob: Any
    _parameter_names = ("prob",)
    action_shape = (2,)
    convex = True

    def __init__(self, prob: Numbers) -> None:
        parameter = read_array("prob", prob)
        parameter.reject_values((parameter.values <= 0) | (parameter.values >= 1), "strictly between 0 and 1")
        self._set_parameters(parameter)

    @property
    def parts(self) -> tuple[Asymmetric, Asymmetric]:
        cost_ratio = 2 / (1 - self.prob) - 1
        return Asymmetric(under=1, over=cost_ratio), Asymmetric(under=cost_ratio, over=1)

    def build_action_axes(self, theta: Axes) -> Axes:
        return theta + BOUND_AXES

    def _compute_loss(self, theta: Any, action: Any) -> Any:
        if np.shape(action)[-1:] != self.action_shape:
            raise ValueError(f"The action must be (lower, upper) on its last axis, but has shape {np.shape(action)}.")
        lower, upper = np.moveaxis(np.asanyarray(action), -1, 0)
        distance = np.maximum(lower - theta, 0) + np.maximum(theta - upper, 0)
        return upper - lower + 2 / (1 - self.prob) * distance
