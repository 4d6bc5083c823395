"""Colours, labels, legends and element selection that all the plots use."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrule.inputs.axes import Axes as LabelledAxes
from bayesrule.inputs.selection import Selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Labels by dimension, as ArviZ takes them.
type Coords = Mapping[str, object]

# The Okabe-Ito palette, which colour-blind readers can distinguish. Line styles distinguish curves in print.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#666666")
BLUE, RED, GREEN, ORANGE, PINK, SKY, GREY = PALETTE
LINE_STYLES = ("-", "--", "-.", ":")
# With more rows, their labels overlap.
MAX_LABELLED_ROWS = 30
# A longer row label is truncated in the middle.
MAX_LABEL_LENGTH = 30
# The size of a new figure, and the height of each labelled row and of the margins around the rows, in inches.
FIGURE_WIDTH, FIGURE_HEIGHT = 7.0, 4.2
ROW_HEIGHT, MARGIN_HEIGHT = 0.3, 1.6
MAX_LEGEND_COLUMNS = 4
# These are fractions of the axes. The width is under 1 because a layout may shrink the axes when others are filled.
MAX_LEGEND_WIDTH, MAX_LEGEND_HEIGHT = 0.85, 0.7
LEGEND_PADDING = 0.03


def create_axes(row_count: int | None = None) -> "Axes":
    """Return the axes of a new figure, which is tall enough for ``row_count`` labelled rows if that is given."""
    import matplotlib.pyplot as plt

    height = FIGURE_HEIGHT if row_count is None else MARGIN_HEIGHT + ROW_HEIGHT * (row_count + 1)
    return plt.subplots(figsize=(FIGURE_WIDTH, height), layout="constrained")[1]


def select_coords(axes: LabelledAxes, coords: Coords | None) -> Selection:
    """Return the elements of ``axes`` that have the labels ``coords``, or all of them if it is None."""
    if not isinstance(coords, Mapping | None):
        raise TypeError('coords must be a dict of labels by dimension, such as {"group": ["A", "B"]}.')
    return Selection.from_labels(axes, coords or {})


def get_curve_style(index: int) -> dict[str, Any]:
    return {"color": PALETTE[index % len(PALETTE)], "linestyle": LINE_STYLES[index % len(LINE_STYLES)]}


def escape_label(label: Any) -> str:
    """Return ``label`` as literal text. matplotlib parses "$" as mathematics, and hides labels that start with "_"."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def format_number(value: float, scale: float) -> str:
    """Return ``value`` with enough significant digits to resolve a tenth of ``scale``, and at least three."""
    magnitude = np.log10(abs(value) / scale) if value and 0 < scale < np.inf else 0
    digit_count = int(np.clip(np.ceil(magnitude) + 2, 3, np.finfo(float).precision))
    if 1e-4 < abs(value) < 1e9:
        return np.format_float_positional(value, digit_count, fractional=False, trim="-")
    return f"{value:.{digit_count}g}"


def truncate_label(label: Any) -> str:
    """Return ``label`` without its middle if it is too long. Long labels often differ only in a prefix or a suffix."""
    text = str(label)
    half_length = MAX_LABEL_LENGTH // 2
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[:half_length]}…{text[1 - half_length :]}"


def label_rows(ax: "Axes", labels: list[Any], annotations: list[str] | None = None) -> None:
    """Label rows 0, 1, ... from the top, and write any ``annotations`` in a column on the right."""
    rows = range(len(labels))
    ax.set_yticks(rows, [escape_label(truncate_label(label)) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    if annotations is not None:
        right_axis = ax.secondary_yaxis("right")
        right_axis.set_yticks(rows, annotations, fontsize="small")
        right_axis.tick_params(length=0)


def annotate_axes(ax: "Axes", xlabel: str, ylabel: str, *notes: str) -> "Axes":
    """Add the axis labels, a title with one line per nonempty note, and a legend. Return ``ax``."""
    ax.set(xlabel=escape_label(xlabel), ylabel=escape_label(ylabel))
    if any(notes):
        ax.set_title(escape_label("\n".join(filter(None, notes))), fontsize="medium")
    if ax.get_legend_handles_labels()[0]:
        _add_legend(ax)
    return ax


def _add_legend(ax: "Axes") -> None:
    """Add a legend at the top of the axes, and extend the y limit so that it covers no data and no label."""
    if (layout := ax.figure.get_layout_engine()) is not None:
        layout.execute(ax.figure)  # type: ignore[arg-type]
    for font_size, column_count in itertools.product(("small", "xx-small"), range(MAX_LEGEND_COLUMNS, 0, -1)):
        legend = ax.legend(framealpha=1, edgecolor="none", fontsize=font_size, loc="upper center", ncols=column_count)
        box = legend.get_window_extent().transformed(ax.transAxes.inverted())
        if box.width < MAX_LEGEND_WIDTH:
            break
    legend_height = min(1 - box.y0 + LEGEND_PADDING, MAX_LEGEND_HEIGHT)
    axes_to_data = ax.transAxes + ax.transData.inverted()  # also correct for a logarithmic axis
    _, top = axes_to_data.transform((0, 1 / (1 - legend_height)))
    # auto=None keeps autoscaling on for artists that the user adds later.
    ax.set_ylim(ax.get_ylim()[0], top, auto=None)
