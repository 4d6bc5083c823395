"""Match the beta-binomial family: Beta priors with binomial or Bernoulli data."""

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.families.continuous import Betas
from bayesrule.posteriors.conjugate.beta import BetaPosterior, BinomialData
from bayesrule.recognition.conjugate import matching
from bayesrule.recognition.conjugate.matching import Match, Matcher
from bayesrule.recognition.errors import NoMatchError
from bayesrule.recognition.graph.nodes import ConnectedComponent, Node, SymbolicDistribution, count_elements
from bayesrule.recognition.graph.reading import Graph


def _match_component(graph: Graph, component: ConnectedComponent) -> list[Match]:
    data = BinomialData.create_empty(count_elements(component.free))
    for node in component.observed:
        data = _add_observations(graph, node, component.free, data)

    def build_posterior(alpha: Array, beta: Array, indices: Array) -> BetaPosterior:
        return BetaPosterior(Betas(alpha, beta), data.take(indices))

    return matching.match_rates(graph, component.free, _read_prior, build_posterior)


def _read_prior(graph: Graph, node: Node, distribution: SymbolicDistribution) -> tuple[Array, Array]:
    """Return alpha and beta for each flat element. Uniform(0, 1) is Beta(1, 1)."""
    first, second = matching.read_prior_parameters(graph, node, distribution)
    if distribution.family == "beta":
        matching.validate_positive(node, first, second)
        return first, second
    if first.any() or (second != 1).any():
        raise NoMatchError(f"the Uniform prior of {node.name!r} is not on (0, 1)")
    return np.ones(node.axes.size), np.ones(node.axes.size)


def _add_observations(graph: Graph, node: Node, free: list[Node], data: BinomialData) -> BinomialData:
    """Return ``data`` with the rows of ``node``. The rate of each must be constant, theta or 1 - theta."""
    trials = matching.read_leading_parameter(graph, node, node.axes.shape)
    matrix, offset = matching.read_probability_map(graph, node, node.axes.shape, free)
    entry_counts, slope = np.diff(matrix.indptr), matrix.sum(axis=1)
    is_theta = (entry_counts == 1) & (slope == 1) & (offset == 0)
    is_complement = (entry_counts == 1) & (slope == -1) & (offset == 1)
    is_informative = entry_counts > 0
    if not (is_theta | is_complement)[is_informative].all():
        raise NoMatchError(f"the success rate of {node.name!r} is a sum or a multiple of Beta variables")
    counts = node.value.ravel()
    is_valid = matching.is_count(counts) & (counts <= trials)
    matching.validate_data(node, is_valid, "integers from 0 to the number of trials")
    successes = np.where(is_complement, trials - counts, counts)
    return data.add_rows(successes[is_informative], trials[is_informative], matrix.indices)


MATCHER = Matcher("beta", ("beta", "uniform"), ("binomial", "bernoulli"), _match_component)
