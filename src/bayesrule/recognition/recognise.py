"""Convert a ``pm.Model`` to a ``ConjugateModel``."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import find_constants

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule._pickling import Cloudpickled
from bayesrule.mcmc.graph_lock import lock_pytensor
from bayesrule.models.base import ConjugateModel, Origin
from bayesrule.models.named import NamedPosterior
from bayesrule.posteriors.base import ImproperPosteriorError, NotConjugateError
from bayesrule.recognition.graph.nodes import Node
from bayesrule.recognition.graph.priors import is_normalised
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.snapshot import copy_model, copy_submodel
from bayesrule.recognition.predictive.variables import find_predictive_names
from bayesrule.recognition.solver import solve_graph

# PyMC's class names, where they are not the title case of the family's name in a graph.
CLASS_NAMES = {
    "invgamma": "InverseGamma",
    "halfnormal": "HalfNormal",
    "halfcauchy": "HalfCauchy",
    "t": "StudentT",
    "multivariate_normal": "MvNormal",
}


def recognise_model(pm_model: Any, display_names: Mapping[str, str] | None = None) -> ConjugateModel:
    """Solve a copy of ``pm_model``. ``display_names`` maps free variables to those that summaries list instead."""
    _validate_model(pm_model)
    with lock_pytensor():
        graph = Graph(copy_model(pm_model))
        if not graph.free:
            raise ValueError("This model has no free variables, or only ones of length 0, so it has no posterior.")
        named = _solve_prior(graph) if not graph.observed and not graph.potentials else solve_graph(graph)
        return ConjugateModel._from_named(
            named if display_names is None else _apply_display_names(named, display_names), _PyMCOrigin(graph)
        )


def _solve_prior(graph: Graph) -> NamedPosterior:
    """Solve a model without data. Every variable is then predictive, so they are set aside only as a fallback."""
    try:
        return solve_graph(graph, retained=frozenset(graph.inputs))
    except NotConjugateError as error:
        if not find_predictive_names(graph, retained=()):
            raise
        logger.debug("Falling back on ancestral sampling of the prior: %s", error)
    return solve_graph(graph)


def _apply_display_names(named: NamedPosterior, display_names: Mapping[str, str]) -> NamedPosterior:
    """Return ``named`` with ``display_names``. A trace also keeps the free variables, which ``to_pymc()`` needs."""
    free_names = named.get_display_names(named.var_names)
    listed_names = tuple(display_names.get(name, name) for name in free_names)
    return replace(
        named,
        display_names=dict(zip(named.var_names, listed_names, strict=True)),
        summary_names=listed_names,
        optional_names=frozenset(
            display_names.get(name, name) for name in named.optional_names.intersection(free_names)
        ),
        trace_names=tuple(dict.fromkeys([*listed_names, *free_names])),
    )


def _validate_model(pm_model: Any) -> None:
    if pm_model.parent is not None:
        raise ValueError("This is a nested model. Pass its outermost model.")
    for rv in pm_model.free_RVs:
        if (promoted := pm_model.rvs_to_values[rv].dtype) != rv.dtype:
            raise TypeError(
                f"{rv.name!r} is {rv.dtype}, but its transform is {promoted}, so PyMC cannot compute its log density. "
                "Leave out its dtype, or set floatX for the whole model."
            )


def _get_class_name(node: Node) -> str:
    """Return the name of the PyMC class of a prior."""
    family = "Mixture" if node.is_mixture else node.family
    is_class_name = family[0].isupper() or " " in family
    return CLASS_NAMES.get(family, family if is_class_name else family.title().replace("_", ""))


@dataclass(frozen=True, eq=False)
class _PyMCOrigin(Origin, Cloudpickled):
    """The copy of the user's model from which a ``ConjugateModel`` was made."""

    graph: Graph

    def to_pymc(self) -> Any:
        self.graph.inner_arrays.validate_unchanged()
        with lock_pytensor():
            return copy_model(self.graph.model)

    def get_observed_data(self) -> xr.Dataset | None:
        return xr.Dataset({node.name: self.graph.get_observed_array(node) for node in self.graph.observed}) or None

    def get_constant_data(self) -> xr.Dataset | None:
        constants = find_constants(self.graph.model)
        arrays = {
            name: self.graph.build_axes(name, value.shape).to_data_array(np.array(value))
            for name, value in constants.items()
        }
        return xr.Dataset(arrays) or None

    @cached_property
    @lock_pytensor()
    def log_prior_mass(self) -> float:
        model = self.graph.model
        unnormalised = [node.name for node in self.graph.free if not is_normalised(model, model[node.name])]
        if not unnormalised:
            return 0.0
        prior = copy_submodel(model, [variable.name for variable in model.observed_RVs + model.potentials])
        failure = (
            "log_evidence needs the total mass of the prior, which PyMC does not normalise for "
            f"{format_items(unnormalised)}"
        )
        if not all(name in prior.named_vars for name in unnormalised):
            raise ValueError(f"{failure}, and that prior depends on an observed variable.")
        try:
            return solve_graph(Graph(prior)).log_integral
        except (NotConjugateError, ImproperPosteriorError) as error:
            raise ValueError(
                f"{failure}. That mass is infinite, or could not be integrated. The posterior is not affected. To "
                "compare models, use a prior that PyMC normalises."
            ) from error

    def describe_model(self) -> list[str]:
        priors = (f"{node.name} ~ {_get_class_name(node)}" for node in self.graph.free)
        data = ", ".join(f"{node.axes.size:,} values of {node.name}" for node in self.graph.observed) or "none"
        return ["Model read from PyMC", f"prior: {', '.join(priors)}", f"data: {data}"]
