"""Split a ``Density`` into its structure and its data, so that densities with one structure share a compiled graph."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrule._types import Array
from bayesrule.posteriors.densities import Density, Tensor


def get_structure(node: Any) -> Any:
    """Return a cache key for a density or one of its fields: everything except the values of its arrays."""
    if isinstance(node, np.ndarray):
        return node.shape
    if isinstance(node, tuple):
        return tuple(map(get_structure, node))
    if is_dataclass(node):
        return type(node), *(get_structure(getattr(node, field.name)) for field in fields(node))
    return node


def _map_arrays(node: Any, function: Callable[[Array], Any]) -> Any:
    """Return a copy of nested dataclasses and tuples, with ``function`` applied to each array in a fixed order."""
    if isinstance(node, np.ndarray):
        return function(node)
    if isinstance(node, tuple):
        return tuple(_map_arrays(child, function) for child in node)
    if is_dataclass(node) and not isinstance(node, type):
        return replace(node, **{field.name: _map_arrays(getattr(node, field.name), function) for field in fields(node)})
    return node


def flatten_data(density: Density) -> Array:
    """Return all the arrays of ``density`` in one vector. A graph with one data input compiles faster."""
    arrays = [np.empty(0)]
    _map_arrays(density, lambda array: arrays.append(array.ravel()))
    return np.concatenate(arrays, dtype=float)


def build_logp(density: Density, point: Tensor, data: Tensor) -> Tensor:
    """Return the symbolic log density at ``point``. ``data`` is symbolic too, and is laid out by ``flatten_data``."""
    offset = 0

    def slice_data(array: Array) -> Tensor:
        nonlocal offset
        offset += array.size
        segment = data[offset - array.size : offset]
        return segment if array.ndim == 1 else segment.reshape(array.shape)

    return _map_arrays(density, slice_data).compute_log_density(point, pt)


def build_model(density: Density) -> Any:
    """Return a ``pm.Model`` with this density and one free vector, ``u``."""
    # model=None keeps this model out of any model context that the caller has open.
    with pm.Model(model=None) as model:
        point = pm.Flat("u", shape=density.size)
        pm.Potential("prior_times_likelihood", build_logp(density, point, pm.Data("data", flatten_data(density))))
    return model
