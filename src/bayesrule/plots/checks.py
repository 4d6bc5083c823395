"""Plots of one check, and of the verdicts on several samplers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.checking.check import check_named_posterior, read_draws
from bayesrule.checking.result import CheckResult
from bayesrule.checking.suite.validation import ValidationResult
from bayesrule.inputs.draws import DrawsLike
from bayesrule.models.named import NamedPosterior
from bayesrule.plots.style import (
    GREY,
    ORANGE,
    RED,
    SKY,
    Coords,
    annotate_axes,
    create_axes,
    escape_label,
    get_curve_style,
    label_rows,
    select_coords,
)
from bayesrule.recognition.entry import Model, read_model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each verdict has a marker as well as a colour.
VERDICT_STYLES = {"pass": ("o", SKY), "fail": ("X", RED), "inconclusive": ("^", ORANGE), "error": ("s", "black")}
DEFAULT_VERDICT_STYLE = ("_", GREY)
# The rotated names of the targets take about as much height as this many rows.
TARGET_LABEL_ROWS = 3


def plot_check(
    result: CheckResult | DrawsLike, model: Model | None = None, ax: "Axes | None" = None, coords: Coords | None = None
) -> "Axes":
    """Plot the empirical CDF of the draws minus the exact CDF, for the six worst elements.

    The band accounts for autocorrelation. It is that of the most autocorrelated element shown, at the check's
    false-alarm rate.

    Parameters
    ----------
    result : CheckResult, or draws
        What ``check`` returned. Draws are checked first, against ``model``.
    model : ConjugateModel or pm.Model, optional
        Needed only with draws.
    ax : matplotlib Axes, optional
        Where to draw.
    coords : dict, optional
        The elements to show, by dimension. It needs the draws, since a result stores only the worst curves.

    Returns
    -------
    matplotlib Axes
    """
    element_names = None
    if isinstance(result, CheckResult):
        if coords:
            raise TypeError("A result stores only its worst curves. Call plot_check(draws, model, coords=...).")
    elif model is None:
        raise TypeError("plot_check needs the result of check(), or draws and the model to check them against.")
    else:
        named_posterior = read_model(model)
        element_names = _select_element_names(named_posterior, result, coords) if coords else None
        result = check_named_posterior(result, named_posterior, plotted_names=element_names)
    if not result.departures:
        raise ValueError(f"These draws have no CDF to plot. {' '.join(result.findings) or 'Select a free variable.'}")
    ax = ax or create_axes()
    curves = list(result.departures.values())
    levels = curves[0].levels
    band: Array = np.max([curve.band for curve in curves], axis=0)
    for index, (name, curve) in enumerate(result.departures.items()):
        ax.plot(levels, curve.deviation, **get_curve_style(index), label=escape_label(name))
    ax.fill_between(levels, -band, band, color=GREY, alpha=0.15, lw=0, label="range for correct draws")
    ax.axhline(0, color=GREY, lw=0.5)
    element_count = len(result.table) if element_names is None else result.table.index.isin(element_names).sum()
    verdict = f"check{' of the full model' if coords else ''}: {result.verdict} (p = {result.p_value:.2g})"
    omission_note = f"The worst {len(curves)} of {element_count:,} elements" if len(curves) < element_count else ""
    return annotate_axes(ax, "exact CDF", "CDF of the draws − exact CDF", verdict, omission_note)


def _select_element_names(model: NamedPosterior, draws: DrawsLike, coords: Coords) -> set[str]:
    """Return the names of the elements at ``coords``, in every variable that has all of those dimensions."""
    axes_by_name = {
        name: variable.axes for name, variable in model.variables.items() if set(coords) <= set(variable.axes.dims)
    }
    if not axes_by_name:
        dims = {dim for variable in model.variables.values() for dim in variable.axes.dims}
        raise ValueError(
            f"No variable has the dimensions {format_items(coords)}. The model has {format_items(sorted(dims))}."
        )
    source = read_draws(draws, model, model.var_names[0])
    # The draws may have labels that the model lacks.
    for name in axes_by_name.keys() & model.select_spanning_names(source.variables) & source.variables.keys():
        variables, _ = source.read_variables({name: axes_by_name[name]})
        axes_by_name[name] = variables[name].axes
    return {
        element_name
        for name, axes in axes_by_name.items()
        for element_name in np.array(axes.format_element_names(name))[select_coords(axes, coords).index].tolist()
    }


def plot_scoreboard(results: Mapping[Any, ValidationResult | pd.DataFrame], ax: "Axes | None" = None) -> "Axes":
    """Draw a grid of verdicts, with a row for each sampler and a column for each target.

    Parameters
    ----------
    results : dict
        For each sampler's name, what ``validate_sampler`` returned, or its ``table``.
    ax : matplotlib Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib Axes
    """
    tables: list[Any] = (
        [getattr(result, "table", result) for result in results.values()] if isinstance(results, Mapping) else []
    )
    if not tables or not all(isinstance(table, pd.DataFrame) and "verdict" in table for table in tables):
        raise TypeError('plot_scoreboard needs a dict of results by name, such as {"mine": validate_sampler(mine)}.')
    ax = ax or create_axes(len(tables) + TARGET_LABEL_ROWS)
    grid = pd.concat([table["verdict"] for table in tables], axis=1, sort=False).T
    verdicts = pd.Series(grid.to_numpy().ravel()).dropna().unique()
    standard_verdicts = [verdict for verdict in VERDICT_STYLES if verdict in verdicts]
    for verdict in dict.fromkeys([*standard_verdicts, *verdicts]):
        rows, columns = np.nonzero(grid.eq(verdict).to_numpy())
        marker, colour = VERDICT_STYLES.get(verdict, DEFAULT_VERDICT_STYLE)
        ax.plot(columns, rows, marker, color=colour, ms=9, label=escape_label(verdict))
    ax.set_xticks(
        range(grid.shape[1]), list(map(escape_label, grid.columns)), rotation=45, ha="right", rotation_mode="anchor"
    )
    ax.set_xlim(-0.6, grid.shape[1] - 0.4)
    label_rows(ax, list(results))
    return annotate_axes(ax, "target", "sampler")
