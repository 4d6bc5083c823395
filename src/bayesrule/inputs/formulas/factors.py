"""Validate the evaluated value of one factor of a formula, and convert it for formulaic to encode."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.utils.cast import as_columns

from bayesrule._types import Array
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.formulas.columns import NUMBER_TYPES, TEXT_TYPES, encode_levels, find_distinct_values
from bayesrule.inputs.labels import cast_integer_labels, sort_labels, validate_float_labels

# The name of the index of the columns that a factor receives. It distinguishes row numbers from a lookup table's keys.
ROW_NUMBER = "_row"


@dataclass(frozen=True, eq=False)
class FactorValue:
    """The value of the factor ``text``: ``labels`` with each row's category if it is categorical, or else ``numbers``.

    ``numbers`` is a vector, a matrix or a dict of columns. ``metadata`` is set if one of formulaic's transforms
    returned the value, and specifies any contrasts.
    """

    text: str
    metadata: Any
    labels: pd.Series | None = None
    numbers: Any = None

    @classmethod
    def from_result(cls, text: str, result: Any, row_count: int) -> FactorValue:
        """Validate the ``result`` of evaluating the factor, which must have a number or a category for each row."""
        metadata = getattr(result, "__formulaic_metadata__", None)
        data = result.__wrapped__ if metadata is not None else result
        if isinstance(data, pd.Series | pd.DataFrame) and data.index.name == ROW_NUMBER and data.index.is_unique:
            data = data.sort_index()  # the user's function may have reordered the rows
        shapes = list(map(np.shape, data.values() if isinstance(data, dict) else [data]))
        if any(shape[:1] != (row_count,) for shape in shapes):
            raise ValueError(f"{text} must give one value for each of {row_count:,} rows, but gave {shapes[0]}.")
        if isinstance(data, dict) or np.ndim(data) > 1:
            return cls(text, metadata, numbers=data)
        column = data if isinstance(data, pd.Series) else pd.Series(data, copy=False)
        inferred = pd.api.types.infer_dtype(column)
        is_declared_categorical = metadata is not None and metadata.kind.value == "categorical"
        if is_declared_categorical or inferred in (*TEXT_TYPES, "categorical"):
            return cls(text, metadata, labels=column.reset_index(drop=True))
        if inferred not in (*NUMBER_TYPES, "boolean"):
            raise TypeError(
                f"{text} holds {inferred} values. Convert it to numbers, such as days from a fixed date, "
                "or wrap it in C()."
            )
        return cls(text, metadata, numbers=column.to_numpy(dtype=float, na_value=np.nan))

    def infer_levels(self, drop_unused: bool) -> pd.Index:
        """Return a Categorical's categories in its order, or else the distinct labels in sorted order."""
        assert self.labels is not None
        if isinstance(self.labels.dtype, pd.CategoricalDtype):
            return (self.labels.cat.remove_unused_categories() if drop_unused else self.labels).cat.categories
        levels = sort_labels(cast_integer_labels(pd.Index(find_distinct_values(self.labels), tupleize_cols=False)))
        validate_float_labels(self.text, levels, "declare them with C(..., levels=[...])")
        return levels

    @property
    def column_count(self) -> int:
        """The number of columns of a numeric factor."""
        return len(self.numbers) if isinstance(self.numbers, dict) else math.prod(np.shape(self.numbers)[1:])

    def to_matrix(self) -> Array:
        """Return the value as (row, column): floats, or one column of objects for a categorical factor."""
        if self.labels is not None:
            return self.labels.to_numpy(dtype=object)[:, None]
        columns = as_columns(self.numbers)
        return np.column_stack(list(columns.values()) if isinstance(columns, dict) else [columns]).astype(float)

    def to_formulaic(self, levels: pd.Index | None, row_axis: Axes) -> Any:
        """Return the value for formulaic. ``levels`` are those of the fit, or None if the factor was numeric there."""
        if (levels is None) != (self.labels is None):
            expected, actual = ("numbers", "categories") if levels is None else ("categories", "numbers")
            raise ValueError(f"{self.text} gave {expected} at the fit, but gives {actual} for these rows.")
        data = self.numbers
        if levels is not None:
            codes = encode_levels(self.text, self.labels, levels, row_axis)
            if (codes < 0).any():
                raise ValueError(f"{self.text} gives no category{row_axis.format_location(int(np.argmin(codes)))}.")
            data = pd.Series(pd.Categorical.from_codes(codes, levels))
        return data if self.metadata is None else FactorValues(data, metadata=self.metadata)
