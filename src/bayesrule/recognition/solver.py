"""Choose how each part of a model is solved, and assemble the posterior.

Predictive variables are set aside first. If a remaining prior has a point mass, its mixture components are enumerated.
Otherwise each connected component is matched to a conjugate family or is integrated, and the result is confirmed
against the model's own log density.
"""

from dataclasses import replace

import numpy as np

from bayesrule._logging import logger
from bayesrule.mcmc.graph_lock import lock_pytensor
from bayesrule.models.named import NamedPosterior
from bayesrule.models.variables import Parameters
from bayesrule.numerics.lattice.integral import MAX_LATTICE_DIMENSION
from bayesrule.posteriors.normal_scores import NormalScores
from bayesrule.posteriors.product import Product, build_slices
from bayesrule.recognition.blocks.problem import build_problems
from bayesrule.recognition.confirmation import confirm_log_density
from bayesrule.recognition.conjugate.components import find_components, match_components
from bayesrule.recognition.conjugate.matching import Match
from bayesrule.recognition.deterministics.expressions import SolvedGraph
from bayesrule.recognition.deterministics.listing import add_derived_variables
from bayesrule.recognition.errors import build_unsolvable_error
from bayesrule.recognition.graph.nodes import Node, count_elements
from bayesrule.recognition.graph.priors import has_point_mass, is_improper
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.point_masses import AveragedVariable, PointMassModel
from bayesrule.recognition.predictive.variables import CoreModel, PredictiveModel, find_predictive_names

# A conjugate component keeps its predictive variables up to this many elements, since its time grows as their cube.
MAX_CONJUGATE_PREDICTIVE_SIZE = 500


@lock_pytensor()
def solve_graph(
    graph: Graph, retained: frozenset[str] = frozenset(), max_dimension: int = MAX_LATTICE_DIMENSION
) -> NamedPosterior:
    """Return the posterior of ``graph``, with no lattice of more than ``max_dimension`` coordinates.

    The variables in ``retained`` are not set aside.
    """
    names = _select_predictive_names(graph, retained)
    core = CoreModel(graph, names) if names else None
    core_graph = graph if core is None else core.graph
    nodes = [node for node in core_graph.free if node.name in graph.inputs]
    scores = [_match_normal_scores(node) for node in core_graph.free if node not in nodes]
    averaged = None
    if any(has_point_mass(graph.model, graph.model[node.name]) for node in nodes):
        averaged = PointMassModel(graph, nodes, solve_graph)
        solved = SolvedGraph(core_graph, _join_matches(core_graph, [averaged.match, *scores]), [])
    else:
        solved = _solve_components(core_graph, nodes, scores, max_dimension)
    derived = solved.build_deterministics()
    named = solved.named
    if core is not None:
        predictive = PredictiveModel(core, solved, solve_graph)
        derived |= predictive.build_variables()
        named = _show_predictive_names(named, predictive)
    if averaged is not None:
        derived = {name: AveragedVariable(inner.axes, name, inner, averaged) for name, inner in derived.items()}
    return add_derived_variables(named, derived, graph)


def _select_predictive_names(graph: Graph, retained: frozenset[str]) -> list[str]:
    """Return the predictive variables to set aside. A conjugate component keeps its own, which have closed forms."""
    if not (names := find_predictive_names(graph, retained)):
        return names
    candidates = [
        component
        for component in find_components(graph)
        if 0 < count_elements(node for node in component.free if node.name in names) <= MAX_CONJUGATE_PREDICTIVE_SIZE
    ]
    matches, _ = match_components(graph, candidates)
    selected = [name for name in names if not any(name in match.variables for match in matches)]
    if names:
        logger.debug("Predictive variables: %s; set aside because they are not conjugate: %s", names, selected)
    return selected


def _match_normal_scores(node: Node) -> Match:
    return Match(NormalScores(node.axes.size), {node.name: Parameters(node.axes, np.arange(node.axes.size))})


def _solve_components(graph: Graph, nodes: list[Node], scores: list[Match], max_dimension: int) -> SolvedGraph:
    """Solve the components that contain ``nodes``. The other free variables of ``graph`` are those of ``scores``."""
    components = [component for component in find_components(graph) if component.free[0] in nodes]
    matches, unmatched = match_components(graph, components)
    problems = build_problems(graph, unmatched)
    if (dimension := max((problem.max_dimension for problem in problems), default=0)) > max_dimension:
        raise build_unsolvable_error(
            f"{dimension} unknowns must be integrated jointly, over the limit of {max_dimension}"
        )
    named = _join_matches(graph, [*matches, *(problem.build_match() for problem in problems), *scores])
    integrated = [node.name for problem in problems for node in problem.space.nodes]
    return SolvedGraph(graph, replace(named, log_constant=confirm_log_density(graph, named, integrated)), problems)


def _join_matches(graph: Graph, matches: list[Match]) -> NamedPosterior:
    """Return the product of the posteriors of ``matches``, which cover all the free variables of ``graph``."""
    factors = tuple(match.posterior for match in matches)
    variables = {
        name: replace(variable, index=variable.index + span.start)
        for match, span in zip(matches, build_slices(factor.size for factor in factors), strict=True)
        for name, variable in match.variables.items()
    }
    names = tuple(graph.inputs)
    improper = next((name for name in names if is_improper(graph.model, graph.model[name])), None)
    return NamedPosterior(
        factors[0] if len(factors) == 1 else Product(factors),
        {name: variables[name] for name in names},
        var_names=names,
        free_names=names,
        summary_names=names,
        trace_names=names,
        default_name=None,
        flat_prior=None if improper is None else f"Flat of {improper!r}",
    )


def _show_predictive_names(named: NamedPosterior, predictive: PredictiveModel) -> NamedPosterior:
    """Return ``named`` with each predictive variable instead of its normal scores, in summaries and traces."""
    shown = {score: name for name, score in predictive.core.score_names.items()}
    names = tuple(shown.get(name, name) for name in named.var_names)
    optional_names = frozenset(shown.values())
    return replace(
        named,
        display_names=shown,
        summary_names=names,
        trace_names=names,
        optional_names=optional_names,
        predictive=predictive,
    )
