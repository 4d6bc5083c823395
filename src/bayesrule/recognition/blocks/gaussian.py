"""A Gaussian block: variables that are jointly normal given the integrated parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesrule._types import Array
from bayesrule.posteriors.integrated.conditional import ConditionalPosterior, EmptyBlock
from bayesrule.posteriors.integrated.conditional_gaussian import ConditionalGaussian
from bayesrule.posteriors.integrated.varying_rows import VaryingRows
from bayesrule.recognition.blocks.base import Block
from bayesrule.recognition.blocks.features import Coefficients, Features, read_rows
from bayesrule.recognition.conjugate.matching import defer_element_names
from bayesrule.recognition.graph.gaussian_terms import GaussianTerm, read_gaussian_terms
from bayesrule.recognition.graph.nodes import ConnectedComponent, Node
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.structure import Structure


@dataclass(frozen=True, eq=False)
class GaussianBlock(Block):
    """``terms`` are those of ``dependents``. Each element of a term is a row, and each coefficient is a column."""

    terms: list[GaussianTerm]

    @cached_property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.graph, self.free)

    @cached_property
    def _features(self) -> Features:
        """The registry that reading ``_rows`` fills."""
        return Features(self.space)

    @cached_property
    def _rows(self) -> VaryingRows:
        return read_rows(self.space, self.coefficients, self._features, self.terms)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._rows.scale), self.coefficients.width

    @property
    def feature_count(self) -> int:
        return self._features.count

    def trace_rows(self) -> Any:
        entries = self._rows.entries
        entries = entries[entries.column < self.coefficients.width]
        columns = sparse.csr_array((np.ones(len(entries.row), dtype=bool), (entries.row, entries.column)), self.shape)
        outputs = [term.residual + term.scale for term in self.terms]
        return sparse.hstack([self.space.trace_dependence(outputs, [term.shape for term in self.terms]), columns])

    def find_elements(self, columns: Array) -> Array:
        basis = self.coefficients.basis
        return np.flatnonzero(np.isin(basis.indices[basis.indptr[:-1]], columns))

    def build_conditional(
        self, rows: Array, columns: Array, embed_points: Callable[[Array], Array]
    ) -> ConditionalPosterior:
        if not len(rows) + len(columns):
            return EmptyBlock()
        elements = self.find_elements(columns)
        return ConditionalGaussian(
            self._rows if (len(rows), len(columns)) == self.shape else self._rows.select_subproblem(rows, columns),
            lambda points: self._features(embed_points(points)),
            defer_element_names(self.free, elements),
            self.coefficients.basis[elements][:, columns],
            self.coefficients.is_determined[elements],
        )


def find_gaussian_block(graph: Graph, component: ConnectedComponent) -> GaussianBlock:
    """Select a block greedily, largest variable first. Each joins if all residuals stay affine and no scale uses it."""
    terms_by_node = {node: read_gaussian_terms(graph, node) for node in component.free + component.observed}
    excluded = frozenset().union(
        *(graph.potentials[name] for name in component.potentials),
        *(graph.find_parents(node) | {node.name} for node, terms in terms_by_node.items() if terms is None),
    )
    terms = [term for node_terms in terms_by_node.values() for term in node_terms or ()]
    outputs = [tensor for term in terms for tensor in (term.residual, term.scale)]
    selected, dependents = list[Node](), list[Node]()
    for node in sorted(component.free, key=lambda node: -node.axes.size):
        if node.name in excluded:
            continue
        structure = Structure.from_nodes(outputs, [*selected, node])
        if not any(term.residual in structure.non_affine or structure.get_unknowns(term.scale) for term in terms):
            selected.append(node)
            dependents = [term.node for term in terms if structure.get_unknowns(term.residual)]
    free = [node for node in component.free if node in selected]
    return GaussianBlock(graph, component, free, dependents, [term for term in terms if term.node in dependents])


def merge_gaussian_blocks(graph: Graph, blocks: list[GaussianBlock]) -> Block:
    """Return the block of the union of the components of ``blocks``."""
    component = ConnectedComponent.from_union([block.component for block in blocks])
    free = [node for block in blocks for node in block.free]
    terms = [term for block in blocks for term in block.terms]
    if not terms:
        return Block(graph, component, [], [])
    return GaussianBlock(graph, component, free, [term.node for term in terms], terms)
