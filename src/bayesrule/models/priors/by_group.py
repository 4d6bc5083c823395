"""Read a prior that may differ by group, and may be a mixture."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.mixture import COMPONENT, Mixture
from bayesrule.distributions.families.noise_priors import Flat
from bayesrule.inputs.axes import Axes

FLAT = Flat()


def get_family(prior: object) -> type:
    """Return the class of ``prior``, or that of its components."""
    return type(prior.components[0] if isinstance(prior, Mixture) else prior)


def describe_family(prior: object) -> str:
    return f"a Mixture of {get_family(prior).__name__}" if isinstance(prior, Mixture) else type(prior).__name__


def stack_priors(priors: Mapping[Hashable, Any], families: tuple[type[Distribution], ...]) -> Distribution:
    """Stack a dict of scalar ``priors``, all from one of ``families``, into one distribution labelled by its keys."""
    family = next(
        (family for family in families if all(get_family(prior) is family for prior in priors.values())), None
    )
    if family is None or not priors or any(prior.axes.dims for prior in priors.values()):
        kinds = " or each to a ".join(family.__name__ for family in families)
        raise TypeError(f"A prior given as a dict must map each name to a {kinds} of one number.")
    if any(isinstance(prior, Mixture) for prior in priors.values()):
        return _stack_mixtures(priors, family)
    return family(
        *({label: getattr(prior, name) for label, prior in priors.items()} for name in family._parameter_names)
    )


def _stack_mixtures(priors: Mapping[Hashable, Distribution], family: type[Distribution]) -> Mixture:
    """Return a batch of mixtures. A component that a group lacks is a copy of its first, with a weight of 0."""
    merged_axes = _merge_component_axes(
        [prior.component_axes for prior in priors.values() if isinstance(prior, Mixture)]
    )
    log_weights = np.full((len(priors), merged_axes.size), -np.inf)
    columns: list[dict[Hashable, Distribution]] = [{} for _ in range(merged_axes.size)]
    for row, (label, prior) in enumerate(priors.items()):
        mixture = prior if isinstance(prior, Mixture) else Mixture([prior], [1])
        indices = np.arange(mixture.component_axes.size)
        if mixture.component_axes.is_labelled and merged_axes.is_labelled:
            indices = merged_axes.build_coords()[COMPONENT].get_indexer(
                mixture.component_axes.build_coords()[COMPONENT]
            )
        log_weights[row, indices] = mixture.marginals.log_weights[0]
        components = dict(zip(indices.tolist(), mixture.components, strict=True))
        for index, column in enumerate(columns):
            column[label] = components.get(index, mixture.components[0])
    return Mixture.from_components([stack_priors(column, (family,)) for column in columns], log_weights, merged_axes)


def _merge_component_axes(component_axes: list[Axes]) -> Axes:
    """Return the union of the components' labels if all are labelled, and otherwise the longest of the axes."""
    if not all(axes.is_labelled for axes in component_axes):
        return Axes.from_dim(COMPONENT, max(axes.size for axes in component_axes))
    names = list(dict.fromkeys(name for axes in component_axes for name in axes.build_coords()[COMPONENT]))
    return Axes.from_dim(COMPONENT, len(names), pd.Index(names, tupleize_cols=False))


def is_shared(prior: Flat | Distribution) -> bool:
    """Return whether one prior serves every coefficient or group, whatever their names."""
    return isinstance(prior, Flat) or (prior.axes.size == 1 and not prior.axes.is_labelled)


def get_prior_group_labels(prior: Flat | Distribution) -> pd.Index | None:
    return None if isinstance(prior, Flat) or not prior.axes.dims else prior.axes.labels[0]


def align_group_prior[Prior: Flat | Distribution](prior: Prior, groups: Axes) -> Prior:
    """Return ``prior`` with one element for each group, matched by label."""
    if not isinstance(prior, Distribution):
        return prior
    if not groups.dims and not is_shared(prior):
        raise ValueError(
            f"The prior has shape {prior.axes.shape}, but the model has no groups. "
            "Pass groups=, with a label for each observation, or a prior of one number."
        )
    squeezed = prior.take(np.zeros(1, dtype=int), Axes()) if is_shared(prior) and prior.axes.dims else prior
    return squeezed.align_elements(groups, "prior", "the model")
