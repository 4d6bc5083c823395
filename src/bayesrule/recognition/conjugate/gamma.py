"""Match the gamma family: Gamma priors on a rate, with Poisson counts, or with exponential or gamma data.

An InverseGamma prior on the reciprocal of the rate, such as a mean waiting time, is the same prior.
"""

import numpy as np

from bayesrule._types import Array
from bayesrule.posteriors.conjugate.gamma import EventData, GammaPosterior
from bayesrule.recognition.conjugate import matching
from bayesrule.recognition.conjugate.matching import Match, Matcher
from bayesrule.recognition.errors import NoMatchError
from bayesrule.recognition.graph.monomials import Monomials, read_monomials
from bayesrule.recognition.graph.nodes import (
    ConnectedComponent,
    Node,
    SymbolicDistribution,
    compute_slices,
    count_elements,
)
from bayesrule.recognition.graph.reading import Graph

# Sentinels for the gamma shape of a rate's observations: a rate without data, and one whose data are counts.
NO_DATA = -1.0
COUNT_DATA = 0.0


def _match_component(graph: Graph, component: ConnectedComponent) -> list[Match]:
    rate_count = count_elements(component.free)
    data = EventData.create_empty(rate_count)
    # The shape that all observations of each rate share, or NaN. Further observations are simulated with it.
    shapes = np.full(rate_count, NO_DATA)
    for node in component.observed:
        data, rates, row_shapes = _add_observations(graph, node, component.free, data)
        previous = shapes[rates]
        shapes[rates] = row_shapes
        differs = (shapes[rates] != row_shapes) | ((previous != NO_DATA) & (previous != row_shapes))
        shapes[rates[differs]] = np.nan
    is_count_rate = shapes <= COUNT_DATA
    waiting_shapes = np.where(is_count_rate, np.nan, shapes)

    def build_posterior(shape: Array, rate: Array, indices: Array) -> GammaPosterior:
        names = matching.defer_element_names(component.free, indices)
        waiting = None if is_count_rate[indices].all() else waiting_shapes[indices]
        return GammaPosterior(shape, rate, data.take(indices), names, waiting)

    # Counts and waiting times are simulated in different ways, so their variables do not share a posterior.
    has_counts = {node: bool(is_count_rate[span].all()) for node, span in compute_slices(component.free).items()}
    return matching.match_rates(graph, component.free, read_gamma_prior, build_posterior, has_counts.get)


def read_gamma_prior(graph: Graph, node: Node, distribution: SymbolicDistribution) -> tuple[Array, Array]:
    """Return the shape and the rate for each flat element. In a graph, Gamma and Exponential priors have a scale."""
    ones = np.ones(node.axes.size)
    if distribution.family == "half_flat":
        return ones, np.zeros(node.axes.size)
    if (distribution.family == "invgamma") != (node.family == "invgamma"):
        raise NoMatchError(f"the prior of {node.name!r} mixes InverseGamma distributions with others")
    *optional_shape, scale = matching.read_prior_parameters(graph, node, distribution)
    shape = optional_shape[0] if optional_shape else ones
    matching.validate_positive(node, shape, scale)
    return shape, scale if distribution.family == "invgamma" else 1 / scale


def _add_observations(graph: Graph, node: Node, free: list[Node], data: EventData) -> tuple[EventData, Array, Array]:
    """Return ``data`` with the informative rows of ``node``, and the rate index and the gamma shape of each."""
    shape = matching.read_leading_parameter(graph, node, node.axes.shape)
    rows = _read_rate_multiples(graph, node, free)
    values = node.value.ravel()
    is_informative = rows.element >= 0
    rates, multiples = rows.element[is_informative], rows.constant[is_informative]
    if node.family == "poisson":
        is_valid = matching.is_count(values) & ((rows.constant > 0) | (values == 0))
        matching.validate_data(node, is_valid, "nonnegative integers, and 0 where the exposure is 0")
        return data.add_counts(values[is_informative], multiples, rates), rates, np.full(len(rates), COUNT_DATA)
    if not ((shape > 0) & np.isfinite(shape) & (rows.constant > 0)).all():
        raise ValueError(f"The parameters of {node.name!r} must be positive and finite.")
    matching.validate_data(node, (values > 0) | ((values == 0) & (shape == 1)), "positive")
    shape = shape[is_informative]
    return data.add_waiting_times(values[is_informative], shape, 1 / multiples, rates), rates, shape


def _read_rate_multiples(graph: Graph, node: Node, free: list[Node]) -> Monomials:
    """Return each row's Poisson mean as a multiple of one rate, or its scale as a multiple of a reciprocal rate."""
    parameter = node.parameters[-1]
    rows = (
        None if parameter in graph.structure.non_monomial else read_monomials(graph, parameter, node.axes.shape, free)
    )
    if rows is None:
        raise NoMatchError(f"the rate of {node.name!r} is not a constant times a power of one unknown")
    if not (is_valid := np.isfinite(rows.constant) & (rows.constant >= 0)).all():
        where = node.axes.format_location(int(is_valid.argmin()))
        raise ValueError(f"The exposure in {node.name!r} must be finite and not negative, but is not{where}.")
    variable_powers = np.concatenate([np.full(parent.axes.size, matching.get_rate_power(parent)) for parent in free])
    rate_powers = (rows.power * variable_powers[rows.element])[rows.element >= 0]
    if (rate_powers != (1 if node.family == "poisson" else -1)).any():
        raise NoMatchError(f"the rate of {node.name!r} is a power other than 1 of a Gamma variable")
    return rows


MATCHER = Matcher(
    "gamma", ("gamma", "exponential", "invgamma", "half_flat"), ("poisson", "exponential", "gamma"), _match_component
)
