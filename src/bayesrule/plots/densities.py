"""Plot a few elements as overlaid densities, with histograms of any draws."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrule._types import Array
from bayesrule.plots.layers import Layers
from bayesrule.plots.style import GREY, ORANGE, annotate_axes, create_axes, escape_label, get_curve_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Overlaid curves are unreadable if there are more, or if their joint range is over this multiple of the narrowest.
MAX_OVERLAID_CURVES = 5
MAX_RANGE_RATIO = 15.0
# A curve omits this probability in each tail, and a long tail is truncated at this many interquartile ranges.
OMITTED_TAIL = 0.001
MAX_TAIL_LENGTH = 6.0
# The x limits extend beyond the curves by this fraction of their range.
MARGIN = 0.15
CURVE_POINT_COUNT = 400
BIN_COUNT = 50
# A prior whose density stays under this fraction of the posterior's maximum would coincide with the x axis.
MIN_VISIBLE_DENSITY = 0.05
# A density may be unbounded, so the y limit is at most this multiple of its largest value at a decile.
MAX_DENSITY_RATIO = 4.0
# Draws outside the histograms get a note if their count exceeds this multiple of the expected count by this offset.
OUTLIER_RATIO, OUTLIER_OFFSET = 2.0, 5


def can_overlay_densities(layers: Layers) -> bool:
    lower, _, upper = layers.intervals
    has_similar_scales = upper.max() - lower.min() < MAX_RANGE_RATIO * (upper - lower).min()
    return len(layers) == 1 or (len(layers) <= MAX_OVERLAID_CURVES and has_similar_scales and not layers.is_coefficient)


def draw_densities(layers: Layers, ax: "Axes | None") -> "Axes":
    ax = ax or create_axes()
    posterior = layers.posterior
    is_scalar = len(layers) == 1
    lows, highs = _find_ranges(layers)
    x = _build_grid(layers, lows.min(), highs.max())
    densities = np.exp(posterior.logpdf(x[:, None]))
    decile_densities = np.exp(posterior.logpdf(posterior.ppf(np.linspace(0.1, 0.9, 9)[:, None])))
    y_limit = MAX_DENSITY_RATIO * (decile_densities if posterior.point_masses is None else densities).max() or 1.0
    prior_note = _draw_priors(ax, layers, x, max_density=min(densities.max(), y_limit))
    for element, name in enumerate(layers.element_names):
        style = get_curve_style(element)
        ax.plot(x, densities[:, element], **style, label="exact posterior" if is_scalar else escape_label(name))
        if layers.draws is not None:
            edges = _choose_bin_edges(layers, element, lows[element], highs[element])
            counts, _ = np.histogram(layers.draws[:, element], edges, weights=_get_histogram_weights(layers, element))
            fill_style: dict[str, Any] = (
                {"color": ORANGE, "alpha": 0.5, "label": "draws"}
                if is_scalar
                else {"color": style["color"], "alpha": 0.2}
            )
            ax.stairs(counts / len(layers.draws) / np.diff(edges), edges, fill=True, **fill_style)
    if layers.draws is not None and not is_scalar:
        ax.fill_between([], [], color=GREY, alpha=0.3, lw=0, label="draws")  # one legend entry for all histograms
    if layers.may_be_negative and x[0] < 0 < x[-1]:
        ax.axvline(0, color="black", lw=0.6, zorder=0)
    is_clipped = densities.max() > y_limit
    ax.set_ylim(0, y_limit if is_clipped else None, auto=False if is_clipped else None)
    return annotate_axes(
        ax,
        layers.element_names[0] if is_scalar else layers.name,
        "density",
        prior_note,
        _describe_outliers(layers, lows, highs),
        _draw_point_masses(ax, layers),
    )


def _get_histogram_weights(layers: Layers, element: int) -> Array | None:
    """Return the weights of the draws in a histogram. A draw at a point mass has a weight of 0."""
    if (point_masses := layers.posterior.point_masses) is None or layers.draws is None:
        return layers.weights
    is_continuous = ~np.isin(layers.draws[:, element], point_masses.points[element])
    return is_continuous * (1.0 if layers.weights is None else layers.weights)


def _draw_point_masses(ax: "Axes", layers: Layers) -> str:
    """Mark each point mass with a vertical line, and return a note that gives their probabilities."""
    if (point_masses := layers.posterior.point_masses) is None:
        return ""
    notes = []
    for element, name in enumerate(layers.element_names):
        points, masses = point_masses.points[element], point_masses.masses[element]
        for point in np.unique(points[masses > 0]):
            ax.axvline(point, color=get_curve_style(element)["color"], lw=3)
            notes.append(f"P({name} = {point:g}) = {masses[points == point].sum():.3g}")
    return ", ".join(notes)


def _build_level_grid(count: int) -> Array:
    """Return a column of ``count`` evenly spaced probabilities that span a curve."""
    return np.linspace(OMITTED_TAIL, 1 - OMITTED_TAIL, count)[:, None]


def _find_ranges(layers: Layers) -> tuple[Array, Array]:
    """Return the lower and upper limits (element,) that cover the posterior and the central 98% of the draws."""
    low, first_quartile, third_quartile, high = layers.posterior.ppf(
        np.array([OMITTED_TAIL, 0.25, 0.75, 1 - OMITTED_TAIL])[:, None]
    )
    if not layers.posterior.may_be_multimodal:  # truncate a long tail, but never a second mode
        max_length = MAX_TAIL_LENGTH * (third_quartile - first_quartile)
        low, high = np.maximum(low, first_quartile - max_length), np.minimum(high, third_quartile + max_length)
    if (draw_quantiles := layers.compute_draw_quantiles(np.array([0.01, 0.99]))) is not None:
        low, high = np.minimum(low, draw_quantiles[0]), np.maximum(high, draw_quantiles[1])
    return low, high


def _build_grid(layers: Layers, low: float, high: float) -> Array:
    """Return the points at which to evaluate the densities: [low, high] with a margin, strictly inside the support."""
    support_low, support_high = layers.posterior.support()
    margin = MARGIN * (high - low)
    x = np.linspace(max(low - margin, support_low), min(high + margin, support_high), CURVE_POINT_COUNT + 2)[1:-1]
    if layers.posterior.may_be_multimodal:  # a narrow mode may be between those points
        x = np.union1d(x, layers.posterior.ppf(_build_level_grid(CURVE_POINT_COUNT)))
    return x[(support_low < x) & (x < support_high)]


def _choose_bin_edges(layers: Layers, element: int, low: float, high: float) -> Array:
    """Return evenly spaced edges, or quantiles if one even bin would contain most of a narrow mode."""
    edges = np.linspace(low, high, BIN_COUNT + 1)
    if not layers.posterior.may_be_multimodal or layers.posterior.point_masses is not None:
        return edges
    quantiles = layers.posterior.take([element]).ppf(_build_level_grid(BIN_COUNT // 2))[:, 0]
    is_underresolved = np.histogram(quantiles, edges)[0].max() > BIN_COUNT // 10
    return np.unique([low, *quantiles, high]) if is_underresolved else edges


def _draw_priors(ax: "Axes", layers: Layers, x: Array, max_density: float) -> str:
    """Draw the priors that are visible beside a posterior density of ``max_density``. Return a note on the others."""
    if layers.prior is None:
        return ""
    densities = np.exp(layers.prior.logpdf(x[:, None]))
    is_visible = densities.max(axis=0) > MIN_VISIBLE_DENSITY * max_density
    if is_visible.all() and np.allclose(densities, densities[:, :1], atol=0):
        ax.plot(x, densities[:, 0], "--", color=GREY, lw=1, label="prior")
        return ""
    for element in np.flatnonzero(is_visible).tolist():
        label = escape_label(f"prior of {layers.element_names[element]}")
        ax.plot(x, densities[:, element], **get_curve_style(element), lw=0.8, alpha=0.5, label=label)
    return layers.describe_omitted_priors(~is_visible)


def _describe_outliers(layers: Layers, lows: Array, highs: Array) -> str:
    """Return a note if more draws are outside [lows, highs] than expected, since the histograms do not show them."""
    if layers.draws is None:
        return ""
    fractions = np.average((layers.draws < lows) | (layers.draws > highs), axis=0, weights=layers.weights)
    expected = layers.posterior.cdf(lows) + layers.posterior.sf(highs)
    has_outliers = fractions > OUTLIER_RATIO * expected + OUTLIER_OFFSET / len(layers.draws)
    return (
        f"{fractions[has_outliers].max():.1%} of the draws are outside the plotted range" if has_outliers.any() else ""
    )
