"""Plot many elements, or regression coefficients, as medians with intervals (a forest plot)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.plots.layers import INTERVAL_LEVELS, Layers
from bayesrule.plots.style import (
    BLUE,
    GREY,
    MAX_LABELLED_ROWS,
    ORANGE,
    annotate_axes,
    create_axes,
    format_number,
    label_rows,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Elements whose magnitudes differ by more than this factor are unreadable on one linear axis.
MAX_MAGNITUDE_RATIO = 20.0
# The x limits may extend by this fraction of the posteriors' range on each side, to include a prior or zero.
MAX_MARGIN = 0.5
# Priors that span most of the axis are drawn only if one is at most this many times as wide as its posterior.
MAX_PRIOR_WIDTH_RATIO = 3.0
# A logarithmic axis ends at this multiple of the smallest upper endpoint, since a lower endpoint may be 1e-100.
LOG_AXIS_MIN_RATIO = 1e-3


@dataclass(frozen=True)
class _LayerStyle:
    """``row_offset`` shifts a layer within a row. ``band_opacity`` is for unlabelled rows, where None means dots."""

    label: str
    colour: str
    row_offset: float
    band_opacity: float | None


PRIOR_STYLE = _LayerStyle("prior", GREY, -0.22, 0.15)
POSTERIOR_STYLE = _LayerStyle("exact posterior", BLUE, 0, 0.3)
DRAWS_STYLE = _LayerStyle("draws", ORANGE, 0.22, None)


@dataclass(frozen=True, eq=False)
class _Scale:
    """The x scale. ``magnitudes`` (element,) are the largest absolute endpoints, by which "per row" divides values."""

    kind: Literal["linear", "log", "symlog", "per row"]
    magnitudes: Array

    @classmethod
    def from_layers(cls, layers: Layers, force_linear: bool) -> _Scale:
        magnitudes = np.abs(layers.intervals).max(axis=0)
        is_labelled = len(layers) <= MAX_LABELLED_ROWS
        # Among many unlabelled rows a few unreadable ones are acceptable, so compare with the median.
        reference = magnitudes[magnitudes > 0].min(initial=np.inf) if is_labelled else np.median(magnitudes)
        if force_linear or not magnitudes.max() > MAX_MAGNITUDE_RATIO * reference > 0:
            return cls("linear", magnitudes)
        if not layers.may_be_negative:
            return cls("log", magnitudes)
        return cls("per row" if is_labelled else "symlog", magnitudes)

    def to_positions(self, values: Array) -> Array:
        """Return the x coordinates of ``values`` (level, element). A logarithmic axis clips very small values."""
        if self.kind == "log":
            return np.maximum(values, LOG_AXIS_MIN_RATIO * self.magnitudes.min())
        return values / np.where(self.magnitudes > 0, self.magnitudes, 1) if self.kind == "per row" else values

    def configure_axis(self, ax: "Axes") -> None:
        if self.kind == "per row":
            ax.set_xticks([0])
        elif self.kind == "symlog":
            ax.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(np.median(self.magnitudes))))
        elif self.kind == "log":
            ax.set_xscale("log")


def draw_intervals(layers: Layers, ax: "Axes | None", force_linear: bool) -> "Axes":
    """Draw a labelled row per element, or a band if there are many. ``force_linear`` keeps one linear axis."""
    is_labelled = len(layers) <= MAX_LABELLED_ROWS
    ax = ax or create_axes(len(layers) if is_labelled else None)
    scale = _Scale.from_layers(layers, force_linear)
    logger.debug("Intervals use a %s scale, for magnitudes up to %g", scale.kind, scale.magnitudes.max())
    posterior = scale.to_positions(layers.intervals)
    positions_by_style = {POSTERIOR_STYLE: posterior}
    if (draw_quantiles := layers.compute_draw_quantiles(INTERVAL_LEVELS)) is not None:
        positions_by_style[DRAWS_STYLE] = scale.to_positions(draw_quantiles)
    needs_zero = layers.may_be_negative and (layers.is_coefficient or scale.kind != "linear")
    required = np.append(list(positions_by_style.values()), [0.0] * needs_zero)
    left, right = required.min() - MAX_MARGIN * np.ptp(required), required.max() + MAX_MARGIN * np.ptp(required)

    notes = []
    if layers.prior_intervals is not None:
        prior = scale.to_positions(layers.prior_intervals)
        is_visible = _is_prior_narrow(prior, posterior, scale) & (left <= prior[0]) & (prior[-1] <= right)
        if is_visible.any():
            positions_by_style = {PRIOR_STYLE: np.where(is_visible, prior, np.nan), **positions_by_style}
        notes.append(layers.describe_omitted_priors(~is_visible))
    if scale.kind == "log" and (posterior != layers.intervals).any():
        notes.append(f"Values under {posterior.min():.2g} are clipped to it")
    order = np.arange(len(layers)) if is_labelled else np.argsort(posterior[1])
    for style, positions in positions_by_style.items():
        (_draw_rows if is_labelled else _draw_band)(ax, positions[:, order], style)
    if layers.may_be_negative and left <= 0 <= right:
        ax.axvline(0, color="black", lw=0.6, zorder=0)
    scale.configure_axis(ax)
    return _label_intervals(ax, layers, scale, notes)


def _is_prior_narrow(prior: Array, posterior: Array, scale: _Scale) -> Array:
    """Return whether each prior is narrow enough to draw. On a linear axis, the result is one value for all."""
    has_similar_width = np.ptp(prior, axis=0) <= MAX_PRIOR_WIDTH_RATIO * np.ptp(posterior, axis=0)
    if scale.kind in ("log", "symlog"):
        return has_similar_width
    return (has_similar_width | (np.ptp(prior, axis=0) <= MAX_MARGIN * np.ptp(posterior))).any()


def _label_intervals(ax: "Axes", layers: Layers, scale: _Scale, notes: list[str]) -> "Axes":
    xlabel, ylabel = f"{layers.name}: median and 95% interval", ", ".join(layers.dims)
    if len(layers) > MAX_LABELLED_ROWS:
        ax.set_yticks([])
        ylabel += f": all {len(layers):,}, in order of median"
    elif scale.kind == "per row":
        rows = ([format_number(value, np.ptp(quantiles)) for value in quantiles] for quantiles in layers.intervals.T)
        label_rows(ax, layers.labels, [f"{median}  ({lower} to {upper})" for lower, median, upper in rows])
        xlabel += ", each row on its own scale"
    else:
        label_rows(ax, layers.labels)
    return annotate_axes(ax, xlabel, ylabel, *notes)


def _draw_rows(ax: "Axes", positions: Array, style: _LayerStyle) -> None:
    lower, median, upper = positions
    rows = np.arange(len(median)) + style.row_offset
    ax.hlines(rows, lower, upper, color=style.colour)
    ax.plot(median, rows, "o", ms=4, color=style.colour, label=style.label)


def _draw_band(ax: "Axes", positions: Array, style: _LayerStyle) -> None:
    lower, median, upper = positions
    rows = np.arange(len(median))
    if style.band_opacity is None:
        ax.plot(positions.ravel(), np.tile(rows, len(positions)), ".", ms=1.5, color=style.colour, label=style.label)
    else:
        ax.fill_betweenx(rows, lower, upper, color=style.colour, alpha=style.band_opacity, lw=0, step="mid")
        ax.plot(median, rows, color=style.colour, lw=1.2, label=style.label, zorder=3)
