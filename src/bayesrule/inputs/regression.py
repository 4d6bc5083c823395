"""Read the design matrix, response and known sigma of a regression from arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bayesrule.inputs.arrays import LabelledArray, align_arrays, mask_complete_rows, read_array
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.size_limits import validate_coefficient_count


@dataclass(frozen=True, eq=False)
class Chunk:
    """Aligned, complete rows: ``X`` is (obs, coef), and ``y`` and ``sigma`` are (obs,).

    ``sigma`` is None if it is unknown. ``dropped`` counts the rows that were removed for a missing value.
    """

    X: LabelledArray
    y: LabelledArray
    sigma: LabelledArray | None
    dropped: int


def read_chunk(X: LabelledArray, y: LabelledArray, sigma: LabelledArray | None, missing: str) -> Chunk:
    """Align ``y`` and ``sigma`` to the rows of the matrix ``X``, and apply the ``missing`` policy."""
    if not y.axes.dims:
        y = LabelledArray("y", y.values[None], Axes.from_dim("obs", 1))
    first_column = LabelledArray("X", X.values[:, 0], X.axes[:1])
    first_column, y, *sigmas = align_arrays(first_column, y, *([] if sigma is None else [sigma]))
    X = LabelledArray("X", X.values, first_column.axes.rename_dims("obs") + X.axes[1:].rename_dims("coef"))
    mask = mask_complete_rows(missing, X, y, *sigmas)
    dropped = 0 if mask is None else int((~mask).sum())
    return Chunk(X.select_rows(mask), y.select_rows(mask), sigmas[0].select_rows(mask) if sigmas else None, dropped)


def read_design_matrix(X: Any, row_dim: str = "obs") -> LabelledArray:
    """Return ``X`` as (row, coefficient). A vector is one column. ``row_dim`` is the name of the dimension of y."""
    return to_design_matrix(read_array("X", X), row_dim)


def to_design_matrix(X: LabelledArray, row_dim: str = "obs") -> LabelledArray:
    """Orient and validate an array that has already been read. See ``read_design_matrix``."""
    if X.values.ndim == 1:
        X = LabelledArray("X", X.values[:, None], X.axes.rename_dims("obs") + Axes.from_dim("coef", 1))
    if X.values.ndim == 2 and (X.axes.dims[0] == "coef" or X.axes.dims[1] in ("obs", row_dim)):
        X = X.transpose([1, 0])
    if X.values.ndim != 2 or not X.values.shape[1]:
        raise ValueError(f"X must be a matrix with at least one column, but has shape {X.values.shape}.")
    validate_coefficient_count(X.values.shape[1])
    names = X.axes.labels[1]
    if names is not None and names.has_duplicates:
        raise ValueError(f"X repeats the column name {names[names.duplicated()][0]!r}. Rename one.")
    return X


def read_prediction_rows(X: Any, column_axis: Axes) -> tuple[LabelledArray, bool]:
    """Return new rows as (obs, coef) for a model with ``column_axis``, and whether ``X`` was a single row."""
    array = read_array("X", X)
    if not array.axes.dims:
        return LabelledArray("X", array.values.reshape(1, 1), Axes.from_dim("obs", 1) + Axes.from_dim("coef", 1)), True
    if array.values.ndim == 1 and _is_single_row(X, array.axes, column_axis):
        return LabelledArray("X", array.values[None], Axes.from_dim("obs", 1) + array.axes.rename_dims("coef")), True
    return to_design_matrix(array), False


def _is_single_row(vector: Any, axis: Axes, column_axis: Axes) -> bool:
    """A vector is a row, unless it lies along ``obs``, or the model has one column and the vector does not name it."""
    if axis.dims[0] in ("obs", "coef"):
        return axis.dims[0] == "coef"
    if column_axis.size > 1:
        return True
    name, labels = column_axis.build_coords()["coef"][0], axis.labels[0]
    return isinstance(name, str) and labels is not None and (isinstance(vector, Mapping) or name in labels.tolist())
