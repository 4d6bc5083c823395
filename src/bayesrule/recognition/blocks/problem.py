"""An integration problem: a conjugate block and the integrated parameters, split into independent parts."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.models.variables import Parameters
from bayesrule.numerics.lattice.integral import MAX_LATTICE_DIMENSION
from bayesrule.posteriors.base import NotConjugateError
from bayesrule.posteriors.integrated.parameters import IntegratedParameters
from bayesrule.posteriors.integrated.posterior import IntegratedPosterior, IntegratedProduct
from bayesrule.posteriors.product import Product, build_slices
from bayesrule.recognition.blocks.base import Block
from bayesrule.recognition.blocks.counts import find_count_blocks
from bayesrule.recognition.blocks.gaussian import find_gaussian_block, merge_gaussian_blocks
from bayesrule.recognition.conjugate.matching import Match
from bayesrule.recognition.errors import build_unsolvable_error
from bayesrule.recognition.graph.dependence import label_components
from bayesrule.recognition.graph.nodes import (
    FLAT_FAMILIES,
    ConnectedComponent,
    compute_slices,
    count_elements,
    list_names,
)
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.structure import is_float
from bayesrule.recognition.graph.transforms import DEFAULT_TRANSFORMS, constrain_tensor

# Even if they are independent of each other, each integrated parameter costs about 0.05 s.
MAX_INTEGRATED_PARAMETERS = 500


def build_problems(graph: Graph, components: list[ConnectedComponent]) -> list[IntegrationProblem]:
    """Select the largest block of each component, and return the problems that integrate the remaining unknowns.

    Components with a Gaussian block or none share one problem, so that a Deterministic may combine them.
    """
    for node in ConnectedComponent.from_union(components).free:
        if not is_float(node.value):
            raise build_unsolvable_error(
                f"{node.name!r} is a discrete unknown, and only continuous ones are integrated"
            )
        if node.transform == "circular":
            raise build_unsolvable_error(
                f"{node.name!r} has a circular transform, which makes its unconstrained density periodic (an Interval "
                "from -pi to pi, as its default_transform, would not)"
            )
    problems, gaussian_blocks = [], []
    for component in components:
        gaussian = find_gaussian_block(graph, component)
        largest = max([gaussian, *find_count_blocks(graph, component)], key=lambda block: count_elements(block.free))
        if largest is gaussian:
            gaussian_blocks.append(gaussian)
        else:
            problems.append(IntegrationProblem(largest))
    if gaussian_blocks:
        problems.append(IntegrationProblem(merge_gaussian_blocks(graph, gaussian_blocks)))
    return problems


@dataclass(frozen=True, eq=False)
class _Partition:
    """The independent part of each coordinate and term element of the space, and each row and column of the block."""

    coordinate: Array
    term: Array
    row: Array
    column: Array


def _find_partition(block: Block) -> _Partition:
    """Return the connected components of the factor graph. One that has no coordinate is added to part 0."""
    space = block.space
    row_count, column_count = block.shape
    pattern = block.trace_rows() if space.size > 1 else sparse.csr_array((0, space.size))
    _, labels = label_components(pattern)
    if not labels[: space.size].any():  # the coordinates are already connected, so the other factors need no trace
        sizes = space.size, space.term_element_count, row_count, column_count
        return _Partition(*(np.zeros(size, dtype=int) for size in sizes))
    factors = space.trace_factors()
    factors.resize((factors.shape[0], pattern.shape[1]))
    row_labels, labels = label_components(sparse.vstack([pattern, factors]))
    part_count = labels[: space.size].max() + 1
    row_labels[row_labels >= part_count] = 0
    labels[labels >= part_count] = 0
    term_labels = row_labels[row_count:][: space.term_element_count]
    return _Partition(labels[: space.size], term_labels, row_labels[:row_count], labels[space.size :])


class IntegrationProblem:
    """The posterior of the component of ``block``. A ``parts`` argument is a tuple of labels in ``partition``.

    ``max_dimension`` is the number of coordinates of its largest part.
    """

    def __init__(self, block: Block) -> None:
        names = list_names(block.integrated_nodes)
        logger.debug(
            "Integrated parameters: %s; conjugate block: %s %s", names, type(block).__name__, list_names(block.free)
        )
        if (count := count_elements(block.integrated_nodes)) > MAX_INTEGRATED_PARAMETERS:
            raise _build_dimension_error(count, names)
        self.block, self.graph, self.space = block, block.graph, block.space
        self.partition = _find_partition(block)
        self._posteriors: dict[tuple[int, ...], IntegratedPosterior] = {}
        dimensions = np.bincount(self.partition.coordinate, minlength=1)
        logger.debug("The independent parts of %s have the dimensions %s", names, dimensions)
        self.max_dimension = int(dimensions.max())
        if self.max_dimension > MAX_LATTICE_DIMENSION:
            names = self.space.coordinate_names[self.partition.coordinate == dimensions.argmax()].tolist()
            raise _build_dimension_error(self.max_dimension, list(dict.fromkeys(names)))

    def find_coordinates(self, parts: tuple[int, ...]) -> Array:
        return np.flatnonzero(np.isin(self.partition.coordinate, parts))

    def find_columns(self, parts: tuple[int, ...]) -> Array:
        return np.flatnonzero(np.isin(self.partition.column, parts))

    def embed_points(self, coordinates: Array, points: Array) -> Array:
        """Return points of the full space from ``points`` of ``coordinates``, with the rest at the reference point."""
        embedded = np.tile(self.space.reference_point, (len(points), 1))
        embedded[:, coordinates] = points
        return embedded

    def get_posterior(self, parts: tuple[int, ...]) -> IntegratedPosterior:
        """Return the joint posterior of ``parts``, which is cached."""
        if parts not in self._posteriors:
            rows = np.flatnonzero(np.isin(self.partition.row, parts))
            embed_points = partial(self.embed_points, self.find_coordinates(parts))
            conditional = self.block.build_conditional(rows, self.find_columns(parts), embed_points)
            self._posteriors[parts] = IntegratedPosterior(self._build_parameters(parts), conditional)
        return self._posteriors[parts]

    def _build_parameters(self, parts: tuple[int, ...]) -> IntegratedParameters:
        """Return the integrated parameters of ``parts``, with their density outside the block."""
        space, component = self.space, self.block.component
        coordinates = self.find_coordinates(parts)
        embed_points = partial(self.embed_points, coordinates)
        elements = space.find_elements(coordinates)
        reference_elements = space.to_elements(space.reference_point[None])
        is_included = np.isin(self.partition.term, parts)

        def compute_log_density(points: Array) -> Array:
            terms = space.compute_log_terms(embed_points(points))
            return (terms if is_included.all() else terms[:, is_included]).sum(axis=1)

        def to_points(values: Array) -> Array:
            all_values = reference_elements.repeat(len(values), axis=0)
            all_values[:, elements] = values
            return space.to_points(all_values)[:, coordinates]

        return IntegratedParameters(
            names=[space.element_names[index] for index in elements],
            determined=space.is_determined[elements],
            bijectors=[space.bijectors[index] for index in coordinates],
            to_values=lambda points: space.to_elements(embed_points(points))[:, elements],
            to_points=to_points,
            compute_log_density=compute_log_density,
            candidates=space.candidates[:, coordinates],
            steps_per_point=space.steps_per_point + self.block.feature_count,
            # A Potential may act as an improper prior.
            has_proper_priors=not component.potentials
            and all(node.family not in FLAT_FAMILIES for node in component.free),
            cholesky_rows=tuple(space.list_cholesky_rows(coordinates)),
            compute_log_prior=lambda points: space.compute_log_prior(embed_points(points)),
        )

    def build_match(self) -> Match:
        """Return the product of the posteriors of all parts, with the indices of each variable in it."""
        space = self.space
        factors = tuple(self.get_posterior((part,)) for part in range(self.partition.coordinate.max(initial=0) + 1))
        nodes = space.nodes + self.block.free
        index = np.empty(count_elements(nodes), dtype=int)
        for part, span in enumerate(build_slices(factor.size for factor in factors)):
            block_elements = len(space.element_names) + self.block.find_elements(self.find_columns((part,)))
            elements = np.append(space.find_elements(self.find_coordinates((part,))), block_elements)
            index[elements] = np.arange(span.start, span.stop)
        variables = {node.name: Parameters(node.axes, index[span]) for node, span in compute_slices(nodes).items()}
        coordinates = {
            name: Product(factors).get_unconstrained_index(variable.index) for name, variable in variables.items()
        }
        return Match(IntegratedProduct(factors, partial(self._build_log_density, coordinates)), variables)

    def _build_log_density(self, coordinates: dict[str, Array], unconstrained: Any) -> Any:
        """Return the graph of PyMC's log density of the component. Each variable is at its ``coordinates``."""
        graph, component = self.graph, self.block.component
        values = {name: np.zeros(shape) for name, shape in graph.unconstrained_shapes.items()}
        total = 0.0
        for node in component.free:
            # A Beta, Gamma or Dirichlet block uses the default transform, even if the model has none.
            transform = DEFAULT_TRANSFORMS.get(node.family) if node in self.block.free and not node.transform else None
            shape = graph.unconstrained_shapes[node.name]
            values[node.name], log_jacobian = constrain_tensor(transform, unconstrained[coordinates[node.name]], shape)
            total += log_jacobian
        terms = graph.get_log_terms(list_names(component.free + component.observed) + component.potentials)
        return total + graph.bind_inputs(sum(term.sum() for term in terms), values)


def _build_dimension_error(count: int, names: list[str]) -> NotConjugateError:
    return build_unsolvable_error(
        f"{count:,} unknowns, in {format_items(names)}, are left beside its largest conjugate block, and at most "
        f"{MAX_LATTICE_DIMENSION} that depend on each other can be integrated"
    )
