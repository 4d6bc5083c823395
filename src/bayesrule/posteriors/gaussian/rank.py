"""Invert a triangular factor, or raise an error that names the coefficients that are not identified."""

from collections.abc import Callable

import numpy as np

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.posteriors.base import ImproperPosteriorError

# With columns scaled to unit norm, a larger condition number leaves fewer than three correct digits.
MAX_CONDITION = 1e13
# A column is reported as collinear if its loading in a unit null vector exceeds this.
MIN_NULL_LOADING = 1e-6


def invert_factor(factor: Array, row_counts: Array, get_names: Callable[[], list[str]], is_prior_flat: bool) -> Array:
    """Invert triangular factors (group, width, width). Raise ``ImproperPosteriorError`` if one is nearly singular.

    The other arguments are used only in the error message.
    """
    is_singular = (np.diagonal(factor, axis1=1, axis2=2) == 0).any(axis=1)
    if not is_singular.any():
        inverse = 1 / factor if factor.shape[1] == 1 else np.linalg.inv(factor)
        with np.errstate(over="ignore"):
            condition = np.linalg.norm(inverse * np.linalg.norm(factor, axis=1)[..., None], axis=2)
        is_singular = ~(condition < MAX_CONDITION).all(axis=1)
        if not is_singular.any():
            return inverse
    group = int(is_singular.argmax())
    names = np.array(get_names(), dtype=object).reshape(len(factor), -1)[group]
    raise ImproperPosteriorError(_describe_singularity(factor[group], row_counts[group], names, is_prior_flat))


def _describe_singularity(factor: Array, row_count: float, names: Array, is_prior_flat: bool) -> str:
    """Return the error message for one group's singular ``factor``: too few rows, a zero column, or collinearity."""
    problem = "The posterior is improper" if is_prior_flat else "The prior is too wide to resolve in double precision"
    remedy = "Use a proper prior" if is_prior_flat else "Narrow the prior"
    if is_prior_flat and row_count < len(names):
        detail = f"{row_count:.0f} rows for {len(names)} coefficients" if len(names) > 1 else f"no data for {names[0]}"
        return f"{problem}: too few observations ({detail}). {remedy}, or add data."
    column_norms = np.linalg.norm(factor, axis=0)
    if not column_norms.all():
        return f"{problem}: the column of {format_items(names[column_norms == 0])} is all zero. {remedy}, or drop it."
    _, singular_values, vectors = np.linalg.svd(factor / column_norms)
    null_vectors = vectors[singular_values <= max(singular_values[-1], 1 / MAX_CONDITION)]
    is_collinear = np.abs(null_vectors).max(axis=0) > MIN_NULL_LOADING
    return (
        f"{problem}: the columns of {format_items(names[is_collinear])} are collinear. {remedy}, or drop one of them."
    )
