"""Order the elements of a variable's draws, and match them to a model's elements by label or by integer position."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.inputs.axes import Axes, align_levels, match_labels
from bayesrule.inputs.draws import names
from bayesrule.inputs.draws.variable import VariableDraws


def sort_elements(variable: VariableDraws) -> VariableDraws:
    """Return the draws with each dimension of integer subscripts sorted. This is the order when there is no model."""
    for axis, (dim, labels) in enumerate(zip(variable.axes.dims, variable.axes.labels, strict=True)):
        if (subscripts := _parse_subscripts(dim, labels)) is not None:
            variable = variable.take(axis, np.argsort(subscripts, kind="stable"))
    parsed_labels = tuple(map(_parse_labels, variable.axes.dims, variable.axes.labels, strict=True))
    return replace(variable, axes=replace(variable.axes, labels=parsed_labels))


def align_elements(name: str, variable: VariableDraws, model_axes: Axes) -> VariableDraws:
    """Return the draws of ``name`` along ``model_axes``. An axis that the model does not label keeps their labels."""
    shape_error = ValueError(
        f"The draws of {name} have shape {variable.values.shape}, "
        f"but the model needs (chain, draw) + {model_axes.shape}."
        + (f" Their elements lie along {format_items(variable.axes.dims)}." if variable.axes.is_labelled else "")
    )
    if len(variable.axes.dims) != len(model_axes.dims):
        if not variable.axes.size == model_axes.size == 1:
            raise shape_error
        return VariableDraws(
            variable.values.reshape(*variable.chains.shape, *model_axes.shape), model_axes, variable.chains
        )
    variable = variable.select_axes(_match_dims(variable.axes.dims, model_axes.dims))
    for axis, (dim, labels) in enumerate(zip(variable.axes.dims, variable.axes.labels, strict=True)):
        if labels is not None:
            order = _find_element_order(name, dim, labels, model_axes.dims[axis], model_axes.labels[axis])
            variable = variable.take(axis, order)
    if variable.axes.shape != model_axes.shape:
        raise shape_error
    merged_labels = list(model_axes.labels)
    for axis, labels in enumerate(map(_parse_labels, variable.axes.dims, variable.axes.labels, strict=True)):
        if merged_labels[axis] is None and labels is not None and labels.is_unique:
            merged_labels[axis] = labels
    return replace(variable, axes=replace(model_axes, labels=tuple(merged_labels)))


def _parse_subscripts(dim: str, labels: pd.Index | None) -> Array | None:
    """Return a default-named dimension's labels as integers. Return None if any is not a plain integer."""
    if labels is None or not names.is_default_dim(dim) or (integers := _parse_integers(labels)) is None:
        return None
    is_zero_padded = labels.dtype.kind == "O" and any(label != str(int(label)) for label in labels)
    return None if is_zero_padded else integers


def _parse_labels(dim: str, labels: pd.Index | None) -> pd.Index | None:
    """Return integer subscripts as an integer index, or as None if they are 0 to n - 1. Other labels are unchanged."""
    if (subscripts := _parse_subscripts(dim, labels)) is None:
        return labels
    return None if np.array_equal(subscripts, np.arange(len(subscripts))) else pd.Index(subscripts)


def _match_dims(dims: tuple[str, ...], model_dims: tuple[str, ...]) -> list[int]:
    """Return the axis for each of ``model_dims``: that of the same name, or else the next unmatched one."""
    unmatched = [dim for dim in dims if dim not in model_dims]
    if all(map(names.is_default_dim, unmatched)):
        unmatched.sort()  # a default name ends in the original index of its axis
    return [dims.index(dim if dim in dims else unmatched.pop(0)) for dim in model_dims]


def _find_element_order(name: str, dim: str, labels: pd.Index, model_dim: str, model_labels: pd.Index | None) -> Array:
    """Return the index in ``labels``, along the draws' dimension ``dim``, of each element along ``model_dim``.

    Integers that count from 0 or 1 may be positions or the model's labels. docs/checking.md has the rules.
    """
    identity = np.arange(len(labels))
    is_named = not names.is_default_dim(dim)
    # xarray and pandas count from 0, so integers from 1 in a named dimension may be labels that the user chose.
    may_be_user_labels = model_labels is None or (dim == model_dim and model_labels.dtype.kind in "iuf")
    by_position = _sort_positions(labels, bases=(0,) if is_named and may_be_user_labels else (0, 1))
    if model_labels is None:
        return identity if by_position is None else by_position

    labels = align_levels(model_labels, labels)
    by_label = _match_label_forms(labels, model_labels)
    if by_label is None:
        if by_position is None:
            return match_labels(f"the draws of {name}", labels, "the model", model_labels)
        return by_position
    if by_position is None or np.array_equal(by_position, by_label) or (is_named and dim == model_dim):
        return by_label
    # The two interpretations differ. The more likely one is accepted if it needs no reordering.
    is_numbered_by_arviz = not is_named and labels.dtype.kind in "iu"
    if np.array_equal(by_position if is_numbered_by_arviz else by_label, identity):
        return identity
    raise ValueError(
        f"The elements of {name} are numbered {format_items(labels)}. These may be positions, or the model's labels, "
        f"which it orders {format_items(model_labels)}. For labels, call the dimension {model_dim!r}, or put columns "
        f"such as {name}[{model_labels[0]}] in the model's order. For positions, pass a dict of plain arrays."
    )


def _sort_positions(labels: pd.Index, bases: tuple[int, ...]) -> Array | None:
    """Return the order that sorts ``labels`` if they are consecutive integers from one of ``bases``, or else None."""
    integers = _parse_integers(labels)
    if integers is None or integers.min() not in bases:
        return None
    order = np.argsort(integers)
    return order if (np.diff(integers[order]) == 1).all() else None


def _match_label_forms(labels: pd.Index, model_labels: pd.Index) -> Array | None:
    """Return the index of each model label in ``labels``, or None. A column name or a CSV file may change its type."""
    if labels.equals(model_labels):
        return np.arange(len(labels))
    if len(labels) != len(model_labels):
        return None
    for form, model_form in zip(_generate_label_forms(labels), _generate_label_forms(model_labels), strict=True):
        if form.is_unique and model_form.is_unique and (indices := form.get_indexer(model_form)).min() >= 0:
            return indices
    return None


def _generate_label_forms(labels: pd.Index) -> Iterator[pd.Index]:
    labels = labels.to_flat_index()
    yield labels
    yield labels.map(str)
    yield labels.astype(str)  # unlike str, this writes a date without its time


def _parse_integers(labels: pd.Index) -> Array | None:
    if labels.dtype.kind in "iuf":
        return labels.to_numpy(dtype=int) if (labels.to_numpy(dtype=float) % 1 == 0).all() else None
    if all(isinstance(label, str) and label.isdecimal() for label in labels):
        return np.array([int(label) for label in labels])
    return None
