"""Plots of frequentist risk functions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrule._types import Array, Numbers, Seed, Transform
from bayesrule.decision.losses.base import LossLike
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.marginals import Countable, Marginals
from bayesrule.frequentist.experiments.base import Experiment, read_experiment
from bayesrule.frequentist.minimax.result import Minimax
from bayesrule.frequentist.risk.exact import is_exact
from bayesrule.frequentist.risk.pointwise import risk
from bayesrule.frequentist.rules.base import Rule, RuleLike
from bayesrule.plots.style import GREY, ORANGE, annotate_axes, create_axes, escape_label, get_curve_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The number of values of theta on a default grid.
EXACT_POINT_COUNT, SIMULATED_POINT_COUNT, MINIMAX_POINT_COUNT = 201, 21, 301
# A minimax plot excludes this fraction of the range at each bound, since the loss may be infinite there.
BOUNDS_MARGIN = 1e-6
# Each of its y axes spans this multiple of its data's range, which keeps the risk curve above the prior.
Y_RANGE_RATIO = 2.6
# The margin above the risk curve, as a fraction of its range.
TOP_MARGIN = 0.1
# The range of a constant risk curve is taken as this fraction of the risk.
MIN_RELATIVE_RANGE = 0.05
MAX_LARGE_MARKERS = 40
# If the maximum risk is over this many times the median, the y axis is logarithmic.
MAX_LINEAR_RATIO = 100.0


def plot_risk(
    rules: RuleLike | Sequence[RuleLike] | Mapping[Any, RuleLike],
    experiment: Experiment,
    loss: LossLike,
    theta: Numbers | None = None,
    transform: Transform | None = None,
    random_seed: Seed = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the risk curves of several rules. A simulated curve has a band of two standard errors.

    Parameters
    ----------
    rules : dict, list or one rule
        A dict maps labels to rules.
    experiment, loss, transform, random_seed
        As for ``risk``.
    theta : array, optional
        By default, [0, 1] for a rate, and otherwise a few standard errors about zero, or about the point that a
        linear rule shrinks to. Vectors are plotted by their Euclidean norm.
    ax : matplotlib Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib Axes
    """
    if isinstance(rules, Mapping):
        named_rules = list(rules.items())
    else:
        rule_list = rules if isinstance(rules, Sequence) else [rules]
        named_rules = [(getattr(rule, "name", f"rule {number}"), rule) for number, rule in enumerate(rule_list, 1)]
    experiment = read_experiment(experiment)
    if theta is None:
        are_exact = all(is_exact(rule, experiment) for _, rule in named_rules)
        theta = experiment.build_plot_grid(EXACT_POINT_COUNT if are_exact else SIMULATED_POINT_COUNT)
        theta = _cover_shrinkage_targets(theta, [rule for _, rule in named_rules if transform is None])
    points = experiment.read_theta(theta)[0]
    x = points if points.ndim == 1 else np.linalg.norm(points, axis=1)
    order = np.argsort(x)
    seed = int(np.random.default_rng(random_seed).integers(2**63))  # common random numbers for all rules
    ax = ax or create_axes()
    finite_risks: list[float] = []
    for index, (name, rule) in enumerate(named_rules):
        result = risk(rule, experiment, loss, points[order], transform, seed)
        value, error = np.asarray(result.value), 2 * np.asarray(result.mcse)
        style = get_curve_style(index)
        suffix = "" if np.isfinite(value).all() else " (infinite where not drawn)"
        ax.plot(x[order], value, **style, label=escape_label(name) + suffix)
        finite_risks.extend(value[np.isfinite(value)])
        if error.any():
            ax.fill_between(x[order], value - error, value + error, color=style["color"], alpha=0.2, lw=0)
    if min(finite_risks, default=0) > 0 and max(finite_risks) > MAX_LINEAR_RATIO * np.median(finite_risks):
        ax.set_yscale("log")
    return annotate_axes(ax, "theta" if points.ndim == 1 else "norm of theta", "risk")


def _cover_shrinkage_targets(theta: Array, rules: list[RuleLike]) -> Array:
    """Shift and extend a grid about zero to cover the target of each linear shrinkage rule, where its risk is least."""
    if theta.ndim > 1 or theta.min() >= 0:
        return theta
    probes = np.array([theta.min(), 0, theta.max()])
    targets = []
    for low, middle, high in (rule(probes) for rule in rules if isinstance(rule, Rule)):
        slope = (high - low) / np.ptp(probes)
        if np.isclose(high - middle, middle - low) and slope < 1 and not np.isclose(slope, 1):
            targets.append(middle / (1 - slope))
    return np.linspace(min(targets, default=0) + theta.min(), max(targets, default=0) + theta.max(), len(theta))


def plot_minimax(result: Minimax, ax: "Axes | None" = None) -> "Axes":
    """Draw a minimax rule's risk curve, with the least favourable prior under it.

    Parameters
    ----------
    result : Minimax
        What ``minimax`` returned.
    ax : matplotlib Axes, optional
        Where to draw. The prior gets a second vertical axis.

    Returns
    -------
    matplotlib Axes
    """
    if not isinstance(result, Minimax):
        raise TypeError(f"plot_minimax needs the result of minimax(), not {type(result).__name__}.")
    low, high = result.bounds
    fractions = np.linspace(0, 1, MINIMAX_POINT_COUNT).clip(BOUNDS_MARGIN, 1 - BOUNDS_MARGIN)
    theta = low + (high - low) * fractions if np.isfinite(low) else None
    ax = plot_risk(
        {"risk of the minimax rule": result.rule}, result.experiment, result.loss, theta, random_seed=0, ax=ax
    )
    min_risk = np.asarray(ax.lines[-1].get_ydata()).min()
    ax.axhline(result.lower, color=GREY, ls=":", label=f"Bayes risk of the prior, {result.lower:.5g}")
    if theta is not None and isinstance(result.prior, Distribution):  # without bounds, the prior is flat
        _draw_prior(result.prior.marginals, theta[1:-1], ax.twinx())
        ax.plot([], [], color=ORANGE, label="least favourable prior")
    risk_range = max(result.upper - min_risk, MIN_RELATIVE_RANGE * abs(result.upper))
    ax.set_ylim(result.upper - Y_RANGE_RATIO * risk_range, result.upper + TOP_MARGIN * risk_range)
    min_tick, max_tick = max(min_risk - risk_range / 2, 0), result.upper + risk_range / 2
    ax.set_yticks([tick for tick in ax.get_yticks() if min_tick <= tick <= max_tick])
    return annotate_axes(ax, ax.get_xlabel(), "risk")


def _draw_prior(prior: Marginals, theta: Array, ax: "Axes") -> None:
    """Draw the masses of a discrete ``prior``, or the density of a continuous one at ``theta``."""
    if isinstance(prior, Countable):
        (atoms,), (values,) = prior.enumerate_atoms()
        label = "prior mass"
        ax.vlines(atoms, 0, values, color=ORANGE)
        ax.plot(atoms, values, "o", ms=4 if len(values) < MAX_LARGE_MARKERS else 1, color=ORANGE)
    else:
        values = np.exp(prior.logpdf(theta))
        label = "prior density"
        ax.fill_between(theta, values, color=ORANGE, alpha=0.6, lw=0)
    ax.set(ylim=(0, Y_RANGE_RATIO * values.max()), ylabel=label)
