"""The text and HTML representations that all results share."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

MAX_ROWS = 20


def format_numbers(value: Any) -> str:
    """Format a number or an array on one line. A long array is abbreviated."""
    values = np.asarray(value, dtype=float)
    if values.ndim == 0:
        return f"{float(values):.0f}" if values % 1 == 0 and abs(values) < 1e15 else f"{float(values):.6g}"
    if values.ndim > 1 and values.size > 9:
        return f"<{' x '.join(map(str, values.shape))} array>"
    if len(values) > 6:
        return f"[{format_numbers(values[0])}, {format_numbers(values[1])}, ..., {format_numbers(values[-1])}]"
    return f"[{', '.join(map(format_numbers, values))}]"


def format_items(items: Iterable[Any], max_count: int = 8) -> str:
    """Join the reprs of the first ``max_count`` items with commas, and count the remaining items."""
    items = [item.item() if isinstance(item, np.generic) else item for item in items]
    text = ", ".join(map(repr, items[:max_count])) or "none"
    return text + (f" and {len(items) - max_count:,} more" if len(items) > max_count else "")


def build_row_index(coords: Mapping[str, pd.Index]) -> pd.Index:
    """Return the index of a table with one row per element, in C order. A scalar has an empty label."""
    if len(coords) > 1:
        return pd.MultiIndex.from_product(list(coords.values()), names=list(coords))
    return next((labels.rename(dim) for dim, labels in coords.items()), pd.Index([""]))


def build_scalar_table(**columns: Any) -> pd.DataFrame:
    """Return a table of scalar ``columns``, with one unlabelled row."""
    return pd.DataFrame(columns, index=build_row_index({}))


def tabulate_columns(**columns: Any) -> pd.DataFrame:
    """Broadcast floats or labelled arrays, and return them as a table with one row per element."""
    arrays = xr.broadcast(*map(xr.DataArray, columns.values()))
    coords = {str(dim): arrays[0].get_index(dim) for dim in arrays[0].dims}
    flat_columns = {name: array.values.ravel() for name, array in zip(columns, arrays, strict=True)}
    return pd.DataFrame(flat_columns, index=build_row_index(coords))


class Report:
    """A result that is displayed as lines of text above an optional table."""

    @abstractmethod
    def _build_view(self) -> tuple[list[str], pd.DataFrame | None]:
        """Return the lines, of which the first is the title, and the table."""

    def __repr__(self) -> str:
        lines, table = self._build_view()
        if table is not None:
            lines = [*lines, table.to_string(max_rows=MAX_ROWS, float_format="{:.6g}".format)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        (title, *lines), table = self._build_view()
        body = "<br>".join([f"<strong>{escape(title)}</strong>", *map(escape, lines)])
        cells = "" if table is None else table.to_html(max_rows=MAX_ROWS, float_format="{:.6g}".format)
        # The classes stop MathJax from parsing a "$" in a label as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{body}</p>{cells}</div>'
