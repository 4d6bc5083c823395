"""Convert a ``bambi.Model`` to a ``pm.Model`` whose variables match those of Bambi's trace.

Bambi's graph has the intercept of centred predictors, and standardised offsets. Its trace has neither.
"""

from collections.abc import Iterator
from copy import copy
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from bayesrule.models.traces import make_unique_name
from bayesrule.recognition.graph.snapshot import copy_model


def convert_bambi_model(bambi_model: Any) -> tuple[Any, dict[str, str]]:
    """Return a PyMC model, and the name in Bambi's trace that replaces each free variable that the trace lacks."""
    built = copy(bambi_model)
    if not built.built:
        built.build()
    model = copy_model(built.backend.model)
    display_names: dict[str, str] = {}
    for backend_component in built.backend.distributional_components.values():
        intercept, terms = backend_component.component.intercept_term, backend_component.component.common_terms
        for term in backend_component.component.group_specific_terms.values():
            names = _iterate_prior_names(term, term.prior, term.alias or term.name)
            display_names |= {f"{name}_offset": name for name in names if model[name] in model.deterministics}
        if not _has_declared_shape(backend_component.component, built.family):
            _remove_deterministic(model, backend_component.component.alias or backend_component.component.name)
        if intercept and terms and built.center_predictors:
            name = intercept.alias or intercept.name
            slopes = [model[term.alias or term.name] for term in terms.values()]
            centred = _rename_variable(model, name, make_unique_name(f"{name}_centered", model.named_vars))
            rows = pt.concatenate([slope.reshape((-1, centred.size)) for slope in slopes])
            shift = (backend_component.design_matrix_without_intercept.mean(axis=0) @ rows).reshape(centred.shape)
            pm.Deterministic(name, centred - shift, model, model.named_vars_to_dims.get(centred.name))
            display_names[centred.name] = name
    return model, display_names


def _iterate_prior_names(term: Any, prior: Any, name: str) -> Iterator[str]:
    """Yield the names of a group-specific term's variable and hyperpriors. Each is a Deterministic if not centred."""
    yield name
    for parameter, value in prior.args.items():
        if isinstance(value, type(prior)):
            yield from _iterate_prior_names(term, value, f"{name}_{term.hyperprior_alias.get(parameter, parameter)}")


def _has_declared_shape(component: Any, family: Any) -> bool:
    """A lone intercept is not repeated for each row, and an ordinal probability has one element per threshold."""
    has_predictors = any(term is not component.intercept_term for term in component.terms.values())
    return has_predictors and "threshold" not in family.likelihood.params


def _remove_deterministic(model: Any, name: str) -> None:
    model.deterministics.remove(model.named_vars.pop(name))
    model.named_vars_to_dims.pop(name, None)


def _rename_variable(model: Any, old_name: str, new_name: str) -> Any:
    """Rename a free variable and its value variable in place, and return it."""
    rv = model.named_vars[new_name] = model.named_vars.pop(old_name)
    value = model.rvs_to_values[rv]
    rv.name, value.name = new_name, value.name.replace(old_name, new_name, 1)
    if old_name in model.named_vars_to_dims:
        model.named_vars_to_dims[new_name] = model.named_vars_to_dims.pop(old_name)
    return rv
