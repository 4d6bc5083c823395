"""The interface of a conjugate block: variables whose posterior has a closed form given the integrated parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesrule._types import Array
from bayesrule.posteriors.integrated.conditional import ConditionalPosterior, EmptyBlock
from bayesrule.recognition.blocks.features import Coefficients
from bayesrule.recognition.blocks.parameter_space import ParameterSpace
from bayesrule.recognition.graph.nodes import ConnectedComponent, Node, count_elements
from bayesrule.recognition.graph.reading import Graph


@dataclass(frozen=True, eq=False)
class Block:
    """The variables ``free`` of ``component``. This base class is the empty block.

    The block accounts for the densities of ``free`` and of ``dependents``. It divides those densities into *rows* and
    its unknowns into *columns*, so that independent parts of the component can be integrated separately.
    """

    graph: Graph
    component: ConnectedComponent
    free: list[Node]
    dependents: list[Node]

    @property
    def integrated_nodes(self) -> list[Node]:
        return [node for node in self.component.free if node not in self.free]

    @cached_property
    def space(self) -> ParameterSpace:
        """The integrated parameters, with all the densities that the block does not account for."""
        covered = {*self.free, *self.dependents}
        names = [node.name for node in self.component.free + self.component.observed if node not in covered]
        return ParameterSpace(self.graph, self.integrated_nodes, names + self.component.potentials)

    @property
    def coefficients(self) -> Coefficients | None:
        """The columns, if they are jointly normal given the integrated parameters."""
        return None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return 0, 0

    @property
    def feature_count(self) -> int:
        """The number of functions of the integrated parameters that the rows need at each point."""
        return 0

    def trace_rows(self) -> Any:
        """Return the sparse pattern of what each row depends on: the coordinates of ``space``, and then the columns."""
        row_count, column_count = self.shape
        return sparse.csr_array(np.ones((row_count, self.space.size + column_count), dtype=bool))

    def find_elements(self, columns: Array) -> Array:
        """Return the indices, among the concatenated elements of ``free``, of those that ``columns`` determine."""
        return np.arange(count_elements(self.free))

    def build_conditional(
        self, rows: Array, columns: Array, embed_points: Callable[[Array], Array]
    ) -> ConditionalPosterior:
        """Return the conditional posterior of ``columns``, from the ``rows`` of the same independent part.

        ``embed_points`` maps points (point, coordinate) of that part to points of all of ``space``.
        """
        return EmptyBlock()
