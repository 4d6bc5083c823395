"""One variable's draws in the standard form (chain, draw, ...), to which every container is converted."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.inputs.arrays import read_array
from bayesrule.inputs.axes import Axes

# The other values that a container records for each draw, by name, as vectors in the order of the draws.
type AuxiliaryColumns = Mapping[Hashable, Array]


@dataclass(frozen=True, eq=False)
class Chains:
    """The division of a sample into chains. Draws are ordered by chain, and then by draw.

    Attributes
    ----------
    lengths : array
        The number of draws in each chain.
    chain_labels, draw_labels : array or None
        The container's label for each chain and for each draw, if it has any.
    is_reordered : bool
        Whether the container had the draws in another order.
    is_positional : bool
        Whether the chain axis was identified only by its position in a plain array.
    get_columns : callable
        Returns the auxiliary columns, which are computed only on demand.
    """

    lengths: Array
    chain_labels: Array | None = None
    draw_labels: Array | None = None
    is_reordered: bool = False
    is_positional: bool = False
    get_columns: Callable[[], AuxiliaryColumns] = dict

    @property
    def is_ragged(self) -> bool:
        return len(set(self.lengths.tolist())) > 1

    @property
    def shape(self) -> tuple[int, int]:
        """(chain, draw). Chains of unequal lengths are concatenated as one, which keeps every draw in sequence."""
        chain_count = 1 if self.is_ragged else max(len(self.lengths), 1)
        return chain_count, int(self.lengths.sum()) // chain_count

    @property
    def starts(self) -> Array:
        """The flat index of each chain's first draw."""
        return np.cumsum(self.lengths) - self.lengths

    def has_same_draws(self, other: Chains) -> bool:
        """Return whether the draws of two variables are known to correspond one to one."""

        def is_match(labels: Array | None, other_labels: Array | None) -> bool:
            if labels is not None and other_labels is not None:
                return np.array_equal(labels, other_labels)
            # Labelled and unlabelled draws are paired by position, which reordering has changed.
            return labels is other_labels or not (self.is_reordered or other.is_reordered)

        return (
            np.array_equal(self.lengths, other.lengths)
            and is_match(self.draw_labels, other.draw_labels)
            and is_match(self.chain_labels, other.chain_labels)
        )

    def compute_chain_indices(self) -> Array:
        """Return the index of each draw's chain."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def compute_iteration_indices(self) -> Array:
        """Return the index of each draw's iteration. Draws that the chains made at the same iteration share it."""
        if self.draw_labels is not None:
            labels, iterations = np.unique(self.draw_labels, return_inverse=True)
            if len(labels) < len(iterations):  # Stan and R may number the draws through all the chains
                return iterations
        return np.arange(self.lengths.sum()) - np.repeat(self.starts, self.lengths)


@dataclass(frozen=True, eq=False)
class VariableDraws:
    """The draws of one variable. ``values`` has the shape ``chains.shape + axes.shape``."""

    values: Array
    axes: Axes
    chains: Chains

    def flatten_elements(self) -> Array:
        """Return the values as (chain, draw, element)."""
        return self.values.reshape(*self.chains.shape, self.axes.size)

    def take(self, axis: int, order: Array) -> VariableDraws:
        """Return the draws with the elements along ``axes[axis]`` permuted by ``order``."""
        if np.array_equal(order, np.arange(self.axes.shape[axis])):
            return self
        labels = list(self.axes.labels)
        if (axis_labels := labels[axis]) is not None:
            labels[axis] = axis_labels[order]
        return VariableDraws(self.values.take(order, 2 + axis), replace(self.axes, labels=tuple(labels)), self.chains)

    def select_axes(self, order: list[int]) -> VariableDraws:
        """Return the draws with the element axes in ``order``, at index 0 along each axis that it omits."""
        omitted = [axis for axis in range(len(self.axes.dims)) if axis not in order]
        values = self.values.transpose(0, 1, *(2 + axis for axis in order + omitted))
        for _ in omitted:
            values = values[..., 0]
        return VariableDraws(values, self.axes.transpose(order), self.chains)


# Reads one variable on demand, given its name and the model's axes for it, or None if there is no model.
type VariableReader = Callable[[str, Axes | None], VariableDraws]


def to_float_array(name: str, data: Any) -> Array:
    """Return the draws of ``name`` as float64. A float32 array is left as it is, so a large trace is not copied."""
    if type(data) is np.ndarray and data.dtype == np.float32:
        return data
    return read_array(f"The draws of {name}", data).values


def has_equal_values(first: Array, second: Array) -> bool:
    """Return whether the arrays are equal after broadcasting, with NaN equal to NaN."""
    return bool(((first == second) | (np.isnan(first) & np.isnan(second))).all())
