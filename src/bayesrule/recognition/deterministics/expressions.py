"""Tensors that are functions of a model's free variables, as its Deterministics are, and their marginals.

An expression has exact marginals if it copies elements of one variable, is a power of a noise scale or of a gamma rate,
is affine in Gaussian variables, or is a monotone function of an expression that has them. ``blocks/functions.py`` has
the cases that involve integrated parameters.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort
from scipy import sparse

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.derived.monotone import MonotoneFunction, MonotoneMarginals
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.marginals import Marginals, StandardizedContinuous
from bayesrule.inputs.axes import Axes
from bayesrule.mcmc.graph_lock import lock_pytensor
from bayesrule.models.named import NamedPosterior
from bayesrule.models.variables import LinearMap, Parameters, Solver, Variable
from bayesrule.posteriors.base import SUM_ROUNDING_ERROR, NotConjugateError, Posterior
from bayesrule.posteriors.combination import LinearCombination
from bayesrule.posteriors.gaussian.least_squares import MAX_MAGNITUDE
from bayesrule.posteriors.integrated.monotone_moments import Moments, average_conditional_moments, integrate_moments
from bayesrule.recognition.blocks.functions import IntegratedFunction
from bayesrule.recognition.blocks.problem import IntegrationProblem
from bayesrule.recognition.confirmation import generate_probe_scores
from bayesrule.recognition.deterministics.inversion import build_affine_solver
from bayesrule.recognition.deterministics.monotone import ElementwiseGraph, iterate_arguments
from bayesrule.recognition.graph.dependence import COPYING_OPS, IDENTITY_OPS
from bayesrule.recognition.graph.evaluation import Points, evaluate_batch, evaluate_pointwise, infer_axes
from bayesrule.recognition.graph.jacobian import compute_affine_map
from bayesrule.recognition.graph.monomials import read_monomials
from bayesrule.recognition.graph.nodes import Node
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.structure import Structure, get_operation_name

# A power is rounded to 8 decimals, and the logarithm of its base multiplies that error.
POWER_DECIMALS = 8
POWER_FORM_TOLERANCE = 1e-6
# A linear map may differ from the graph by this fraction of the Deterministic's range, plus its rounding error.
LINEAR_MAP_TOLERANCE = 1e-7
# Each element of a monotone function needs two integrals for its moments.
MAX_MONOTONE_SIZE = 200


@dataclass(frozen=True, eq=False)
class SolvedGraph:
    """A ``graph``, the posterior ``named`` of its free variables, and the ``problems`` that integrate some of them."""

    graph: Graph
    named: NamedPosterior
    problems: list[IntegrationProblem]

    @cached_property
    def probe_parameters(self) -> Array:
        """Points (point, parameter) in the bulk and the tails of the posterior, at which to test a Deterministic."""
        posterior = self.named.posterior
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):  # a heavy tail may overflow
            parameters = posterior.from_normal(generate_probe_scores(posterior.normal_count))
        return np.nan_to_num(parameters).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)

    def to_points(self, parameters: Array) -> Points:
        """Return each free variable as (point, *shape), at ``parameters`` (point, parameter)."""
        shapes = self.graph.shapes
        return {
            name: self.named.compute_values(name, parameters).reshape(len(parameters), *shapes[name]) for name in shapes
        }

    def build_deterministics(self) -> dict[str, Variable]:
        outputs = self.graph.deterministics
        all_axes = infer_axes(self.graph, outputs, self.to_points(self.probe_parameters[:1])) if outputs else {}
        return {name: self.build_variable(name, outputs[name], axes) for name, axes in all_axes.items()}

    def build_variable(self, name: str, output: Any, axes: Axes) -> Variable:
        """Return the variable for ``output``, which is the graph of the model's variable ``name``, or a subgraph."""
        expression = Expression(axes, name, output, self)
        return expression.find_power_form() or expression

    def find_integrated_function(self, output: Any, shape: tuple[int, ...]) -> IntegratedFunction | None:
        """Return None unless one problem has every variable of ``output``, except for independent normal ones."""
        names = self.graph.find_unknowns(output)
        nodes = [node for node in self.graph.free if node.name in names]
        for problem in self.problems:
            outside = [node for node in nodes if node not in problem.block.component.free]
            if len(outside) < len(nodes) and all(map(self._is_independent_normal, outside)):
                replacements = {node.value: self._build_location_scale_form(node) for node in outside}
                standardised = graph_replace(output, replacements, strict=False) if outside else output
                return IntegratedFunction(problem, standardised, shape, outside)
        return None

    def _is_independent_normal(self, node: Node) -> bool:
        """Return whether each element of a variable has a normal posterior, independent of all other parameters."""
        labels = self.named.posterior.label_independent_blocks()
        is_isolated = np.bincount(labels)[labels[self.named.parameters[node.name].index]] == 1
        return (
            node.family == "normal"
            and bool(is_isolated.all())
            and isinstance(self.named.compute_marginals(node.name), Normals)
        )

    def _build_location_scale_form(self, node: Node) -> Any:
        """Return the graph of a normal variable, in which its placeholder represents its normal score."""
        marginals, shape = self.named.compute_marginals(node.name), node.axes.shape
        return marginals.mean().reshape(shape) + np.sqrt(marginals.var()).reshape(shape) * node.value


@dataclass(frozen=True, eq=False)
class Expression(Variable):
    """``output`` is a tensor over the free variables of ``solved``. Errors name the model's variable ``name``."""

    name: str
    output: Any
    solved: SolvedGraph

    @cached_property
    def _structure(self) -> Structure:
        return Structure([self.output], self.solved.graph.inputs)

    @property
    def _input_nodes(self) -> list[Node]:
        return [node for node in self.solved.graph.free if node.name in self._structure.get_unknowns(self.output)]

    @cached_property
    @lock_pytensor()
    def _integrated_function(self) -> IntegratedFunction | None:
        return self.solved.find_integrated_function(self.output, self.axes.shape)

    def compute_values(self, parameters: Array) -> Array:
        points = self.solved.to_points(parameters.reshape(-1, parameters.shape[-1]))
        values = evaluate_batch(self.solved.graph, self.name, self.output, self.axes.shape, points)
        return values.reshape(*parameters.shape[:-1], self.axes.size)

    def _evaluate_probes(self) -> Array:
        points = self.solved.to_points(self.solved.probe_parameters)
        return evaluate_pointwise(self.solved.graph, self.name, self.output, self.axes.shape, points)

    def find_power_form(self) -> Parameters | None:
        """Return it as ``scale * x**power``, for distinct elements x of one positive variable, if it has that form."""
        named, axes = self.solved.named, self.axes
        if len(self._input_nodes) != 1 or not axes.size or self.output in self._structure.non_monomial:
            return None
        base = named.parameters[self._input_nodes[0].name]
        if self._integrated_function or not named.posterior.compute_marginals(base.index[:1]).has_power_transform:
            return None
        rows = read_monomials(self.solved.graph, self.output, axes.shape, self._input_nodes)
        if rows is None or np.ptp(rows.power) or np.ptp(rows.constant) or len(np.unique(rows.element)) < axes.size:
            return None
        power = float(np.round(base.power * rows.power[0], POWER_DECIMALS))
        if not power or rows.constant[0] <= 0:
            return None
        form = Parameters(axes, base.index[rows.element], power, float(rows.constant[0]))
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            actual = form.compute_values(self.solved.probe_parameters)
        return form if np.allclose(actual, self._evaluate_probes(), POWER_FORM_TOLERANCE, atol=0) else None

    def compute_marginals(self, posterior: Posterior) -> Marginals | None:
        if (combination := self._find_combination(posterior)) is not None:
            return combination.compute_marginals()
        return self._posterior_marginals if posterior is self.solved.named.posterior else None

    def build_distribution(self, posterior: Posterior) -> Distribution:
        if (combination := self._find_combination(posterior)) is not None:
            return combination.build_distribution(self.axes)
        assert self._posterior_marginals is not None
        return posterior.build_numerical_distribution(self._posterior_marginals, self.axes, self.compute_values)

    def _find_combination(self, posterior: Posterior) -> LinearCombination | None:
        """Return its distribution as a linear combination of the parameters of a conjugate ``posterior``."""
        linear = None if self._integrated_function else self._linear_map
        return None if linear is None else posterior.find_linear_combination(linear.matrix, linear.offset)

    @cached_property
    @lock_pytensor()
    def _posterior_marginals(self) -> Marginals | None:
        try:
            return (self._find_direct_marginals() or self._find_monotone_marginals()) if self.axes.size else None
        except NotConjugateError as error:  # its exact draws are still valid
            logger.debug("%r has no exact marginal: %s", self.name, error)
            return None

    def _find_direct_marginals(self) -> Marginals | None:
        if (copied := self._find_copied_marginals()) is not None:
            return copied
        if self._integrated_function is not None:
            return self._integrated_function.find_marginals()
        combination = self._find_combination(self.solved.named.posterior)
        return None if combination is None else combination.compute_marginals()

    def _find_copied_marginals(self) -> Marginals | None:
        """Return the marginals of an expression that only indexes, reshapes or repeats one variable."""
        if len(self._input_nodes) != 1 or self.output in self._structure.non_affine:
            return None
        operations = [node for node in toposort([self.output]) if self._structure.get_unknowns(node.outputs[0])]
        if not set(map(get_operation_name, operations)) <= COPYING_OPS | IDENTITY_OPS | {"Identity"}:
            return None
        (node,) = self._input_nodes
        function = self.solved.graph.compile_function(self.output)
        indices = np.arange(node.axes.size, dtype=float).reshape(node.axes.shape)
        copied = function({node.name: indices})
        if (copied == function({node.name: indices + 1})).any():  # it is concatenated with constants
            return None
        return self.solved.named.compute_marginals(node.name).take(copied.astype(int).ravel())

    def _find_monotone_marginals(self) -> Marginals | None:
        """Return the marginals of an elementwise monotone function of a subexpression that has direct marginals."""
        graph, size = self.solved.graph, self.axes.size
        for argument in iterate_arguments(graph, self.output) if size <= MAX_MONOTONE_SIZE else ():
            shape = graph.evaluate_constant(argument).shape
            base = Expression(Axes.from_shape(shape), self.name, argument, self.solved)._find_direct_marginals()
            if not isinstance(base, StandardizedContinuous):
                continue
            function = ElementwiseGraph(graph, self.output, argument, self.axes.shape).prove_monotone(base.support())
            if function is None:
                continue
            logger.debug("The marginals of %r are those of a monotone function of %s", self.name, type(base).__name__)
            base = base.take(broadcast_indices(shape, self.axes.shape))
            moments = integrate_moments(base, function) or self._average_moments(argument, function)
            return moments and MonotoneMarginals(np.arange(size), moments.mean, moments.variance, base, function)
        return None

    def _average_moments(self, argument: Any, function: MonotoneFunction) -> Moments | None:
        """Return the moments of ``function`` of an ``argument`` that is normal given the integrated parameters.

        That includes a bounded function of those parameters alone, which is averaged over the lattice.
        """
        if self._integrated_function is not None and self._integrated_function.uses_only_parameters:
            return self._integrated_function.find_moments() if np.isfinite(function.limits).all() else None
        integrated = self.solved.find_integrated_function(argument, self.axes.shape)
        groups = integrated and integrated.find_conditional_normals()
        if not groups:
            return None
        moments = np.empty((2, self.axes.size))
        for group in groups:
            moments[:, group.elements] = average_conditional_moments(
                group.posterior, group.compute_normals, function, group.elements
            )
        return Moments(*moments)

    def find_linear_map(self, size: int) -> LinearMap | None:
        return self._linear_map

    def find_sum_marginals(self, weights: Mapping[str, Array]) -> Marginals | None:
        graph = self.solved.graph
        tensors = graph.deterministics | graph.inputs
        if not weights.keys() <= tensors.keys():
            return None
        with lock_pytensor():
            terms = (tensors[name].ravel()[weight.nonzero()] * weight[weight != 0] for name, weight in weights.items())
            integrated = self.solved.find_integrated_function(sum(term.sum() for term in terms), ())
            return None if integrated is None else integrated.find_marginals()

    def find_solver(self, unknown: str, known: Collection[str]) -> Solver | None:
        if self._structure.get_unknowns(self.output).difference(known) != {unknown}:
            return None
        return build_affine_solver(self.solved.graph, self.name, self.output, self.axes.shape, unknown)

    @cached_property
    def _linear_map(self) -> LinearMap | None:
        """Its matrix and offset in the posterior's parameters, if it is affine and no element is constant."""
        named, nodes = self.solved.named, self._input_nodes
        variables = [named.parameters[node.name] for node in nodes]
        if (
            not nodes
            or not all(variable.is_identity for variable in variables)
            or self.output in self._structure.non_affine
        ):
            return None
        unknowns = {node.value: node.axes.shape for node in nodes}
        matrix, offset = compute_affine_map(self.solved.graph, [self.output], [self.axes.shape], unknowns)
        if not np.diff(matrix.indptr).all():
            return None
        columns = np.concatenate([variable.index for variable in variables])[matrix.indices]
        matrix = sparse.csr_array((matrix.data, columns, matrix.indptr), shape=(self.axes.size, named.posterior.size))
        parameters, expected = self.solved.probe_parameters, self._evaluate_probes()
        error = np.abs(offset + parameters @ matrix.T - expected)
        rounding_error = SUM_ROUNDING_ERROR * (np.abs(offset) + np.abs(parameters) @ abs(matrix).T)
        if (error <= LINEAR_MAP_TOLERANCE * np.ptp(expected, axis=0) + rounding_error).all():
            return LinearMap(matrix, offset)
        logger.debug("The linear map of %r is not used: it differs from the graph by %g", self.name, error.max())
        return None


def broadcast_indices(shape: tuple[int, ...], target_shape: tuple[int, ...]) -> Array:
    """Return the flat index, in an array of this ``shape``, of each element of its broadcast to ``target_shape``."""
    return np.broadcast_to(np.arange(np.prod(shape, dtype=int)).reshape(shape), target_shape).ravel()
