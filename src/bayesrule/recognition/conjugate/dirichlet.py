"""Match the Dirichlet-multinomial family: Dirichlet priors with multinomial or categorical data."""

from dataclasses import dataclass

import numpy as np

from bayesrule._types import Array
from bayesrule.models.variables import Parameters
from bayesrule.posteriors.conjugate.dirichlet import DirichletPosterior, MultinomialData
from bayesrule.recognition.conjugate import matching
from bayesrule.recognition.conjugate.matching import Match, Matcher
from bayesrule.recognition.errors import NoMatchError
from bayesrule.recognition.graph.nodes import ConnectedComponent, Node, compute_indices, compute_slices
from bayesrule.recognition.graph.reading import Graph


@dataclass(frozen=True, eq=False)
class _Likelihood:
    """The probability vectors of an observed ``node``.

    ``indices`` (vector, category) locates them among the concatenated elements of the Dirichlet variables.
    ``vector`` has the index of the vector that each row of data uses.
    """

    node: Node
    indices: Array
    vector: Array


def _match_component(graph: Graph, component: ConnectedComponent) -> list[Match]:
    likelihoods = [_read_likelihood(graph, node, component.free) for node in component.observed]
    return [_match_variable(graph, node, span, likelihoods) for node, span in compute_slices(component.free).items()]


def _match_variable(graph: Graph, node: Node, span: slice, likelihoods: list[_Likelihood]) -> Match:
    """Return the match of the Dirichlet variable ``node``, whose elements lie at ``span``."""
    if node.is_mixture or node.axes.shape[-1] < 2:
        raise NoMatchError(f"{node.name!r} is a mixture of Dirichlets, or has only one category")
    (concentration,) = matching.read_prior_parameters(graph, node, *node.distributions)
    matching.validate_positive(node, concentration)
    concentration = concentration.reshape(-1, node.axes.shape[-1])
    data = MultinomialData.create_empty(concentration.shape)
    for likelihood in likelihoods:
        is_in_span = (likelihood.indices[:, 0] >= span.start) & (likelihood.indices[:, 0] < span.stop)
        if len(rows := np.flatnonzero(is_in_span[likelihood.vector])):
            data = _add_observations(data, likelihood, rows, span.start)
    variable = Parameters(node.axes, np.arange(node.axes.size), event_dims=1)
    return Match(DirichletPosterior(concentration, data), {node.name: variable})


def _add_observations(data: MultinomialData, likelihood: _Likelihood, rows: Array, start: int) -> MultinomialData:
    """Return ``data`` with some ``rows`` of ``likelihood``, which use the variable that begins at index ``start``."""
    category_count = data.counts.shape[1]
    vector, values = likelihood.vector[rows], likelihood.node.value
    if likelihood.node.family == "categorical":
        group, category = np.divmod(
            likelihood.indices[vector, values.ravel()[rows].astype(int)] - start, category_count
        )
        return data.add_single_trials(category, group)
    group, category = np.divmod(likelihood.indices[vector] - start, category_count)
    counts = np.empty(category.shape)
    np.put_along_axis(counts, category, values.reshape(-1, category_count)[rows], axis=1)
    return data.add_rows(counts, group[:, 0])


def _read_likelihood(graph: Graph, node: Node, free: list[Node]) -> _Likelihood:
    """Raise ``NoMatchError`` unless each probability vector of ``node`` is a permutation of one Dirichlet vector."""
    row_shape = node.axes.shape if node.family == "categorical" else node.axes.shape[:-1]
    trials = matching.read_leading_parameter(graph, node, row_shape)
    *batch_shape, category_count = shape = graph.evaluate_constant(node.parameters[-1]).shape
    matrix, offset = matching.read_probability_map(graph, node, shape, free)
    if offset.any() or (np.diff(matrix.indptr) != 1).any() or (matrix.data != 1).any():
        raise NoMatchError(f"the probabilities of {node.name!r} are sums or multiples of simplex components")
    indices = matrix.indices.reshape(-1, category_count)
    sorted_indices = np.sort(indices, axis=1)
    starts = [
        elements[::category_count]
        for parent, elements in compute_indices(free).items()
        if parent.axes.shape[-1] == category_count
    ]
    if (np.diff(sorted_indices) != 1).any() or not np.isin(sorted_indices[:, 0], np.concatenate([[], *starts])).all():
        raise NoMatchError(f"the probabilities of {node.name!r} are not complete Dirichlet vectors")
    _validate_observations(node, trials, category_count)
    return _Likelihood(node, indices, np.broadcast_to(np.arange(len(indices)).reshape(batch_shape), row_shape).ravel())


def _validate_observations(node: Node, trials: Array, category_count: int) -> None:
    values = node.value.ravel()
    if node.family == "categorical":
        is_valid = matching.is_count(values) & (values < category_count)
        matching.validate_data(node, is_valid, f"categories, numbered from 0 to {category_count - 1}")
        return
    if node.axes.shape[-1:] != (category_count,):
        raise ValueError(f"{node.name!r} has shape {node.axes.shape}, but its p has {category_count} categories.")
    matching.validate_data(node, matching.is_count(values), "nonnegative integers")
    if (has_wrong_sum := node.value.sum(axis=-1).ravel() != trials).any():
        where = node.axes[:-1].format_location(int(has_wrong_sum.argmax()))
        raise ValueError(f"The observed values of {node.name!r} must sum to the number of trials, but do not{where}.")


MATCHER = Matcher("Dirichlet", ("dirichlet",), ("multinomial", "categorical"), _match_component)
