"""Read the named columns of a formula from any supported table."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import pandas as pd
import xarray as xr

from bayesrule._display import format_items
from bayesrule.inputs.arrays import build_frame, has_large_integers_and_nulls, is_records, to_pandas_series
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.labels import normalize_label

CSV_SEPARATORS = ";\t,|"


@dataclass(frozen=True, eq=False)
class DataTable:
    """The ``data`` argument as a frame or a Dataset.

    ``is_labelled`` says whether the user labelled its rows, and ``is_single_row`` whether it was a dict of scalars.
    """

    data: pd.DataFrame | xr.Dataset
    is_labelled: bool = True
    is_single_row: bool = False

    @classmethod
    def from_data(cls, data: Any, expected: Collection[str] = ()) -> DataTable:
        """Convert ``data``. A Series is a column if it has the name of the only ``expected`` one, and else a row."""
        if isinstance(data, pd.Series):
            is_column = list(expected) == [data.name] and data.name not in data.index
            data = data.to_frame() if is_column else data.to_dict()
        if isinstance(data, pd.DataFrame | xr.Dataset):
            return cls(data)
        if isinstance(data, Mapping):
            frame, row_axis = build_frame("data", data)
            return cls(frame, row_axis.is_labelled, is_single_row=not row_axis.dims)
        if is_records(data):
            return cls(pd.DataFrame(data).reset_index(drop=True), is_labelled=False)
        wrapped = nw.from_native(data, pass_through=True)
        if not isinstance(wrapped, nw.DataFrame | nw.LazyFrame):
            example = ", ".join(f"{name!r}: [...]" for name in expected) or "'y': [...], 'x': [...]"
            raise TypeError(
                f"A formula finds its columns by name, and {type(data).__name__} has no names. Pass a data frame, a "
                f"list of dicts, or a dict of columns such as {{{example}}}."
            )
        collected = wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped
        return cls(_convert_frame(collected), is_labelled=False)

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(map(str, self.data))

    @property
    def available_names(self) -> list[str]:
        """The names that a formula may use: the columns, and any named index level or coordinate."""
        indexes = self.data.coords if isinstance(self.data, xr.Dataset) else self.data.index.names
        return list(dict.fromkeys([*self.column_names, *(str(name) for name in indexes if name is not None)]))

    def select_columns(self, names: Collection[str]) -> tuple[dict[str, pd.Series], Axes]:
        """Return the named columns, each indexed 0, 1, ..., and the axis of the rows."""
        available = self.available_names
        if missing := [name for name in names if name not in available]:
            raise ValueError(
                f"The formula names {missing[0]!r}, but the data have no such column. "
                f"They have {format_items(available, 20)}. {_suggest_remedy(missing[0], available)}"
            )
        frame = self.data if isinstance(self.data, pd.DataFrame) else _flatten_dataset(self.data, names)
        frame_names = [str(name) for name in frame.columns]
        columns = {}
        for name in names:
            if frame_names.count(name) > 1:
                raise ValueError(f"data has several columns named {name!r}. Rename all but one.")
            column = frame.iloc[:, frame_names.index(name)] if name in frame_names else frame.index.to_frame()[name]
            columns[name] = column.reset_index(drop=True)
        return columns, Axes.from_dim("obs", len(frame), frame.index if self.is_labelled else None)


def _convert_frame(frame: nw.DataFrame[Any]) -> pd.DataFrame:
    """Convert another library's frame to pandas, with sorted categories and exact large integers."""
    # Unlike an Enum's, these categories depend on the order of the rows, and may include those of other columns.
    categoricals = [name for name, dtype in frame.schema.items() if dtype == nw.Categorical]
    if categoricals:
        as_text = frame.with_columns(nw.col(*categoricals).cast(nw.String))
        converted = as_text.to_pandas().astype(dict.fromkeys(categoricals, "category"))
    else:
        converted = frame.to_pandas()
    for column in filter(has_large_integers_and_nulls, frame.iter_columns()):
        converted[column.name] = to_pandas_series(column)
    return converted


def _flatten_dataset(dataset: xr.Dataset, names: Collection[str]) -> pd.DataFrame:
    """Return a row for each cell of the named variables. Other variables' dimensions would duplicate the rows."""
    dims = {dim for name in names for dim in dataset[name].dims} or set(dataset.dims)
    used = dataset.drop_dims(set(dataset.dims) - dims)
    return used.to_dataframe() if dims else used.expand_dims("obs").to_dataframe()


def _suggest_remedy(name: str, columns: list[str]) -> str:
    """Return the most likely remedy for a formula that uses ``name``, which is not among ``columns``."""
    normalised = normalize_label(name)
    for separator in CSV_SEPARATORS:
        fields = (field for column in columns if separator in column for field in column.split(separator))
        if any(normalize_label(field).strip('"') == normalised for field in fields):
            return f"The file seems to be separated by {separator!r}: read it with sep={separator!r}."
    spellings = {normalize_label(column): column for column in columns}
    if matches := difflib.get_close_matches(normalised, spellings, n=1):
        return f"The nearest is {spellings[matches[0]]!r}. A name with spaces or signs goes in backticks."
    if any(column.startswith("Unnamed: ") for column in columns):
        return "If the file has lines above its header, read it with skiprows=."
    return "A name with spaces goes in backticks, and your own functions and constants go in context=."
