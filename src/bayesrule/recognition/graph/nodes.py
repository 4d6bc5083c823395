"""The random variables of a model, and the connected components that they form."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.inputs.axes import Axes
from bayesrule.posteriors.product import build_slices

FLAT_FAMILIES = ("flat", "half_flat")


@dataclass(frozen=True, eq=False)
class SymbolicDistribution:
    """A family, by its name in a PyTensor graph, and its parameters as tensors. They are omitted if unreadable."""

    family: str
    parameters: list[Any]


@dataclass(frozen=True, eq=False)
class Node:
    """A random variable. ``value`` is its placeholder if it is free, and its data if it is observed.

    A free mixture has ``weights``, and a distribution for each component. Any other variable has one distribution.
    ``transform`` is the name of PyMC's transform to unconstrained values.

    Parameters have their core dimensions last, which a ``pymc.dims`` variable need not. Observed data are transposed to
    match. A free variable keeps the user's order, and ``axis_order`` is then the permutation that matches it.
    """

    name: str
    distributions: list[SymbolicDistribution]
    weights: Any | None
    value: Any
    axes: Axes
    transform: str | None
    axis_order: list[int] | None = None

    @property
    def is_mixture(self) -> bool:
        return self.weights is not None

    @property
    def family(self) -> str:
        return self.distributions[0].family

    @property
    def parameters(self) -> list[Any]:
        """The parameters of all its distributions, followed by any mixture weights."""
        parameters = [parameter for distribution in self.distributions for parameter in distribution.parameters]
        return [*parameters, self.weights] if self.is_mixture else parameters


@dataclass(frozen=True, eq=False)
class ConnectedComponent:
    """Free variables, with the observed variables and the Potentials that depend on them and on no others."""

    free: list[Node]
    observed: list[Node]
    potentials: list[str]

    @classmethod
    def from_union(cls, components: list[ConnectedComponent]) -> ConnectedComponent:
        return cls(
            [node for component in components for node in component.free],
            [node for component in components for node in component.observed],
            [name for component in components for name in component.potentials],
        )


def list_names(nodes: Iterable[Node]) -> list[str]:
    return [node.name for node in nodes]


def count_elements(nodes: Iterable[Node]) -> int:
    return sum(node.axes.size for node in nodes)


def compute_slices(nodes: list[Node]) -> dict[Node, slice]:
    """Return the slice that each variable has in the concatenation of their flat elements."""
    return dict(zip(nodes, build_slices(node.axes.size for node in nodes), strict=True))


def compute_indices(nodes: list[Node]) -> dict[Node, Array]:
    """Return ``compute_slices`` as arrays of indices."""
    return {node: np.arange(span.start, span.stop) for node, span in compute_slices(nodes).items()}
