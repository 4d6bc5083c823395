"""Unstack rows that are labelled by chain, draw and element into an array (chain, draw, ...)."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.draws.variable import AuxiliaryColumns, Chains, VariableDraws, has_equal_values


def encode_labels(columns: Iterable[pd.Index], row_count: int) -> Array:
    """Return a code for each row, which numbers the distinct combinations of labels from 0 in sorted order."""
    combined = np.zeros(row_count, dtype=int)
    for index, column in enumerate(columns):
        codes, levels = column.factorize(sort=True, use_na_sentinel=False)
        combined = pd.factorize(combined * len(levels) + codes, sort=True)[0] if index else codes
    return combined


def count_codes(codes: Array) -> int:
    """Return the number of distinct codes, which must be consecutive from 0."""
    return int(codes.max(initial=-1)) + 1


def find_example_rows(codes: Array) -> Array:
    """Return, for each of the consecutive codes from 0, the index of a row that has it."""
    rows = np.empty(count_codes(codes), dtype=int)
    rows[codes] = np.arange(len(codes))
    return rows


def build_element_axes(labels: Mapping[str, pd.Index]) -> tuple[Axes, Array]:
    """Return the axes that some distinct elements span, and the order that puts those elements in C order.

    ``labels`` maps each dimension to the label of every element.
    """
    if not labels:
        return Axes(), np.zeros(1, dtype=int)
    codes, levels = zip(*(index.factorize(use_na_sentinel=False) for index in labels.values()), strict=True)
    shape, element_count = tuple(map(len, levels)), len(codes[0])
    if math.prod(shape) == element_count:
        return Axes(tuple(labels), shape, levels), np.argsort(np.ravel_multi_index(codes, shape))
    # Some combinations are absent, as with stores within regions. Those that are present lie along one axis.
    combinations = pd.MultiIndex.from_arrays(list(labels.values()), names=list(labels))
    return Axes.from_dim("_".join(labels), element_count, combinations), np.arange(element_count)


def drop_constant_axes(variable: VariableDraws, axis_count: int, model_axes: Axes | None) -> VariableDraws:
    """Drop each of the first ``axis_count`` element axes along which the values are constant, unless the model has it.

    A table broadcasts a scalar along the dimensions of the variables beside it.
    """
    values, dims = variable.values, variable.axes.dims
    constant_axes = [
        axis
        for axis in range(axis_count)
        if (model_axes is None or dims[axis] not in model_axes.dims)
        and has_equal_values(values, values.take([0], 2 + axis))
    ]
    return variable.select_axes([axis for axis in range(len(dims)) if axis not in constant_axes])


@dataclass(frozen=True, eq=False)
class RowLabels:
    """The labels of ``count`` rows: their ``chain`` and ``draw``, if recorded, and their ``labels`` by dimension.

    ``get_columns`` returns the auxiliary columns of the rows.
    """

    count: int
    chain: pd.Index | None
    draw: pd.Index | None
    labels: Mapping[str, pd.Index] = field(default_factory=dict)
    get_columns: Callable[[], AuxiliaryColumns] = dict

    @cached_property
    def chain_codes(self) -> Array:
        return encode_labels([] if self.chain is None else [self.chain], self.count)

    @cached_property
    def draw_codes(self) -> Array:
        """A code for each row's (chain, draw), which counts through the chains in order."""
        within_chain = np.arange(self.count) if self.draw is None else encode_labels([self.draw], self.count)
        sort_keys = self.chain_codes * count_codes(within_chain) + within_chain
        if (np.diff(sort_keys) > 0).all():  # the usual case needs no sort
            return np.arange(self.count)
        return pd.factorize(sort_keys, sort=True)[0]

    def unstack(self, name: str, values: Array, axes: Axes, model_axes: Axes | None) -> VariableDraws:
        """Return the variable ``name`` from ``values``, of shape (row, *axes.shape).

        The dimensions in ``labels`` come before ``axes``.
        """
        self._validate_sample_labels(name)
        cell_rows, cell_counts = self._locate_cells(name, values)
        # Elements keep the order in which every draw lists them. In shuffled rows, they stay sorted by label.
        listed_rows = cell_rows[:, np.argsort(cell_rows[0])]
        if (np.diff(listed_rows, axis=1) > 0).all():
            cell_rows = listed_rows
        row_axes, order = build_element_axes({dim: labels[cell_rows[0]] for dim, labels in self.labels.items()})
        # Resampling repeats draws, and the repeats are kept as their weights. A factor common to all is removed.
        repeats = cell_counts.min(axis=1)
        rows = np.repeat(cell_rows[:, order], repeats // np.gcd.reduce(repeats), axis=0)
        chains, axes = self._build_chains(rows[:, 0]), row_axes + axes
        if not np.array_equal(rows.ravel(), np.arange(self.count)):
            values = values[rows]
        variable = VariableDraws(values.reshape(*chains.shape, *axes.shape), axes, chains)
        return drop_constant_axes(variable, len(row_axes.dims), model_axes)

    def _validate_sample_labels(self, name: str) -> None:
        if not self.count:
            raise ValueError(f"There are no draws of {name}.")
        for dim, labels in (("chain", self.chain), ("draw", self.draw)):
            if labels is not None and labels.hasnans:
                raise ValueError(f"{labels.isna().sum():,} rows have no {dim} number. Fill it in, or drop those rows.")

    def _locate_cells(self, name: str, values: Array) -> tuple[Array, Array]:
        """Return two arrays (draw, element): the index of a row for each cell, and the number of its rows.

        Raise if a cell has no row, or has rows with different ``values``.
        """
        element_codes = encode_labels(self.labels.values(), self.count)
        shape = count_codes(self.draw_codes), count_codes(element_codes)
        cell_codes = np.ravel_multi_index((self.draw_codes, element_codes), shape)
        # The first test keeps bincount from allocating far more cells than there are rows.
        if math.prod(shape) > self.count or not (counts := np.bincount(cell_codes, minlength=math.prod(shape))).all():
            elements_per_draw = pd.Series(element_codes).groupby(self.draw_codes).nunique()
            row = find_example_rows(self.draw_codes)[elements_per_draw.argmin()]
            raise ValueError(
                f"The rows of {name} are labelled by {format_items(self.labels)}, but {self._describe_draw(row)} has "
                f"only {elements_per_draw.min():,} of the {shape[1]:,} elements. Keep or drop entire draws, or pass "
                "one element's rows alone. If a column does not label elements, drop it."
            )
        cell_rows = find_example_rows(cell_codes)
        if counts.max() > 1 and not has_equal_values(values, values[cell_rows[cell_codes]]):
            raise ValueError(
                f"{name} has different values under one label: {self._describe_draw(cell_rows[counts.argmax()])} "
                f"occurs {counts.max():,} times. If these are separate chains or runs, give each chain its own number "
                "in a column 'chain'. If they are elements, put their labels in the index, with set_index([...]). If "
                "the draw column is a parameter, rename it."
            )
        return cell_rows.reshape(shape), counts.reshape(shape)

    def _build_chains(self, rows: Array) -> Chains:
        """Return the chains, given the index of one row for each draw, sorted by chain and draw."""
        lengths = np.bincount(self.chain_codes[rows])
        first_rows = rows[np.cumsum(lengths) - lengths]
        return Chains(
            lengths,
            chain_labels=None if self.chain is None else np.asarray(self.chain)[first_rows],
            draw_labels=None if self.draw is None else np.asarray(self.draw)[rows],
            is_reordered=bool((np.diff(rows) < 0).any()),
            get_columns=lambda: {name: column[rows] for name, column in self.get_columns().items()},
        )

    def _describe_draw(self, row: int) -> str:
        recorded = {"chain": self.chain, "draw": self.draw}
        return ", ".join(f"{dim} {labels[row]}" for dim, labels in recorded.items() if labels is not None)
