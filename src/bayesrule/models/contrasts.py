"""Contrasts: the exact distribution of a weighted sum of a model's coefficients or group means."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule._types import Array, Numbers
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.derived.convolution import ConvolutionError, convolve_marginals
from bayesrule.distributions.families.labelling import label_marginals
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.arrays import read_array, read_number
from bayesrule.inputs.axes import Axes, align_levels
from bayesrule.inputs.element_names import find_variable_name, resolve_name
from bayesrule.inputs.selection import find_label_indices
from bayesrule.models.named import NamedPosterior

# A weight for each flat element of some variables, by the variable's name.
type Weights = dict[str, Array]

UNSUPPORTED_TERMS = (
    "its terms must be normal means or coefficients, or integrated parameters, and must not cancel to a constant"
)


def read_weights(model: NamedPosterior, weights: Numbers, var_name: str | None) -> Weights:
    """Validate the arguments of ``ConjugateModel.contrast``, and return the variables with a nonzero weight."""
    var_name = model.default_name if var_name is None else var_name
    if var_name is not None and var_name not in model.variables:
        raise ValueError(f"The model has no variable {var_name!r}. It has {format_items(model.variables)}.")
    if isinstance(weights, Mapping | pd.Series):
        arrays = _read_labelled_weights(model, weights, var_name)
    else:
        var_name = var_name or _require_single_name(list(model.get_display_names(model.var_names)))
        array = read_array("weights", weights).require_finite()
        if not array.axes.dims:
            raise TypeError('weights must be a dict by label, such as {"B": 1, "A": -1}, not one number.')
        arrays = {var_name: array.align_axes(model.get_axes(var_name), var_name).values.ravel()}
    if nonzero := {name: values for name, values in arrays.items() if values.any()}:
        return nonzero
    raise ValueError("weights must not all be zero.")


def _read_labelled_weights(model: NamedPosterior, weights: Any, var_name: str | None) -> Weights:
    """Read a dict or a Series. Each key is a label of ``var_name``, or else the name of any variable's element."""
    keys = list(weights.keys())
    if var_name is None and (label_keys := [key for key in keys if find_variable_name(key, model.variables) is None]):
        var_name = _find_labelled_variable(model, label_keys)
    axes = Axes() if var_name is None else model.get_axes(var_name)
    labels = _list_labels(axes)
    if isinstance(weights, pd.Series):
        keys = list(align_levels(_name_levels(axes, labels), weights.index))
    arrays, seen = dict[str, Array](), set[tuple[str, int]]()
    for key, (_, weight) in zip(keys, weights.items(), strict=True):
        if var_name is not None and (key in labels or find_variable_name(key, model.variables) is None):
            name, index = var_name, find_label_indices([key], labels, var_name).item()
        else:
            name, index = _resolve_element(model, key)
        if (name, index) in seen:
            raise ValueError(f"weights names the element {key!r} twice. Give it one weight.")
        seen.add((name, index))
        array = arrays.setdefault(name, np.zeros(model.get_axes(name).size))
        array[index] = read_number(f"The weight of {key!r}", weight)
    return arrays


def _list_labels(axes: Axes) -> pd.Index:
    """Return the label of each flat element, which is a tuple if there are several dimensions."""
    coords = list(axes.build_coords().values())
    return pd.MultiIndex.from_product(coords).to_flat_index() if len(coords) > 1 else next(iter(coords), pd.Index([]))


def _name_levels(axes: Axes, labels: pd.Index) -> pd.Index:
    """Return ``labels`` with named levels, against which the levels of a Series are matched."""
    if len(axes.dims) > 1:
        return pd.MultiIndex.from_tuples(labels, names=axes.dims)
    return axes.labels[0] if axes.dims and axes.is_labelled else labels


def _resolve_element(model: NamedPosterior, key: str) -> tuple[str, int]:
    """Return the variable and the flat index of the single element that ``key`` names."""
    resolved = resolve_name(key, model.variables, model.get_axes, "The model")
    if resolved.element is not None:
        return resolved.variable, resolved.element.index.item()
    if (axes := model.get_axes(key)).size > 1:
        raise ValueError(
            f"{key} has {axes.size:,} elements. Name each, as in {axes.format_element_names(key, 1)[0]!r}."
        )
    return key, 0


def _find_labelled_variable(model: NamedPosterior, keys: list[Any]) -> str:
    """Return the name of the only variable that has all ``keys`` among its labels, or raise ``ValueError``."""
    names = dict.fromkeys([*model.get_display_names(model.var_names), *model.trace_names])
    labels = {name: _list_labels(model.get_axes(name)) for name in names}
    matches = [name for name in names if all(key in labels[name] for key in keys)]
    if not matches:
        raise ValueError(
            f"No variable has all of the labels {format_items(keys)}. Use the names that summary() prints, such as "
            f"{format_items(model.get_axes(name).format_element_names(name, 1)[0] for name in names)}."
        )
    return _require_single_name(matches)


def _require_single_name(names: list[str]) -> str:
    if len(names) > 1:
        raise ValueError(f"Specify the variable with var_name=. The weights could be those of {format_items(names)}.")
    return names[0]


def build_contrast(model: NamedPosterior, weights: Weights) -> Distribution:
    """Return the posterior distribution of the weighted sum, or raise ``ValueError`` if it has no exact form."""

    def compute_sum(parameters: Array) -> Array:
        return np.sum(
            [model.compute_values(name, parameters) @ array[:, None] for name, array in weights.items()], axis=0
        )

    try:
        marginals = _compute_sum_marginals(model, weights)
    except ConvolutionError as error:
        raise ValueError(
            f"This weighted sum of {format_items(weights)} has no exact distribution: {error}. To compare groups, use "
            "compare_groups. For any other sum, compute it on exact_draws(), and pass the result as the source."
        ) from None
    if marginals.has_accurate_tails:
        return label_marginals(marginals, Axes())
    return model.posterior.build_numerical_distribution(marginals, Axes(), compute_sum)


def _compute_sum_marginals(model: NamedPosterior, weights: Weights) -> Marginals:
    """Return the marginal of the sum. If it is linear in the parameters, its independent terms are convolved."""
    parameter_weights, offset = np.zeros(model.posterior.size), 0.0
    for name, array in weights.items():
        variable = model.get_variable(name)
        if (linear_map := variable.find_linear_map(model.posterior.size)) is None:
            logger.debug("Contrast: %r is not linear in the parameters, so the sum is treated as an expression.", name)
            if (marginals := variable.find_sum_marginals(weights)) is None:
                raise ConvolutionError(UNSUPPORTED_TERMS)
            return marginals
        parameter_weights += array @ linear_map.matrix
        offset += array @ linear_map.offset
    terms = model.posterior.split_sum(parameter_weights, offset) if parameter_weights.any() else None
    if terms is None:
        raise ConvolutionError(UNSUPPORTED_TERMS)
    logger.debug("Contrast: the sum is linear in the parameters, with %d independent terms.", len(terms))
    return convolve_marginals(terms)
