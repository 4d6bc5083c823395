"""Predictive variables: free variables on which no data depend, such as a forecast, a new group or a missing response.

They integrate to 1, so the posterior of the others is that of the *core* model, which lacks them. There each is
replaced by independent standard normal scores, from which it is drawn by ancestral sampling.
"""

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import ancestors, graph_replace

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.special import LOG_2PI
from bayesrule.distributions.marginals import Marginals
from bayesrule.mcmc.graph_lock import lock_pytensor
from bayesrule.models.named import NamedPosterior, PredictiveVariables, TestableModel
from bayesrule.models.traces import make_unique_name
from bayesrule.models.variables import LinearMap, Solver, Variable
from bayesrule.numerics.lattice.integral import MAX_LATTICE_DIMENSION
from bayesrule.posteriors.base import NotConjugateError, Posterior
from bayesrule.recognition.deterministics.expressions import SolvedGraph
from bayesrule.recognition.graph.batched import BatchedFunction
from bayesrule.recognition.graph.evaluation import Points, count_points, evaluate_batch, infer_axes
from bayesrule.recognition.graph.priors import is_normalised
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.snapshot import copy_submodel
from bayesrule.recognition.graph.structure import is_float
from bayesrule.recognition.predictive.compound import find_count_marginals
from bayesrule.recognition.predictive.conditionals import PyMCSampler, QuantileSampler, has_quantile_function

# Unless its marginal is asked for by name, a predictive variable may enlarge a lattice only to this many coordinates.
# With more, the integration can take minutes.
MAX_IMPLICIT_DIMENSION = 2


class GraphSolver(Protocol):
    def __call__(self, graph: Graph, retained: frozenset[str] = ..., max_dimension: int = ...) -> NamedPosterior: ...


def find_predictive_names(graph: Graph, retained: Collection[str]) -> list[str]:
    """Return the free variables that are not ancestors of the data, a ``Potential``, or a variable in ``retained``.

    Ancestral sampling would ignore a constraining transform or an unnormalised density, so those are retained too.
    """
    model = graph.model
    free = {model[node.name] for node in graph.free}
    roots = [*model.observed_RVs, *model.potentials, *(model[name] for name in retained)]
    candidates = free.difference(ancestors(roots))
    # The missing part of a multivariate response is a second output of the operation that gives the observed part.
    observed_operations = {rv.owner for rv in model.observed_RVs}
    constrained = [rv for rv in candidates if rv.owner in observed_operations or not is_normalised(model, rv)]
    candidates.difference_update(ancestors(constrained))
    return [node.name for node in graph.free if model[node.name] in candidates]


class CoreModel:
    """The model of ``graph``, with the normal scores ``score_names`` in place of the predictive variables ``names``."""

    def __init__(self, graph: Graph, names: list[str]) -> None:
        self.full_graph = graph
        self.nodes = {node.name: node for node in graph.free if node.name in names}
        self.score_names = {name: make_unique_name(f"{name}_normal_score", graph.model.named_vars) for name in names}
        model = copy_submodel(graph.model, names)
        with model, graph.use_float_type():
            for name, node in self.nodes.items():
                is_elementwise = has_quantile_function(node)
                pm.Normal(self.score_names[name], shape=node.axes.shape if is_elementwise else ())
                if is_elementwise and name in graph.model.named_vars_to_dims:
                    model.named_vars_to_dims[self.score_names[name]] = graph.model.named_vars_to_dims[name]
        order = [self.score_names.get(rv.name, rv.name) for rv in graph.model.free_RVs]
        model.free_RVs.sort(key=lambda rv: order.index(rv.name))
        self.graph = Graph(model)
        self._replacements = {graph.inputs[name]: self.graph.inputs.get(name) for name in graph.inputs}
        for name in self.nodes:  # PyMC declares a variable after its parents
            self._replacements[graph.inputs[name]] = self._reparameterise_gaussian(name)

    def _reparameterise_gaussian(self, name: str) -> Any | None:
        """Return the graph of a Normal or LogNormal variable, as a function of its normal scores and its parents."""
        node = self.nodes[name]
        if node.family not in ("normal", "lognormal") or not has_quantile_function(node):
            return None
        mean, sd = map(self.rewrite_tensor, node.parameters)
        if mean is None or sd is None:
            return None
        value = mean + sd * pt.specify_shape(self.graph.inputs[self.score_names[name]], node.axes.shape)
        return node.value.type.filter_variable(value if node.family == "normal" else pt.exp(value))

    def rewrite_tensor(self, output: Any) -> Any | None:
        """Return a tensor of the full graph over the core's variables. None if it needs a non-Gaussian predictive."""
        replacements = {leaf: self._replacements[leaf] for leaf in ancestors([output]) if leaf in self._replacements}
        if any(replacement is None for replacement in replacements.values()):
            return None
        return replacements.get(output) if output in replacements else graph_replace(output, replacements)


class PredictiveModel(PredictiveVariables):
    """The predictive variables of ``core``, and the Deterministics of them, given the core's posterior ``solved``."""

    def __init__(self, core: CoreModel, solved: SolvedGraph, solve_graph: GraphSolver) -> None:
        self.core, self.solved, self._solve_graph = core, solved, solve_graph
        self.graph = graph = core.full_graph
        self.samplers = {
            name: QuantileSampler(graph, node) if has_quantile_function(node) else PyMCSampler(graph, node)
            for name, node in core.nodes.items()
        }
        self.max_implicit_dimension = max(
            [MAX_IMPLICIT_DIMENSION, *(problem.max_dimension for problem in solved.problems)]
        )
        self._joint_posteriors: dict[tuple[frozenset[str], int], NamedPosterior | None] = {}

    def build_variables(self) -> dict[str, Variable]:
        """Return the variables. Each that can be expressed in the core's graph is added to it, for use in contrasts."""
        graph, core_graph = self.graph, self.core.graph
        outputs = {
            name: output for name, output in graph.deterministics.items() if name not in core_graph.deterministics
        }
        core_values = self.solved.to_points(self.solved.probe_parameters[:1])
        all_axes = infer_axes(graph, outputs, self._fill_points(core_values, point_count=1))
        for name, node in self.core.nodes.items():
            outputs[name], all_axes[name] = node.value, node.axes
        variables: dict[str, Variable] = {}
        for name, axes in all_axes.items():
            expression = None
            if (output := self.core.rewrite_tensor(outputs[name])) is not None:
                core_graph.deterministics[name] = output
                expression = self.solved.build_variable(name, output, axes)
            variables[name] = _PredictiveVariable(axes, name, expression, self)
        return variables

    def list_ancestors(self, name: str) -> list[str]:
        """Return the predictive variables on which a variable depends, itself included, in order of declaration."""
        model = self.graph.model
        used = set(ancestors([model[name]]))
        return [other for other in self.core.nodes if model[other] in used]

    def _fill_points(self, core_values: Points, point_count: int) -> Points:
        """Return values for each input of the full graph. Any that ``core_values`` lacks is 1."""
        points = {}
        for name, shape in self.graph.shapes.items():
            ones = np.broadcast_to(np.ones((), self.graph.inputs[name].dtype), (point_count, *shape))
            points[name] = core_values[name].reshape(ones.shape) if name in core_values else ones
        return points

    def sample_variables(self, names: list[str], core_values: Points) -> tuple[Points, Array]:
        """Return ``_fill_points`` with draws of the predictive ``names``, and a mask of the points that are valid."""
        point_count = count_points(core_values)
        points = self._fill_points(core_values, point_count)
        is_valid = np.ones(point_count, dtype=bool)
        for name in names:
            scores = core_values[self.core.score_names[name]].reshape(point_count, -1)
            draws = self.samplers[name].generate_draws(points, scores)
            is_valid &= ~np.isnan(draws).any(axis=1)
            draws[~is_valid] = 1
            points[name] = draws.reshape(points[name].shape).astype(points[name].dtype)
        return points, is_valid

    def find_direct_marginals(self, name: str) -> Marginals | None:
        """Return the marginals of a predictive variable that has constant parameters, or is a compound count."""
        sampler = self.samplers.get(name)
        if not isinstance(sampler, QuantileSampler):
            return None
        node = self.core.nodes[name]
        if not self.graph.find_parents(node):
            marginals, is_valid = sampler.build_marginals(self._fill_points({}, point_count=1))
            return marginals if is_valid.all() else None
        with lock_pytensor():
            parameters = list(map(self.core.rewrite_tensor, node.parameters))
            return (
                None
                if any(tensor is None for tensor in parameters)
                else find_count_marginals(self.solved, node, parameters)
            )

    def solve_dependencies(self, name: str, max_dimension: int = MAX_LATTICE_DIMENSION) -> NamedPosterior | None:
        retained = frozenset(self.list_ancestors(name)) if name in self.graph.model.named_vars else frozenset()
        if not retained:
            return None
        key = retained, max_dimension
        if key not in self._joint_posteriors:
            try:
                self._joint_posteriors[key] = self._solve_graph(self.graph, retained, max_dimension)
            except ValueError as error:  # the base class of every error for a model that cannot be solved
                logger.debug("The model cannot be solved with the predictive variables of %r: %s", name, error)
                self._joint_posteriors[key] = None
        return self._joint_posteriors[key]

    def get_integration_error(self) -> float:
        return max((joint.get_integration_error() for joint in self._joint_posteriors.values() if joint), default=0.0)

    def solve_jointly(self) -> NamedPosterior:
        return self._solve_graph(self.graph, frozenset(self.core.nodes))

    def select_testable(self, available: Collection[str], solvable: Collection[str]) -> TestableModel:
        unscored = [name for name, score in self.core.score_names.items() if score not in solvable]
        unusable = [name for name in unscored if name not in available or self.graph.inputs[name].dtype != "float64"]
        with lock_pytensor():
            graph = Graph(copy_submodel(self.graph.model, unusable))
            named = None
            if retained := frozenset(graph.inputs).intersection(unscored):
                try:
                    named = self._solve_graph(graph, retained, self.max_implicit_dimension)
                except ValueError as error:
                    logger.debug("Leaving %s out of the check: %s", sorted(retained), error)
                    graph = Graph(copy_submodel(graph.model, retained))
        if not graph.free:
            names = format_items(self.graph.inputs)
            raise ValueError(f"The draws have no variable that can be tested. The model has {names}.")
        untested = [name for name in self.core.nodes if name in available and name not in graph.inputs]
        return TestableModel(named or self._solve_graph(graph), untested)

    def compute_log_jacobian(self, parameters: Array) -> Array:
        graph, names = self.graph, list(self.core.nodes)
        core_values = self.solved.to_points(parameters)
        points, _ = self.sample_variables(names, core_values)
        with lock_pytensor():
            try:
                terms = graph.get_log_terms(names)
            except NotConjugateError:  # a CustomDist with a sampler and no density
                return np.full(len(parameters), np.nan)
            to_unconstrained = [
                graph.build_unconstrained_value(node) if node.transform else node.value for node in graph.free
            ]
        unconstrained = BatchedFunction(graph.inputs, {}, to_unconstrained)(points, {})
        unconstrained_points = {
            name: values.astype(placeholder.dtype)
            for (name, placeholder), values in zip(graph.unconstrained_inputs.items(), unconstrained, strict=True)
        }
        log_densities = BatchedFunction(graph.unconstrained_inputs, {}, terms)(unconstrained_points, {})
        log_densities += [(core_values[score] ** 2 + LOG_2PI) / 2 for score in self.core.score_names.values()]
        return np.sum([term.reshape(len(parameters), -1).sum(axis=1) for term in log_densities], axis=0)


@dataclass(frozen=True, eq=False)
class _MarginalSource:
    """The marginals of a variable, and the function that returns its joint distribution from the core's posterior."""

    marginals: Marginals
    build_distribution: Callable[[Posterior], Distribution]


@dataclass(frozen=True, eq=False)
class _PredictiveVariable(Variable):
    """A predictive variable, or a Deterministic of one. ``expression`` is its form in the core's graph, if any."""

    name: str
    expression: Variable | None
    model: PredictiveModel

    @property
    def is_integer(self) -> bool:
        placeholder = self.model.graph.inputs.get(self.name)
        return placeholder is not None and not is_float(placeholder)

    def compute_values(self, parameters: Array) -> Array:
        graph, rows = self.model.graph, parameters.reshape(-1, parameters.shape[-1])
        points, is_valid = self.model.sample_variables(
            self.model.list_ancestors(self.name), self.model.solved.to_points(rows)
        )
        if self.name in points:
            values = points[self.name].reshape(len(rows), -1).astype(float)
        else:
            output = graph.deterministics[self.name]
            values = evaluate_batch(graph, self.name, output, self.axes.shape, points)
        values[~is_valid] = np.nan
        return values.reshape(*parameters.shape[:-1], self.axes.size)

    @cached_property
    def _source(self) -> _MarginalSource | None:
        """The first of three methods that gives it marginals, in order of cost."""
        model, name = self.model, self.name
        if self.expression is not None and (
            marginals := self.expression.compute_marginals(model.solved.named.posterior)
        ):
            logger.debug("The marginals of %r come from its expression in normal scores", name)
            return _MarginalSource(marginals, self.expression.build_distribution)
        if direct := model.find_direct_marginals(name):
            logger.debug("The marginals of %r come from its conditional distribution", name)
            return _MarginalSource(
                direct, lambda posterior: posterior.build_numerical_distribution(direct, self.axes, self.compute_values)
            )
        joint = model.solve_dependencies(name, model.max_implicit_dimension)
        with contextlib.suppress(NotConjugateError):
            if joint is not None and (marginals := joint.find_marginals(name)):
                logger.debug("The marginals of %r come from solving the model with it", name)
                return _MarginalSource(marginals, lambda posterior: joint.build_distribution(name))
        return None

    def compute_marginals(self, posterior: Posterior) -> Marginals | None:
        if posterior is not self.model.solved.named.posterior:
            return None if self.expression is None else self.expression.compute_marginals(posterior)
        return None if self._source is None else self._source.marginals

    def build_distribution(self, posterior: Posterior) -> Distribution:
        assert self._source is not None
        return self._source.build_distribution(posterior)

    def find_linear_map(self, size: int) -> LinearMap | None:
        return None if self.expression is None else self.expression.find_linear_map(size)

    def find_sum_marginals(self, weights: Mapping[str, Array]) -> Marginals | None:
        return None if self.expression is None else self.expression.find_sum_marginals(weights)

    def find_solver(self, unknown: str, known: Collection[str]) -> Solver | None:
        model, sampler = self.model, self.model.samplers.get(self.name)
        if not isinstance(sampler, QuantileSampler):
            return None if self.expression is None else self.expression.find_solver(unknown, known)
        predictive_parents = model.list_ancestors(self.name)[:-1]
        required = {
            model.core.score_names.get(name, name) for name in model.graph.find_parents(model.core.nodes[self.name])
        }
        if unknown != model.core.score_names[self.name] or not required <= set(known):
            return None

        def compute_normal_scores(values: Array, others: Mapping[str, Array]) -> Array:
            points, _ = model.sample_variables(predictive_parents, {**others, unknown: values})
            return sampler.compute_normal_scores(points, values)

        return compute_normal_scores
