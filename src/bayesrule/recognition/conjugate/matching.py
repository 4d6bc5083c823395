"""The interface of a conjugate family's matcher, and the steps that several matchers share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.families.mixture import COMPONENT
from bayesrule.inputs.axes import Axes
from bayesrule.models.variables import Parameters
from bayesrule.posteriors.base import BatchPosterior, Posterior
from bayesrule.posteriors.mixture import MixturePosterior
from bayesrule.recognition.errors import NoMatchError
from bayesrule.recognition.graph.jacobian import compute_affine_map
from bayesrule.recognition.graph.nodes import ConnectedComponent, Node, SymbolicDistribution, compute_indices
from bayesrule.recognition.graph.reading import Graph

# PyMC's own tolerance for weights that should sum to 1.
WEIGHT_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Match:
    """A posterior, and the parameters in it of each variable that it covers."""

    posterior: Posterior
    variables: dict[str, Parameters]


@dataclass(frozen=True)
class Matcher:
    """A conjugate family, which pairs these ``priors`` with these ``likelihoods``, by their names in a graph.

    ``match_component`` gets the union of all the components of a model that have those distributions. It raises
    ``NoMatchError`` if their parameters are not of the conjugate form.
    """

    name: str
    priors: tuple[str, ...]
    likelihoods: tuple[str, ...]
    match_component: Callable[[Graph, ConnectedComponent], list[Match]]


def read_prior_parameters(graph: Graph, node: Node, distribution: SymbolicDistribution) -> list[Array]:
    """Return the constant parameters of a prior of ``node``, each with one value per flat element."""
    values = map(graph.evaluate_constant, distribution.parameters)
    return [np.broadcast_to(value, node.axes.shape).ravel() for value in values]


def read_leading_parameter(graph: Graph, node: Node, shape: tuple[int, ...]) -> Array:
    """Return a likelihood's number of trials or gamma shape, broadcast to ``shape`` and flat. It is 1 if absent."""
    *leading, _ = node.parameters
    if any(map(graph.structure.get_unknowns, leading)):
        raise NoMatchError(f"the number of trials or the shape of {node.name!r} is unknown")
    return np.broadcast_to(graph.evaluate_constant(*leading) if leading else 1.0, shape).ravel()


def read_probability_map(graph: Graph, node: Node, shape: tuple[int, ...], free: list[Node]) -> tuple[Any, Array]:
    """Return the sparse matrix and offset that give a likelihood's probabilities from the elements of ``free``."""
    probabilities = node.parameters[-1]
    if probabilities in graph.structure.non_affine:
        raise NoMatchError(f"the probabilities of {node.name!r} are not affine in the unknowns")
    return compute_affine_map(graph, [probabilities], [shape], {parent.value: parent.axes.shape for parent in free})


def validate_positive(node: Node, *parameters: Array) -> None:
    if not all((np.isfinite(values) & (values > 0)).all() for values in parameters):
        raise ValueError(f"The prior of {node.name!r} has parameters that are not positive and finite.")


def validate_data(node: Node, is_valid: Array, requirement: str) -> None:
    """Raise an error that names the first invalid observation. ``is_valid`` has one entry per flat element."""
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise ValueError(
            f"The observed values of {node.name!r} must be {requirement}, but one is {node.value.flat[index]:.15g}"
            f"{node.axes.format_location(index)}."
        )


def is_count(values: Array) -> Array:
    return (values >= 0) & (values % 1 == 0)


def build_mixture(graph: Graph, node: Node, components: Sequence[BatchPosterior]) -> MixturePosterior:
    """Return the posterior under the mixture prior of ``node``, from the posterior under each of its components."""
    weights = np.broadcast_to(graph.evaluate_constant(node.weights), (*node.axes.shape, len(components)))
    weights = weights.reshape(node.axes.size, -1)
    if (weights < 0).any() or not np.allclose(weights.sum(axis=1), 1, rtol=0, atol=WEIGHT_TOLERANCE):
        raise ValueError(f"The weights of {node.name!r} must be nonnegative, and sum to 1 within {WEIGHT_TOLERANCE:g}.")
    with np.errstate(divide="ignore"):
        log_weights = np.log(weights / weights.sum(axis=1, keepdims=True))
    return MixturePosterior(tuple(components), log_weights, Axes.from_dim(COMPONENT, len(components)))


def get_rate_power(node: Node) -> float:
    """Return the power of its rate that a variable is. An InverseGamma variable is the reciprocal of a gamma rate."""
    return -1.0 if node.family == "invgamma" else 1.0


def match_rates(
    graph: Graph,
    nodes: list[Node],
    read_prior: Callable[[Graph, Node, SymbolicDistribution], tuple[Array, Array]],
    build_posterior: Callable[[Array, Array, Array], BatchPosterior],
    get_batch_key: Callable[[Node], object] = lambda node: None,
) -> list[Match]:
    """Return the matches of a family that has one rate for each of the concatenated elements of ``nodes``.

    ``read_prior`` returns a prior's two parameters, and ``build_posterior(first, second, indices)`` the posterior of
    the rates at ``indices``. Each mixture has a separate posterior. Other variables with one batch key share one.
    """
    rate_indices = compute_indices(nodes)

    def build_match(posterior: Posterior, members: list[Node]) -> Match:
        indices = compute_indices(members)
        variables = {node.name: Parameters(node.axes, indices[node], get_rate_power(node)) for node in members}
        return Match(posterior, variables)

    matches = []
    for key in dict.fromkeys(get_batch_key(node) for node in nodes if not node.is_mixture):
        batch = [node for node in nodes if not node.is_mixture and get_batch_key(node) == key]
        first, second = np.hstack([read_prior(graph, node, *node.distributions) for node in batch])
        posterior = build_posterior(first, second, np.concatenate([rate_indices[node] for node in batch]))
        matches.append(build_match(posterior, batch))
    for node in nodes:
        if node.is_mixture:
            priors = (read_prior(graph, node, distribution) for distribution in node.distributions)
            components = [build_posterior(first, second, rate_indices[node]) for first, second in priors]
            matches.append(build_match(build_mixture(graph, node, components), [node]))
    return matches


def defer_element_names(nodes: Sequence[Node], indices: Array) -> Callable[[], list[str]]:
    """Return a picklable function that lists the names at ``indices`` among the concatenated elements of ``nodes``."""
    return partial(_list_element_names, {node.name: node.axes for node in nodes}, indices)


def _list_element_names(variables: dict[str, Axes], indices: Array) -> list[str]:
    names = [element for name, axes in variables.items() for element in axes.format_element_names(name)]
    return [names[index] for index in indices]
