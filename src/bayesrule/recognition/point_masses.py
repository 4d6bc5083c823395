"""Priors with point masses, such as point nulls and spike-and-slab priors, by enumerating their components.

Each element of such a ``pm.Mixture`` takes one component. Every combination is a model without point masses, and the
posterior is the average of those models, weighted by their evidence.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.tensor.basic import tensor_copy

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.derived.heterogeneous import Constants, HeterogeneousMarginals
from bayesrule.distributions.derived.model_average import average_marginals
from bayesrule.distributions.marginals import Marginals
from bayesrule.mcmc.graph_lock import lock_pytensor
from bayesrule.mcmc.interpreter import build_interpreter
from bayesrule.mcmc.pymc_internals import get_default_transform
from bayesrule.models.named import NamedPosterior
from bayesrule.models.traces import make_unique_name
from bayesrule.models.variables import Parameters, Solver, Variable
from bayesrule.posteriors.base import NotConjugateError, Posterior
from bayesrule.posteriors.model_average import ModelAverage, Submodel
from bayesrule.posteriors.product import build_slices
from bayesrule.recognition.conjugate.matching import Match
from bayesrule.recognition.graph.dependence import Dependence, DependenceTracer
from bayesrule.recognition.graph.nodes import Node, compute_indices, compute_slices, count_elements
from bayesrule.recognition.graph.priors import get_rv_class_name, has_point_mass, is_normalised_distribution
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.snapshot import copy_model

# Each combination is solved separately, in about a tenth of a second. This allows six spike-and-slab elements.
MAX_COMBINATIONS = 64
SUBMODEL_NOTE = (
    "This arose with {} fixed at one component of a prior with a point mass. If a scale has a point mass at 0, write "
    "the variables that it scales in the non-centred form, as mu + scale * z."
)
MIXTURE_OPS = ("MixtureRV", "_HurdleRV")


@dataclass(frozen=True, eq=False)
class _Prior:
    """A mixture prior, and the name that each of its components has as a variable of a submodel."""

    node: Node
    component_names: list[str]


class PointMassModel:
    """The model of ``graph``, whose variables ``nodes`` are to be solved, and include some with point masses.

    ``solve_graph(graph, retained)`` solves a model without point masses, and never sets ``retained`` aside.
    """

    def __init__(
        self, graph: Graph, nodes: list[Node], solve_graph: Callable[[Graph, frozenset[str]], NamedPosterior]
    ) -> None:
        self._nodes = nodes
        priors = [_read_prior(graph, node) for node in nodes if has_point_mass(graph.model, graph.model[node.name])]
        names = [prior.node.name for prior in priors]
        retained = frozenset(node.name for node in nodes).difference(names)
        self._combinations: list[_Combination] = []
        for choices in _enumerate_choices(priors):
            subgraph = Graph(_build_submodel(graph, choices))
            logger.debug("The point-mass priors of %s take the components %s", names, list(choices.values()))
            if _has_zero_evidence(subgraph):
                logger.debug("Skipping that combination: the data have probability 0 under it")
                continue
            try:
                self._combinations.append(_Combination(subgraph, solve_graph(subgraph, retained), choices))
            except ValueError as error:
                error.add_note(SUBMODEL_NOTE.format(format_items(names)))
                raise
        if not self._combinations:
            raise ValueError(
                f"The data have probability 0 under every component of the prior of {format_items(names)}."
            )

    @cached_property
    def match(self) -> Match:
        indices = compute_indices(self._nodes)
        integrated = {name for combination in self._combinations for name in combination.integrated_names}
        integrated_index = np.array([i for node in self._nodes if node.name in integrated for i in indices[node]], int)
        submodels = tuple(combination.build_submodel(self._nodes) for combination in self._combinations)
        posterior = ModelAverage(submodels, count_elements(self._nodes), integrated_index)
        return Match(posterior, {node.name: Parameters(node.axes, indices[node]) for node in self._nodes})

    def find_marginals(self, name: str) -> Marginals | None:
        """Return the marginals of any variable of the model, if it has them in every submodel."""
        assert isinstance(self.match.posterior, ModelAverage)
        by_submodel = (combination.find_marginals(name) for combination in self._combinations)
        return average_marginals(by_submodel, self.match.posterior.log_weights)


@dataclass(frozen=True, eq=False)
class AveragedVariable(Variable):
    """The derived variable ``name``, with the values of ``inner`` and the average of its marginals in the submodels."""

    name: str
    inner: Variable
    model: PointMassModel

    @property
    def is_integer(self) -> bool:
        return self.inner.is_integer

    def find_solver(self, unknown: str, known: Collection[str]) -> Solver | None:
        return self.inner.find_solver(unknown, known)

    def compute_values(self, parameters: Array) -> Array:
        return self.inner.compute_values(parameters)

    @cached_property
    def _marginals(self) -> Marginals | None:
        return self.model.find_marginals(self.name)

    def compute_marginals(self, posterior: Posterior) -> Marginals | None:
        return self._marginals

    def build_distribution(self, posterior: Posterior) -> Distribution:
        assert self._marginals is not None
        return posterior.build_numerical_distribution(self._marginals, self.axes, self.compute_values)


@dataclass(frozen=True, eq=False)
class _Combination:
    """A solved submodel. ``choices`` has the index of the component that each flat element of a prior takes."""

    graph: Graph
    named: NamedPosterior
    choices: dict[_Prior, Array]
    _constants: dict[str, Array | None] = field(default_factory=dict)

    @property
    def integrated_names(self) -> set[str]:
        names = set(self.named.integrated)
        return names | {prior.node.name for prior in self.choices if not names.isdisjoint(prior.component_names)}

    def find_marginals(self, name: str) -> Marginals | None:
        for prior, choice in self.choices.items():
            if prior.node.name == name:
                return self._find_prior_marginals(prior, choice)
        constant = self._find_constant(name)
        return self.named.find_marginals(name) if constant is None else Constants(constant)

    def _find_constant(self, name: str) -> Array | None:
        """Return the flat value of a variable that depends on no unknown in this submodel."""
        if name not in self._constants:
            self._constants[name] = _evaluate_constant_variable(self.graph, name)
        return self._constants[name]

    def _find_prior_marginals(self, prior: _Prior, choice: Array) -> Marginals | None:
        parts, groups = [], []
        for component in np.unique(choice):
            if (marginals := self.find_marginals(prior.component_names[component])) is None:
                return None
            groups.append(np.flatnonzero(choice == component))
            parts.append(marginals.take(groups[-1]))
        return HeterogeneousMarginals.from_parts(parts, groups)

    def build_submodel(self, nodes: list[Node]) -> Submodel:
        """Return this submodel, as a posterior of the concatenated elements of the full model's ``nodes``."""
        to_parameters = partial(self._join_values, [node.name for node in nodes])
        find_marginals = partial(self._find_element_marginals, compute_slices(nodes))
        named = self.named
        return Submodel(named.posterior, named.log_integral, to_parameters, find_marginals, named.get_integration_error)

    def _join_values(self, names: list[str], parameters: Array) -> Array:
        return np.hstack([self._compute_values(name, parameters) for name in names])

    def _compute_values(self, name: str, parameters: Array) -> Array:
        """Return a variable as (draw, element), at this submodel's ``parameters`` (draw, parameter)."""
        for prior, choice in self.choices.items():
            if prior.node.name == name:
                components = [self._compute_values(component, parameters) for component in prior.component_names]
                return np.choose(choice, components)
        constant = self._find_constant(name)
        return (
            self.named.compute_values(name, parameters) if constant is None else np.tile(constant, (len(parameters), 1))
        )

    def _find_element_marginals(self, node_spans: dict[Node, slice], index: Array) -> Marginals | None:
        node, span = next((node, span) for node, span in node_spans.items() if span.start <= index[0] < span.stop)
        marginals = self.find_marginals(node.name)
        return None if marginals is None else marginals.take(index - span.start)


@lock_pytensor()
def _evaluate_constant_variable(graph: Graph, name: str) -> Array | None:
    variable = graph.model[name]
    output = graph.to_tensor(variable)
    if graph.find_unknowns(output):
        return None
    value = graph.evaluate_constant(output).ravel()
    # A float32 0.3 represents the decimal that the user wrote, which a loss tests for with theta == 0.3.
    return value.astype(np.float32).astype(str).astype(float) if variable.dtype == "float32" else value


def _is_dirac_delta(component: Any) -> bool:
    return get_rv_class_name(component.owner) == "DiracDeltaRV"


def _read_prior(graph: Graph, node: Node) -> _Prior:
    """Raise unless the point masses of ``node`` are the ``DiracDelta`` components of a univariate mixture."""
    model, rv = graph.model, graph.model[node.name]
    components = rv.owner.inputs[2:] if get_rv_class_name(rv.owner) in MIXTURE_OPS else []
    slabs = [component for component in components if not _is_dirac_delta(component)]
    if len(components) < 2 or rv.owner.op.ndim_supp or any(has_point_mass(model, slab) for slab in slabs):
        raise NotConjugateError(
            f"The prior of {node.name!r} has a point mass that is not a component of a pm.Mixture. Write it as "
            "pm.Mixture(name, weights, [pm.DiracDelta.dist(value), ...]), with a density for each other component."
        )
    if not all(is_normalised_distribution(model, slab) for slab in slabs):
        raise NotConjugateError(
            f"The prior of {node.name!r} has a point mass beside an improper or unnormalised component, so the "
            "posterior probability of that point mass is not defined. Use a proper distribution for each component."
        )
    transform = model.rvs_to_transforms[rv]
    if transform is not None and any(get_default_transform(slab) is not transform for slab in slabs):
        raise NotConjugateError(
            f"The prior of {node.name!r} has a point mass and the transform {transform.name!r}, which may exclude that "
            "point. Remove the transform, and give each component the support that it should have."
        )
    names = [make_unique_name(f"{node.name}_component_{index}", model.named_vars) for index in range(len(components))]
    return _Prior(node, names)


def _enumerate_choices(priors: list[_Prior]) -> Iterator[dict[_Prior, Array]]:
    sizes = [prior.node.axes.size for prior in priors]
    counts = [len(prior.component_names) for prior, size in zip(priors, sizes, strict=True) for _ in range(size)]
    if len(counts) > MAX_COMBINATIONS or math.prod(counts) > MAX_COMBINATIONS:
        raise NotConjugateError(
            f"The priors of {format_items(prior.node.name for prior in priors)} have point masses on {len(counts):,} "
            f"elements, whose components have more than the limit of {MAX_COMBINATIONS} combinations. Write each as "
            "a Bernoulli indicator times a slab, sample that model, and pass its trace in place of the model."
        )
    for combination in itertools.product(*map(range, counts)):
        yield {prior: np.array(combination[span]) for prior, span in zip(priors, build_slices(sizes), strict=True)}


def _build_submodel(graph: Graph, choices: dict[_Prior, Array]) -> Any:
    """Return the model in which each element has its chosen component, and a ``Potential`` has the chosen weights."""
    model = copy_model(graph.model)
    replacements = {}
    with model, graph.use_float_type():
        for prior, choice in choices.items():
            rv, shape = model[prior.node.name], prior.node.axes.shape
            _, weights, *components = rv.owner.inputs
            value = None
            for index, (name, component) in enumerate(zip(prior.component_names, components, strict=True)):
                variable = _register_component(model, name, component, shape)
                if (mask := choice == index).any():
                    value = variable if value is None else pt.where(mask.reshape(shape), variable, value)
            replacements[rv] = pt.cast(value, rv.dtype)
            by_element = pt.broadcast_to(weights, (*shape, len(components))).reshape((len(choice), -1))
            chosen_weights = by_element[np.arange(len(choice)), choice]
            pm.Potential(make_unique_name(f"{rv.name}_weights", model.named_vars), pt.log(chosen_weights))
        if len(model.free_RVs) == len(replacements):
            # Every component is a point mass. A posterior needs a parameter, and this one integrates to 1.
            pm.Normal(make_unique_name("placeholder", model.named_vars))
        return pm.do(model, replacements, make_interventions_shared=False)


def _register_component(model: Any, name: str, component: Any, shape: tuple[int, ...]) -> Any:
    if _is_dirac_delta(component):
        location = pt.broadcast_to(component.owner.inputs[-1], shape)
        return pm.Deterministic(name, tensor_copy(pt.cast(location, "floatX")))
    return model.register_rv(change_dist_size(component, shape), name)


def _has_zero_evidence(graph: Graph) -> bool:
    """Whether an element of the data, or a weight, depends on no unknown and has probability 0.

    Each element's log density is evaluated at one arbitrary point, and the graph shows which elements are constant.
    """
    terms = graph.get_log_terms([*(node.name for node in graph.observed), *graph.potentials])
    values, sources = {}, {}
    for name, placeholder in graph.unconstrained_inputs.items():
        values[placeholder] = value = np.ones(graph.unconstrained_shapes[name], placeholder.dtype)
        sources[placeholder] = Dependence.from_matrix(np.ones((value.size, 1)), value.shape)
    dependences = DependenceTracer(sources, values, unknown_count=1, separates_checks=True).trace_outputs(terms)
    for term, dependence in zip(build_interpreter(list(values), terms)(*values.values()), dependences, strict=True):
        is_constant, is_impossible = dependence.matrix.sum(axis=1) == 0, np.isneginf(term).ravel()
        # PyMC makes every element -inf if one parameter is invalid, though other values of the unknowns may be valid.
        if (is_constant & is_impossible).any() and (is_constant.all() or not is_impossible.all()):
            return True
    return False
