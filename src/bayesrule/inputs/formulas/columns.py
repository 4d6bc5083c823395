"""Column types. Each column's type is inferred at the fit, and later rows are cast to it or raise an error."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.inputs.arrays import MAX_EXACT_INTEGER, LabelledArray, read_array
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.labels import is_blank, validate_distinct_labels

# A number with any sign, currency symbol, digit grouping or percent sign.
NUMBER_PATTERN = r"\s*[-+−(]?[$€£¥]?\s*[-+]?[.,]?\d[\d.,'’\s\u00a0\u202f]*(?:[eE][-+]?\d+)?\s*[-%$€£)]?\s*"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_TIME = r"\d{1,2}:\d\d.*"
_DATES = (
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}",
    r"\d{4}[-/](?:0\d|1[0-2])",  # a year and a month; ranges such as 18-25 are categories
    rf"(?:{_DAY}[-/. ]+)?{_MONTH}[-/ ]+(?:{_DAY},?[-/ ]+)?\d{{2,4}}",
)
DATE_PATTERN = rf"(?i)\s*(?:(?:[a-z]+,? )?(?:{'|'.join(_DATES)})(?:[ T,]+{_TIME})?|{_TIME})\s*"
# Results of pandas' ``infer_dtype``.
NUMBER_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
TEXT_TYPES = ("string", "mixed", "mixed-integer")


@dataclass(frozen=True, eq=False)
class ColumnType(ABC):
    """The type of the column ``name``. Columns are indexed 0, 1, ..., and ``row_axis`` labels the rows in errors."""

    name: str

    @property
    def title(self) -> str:
        return f"Column {self.name!r}"

    @abstractmethod
    def cast_column(self, column: pd.Series, row_axis: Axes) -> pd.Series:
        """Return the column as this type, with its missing values preserved."""

    def finalize_column(self, column: pd.Series) -> pd.Series:
        """Return a cast column that no longer has missing values, in the dtype that the formula receives."""
        return column

    def _read_numbers(self, column: pd.Series, row_axis: Axes, expected: str) -> LabelledArray:
        try:
            return LabelledArray(self.title, read_array(self.title, column).values, row_axis)
        except TypeError:
            strings = column[_mask_strings(column)]
            raise self._build_type_error(strings if len(strings) else column, row_axis, expected) from None

    def _build_type_error(self, invalid: pd.Series, row_axis: Axes, expected: str) -> ValueError:
        """Return an error that shows the first of the ``invalid`` values. ``expected`` describes this type."""
        first = invalid.dropna()[:1]
        return ValueError(
            f"{self.title} held {expected} in the first data, but has {format_items(first)}"
            f"{row_axis.format_location(first.index[0])}. Convert it to the same type."
        )


class NumberType(ColumnType):
    """Numbers are cast to float64, so that no power or product overflows a narrow integer type."""

    def cast_column(self, column: pd.Series, row_axis: Axes) -> pd.Series:
        return pd.Series(self._read_numbers(column, row_axis, "numbers").values, copy=False)


class IdentifierType(NumberType):
    """Numbers that are used only as categories. Large integers stay exact, since floats would merge them."""

    def cast_column(self, column: pd.Series, row_axis: Axes) -> pd.Series:
        numbers = super().cast_column(column, row_axis)
        if numbers.abs().max() >= MAX_EXACT_INTEGER and pd.api.types.infer_dtype(column) == "integer":
            return column.astype(object)
        return numbers


class BooleanType(ColumnType):
    def cast_column(self, column: pd.Series, row_axis: Axes) -> pd.Series:
        numbers = self._read_numbers(column, row_axis, "True and False")
        numbers.reject_values(
            ~np.isin(numbers.values, (0, 1)) & ~np.isnan(numbers.values), "True or False, as at the fit"
        )
        return pd.Series(numbers.values)

    def finalize_column(self, column: pd.Series) -> pd.Series:
        return column.astype(bool)


@dataclass(frozen=True, eq=False)
class CategoricalType(ColumnType):
    """A pandas Categorical. The user declared its categories, so they are not tested for near-duplicates."""

    dtype: pd.CategoricalDtype

    def cast_column(self, column: pd.Series, row_axis: Axes) -> pd.Series:
        codes = encode_levels(self.title, _replace_blanks(column)[0], self.dtype.categories, row_axis)
        return pd.Series(pd.Categorical.from_codes(codes, dtype=self.dtype))


@dataclass(frozen=True, eq=False)
class TextType(ColumnType):
    """Strings, or mixed objects unless ``is_all_strings``.

    ``fitted_labels`` are tested against later ones for near-duplicates. They are None if the formula transforms the
    text itself, as ``C(g.str.lower())`` does.
    """

    is_all_strings: bool
    fitted_labels: pd.Index | None

    def cast_column(self, column: pd.Series, row_axis: Axes) -> pd.Series:
        column, labels = _replace_blanks(column)
        if self.is_all_strings and len(labels) and labels.inferred_type != "string":
            raise self._build_type_error(column[~_mask_strings(column)], row_axis, "text")
        if self.fitted_labels is not None:
            remedy = f"make it a Categorical or write C({self.name}, levels=[...])"
            validate_distinct_labels(self.title, self.fitted_labels.append(labels).unique(), remedy)
        return column if isinstance(column.dtype, pd.StringDtype) else column.astype(object)

    def finalize_column(self, column: pd.Series) -> pd.Series:
        # A comparison of nullable strings gives nullable booleans, which NumPy does not accept.
        return column.astype(object) if getattr(column.dtype, "na_value", None) is pd.NA else column


@dataclass(frozen=True, eq=False)
class DatetimeType(ColumnType):
    """The unit and the time zone are fixed too, since a timestamp's hour and integer value depend on them."""

    unit: str
    time_zone: Any

    def cast_column(self, column: pd.Series, row_axis: Axes) -> pd.Series:
        expected = "dates with no time zone" if self.time_zone is None else "dates with a time zone"
        if column.notna().any() and pd.api.types.infer_dtype(column) in NUMBER_TYPES:
            raise self._build_type_error(column, row_axis, expected)
        try:
            # Text must be ISO 8601, since 01/02/2024 is ambiguous.
            dates = pd.Series(pd.to_datetime(column, format="ISO8601"))
        except ValueError, TypeError:
            raise self._build_type_error(column, row_axis, expected) from None
        if (dates.dt.tz is None) != (self.time_zone is None) and dates.notna().any():
            raise self._build_type_error(column, row_axis, expected)
        converted = (dates if dates.dt.tz is None else dates.dt.tz_convert(self.time_zone)).dt.as_unit(self.unit)
        if (is_rounded := dates.notna() & (converted != dates)).any():
            raise self._build_type_error(column[is_rounded], row_axis, f"dates with a resolution of 1 {self.unit}")
        return converted


@dataclass(frozen=True, eq=False)
class OtherType(ColumnType):
    """Durations, periods, intervals and the like, which a formula can only convert or wrap in ``C()``."""

    dtype: Any
    inferred_type: str

    def cast_column(self, column: pd.Series, row_axis: Axes) -> pd.Series:
        column = column.infer_objects()
        if column.notna().any() and pd.api.types.infer_dtype(column) != self.inferred_type:
            raise self._build_type_error(column, row_axis, f"{self.inferred_type} values")
        converted = column.astype(self.dtype)
        if (is_changed := column.notna() & (converted != column)).any():
            raise self._build_type_error(column[is_changed], row_axis, f"{self.dtype} values")
        return converted


def infer_column_type(name: str, column: pd.Series, is_value: bool, is_category: bool) -> ColumnType:
    """Return the type of a column of the fitted data.

    ``is_value`` says whether the formula uses it directly, in a term or in arithmetic. ``is_category`` says whether
    the formula wraps it in ``C()`` with no ``levels=``.
    """
    inferred = pd.api.types.infer_dtype(column)
    if inferred in NUMBER_TYPES:
        return IdentifierType(name) if is_category and not is_value else NumberType(name)
    if inferred == "boolean":
        return BooleanType(name)
    if inferred == "categorical":
        categories = column.cat.categories
        return CategoricalType(name, pd.CategoricalDtype(categories[~is_blank(categories)], column.cat.ordered))
    if inferred in ("datetime64", "datetime", "date"):
        dates = pd.DatetimeIndex(pd.to_datetime(column))
        return DatetimeType(name, dates.unit, dates.tz)
    if inferred in TEXT_TYPES:
        labels = _replace_blanks(column)[1]
        if is_value:
            _validate_text_labels(name, labels)
        return TextType(name, inferred == "string", labels if is_value or is_category else None)
    return OtherType(name, column.infer_objects().dtype, pd.api.types.infer_dtype(column.infer_objects()))


def encode_levels(title: str, column: pd.Series, levels: pd.Index, row_axis: Axes) -> Array:
    """Return the index of each value in ``levels``, or -1 if it is missing. Raise for any other value."""
    codes, distinct = pd.factorize(column)
    level_codes = {level: code for code, level in enumerate(levels.tolist())}  # 2, 2.0 and np.int8(2) are one key
    new_codes = np.array([level_codes.get(label, -1) for label in distinct.tolist()], dtype=np.intp)
    if (new_codes < 0).any():
        first_row = int(np.argmax(codes == np.argmin(new_codes)))
        raise ValueError(
            f"{title} has the level {format_items(distinct[new_codes < 0])}{row_axis.format_location(first_row)}, "
            f"which is not among those fixed at the fit: {format_items(levels)}. Declare every level at the start "
            "with C(..., levels=[...])."
        )
    return np.append(new_codes, -1)[codes]


def find_distinct_values(column: pd.Series) -> list[Any]:
    """Return the distinct values that are not missing, in order of appearance."""
    distinct = column.unique()
    return distinct[~pd.isna(distinct)].tolist()


def _mask_strings(column: pd.Series) -> Array:
    return np.array([isinstance(value, str) for value in column], dtype=bool)


def _replace_blanks(column: pd.Series) -> tuple[pd.Series, pd.Index]:
    """Return the column with blank strings replaced by missing values, and the distinct labels that remain."""
    labels = pd.Index(find_distinct_values(column), dtype=object, tupleize_cols=False)
    blank_mask = is_blank(labels)
    return column.mask(column.isin(labels[blank_mask])) if blank_mask.any() else column, labels[~blank_mask]


def _validate_text_labels(name: str, labels: pd.Index) -> None:
    """Raise if at least half of the labels look like dates or numbers, each of which would become a level."""
    for pattern, description, remedy in (
        (DATE_PATTERN, "like dates or times", "Convert it with pd.to_datetime and then to a number, such as days"),
        (NUMBER_PATTERN, "numeric", "Convert it to numbers"),
    ):
        matches = labels[np.array([bool(re.fullmatch(pattern, str(label))) for label in labels], dtype=bool)]
        if len(matches) and 2 * len(matches) >= len(labels):
            others = f" beside {format_items(labels.drop(matches), 3)}" if len(matches) < len(labels) else ""
            raise ValueError(
                f"Column {name!r} is text that looks {description}: {format_items(matches, 3)}{others}. "
                f"{remedy}, or wrap it in C() if these are categories."
            )
