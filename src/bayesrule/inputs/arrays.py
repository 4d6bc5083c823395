"""Convert numbers in any supported container to a labelled float64 array, and validate them."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import xarray as xr

from bayesrule._types import Array
from bayesrule._warnings import warn_at_call_site
from bayesrule.inputs.axes import Axes

# Above this, float64 does not represent every integer.
MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True, eq=False)
class LabelledArray:
    """A user's argument as float64, with NaN for a missing value. ``name`` identifies it in error messages.

    ``values`` has the shape ``axes.shape``, and may share memory with the user's array. Each ``require_*`` method
    raises ValueError at the first invalid element, and otherwise returns the array itself.
    """

    name: str
    values: Array
    axes: Axes

    def reject_values(self, is_invalid: Array, requirement: str) -> LabelledArray:
        """Raise "<name> must be <requirement>" at the first true element of ``is_invalid``, or return the array."""
        if is_invalid.any():
            index = int(np.argmax(is_invalid))
            value = self.values.flat[index]
            actual = "missing (NaN or masked)" if np.isnan(value) else f"{value:.15g}"
            raise ValueError(f"{self.name} must be {requirement}, but is {actual}{self.axes.format_location(index)}.")
        return self

    def require_finite(self) -> LabelledArray:
        return self.reject_values(~np.isfinite(self.values), "finite")

    def require_positive(self) -> LabelledArray:
        return self.reject_values(self.values <= 0, "positive")

    def require_nonnegative(self) -> LabelledArray:
        return self.reject_values(self.values < 0, "zero or more")

    def require_counts(self) -> LabelledArray:
        # The extremes are cheaper to compute than a mask.
        if self.values.size and not 0 <= self.values.min() <= self.values.max() < MAX_EXACT_INTEGER:
            self.reject_values(self.values < 0, "a count that is not negative")
            self.reject_values(self.values >= MAX_EXACT_INTEGER, "below 2**53")
        return self.reject_values(np.rint(self.values) != self.values, "an integer")

    def to_column(self) -> LabelledArray:
        """Return a scalar or a vector unchanged, and shape (n, 1) as a vector. Raise for any other shape."""
        if self.values.shape[1:] == (1,):
            return LabelledArray(self.name, self.values[:, 0], self.axes[:1])
        if self.values.ndim > 1:
            raise ValueError(f"{self.name} must be one column of numbers, but has shape {self.values.shape}.")
        return self

    def align_axes(self, axes: Axes, target_name: str) -> LabelledArray:
        """Return the array aligned to ``axes``, which belong to ``target_name``. See ``Axes.align_values``."""
        return LabelledArray(self.name, axes.align_values(self.name, self.values, self.axes, target_name), axes)

    def transpose(self, order: list[int]) -> LabelledArray:
        return LabelledArray(self.name, self.values.transpose(order), self.axes.transpose(order))

    def select_rows(self, mask: Array | None) -> LabelledArray:
        """Return the rows where ``mask`` is true, or all rows if it is None.

        Unlabelled rows get their original indices as labels, so that a later error names the user's row.
        """
        if mask is None:
            return self
        dim = self.axes.dims[0]
        labels = self.axes.build_coords()[dim][mask]
        return LabelledArray(self.name, self.values[mask], Axes.from_dim(dim, len(labels), labels) + self.axes[1:])


def unpack_container(value: Any) -> tuple[Any, Axes | None]:
    """Return a container's data in a form that NumPy or pandas accepts, and its axes, or None if it has no labels."""
    if is_records(value):
        frame = pd.DataFrame(value)
        return frame, Axes(("dim_0", "dim_1"), frame.shape, (None, frame.columns))
    if isinstance(value, np.ndarray | np.generic | float | int | list | tuple):
        return value, None
    if isinstance(value, Mapping):
        if any(map(is_column, value.values())):
            frame, row_axis = build_frame("The dict", value)
            return frame, row_axis.rename_dims("dim_0") + Axes.from_dim("dim_1", frame.shape[1], frame.columns)
        value = pd.Series({key: unwrap_scalar(entry) for key, entry in value.items()})
    if isinstance(value, xr.DataArray):
        labels = tuple(value.indexes.get(dim) for dim in value.dims)
        return value.values, Axes(tuple(map(str, value.dims)), value.shape, labels)
    if isinstance(value, pd.Series):
        return value, Axes.from_dim(str(value.index.name or "dim_0"), len(value), value.index)
    if isinstance(value, pd.DataFrame):
        return value, Axes(("dim_0", "dim_1"), value.shape, (value.index, value.columns))
    wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.DataFrame):
        return wrapped.to_pandas(), Axes(("dim_0", "dim_1"), wrapped.shape, (None, pd.Index(wrapped.columns)))
    return (to_pandas_series(wrapped) if isinstance(wrapped, nw.Series) else value), None


def has_large_integers_and_nulls(column: nw.Series[Any]) -> bool:
    """Return whether ``column.to_pandas()`` would convert integers to floats that may no longer be distinct."""
    if not column.dtype.is_integer() or column.null_count() in (0, len(column)):
        return False
    return max(abs(column.min()), abs(column.max())) >= MAX_EXACT_INTEGER


def to_pandas_series(column: nw.Series[Any]) -> pd.Series:
    return pd.Series(column.to_list(), dtype=object) if has_large_integers_and_nulls(column) else column.to_pandas()


def is_records(value: Any) -> bool:
    """Return whether ``value`` has rows with named fields: a list of dicts or Series, or a structured array."""
    if isinstance(value, list | tuple):
        return len(value) > 0 and isinstance(value[0], Mapping | pd.Series)
    return isinstance(value, np.ndarray) and value.dtype.names is not None


def is_column(value: Any) -> bool:
    return not isinstance(value, float | int) and pd.api.types.is_list_like(value) and getattr(value, "ndim", 1) > 0


def unwrap_scalar(value: Any) -> Any:
    """Return the scalar in a zero-dimensional array. Any other DataArray becomes a NumPy array."""
    return np.asarray(value)[()] if isinstance(value, np.ndarray | xr.DataArray) else value


def build_frame(name: str, columns: Mapping[Any, Any]) -> tuple[pd.DataFrame, Axes]:
    """Return a dict of columns as a frame with its rows matched by label, and the axis of those rows.

    A scalar is repeated in every row. If all the entries are scalars, the frame has one row and the axes are empty.
    """
    entries, row_indices = {}, {}
    for key, value in columns.items():
        if not is_column(value):
            entries[key] = unwrap_scalar(value)
            continue
        data, axes = unpack_container(value)
        if getattr(data, "shape", ())[1:] == (1,):
            data = pd.DataFrame(data).iloc[:, 0]
        if getattr(data, "ndim", 1) > 1:
            raise ValueError(f"{name} must hold columns, but {key!r} has shape {data.shape}.")
        entries[key] = pd.Series(data, copy=False).array
        row_axis = Axes.from_shape(entries[key].shape) if axes is None else axes[:1]
        row_indices[key] = LabelledArray(f"column {key!r}", np.arange(row_axis.size), row_axis)
    if not row_indices:
        return pd.DataFrame([entries]), Axes()
    orders = align_arrays(*row_indices.values())
    for key, order in zip(row_indices, orders, strict=True):
        entries[key] = entries[key][order.values]
    return pd.DataFrame(entries, index=orders[0].axes.labels[0], copy=False), orders[0].axes


def read_array(name: str, value: Any) -> LabelledArray:
    """Convert the argument ``name`` from a number, list, dict, array, series, frame or DataArray."""
    if value is None:
        raise TypeError(f"{name} must be a number or numbers, not None.")
    data, axes = unpack_container(value)
    if isinstance(data, pd.Series | pd.DataFrame):
        dtypes = data.dtypes if data.ndim == 2 else [data.dtype]
        if all(dtype.kind in "biuf" for dtype in dtypes):
            data = data.to_numpy(dtype=float, na_value=np.nan)
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths.") from error
    axes = axes or Axes.from_shape(values.shape)
    if values.dtype.kind in "OUS":
        values = _convert_objects(name, np.asarray(data, dtype=object), axes)
    elif values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}. Convert it to numbers first.")
    return LabelledArray(name, values.astype(float, copy=False), axes)


def _convert_objects(name: str, objects: Array, axes: Axes) -> Array:
    """Return an object array as floats. Raise TypeError at the first element that is neither a number nor missing."""
    is_missing = np.asarray(pd.isna(objects))
    for index, item in enumerate(objects.flat):
        if not (isinstance(item, numbers.Real | Decimal | np.bool_) or is_missing.flat[index]):
            raise TypeError(
                f"{name} must hold numbers, but has {item!r}{axes.format_location(index)}. Convert it first."
            )
    return np.where(is_missing, np.nan, objects).astype(float)


def align_arrays(*arrays: LabelledArray) -> list[LabelledArray]:
    """Return the arrays aligned to the axes of the one with the most dimensions, preferring one with labels.

    An unlabelled array is matched by position. That is an error if two labelled arrays are in different orders,
    unless all its values are equal.
    """
    target = max(arrays, key=lambda array: (len(array.axes.dims), array.axes.is_labelled))
    aligned = [array.align_axes(target.axes, target.name) for array in arrays]
    unlabelled = [array for array in arrays if array.axes.dims and not array.axes.is_labelled]
    reordered = [array for array in arrays if unlabelled and not target.axes.has_same_order(array.axes)]
    if reordered and (unlabelled[0].values != unlabelled[0].values.flat[0]).any():
        raise ValueError(
            f"{unlabelled[0].name} has no labels, and could follow the order of {target.name} or that of "
            f"{reordered[0].name}, which differ. Give it labels too, or put those two in one order."
        )
    return aligned


def read_number(name: str, value: Any, positive: bool = False) -> float:
    """Return the argument ``name`` as a finite float, which must be above zero if ``positive``."""
    array = read_array(name, value).require_finite()
    if array.values.ndim:
        raise ValueError(f"{name} must be one number, but has shape {array.values.shape}.")
    return float((array.require_positive() if positive else array).values)


def read_integer(name: str, value: Any, minimum: int = 1) -> int:
    """Return the argument ``name`` as an integer of at least ``minimum``."""
    scalar = read_number(name, value)
    if scalar < minimum or scalar % 1:
        raise ValueError(f"{name} must be an integer of at least {minimum}, but is {value}.")
    return int(scalar)


def read_probability(name: str, value: Any) -> float:
    """Return the argument ``name`` as a float in the open interval (0, 1)."""
    scalar = read_number(name, value)
    if not 0 < scalar < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, but is {value}.")
    return scalar


def copy_read_only(values: Array) -> Array:
    """Return a read-only copy."""
    copy = np.array(values)
    copy.flags.writeable = False
    return copy


def mask_complete_rows(missing: str, *arrays: LabelledArray) -> Array | None:
    """Return a mask of the rows that have no NaN in any of the aligned ``arrays``, or None if that is every row.

    NaN is an error if ``missing`` is "raise", and a warning if it is "drop". Infinity is always an error.
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}.')
    is_incomplete = np.zeros(arrays[0].values.shape[:1], dtype=bool)
    for array in arrays:
        with np.errstate(over="ignore", invalid="ignore"):
            if np.isfinite(array.values.sum()):  # one pass and no temporary array for complete data
                continue
        array.reject_values(np.isinf(array.values), "finite")
        is_missing = np.isnan(array.values)
        if missing == "raise" or not is_missing.ndim:
            array.reject_values(is_missing, 'complete (or pass missing="drop" to leave such rows out)')
        is_incomplete |= is_missing.any(axis=tuple(range(1, is_missing.ndim)))
    if not is_incomplete.any():
        return None
    warn_at_call_site(f"Dropped {is_incomplete.sum():,} of {is_incomplete.size:,} rows with missing values.")
    return ~is_incomplete
