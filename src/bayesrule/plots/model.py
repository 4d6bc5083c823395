"""Plot one variable of a model: its prior, its exact posterior and any draws."""

from typing import TYPE_CHECKING

import numpy as np

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule.checking.check import read_draws
from bayesrule.decision.sources.source import select_var_names
from bayesrule.inputs.draws import DrawsLike
from bayesrule.inputs.element_names import find_variable_name, resolve_name
from bayesrule.models.named import NamedPosterior
from bayesrule.plots.densities import can_overlay_densities, draw_densities
from bayesrule.plots.intervals import draw_intervals
from bayesrule.plots.layers import Layers
from bayesrule.plots.style import Coords, select_coords
from bayesrule.recognition.entry import Model, read_model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = ("auto", "densities", "intervals")


def plot_model(
    model: Model,
    draws: DrawsLike | None = None,
    var_name: str | None = None,
    ax: "Axes | None" = None,
    coords: Coords | None = None,
    kind: str = "auto",
) -> "Axes":
    """Overlay the prior, the exact posterior and draws of one variable.

    One number, or up to five groups, are shown as densities. More, and coefficients, are shown as medians with 95%
    intervals. Coefficients of very different magnitudes each get a separate scale.

    Parameters
    ----------
    model : ConjugateModel or pm.Model
        The prior is omitted if it is improper or not visible at the posterior's scale, or if the model is integrated.
    draws : optional
        As for ``check``.
    var_name : str, optional
        A variable or one of its elements. By default, the model's first variable.
    ax : matplotlib Axes, optional
        Where to draw.
    coords : dict, optional
        The elements to show, by dimension, such as ``{"group": ["A", "B"]}``.
    kind : {"auto", "densities", "intervals"}
        "intervals" has one linear axis in the variable's units, so use it if you will add other artists.

    Returns
    -------
    matplotlib Axes
    """
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {format_items(KINDS)}, not {kind!r}.")
    layers = _read_layers(read_model(model), draws, var_name, coords)
    use_densities = kind == "densities" or (kind == "auto" and can_overlay_densities(layers))
    logger.debug(
        "plot_model draws %s: kind=%r, with %d elements",
        "densities" if use_densities else "intervals",
        kind,
        len(layers),
    )
    if use_densities:
        return draw_densities(layers, ax)
    return draw_intervals(layers, ax, force_linear=kind == "intervals")


def _read_layers(model: NamedPosterior, draws: DrawsLike | None, var_name: str | None, coords: Coords | None) -> Layers:
    """Return the prior, the posterior and the draws of the elements that ``var_name`` and ``coords`` select."""
    display_names = list(model.get_display_names(model.var_names))
    requested = select_var_names(var_name, display_names, model.default_name or display_names[0])[0]
    name = find_variable_name(requested, model.variables) or requested
    axes = model.get_axes(name)
    if coords and name != requested:
        raise ValueError(f"{requested} is one element already. To select by coords, pass var_name={name!r}.")
    variables, draw_weights = (
        ({}, None) if draws is None else read_draws(draws, model, name).read_variables({name: axes})
    )
    axes = variables[name].axes if variables else axes  # the draws may have labels that the model lacks
    selection = resolve_name(requested, [name], lambda _: axes, "The model").element or select_coords(axes, coords)
    values = variables[name].values.reshape(-1, axes.size)[:, selection.index] if variables else None
    if values is not None and not np.isfinite(values).all():
        raise ValueError(f"{np.sum(~np.isfinite(values)):,} draws of {requested} are not finite. Check the sampler.")
    prior = model.find_prior_marginals(name)
    return Layers(
        name,
        axes.dims,
        labels=np.array(axes.format_subscripts(), dtype=object)[selection.index].tolist(),
        posterior=model.compute_marginals(name).take(selection.index),
        prior=None if prior is None else prior.take(selection.index),
        draws=values,
        weights=None if draw_weights is None else draw_weights.values.ravel(),
    )
