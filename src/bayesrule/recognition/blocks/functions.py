"""The marginals of a tensor that is a function of the variables of an integration problem.

They exist if it is affine in the Gaussian block and in independent normal variables, at each value of the integrated
parameters. A smooth function of those parameters alone has them if it is affine in them, or if it, its logarithm or its
logit is affine in their unconstrained values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.derived.heterogeneous import Constants, HeterogeneousMarginals
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.marginals import Marginals
from bayesrule.numerics.lattice.averages import KnownValues
from bayesrule.numerics.lattice.integral import MAX_LATTICE_DIMENSION
from bayesrule.posteriors.integrated.conditional_gaussian import ConditionalGaussian, LinearFunctions
from bayesrule.posteriors.integrated.function_marginals import compute_function_marginals
from bayesrule.posteriors.integrated.monotone_moments import Moments
from bayesrule.posteriors.integrated.parameter_posterior import ParameterPosterior
from bayesrule.recognition.blocks.features import Coefficients, VaryingJacobian
from bayesrule.recognition.blocks.problem import IntegrationProblem
from bayesrule.recognition.graph.batched import flatten_batch
from bayesrule.recognition.graph.nodes import Node, list_names
from bayesrule.recognition.graph.structure import Structure

# Each element of a function of several parameters needs a separate lattice, which is costlier if the element is
# nonlinear in their unconstrained values.
MAX_ELEMENTS = 200
MAX_NONLINEAR_ELEMENTS = 30


@dataclass(frozen=True, eq=False)
class ConditionalNormals:
    """Some ``elements`` of a tensor, which are normal given the integrated parameters of ``posterior``.

    ``compute_normals(points)`` has parameters of shape (element, point). ``entry_count`` measures its cost per point.
    """

    posterior: ParameterPosterior
    elements: Array
    compute_normals: Callable[[Array], Normals]
    entry_count: int


@dataclass(frozen=True, eq=False)
class _Group:
    """The flat ``elements`` of a tensor that depend on the same independent ``parts`` of ``problem``."""

    problem: IntegrationProblem
    parts: tuple[int, ...]
    elements: Array

    @cached_property
    def coordinates(self) -> Array:
        return self.problem.find_coordinates(self.parts)

    @property
    def posterior(self) -> ParameterPosterior:
        return self.problem.get_posterior(self.parts).parameter_posterior

    @property
    def is_integrable(self) -> bool:
        return bool(self.parts) and len(self.coordinates) <= MAX_LATTICE_DIMENSION

    def embed_points(self, points: Array) -> Array:
        return self.problem.embed_points(self.coordinates, points)


@dataclass(frozen=True, eq=False)
class IntegratedFunction:
    """``output``, broadcast to ``shape``, depends on ``problem`` and on the standard normal variables ``normals``."""

    problem: IntegrationProblem
    output: Any
    shape: tuple[int, ...]
    normals: list[Node]

    @cached_property
    def _structure(self) -> Structure:
        return Structure([self.output], self.problem.graph.inputs)

    @property
    def _uses_block(self) -> bool:
        return not self._structure.get_unknowns(self.output).isdisjoint(list_names(self.problem.block.free))

    @property
    def uses_only_parameters(self) -> bool:
        """Whether it is a function of the integrated parameters alone."""
        return not self.normals and not self._uses_block

    def find_marginals(self) -> Marginals | None:
        """Return the marginals of the flat elements, or None if they have no supported form."""
        if self.uses_only_parameters:
            return self._find_parameter_marginals()
        if (groups := self.find_conditional_normals()) is None:
            return None
        marginals = [group.posterior.compute_marginals(group.compute_normals, group.entry_count) for group in groups]
        return HeterogeneousMarginals.from_parts(marginals, [group.elements for group in groups])

    def find_moments(self) -> Moments | None:
        """Return the flat moments of a function of the parameters alone, without a lattice per element."""

        def evaluate_group(group: _Group, points: Array) -> KnownValues:
            return KnownValues(self._evaluate_elements(group, points).T)

        moments = Moments(*np.empty((2, math.prod(self.shape))))
        for group in self._group_elements():
            if not group.is_integrable:
                return None
            average = group.posterior.average_conditionals(partial(evaluate_group, group), len(group.elements))
            moments.mean[group.elements] = average.mean
            moments.variance[group.elements] = average.variance
        return moments

    def find_conditional_normals(self) -> list[ConditionalNormals] | None:
        """Return the elements, grouped by their parts. Return None unless all are normal given the parameters."""
        problem, block = self.problem, self.problem.block
        if self.output in Structure.from_nodes([self.output], [*block.free, *self.normals]).non_affine:
            return None
        block_jacobian = normal_jacobian = None
        if self._uses_block:
            if block.coefficients is None:
                return None
            block_jacobian = VaryingJacobian(problem.space, block.coefficients, self.output, self.shape)
        if self.normals:
            coefficients = Coefficients(problem.graph, self.normals)
            normal_jacobian = VaryingJacobian(problem.space, coefficients, self.output, self.shape)
        patterns = [jacobian.pattern for jacobian in (block_jacobian, normal_jacobian) if jacobian is not None]
        has_density = np.zeros(math.prod(self.shape), dtype=bool)
        for pattern in patterns:
            has_density[pattern.row[pattern.is_slope]] = True
        if not has_density.all():
            return None
        groups = self._group_elements(block_jacobian)
        if not all(group.is_integrable for group in groups):
            return None
        compute_normals = partial(_compute_normals, block_jacobian, normal_jacobian)
        entry_count = sum(len(pattern.row) for pattern in patterns)
        return [
            ConditionalNormals(group.posterior, group.elements, partial(compute_normals, group), entry_count)
            for group in groups
        ]

    def _find_parameter_marginals(self) -> Marginals | None:
        if math.prod(self.shape) > MAX_ELEMENTS or not self._structure.is_smooth(self.output):
            return None
        groups = self._group_elements()
        if any(len(group.coordinates) > MAX_LATTICE_DIMENSION for group in groups):
            return None
        max_nonlinear = 0 if self.output in self._structure.non_affine else MAX_NONLINEAR_ELEMENTS
        marginals = [
            compute_function_marginals(group.posterior, partial(self._evaluate_elements, group), max_nonlinear)
            if group.parts
            else Constants(self._evaluate_elements(group, np.empty((1, 0)))[0])
            for group in groups
        ]
        return (
            None
            if None in marginals
            else HeterogeneousMarginals.from_parts(marginals, [group.elements for group in groups])
        )

    @cached_property
    def _function(self) -> Callable[..., list[Array]]:
        return self.problem.space.compile_function([self.output])

    def _evaluate_elements(self, group: _Group, points: Array) -> Array:
        """Return the elements of ``group`` as (point, element), at ``points`` of its coordinates."""
        (batch,) = self._function(group.embed_points(points))
        return flatten_batch(batch, self.shape)[:, group.elements]

    def _group_elements(self, block_jacobian: VaryingJacobian | None = None) -> list[_Group]:
        """Group the elements by the parts that they depend on, through the parameters or ``block_jacobian``."""
        partition = self.problem.partition
        if not partition.coordinate.any():
            return [_Group(self.problem, (0,), np.arange(math.prod(self.shape)))]
        uses_part = np.zeros((math.prod(self.shape), partition.coordinate.max() + 1), dtype=bool)
        elements, coordinates = self.problem.space.trace_dependence([self.output], [self.shape]).nonzero()
        uses_part[elements, partition.coordinate[coordinates]] = True
        if block_jacobian is not None:
            pattern = block_jacobian.pattern
            uses_part[pattern.row[pattern.is_slope], partition.column[pattern.column[pattern.is_slope]]] = True
        masks, group_index = np.unique(uses_part, axis=0, return_inverse=True)
        return [
            _Group(self.problem, tuple(np.flatnonzero(mask).tolist()), np.flatnonzero(group_index == index))
            for index, mask in enumerate(masks)
        ]


def _compute_normals(
    block_jacobian: VaryingJacobian | None, normal_jacobian: VaryingJacobian | None, group: _Group, points: Array
) -> Normals:
    """Return the distributions (element, point) of the elements of ``group``, given ``points`` of its coordinates."""
    if normal_jacobian is None:
        assert block_jacobian is not None
        return _compute_block_normals(block_jacobian, group, points)
    entries = normal_jacobian.compute_entries(group.embed_points(points))
    rows, is_slope = normal_jacobian.pattern.row, normal_jacobian.pattern.is_slope
    variance = np.zeros((rows.max() + 1, len(points)))
    np.add.at(variance, rows[is_slope], entries[is_slope] ** 2)
    if block_jacobian is None:
        return Normals(entries[~is_slope][group.elements], np.sqrt(variance[group.elements]))
    return _compute_block_normals(block_jacobian, group, points).inflate_variance(variance[group.elements])


def _compute_block_normals(jacobian: VaryingJacobian, group: _Group, points: Array) -> Normals:
    """The same for the offset and the terms in the Gaussian block alone."""
    conditional, pattern = group.problem.get_posterior(group.parts).block, jacobian.pattern
    assert isinstance(conditional, ConditionalGaussian)
    columns = np.append(group.problem.find_columns(group.parts), pattern.width)
    is_selected = np.isin(pattern.row, group.elements)
    functions = LinearFunctions(
        len(group.elements),
        np.searchsorted(group.elements, pattern.row[is_selected]),
        np.searchsorted(columns, pattern.column[is_selected]),
        lambda points: jacobian.compute_entries(group.embed_points(points))[is_selected],
    )
    return conditional.compute_function_marginals(points, functions)
