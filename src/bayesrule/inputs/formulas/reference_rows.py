"""Detect a factor of a formula whose value for one row depends on the other rows, as that of ``x - x.mean()`` does.

A few rows of the fitted data are stored with the factor's values. Before new rows are used, the factor must reproduce
its values on those rows and on a few of the new ones, both alone and combined with other rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._types import Array
from bayesrule.inputs.formulas.expressions import Expression
from bayesrule.inputs.formulas.factors import FactorValue
from bayesrule.numerics.tracing.independence import find_dependent_subset, is_numerically_equal

# This many copies of one row move any mean, spread or quantile to that row, and make outliers of the others.
REPEAT_COUNT = 200
# The same arithmetic on a longer array may round differently, by this fraction of the column's largest value.
ROUNDING_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class ReferenceRows:
    """Some ``rows`` of the data columns that a factor uses, and the factor's ``values`` there as (row, column)."""

    rows: pd.DataFrame
    values: Array

    @classmethod
    def select_rows(cls, expression: Expression, columns: Mapping[str, pd.Series], value: FactorValue) -> ReferenceRows:
        """Select the first and last rows, and those with an extreme input or output, which clipping or ranks change."""
        table = value.to_matrix()
        frame = pd.DataFrame({name: columns[name] for name in expression.columns}, index=range(len(table)))
        output = table[:, 0] if value.labels is None else pd.factorize(value.labels)[0]
        keys = [np.arange(len(table)), output, *frame.select_dtypes("floating").to_numpy().T]
        indices = np.unique([[key.argmin(), key.argmax()] for key in keys]) if len(table) else np.empty(0, int)
        return cls(frame.iloc[indices], table[indices])

    def __add__(self, other: ReferenceRows) -> ReferenceRows:
        if not len(self.values) or not len(other.values):
            return self if len(self.values) else other
        return ReferenceRows(pd.concat([self.rows, other.rows]), np.concatenate([self.values, other.values]))

    def validate_expression(self, expression: Expression, context: Mapping[str, Any]) -> None:
        """Raise ValueError unless ``expression`` reproduces the stored values, on each row alone and on all rows."""
        if not len(self.values):
            return
        columns = {name: column.array for name, column in self.rows.items()}

        def evaluate_subset(indices: Array) -> Array | None:
            rows = {name: pd.Series(column[indices], dtype=column.dtype) for name, column in columns.items()}
            try:
                return FactorValue.from_result(
                    expression.text, expression.evaluate_factor(rows, context), len(indices)
                ).to_matrix()
            except ValueError, TypeError:  # it succeeded on these rows before, so it depends on the other rows
                return None

        all_rows = np.arange(len(self.values))
        singletons = [np.array([row, row]) for row in all_rows]  # twice, since some functions fail on a single row
        skewed = [np.concatenate([np.full(REPEAT_COUNT, row), all_rows[::-1]]) for row in all_rows[[0, -1]]]
        if find_dependent_subset(evaluate_subset, self.values, [*skewed, *singletons], _is_equal_table) is not None:
            raise ValueError(
                f"The value of {expression.text} for one row depends on the other rows, or has changed since the "
                "fit, so it would mean something else for new rows. Use a stateful transform, such as center(x) or "
                "scale(x), or compute the column before the fit."
            )


def validate_index_alignment(
    expression: Expression,
    columns: Mapping[str, pd.Series],
    labels: pd.Index | None,
    context: Mapping[str, Any],
    value: FactorValue,
) -> None:
    """Raise ValueError if ``expression`` aligns the data with an external Series by the wrong index.

    ``value`` was computed with the rows indexed from 0. A Series that a function holds itself then aligns with the
    wrong rows. That is detected by evaluating the expression again with the data's own index, ``labels``.
    """
    if labels is None or labels.has_duplicates or labels.equals(pd.RangeIndex(len(labels))):
        return
    try:
        result = expression.evaluate_factor(columns, context, labels)
    except ValueError:  # it needs an index from 0, so it was written for one
        return
    if isinstance(result, pd.Series) and len(result) == len(labels) and result.index.isin(labels).all():
        tables = (series.to_numpy(dtype=value.to_matrix().dtype)[:, None] for series in (result, result.loc[labels]))
        if not any(_is_equal_table(table, value.to_matrix()) for table in tables):
            raise ValueError(
                f"{expression.text} uses a Series from outside the formula, whose rows are in another order than the "
                "data's. Make it a column of the data, or name it in the formula and pass it in context=."
            )


def _is_equal_table(actual: Array | None, expected: Array) -> bool:
    if actual is None or actual.dtype != expected.dtype:
        return False
    return is_numerically_equal(actual, expected, relative_tolerance=0, scale_tolerance=ROUNDING_TOLERANCE, axis=0)
