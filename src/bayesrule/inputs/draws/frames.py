"""Read draws from a data frame in one of four layouts.

- Wide: a row for each draw, and a column for each element, such as ``beta[1]``.
- Long: a row for each draw and element, and a column for each variable.
- Tidy: one column names the variable of each row, and another has its value.
- Unstacked: the levels of the column index are dimensions.
"""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.draws import names
from bayesrule.inputs.draws.positional import read_plain_array
from bayesrule.inputs.draws.rows import build_element_axes, drop_constant_axes
from bayesrule.inputs.draws.table import DrawTable, get_index_levels, is_text, mask_adaptation_rows
from bayesrule.inputs.draws.variable import VariableDraws, VariableReader, to_float_array
from bayesrule.inputs.draws.weights import LOG_WEIGHT, validate_no_weight_column
from bayesrule.inputs.element_names import find_variable_name

INTEGER_LIST = re.compile(r"\d+(, ?\d+)+")

# The name of each of a variable's elements, by subscript. A name without a subscript has the key None.
type ElementNames = Mapping[str | None, Any]


@dataclass(frozen=True)
class ExpectedNames:
    """The name to give an unnamed variable, and the names of the variables and dimensions that the caller knows."""

    default_name: str
    variables: Collection[str] = ()
    dims: Collection[str] = ()

    @property
    def all_variables(self) -> set[str]:
        return {self.default_name, *self.variables}


def read_series(series: pd.Series, expected: ExpectedNames) -> dict[str, VariableReader]:
    """Return a reader for each variable. A Series has only one, unless a level of its index names the variables."""
    if series.index.name is None and series.index.equals(pd.RangeIndex(len(series))):
        return {expected.default_name: partial(read_plain_array, series, {})}
    if set(series.index.names) & set(names.VARIABLE):
        return read_frame(series.to_frame("value"), expected)[0]
    return {expected.default_name: partial(_read_value_column, series.to_frame("value"), "value", expected.dims)}


def read_frame(frame: pd.DataFrame, expected: ExpectedNames) -> tuple[dict[str, VariableReader], int | None]:
    """Return a reader for each variable, and the number of divergences if the frame records them."""
    if frame.columns.has_duplicates:
        raise ValueError(f"The draws repeat the columns {format_items(frame.columns[frame.columns.duplicated()])}.")
    validate_no_weight_column(frame, expected.all_variables)
    if sample_levels := [level for level in frame.columns.names if level in names.CHAIN + names.DRAW]:
        frame = _move_metadata_columns(frame).stack(sample_levels)
        if isinstance(frame, pd.Series):
            return read_series(frame, expected), None
    is_unstacked = _is_unstacked(frame.columns, expected)
    row_variables = None if is_unstacked else _find_variable_column(frame)
    if LOG_WEIGHT in frame.columns.get_level_values(0) and (is_unstacked or row_variables is not None):
        raise ValueError(f"A frame with a column {LOG_WEIGHT!r} must have a column for each variable. Pivot it first.")
    if is_unstacked:
        logger.debug("Reading draws as an unstacked frame: the column levels %s label elements", frame.columns.names)
        return _read_unstacked_frame(_move_metadata_columns(frame), expected), None
    if row_variables is not None:
        logger.debug("Reading draws as a tidy frame: %r names the variable of each row", row_variables.name)
        return _read_tidy_frame(frame, row_variables, expected), None
    table = DrawTable.from_frame(frame, expected.dims)
    logger.debug(
        "Reading draws as a wide or long frame, whose rows have the element labels %s", list(table.rows.labels)
    )
    columns_by_variable = names.group_element_names(table.values.columns, expected.all_variables)
    readers: dict[str, VariableReader] = {
        name: partial(_read_columns, table, columns) for name, columns in columns_by_variable.items()
    }
    return readers, table.count_divergences()


def _read_columns(table: DrawTable, columns: ElementNames, name: str, model_axes: Axes | None) -> VariableDraws:
    """Read a variable that has one column, or a column for each subscript."""
    values = to_float_array(name, table.values[list(columns.values())])
    axes, order = _build_subscript_axes(name, columns, model_axes)
    if (np.diff(order) < 0).any():
        values = values[:, order]
    return table.rows.unstack(name, values.reshape(len(values), *axes.shape), axes, model_axes)


def _read_value_column(
    frame: pd.DataFrame, column: str, model_dims: Collection[str], name: str, model_axes: Axes | None
) -> VariableDraws:
    """Read a variable whose values are in ``column``. Any other column may label the rows."""
    return _read_columns(DrawTable.from_frame(frame, model_dims, [column]), {None: column}, name, model_axes)


def _build_subscript_axes(name: str, elements: ElementNames, model_axes: Axes | None) -> tuple[Axes, Array]:
    """Return the axes that the subscripts span, with text labels, and the order that puts ``elements`` in C order."""
    if None in elements:
        if len(elements) > 1:
            raise ValueError(f"{name} is both a column and the stem of columns: {format_items(elements.values())}.")
        return build_element_axes({})
    texts = [str(subscript) for subscript in elements]
    # A comma may also be part of one label.
    has_several_dims = all(map(INTEGER_LIST.fullmatch, texts)) if model_axes is None else len(model_axes.dims) > 1
    subscripts = [[part.strip() for part in text.split(",")] if has_several_dims else [text] for text in texts]
    if len(set(map(len, subscripts))) > 1:
        raise ValueError(f"{format_items(elements.values())} need the same number of subscripts each.")
    labels = {f"{name}_dim_{axis}": pd.Index(parts) for axis, parts in enumerate(zip(*subscripts, strict=True))}
    is_grid = math.prod(index.nunique() for index in labels.values()) == len(texts)
    if not is_grid or len(set(map(tuple, subscripts))) < len(texts):
        raise ValueError(f"Some elements of {name} are missing or repeated. Found: {format_items(elements.values())}.")
    return build_element_axes(labels)


def _find_variable_column(frame: pd.DataFrame) -> pd.Index | None:
    """Return the variable's name in each row of a tidy frame, or None if the frame is not tidy."""
    if not any(name in frame for name in names.VALUE):
        return None
    levels = get_index_levels(frame.index)
    candidates = (pd.Index(frame[name]) if name in frame else levels.get(name) for name in names.VARIABLE)
    return next((labels for labels in candidates if labels is not None and is_text(labels)), None)


def _read_tidy_frame(
    frame: pd.DataFrame, row_variables: pd.Index, expected: ExpectedNames
) -> dict[str, VariableReader]:
    """Return a reader for each variable. ``row_variables`` has a name such as ``mu`` or ``beta[1]`` for each row."""
    value_column = next(name for name in names.VALUE if name in frame)
    if (is_step_size := np.asarray(row_variables == names.STEP_SIZE, dtype=bool)).any():
        default_draw = pd.Index(frame.groupby(row_variables.to_numpy()).cumcount())
        is_warm_up = mask_adaptation_rows(frame, frame[value_column].where(is_step_size), default_draw)
        frame, row_variables = frame[~is_warm_up], row_variables[~is_warm_up]
    row_indices = frame.groupby(row_variables.to_numpy()).indices

    def read_element(element_name: str, model_axes: Axes | None) -> VariableDraws:
        rows = frame.iloc[row_indices[element_name]]
        # The label columns of dimensions that this variable lacks are empty.
        rows = rows.loc[:, rows.notna().any() | (rows.columns == value_column)]
        return _read_value_column(rows, value_column, expected.dims, element_name, model_axes)

    def read_variable(elements: ElementNames, name: str, model_axes: Axes | None) -> VariableDraws:
        axes, order = _build_subscript_axes(name, elements, model_axes)
        element_names = [list(elements.values())[index] for index in order]
        element_draws = [read_element(element_name, model_axes) for element_name in element_names]
        first = element_draws[0]
        for element_name, other in zip(element_names[1:], element_draws[1:], strict=True):
            if (
                not first.chains.has_same_draws(other.chains)
                or first.axes.format_subscripts() != other.axes.format_subscripts()
            ):
                raise ValueError(
                    f"{element_names[0]} and {element_name} do not have the same draws. Keep or drop entire draws, "
                    "and number them in a column 'draw'."
                )
        values = np.stack([element.values for element in element_draws], axis=-1)
        return VariableDraws(values.reshape(*first.values.shape, *axes.shape), first.axes + axes, first.chains)

    # The names keep their order of appearance, unless shuffling has made that order random.
    all_names = row_variables.dropna().unique()
    first_rows, last_rows = (np.array([row_indices[name][end] for name in all_names]) for end in (0, -1))
    is_shuffled = not np.array_equal(np.diff(first_rows), np.diff(last_rows))
    by_variable = names.group_element_names(sorted(all_names) if is_shuffled else all_names, expected.all_variables)
    return {name: partial(read_variable, elements) for name, elements in by_variable.items()}


def _is_unstacked(columns: pd.Index, expected: ExpectedNames) -> bool:
    """Return whether the column labels are those of elements, and not the names of variables."""
    if isinstance(columns, pd.MultiIndex):
        return True
    if columns.name is None or columns.name in names.VARIABLE:
        return False
    if columns.name in expected.dims:
        return True
    # A column with a subscript or a variable's name is a variable, whatever the name of the column index is.
    variables = names.group_element_names(columns, expected.all_variables).keys()
    has_subscripts = any(isinstance(column, str) and names.BRACKETED.fullmatch(column) for column in columns)
    return not has_subscripts and variables.isdisjoint(expected.all_variables)


def _move_metadata_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with its chain, draw and warm-up columns in the index, so that every column has values."""
    column_names = frame.columns.get_level_values(0)
    is_metadata = np.array([name in names.CHAIN + names.DRAW + names.WARM_UP for name in column_names], dtype=bool)
    values = frame.iloc[:, ~is_metadata]
    for index in np.flatnonzero(is_metadata):
        if column_names[index] not in frame.index.names:
            values = values.set_index(pd.Index(frame.iloc[:, index], name=column_names[index]), append=True)
    return values


def _is_empty_level(labels: pd.Index) -> bool:
    """pandas leaves a column level empty for a variable that lacks that dimension."""
    return bool((labels.isna() | (labels == "")).all())


def _has_element_names(level: pd.Index, column_variables: pd.Index) -> bool:
    """``az.dataset_to_dataframe`` adds a redundant column level of names such as ``theta[a]``."""
    pairs = zip(level, column_variables, strict=True)
    return all(find_variable_name(label, [str(variable)]) is not None for label, variable in pairs)


def _read_unstacked_frame(frame: pd.DataFrame, expected: ExpectedNames) -> dict[str, VariableReader]:
    """Return a reader for each variable. One column level may name the variables, and the others are dimensions."""
    levels = get_index_levels(frame.columns)
    variable_level = next((key for key, level in levels.items() if level.name in (None, *names.VARIABLE)), None)
    if variable_level is None:
        column_variables = pd.Index([expected.default_name] * frame.shape[1])
    else:
        column_variables = levels.pop(variable_level)
        levels = {dim: level for dim, level in levels.items() if not _has_element_names(level, column_variables)}
    all_columns = range(frame.shape[1])
    table = DrawTable.from_frame(frame.set_axis(all_columns, axis=1), expected.dims, all_columns)

    def read_variable(columns: Array, name: str, model_axes: Axes | None) -> VariableDraws:
        labels = {
            dim: level[columns].infer_objects() for dim, level in levels.items() if not _is_empty_level(level[columns])
        }
        axes, order = build_element_axes(labels)
        values = to_float_array(name, table.values[columns[order]])
        variable = table.rows.unstack(name, values.reshape(len(values), *axes.shape), axes, model_axes)
        return drop_constant_axes(variable, len(variable.axes.dims), model_axes)

    return {
        str(name): partial(read_variable, np.flatnonzero(column_variables == name))
        for name in column_variables.unique()
    }
