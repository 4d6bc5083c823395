"""Bind each name in a formula, once at the fit, to a column or to a constant from the user's ``context``."""

import copy
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrule.inputs.arrays import unpack_container
from bayesrule.inputs.axes import Axes, is_subset
from bayesrule.inputs.formulas.columns import ColumnType, infer_column_type
from bayesrule.inputs.formulas.syntax import FUNCTIONS, FactorSyntax, find_called_names, find_variable_names
from bayesrule.inputs.formulas.tables import DataTable


@dataclass(frozen=True, eq=False)
class Bindings:
    """``column_names`` maps names in the formula to keys of ``columns``, whose rows lie along ``row_axis``.

    ``constants`` has the other entries of the context that the formula uses.
    """

    column_names: dict[str, str]
    columns: dict[str, pd.Series]
    row_axis: Axes
    constants: dict[str, Any]

    @classmethod
    def from_factors(cls, factors: Collection[FactorSyntax], table: DataTable, context: Mapping[str, Any]) -> Bindings:
        """Look up each name in ``table``, then in ``context``, and then among the built-in functions.

        A vector in the context that has one value per row becomes a column. It is matched to the rows by label, as is
        such a frame, or such a vector in a dict.
        """
        available = table.available_names
        names = {
            name: _resolve_column(name, available) for factor in factors for name in find_variable_names(factor.tree)
        }
        rowwise_names = {name for factor in factors for name in factor.find_rowwise_names()}
        # A name that is found nowhere also counts as a column, so that select_columns reports it as missing.
        column_names = {
            name: column
            for name, column in names.items()
            if column in available or (name not in context and (name in rowwise_names or name not in FUNCTIONS))
        }
        columns, row_axis = table.select_columns(list(dict.fromkeys(column_names.values())))

        data_names = {name for factor in factors for name in factor.find_data_names()}
        called_names = (name for factor in factors for name in find_called_names(factor.tree))
        constants = {name: context[name] for name in called_names if name in context}
        for name in (name for name in names if name in context and name not in column_names):
            value = context[name]
            has_rows = name in rowwise_names or (name in data_names and _has_row_labels(value, row_axis))
            if has_rows and np.ndim(unpack_container(value)[0]) == 1:
                column_names[name] = name
                columns[name] = _align_rows(name, value, row_axis)
            elif has_rows and isinstance(value, pd.DataFrame):
                constants[name] = _align_rows(name, value, row_axis)
            elif name in data_names and isinstance(value, dict):
                constants[name] = _align_entries(name, value, row_axis)
            else:  # a copy, so that a later change to a list of knots does not change the fit
                constants[name] = value if callable(value) or isinstance(value, ModuleType) else copy.deepcopy(value)
        return cls(column_names, columns, row_axis, constants)

    def infer_column_types(self, factors: Collection[FactorSyntax]) -> dict[str, ColumnType]:
        """Return the type of each column, which depends on how all the ``factors`` use it."""
        values, categories = set[str](), set[str]()
        for factor in factors:
            used = {self.column_names[name] for name in factor.find_rowwise_names() if name in self.column_names}
            if not factor.is_categorical:
                values |= used
            elif factor.find_levels_argument() is None:
                categories |= used
        return {
            name: infer_column_type(name, column, is_value=name in values, is_category=name in categories)
            for name, column in self.columns.items()
        }


def _resolve_column(name: str, available: Collection[str]) -> str:
    """Return the column that ``name`` refers to. Python's parser applies NFKC normalisation, which changes "µ"."""
    if name in available:
        return name
    return next((column for column in available if unicodedata.normalize("NFKC", column) == name), name)


def _has_row_labels(value: Any, row_axis: Axes) -> bool:
    """Return whether the first axis of ``value`` has the labels of the rows, in any order."""
    if not isinstance(value, pd.Series | pd.DataFrame | xr.DataArray) or not value.ndim:
        return False
    labels = value.indexes.get(value.dims[0]) if isinstance(value, xr.DataArray) else value.index
    row_labels = pd.RangeIndex(row_axis.size) if row_axis.labels[0] is None else row_axis.labels[0]
    return labels is not None and len(labels) == len(row_labels) and is_subset(row_labels, labels)


def _align_entries(name: str, entries: dict[Any, Any], row_axis: Axes) -> dict[Any, Any]:
    """Return a copy of a dict in which each vector that has the labels of the rows is in their order."""
    aligned = copy.deepcopy(entries)
    for key, entry in entries.items():
        if _has_row_labels(entry, row_axis) and entry.ndim == 1:
            aligned[key] = _align_rows(f"{name}[{key!r}]", entry, row_axis)
    return aligned


def _align_rows(name: str, value: Any, row_axis: Axes) -> Any:
    """Return a vector or a frame from the context in the order of ``row_axis``, indexed 0, 1, ..."""
    data, axes = unpack_container(value)
    data = data if isinstance(data, pd.DataFrame) else pd.Series(data)
    axis = Axes.from_shape((len(data),)) if axes is None else axes[:1]
    order = row_axis.align_values(f"{name} in context", np.arange(len(data)), axis, "data")
    return data.iloc[order].reset_index(drop=True)
