"""Copy a ``pm.Model`` so that the copy and the original share no array."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np
from pymc.model.fgraph import deepcopy_shared_variable, fgraph_from_model, model_from_fgraph
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, FunctionGraph, ancestors
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import graph_inputs
from scipy import sparse

from bayesrule.mcmc.pymc_internals import copy_dimensions


def copy_model(model: Any) -> Any:
    """Return a deep copy of ``model``. Initial values are dropped, since PyMC cannot copy them."""
    shallow_copy = object.__new__(type(model))
    shallow_copy.__dict__.update(model.__dict__, rvs_to_initial_values=dict.fromkeys(model.rvs_to_initial_values))
    # The warning is about adding to the copy with the original's GP objects, which we never do.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        source, _ = fgraph_from_model(shallow_copy)
    # PyMC copies a pm.Data, but neither a plain shared variable nor the array inside a constant.
    copies = {leaf: _copy_leaf(leaf) for leaf in graph_inputs(source.outputs)}
    target = FunctionGraph(outputs=source.outputs, memo=dict(copies), clone=True)
    copy_dimensions(source, target, copies)
    copied = model_from_fgraph(target, mutate_fgraph=True)
    # The copy lists its variables in graph order, but a sampler's point follows the order of declaration.
    for kind in ("free_RVs", "observed_RVs", "deterministics"):
        position = {copied[variable.name]: index for index, variable in enumerate(getattr(model, kind))}
        getattr(copied, kind).sort(key=position.get)
    return copied


def copy_submodel(model: Any, excluded: Collection[str]) -> Any:
    """Return a copy that lacks the variables in ``excluded``, and every variable that depends on them."""
    copied = copy_model(model)
    roots = {copied[name] for name in excluded}
    removed = {variable for variable in copied.named_vars.values() if not roots.isdisjoint(ancestors([variable]))}
    for variables in (copied.free_RVs, copied.observed_RVs, copied.deterministics, copied.potentials):
        for variable in removed.intersection(variables):
            variables.remove(variable)
    for variable in removed:
        del copied.named_vars[variable.name]
        copied.named_vars_to_dims.pop(variable.name, None)
        copied.values_to_rvs.pop(copied.rvs_to_values.pop(variable, None), None)
        copied.rvs_to_transforms.pop(variable, None)
        copied.rvs_to_initial_values.pop(variable, None)
    return copied


def _copy_leaf(leaf: Any) -> Any:
    if isinstance(leaf, SharedVariable):
        return deepcopy_shared_variable(leaf)
    if isinstance(leaf, Constant) and (isinstance(leaf.data, np.ndarray) or sparse.issparse(leaf.data)):
        constant = type(leaf)(leaf.type, leaf.data.copy(), name=leaf.name)
        constant.tag = copy(leaf.tag)
        return constant
    return leaf


class InnerArrays:
    """The arrays inside a ``scan`` or an ``OpFromGraph``.

    PyTensor keeps one instance of each such inner graph, so they cannot be copied. Changes are detected instead.
    """

    def __init__(self, model: Any) -> None:
        self._snapshots = [(array, array.copy()) for array in _iterate_inner_arrays(list(model.named_vars.values()))]

    def validate_unchanged(self) -> None:
        if not all(np.array_equal(array, original, equal_nan=True) for array, original in self._snapshots):
            raise ValueError(
                "An array inside a scan or an OpFromGraph of this model has changed since from_pymc read it. "
                "Call from_pymc again, or build the model from a copy of that array."
            )


def _iterate_inner_arrays(outputs: Sequence[Any], is_inner: bool = False) -> Iterator[Any]:
    for variable in ancestors(outputs):
        if is_inner and isinstance(variable, Constant) and isinstance(variable.data, np.ndarray):
            yield variable.data
        if variable.owner and isinstance(variable.owner.op, HasInnerGraph):
            yield from _iterate_inner_arrays(variable.owner.op.inner_outputs, is_inner=True)
