"""Split a model into connected components, and match each to a conjugate family if it has one."""

from bayesrule._logging import logger
from bayesrule.recognition.conjugate import beta, dirichlet, gamma, gaussian
from bayesrule.recognition.conjugate.matching import Match, Matcher
from bayesrule.recognition.errors import NoMatchError
from bayesrule.recognition.graph.nodes import ConnectedComponent, list_names
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.transforms import has_standard_form

# A component without data goes to the first matcher that accepts its priors.
MATCHERS = (beta.MATCHER, gamma.MATCHER, dirichlet.MATCHER, gaussian.MATCHER)


def find_components(graph: Graph) -> list[ConnectedComponent]:
    """Return the components of the model's factor graph. Data that depend on no unknown are in none."""
    scopes = {node: graph.find_parents(node) for node in graph.observed}
    scopes |= {node: graph.find_parents(node) | {node.name} for node in graph.free}
    connected = {name: frozenset([name]) for name in graph.inputs}
    for scope in [*scopes.values(), *graph.potentials.values()]:
        merged = frozenset().union(*(connected[name] for name in scope))
        connected.update(dict.fromkeys(merged, merged))
    return [
        ConnectedComponent(
            free=[node for node in graph.free if node.name in names],
            observed=[node for node in graph.observed if scopes[node] & names],
            potentials=[name for name, scope in graph.potentials.items() if scope & names],
        )
        for names in dict.fromkeys(connected.values())
    ]


def match_components(
    graph: Graph, components: list[ConnectedComponent]
) -> tuple[list[Match], list[ConnectedComponent]]:
    """Return the matches of the components that are conjugate, and the other components."""
    by_matcher: dict[Matcher, list[ConnectedComponent]] = {}
    matches, unmatched = list[Match](), list[ConnectedComponent]()
    for component in components:
        try:
            by_matcher.setdefault(_select_matcher(graph, component), []).append(component)
        except NoMatchError as error:
            logger.debug("No conjugate family for %s: %s", list_names(component.free), error)
            unmatched.append(component)
    for matcher, candidates in by_matcher.items():
        attempts = [candidates]  # first all together, so that the matcher can batch them, and then one by one
        while attempts:
            attempt = attempts.pop()
            union = ConnectedComponent.from_union(attempt)
            try:
                matches += matcher.match_component(graph, union)
                logger.debug("Matched %s to the conjugate %s family", list_names(union.free), matcher.name)
            except NoMatchError as error:
                logger.debug("No match of %s to the %s family: %s", list_names(union.free), matcher.name, error)
                if len(attempt) > 1:
                    attempts += [[component] for component in attempt]
                else:
                    unmatched += attempt
    return matches, unmatched


def _select_matcher(graph: Graph, component: ConnectedComponent) -> Matcher:
    """Return the matcher that accepts the families of all the priors and likelihoods in ``component``."""
    if component.potentials:
        raise NoMatchError("a Potential adds a term to the log density")
    hierarchical = [node for node in component.free if graph.find_parents(node)]
    if any(node.family not in gaussian.NORMAL_FAMILIES or node.is_mixture for node in hierarchical):
        raise NoMatchError("only a Normal prior may depend on another unknown")
    priors = {distribution.family for node in component.free for distribution in node.distributions}
    likelihoods = {node.family for node in component.observed + hierarchical}
    for matcher in MATCHERS:
        if priors.issubset(matcher.priors) and likelihoods.issubset(matcher.likelihoods):
            if not all(map(has_standard_form, component.free)):
                raise NoMatchError("a prior has a nondefault transform or order of dimensions")
            return matcher
    raise NoMatchError(f"no family pairs the priors {sorted(priors)} with the likelihoods {sorted(likelihoods)}")
