"""Plot the posterior expected loss as a function of the action."""

from typing import TYPE_CHECKING

import numpy as np

from bayesrule._types import Bounds, Numbers, Seed, Transform
from bayesrule.decision.bounds import read_action_bounds
from bayesrule.decision.estimate import ElementwiseProblem, bayes_estimate
from bayesrule.decision.losses.base import LossLike, read_loss
from bayesrule.decision.sources.source import Source, read_source
from bayesrule.numerics.chunking import select_probe_indices
from bayesrule.plots.style import (
    Coords,
    annotate_axes,
    create_axes,
    escape_label,
    format_number,
    get_curve_style,
    select_coords,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CURVES = 8
CURVE_POINT_COUNT = 121
# A curve extends this fraction of the range of theta to each side of its minimum.
CURVE_HALF_WIDTH = 0.6
# Integer actions get markers if there are fewer than this.
MAX_MARKERS = 60


def plot_expected_loss(
    source: Source,
    loss: LossLike,
    var_name: str | None = None,
    transform: Transform | None = None,
    bounds: Bounds | None = None,
    integer: bool = False,
    random_seed: Seed = None,
    ax: "Axes | None" = None,
    args: tuple[Numbers, ...] = (),
    coords: Coords | None = None,
) -> "Axes":
    """Draw the expected loss against the action, with its minimum and two standard errors of that.

    Of more than eight elements, eight are drawn, from the lowest Bayes action to the highest.

    Parameters
    ----------
    source, loss, var_name, transform, bounds, integer, random_seed, args
        As for ``bayes_estimate``, with an elementwise loss.
    ax : matplotlib Axes, optional
        Where to draw.
    coords : dict, optional
        The elements to show, by dimension, such as ``{"school": ["A"]}``.

    Returns
    -------
    matplotlib Axes
    """
    loss_object = read_loss(loss, args)
    if loss_object.action_shape or not loss_object.is_elementwise:
        raise TypeError(
            f"plot_expected_loss needs an elementwise loss with a scalar action, not {type(loss).__name__}."
        )
    seed = int(np.random.default_rng(random_seed).integers(2**63))  # the curve and its minimum use the same draws
    estimate = bayes_estimate(source, loss, var_name, transform, bounds, integer, random_seed=seed, args=args)
    action, min_loss, mcse = map(np.ravel, (estimate.action, estimate.expected_loss, estimate.mcse))
    posterior = read_source(source, var_name)
    problem = ElementwiseProblem.from_source(posterior, loss_object, transform, "auto", seed)
    axes = problem.axes
    estimand = posterior.name if transform is None or not posterior.name else f"transform({posterior.name})"
    selected = select_coords(axes, coords).index
    plotted = selected
    if len(selected) > MAX_CURVES:
        plotted = selected[np.argsort(action[selected])][select_probe_indices(len(selected), MAX_CURVES)]
    names = axes.format_element_names(estimand) if estimand else axes.format_subscripts()
    limits = read_action_bounds(bounds, axes, integer)
    ax = ax or create_axes()
    for index, element in enumerate(plotted):
        half_width = CURVE_HALF_WIDTH * problem.compute_bulk_range(element) or abs(action[element]) or 1.0
        grid = action[element] + half_width * np.linspace(-1, 1, CURVE_POINT_COUNT)
        grid = np.unique(limits.take(np.array([element])).project_actions(grid[None]))
        ax.plot(
            grid,
            problem.compute_loss_curve(element, grid),
            **get_curve_style(index),
            marker="." if integer and len(grid) < MAX_MARKERS else None,
            label=escape_label(names[element] if axes.dims else "expected loss"),
        )
    label = "Bayes action"
    if len(plotted) == 1:
        label += f" {format_number(action[plotted[0]], problem.compute_bulk_range(plotted[0]) / 10)}"
    if mcse.any():
        label += " ± 2 mcse"
    error = 2 * mcse[plotted] if mcse.any() else None
    ax.errorbar(action[plotted], min_loss[plotted], xerr=error, fmt="o", color="black", capsize=3, ms=5, label=label)
    title = (
        f"{len(plotted)} of {len(selected):,} elements; select others with coords="
        if len(plotted) < len(selected)
        else ""
    )
    return annotate_axes(ax, f"action for {estimand}" if estimand else "action", "posterior expected loss", title)
