"""A count block: Beta, Gamma or Dirichlet variables whose priors depend on the integrated parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.families.continuous import Betas
from bayesrule.posteriors.base import Posterior
from bayesrule.posteriors.conjugate.beta import BetaPosterior
from bayesrule.posteriors.conjugate.dirichlet import DirichletPosterior, MultinomialData
from bayesrule.posteriors.conjugate.gamma import GammaPosterior
from bayesrule.posteriors.integrated.conditional import ConditionalPosterior, RepeatedBlock
from bayesrule.recognition.blocks.base import Block
from bayesrule.recognition.conjugate import beta, dirichlet, gamma
from bayesrule.recognition.errors import NoMatchError
from bayesrule.recognition.graph.batched import flatten_batch
from bayesrule.recognition.graph.nodes import ConnectedComponent, Node, SymbolicDistribution, count_elements, list_names
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.transforms import has_standard_form

MATCHERS_BY_PRIOR = {
    "beta": beta.MATCHER,
    "gamma": gamma.MATCHER,
    "exponential": gamma.MATCHER,
    "dirichlet": dirichlet.MATCHER,
}
# The evidence of one group costs about as much as this many steps on one number.
STEPS_PER_GROUP = 30


@dataclass(frozen=True, eq=False)
class CountBlock(Block):
    """``template`` is the posterior under a placeholder prior, which holds the data of ``dependents``."""

    template: Any

    @property
    def shape(self) -> tuple[int, int]:
        """One row depends on everything, so the component is never split."""
        return 1, 0

    def build_conditional(
        self, rows: Array, columns: Array, embed_points: Callable[[Array], Array]
    ) -> ConditionalPosterior:
        functions = {node: self.space.compile_function(node.parameters) for node in self.free}
        tile_posterior = POSTERIOR_TILERS[type(self.template)]

        def build_posterior(points: Array) -> Posterior:
            """Return the posterior with a copy of the groups for each point. An invalid parameter becomes NaN."""
            by_node = [
                [flatten_batch(np.where(batch > 0, batch, np.nan), node.axes.shape) for batch in function(points)]
                for node, function in functions.items()
            ]
            parameters = (np.hstack(batches).ravel() for batches in zip(*by_node, strict=True))
            return tile_posterior(self.template, len(points), *parameters)

        size = count_elements(self.free)
        return RepeatedBlock(build_posterior, size, STEPS_PER_GROUP * size, self.space.reference_point)


def find_count_blocks(graph: Graph, component: ConnectedComponent) -> list[CountBlock]:
    """Return the candidate blocks. The variables of one family share a block if one posterior can hold them all."""
    by_family: dict[str, list[Node]] = {}
    for node in component.free:
        if _is_poolable(graph, component, node):
            by_family.setdefault(node.family, []).append(node)
    blocks = []
    for nodes in by_family.values():
        joint = _match_block(graph, component, nodes) if len(nodes) > 1 else None
        blocks += [joint] if joint else [block for node in nodes if (block := _match_block(graph, component, [node]))]
    return blocks


def _is_poolable(graph: Graph, component: ConnectedComponent, node: Node) -> bool:
    """Return whether the prior of ``node`` depends on other unknowns, and only data of its own family depend on it."""
    matcher = MATCHERS_BY_PRIOR.get(node.family)
    if matcher is None or node.is_mixture or not has_standard_form(node) or not graph.find_parents(node):
        return False
    if any(node.name in graph.potentials[name] for name in component.potentials):
        return False
    children = [child for child in component.free + component.observed if node.name in graph.find_parents(child)]
    return all(child in component.observed and child.family in matcher.likelihoods for child in children)


def _match_block(graph: Graph, component: ConnectedComponent, nodes: list[Node]) -> CountBlock | None:
    """Return None unless the data of ``nodes`` depend on nothing else, and are conjugate to them."""
    names = set(list_names(nodes))
    children = [child for child in component.observed if not names.isdisjoint(graph.find_parents(child))]
    if not all(graph.find_parents(child) <= names for child in children):
        return None
    prior = SymbolicDistribution(nodes[0].family, [pt.constant(1.0, dtype="float64")] * len(nodes[0].parameters))
    unpooled = ConnectedComponent([replace(node, distributions=[prior]) for node in nodes], children, [])
    try:
        matches = MATCHERS_BY_PRIOR[prior.family].match_component(graph, unpooled)
    except NoMatchError as error:
        logger.debug("No count block of %s: %s", list_names(nodes), error)
        return None
    return CountBlock(graph, component, nodes, children, matches[0].posterior) if len(matches) == 1 else None


def _tile_beta(template: BetaPosterior, copy_count: int, alpha: Array, beta: Array) -> Posterior:
    return BetaPosterior(Betas(alpha, beta), template.data.take(np.tile(np.arange(template.size), copy_count)))


def _tile_gamma(template: GammaPosterior, copy_count: int, *parameters: Array) -> Posterior:
    *optional_shape, scale = parameters
    return replace(
        template,
        prior_shape=optional_shape[0] if optional_shape else np.ones(len(scale)),
        prior_rate=np.where(np.isfinite(scale), 1 / scale, np.nan),
        data=template.data.take(np.tile(np.arange(template.size), copy_count)),
    )


def _tile_dirichlet(template: DirichletPosterior, copy_count: int, concentration: Array) -> Posterior:
    counts = template.data.counts
    log_split = np.tile(np.broadcast_to(template.data.log_split_probability, len(counts)), copy_count)
    data = MultinomialData(np.tile(counts, (copy_count, 1)), log_split)
    return DirichletPosterior(concentration.reshape(-1, counts.shape[1]), data)


# Each returns the posterior of copies of a template's data, under a prior with flat parameters in the graph's order.
POSTERIOR_TILERS: dict[type, Callable[..., Posterior]] = {
    BetaPosterior: _tile_beta,
    GammaPosterior: _tile_gamma,
    DirichletPosterior: _tile_dirichlet,
}
