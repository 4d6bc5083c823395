"""Align the argument of ``cdf``, ``ppf`` and similar methods with the elements of a distribution.

An argument is either *paired* with the elements (one value for each) or *crossed* with them (every value for every
element, as in an outer product). Its type decides which, and never its length. The functions return the argument with
shape (..., element) if it is paired or (..., 1) if it is crossed, and the axes of the result.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrule._types import Array
from bayesrule.inputs.arrays import LabelledArray, read_array
from bayesrule.inputs.axes import Axes


def align_values(x: Any, elements: Axes) -> tuple[Array, Axes]:
    """Align values of the variable. The last axes of a plain array are paired with ``elements``, as in SciPy."""
    argument = _read_argument("x", x)
    if not elements.dims or not argument.axes.dims:
        return _cross_elements(argument, elements)
    if _has_named_dims(x, elements):
        return _align_dims(argument, elements)
    rank = len(elements.dims)
    trailing = argument.axes[-rank:]
    if not trailing.is_labelled and trailing.size == 1:
        return _cross_elements(argument, elements, unit_axis_count=len(trailing.dims))
    if not trailing.is_labelled and trailing.shape != elements.shape:
        raise ValueError(
            f"x has shape {argument.axes.shape}, but its last axes must have the distribution's shape, "
            f"{elements.shape}. For a table of every x against every element, "
            f"pass np.reshape(x, {(-1,) + (1,) * rank})."
        )
    return _pair_elements(argument, elements)


def align_probabilities(q: Any, elements: Axes) -> tuple[Array, Axes]:
    """Align probabilities. A plain list is crossed with ``elements``, and a labelled one is paired with them."""
    argument = _read_argument("q", q)
    argument.reject_values((argument.values < 0) | (argument.values > 1), "between 0 and 1")
    if not elements.dims:
        return _cross_elements(argument, elements)
    if _has_named_dims(q, elements):
        return _align_dims(argument, elements)
    has_default_index = isinstance(q, pd.Series) and isinstance(q.index, pd.RangeIndex) and q.index.name is None
    if argument.axes.is_labelled and not has_default_index:
        return _pair_elements(argument, elements)
    if has_default_index or argument.axes[1:].size != 1:
        raise ValueError(
            "q could be paired with the distribution's elements or applied to each of them. For a table, pass a flat "
            f"list. To pair, pass a dict by label, or xr.DataArray(q, dims={list(elements.dims)})."
        )
    return _cross_elements(argument, elements, unit_axis_count=len(argument.axes[1:].dims))


def _read_argument(name: str, value: Any) -> LabelledArray:
    argument = read_array(name, value)
    argument.reject_values(np.isnan(argument.values), "a number")
    return argument


def _has_named_dims(value: Any, elements: Axes) -> bool:
    """Return whether ``value`` is a DataArray with a dimension of ``elements``, or one that the user named."""
    return isinstance(value, xr.DataArray) and any(
        dim in elements.dims or not re.fullmatch(r"dim_\d+", str(dim)) for dim in value.dims
    )


def _cross_elements(argument: LabelledArray, elements: Axes, unit_axis_count: int = 0) -> tuple[Array, Axes]:
    """Apply each value to every element, after dropping the last ``unit_axis_count`` axes, which have length 1."""
    leading = argument.axes[: len(argument.axes.dims) - unit_axis_count]
    return argument.values.reshape(*leading.shape, 1), leading + elements


def _pair_elements(argument: LabelledArray, elements: Axes) -> tuple[Array, Axes]:
    """Match the last axes of ``argument`` to ``elements``, by label where both have labels."""
    leading = argument.axes[: -len(elements.dims)]
    result_axes = leading + elements
    has_same_rank = len(argument.axes.dims) == len(result_axes.dims)
    argument_axes = argument.axes.rename_dims(*result_axes.dims) if has_same_rank else argument.axes
    values = result_axes.align_values(argument.name, argument.values, argument_axes, "the distribution")
    return values.reshape(*leading.shape, elements.size), result_axes


def _align_dims(argument: LabelledArray, elements: Axes) -> tuple[Array, Axes]:
    """Broadcast as xarray does: a dimension that ``elements`` also has is paired, and any other is crossed."""
    argument = LabelledArray(
        argument.name, argument.values, argument.axes.rename_dims(*_infer_dims(argument.axes, elements))
    )
    if not set(argument.axes.dims) & set(elements.dims):
        return _cross_elements(argument, elements)
    for axis, dim in enumerate(elements.dims):
        if dim not in argument.axes.dims:
            axes = argument.axes + elements[axis : axis + 1]
            argument = LabelledArray(argument.name, np.broadcast_to(argument.values[..., None], axes.shape), axes)
    crossed_axes = [axis for axis, dim in enumerate(argument.axes.dims) if dim not in elements.dims]
    paired_axes = [argument.axes.dims.index(dim) for dim in elements.dims]
    return _pair_elements(argument.transpose(crossed_axes + paired_axes), elements)


def _infer_dims(axes: Axes, elements: Axes) -> list[str]:
    """Return the dimension names of ``axes``. One with the text labels of a dimension of ``elements`` gets its name."""
    dims = list(axes.dims)
    for dim, element_labels in zip(elements.dims, elements.labels, strict=True):
        if element_labels is None or element_labels.dtype.kind != "O" or dim in dims:
            continue
        for axis, labels in enumerate(axes.labels):
            if labels is not None and dims[axis] not in elements.dims and set(labels) == set(element_labels):
                dims[axis] = dim
                break
    return dims
