"""Plots of a comparison of groups, and of a choice among actions."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.decision.choice.decide import Decision
from bayesrule.decision.groups.comparison import GroupComparison
from bayesrule.inputs.axes import Axes as LabelledAxes
from bayesrule.plots.style import (
    BLUE,
    GREY,
    MAX_LABELLED_ROWS,
    SKY,
    Coords,
    annotate_axes,
    create_axes,
    label_rows,
    select_coords,
    truncate_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BAR_HEIGHT = 0.6


def plot_groups(
    result: GroupComparison, show: str | None = None, ax: "Axes | None" = None, coords: Coords | None = None
) -> "Axes":
    """Draw each group's difference or lift against the baseline, or its probability of being best.

    Of more than 30 groups, those with the least expected regret are drawn.

    Parameters
    ----------
    result : GroupComparison
        What ``compare_groups`` returned.
    show : {"difference", "lift", "prob_best"}, optional
        By default the difference or, with no baseline, the probability.
    ax : matplotlib Axes, optional
        Where to draw.
    coords : dict, optional
        The groups to show, such as ``{"group": ["A", "B"]}``.

    Returns
    -------
    matplotlib Axes
    """
    if not isinstance(result, GroupComparison):
        raise TypeError(f"plot_groups needs the result of compare_groups(), not {type(result).__name__}.")
    options = [name for name in ("difference", "lift", "prob_best") if name in result.table]
    show = show or options[0]
    if show not in options:
        reason = "The others need a baseline." if result.baseline is None else " ".join(result.notes)
        raise ValueError(f"show must be one of {format_items(options)} for this result, not {show!r}. {reason}")
    groups = result.table.index
    selected = select_coords(LabelledAxes.from_dim(str(groups.name), len(groups), groups), coords).index
    best_rows, title = _select_best_rows(result.table.iloc[selected], "expected_regret", "groups")
    rows = selected[best_rows]
    table = result.table.iloc[rows]
    ax = ax or create_axes(len(rows))
    if show == "prob_best":
        _draw_bars(ax, table["prob_best"].to_numpy(), result.mcse["prob_best"].to_numpy()[rows], BLUE)
        label_rows(ax, list(table.index), [f"expected regret {regret:.2g}" for regret in table["expected_regret"]])
        xlabel = f"probability of being the {result.best}"
    else:
        ax.axvline(0, color="black", lw=0.6)
        ax.hlines(range(len(rows)), table[f"{show}_lower"], table[f"{show}_upper"], color=BLUE)
        ax.plot(table[show], range(len(rows)), "o", color=BLUE)
        is_baseline = table["prob_beats_baseline"].isna()
        labels = [f"{group} (baseline)" if flag else group for group, flag in is_baseline.items()]
        label_rows(ax, labels, list(map(_format_prob_best, table["prob_best"])))
        relation, statistic = ("lift over", "median") if show == "lift" else ("difference from", "mean")
        xlabel = f"{relation} {truncate_label(result.baseline)}\n{statistic} and {100 * result.prob:g}% interval"
    if show != "difference":
        from matplotlib.ticker import PercentFormatter

        ax.xaxis.set_major_formatter(PercentFormatter(1))
    return annotate_axes(ax, xlabel, str(groups.name), title)


def plot_decision(result: Decision, ax: "Axes | None" = None) -> "Axes":
    """Draw each action's regret: its expected loss minus that of the best action.

    Of more than 30 actions, the best are drawn.

    Parameters
    ----------
    result : Decision
        What ``decide`` returned.
    ax : matplotlib Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib Axes
    """
    if not isinstance(result, Decision):
        raise TypeError(f"plot_decision needs the result of decide(), not {type(result).__name__}.")
    rows, title = _select_best_rows(result.table, "regret", "actions")
    table = result.table.iloc[rows]
    ax = ax or create_axes(len(rows))
    regret = table["regret"].to_numpy()
    _draw_bars(ax, np.where(np.isfinite(regret), regret, np.nan), table["regret_mcse"].to_numpy(), SKY)
    for row in np.flatnonzero(np.isinf(regret)).tolist():
        ax.text(0, row, " infinite", va="center", color=GREY)
    label = "chosen, but not separable from the runner-up" if result.too_close else "chosen"
    ax.plot(0, regret.argmin(), "D", color=BLUE, clip_on=False, zorder=3, label=label)
    label_rows(ax, list(table.index), list(map(_format_prob_best, table["prob_best"])))
    return annotate_axes(ax, "regret: extra expected loss", "action", title)


def _select_best_rows(table: pd.DataFrame, regret_column: str, row_noun: str) -> tuple[Array, str]:
    """Return the sorted indices of the MAX_LABELLED_ROWS rows with the least regret, and a note if any are omitted."""
    ranking = np.lexsort((-table["prob_best"].to_numpy(), table[regret_column].to_numpy()))
    rows = np.sort(ranking[:MAX_LABELLED_ROWS])
    return rows, f"The best {len(rows)} of {len(table):,} {row_noun}" if len(rows) < len(table) else ""


def _draw_bars(ax: "Axes", values: Array, mcse: Array, colour: str) -> None:
    rows = np.arange(len(values))
    ax.barh(rows, values, BAR_HEIGHT, color=colour)
    if mcse.any():
        ax.errorbar(values, rows, xerr=2 * mcse, fmt="none", color="black", capsize=2, lw=1, label="± 2 mcse")
    ax.set_xlim(left=0)


def _format_prob_best(probability: float) -> str:
    """Return an annotation. A probability that rounds to 0% or 100% is shown as a bound, since it is not certain."""
    if probability < 0.005:
        return "P(best) < 1%"
    return "P(best) > 99%" if probability > 0.995 else f"P(best) = {probability:.0%}"
