"""Fit a formula to data, and build design matrices for later rows in the same basis."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor, Term

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule.inputs.arrays import LabelledArray, mask_complete_rows
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.formulas.bindings import Bindings
from bayesrule.inputs.formulas.columns import ColumnType
from bayesrule.inputs.formulas.expressions import Expression
from bayesrule.inputs.formulas.factors import FactorValue
from bayesrule.inputs.formulas.parsing import parse_formula
from bayesrule.inputs.formulas.reference_rows import ReferenceRows, validate_index_alignment
from bayesrule.inputs.formulas.syntax import FactorSyntax, parse_factor
from bayesrule.inputs.formulas.tables import DataTable
from bayesrule.inputs.regression import Chunk, to_design_matrix
from bayesrule.inputs.size_limits import validate_coefficient_count


@dataclass(frozen=True, eq=False)
class CompleteRows:
    """Cast ``columns`` and any known ``sigma`` along ``axes``. ``dropped`` rows were removed for a missing value."""

    columns: dict[str, pd.Series]
    axes: Axes
    sigma: LabelledArray | None
    dropped: int

    @classmethod
    def from_columns(
        cls,
        column_types: Mapping[str, ColumnType],
        columns: Mapping[str, pd.Series],
        axes: Axes,
        sigma: LabelledArray | None,
        missing: str,
    ) -> CompleteRows:
        """Cast the columns to their types, align ``sigma`` to them, and apply the ``missing`` policy."""
        cast = {name: column_types[name].cast_column(column, axes) for name, column in columns.items()}
        all_rows = LabelledArray("data", np.zeros(axes.size), axes)  # a formula may use no column at all
        as_floats = [
            LabelledArray(column_types[name].title, _mark_missing(column), axes) for name, column in cast.items()
        ]
        sigma = None if sigma is None else sigma.align_axes(axes, "data")
        mask = mask_complete_rows(missing, all_rows, *([] if sigma is None else [sigma]), *as_floats)
        if mask is not None:
            cast = {name: column[mask].reset_index(drop=True) for name, column in cast.items()}
        complete = {name: column_types[name].finalize_column(column) for name, column in cast.items()}
        kept_axes = all_rows.select_rows(mask).axes
        return cls(complete, kept_axes, None if sigma is None else sigma.select_rows(mask), axes.size - kept_axes.size)


def _mark_missing(column: pd.Series) -> Any:
    """Return a float vector that is NaN where ``column`` is missing, and infinite where it is."""
    return column.to_numpy() if column.dtype == float else np.where(column.isna(), np.nan, 0.0)


@dataclass(frozen=True, eq=False)
class FormulaSide:
    """One side of a fitted formula. ``spec`` is formulaic's ``ModelSpec``, and the dicts are keyed by factor.

    ``levels`` has the categorical factors. ``reference_rows`` has those whose syntax does not prove that they are
    row-wise, which are tested whenever there are new rows.
    """

    spec: Any
    expressions: dict[str, Expression]
    levels: dict[str, pd.Index]
    reference_rows: dict[str, ReferenceRows]

    @classmethod
    def fit_terms(
        cls,
        terms: Any,
        expressions: dict[str, Expression],
        rows: CompleteRows,
        context: Mapping[str, Any],
        drop_unused_levels: bool,
    ) -> tuple[FormulaSide, LabelledArray]:
        """Fix the levels and the transforms' states from ``rows``. Return the side, and its matrix (obs, coef)."""
        values = _evaluate_factors(expressions, rows, context)
        levels, reference_rows = {}, {}
        for text, expression in expressions.items():
            if values[text].labels is not None:
                declared = expression.evaluate_levels(rows.columns, context)
                levels[text] = values[text].infer_levels(drop_unused_levels) if declared is None else declared
            if not expression.is_rowwise:
                logger.debug("Keeping reference rows for %s, whose syntax does not prove that it is row-wise", text)
                reference_rows[text] = ReferenceRows.select_rows(expression, rows.columns, values[text])
                validate_index_alignment(expression, rows.columns, rows.axes.labels[0], context, values[text])
        validate_coefficient_count(_count_min_columns(terms, values, levels))
        unfitted_spec = ModelSpec(_build_lookup_formula(terms), output="numpy", na_action="ignore")
        side = cls(unfitted_spec, expressions, levels, reference_rows)
        spec, matrix = side._encode_factors(values, rows.axes)
        for encoded in spec.structure:
            if not encoded.columns:
                causes = [
                    f"{f} has only {format_items(levels[f.expr])}" for f in encoded.term.factors if f.expr in levels
                ]
                raise ValueError(
                    f"The term {encoded.term} makes no column, so it would be dropped: {'; '.join(causes)}. "
                    "Leave it out, or declare later levels with C(..., levels=[...])."
                )
        return replace(side, spec=spec), matrix

    @property
    def column_names(self) -> list[str]:
        """The columns of the data that this side uses."""
        return list(dict.fromkeys(name for expression in self.expressions.values() for name in expression.columns))

    @property
    def is_data_dependent(self) -> bool:
        """Whether the meaning of any column of the matrix depends on the fitted data."""
        has_state = any(expression.states for expression in self.expressions.values())
        return bool(self.levels or self.reference_rows or has_state)

    def build_matrix(self, rows: CompleteRows, context: Mapping[str, Any]) -> LabelledArray:
        """Return the matrix (obs, coef) for new rows. Raise if a factor's value depends on the other rows."""
        try:
            values = _evaluate_factors(self.expressions, rows, context)
        except ValueError:
            # A factor such as qcut(x, 4) fails on few rows. Its dependence on other rows is the better message.
            for text, reference in self.reference_rows.items():
                reference.validate_expression(self.expressions[text], context)
            raise
        for text, reference in self.reference_rows.items():
            combined: ReferenceRows = reference + ReferenceRows.select_rows(
                self.expressions[text], rows.columns, values[text]
            )
            combined.validate_expression(self.expressions[text], context)
        return self._encode_factors(values, rows.axes)[1]

    def _encode_factors(self, values: Mapping[str, FactorValue], row_axis: Axes) -> tuple[Any, LabelledArray]:
        """Return the fitted ``ModelSpec`` and the matrix, in which formulaic encodes contrasts and interactions."""
        factors = {text: value.to_formulaic(self.levels.get(text), row_axis) for text, value in values.items()}
        materializer = PandasMaterializer(pd.DataFrame(index=range(row_axis.size)), context=factors)
        try:
            # An interaction may overflow, or multiply infinity by zero. Either is an error below, with its row.
            with np.errstate(over="ignore", under="ignore", invalid="ignore"):
                matrix = materializer.get_model_matrix(self.spec)
        except FormulaicError as error:
            raise ValueError(f"The formula cannot be applied: {error}") from error
        names = pd.Index(matrix.model_spec.column_names)
        numbers = np.asarray(matrix, dtype=float).reshape(row_axis.size, len(names))
        axes = row_axis + Axes.from_dim("coef", len(names), names)
        return matrix.model_spec, LabelledArray("The formula's value", numbers, axes).require_finite()


@dataclass(frozen=True, eq=False)
class Design:
    """A fitted formula: the type of each column, the constants that it uses, and the state of its two sides."""

    formula: str
    column_types: dict[str, ColumnType]
    context: dict[str, Any]
    response: FormulaSide
    terms: FormulaSide

    @classmethod
    def fit_formula(
        cls,
        formula: str,
        data: Any,
        context: Mapping[str, Any],
        sigma: LabelledArray | None,
        missing: str,
        drop_unused_levels: bool,
        basis: Design | None,
    ) -> tuple[Design, Chunk]:
        """Fit ``formula`` to ``data``, and return the design and the data as arrays.

        With ``drop_unused_levels``, a level of a Categorical that no row has gets no coefficient. If the prior is the
        posterior of a formula, ``basis`` is its design, whose types, levels and states are reused.
        """
        table = DataTable.from_data(data)
        if not isinstance(formula, str):
            raise TypeError(f"formula must be text such as 'y ~ x', not {type(formula).__name__}.")
        parsed = parse_formula(formula, table.column_names)
        factors = {
            text: FactorSyntax(parse_factor(factor), context)
            for text, factor in _collect_factors([*parsed.lhs, *parsed.rhs]).items()
        }
        bindings = Bindings.from_factors(factors.values(), table, context)
        column_types = bindings.infer_column_types(factors.values())
        if basis is not None:
            basis._validate_same_model(formula, parsed)
            logger.debug("Reusing the basis of %r, since the prior is its posterior", basis.formula)
            column_types |= basis.column_types
        rows = CompleteRows.from_columns(column_types, bindings.columns, bindings.row_axis, sigma, missing)

        def fit_side(terms: Any, basis_side: FormulaSide | None) -> tuple[FormulaSide, LabelledArray]:
            if basis is not None and basis_side is not None and set(basis_side.spec.formula) == set(terms):
                return basis_side, basis._rebuild_matrix(basis_side, rows, bindings.constants)
            expressions = {
                text: Expression.from_syntax(text, factors[text], bindings.column_names)
                for text in _collect_factors(terms)
            }
            return FormulaSide.fit_terms(terms, expressions, rows, bindings.constants, drop_unused_levels)

        terms, X = fit_side(parsed.rhs, None if basis is None else basis.terms)
        response, y = fit_side(parsed.lhs, None if basis is None else basis.response)
        if y.values.shape[1] != 1 or response.levels:
            raise ValueError(
                f"The response must be one numeric column, but is {format_items(response.spec.column_names)}."
            )
        chunk = Chunk(to_design_matrix(X), y.to_column(), rows.sigma, rows.dropped)
        return cls(formula, column_types, bindings.constants, response, terms), chunk

    def read_chunk(self, data: Any, sigma: LabelledArray | None, missing: str) -> Chunk:
        """Return the arrays for an update with new ``data``."""
        names = list(dict.fromkeys(self.response.column_names + self.terms.column_names))
        columns, row_axis = DataTable.from_data(data, names).select_columns(names)
        rows = CompleteRows.from_columns(self.column_types, columns, row_axis, sigma, missing)
        X, y = (side.build_matrix(rows, self.context) for side in (self.terms, self.response))
        return Chunk(X, y.to_column(), rows.sigma, rows.dropped)

    def read_prediction_rows(self, data: Any) -> tuple[LabelledArray, bool]:
        """Return the design matrix (obs, coef) for new ``data``, and whether that was a single row of scalars."""
        table = DataTable.from_data(data, self.terms.column_names)
        columns, row_axis = table.select_columns(self.terms.column_names)
        rows = CompleteRows.from_columns(self.column_types, columns, row_axis, sigma=None, missing="raise")
        return self.terms.build_matrix(rows, self.context), table.is_single_row

    def _validate_same_model(self, formula: str, parsed: Any) -> None:
        """Raise unless the parsed ``formula`` has these terms, and this response or another untransformed column."""
        is_same_response = set(parsed.lhs) == set(self.response.spec.formula)
        was_column = all(list(expression.columns) == [text] for text, expression in self.response.expressions.items())
        is_column = all(factor.eval_method.value == "lookup" for factor in _collect_factors(parsed.lhs).values())
        if set(parsed.rhs) != set(self.terms.spec.formula) or not (is_same_response or (was_column and is_column)):
            raise self.build_basis_error(f"and the coefficients of {formula!r} mean something else")

    def _rebuild_matrix(self, side: FormulaSide, rows: CompleteRows, context: Mapping[str, Any]) -> LabelledArray:
        """Return the matrix of ``side`` for new rows. Raise unless the new ``context`` gives the same matrix."""
        matrix = side.build_matrix(rows, self.context)
        if not (self.context or context):
            return matrix
        with suppress(ValueError):
            if np.allclose(matrix.values, side.build_matrix(rows, context).values, rtol=1e-12, atol=0):
                return matrix
        raise self.build_basis_error("where the functions or constants in context= gave other values")

    def build_basis_error(self, reason: str) -> ValueError:
        """Return the error for using this fit's posterior as the prior of coefficients that mean something else."""
        return ValueError(
            f"The prior is the posterior of {self.formula!r}, {reason}. To add rows to that fit, call its update(). "
            "To use its parameters for other coefficients anyway, build a new distribution from them, such as "
            "MvNormal(prior.mu, prior.cov()) or "
            "NormalInverseGamma(prior.mu, prior.relative_cov, prior.alpha, prior.beta)."
        )

    # The context may have lambdas and modules, which the standard pickle does not support.
    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.__dict__)

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(state))


def _collect_factors(terms: Iterable[Any]) -> dict[str, Any]:
    """Return the distinct factors by their text, except literals such as the 1 of the intercept."""
    return {factor.expr: factor for term in terms for factor in term.factors if factor.eval_method.value != "literal"}


def _build_lookup_formula(terms: Sequence[Any]) -> Any:
    """Return a formula in which formulaic looks up each factor's computed value by its text, and evaluates nothing."""

    def convert_factor(factor: Any) -> Any:
        return factor if factor.eval_method.value == "literal" else Factor(factor.expr, eval_method="lookup")

    return SimpleFormula([Term(map(convert_factor, term.factors)) for term in terms])


def _evaluate_factors(
    expressions: Mapping[str, Expression], rows: CompleteRows, context: Mapping[str, Any]
) -> dict[str, FactorValue]:
    return {
        text: FactorValue.from_result(text, expression.evaluate_factor(rows.columns, context), rows.axes.size)
        for text, expression in expressions.items()
    }


def _count_min_columns(terms: Sequence[Any], values: Mapping[str, FactorValue], levels: Mapping[str, pd.Index]) -> int:
    """Return a lower bound on the number of columns, so that an oversized matrix is rejected before it is built."""
    contrast_count, max_cell_count = 0, 0
    for term in terms:
        texts = _collect_factors([term])
        numeric_count = math.prod(values[text].column_count for text in texts if text not in levels)
        level_counts = [len(levels[text]) for text in texts if text in levels]
        # Each term adds its own contrasts, and the matrix must span all the cells of every term.
        contrast_count += numeric_count * math.prod(count - 1 for count in level_counts)
        max_cell_count = max(max_cell_count, numeric_count * math.prod(level_counts))
    return max(contrast_count, max_cell_count)
